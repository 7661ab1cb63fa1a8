//! Attention, linear attention, rotary embeddings and head repetition.

use veronnx_onnx_ir::ops::{Attention, LinearAttention, RepeatHeads, RotaryEmbedding, ScoreStage, Unary};
use veronnx_onnx_ir::{Dim, ElementType, Result, Tensor, check_allocation};

use super::indices::check_index;
use super::matrix::{compute_matmul, transpose_matrices_if};
use super::unary::apply_unary;
use crate::context::{CpuContext, KernelContext};
use crate::conversion::cast;
use crate::operands::{build_output, cast_to_output_type, read_reals, with_real};
use crate::real::Real;
use crate::softmax::apply_softmax;
use crate::strides::StridedRuns;
use crate::transposes::transpose_parallel;

/// Converts dimensions, which are all known at run time, to sizes.
fn to_sizes(dims: [Dim; 4]) -> [usize; 4] {
    dims.map(|dim| dim.size().unwrap_or(0))
}

/// Returns `input` with the axes (batch, head, sequence, head size). A 3-D input has its heads packed in the last axis.
fn split_heads(
    cpu: &CpuContext,
    input: &Tensor,
    [batch_size, head_count, sequence_len, head_size]: [usize; 4],
) -> Result<Tensor> {
    if input.rank() == 4 {
        return Ok(input.clone());
    }
    transpose_parallel(cpu, &input.reshape(&[batch_size, sequence_len, head_count, head_size])?, &[0, 2, 1, 3])
}

/// The inverse of [`split_heads`]: converts `heads` to the shape and type of output 0.
fn merge_heads(cpu: &CpuContext, call: &KernelContext<'_>, heads: Tensor) -> Result<Tensor> {
    let shape = call.output_shape(0)?;
    if shape.len() == 4 {
        return cast_to_output_type(call, heads);
    }
    cast_to_output_type(call, transpose_parallel(cpu, &heads, &[0, 2, 1, 3])?.reshape(&shape)?)
}

pub(crate) fn run_attention(cpu: &CpuContext, operator: &Attention, call: &KernelContext<'_>) -> Result<Vec<Tensor>> {
    let read_heads =
        |index| split_heads(cpu, call.tensor(index)?, to_sizes(operator.infer_head_dims(call.facts, index)?));
    let prepend_past = |current: Tensor, past_index| match call.optional_tensor(past_index)? {
        Some(past) => Tensor::concat(&[past, &current], 2),
        None => Ok(current),
    };
    let queries = read_heads(0)?;
    let keys = prepend_past(read_heads(1)?, 4)?;
    let values = prepend_past(read_heads(2)?, 5)?;

    let (result, scores) = with_real!(cpu, queries.element_type(), T => {
        compute_attention::<T>(cpu, operator, call, &queries, &keys, &values)
    })?;
    let scores = scores.map(|scores| cast(&scores, queries.element_type())).transpose()?;
    Ok([merge_heads(cpu, call, result)?, keys, values].into_iter().chain(scores).take(call.outputs.len()).collect())
}

