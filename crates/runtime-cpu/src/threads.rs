//! A thread pool that partitions rows among its threads.

use std::cell::Cell;
use std::num::NonZeroUsize;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock, PoisonError, RwLock};
use std::time::{Duration, Instant};

use rayon::{ThreadPoolBuilder, Yield};
use veronnx_onnx_ir::Result;
use veronnx_runtime::RunControl;

/// The minimum work per thread that amortises waking a sleeping worker.
const NANOSECONDS_PER_SLEEPING_THREAD: f64 = 60_000.0;

/// The minimum work per thread that amortises handing a chunk to a spinning worker.
const NANOSECONDS_PER_SPINNING_THREAD: f64 = 5_000.0;

/// How long an idle worker spins before it sleeps. The next node usually starts sooner than a wake-up completes.
const SPIN_DURATION: Duration = Duration::from_micros(200);

/// The number of workers in this process that are in `spin_wait`.
static SPINNING_WORKER_COUNT: AtomicUsize = AtomicUsize::new(0);

/// Chunk sizes are multiples of this row count, which is the number of byte lanes in the widest vector.
const ROW_MULTIPLE: usize = 64;

thread_local! {
    /// Whether this thread is processing a chunk of a parallel loop. Nested loops then run serially.
    static IS_IN_PARALLEL_SECTION: Cell<bool> = const { Cell::new(false) };
    static IS_SPINNING: Cell<bool> = const { Cell::new(false) };
}

/// The cost estimate from which a batch is partitioned.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Workload {
    /// The estimated time for one row.
    pub nanoseconds_per_row: f64,
    /// The maximum number of rows per chunk, chosen so that a chunk fits in the cache.
    pub max_rows: usize,
}

/// The partition of a batch into chunks.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Partition {
    /// The number of rows in every chunk except the last.
    pub chunk_rows: usize,
    pub thread_count: usize,
}

/// The calling thread plus workers that are spawned on first use and sleep when idle.
pub(crate) struct ThreadPool {
    thread_count: usize,
    workers: RwLock<Option<Workers>>,
}

/// The workers of one process. Threads do not survive `fork`, so a child process spawns new workers.
struct Workers {
    pool: Arc<rayon::ThreadPool>,
    process_id: u32,
}

impl Drop for Workers {
    fn drop(&mut self) {
        // Dropping the pool acquires locks that the parent's threads may have held at the time of the fork.
        if self.process_id != std::process::id() {
            std::mem::forget(Arc::clone(&self.pool));
        }
    }
}

impl ThreadPool {
    pub fn new(thread_count: Option<NonZeroUsize>) -> Self {
        Self { thread_count: veronnx_runtime::resolve_thread_count(thread_count).get(), workers: RwLock::default() }
    }

    pub fn thread_count(&self) -> usize {
        self.thread_count
    }

    /// Partitions `row_count` rows into chunks. Several threads get equal numbers of chunks of equal size.
    pub fn partition_rows(&self, row_count: usize, workload: Workload) -> Partition {
        if row_count <= ROW_MULTIPLE {
            return Partition { chunk_rows: ROW_MULTIPLE, thread_count: 1 };
        }
        let thread_count = self
            .choose_thread_count(row_count as f64 * workload.nanoseconds_per_row)
            .min(row_count.div_ceil(ROW_MULTIPLE));
        if thread_count == 1 && workload.max_rows.is_multiple_of(ROW_MULTIPLE) {
            // One thread has no load to balance, and a full chunk leaves no block of a kernel partly empty.
            return Partition {
                chunk_rows: workload.max_rows.min(row_count.next_multiple_of(ROW_MULTIPLE)),
                thread_count,
            };
        }
        let chunk_count = row_count.div_ceil(workload.max_rows).max(1).next_multiple_of(thread_count);
        Partition { chunk_rows: row_count.div_ceil(chunk_count).max(1).next_multiple_of(ROW_MULTIPLE), thread_count }
    }

    /// Like [`partition_rows`](Self::divide), but does not round the chunk size up to a multiple of the vector width.
    pub fn partition_items(&self, item_count: usize, workload: Workload) -> Partition {
        let thread_count =
            self.choose_thread_count(item_count as f64 * workload.nanoseconds_per_row).min(item_count.max(1));
        let chunk_count = item_count.div_ceil(workload.max_rows.max(1)).max(1).next_multiple_of(thread_count);
        Partition { chunk_rows: item_count.div_ceil(chunk_count).max(1), thread_count }
    }

    /// Returns the number of threads whose overhead is amortised by `nanoseconds` of total work.
    pub fn choose_thread_count(&self, nanoseconds: f64) -> usize {
        if self.thread_count == 1 || nanoseconds < 2.0 * NANOSECONDS_PER_SPINNING_THREAD || IS_IN_PARALLEL_SECTION.get()
        {
            return 1;
        }
        let running_count = 1 + SPINNING_WORKER_COUNT.load(Ordering::Relaxed);
        let count_without_wakeup = ((nanoseconds / NANOSECONDS_PER_SPINNING_THREAD) as usize).min(running_count);
        let count_with_wakeup = (nanoseconds / NANOSECONDS_PER_SLEEPING_THREAD) as usize;
        count_without_wakeup.max(count_with_wakeup).clamp(1, self.thread_count)
    }

