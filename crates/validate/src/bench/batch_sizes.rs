//! Times one scenario on one backend at increasing batch sizes.

use std::collections::{BTreeMap, HashMap};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::{Duration, Instant};

use veronnx_onnx_ir::proto::{GraphProto, Message};
use veronnx_onnx_ir::{Model, Result, Value};
use veronnx_runtime::Session;

use super::{BATCH_SIZES, get_machine_id};
use crate::batches::Batches;
use crate::result::ValidationResult;
use crate::scenario::DataSet;
use crate::timing::{BatchTime, BatchTimings, Budget, Timing};

const BUDGET_PER_BATCH_SIZE: Budget =
    Budget { min_run_count: 5, max_run_count: 1000, duration: Duration::from_millis(10) };

/// Measures each combination of graph, input shapes, backend and optimisation setting only once.
#[derive(Default)]
pub(crate) struct BatchTimingCache(HashMap<u64, CacheEntry>);

struct CacheEntry {
    measured_scenario: String,
    batches: Vec<BatchTime>,
}

impl BatchTimingCache {
    /// Returns the timings for `result`. A batch size that is predicted to exceed `time_limit` is not started.
    pub fn get_or_measure(
        &mut self,
        result: &ValidationResult,
        model: &Model,
        session: &dyn Session,
        inputs: &[Value],
        time_limit: Duration,
    ) -> BatchTimings {
        let entry = self.0.entry(compute_cache_key(result, model, inputs)).or_insert_with(|| CacheEntry {
            measured_scenario: result.scenario.clone(),
            batches: measure_batch_sizes(session, inputs, time_limit),
        });
        let is_reused = entry.measured_scenario != result.scenario;
        BatchTimings {
            machine_id: get_machine_id().to_owned(),
            same_graph_as: is_reused.then(|| entry.measured_scenario.clone()),
            batches: entry.batches.clone(),
        }
    }
}

fn compute_cache_key(result: &ValidationResult, model: &Model, inputs: &[Value]) -> u64 {
    let mut hasher = DefaultHasher::new();
    result.backend.name.hash(&mut hasher);
    result.optimized.hash(&mut hasher);

    let anonymous_graph = GraphProto { name: None, doc_string: None, ..model.graph().clone() };
    anonymous_graph.encode_to_vec().hash(&mut hasher);
    for function in &model.proto().functions {
        function.encode_to_vec().hash(&mut hasher);
    }
    for input in inputs {
        input.tensor().ok().map(|tensor| tensor.shape()).hash(&mut hasher);
    }
    hasher.finish()
}

fn measure_batch_sizes(session: &dyn Session, inputs: &[Value], time_limit: Duration) -> Vec<BatchTime> {
    let batch_sizes = match Batches::get_dynamic_batch_size(session.signature(), inputs) {
        Some(_) => &BATCH_SIZES[..],
        None => &[DataSet::count_rows(inputs)],
    };
    let start = Instant::now();
    let mut batch_times: Vec<BatchTime> = Vec::new();
    for &batch_size in batch_sizes {
        if let Some(previous) = batch_times.last()
            && start.elapsed().as_secs_f64() + estimate_seconds(previous, batch_size) > time_limit.as_secs_f64()
        {
            break;
        }
        // A dynamic first dimension need not be a batch axis, so the model may reject a size.
        if let Ok(seconds) = measure_batch_size(session, inputs, batch_size) {
            batch_times.push(BatchTime { batch_size, seconds, speedups: BTreeMap::new() });
        }
    }
    batch_times
}

/// Extrapolates the duration of the warm-up run and the minimum number of timed runs at `batch_size`.
fn estimate_seconds(previous: &BatchTime, batch_size: usize) -> f64 {
    let seconds_per_run = previous.seconds.median * batch_size as f64 / previous.batch_size as f64;
    seconds_per_run * (BUDGET_PER_BATCH_SIZE.min_run_count + 1) as f64
}

fn measure_batch_size(session: &dyn Session, inputs: &[Value], batch_size: usize) -> Result<Timing> {
    let batches = Batches::new(session.signature(), inputs, batch_size)?;
    let mut batch_cycle = batches.cycle();
    // The first run is a warm-up.
    session.time_run(batch_cycle.next_batch())?;
    BUDGET_PER_BATCH_SIZE.collect_samples(|| session.time_run(batch_cycle.next_batch())).map(Timing::from_samples)
}
