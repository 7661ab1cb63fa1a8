//! Attention and RotaryEmbedding.

use veronnx_onnx_ir::ops::{Attention, RotaryEmbedding, ScoreStage};
use veronnx_onnx_ir::{Dim, ElementType, Result};
use veronnx_runtime::DeviceTensor;

use super::data_movement::{concatenate, permute_axes};
use super::normalization::compute_softmax;
use crate::context::{Context, Gpu};
use crate::coordinates::replace_coord;
use crate::kernel_table::IntegerSupport::NotApplicable;
use crate::kernel_table::KernelTable;
use crate::matmul::{BatchedMatMul, MatrixCoords};
use crate::scalar_type::ScalarType;
use crate::shader::{Operand, ShaderValue};
use crate::tensor::TensorExt;

// The indices of Attention's optional inputs.
const MASK_INPUT: usize = 3;
const PAST_KEY_INPUT: usize = 4;
const PAST_VALUE_INPUT: usize = 5;
const VALID_LENGTH_INPUT: usize = 6;

pub(crate) fn register_kernels(table: KernelTable) -> KernelTable {
    table.register_multi_output(NotApplicable, run_attention).register(NotApplicable, run_rotary_embedding)
}

/// Converts `input` to the layout `[batch, heads, sequence, head size]`, whose sizes are `dims`.
fn split_heads(gpu: &Gpu, input: &DeviceTensor, dims: [Dim; 4]) -> Result<DeviceTensor> {
    if input.shape.len() == 4 {
        return Ok(input.clone());
    }
    let [batch_size, head_count, sequence_length, head_size] = dims.map(|dim| dim.size().unwrap_or(0));
    permute_axes(gpu, &input.reshape(&[batch_size, sequence_length, head_count, head_size]), &[0, 2, 1, 3])
}

/// Converts `heads` from the layout of [`split_heads`] to that of the first output.
fn merge_heads(gpu: &Gpu, context: &Context<'_>, heads: DeviceTensor) -> Result<DeviceTensor> {
    let output_shape = context.output_shape(0)?;
    if output_shape.len() == 4 {
        return Ok(heads);
    }
    Ok(permute_axes(gpu, &heads, &[0, 2, 1, 3])?.reshape(&output_shape))
}

/// Loads a key or value element for a query head. Consecutive query heads share one key-value head.
fn load_shared_head(tensor: &DeviceTensor, query_head_count: usize, [batch_head, key, k]: MatrixCoords) -> ShaderValue {
    let group_size = query_head_count / tensor.shape[1];
    tensor.load_at(&[batch_head / query_head_count, batch_head % query_head_count / group_size, key, k])
}

fn run_attention(gpu: &Gpu, operator: &Attention, context: &Context<'_>) -> Result<Vec<DeviceTensor>> {
    let split_input = |index| split_heads(gpu, context.input(index)?, operator.infer_head_dims(context.facts, index)?);
    let prepend_past = |past_index, current: DeviceTensor| match context.optional_input(past_index) {
        Some(past) => concatenate(gpu, &[past.clone(), current], 2),
        None => Ok(current),
    };
    let queries = split_input(0)?;
    let keys = prepend_past(PAST_KEY_INPUT, split_input(1)?)?;
    let values = prepend_past(PAST_VALUE_INPUT, split_input(2)?)?;

    let [batch_size, head_count, query_count] = [0, 1, 2].map(|axis| queries.shape[axis]);
    let key_count = keys.shape[2];
    let value_size = values.shape[3];
    let weights = compute_scores(gpu, operator, context, &queries, &keys, ScoreStage::Softmax)?;
    let load_weight =
        |[batch_head, query, key]: MatrixCoords| weights.load((batch_head * query_count + query) * key_count + key);
    let load_value = |coords| load_shared_head(&values, head_count, coords);
    let shape = [batch_size * head_count, query_count, value_size];
    let matmul = BatchedMatMul::new(ScalarType::F32, shape, key_count, &load_weight, &load_value);
    let heads = matmul.run(gpu, queries.element, |sum, _| sum)?;
    let heads = heads.reshape(&[batch_size, head_count, query_count, value_size]);

    let mut outputs = vec![merge_heads(gpu, context, heads)?, keys.clone(), values.clone()];
    outputs.truncate(context.outputs.len());
    if context.outputs.len() > 3 {
        let scores = compute_scores(gpu, operator, context, &queries, &keys, operator.score_output_stage)?;
        outputs.push(gpu.cast(&scores.reshape(&context.output_shape(3)?), queries.element)?);
    }
    Ok(outputs)
}

