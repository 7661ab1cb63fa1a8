//! Reading and writing whole files, with errors that include the path.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use bytes::Bytes;
use memmap2::Mmap;
use veronnx_system::AtomicFile;

use crate::error::{Error, Result};

/// Reads the whole file at `path`.
pub fn read(path: &Path) -> Result<Bytes> {
    fs::read(path).map(Bytes::from).map_err(|error| Error::io(path, error))
}

/// Memory-maps the file at `path`, or reads it if its file system does not support that.
#[expect(unsafe_code, reason = "a mapping keeps the weights of a model out of the process's private memory")]
pub(crate) fn map_read_only(path: &Path) -> Result<Bytes> {
    let file = File::open(path).map_err(|error| Error::io(path, error))?;
    // SAFETY: `Model::open` documents that the file must not be modified in place while it is mapped.
    // This crate replaces files only by renaming, which leaves an existing mapping intact.
    unsafe { Mmap::map(&file) }.map(Bytes::from_owner).or_else(|_| read(path))
}

/// Atomically replaces the file at `path` with the output of `write_content`. On failure, the old file is unchanged.
pub fn write(path: &Path, write_content: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    let write_atomically = || {
        let mut file = AtomicFile::create(path)?;
        write_content(&mut file)?;
        file.commit()
    };
    write_atomically().map_err(|error| make_write_error(path, &error))
}

/// Converts the `error` of a failed write to `path`.
pub fn make_write_error(path: &Path, error: &io::Error) -> Error {
    Error::io(path, format_args!("cannot write: {}", error.kind()))
}
