//! Decomposes Gradient by reverse-mode differentiation: a copy of the forward nodes, followed by the backward pass.

use foldhash::{HashMap, HashSet};

use super::{Decomposer, ValueIds};
use crate::element::Rounding;
use crate::error::{Error, Result, expect_eq};
use crate::graph::{Node, ValueId};
use crate::ops::Arithmetic::{Add, Div, Mul, Sub};
use crate::ops::{
    Cast, CastLike, Expand, Gemm, Identity, MatMul, Operator, Pow, Reduce, Reduction, Reshape, SumLike, Transpose,
    Unary,
};

pub(super) fn decompose_gradient(decomposer: &mut Decomposer<'_, '_>) -> Result<ValueIds> {
    let variable_names = decomposer.attributes.get_strings("xs")?;
    let constant_names = decomposer.attributes.get_strings("zs")?;
    let target_name = decomposer.attributes.get_string("y", "")?;
    expect_eq("number of inputs", variable_names.len() + constant_names.len(), decomposer.inputs.len())?;

    // Each input is copied to a distinct value, since one value may be passed for several variables.
    let mut replacements = HashMap::default();
    let mut input_copies = Vec::new();
    for (index, name) in variable_names.iter().chain(&constant_names).enumerate() {
        let input_copy = decomposer.add_node(Identity, &[decomposer.required_input(index)?])?;
        replacements.insert(decomposer.builder.resolve_name("variable", name)?, input_copy);
        input_copies.push(input_copy);
    }
    let variables = &input_copies[..variable_names.len()];

    let target = decomposer.builder.resolve_name("y", target_name)?;
    let forward_nodes = copy_forward_nodes(decomposer, target, &mut replacements)?;
    let target = replacements.get(&target).copied().unwrap_or(target);
    let gradients = add_backward_pass(decomposer, &forward_nodes, variables, target)?;

    let mut outputs = ValueIds::new();
    for &variable in variables {
        outputs.push(Some(match gradients.get(&variable) {
            Some(&gradient) => decomposer.add_node(Identity, &[gradient])?,
            None => add_full_like(decomposer, 0.0, variable)?,
        }));
    }
    Ok(outputs)
}

/// Copies each node between the keys of `replacements` and `target`, with its inputs replaced.
/// Adds the outputs of the copies to `replacements`, and returns the copies.
fn copy_forward_nodes(
    decomposer: &mut Decomposer<'_, '_>,
    target: ValueId,
    replacements: &mut HashMap<ValueId, ValueId>,
) -> Result<Vec<Node>> {
    let mut required_values = HashSet::from_iter([target]);
    let mut required_nodes = Vec::new();
    for node in decomposer.builder.scope.nodes.iter().rev() {
        if node.outputs.iter().flatten().any(|id| required_values.contains(id) && !replacements.contains_key(id)) {
            required_values.extend(node.collect_used_values());
            required_nodes.push(node.clone());
        }
    }

    let first_copy_index = decomposer.builder.scope.nodes.len();
    for node in required_nodes.iter().rev() {
        if !node.collect_used_values().iter().any(|id| replacements.contains_key(id)) {
            continue;
        }
        let operator = node.operator().ok_or_else(|| make_unsupported_error(node))?.clone();
        let inputs = node.inputs.iter().map(|id| id.map(|id| replacements.get(&id).copied().unwrap_or(id))).collect();
        let outputs = decomposer.builder.add_operator_node(decomposer.label, operator, inputs)?;
        replacements.extend(node.outputs.iter().zip(outputs).filter_map(|(&original, copy)| original.zip(copy)));
        if let Some(copy) = decomposer.builder.scope.nodes.last_mut() {
            copy.label.op_type.clone_from(&node.label.op_type);
        }
    }
    Ok(decomposer.builder.scope.nodes[first_copy_index..].to_vec())
}

/// Backpropagates from `target` through `forward_nodes`. Returns the gradient of each value that lies on a path
/// from `variables` to `target`.
fn add_backward_pass(
    decomposer: &mut Decomposer<'_, '_>,
    forward_nodes: &[Node],
    variables: &[ValueId],
    target: ValueId,
) -> Result<HashMap<ValueId, ValueId>> {
    let is_float = |id: &&ValueId| decomposer.tensor_fact(**id).is_ok_and(|fact| fact.element_type.is_float());
    let mut requires_gradient: HashSet<_> = variables.iter().copied().collect();
    for node in forward_nodes {
        if node.collect_used_values().iter().any(|id| requires_gradient.contains(id)) {
            requires_gradient.extend(node.outputs.iter().flatten().filter(is_float));
        }
    }

    let mut gradients = HashMap::from_iter([(target, add_full_like(decomposer, 1.0, target)?)]);
    for node in forward_nodes.iter().rev() {
        let Some(&output_gradient) = node.outputs.iter().flatten().find_map(|id| gradients.get(id)) else { continue };
        for (input_index, input) in node.inputs.iter().enumerate() {
            let Some(input) = input.filter(|id| requires_gradient.contains(id)) else { continue };
            let mut gradient = add_input_gradient(decomposer, node, input_index, output_gradient)?;
            if let Some(&accumulated_gradient) = gradients.get(&input) {
                gradient = decomposer.add_node(Add, &[accumulated_gradient, gradient])?;
            }
            gradients.insert(input, gradient);
        }
    }
    Ok(gradients)
}

