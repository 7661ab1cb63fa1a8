//! Operators that read or write at indices that come from an input tensor.

use std::sync::Arc;

use veronnx_onnx_ir::ops::ml::ArrayFeatureExtractor;
use veronnx_onnx_ir::ops::{
    Addressing, Arithmetic, Facts, Gather, GatherIndexed, LikelihoodLoss, LossReduction, MaxUnpool, OneHot, PadMode,
    ReverseSequence, Scatter, TensorScatter, resolve_index,
};
use veronnx_onnx_ir::{ElementType, Error, Result};
use veronnx_runtime::DeviceTensor;

use super::data_movement::map_padded_index;
use crate::context::{Context, Gpu, GpuKernel, get_host_input};
use crate::coordinates::{ravel_index, replace_coord, unravel_index};
use crate::kernel_table::IntegerSupport::{Exact, NotApplicable};
use crate::kernel_table::KernelTable;
use crate::primitives::ReduceOp;
use crate::scalar_type::ScalarType;
use crate::shader::{Operand, ShaderValue};
use crate::tensor::TensorExt;

/// The maximum product of the data and update element counts for a Scatter with a reduction.
/// Each output element scans all updates, which makes the order of the reduction deterministic.
const MAX_SCATTER_PAIRS: usize = 1 << 30;

pub(crate) fn register_kernels(table: KernelTable) -> KernelTable {
    table
        .register(Exact, |gpu, operator: &Gather, context| {
            gather_slices(gpu, context, resolve_index("axis", operator.axis, context.input(0)?.shape.len())?)
        })
        .register(Exact, |gpu, _: &ArrayFeatureExtractor, context| {
            gather_slices(gpu, context, context.input(0)?.shape.len() - 1)
        })
        .register(Exact, run_gather_indexed)
        .register_factory(Exact, build_scatter)
        .register(Exact, run_tensor_scatter)
        .register(NotApplicable, run_max_unpool)
        .register(Exact, run_reverse_sequence)
        .register(Exact, run_one_hot)
        .register(NotApplicable, run_likelihood_loss)
}

/// Gathers slices of the first input along `axis`, at the indices in the second input.
fn gather_slices(gpu: &Gpu, context: &Context<'_>, axis: usize) -> Result<DeviceTensor> {
    let data = context.input(0)?.reshape_to_3d(axis..axis + 1);
    let indices = context.input(1)?;
    let output = gpu.generate(data.element, &[data.shape[0], indices.len(), data.shape[2]], |coords| {
        let index = indices.load(coords[1]).check_signed_index(data.shape[1]);
        data.load_at(&replace_coord(coords, 1, index))
    })?;
    Ok(output.reshape(&context.output_shape(0)?))
}

/// Returns a function from the coordinates of a gathered element or an update to a row-major index into the data.
fn build_index_mapper<'a>(
    addressing: Addressing,
    context: &Context<'a>,
) -> Result<impl Fn(&[ShaderValue]) -> ShaderValue + 'a> {
    let data_shape = &context.input(0)?.shape;
    let indices = context.input(1)?;
    let axis = match addressing {
        Addressing::Elements(axis) => resolve_index("axis", axis, data_shape.len())?,
        Addressing::Slices(_) => 0,
    };
    Ok(move |coords: &[ShaderValue]| match addressing {
        Addressing::Elements(_) => {
            let index = indices.load_at(coords).check_signed_index(data_shape[axis]);
            ravel_index(&replace_coord(coords, axis, index), data_shape)
        }
        Addressing::Slices(batch_dims) => {
            let (outer_coords, slice_coords) = coords.split_at(indices.shape.len() - 1);
            let mut data_coords = outer_coords[..batch_dims].to_vec();
            for component in 0..indices.shape[outer_coords.len()] {
                let index = indices.load_at(&[outer_coords, &[component.to_value(ScalarType::I32)]].concat());
                data_coords.push(index.check_signed_index(data_shape[batch_dims + component]));
            }
            data_coords.extend_from_slice(slice_coords);
            ravel_index(&data_coords, data_shape)
        }
    })
}

