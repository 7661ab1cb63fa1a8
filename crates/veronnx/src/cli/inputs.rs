//! The arguments that select a model and its inputs.

use std::path::{Path, PathBuf};

use clap::Args;
use serde::{Deserialize, Serialize};
use veronnx_onnx_ir::{Model, Result, Value};
use veronnx_table::{FileArg, ReadOptions, Reader, check_output_is_not_protected, list_files};
use veronnx_validate::{ScenarioDirectory, Source, generate};

use super::console::print_note;
use crate::model_files::open_model;

/// The number of rows to generate for a model without input files, unless the model is timed.
pub(super) const DEFAULT_GENERATED_ROW_COUNT: usize = 100;

/// The input files of a model, and the options for reading them.
#[derive(Args, Clone, Debug, Serialize, Deserialize)]
pub(super) struct InputArgs {
    /// A table (.csv, .tsv, .parquet, .arrow, .jsonl), a directory of tables, tensors (.npy, .npz, .pb), or - for standard input
    #[arg(id = "input", long, short, value_name = "[NAME=]FILE")]
    pub file_args: Vec<FileArg>,
    #[command(flatten)]
    pub read_options: ReadOptions,
}

impl InputArgs {
    /// Reads the inputs of `model`, and prints the reader's notes.
    pub fn read_values(&self, model: &Model, reads_dropped_columns: bool) -> Result<Vec<Value>> {
        let signature = model.signature()?;
        let mut reader = Reader::new(model, &signature, &self.read_options);
        reader.reads_dropped_columns = reads_dropped_columns;
        let values = reader.read_inputs(&self.file_args);
        for note in &reader.notes {
            print_note(note);
        }
        values
    }

    /// Returns the paths of the input files. A listing error is ignored here, since reading the files reports it.
    pub fn list_paths(&self) -> Vec<PathBuf> {
        list_files(&self.file_args).unwrap_or_default()
    }
}

/// A model to run, with its inputs.
#[derive(Args)]
pub(super) struct ModelArgs {
    /// An ONNX, XGBoost, LightGBM or CatBoost file, which receives random rows unless --input is set, or a scenario directory
    #[arg(value_name = "MODEL")]
    model_path: PathBuf,
    #[command(flatten)]
    input_args: InputArgs,
    /// Whether another model receives the same inputs, and therefore may need the columns that this model drops.
    #[arg(skip)]
    pub shares_inputs: bool,
}

impl ModelArgs {
    /// Returns the model and its inputs. Without input files or a scenario, `generated_row_count` rows are generated.
    pub fn open_model(&self, generated_row_count: usize) -> Result<(Model, Vec<Value>)> {
        let (model, first_data_set) = if self.model_path.is_dir() {
            let scenario = ScenarioDirectory::new(&self.model_path).open()?;
            (scenario.model, scenario.data_sets.into_iter().next())
        } else {
            (open_model(&self.model_path)?, None)
        };

        let inputs = if !self.input_args.file_args.is_empty() {
            self.input_args.read_values(&model, self.shares_inputs)?
        } else if let Some(data_set) = first_data_set {
            data_set.inputs
        } else {
            print_note("no --input, so the model gets random rows");
            generate::generate_inputs(&model, generated_row_count)?
        };
        Ok((model, inputs))
    }

    /// Fails if `output_path` is one of the files from which `model` or its inputs are read.
    pub fn check_output_path(&self, output_path: &Path, model: &Model) -> Result<()> {
        let model_files = list_model_files(&self.model_path, model)?;
        check_output_is_not_protected(output_path, [model_files, self.input_args.list_paths()].concat())
    }

    pub fn read_options(&self) -> &ReadOptions {
        &self.input_args.read_options
    }
}

/// Returns the model file of the scenario in `path` if that is a directory, and `path` itself otherwise.
pub(super) fn resolve_model_path(path: &Path) -> Result<PathBuf> {
    if path.is_dir() { ScenarioDirectory::new(path).find_model_file() } else { Ok(path.to_owned()) }
}

/// Returns the files of `model`, which was opened at `path`, and the data files if `path` is a scenario directory.
pub(super) fn list_model_files(path: &Path, model: &Model) -> Result<Vec<PathBuf>> {
    let mut paths = model.files().to_vec();
    if path.is_dir() {
        paths.extend(ScenarioDirectory::new(path).list_data_files()?);
    }
    Ok(paths)
}