fn make_unsupported_error(node: &Node) -> Error {
    Error::unsupported(format_args!("the gradient of {} is not supported", node.label.op_type))
}

/// Adds a tensor with the type and shape of `reference`, whose elements are all `number`.
fn add_full_like(decomposer: &mut Decomposer<'_, '_>, number: f64, reference: ValueId) -> Result<ValueId> {
    let scalar = decomposer.add_scalar_like(number, reference)?;
    let shape = decomposer.add_shape_of(reference)?;
    decomposer.add_node(Expand, &[scalar, shape])
}

/// Adds the gradient of the input of `node` at `input_index`, from the `gradient` of its output.
fn add_input_gradient(
    decomposer: &mut Decomposer<'_, '_>,
    node: &Node,
    input_index: usize,
    gradient: ValueId,
) -> Result<ValueId> {
    let make_error = || make_unsupported_error(node);
    let inputs: Vec<_> = node.inputs.iter().flatten().copied().collect();
    let operator = node.operator().ok_or_else(make_error)?;
    let output = node.outputs[0].ok_or_else(make_error)?;
    let input = *inputs.get(input_index).ok_or_else(make_error)?;
    let is_operator = |other: &dyn Operator| operator.is_same_as(other);

    let has_unit_derivative =
        is_operator(&Identity) || is_operator(&Add) || is_operator(&SumLike) || (is_operator(&Sub) && input_index == 0);
    let broadcast_gradient = if has_unit_derivative {
        let zeros = add_full_like(decomposer, 0.0, input)?;
        decomposer.add_node(Add, &[gradient, zeros])?
    } else if is_operator(&Sub) {
        decomposer.add_node(Unary::Neg, &[gradient])?
    } else if is_operator(&Mul) {
        let mut factors = inputs.clone();
        factors.remove(input_index);
        factors.push(gradient);
        decomposer.add_node(Mul, &factors)?
    } else if is_operator(&Div) {
        let dividend_gradient = decomposer.add_node(Div, &[gradient, inputs[1]])?;
        if input_index == 0 {
            dividend_gradient
        } else {
            let product = decomposer.add_node(Mul, &[dividend_gradient, output])?;
            decomposer.add_node(Unary::Neg, &[product])?
        }
    } else if is_operator(&Pow) && input_index == 0 {
        let exponent = decomposer.add_node(CastLike(Rounding::default()), &[inputs[1], input])?;
        let one = decomposer.add_scalar_like(1.0, input)?;
        let exponent_minus_one = decomposer.add_node(Sub, &[exponent, one])?;
        let power = decomposer.add_node(Pow, &[input, exponent_minus_one])?;
        decomposer.add_node(Mul, &[gradient, exponent, power])?
    } else if is_operator(&Expand) {
        gradient
    } else if let Some(&function) = operator.downcast_ref::<Unary>() {
        let derivative = add_unary_derivative(decomposer, function, input, output)?.ok_or_else(make_error)?;
        decomposer.add_node(Mul, &[gradient, derivative])?
    } else if node.is::<Cast>() {
        decomposer.add_node(CastLike(Rounding::default()), &[gradient, input])?
    } else if node.is::<Reshape>() {
        let input_shape = decomposer.add_shape_of(input)?;
        decomposer.add_node(Reshape::To { allow_zero: true }, &[gradient, input_shape])?
    } else if let Some(transpose) = operator.downcast_ref::<Transpose>()
        && let Some(rank) = decomposer.tensor_fact(input)?.rank()
    {
        let permutation = transpose.resolve_permutation(rank)?;
        let mut inverse_permutation = Vec::from_iter(0..rank);
        inverse_permutation.sort_by_key(|&axis| permutation[axis]);
        decomposer.add_node(Transpose::new(inverse_permutation), &[gradient])?
    } else if let Some(reduce) = operator.downcast_ref::<Reduce>()
        && matches!(reduce.reduction, Reduction::Sum | Reduction::Mean)
    {
        add_reduce_gradient(decomposer, reduce, &inputs, gradient)?
    } else if is_operator(&MatMul) {
        add_matmul_gradient(decomposer, &inputs, [false; 2], input_index, gradient)?.ok_or_else(make_error)?
    } else if let Some(gemm) = operator.downcast_ref::<Gemm>() {
        let (unscaled_gradient, coefficient) = if input_index == 2 {
            (gradient, gemm.beta)
        } else {
            let is_transposed = [gemm.transpose_a, gemm.transpose_b];
            let product = add_matmul_gradient(decomposer, &inputs, is_transposed, input_index, gradient)?;
            (product.ok_or_else(make_error)?, gemm.alpha)
        };
        let coefficient = decomposer.add_scalar_like(coefficient.into(), gradient)?;
        decomposer.add_node(Mul, &[unscaled_gradient, coefficient])?
    } else {
        return Err(make_error());
    };

    // Sum over the axes along which the forward node broadcast the input.
    decomposer.add_node(SumLike, &[broadcast_gradient, input])
}

