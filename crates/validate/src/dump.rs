//! Saves scenarios so that their results can be reproduced.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use serde_json::json;
use veronnx_onnx_ir::{Error, Result};

use crate::result::ValidationResult;
use crate::scenario::{ScenarioDirectory, ScenarioMetadata, Source};

/// The field of `scenario.json` that identifies a dump and holds its results.
const RESULTS_FIELD: &str = "dumped_results";

/// Writes scenarios to subdirectories of one root directory.
pub struct DumpWriter {
    root: PathBuf,
    used_paths: HashSet<PathBuf>,
}

impl DumpWriter {
    /// Creates a writer for the directory `root`.
    pub fn new(root: &Path) -> Self {
        Self { root: root.to_owned(), used_paths: HashSet::new() }
    }

    /// Writes `source` with the pass criterion and the outcomes of its `results`.
    /// An existing directory is replaced only if it holds an earlier dump.
    pub fn write_scenario(&mut self, source: &dyn Source, results: &[&ValidationResult]) -> Result<()> {
        let scenario = source.open()?;
        let mut metadata = source.read_metadata()?.unwrap_or_default();
        let outcomes = results.iter().map(|result| {
            json!({
                "backend": result.backend.name,
                "optimized": result.optimized,
                "status": result.status,
                "cause": result.cause,
            })
        });
        metadata.pass_criterion =
            Some(results.iter().find_map(|result| result.pass_criterion).unwrap_or(scenario.pass_criterion));
        metadata.extra_fields.insert(RESULTS_FIELD.to_owned(), outcomes.collect());

        let directory = self.allocate_path(source.name());
        if directory.exists() && !is_dump(&directory)? {
            return Err(Error::io(&directory, "the directory is not a dump, so it is not replaced"));
        }
        scenario.save(&directory, &metadata)
    }

    /// Returns an unused path below the root directory. `scenario_name` is sanitised, since it may contain
    /// any character.
    fn allocate_path(&mut self, scenario_name: &str) -> PathBuf {
        let is_unsafe = |character: char| !character.is_alphanumeric() && !"-=+".contains(character);
        let components: Vec<_> = scenario_name
            .split('/')
            .filter(|component| !matches!(*component, "" | "." | ".."))
            .map(|component| component.replace(is_unsafe, "_"))
            .collect();
        let mut relative_path = if components.is_empty() { "scenario".to_owned() } else { components.join("/") };
        while !self.used_paths.insert(self.root.join(&relative_path)) {
            relative_path.push('_');
        }
        self.root.join(relative_path)
    }
}

fn is_dump(directory: &Path) -> Result<bool> {
    let metadata = ScenarioMetadata::read(&ScenarioDirectory::new(directory))?;
    Ok(metadata.is_some_and(|metadata| metadata.extra_fields.contains_key(RESULTS_FIELD)))
}
