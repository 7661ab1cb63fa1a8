//! The kinds of scenario that `veronnx validate` accepts.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tempfile::TempPath;
use veronnx_onnx_ir::{Error, Model, Result};
use veronnx_table::{FileArg, Reader, spool_standard_input};
use veronnx_validate::probe::Probes;
use veronnx_validate::{
    DataSet, InputOrigin, PassCriterion, Scenario, ScenarioDirectory, ScenarioMetadata, Source, generate,
};

use super::console::print_note;
use super::inputs::{DEFAULT_GENERATED_ROW_COUNT, InputArgs};
use crate::backends::BackendKind;
use crate::built_in::BuiltIn;
use crate::model_files::open_model;

/// A scenario to validate. It is serialized for the worker process.
#[derive(Serialize, Deserialize)]
pub(super) enum Target {
    BuiltIn(BuiltIn),
    Directory(ScenarioDirectory),
    Model(ModelTarget),
}

/// A model file with data files from the command line.
#[derive(Serialize, Deserialize)]
pub(super) struct ModelTarget {
    name: String,
    model_path: PathBuf,
    data_files: DataFiles,
}

/// The values of `--input` and `--expected`.
#[derive(Clone, Serialize, Deserialize)]
struct DataFiles {
    input_args: InputArgs,
    expected_args: Vec<FileArg>,
    /// Keeps a temporary copy of standard input alive, since the worker process reads the data again.
    #[serde(skip)]
    _stdin_copy: Option<Arc<TempPath>>,
}

/// Returns the scenarios in `paths`, or the built-in scenarios if `paths` is empty.
pub(super) fn collect_targets(
    paths: &[PathBuf],
    input_args: &InputArgs,
    expected_args: &[FileArg],
) -> Result<Vec<Target>> {
    let data_files = DataFiles::new(input_args.clone(), expected_args.to_vec())?;
    let mut targets = Vec::new();
    if paths.is_empty() {
        targets.extend(BuiltIn::all().into_iter().map(Target::BuiltIn));
    }

    let mut used_names = HashSet::new();
    for path in paths {
        if path.metadata().map_err(|error| Error::io(path, error))?.is_dir() {
            for mut directory in find_scenario_directories(path)? {
                if !used_names.insert(directory.name.clone()) {
                    directory.name = directory.path.display().to_string();
                }
                targets.push(Target::Directory(directory));
            }
        } else {
            let name = path.display().to_string();
            let target = ModelTarget { name, model_path: path.clone(), data_files: data_files.clone() };
            target.check_data_files()?;
            targets.push(Target::Model(target));
        }
    }

    if !data_files.is_empty() && !targets.iter().all(|target| matches!(target, Target::Model(_))) {
        return Err(Error::input("--input and --expected require a model file; a scenario has its own data"));
    }
    Ok(targets)
}

fn find_scenario_directories(root: &Path) -> Result<Vec<ScenarioDirectory>> {
    let directories = ScenarioDirectory::find_all(root)?;
    if directories.is_empty() {
        let message = "no scenario was found. A scenario is a directory with model.onnx and test_data_set_0";
        return Err(Error::io(root, message));
    }
    Ok(directories)
}

impl Target {
    /// The scenario's directory, if the scenario is stored in one.
    pub fn directory(&self) -> Option<&Path> {
        match self {
            Self::Directory(directory) => Some(&directory.path),
            Self::BuiltIn(_) | Self::Model(_) => None,
        }
    }

    fn as_source(&self) -> &dyn Source {
        match self {
            Self::BuiltIn(source) => source,
            Self::Directory(source) => source,
            Self::Model(source) => source,
        }
    }
}

impl Source for Target {
    fn name(&self) -> &str {
        self.as_source().name()
    }

    fn read_metadata(&self) -> Result<Option<ScenarioMetadata>> {
        self.as_source().read_metadata()
    }

