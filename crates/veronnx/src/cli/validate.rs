//! `veronnx validate`

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use clap::{Args, ValueEnum};
use veronnx_onnx_ir::{Error, Result, files};
use veronnx_table::{FileArg, check_output_is_not_protected};
use veronnx_validate::text::escape_control_characters;
use veronnx_validate::worker::Worker;
use veronnx_validate::{DumpWriter, Report, Settings, Shard, Source, Stage, Sweep, Tolerances, ValidationResult};

use super::console::{create_progress_bar, print_note};
use super::inputs::{InputArgs, list_model_files, resolve_model_path};
use super::options::{GlobalOptions, ToleranceOptions, open_backends, parse_seconds};
use super::reporting::{ReportOptions, Reporter, create_directory};
use super::target::{Target, collect_targets};
use super::worker::create_worker;
use super::{Exit, interrupt};
use crate::backends::BackendKind;
use crate::model_files::open_model;

/// Run scenarios on each backend, and compare the outputs with the expected outputs
#[derive(Args)]
#[command(after_help = "Examples:
  veronnx validate
  veronnx validate scenarios/ --backend cpu,onnxruntime --bench --out report
  veronnx validate model.onnx --input rows.csv --expected predictions.csv")]
pub(super) struct ValidateCommand {
    /// Scenario directories, directory trees of scenarios, or a model file [default: the built-in scenarios]
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    input_args: InputArgs,
    /// The expected outputs of a model file [default: the outputs of cpu-plain]
    #[arg(long = "expected", short, value_name = "[NAME=]FILE")]
    expected_args: Vec<FileArg>,
    /// The backends, separated by commas [default: cpu, and gpu if available]
    #[arg(long = "backend", short, value_name = "BACKEND", value_delimiter = ',', ignore_case = true)]
    backends: Vec<BackendKind>,
    /// Whether to optimise each graph
    #[arg(long, default_value = "both", ignore_case = true)]
    optimize: OptimizeMode,
    #[command(flatten)]
    tolerances: ToleranceOptions,
    /// Tolerate up to N failing rows in each scenario
    #[arg(long, value_name = "N")]
    allow_outliers: Option<usize>,
    /// Compare the outputs without timing additional runs
    #[arg(long, conflicts_with_all = ["node_times", "bench"])]
    no_timing: bool,
    /// Time each node
    #[arg(long)]
    node_times: bool,
    /// Time batches of 1 to 10,000 rows, and compare with the other backends and the training library
    #[arg(long)]
    bench: bool,
    /// Skip the batch sizes with which --bench would exceed this time for one result
    #[arg(long, default_value = "4", value_name = "SECONDS", value_parser = parse_seconds, requires = "bench")]
    time_limit: Duration,
    /// Write each failing scenario to DIR, with the rule that was applied
    #[arg(long = "dump", value_name = "DIR")]
    dump_directory: Option<PathBuf>,
    /// Also dump the scenarios that pass
    #[arg(long, requires = "dump_directory")]
    dump_all: bool,
    /// If the diagnosis finds fixes with which the model passes, write the fixed model to FILE
    #[arg(long = "fixed-model", value_name = "FILE", conflicts_with = "shard")]
    fixed_model_path: Option<PathBuf>,
    /// Validate only the Ith of N equal partitions of the scenarios; `veronnx merge` combines the results
    #[arg(long, value_name = "I/N")]
    shard: Option<Shard>,
    /// Report a backend as crashed if one stage exceeds this timeout
    #[arg(long, default_value = "150", value_name = "SECONDS", value_parser = parse_seconds)]
    timeout: Duration,
    #[command(flatten)]
    report_options: ReportOptions,
}

#[derive(Clone, Copy, ValueEnum)]
enum OptimizeMode {
    Yes,
    No,
    Both,
}

/// The results of the scenarios that were validated before a sweep ended.
#[derive(Default)]
struct SweepProgress {
    results: Vec<ValidationResult>,
    completed_scenario_count: usize,
}

impl ValidateCommand {
    pub fn execute(self, global_options: GlobalOptions, worker_command: Command) -> Result<Exit> {
        let mut targets = collect_targets(&self.paths, &self.input_args, &self.expected_args)?;
        if let Some(shard) = self.shard {
            targets = shard.select_scenarios(targets);
        }
        if let Some(fixed_model_path) = &self.fixed_model_path {
            self.check_fixed_model_path(fixed_model_path, &targets)?;
        }
        let reporter = Reporter::new(&self.report_options, [self.list_data_files(), self.paths.clone()].concat())?;
        if let Some(dump_directory) = &self.dump_directory {
            prepare_dump_directory(dump_directory, &targets)?;
        }

        let settings = self.create_settings();
        let timeout = self.timeout.saturating_add(settings.bench_time_limit.unwrap_or_default());
        let mut worker = create_worker(global_options, worker_command, settings, timeout);
        let sweep = self.create_sweep(&mut worker)?;
        interrupt::defer_exit();
        let mut progress = SweepProgress::default();
        let sweep_result = run_sweep(&sweep, worker, &targets, &mut progress);

        // The completed results are dumped and reported before any error is returned.
        let dump_result = self.dump_scenarios(&targets, &progress.results);
        let mut report = Report::new(progress.results);
        report.skipped_scenario_count = targets.len() - progress.completed_scenario_count;
        let fixed_model = report.fixed_model().cloned();
        let report_result = reporter.emit_report(report, global_options);
        sweep_result?;
        dump_result?;
        let exit = report_result?;

        if let Some(fixed_model_path) = &self.fixed_model_path {
            write_fixed_model(fixed_model_path, fixed_model.as_deref(), exit)?;
        }
        Ok(if interrupt::is_requested() { Exit::Interrupted } else { exit })
    }

