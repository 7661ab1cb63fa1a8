//! Reads Arrow IPC files and streams.

use std::io::BufReader;
use std::sync::Arc;

use arrow_array::{RecordBatch, RecordBatchReader};
use arrow_ipc::reader::{FileReader, StreamReader};
use arrow_schema::ArrowError;
use veronnx_onnx_ir::{Error, Result};

use super::chunk::{Chunk, ChunkSource, OpenTable, TableContext, catch_decoder_panic, choose_batch_rows};
use super::stream::{InputStream, ReadProgress, SeekableFile};
use crate::binding::{Binding, Header};
use crate::format::Format;

fn describe_error(error: ArrowError) -> Error {
    Error::input(format_args!("not an Arrow IPC file, or a damaged one ({error})"))
}

enum IpcProgress {
    /// A file states its number of record batches.
    Batches {
        read_count: usize,
        total_count: usize,
    },
    Bytes(ReadProgress),
}

struct IpcSource {
    reader: Box<dyn RecordBatchReader + Send>,
    binding: Arc<Binding>,
    projection: Arc<[usize]>,
    /// The rows of the current record batch that no chunk has yet.
    remaining: RecordBatch,
    next_row: usize,
    is_first: bool,
    progress: IpcProgress,
    /// A temporary copy must outlive the reader.
    _file: Option<SeekableFile>,
}

pub(super) fn open_table(stream: InputStream, context: &TableContext<'_>) -> Result<OpenTable> {
    let mut file = None;
    let mut progress = IpcProgress::Bytes(stream.progress.clone());
    let reader = catch_decoder_panic(|| -> Result<Box<dyn RecordBatchReader + Send>> {
        if stream.format == Format::Arrows {
            return Ok(Box::new(StreamReader::try_new(stream.into_buffered(), None).map_err(describe_error)?));
        }
        let handle = file.insert(stream.into_seekable()?).open()?;
        let reader = FileReader::try_new(BufReader::new(handle), None).map_err(describe_error)?;
        progress = IpcProgress::Batches { read_count: 0, total_count: reader.num_batches() };
        Ok(Box::new(reader))
    })?;
    let binding = context.bind_header(Header::from_schema(&reader.schema()))?;
    let projection: Arc<[usize]> = binding.compute_projection().into();
    let remaining = RecordBatch::new_empty(Arc::new(reader.schema().project(&projection).map_err(describe_error)?));
    let source = IpcSource {
        reader,
        binding: Arc::clone(&binding),
        projection,
        remaining,
        next_row: 0,
        is_first: true,
        progress,
        _file: file,
    };
    Ok((Box::new(source), binding))
}

impl ChunkSource for IpcSource {
    fn read_chunk(&mut self) -> Result<Option<Chunk>> {
        while self.remaining.num_rows() == 0 {
            let Some(batch) = catch_decoder_panic(|| self.reader.next().transpose().map_err(describe_error))? else {
                break;
            };
            self.remaining = batch.project(&self.projection).map_err(describe_error)?;
            if let IpcProgress::Batches { read_count, .. } = &mut self.progress {
                *read_count += 1;
            }
        }
        let is_first = std::mem::take(&mut self.is_first);
        let available_count = self.remaining.num_rows();
        if available_count == 0 && !is_first {
            return Ok(None);
        }
        let row_count =
            available_count.min(choose_batch_rows(self.binding.spec.width().unwrap_or(self.projection.len())));
        let batch = self.remaining.slice(0, row_count);
        self.remaining = self.remaining.slice(row_count, available_count - row_count);
        let rows = self.next_row..self.next_row + row_count;
        self.next_row = rows.end;
        let progress = match &self.progress {
            IpcProgress::Batches { read_count, total_count } => *read_count as f64 / (*total_count).max(1) as f64,
            IpcProgress::Bytes(progress) => progress.fraction(),
        };
        let binding = Arc::clone(&self.binding);
        let projection = Arc::clone(&self.projection);
        Ok(Some(Chunk {
            decode: Box::new(move || binding.build_batch_from_arrow(&[batch], &projection, rows)),
            progress,
        }))
    }
}
