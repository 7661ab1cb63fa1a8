//! Fuses a convolution with constant filters, its batch normalization and its activation.

use std::sync::Arc;

use veronnx_onnx_ir::ops::{BatchAxes, BatchNormalization, Conv, Facts, OperatorKind, OutputFacts, Unary};
use veronnx_onnx_ir::{ElementType, Fact, Node, Operator, Result, Tensor, TensorFact};
use veronnx_runtime::passes::{Fusion, PatternContext, get_operator};
use veronnx_runtime::{make_kernel, single_output};

use super::shapes::infer_channels_last;
use crate::context::{CpuContext, KernelContext, KernelResult};
use crate::ops::convolution::PackedFilters;

const OP_TYPE: &str = "Conv";

/// A float32 convolution with its bias and an optional activation.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ConvLayer {
    conv: Conv,
    filters: Tensor,
    bias: Tensor,
    activation: Option<Unary>,
    is_channels_last: bool,
}

impl ConvLayer {
    /// Whether each output channel reads only the corresponding input channel.
    pub(super) fn is_depthwise(&self) -> bool {
        self.filters.shape()[..2] == [self.conv.group_count, 1]
    }

    pub(super) fn to_channels_last(&self) -> Self {
        Self { is_channels_last: true, ..self.clone() }
    }
}

impl Operator for ConvLayer {
    fn kind(&self) -> OperatorKind {
        OperatorKind::Other
    }

    fn is_batch_separable(&self, _: Facts<'_>, _: BatchAxes<'_>) -> bool {
        false
    }

    fn infer(&self, inputs: Facts<'_>) -> Result<OutputFacts> {
        let filters = Fact::from(TensorFact::from_shape(ElementType::F32, self.filters.shape()));
        if self.is_channels_last {
            infer_channels_last(&self.conv, inputs.tensor(0)?, &[filters])
        } else {
            self.conv.infer(Facts(&[Some(inputs.get(0)?.clone()), Some(filters)]))
        }
    }
}

/// Matches a Conv whose filters and bias are float32 constants.
pub(crate) fn match_constant_filters(context: &PatternContext<'_>, node: &Node) -> Option<Fusion> {
    let conv = Conv::clone(&*get_operator(node)?);
    let filters = match context.get_constant(node.inputs[1]) {
        Some(filters) if filters.element_type() == ElementType::F32 && !filters.is_empty() => filters.clone(),
        _ => return context.reject(node, "the filters are not a non-empty float32 constant"),
    };
    let bias = match node.inputs.get(2) {
        Some(&bias @ Some(_)) => {
            context.get_constant(bias).or_else(|| context.reject(node, "the bias is not constant"))?.clone()
        }
        _ => Tensor::vector(vec![0f32; filters.shape()[0]]),
    };
    if context.get_tensor_fact(node.inputs[0])?.rank().is_none() {
        return context.reject(node, "the rank of the input is not known");
    }

    let layer = ConvLayer { conv, filters, bias, activation: None, is_channels_last: false };
    Some(Fusion::new(OP_TYPE, layer, &node.inputs[..1], &[]))
}

/// Returns the layer that only `node` consumes, if it has no activation yet.
fn get_linear_layer<'a>(context: &PatternContext<'a>, node: &Node) -> Option<(Arc<ConvLayer>, &'a Node)> {
    context.get_single_use_operator::<ConvLayer>(node.inputs[0]).filter(|(layer, _)| layer.activation.is_none())
}

/// Matches a BatchNormalization with constant statistics, and folds them into the filters and the bias.
pub(crate) fn match_batch_normalization(context: &PatternContext<'_>, node: &Node) -> Option<Fusion> {
    let normalization = get_operator::<BatchNormalization>(node)?;
    let (layer, layer_node) = get_linear_layer(context, node)?;
    if normalization.momentum.is_some() || !normalization.spatial {
        return context.reject(node, "the normalization is in training mode, or is not spatial");
    }

    let read_parameter = |index: usize| match context.get_constant(node.inputs[index]) {
        Some(parameter) => parameter.to_numbers::<f64>().ok(),
        None => context.reject(node, format_args!("input {index} is not constant")),
    };
    let scales = read_parameter(1)?;
    let shifts = read_parameter(2)?;
    let means = read_parameter(3)?;
    let variances = read_parameter(4)?;

    let epsilon = f64::from(normalization.epsilon);
    let factors: Vec<_> =
        scales.iter().zip(&*variances).map(|(scale, variance)| scale / (variance + epsilon).sqrt()).collect();

    let weights = layer.filters.to_numbers::<f64>().ok()?;
    let scaled_weights = weights
        .chunks_exact(weights.len() / factors.len())
        .zip(&factors)
        .flat_map(|(filter, factor)| filter.iter().map(move |weight| (weight * factor) as f32));
    let filters = Tensor::new(layer.filters.shape(), scaled_weights.collect()).ok()?;

    let biases = layer.bias.to_numbers::<f64>().ok()?;
    let fold_bias = |channel: usize| ((biases[channel] - means[channel]) * factors[channel] + shifts[channel]) as f32;
    let bias = Tensor::vector((0..factors.len()).map(fold_bias).collect());

    Some(Fusion::new(OP_TYPE, ConvLayer { filters, bias, ..(*layer).clone() }, &layer_node.inputs, &[layer_node]))
}

/// Matches a unary function of a [`ConvLayer`] that has no activation yet.
pub(crate) fn match_activation(context: &PatternContext<'_>, node: &Node) -> Option<Fusion> {
    let activation = Some(*get_operator::<Unary>(node)?);
    let (layer, layer_node) = get_linear_layer(context, node)?;
    Some(Fusion::new(OP_TYPE, ConvLayer { activation, ..(*layer).clone() }, &layer_node.inputs, &[layer_node]))
}

pub(crate) fn build_conv_layer_kernel(cpu: &CpuContext, layer: Arc<ConvLayer>, _: Facts<'_>) -> KernelResult {
    let filters = PackedFilters::<f32>::new(&layer.conv, &layer.filters, Some(&layer.bias))?;
    let cpu = cpu.clone();

    Ok(make_kernel(move |context: &KernelContext<'_>| {
        let convolve =
            if layer.is_channels_last { PackedFilters::convolve } else { PackedFilters::convolve_channels_first };
        single_output(convolve(&filters, &cpu, context.control, context.tensor(0)?, layer.activation)?)
    }))
}
