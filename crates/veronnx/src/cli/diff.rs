//! `veronnx diff`

use std::path::PathBuf;

use clap::Args;
use veronnx_onnx_ir::{Error, Model, Result, Value};
use veronnx_runtime::LoadOptions;
use veronnx_table::FileArg;
use veronnx_validate::Execution;
use veronnx_validate::diff::{Diff, adapt_inputs};

use super::Exit;
use super::inputs::{DEFAULT_GENERATED_ROW_COUNT, InputArgs, ModelArgs, resolve_model_path};
use super::options::{GlobalOptions, ToleranceOptions};
use crate::backends::BackendKind;
use crate::model_files::open_model;

/// Compare the intermediate values of two backends or two models, and find the first node that diverges
#[derive(Args)]
#[command(after_help = "Examples:
  veronnx diff model.onnx --input rows.csv --backend cpu,onnxruntime --rerun
  veronnx diff old.onnx new.onnx --input rows.csv")]
pub(super) struct DiffCommand {
    #[command(flatten)]
    model_args: ModelArgs,
    /// A second model to compare with the first
    #[arg(value_name = "OTHER")]
    other_path: Option<PathBuf>,
    /// The inputs of the second model [default: the inputs of the first]
    #[arg(long = "other-input", value_name = "[NAME=]FILE", requires = "other_path")]
    other_file_args: Vec<FileArg>,
    /// The baseline backend, then the backends to compare with it [default: cpu-plain,cpu; for two models, cpu]
    #[arg(long = "backend", short, value_name = "BACKEND", value_delimiter = ',', ignore_case = true)]
    backends: Vec<BackendKind>,
    /// Also run each node in isolation on the baseline's values, to distinguish its error from a propagated one
    #[arg(long)]
    rerun: bool,
    /// Optimise all graphs except the baseline's. Values that optimisation removes are not compared
    #[arg(long)]
    optimize: bool,
    #[command(flatten)]
    tolerances: ToleranceOptions,
}

impl DiffCommand {
    pub fn execute(mut self, global_options: GlobalOptions) -> Result<Exit> {
        self.model_args.shares_inputs = self.other_path.is_some() && self.other_file_args.is_empty();
        let backend_kinds = self.select_backends()?;
        let (model, inputs) = self.model_args.open_model(DEFAULT_GENERATED_ROW_COUNT)?;
        let other_model = self.other_path.as_deref().map(|path| open_model(resolve_model_path(path)?)).transpose()?;
        let other_inputs = match &other_model {
            Some(other_model) => self.read_other_inputs(other_model, &model, &inputs)?,
            None => inputs.clone(),
        };
        let backends: Vec<_> =
            backend_kinds.iter().map(|kind| kind.open(global_options.thread_count)).collect::<Result<_>>()?;

        let baseline = Execution {
            backend: &*backends[0],
            model: &model,
            options: LoadOptions { optimize: false },
            inputs: &inputs,
        };
        let mut diffs = Vec::new();
        for backend in &backends[1..] {
            let other_execution = Execution {
                backend: &**backend,
                model: other_model.as_ref().unwrap_or(&model),
                options: LoadOptions { optimize: self.optimize },
                inputs: &other_inputs,
            };
            diffs.push(Diff::from_executions(
                &baseline,
                &other_execution,
                self.tolerances.to_pass_criterion(),
                self.rerun,
            )?);
        }

        global_options.print_result(&diffs, |diffs| {
            diffs.iter().map(veronnx_report::diff::format_text).collect::<Vec<_>>().join("\n")
        })?;
        Ok(if diffs.iter().any(Diff::has_differences) { Exit::ValidationFailed } else { Exit::Success })
    }

    /// Returns at least two backends. The first is the baseline.
    fn select_backends(&self) -> Result<Vec<BackendKind>> {
        match (&self.backends[..], &self.other_path) {
            ([], None) => Ok(vec![BackendKind::CpuPlain, BackendKind::Cpu]),
            ([], Some(_)) => Ok(vec![BackendKind::Cpu; 2]),
            ([_], None) => Err(Error::input("one model needs two backends, as in --backend cpu,onnxruntime")),
            ([kind], Some(_)) => Ok(vec![*kind; 2]),
            (kinds, _) => Ok(kinds.to_vec()),
        }
    }

    fn read_other_inputs(&self, other_model: &Model, model: &Model, inputs: &[Value]) -> Result<Vec<Value>> {
        if self.model_args.shares_inputs {
            return adapt_inputs(inputs, &model.signature()?, &other_model.signature()?)
                .map_err(|error| other_model.add_file_to_error(error));
        }
        let read_options = self.model_args.read_options().clone();
        InputArgs { file_args: self.other_file_args.clone(), read_options }.read_values(other_model, false)
    }
}
