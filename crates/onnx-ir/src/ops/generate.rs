//! Operators that generate a tensor from attributes, a shape or scalars.

use super::prelude::*;
use crate::element::Text;

/// Returns a constant tensor.
#[derive(Debug, PartialEq)]
pub struct Constant(pub Tensor);

impl Constant {
    pub(super) fn parse(node: &mut NodeAttributes<'_>) -> ParseResult {
        let candidates = [
            ("value", node.get_tensor("value")?),
            ("sparse_value", node.get_tensor("sparse_value")?),
            ("value_int", Some(Tensor::scalar(node.get_int("value_int", 0)))),
            ("value_float", Some(Tensor::scalar(node.get_float("value_float", 0.0)))),
            ("value_string", Some(Tensor::scalar(Text::from(node.get_string("value_string", "")?)))),
            ("value_ints", Some(Tensor::vector(node.get_ints("value_ints").to_vec()))),
            ("value_floats", Some(Tensor::vector(node.get_floats("value_floats").to_vec()))),
            ("value_strings", Some(Tensor::vector(node.get_strings("value_strings")?))),
        ];
        let mut values: Vec<_> = candidates
            .into_iter()
            .filter(|(name, _)| node.has_attribute(name))
            .filter_map(|(_, value)| value)
            .collect();
        expect_eq("number of value attributes", 1, values.len())?;
        wrap_operator(Self(values.remove(0)))
    }
}

impl Operator for Constant {
    fn kind(&self) -> OperatorKind {
        OperatorKind::Generator
    }

    fn is_batch_separable(&self, _: Facts<'_>, _: BatchAxes<'_>) -> bool {
        false
    }

    fn infer(&self, _: Facts<'_>) -> Result<OutputFacts> {
        single_output(TensorFact::constant(self.0.clone()))
    }
}

/// Fills a tensor of the shape in input 0 with one value.
#[derive(Debug, PartialEq)]
pub struct ConstantOfShape {
    /// The fill value, as a scalar.
    pub value: Tensor,
}

impl ConstantOfShape {
    pub(super) fn parse(node: &mut NodeAttributes<'_>) -> ParseResult {
        let value = node.get_tensor("value")?.unwrap_or_else(|| Tensor::scalar(0f32));
        wrap_operator(Self { value: value.reshape(&[])? })
    }
}

impl Operator for ConstantOfShape {
    fn kind(&self) -> OperatorKind {
        OperatorKind::Generator
    }

    fn is_batch_separable(&self, _: Facts<'_>, _: BatchAxes<'_>) -> bool {
        true
    }

    fn data_input_count(&self) -> usize {
        0
    }

    fn infer(&self, inputs: Facts<'_>) -> Result<OutputFacts> {
        single_output(TensorFact::new(self.value.element_type(), inputs.read_shape(0)?))
    }
}

/// An arithmetic sequence. Inputs: start, exclusive limit and step.
#[derive(Debug, PartialEq)]
pub struct Range;

impl Operator for Range {
    fn kind(&self) -> OperatorKind {
        OperatorKind::Generator
    }

    fn is_batch_separable(&self, _: Facts<'_>, _: BatchAxes<'_>) -> bool {
        false
    }

    fn infer(&self, inputs: Facts<'_>) -> Result<OutputFacts> {
        single_output(TensorFact::from_dims(inputs.element_type(0)?, [Dim::Unknown]))
    }
}

/// A matrix of the input's shape, with ones on one diagonal and zeros elsewhere.
#[derive(Debug, PartialEq)]
pub struct EyeLike {
    /// The offset of the diagonal above the main diagonal.
    pub diagonal: i64,
    output_type: Option<ElementType>,
}

impl EyeLike {
    pub(super) fn parse(node: &mut NodeAttributes<'_>) -> ParseResult {
        wrap_operator(Self { diagonal: node.get_int("k", 0), output_type: node.get_element_type("dtype")? })
    }
}

impl Operator for EyeLike {
    fn kind(&self) -> OperatorKind {
        OperatorKind::Generator
    }

    fn is_batch_separable(&self, _: Facts<'_>, _: BatchAxes<'_>) -> bool {
        // The values depend on the row index.
        false
    }

    fn infer(&self, inputs: Facts<'_>) -> Result<OutputFacts> {
        let input = inputs.tensor(0)?;
        expect_eq("rank of input 0", 2, input.rank().unwrap_or(2))?;
        single_output(input.with_element_type(self.output_type.unwrap_or(input.element_type)))
    }
}

#[cfg(test)]
mod tests {
    use crate::ops::test_support::{assert_inferred_outputs, assert_rejected};

    #[test]
    fn generator_with_valid_inputs_infers_outputs() {
        assert_inferred_outputs(&[
            ("Constant(value_ints=[1 2 3])", "int64[3]"),
            ("ConstantOfShape [2 3]", "float[2, 3]"),
            ("ConstantOfShape int64[2]", "float[?, ?]"),
            ("Range 0; 5; 1", "int64[?]"),
            ("EyeLike(dtype=11) float[N, 3]", "double[N, 3]"),
        ]);
    }

    #[test]
    fn generator_with_invalid_inputs_is_rejected() {
        assert_rejected(&[
            ("Constant(value_int=1, value_ints=[1])", "number of value attributes"),
            ("ConstantOfShape [-1]", "0 or more"),
            ("EyeLike float[3]", "rank of input 0"),
        ]);
    }
}
