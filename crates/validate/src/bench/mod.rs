//! Times models by batch size.

mod batch_sizes;
mod benchmark;

use std::sync::LazyLock;

pub(crate) use batch_sizes::BatchTimingCache;
pub use benchmark::{Benchmark, BenchmarkSettings, BenchmarkTarget, Measurement};

pub use crate::batches::{BatchCycle, Batches};

/// The batch sizes that a validation measures.
pub const BATCH_SIZES: [usize; 5] = [1, 10, 100, 1000, 10_000];
/// The name of the training library in maps that are keyed by backend name.
pub const TRAINING_LIBRARY: &str = "library";

/// Returns the smallest batch size from which the GPU is always faster than the CPU.
///
/// `speedups` yields each batch size, in ascending order, with the GPU's speed-up over the CPU.
pub fn find_crossover(speedups: impl DoubleEndedIterator<Item = (usize, f64)>) -> Option<usize> {
    speedups.rev().take_while(|&(_, speedup)| speedup > 1.0).last().map(|(batch_size, _)| batch_size)
}

/// Returns a hash that identifies this machine without revealing its host name.
/// Timings from different machines are never compared.
pub fn get_machine_id() -> &'static str {
    static MACHINE_ID: LazyLock<String> = LazyLock::new(|| {
        let cpu_info = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
        let cpu_model = cpu_info.lines().find(|line| line.starts_with("model name")).unwrap_or_default();
        let identity = format!("{} {} {cpu_model}", gethostname::gethostname().display(), std::env::consts::ARCH);
        format!("{:08x}", mur3::murmurhash3_x86_32(identity.as_bytes(), 0))
    });
    &MACHINE_ID
}
