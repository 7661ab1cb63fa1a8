//! File arguments, formats and compression.

use std::convert::Infallible;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use veronnx_onnx_ir::{Error, Result};

/// A file on the command line, with the input or output that it holds: `[NAME=]FILE`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FileArg {
    /// The name of the input or output, if the argument has one.
    pub name: Option<String>,
    /// A file, a directory, or `-` for standard input.
    pub file: PathBuf,
}

impl FileArg {
    /// Whether this is `-`.
    pub fn is_standard_stream(&self) -> bool {
        is_standard_stream(&self.file)
    }
}

impl From<PathBuf> for FileArg {
    fn from(file: PathBuf) -> Self {
        Self { name: None, file }
    }
}

impl FromStr for FileArg {
    type Err = Infallible;

    fn from_str(text: &str) -> Result<Self, Infallible> {
        // Partitioned data sets have directories such as `year=2026`.
        let path = Path::new(text);
        let is_partition = |parent: &Path| parent.is_dir() && parent.to_string_lossy().contains('=');
        let is_path = path.exists() || path.parent().is_some_and(is_partition);
        Ok(match text.split_once('=') {
            Some((name, file)) if !is_path => Self { name: Some(name.to_owned()), file: file.into() },
            _ => path.to_owned().into(),
        })
    }
}

pub(crate) fn is_standard_stream(path: &Path) -> bool {
    path.as_os_str() == "-"
}

/// The format of a data file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "clap", derive(clap::ValueEnum))]
pub enum Format {
    /// Delimited text
    Csv,
    /// Delimited text that is written with tabs
    Tsv,
    /// Apache Parquet
    Parquet,
    /// An Arrow IPC file (Feather version 2)
    Arrow,
    /// An Arrow IPC stream
    Arrows,
    /// One JSON object per line
    Jsonl,
    /// One NumPy array
    Npy,
    /// An archive of NumPy arrays
    Npz,
    /// One ONNX value
    Pb,
    /// One JSON document, which is only written
    #[cfg_attr(feature = "clap", value(skip))]
    Json,
}

impl Format {
    /// Returns the format that the extension of `path` names, or `None` if `path` has no extension.
    pub(crate) fn from_path(path: &Path) -> Result<Option<Self>> {
        let stem = path.file_stem().filter(|_| Compression::from_path(path).is_some());
        let Some(extension) = stem.map_or(path, Path::new).extension() else { return Ok(None) };
        Ok(Some(match extension.to_ascii_lowercase().to_str() {
            Some("csv" | "txt") => Self::Csv,
            Some("tsv" | "tab") => Self::Tsv,
            Some("parquet" | "pq") => Self::Parquet,
            Some("arrow" | "feather" | "ipc") => Self::Arrow,
            Some("arrows") => Self::Arrows,
            Some("jsonl" | "ndjson") => Self::Jsonl,
            Some("npy") => Self::Npy,
            Some("npz") => Self::Npz,
            Some("pb") => Self::Pb,
            Some("json") => Self::Json,
            _ => return Err(Self::unknown_extension(path)),
        }))
    }

    pub(crate) fn unknown_extension(path: &Path) -> Error {
        let extensions = ".csv, .tsv, .txt, .parquet, .arrow, .feather, .jsonl, .npy, .npz, .pb or .json";
        Error::io(path, format_args!("unknown file format: the name must end in {extensions}"))
    }

    /// Returns the format whose magic number starts `bytes`.
    pub(crate) fn from_magic_number(bytes: &[u8]) -> Option<Self> {
        match bytes {
            [b'P', b'A', b'R', b'1', ..] => Some(Self::Parquet),
            [b'A', b'R', b'R', b'O', b'W', b'1', ..] => Some(Self::Arrow),
            [0xff, 0xff, 0xff, 0xff, ..] => Some(Self::Arrows),
            [0x93, b'N', b'U', b'M', b'P', b'Y', ..] => Some(Self::Npy),
            [b'{', b'"', ..] => Some(Self::Jsonl),
            _ => None,
        }
    }

    /// Whether the format stores named columns instead of tensors.
    pub(crate) fn is_tabular(self) -> bool {
        !matches!(self, Self::Npy | Self::Npz | Self::Pb)
    }
}

/// The compression of a whole file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Compression {
    Gzip,
    Zstd,
}

impl Compression {
    pub fn from_path(path: &Path) -> Option<Self> {
        match path.extension()?.to_ascii_lowercase().to_str()? {
            "gz" | "gzip" => Some(Self::Gzip),
            "zst" | "zstd" => Some(Self::Zstd),
            _ => None,
        }
    }

    pub fn from_magic_number(bytes: &[u8]) -> Option<Self> {
        match bytes {
            [0x1f, 0x8b, ..] => Some(Self::Gzip),
            // The second pattern is a skippable frame, which pzstd writes first.
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Some(Self::Zstd),
            _ => None,
        }
    }
}
