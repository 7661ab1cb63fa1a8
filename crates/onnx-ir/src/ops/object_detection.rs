//! Region-of-interest (RoI) pooling and non-maximum suppression.

use super::prelude::*;

/// Resamples regions to a fixed size. Inputs: images, regions as `[x1, y1, x2, y2]`, and each region's batch index.
#[derive(Debug, PartialEq)]
pub struct RoiAlign {
    /// The factor that converts region coordinates to pixels.
    pub scale: f32,
    /// The number of samples along each side of an output bin. If `None`, there is one per input pixel.
    pub sampling_ratio: Option<usize>,
    /// Whether a bin is the maximum of its interpolation terms rather than the mean of its samples.
    pub is_max_mode: bool,
    /// Whether pixel centers are offset by 0.5.
    pub half_pixel: bool,
    pooled_shape: [usize; 2],
}

impl RoiAlign {
    pub(super) fn parse(node: &mut NodeAttributes<'_>) -> ParseResult {
        let coordinate_modes = [("half_pixel", node.version >= 16), ("output_half_pixel", false)];
        wrap_operator(Self {
            scale: node.get_float("spatial_scale", 1.0),
            sampling_ratio: node.get_nonzero_count("sampling_ratio")?,
            is_max_mode: node.get_choice("mode", &[("avg", false), ("max", true)])?,
            half_pixel: node.get_choice("coordinate_transformation_mode", &coordinate_modes)?,
            pooled_shape: [node.get_count("output_height", 1, 1)?, node.get_count("output_width", 1, 1)?],
        })
    }
}

fn infer_roi_output(inputs: Facts<'_>, values_per_region: usize, [height, width]: [usize; 2]) -> Result<OutputFacts> {
    let [_, channel_count, ..] = inputs.unify_dims(0, [ANY_DIM; 4])?;
    let [region_count, _] = inputs.unify_dims(1, [ANY_DIM, &values_per_region.into()])?;
    let [region_count] = inputs.unify_dims(2, [&region_count])?;
    single_output(TensorFact::from_dims(
        inputs.element_type(0)?,
        [region_count, channel_count, height.into(), width.into()],
    ))
}

impl Operator for RoiAlign {
    fn kind(&self) -> OperatorKind {
        OperatorKind::Other
    }

    fn is_batch_separable(&self, _: Facts<'_>, _: BatchAxes<'_>) -> bool {
        false
    }

    fn infer(&self, inputs: Facts<'_>) -> Result<OutputFacts> {
        infer_roi_output(inputs, 4, self.pooled_shape)
    }
}

/// Max-pools regions to a fixed size. Inputs: images, and regions as `[batch_index, x1, y1, x2, y2]`.
#[derive(Debug, PartialEq)]
pub struct MaxRoiPool {
    /// The factor that converts region coordinates to pixels.
    pub scale: f32,
    pooled_shape: [usize; 2],
}

impl MaxRoiPool {
    pub(super) fn parse(node: &mut NodeAttributes<'_>) -> ParseResult {
        let sizes = node.get_counts("pooled_shape", 1)?;
        let &[height, width] = sizes.as_slice() else {
            return Err(Error::mismatch("length of pooled_shape", 2, sizes.len()));
        };
        wrap_operator(Self { scale: node.get_float("spatial_scale", 1.0), pooled_shape: [height, width] })
    }
}

impl Operator for MaxRoiPool {
    fn kind(&self) -> OperatorKind {
        OperatorKind::Other
    }

    fn is_batch_separable(&self, _: Facts<'_>, _: BatchAxes<'_>) -> bool {
        false
    }

    fn infer(&self, inputs: Facts<'_>) -> Result<OutputFacts> {
        infer_roi_output(inputs, 5, self.pooled_shape)
    }
}

/// Selects high-scoring boxes with little overlap, each as `[batch_index, class_index, box_index]`. Inputs: boxes,
/// scores, and optionally the maximum number of boxes per class, the IoU threshold and the score threshold.
#[derive(Debug, PartialEq)]
pub struct NonMaxSuppression {
    /// Whether a box is given by its center and size rather than by two corners.
    pub center_point_box: bool,
}

impl Operator for NonMaxSuppression {
    fn kind(&self) -> OperatorKind {
        OperatorKind::Other
    }

    fn is_batch_separable(&self, _: Facts<'_>, _: BatchAxes<'_>) -> bool {
        false
    }

    fn infer(&self, inputs: Facts<'_>) -> Result<OutputFacts> {
        let [batch, box_count, _] = inputs.unify_dims(0, [ANY_DIM, ANY_DIM, &4.into()])?;
        inputs.unify_dims(1, [&batch, ANY_DIM, &box_count])?;
        single_output(TensorFact::from_dims(ElementType::I64, [ANY_DIM, &3.into()]))
    }
}

#[cfg(test)]
mod tests {
    use crate::ops::test_support::{assert_inferred_outputs, assert_rejected};

    #[test]
    fn object_detection_with_valid_inputs_infers_outputs() {
        assert_inferred_outputs(&[
            ("RoiAlign(output_height=2) float[1, 3, 8, 8]; float[N, 4]; int64[N]", "float[N, 3, 2, 1]"),
            ("MaxRoiPool(pooled_shape=[2 2]) float[1, 3, 8, 8]; float[6, 5]", "float[6, 3, 2, 2]"),
            ("NonMaxSuppression float[1, 6, 4]; float[1, 2, 6]", "int64[?, 3]"),
        ]);
    }

    #[test]
    fn object_detection_with_invalid_inputs_is_rejected() {
        assert_rejected(&[
            ("MaxRoiPool(pooled_shape=[2]) float[1, 3, 8, 8]; float[6, 5]", "length of pooled_shape"),
            ("NonMaxSuppression float[1, 6, 4]; float[1, 2, 5]", "size of axis 2 of input 1"),
        ]);
    }
}
