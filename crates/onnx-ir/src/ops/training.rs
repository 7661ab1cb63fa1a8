//! Loss functions, optimizers and gradient helpers.

use super::batch_axis::is_leading_batch_with;
use super::prelude::*;

/// How per-sample losses are reduced.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LossReduction {
    /// The sum of the losses, divided by the sum of the weights.
    Mean,
    /// The sum of the losses.
    Sum,
    /// No reduction.
    None,
}

/// NegativeLogLikelihoodLoss. Inputs: log-probabilities, target classes and optional class weights.
#[derive(Debug, PartialEq)]
pub struct LikelihoodLoss {
    /// The target class whose samples are ignored.
    pub ignore_index: Option<i64>,
    /// The reduction over samples.
    pub reduction: LossReduction,
}

impl LikelihoodLoss {
    pub(crate) fn from_attributes(node: &NodeAttributes<'_>) -> Result<Self> {
        let reductions = [("mean", LossReduction::Mean), ("sum", LossReduction::Sum), ("none", LossReduction::None)];
        Ok(Self {
            ignore_index: node.get_optional_int("ignore_index"),
            reduction: node.get_choice("reduction", &reductions)?,
        })
    }
}

impl Operator for LikelihoodLoss {
    fn kind(&self) -> OperatorKind {
        OperatorKind::Other
    }

    fn is_batch_separable(&self, _: Facts<'_>, batch_axes: BatchAxes<'_>) -> bool {
        self.reduction == LossReduction::None && is_leading_batch_with(batch_axes, &[1])
    }

    fn infer(&self, inputs: Facts<'_>) -> Result<OutputFacts> {
        let sample_dims = match inputs.require_min_rank(0, 2)? {
            Some(dims) => {
                inputs.unify_dims(2, [&dims[1]])?;
                Some(inputs.unify_shape(1, &[&dims[..1], &dims[2..]].concat())?)
            }
            None => None,
        };
        let output_dims = if self.reduction == LossReduction::None { sample_dims } else { Some(Dims::new()) };
        single_output(TensorFact::new(inputs.element_type(0)?, output_dims))
    }
}

/// The update rule of an [`Optimizer`].
#[derive(Clone, Copy, Debug, PartialEq)]
#[expect(missing_docs, reason = "the fields are the attributes of the ONNX operator that the variant is named after")]
pub enum OptimizerMethod {
    Adagrad { decay_factor: f32, epsilon: f32 },
    Adam { alpha: f32, beta: f32, epsilon: f32, norm_coefficient_post: f32 },
    Momentum { alpha: f32, beta: f32, nesterov: bool },
}

/// One optimizer step. Inputs: learning rate, step count, all parameter tensors, all gradients, and all state tensors
/// grouped by kind. Outputs: the updated parameters and states.
#[derive(Debug, PartialEq)]
pub struct Optimizer {
    /// The update rule.
    pub method: OptimizerMethod,
    /// The L2 regularization coefficient: this multiple of each parameter is added to its gradient.
    pub norm_coefficient: f32,
    /// The number of parameter tensors.
    pub tensor_count: usize,
}

impl Optimizer {
    /// The learning rate and the step count precede the tensors.
    const SCALAR_INPUT_COUNT: usize = 2;

    pub(super) fn parse(node: &mut NodeAttributes<'_>) -> ParseResult {
        let alpha = node.get_float("alpha", 0.9);
        let beta = node.get_float("beta", 0.999);
        let epsilon = node.get_float("epsilon", 1e-6);
        let method = match node.op_type() {
            "Adagrad" => OptimizerMethod::Adagrad { decay_factor: node.get_float("decay_factor", 0.0), epsilon },
            "Adam" => OptimizerMethod::Adam {
                alpha,
                beta,
                epsilon,
                norm_coefficient_post: node.get_float("norm_coefficient_post", 0.0),
            },
            _ => {
                let nesterov = node.get_choice("mode", &[("standard", false), ("nesterov", true)])?;
                OptimizerMethod::Momentum { alpha, beta, nesterov }
            }
        };

        let outputs_per_tensor = if matches!(method, OptimizerMethod::Adam { .. }) { 3 } else { 2 };
        let tensor_count = node.output_count().div_ceil(outputs_per_tensor);
        let expected_input_count = Self::SCALAR_INPUT_COUNT + tensor_count * (outputs_per_tensor + 1);
        expect_eq("number of outputs", tensor_count * outputs_per_tensor, node.output_count())?;
        expect_eq("number of inputs", expected_input_count, node.input_count())?;
        wrap_operator(Self { method, norm_coefficient: node.get_float("norm_coefficient", 0.0), tensor_count })
    }
}

