//! Matrix products, pairwise distances and Einsum.

use veronnx_onnx_ir::ops::{CDist, Einsum, Gemm, GroupedMatMul, MatMul, MatMulInteger};
use veronnx_onnx_ir::{Error, Result, Shape};
use veronnx_runtime::DeviceTensor;

use super::data_movement::permute_axes;
use crate::context::{Context, Gpu};
use crate::coordinates::unravel_index;
use crate::kernel_table::IntegerSupport::{Exact, InexactIf, NotApplicable};
use crate::kernel_table::KernelTable;
use crate::matmul::{BatchedMatMul, MatrixCoords};
use crate::primitives::ReduceOp;
use crate::scalar_type::ScalarType;
use crate::shader::{Operand, ShaderValue};
use crate::tensor::TensorExt;

pub(crate) fn register_kernels(table: KernelTable) -> KernelTable {
    table
        .register(Exact, |gpu, _: &MatMul, context| multiply_inputs(gpu, context, None, None))
        .register(NotApplicable, |gpu, _: &MatMulInteger, context| {
            multiply_inputs(gpu, context, context.optional_input(2), context.optional_input(3))
        })
        .register(InexactIf(|gemm: &Gemm, _| gemm.alpha != 1.0 || gemm.beta != 1.0), run_gemm)
        .register(NotApplicable, run_cdist)
        .register(NotApplicable, run_grouped_matmul)
        .register(Exact, run_einsum)
}

/// Computes NumPy's `matmul` of the first two inputs, after subtracting their zero points.
fn multiply_inputs(
    gpu: &Gpu,
    context: &Context<'_>,
    left_zero_points: Option<&DeviceTensor>,
    right_zero_points: Option<&DeviceTensor>,
) -> Result<DeviceTensor> {
    let left = context.input(0)?;
    let right = context.input(1)?;
    let output_shape = context.output_shape(0)?;
    let output_type = context.output_type(0)?;
    let scalar_type = ScalarType::from_element_type(output_type);

    let batch_shape = &output_shape[..left.shape.len().max(right.shape.len()).saturating_sub(2)];
    let batch_size: usize = batch_shape.iter().product();
    let inner_size = left.shape[left.shape.len() - 1];
    let row_count = left.shape.iter().rev().nth(1).copied().unwrap_or(1);
    let column_count = right.shape[1..].last().copied().unwrap_or(1);

    let to_column_if_vector = |tensor: &DeviceTensor| {
        if tensor.shape.len() == 1 { tensor.reshape(&[tensor.len(), 1]) } else { tensor.clone() }
    };
    let right = to_column_if_vector(right);
    // A vector of left zero points has one element per row.
    let left_zero_points = left_zero_points.map(to_column_if_vector);
    let load_element =
        |operand: &DeviceTensor, zero_points: Option<&DeviceTensor>, [batch, row, column]: MatrixCoords| {
            let coords = [unravel_index(batch, batch_shape), vec![row, column]].concat();
            let element = operand.load_at(&coords).convert(scalar_type);
            zero_points.map_or(element, |zero_points| element - zero_points.load_at(&coords))
        };

    // With a single right matrix, the batch is flattened into the rows, which fills the tiles better.
    let is_flattened = right.shape.len() == 2 && left_zero_points.is_none();
    let shape =
        if is_flattened { [1, batch_size * row_count, column_count] } else { [batch_size, row_count, column_count] };
    let load_left = |coords @ [_, row, k]: MatrixCoords| {
        if is_flattened {
            left.load(row * inner_size + k)
        } else {
            load_element(left, left_zero_points.as_ref(), coords)
        }
    };
    let load_right = |coords| load_element(&right, right_zero_points, coords);
    let matmul = BatchedMatMul::new(scalar_type, shape, inner_size, &load_left, &load_right);
    Ok(matmul.run(gpu, output_type, |sum, _| sum)?.reshape(&output_shape))
}

fn run_gemm(gpu: &Gpu, operator: &Gemm, context: &Context<'_>) -> Result<DeviceTensor> {
    let mut left = context.input(0)?.clone();
    let right = context.input(1)?;
    let bias = context.optional_input(2).filter(|_| operator.beta != 0.0);
    let output_shape = context.output_shape(0)?;

    let left_rank = left.shape.len();
    if operator.transpose_a && left_rank > 2 {
        let permutation: Shape = (0..left_rank - 2).chain([left_rank - 1, left_rank - 2]).collect();
        left = permute_axes(gpu, &left, &permutation)?;
    }
    let is_left_transposed = operator.transpose_a && left_rank == 2;

    let outer_shape = &output_shape[..output_shape.len() - 1];
    let row_count = outer_shape.iter().product();
    let column_count = output_shape[output_shape.len() - 1];
    let inner_size = right.shape[usize::from(operator.transpose_b)];
    let load_left = |[_, row, k]: MatrixCoords| {
        left.load(if is_left_transposed { k * row_count + row } else { row * inner_size + k })
    };
    let load_right =
        |[_, k, column]: MatrixCoords| right.load_at(&if operator.transpose_b { [column, k] } else { [k, column] });
    let apply_scale = |x: ShaderValue, scale: f32| if scale == 1.0 { x } else { x.convert(ScalarType::F32) * scale };

    let shape = [1, row_count, column_count];
    let matmul = BatchedMatMul::new(left.scalar_type(), shape, inner_size, &load_left, &load_right);
    let output = matmul.run(gpu, left.element, |sum, [_, row, column]| {
        let product = apply_scale(sum, operator.alpha);
        let Some(bias) = bias else { return product };
        let bias_coords = [unravel_index(row, outer_shape), vec![column]].concat();
        product + apply_scale(bias.load_at(&bias_coords), operator.beta)
    })?;
    Ok(output.reshape(&output_shape))
}

