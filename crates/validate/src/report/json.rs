//! Serialization of `results.json`.

use std::path::{Path, PathBuf};

use serde::Deserialize;
use veronnx_onnx_ir::{Error, Result, files};

use super::{FORMAT_VERSION, Report};

/// The only field that every format version has.
#[derive(Deserialize)]
struct Header {
    #[serde(rename = "format")]
    format_version: u32,
}

impl Report {
    /// The name of the result file in an output directory.
    pub const FILE_NAME: &str = "results.json";

    /// Returns the path of the result file in `path` if that is a directory, and `path` itself otherwise.
    pub fn resolve_path(path: &Path) -> PathBuf {
        if path.is_dir() { path.join(Self::FILE_NAME) } else { path.to_owned() }
    }

    /// Reads a result file. `path` is the file, or the directory that contains it.
    pub fn open(path: &Path) -> Result<Self> {
        let file = Self::resolve_path(path);
        Self::from_json(&files::read(&file)?).map_err(|error| error.with_file(&file))
    }

    /// Parses the content of a result file.
    pub fn from_json(bytes: &[u8]) -> Result<Self> {
        let to_parse_error = |error| Error::input(format_args!("not a result file of veronnx ({error})"));
        let Header { format_version } = serde_json::from_slice(bytes).map_err(to_parse_error)?;
        if format_version != FORMAT_VERSION {
            return Err(Error::input(format_args!(
                "the result file's format is {format_version}, but this version of veronnx reads format {FORMAT_VERSION}"
            )));
        }
        serde_json::from_slice(bytes).map_err(to_parse_error)
    }

    /// Returns the content of a result file.
    pub fn to_json(&self) -> Result<Vec<u8>> {
        serde_json::to_vec_pretty(self).map_err(Error::input)
    }
}
