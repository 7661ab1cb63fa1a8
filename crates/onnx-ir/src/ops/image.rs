//! Grid sampling and image decoding.

use super::batch_axis::is_leading_batch_with;
use super::interpolation::{Interpolation, NearestMode};
use super::pad::PadMode;
use super::prelude::*;

/// The maximum spatial rank of a [`GridSample`], whose number of taps grows exponentially with the rank.
const MAX_SPATIAL_RANK: usize = 8;

/// Samples input 0 at the points of the grid (input 1). Coordinates are normalized to `[-1, 1]`, last axis first.
#[derive(Debug, PartialEq)]
pub struct GridSample {
    /// The interpolation kernel.
    pub interpolation: Interpolation,
    /// The padding of out-of-bounds samples. The constant is 0.
    pub pad_mode: PadMode,
    /// Whether -1 and 1 are the centers of the corner elements rather than their outer edges.
    pub align_corners: bool,
}

impl GridSample {
    pub(super) fn parse(node: &mut NodeAttributes<'_>) -> ParseResult {
        let [linear_name, cubic_name] = if node.version < 20 { ["bilinear", "bicubic"] } else { ["linear", "cubic"] };
        let interpolations = [
            (linear_name, Interpolation::Linear),
            ("nearest", Interpolation::Nearest(NearestMode::HalfEven)),
            (cubic_name, Interpolation::Cubic(-0.75)),
        ];
        let pad_modes = [("zeros", PadMode::Constant), ("border", PadMode::Edge), ("reflection", PadMode::Reflect)];
        wrap_operator(Self {
            interpolation: node.get_choice("mode", &interpolations)?,
            pad_mode: node.get_choice("padding_mode", &pad_modes)?,
            align_corners: node.get_bool("align_corners", false),
        })
    }
}

impl Operator for GridSample {
    fn kind(&self) -> OperatorKind {
        OperatorKind::Other
    }

    fn is_batch_separable(&self, _: Facts<'_>, batch_axes: BatchAxes<'_>) -> bool {
        is_leading_batch_with(batch_axes, &[1])
    }

    fn infer(&self, inputs: Facts<'_>) -> Result<OutputFacts> {
        let Some(data_dims) = inputs.require_min_rank(0, 3)? else {
            return single_output(inputs.tensor(0)?.with_unknown_rank());
        };
        let spatial_rank = data_dims.len() - 2;
        if spatial_rank > MAX_SPATIAL_RANK {
            let message = format!("spatial rank {spatial_rank} exceeds the limit of {MAX_SPATIAL_RANK}");
            return Err(Error::unsupported(message));
        }

        let expected_grid_dims = [&data_dims[..1], &vec![Dim::Unknown; spatial_rank], &[spatial_rank.into()]].concat();
        let grid_dims = inputs.unify_shape(1, &expected_grid_dims)?;
        let output_dims = [&grid_dims[0], &data_dims[1]].into_iter().chain(&grid_dims[1..=spatial_rank]);
        single_output(TensorFact::from_dims(inputs.element_type(0)?, output_dims))
    }
}

/// Generates the grid of a [`GridSample`] from a batch of affine matrices (input 0) and an image shape (input 1).
#[derive(Debug, PartialEq)]
pub struct AffineGrid {
    /// See [`GridSample::align_corners`].
    pub align_corners: bool,
}

impl Operator for AffineGrid {
    fn kind(&self) -> OperatorKind {
        OperatorKind::Other
    }

    fn is_batch_separable(&self, _: Facts<'_>, _: BatchAxes<'_>) -> bool {
        false
    }

    fn data_input_count(&self) -> usize {
        1
    }

    fn infer(&self, inputs: Facts<'_>) -> Result<OutputFacts> {
        let Some(image_dims) = inputs.read_shape(1)? else {
            return single_output(inputs.tensor(0)?.with_unknown_rank());
        };
        let spatial_rank @ (2 | 3) = image_dims.len().saturating_sub(2) else {
            return Err(Error::mismatch("length of size", "4 or 5", image_dims.len()));
        };
        let [batch, coordinate_count, _] =
            inputs.unify_dims(0, [&image_dims[0], &spatial_rank.into(), &(spatial_rank + 1).into()])?;
        let output_dims = [&batch].into_iter().chain(&image_dims[2..]).chain([&coordinate_count]);
        single_output(TensorFact::from_dims(inputs.element_type(0)?, output_dims))
    }
}

/// The channel layout of the output of an [`ImageDecoder`].
#[derive(Clone, Copy, Debug, PartialEq)]
#[expect(missing_docs, reason = "each variant is the pixel_format of the same name")]
pub enum PixelFormat {
    Rgb,
    Bgr,
    Grayscale,
}

/// Decodes the bytes of an image file to a `[height, width, channels]` tensor.
#[derive(Debug, PartialEq)]
pub struct ImageDecoder(pub PixelFormat);

impl ImageDecoder {
    pub(super) fn parse(node: &mut NodeAttributes<'_>) -> ParseResult {
        let formats = [("RGB", PixelFormat::Rgb), ("BGR", PixelFormat::Bgr), ("Grayscale", PixelFormat::Grayscale)];
        wrap_operator(Self(node.get_choice("pixel_format", &formats)?))
    }

    /// Returns the number of channels per pixel.
    pub fn channel_count(&self) -> usize {
        if self.0 == PixelFormat::Grayscale { 1 } else { 3 }
    }
}

impl Operator for ImageDecoder {
    fn kind(&self) -> OperatorKind {
        OperatorKind::Other
    }

    fn is_batch_separable(&self, _: Facts<'_>, _: BatchAxes<'_>) -> bool {
        false
    }

    fn infer(&self, inputs: Facts<'_>) -> Result<OutputFacts> {
        inputs.unify_dims(0, [ANY_DIM])?;
        single_output(TensorFact::from_dims(inputs.element_type(0)?, [ANY_DIM, ANY_DIM, &self.channel_count().into()]))
    }
}

#[cfg(test)]
mod tests {
    use crate::ops::test_support::{assert_inferred_outputs, assert_rejected};

    #[test]
    fn image_operator_with_valid_inputs_infers_outputs() {
        assert_inferred_outputs(&[
            ("GridSample float[N, 3, 8, 8]; float[N, 4, 5, 2]", "float[N, 3, 4, 5]"),
            ("AffineGrid float[2, 2, 3]; [2 1 4 5]", "float[2, 4, 5, 2]"),
            ("ImageDecoder(pixel_format=Grayscale) uint8[?]", "uint8[?, ?, 1]"),
        ]);
    }

    #[test]
    fn image_operator_with_invalid_inputs_is_rejected() {
        assert_rejected(&[
            ("GridSample float[1, 3, 8, 8]; float[1, 4, 5, 3]", "size of axis 3 of input 1"),
            ("AffineGrid float[2, 2, 3]; [2 1 4]", "length of size"),
        ]);
    }
}
