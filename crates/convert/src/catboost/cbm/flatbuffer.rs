//! A bounds-checked reader of FlatBuffers. Its errors name the field and the byte offset in the file.

use std::cell::Cell;

use veronnx_onnx_ir::{Error, Result};

/// Tables may share their content, so a buffer can describe far more data than it holds. This limits the ratio.
const MAX_EXPANSION: usize = 16;

/// The size of an offset, and of the length of a vector.
const OFFSET_SIZE: usize = 4;

/// The index of a field in its table's schema, and its name.
#[derive(Clone, Copy)]
pub(super) struct Field(pub usize, pub &'static str);

/// One FlatBuffer within a file.
pub(super) struct Buffer<'a> {
    bytes: &'a [u8],
    file_offset: usize,
    /// The number of bytes that may still be read from vectors.
    read_budget: Cell<usize>,
}

/// A table of a [`Buffer`]. An absent scalar has its default, and an absent vector or string is empty.
#[derive(Clone, Copy)]
pub(super) struct Table<'a> {
    buffer: &'a Buffer<'a>,
    position: usize,
    /// The offset of each field from `position`, or 0 if it is absent.
    field_offsets: &'a [[u8; 2]],
}

impl<'a> Buffer<'a> {
    pub fn new(bytes: &'a [u8], file_offset: usize) -> Self {
        Self { bytes, file_offset, read_budget: Cell::new(bytes.len().saturating_mul(MAX_EXPANSION)) }
    }

    pub fn read_root(&'a self) -> Result<Table<'a>> {
        self.read_table(0)
    }

    fn create_error(&self, position: usize, message: impl std::fmt::Display) -> Error {
        Error::invalid(message).with_context(format_args!("byte {}", self.file_offset.saturating_add(position)))
    }

    fn read_bytes(&self, position: usize, length: usize) -> Result<&'a [u8]> {
        self.bytes.get(position..position.saturating_add(length)).ok_or_else(|| {
            let end = self.file_offset + self.bytes.len();
            self.create_error(position, format_args!("{length} bytes exceed the FlatBuffer, which ends at byte {end}"))
        })
    }

    fn read_array<const SIZE: usize>(&self, position: usize) -> Result<[u8; SIZE]> {
        Ok(self.read_bytes(position, SIZE)?.as_chunks().0[0])
    }

    /// Returns the position that the offset at `position` refers to.
    fn follow_offset(&self, position: usize) -> Result<usize> {
        Ok(position.saturating_add(u32::from_le_bytes(self.read_array(position)?) as usize))
    }

    /// Reads the table that the offset at `offset_position` refers to.
    fn read_table(&'a self, offset_position: usize) -> Result<Table<'a>> {
        let position = self.follow_offset(offset_position)?;
        let vtable_distance = i32::from_le_bytes(self.read_array(position)?);
        let vtable_position = position
            .checked_sub_signed(vtable_distance as isize)
            .ok_or_else(|| self.create_error(position, "the vtable is before the start of the FlatBuffer"))?;
        let vtable_size = u16::from_le_bytes(self.read_array(vtable_position)?);
        let vtable = self.read_bytes(vtable_position, vtable_size.into())?.as_chunks().0;
        // A vtable starts with its own size and the table's.
        Ok(Table { buffer: self, position, field_offsets: vtable.get(2..).unwrap_or_default() })
    }

    /// Reads the vector that the offset at `offset_position` refers to. Returns the position and bytes of its elements.
    fn read_vector(&self, offset_position: usize, element_size: usize) -> Result<(usize, &'a [u8])> {
        let position = self.follow_offset(offset_position)?;
        let element_count = u32::from_le_bytes(self.read_array(position)?) as usize;
        let bytes = self.read_bytes(position + OFFSET_SIZE, element_count.saturating_mul(element_size))?;
        let read_budget = self.read_budget.get().checked_sub(bytes.len()).ok_or_else(|| {
            self.create_error(position, format_args!("shared vectors exceed {MAX_EXPANSION} times the buffer's size"))
        })?;
        self.read_budget.set(read_budget);
        Ok((position + OFFSET_SIZE, bytes))
    }
}

impl<'a> Table<'a> {
    fn find_position(self, Field(index, _): Field) -> Option<usize> {
        let offset = u16::from_le_bytes(*self.field_offsets.get(index)?);
        (offset != 0).then(|| self.position + usize::from(offset))
    }

    fn find_vector(self, field: Field, element_size: usize) -> Result<(usize, &'a [u8])> {
        let Some(position) = self.find_position(field) else { return Ok((0, &[])) };
        self.buffer.read_vector(position, element_size).map_err(|error| error.with_context(field.1))
    }

    pub fn read_scalar<T, const SIZE: usize>(self, field: Field, decode: fn([u8; SIZE]) -> T, default: T) -> Result<T> {
        let Some(position) = self.find_position(field) else { return Ok(default) };
        self.buffer.read_array(position).map(decode).map_err(|error| error.with_context(field.1))
    }

    /// Reads a vector of scalars or structs of `SIZE` bytes.
    pub fn read_vector<T, const SIZE: usize>(self, field: Field, decode: fn([u8; SIZE]) -> T) -> Result<Vec<T>> {
        Ok(self.find_vector(field, SIZE)?.1.as_chunks().0.iter().copied().map(decode).collect())
    }

    pub fn read_bytes(self, field: Field) -> Result<&'a [u8]> {
        Ok(self.find_vector(field, 1)?.1)
    }

    /// Reads a string, in which invalid UTF-8 is replaced.
    pub fn read_string(self, field: Field) -> Result<String> {
        Ok(String::from_utf8_lossy(self.read_bytes(field)?).into_owned())
    }

    /// Calls `parse` on the table in `field`, which must be present.
    pub fn read_table<T>(self, field: Field, parse: impl FnOnce(Table<'a>) -> Result<T>) -> Result<T> {
        let result = match self.find_position(field) {
            Some(position) => self.buffer.read_table(position).and_then(parse),
            None => Err(self.buffer.create_error(self.position, "the required field is absent")),
        };
        result.map_err(|error| error.with_context(field.1))
    }

    /// Calls `parse` on each table of the vector in `field`.
    pub fn read_tables<T>(self, field: Field, mut parse: impl FnMut(Table<'a>) -> Result<T>) -> Result<Vec<T>> {
        let (start, offsets) = self.find_vector(field, OFFSET_SIZE)?;
        let read_element = |index| {
            let table = self.buffer.read_table(start + index * OFFSET_SIZE);
            table.and_then(&mut parse).map_err(|error| error.with_context(format_args!("{}[{index}]", field.1)))
        };
        (0..offsets.len() / OFFSET_SIZE).map(read_element).collect()
    }
}
