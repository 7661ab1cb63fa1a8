//! Recurrent layers.

use super::activation::Activation;
use super::elementwise::Unary;
use super::prelude::*;

/// The cell type of a recurrent layer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RecurrentCell {
    /// The Elman cell of RNN.
    Simple,
    /// GRU, whose gates are ordered update, reset, hidden.
    Gru {
        /// Whether the reset gate is applied after the linear transformation of the hidden state.
        linear_before_reset: bool,
    },
    /// LSTM, whose gates are ordered input, output, forget, cell.
    Lstm {
        /// Whether the forget gate is `1 - input_gate`.
        coupled: bool,
    },
}

impl RecurrentCell {
    /// Returns the number of gates.
    pub fn gate_count(self) -> usize {
        match self {
            Self::Simple => 1,
            Self::Gru { .. } => 3,
            Self::Lstm { .. } => 4,
        }
    }

    fn default_activations(self) -> &'static [Unary] {
        match self {
            Self::Simple => &[Unary::Tanh],
            Self::Gru { .. } => &[Unary::Sigmoid, Unary::Tanh],
            Self::Lstm { .. } => &[Unary::Sigmoid, Unary::Tanh, Unary::Tanh],
        }
    }
}

/// RNN, GRU and LSTM. Inputs: sequences, input weights, recurrence weights, and optionally biases, sequence lengths,
/// initial hidden state, initial cell state and peephole weights. Outputs: all hidden states, the final hidden state
/// and the final cell state.
#[derive(Debug, PartialEq)]
pub struct Recurrent {
    /// The cell type.
    pub cell: RecurrentCell,
    /// For each direction: whether it is reversed, and its activation functions.
    pub directions: Vec<(bool, Vec<Activation>)>,
    /// The input of each activation is clamped to `[-clip, clip]`.
    pub clip: f32,
    /// Whether the batch is the first axis of the sequences, the states and the outputs.
    pub batch_first: bool,
    hidden_size: Dim,
}

impl Recurrent {
    pub(super) fn parse(node: &NodeAttributes<'_>, cell: RecurrentCell) -> ParseResult {
        let directions = [("forward", &[false][..]), ("reverse", &[true]), ("bidirectional", &[false, true])];
        let reverse_flags = node.get_choice("direction", &directions)?;

        let default_activations = cell.default_activations();
        let mut activations = Activation::parse_list(node)?;
        if activations.is_empty() {
            activations = default_activations.repeat(reverse_flags.len()).into_iter().map(Activation::Unary).collect();
        }
        let expected_count = default_activations.len() * reverse_flags.len();
        if activations.len() < expected_count {
            return Err(Error::mismatch("length of activations", expected_count, activations.len()));
        }
        let activations_by_direction = activations.chunks(default_activations.len()).map(<[_]>::to_vec);

        wrap_operator(Self {
            cell,
            directions: reverse_flags.iter().copied().zip(activations_by_direction).collect(),
            clip: node.get_float("clip", f32::INFINITY).abs(),
            batch_first: node.get_bool("layout", false),
            hidden_size: node
                .has_attribute("hidden_size")
                .then(|| node.get_count("hidden_size", 0, 1))
                .transpose()?
                .into(),
        })
    }
}

impl Operator for Recurrent {
    fn kind(&self) -> OperatorKind {
        OperatorKind::Other
    }

    fn is_batch_separable(&self, _: Facts<'_>, _: BatchAxes<'_>) -> bool {
        // Conservative: the batch axis differs between the sequences, the lengths and the states.
        false
    }

    fn infer(&self, inputs: Facts<'_>) -> Result<OutputFacts> {
        let direction_count = &Dim::Known(self.directions.len());
        let [first_dim, second_dim, input_size] = &inputs.unify_dims(0, [ANY_DIM; 3])?;
        let (batch, step_count) = if self.batch_first { (first_dim, second_dim) } else { (second_dim, first_dim) };
        let [.., hidden_size] = &inputs.unify_dims(2, [direction_count, ANY_DIM, &self.hidden_size])?;
        let gate_width = &hidden_size.saturating_mul(self.cell.gate_count());

        inputs.unify_dims(1, [direction_count, gate_width, input_size])?;
        inputs.unify_dims(2, [direction_count, gate_width, hidden_size])?;
        inputs.unify_dims(3, [direction_count, &gate_width.saturating_mul(2)])?;
        inputs.unify_dims(4, [batch])?;
        inputs.unify_dims(7, [direction_count, &hidden_size.saturating_mul(3)])?;

        let (sequence_dims, state_dims) = if self.batch_first {
            ([batch, step_count, direction_count, hidden_size], [batch, direction_count, hidden_size])
        } else {
            ([step_count, direction_count, batch, hidden_size], [direction_count, batch, hidden_size])
        };
        let element_type = inputs.element_type(0)?;
        let all_hidden_states = TensorFact::from_dims(element_type, sequence_dims);
        let final_hidden_state = TensorFact::from_dims(element_type, inputs.unify_dims(5, state_dims)?);
        let final_cell_state = TensorFact::from_dims(element_type, inputs.unify_dims(6, state_dims)?);
        let output_count = if matches!(self.cell, RecurrentCell::Lstm { .. }) { 3 } else { 2 };
        take_outputs(output_count, [all_hidden_states, final_hidden_state, final_cell_state])
    }
}

#[cfg(test)]
mod tests {
    use crate::ops::test_support::{assert_inferred_outputs, assert_rejected};

    #[test]
    fn recurrent_with_valid_inputs_infers_outputs() {
        assert_inferred_outputs(&[
            ("RNN float[5, N, 3]; float[1, 4, 3]; float[1, 4, 4]", "float[5, 1, N, 4]; float[1, N, 4]"),
            (
                "GRU(layout=1, direction=bidirectional) float[N, 5, 3]; float; float[2, 12, 4]",
                "float[N, 5, 2, 4]; float[N, 2, 4]",
            ),
            ("LSTM(hidden_size=4) float[5, 2, 3]; float; float", "float[5, 1, 2, 4]; float[1, 2, 4]; float[1, 2, 4]"),
        ]);
    }

    #[test]
    fn recurrent_with_invalid_inputs_is_rejected() {
        assert_rejected(&[
            ("LSTM float[5, 2, 3]; float[1, 12, 3]; float[1, 16, 4]", "size of axis 1 of input 1"),
            ("GRU(activations=[Tanh]) float; float; float", "length of activations"),
        ]);
    }
}