/// Adds the derivative of `output = function(input)`. Returns `None` if `function` is not supported.
fn add_unary_derivative(
    decomposer: &mut Decomposer<'_, '_>,
    function: Unary,
    input: ValueId,
    output: ValueId,
) -> Result<Option<ValueId>> {
    let one = decomposer.add_scalar_like(1.0, input)?;
    let derivative = match function {
        Unary::Abs => decomposer.add_node(Unary::Sign, &[input])?,
        Unary::Cos => {
            let sine = decomposer.add_node(Unary::Sin, &[input])?;
            decomposer.add_node(Unary::Neg, &[sine])?
        }
        Unary::Exp => output,
        Unary::Log => decomposer.add_node(Div, &[one, input])?,
        Unary::Neg => decomposer.add_scalar_like(-1.0, input)?,
        Unary::Relu => decomposer.add_node(Unary::Sign, &[output])?,
        Unary::Sigmoid => {
            let complement = decomposer.add_node(Sub, &[one, output])?;
            decomposer.add_node(Mul, &[output, complement])?
        }
        Unary::Sign => decomposer.add_scalar_like(0.0, input)?,
        Unary::Sin => decomposer.add_node(Unary::Cos, &[input])?,
        Unary::Sqrt => {
            let half = decomposer.add_scalar_like(0.5, input)?;
            decomposer.add_node(Div, &[half, output])?
        }
        Unary::Tanh => {
            let square = decomposer.add_node(Mul, &[output, output])?;
            decomposer.add_node(Sub, &[one, square])?
        }
        _ => return Ok(None),
    };
    Ok(Some(derivative))
}

/// Adds the gradient of the data input of ReduceSum or ReduceMean.
fn add_reduce_gradient(
    decomposer: &mut Decomposer<'_, '_>,
    reduce: &Reduce,
    inputs: &[ValueId],
    gradient: ValueId,
) -> Result<ValueId> {
    let ones = add_full_like(decomposer, 1.0, inputs[0])?;
    let sum = Reduce { reduction: Reduction::Sum, keep_dims: true, ..*reduce };
    let counts = decomposer.add_node(sum, &[&[ones], &inputs[1..]].concat())?;
    let reduced_shape = decomposer.add_shape_of(counts)?;
    let gradient = decomposer.add_node(Reshape::To { allow_zero: true }, &[gradient, reduced_shape])?;
    let weights = if reduce.reduction == Reduction::Mean { decomposer.add_node(Div, &[ones, counts])? } else { ones };
    decomposer.add_node(Mul, &[gradient, weights])
}

/// Adds the gradient of `factors[index]` in a matrix product, where `is_transposed` applies to each factor first.
/// Returns `None` unless both factors have a known rank of at least 2.
fn add_matmul_gradient(
    decomposer: &mut Decomposer<'_, '_>,
    factors: &[ValueId],
    is_transposed: [bool; 2],
    index: usize,
    gradient: ValueId,
) -> Result<Option<ValueId>> {
    if !matches!(decomposer.tensor_fact(factors[index])?.rank(), Some(2..)) {
        return Ok(None);
    }
    let other_index = 1 - index;
    let Some(other_factor) = transpose_matrix_if(decomposer, factors[other_index], !is_transposed[other_index])? else {
        return Ok(None);
    };
    let operands = if index == 0 { [gradient, other_factor] } else { [other_factor, gradient] };
    let product = decomposer.add_node(MatMul, &operands)?;
    transpose_matrix_if(decomposer, product, is_transposed[index])
}

/// Swaps the last two axes of `matrix` if `should_transpose`. Returns `None` unless its rank is known to be at least 2.
fn transpose_matrix_if(
    decomposer: &mut Decomposer<'_, '_>,
    matrix: ValueId,
    should_transpose: bool,
) -> Result<Option<ValueId>> {
    let Some(rank @ 2..) = decomposer.tensor_fact(matrix)?.rank() else { return Ok(None) };
    if !should_transpose {
        return Ok(Some(matrix));
    }
    let permutation = (0..rank - 2).chain([rank - 1, rank - 2]);
    decomposer.add_node(Transpose::new(permutation), &[matrix]).map(Some)
}
