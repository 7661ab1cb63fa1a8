//! `veronnx profile`

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use serde::Serialize;
use veronnx_onnx_ir::{Result, files};
use veronnx_runtime::LoadOptions;
use veronnx_validate::bench::Batches;
use veronnx_validate::text::{escape_control_characters, format_count};
use veronnx_validate::{BackendInfo, Budget, DataSet, Profile};

use super::Exit;
use super::inputs::ModelArgs;
use super::options::{GlobalOptions, parse_seconds};
use crate::backends::BackendKind;

const GENERATED_ROW_COUNT: usize = 1000;
/// The line width if standard output is not a terminal and `COLUMNS` is not set.
const DEFAULT_WIDTH: usize = 120;

/// Time each node and each operator type of a model
#[derive(Args)]
#[command(after_help = "Examples:
  veronnx profile model.onnx
  veronnx profile model.onnx --input rows.csv --backend gpu --trace trace.json")]
pub(super) struct ProfileCommand {
    #[command(flatten)]
    model_args: ModelArgs,
    /// The backend that runs the model
    #[arg(long, short, default_value = "cpu", ignore_case = true)]
    backend: BackendKind,
    /// The batch size [default: all input rows, or 1000 generated rows]
    #[arg(long = "rows", value_name = "N")]
    batch_size: Option<NonZeroUsize>,
    /// Time the unoptimised graph, in which no node is fused or removed
    #[arg(long = "as-written")]
    skip_optimization: bool,
    /// The total time for repeated runs
    #[arg(long = "time", default_value = "0.5", value_name = "SECONDS", value_parser = parse_seconds)]
    duration: Duration,
    /// List the N slowest nodes and operators; the JSON lists all
    #[arg(long = "top", default_value = "20", value_name = "N")]
    max_entry_count: NonZeroUsize,
    /// Write one run as a Chrome trace, which Perfetto and chrome://tracing open
    #[arg(long = "trace", value_name = "FILE")]
    trace_path: Option<PathBuf>,
}

#[derive(Serialize)]
struct ProfileReport {
    #[serde(flatten)]
    backend: BackendInfo,
    #[serde(rename = "rows")]
    row_count: usize,
    #[serde(flatten)]
    profile: Profile,
}

impl ProfileCommand {
    pub fn execute(self, global_options: GlobalOptions) -> Result<Exit> {
        let generated_row_count = self.batch_size.map_or(GENERATED_ROW_COUNT, NonZeroUsize::get);
        let (model, mut inputs) = self.model_args.open_model(generated_row_count)?;
        if let Some(trace_path) = &self.trace_path {
            self.model_args.check_output_path(trace_path, &model)?;
        }

        let backend = self.backend.open(global_options.thread_count)?;
        let session = backend.load(&model, LoadOptions { optimize: !self.skip_optimization })?;
        if let Some(batch_size) = self.batch_size {
            inputs = Batches::new(session.signature(), &inputs, batch_size.get())?.first().to_vec();
        }
        // The first run is a warm-up.
        session.run(&inputs).map_err(|error| model.add_file_to_error(error))?;

        let budget = Budget { min_run_count: 3, max_run_count: 10_000, duration: self.duration };
        let profile = Profile::measure(&*session, &inputs, budget)?;
        if let Some(trace_path) = &self.trace_path {
            let trace = Profile::record_chrome_trace(&*session, &inputs)?;
            files::write(trace_path, |file| Ok(serde_json::to_writer(file, &trace)?))?;
        }

        let backend = BackendInfo::from_backend(&*backend);
        let report = ProfileReport { backend, row_count: DataSet::count_rows(&inputs), profile };
        global_options.print_result(&report, |report| report.format_text(self.max_entry_count.get()))?;
        Ok(Exit::Success)
    }
}

impl ProfileReport {
    fn format_text(&self, max_entry_count: usize) -> String {
        format!(
            "{} on {} ({})\n\n{}",
            format_count(self.row_count, "row"),
            self.backend.name,
            escape_control_characters(&self.backend.hardware),
            veronnx_report::profile::format_text(&self.profile, max_entry_count, get_terminal_width())
        )
    }
}

fn get_terminal_width() -> usize {
    let configured_width = std::env::var("COLUMNS").ok().and_then(|text| text.parse().ok());
    let measure_width = || console::Term::stdout().size_checked().map(|(_, width)| usize::from(width));
    configured_width.or_else(measure_width).unwrap_or(DEFAULT_WIDTH)
}