fn run_gather_indexed(
    gpu: &Gpu,
    &GatherIndexed(addressing): &GatherIndexed,
    context: &Context<'_>,
) -> Result<DeviceTensor> {
    let data = context.input(0)?;
    let to_data_index = build_index_mapper(addressing, context)?;
    gpu.generate_output(context, |coords| data.load(to_data_index(coords)))
}

fn build_scatter(gpu: &Gpu, operator: Arc<Scatter>, inputs: Facts<'_>) -> Result<GpuKernel> {
    let operation = match operator.reduction {
        None => return Ok(gpu.create_kernel(move |gpu, context| run_scatter(gpu, &operator, context))),
        Some(Arithmetic::Mul) => ReduceOp::Product,
        Some(Arithmetic::Min) => ReduceOp::Min,
        Some(Arithmetic::Max) => ReduceOp::Max,
        Some(_) => ReduceOp::Sum,
    };

    let get_static_len = |index| inputs.tensor(index).ok()?.shape().map(|shape| shape.iter().product::<usize>());
    let pair_count =
        get_static_len(0).zip(get_static_len(2)).map(|(data_len, update_len)| data_len.saturating_mul(update_len));
    if pair_count.is_none_or(|pair_count| pair_count > MAX_SCATTER_PAIRS) {
        return Err(Error::unsupported(format_args!(
            "Scatter with a reduction requires static shapes on the GPU, \
             with at most {MAX_SCATTER_PAIRS} pairs of a data element and an update"
        )));
    }
    if inputs.tensor(0)?.element_type == ElementType::Bool {
        return Err(Error::unsupported("Scatter with a reduction of bool data is not supported on the GPU"));
    }
    Ok(gpu.create_kernel(move |gpu, context| run_scatter_reduce(gpu, &operator, operation, context)))
}

fn run_scatter(gpu: &Gpu, operator: &Scatter, context: &Context<'_>) -> Result<DeviceTensor> {
    let data = context.input(0)?;
    let updates = context.input(2)?;
    let to_data_index = build_index_mapper(operator.addressing, context)?;
    let output = gpu.map(data.element, data, |x| x)?;
    gpu.scatter(&output, &updates.shape, |coords| (to_data_index(coords), updates.load_at(coords)))?;
    Ok(output)
}

fn run_scatter_reduce(
    gpu: &Gpu,
    operator: &Scatter,
    operation: ReduceOp,
    context: &Context<'_>,
) -> Result<DeviceTensor> {
    let data = context.input(0)?;
    let updates = context.input(2)?;
    let to_data_index = build_index_mapper(operator.addressing, context)?;
    let scalar_type = data.scalar_type();

    let reduce_updates = |compute_term: &dyn Fn(ShaderValue) -> ShaderValue| {
        gpu.reduce(operation, scalar_type, &[data.len()], updates.len(), &|coords, update_index| {
            let is_match = to_data_index(&unravel_index(update_index, &updates.shape)).eq(coords[0]);
            is_match.select(compute_term(update_index), operation.identity(scalar_type))
        })
    };
    let totals = reduce_updates(&|update_index| updates.load(update_index))?;
    let update_counts = if operator.mean { Some(reduce_updates(&|_| 1.to_value(scalar_type))?) } else { None };

    let output = gpu.generate(data.element, &[data.len()], |coords| {
        let total = operation.combine(data.load(coords[0]), totals.load(coords[0]));
        let Some(update_counts) = update_counts else { return total };
        let term_count = update_counts.load(coords[0]) + 1;
        // An integer mean rounds toward negative infinity.
        if total.is_float() { total / term_count } else { total / term_count - (total % term_count).lt(0) }
    })?;
    Ok(output.reshape(&data.shape))
}

fn run_tensor_scatter(gpu: &Gpu, operator: &TensorScatter, context: &Context<'_>) -> Result<DeviceTensor> {
    let cache = context.input(0)?;
    let update = context.input(1)?;
    let axis = resolve_index("axis", operator.axis, cache.shape.len())?;
    let axis_size = cache.shape[axis];

    let output = gpu.map(cache.element, cache, |x| x)?;
    gpu.scatter(&output, &update.shape, |coords| {
        let index = context.optional_input(2).map_or(coords[axis], |offsets| offsets.load(coords[0]) + coords[axis]);
        let index = if operator.circular { map_padded_index(PadMode::Wrap, index, axis_size) } else { index };
        let cache_coords = replace_coord(coords, axis, index.check_index(axis_size));
        (ravel_index(&cache_coords, &cache.shape), update.load_at(coords))
    })?;
    Ok(output)
}

