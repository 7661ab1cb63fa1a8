//! Matrix multiplication and determinants.

use smallvec::smallvec;

use super::batch_axis::is_leading_batch_with;
use super::prelude::*;
use super::shape_inference::broadcast_dims;

/// The subject of the error for mismatched inner dimensions.
const INNER_DIMENSION: &str = "rows of the right operand (the columns of the left)";

/// NumPy's `matmul`.
#[derive(Debug, PartialEq)]
pub struct MatMul;

impl Operator for MatMul {
    fn kind(&self) -> OperatorKind {
        OperatorKind::Other
    }

    fn is_batch_separable(&self, _: Facts<'_>, _: BatchAxes<'_>) -> bool {
        true
    }

    fn infer(&self, inputs: Facts<'_>) -> Result<OutputFacts> {
        let left = inputs.tensor(0)?;
        let right = inputs.tensor(1)?;
        let (Some(left_dims), Some(right_dims)) = (left.dims.as_deref(), right.dims.as_deref()) else {
            return single_output(left.with_unknown_rank());
        };

        let (left_batch_dims, row_count, left_inner_dim) = match left_dims {
            [batch_dims @ .., row_count, inner_dim] => (batch_dims, Some(row_count), inner_dim),
            [inner_dim] => (&[][..], None, inner_dim),
            [] => return Err(Error::mismatch("rank of input 0", "1 or more", 0)),
        };
        let (right_batch_dims, right_inner_dim, column_count) = match right_dims {
            [batch_dims @ .., inner_dim, column_count] => (batch_dims, inner_dim, Some(column_count)),
            [inner_dim] => (&[][..], inner_dim, None),
            [] => return Err(Error::mismatch("rank of input 1", "1 or more", 0)),
        };
        left_inner_dim.unify(right_inner_dim, INNER_DIMENSION)?;

        let mut output_dims = broadcast_dims(left_batch_dims, right_batch_dims)?;
        output_dims.extend(row_count.into_iter().chain(column_count).cloned());
        single_output(TensorFact::new(left.element_type, output_dims))
    }
}

/// `alpha * A * B + beta * C`, where C is optional.
#[derive(Debug, PartialEq)]
pub struct Gemm {
    /// The multiplier of `A * B`.
    pub alpha: f32,
    /// The multiplier of C.
    pub beta: f32,
    /// Whether the last two axes of A are transposed. This has no effect on a vector.
    pub transpose_a: bool,
    /// Whether B is transposed.
    pub transpose_b: bool,
    a_has_any_rank: bool,
}

impl Gemm {
    pub(super) fn parse(node: &mut NodeAttributes<'_>) -> ParseResult {
        wrap_operator(Self {
            alpha: node.get_float("alpha", 1.0),
            beta: node.get_float("beta", 1.0),
            transpose_a: node.get_bool("transA", false),
            transpose_b: node.get_bool("transB", false),
            a_has_any_rank: node.version >= 29,
        })
    }

    /// Returns the dimensions of operand `index` (0 for A, 1 for B) after its optional transposition.
    fn infer_operand_dims(&self, inputs: Facts<'_>, index: usize) -> Result<Option<Dims>> {
        let is_transposed = if index == 0 { self.transpose_a } else { self.transpose_b };
        let must_be_matrix = index != 0 || !self.a_has_any_rank;
        let Some(mut dims) = inputs.tensor(index)?.dims.clone() else {
            return Ok(must_be_matrix.then(|| smallvec![Dim::Unknown; 2]));
        };

        let rank = dims.len();
        if rank == 0 || (must_be_matrix && rank != 2) {
            return Err(Error::mismatch(format_args!("rank of input {index}"), 2, rank));
        }
        if is_transposed && rank >= 2 {
            dims.swap(rank - 2, rank - 1);
        }
        Ok(Some(dims))
    }
}

impl Operator for Gemm {
    fn kind(&self) -> OperatorKind {
        OperatorKind::Other
    }

    fn is_batch_separable(&self, _: Facts<'_>, _: BatchAxes<'_>) -> bool {
        true
    }

