//! The scenarios that are embedded in the binary.

use std::path::Path;

use bytes::Bytes;
use include_dir::{Dir, include_dir};
use serde::{Deserialize, Serialize};
use veronnx_validate::scenario::ScenarioFiles;
use veronnx_validate::{Scenario, ScenarioMetadata, Source};

use crate::{Error, Result};

static SCENARIOS: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/scenarios");

/// A small trained model that is embedded in veronnx, with its training library's predictions.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BuiltIn(String);

impl BuiltIn {
    /// Returns all built-in scenarios, sorted by name.
    pub fn all() -> Vec<Self> {
        SCENARIOS.dirs().map(|directory| Self(directory.path().display().to_string())).collect()
    }
}

fn not_found_error(path: &Path) -> Error {
    Error::io(path, "the path is not part of a built-in scenario")
}

impl ScenarioFiles for BuiltIn {
    fn root(&self) -> &Path {
        Path::new(&self.0)
    }

    fn list_directory(&self, directory: &Path) -> Result<Vec<String>> {
        let entries = SCENARIOS.get_dir(directory).ok_or_else(|| not_found_error(directory))?.entries();
        Ok(entries.iter().filter_map(|entry| Some(entry.path().file_name()?.display().to_string())).collect())
    }

    fn read_file(&self, file: &Path) -> Result<Bytes> {
        SCENARIOS.get_file(file).map(|file| Bytes::from_static(file.contents())).ok_or_else(|| not_found_error(file))
    }
}

impl Source for BuiltIn {
    fn name(&self) -> &str {
        &self.0
    }

    fn read_metadata(&self) -> Result<Option<ScenarioMetadata>> {
        ScenarioMetadata::read(self)
    }

    fn open(&self) -> Result<Scenario> {
        Scenario::read(self)
    }
}
