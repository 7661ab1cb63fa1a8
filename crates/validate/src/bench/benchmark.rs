//! Times one model on several backends, with interleaved runs.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::Serialize;
use veronnx_onnx_ir::{Error, ErrorKind, Model, Result, Value};
use veronnx_runtime::{Backend, LoadOptions, Session};

use super::find_crossover;
use crate::backend_info::{BackendInfo, Placements};
use crate::batches::Batches;
use crate::compare::{Comparison, OutputPair, find_batch_axes};
use crate::criterion::PassCriterion;
use crate::scenario::DataSet;
use crate::timing::{Budget, Speedup, Timing};

/// The backends alternate this many times, so that a temporary system load affects all of them equally.
const ROUND_COUNT: u32 = 5;
const MAX_RUNS_PER_ROUND: usize = 20_000;

/// The parameters of a benchmark.
#[derive(Clone, Debug)]
pub struct BenchmarkSettings {
    /// The batch sizes to measure.
    pub batch_sizes: Vec<usize>,
    /// The measurement time for each batch size and backend.
    pub duration: Duration,
    /// The criterion for comparing outputs with those of the baseline backend.
    pub pass_criterion: PassCriterion,
}

/// Latency and throughput by batch size and backend.
#[derive(Clone, Debug, Serialize)]
pub struct Benchmark {
    /// The measured backends.
    pub backends: Vec<BenchmarkTarget>,
    /// One measurement per batch size and backend.
    pub results: Vec<Measurement>,
    /// The smallest batch size from which the first accelerated backend is faster than the first CPU backend.
    #[serde(rename = "gpu_overtakes_at")]
    pub gpu_crossover_batch_size: Option<usize>,
}

/// A backend in a benchmark.
#[derive(Clone, Debug, Serialize)]
pub struct BenchmarkTarget {
    /// The backend's name and hardware.
    #[serde(flatten)]
    pub info: BackendInfo,
    /// The duration of loading the model.
    pub load_seconds: f64,
    /// The placement of the nodes, if the backend is accelerated.
    #[serde(rename = "nodes")]
    pub placements: Option<Placements>,
}

/// The measurement of one batch size on one backend.
#[derive(Clone, Debug, Serialize)]
pub struct Measurement {
    /// The backend's name.
    pub backend: String,
    /// The number of rows per run.
    #[serde(rename = "rows")]
    pub batch_size: usize,
    /// The duration of the first run, which may compile kernels.
    pub first_run_seconds: f64,
    /// The duration of later runs, including host-device transfers.
    pub seconds: Timing,
    /// The speed-up over each other backend, if the outputs of both match those of the baseline backend.
    pub speedups: BTreeMap<String, Speedup>,
    /// The comparison of the first batch's outputs with those of the baseline backend.
    #[serde(rename = "outputs")]
    pub comparison: Comparison,
}

struct BackendSession<'a> {
    backend_name: &'a str,
    session: Box<dyn Session>,
}

impl Benchmark {
    /// Times `model` on batches of `inputs`, and compares the outputs at each batch size with those of `baseline`.
    ///
    /// `on_batch_size` is called before each batch size is measured.
    pub fn run(
        model: &Model,
        inputs: &[Value],
        backends: &[Arc<dyn Backend>],
        baseline: &dyn Backend,
        settings: &BenchmarkSettings,
        mut on_batch_size: impl FnMut(usize),
    ) -> Result<Self> {
        let mut sessions = Vec::new();
        let mut targets = Vec::new();
        for backend in backends {
            let start = Instant::now();
            let session = backend.load(model, LoadOptions::default())?;
            let load_seconds = start.elapsed().as_secs_f64();
            let placements = backend.is_accelerated().then(|| Placements::from_nodes(session.nodes()));
            targets.push(BenchmarkTarget { info: BackendInfo::from_backend(&**backend), load_seconds, placements });
            sessions.push(BackendSession { backend_name: backend.name(), session });
        }
        let baseline_session = baseline.load(model, LoadOptions { optimize: false }).map_err(to_baseline_error)?;

        let mut batch_sizes = match Batches::get_dynamic_batch_size(baseline_session.signature(), inputs) {
            Some(_) => settings.batch_sizes.clone(),
            None => vec![DataSet::count_rows(inputs)],
        };
        batch_sizes.sort_unstable();
        batch_sizes.dedup();

        let mut results = Vec::new();
        for batch_size in batch_sizes {
            on_batch_size(batch_size);
            let batches = Batches::new(baseline_session.signature(), inputs, batch_size)?;
            let mut measurements = measure_first_runs(
                &sessions,
                &*baseline_session,
                batches.first(),
                batch_size,
                settings.pass_criterion,
            )?;
            let timings = measure_warm_runs(&sessions, &batches, settings.duration)?;
            for (measurement, timing) in measurements.iter_mut().zip(timings) {
                measurement.seconds = timing;
            }
            assign_speedups(&mut measurements);
            results.extend(measurements);
        }

        let mut benchmark = Self { backends: targets, results, gpu_crossover_batch_size: None };
        benchmark.gpu_crossover_batch_size = benchmark.find_gpu_crossover();
        Ok(benchmark)
    }

