//! Writes record batches as Parquet or Arrow IPC.

use std::error::Error as StdError;
use std::io;

use arrow_array::RecordBatch;
use arrow_ipc::writer::{FileWriter, StreamWriter};
use arrow_schema::SchemaRef;
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use veronnx_onnx_ir::{Error, Result};

use super::destination::{Destination, describe_write_error};
use crate::format::Format;

/// A row group is held in memory until it has this size.
const ROW_GROUP_BYTES: usize = 4 << 20;

fn describe_error(error: impl StdError + 'static) -> Error {
    let mut causes = std::iter::successors(Some(&error as &dyn StdError), |&cause| cause.source());
    match causes.find_map(|cause| cause.downcast_ref::<io::Error>()) {
        Some(cause) => describe_write_error(cause.kind().into()),
        None => Error::input(error),
    }
}

enum FormatWriter {
    Parquet(ArrowWriter<Destination>),
    File(FileWriter<Destination>),
    Stream(StreamWriter<Destination>),
}

pub(super) struct RecordBatchWriter {
    writer: FormatWriter,
    schema: SchemaRef,
}

impl RecordBatchWriter {
    pub fn new(destination: Destination, format: Format, schema: SchemaRef) -> Result<Self> {
        let writer = match format {
            Format::Parquet => {
                // Scores rarely repeat, and nobody skips pages by them.
                let properties = WriterProperties::builder()
                    .set_compression(Compression::SNAPPY)
                    .set_dictionary_enabled(false)
                    .set_statistics_enabled(EnabledStatistics::None);
                FormatWriter::Parquet(
                    ArrowWriter::try_new(destination, schema.clone(), Some(properties.build()))
                        .map_err(describe_error)?,
                )
            }
            Format::Arrows => {
                FormatWriter::Stream(StreamWriter::try_new(destination, &schema).map_err(describe_error)?)
            }
            _ => FormatWriter::File(FileWriter::try_new(destination, &schema).map_err(describe_error)?),
        };
        Ok(Self { writer, schema })
    }

    pub fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        let fields = batch.schema_ref().fields();
        if fields.len() != self.schema.fields().len() {
            return Err(Error::input("the number of output columns differs between batches"));
        }
        if let Some((first, later)) =
            self.schema.fields().iter().zip(fields).find(|(first, later)| first.data_type() != later.data_type())
        {
            let [first_type, later_type] = [first.data_type(), later.data_type()];
            return Err(Error::input(format_args!(
                "column '{}' has type {first_type} in one input file and {later_type} in another",
                first.name()
            )));
        }
        match &mut self.writer {
            FormatWriter::Parquet(writer) => {
                writer.write(batch).map_err(describe_error)?;
                if writer.in_progress_size() >= ROW_GROUP_BYTES {
                    writer.flush().map_err(describe_error)
                } else {
                    Ok(())
                }
            }
            FormatWriter::File(writer) => writer.write(batch).map_err(describe_error),
            FormatWriter::Stream(writer) => writer.write(batch).map_err(describe_error),
        }
    }

    pub fn finish(self) -> Result<Destination> {
        match self.writer {
            FormatWriter::Parquet(writer) => writer.into_inner().map_err(describe_error),
            FormatWriter::File(writer) => writer.into_inner().map_err(describe_error),
            FormatWriter::Stream(writer) => writer.into_inner().map_err(describe_error),
        }
    }
}
