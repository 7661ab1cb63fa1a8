//! Convolutions. The data layout is `[batch, channels, spatial axes...]`.

use super::batch_axis::{is_leading_batch, is_leading_batch_with};
use super::prelude::*;
use super::window::{TransposedWindow, Window};

/// The subject of errors about the channel count.
const INPUT_CHANNELS: &str = "channels of the input";

/// A convolution. Inputs: data, filters and optional bias.
#[derive(Clone, Debug, PartialEq)]
pub struct Conv {
    /// The kernel shape, strides, dilations and padding.
    pub window: Window,
    /// The number of independent groups that the channels and filters are split into.
    pub group_count: usize,
}

impl Conv {
    pub(crate) fn from_attributes(node: &NodeAttributes<'_>) -> Result<Self> {
        Ok(Self { window: Window::parse(node)?, group_count: node.get_count("group", 1, 1)? })
    }

    fn infer_output_dims(&self, inputs: Facts<'_>, bias_index: usize) -> Result<Option<Dims>> {
        let data_dims = inputs.require_min_rank(0, 3)?;
        let filter_dims = inputs.require_min_rank(1, 3)?;
        let (Some(data_dims), Some(filter_dims)) = (data_dims, filter_dims) else { return Ok(None) };

        filter_dims[1].saturating_mul(self.group_count).unify(&data_dims[1], INPUT_CHANNELS)?;
        filter_dims[0].divide_exact(self.group_count, "number of filters")?;
        let [filter_count] = inputs.unify_dims(bias_index, [&filter_dims[0]])?;
        let spatial_dims = self.window.infer_output_dims(&data_dims[2..], &filter_dims[2..])?;
        Ok(Some([data_dims[0].clone(), filter_count].into_iter().chain(spatial_dims).collect()))
    }
}

impl Operator for Conv {
    fn kind(&self) -> OperatorKind {
        OperatorKind::Other
    }

    fn is_batch_separable(&self, _: Facts<'_>, batch_axes: BatchAxes<'_>) -> bool {
        is_leading_batch(batch_axes)
    }

    fn infer(&self, inputs: Facts<'_>) -> Result<OutputFacts> {
        single_output(TensorFact::new(inputs.element_type(0)?, self.infer_output_dims(inputs, 2)?))
    }
}

/// A deformable convolution. Inputs: data, filters, tap offsets, and optionally bias and modulation mask.
#[derive(Debug, PartialEq)]
pub struct DeformConv {
    /// The underlying convolution.
    pub conv: Conv,
    /// The number of channel groups that have separate offsets.
    pub offset_group_count: usize,
}

impl DeformConv {
    pub(super) fn parse(node: &mut NodeAttributes<'_>) -> ParseResult {
        wrap_operator(Self {
            conv: Conv::from_attributes(node)?,
            offset_group_count: node.get_count("offset_group", 1, 1)?,
        })
    }
}

impl Operator for DeformConv {
    fn kind(&self) -> OperatorKind {
        OperatorKind::Other
    }

    fn is_batch_separable(&self, _: Facts<'_>, batch_axes: BatchAxes<'_>) -> bool {
        is_leading_batch_with(batch_axes, &[2, 4])
    }

    fn infer(&self, inputs: Facts<'_>) -> Result<OutputFacts> {
        let output_dims = self.conv.infer_output_dims(inputs, 3)?;
        if let (Some(output_dims), Some(data_dims), Some(filter_dims)) =
            (&output_dims, inputs.get_dims(0)?, inputs.get_dims(1)?)
        {
            data_dims[1].divide_exact(self.offset_group_count, INPUT_CHANNELS)?;
            let tap_count = Dim::product(&filter_dims[2..]).saturating_mul(self.offset_group_count);
            let spatial_rank = output_dims.len() - 2;

            // The offsets have one channel per tap and spatial axis, and the mask has one per tap.
            let mut expected_dims = output_dims.clone();
            expected_dims[1] = tap_count.saturating_mul(spatial_rank);
            inputs.unify_shape(2, &expected_dims)?;
            expected_dims[1] = tap_count;
            inputs.unify_shape(4, &expected_dims)?;
        }
        single_output(TensorFact::new(inputs.element_type(0)?, output_dims))
    }
}

/// The transpose of a [`Conv`]. Inputs: data, filters and optional bias.
#[derive(Debug, PartialEq)]
pub struct ConvTranspose {
    /// The window, which slides over the output.
    pub window: TransposedWindow,
    /// The number of channel groups.
    pub group_count: usize,
}

impl ConvTranspose {
    pub(super) fn parse(node: &mut NodeAttributes<'_>) -> ParseResult {
        wrap_operator(Self { window: TransposedWindow::parse(node)?, group_count: node.get_count("group", 1, 1)? })
    }
}

impl Operator for ConvTranspose {
    fn kind(&self) -> OperatorKind {
        OperatorKind::Other
    }

    fn is_batch_separable(&self, _: Facts<'_>, batch_axes: BatchAxes<'_>) -> bool {
        is_leading_batch(batch_axes)
    }

    fn infer(&self, inputs: Facts<'_>) -> Result<OutputFacts> {
        let data_dims = inputs.require_min_rank(0, 3)?;
        let filter_dims = inputs.require_min_rank(1, 3)?;
        let (Some(data_dims), Some(filter_dims)) = (data_dims, filter_dims) else {
            return single_output(inputs.tensor(0)?.with_unknown_rank());
        };

        filter_dims[0].unify(&data_dims[1], INPUT_CHANNELS)?.divide_exact(self.group_count, INPUT_CHANNELS)?;
        let [channel_count] = inputs.unify_dims(2, [&filter_dims[1].saturating_mul(self.group_count)])?;
        let spatial_dims = self.window.infer_output_dims(&data_dims[2..], &filter_dims[2..])?;
        let output_dims = [data_dims[0].clone(), channel_count].into_iter().chain(spatial_dims);
        single_output(TensorFact::from_dims(inputs.element_type(0)?, output_dims))
    }
}

