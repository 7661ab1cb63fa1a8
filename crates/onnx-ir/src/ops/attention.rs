//! Scaled dot-product attention and rotary position embeddings.

use super::batch_axis::is_leading_batch_with;
use super::prelude::*;

/// Returns `[batch, heads, sequence length, head size]` of input `index`. An input of rank 3 has `head_count` heads
/// packed in its last axis, and `attribute` names the source of that count.
fn infer_head_dims(inputs: Facts<'_>, index: usize, head_count: Option<usize>, attribute: &str) -> Result<[Dim; 4]> {
    let Some([batch, sequence_length, hidden_size]) = inputs.get_dims(index)? else {
        return inputs.unify_dims(index, [ANY_DIM; 4]);
    };
    let Some(head_count) = head_count else {
        return Err(Error::invalid(format_args!("{attribute} is required for inputs of rank 3")));
    };
    let head_size = hidden_size.divide_exact(head_count, format_args!("size of axis 2 of input {index}"))?;
    Ok([batch.clone(), head_count.into(), sequence_length.clone(), head_size])
}

/// The stage of [`Attention`] after which the scores are output.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum ScoreStage {
    /// The scaled product of queries and keys.
    Product,
    /// The soft cap.
    SoftCap,
    /// The addition of the mask.
    Mask,
    /// The softmax.
    Softmax,
}

/// Scaled dot-product attention. Inputs: queries, keys, values, and optionally the mask, past keys, past values and
/// the number of unpadded keys. Outputs: the result, present keys, present values and scores.
#[derive(Debug, PartialEq)]
pub struct Attention {
    /// The multiplier of the scores. The default is `1 / sqrt(head_size)`.
    pub scale: Option<f32>,
    /// If positive, each score becomes `soft_cap * tanh(score / soft_cap)`.
    pub soft_cap: f32,
    /// The maximum number of keys before and after a query's position that it attends to.
    pub window_sizes: [Option<usize>; 2],
    /// The stage whose scores are output.
    pub score_output_stage: ScoreStage,
    query_head_count: Option<usize>,
    key_head_count: Option<usize>,
    output_count: usize,
}

impl Attention {
    pub(super) fn parse(node: &mut NodeAttributes<'_>) -> ParseResult {
        let parse_window_size = |name| (node.get_int(name, -1) != -1).then(|| node.get_count(name, 0, 0)).transpose();
        let right_window_size =
            if node.get_bool("is_causal", false) { Some(0) } else { parse_window_size("right_window_size")? };

        let has_past_key = node.has_input(4);
        if has_past_key != node.has_input(5) {
            return Err(Error::invalid("past_key and past_value must both be set or both be omitted"));
        }
        if has_past_key && node.has_input(6) {
            return Err(Error::invalid("past_key and past_value cannot be combined with nonpad_kv_seqlen"));
        }

        let stages = [ScoreStage::Product, ScoreStage::SoftCap, ScoreStage::Mask, ScoreStage::Softmax];
        let output_mode = node.get_int("qk_matmul_output_mode", 0);
        wrap_operator(Self {
            scale: node.get_optional_float("scale"),
            soft_cap: node.get_float("softcap", 0.0),
            window_sizes: [parse_window_size("left_window_size")?, right_window_size],
            score_output_stage: stages[expect_index("qk_matmul_output_mode", output_mode, stages.len())?],
            query_head_count: node.get_nonzero_count("q_num_heads")?,
            key_head_count: node.get_nonzero_count("kv_num_heads")?,
            output_count: node.output_count(),
        })
    }

    /// Returns `[batch, heads, sequence length, head size]` of the queries (`input_index` 0), keys (1) or values (2).
    pub fn infer_head_dims(&self, inputs: Facts<'_>, input_index: usize) -> Result<[Dim; 4]> {
        if input_index == 0 {
            infer_head_dims(inputs, input_index, self.query_head_count, "q_num_heads")
        } else {
            infer_head_dims(inputs, input_index, self.key_head_count, "kv_num_heads")
        }
    }
}

