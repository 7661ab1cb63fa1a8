//! Interleaves converted columns into row-major tensors.

use std::borrow::Cow;
use std::sync::Arc;

use arrow_array::{Array, ArrayRef, RecordBatch, StringArray};
use veronnx_onnx_ir::{Element, Error, Result, Sequence, Tensor, Value, check_allocation, with_type};

use super::lists::flatten_lists;
use super::{ColumnError, FromColumn, TableColumn, Target, UnknownCategories, UnknownCounter};
use crate::binding::{Binding, Header, Selection, Source};
use crate::spec::{Role, TableSpec, TensorSpec};

/// The number of elements that are converted at a time, so that they stay in cache until they are interleaved.
const BLOCK_ELEMENTS: usize = 1 << 16;
const MIN_BLOCK_ROWS: usize = 128;

/// Identifies the rows of a batch in messages.
pub(crate) enum RowLocator {
    /// The number of rows before the batch.
    Offset(usize),
    /// The line number of each row.
    Lines(Vec<usize>),
}

impl RowLocator {
    fn describe_row(&self, row: usize) -> String {
        match self {
            Self::Offset(offset) => format!("row {}", offset + row + 1),
            Self::Lines(lines) => format!("line {}", lines[row]),
        }
    }
}

/// The decoded columns of some rows, in the order of a binding's requests.
pub(crate) struct DecodedRows {
    pub columns: Vec<TableColumn>,
    pub row_count: usize,
    pub locator: RowLocator,
}

/// Consecutive columns of a tensor that come from one column of the table.
struct Segment<'a> {
    /// The elements row by row, or `None` if the model drops the column.
    column: Option<Cow<'a, TableColumn>>,
    source: Source,
    offset: usize,
    width: usize,
}

impl TableSpec {
    /// Binds the columns of `batch`, and returns one value per input.
    pub fn convert_batch(self: &Arc<Self>, batch: &RecordBatch) -> Result<Vec<Value>> {
        let schema = batch.schema_ref();
        let binding = Binding::new(self, Header::from_schema(schema), &Selection::default())?;
        let select_column = |index| TableColumn::from_field(schema.field(index), Arc::clone(batch.column(index)));
        binding.convert_columns(binding.required_columns().map(select_column).collect(), batch.num_rows())
    }
}

impl Binding {
    /// Converts the [required](Self::required_columns) `columns`, and returns one value per input.
    pub fn convert_columns(&self, columns: Vec<TableColumn>, row_count: usize) -> Result<Vec<Value>> {
        if columns.len() != self.requests.len() {
            return Err(Error::input(format_args!(
                "expected {} columns, found {}",
                self.requests.len(),
                columns.len()
            )));
        }
        for (column, index) in columns.iter().zip(self.required_columns()) {
            let length = column.array.len();
            if length != row_count {
                let label = self.header.label(index);
                return Err(Error::input(format_args!(
                    "column {label} has {length} values, but the table has {row_count} rows"
                )));
            }
        }
        let rows = DecodedRows { columns, row_count, locator: RowLocator::Offset(0) };
        Ok(self.convert_rows(&rows, &mut UnknownCategories::default())?.into_iter().flatten().collect())
    }

    /// Returns the value of each tensor that has columns.
    pub(crate) fn convert_rows(
        &self,
        rows: &DecodedRows,
        unknown: &mut UnknownCategories,
    ) -> Result<Vec<Option<Value>>> {
        let mut values = Vec::with_capacity(self.sources.len());
        for (index, tensor) in self.spec.tensors.iter().enumerate() {
            if self.spec.role == Role::Output && self.sources[index].is_empty() {
                values.push(None);
                continue;
            }
            let segments = self.collect_segments(tensor, &self.sources[index], rows)?;
            let TensorSpec { name, element, .. } = tensor;
            let elements = with_type!(*element, [F16, Bf16, F32, F64, I8, I16, I32, I64, U8, U16, U32, U64, Bool, String],
                T => self.interleave_segments::<T>(tensor, &segments, rows, unknown),
                _ => Err(Error::input(format_args!("'{name}' has type {element}, which no column converts to"))))?;
            values.push(Some(match &self.map_keys[index] {
                Some(keys) if keys.len() == elements.row_len() => Sequence::from_table(keys.clone(), elements)?.into(),
                _ => elements.into(),
            }));
        }
        Ok(values)
    }

