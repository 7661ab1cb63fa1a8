//! The numeric operators of the `com.microsoft` domain that skl2onnx emits.

use super::prelude::*;
use crate::error::ErrorKind;

/// The pairwise Euclidean distances between the rows of input 0 and the rows of input 1.
#[derive(Debug, PartialEq)]
pub struct CDist {
    /// Whether the distances are squared.
    pub squared: bool,
}

impl CDist {
    pub(super) fn parse(node: &mut NodeAttributes<'_>) -> ParseResult {
        let squared = node.get_choice("metric", &[("sqeuclidean", true), ("euclidean", false)]);
        wrap_operator(Self { squared: squared.map_err(|error| error.with_kind(ErrorKind::Unsupported))? })
    }
}

impl Operator for CDist {
    fn kind(&self) -> OperatorKind {
        OperatorKind::Other
    }

    fn is_batch_separable(&self, _: Facts<'_>, _: BatchAxes<'_>) -> bool {
        true
    }

    fn infer(&self, inputs: Facts<'_>) -> Result<OutputFacts> {
        let [left_row_count, left_feature_count] = inputs.unify_dims(0, [ANY_DIM; 2])?;
        let [right_row_count, right_feature_count] = inputs.unify_dims(1, [ANY_DIM; 2])?;
        right_feature_count.unify(&left_feature_count, "number of features")?;
        single_output(TensorFact::from_dims(inputs.element_type(0)?, [left_row_count, right_row_count]))
    }
}

/// Solves the linear system `A * X = B` for X. Inputs: A and B.
#[derive(Debug, PartialEq)]
pub struct Solve {
    /// Whether A is transposed.
    pub transposed: bool,
}

impl Operator for Solve {
    fn kind(&self) -> OperatorKind {
        OperatorKind::Other
    }

    fn is_batch_separable(&self, _: Facts<'_>, batch_axes: BatchAxes<'_>) -> bool {
        batch_axes == [None, Some(1)]
    }

    fn infer(&self, inputs: Facts<'_>) -> Result<OutputFacts> {
        let [a_row_count, a_column_count] = inputs.unify_dims(0, [ANY_DIM; 2])?;
        let [b_row_count, b_column_count] = inputs.unify_dims(1, [ANY_DIM; 2])?;
        let matrix_size = a_row_count.unify(&a_column_count, "columns of the square matrix")?;
        let matrix_size = matrix_size.unify(&b_row_count, "rows of input 1")?;
        single_output(TensorFact::from_dims(inputs.element_type(0)?, [matrix_size, b_column_count]))
    }
}

/// The 32-bit MurmurHash3 of the bytes of each element.
#[derive(Debug, PartialEq)]
pub struct MurmurHash3 {
    /// The hash seed.
    pub seed: u32,
    output_type: ElementType,
}

impl MurmurHash3 {
    pub(super) fn parse(node: &mut NodeAttributes<'_>) -> ParseResult {
        let output_type = if node.get_bool("positive", true) { ElementType::U32 } else { ElementType::I32 };
        wrap_operator(Self { seed: node.get_int("seed", 0) as u32, output_type })
    }
}

impl Operator for MurmurHash3 {
    fn kind(&self) -> OperatorKind {
        OperatorKind::Elementwise
    }

    fn is_batch_separable(&self, _: Facts<'_>, _: BatchAxes<'_>) -> bool {
        true
    }

    fn infer(&self, inputs: Facts<'_>) -> Result<OutputFacts> {
        single_output(inputs.tensor(0)?.with_element_type(self.output_type))
    }
}

#[cfg(test)]
mod tests {
    use crate::ops::test_support::{assert_inferred_outputs, assert_rejected};

    #[test]
    fn contrib_operator_with_valid_inputs_infers_outputs() {
        assert_inferred_outputs(&[
            ("com.microsoft.CDist float[N, 3]; float[5, 3]", "float[N, 5]"),
            ("com.microsoft.Solve float[3, 3]; float[3, N]", "float[3, N]"),
            ("com.microsoft.MurmurHash3(positive=0) string[2]", "int32[2]"),
        ]);
    }

    #[test]
    fn contrib_operator_with_invalid_inputs_is_rejected() {
        assert_rejected(&[
            ("com.microsoft.CDist float[N, 3]; float[5, 4]", "number of features"),
            ("com.microsoft.Solve float[3, 3]; float[2, 1]", "rows of input 1"),
        ]);
    }
}