/// Checks that the optional mask broadcasts to `score_dims`. Its last axis may be shorter than the number of keys.
fn check_attention_mask(inputs: Facts<'_>, score_dims: [&Dim; 4]) -> Result<()> {
    let [batch, head_count, query_count, key_count] = score_dims;
    inputs.check_broadcastable_to(3, &[batch.clone(), head_count.clone(), query_count.clone(), Dim::Unknown])?;
    if let (Some([.., Dim::Known(mask_length)]), Some(key_count)) = (inputs.get_dims(3)?, key_count.size())
        && *mask_length > key_count.max(1)
    {
        return Err(Error::mismatch("size of the mask's last axis", format_args!("at most {key_count}"), mask_length));
    }
    Ok(())
}

impl Operator for Attention {
    fn kind(&self) -> OperatorKind {
        OperatorKind::Other
    }

    fn is_batch_separable(&self, _: Facts<'_>, _: BatchAxes<'_>) -> bool {
        // Conservative: the batch axis of the mask depends on its rank.
        false
    }

    fn infer(&self, inputs: Facts<'_>) -> Result<OutputFacts> {
        let [query_batch, query_head_count, query_count, query_size] = self.infer_head_dims(inputs, 0)?;
        let [key_batch, key_head_count, key_count, key_size] = self.infer_head_dims(inputs, 1)?;
        let [value_batch, value_head_count, value_count, value_size] = self.infer_head_dims(inputs, 2)?;
        let batch = query_batch.unify(&key_batch, "batch of the keys")?.unify(&value_batch, "batch of the values")?;
        let key_size = query_size.unify(&key_size, "head size of the keys")?;
        let key_head_count = key_head_count.unify(&value_head_count, "heads of the values")?;
        let key_count = key_count.unify(&value_count, "number of values")?;
        query_head_count.divide_exact(&key_head_count, "heads of the queries")?;

        let [_, _, past_count, _] = inputs.unify_dims(4, [&batch, &key_head_count, ANY_DIM, &key_size])?;
        inputs.unify_dims(5, [&batch, &key_head_count, &past_count, &value_size])?;
        inputs.unify_dims(6, [&batch])?;
        let total_key_count = if inputs.is_present(4) { past_count.saturating_add(&key_count) } else { key_count };
        let score_dims = [&batch, &query_head_count, &query_count, &total_key_count];
        check_attention_mask(inputs, score_dims)?;

        let element_type = inputs.element_type(0)?;
        let result = match inputs.tensor(0)?.rank() {
            Some(3) => TensorFact::from_dims(
                element_type,
                [&batch, &query_count, &query_head_count.saturating_mul(&value_size)],
            ),
            Some(_) => TensorFact::from_dims(element_type, [&batch, &query_head_count, &query_count, &value_size]),
            None => TensorFact::new(element_type, None),
        };
        let present_keys = TensorFact::from_dims(element_type, [&batch, &key_head_count, &total_key_count, &key_size]);
        let present_values =
            TensorFact::from_dims(inputs.element_type(2)?, [&batch, &key_head_count, &total_key_count, &value_size]);
        let scores = TensorFact::from_dims(element_type, score_dims);
        take_outputs(self.output_count, [result, present_keys, present_values, scores])
    }
}

/// Repeats each head of input 0 to match the head count of input 1, for grouped-query attention.
#[derive(Debug, PartialEq)]
pub struct RepeatHeads;

impl Operator for RepeatHeads {
    fn kind(&self) -> OperatorKind {
        OperatorKind::Repetition
    }

    fn is_batch_separable(&self, _: Facts<'_>, batch_axes: BatchAxes<'_>) -> bool {
        is_leading_batch_with(batch_axes, &[1])
    }

    fn infer(&self, inputs: Facts<'_>) -> Result<OutputFacts> {
        let [batch, input_head_count, sequence_length, head_size] = inputs.unify_dims(0, [ANY_DIM; 4])?;
        let [batch, output_head_count, ..] = inputs.unify_dims(1, [&batch, ANY_DIM, ANY_DIM, ANY_DIM])?;
        output_head_count.divide_exact(input_head_count, "heads of the queries")?;
        single_output(TensorFact::from_dims(
            inputs.element_type(0)?,
            [batch, output_head_count, sequence_length, head_size],
        ))
    }
}