    fn create_settings(&self) -> Settings {
        Settings {
            tolerances: Tolerances { allow_outliers: self.allow_outliers, ..self.tolerances.to_tolerances() },
            skip_timing: self.no_timing,
            measure_nodes: self.node_times,
            bench_time_limit: self.bench.then_some(self.time_limit),
            keep_fixed_model: self.fixed_model_path.is_some(),
        }
    }

    fn create_sweep(&self, worker: &mut Worker) -> Result<Sweep> {
        let backends = open_backends(&self.backends, |kind| worker.open_backend(kind.name()))?;
        let optimize_settings = match self.optimize {
            OptimizeMode::Yes => vec![true],
            OptimizeMode::No => vec![false],
            OptimizeMode::Both => vec![true, false],
        };
        Ok(Sweep { backends, optimize_settings })
    }

    fn list_data_files(&self) -> Vec<PathBuf> {
        let mut paths = self.input_args.list_paths();
        paths.extend(self.expected_args.iter().map(|arg| arg.file.clone()));
        paths
    }

    /// Fails unless there is exactly one target, and `fixed_model_path` is none of its files.
    fn check_fixed_model_path(&self, fixed_model_path: &Path, targets: &[Target]) -> Result<()> {
        let ([target], [path]) = (targets, &self.paths[..]) else {
            return Err(Error::input(format_args!(
                "--fixed-model requires one model or scenario, but there are {}",
                targets.len()
            )));
        };
        let path = target.directory().unwrap_or(path);
        let model_path = resolve_model_path(path)?;
        // A model that cannot be opened is reported as a result.
        let model_files = open_model(&model_path).and_then(|model| list_model_files(path, &model)).unwrap_or_default();
        check_output_is_not_protected(
            fixed_model_path,
            [model_files, self.list_data_files(), vec![model_path]].concat(),
        )
    }

    fn dump_scenarios(&self, targets: &[Target], results: &[ValidationResult]) -> Result<()> {
        let Some(dump_directory) = &self.dump_directory else { return Ok(()) };
        let mut writer = DumpWriter::new(dump_directory);
        for target in targets {
            let target_results: Vec<_> =
                results.iter().filter(|result| result.scenario == target.name() && result.is_recorded()).collect();
            if target_results.iter().any(|result| result.stage == Some(Stage::Read)) {
                print_note(&format!("{} cannot be read, so it is not dumped", target.name()));
            } else if target_results.iter().any(|result| self.dump_all || result.status.is_failure()) {
                writer.write_scenario(target, &target_results)?;
            }
        }
        Ok(())
    }
}

/// Creates `dump_directory`. Fails if a dump would overwrite the scenario that it is read from.
fn prepare_dump_directory(dump_directory: &Path, targets: &[Target]) -> Result<()> {
    for target in targets {
        check_output_is_not_protected(&dump_directory.join(target.name()), target.directory())?;
    }
    create_directory(dump_directory)
}

/// Validates each target and adds its results to `progress`, until an error or Ctrl-C.
fn run_sweep(sweep: &Sweep, mut worker: Worker, targets: &[Target], progress: &mut SweepProgress) -> Result<()> {
    let progress_bar = create_progress_bar(targets.len() as u64, "{pos}/{len}")?;
    for target in targets {
        progress_bar.set_message(escape_control_characters(target.name()).into_owned());
        let results = sweep.validate_scenario(&mut worker, target);
        if interrupt::is_requested() {
            break;
        }
        progress.results.extend(results?);
        progress.completed_scenario_count += 1;
        progress_bar.inc(1);
    }
    Ok(())
}

/// Writes `fixed_model` to `path`, or prints the reason that there is no fixed model.
fn write_fixed_model(path: &Path, fixed_model: Option<&[u8]>, exit: Exit) -> Result<()> {
    if let Some(bytes) = fixed_model {
        files::write(path, |file| file.write_all(bytes))?;
        print_note(&format!("the fixed model passes on these rows, and is in {}", path.display()));
    } else {
        let reason = if exit == Exit::Success { "no fix is needed" } else { "no fix makes the model pass" };
        print_note(&format!("{reason}, so {} is not written", path.display()));
    }
    Ok(())
}
