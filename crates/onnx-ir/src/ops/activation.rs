//! Activation functions.

use super::elementwise::{Unary, impl_broadcasting_operator};
use super::prelude::*;

/// An element-wise activation function. Tuple fields are the parameters, in the order `alpha`, then `beta` or `gamma`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Activation {
    /// A function without parameters.
    Unary(Unary),
    /// `alpha * x + beta`
    Affine(f32, f32),
    /// `alpha * (exp(x / alpha) - 1)` if `x < 0`, otherwise `x`.
    Celu(f32),
    /// `alpha * x + beta`, clamped to `[0, 1]`.
    HardSigmoid(f32, f32),
    /// `alpha * x` if `x < 0`, otherwise `x`.
    LeakyRelu(f32),
    /// `alpha * tanh(beta * x)`
    ScaledTanh(f32, f32),
    /// `gamma * alpha * (exp(x) - 1)` if `x < 0`, otherwise `gamma * x`. Elu has `gamma = 1`.
    Selu(f32, f32),
    /// 0 if `|x| <= lambda`, otherwise `x - sign(x) * bias`. The fields are `lambda` and `bias`.
    Shrink(f32, f32),
    /// `x * sigmoid(alpha * x)`
    Swish(f32),
    /// `x` if `x > alpha`, otherwise 0.
    ThresholdedRelu(f32),
}

impl_broadcasting_operator!(Activation => |inputs| inputs.element_type(0)?);

impl Activation {
    pub(super) fn parse_selu(node: &NodeAttributes<'_>) -> Self {
        let (alpha, gamma) = if node.version < 6 { (1.6732, 1.0507) } else { (1.673_263_2, 1.050_701) };
        Self::Selu(node.get_float("alpha", alpha), node.get_float("gamma", gamma))
    }

    /// Parses the `activations` of a recurrent layer. Each function consumes the next element of `activation_alpha`
    /// and of `activation_beta` if it has that parameter.
    pub(super) fn parse_list(node: &NodeAttributes<'_>) -> Result<Vec<Self>> {
        let mut alphas = node.get_floats("activation_alpha").iter();
        let mut betas = node.get_floats("activation_beta").iter();
        let mut next_alpha = |default| alphas.next().copied().unwrap_or(default);
        let mut next_beta = |default| betas.next().copied().unwrap_or(default);

        let mut activations = Vec::new();
        for name in node.get_strings("activations")? {
            activations.push(match name.to_ascii_lowercase().as_str() {
                "relu" => Self::Unary(Unary::Relu),
                "tanh" => Self::Unary(Unary::Tanh),
                "sigmoid" => Self::Unary(Unary::Sigmoid),
                "softsign" => Self::Unary(Unary::Softsign),
                "softplus" => Self::Unary(Unary::Softplus),
                "affine" => Self::Affine(next_alpha(1.0), next_beta(0.0)),
                "leakyrelu" => Self::LeakyRelu(next_alpha(0.01)),
                "thresholdedrelu" => Self::ThresholdedRelu(next_alpha(1.0)),
                "scaledtanh" => Self::ScaledTanh(next_alpha(1.0), next_beta(1.0)),
                "hardsigmoid" => Self::HardSigmoid(next_alpha(0.2), next_beta(0.5)),
                "elu" => Self::Selu(next_alpha(1.0), 1.0),
                _ => return Err(Error::invalid(format_args!("activations: '{name}' is not an activation"))),
            });
        }
        Ok(activations)
    }
}

/// Multiplies the negative elements of input 0 by the slope (input 1).
#[derive(Debug, PartialEq)]
pub struct PRelu;

impl Operator for PRelu {
    fn kind(&self) -> OperatorKind {
        OperatorKind::Elementwise
    }

    fn is_batch_separable(&self, _: Facts<'_>, _: BatchAxes<'_>) -> bool {
        true
    }

    fn infer(&self, inputs: Facts<'_>) -> Result<OutputFacts> {
        if let Some(dims) = inputs.get_dims(0)? {
            inputs.check_broadcastable_to(1, dims)?;
        }
        single_output(inputs.copy_type_and_shape(0)?)
    }
}

/// SwiGLU and GeGLU: the activation of input 0, multiplied by input 1.
#[derive(Debug, PartialEq)]
pub struct Gated(pub Activation);

impl Operator for Gated {
    fn kind(&self) -> OperatorKind {
        OperatorKind::Elementwise
    }

    fn is_batch_separable(&self, _: Facts<'_>, _: BatchAxes<'_>) -> bool {
        true
    }

    fn infer(&self, inputs: Facts<'_>) -> Result<OutputFacts> {
        let output = inputs.tensor(0)?.with_dims(|dims| {
            *dims = inputs.unify_shape(1, dims)?;
            Ok(())
        })?;
        single_output(output)
    }
}

#[cfg(test)]
mod tests {
    use crate::ops::test_support::{assert_inferred_outputs, assert_rejected};

    #[test]
    fn activation_with_valid_inputs_infers_outputs() {
        assert_inferred_outputs(&[
            ("LeakyRelu float[N, 3]", "float[N, 3]"),
            ("PRelu float[N, 3, 4]; float[3, 1]", "float[N, 3, 4]"),
            ("SwiGLU float[N, ?]; float[?, 4]", "float[N, 4]"),
        ]);
    }

    #[test]
    fn activation_with_invalid_inputs_is_rejected() {
        assert_rejected(&[
            ("PRelu float[2, 1]; float[3]", "size of an axis of input 1"),
            ("SwiGLU float[2, 3]; float[2, 1]", "size of axis 1 of input 1"),
        ]);
    }
}