fn run_cdist(gpu: &Gpu, operator: &CDist, context: &Context<'_>) -> Result<DeviceTensor> {
    let left = context.input(0)?;
    let right = context.input(1)?;
    let output_shape = context.output_shape(0)?;
    let load_left = |[_, row, k]: MatrixCoords| left.load_at(&[row, k]);
    let load_right = |[_, k, column]: MatrixCoords| right.load_at(&[column, k]);

    let shape = [1, output_shape[0], output_shape[1]];
    let matmul = BatchedMatMul {
        is_distance: true,
        ..BatchedMatMul::new(ScalarType::F32, shape, left.shape[1], &load_left, &load_right)
    };
    let distances = matmul.run(gpu, left.element, |sum, _| if operator.squared { sum } else { sum.sqrt() })?;
    Ok(distances.reshape(&output_shape))
}

fn run_grouped_matmul(gpu: &Gpu, operator: &GroupedMatMul, context: &Context<'_>) -> Result<DeviceTensor> {
    let tokens = context.input(0)?;
    let weights = context.input(1)?;
    let group_indices = context.input(2)?;
    let output_shape = context.output_shape(0)?;
    let load_group = |coords: &[ShaderValue]| group_indices.load_at(&coords[..2]).check_index(weights.shape[0]);

    let sums = gpu.reduce(ReduceOp::Sum, ScalarType::F32, &output_shape, tokens.shape[1], &|coords, k| {
        let [row, column] = if operator.transposed { [coords[2], k] } else { [k, coords[2]] };
        tokens.load_at(&[coords[0], k]) * weights.load_at(&[load_group(coords), row, column])
    })?;
    gpu.generate_output(context, |coords| {
        let group = load_group(coords);
        let sum = sums.load_at(coords);
        context.optional_input(3).map_or(sum, |biases| sum + biases.load_at(&[group, coords[2]]))
    })
}

/// An Einsum operand, with the subscript label of each axis.
struct LabeledTensor {
    tensor: DeviceTensor,
    labels: Vec<isize>,
}

/// Contracts one input at a time. Each step sums over the labels that no later input and no output axis uses.
fn run_einsum(gpu: &Gpu, operator: &Einsum, context: &Context<'_>) -> Result<DeviceTensor> {
    let equation = operator
        .resolve_equation(context.facts)?
        .ok_or_else(|| Error::backend("Einsum: the input ranks are unknown"))?;
    let to_shape = |labels: &[isize]| Shape::from_iter(labels.iter().filter_map(|label| equation.sizes[label].size()));
    let scalar_type = context.input(0)?.scalar_type();

    let mut partial_result: Option<LabeledTensor> = None;
    for (input_index, input_labels) in equation.inputs.iter().enumerate() {
        let mut operands = Vec::from_iter(partial_result.take());
        operands.push(LabeledTensor { tensor: context.input(input_index)?.clone(), labels: input_labels.clone() });

        let output_labels = equation.remaining_labels(input_index);
        let is_used = |label: &isize| operands.iter().any(|operand| operand.labels.contains(label));
        let summed_labels: Vec<_> =
            equation.sizes.keys().copied().filter(|label| is_used(label) && !output_labels.contains(label)).collect();
        let all_labels = [&output_labels[..], &summed_labels[..]].concat();
        let summed_shape = to_shape(&summed_labels);
        let term_count = summed_shape.iter().product();

        let tensor =
            gpu.reduce(ReduceOp::Sum, scalar_type, &to_shape(&output_labels), term_count, &|coords, index| {
                let all_coords = [coords, &unravel_index(index, &summed_shape)].concat();
                let find_coord = |label| all_coords.get(all_labels.iter().position(|other| other == label)?).copied();
                operands.iter().fold(1.to_value(scalar_type), |product, operand| {
                    product * operand.tensor.load_at(&Vec::from_iter(operand.labels.iter().filter_map(find_coord)))
                })
            })?;
        partial_result = Some(LabeledTensor { tensor, labels: output_labels });
    }

    let result = partial_result.ok_or_else(|| Error::invalid("Einsum requires at least one input"))?;
    gpu.cast(&result.tensor, context.input(0)?.element)
}
