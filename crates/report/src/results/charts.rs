//! Latency and throughput by batch size, on logarithmic axes, for the template `charts.html`.

use std::collections::BTreeMap;

use serde::Serialize;
use veronnx_validate::bench::{TRAINING_LIBRARY, find_crossover};
use veronnx_validate::grouping::group_by_key;
use veronnx_validate::text::format_count;
use veronnx_validate::{Timing, ValidationResult};

use super::speedups::compute_geometric_mean;
use crate::format::{format_crossover, format_duration, format_rate};

/// The duration of a run in seconds, by batch size.
type Latencies = BTreeMap<usize, f64>;
/// The latencies of each backend and of the training library, by name.
type LatencySeries<'a> = BTreeMap<&'a str, Latencies>;

/// A latency chart and a throughput chart with the same series.
#[derive(Serialize)]
pub(super) struct ScalingCharts {
    /// The number of scenarios whose geometric mean is plotted.
    scenario_count: usize,
    charts: [Chart; 2],
    /// States the batch size from which the GPU is faster than the CPU, if both were timed.
    crossover_caption: Option<String>,
}

/// Coordinates are percentages of the plot area, from its left and its top.
#[derive(Serialize)]
struct Chart {
    title: &'static str,
    x_ticks: Vec<Tick>,
    y_ticks: Vec<Tick>,
    series: Vec<Series>,
    crossover_x: Option<f64>,
}

#[derive(Serialize)]
struct Tick {
    offset: f64,
    label: String,
}

#[derive(Serialize)]
struct Series {
    name: String,
    points: Vec<Point>,
}

#[derive(Serialize)]
struct Point {
    x: f64,
    y: f64,
    tooltip: String,
}

/// A logarithmic axis between two powers of ten.
struct LogAxis {
    min_exponent: i32,
    max_exponent: i32,
}

impl LogAxis {
    fn new(values: impl Iterator<Item = f64> + Clone) -> Self {
        let exponents = values.map(f64::log10);
        let min_exponent = exponents.clone().fold(f64::INFINITY, f64::min).floor() as i32;
        let max_exponent = exponents.fold(f64::NEG_INFINITY, f64::max).ceil() as i32;
        Self { min_exponent, max_exponent: max_exponent.max(min_exponent.saturating_add(1)) }
    }

    fn to_percent(&self, value: f64) -> f64 {
        100.0 * (value.log10() - f64::from(self.min_exponent)) / f64::from(self.max_exponent - self.min_exponent)
    }

    fn powers_of_ten(&self) -> impl Iterator<Item = f64> {
        (self.min_exponent..=self.max_exponent).map(|exponent| 10f64.powi(exponent))
    }
}

impl ScalingCharts {
    /// Plots the geometric mean over the scenarios of `results` that pass and were timed on every backend
    /// and batch size.
    /// Unoptimised results are used only if no optimised result was timed.
    pub fn new(results: &[&ValidationResult]) -> Option<Self> {
        let mut timed_results = results.to_vec();
        timed_results.retain(|result| result.status.is_success() && result.batch_timings.is_some());
        let has_optimized = timed_results.iter().any(|result| result.optimized);
        timed_results.retain(|result| result.optimized == has_optimized);

        let scenarios = collect_complete_scenarios(&timed_results)?;
        let means = compute_mean_latencies(&scenarios);

        let gpu_and_cpu = find_gpu_and_cpu(&timed_results, &means);
        let crossover = gpu_and_cpu.and_then(|(gpu, cpu)| find_latency_crossover(&means[gpu], &means[cpu]));
        let crossover_caption = gpu_and_cpu.map(|(gpu, cpu)| format_crossover(gpu, cpu, crossover));

        let compute_throughput = |batch_size, seconds| batch_size / seconds;
        let charts = [
            Chart::new("Latency of one run", &means, crossover, |_, seconds| seconds, format_duration),
            Chart::new("Throughput in rows per second", &means, crossover, compute_throughput, format_rate),
        ];
        Some(Self { scenario_count: scenarios.len(), charts, crossover_caption })
    }
}

/// Returns the latencies of the scenarios that have the same points as the first scenario with the most points.
/// A mean over different scenarios at each point would distort the curves.
fn collect_complete_scenarios<'a>(results: &[&'a ValidationResult]) -> Option<Vec<LatencySeries<'a>>> {
    let results_by_scenario = group_by_key(results.iter().copied(), |result| &result.scenario);
    let mut scenarios: Vec<_> = results_by_scenario.iter().map(|results| collect_latencies(results)).collect();
    // `max_by_key` returns the last maximum, so the order is reversed.
    let required_points = scenarios.iter().rev().map(list_points).max_by_key(Vec::len)?;
    if required_points.is_empty() {
        return None;
    }
    scenarios.retain(|series| list_points(series) == required_points);
    Some(scenarios)
}