    /// Returns the column that `source` refers to.
    pub(crate) fn resolve_source<'a>(&self, source: Source, rows: &'a DecodedRows) -> Option<Cow<'a, TableColumn>> {
        match source {
            Source::Request(request) => Some(Cow::Borrowed(&rows.columns[request])),
            Source::Partition(partition) => {
                let values = std::iter::repeat_n(self.header.partition[partition].1.as_deref(), rows.row_count);
                Some(Cow::Owned(TableColumn::from(Arc::new(StringArray::from_iter(values)) as ArrayRef)))
            }
            Source::Dropped => None,
        }
    }

    fn collect_segments<'a>(
        &self,
        tensor: &TensorSpec,
        sources: &[Source],
        rows: &'a DecodedRows,
    ) -> Result<Vec<Segment<'a>>> {
        let mut segments = Vec::with_capacity(sources.len());
        let mut offset = 0;
        for &source in sources {
            let mut segment = Segment { column: self.resolve_source(source, rows), source, offset, width: 1 };
            if let Some(column) =
                segment.column.as_ref().filter(|column| Header::is_list_type(column.array.data_type()))
            {
                let (array, width) =
                    flatten_lists(&column.array).map_err(|error| self.locate_error(error, &segment, rows, 0))?;
                segment.column = Some(Cow::Owned(column.with_array(array)));
                segment.width = width;
            }
            offset += segment.width;
            segments.push(segment);
        }
        match tensor.width() {
            Some(width) if width != offset && rows.row_count > 0 && self.spec.role == Role::Input => {
                let name = &tensor.name;
                Err(Error::input(format_args!(
                    "input '{name}' takes {width} values per row, but its columns have {offset}"
                )))
            }
            _ => Ok(segments),
        }
    }

    fn interleave_segments<T: FromColumn>(
        &self,
        tensor: &TensorSpec,
        segments: &[Segment<'_>],
        rows: &DecodedRows,
        unknown: &mut UnknownCategories,
    ) -> Result<Tensor> {
        let width: usize = segments.iter().map(|segment| segment.width).sum();
        let is_declared = tensor.width() == Some(width) || (rows.row_count == 0 && self.spec.role == Role::Input);
        let row_shape = tensor.row_shape.as_deref().filter(|_| is_declared);
        let shape = [&[rows.row_count][..], row_shape.unwrap_or(&[width])].concat();
        let mut elements = Vec::with_capacity(check_allocation(tensor.element, &shape)?);

        let block_rows = (BLOCK_ELEMENTS / width.max(1)).max(MIN_BLOCK_ROWS);
        for first_row in (0..rows.row_count).step_by(block_rows) {
            let row_count = block_rows.min(rows.row_count - first_row);
            elements.resize((first_row + row_count) * width, T::default());
            for segment in segments.iter().filter(|segment| segment.width > 0) {
                let Some(mut column) = segment.column.as_deref().map(Cow::Borrowed) else { continue };
                if row_count < rows.row_count {
                    column = Cow::Owned(
                        column.with_array(column.array.slice(first_row * segment.width, row_count * segment.width)),
                    );
                }
                let target = Target { tensor, role: self.spec.role, offset: segment.offset, width: segment.width };
                let mut counter = UnknownCounter::default();
                let converted = T::convert(&column, &target, &mut counter)
                    .map_err(|error| self.locate_error(error, segment, rows, first_row))?;
                scatter_segment(converted, segment, &mut elements[first_row * width..], width);
                unknown.add(|| self.label_source(segment.source), counter);
            }
        }
        Tensor::new(&shape, elements)
    }

    fn label_source(&self, source: Source) -> String {
        self.header_index(source).map(|index| self.header.label(index)).unwrap_or_default()
    }

    fn locate_error(&self, error: ColumnError, segment: &Segment<'_>, rows: &DecodedRows, first_row: usize) -> Error {
        let label = self.label_source(segment.source);
        Error::input(error.message).with_context(match error.element_index {
            Some(index) => format!("{}, column {label}", rows.locator.describe_row(first_row + index / segment.width)),
            None => format!("column {label}"),
        })
    }
}

/// Writes the `converted` elements of `segment` into `block`, whose rows have `width` elements.
fn scatter_segment<T: Element>(converted: Cow<'_, [T]>, segment: &Segment<'_>, block: &mut [T], width: usize) {
    let offset = segment.offset;
    let rows = block.chunks_exact_mut(width);
    match converted {
        _ if segment.width > 1 => {
            let sources = converted.chunks_exact(segment.width);
            rows.zip(sources).for_each(|(row, source)| row[offset..][..segment.width].clone_from_slice(source));
        }
        Cow::Owned(elements) => rows.zip(elements).for_each(|(row, element)| row[offset] = element),
        Cow::Borrowed(elements) => rows.zip(elements).for_each(|(row, element)| row[offset] = element.clone()),
    }
}
