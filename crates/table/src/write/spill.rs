//! Stores the batches of an output for a format that cannot be written before the last batch.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};

use veronnx_onnx_ir::{Error, Fact, Result, Tensor, Value, files};

/// The first batch is in memory, and any others are in a temporary file.
#[derive(Default)]
pub(super) struct Spill {
    first: Option<Value>,
    file: Option<File>,
    /// The size in bytes of each batch in the file.
    sizes: Vec<usize>,
}

fn describe_error(error: io::Error) -> Error {
    files::make_write_error(&std::env::temp_dir(), &error)
}

impl Spill {
    pub fn push(&mut self, batch: Value) -> Result<()> {
        if self.first.is_none() {
            self.first = Some(batch);
            return Ok(());
        }
        let bytes = Value::from(batch.dense_tensor()?.clone()).encode("")?;
        let file = self.file.take().map_or_else(tempfile::tempfile, Ok).map_err(describe_error)?;
        self.sizes.push(bytes.len());
        self.file.insert(file).write_all(&bytes).map_err(describe_error)
    }

    /// The whole output, if it has one batch.
    pub fn only_batch(&self) -> Option<&Value> {
        self.first.as_ref().filter(|_| self.sizes.is_empty())
    }

    pub fn read_batches(&self) -> impl Iterator<Item = Result<Value>> {
        let mut offset = 0;
        let spilled = self.sizes.iter().zip(self.first.iter().zip(&self.file).cycle());
        let spilled = spilled.map(move |(&size, (first, mut file))| {
            let mut bytes = vec![0; size];
            file.seek(SeekFrom::Start(offset)).and_then(|_| file.read_exact(&mut bytes)).map_err(Error::backend)?;
            offset += size as u64;
            first.with_dense_tensor(Value::decode(bytes.into(), &Fact::Unknown)?.tensor()?.clone())
        });
        self.first.iter().cloned().map(Ok).chain(spilled)
    }

    /// Returns each batch as a tensor. Of maps, that has the values.
    pub fn read_tensors(&self) -> impl Iterator<Item = Result<Tensor>> {
        self.read_batches().map(|batch| batch?.dense_tensor().cloned())
    }
}
