//! Reads delimited text as `pandas.read_csv` does, and rejects what is ambiguous.
//!
//! The tokenizer is our own because it must report unclosed quotes and blank lines, which the `csv` crate accepts
//! silently, and because it parses numbers in the same pass.

mod decimal;
mod decoder;
mod findings;
mod header;
mod layout;
mod sample;
mod short_decimal;
mod tokenizer;

use std::sync::Arc;

use veronnx_onnx_ir::Result;

use self::decoder::CsvDecoder;
pub(super) use self::findings::CsvFindings;
use self::layout::Layout;
use super::chunk::{Chunk, ChunkSource, OpenTable, TableContext};
use super::lines::{CHUNK_BYTES, TextReader};
use super::stream::{InputStream, ReadProgress};
use crate::text::format_count;

/// The minimum number of lines that determine the layout.
const MIN_SAMPLE_LINES: usize = 16;
/// Each chunk allocates an array per column, which a few rows would not amortize.
const MIN_CHUNK_BYTES_PER_COLUMN: usize = 256;

struct CsvSource {
    reader: TextReader,
    decoder: Arc<CsvDecoder>,
    progress: ReadProgress,
}

pub(super) fn open_table(
    stream: InputStream,
    context: &TableContext<'_>,
    notes: &mut Vec<String>,
) -> Result<OpenTable> {
    let mut reader = TextReader::new(stream.bytes, context.options.encoding.as_deref())?;
    let layout = Layout::detect(reader.peek_lines(MIN_SAMPLE_LINES)?, context)?;
    reader.skip_bytes(layout.data_offset);
    if layout.title_count > 0 {
        notes.push(format!("skipped {} above the table", format_count(layout.title_count, "line")));
    }
    let binding = Arc::clone(&layout.binding);
    let decoder = Arc::new(CsvDecoder::new(layout, context.options));
    Ok((Box::new(CsvSource { reader, decoder, progress: stream.progress }), binding))
}

impl ChunkSource for CsvSource {
    fn read_chunk(&mut self) -> Result<Option<Chunk>> {
        let layout = &self.decoder.layout;
        let min_size = CHUNK_BYTES.max(MIN_CHUNK_BYTES_PER_COLUMN * layout.binding.requests.len());
        let chunk = self.reader.read_chunk(min_size, |bytes| layout.dialect.find_last_record_end(bytes))?;
        let Some(chunk) = chunk else { return Ok(None) };
        let decoder = Arc::clone(&self.decoder);
        let decode = move || {
            let (rows, csv_findings) = decoder.decode_chunk(&chunk)?;
            let (batch, mut findings) = decoder.layout.binding.build_batch(&rows)?;
            findings.csv = Some(csv_findings);
            Ok((batch, findings))
        };
        Ok(Some(Chunk { decode: Box::new(decode), progress: self.progress.fraction() }))
    }
}
