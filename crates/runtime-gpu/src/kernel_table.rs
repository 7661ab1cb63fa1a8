//! The table in which kernels are registered, each with its type constraints.

use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::sync::Arc;

use veronnx_onnx_ir::ops::Facts;
use veronnx_onnx_ir::{ElementType, Error, Fact, Operator, Result};
use veronnx_runtime::{DeviceTensor, Registry};

use crate::context::{Context, Gpu, GpuKernel};

/// How the kernel of operator `O` handles a first input of 32-bit or 64-bit integers, which float32 cannot represent.
/// Every registration must state this.
pub(crate) enum IntegerSupport<O> {
    /// The kernel keeps integers in their own type, or converts them only where the operator specifies it.
    Exact,
    /// The kernel computes in float32 and the node stays on the GPU, so integers above 2²⁴ are rounded.
    Approximate,
    /// The operator does not accept such an input, or the kernel's factory rejects it.
    NotApplicable,
    /// A node falls back to the host if the predicate holds for its operator and input type, because the kernel would
    /// compute in float32 or accumulate in too few bits.
    InexactIf(fn(&O, ElementType) -> bool),
}

/// Builds a kernel at load time, or rejects the node with an `Unsupported` error.
type KernelFactory<O> = fn(&Gpu, Arc<O>, Facts<'_>) -> Result<GpuKernel>;

type InexactPredicate = Box<dyn Fn(&dyn Operator, ElementType) -> bool + Send + Sync>;

#[derive(Default)]
struct TypeConstraints {
    /// The predicate of [`IntegerSupport::InexactIf`].
    is_inexact: Option<InexactPredicate>,
    allows_any_output_type: bool,
}

/// The GPU's kernels and their type constraints, by operator type.
#[derive(Default)]
pub(crate) struct KernelTable {
    kernels: Registry<Gpu, DeviceTensor>,
    constraints: HashMap<TypeId, TypeConstraints>,
}

impl KernelTable {
    /// Registers a kernel with one output and no load-time state.
    pub fn register<O: Operator>(
        mut self,
        integer_support: IntegerSupport<O>,
        run: fn(&Gpu, &O, &Context<'_>) -> Result<DeviceTensor>,
    ) -> Self {
        self.kernels = self.kernels.register(run);
        self.with_integer_support(integer_support)
    }

    /// Registers a kernel with any number of outputs and no load-time state.
    pub fn register_multi_output<O: Operator>(
        mut self,
        integer_support: IntegerSupport<O>,
        run: fn(&Gpu, &O, &Context<'_>) -> Result<Vec<DeviceTensor>>,
    ) -> Self {
        self.kernels = self.kernels.register_multi_output(run);
        self.with_integer_support(integer_support)
    }

    /// Registers a kernel that `factory` builds at load time.
    pub fn register_factory<O: Operator>(
        mut self,
        integer_support: IntegerSupport<O>,
        factory: KernelFactory<O>,
    ) -> Self {
        self.kernels = self.kernels.register_factory(factory);
        self.with_integer_support(integer_support)
    }

    /// Registers a classifier or regressor. Its output types are not checked: the scores are floats, and labels of
    /// any type can be stored as indices.
    pub fn register_predictor<O: Operator>(
        mut self,
        integer_support: IntegerSupport<O>,
        factory: KernelFactory<O>,
    ) -> Self {
        self.constraints.entry(TypeId::of::<O>()).or_default().allows_any_output_type = true;
        self.register_factory(integer_support, factory)
    }

    fn with_integer_support<O: Operator>(mut self, integer_support: IntegerSupport<O>) -> Self {
        if let IntegerSupport::InexactIf(predicate) = integer_support {
            let is_inexact: InexactPredicate = Box::new(move |operator, element_type| {
                operator.downcast_ref().is_some_and(|operator| predicate(operator, element_type))
            });
            self.constraints.entry(TypeId::of::<O>()).or_default().is_inexact = Some(is_inexact);
        }
        self
    }

    /// Builds the kernel of `operator`. An `Unsupported` error contains the reason why the node falls back.
    pub fn build_kernel(&self, gpu: &Gpu, operator: &Arc<dyn Operator>, inputs: Facts<'_>) -> Result<GpuKernel> {
        let default_constraints = TypeConstraints::default();
        let constraints = self.constraints.get(&Any::type_id(operator.as_any())).unwrap_or(&default_constraints);
        constraints.check_value_types(gpu, &**operator, inputs)?;
        constraints.check_integer_precision(&**operator, inputs)?;
        self.kernels.build(gpu, operator, inputs)
    }
}

impl TypeConstraints {
    /// Rejects a node with a data input or an output that `gpu` cannot store.
    fn check_value_types(&self, gpu: &Gpu, operator: &dyn Operator, inputs: Facts<'_>) -> Result<()> {
        let outputs = operator.infer(inputs)?;
        let checked_outputs = if self.allows_any_output_type { &[] } else { &outputs[..] };
        for fact in inputs.0.iter().take(operator.data_input_count()).flatten().chain(checked_outputs) {
            let Fact::Tensor(tensor) = fact else {
                return Err(Error::unsupported(format_args!("the GPU does not support type {}", fact.to_type_only())));
            };
            gpu.check_type(tensor.element_type)?;
        }
        Ok(())
    }

    fn check_integer_precision(&self, operator: &dyn Operator, inputs: Facts<'_>) -> Result<()> {
        let (Some(is_inexact), Ok(input)) = (&self.is_inexact, inputs.tensor(0)) else { return Ok(()) };
        let element_type = input.element_type;
        if element_type.is_integer() && element_type.bit_width() >= 32 && is_inexact(operator, element_type) {
            return Err(Error::unsupported(format_args!(
                "{element_type} input is not supported on the GPU: \
                 the kernel computes in 32 bits and would lose integer precision"
            )));
        }
        Ok(())
    }
}
