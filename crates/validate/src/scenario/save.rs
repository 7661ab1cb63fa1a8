//! Writes a scenario to a directory without deleting any file that an earlier save did not write.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::{fs, io};

use bytes::Bytes;
use veronnx_onnx_ir::{Error, Result};

use super::Scenario;
use super::directory::{ScenarioDirectory, list_entry_names};
use super::layout::{
    DATA_SET_PREFIX, INPUT_PREFIX, METADATA_FILE, MODEL_FILE, OUTPUT_PREFIX, TOLERANCES_FILE, VALUE_EXTENSION,
    parse_index,
};
use super::metadata::ScenarioMetadata;
use super::serialized::SerializedScenario;

/// Lists the files that a save wrote, with one relative path per line.
const MANIFEST_FILE: &str = ".manifest";
/// The subdirectory of the staging directory that receives the new files.
const STAGED_SCENARIO: &str = "new";

/// What [`SerializedScenario::save`] does if the output directory is not empty.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnExisting {
    /// Returns an error.
    Reject,
    /// Replaces the files of a scenario that has a `scenario.json`, and keeps all other files. Returns an error if the
    /// directory holds no such scenario, or if a kept file would become part of the new scenario's data sets.
    Replace,
}

/// The files and directories of a scenario. Paths are relative, with `/` as the separator.
struct Contents {
    data_set_directories: BTreeSet<String>,
    files: BTreeMap<String, Bytes>,
}

/// The relative paths that a save removes from a directory that holds an earlier scenario.
#[derive(Default)]
struct ObsoletePaths {
    files: Vec<String>,
    directories: Vec<String>,
}

impl Scenario {
    /// Writes the scenario and `metadata` to `directory`. An earlier scenario is replaced as by
    /// [`OnExisting::Replace`].
    pub fn save(&self, directory: &Path, metadata: &ScenarioMetadata) -> Result<()> {
        self.serialize(metadata)?.save(directory, OnExisting::Replace)
    }
}

impl SerializedScenario {
    /// Writes the scenario to `directory`, which is created if necessary. On an error, `directory` is unchanged.
    pub fn save(&self, directory: &Path, on_existing: OnExisting) -> Result<()> {
        let contents = self.collect_contents()?;
        if !directory.exists() {
            return create_directory(directory, &contents).map_err(|error| Error::io(directory, error));
        }

        let entry_names = list_entry_names(directory)?;
        if !entry_names.is_empty() {
            if on_existing == OnExisting::Reject {
                return Err(Error::io(directory, "the directory is not empty"));
            }
            if ScenarioMetadata::read(&ScenarioDirectory::new(directory))?.is_none() {
                return Err(Error::io(directory, "the directory is not a scenario, so it is not replaced"));
            }
        }
        let obsolete_paths = find_obsolete_paths(directory, entry_names, &contents)?;
        replace_files(directory, &contents, &obsolete_paths).map_err(|error| Error::io(directory, error))
    }

    fn collect_contents(&self) -> Result<Contents> {
        let mut files = BTreeMap::new();
        if let Some(model) = &self.model {
            files.insert(MODEL_FILE.to_owned(), model.clone());
        }
        if let Some(metadata) = &self.metadata {
            files.insert(METADATA_FILE.to_owned(), metadata.to_json()?.into());
        }
        if let Some(tolerances) = &self.onnx_tolerances {
            files.insert(TOLERANCES_FILE.to_owned(), serde_json::to_vec(tolerances).map_err(Error::input)?.into());
        }
        for (data_set_index, data_set) in self.data_sets.iter().enumerate() {
            for (prefix, messages) in [(INPUT_PREFIX, &data_set.inputs), (OUTPUT_PREFIX, &data_set.expected)] {
                for (index, message) in messages.iter().enumerate() {
                    if let Some(message) = message {
                        let path = format!("{DATA_SET_PREFIX}{data_set_index}/{prefix}{index}{VALUE_EXTENSION}");
                        files.insert(path, message.clone());
                    }
                }
            }
        }
        let manifest: String = files.keys().flat_map(|file| [file, "\n"]).collect();
        files.insert(MANIFEST_FILE.to_owned(), manifest.into());

        // A model requires at least one data set directory, which may be empty.
        let directory_count = self.data_sets.len().max(usize::from(self.model.is_some()));
        let data_set_directories = (0..directory_count).map(|index| format!("{DATA_SET_PREFIX}{index}")).collect();
        Ok(Contents { data_set_directories, files })
    }
}

