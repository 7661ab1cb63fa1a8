//! Writes the outputs of a run to data files, batch by batch.

mod arrow;
mod columns;
mod csv;
mod destination;
mod encoder;
mod json;
mod kept;
mod npy;
mod spill;

use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use veronnx_onnx_ir::files::make_write_error;
use veronnx_onnx_ir::{Error, ErrorKind, Result, Signature, Value, ValueSpec};
use veronnx_system::AtomicFile;

use self::arrow::RecordBatchWriter;
use self::destination::{Destination, STANDARD_OUTPUT, describe_write_error};
pub use self::destination::{check_output_is_not_protected, print};
pub use self::encoder::{EncodedBatch, Encoder};
use self::encoder::{OutputFile, Payload};
use self::spill::Spill;
use crate::format::{Compression, FileArg, Format};

/// The output files of one run. None of them changes until all are complete.
pub struct Writer {
    encoder: Encoder,
    sinks: Vec<Sink>,
}

/// The state of one file.
enum Sink {
    Empty(Destination),
    /// The header is written.
    Text(Destination),
    RecordBatches(Box<RecordBatchWriter>),
    /// The format is written at the end.
    Spilled(Destination, Vec<(String, Spill)>),
}

fn locate_error(error: Error, file: &Path) -> Error {
    if error.file().is_some() { error } else { error.with_kind(ErrorKind::Io).with_file(file) }
}

fn describe_file(arg: &FileArg, signature: &Signature) -> Result<OutputFile> {
    let named = arg.name.as_ref().map(|name| signature.output_index(name)).transpose()?;
    let outputs = named.map_or(0..signature.outputs.len(), |index| index..index + 1);
    if arg.is_standard_stream() {
        return Ok(OutputFile { path: STANDARD_OUTPUT.into(), format: Format::Csv, compression: None, outputs });
    }
    let path = &arg.file;
    let format = Format::from_path(path)?.ok_or_else(|| Format::unknown_extension(path))?;
    let compression = Compression::from_path(path);
    let problem = match format {
        Format::Npz => "an archive cannot be written: write each output to a .npy file, with NAME=FILE".to_owned(),
        Format::Npy | Format::Pb if outputs.len() != 1 => {
            format!(
                "the format holds one output: choose among {} with NAME=FILE",
                ValueSpec::format_names(&signature.outputs)
            )
        }
        _ if compression.is_some() && !matches!(format, Format::Csv | Format::Tsv | Format::Jsonl) => {
            "only CSV, TSV and JSON Lines are written with gzip or zstd".to_owned()
        }
        _ => return Ok(OutputFile { path: path.clone(), format, compression, outputs }),
    };
    Err(Error::io(path, problem))
}

impl Writer {
    /// Checks `args` before anything runs. None may be among the `protected` files.
    ///
    /// Standard output receives JSON if `prints_json`, or else CSV if there is no file.
    pub fn new(args: &[FileArg], prints_json: bool, signature: &Signature, protected: &[PathBuf]) -> Result<Self> {
        let mut files = Vec::<OutputFile>::new();
        let mut sinks = Vec::new();
        let implied = (prints_json || args.is_empty()).then(|| FileArg::from(PathBuf::from("-")));
        for arg in args.iter().chain(implied.iter().filter(|_| !args.iter().any(FileArg::is_standard_stream))) {
            let mut file = describe_file(arg, signature)?;
            check_output_is_not_protected(&file.path, protected.iter().chain(files.iter().map(|other| &other.path)))?;
            if arg.is_standard_stream() {
                file.format = if prints_json { Format::Json } else { Format::Csv };
                sinks.push(Sink::Empty(Destination::StandardOutput { is_closed: false }));
            } else {
                let output = AtomicFile::create(&file.path).map_err(|error| make_write_error(&file.path, &error))?;
                sinks.push(Sink::Empty(Destination::File(output)));
            }
            files.push(file);
        }
        let output_names = signature.outputs.iter().map(|value_spec| value_spec.name.clone()).collect();
        Ok(Self { encoder: Encoder { files, output_names }, sinks })
    }