/// Sums sliding blocks into images. Inputs: the blocks as columns, the image shape and the block shape.
#[derive(Debug, PartialEq)]
pub struct Col2Im(pub Window);

impl Operator for Col2Im {
    fn kind(&self) -> OperatorKind {
        OperatorKind::Other
    }

    fn is_batch_separable(&self, _: Facts<'_>, batch_axes: BatchAxes<'_>) -> bool {
        is_leading_batch(batch_axes)
    }

    fn data_input_count(&self) -> usize {
        1
    }

    fn infer(&self, inputs: Facts<'_>) -> Result<OutputFacts> {
        let [batch, row_count, column_count] = inputs.unify_dims(0, [ANY_DIM; 3])?;
        let (Some(image_dims), Some(block_dims)) = (inputs.read_shape(1)?, inputs.read_shape(2)?) else {
            return single_output(inputs.tensor(0)?.with_unknown_rank());
        };

        let block_count = Dim::product(&self.0.infer_output_dims(&image_dims, &block_dims)?);
        block_count.unify(&column_count, "number of blocks")?;
        let channel_count = row_count.divide_exact(Dim::product(&block_dims), "size of axis 1")?;
        single_output(TensorFact::from_dims(
            inputs.element_type(0)?,
            [batch, channel_count].into_iter().chain(image_dims),
        ))
    }
}

/// A depthwise causal 1-D convolution. Inputs: sequence, filters, and optionally bias and the state of past samples.
/// Outputs: the result and the state for the next call.
#[derive(Debug, PartialEq)]
pub struct CausalConv {
    /// The distance between taps.
    pub dilation: usize,
    /// Whether the Swish activation is applied to the result.
    pub swish: bool,
}

impl CausalConv {
    pub(super) fn parse(node: &mut NodeAttributes<'_>) -> ParseResult {
        let swish = node.get_choice("activation", &[("none", false), ("silu", true), ("swish", true)])?;
        wrap_operator(Self { dilation: node.get_count("dilation", 1, 1)?, swish })
    }
}

impl Operator for CausalConv {
    fn kind(&self) -> OperatorKind {
        OperatorKind::Other
    }

    fn is_batch_separable(&self, _: Facts<'_>, batch_axes: BatchAxes<'_>) -> bool {
        is_leading_batch_with(batch_axes, &[3])
    }

    fn infer(&self, inputs: Facts<'_>) -> Result<OutputFacts> {
        let [batch, channel_count, _] = inputs.unify_dims(0, [ANY_DIM; 3])?;
        let [channel_count, _, kernel_size] = inputs.unify_dims(1, [&channel_count, &1.into(), ANY_DIM])?;
        inputs.unify_dims(2, [&channel_count])?;

        let past_tap_count = kernel_size
            .map(|size| size.checked_sub(1).ok_or_else(|| Error::mismatch("kernel size", "1 or more", 0)))?;
        let state_dims =
            inputs.unify_dims(3, [&batch, &channel_count, &past_tap_count.saturating_mul(self.dilation)])?;
        take_outputs(2, [inputs.copy_type_and_shape(0)?, TensorFact::from_dims(inputs.element_type(0)?, state_dims)])
    }
}

#[cfg(test)]
mod tests {
    use crate::ops::test_support::{assert_inferred_outputs, assert_rejected};

    #[test]
    fn convolution_with_valid_inputs_infers_outputs() {
        assert_inferred_outputs(&[
            ("Conv float[N, 3, 8, 8]; float[4, 3, 3, 3]", "float[N, 4, 6, 6]"),
            ("Conv(strides=[2], pads=[1 1], dilations=[2]) float[1, 2, 9]; float[4, 2, 3]", "float[1, 4, 4]"),
            (
                "Conv(auto_pad=SAME_UPPER, strides=[2 2], group=2) float[1, 4, 7, ?]; float[6, 2, 3, 3]",
                "float[1, 6, 4, ?]",
            ),
            ("ConvTranspose(strides=[2], output_padding=[1]) float[N, 2, 3]; float[2, 4, 3]", "float[N, 4, 8]"),
            ("ConvTranspose(strides=[2], output_shape=[6]) float[1, 2, 3]; float[2, 4, 3]", "float[1, 4, 6]"),
            ("DeformConv float[N, 1, 3, 3]; float[1, 1, 2, 2]; float[N, 8, 2, 2]", "float[N, 1, 2, 2]"),
            ("Col2Im float[N, 8, 4]; [3 3]; [2 2]", "float[N, 2, 3, 3]"),
        ]);
    }

    #[test]
    fn convolution_with_invalid_inputs_is_rejected() {
        assert_rejected(&[
            ("Conv float[1, 3, 8]; float[4, 2, 3]", "channels of the input"),
            ("Conv float[1, 1, 2]; float[1, 1, 3]", "at least 3"),
            ("Conv(strides=[1 1]) float[1, 1, 4]; float[1, 1, 3]", "length of strides"),
            ("ConvTranspose(pads=[3 3]) float[1, 1, 2]; float[1, 1, 2]", "sum of pads"),
        ]);
    }
}