fn run_max_unpool(gpu: &Gpu, _: &MaxUnpool, context: &Context<'_>) -> Result<DeviceTensor> {
    let values = context.input(0)?;
    let indices = context.input(1)?;
    let output = gpu.generate_output(context, |_| 0.to_value(ScalarType::I32))?;
    gpu.scatter(&output, &[values.len()], |coords| {
        (indices.load(coords[0]).check_index(output.len()), values.load(coords[0]))
    })?;
    Ok(output)
}

fn run_reverse_sequence(gpu: &Gpu, operator: &ReverseSequence, context: &Context<'_>) -> Result<DeviceTensor> {
    let input = context.input(0)?;
    let lengths = context.input(1)?;
    let time_axis = usize::from(operator.batch_first);
    let batch_axis = 1 - time_axis;
    gpu.generate_output(context, |coords| {
        let length = lengths.load(coords[batch_axis]).check_index(input.shape[time_axis] + 1);
        let step = coords[time_axis];
        input.load_at(&replace_coord(coords, time_axis, step.lt(length).select(length - 1 - step, step)))
    })
}

fn run_one_hot(gpu: &Gpu, operator: &OneHot, context: &Context<'_>) -> Result<DeviceTensor> {
    let indices = context.input(0)?;
    let output_shape = context.output_shape(0)?;
    let axis = resolve_index("axis", operator.axis, output_shape.len())?;
    let values = get_host_input(context, 2).ok_or_else(|| Error::invalid("input 2 (values) is required"))?;
    let values = gpu.upload(values)?;
    gpu.generate_output(context, |coords| {
        let mut index = indices.load_at(&[&coords[..axis], &coords[axis + 1..]].concat());
        if index.is_float() {
            index = index.convert(ScalarType::I32);
        }
        if operator.allows_negative_indices {
            index = index.lt(0).select(index + output_shape[axis], index);
        }
        values.load(index.eq(coords[axis]).convert(ScalarType::I32))
    })
}

/// The weight and the weighted loss of one sample. Both are 0 if the sample's class is ignored.
struct SampleLoss {
    weight: ShaderValue,
    loss: ShaderValue,
}

fn run_likelihood_loss(gpu: &Gpu, operator: &LikelihoodLoss, context: &Context<'_>) -> Result<DeviceTensor> {
    let scores = context.input(0)?.reshape_to_3d(1..2);
    let targets = context.input(1)?;
    let compute_sample_loss = |sample: ShaderValue| {
        let class = targets.load(sample);
        let is_included =
            operator.ignore_index.map_or(1.to_value(ScalarType::Bool), |ignore_index| !class.eq(ignore_index));
        let class = is_included.select(class, 0).check_index(scores.shape[1]);
        let weight = context.optional_input(2).map_or(1.to_value(ScalarType::F32), |weights| weights.load(class));
        let score = scores.load_at(&[sample / scores.shape[2], class, sample % scores.shape[2]]);
        SampleLoss { weight: is_included.select(weight, 0), loss: is_included.select(-weight * score, 0) }
    };
    if operator.reduction == LossReduction::None {
        return gpu.generate_output(context, |coords| compute_sample_loss(ravel_index(coords, &targets.shape)).loss);
    }

    // Element 0 is the total weight, and element 1 is the total loss.
    let totals = gpu.reduce(ReduceOp::Sum, ScalarType::F32, &[2], targets.len(), &|coords, sample| {
        let SampleLoss { weight, loss } = compute_sample_loss(sample);
        coords[0].eq(0).select(weight, loss)
    })?;
    gpu.generate_output(context, |_| {
        let total_weight = totals.load(0.to_value(ScalarType::I32));
        let total_loss = totals.load(1.to_value(ScalarType::I32));
        if operator.reduction == LossReduction::Mean { total_loss / total_weight } else { total_loss }
    })
}
