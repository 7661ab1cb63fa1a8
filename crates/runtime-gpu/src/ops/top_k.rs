//! ArgMax, ArgMin, Hardmax and TopK.

use veronnx_onnx_ir::ops::{ArgExtreme, Extreme, Hardmax, TopK, resolve_index};
use veronnx_onnx_ir::{ElementType, Result};
use veronnx_runtime::DeviceTensor;

use super::data_movement::concatenate;
use crate::context::{Context, Gpu};
use crate::coordinates::{ravel_index, replace_coord};
use crate::kernel_table::IntegerSupport::{Exact, NotApplicable};
use crate::kernel_table::KernelTable;
use crate::primitives::{CHUNK_SIZE, ReduceOp};
use crate::scalar_type::ScalarType;
use crate::shader::ShaderValue;
use crate::tensor::TensorExt;

/// The maximum `k` for which TopK over a long axis runs one reduction per result.
const MAX_ITERATIVE_K: usize = 32;

pub(crate) fn register_kernels(table: KernelTable) -> KernelTable {
    table.register(Exact, run_arg_extreme).register(NotApplicable, run_hardmax).register_multi_output(Exact, run_top_k)
}

fn run_arg_extreme(gpu: &Gpu, operator: &ArgExtreme, context: &Context<'_>) -> Result<DeviceTensor> {
    let input = context.input(0)?;
    let axis = resolve_index("axis", operator.axis, input.shape.len())?;
    let indices =
        find_extreme_indices(gpu, operator.extreme, operator.select_last_index, &input.reshape_to_3d(axis..axis + 1))?;
    gpu.cast(&indices.reshape(&context.output_shape(0)?), ElementType::I64)
}

fn run_hardmax(gpu: &Gpu, Hardmax(softmax): &Hardmax, context: &Context<'_>) -> Result<DeviceTensor> {
    let input = context.input(0)?;
    let input_3d = input.reshape_to_3d(softmax.axes(input.shape.len())?);
    let indices = find_extreme_indices(gpu, Extreme::Largest, false, &input_3d)?;
    let output = gpu.generate(input.element, &input_3d.shape, |coords| coords[1].eq(indices.load_at(coords)))?;
    Ok(output.reshape(&input.shape))
}

/// Returns the index of the maximum or minimum along axis 1 of a rank-3 `input`.
/// As on the CPU, NaN is selected only at index 0.
pub(crate) fn find_extreme_indices(
    gpu: &Gpu,
    extreme: Extreme,
    select_last_index: bool,
    input: &DeviceTensor,
) -> Result<DeviceTensor> {
    let scalar_type = input.scalar_type();
    let value_operation = if extreme == Extreme::Largest { ReduceOp::Max } else { ReduceOp::Min };
    let extreme_values = gpu.reduce_middle_axis(value_operation, scalar_type, input, |x, coords| {
        (x.is_nan() & coords[1].gt(0)).select(value_operation.identity(scalar_type), x)
    })?;

    let index_operation = if select_last_index { ReduceOp::Max } else { ReduceOp::Min };
    gpu.reduce_middle_axis(index_operation, ScalarType::I32, input, |x, coords| {
        let extreme_value = extreme_values.load_at(coords);
        let is_extreme = extreme_value.is_nan().select(coords[1].eq(0), x.eq(extreme_value));
        is_extreme.select(coords[1], index_operation.identity(ScalarType::I32))
    })
}

fn run_top_k(gpu: &Gpu, operator: &TopK, context: &Context<'_>) -> Result<Vec<DeviceTensor>> {
    let shape = context.output_shape(0)?;
    let axis = resolve_index("axis", operator.axis, shape.len())?;
    let input = context.input(0)?.reshape_to_3d(axis..axis + 1);
    let k = shape[axis];

    // The output is in ascending order of this key.
    let to_sort_key = |x: ShaderValue| {
        let key = if x.scalar_type.is_64_bit() { x } else { x.to_order_key() };
        if operator.extreme == Extreme::Largest { !key } else { key }
    };
    let indices = if k <= MAX_ITERATIVE_K && input.shape[1] > CHUNK_SIZE && !input.scalar_type().is_64_bit() {
        select_iteratively(gpu, &input, k, to_sort_key)?
    } else {
        select_by_rank(gpu, &input, k, to_sort_key)?
    };

    let values = gpu.generate(input.element, &indices.shape, |coords| {
        input.load_at(&replace_coord(coords, 1, indices.load_at(coords).convert(ScalarType::I32)))
    })?;
    Ok(vec![values.reshape(&shape), indices.reshape(&shape)])
}

/// Runs `k` reductions. Each finds the smallest (key, index) pair that is greater than the previous result.
fn select_iteratively(
    gpu: &Gpu,
    input: &DeviceTensor,
    k: usize,
    to_sort_key: impl Fn(ShaderValue) -> ShaderValue,
) -> Result<DeviceTensor> {
    let mut selected_pairs = Vec::<DeviceTensor>::new();
    for _ in 0..k {
        let next_pairs = gpu.reduce_middle_axis(ReduceOp::Min, ScalarType::U64, input, |x, coords| {
            let pair = to_sort_key(x).convert(ScalarType::U64).shift_left(32) | coords[1];
            let Some(previous_pairs) = selected_pairs.last() else { return pair };
            pair.gt(previous_pairs.load_at(coords)).select(pair, ShaderValue::max_value(ScalarType::U64))
        })?;
        selected_pairs.push(next_pairs);
    }
    gpu.map(ElementType::I64, &concatenate(gpu, &selected_pairs, 1)?, |pair| pair.convert(ScalarType::I32))
}

/// Ranks each element by counting the elements that sort before it, and keeps the ranks below `k`.
fn select_by_rank(
    gpu: &Gpu,
    input: &DeviceTensor,
    k: usize,
    to_sort_key: impl Fn(ShaderValue) -> ShaderValue,
) -> Result<DeviceTensor> {
    let ranks = gpu.reduce(ReduceOp::Sum, ScalarType::I32, &input.shape, input.shape[1], &|coords, other_index| {
        let key = to_sort_key(input.load_at(coords));
        let other_key = to_sort_key(input.load_at(&replace_coord(coords, 1, other_index)));
        other_key.lt(key) | (other_key.eq(key) & other_index.lt(coords[1]))
    })?;

    let indices = gpu.allocate(ElementType::I64, &[input.shape[0], k, input.shape[2]])?;
    gpu.scatter(&indices, &input.shape, |coords| {
        let rank = ranks.load_at(coords);
        let output_index = ravel_index(&replace_coord(coords, 1, rank), &indices.shape);
        (rank.lt(k).select(output_index, -1), coords[1])
    })?;
    Ok(indices)
}
