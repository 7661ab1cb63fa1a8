//! Parallel initialisation of output buffers.

use std::mem::MaybeUninit;

use veronnx_onnx_ir::Element;

use crate::context::CpuContext;
use crate::threads::{Partition, ThreadPool, Workload};

/// The estimated time per element of a memory-bound loop.
pub(crate) const PASS_NANOSECONDS: f64 = 0.15;

/// The target chunk size, chosen so that several passes over a chunk hit the cache.
const CHUNK_BYTES: usize = 8 << 10;

/// An output is filled in a single call if neither its length nor its cost in nanoseconds exceeds this limit.
const SINGLE_CHUNK_LIMIT: usize = 8 << 10;

/// A callback that writes every element of a chunk. The first argument is the chunk's offset in the output.
pub(crate) type FillFn<'a, T> = &'a (dyn Fn(usize, &mut [T]) + Sync);

impl CpuContext {
    /// Returns `len` elements that `fill` writes in parallel, at an estimated cost of `nanoseconds` per element.
    /// The length of each chunk is a multiple of `granularity`.
    pub(crate) fn fill_parallel<T: Element>(
        &self,
        len: usize,
        granularity: usize,
        nanoseconds: f64,
        fill: FillFn<'_, T>,
    ) -> Vec<T> {
        if len <= SINGLE_CHUNK_LIMIT && len as f64 * nanoseconds <= SINGLE_CHUNK_LIMIT as f64 {
            let mut values = vec![T::default(); len];
            if len > 0 {
                fill(0, &mut values);
            }
            return values;
        }

        let workload = Workload {
            nanoseconds_per_row: nanoseconds * granularity as f64,
            max_rows: CHUNK_BYTES / size_of::<T>() / granularity,
        };
        let partition = self.threads.partition_items(len.div_ceil(granularity), workload);
        let schedule =
            ChunkSchedule { threads: &self.threads, partition, chunk_len: partition.chunk_rows * granularity };
        match self.buffers.take_pooled(len) {
            Some(mut values) => {
                schedule.fill_chunks(&mut values, fill);
                values
            }
            None => schedule.allocate_and_fill(len, fill),
        }
    }

    /// Copies `values` and applies `update` to the copy in parallel, with the chunks of [`fill_parallel`](Self::filled).
    pub(crate) fn map_parallel<T: Element>(
        &self,
        values: &[T],
        granularity: usize,
        nanoseconds: f64,
        update: FillFn<'_, T>,
    ) -> Vec<T> {
        self.fill_parallel(values.len(), granularity, nanoseconds, &|offset, chunk| {
            chunk.clone_from_slice(&values[offset..][..chunk.len()]);
            update(offset, chunk);
        })
    }
}

/// The assignment of an output's chunks to threads.
struct ChunkSchedule<'a> {
    threads: &'a ThreadPool,
    partition: Partition,
    chunk_len: usize,
}

impl ChunkSchedule<'_> {
    /// Calls `fill` on every chunk. Each thread gets a contiguous span, whose inputs are likely still in its cache.
    fn fill_chunks<T: Send>(&self, values: &mut [T], fill: FillFn<'_, T>) {
        let span_len = self.chunk_len * values.len().div_ceil(self.chunk_len).div_ceil(self.partition.thread_count);
        let spans = (0..).step_by(span_len).zip(values.chunks_mut(span_len));
        self.threads.for_each(self.partition, spans, |(span_offset, span)| {
            for (offset, chunk) in (span_offset..).step_by(self.chunk_len).zip(span.chunks_mut(self.chunk_len)) {
                fill(offset, chunk);
            }
        });
    }

    #[expect(unsafe_code, reason = "initializing each chunk just before it is filled saves a pass over memory")]
    fn allocate_and_fill<T: Element>(&self, len: usize, fill: FillFn<'_, T>) -> Vec<T> {
        let mut values = Vec::with_capacity(len);
        self.fill_chunks(&mut values.spare_capacity_mut()[..len], &|offset, chunk| {
            chunk.fill_with(|| MaybeUninit::new(T::default()));
            // SAFETY: `fill_with` has initialized every element of the chunk.
            fill(offset, unsafe { chunk.assume_init_mut() });
        });
        // SAFETY: `fill_chunks` either visits every chunk or propagates a panic.
        unsafe { values.set_len(len) };
        values
    }
}
