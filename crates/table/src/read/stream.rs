//! Opens a file or standard input, decompresses it, and determines its format.

use std::fs::File;
use std::io::{self, BufReader, Cursor, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use flate2::read::MultiGzDecoder;
use tempfile::{NamedTempFile, TempPath};
use veronnx_onnx_ir::{Error, Result, files};

use crate::format::{Compression, Format, is_standard_stream};

const MAGIC_NUMBER_BYTES: u64 = 8;

pub(super) type ByteStream = Box<dyn Read + Send>;

/// The fraction of a file that has been read.
#[derive(Clone)]
pub(super) struct ReadProgress {
    byte_count: Arc<AtomicU64>,
    file_size: Option<u64>,
}

impl ReadProgress {
    pub fn fraction(&self) -> f64 {
        self.file_size.map_or(0.0, |size| self.byte_count.load(Ordering::Relaxed) as f64 / size.max(1) as f64)
    }
}

struct CountingReader {
    inner: ByteStream,
    byte_count: Arc<AtomicU64>,
}

impl Read for CountingReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(buffer)?;
        self.byte_count.fetch_add(count as u64, Ordering::Relaxed);
        Ok(count)
    }
}

/// The decompressed content of a data file.
pub(super) struct InputStream {
    pub format: Format,
    pub bytes: ByteStream,
    pub progress: ReadProgress,
    /// The path and size of the content, if it is an uncompressed regular file.
    pub plain_file: Option<(PathBuf, u64)>,
}

/// A file that can be opened again and read at any offset.
pub(super) enum SeekableFile {
    Original(PathBuf),
    Temporary(TempPath),
}

impl SeekableFile {
    pub fn open(&self) -> Result<File> {
        match self {
            Self::Original(path) => File::open(path),
            Self::Temporary(path) => File::open(path),
        }
        .map_err(Error::input)
    }
}

pub(super) fn describe_read_error(error: io::Error) -> Error {
    match error.kind() {
        io::ErrorKind::UnexpectedEof => Error::input(format_args!("the file is truncated ({error})")),
        _ => Error::input(format_args!("cannot read: {error}")),
    }
}

/// Returns the first bytes of `stream`, and a stream that still has them.
fn peek_magic_number(mut stream: ByteStream) -> Result<(Vec<u8>, ByteStream)> {
    let mut magic_number = Vec::new();
    (&mut stream).take(MAGIC_NUMBER_BYTES).read_to_end(&mut magic_number).map_err(describe_read_error)?;
    Ok((magic_number.clone(), Box::new(Cursor::new(magic_number).chain(stream))))
}

impl InputStream {
    /// `format` overrides the extension of `path`.
    pub fn open(path: &Path, format: Option<Format>) -> Result<Self> {
        let mut file_size = None;
        let inner: ByteStream = if is_standard_stream(path) {
            Box::new(io::stdin())
        } else {
            let file = File::open(path).map_err(Error::input)?;
            file_size = file.metadata().ok().filter(|metadata| metadata.is_file()).map(|metadata| metadata.len());
            Box::new(file)
        };
        let named_format = if format.is_some() { format } else { Format::from_path(path)? };
        let progress = ReadProgress { byte_count: Arc::default(), file_size };
        let (magic_number, stream) =
            peek_magic_number(Box::new(CountingReader { inner, byte_count: Arc::clone(&progress.byte_count) }))?;
        let compression = Compression::from_magic_number(&magic_number);
        let (magic_number, bytes) = match compression {
            Some(Compression::Gzip) => peek_magic_number(Box::new(MultiGzDecoder::new(stream)))?,
            Some(Compression::Zstd) => {
                peek_magic_number(Box::new(zstd::Decoder::new(stream).map_err(describe_read_error)?))?
            }
            None => (magic_number, stream),
        };
        let format = match (named_format, Format::from_magic_number(&magic_number)) {
            // The same extensions are in use for both of Arrow's formats.
            (Some(Format::Arrow | Format::Arrows), Some(detected @ (Format::Arrow | Format::Arrows))) => detected,
            (named, detected) => named.or(detected).unwrap_or(Format::Csv),
        };
        let plain_file = file_size.filter(|_| compression.is_none()).map(|size| (path.to_owned(), size));
        Ok(Self { format, bytes, progress, plain_file })
    }

    /// Copies the content to a temporary file, unless it is a plain file already.
    pub fn into_seekable(self) -> Result<SeekableFile> {
        match self.plain_file {
            Some((path, _)) => Ok(SeekableFile::Original(path)),
            None => copy_to_temporary_file(self.bytes).map(SeekableFile::Temporary),
        }
    }

    pub fn into_buffered(self) -> BufReader<ByteStream> {
        BufReader::with_capacity(1 << 16, self.bytes)
    }
}

fn copy_to_temporary_file(mut stream: impl Read) -> Result<TempPath> {
    let directory = std::env::temp_dir();
    // A name without a dot has no extension.
    let mut file =
        NamedTempFile::with_prefix("veronnx-input-").map_err(|error| files::make_write_error(&directory, &error))?;
    io::copy(&mut stream, &mut file)
        .map_err(|error| Error::input(format_args!("cannot copy the input to {}: {error}", directory.display())))?;
    Ok(file.into_temp_path())
}

/// Copies standard input to a temporary file, for a caller that must read it more than once.
pub fn spool_standard_input() -> Result<TempPath> {
    copy_to_temporary_file(io::stdin())
}
