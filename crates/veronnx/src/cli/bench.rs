//! `veronnx bench`

use std::num::NonZeroUsize;
use std::time::Duration;

use clap::Args;
use veronnx_onnx_ir::Result;
use veronnx_validate::bench::{Benchmark, BenchmarkSettings};

use super::Exit;
use super::console::create_progress_bar;
use super::inputs::ModelArgs;
use super::options::{GlobalOptions, ToleranceOptions, open_backends, parse_seconds};
use crate::backends::BackendKind;

/// At least this many rows are generated, so that small batches differ between runs.
const MIN_GENERATED_ROW_COUNT: usize = 20_000;

/// Time a model by batch size and backend, and compare the outputs with those of cpu-plain
#[derive(Args)]
#[command(after_help = "Examples:
  veronnx bench model.onnx
  veronnx bench model.onnx --input rows.npy --backend cpu,onnxruntime --threads 1 --rows 1,10000")]
pub(super) struct BenchCommand {
    #[command(flatten)]
    model_args: ModelArgs,
    /// The backends, separated by commas [default: cpu, and gpu if available]
    #[arg(long = "backend", short, value_name = "BACKEND", value_delimiter = ',', ignore_case = true)]
    backends: Vec<BackendKind>,
    /// The batch sizes, separated by commas
    #[arg(long = "rows", value_delimiter = ',', default_value = "1,10,100,1000,10000", value_name = "N")]
    batch_sizes: Vec<NonZeroUsize>,
    /// The measurement time for each batch size and backend
    #[arg(long = "time", default_value = "0.25", value_name = "SECONDS", value_parser = parse_seconds)]
    duration: Duration,
    #[command(flatten)]
    tolerances: ToleranceOptions,
}

impl BenchCommand {
    pub fn execute(self, global_options: GlobalOptions) -> Result<Exit> {
        let batch_sizes: Vec<_> = self.batch_sizes.iter().map(|batch_size| batch_size.get()).collect();
        let generated_row_count = batch_sizes.iter().copied().fold(MIN_GENERATED_ROW_COUNT, usize::max);
        let (model, inputs) = self.model_args.open_model(generated_row_count)?;
        let backends = open_backends(&self.backends, |kind| kind.open(global_options.thread_count))?;
        let baseline = BackendKind::CpuPlain.open(None)?;

        let progress_bar = create_progress_bar(batch_sizes.len() as u64, "{pos}/{len}")?;
        let settings = BenchmarkSettings {
            batch_sizes,
            duration: self.duration,
            pass_criterion: self.tolerances.to_pass_criterion(),
        };
        let benchmark = Benchmark::run(&model, &inputs, &backends, &*baseline, &settings, |_| progress_bar.inc(1))
            .map_err(|error| model.add_file_to_error(error))?;
        drop(progress_bar);

        global_options.print_result(&benchmark, veronnx_report::benchmark::format_text)?;
        Ok(if benchmark.has_matching_outputs() { Exit::Success } else { Exit::ValidationFailed })
    }
}
