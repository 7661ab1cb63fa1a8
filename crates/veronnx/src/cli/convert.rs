//! `veronnx convert`

use std::collections::BTreeSet;
use std::path::PathBuf;

use clap::{Args, ValueEnum};
use serde::Serialize;
use veronnx_convert::{Options, Precision, convert};
use veronnx_onnx_ir::schema::{ML_DOMAIN, normalize_domain};
use veronnx_onnx_ir::{Error, Model, Result, ValueSpec, files};
use veronnx_report::format_table;
use veronnx_table::check_output_is_not_protected;
use veronnx_validate::text::escape_control_characters;

use super::Exit;
use super::options::GlobalOptions;

/// Convert the model file of XGBoost, LightGBM or CatBoost to ONNX
#[derive(Args)]
#[command(after_help = "The other commands open these files directly, with the default options.

Examples:
  veronnx convert model.txt --output converted.onnx
  veronnx convert model.txt --output converted.onnx --input-type float32 --raw-scores --portable")]
pub(super) struct ConvertCommand {
    /// XGBoost's JSON or UBJSON, LightGBM's text, or CatBoost's .cbm or JSON
    #[arg(value_name = "FILE")]
    model_path: PathBuf,
    /// The path of the ONNX model
    #[arg(long = "output", short, value_name = "FILE")]
    output_path: PathBuf,
    /// The type of the numeric inputs [default: float64 for LightGBM, and otherwise float32]
    #[arg(long, value_name = "TYPE", ignore_case = true)]
    input_type: Option<InputType>,
    /// Output the scores before the link function, instead of predictions or probabilities
    #[arg(long)]
    raw_scores: bool,
    /// Take the code of each category instead of its value, and ignore the category lists of the file
    #[arg(long)]
    category_codes: bool,
    /// Fail if the model needs an operator that only veronnx runs, such as CatBoost's hash
    #[arg(long)]
    portable: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum InputType {
    Float32,
    Float64,
}

impl From<InputType> for Precision {
    fn from(input_type: InputType) -> Self {
        match input_type {
            InputType::Float32 => Self::Float32,
            InputType::Float64 => Self::Float64,
        }
    }
}

/// The description of a converted model.
#[derive(Serialize)]
struct Conversion {
    file: String,
    inputs: Vec<ValueDescription>,
    outputs: Vec<ValueDescription>,
    /// The qualified names of the operators that only veronnx runs.
    custom_operators: Vec<String>,
}

#[derive(Serialize)]
struct ValueDescription {
    name: String,
    #[serde(rename = "type")]
    type_name: String,
}

impl ConvertCommand {
    pub fn execute(self, global_options: GlobalOptions) -> Result<Exit> {
        check_output_is_not_protected(&self.output_path, [&self.model_path])?;
        let options = Options {
            input_type: self.input_type.map(Precision::from),
            raw_scores: self.raw_scores,
            category_codes: self.category_codes,
            ..Options::default()
        };
        let add_file_to_error = |error: Error| error.with_file(&self.model_path);
        let model = convert(&files::read(&self.model_path)?, &options).map_err(add_file_to_error)?;

        let signature = model.signature()?;
        let conversion = Conversion {
            file: self.output_path.display().to_string(),
            inputs: signature.inputs.iter().map(ValueDescription::from).collect(),
            outputs: signature.outputs.iter().map(ValueDescription::from).collect(),
            custom_operators: list_custom_operators(&model),
        };
        if let Some(limitation) = conversion.describe_limitation().filter(|_| self.portable) {
            return Err(add_file_to_error(Error::unsupported(limitation).with_context("--portable")));
        }

        model.save(&self.output_path)?;
        global_options.print_result(&conversion, Conversion::format_text)?;
        Ok(Exit::Success)
    }
}

fn list_custom_operators(model: &Model) -> Vec<String> {
    let custom_nodes =
        model.graph().node.iter().filter(|node| !["", ML_DOMAIN].contains(&normalize_domain(node.domain())));
    let names: BTreeSet<_> = custom_nodes.map(|node| format!("{}.{}", node.domain(), node.op_type())).collect();
    Vec::from_iter(names)
}

impl From<&ValueSpec> for ValueDescription {
    fn from(spec: &ValueSpec) -> Self {
        Self { name: spec.name.to_string(), type_name: spec.fact.to_string() }
    }
}

impl Conversion {
    /// Returns `None` if the model is standard ONNX.
    fn describe_limitation(&self) -> Option<String> {
        let operator_list = self.custom_operators.join(", ");
        (!operator_list.is_empty()).then(|| format!("the model needs {operator_list}, which only veronnx runs"))
    }

    fn format_text(&self) -> String {
        let mut rows = Vec::new();
        for (role, values) in [("input", &self.inputs), ("output", &self.outputs)] {
            for ValueDescription { name, type_name } in values {
                rows.push([role.to_owned(), escape_control_characters(name).to_string(), type_name.clone()]);
            }
        }
        let portability = self.describe_limitation().unwrap_or_else(|| "the model is standard ONNX".to_owned());
        let file = escape_control_characters(&self.file);
        format!("{}\nWrote {file}: {portability}.\n", format_table(["role", "name", "type"], rows))
    }
}
