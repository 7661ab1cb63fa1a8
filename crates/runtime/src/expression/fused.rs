//! The operator that applies an expression to each element of a tensor.

use veronnx_onnx_ir::ops::{BatchAxes, Facts, OperatorKind, OutputFacts, single_output};
use veronnx_onnx_ir::{ElementType, Operator, Result};

use super::ir::ScalarFunction;

/// Applies a function to each element of one float32 tensor.
///
/// [`fuse_elementwise`](crate::passes::fuse_elementwise) creates this operator.
#[derive(Clone, Debug, PartialEq)]
pub struct FusedElementwise {
    function: ScalarFunction,
}

impl FusedElementwise {
    pub(crate) fn new(function: ScalarFunction) -> Self {
        Self { function }
    }

    /// The function. It has one input and no `Opcode::Select`, and each operation's value is used once.
    pub fn function(&self) -> &ScalarFunction {
        &self.function
    }
}

impl Operator for FusedElementwise {
    fn kind(&self) -> OperatorKind {
        OperatorKind::Elementwise
    }

    fn is_batch_separable(&self, _: Facts<'_>, _: BatchAxes<'_>) -> bool {
        true
    }

    fn infer(&self, inputs: Facts<'_>) -> Result<OutputFacts> {
        single_output(inputs.tensor(0)?.with_element_type(ElementType::F32))
    }
}
