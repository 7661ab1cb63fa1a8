//! Rejects misnamed entries of a scenario, whose data would otherwise be omitted from the comparison.

use std::path::Path;

use veronnx_onnx_ir::{Error, Result};

use super::layout::{
    DATA_SET_PREFIX, INPUT_PREFIX, METADATA_FILE, OUTPUT_PREFIX, ScenarioFiles, TOLERANCES_FILE, VALUE_EXTENSION,
    parse_index,
};

/// Files with these extensions may document a data set.
const DOCUMENTATION_EXTENSIONS: [&str; 2] = [".md", ".txt"];

/// Returns whether `name` is that of a data set, ignoring letter case, separators and the suffix.
pub(super) fn resembles_data_set(name: &str) -> bool {
    name.to_lowercase().replace(['_', '-', ' '], "").starts_with("testdataset")
}

fn resembles_value_file(name: &str) -> bool {
    ["input", "output", "expected"].iter().any(|prefix| name.to_lowercase().starts_with(prefix))
}

fn is_tensor_file(name: &str) -> bool {
    resembles_value_file(name) && name.ends_with(VALUE_EXTENSION)
}

fn is_documentation_file(name: &str) -> bool {
    DOCUMENTATION_EXTENSIONS.iter().any(|extension| name.ends_with(extension)) && !resembles_value_file(name)
}

/// Returns the name of the settings file that differs from `name` only in letter case.
fn find_miscased_name(name: &str) -> Option<&'static str> {
    [METADATA_FILE, TOLERANCES_FILE]
        .into_iter()
        .find(|expected_name| name != *expected_name && name.eq_ignore_ascii_case(expected_name))
}

fn create_name_error(path: &Path, expected_name: &str) -> Error {
    Error::input(format_args!("misnamed, so its data would be ignored: expected {expected_name}")).with_file(path)
}

/// Fails on the first entry of the scenario that resembles scenario data but does not follow the layout.
pub(super) fn check_names(files: &dyn ScenarioFiles) -> Result<()> {
    for name in list_visible_names(files, files.root())? {
        let path = files.root().join(&name);
        let has_tensor_files =
            || files.list_directory(&path).is_ok_and(|names| names.iter().any(|name| is_tensor_file(name)));
        if parse_index(&name, DATA_SET_PREFIX, "").is_some() {
            check_data_set_names(files, &path)?;
        } else if resembles_data_set(&name) || has_tensor_files() {
            return Err(create_name_error(&path, &format!("a directory {DATA_SET_PREFIX}N, where N is a number")));
        } else if is_tensor_file(&name) {
            return Err(create_name_error(&path, &format!("the file inside a directory {DATA_SET_PREFIX}N")));
        } else if let Some(expected_name) = find_miscased_name(&name) {
            return Err(create_name_error(&path, expected_name));
        }
    }
    Ok(())
}

fn check_data_set_names(files: &dyn ScenarioFiles, directory: &Path) -> Result<()> {
    let mut seen_values = Vec::new();
    for name in list_visible_names(files, directory)? {
        let parsed_name = [INPUT_PREFIX, OUTPUT_PREFIX]
            .into_iter()
            .find_map(|prefix| Some((prefix, parse_index(&name, prefix, VALUE_EXTENSION)?)));
        match parsed_name {
            Some((prefix, index)) if seen_values.contains(&(prefix, index)) => {
                return Err(create_name_error(&directory.join(name), &format!("only one file {prefix}{index}.pb")));
            }
            Some(value) => seen_values.push(value),
            None if is_documentation_file(&name) => {}
            None => {
                return Err(create_name_error(&directory.join(name), "input_K.pb or output_K.pb, where K is a number"));
            }
        }
    }
    Ok(())
}

fn list_visible_names(files: &dyn ScenarioFiles, directory: &Path) -> Result<Vec<String>> {
    let mut names = files.list_directory(directory)?;
    names.retain(|name| !name.starts_with('.'));
    names.sort();
    Ok(names)
}