/// Returns the attention output, and the intermediate scores if the node outputs them.
fn compute_attention<T: Real>(
    cpu: &CpuContext,
    operator: &Attention,
    call: &KernelContext<'_>,
    queries: &Tensor,
    keys: &Tensor,
    values: &Tensor,
) -> Result<(Tensor, Option<Tensor>)> {
    let [batch_size, head_count, query_count, head_size] = to_sizes(operator.infer_head_dims(call.facts, 0)?);
    let key_head_count = keys.shape()[1];
    let key_count = keys.shape()[2];
    let score_shape = [batch_size, head_count, query_count, key_count];
    check_allocation(T::TYPE, &score_shape)?;

    // Query heads that share a key head are stacked into one matrix.
    let group_rows = head_count / key_head_count * query_count;
    let products = compute_matmul(
        cpu,
        call.control,
        &cast(queries, T::TYPE)?.reshape(&[batch_size, key_head_count, group_rows, head_size])?,
        &transpose_matrices_if(cpu, true, keys)?,
    )?;
    let products = products.values::<T>()?;
    let mask = AttentionMask::<T>::new(operator, call, score_shape)?;
    let scale = T::from_f64(operator.scale.map_or((head_size as f64).sqrt().recip(), f64::from));

    let compute_scores = |last_step: ScoreStage| {
        cpu.map_parallel(products, key_count, 1.0, &|offset, scores| {
            scale_in_place(scores, scale);
            if last_step >= ScoreStage::SoftCap && operator.soft_cap > 0.0 {
                let soft_cap = T::from_f64(operator.soft_cap.into());
                for score in &mut *scores {
                    *score /= soft_cap;
                }
                apply_unary(cpu.level(), Unary::Tanh, scores.into());
                scale_in_place(scores, soft_cap);
            }
            if last_step < ScoreStage::Mask {
                return;
            }
            for (row, scores) in (offset / key_count..).zip(scores.chunks_exact_mut(key_count)) {
                let has_unmasked_key = mask.apply_to_row(row, scores);
                match last_step {
                    ScoreStage::Softmax if has_unmasked_key => apply_softmax(cpu.level(), scores.into(), key_count),
                    ScoreStage::Softmax => scores.fill(T::zero()),
                    _ => {}
                }
            }
        })
    };

    let output_scores = (call.outputs.len() > 3)
        .then(|| Tensor::new(&score_shape, compute_scores(operator.score_output_stage)))
        .transpose()?;
    let weights =
        Tensor::new(&[batch_size, key_head_count, group_rows, key_count], compute_scores(ScoreStage::Softmax))?;
    let result = compute_matmul(cpu, call.control, &weights, values)?;
    Ok((result.reshape(&[batch_size, head_count, query_count, values.shape()[3]])?, output_scores))
}

#[inline]
fn scale_in_place<T: Real>(values: &mut [T], factor: T) {
    for value in values {
        *value *= factor;
    }
}

/// The keys that each query attends to, and the bias that is added to their scores.
struct AttentionMask<'a, T> {
    /// The maximum distance of an attended key before and after the query.
    window: [Option<usize>; 2],
    head_count: usize,
    query_count: usize,
    past_len: usize,
    /// The number of non-padding keys of each batch item.
    valid_key_counts: Option<&'a [i64]>,
    bias: Option<AttentionBias<T>>,
}

/// The `attn_mask` input, converted to an additive bias.
struct AttentionBias<T> {
    values: Vec<T>,
    row_len: usize,
    /// For each row of scores, the row of `values` that is broadcast to it.
    row_indices: Vec<usize>,
}

impl<T: Real> AttentionBias<T> {
    fn new(mask: &Tensor, [batch_size, head_count, query_count, key_count]: [usize; 4]) -> Result<Self> {
        let mut values = T::read_tensor(mask)?.into_owned();
        if mask.element_type() == ElementType::Bool {
            for value in &mut values {
                *value = if value.is_zero() { T::neg_infinity() } else { T::zero() };
            }
        }
        let Some((&row_len, outer_shape)) = mask.shape().split_last() else {
            let row_indices = vec![0; batch_size * head_count * query_count];
            return Ok(Self { values: values.repeat(key_count), row_len: key_count, row_indices });
        };
        let runs = StridedRuns::broadcast(&[batch_size, head_count, query_count], [outer_shape]);
        Ok(Self { values, row_len, row_indices: runs.into_offsets().map(|[index]| index).collect() })
    }

    fn get_row(&self, score_row: usize) -> &[T] {
        &self.values[self.row_indices[score_row] * self.row_len..][..self.row_len]
    }
}

