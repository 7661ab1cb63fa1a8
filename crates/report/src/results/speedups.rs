//! Aggregates speed-ups over scenarios.

use std::collections::BTreeMap;

use serde::Serialize;
use veronnx_validate::bench::BATCH_SIZES;
use veronnx_validate::{Speedup, ValidationResult};

/// The speed-ups of one backend over one peer, which is another backend or the training library.
#[derive(Serialize)]
pub(super) struct SpeedupSummary<'a> {
    pub backend: &'a str,
    pub peer: &'a str,
    /// One entry for each of [`BATCH_SIZES`].
    pub speedups: Vec<Option<Speedup>>,
}

/// Aggregates the passing `results` for each pair of a backend and a peer.
/// Unoptimised results are used only if no optimised result was timed.
pub(super) fn summarize_speedups<'a>(results: &[&'a ValidationResult]) -> Vec<SpeedupSummary<'a>> {
    let has_optimized = results.iter().any(|result| result.optimized && result.batch_timings.is_some());
    let mut speedups_by_pair: BTreeMap<(&str, &str), BTreeMap<usize, Vec<Speedup>>> = BTreeMap::new();
    for result in results.iter().filter(|result| result.optimized == has_optimized && result.status.is_success()) {
        for batch in result.batch_times() {
            for (peer, speedup) in &batch.speedups {
                let speedups_by_size = speedups_by_pair.entry((&result.backend.name, peer)).or_default();
                speedups_by_size.entry(batch.batch_size).or_default().push(*speedup);
            }
        }
    }

    let mut summaries = Vec::new();
    for (&(backend, peer), speedups_by_size) in &speedups_by_pair {
        // The reverse direction of a pair holds only the reciprocals.
        if peer < backend && speedups_by_pair.contains_key(&(peer, backend)) {
            continue;
        }
        let speedups = BATCH_SIZES.iter().map(|batch_size| Some(aggregate_speedups(speedups_by_size.get(batch_size)?)));
        summaries.push(SpeedupSummary { backend, peer, speedups: speedups.collect() });
    }
    summaries
}

/// Returns the geometric mean of the medians, bounded by their minimum and maximum. A single speed-up keeps its bounds.
fn aggregate_speedups(speedups: &[Speedup]) -> Speedup {
    if let [only_speedup] = speedups {
        return *only_speedup;
    }
    let medians: Vec<_> = speedups.iter().map(|speedup| speedup.median).collect();
    Speedup {
        median: compute_geometric_mean(&medians),
        lower_bound: medians.iter().copied().fold(f64::INFINITY, f64::min),
        upper_bound: medians.iter().copied().fold(0.0, f64::max),
    }
}

pub(super) fn compute_geometric_mean(values: &[f64]) -> f64 {
    let log_sum: f64 = values.iter().map(|value| value.ln()).sum();
    (log_sum / values.len() as f64).exp()
}
