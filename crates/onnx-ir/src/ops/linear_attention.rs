//! Linear attention.

use super::prelude::*;

/// Attention as a recurrence over a state matrix. Inputs: queries, keys, values, and optionally the initial state, the
/// log decay and the delta rule's update rate `beta`. Outputs: the result, the final state and all states.
#[derive(Debug, PartialEq)]
pub struct LinearAttention {
    /// The number of query heads, key heads and value heads.
    pub head_counts: [usize; 3],
    /// The multiplier of the result. The default is `1 / sqrt(head_size)`.
    pub scale: Option<f32>,
    output_count: usize,
}

impl LinearAttention {
    pub(super) fn parse(node: &mut NodeAttributes<'_>) -> ParseResult {
        check_update_rule(node)?;

        let query_head_count = node.get_count("q_num_heads", 0, 1)?;
        let key_head_count = node.get_count("kv_num_heads", 0, 1)?;
        let value_head_count = node.get_nonzero_count("v_num_heads")?;
        Dim::Known(value_head_count.unwrap_or(query_head_count))
            .divide_exact(key_head_count, "q_num_heads or v_num_heads")?;
        if value_head_count.is_some() {
            expect_eq("q_num_heads", key_head_count, query_head_count)?;
        }

        wrap_operator(Self {
            head_counts: [query_head_count, key_head_count, value_head_count.unwrap_or(key_head_count)],
            scale: node.get_optional_float("scale").filter(|&scale| scale != 0.0),
            output_count: node.output_count(),
        })
    }
}

/// Checks that the inputs `decay` and `beta` are present exactly if `update_rule` uses them.
fn check_update_rule(node: &NodeAttributes<'_>) -> Result<()> {
    let rules =
        [("gated_delta", (true, true)), ("linear", (false, false)), ("gated", (true, false)), ("delta", (false, true))];
    let (uses_decay, uses_beta) = node.get_choice("update_rule", &rules)?;
    for (input_name, input_index, is_used) in [("decay", 4, uses_decay), ("beta", 5, uses_beta)] {
        if node.has_input(input_index) != is_used {
            let rule = node.get_string("update_rule", "gated_delta")?;
            let requirement = if is_used { "requires" } else { "does not accept" };
            return Err(Error::invalid(format_args!("update_rule: '{rule}' {requirement} the input {input_name}")));
        }
    }
    Ok(())
}

impl Operator for LinearAttention {
    fn kind(&self) -> OperatorKind {
        OperatorKind::Other
    }

    fn is_batch_separable(&self, _: Facts<'_>, _: BatchAxes<'_>) -> bool {
        false
    }

    fn infer(&self, inputs: Facts<'_>) -> Result<OutputFacts> {
        let [query_head_count, key_head_count, value_head_count] = self.head_counts;
        let [batch, length, query_width] = inputs.unify_dims(0, [ANY_DIM; 3])?;
        let key_size = query_width.divide_exact(query_head_count, "size of axis 2 of the queries")?;
        inputs.unify_dims(1, [&batch, &length, &key_size.saturating_mul(key_head_count)])?;
        let [.., value_width] = inputs.unify_dims(2, [&batch, &length, ANY_DIM])?;
        let value_size = value_width.divide_exact(value_head_count, "size of axis 2 of the values")?;
        if key_size == Dim::Known(0) || value_size == Dim::Known(0) {
            return Err(Error::mismatch("head size of the keys and the values", "1 or more", 0));
        }
        let state_dims = inputs.unify_dims(3, [&batch, &value_head_count.into(), &key_size, &value_size])?;

        // `decay` is per head or per key element, and `beta` is per head or shared by all heads.
        for (input_index, alternative_width) in [(4, key_size.saturating_mul(value_head_count)), (5, 1.into())] {
            let [.., width] = inputs.unify_dims(input_index, [&batch, &length, ANY_DIM])?;
            if width != value_head_count.into() {
                let subject = format_args!("size of axis 2 of input {input_index}, unless {value_head_count}");
                alternative_width.unify(&width, subject)?;
            }
        }

        let result_width = value_size.saturating_mul(value_head_count.max(query_head_count));
        let result = TensorFact::from_dims(inputs.element_type(0)?, [&batch, &length, &result_width]);
        let state_type = inputs.element_type(if inputs.is_present(3) { 3 } else { 0 })?;
        let final_state = TensorFact::from_dims(state_type, &state_dims);
        let all_states = TensorFact::from_dims(state_type, [&batch, &length].into_iter().chain(&state_dims[1..]));
        take_outputs(self.output_count, [result, final_state, all_states])
    }
}

#[cfg(test)]
mod tests {
    use crate::ops::test_support::{assert_inferred_outputs, assert_rejected};

    #[test]
    fn linear_attention_with_valid_inputs_infers_outputs() {
        assert_inferred_outputs(&[(
            "LinearAttention(update_rule=linear, q_num_heads=2, kv_num_heads=1) float[N, 5, 8]; float; float[N, 5, 3]",
            "float[N, 5, 6]",
        )]);
    }

    #[test]
    fn linear_attention_with_invalid_inputs_is_rejected() {
        assert_rejected(&[(
            "LinearAttention(q_num_heads=1, kv_num_heads=1) float; float; float",
            "requires the input decay",
        )]);
    }
}
