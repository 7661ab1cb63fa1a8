//! Repeated measurements and their summary statistics.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use veronnx_onnx_ir::Result;

/// Limits the number of repetitions of a measurement.
#[derive(Clone, Copy, Debug)]
pub struct Budget {
    /// The minimum number of runs.
    pub min_run_count: usize,
    /// The maximum number of runs.
    pub max_run_count: usize,
    /// After `min_run_count` runs, no run starts once this duration has elapsed.
    pub duration: Duration,
}

impl Budget {
    /// A short budget, whose median is accurate to a few tens of percent.
    pub const QUICK: Self = Self { min_run_count: 1, max_run_count: 15, duration: Duration::from_millis(20) };

    /// Calls `run` until the budget is exhausted.
    pub fn run_repeatedly(self, mut run: impl FnMut() -> Result<()>) -> Result<()> {
        let start = Instant::now();
        for run_count in 0..self.max_run_count {
            if run_count >= self.min_run_count && start.elapsed() >= self.duration {
                break;
            }
            run()?;
        }
        Ok(())
    }

    /// Calls `time_run` until the budget is exhausted, and returns the reported durations in seconds.
    pub fn collect_samples(self, mut time_run: impl FnMut() -> Result<Duration>) -> Result<Vec<f64>> {
        let mut samples = Vec::new();
        self.run_repeatedly(|| {
            samples.push(time_run()?.as_secs_f64());
            Ok(())
        })?;
        Ok(samples)
    }
}

/// Quantiles of the duration of one run, in seconds.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Timing {
    /// The number of timed runs.
    #[serde(rename = "runs")]
    pub run_count: usize,
    /// The median.
    pub median: f64,
    /// The first quartile.
    #[serde(rename = "low")]
    pub q1: f64,
    /// The third quartile.
    #[serde(rename = "high")]
    pub q3: f64,
    /// The 99th percentile.
    pub p99: f64,
}

impl Timing {
    /// The lower bound of a duration in a ratio or a logarithm. A coarse clock may report 0 for a very short run.
    pub const MIN_SECONDS: f64 = 1e-9;

    /// Computes the quantiles of `samples`. All quantiles are 0 if `samples` is empty.
    pub fn from_samples(mut samples: Vec<f64>) -> Self {
        samples.sort_by(f64::total_cmp);
        let get_quantile = |fraction: f64| {
            let index = (samples.len().saturating_sub(1) as f64 * fraction).round() as usize;
            samples.get(index).copied().unwrap_or(0.0)
        };
        Self {
            run_count: samples.len(),
            median: get_quantile(0.5),
            q1: get_quantile(0.25),
            q3: get_quantile(0.75),
            p99: get_quantile(0.99),
        }
    }

    /// Returns how many times faster `self` is than `peer`.
    pub fn compute_speedup(&self, peer: &Self) -> Speedup {
        let compute_ratio =
            |peer_seconds: f64, seconds: f64| peer_seconds.max(Self::MIN_SECONDS) / seconds.max(Self::MIN_SECONDS);
        Speedup {
            median: compute_ratio(peer.median, self.median),
            lower_bound: compute_ratio(peer.q1, self.q3),
            upper_bound: compute_ratio(peer.q3, self.q1),
        }
    }

    /// Returns the speed-up over each of `timings`, except over the entry called `name`.
    pub(crate) fn compute_speedups(&self, name: &str, timings: &[(String, Self)]) -> BTreeMap<String, Speedup> {
        let peers = timings.iter().filter(|(peer_name, _)| peer_name != name);
        peers.map(|(peer_name, peer_timing)| (peer_name.clone(), self.compute_speedup(peer_timing))).collect()
    }
}

/// The ratio of two timings.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Speedup {
    /// The ratio of the medians.
    pub median: f64,
    /// The smallest ratio of the quartiles.
    #[serde(rename = "low")]
    pub lower_bound: f64,
    /// The largest ratio of the quartiles.
    #[serde(rename = "high")]
    pub upper_bound: f64,
}

/// The timings of one scenario on one backend, by batch size.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BatchTimings {
    /// The [ID](crate::bench::machine) of the machine that measured the timings.
    #[serde(rename = "machine")]
    pub machine_id: String,
    /// The scenario that was measured, if the timings are reused from another scenario with the same graph.
    pub same_graph_as: Option<String>,
    /// The batch sizes that were measured within the time limit, in ascending order.
    pub batches: Vec<BatchTime>,
}

/// The timing of one batch size.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BatchTime {
    /// The number of rows per run.
    #[serde(rename = "rows")]
    pub batch_size: usize,
    /// The duration of a run.
    pub seconds: Timing,
    /// The speed-up over each other backend and over the [training library](crate::bench::TRAINING_LIBRARY),
    /// where those were measured on the same machine.
    pub speedups: BTreeMap<String, Speedup>,
}
