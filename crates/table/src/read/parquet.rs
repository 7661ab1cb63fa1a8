//! Reads Parquet files.
//!
//! pandas writes a million rows as one row group, so threads share the columns instead of the row groups.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use arrow_array::RecordBatch;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder,
};
use veronnx_onnx_ir::{Error, Result};

use super::chunk::{Chunk, ChunkSource, OpenTable, TableContext, catch_decoder_panic, choose_batch_rows};
use super::stream::SeekableFile;
use crate::binding::{Binding, Header};

/// Creating a group's reader takes time linear in the number of all columns, and a file descriptor.
const MAX_COLUMN_GROUPS: usize = 32;
/// Each batch allocates an array per column, which a few rows would not amortize.
const MIN_BATCH_ROWS: usize = 128;

fn describe_error(error: impl std::fmt::Display) -> Error {
    Error::input(format_args!("not a Parquet file, or a damaged one ({error})"))
}

/// The reader of some adjacent columns.
struct ColumnGroup {
    reader: ParquetRecordBatchReader,
    decoded_count: usize,
    /// The batches that one thread had to decode to reach its own, until their threads take them.
    pending: BTreeMap<usize, RecordBatch>,
    error: Option<Error>,
}

impl ColumnGroup {
    fn take_batch(&mut self, batch_index: usize) -> Result<RecordBatch> {
        while self.decoded_count <= batch_index && self.error.is_none() {
            let read_next =
                || self.reader.next().ok_or_else(|| describe_error("a column ends early"))?.map_err(describe_error);
            match catch_decoder_panic(read_next) {
                Ok(batch) => _ = self.pending.insert(self.decoded_count, batch),
                Err(error) => self.error = Some(error),
            }
            self.decoded_count += 1;
        }
        self.pending
            .remove(&batch_index)
            .ok_or_else(|| self.error.clone().unwrap_or_else(|| describe_error("a batch is missing")))
    }
}

struct ParquetDecoder {
    binding: Arc<Binding>,
    projection: Vec<usize>,
    groups: Vec<Mutex<ColumnGroup>>,
    /// A temporary copy must outlive the readers.
    _file: SeekableFile,
}

impl ParquetDecoder {
    /// Returns one record batch per group. Groups that another thread is decoding are left for last.
    fn decode_groups(&self, batch_index: usize) -> Result<Vec<RecordBatch>> {
        let mut batches = vec![None; self.groups.len()];
        for (group, batch) in self.groups.iter().zip(&mut batches) {
            if let Ok(mut group) = group.try_lock() {
                *batch = Some(group.take_batch(batch_index)?);
            }
        }
        let wait_for_batch =
            |group: &Mutex<ColumnGroup>| group.lock().unwrap_or_else(PoisonError::into_inner).take_batch(batch_index);
        self.groups.iter().zip(batches).map(|(group, batch)| batch.map_or_else(|| wait_for_batch(group), Ok)).collect()
    }
}

struct ParquetSource {
    decoder: Arc<ParquetDecoder>,
    batch_rows: usize,
    remaining_rows: Range<usize>,
}

pub(super) fn open_table(file: SeekableFile, context: &TableContext<'_>) -> Result<OpenTable> {
    let handle = file.open()?;
    let metadata =
        catch_decoder_panic(|| ArrowReaderMetadata::load(&handle, ArrowReaderOptions::new()).map_err(describe_error))?;
    let schema = Arc::clone(metadata.schema());
    let binding = context.bind_header(Header::from_schema(&schema))?;
    let projection = binding.compute_projection();
    let mut group_sizes = metadata.metadata().row_groups().iter().map(|group| usize::try_from(group.num_rows()).ok());
    let row_count = group_sizes.try_fold(0usize, |total, size| total.checked_add(size?));
    let row_count = row_count.ok_or_else(|| describe_error("the number of rows is invalid"))?;
    if row_count == 0 {
        let empty = RecordBatch::new_empty(Arc::new(schema.project(&projection).map_err(describe_error)?));
        let shared = Arc::clone(&binding);
        let decode = Box::new(move || shared.build_batch_from_arrow(&[empty], &projection, 0..0));
        return Ok((Box::new(Some(Chunk { decode, progress: 1.0 })), binding));
    }

    let list_width = binding.spec.width().filter(|_| projection.iter().any(|&index| binding.header.is_list(index)));
    let batch_rows =
        list_width.map_or_else(|| choose_batch_rows(projection.len()).max(MIN_BATCH_ROWS), choose_batch_rows);
    let open_group = |columns: &[usize]| {
        // Each reader needs a file offset of its own.
        let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(file.open()?, metadata.clone());
        let mask = ProjectionMask::roots(builder.parquet_schema(), columns.iter().copied());
        let reader = catch_decoder_panic(|| {
            builder.with_projection(mask).with_batch_size(batch_rows).build().map_err(describe_error)
        })?;
        Ok(Mutex::new(ColumnGroup { reader, decoded_count: 0, pending: BTreeMap::new(), error: None }))
    };
    let group_width = projection.len().div_ceil(MAX_COLUMN_GROUPS).max(1);
    let groups = projection.chunks(group_width).map(open_group).collect::<Result<_>>()?;
    let decoder = Arc::new(ParquetDecoder { binding: Arc::clone(&binding), projection, groups, _file: file });
    Ok((Box::new(ParquetSource { decoder, batch_rows, remaining_rows: 0..row_count }), binding))
}

impl ChunkSource for ParquetSource {
    fn read_chunk(&mut self) -> Result<Option<Chunk>> {
        let Range { start, end } = self.remaining_rows;
        if start == end {
            return Ok(None);
        }
        let rows = start..end.min(start + self.batch_rows);
        self.remaining_rows.start = rows.end;
        let progress = rows.end as f64 / end as f64;
        let batch_index = start / self.batch_rows;
        let decoder = Arc::clone(&self.decoder);
        let decode = move || {
            decoder.binding.build_batch_from_arrow(&decoder.decode_groups(batch_index)?, &decoder.projection, rows)
        };
        Ok(Some(Chunk { decode: Box::new(decode), progress }))
    }
}
