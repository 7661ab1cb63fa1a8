//! The directory layout of a scenario, which is that of an ONNX backend test.

use std::path::{Path, PathBuf};

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use veronnx_onnx_ir::{Model, Result};

use crate::criterion::{ElementCriterion, PassCriterion};

pub(super) const MODEL_FILE: &str = "model.onnx";
pub(super) const METADATA_FILE: &str = "scenario.json";
pub(super) const TOLERANCES_FILE: &str = "data.json";
pub(super) const DATA_SET_PREFIX: &str = "test_data_set_";
pub(super) const INPUT_PREFIX: &str = "input_";
pub(super) const OUTPUT_PREFIX: &str = "output_";
pub(super) const VALUE_EXTENSION: &str = ".pb";

/// Read access to the files of a scenario, which may be on disk or in memory.
pub trait ScenarioFiles {
    /// The scenario's root directory. The paths that the other methods accept start with this path.
    fn root(&self) -> &Path;

    /// Returns the names of the entries of `directory`.
    fn list_directory(&self, directory: &Path) -> Result<Vec<String>>;

    /// Returns the content of `file`.
    fn read_file(&self, file: &Path) -> Result<Bytes>;

    /// Parses the model in `file`.
    fn read_model(&self, file: &Path) -> Result<Model> {
        Model::from_bytes(self.read_file(file)?)
    }
}

/// The content of `data.json`, which sets the pass criterion of a scenario without a `scenario.json`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct OnnxTolerances {
    /// The relative tolerance.
    pub rtol: f64,
    /// The absolute tolerance.
    pub atol: f64,
}

/// The tolerances of ONNX's backend test runner.
impl Default for OnnxTolerances {
    fn default() -> Self {
        Self { rtol: 1e-3, atol: 1e-7 }
    }
}

impl From<OnnxTolerances> for PassCriterion {
    fn from(OnnxTolerances { rtol, atol }: OnnxTolerances) -> Self {
        Self { element_criterion: ElementCriterion::Onnx { rtol, atol }, ..Self::default() }
    }
}

/// Returns the index in a `name` that consists of `prefix`, an index and `suffix`.
pub(super) fn parse_index(name: &str, prefix: &str, suffix: &str) -> Option<usize> {
    name.strip_prefix(prefix)?.strip_suffix(suffix)?.parse().ok()
}

/// Returns the index and path of each entry of `directory` that [`parse_index`] accepts, sorted by index.
pub(super) fn list_indexed_entries(
    files: &dyn ScenarioFiles,
    directory: &Path,
    prefix: &str,
    suffix: &str,
) -> Result<Vec<(usize, PathBuf)>> {
    let mut entries = Vec::new();
    for name in files.list_directory(directory)? {
        if let Some(index) = parse_index(&name, prefix, suffix) {
            entries.push((index, directory.join(name)));
        }
    }
    entries.sort();
    Ok(entries)
}

pub(super) fn list_data_set_directories(files: &dyn ScenarioFiles) -> Result<Vec<PathBuf>> {
    let entries = list_indexed_entries(files, files.root(), DATA_SET_PREFIX, "")?;
    Ok(entries.into_iter().map(|(_, directory)| directory).collect())
}

/// Returns the path of the only `.onnx` file, which ONNX's model zoo names after the model, or else of `model.onnx`.
pub(super) fn find_model_file(files: &dyn ScenarioFiles) -> Result<PathBuf> {
    let mut names = files.list_directory(files.root())?;
    names.retain(|name| name.ends_with(".onnx") && !name.starts_with('.'));
    let name = if let [only_name] = &names[..] { only_name } else { MODEL_FILE };
    Ok(files.root().join(name))
}

/// Returns the paths of the files that may hold a scenario's pass criterion and data sets.
pub(super) fn list_data_files(files: &dyn ScenarioFiles) -> Result<Vec<PathBuf>> {
    let mut paths = vec![files.root().join(METADATA_FILE), files.root().join(TOLERANCES_FILE)];
    for directory in list_data_set_directories(files)? {
        for prefix in [INPUT_PREFIX, OUTPUT_PREFIX] {
            let entries = list_indexed_entries(files, &directory, prefix, VALUE_EXTENSION)?;
            paths.extend(entries.into_iter().map(|(_, path)| path));
        }
    }
    Ok(paths)
}
