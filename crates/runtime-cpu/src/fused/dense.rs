//! Fuses a dense layer: a product with constant weights, then a bias and an activation while a block is in cache.

use std::sync::Arc;

use veronnx_onnx_ir::ops::{Arithmetic, BatchAxes, Facts, Gemm, MatMul, OperatorKind, OutputFacts, Unary};
use veronnx_onnx_ir::{ElementType, Node, Operator, Result, Tensor, TensorFact, ValueId, with_type};
use veronnx_runtime::passes::{Fusion, PatternContext, get_operator};
use veronnx_runtime::{make_kernel, single_output};

use crate::context::{CpuContext, KernelContext, KernelResult};
use crate::ops::matrix::pack_operand;
use crate::ops::unary::apply_optional_unary;
use crate::real::Real;
use crate::strides::broadcast_to;

const OP_TYPE: &str = "Dense";

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Dense {
    /// A non-empty matrix.
    pub weights: Tensor,
    /// Whether the input is multiplied by the transpose of `weights`.
    pub is_transposed: bool,
    /// One bias for each column of the product.
    pub bias: Tensor,
    pub activation: Option<Unary>,
}

impl Operator for Dense {
    fn kind(&self) -> OperatorKind {
        OperatorKind::Other
    }

    fn is_batch_separable(&self, _: Facts<'_>, _: BatchAxes<'_>) -> bool {
        true
    }

    fn infer(&self, inputs: Facts<'_>) -> Result<OutputFacts> {
        let column_count = self.bias.len();
        let weights_shape = [self.weights.len() / column_count, column_count];
        let weights = TensorFact::from_shape(self.weights.element_type(), &weights_shape);
        MatMul.infer(Facts(&[Some(inputs.get(0)?.clone()), Some(weights.into())]))
    }
}

/// Builds the layer for `product_node`, a MatMul or Gemm, if its weights and `bias` are suitable constants.
fn build_layer(
    context: &PatternContext<'_>,
    product_node: &Node,
    is_transposed: bool,
    bias: Option<ValueId>,
) -> Option<Dense> {
    let (Some(weights), Some(bias)) = (context.get_constant(product_node.inputs[1]), context.get_constant(bias)) else {
        return context.reject(product_node, "the weights and the bias are not both constant");
    };
    if !matches!(weights.element_type(), ElementType::F32 | ElementType::F64) {
        return context
            .reject(product_node, format_args!("the element type {} is not supported", weights.element_type()));
    }

    let &[height @ (1..), width @ (1..)] = weights.shape() else { return None };
    let column_count = if is_transposed { height } else { width };
    let input_rank = context.get_tensor_fact(product_node.inputs[0])?.rank().unwrap_or(1);
    let is_row_bias = matches!(bias.shape(), [] | [_] | [1, _]) && [1, column_count].contains(&bias.len());
    if !is_row_bias || input_rank < bias.rank().max(1) {
        let reason = format_args!("a bias of shape {:?} is not one row of the product", bias.shape());
        return context.reject(product_node, reason);
    }

    let bias = broadcast_to(bias, &[1, column_count]).ok()?;
    Some(Dense { weights: weights.clone(), is_transposed, bias, activation: None })
}

/// Matches a Gemm with constant weights and bias, or a constant added to a MatMul with constant weights.
pub(super) fn match_bias(context: &PatternContext<'_>, node: &Node) -> Option<Fusion> {
    if let Some(gemm) = get_operator::<Gemm>(node) {
        if gemm.alpha != 1.0 || gemm.beta != 1.0 || gemm.transpose_a {
            return context.reject(node, "alpha or beta is not 1, or transA is set");
        }
        let layer = build_layer(context, node, gemm.transpose_b, *node.inputs.get(2)?)?;
        return Some(Fusion::new(OP_TYPE, layer, &node.inputs[..1], &[]));
    }

    get_operator::<Arithmetic>(node).filter(|operator| **operator == Arithmetic::Add)?;
    let &[first, second] = &node.inputs[..] else { return None };
    let (product, bias) = if context.get_constant(first).is_some() { (second, first) } else { (first, second) };
    let (_, mat_mul_node) = context.get_single_use_operator::<MatMul>(product)?;
    let layer = build_layer(context, mat_mul_node, false, bias)?;
    Some(Fusion::new(OP_TYPE, layer, &mat_mul_node.inputs[..1], &[mat_mul_node]))
}

/// Matches a unary function of a [`Dense`] that has no activation yet.
pub(super) fn match_activation(context: &PatternContext<'_>, node: &Node) -> Option<Fusion> {
    let activation = Some(*get_operator::<Unary>(node)?);
    let (layer, layer_node) =
        context.get_single_use_operator::<Dense>(node.inputs[0]).filter(|(layer, _)| layer.activation.is_none())?;
    Some(Fusion::new(OP_TYPE, Dense { activation, ..(*layer).clone() }, &layer_node.inputs, &[layer_node]))
}

pub(crate) fn build_dense_kernel(cpu: &CpuContext, layer: Arc<Dense>, _: Facts<'_>) -> KernelResult {
    with_type!(layer.weights.element_type(), [F32, F64], T => build_typed_kernel::<T>(cpu.clone(), &layer))
}

fn build_typed_kernel<T: Real>(cpu: CpuContext, layer: &Dense) -> KernelResult {
    let panels = pack_operand::<T>(&layer.weights, layer.is_transposed, layer.bias.values()?)?;
    let activation = layer.activation;

    Ok(make_kernel(move |context: &KernelContext<'_>| {
        let epilogue = |block: &mut [T]| apply_optional_unary(cpu.level(), activation, block);
        let values = panels.compute_product(&cpu, context.control, context.tensor(0)?.values()?, &epilogue)?;
        single_output(context.make_output(values)?)
    }))
}
