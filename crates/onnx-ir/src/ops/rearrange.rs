//! Operators that rearrange, mask or deduplicate elements.

use super::batch_axis::{is_leading_batch, is_non_batch_axis};
use super::prelude::*;

/// DepthToSpace and SpaceToDepth, which move square blocks of pixels between the channel axis and the spatial axes.
#[derive(Debug, PartialEq)]
pub struct DepthSpace {
    /// The side length of a block.
    pub block_size: usize,
    is_depth_to_space: bool,
    /// In mode `CRD`, the pixels of a block are adjacent channels.
    is_crd_mode: bool,
}

impl DepthSpace {
    /// Expresses the operator as a transposition: returns the shape to view the input with, and the permutation.
    pub fn as_transpose(&self, input_shape: &[usize], output_shape: &[usize]) -> ([usize; 6], [usize; 6]) {
        let block = self.block_size;
        let depth_shape = if self.is_depth_to_space { input_shape } else { output_shape };
        let batch = depth_shape[0];
        let channels = depth_shape[1] / (block * block);
        let height = depth_shape[2];
        let width = depth_shape[3];
        match (self.is_depth_to_space, self.is_crd_mode) {
            (true, true) => ([batch, channels, block, block, height, width], [0, 1, 4, 2, 5, 3]),
            (true, false) => ([batch, block, block, channels, height, width], [0, 3, 4, 1, 5, 2]),
            (false, true) => ([batch, channels, height, block, width, block], [0, 1, 3, 5, 2, 4]),
            (false, false) => ([batch, channels, height, block, width, block], [0, 3, 5, 1, 2, 4]),
        }
    }

    pub(super) fn parse(node: &NodeAttributes<'_>, is_depth_to_space: bool) -> ParseResult {
        wrap_operator(Self {
            block_size: node.get_count("blocksize", 0, 1)?,
            is_depth_to_space,
            is_crd_mode: node.get_choice("mode", &[("DCR", false), ("CRD", true)])?,
        })
    }
}

impl Operator for DepthSpace {
    fn kind(&self) -> OperatorKind {
        OperatorKind::Permutation
    }

    fn is_batch_separable(&self, _: Facts<'_>, batch_axes: BatchAxes<'_>) -> bool {
        is_leading_batch(batch_axes)
    }

    fn infer(&self, inputs: Facts<'_>) -> Result<OutputFacts> {
        let [batch, channels, height, width] = inputs.unify_dims(0, [ANY_DIM; 4])?;
        let block_size = self.block_size;
        let block_area = block_size * block_size;
        let dims = if self.is_depth_to_space {
            [
                batch,
                channels.divide_exact(block_area, "number of channels")?,
                height.saturating_mul(block_size),
                width.saturating_mul(block_size),
            ]
        } else {
            [
                batch,
                channels.saturating_mul(block_area),
                height.divide_exact(block_size, "height")?,
                width.divide_exact(block_size, "width")?,
            ]
        };
        single_output(TensorFact::from_dims(inputs.element_type(0)?, dims))
    }
}

/// Keeps the upper or lower triangle of each matrix. The optional input 1 is the offset of the diagonal.
#[derive(Debug, PartialEq)]
pub struct Trilu {
    /// Whether the upper triangle is kept.
    pub upper: bool,
}

impl Operator for Trilu {
    fn kind(&self) -> OperatorKind {
        OperatorKind::Other
    }

    fn is_batch_separable(&self, inputs: Facts<'_>, batch_axes: BatchAxes<'_>) -> bool {
        is_non_batch_axis(inputs, batch_axes, -2) && is_non_batch_axis(inputs, batch_axes, -1)
    }

    fn data_input_count(&self) -> usize {
        1
    }

    fn infer(&self, inputs: Facts<'_>) -> Result<OutputFacts> {
        inputs.require_min_rank(0, 2)?;
        inputs.check_single_element(1)?;
        single_output(inputs.copy_type_and_shape(0)?)
    }
}

/// Reverses a prefix of each sequence. Input 1 holds the prefix lengths.
#[derive(Debug, PartialEq)]
pub struct ReverseSequence {
    /// Whether the first two axes are `[batch, time]` rather than `[time, batch]`.
    pub batch_first: bool,
}