/// Computes the attention scores up to and including `last_step`.
fn compute_scores(
    gpu: &Gpu,
    operator: &Attention,
    context: &Context<'_>,
    queries: &DeviceTensor,
    keys: &DeviceTensor,
    last_step: ScoreStage,
) -> Result<DeviceTensor> {
    let [batch_size, head_count, query_count, head_size] = [0, 1, 2, 3].map(|axis| queries.shape[axis]);
    let key_count = keys.shape[2];
    let load_query =
        |[batch_head, query, k]: MatrixCoords| queries.load((batch_head * query_count + query) * head_size + k);
    let load_key = |[batch_head, k, key]: MatrixCoords| load_shared_head(keys, head_count, [batch_head, key, k]);

    let shape = [batch_size * head_count, query_count, key_count];
    let matmul = BatchedMatMul {
        static_dimension: head_size,
        ..BatchedMatMul::new(ScalarType::F32, shape, head_size, &load_query, &load_key)
    };
    let scores = matmul.run(gpu, ElementType::F32, |sum, [batch_head, query, key]| {
        let mut score = sum * operator.scale.unwrap_or((head_size as f32).sqrt().recip());
        if last_step >= ScoreStage::SoftCap && operator.soft_cap > 0.0 {
            score = (score / operator.soft_cap).tanh() * operator.soft_cap;
        }
        if last_step >= ScoreStage::Mask {
            let coords = [batch_head / head_count, batch_head % head_count, query, key];
            score = apply_mask(operator, context, score, coords, query_count, key_count);
        }
        score
    })?;
    if last_step == ScoreStage::Softmax { compute_softmax(gpu, &scores.reshape_to_3d(2..3), true) } else { Ok(scores) }
}

/// Adds the attention bias to `score`, or returns negative infinity if the key is masked for the query.
fn apply_mask(
    operator: &Attention,
    context: &Context<'_>,
    mut score: ShaderValue,
    coords: [ShaderValue; 4],
    query_count: usize,
    key_count: usize,
) -> ShaderValue {
    let [batch, _, query, key] = coords;
    let valid_length = context
        .optional_input(VALID_LENGTH_INPUT)
        .map(|lengths| lengths.load(batch).max(0).min(key_count).convert(ScalarType::I32));
    let query_offset = match valid_length {
        Some(valid_length) => valid_length - query_count,
        None => context.optional_input(PAST_KEY_INPUT).map_or(0, |past| past.shape[2]).to_value(ScalarType::I32),
    };
    let relative_position = key - query - query_offset;

    let mut is_visible = key.lt(valid_length.unwrap_or(key_count.to_value(ScalarType::I32)));
    for (window_size, distance) in operator.window_sizes.into_iter().zip([-relative_position, relative_position]) {
        if let Some(window_size) = window_size {
            is_visible = is_visible & distance.le(window_size);
        }
    }
    if let Some(mask) = context.optional_input(MASK_INPUT) {
        if let Some(&mask_width) = mask.shape.last() {
            is_visible = is_visible & key.lt(mask_width);
        }
        if mask.element == ElementType::Bool {
            is_visible = is_visible & mask.load_at(&coords);
        } else {
            score = score + mask.load_at(&coords);
        }
    }
    is_visible.select(score, f32::NEG_INFINITY)
}

fn run_rotary_embedding(gpu: &Gpu, operator: &RotaryEmbedding, context: &Context<'_>) -> Result<DeviceTensor> {
    let input = split_heads(gpu, context.input(0)?, operator.infer_head_dims(context.facts)?)?;
    let cosines = context.input(1)?;
    let sines = context.input(2)?;
    let position_ids = context.optional_input(3);
    let pair_count = cosines.shape[cosines.shape.len() - 1];
    let pair_stride = if operator.interleaved { 1 } else { pair_count };

    let heads = gpu.generate(input.element, &input.shape, |coords| {
        let token = coords[0] * input.shape[2] + coords[2];
        let cache_row = position_ids.map_or(token, |ids| ids.load(token).check_index(cosines.shape[0]));
        let channel = coords[3];
        let pair = if operator.interleaved { channel / 2 } else { channel % pair_count };
        let index_in_pair = if operator.interleaved { channel % 2 } else { channel / pair_count };

        let x = input.load_at(coords);
        let next = input.load_at(&replace_coord(coords, 3, channel + pair_stride));
        let previous = input.load_at(&replace_coord(coords, 3, channel - pair_stride));
        let orthogonal = index_in_pair.eq(0).select(-next, previous);
        let cache_index = cache_row * pair_count + pair;
        channel.lt(2 * pair_count).select(cosines.load(cache_index) * x + sines.load(cache_index) * orthogonal, x)
    })?;
    merge_heads(gpu, context, heads)
}
