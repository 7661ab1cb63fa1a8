//! Scenarios on disk.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use veronnx_onnx_ir::{Error, Model, Result, files};

use super::layout::{self, METADATA_FILE, MODEL_FILE, ScenarioFiles};
use super::metadata::ScenarioMetadata;
use super::names::resembles_data_set;
use super::{Scenario, Source};

/// A directory that contains one scenario.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ScenarioDirectory {
    /// The scenario's name in results.
    pub name: String,
    /// The path of the directory.
    pub path: PathBuf,
}

impl ScenarioDirectory {
    /// Refers to the scenario in the directory `path`, and uses that path as the scenario's name.
    pub fn new(path: &Path) -> Self {
        Self { name: path.display().to_string(), path: path.to_owned() }
    }

    /// Returns the path of the model file.
    pub fn find_model_file(&self) -> Result<PathBuf> {
        layout::find_model_file(self)
    }

    /// Returns the paths of the scenario's files, except those of the model.
    pub fn list_data_files(&self) -> Result<Vec<PathBuf>> {
        layout::list_data_files(self)
    }

    /// Finds the scenarios in `root` and its subdirectories. Each is named by its relative path, and they
    /// are sorted by name.
    pub fn find_all(root: &Path) -> Result<Vec<Self>> {
        let mut scenarios = Vec::new();
        let mut visited_paths = HashSet::new();
        let mut pending_directories = vec![Self { name: String::new(), path: root.to_owned() }];
        while let Some(mut directory) = pending_directories.pop() {
            let canonical_path = directory.path.canonicalize().map_err(|error| Error::io(&directory.path, error))?;
            let entry_names = list_entry_names(&directory.path)?;
            if entry_names.iter().any(|name| is_scenario_entry(name)) {
                if directory.name.is_empty() {
                    directory.name = canonical_path.file_name().unwrap_or_default().display().to_string();
                }
                scenarios.push(directory);
            } else if visited_paths.insert(canonical_path) {
                let visible_names = entry_names.iter().filter(|name| !name.starts_with('.'));
                let children = visible_names.map(|name| directory.join(name));
                pending_directories.extend(children.filter(|child| child.path.is_dir()));
            }
        }
        scenarios.sort_by(|left, right| left.name.cmp(&right.name));
        Ok(scenarios)
    }

    fn join(&self, entry_name: &str) -> Self {
        let name = if self.name.is_empty() { entry_name.to_owned() } else { format!("{}/{entry_name}", self.name) };
        Self { name, path: self.path.join(entry_name) }
    }
}

fn is_scenario_entry(name: &str) -> bool {
    name == MODEL_FILE || name == METADATA_FILE || resembles_data_set(name)
}

pub(super) fn list_entry_names(directory: &Path) -> Result<Vec<String>> {
    let to_io_error = |error| Error::io(directory, error);
    let mut names = Vec::new();
    for entry in directory.read_dir().map_err(to_io_error)? {
        names.push(entry.map_err(to_io_error)?.file_name().display().to_string());
    }
    Ok(names)
}

impl ScenarioFiles for ScenarioDirectory {
    fn root(&self) -> &Path {
        &self.path
    }

    fn list_directory(&self, directory: &Path) -> Result<Vec<String>> {
        list_entry_names(directory)
    }

    fn read_file(&self, file: &Path) -> Result<Bytes> {
        files::read(file)
    }

    fn read_model(&self, file: &Path) -> Result<Model> {
        Model::open(file)
    }
}

impl Source for ScenarioDirectory {
    fn name(&self) -> &str {
        &self.name
    }

    fn read_metadata(&self) -> Result<Option<ScenarioMetadata>> {
        ScenarioMetadata::read(self)
    }

    fn open(&self) -> Result<Scenario> {
        Scenario::read(self)
    }
}
