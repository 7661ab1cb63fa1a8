//! Decomposes MeanVarianceNormalization, SoftmaxCrossEntropyLoss and FlexAttention.

use super::{Decomposer, ValueIds};
use crate::element::ElementType;
use crate::error::{Error, Result};
use crate::graph::{Node, ValueId};
use crate::ops::{
    Arithmetic, Identity, LikelihoodLoss, MatMul, Pow, Reduce, Reduction, RepeatHeads, ShapeOf, Softmax, Transpose,
    Unary,
};
use crate::value::Tensor;

/// Returns the type of intermediate results: float64 for a float64 input, and float32 otherwise.
fn select_compute_type(input_type: ElementType) -> ElementType {
    if input_type == ElementType::F64 { ElementType::F64 } else { ElementType::F32 }
}

pub(super) fn decompose_mean_variance_normalization(decomposer: &mut Decomposer<'_, '_>) -> Result<ValueIds> {
    let input_type = decomposer.tensor_fact(decomposer.required_input(0)?)?.element_type;
    let data = decomposer.cast_input(0, select_compute_type(input_type))?;
    let axes =
        if decomposer.attributes.has_attribute("axes") { decomposer.attributes.get_ints("axes") } else { &[0, 2, 3] };
    let axes = decomposer.add_constant(Tensor::vector(axes.to_vec()));

    let mean = decomposer.add_node(Reduce::new(Reduction::Mean), &[data, axes])?;
    let centered_data = decomposer.add_node(Arithmetic::Sub, &[data, mean])?;
    let squares = decomposer.add_node(Arithmetic::Mul, &[centered_data, centered_data])?;
    let variance = decomposer.add_node(Reduce::new(Reduction::Mean), &[squares, axes])?;
    let standard_deviation = decomposer.add_node(Unary::Sqrt, &[variance])?;

    let epsilon = decomposer.add_scalar_like(decomposer.attributes.get_float("epsilon", 1e-9).into(), data)?;
    let divisor = decomposer.add_node(Arithmetic::Add, &[standard_deviation, epsilon])?;
    let result = decomposer.add_node(Arithmetic::Div, &[centered_data, divisor])?;
    Ok(vec![Some(decomposer.add_cast(result, input_type)?)])
}

pub(super) fn decompose_softmax_cross_entropy(decomposer: &mut Decomposer<'_, '_>) -> Result<ValueIds> {
    let log_probabilities = decomposer.add_node(Softmax::new(1, true), &[decomposer.required_input(0)?])?;
    let loss_inputs = vec![Some(log_probabilities), decomposer.optional_input(1), decomposer.optional_input(2)];
    let loss = decomposer
        .add_node_with_optional_inputs(LikelihoodLoss::from_attributes(decomposer.attributes)?, loss_inputs)?;
    Ok(vec![Some(loss), Some(log_probabilities)])
}

pub(super) fn decompose_flex_attention(decomposer: &mut Decomposer<'_, '_>) -> Result<ValueIds> {
    let input_type = decomposer.tensor_fact(decomposer.required_input(0)?)?.element_type;
    let compute_type =
        decomposer.attributes.get_element_type("softmax_precision")?.unwrap_or(select_compute_type(input_type));
    let queries = decomposer.cast_input(0, compute_type)?;
    let keys = decomposer.cast_input(1, compute_type)?;
    let keys = decomposer.add_node(RepeatHeads, &[keys, queries])?;
    let values = decomposer.cast_input(2, compute_type)?;
    let values = decomposer.add_node(RepeatHeads, &[values, queries])?;

    let transposed_keys = decomposer.add_node(Transpose::new([0, 1, 3, 2]), &[keys])?;
    let dot_products = decomposer.add_node(MatMul, &[queries, transposed_keys])?;
    let scale = match decomposer.attributes.get_optional_float("scale") {
        Some(scale) => decomposer.add_scalar_like(scale.into(), queries)?,
        None => {
            let head_size = decomposer.add_node(ShapeOf::Axes(3..4), &[queries])?;
            let head_size = decomposer.add_cast(head_size, compute_type)?;
            let exponent = decomposer.add_scalar_like(-0.5, queries)?;
            decomposer.add_node(Pow, &[head_size, exponent])?
        }
    };
    let scores = decomposer.add_node(Arithmetic::Mul, &[dot_products, scale])?;
    let scores = inline_modifier_graph(decomposer, "score_mod", scores)?;

    let probabilities = decomposer.add_node(Softmax::new(-1, false), &[scores])?;
    let probabilities = inline_modifier_graph(decomposer, "prob_mod", probabilities)?;
    let result = decomposer.add_node(MatMul, &[probabilities, values])?;
    Ok(vec![Some(decomposer.add_cast(result, input_type)?)])
}

/// Applies the graph in the attribute `attribute_name` to `input`. Returns `input` if the attribute is absent.
fn inline_modifier_graph(decomposer: &mut Decomposer<'_, '_>, attribute_name: &str, input: ValueId) -> Result<ValueId> {
    let Decomposer { builder, attributes, label, .. } = decomposer;
    if !attributes.has_attribute(attribute_name) {
        return Ok(input);
    }
    let input_fact = builder.values[input].fact.clone();
    let (graph, _) = builder.build_subgraph(attributes, attribute_name, vec![input_fact])?;
    let &[output] = graph.outputs.as_slice() else {
        return Err(Error::mismatch(format_args!("number of outputs of {attribute_name}"), 1, graph.outputs.len()));
    };
    builder.scope.nodes.push(Node::new(label.clone(), Identity, &[input], graph.inputs[0]));
    builder.scope.nodes.extend(graph.nodes);
    Ok(output)
}
