//! Splits a batch into chunks of rows, so that the whole graph runs on each chunk.
//!
//! On the host, intermediate values then stay in cache and every node runs on all threads. On an accelerator, they
//! stay within the device's size limits.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Mutex, PoisonError};
use std::time::Instant;

use veronnx_onnx_ir::ops::ml::{TreeEnsemble, ZipMap};
use veronnx_onnx_ir::{Result, TypedModel, Value, ValueId};

use crate::batch_axis::BatchAnalysis;
use crate::device::Host;
use crate::forest::FusedForest;

/// The maximum element count of the widest value in a chunk on the host.
const MAX_HOST_ELEMENTS: usize = 32 << 10;
/// The same limit for a graph with a tree ensemble, whose kernel is faster on more rows and splits them itself.
const MAX_HOST_ELEMENTS_WITH_TREES: usize = 256 << 10;
const MAX_HOST_ROWS: usize = 4096;

/// The maximum element count of the widest value in a chunk on an accelerator.
const MAX_DEVICE_ELEMENTS: usize = 64 << 20;
/// The maximum element count of a value that is transferred to or from an accelerator.
const MAX_TRANSFER_ELEMENTS: usize = 4 << 20;

/// The cost estimate that applies until a run has been timed.
const INITIAL_PICOSECONDS_PER_ELEMENT: u64 = 200;

/// Splits the batches of a batch-separable graph.
pub(crate) struct BatchSplitter {
    max_chunk_rows: usize,
    /// For each output, the axis along which its chunks are concatenated.
    output_axes: Vec<usize>,
    /// The time per row measured in the latest run, which determines the thread count of the next run.
    picoseconds_per_row: AtomicU64,
}

/// The maximum number of elements per row among the values of a graph.
struct RowWidths {
    node_output: usize,
    graph_input_or_output: usize,
}

impl BatchSplitter {
    /// Returns `None` if the graph is not batch-separable, or has too few nodes to benefit.
    pub fn for_host(model: &TypedModel, analysis: &BatchAnalysis) -> Option<Self> {
        let nodes = &model.graph.nodes;
        if nodes.iter().filter(|node| !node.is::<ZipMap>()).count() < 2 {
            return None;
        }

        let has_trees = nodes.iter().any(|node| node.is::<TreeEnsemble>() || node.is::<FusedForest>());
        Self::new(model, analysis, |widths| {
            if has_trees {
                // Tree engines evaluate blocks of rows whose sizes are powers of two.
                1 << (MAX_HOST_ELEMENTS_WITH_TREES / widths.node_output).clamp(2, MAX_HOST_ROWS).ilog2()
            } else {
                (MAX_HOST_ELEMENTS / widths.node_output).clamp(2, MAX_HOST_ROWS)
            }
        })
    }

    /// Returns `None` if the graph is not batch-separable.
    /// No value of a chunk exceeds `max_elements`, unless a single row does.
    pub fn for_accelerator(model: &TypedModel, analysis: &BatchAnalysis, max_elements: usize) -> Option<Self> {
        Self::new(model, analysis, |widths| {
            let memory_row_limit = max_elements.min(MAX_DEVICE_ELEMENTS) / widths.node_output;
            let transfer_row_limit = MAX_TRANSFER_ELEMENTS / widths.graph_input_or_output;
            memory_row_limit.min(transfer_row_limit).max(1)
        })
    }

    fn new(model: &TypedModel, analysis: &BatchAnalysis, choose_max_rows: impl Fn(RowWidths) -> usize) -> Option<Self> {
        let graph = &model.graph;
        if graph.inputs.iter().any(|&id| analysis.layout(id).is_none()) {
            return None;
        }
        let output_axes = graph.outputs.iter().map(|&id| Some(analysis.layout(id)?.axis)).collect::<Option<_>>()?;

        let get_width = |&id: &ValueId| Some(analysis.layout(id)?.elements_per_row());
        let node_outputs = graph.nodes.iter().flat_map(|node| node.outputs.iter().flatten());
        let node_widths: Vec<_> = node_outputs.filter_map(get_width).collect();
        let widths = RowWidths {
            node_output: *node_widths.iter().max()?,
            graph_input_or_output: graph.inputs.iter().chain(&graph.outputs).filter_map(get_width).max()?,
        };
        let total_width = node_widths.iter().fold(0u64, |sum, &width| sum.saturating_add(width as u64));

        Some(Self {
            max_chunk_rows: choose_max_rows(widths),
            output_axes,
            picoseconds_per_row: total_width.saturating_mul(INITIAL_PICOSECONDS_PER_ELEMENT).into(),
        })
    }

