//! Reads the columns of a Python table on demand, so that unused columns cost nothing and cannot fail.

use arrow_array::{ArrayRef, RecordBatch};
use arrow_schema::SchemaRef;
use numpy::{PyUntypedArray, PyUntypedArrayMethods};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyList;
use veronnx::Error;
use veronnx::table::{Header, TableColumn};

use super::arrays::{import_column, import_numbers};
use super::ffi::{concatenate_column, import_stream};
use crate::errors::BindingResult;

/// What `veronnx.tables.split_table` returns: names, the number of rows, and groups of columns with their indices.
type SplitTable<'py> = (Option<Vec<String>>, usize, Vec<(Bound<'py, PyAny>, Vec<usize>, bool)>);

/// Returns whether `object` is a data frame, a series or an Arrow array.
pub(crate) fn is_table_or_column(object: &Bound<'_, PyAny>) -> PyResult<bool> {
    if object.cast::<PyUntypedArray>().is_ok() || object.is_instance_of::<PyList>() {
        return Ok(false);
    }
    let py = object.py();
    Ok(object.hasattr(intern!(py, "iloc"))?
        || object.hasattr(intern!(py, "__arrow_c_stream__"))?
        || object.hasattr(intern!(py, "__arrow_c_array__"))?)
}

/// One column, or a matrix with one row per column, as pandas stores columns of one type.
struct Block<'py> {
    values: Bound<'py, PyAny>,
    is_matrix: bool,
    /// All elements of a numeric matrix, once a column of it has been read.
    numbers: Option<ArrayRef>,
}

#[derive(Clone, Copy, Default)]
struct ColumnLocation {
    block_index: usize,
    /// The row of the block's matrix that holds the column.
    offset: usize,
}

enum Columns<'py> {
    Arrow(SchemaRef, Vec<RecordBatch>),
    /// The blocks, and the location of each column.
    Blocks(Vec<Block<'py>>, Vec<ColumnLocation>),
}

pub(super) struct TableSource<'py> {
    columns: Columns<'py>,
    pub row_count: usize,
}

impl<'py> TableSource<'py> {
    pub fn open(table: &Bound<'py, PyAny>) -> BindingResult<(Self, Header)> {
        static SPLIT_TABLE: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        let split_table: Option<SplitTable<'py>> =
            SPLIT_TABLE.import(table.py(), "veronnx.tables", "split_table")?.call1((table,))?.extract()?;
        let Some((names, row_count, groups)) = split_table else {
            let (schema, batches) = import_stream(table)?;
            let header = Header::from_schema(&schema);
            let row_count = batches.iter().map(RecordBatch::num_rows).sum();
            return Ok((Self { columns: Columns::Arrow(schema, batches), row_count }, header));
        };

        let column_count = groups.iter().map(|(_, indices, _)| indices.len()).sum();
        let mut locations = vec![ColumnLocation::default(); column_count];
        let mut blocks = Vec::with_capacity(groups.len());
        for (values, indices, is_matrix) in groups {
            for (offset, index) in indices.into_iter().enumerate() {
                let Some(location) = locations.get_mut(index) else {
                    let message = format!("column index {index} is out of range for a table of {column_count} columns");
                    return Err(Error::input(message).into());
                };
                *location = ColumnLocation { block_index: blocks.len(), offset };
            }
            blocks.push(Block { values, is_matrix, numbers: None });
        }
        let header = names.map_or_else(|| Header::from_width(column_count), Header::from_names);
        Ok((Self { columns: Columns::Blocks(blocks, locations), row_count }, header))
    }

    pub fn read_column(&mut self, index: usize) -> BindingResult<TableColumn> {
        match &mut self.columns {
            Columns::Arrow(schema, batches) => concatenate_column(schema, batches, index),
            Columns::Blocks(blocks, locations) => {
                let ColumnLocation { block_index, offset } = locations[index];
                blocks[block_index].read_column(offset)
            }
        }
    }
}

impl Block<'_> {
    fn read_column(&mut self, offset: usize) -> BindingResult<TableColumn> {
        if !self.is_matrix {
            return import_column(&self.values);
        }
        if let Ok(matrix) = self.values.cast::<PyUntypedArray>()
            && let &[_, row_count] = matrix.shape()
        {
            if self.numbers.is_none() {
                self.numbers = import_numbers(matrix)?;
            }
            if let Some(numbers) = &self.numbers {
                return Ok(numbers.slice(offset * row_count, row_count).into());
            }
        }
        import_column(&self.values.get_item(offset)?)
    }
}
