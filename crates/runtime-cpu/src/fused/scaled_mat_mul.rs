//! Fuses a quantized layer: MatMulInteger, then its scale and bias, applied while a block of the result is in cache.

use std::sync::Arc;

use fearless_simd::dispatch;
use veronnx_onnx_ir::ops::{self, Arithmetic, BatchAxes, Cast, Facts, MatMulInteger, OperatorKind, OutputFacts};
use veronnx_onnx_ir::{ElementType, Error, Node, Operator, Result, Tensor, ValueId};
use veronnx_runtime::passes::{Fusion, PatternContext, get_operator};
use veronnx_runtime::{make_kernel, single_output};

use crate::context::{CpuContext, KernelContext, KernelResult};
use crate::ops::quantization::{is_packable, pack_quantized_weights, read_quantized_left};
use crate::strides::broadcast_to;

const OP_TYPE: &str = "ScaledMatMulInteger";

const WEIGHTS_INDEX: usize = 1;
const WEIGHT_ZERO_POINT_INDEX: usize = 3;
const SCALES_INDEX: usize = 4;
const BIASES_INDEX: usize = 5;

/// The inputs are the four of a [`MatMulInteger`], then the scales, then optionally the biases.
#[derive(Debug, PartialEq)]
pub(crate) struct ScaledMatMulInteger;

impl Operator for ScaledMatMulInteger {
    fn kind(&self) -> OperatorKind {
        OperatorKind::Other
    }

    fn is_batch_separable(&self, _: Facts<'_>, _: BatchAxes<'_>) -> bool {
        false
    }

    fn infer(&self, inputs: Facts<'_>) -> Result<OutputFacts> {
        let product_facts = MatMulInteger.infer(Facts(&inputs.0[..SCALES_INDEX]))?;
        ops::single_output(product_facts[0].tensor()?.with_element_type(ElementType::F32))
    }
}

/// Returns the operands of `node` in both orders, if it applies `operation` to two inputs.
fn match_commutative(node: &Node, operation: Arithmetic) -> Option<[[Option<ValueId>; 2]; 2]> {
    let &[first, second] = &node.inputs[..] else { return None };
    get_operator::<Arithmetic>(node).filter(|actual| **actual == operation)?;
    Some([[first, second], [second, first]])
}

/// Returns whether the weights of `mat_mul_node` are a packable constant, and `value` is per tensor or per column.
fn is_per_column(context: &PatternContext<'_>, value: Option<ValueId>, mat_mul_node: &Node) -> bool {
    let weights = context.get_constant(mat_mul_node.inputs[WEIGHTS_INDEX]).filter(|weights| is_packable(weights));
    let shape = context.get_tensor_fact(value).and_then(|fact| fact.shape());
    weights
        .zip(shape)
        .is_some_and(|(weights, shape)| shape.is_empty() || *shape == [1] || *shape == [weights.shape()[1]])
}

/// Matches `Cast(MatMulInteger(…)) * scales`.
pub(super) fn match_scale(context: &PatternContext<'_>, node: &Node) -> Option<Fusion> {
    match_commutative(node, Arithmetic::Mul)?.into_iter().find_map(|[product, scales]| {
        let (_, cast_node) =
            context.get_single_use_operator::<Cast>(product).filter(|(cast, _)| cast.to == ElementType::F32)?;
        let (_, mat_mul_node) = context.get_single_use_operator::<MatMulInteger>(cast_node.inputs[0])?;
        if !is_per_column(context, scales, mat_mul_node) {
            let reason = "the weights are not a constant matrix, or the scales are neither per tensor nor per column";
            return context.reject(mat_mul_node, reason);
        }

        let mut inputs = mat_mul_node.inputs.clone();
        inputs.resize(SCALES_INDEX, None);
        inputs.push(scales);
        let zero_point = inputs[WEIGHT_ZERO_POINT_INDEX];
        if zero_point.is_some() && context.get_constant(zero_point).is_none() {
            return context.reject(mat_mul_node, "b_zero_point is not constant");
        }
        Some(Fusion::new(OP_TYPE, ScaledMatMulInteger, &inputs, &[mat_mul_node, cast_node]))
    })
}

/// Matches `ScaledMatMulInteger(…) + biases`.
pub(super) fn match_bias(context: &PatternContext<'_>, node: &Node) -> Option<Fusion> {
    match_commutative(node, Arithmetic::Add)?.into_iter().find_map(|[product, biases]| {
        let (_, layer_node) = context.get_single_use_operator::<ScaledMatMulInteger>(product)?;
        let has_bias = layer_node.inputs.len() > BIASES_INDEX;
        if has_bias || !is_per_column(context, biases, layer_node) {
            return None;
        }
        let inputs = [&layer_node.inputs[..], &[biases]].concat();
        Some(Fusion::new(OP_TYPE, ScaledMatMulInteger, &inputs, &[layer_node]))
    })
}

pub(crate) fn build_scaled_mat_mul_kernel(
    cpu: &CpuContext,
    _: Arc<ScaledMatMulInteger>,
    inputs: Facts<'_>,
) -> KernelResult {
    let weights = pack_quantized_weights(cpu, inputs)?
        .ok_or_else(|| Error::backend("the weights (input 1) of ScaledMatMulInteger are not constant"))?;
    let cpu = cpu.clone();

    Ok(make_kernel(move |context: &KernelContext<'_>| {
        let row_shape = &context.tensor(WEIGHTS_INDEX)?.shape()[1..];
        let scales = broadcast_to(context.tensor(SCALES_INDEX)?, row_shape)?;
        // Adding -0.0 leaves every float unchanged.
        let biases = broadcast_to(context.optional_tensor(BIASES_INDEX)?.unwrap_or(&Tensor::scalar(-0f32)), row_shape)?;
        let scales = scales.values::<f32>()?;
        let biases = biases.values::<f32>()?;

        let epilogue = |first_column: usize, row: &mut [f32]| {
            dispatch!(cpu.level(), _ => dequantize_row(row, &scales[first_column..], &biases[first_column..]));
        };
        single_output(context.make_output(weights.compute_product(
            &cpu,
            context.control,
            &read_quantized_left(context)?,
            &epilogue,
        )?)?)
    }))
}

/// Converts a `row` that holds the bits of int32 sums to `sum * scale + bias`.
#[inline(always)]
fn dequantize_row(row: &mut [f32], scales: &[f32], biases: &[f32]) {
    for (element, (scale, bias)) in row.iter_mut().zip(scales.iter().zip(biases)) {
        *element = element.to_bits().cast_signed() as f32 * scale + bias;
    }
}
