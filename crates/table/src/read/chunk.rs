//! The interface between file formats and the threads that decode them.

use std::sync::Arc;

use arrow_array::RecordBatch;
use veronnx_onnx_ir::{Error, Result, Value};

use super::ReadOptions;
use super::csv::CsvFindings;
use crate::binding::{Binding, Header, Selection};
use crate::convert::{DecodedRows, RowLocator, TableColumn, UnknownCategories, decode_dictionary};
use crate::spec::TableSpec;

/// The usual number of elements in a batch of a binary format.
const BATCH_ELEMENTS: usize = 1 << 18;

/// Returns the number of rows in a batch whose rows have `width` elements.
pub(super) fn choose_batch_rows(width: usize) -> usize {
    (BATCH_ELEMENTS / width.max(8)).max(1)
}

/// Consecutive rows of a table.
#[derive(Debug, Default)]
pub(super) struct Batch {
    /// The value of each tensor that the file holds.
    pub values: Vec<Option<Value>>,
    /// The columns to copy to the output, with their names.
    pub kept: Vec<(String, TableColumn)>,
    pub row_count: usize,
}

/// What decoding has observed, which must be combined in the order of the rows.
#[derive(Default)]
pub(super) struct Findings {
    pub unknown: UnknownCategories,
    pub csv: Option<CsvFindings>,
}

/// Rows that are read from a file, but are not yet decoded.
pub(super) struct Chunk {
    pub decode: Box<dyn FnOnce() -> Result<(Batch, Findings)> + Send>,
    /// The fraction of the file that is read after this chunk.
    pub progress: f64,
}

impl Chunk {
    /// A chunk of `values` that need no further decoding.
    pub fn from_values(values: Vec<Option<Value>>, progress: f64) -> Self {
        let first = values.iter().flatten().next();
        let row_count = first.and_then(|value| value.dense_tensor().ok()).map_or(1, |tensor| tensor.row_count());
        let batch = Batch { values, kept: Vec::new(), row_count };
        Self { decode: Box::new(|| Ok((batch, Findings::default()))), progress }
    }
}

/// An open file. It returns at least one chunk, even if it has no rows.
pub(super) trait ChunkSource: Send {
    fn read_chunk(&mut self) -> Result<Option<Chunk>>;
}

/// A file that is read at once.
impl ChunkSource for Option<Chunk> {
    fn read_chunk(&mut self) -> Result<Option<Chunk>> {
        Ok(self.take())
    }
}

/// An open table, with the binding of its columns.
pub(super) type OpenTable = (Box<dyn ChunkSource>, Arc<Binding>);

/// What a table's reader needs to bind its header.
pub(super) struct TableContext<'a> {
    pub spec: &'a Arc<TableSpec>,
    pub selection: &'a Selection,
    pub options: &'a ReadOptions,
    pub partition: &'a [(String, Option<String>)],
}

impl TableContext<'_> {
    pub fn bind_header(&self, header: Header) -> Result<Arc<Binding>> {
        Binding::new(self.spec, header.with_partition(self.partition), self.selection).map(Arc::new)
    }
}

impl Binding {
    /// Converts the decoded `rows` to tensors and kept columns.
    pub(super) fn build_batch(&self, rows: &DecodedRows) -> Result<(Batch, Findings)> {
        let mut findings = Findings::default();
        let values = self.convert_rows(rows, &mut findings.unknown)?;
        let mut kept = Vec::new();
        for (name, source) in &self.kept {
            let Some(column) = self.resolve_source(*source, rows) else { continue };
            // Each batch may have a dictionary of its own, which an Arrow file cannot store.
            let array = decode_dictionary(&column.array).map_err(|error| Error::input(error.message))?;
            kept.push((name.clone(), column.with_array(array)));
        }
        Ok((Batch { values, kept, row_count: rows.row_count }, findings))
    }

    /// The distinct indices of the requested columns, in ascending order.
    pub(super) fn compute_projection(&self) -> Vec<usize> {
        let mut projection: Vec<_> = self.required_columns().collect();
        projection.sort_unstable();
        projection.dedup();
        projection
    }

    /// Converts `batches`, which side by side have the columns of `projection`.
    pub(super) fn build_batch_from_arrow(
        &self,
        batches: &[RecordBatch],
        projection: &[usize],
        rows: std::ops::Range<usize>,
    ) -> Result<(Batch, Findings)> {
        if batches.iter().any(|batch| batch.num_rows() != rows.len()) {
            return Err(Error::input("the file is damaged: its columns have different lengths"));
        }
        let projected: Vec<_> =
            batches.iter().flat_map(|batch| batch.schema_ref().fields().iter().zip(batch.columns())).collect();
        let select_column = |index| {
            let (field, array) = projected.get(projection.binary_search(&index).ok()?)?;
            Some(TableColumn::from_field(field, Arc::clone(array)))
        };
        let columns: Option<_> = self.required_columns().map(select_column).collect();
        let columns = columns.ok_or_else(|| Error::input("the file is damaged: a column has no data"))?;
        self.build_batch(&DecodedRows { columns, row_count: rows.len(), locator: RowLocator::Offset(rows.start) })
    }
}

/// Calls a third-party decoder, which may panic on a damaged file.
pub(super) fn catch_decoder_panic<T>(decode: impl FnOnce() -> Result<T>) -> Result<T> {
    let result = std::panic::catch_unwind(std::panic::AssertUnwindSafe(decode));
    result.unwrap_or_else(|_| Err(Error::input("the file is damaged: its decoder failed")))
}
