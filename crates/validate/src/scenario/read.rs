//! Reads a scenario from its files.

use std::path::Path;

use bytes::Bytes;
use serde::Deserialize;
use veronnx_onnx_ir::{Error, ErrorKind, Fact, Result, Signature, Value, ValueSpec};

use super::layout::{
    DATA_SET_PREFIX, INPUT_PREFIX, METADATA_FILE, OUTPUT_PREFIX, OnnxTolerances, ScenarioFiles, TOLERANCES_FILE,
    VALUE_EXTENSION, find_model_file, list_data_set_directories, list_indexed_entries,
};
use super::metadata::ScenarioMetadata;
use super::names::check_names;
use super::{DataSet, Scenario};
use crate::criterion::PassCriterion;

impl ScenarioMetadata {
    /// Reads a scenario's `scenario.json`, if that file exists.
    pub fn read(files: &dyn ScenarioFiles) -> Result<Option<Self>> {
        parse_optional_file(files, METADATA_FILE, Self::from_json)
    }
}

impl Scenario {
    /// Reads a scenario. A misnamed or unreadable data file is an error of kind [`ErrorKind::Input`].
    pub fn read(files: &dyn ScenarioFiles) -> Result<Self> {
        check_names(files).map_err(to_input_error)?;
        let model = files.read_model(&find_model_file(files)?)?;
        let signature = model.signature()?;

        let directories = list_data_set_directories(files)?;
        if directories.is_empty() {
            let message = format!("the scenario has no directory {DATA_SET_PREFIX}0");
            return Err(Error::invalid(message).with_file(files.root()));
        }
        let mut data_sets = Vec::new();
        for directory in directories {
            data_sets.push(read_data_set(files, &directory, &signature).map_err(to_input_error)?);
        }
        Ok(Self { model, data_sets, pass_criterion: read_pass_criterion(files)? })
    }
}

pub(super) fn to_input_error(error: Error) -> Error {
    error.with_kind(ErrorKind::Input)
}

/// Parses the file `name` in the scenario's root directory. Returns `None` if the file does not exist.
fn parse_optional_file<T>(
    files: &dyn ScenarioFiles,
    name: &str,
    parse: impl FnOnce(&[u8]) -> Result<T>,
) -> Result<Option<T>> {
    if !files.list_directory(files.root())?.iter().any(|entry| entry == name) {
        return Ok(None);
    }
    let file = files.root().join(name);
    parse(&files.read_file(&file)?).map(Some).map_err(|error| error.with_file(&file))
}

fn read_pass_criterion(files: &dyn ScenarioFiles) -> Result<PassCriterion> {
    if let Some(metadata) = ScenarioMetadata::read(files)? {
        return Ok(metadata.pass_criterion.unwrap_or_default());
    }
    Ok(parse_optional_file(files, TOLERANCES_FILE, parse_onnx_tolerances)?.unwrap_or_default().into())
}

/// A tolerance that is missing or null takes its default value.
fn parse_onnx_tolerances(bytes: &[u8]) -> Result<OnnxTolerances> {
    #[derive(Deserialize)]
    struct Overrides {
        rtol: Option<f64>,
        atol: Option<f64>,
    }
    let Overrides { rtol, atol } = serde_json::from_slice(bytes).map_err(Error::invalid)?;
    let defaults = OnnxTolerances::default();
    Ok(OnnxTolerances { rtol: rtol.unwrap_or(defaults.rtol), atol: atol.unwrap_or(defaults.atol) })
}

fn read_data_set(files: &dyn ScenarioFiles, directory: &Path, signature: &Signature) -> Result<DataSet> {
    let inputs = read_values(files, directory, INPUT_PREFIX, &signature.inputs)?;
    let expected = read_values(files, directory, OUTPUT_PREFIX, &signature.outputs)?;
    DataSet::bind(signature, inputs, expected).map_err(|error| error.with_file(directory))
}

/// Reads the files whose names start with `prefix`. Returns one entry per item of `specs`.
fn read_values(
    files: &dyn ScenarioFiles,
    directory: &Path,
    prefix: &str,
    specs: &[ValueSpec],
) -> Result<Vec<Option<Value>>> {
    let mut values = vec![None; specs.len()];
    for (index, file) in list_indexed_entries(files, directory, prefix, VALUE_EXTENSION)? {
        let value = get_spec(specs, prefix, index).and_then(|spec| decode_value(files.read_file(&file)?, spec));
        values[index] = Some(value.map_err(|error| error.with_file(&file))?);
    }
    Ok(values)
}

/// Returns `specs[index]`. `prefix` says whether `specs` are the inputs or the outputs.
pub(super) fn get_spec<'a>(specs: &'a [ValueSpec], prefix: &str, index: usize) -> Result<&'a ValueSpec> {
    specs.get(index).ok_or_else(|| {
        let role = prefix.trim_end_matches('_');
        Error::invalid(format_args!("the model has no {role} {index}: the {role} count is {}", specs.len()))
    })
}

/// Falls back to an undeclared type, because a recorder may store a matrix for an output that is a sequence of maps.
pub(super) fn decode_value(bytes: Bytes, spec: &ValueSpec) -> Result<Value> {
    Value::decode(bytes.clone(), &spec.fact).or_else(|error| Value::decode(bytes, &Fact::Unknown).map_err(|_| error))
}