    fn infer(&self, inputs: Facts<'_>) -> Result<OutputFacts> {
        let a_dims = self.infer_operand_dims(inputs, 0)?;
        let b_dims = self.infer_operand_dims(inputs, 1)?;
        let (Some(mut output_dims), Some(b_dims)) = (a_dims, b_dims) else {
            return single_output(inputs.tensor(0)?.with_unknown_rank());
        };

        let last_axis = output_dims.len() - 1;
        output_dims[last_axis].unify(&b_dims[0], INNER_DIMENSION)?;
        output_dims[last_axis] = b_dims[1].clone();
        inputs.check_broadcastable_to(2, &output_dims)?;
        single_output(TensorFact::new(inputs.element_type(0)?, output_dims))
    }
}

/// The determinant of each square matrix in the last two axes.
#[derive(Debug, PartialEq)]
pub struct Det;

impl Operator for Det {
    fn kind(&self) -> OperatorKind {
        OperatorKind::Other
    }

    fn is_batch_separable(&self, _: Facts<'_>, _: BatchAxes<'_>) -> bool {
        true
    }

    fn infer(&self, inputs: Facts<'_>) -> Result<OutputFacts> {
        let Some([batch_dims @ .., row_count, column_count]) = inputs.require_min_rank(0, 2)? else {
            return single_output(inputs.tensor(0)?.with_unknown_rank());
        };
        row_count.unify(column_count, "columns of the square matrix")?;
        single_output(TensorFact::from_dims(inputs.element_type(0)?, batch_dims))
    }
}

/// Multiplies each row by selected matrices, as in a mixture of experts. Inputs: rows, the stack of matrices, the
/// matrix indices of each row, and optionally one bias row per matrix.
#[derive(Debug, PartialEq)]
pub struct GroupedMatMul {
    /// Whether the matrices are transposed.
    pub transposed: bool,
}

impl Operator for GroupedMatMul {
    fn kind(&self) -> OperatorKind {
        OperatorKind::Other
    }

    fn is_batch_separable(&self, _: Facts<'_>, batch_axes: BatchAxes<'_>) -> bool {
        is_leading_batch_with(batch_axes, &[2])
    }

    fn infer(&self, inputs: Facts<'_>) -> Result<OutputFacts> {
        let [row_count, inner_dim] = inputs.unify_dims(0, [ANY_DIM; 2])?;
        let (matrix_count, column_count) = if self.transposed {
            let [matrix_count, column_count, _] = inputs.unify_dims(1, [ANY_DIM, ANY_DIM, &inner_dim])?;
            (matrix_count, column_count)
        } else {
            let [matrix_count, _, column_count] = inputs.unify_dims(1, [ANY_DIM, &inner_dim, ANY_DIM])?;
            (matrix_count, column_count)
        };
        let [row_count, selected_count] = inputs.unify_dims(2, [&row_count, ANY_DIM])?;
        let [_, column_count] = inputs.unify_dims(3, [&matrix_count, &column_count])?;
        single_output(TensorFact::from_dims(inputs.element_type(0)?, [row_count, selected_count, column_count]))
    }
}

#[cfg(test)]
mod tests {
    use crate::ops::test_support::{assert_inferred_outputs, assert_rejected};

    #[test]
    fn matrix_operator_with_valid_inputs_infers_outputs() {
        assert_inferred_outputs(&[
            ("MatMul float[N, 3]; float[3, 4]", "float[N, 4]"),
            ("MatMul float[5, 1, 2, 3]; float[6, 3, 4]", "float[5, 6, 2, 4]"),
            ("MatMul float[3]; float[3]", "float[]"),
            ("Gemm(transA=1, transB=1) float[3, N]; float[4, 3]; float[4]", "float[N, 4]"),
            ("Gemm(opset=13) float; float[3, 4]", "float[?, 4]"),
            ("Det float[N, 3, 3]", "float[N]"),
        ]);
    }

    #[test]
    fn matrix_operator_with_invalid_inputs_is_rejected() {
        assert_rejected(&[
            ("MatMul float[2, 3]; float[4, 5]", "rows of the right operand"),
            ("Gemm(opset=13) float[1, 2, 3]; float[3, 4]", "rank of input 0"),
            ("Det float[2, 3]", "square matrix"),
        ]);
    }
}