    /// Returns the row count of `inputs` if all of them have that count, and it exceeds the size of a chunk.
    pub fn get_splittable_row_count(&self, inputs: &[Value]) -> Option<usize> {
        let get_row_count = |input: &Value| input.tensor().ok()?.shape().first().copied();
        get_row_count(inputs.first()?).filter(|&row_count| {
            row_count > self.max_chunk_rows && inputs.iter().all(|input| get_row_count(input) == Some(row_count))
        })
    }

    /// Returns the inputs of each chunk, in order.
    pub fn split_inputs<'a>(
        &self,
        inputs: &'a [Value],
        row_count: usize,
    ) -> impl Iterator<Item = Result<Vec<Value>>> + use<'a> {
        let chunk_count = row_count.div_ceil(self.max_chunk_rows);
        let rows_per_chunk = row_count.div_ceil(chunk_count);
        (0..row_count)
            .step_by(rows_per_chunk)
            .map(move |start| slice_rows(inputs, start..row_count.min(start + rows_per_chunk)))
    }

    /// Calls `run` on each chunk of `inputs` on the threads of `host`, and concatenates the outputs.
    pub fn run_in_parallel(
        &self,
        host: &dyn Host,
        inputs: &[Value],
        row_count: usize,
        run: &(dyn Fn(&[Value]) -> Result<Vec<Value>> + Sync),
    ) -> Result<Vec<Value>> {
        let results = Mutex::new(Vec::new());
        let has_failed = AtomicBool::new(false);
        let nanoseconds_per_row = self.picoseconds_per_row.load(Ordering::Relaxed) as f64 / 1e3;

        host.for_each_row_range(row_count, nanoseconds_per_row, self.max_chunk_rows, &|rows| {
            if has_failed.load(Ordering::Relaxed) {
                return;
            }

            let start_time = Instant::now();
            let outputs = slice_rows(inputs, rows.clone()).and_then(|inputs| run(&inputs));
            has_failed.fetch_or(outputs.is_err(), Ordering::Relaxed);
            if rows.start == 0 {
                let picoseconds = start_time.elapsed().as_nanos() as u64 * 1000;
                self.picoseconds_per_row.store(picoseconds / rows.len() as u64, Ordering::Relaxed);
            }
            results.lock().unwrap_or_else(PoisonError::into_inner).push((rows.start, outputs));
        });

        let mut results = results.into_inner().unwrap_or_else(PoisonError::into_inner);
        results.sort_unstable_by_key(|(first_row, _)| *first_row);
        let chunk_outputs = results.into_iter().map(|(_, outputs)| outputs).collect::<Result<Vec<_>>>()?;
        self.concat_outputs(&chunk_outputs)
    }

    /// Concatenates `chunk_outputs` into the outputs of the whole batch.
    pub fn concat_outputs(&self, chunk_outputs: &[Vec<Value>]) -> Result<Vec<Value>> {
        let concat_output = |(output_index, &axis): (usize, &usize)| {
            let chunks: Vec<_> = chunk_outputs.iter().map(|outputs| &outputs[output_index]).collect();
            Value::concat(&chunks, axis)
        };
        self.output_axes.iter().enumerate().map(concat_output).collect()
    }
}

fn slice_rows(inputs: &[Value], rows: Range<usize>) -> Result<Vec<Value>> {
    inputs.iter().map(|input| Ok(input.tensor()?.slice_rows(rows.clone())?.into())).collect()
}
