//! Prefix scans: CumSum, CumProd and LogCumSumExp.

use super::batch_axis::is_non_batch_axis;
use super::prelude::*;

/// The binary operation of a [`Cumulative`].
#[derive(Clone, Copy, Debug, PartialEq)]
#[expect(missing_docs, reason = "the variant names are self-explanatory")]
pub enum Accumulation {
    Sum,
    Product,
    LogSumExp,
}

/// The prefix scan of input 0 along the axis in input 1.
#[derive(Debug, PartialEq)]
pub struct Cumulative {
    /// The binary operation.
    pub accumulation: Accumulation,
    /// Whether each output excludes the input element at its own index.
    pub exclusive: bool,
    /// Whether the scan starts at the end of the axis.
    pub reverse: bool,
}

impl Cumulative {
    pub(super) fn parse(node: &mut NodeAttributes<'_>, accumulation: Accumulation) -> ParseResult {
        if accumulation == Accumulation::LogSumExp {
            node.lifted_inputs.push((1, Tensor::scalar(node.get_int("axis", 0))));
        }
        wrap_operator(Self {
            accumulation,
            exclusive: node.get_bool("exclusive", false),
            reverse: node.get_bool("reverse", false),
        })
    }
}

impl Operator for Cumulative {
    fn kind(&self) -> OperatorKind {
        OperatorKind::Other
    }

    fn is_batch_separable(&self, inputs: Facts<'_>, batch_axes: BatchAxes<'_>) -> bool {
        let Ok(Some(axis)) = inputs.read_scalar_int(1) else { return false };
        is_non_batch_axis(inputs, batch_axes, axis)
    }

    fn data_input_count(&self) -> usize {
        1
    }

    fn infer(&self, inputs: Facts<'_>) -> Result<OutputFacts> {
        match inputs.read_scalar_int(1)? {
            Some(axis) => single_output(inputs.tensor(0)?.check_axis(axis)?),
            None => single_output(inputs.copy_type_and_shape(0)?),
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::ops::test_support::{assert_inferred_outputs, assert_rejected};

    #[test]
    fn cumulative_with_valid_inputs_infers_outputs() {
        assert_inferred_outputs(&[
            ("CumSum float[2, 3]; -1", "float[2, 3]"),
            ("CumSum float[N, 3]; int64[]", "float[N, 3]"),
        ]);
    }

    #[test]
    fn cumulative_with_invalid_inputs_is_rejected() {
        assert_rejected(&[("CumSum float[2, 3]; 2", "at least -2 and below 2")]);
    }
}