/// Returns the series of one scenario: its backends, and the training library if that was timed on the same machine.
fn collect_latencies<'a>(results: &[&'a ValidationResult]) -> LatencySeries<'a> {
    let mut series = LatencySeries::new();
    let mut insert_point = |name: &'a str, batch_size: usize, timing: Timing| {
        series.entry(name).or_default().insert(batch_size, timing.median.max(Timing::MIN_SECONDS));
    };
    for result in results {
        for batch in result.batch_times().iter().filter(|batch| batch.batch_size > 0) {
            insert_point(&result.backend.name, batch.batch_size, batch.seconds);
            if let Some(library_timing) = result.find_library_timing(batch.batch_size) {
                insert_point(TRAINING_LIBRARY, batch.batch_size, library_timing);
            }
        }
    }
    series
}

/// Returns the series name and the batch size of each point.
fn list_points<'a>(series: &LatencySeries<'a>) -> Vec<(&'a str, usize)> {
    series.iter().flat_map(|(&name, latencies)| latencies.keys().map(move |&batch_size| (name, batch_size))).collect()
}

/// `scenarios` must not be empty, and all must have the same points.
fn compute_mean_latencies<'a>(scenarios: &[LatencySeries<'a>]) -> LatencySeries<'a> {
    let mut means = scenarios[0].clone();
    for (name, latencies) in &mut means {
        for (batch_size, seconds) in latencies {
            let samples: Vec<_> = scenarios.iter().map(|series| series[name][batch_size]).collect();
            *seconds = compute_geometric_mean(&samples);
        }
    }
    means
}

/// Returns the names of the first backend in `series` with nodes on a device, and of the first without a device.
fn find_gpu_and_cpu<'a>(results: &[&'a ValidationResult], series: &LatencySeries<'_>) -> Option<(&'a str, &'a str)> {
    let mut plotted_results = results.iter().filter(|result| series.contains_key(result.backend.name.as_str()));
    let cpu_result = plotted_results.clone().find(|result| result.placements.is_none())?;
    let gpu_result = plotted_results
        .find(|result| result.placements.as_ref().is_some_and(|placements| placements.device_node_count > 0))?;
    Some((&gpu_result.backend.name, &cpu_result.backend.name))
}

fn find_latency_crossover(gpu_latencies: &Latencies, cpu_latencies: &Latencies) -> Option<usize> {
    find_crossover(gpu_latencies.iter().filter_map(|(&batch_size, gpu_seconds)| {
        let cpu_seconds = cpu_latencies.get(&batch_size)?;
        Some((batch_size, cpu_seconds / gpu_seconds))
    }))
}

impl Chart {
    /// `compute_y` maps a batch size and a latency in seconds to the plotted value.
    fn new(
        title: &'static str,
        latency_series: &LatencySeries<'_>,
        crossover_batch_size: Option<usize>,
        compute_y: fn(f64, f64) -> f64,
        format_y: fn(f64) -> String,
    ) -> Self {
        let samples = latency_series.values().flatten();
        let x_axis = LogAxis::new(samples.clone().map(|(&batch_size, _)| batch_size as f64));
        let y_axis = LogAxis::new(samples.map(|(&batch_size, &seconds)| compute_y(batch_size as f64, seconds)));

        let mut series = Vec::new();
        for (&name, latencies) in latency_series {
            let points = latencies.iter().map(|(&batch_size, &seconds)| {
                let y = compute_y(batch_size as f64, seconds);
                let tooltip = format!("{name}, {}: {}", format_count(batch_size, "row"), format_y(y));
                Point { x: x_axis.to_percent(batch_size as f64), y: 100.0 - y_axis.to_percent(y), tooltip }
            });
            series.push(Series { name: name.to_owned(), points: points.collect() });
        }

        let x_ticks = x_axis.powers_of_ten().map(|x| Tick { offset: x_axis.to_percent(x), label: x.to_string() });
        let y_ticks = y_axis.powers_of_ten().map(|y| Tick {
            offset: 100.0 - y_axis.to_percent(y),
            label: format_y(y).replace(".00 ", " ").replace(".0 ", " "),
        });
        Self {
            title,
            x_ticks: x_ticks.collect(),
            y_ticks: y_ticks.collect(),
            series,
            crossover_x: crossover_batch_size.map(|batch_size| x_axis.to_percent(batch_size as f64)),
        }
    }
}