    fn open(&self) -> Result<Scenario> {
        self.as_source().open()
    }

    fn input_origin(&self) -> InputOrigin {
        self.as_source().input_origin()
    }
}

impl DataFiles {
    /// Replaces each argument that refers to standard input with the path of one temporary copy.
    fn new(mut input_args: InputArgs, mut expected_args: Vec<FileArg>) -> Result<Self> {
        let all_args = input_args.file_args.iter_mut().chain(&mut expected_args);
        let stdin_args: Vec<_> = all_args.filter(|arg| arg.is_standard_stream()).collect();
        let mut stdin_copy = None;
        if !stdin_args.is_empty() {
            let temporary_path = spool_standard_input()?;
            for arg in stdin_args {
                arg.file = temporary_path.to_path_buf();
            }
            stdin_copy = Some(Arc::new(temporary_path));
        }
        Ok(Self { input_args, expected_args, _stdin_copy: stdin_copy })
    }

    fn is_empty(&self) -> bool {
        self.input_args.file_args.is_empty() && self.expected_args.is_empty()
    }
}

impl ModelTarget {
    /// Fails if a data file is invalid. An invalid model is not an error here, because it is reported as a result.
    fn check_data_files(&self) -> Result<()> {
        let Ok(model) = open_model(&self.model_path) else { return Ok(()) };
        let Ok(signature) = model.signature() else { return Ok(()) };
        let mut reader = Reader::new(&model, &signature, &self.data_files.input_args.read_options);
        let data_set = self.read_data_set(&model, &mut reader);
        for note in &reader.notes {
            print_note(note);
        }
        data_set.map(drop)
    }

    fn read_data_set(&self, model: &Model, reader: &mut Reader<'_>) -> Result<DataSet> {
        let DataFiles { input_args, expected_args, .. } = &self.data_files;
        let inputs = if self.data_files.is_empty() {
            reader.notes.push(format!("no --input, so {} gets random rows, and probing rows as data set 1", self.name));
            generate::generate_inputs(model, DEFAULT_GENERATED_ROW_COUNT)?
        } else {
            let is_input_file = |arg: &FileArg| input_args.file_args.iter().any(|input_arg| input_arg.file == arg.file);
            reader.has_predictions = expected_args.iter().any(is_input_file);
            reader.read_inputs(&input_args.file_args)?
        };
        Ok(DataSet { inputs, expected: reader.read_expected(expected_args)? })
    }
}

impl Source for ModelTarget {
    fn name(&self) -> &str {
        &self.name
    }

    fn read_metadata(&self) -> Result<Option<ScenarioMetadata>> {
        Ok(None)
    }

    fn open(&self) -> Result<Scenario> {
        let model = open_model(&self.model_path)?;
        let signature = model.signature()?;
        let mut reader = Reader::new(&model, &signature, &self.data_files.input_args.read_options);
        let mut data_sets = vec![self.read_data_set(&model, &mut reader)?];
        // A probing error is ignored, because loading the model reports its cause.
        if self.data_files.is_empty()
            && let Ok(Some(probe_data_set)) = create_probe_data_set(&model, &data_sets[0])
        {
            data_sets.push(probe_data_set);
        }
        Ok(Scenario { model, data_sets, pass_criterion: PassCriterion::default() })
    }

    fn input_origin(&self) -> InputOrigin {
        if self.data_files.is_empty() { InputOrigin::Generated } else { InputOrigin::DataFiles }
    }
}

fn create_probe_data_set(model: &Model, data_set: &DataSet) -> Result<Option<DataSet>> {
    let baseline = BackendKind::CpuPlain.open(None)?;
    let Some(probes) = Probes::generate(model, &data_set.inputs, &*baseline)? else { return Ok(None) };
    Ok(probes
        .select_runnable_inputs(model, &*baseline)?
        .map(|inputs| DataSet { inputs, expected: data_set.expected.clone() }))
}
