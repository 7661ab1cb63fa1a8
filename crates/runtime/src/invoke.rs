//! Invokes kernels. Every invocation goes through this module, after the operator's shape inference.

use std::sync::Arc;

use veronnx_onnx_ir::ops::Facts;
use veronnx_onnx_ir::{ElementType, Fact, Operator, Result, Shape, Tensor, Value, check_allocation};

use crate::device::{Device, Kernel, KernelContext, Outputs};
use crate::run_options::RunControl;
use crate::shape_cache::{Inputs, ShapeCache};

/// Checks the inferred output shapes against the size limit, then runs `kernel`.
///
/// If every output is empty, `make_empty` creates the outputs instead, so that no kernel has to handle that case.
pub(crate) fn invoke_kernel<V>(
    kernel: &dyn Kernel<V>,
    context: &KernelContext<'_, V>,
    make_empty: fn(ElementType, Shape) -> Result<V>,
) -> Result<Outputs<V>> {
    let mut empty_outputs = Outputs::new();
    for output in context.outputs {
        if let Fact::Tensor(tensor) = output
            && let Some(shape) = tensor.shape()
            && check_allocation(tensor.element_type, &shape)? == 0
        {
            empty_outputs.push(make_empty(tensor.element_type, shape)?);
        }
    }
    if empty_outputs.len() == context.outputs.len() { Ok(empty_outputs) } else { kernel.run(context) }
}

/// Infers the output shapes, or reads them from `shape_cache`, and then runs `kernel`.
pub(crate) fn invoke_on_host(
    operator: &dyn Operator,
    kernel: &dyn Kernel<Value>,
    inputs: &[Option<&Value>],
    shape_cache: &mut Option<ShapeCache>,
    control: &RunControl<'_>,
) -> Result<Outputs<Value>> {
    if !shape_cache.as_ref().is_some_and(|cache| cache.matches(inputs)) {
        *shape_cache = ShapeCache::new(operator, inputs)?;
    }

    let make_empty = |element_type, shape: Shape| Tensor::zeros(element_type, &shape).map(Value::from);
    if let Some(cache) = shape_cache {
        let context = KernelContext { inputs, facts: Facts(&cache.inputs), outputs: &cache.outputs, control };
        return invoke_kernel(kernel, &context, make_empty);
    }

    let facts: Inputs<_> = inputs.iter().map(|input| input.map(Fact::from_value)).collect();
    let context = KernelContext { inputs, facts: Facts(&facts), outputs: &operator.infer(Facts(&facts))?, control };
    invoke_kernel(kernel, &context, make_empty)
}

/// Builds the kernel of `operator` and runs it once on `inputs`, at load time.
pub fn evaluate(
    host: &dyn Device<Value>,
    operator: &Arc<dyn Operator>,
    inputs: &[Option<Value>],
) -> Result<Vec<Value>> {
    let facts: Vec<_> = inputs.iter().map(|input| input.as_ref().map(Fact::from_value)).collect();
    operator.infer(Facts(&facts))?;

    let kernel = host.build_kernel(operator, Facts(&facts))?;
    let inputs: Vec<_> = inputs.iter().map(Option::as_ref).collect();
    invoke_on_host(&**operator, &*kernel, &inputs, &mut None, &RunControl::default()).map(Outputs::into_vec)
}
