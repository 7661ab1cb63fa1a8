//! Reductions and cumulative operators.

use veronnx_onnx_ir::ops::{Accumulation, Cumulative, GlobalPool, Pooling, Reduce, Reduction, SumLike, resolve_index};
use veronnx_onnx_ir::{ElementType, Error, Result, Shape};
use veronnx_runtime::DeviceTensor;

use crate::context::{Context, Gpu, get_host_input};
use crate::coordinates::{replace_coord, unravel_index};
use crate::kernel_table::IntegerSupport::{Exact, InexactIf, NotApplicable};
use crate::kernel_table::KernelTable;
use crate::primitives::{CHUNK_SIZE, ReduceOp};
use crate::scalar_type::ScalarType;
use crate::shader::ShaderValue;
use crate::tensor::TensorExt;

pub(crate) fn register_kernels(table: KernelTable) -> KernelTable {
    table
        .register(InexactIf(is_integer_reduction_inexact), run_reduce)
        .register(NotApplicable, run_global_pool)
        .register(Exact, run_sum_like)
        .register(Exact, run_cumulative)
}

fn is_integer_reduction_inexact(operator: &Reduce, element_type: ElementType) -> bool {
    match operator.reduction {
        // The sum has the input's type, so it can overflow 32 bits although the mean fits.
        Reduction::Mean => element_type.bit_width() == 32,
        Reduction::L2 | Reduction::LogSum | Reduction::LogSumExp => true,
        Reduction::Sum | Reduction::L1 | Reduction::SumSquare | Reduction::Prod | Reduction::Max | Reduction::Min => {
            false
        }
    }
}

fn run_reduce(gpu: &Gpu, operator: &Reduce, context: &Context<'_>) -> Result<DeviceTensor> {
    let axis_mask = operator.reduced_axes(context.facts)?.unwrap_or_default();
    Ok(reduce_axes(gpu, operator.reduction, context.input(0)?, &axis_mask)?.reshape(&context.output_shape(0)?))
}

fn run_global_pool(gpu: &Gpu, &GlobalPool(pooling): &GlobalPool, context: &Context<'_>) -> Result<DeviceTensor> {
    let input = context.input(0)?.reshape_to_3d(0..2);
    let axis_mask = [false, false, true];
    let output = match pooling {
        Pooling::Max => reduce_axes(gpu, Reduction::Max, &input, &axis_mask)?,
        Pooling::Average { .. } => reduce_axes(gpu, Reduction::Mean, &input, &axis_mask)?,
        Pooling::Norm(order) => {
            let powers = gpu.map(ElementType::F32, &input, |x| x.abs().powf(order))?;
            let sums = reduce_axes(gpu, Reduction::Sum, &powers, &axis_mask)?;
            gpu.map(input.element, &sums, |sum| sum.powf(order.recip()))?
        }
    };
    Ok(output.reshape(&context.output_shape(0)?))
}

fn run_sum_like(gpu: &Gpu, _: &SumLike, context: &Context<'_>) -> Result<DeviceTensor> {
    let input = context.input(0)?;
    let output_shape = context.output_shape(0)?;
    let axis_mask = SumLike::reduced_axes(input.shape.len(), &output_shape);
    Ok(reduce_axes(gpu, Reduction::Sum, input, &axis_mask)?.reshape(&output_shape))
}