    /// Calls `work` on every chunk. The threads take chunks from a shared queue.
    pub fn for_each<T>(&self, partition: Partition, chunks: impl Iterator<Item = T> + Send, work: impl Fn(T) + Sync) {
        if partition.thread_count == 1 {
            return chunks.for_each(work);
        }
        let queue = Mutex::new(chunks);
        let pop_chunk = || queue.lock().unwrap_or_else(PoisonError::into_inner).next();
        self.run_on_threads(partition.thread_count, &|| {
            IS_IN_PARALLEL_SECTION.set(true);
            std::iter::from_fn(pop_chunk).for_each(&work);
            IS_IN_PARALLEL_SECTION.set(false);
        });
    }

    /// Like [`for_each`](Self::for_each), but skips the remaining chunks and fails if `control` cancels the run.
    pub fn try_for_each<T>(
        &self,
        control: &RunControl<'_>,
        partition: Partition,
        mut chunks: impl Iterator<Item = T> + Send,
        work: impl Fn(T) + Sync,
    ) -> Result<()> {
        if partition.thread_count == 1 {
            return chunks.try_for_each(|chunk| control.check().map(|()| work(chunk)));
        }
        let first_error = OnceLock::new();
        self.for_each(partition, chunks.take_while(|_| first_error.get().is_none()), |chunk| match control.check() {
            Ok(()) => work(chunk),
            Err(error) => _ = first_error.set(error),
        });
        first_error.into_inner().map_or(Ok(()), Err)
    }

    /// Returns the workers of this process, spawning them if necessary.
    /// Never blocks on the lock, because its holder may not exist after a fork.
    fn get_or_spawn_workers(&self) -> Option<Arc<rayon::ThreadPool>> {
        let process_id = std::process::id();
        if let Some(workers) = self.workers.try_read().ok()?.as_ref().filter(|workers| workers.process_id == process_id)
        {
            return Some(Arc::clone(&workers.pool));
        }
        let mut workers = self.workers.try_write().ok()?;
        let builder =
            ThreadPoolBuilder::new().num_threads(self.thread_count - 1).thread_name(|index| format!("veronnx-{index}"));
        Some(Arc::clone(&workers.insert(Workers { pool: Arc::new(builder.build().ok()?), process_id }).pool))
    }

    fn run_on_threads(&self, thread_count: usize, work: &(dyn Fn() + Sync)) {
        let Some(workers) = self.get_or_spawn_workers() else { return work() };
        let busy_worker_count = AtomicUsize::new(thread_count - 1);
        workers.in_place_scope(|scope| {
            for _ in 1..thread_count {
                scope.spawn(|_| {
                    work();
                    if !IS_SPINNING.get() {
                        rayon::spawn(spin_wait);
                    }
                    busy_worker_count.fetch_sub(1, Ordering::Relaxed);
                });
            }
            work();
            // Spin briefly: leaving the scope while workers are busy would put this thread to sleep.
            let start = Instant::now();
            while busy_worker_count.load(Ordering::Relaxed) > 0 && start.elapsed() < 10 * SPIN_DURATION {
                std::thread::yield_now();
            }
        });
    }
}

/// Executes the pool's jobs until none has arrived for `SPIN_DURATION`.
fn spin_wait() {
    if IS_SPINNING.replace(true) {
        return;
    }
    SPINNING_WORKER_COUNT.fetch_add(1, Ordering::Relaxed);
    let mut last_job_time = Instant::now();
    while last_job_time.elapsed() < SPIN_DURATION {
        match rayon::yield_now() {
            Some(Yield::Executed) => last_job_time = Instant::now(),
            _ => std::thread::yield_now(),
        }
    }
    SPINNING_WORKER_COUNT.fetch_sub(1, Ordering::Relaxed);
    IS_SPINNING.set(false);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn small_batch_spawns_no_worker() {
        let pool = ThreadPool::new(NonZeroUsize::new(4));
        let visit_rows = |row_count, nanoseconds| {
            let partition =
                pool.partition_rows(row_count, Workload { nanoseconds_per_row: nanoseconds, max_rows: 256 });
            let mut visit_counts = vec![0; row_count];
            pool.for_each(partition, visit_counts.chunks_mut(partition.chunk_rows), |chunk| {
                for visit_count in chunk {
                    *visit_count += 1;
                }
            });
            assert_eq!(visit_counts, vec![1; row_count]);
        };

        visit_rows(1, 1e9);
        visit_rows(1000, 5.0);
        assert!(pool.workers.read().unwrap().is_none());

        visit_rows(1000, 1e4);
        assert!(pool.workers.read().unwrap().is_some());
    }
}
