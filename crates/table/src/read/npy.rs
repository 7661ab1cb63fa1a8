//! Reads NumPy's file of one array.

use std::io::{self, Read};

use npyz::{DType, NpyFile, NpyHeader, Order, TypeChar};
use veronnx_onnx_ir::{Element, ElementType, Error, Result, Tensor, Text, ValueSpec, count_elements, f16, with_type};

use super::chunk::{Chunk, ChunkSource, choose_batch_rows};
use crate::spec::Role;

fn describe_error(error: io::Error) -> Error {
    Error::input(format_args!("not a NumPy array, or a truncated one ({error})"))
}

/// Reads the given number of elements as a vector.
type ElementReader<'a> = Box<dyn FnMut(usize) -> io::Result<Tensor> + Send + 'a>;

/// An array that is read along its first axis.
pub(super) struct NpyReader<'a> {
    read_elements: ElementReader<'a>,
    shape: Vec<usize>,
    order: Order,
    /// The type that the elements are converted to.
    element: ElementType,
    /// The number of rows that are read, or `None` before the first batch.
    read_row_count: Option<usize>,
}

fn build_element_reader<'a, S, T>(file: NpyFile<impl Read + Send + 'a>) -> Result<ElementReader<'a>>
where
    S: npyz::Deserialize<TypeReader: Send> + Send + 'a,
    T: Element + From<S>,
{
    let mut items = file.data::<S>().map_err(Error::input)?;
    Ok(Box::new(move |count| {
        items.by_ref().take(count).map(|item| item.map(T::from)).collect::<io::Result<_>>().map(Tensor::vector)
    }))
}

impl<'a> NpyReader<'a> {
    /// Reads the header of a `file` for `value_spec`. `size` is its number of bytes, if that is known.
    pub fn open(
        mut file: impl Read + Send + 'a,
        size: Option<u64>,
        value_spec: &ValueSpec,
        role: Role,
        notes: &mut Vec<String>,
    ) -> Result<Self> {
        let header = NpyHeader::from_reader(&mut file).map_err(describe_error)?;
        let shape: Vec<_> = header.shape().iter().map(|&size| size as usize).collect();
        let order = header.order();
        let stored = find_element_type(&header.dtype())?;
        let item_bytes = header.dtype().num_bytes().unwrap_or(usize::MAX).max(1);
        let data_bytes = shape.iter().fold(item_bytes, |bytes, &size| bytes.saturating_mul(size));
        if size.is_some_and(|size| data_bytes as u64 > size) {
            return Err(describe_error(io::ErrorKind::UnexpectedEof.into()));
        }
        let file = NpyFile::with_header(header, file);
        let read_elements = match stored {
            ElementType::String => build_element_reader::<String, Text>(file),
            ElementType::F16 => build_element_reader::<f16, f16>(file),
            _ => {
                with_type!(stored, [F32, F64, I8, I16, I32, I64, U8, U16, U32, U64, Bool], T => build_element_reader::<T, T>(file))
            }
        }?;
        let element =
            value_spec.fact.tensor().ok().filter(|_| role == Role::Input).map_or(stored, |fact| fact.element_type);
        if element != stored {
            notes.push(format!("{stored} values are read as {element}"));
        }
        Ok(Self { read_elements, shape, order, element, read_row_count: None })
    }

    fn row_count(&self) -> usize {
        self.shape.first().copied().unwrap_or(1)
    }

    /// Returns the next rows, or all of them if `is_whole` or if the array is in column-major order.
    pub fn read_rows(&mut self, is_whole: bool) -> Result<Option<Tensor>> {
        if self.read_row_count == Some(self.row_count()) {
            return Ok(None);
        }
        let first_row = self.read_row_count.unwrap_or(0);
        let mut shape = self.shape.clone();
        if let ([row_count, row_shape @ ..], Order::C, false) = (&mut shape[..], self.order, is_whole)
            && let width @ 1.. = count_elements(row_shape)?
        {
            *row_count = choose_batch_rows(width).min(*row_count - first_row);
        }
        let mut elements = (self.read_elements)(count_elements(&shape)?).map_err(describe_error)?;
        if self.order == Order::Fortran && !elements.is_empty() {
            elements = elements.take(0, &compute_column_major_indices(&shape))?;
        }
        self.read_row_count = Some(first_row + shape.first().unwrap_or(&1));
        cast_checked(elements.reshape(&shape)?, self.element).map(Some)
    }
}

impl ChunkSource for NpyReader<'_> {
    fn read_chunk(&mut self) -> Result<Option<Chunk>> {
        let Some(rows) = self.read_rows(false)? else { return Ok(None) };
        let progress = self.read_row_count.unwrap_or(0) as f64 / self.row_count().max(1) as f64;
        Ok(Some(Chunk::from_values(vec![Some(rows.into())], progress)))
    }
}

/// Casts `tensor` to `element`. Floats are rounded, as a training library rounds them; no other value may change.
fn cast_checked(tensor: Tensor, element: ElementType) -> Result<Tensor> {
    let stored = tensor.element_type();
    if stored == element {
        return Ok(tensor);
    }
    let result = tensor.cast(element).map_err(|_| Error::mismatch("type", element, stored))?;
    if element.is_float() {
        return Ok(result);
    }
    let original = tensor.to_numbers::<f64>()?;
    let changed_index =
        original.iter().zip(result.to_numbers::<f64>()?.iter()).position(|(before, after)| before != after);
    match changed_index {
        Some(index) => {
            Err(Error::input(format_args!("{} is not a value of type {element}", tensor.format_element_compact(index))))
        }
        None => Ok(result),
    }
}

/// Returns for each element in row-major order its index in column-major order.
fn compute_column_major_indices(shape: &[usize]) -> Vec<usize> {
    let mut indices = vec![0];
    let mut stride = 1;
    for &size in shape {
        indices = indices.iter().flat_map(|start| (0..size).map(move |index| start + index * stride)).collect();
        stride *= size;
    }
    indices
}

fn find_element_type(dtype: &DType) -> Result<ElementType> {
    use ElementType::*;
    let describe_unsupported =
        |remedy| Error::input(format_args!("arrays of dtype {} are not supported{remedy}", dtype.descr()));
    let DType::Plain(type_string) = dtype else { return Err(describe_unsupported("")) };
    Ok(match (type_string.type_char(), type_string.size_field()) {
        (TypeChar::Bool, _) => Bool,
        (TypeChar::Float, size @ (2 | 4 | 8)) => [F16, F32, F64][size.ilog2() as usize - 1],
        (TypeChar::Int, size @ (1 | 2 | 4 | 8)) => [I8, I16, I32, I64][size.ilog2() as usize],
        (TypeChar::Uint, size @ (1 | 2 | 4 | 8)) => [U8, U16, U32, U64][size.ilog2() as usize],
        (TypeChar::UnicodeStr | TypeChar::ByteStr, _) => String,
        (TypeChar::Object, _) => {
            return Err(describe_unsupported(", since they are pickled: save strings with astype(str)"));
        }
        _ => return Err(describe_unsupported("")),
    })
}
