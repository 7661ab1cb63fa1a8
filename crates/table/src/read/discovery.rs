//! Lists the files of a table that is stored as a directory, with their Hive partition values.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use percent_encoding::percent_decode_str;
use veronnx_onnx_ir::{Error, Result};
use walkdir::{DirEntry, WalkDir};

use crate::format::is_standard_stream;

/// The directory name that Hive, Spark and pyarrow write for a null.
const NULL_PARTITION: &str = "__HIVE_DEFAULT_PARTITION__";

/// One file of a table.
#[derive(Clone, Debug)]
pub(super) struct TableFile {
    pub path: PathBuf,
    /// The size in bytes, which is 0 for a pipe.
    pub size: u64,
    /// The `key=value` pairs in the names of its directories.
    pub partition: Vec<(String, Option<String>)>,
}

impl TableFile {
    /// The name of the file in messages.
    pub fn display_path(&self) -> &Path {
        if is_standard_stream(&self.path) { Path::new("standard input") } else { &self.path }
    }
}

/// Returns `path` if it is a file, or else the data files below it in natural order.
pub(super) fn list_table_files(path: &Path) -> Result<Vec<TableFile>> {
    if is_standard_stream(path) || !path.is_dir() {
        let size = path.metadata().map_or(0, |metadata| metadata.len());
        return Ok(vec![TableFile { path: path.to_owned(), size, partition: Vec::new() }]);
    }
    let walk = WalkDir::new(path).follow_links(true).sort_by_key(|entry| compute_natural_key(entry.file_name()));
    let mut files = Vec::new();
    for entry in walk.into_iter().filter_entry(|entry| entry.depth() == 0 || !is_auxiliary(entry)) {
        let entry = entry.map_err(|error| Error::io(path, error))?;
        let size = entry.metadata().map_err(|error| Error::io(path, error))?.len();
        // Spark writes an empty file for a task without rows.
        if entry.file_type().is_file() && size > 0 {
            let directories = entry.path().parent().into_iter().flat_map(Path::iter);
            files.push(TableFile {
                partition: directories.filter_map(parse_partition).collect(),
                path: entry.into_path(),
                size,
            });
        }
    }
    if files.is_empty() {
        return Err(Error::io(path, "the directory has no data file"));
    }
    // The data files of these formats include rows that are deleted or replaced.
    if let Some(log) = ["_delta_log", ".hoodie"].into_iter().find(|log| path.join(log).is_dir()) {
        return Err(Error::io(
            path,
            format_args!("a table with a transaction log ({log}) is not supported: export it as Parquet"),
        ));
    }
    Ok(files)
}

/// Whether `entry` is a marker, a checksum or other metadata, such as `_SUCCESS`.
fn is_auxiliary(entry: &DirEntry) -> bool {
    let name = entry.file_name().to_string_lossy();
    name.starts_with('.') || (name.starts_with('_') && !name.contains('='))
}

fn parse_partition(directory_name: &OsStr) -> Option<(String, Option<String>)> {
    let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let (key, value) = directory_name.to_str()?.split_once('=')?;
    Some((decode(key), (value != NULL_PARTITION).then(|| decode(value))))
}

/// Orders `part-2` before `part-10`.
fn compute_natural_key(name: &OsStr) -> Vec<(Option<usize>, Vec<u8>)> {
    let runs = name.as_encoded_bytes().chunk_by(|left, right| left.is_ascii_digit() == right.is_ascii_digit());
    let count_digits =
        |run: &[u8]| run[0].is_ascii_digit().then(|| run.iter().skip_while(|&&digit| digit == b'0').count());
    runs.map(|run| (count_digits(run), run.to_vec())).collect()
}