/// Fails if `directory`, whose entries are `entry_names`, has a file that conflicts with `contents` and is not in
/// its manifest.
fn find_obsolete_paths(directory: &Path, entry_names: Vec<String>, contents: &Contents) -> Result<ObsoletePaths> {
    let manifest = fs::read_to_string(directory.join(MANIFEST_FILE)).ok();
    let saved_files: Option<BTreeSet<_>> = manifest.as_deref().map(|manifest| manifest.lines().collect());
    let is_replaceable = |file: &str| {
        // Without a manifest, only the files that the new scenario overwrites are replaced.
        let is_listed = match &saved_files {
            Some(saved_files) => saved_files.contains(file),
            None => contents.files.contains_key(file),
        };
        is_listed && !directory.join(file).is_dir()
    };
    let create_conflict_error = |path: &str| {
        let cause = "conflicts with the new scenario and is not listed as saved by veronnx: move or delete it first";
        Error::io(&directory.join(path), cause)
    };

    let mut obsolete_paths = ObsoletePaths::default();
    for name in entry_names {
        let path = directory.join(&name);
        if contents.files.contains_key(&name) || is_replaceable(&name) {
            if path.is_dir() {
                return Err(create_conflict_error(&name));
            }
            obsolete_paths.files.push(name);
        } else if parse_index(&name, DATA_SET_PREFIX, "").is_some() {
            if path.is_symlink() {
                return Err(create_conflict_error(&name));
            }
            let is_data_set_kept = contents.data_set_directories.contains(&name);
            for file_name in list_entry_names(&path)? {
                let file = format!("{name}/{file_name}");
                if is_replaceable(&file) {
                    obsolete_paths.files.push(file);
                } else if !is_data_set_kept || file.ends_with(VALUE_EXTENSION) {
                    return Err(create_conflict_error(&file));
                }
            }
            if !is_data_set_kept {
                obsolete_paths.directories.push(name);
            }
        }
    }
    Ok(obsolete_paths)
}

/// Writes `contents` to the subdirectory [`STAGED_SCENARIO`] of a new temporary directory in `parent`.
fn stage_contents(parent: &Path, contents: &Contents) -> io::Result<tempfile::TempDir> {
    // The search for scenarios skips hidden directories.
    let staging_directory = tempfile::Builder::new().prefix(".draft-").tempdir_in(parent)?;
    let root = staging_directory.path().join(STAGED_SCENARIO);
    fs::create_dir(&root)?;
    for name in &contents.data_set_directories {
        fs::create_dir(root.join(name))?;
    }
    for (file, bytes) in &contents.files {
        fs::write(root.join(file), bytes)?;
    }
    Ok(staging_directory)
}

fn create_directory(directory: &Path, contents: &Contents) -> io::Result<()> {
    let parent = directory.parent().unwrap_or(directory);
    fs::create_dir_all(parent)?;
    let staging_directory = stage_contents(parent, contents)?;
    fs::rename(staging_directory.path().join(STAGED_SCENARIO), directory)
}

fn replace_files(directory: &Path, contents: &Contents, obsolete_paths: &ObsoletePaths) -> io::Result<()> {
    let staging_directory = stage_contents(directory, contents)?;
    let mut renames = Vec::new();
    for (index, path) in obsolete_paths.files.iter().chain(&obsolete_paths.directories).enumerate() {
        renames.push((directory.join(path), staging_directory.path().join(format!("old-{index}"))));
    }

    // A new data set is moved as a whole, so that every step is a reversible rename.
    let new_directories: BTreeSet<_> = contents
        .data_set_directories
        .iter()
        .map(String::as_str)
        .filter(|name| !directory.join(name).exists())
        .collect();
    let is_in_new_directory = |file: &str| file.split_once('/').is_some_and(|(name, _)| new_directories.contains(name));
    let other_files = contents.files.keys().map(String::as_str).filter(|file| !is_in_new_directory(file));
    for path in new_directories.iter().copied().chain(other_files) {
        renames.push((staging_directory.path().join(STAGED_SCENARIO).join(path), directory.join(path)));
    }
    rename_all_or_roll_back(&renames)
}

/// Renames each source path to its destination. After a failure, the completed renames are reversed.
fn rename_all_or_roll_back(renames: &[(PathBuf, PathBuf)]) -> io::Result<()> {
    for (index, (source, destination)) in renames.iter().enumerate() {
        if let Err(error) = fs::rename(source, destination) {
            for (source, destination) in renames[..index].iter().rev() {
                _ = fs::rename(destination, source);
            }
            return Err(error);
        }
    }
    Ok(())
}
