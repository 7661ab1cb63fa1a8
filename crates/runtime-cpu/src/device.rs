//! The CPU implementation of the runtime's device traits.

use std::ops::Range;
use std::sync::Arc;

use veronnx_onnx_ir::ops::Facts;
use veronnx_onnx_ir::{Operator, Result, TypedModel, Value};
use veronnx_runtime::{Device, Engine, Host};

use crate::context::{CpuContext, CpuOptions, KernelResult};
use crate::fused;
use crate::registry::KERNELS;
use crate::threads::Workload;

/// The CPU device. Clones share the thread pool and the buffer pool.
#[derive(Clone)]
pub struct Cpu {
    context: CpuContext,
}

impl Cpu {
    /// Creates a device configured by `options`. No thread is spawned until a run needs one.
    pub fn new(options: CpuOptions) -> Result<Self> {
        Ok(Self { context: CpuContext::new(options)? })
    }

    /// Converts the device into the `cpu` backend, or into `cpu-plain` if it uses the reference implementations.
    pub fn backend(self) -> Engine {
        let thread_summary = match self.context.threads.thread_count() {
            1 => "1 thread".to_owned(),
            thread_count => format!("{thread_count} threads"),
        };
        if self.context.is_reference {
            Engine::new("cpu-plain", format!("no fast paths, {thread_summary}"), Arc::new(self))
        } else {
            Engine::new("cpu", format!("{}, {thread_summary}", self.context.simd), Arc::new(self))
        }
    }
}

impl Device<Value> for Cpu {
    fn build_kernel(&self, operator: &Arc<dyn Operator>, inputs: Facts<'_>) -> KernelResult {
        KERNELS.build(&self.context, operator, inputs)
    }
}

impl Host for Cpu {
    fn is_reference(&self) -> bool {
        self.context.is_reference
    }

    fn fuse(&self, model: &mut TypedModel) {
        fused::apply_fusions(self, model);
    }

    fn recycle(&self, value: Value) {
        if let Value::Tensor(tensor) = value {
            self.context.buffers.recycle(tensor);
        }
    }

    fn for_each_row_range(
        &self,
        row_count: usize,
        nanoseconds: f64,
        max_rows: usize,
        work: &(dyn Fn(Range<usize>) + Sync),
    ) {
        let threads = &self.context.threads;
        let partition = threads.partition_rows(row_count, Workload { nanoseconds_per_row: nanoseconds, max_rows });
        let ranges = (0..row_count)
            .step_by(partition.chunk_rows)
            .map(|start| start..row_count.min(start + partition.chunk_rows));
        threads.for_each(partition, ranges, work);
    }
}
