//! Computes the speed-ups among the results of one scenario.

use std::collections::HashMap;

use crate::bench::TRAINING_LIBRARY;
use crate::result::ValidationResult;
use crate::timing::{BatchTime, Timing};

/// Timings are comparable only if they were measured under equal conditions.
#[derive(PartialEq, Eq, Hash)]
struct Conditions {
    machine_id: String,
    optimized: bool,
    batch_size: usize,
}

impl Conditions {
    fn new(machine_id: &str, optimized: bool, batch: &BatchTime) -> Self {
        Self { machine_id: machine_id.to_owned(), optimized, batch_size: batch.batch_size }
    }
}

/// Sets the speed-ups among `results`, which belong to one scenario. Failing results are excluded from all ratios.
pub(super) fn assign_speedups(mut results: Vec<&mut ValidationResult>) {
    results.retain(|result| result.status.is_success());

    let mut named_timings: HashMap<Conditions, Vec<(String, Timing)>> = HashMap::new();
    for result in &results {
        let Some(timings) = &result.batch_timings else { continue };
        for batch in &timings.batches {
            let peers = named_timings.entry(Conditions::new(&timings.machine_id, result.optimized, batch)).or_default();
            peers.push((result.backend.name.clone(), batch.seconds));
            if let Some(library_timing) = result.find_library_timing(batch.batch_size) {
                peers.push((TRAINING_LIBRARY.to_owned(), library_timing));
            }
        }
    }

    for result in results {
        let Some(timings) = &mut result.batch_timings else { continue };
        for batch in &mut timings.batches {
            let peers = &named_timings[&Conditions::new(&timings.machine_id, result.optimized, batch)];
            batch.speedups = batch.seconds.compute_speedups(&result.backend.name, peers);
        }
    }
}