    /// Returns the encoder of batches for these files, which any thread may use.
    pub fn encoder(&self) -> Encoder {
        self.encoder.clone()
    }

    /// Appends the next rows.
    pub fn write(&mut self, batch: EncodedBatch) -> Result<()> {
        let sinks = std::mem::take(&mut self.sinks).into_iter().zip(&self.encoder.files).zip(batch.payloads);
        let written = sinks.map(|((sink, file), payload)| {
            sink.write(file.format, payload).map_err(|error| locate_error(error, &file.path))
        });
        self.sinks = written.collect::<Result<_>>()?;
        Ok(())
    }

    /// Whether nothing reads any further rows.
    pub fn is_closed(&self) -> bool {
        self.sinks.iter().all(|sink| matches!(sink, Sink::Text(destination) if destination.is_closed()))
    }

    /// Completes all files, and then replaces the old ones.
    pub fn finish(self) -> Result<()> {
        let sinks = self.sinks.into_iter().zip(&self.encoder.files);
        let destinations = sinks.map(|(sink, file)| sink.finish(file).map_err(|error| locate_error(error, &file.path)));
        destinations.collect::<Result<Vec<_>>>()?.into_iter().try_for_each(Destination::commit)
    }
}

impl Sink {
    fn write(self, format: Format, payload: Payload) -> Result<Self> {
        match (self, payload) {
            (Self::Empty(mut destination), Payload::Text { header, rows }) => {
                destination.write_lines(&header)?;
                Self::Text(destination).write(format, Payload::Text { header, rows })
            }
            (Self::Text(mut destination), Payload::Text { rows, .. }) => {
                destination.write_lines(&rows).map(|()| Self::Text(destination))
            }
            (Self::Empty(destination), Payload::RecordBatch(batch)) => {
                let writer = RecordBatchWriter::new(destination, format, batch.schema())?;
                Self::RecordBatches(Box::new(writer)).write(format, Payload::RecordBatch(batch))
            }
            (Self::RecordBatches(mut writer), Payload::RecordBatch(batch)) => {
                writer.write(&batch).map(|()| Self::RecordBatches(writer))
            }
            (Self::Empty(destination), Payload::Values(values)) => {
                let spills = values.iter().map(|(name, _)| (name.clone(), Spill::default())).collect();
                Self::Spilled(destination, spills).write(format, Payload::Values(values))
            }
            (Self::Spilled(destination, mut spills), Payload::Values(values)) => {
                spills.iter_mut().zip(values).try_for_each(|((_, spill), (_, value))| spill.push(value))?;
                Ok(Self::Spilled(destination, spills))
            }
            _ => Err(Error::input("the batch was encoded for other files")),
        }
    }

    fn finish(self, file: &OutputFile) -> Result<Destination> {
        let mut destination = match self {
            Self::Empty(destination) | Self::Text(destination) => destination,
            Self::RecordBatches(writer) => writer.finish()?,
            Self::Spilled(mut destination, spills) => {
                write_spills(&spills, file, BufWriter::with_capacity(1 << 16, &mut destination))?;
                destination
            }
        };
        destination.flush().map(|()| destination).map_err(describe_write_error)
    }
}

fn write_spills(spills: &[(String, Spill)], file: &OutputFile, mut writer: impl Write) -> Result<()> {
    match (file.format, spills) {
        (Format::Npy, [(_, batches)]) => npy::write_array(batches, &mut writer)?,
        (Format::Pb, [(name, batches)]) => {
            let batches = batches.read_batches().collect::<Result<Vec<_>>>()?;
            let value = Value::concat(&Vec::from_iter(&batches), 0)?;
            writer.write_all(&value.encode(name)?).map_err(describe_write_error)?;
        }
        _ => json::write_document(spills, spills.len() - file.outputs.len(), &mut writer)?,
    }
    writer.flush().map_err(describe_write_error)
}