impl<'a, T: Real> AttentionMask<'a, T> {
    fn new(operator: &Attention, call: &KernelContext<'a>, score_shape: [usize; 4]) -> Result<Self> {
        Ok(Self {
            window: operator.window_sizes,
            head_count: score_shape[1],
            query_count: score_shape[2],
            past_len: call.optional_tensor(4)?.map_or(0, |past| past.shape()[2]),
            valid_key_counts: call.optional_tensor(6)?.map(Tensor::values).transpose()?,
            bias: call.optional_tensor(3)?.map(|mask| AttentionBias::new(mask, score_shape)).transpose()?,
        })
    }

    /// Masks the `scores` of one `row`. Returns whether any key remains unmasked.
    fn apply_to_row(&self, row: usize, scores: &mut [T]) -> bool {
        let key_count = scores.len() as i64;
        let batch_index = row / (self.head_count * self.query_count);
        let valid_count = self.valid_key_counts.map(|counts| counts[batch_index].clamp(0, key_count));
        let first_query = valid_count.map_or(self.past_len as i64, |count| count - self.query_count as i64);
        let query_index = first_query + (row % self.query_count) as i64;

        let [left_window, right_window] = self.window;
        let start = left_window.map_or(0, |size| query_index - size as i64).clamp(0, key_count) as usize;
        let end = right_window.map_or(key_count, |size| query_index + size as i64 + 1);
        let end = end.clamp(0, valid_count.unwrap_or(key_count)) as usize;
        let biases = self.bias.as_ref().map(|bias| bias.get_row(row));
        let end = biases.map_or(end, |biases| end.min(biases.len())).max(start);
        scores[..start].fill(T::neg_infinity());
        scores[end..].fill(T::neg_infinity());

        let Some(biases) = biases.and_then(|biases| biases.get(start..end)) else { return start < end };
        for (score, &bias) in scores[start..].iter_mut().zip(biases) {
            *score += bias;
        }
        biases.iter().any(|&bias| bias != T::neg_infinity())
    }
}

pub(crate) fn run_repeat_heads(_: &CpuContext, _: &RepeatHeads, call: &KernelContext<'_>) -> Result<Tensor> {
    let input = call.tensor(0)?;
    let head_count = call.output_shape(0)?[1];
    let source_heads: Vec<_> = (0..head_count).map(|head| head / (head_count / input.shape()[1])).collect();
    input.take(1, &source_heads)
}

pub(crate) fn run_rotary_embedding(
    cpu: &CpuContext,
    operator: &RotaryEmbedding,
    call: &KernelContext<'_>,
) -> Result<Tensor> {
    let shape = to_sizes(operator.infer_head_dims(call.facts)?);
    let [batch_size, head_count, sequence_len, head_size] = shape;
    let cache_shape = call.tensor(1)?.shape();
    let cache_rows: Vec<_> = match call.optional_tensor(3)? {
        Some(position_ids) => position_ids
            .values::<i64>()?
            .iter()
            .map(|&position_id| check_index("position", position_id, cache_shape[0]))
            .collect::<Result<_>>()?,
        None => (0..batch_size * sequence_len).collect(),
    };
    let data = split_heads(cpu, call.tensor(0)?, shape)?;
    let pair_count = cache_shape[cache_shape.len() - 1];
    let pair_stride = if operator.interleaved { 2 } else { 1 };
    let pair_distance = if operator.interleaved { 1 } else { pair_count };

    let rotated = with_real!(cpu, data.element_type(), T => {
        let cosines = read_reals::<T>(call, 1)?;
        let sines = read_reals::<T>(call, 2)?;
        Tensor::new(&shape, cpu.map_parallel(&data.to_numbers::<T>()?, head_size, 1.0, &|offset, heads| {
            for (row, head) in (offset / head_size..).zip(heads.chunks_exact_mut(head_size)) {
                let token = row / (head_count * sequence_len) * sequence_len + row % sequence_len;
                let cache_offset = cache_rows[token] * pair_count;
                let rotations = cosines[cache_offset..][..pair_count].iter().zip(&sines[cache_offset..]);
                for (index, (cosine, sine)) in (0..).step_by(pair_stride).zip(rotations) {
                    let x = head[index];
                    let y = head[index + pair_distance];
                    head[index] = cosine * x - sine * y;
                    head[index + pair_distance] = sine * x + cosine * y;
                }
            }
        }))
    });
    merge_heads(cpu, call, rotated?)
}