impl ReverseSequence {
    pub(super) fn parse(node: &mut NodeAttributes<'_>) -> ParseResult {
        let batch_axis = node.get_int("batch_axis", 1);
        let time_axis = node.get_int("time_axis", 0);
        if !matches!((batch_axis, time_axis), (0, 1) | (1, 0)) {
            return Err(Error::invalid(format_args!(
                "batch_axis and time_axis must be 0 and 1 in either order, but are {batch_axis} and {time_axis}"
            )));
        }
        wrap_operator(Self { batch_first: batch_axis == 0 })
    }
}

impl Operator for ReverseSequence {
    fn kind(&self) -> OperatorKind {
        OperatorKind::Permutation
    }

    fn is_batch_separable(&self, _: Facts<'_>, batch_axes: BatchAxes<'_>) -> bool {
        batch_axes == [Some(usize::from(!self.batch_first)), Some(0)]
    }

    fn infer(&self, inputs: Facts<'_>) -> Result<OutputFacts> {
        let batch_axis = usize::from(!self.batch_first);
        let batch = inputs.require_min_rank(0, 2)?.map_or(ANY_DIM, |dims| &dims[batch_axis]);
        inputs.unify_dims(1, [batch])?;
        single_output(inputs.copy_type_and_shape(0)?)
    }
}

/// One-hot encodes indices along a new axis. Inputs: indices, depth, and `[off_value, on_value]`.
#[derive(Debug, PartialEq)]
pub struct OneHot {
    /// The output axis of the encoding.
    pub axis: i64,
    /// Whether a negative index counts from the end, as it does from opset 11.
    pub allows_negative_indices: bool,
}

impl Operator for OneHot {
    fn kind(&self) -> OperatorKind {
        OperatorKind::Other
    }

    fn is_batch_separable(&self, _: Facts<'_>, _: BatchAxes<'_>) -> bool {
        true
    }

    fn data_input_count(&self) -> usize {
        1
    }

    fn infer(&self, inputs: Facts<'_>) -> Result<OutputFacts> {
        inputs.unify_dims(2, [&2.into()])?;
        let depth = inputs.read_size(1, ANY_DIM)?;
        let output = inputs.tensor(0)?.with_element_type(inputs.element_type(2)?).with_dims(|dims| {
            let axis = resolve_index("axis", self.axis, dims.len() + 1)?;
            dims.insert(axis, depth);
            Ok(())
        })?;
        single_output(output)
    }
}

/// Finds the unique slices of the input. Outputs: unique slices, first indices, inverse indices and counts.
#[derive(Debug, PartialEq)]
pub struct Unique {
    /// The axis of the slices. If `None`, the input is flattened.
    pub axis: Option<i64>,
    /// Whether the output is in ascending order rather than in order of first occurrence.
    pub sorted: bool,
}

impl Operator for Unique {
    fn kind(&self) -> OperatorKind {
        OperatorKind::Other
    }

    fn is_batch_separable(&self, _: Facts<'_>, _: BatchAxes<'_>) -> bool {
        false
    }

    fn infer(&self, inputs: Facts<'_>) -> Result<OutputFacts> {
        let input = inputs.tensor(0)?;
        let int_vector = TensorFact::from_dims(ElementType::I64, [ANY_DIM]);
        let unique_values = match self.axis {
            Some(axis) => input.with_axis(axis, |_| Ok(Dim::Unknown))?,
            None => int_vector.with_element_type(input.element_type),
        };
        take_outputs(4, [unique_values, int_vector.clone(), int_vector.clone(), int_vector])
    }
}

#[cfg(test)]
mod tests {
    use crate::ops::test_support::{assert_inferred_outputs, assert_rejected};

    #[test]
    fn rearrangement_with_valid_inputs_infers_outputs() {
        assert_inferred_outputs(&[
            ("DepthToSpace(blocksize=2) float[N, 8, 3, 3]", "float[N, 2, 6, 6]"),
            ("SpaceToDepth(blocksize=2) float[1, 2, 6, ?]", "float[1, 8, 3, ?]"),
            ("Trilu float[N, 3, 4]; 1", "float[N, 3, 4]"),
            ("OneHot int64[N]; 5; float[2]", "float[N, 5]"),
            ("Unique float[2, 3]", "float[?]; int64[?]; int64[?]; int64[?]"),
        ]);
    }

    #[test]
    fn rearrangement_with_invalid_inputs_is_rejected() {
        assert_rejected(&[
            ("DepthToSpace(blocksize=2) float[1, 6, 3, 3]", "a multiple of 4"),
            ("Trilu float[3]", "rank of input 0"),
            ("ReverseSequence(batch_axis=0) float[2, 3]; int64[2]", "are 0 and 0"),
        ]);
    }
}
