//! `veronnx stats`

use std::path::PathBuf;

use clap::{Args, ValueEnum};
use veronnx_onnx_ir::{Result, files};
use veronnx_report::statistics::{Granularity, format_text, render_csv, render_html};
use veronnx_statistics::{Handlers, Inventory};
use veronnx_table::check_output_is_not_protected;

use super::Exit;
use super::console::{format_json, print};
use super::inputs::{list_model_files, resolve_model_path};
use super::options::GlobalOptions;
use crate::model_files::open_model;

/// Print statistics of a model: its size, operators, trees, thresholds and constants
#[derive(Args)]
#[command(after_help = "Examples:
  veronnx stats model.onnx
  veronnx stats model.onnx --output stats.html
  veronnx stats model.onnx --format csv --per feature")]
pub(super) struct StatsCommand {
    /// An ONNX, XGBoost, LightGBM or CatBoost file, or a scenario directory
    #[arg(value_name = "MODEL")]
    model_path: PathBuf,
    /// The output format [default: inferred from the extension of --output, or else table]
    #[arg(long, ignore_case = true, conflicts_with = "json")]
    format: Option<OutputFormat>,
    /// The kind of item for which the CSV has one row
    #[arg(long = "per", value_name = "ITEM", default_value = "node", ignore_case = true)]
    granularity: GranularityArg,
    /// Exclude the nodes and constants of subgraphs
    #[arg(long)]
    no_subgraphs: bool,
    /// Write the statistics to FILE
    #[arg(long = "output", short, value_name = "FILE")]
    output_path: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
enum OutputFormat {
    Table,
    Json,
    Csv,
    Html,
}

#[derive(Clone, Copy, ValueEnum)]
enum GranularityArg {
    Node,
    Tree,
    Feature,
}

impl From<GranularityArg> for Granularity {
    fn from(arg: GranularityArg) -> Self {
        match arg {
            GranularityArg::Node => Self::Node,
            GranularityArg::Tree => Self::Tree,
            GranularityArg::Feature => Self::Feature,
        }
    }
}

impl StatsCommand {
    pub fn execute(self, global_options: GlobalOptions) -> Result<Exit> {
        let model = open_model(resolve_model_path(&self.model_path)?)?;
        let input_paths = list_model_files(&self.model_path, &model)?;
        if let Some(output_path) = &self.output_path {
            check_output_is_not_protected(output_path, &input_paths)?;
        }

        let statistics = Inventory::from_model(&model, &Handlers::default(), !self.no_subgraphs)?;
        let content = match self.select_format(global_options) {
            OutputFormat::Table => format_text(&statistics).into(),
            OutputFormat::Json => format_json(&statistics)?.into(),
            OutputFormat::Csv => render_csv(&statistics, self.granularity.into())?,
            OutputFormat::Html => render_html(&statistics, &self.model_path.display().to_string())?.into(),
        };
        match &self.output_path {
            Some(output_path) => files::write(output_path, |file| file.write_all(&content))?,
            None => print(content)?,
        }
        Ok(Exit::Success)
    }

    fn select_format(&self, global_options: GlobalOptions) -> OutputFormat {
        if let Some(format) = self.format {
            return format;
        }
        if global_options.json {
            return OutputFormat::Json;
        }
        let extension = self.output_path.as_ref().and_then(|path| path.extension()?.to_str());
        extension.and_then(|extension| OutputFormat::from_str(extension, true).ok()).unwrap_or(OutputFormat::Table)
    }
}
