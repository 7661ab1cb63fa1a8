//! The traits for running single nodes.

use std::any::Any;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;
use veronnx_onnx_ir::ops::Facts;
use veronnx_onnx_ir::{Element, ElementType, Error, Fact, Operator, Result, Shape, Tensor, TypedModel, Value};

use crate::run_options::RunControl;

/// The outputs of one node.
pub type Outputs<V> = SmallVec<[V; 2]>;

/// Wraps `output` as the result of a kernel with one output.
pub fn single_output<V>(output: impl Into<V>) -> Result<Outputs<V>> {
    let mut outputs = Outputs::new();
    outputs.push(output.into());
    Ok(outputs)
}

/// A device that executes nodes on values of type `V`.
pub trait Device<V>: Send + Sync {
    /// Builds the kernel of `operator` from the load-time facts of its `inputs`.
    ///
    /// An error of kind `Unsupported` means that this device cannot run the node, and states the reason.
    fn build_kernel(&self, operator: &Arc<dyn Operator>, inputs: Facts<'_>) -> Result<BoxedKernel<V>>;
}

/// The device that computes in host memory. It supports every node.
pub trait Host: Device<Value> {
    /// Whether this is the reference implementation, for which no nodes are fused and no batch is split.
    fn is_reference(&self) -> bool;

    /// Applies the fusions whose operators only this device implements.
    fn fuse(&self, model: &mut TypedModel);

    /// Receives a value that a run no longer needs, so that its memory can be reused.
    fn recycle(&self, _value: Value) {}

    /// Calls `task` on ranges of about `max_rows` rows that cover `0..row_count`.
    /// The cost estimate `nanoseconds_per_row` determines the number of threads.
    fn for_each_row_range(
        &self,
        row_count: usize,
        nanoseconds_per_row: f64,
        max_rows: usize,
        task: &(dyn Fn(Range<usize>) + Sync),
    );
}

/// The executable form of one node.
pub trait Kernel<V>: Send + Sync {
    /// Computes every output of the operator.
    ///
    /// Shape inference has accepted the inputs, and at least one output is non-empty or has an
    /// unknown size: the executor creates empty outputs without calling the kernel.
    fn run(&self, context: &KernelContext<'_, V>) -> Result<Outputs<V>>;
}

/// A kernel of any type.
pub type BoxedKernel<V> = Box<dyn Kernel<V>>;

/// Creates a kernel that calls `run`.
pub fn make_kernel<V>(
    run: impl Fn(&KernelContext<'_, V>) -> Result<Outputs<V>> + Send + Sync + 'static,
) -> BoxedKernel<V> {
    struct ClosureKernel<F>(F);

    impl<V, F: Fn(&KernelContext<'_, V>) -> Result<Outputs<V>> + Send + Sync> Kernel<V> for ClosureKernel<F> {
        fn run(&self, context: &KernelContext<'_, V>) -> Result<Outputs<V>> {
            self.0(context)
        }
    }

    Box::new(ClosureKernel(run))
}

/// The arguments of one invocation of a kernel.
pub struct KernelContext<'a, V> {
    /// The inputs. An accelerator receives only the data inputs.
    pub inputs: &'a [Option<&'a V>],
    /// The actual types and shapes of all inputs.
    pub facts: Facts<'a>,
    /// The inferred types and shapes of the outputs.
    pub outputs: &'a [Fact],
    /// Cancellation and the timeout. A kernel that can run for a long time checks it between chunks of rows.
    pub control: &'a RunControl<'a>,
}

impl<'a, V> KernelContext<'a, V> {
    /// The input at `index`, if it is present.
    pub fn optional_input(&self, index: usize) -> Option<&'a V> {
        self.inputs.get(index).copied().flatten()
    }

    /// The input at `index`.
    pub fn input(&self, index: usize) -> Result<&'a V> {
        self.optional_input(index).ok_or_else(|| Error::invalid(format_args!("input {index} is required")))
    }

    /// The element type of the output at `index`.
    pub fn output_type(&self, index: usize) -> Result<ElementType> {
        Ok(self.outputs[index].tensor()?.element_type)
    }

    /// The shape of the output at `index`, for operators whose shape inference always determines it.
    pub fn output_shape(&self, index: usize) -> Result<Shape> {
        let shape = self.outputs.get(index).and_then(|fact| fact.tensor().ok()?.shape());
        shape.ok_or_else(|| Error::backend(format_args!("the shape of output {index} is not known")))
    }
}

impl<'a> KernelContext<'a, Value> {
    /// The input at `index`, which must be a tensor.
    pub fn tensor(&self, index: usize) -> Result<&'a Tensor> {
        self.input(index)?.tensor()
    }

    /// The input at `index`, which must be a tensor if it is present.
    pub fn optional_tensor(&self, index: usize) -> Result<Option<&'a Tensor>> {
        self.optional_input(index).map(Value::tensor).transpose()
    }

    /// The inputs that are present, all of which must be tensors.
    pub fn tensors(&self) -> impl Iterator<Item = Result<&'a Tensor>> + use<'a> {
        self.inputs.iter().flatten().map(|value| value.tensor())
    }

    /// Creates a tensor of `values` with the shape of the first output.
    pub fn make_output<T: Element>(&self, values: Vec<T>) -> Result<Tensor> {
        Tensor::new(&self.output_shape(0)?, values)
    }
}

/// A tensor in an accelerator's memory.
#[derive(Clone)]
pub struct DeviceTensor {
    /// The element type.
    pub element: ElementType,
    /// The shape.
    pub shape: Shape,
    /// The device-specific storage. It is `None` for an empty tensor.
    pub buffer: Option<Arc<dyn Any + Send + Sync>>,
}

/// A device whose memory is separate from the host's.
pub trait Accelerator: Device<DeviceTensor> {
    /// Copies `tensor` to the device.
    fn upload(&self, tensor: &Tensor) -> Result<DeviceTensor>;

    /// Copies `tensors` to the host, after the kernels that compute them have finished.
    fn download(&self, tensors: &[&DeviceTensor]) -> Result<Vec<Tensor>>;

    /// Submits the queued kernels without waiting for them.
    fn submit(&self) -> Result<()>;

    /// Waits until all kernels have finished.
    fn wait(&self) -> Result<()>;

    /// Measures, by the device's clock, the kernels that `launch` launches.
    fn measure_time(&self, launch: &mut dyn FnMut() -> Result<()>) -> Result<Duration>;

    /// Returns the time that this thread has spent compiling kernels since the previous call.
    fn take_compile_time(&self) -> Duration;

    /// The maximum element count of a tensor that is stored in a single buffer.
    fn max_elements(&self) -> usize;
}
