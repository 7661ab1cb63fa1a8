//! Predicates on the batch axes of a node's inputs, from which operators derive their batch separability.

use super::shape_inference::{Facts, resolve_index};

/// The batch axis of each input of a node, or `None` for an input that is constant or omitted.
pub type BatchAxes<'a> = &'a [Option<usize>];

/// Returns whether `axis` is the batch axis of any input.
pub(super) fn is_batch_axis(batch_axes: BatchAxes<'_>, axis: usize) -> bool {
    batch_axes.contains(&Some(axis))
}

/// Returns whether `axis`, resolved against the rank of input 0, is valid and is not the batch axis of any input.
pub(super) fn is_non_batch_axis(inputs: Facts<'_>, batch_axes: BatchAxes<'_>, axis: i64) -> bool {
    let resolved_axis = get_data_rank(inputs).and_then(|rank| resolve_index("axis", axis, rank).ok());
    resolved_axis.is_some_and(|axis| !is_batch_axis(batch_axes, axis))
}

/// Returns whether input 0 is batched along axis 0 and no other input is batched.
pub(super) fn is_leading_batch(batch_axes: BatchAxes<'_>) -> bool {
    is_leading_batch_with(batch_axes, &[])
}

/// Returns whether input 0 is batched along axis 0, and any other batched input is one of `per_row_inputs` and is
/// batched along axis 0 too.
pub(super) fn is_leading_batch_with(batch_axes: BatchAxes<'_>, per_row_inputs: &[usize]) -> bool {
    let is_allowed = |(input_index, batch_axis): (usize, &Option<usize>)| match batch_axis {
        Some(axis) => *axis == 0 && per_row_inputs.contains(&input_index),
        None => true,
    };
    batch_axes.first() == Some(&Some(0)) && batch_axes.iter().enumerate().skip(1).all(is_allowed)
}

/// Returns whether each row of every batched input is contiguous, so that flattening preserves the row order.
pub(super) fn has_contiguous_rows(inputs: Facts<'_>, batch_axes: BatchAxes<'_>) -> bool {
    batch_axes.iter().enumerate().all(|(input_index, batch_axis)| {
        let Some(axis) = *batch_axis else { return true };
        let shape = inputs.tensor(input_index).ok().and_then(|input| input.shape());
        shape.is_some_and(|shape| shape[..axis].iter().all(|&size| size == 1))
    })
}

/// Returns whether exactly one input is batched.
pub(super) fn has_single_batched_input(batch_axes: BatchAxes<'_>) -> bool {
    batch_axes.iter().flatten().count() == 1
}

/// Returns the rank of input 0, if it is a tensor of known rank.
pub(super) fn get_data_rank(inputs: Facts<'_>) -> Option<usize> {
    inputs.tensor(0).ok()?.rank()
}

#[cfg(test)]
mod tests {
    use crate::ops::test_support::is_case_batch_separable;

    #[test]
    fn row_wise_nodes_are_batch_separable() {
        let cases = [
            "Add float[N, 3]; float[3]",
            "CastLike float[N, 3]; int64[]",
            "BitwiseNot int32[3, N]",
            "Trilu float[N, 3, 3]",
            "Hardmax float[N, 3]",
            "Hardmax(axis=0) float[3, N]",
            "Softmax(opset=11) float[N, 3, 4]",
            "Squeeze float[N, 1]; [1]",
            "Concat(axis=1) float[N, 2]; float[N, 3]",
            "Slice float[N, 4]; [0]; [2]; [1]",
            "Gather float[5, 2]; int64[N]",
            "GatherElements(axis=1) float[N, 4]; int64[N, 2]",
            "GatherND float[5, 2]; int64[N, 1]",
            "ScatterElements(axis=1) float[N, 4]; int64[N, 2]; float[N, 2]",
            "Tile float[N, 2]; [1 3]",
            "Pad float[N, 2]; [0 1 0 1]",
            "CumSum float[N, 2]; 1",
            "Pack(bits=4) uint8[N, 4]",
            "Conv float[N, 1, 4]; float[2, 1, 3]",
            "MaxPool(kernel_shape=[2]) float[N, 1, 4]",
            "LayerNormalization float[N, 4]; float[4]",
            "GridSample float[N, 1, 4, 4]; float[N, 2, 2, 2]",
            "ReverseSequence float[5, N]; int64[N]",
            "DFT float[N, 8, 1]",
            "Dropout float[N, 2]",
            "Einsum(equation=ij->ji) float[N, 2]",
            "ai.onnx.ml.LinearRegressor(coefficients=[1.0 2.0]) float[N, 2]",
            "ai.onnx.ml.FeatureVectorizer float[N, 2]; float[N, 3]",
        ];
        for case in cases {
            assert!(is_case_batch_separable(case), "{case}");
        }
    }

    #[test]
    fn row_mixing_nodes_are_not_batch_separable() {
        let cases = [
            "Trilu float[N, 3]",
            "Trilu float[2, 3, N]",
            "Hardmax(axis=0) float[N, 3]",
            "Hardmax(opset=11) float[2, 3, N]",
            "Squeeze float[N, 1]",
            "Concat(axis=0) float[N, 2]; float[N, 2]",
            "Slice float[N, 4]; [-1]; [-100]; [0]; [-1]",
            "Gather float[N, 2]; int64[N]",
            "GatherElements float[N, 4]; int64[N, 4]",
            "GatherND float[N, 2]; int64[N, 1]",
            "ScatterND float[N, 2]; int64[N, 1]; float[N, 2]",
            "Tile float[N, 2]; [2 1]",
            "Pad float[N, 2]; [1 0 -1 0]",
            "CumSum float[N, 2]; 0",
            "EyeLike float[N, 2]",
            "Conv(pads=[1 1]) float[1, 1, N]; float[2, 1, 3]",
            "MaxPool(kernel_shape=[2], outputs=2) float[N, 1, 4]",
            "LayerNormalization(axis=0) float[N, 4]; float[4]",
            "DFT float[N, 8, 1]; _; 0",
            "Dropout float[N, 2]; float[]; bool[]",
            "DynamicQuantizeLinear float[N, 2]",
            "StringSplit string[N]",
            "ai.onnx.ml.Normalizer float[N]",
            "ai.onnx.ml.FeatureVectorizer float[N]; float[N]",
            "ai.onnx.ml.FeatureVectorizer float[1, N]; float[1, N]",
        ];
        for case in cases {
            assert!(!is_case_batch_separable(case), "{case}");
        }
    }
}