/// Rotates pairs of elements in each head by a position-dependent angle. Inputs: data, cosine cache, sine cache, and
/// optionally each token's row index in the caches.
#[derive(Debug, PartialEq)]
pub struct RotaryEmbedding {
    /// Whether a pair is two adjacent elements rather than one element from each half.
    pub interleaved: bool,
    head_count: Option<usize>,
    /// The number of rotated elements per head. The default is the head size.
    rotary_size: Option<usize>,
}

impl RotaryEmbedding {
    pub(super) fn parse(node: &mut NodeAttributes<'_>) -> ParseResult {
        wrap_operator(Self {
            interleaved: node.get_bool("interleaved", false),
            head_count: node.get_nonzero_count("num_heads")?,
            rotary_size: node.get_nonzero_count("rotary_embedding_dim")?,
        })
    }

    /// Returns `[batch, heads, sequence length, head size]` of the data.
    pub fn infer_head_dims(&self, inputs: Facts<'_>) -> Result<[Dim; 4]> {
        infer_head_dims(inputs, 0, self.head_count, "num_heads")
    }
}

impl Operator for RotaryEmbedding {
    fn kind(&self) -> OperatorKind {
        OperatorKind::Other
    }

    fn is_batch_separable(&self, _: Facts<'_>, batch_axes: BatchAxes<'_>) -> bool {
        is_leading_batch_with(batch_axes, &[3])
    }

    fn infer(&self, inputs: Facts<'_>) -> Result<OutputFacts> {
        let [batch, _, sequence_length, head_size] = self.infer_head_dims(inputs)?;
        if let (Some(rotary_size), Some(head_size)) = (self.rotary_size, head_size.size())
            && rotary_size > head_size
        {
            return Err(Error::mismatch("rotary_embedding_dim", format_args!("at most {head_size}"), rotary_size));
        }
        let pair_count =
            self.rotary_size.map_or(head_size, Dim::Known).divide_exact(2, "number of rotated elements")?;

        let token_dims = inputs.unify_dims(3, [&batch, &sequence_length])?;
        let cache_row_dims = if inputs.is_present(3) { &[Dim::Unknown][..] } else { &token_dims };
        let cache_dims = inputs.unify_shape(1, &[cache_row_dims, &[pair_count]].concat())?;
        inputs.unify_shape(2, &cache_dims)?;
        single_output(inputs.copy_type_and_shape(0)?)
    }
}

#[cfg(test)]
mod tests {
    use crate::ops::test_support::{assert_inferred_outputs, assert_rejected};

    #[test]
    fn attention_with_valid_inputs_infers_outputs() {
        assert_inferred_outputs(&[
            ("Attention float[N, 4, 5, 8]; float[N, 2, 6, 8]; float[N, 2, 6, 3]", "float[N, 4, 5, 3]"),
            (
                "Attention(q_num_heads=4, kv_num_heads=2) float[1, 5, 32]; float[1, 6, 16]; float[1, 6, 6]",
                "float[1, 5, 12]",
            ),
            ("RotaryEmbedding float[N, 2, 5, 8]; float[50, 4]; float[50, 4]; int64[N, 5]", "float[N, 2, 5, 8]"),
        ]);
    }

    #[test]
    fn attention_with_invalid_inputs_is_rejected() {
        assert_rejected(&[
            ("Attention float[1, 5, 8]; float[1, 5, 8]; float[1, 5, 8]", "q_num_heads is required"),
            ("Attention float[1, 1, 2, 8]; float[1, 1, 2, 8]; float[1, 1, 2, 8]; bool[2, 3]", "mask's last axis"),
            ("RotaryEmbedding float[1, 2, 5, 7]; float; float", "number of rotated elements"),
        ]);
    }
}