/// Reduces each axis of `input` for which `axis_mask` is true to size 1.
fn reduce_axes(gpu: &Gpu, reduction: Reduction, input: &DeviceTensor, axis_mask: &[bool]) -> Result<DeviceTensor> {
    use ScalarType::F32;

    let axes = input.shape.iter().zip(axis_mask);
    let output_shape: Shape = axes.clone().map(|(&size, &is_reduced)| if is_reduced { 1 } else { size }).collect();
    let reduced_sizes: Shape = axes.filter(|(_, is_reduced)| **is_reduced).map(|(&size, _)| size).collect();
    let term_count = reduced_sizes.iter().product();
    let input_type = input.scalar_type();

    // `compute_term` receives an input element and the output coordinates.
    let reduce_terms = |operation, scalar_type, compute_term: &dyn Fn(ShaderValue, &[ShaderValue]) -> ShaderValue| {
        gpu.reduce(operation, scalar_type, &output_shape, term_count, &|coords, index| {
            let mut reduced_coords = unravel_index(index, &reduced_sizes).into_iter();
            let input_coords: Vec<_> = (coords.iter().zip(axis_mask))
                .filter_map(|(&coord, &is_reduced)| if is_reduced { reduced_coords.next() } else { Some(coord) })
                .collect();
            compute_term(input.load_at(&input_coords), coords)
        })
    };
    let reduce_elements = |operation, scalar_type| reduce_terms(operation, scalar_type, &|x, _| x);
    // An empty Max or Min is the limit of the element type, to which a float infinity saturates in the final cast.
    let min_max_type = if term_count == 0 && input_type != ScalarType::Bool { F32 } else { input_type };

    let result = match reduction {
        Reduction::Sum => reduce_elements(ReduceOp::Sum, input_type)?,
        Reduction::L1 => reduce_terms(ReduceOp::Sum, input_type, &|x, _| x.abs())?,
        Reduction::SumSquare => reduce_terms(ReduceOp::Sum, input_type, &|x, _| x * x)?,
        Reduction::Prod => reduce_elements(ReduceOp::Product, input_type)?,
        Reduction::Max => reduce_elements(ReduceOp::Max, min_max_type)?,
        Reduction::Min => reduce_elements(ReduceOp::Min, min_max_type)?,
        Reduction::Mean => {
            gpu.map(input.element, &reduce_elements(ReduceOp::Sum, input_type)?, |sum| sum / term_count)?
        }
        Reduction::L2 => {
            let sums = reduce_terms(ReduceOp::Sum, F32, &|x, _| x.convert(F32) * x)?;
            gpu.map(input.element, &sums, ShaderValue::sqrt)?
        }
        Reduction::LogSum => gpu.map(input.element, &reduce_elements(ReduceOp::Sum, F32)?, ShaderValue::ln)?,
        Reduction::LogSumExp => {
            let maxima = reduce_elements(ReduceOp::Max, F32)?;
            let load_shift = |coords: &[ShaderValue]| {
                let maximum = maxima.load_at(coords);
                maximum.is_finite().select(maximum, 0)
            };
            let sums = reduce_terms(ReduceOp::Sum, F32, &|x, coords| (x.convert(F32) - load_shift(coords)).exp())?;
            gpu.generate(input.element, &output_shape, |coords| sums.load_at(coords).ln() + load_shift(coords))?
        }
    };
    gpu.cast(&result, input.element)
}

/// A parallel prefix scan. Each pass multiplies the number of terms in every total by [`CHUNK_SIZE`].
fn run_cumulative(gpu: &Gpu, operator: &Cumulative, context: &Context<'_>) -> Result<DeviceTensor> {
    let input = context.input(0)?;
    let axis = get_host_input(context, 1).ok_or_else(|| Error::invalid("input 1 (axis) is required"))?;
    let axis = resolve_index("axis", axis.to_numbers::<i64>()?[0], input.shape.len())?;
    let axis_size = input.shape[axis];
    let scalar_type = input.scalar_type();
    let operation = match operator.accumulation {
        Accumulation::Sum => ReduceOp::Sum,
        Accumulation::Product => ReduceOp::Product,
        Accumulation::LogSumExp => ReduceOp::LogSumExp,
    };

    let mut totals = input.reshape_to_3d(axis..axis + 1);
    let mut stride = 1;
    while stride == 1 || stride < axis_size {
        let term_count = axis_size.div_ceil(stride).min(CHUNK_SIZE);
        let exclusive_offset = usize::from(operator.exclusive && stride == 1);
        totals = gpu.reduce(operation, scalar_type, &totals.shape, term_count, &|coords, index| {
            let distance = (-index + (term_count - 1)) * stride + exclusive_offset;
            let source_index = if operator.reverse { coords[1] + distance } else { coords[1] - distance };
            let term = totals.load_at(&replace_coord(coords, 1, source_index));
            source_index.is_in_range(axis_size).select(term, operation.identity(scalar_type))
        })?;
        stride *= CHUNK_SIZE;
    }
    gpu.cast(&totals.reshape(&input.shape), input.element)
}