impl Operator for Optimizer {
    fn kind(&self) -> OperatorKind {
        OperatorKind::Other
    }

    fn is_batch_separable(&self, _: Facts<'_>, _: BatchAxes<'_>) -> bool {
        false
    }

    fn infer(&self, inputs: Facts<'_>) -> Result<OutputFacts> {
        for input_index in 0..Self::SCALAR_INPUT_COUNT {
            inputs.check_single_element(input_index)?;
        }

        let mut outputs = OutputFacts::new();
        for (offset, input_index) in (Self::SCALAR_INPUT_COUNT..inputs.0.len()).enumerate() {
            let parameter = inputs.tensor(Self::SCALAR_INPUT_COUNT + offset % self.tensor_count)?;
            if let Some(parameter_dims) = &parameter.dims {
                inputs.check_broadcastable_to(input_index, parameter_dims)?;
            }
            let is_gradient = offset / self.tensor_count == 1;
            if !is_gradient {
                outputs.push(parameter.with_element_type(inputs.element_type(input_index)?).into());
            }
        }
        Ok(outputs)
    }
}

/// The gradient of broadcasting: sums input 0 down to the shape of input 1.
#[derive(Debug, PartialEq)]
pub struct SumLike;

impl SumLike {
    /// Returns a mask of the axes that are summed to reduce an input of `input_rank` to `output_shape`.
    pub fn reduced_axes(input_rank: usize, output_shape: &[usize]) -> Vec<bool> {
        let leading_axes = std::iter::repeat_n(true, input_rank - output_shape.len());
        leading_axes.chain(output_shape.iter().map(|&size| size == 1)).collect()
    }
}

impl Operator for SumLike {
    fn kind(&self) -> OperatorKind {
        OperatorKind::Reduction
    }

    fn is_batch_separable(&self, _: Facts<'_>, _: BatchAxes<'_>) -> bool {
        false
    }

    fn infer(&self, inputs: Facts<'_>) -> Result<OutputFacts> {
        if let Some(dims) = inputs.get_dims(0)? {
            inputs.check_broadcastable_to(1, dims)?;
        }
        single_output(inputs.tensor(1)?.with_element_type(inputs.element_type(0)?))
    }
}

#[cfg(test)]
mod tests {
    use crate::ops::test_support::{assert_inferred_outputs, assert_rejected};

    #[test]
    fn training_operator_with_valid_inputs_infers_outputs() {
        assert_inferred_outputs(&[
            ("NegativeLogLikelihoodLoss float[2, 3]; int64[2]", "float[]"),
            ("NegativeLogLikelihoodLoss(reduction=none) float[N, 3, 4]; int64[N, 4]", "float[N, 4]"),
            (
                "ai.onnx.preview.training.Adagrad(outputs=2) float[]; 0; float[3]; float[3]; float[3]",
                "float[3]; float[3]",
            ),
        ]);
    }

    #[test]
    fn training_operator_with_invalid_inputs_is_rejected() {
        assert_rejected(&[
            ("NegativeLogLikelihoodLoss float[2, 3]; int64[2]; float[4]", "size of axis 0 of input 2"),
            ("ai.onnx.preview.training.Adam(outputs=3) float[]; 0; float[3]; float[3]; float[3]", "number of inputs"),
        ]);
    }
}
