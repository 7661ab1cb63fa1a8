//! The part of writing that needs no order, so that it can run on the threads that score the rows.

use std::io::Write;
use std::ops::Range;
use std::path::PathBuf;

use arrow_array::RecordBatch;
use flate2::write::GzEncoder;
use veronnx_onnx_ir::{Error, Result, Tensor, Value};

use super::columns::{OutputTable, rename_kept_column};
use super::destination::describe_write_error;
use super::kept::format_json_tokens;
use super::{csv, json, locate_error};
use crate::convert::TableColumn;
use crate::format::{Compression, Format};

/// One output file.
#[derive(Clone, Debug)]
pub(super) struct OutputFile {
    pub path: PathBuf,
    pub format: Format,
    pub compression: Option<Compression>,
    /// The indices of the outputs that it holds.
    pub outputs: Range<usize>,
}

/// One batch, prepared for one file.
pub(super) enum Payload {
    Text { header: Vec<u8>, rows: Vec<u8> },
    RecordBatch(RecordBatch),
    Values(Vec<(String, Value)>),
}

/// One batch, prepared for each file of a [`Writer`](super::Writer).
pub struct EncodedBatch {
    pub(super) payloads: Vec<Payload>,
}

/// Prepares batches for a [`Writer`](super::Writer).
#[derive(Clone, Debug)]
pub struct Encoder {
    pub(super) files: Vec<OutputFile>,
    pub(super) output_names: Vec<String>,
}

impl Encoder {
    /// Encodes the `outputs` of a run, after the columns that are `kept` from its input.
    pub fn encode(&self, outputs: &[Value], kept: &[(String, TableColumn)]) -> Result<EncodedBatch> {
        if !kept.is_empty() && self.files.iter().all(|file| !file.format.is_tabular()) {
            return Err(Error::input(
                "--keep requires an output file that has columns, but .npy and .pb store one tensor",
            ));
        }
        let named: Vec<_> = self.output_names.iter().map(String::as_str).zip(outputs).collect();
        let encode_file = |file: &OutputFile| {
            file.encode(&named[file.outputs.clone()], kept).map_err(|error| locate_error(error, &file.path))
        };
        Ok(EncodedBatch { payloads: self.files.iter().map(encode_file).collect::<Result<_>>()? })
    }
}

impl OutputFile {
    fn encode(&self, outputs: &[(&str, &Value)], kept: &[(String, TableColumn)]) -> Result<Payload> {
        let (header, rows) = match self.format {
            Format::Csv | Format::Tsv => {
                let table = OutputTable::new(outputs, kept)?;
                let separator = if self.format == Format::Tsv { b'\t' } else { b',' };
                (csv::encode_header(&table, separator), csv::encode_rows(&table, separator)?)
            }
            Format::Jsonl => (Vec::new(), json::encode_lines(&OutputTable::new(outputs, kept)?)?),
            Format::Parquet | Format::Arrow | Format::Arrows => {
                return OutputTable::new(outputs, kept)?.to_record_batch().map(Payload::RecordBatch);
            }
            Format::Json | Format::Npy | Format::Npz | Format::Pb => {
                let mut values = Vec::new();
                for (name, column) in kept.iter().filter(|_| self.format == Format::Json) {
                    let tokens = Tensor::vector(format_json_tokens(name, column)?);
                    values.push((rename_kept_column(name, outputs.iter().map(|&(name, _)| name)), tokens.into()));
                }
                values.extend(outputs.iter().map(|&(name, value)| (name.to_owned(), value.clone())));
                return Ok(Payload::Values(values));
            }
        };
        Ok(Payload::Text { header: self.compress(header)?, rows: self.compress(rows)? })
    }

    /// Both formats allow a file to be a sequence of independently compressed parts.
    fn compress(&self, bytes: Vec<u8>) -> Result<Vec<u8>> {
        let compressed = match self.compression {
            None => Ok(bytes),
            Some(Compression::Zstd) => zstd::bulk::compress(&bytes, zstd::DEFAULT_COMPRESSION_LEVEL),
            Some(Compression::Gzip) => {
                let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::new(3));
                encoder.write_all(&bytes).and_then(|()| encoder.finish())
            }
        };
        compressed.map_err(describe_write_error)
    }
}
