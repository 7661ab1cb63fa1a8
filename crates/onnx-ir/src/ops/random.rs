//! Operators that draw random numbers.

use super::batch_axis::is_leading_batch;
use super::prelude::*;

/// The distribution that a [`Random`] samples from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Distribution {
    /// Uniform on `[low, high)`. The fields are `low` and `high`.
    Uniform(f32, f32),
    /// Normal. The fields are the mean and the standard deviation.
    Normal(f32, f32),
    /// Bernoulli, with the probabilities in the input.
    Bernoulli,
    /// Categorical, with the logits in each input row. The field is the number of samples per row.
    Multinomial(usize),
}

impl Distribution {
    pub(super) fn parse_uniform(node: &NodeAttributes<'_>) -> Self {
        Self::Uniform(node.get_float("low", 0.0), node.get_float("high", 1.0))
    }

    pub(super) fn parse_normal(node: &NodeAttributes<'_>) -> Self {
        Self::Normal(node.get_float("mean", 0.0), node.get_float("scale", 1.0))
    }
}

/// Samples a random tensor. If there is an input, it provides the shape and the default element type.
#[derive(Debug, PartialEq)]
pub struct Random {
    /// The distribution to sample from.
    pub distribution: Distribution,
    /// The seed of the random number generator.
    pub seed: Option<u32>,
    shape: Shape,
    output_type: Option<ElementType>,
}

impl Random {
    pub(super) fn parse(node: &NodeAttributes<'_>, distribution: Distribution) -> ParseResult {
        let convert_seed = |seed: f32| if seed.fract() == 0.0 { seed as i64 as u32 } else { seed.to_bits() };
        wrap_operator(Self {
            distribution,
            seed: node.get_optional_float("seed").map(convert_seed),
            shape: node.get_counts("shape", 0)?,
            output_type: node.get_element_type("dtype")?,
        })
    }
}

impl Operator for Random {
    fn kind(&self) -> OperatorKind {
        match self.distribution {
            Distribution::Uniform(..) | Distribution::Normal(..) => OperatorKind::Generator,
            Distribution::Bernoulli | Distribution::Multinomial(_) => OperatorKind::Other,
        }
    }

    fn is_batch_separable(&self, _: Facts<'_>, _: BatchAxes<'_>) -> bool {
        false
    }

    fn is_random(&self) -> bool {
        true
    }

    fn infer(&self, inputs: Facts<'_>) -> Result<OutputFacts> {
        if let Distribution::Multinomial(sample_count) = self.distribution {
            let [row_count, _] = inputs.unify_dims(0, [ANY_DIM; 2])?;
            let output_type = self.output_type.unwrap_or(ElementType::I32);
            return single_output(TensorFact::from_dims(output_type, [row_count, sample_count.into()]));
        }
        if inputs.is_present(0) {
            let input = inputs.tensor(0)?;
            return single_output(input.with_element_type(self.output_type.unwrap_or(input.element_type)));
        }
        single_output(TensorFact::from_shape(self.output_type.unwrap_or(ElementType::F32), &self.shape))
    }
}

/// Dropout. Inputs: data, ratio and training mode. Outputs: data and the mask of kept elements. In training mode, each
/// element is zeroed with probability `ratio` and the others are rescaled. Otherwise the data is unchanged.
#[derive(Debug, PartialEq)]
pub struct Dropout {
    /// The seed of the random number generator.
    pub seed: Option<u32>,
    /// Whether training mode can be enabled at run time.
    may_train: bool,
    output_count: usize,
    /// Before opset 10, the mask has the element type of the data.
    has_boolean_mask: bool,
}

impl Dropout {
    pub(super) fn parse(node: &mut NodeAttributes<'_>) -> ParseResult {
        let is_always_training = node.version < 7 && !node.get_bool("is_test", false);
        if is_always_training {
            node.lift_attribute("ratio", 1)?;
            node.lifted_inputs.push((2, Tensor::scalar(true)));
        }
        wrap_operator(Self {
            seed: node.get_optional_int("seed").map(|seed| seed as u32),
            may_train: is_always_training || node.has_input(2),
            output_count: node.output_count(),
            has_boolean_mask: node.version >= 10,
        })
    }
}

impl Operator for Dropout {
    fn kind(&self) -> OperatorKind {
        OperatorKind::Other
    }

    fn is_batch_separable(&self, _: Facts<'_>, batch_axes: BatchAxes<'_>) -> bool {
        !self.is_random() && is_leading_batch(batch_axes)
    }

    fn is_random(&self) -> bool {
        self.may_train
    }

    fn infer(&self, inputs: Facts<'_>) -> Result<OutputFacts> {
        inputs.check_single_element(1)?;
        inputs.check_single_element(2)?;
        let data = inputs.copy_type_and_shape(0)?;
        let mask = data.with_element_type(if self.has_boolean_mask { ElementType::Bool } else { data.element_type });
        take_outputs(self.output_count, [data, mask])
    }
}

#[cfg(test)]
mod tests {
    use crate::ops::test_support::{assert_inferred_outputs, assert_rejected};

    #[test]
    fn random_operator_with_valid_inputs_infers_outputs() {
        assert_inferred_outputs(&[
            ("RandomNormal(shape=[2 3])", "float[2, 3]"),
            ("RandomUniformLike double[N]", "double[N]"),
            ("Multinomial(sample_size=4) float[N, 3]", "int32[N, 4]"),
            ("Dropout(outputs=2) float[N]", "float[N]; bool[N]"),
        ]);
    }

    #[test]
    fn random_operator_with_invalid_inputs_is_rejected() {
        assert_rejected(&[
            ("Multinomial float[3]", "rank of input 0"),
            ("Dropout float[3]; float[2]", "number of elements in input 1"),
        ]);
    }
}
