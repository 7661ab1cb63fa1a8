//! Decodes a text file, and splits it into chunks of whole records.

use std::io::Read;

use encoding_rs::{Encoding, UTF_8};
use encoding_rs_io::DecodeReaderBytesBuilder;
use memchr::{memchr, memchr_iter, memrchr, memrchr2};
use veronnx_onnx_ir::{Error, Result};

use super::stream::{ByteStream, describe_read_error};

/// The usual size of a chunk.
pub(super) const CHUNK_BYTES: usize = 1 << 20;
const MAX_RECORD_BYTES: usize = 256 << 20;

/// Whole records of a text file.
pub(super) struct TextChunk {
    bytes: Vec<u8>,
    /// The number, from 1, of the line that the chunk starts in.
    pub first_line: usize,
    pub is_last: bool,
}

impl TextChunk {
    pub fn text(&self) -> Result<&str> {
        check_utf8(&self.bytes, self.first_line)
    }
}

fn check_utf8(bytes: &[u8], first_line: usize) -> Result<&str> {
    str::from_utf8(bytes).map_err(|error| {
        let line = first_line + count_line_breaks(&bytes[..error.valid_up_to()]);
        Error::input(format_args!("line {line} is not UTF-8 text: name the encoding, as in --encoding windows-1252"))
    })
}

/// Counts line feeds, carriage returns, and pairs of them as one each.
pub(super) fn count_line_breaks(bytes: &[u8]) -> usize {
    let lone_returns = memchr_iter(b'\r', bytes).filter(|&index| bytes.get(index + 1) != Some(&b'\n'));
    memchr_iter(b'\n', bytes).count() + lone_returns.count()
}

/// Returns the offset after the last line break that is certain to be complete.
pub(super) fn find_last_line_end(bytes: &[u8]) -> Option<usize> {
    // A line feed may still follow a final carriage return.
    let complete = bytes.strip_suffix(b"\r").unwrap_or(bytes);
    memrchr2(b'\n', b'\r', complete).map(|index| index + 1)
}

/// As [`find_last_line_end`], for a format whose lines end only in line feeds.
pub(super) fn find_last_line_feed(bytes: &[u8]) -> Option<usize> {
    memrchr(b'\n', bytes).map(|index| index + 1)
}

pub(super) struct TextReader {
    stream: ByteStream,
    /// The bytes that are read but not yet returned in a chunk.
    buffer: Vec<u8>,
    next_line: usize,
    is_exhausted: bool,
    has_returned_last: bool,
}

impl TextReader {
    /// A byte-order mark takes precedence over `encoding`.
    pub fn new(stream: ByteStream, encoding: Option<&str>) -> Result<Self> {
        let find_encoding = |label: &str| {
            // Python spells `latin1` as `latin-1`.
            let encoding = Encoding::for_label_no_replacement(label.replace("latin-", "latin").as_bytes());
            encoding.ok_or_else(|| {
                Error::input(format_args!(
                    "--encoding '{label}' is not a known encoding, such as utf-16le or windows-1252"
                ))
            })
        };
        // UTF-8 passes through, so that an invalid byte is an error instead of a replacement character.
        let encoding = encoding.map(find_encoding).transpose()?.filter(|&encoding| encoding != UTF_8);
        let decoder = DecodeReaderBytesBuilder::new()
            .encoding(encoding)
            .bom_override(true)
            .strip_bom(true)
            .utf8_passthru(true)
            .build(stream);
        Ok(Self {
            stream: Box::new(decoder),
            buffer: Vec::new(),
            next_line: 1,
            is_exhausted: false,
            has_returned_last: false,
        })
    }

    fn fill_buffer(&mut self, size: usize) -> Result<()> {
        let missing_count = size.saturating_sub(self.buffer.len());
        if missing_count > 0 && !self.is_exhausted {
            self.buffer.reserve_exact(missing_count);
            let read_count = (&mut self.stream).take(missing_count as u64).read_to_end(&mut self.buffer);
            self.is_exhausted = read_count.map_err(describe_read_error)? < missing_count;
        }
        Ok(())
    }

    /// Reads `min_size` bytes or more, until `find_end` finds where a chunk can end.
    fn find_chunk_end(&mut self, min_size: usize, find_end: impl Fn(&[u8]) -> Option<usize>) -> Result<usize> {
        let mut size = min_size.min(MAX_RECORD_BYTES);
        loop {
            self.fill_buffer(size)?;
            if self.is_exhausted {
                return Ok(self.buffer.len());
            }
            if let Some(end) = find_end(&self.buffer) {
                return Ok(end);
            }
            if size >= MAX_RECORD_BYTES {
                let cause =
                    if memchr(b'"', &self.buffer).is_some() { ", perhaps because a quote is not closed" } else { "" };
                let limit = MAX_RECORD_BYTES >> 20;
                return Err(Error::input(format_args!(
                    "the record at line {} exceeds the limit of {limit} MiB{cause}",
                    self.next_line
                )));
            }
            size = (2 * size).min(MAX_RECORD_BYTES);
        }
    }

    /// Returns the first lines without consuming them: at least `min_line_count`, unless the file is shorter.
    pub fn peek_lines(&mut self, min_line_count: usize) -> Result<&str> {
        let is_enough = |bytes: &[u8]| bytes.len() >= MAX_RECORD_BYTES || count_line_breaks(bytes) > min_line_count;
        let end = self.find_chunk_end(CHUNK_BYTES, |bytes| find_last_line_end(bytes).filter(|_| is_enough(bytes)))?;
        check_utf8(&self.buffer[..end], self.next_line)
    }

    /// Consumes `byte_count` bytes that [`peek_lines`](Self::peek_lines) has returned.
    pub fn skip_bytes(&mut self, byte_count: usize) {
        self.next_line += count_line_breaks(&self.buffer[..byte_count]);
        self.buffer.drain(..byte_count);
    }

    /// Returns the next chunk. There is always a last one, which may be empty.
    pub fn read_chunk(
        &mut self,
        min_size: usize,
        find_end: impl Fn(&[u8]) -> Option<usize>,
    ) -> Result<Option<TextChunk>> {
        if self.has_returned_last {
            return Ok(None);
        }
        let end = self.find_chunk_end(min_size, find_end)?;
        let remainder = self.buffer.split_off(end);
        let bytes = std::mem::replace(&mut self.buffer, remainder);
        let first_line = self.next_line;
        self.next_line += count_line_breaks(&bytes);
        self.has_returned_last = self.is_exhausted;
        Ok(Some(TextChunk { bytes, first_line, is_last: self.is_exhausted }))
    }
}