/// Returns the product of `vector` and the row-major `matrix`, which has `column_count` columns.
fn multiply_vector_matrix(vector: &[f32], matrix: &[f32], column_count: usize) -> Vec<f32> {
    let mut sums = vec![0.0; column_count];
    for (row, weight) in matrix.chunks_exact(column_count).zip(vector) {
        for (sum, x) in sums.iter_mut().zip(row) {
            *sum += weight * x;
        }
    }
    sums
}

/// Computes in `f32`, as the specification requires.
pub(crate) fn run_linear_attention(
    _: &CpuContext,
    operator: &LinearAttention,
    call: &KernelContext<'_>,
) -> Result<Vec<Tensor>> {
    let queries = read_reals::<f32>(call, 0)?;
    let keys = read_reals::<f32>(call, 1)?;
    let values = read_reals::<f32>(call, 2)?;
    let mut states = read_reals::<f32>(call, 3)?.into_owned();
    let log_decays = read_reals::<f32>(call, 4)?;
    let update_rates = read_reals::<f32>(call, 5)?;

    let [query_head_count, key_head_count, head_count] = operator.head_counts;
    let sequence_len = call.tensor(0)?.shape()[1];
    let state_shape = call.output_shape(1)?;
    let token_count = state_shape[0] * sequence_len;
    let key_size = state_shape[2];
    let value_size = state_shape[3];
    let state_len = key_size * value_size;
    let output_head_count = head_count.max(query_head_count);
    let scale = operator.scale.unwrap_or((key_size as f32).sqrt().recip());
    states.resize(state_shape.iter().product(), 0.0);

    let mut results = Vec::new();
    let mut state_history = Vec::new();
    for token_head in 0..token_count * head_count {
        let token = token_head / head_count;
        let head = token_head % head_count;
        let state = &mut states[(token / sequence_len * head_count + head) * state_len..][..state_len];

        let decays_per_head = log_decays.len() / (token_count * head_count);
        if decays_per_head > 0 {
            let decays = log_decays[token_head * decays_per_head..][..decays_per_head].iter().map(|decay| decay.exp());
            for (row, decay) in state.chunks_exact_mut(value_size).zip(decays.cycle()) {
                scale_in_place(row, decay);
            }
        }

        // With an update rate (the delta rule), the update is the error of the value that the state
        // predicts for the key.
        let key = &keys[(token * key_head_count + head / (head_count / key_head_count)) * key_size..][..key_size];
        let mut update = values[token_head * value_size..][..value_size].to_vec();
        if let Some(rate) = update_rates.get(if update_rates.len() == token_count { token } else { token_head }) {
            for (value, predicted) in update.iter_mut().zip(multiply_vector_matrix(key, state, value_size)) {
                *value = rate * (*value - predicted);
            }
        }
        for (row, key) in state.chunks_exact_mut(value_size).zip(key) {
            for (x, update) in row.iter_mut().zip(&update) {
                *x += key * update;
            }
        }

        let group_size = output_head_count / head_count;
        for output_head in (head * group_size..).take(group_size) {
            let query_head = output_head / (output_head_count / query_head_count);
            let query = &queries[(token * query_head_count + query_head) * key_size..];
            results.extend(multiply_vector_matrix(query, state, value_size).into_iter().map(|sum| scale * sum));
        }
        if call.outputs.len() > 2 {
            state_history.extend_from_slice(state);
        }
    }
    let outputs = (0..call.outputs.len()).zip([results, states, state_history]);
    outputs.map(|(index, values)| build_output(call, index, values)).collect()
}