    /// Returns whether the outputs of every backend match those of the baseline backend.
    pub fn has_matching_outputs(&self) -> bool {
        self.results.iter().all(|measurement| measurement.comparison.passed)
    }

    /// Returns the names of the first backend with nodes on a device, and of the first backend without a device.
    pub fn find_gpu_and_cpu(&self) -> Option<(&str, &str)> {
        let uses_device = |placements: &Placements| placements.device_node_count > 0;
        let gpu = self.backends.iter().find(|target| target.placements.as_ref().is_some_and(uses_device))?;
        let cpu = self.backends.iter().find(|target| target.placements.is_none())?;
        Some((&gpu.info.name, &cpu.info.name))
    }

    fn find_gpu_crossover(&self) -> Option<usize> {
        let (gpu_name, cpu_name) = self.find_gpu_and_cpu()?;
        let gpu_measurements = self.results.iter().filter(|measurement| measurement.backend == gpu_name);
        find_crossover(gpu_measurements.map(|measurement| {
            let speedup = measurement.speedups.get(cpu_name).map_or(0.0, |speedup| speedup.median);
            (measurement.batch_size, speedup)
        }))
    }
}

/// The measured backends have already accepted the model, so the error is not attributed to the model.
fn to_baseline_error(error: Error) -> Error {
    error.with_context("the baseline failed").with_kind(ErrorKind::Backend)
}

/// Times the first run of each session, and compares its outputs. The timings of warm runs are left empty.
fn measure_first_runs(
    sessions: &[BackendSession<'_>],
    baseline_session: &dyn Session,
    inputs: &[Value],
    batch_size: usize,
    criterion: PassCriterion,
) -> Result<Vec<Measurement>> {
    let mut first_runs = Vec::new();
    for BackendSession { session, .. } in sessions {
        first_runs.push((session.time_run(inputs)?, session.run(inputs)?));
    }

    let baseline_outputs = baseline_session.run(inputs).map_err(to_baseline_error)?;
    let batch_axes = find_batch_axes(baseline_session, inputs, &baseline_outputs);
    let expected: Vec<_> = baseline_outputs.into_iter().map(Some).collect();

    let mut measurements = Vec::new();
    for (BackendSession { backend_name, .. }, (duration, actual)) in sessions.iter().zip(first_runs) {
        let output_pairs = OutputPair::zip_outputs(baseline_session.signature(), &expected, &actual, &batch_axes);
        measurements.push(Measurement {
            backend: (*backend_name).to_owned(),
            batch_size,
            first_run_seconds: duration.as_secs_f64(),
            seconds: Timing::from_samples(Vec::new()),
            speedups: BTreeMap::new(),
            comparison: Comparison::from_outputs(output_pairs, criterion),
        });
    }
    Ok(measurements)
}

/// Returns one timing per session. Each session runs for about `duration` in total.
fn measure_warm_runs(sessions: &[BackendSession<'_>], batches: &Batches, duration: Duration) -> Result<Vec<Timing>> {
    let budget = Budget { min_run_count: 1, max_run_count: MAX_RUNS_PER_ROUND, duration: duration / ROUND_COUNT };
    let mut samples_by_session = vec![Vec::new(); sessions.len()];
    let mut batch_cycle = batches.cycle();
    for _ in 0..ROUND_COUNT {
        for (BackendSession { session, .. }, samples) in sessions.iter().zip(&mut samples_by_session) {
            samples.extend(budget.collect_samples(|| session.time_run(batch_cycle.next_batch()))?);
        }
    }
    Ok(samples_by_session.into_iter().map(Timing::from_samples).collect())
}

/// Sets the speed-ups among the `measurements` whose outputs match those of the baseline backend.
fn assign_speedups(measurements: &mut [Measurement]) {
    let passing: Vec<_> = measurements.iter_mut().filter(|measurement| measurement.comparison.passed).collect();
    let timings: Vec<_> =
        passing.iter().map(|measurement| (measurement.backend.clone(), measurement.seconds)).collect();
    for measurement in passing {
        measurement.speedups = measurement.seconds.compute_speedups(&measurement.backend, &timings);
    }
}
