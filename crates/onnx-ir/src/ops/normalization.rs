//! Normalization operators.

use super::batch_axis::{is_leading_batch, is_non_batch_axis};
use super::prelude::*;

fn parse_epsilon(node: &NodeAttributes<'_>) -> f32 {
    node.get_float("epsilon", 1e-5)
}

/// Normalizes each channel. Inputs: data, scale, bias, mean and variance.
#[derive(Debug, PartialEq)]
pub struct BatchNormalization {
    /// Added to the variance to avoid division by zero.
    pub epsilon: f32,
    /// The weight of the running statistics in training mode, or `None` in inference mode. Training mode normalizes by
    /// the batch statistics, and also outputs the updated running mean and variance, then those of the batch.
    pub momentum: Option<f32>,
    /// Whether the parameters are per channel rather than per element.
    pub spatial: bool,
    output_count: usize,
}

impl BatchNormalization {
    pub(super) fn parse(node: &mut NodeAttributes<'_>) -> ParseResult {
        let output_count = node.output_count();
        let is_training = if node.version < 14 { output_count > 1 } else { node.get_bool("training_mode", false) };
        if !is_training && output_count > 1 {
            return Err(Error::mismatch("number of outputs with no training_mode", 1, output_count));
        }
        let momentum = is_training.then(|| node.get_float("momentum", 0.9));
        wrap_operator(Self {
            epsilon: parse_epsilon(node),
            momentum,
            spatial: node.get_bool("spatial", true),
            output_count,
        })
    }
}

impl Operator for BatchNormalization {
    fn kind(&self) -> OperatorKind {
        OperatorKind::Normalization
    }

    fn is_batch_separable(&self, _: Facts<'_>, batch_axes: BatchAxes<'_>) -> bool {
        self.momentum.is_none() && is_leading_batch(batch_axes)
    }

    fn infer(&self, inputs: Facts<'_>) -> Result<OutputFacts> {
        if let Some(dims) = inputs.require_min_rank(0, 1)? {
            let end_axis = if self.spatial { 2 } else { dims.len().max(2) };
            let parameter_dims = dims.get(1..end_axis).unwrap_or(&[Dim::Known(1)]);
            for input_index in 1..5 {
                inputs.unify_shape(input_index, parameter_dims)?;
            }
        }
        let output = inputs.copy_type_and_shape(0)?;
        let statistic = inputs.copy_type_and_shape(3)?;
        take_outputs(self.output_count, [output, statistic.clone(), statistic.clone(), statistic.clone(), statistic])
    }
}

/// GroupNormalization and InstanceNormalization. Inputs: data, scale and bias.
#[derive(Debug, PartialEq)]
pub struct GroupNormalization {
    /// Added to the variance to avoid division by zero.
    pub epsilon: f32,
    /// The number of channel groups. If `None`, each channel is a group.
    pub group_count: Option<usize>,
    /// Before opset 21, scale and bias have one element per group rather than per channel.
    has_per_group_parameters: bool,
}

impl GroupNormalization {
    pub(super) fn parse(node: &mut NodeAttributes<'_>) -> ParseResult {
        let group_count = node.has_attribute("num_groups").then(|| node.get_count("num_groups", 0, 1)).transpose()?;
        wrap_operator(Self {
            epsilon: parse_epsilon(node),
            group_count,
            has_per_group_parameters: group_count.is_some() && node.version < 21,
        })
    }
}

impl Operator for GroupNormalization {
    fn kind(&self) -> OperatorKind {
        OperatorKind::Normalization
    }

    fn is_batch_separable(&self, _: Facts<'_>, batch_axes: BatchAxes<'_>) -> bool {
        is_leading_batch(batch_axes)
    }

    fn infer(&self, inputs: Facts<'_>) -> Result<OutputFacts> {
        if let Some([_, channel_count, ..]) = inputs.require_min_rank(0, 2)? {
            channel_count.divide_exact(self.group_count, "number of channels")?;
            let parameter_count = if self.has_per_group_parameters { &self.group_count.into() } else { channel_count };
            inputs.unify_dims(1, [parameter_count])?;
            inputs.unify_dims(2, [parameter_count])?;
        }
        single_output(inputs.copy_type_and_shape(0)?)
    }
}

/// LayerNormalization and RMSNormalization. Inputs: data, scale and optional bias. Outputs: the normalized data, the
/// mean and the inverse standard deviation.
#[derive(Debug, PartialEq)]
pub struct LayerNormalization {
    /// The first of the trailing axes that are normalized together.
    pub axis: i64,
    /// Added to the variance to avoid division by zero.
    pub epsilon: f32,
    /// Whether the mean is subtracted, which RMSNormalization omits.
    pub subtracts_mean: bool,
    output_count: usize,
    /// The element type of the mean and the inverse standard deviation.
    statistic_type: ElementType,
}

impl LayerNormalization {
    /// Creates a LayerNormalization that outputs only the normalized data.
    pub fn new(axis: i64, epsilon: f32) -> Self {
        Self { axis, epsilon, subtracts_mean: true, output_count: 1, statistic_type: ElementType::F32 }
    }

    pub(super) fn parse(node: &NodeAttributes<'_>, subtracts_mean: bool) -> ParseResult {
        wrap_operator(Self {
            axis: node.get_int("axis", -1),
            epsilon: parse_epsilon(node),
            subtracts_mean,
            output_count: node.output_count(),
            statistic_type: node.get_element_type("stash_type")?.unwrap_or(ElementType::F32),
        })
    }
}

impl Operator for LayerNormalization {
    fn kind(&self) -> OperatorKind {
        OperatorKind::Normalization
    }

    fn is_batch_separable(&self, inputs: Facts<'_>, batch_axes: BatchAxes<'_>) -> bool {
        is_leading_batch(batch_axes) && is_non_batch_axis(inputs, batch_axes, self.axis)
    }

    fn infer(&self, inputs: Facts<'_>) -> Result<OutputFacts> {
        let data = inputs.tensor(0)?;
        let statistic = data.with_element_type(self.statistic_type).with_dims(|dims| {
            inputs.check_broadcastable_to(1, dims)?;
            inputs.check_broadcastable_to(2, dims)?;
            let axis = resolve_index("axis", self.axis, dims.len())?;
            dims[axis..].fill(Dim::Known(1));
            Ok(())
        })?;
        take_outputs(self.output_count, [data.with_element_type(inputs.element_type(1)?), statistic.clone(), statistic])
    }
}

/// Local response normalization: `x / (bias + alpha * square_sum / size)^beta`, where `square_sum` is the sum of
/// squares over `size` adjacent channels.
#[derive(Debug, PartialEq)]
#[expect(missing_docs, reason = "the formula defines the fields")]
pub struct Lrn {
    pub alpha: f32,
    pub beta: f32,
    pub bias: f32,
    pub size: usize,
}

impl Lrn {
    pub(super) fn parse(node: &mut NodeAttributes<'_>) -> ParseResult {
        wrap_operator(Self {
            alpha: node.get_float("alpha", 1e-4),
            beta: node.get_float("beta", 0.75),
            bias: node.get_float("bias", 1.0),
            size: node.get_count("size", 0, 1)?,
        })
    }
}

impl Operator for Lrn {
    fn kind(&self) -> OperatorKind {
        OperatorKind::Normalization
    }

    fn is_batch_separable(&self, _: Facts<'_>, batch_axes: BatchAxes<'_>) -> bool {
        is_leading_batch(batch_axes)
    }

    fn infer(&self, inputs: Facts<'_>) -> Result<OutputFacts> {
        inputs.require_min_rank(0, 2)?;
        single_output(inputs.copy_type_and_shape(0)?)
    }
}

/// A vector norm.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Norm {
    /// The maximum element, including its sign.
    Max,
    /// The sum of absolute values.
    L1,
    /// The Euclidean norm.
    L2,
}

/// Divides each vector along an axis by its norm, unless the norm is 0.
#[derive(Debug, PartialEq)]
pub struct LpNormalization {
    /// The norm to divide by.
    pub norm: Norm,
    /// The normalized axis.
    pub axis: i64,
}

impl LpNormalization {
    pub(super) fn parse(node: &mut NodeAttributes<'_>) -> ParseResult {
        let norm = match node.get_int("p", 2) {
            1 => Norm::L1,
            2 => Norm::L2,
            order => return Err(Error::mismatch("p", "1 or 2", order)),
        };
        wrap_operator(Self { norm, axis: node.get_int("axis", -1) })
    }
}

impl Operator for LpNormalization {
    fn kind(&self) -> OperatorKind {
        OperatorKind::Normalization
    }

    fn is_batch_separable(&self, inputs: Facts<'_>, batch_axes: BatchAxes<'_>) -> bool {
        is_non_batch_axis(inputs, batch_axes, self.axis)
    }

    fn infer(&self, inputs: Facts<'_>) -> Result<OutputFacts> {
        single_output(inputs.tensor(0)?.check_axis(self.axis)?)
    }
}

#[cfg(test)]
mod tests {
    use crate::ops::test_support::{assert_inferred_outputs, assert_rejected};

    #[test]
    fn normalization_with_valid_inputs_infers_outputs() {
        assert_inferred_outputs(&[
            ("BatchNormalization float[N, 3, 4]; float[3]; float[3]; float[3]; float[3]", "float[N, 3, 4]"),
            ("InstanceNormalization float[2, 3, 4]; float[3]; float[3]", "float[2, 3, 4]"),
            ("GroupNormalization(num_groups=2, opset=18) float[N, 4, 5]; float[2]; float[2]", "float[N, 4, 5]"),
            ("LayerNormalization(outputs=2) float[N, 4]; float[4]", "float[N, 4]; float[N, 1]"),
        ]);
    }

    #[test]
    fn normalization_with_invalid_inputs_is_rejected() {
        assert_rejected(&[
            ("BatchNormalization float[N, 3]; float[2]; float[3]; float[3]; float[3]", "size of axis 0 of input 1"),
            ("GroupNormalization(num_groups=3) float[N, 4, 5]; float[4]; float[4]", "a multiple of 3"),
            ("LpNormalization(p=3) float[2]", "1 or 2"),
        ]);
    }
}
