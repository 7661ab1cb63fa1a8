//! Element-wise operators.

use super::prelude::*;
use crate::element::Rounding;

/// Implements [`Operator`] for element-wise operators whose output has the broadcast shape of their inputs.
macro_rules! impl_broadcasting_operator {
    ($($operator:ty),* => |$inputs:ident| $output_type:expr) => {$(
        impl Operator for $operator {
            fn kind(&self) -> OperatorKind {
                OperatorKind::Elementwise
            }

            fn is_batch_separable(&self, _: Facts<'_>, _: BatchAxes<'_>) -> bool {
                true
            }

            fn infer(&self, $inputs: Facts<'_>) -> Result<OutputFacts> {
                single_output(TensorFact::new($output_type, $crate::ops::shape_inference::broadcast_inputs($inputs)?))
            }
        }
    )*};
}

pub(super) use impl_broadcasting_operator;

impl_broadcasting_operator!(Unary, Arithmetic, Mean, Mod, Pow => |inputs| inputs.element_type(0)?);
impl_broadcasting_operator!(Compare, Logic, Not, IsNaN, IsInf => |inputs| ElementType::Bool);
impl_broadcasting_operator!(Where => |inputs| inputs.element_type(1)?);

/// Returns its input unchanged.
#[derive(Debug, PartialEq)]
pub struct Identity;

impl Operator for Identity {
    fn kind(&self) -> OperatorKind {
        OperatorKind::Reshape
    }

    fn is_batch_separable(&self, _: Facts<'_>, _: BatchAxes<'_>) -> bool {
        true
    }

    fn infer(&self, inputs: Facts<'_>) -> Result<OutputFacts> {
        single_output(inputs.get(0)?.clone())
    }
}

/// A numeric function of one argument that preserves the element type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[expect(missing_docs, reason = "each variant is the ONNX operator of the same name")]
pub enum Unary {
    Abs,
    Acos,
    Acosh,
    Asin,
    Asinh,
    Atan,
    Atanh,
    Ceil,
    Cos,
    Cosh,
    Erf,
    Exp,
    Expm1,
    Floor,
    Gelu,
    /// The tanh approximation of Gelu.
    GeluTanh,
    HardSwish,
    Log,
    Log1p,
    Mish,
    Neg,
    Reciprocal,
    Relu,
    Round,
    Sigmoid,
    Sign,
    Sin,
    Sinh,
    Softplus,
    Softsign,
    Sqrt,
    Tan,
    Tanh,
}

impl Unary {
    pub(super) fn parse_gelu(node: &NodeAttributes<'_>) -> Result<Self> {
        node.get_choice("approximate", &[("none", Self::Gelu), ("tanh", Self::GeluTanh)])
    }
}

/// The mean of any number of inputs, with broadcasting.
#[derive(Debug, PartialEq)]
pub struct Mean;

/// Tests each element for infinity.
#[derive(Debug, PartialEq)]
pub struct IsInf {
    /// Whether negative infinity is detected.
    pub negative: bool,
    /// Whether positive infinity is detected.
    pub positive: bool,
}

/// A left fold over any number of inputs, with broadcasting. Sum is parsed as `Add`.
#[derive(Clone, Copy, Debug, PartialEq)]
#[expect(missing_docs, reason = "each variant is the ONNX operator of the same name")]
pub enum Arithmetic {
    Add,
    Sub,
    Mul,
    Div,
    Min,
    Max,
}

/// Raises the base (input 0) to the exponent (input 1), which may have a different element type.
#[derive(Debug, PartialEq)]
pub struct Pow;

/// The remainder of the dividend (input 0) and the divisor (input 1).
#[derive(Debug, PartialEq)]
pub struct Mod {
    /// Whether the result has the sign of the dividend, as in C. Otherwise it has the sign of the divisor.
    pub truncated: bool,
}

/// Compares two inputs, with broadcasting.
#[derive(Clone, Copy, Debug, PartialEq)]
#[expect(missing_docs, reason = "each variant is the ONNX operator of the same name")]
pub enum Compare {
    Equal,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

/// Combines two boolean inputs, with broadcasting.
#[derive(Clone, Copy, Debug, PartialEq)]
#[expect(missing_docs, reason = "each variant is the ONNX operator of the same name")]
pub enum Logic {
    And,
    Or,
    Xor,
}

/// Boolean negation.
#[derive(Debug, PartialEq)]
pub struct Not;

/// Tests each element for NaN.
#[derive(Debug, PartialEq)]
pub struct IsNaN;

/// Selects input 1 where the condition (input 0) is true, and input 2 elsewhere.
#[derive(Debug, PartialEq)]
pub struct Where;

/// Clamps input 0 between an optional minimum (input 1) and an optional maximum (input 2).
#[derive(Debug, PartialEq)]
pub struct Clip;

impl Clip {
    pub(super) fn parse(node: &mut NodeAttributes<'_>) -> ParseResult {
        node.lift_attribute("min", 1)?;
        node.lift_attribute("max", 2)?;
        wrap_operator(Self)
    }
}

impl Operator for Clip {
    fn kind(&self) -> OperatorKind {
        OperatorKind::Elementwise
    }

    fn is_batch_separable(&self, _: Facts<'_>, _: BatchAxes<'_>) -> bool {
        true
    }

    fn infer(&self, inputs: Facts<'_>) -> Result<OutputFacts> {
        for bound in inputs.tensors().skip(1) {
            let bound = bound?;
            if bound.shape().is_some_and(|shape| shape.iter().any(|&size| size != 1)) {
                return Err(Error::mismatch("shape of min or max", "a single element", bound));
            }
        }
        single_output(inputs.copy_type_and_shape(0)?)
    }
}

/// Converts to another element type.
#[derive(Debug, PartialEq)]
pub struct Cast {
    /// The output element type.
    pub to: ElementType,
    /// The rounding of conversions to float8.
    pub rounding: Rounding,
}

impl Cast {
    /// Creates a conversion to `output_type` with the default rounding.
    pub fn to(output_type: ElementType) -> Self {
        Self { to: output_type, rounding: Rounding::default() }
    }

    pub(super) fn parse(node: &mut NodeAttributes<'_>) -> ParseResult {
        let output_type = if node.version < 6 {
            let type_name = node.get_string("to", "")?;
            let element_type = ElementType::ALL.iter().find(|element| element.name().eq_ignore_ascii_case(type_name));
            *element_type.ok_or_else(|| Error::mismatch("to", "the name of an element type", type_name))?
        } else {
            ElementType::from_code(node.get_int("to", 0))?
        };
        wrap_operator(Self { to: output_type, rounding: Rounding::parse(node)? })
    }
}

impl Operator for Cast {
    fn kind(&self) -> OperatorKind {
        OperatorKind::Elementwise
    }

    fn is_batch_separable(&self, _: Facts<'_>, _: BatchAxes<'_>) -> bool {
        true
    }

    fn infer(&self, inputs: Facts<'_>) -> Result<OutputFacts> {
        single_output(inputs.tensor(0)?.with_element_type(self.to))
    }
}

/// Converts input 0 to the element type of input 1.
#[derive(Debug, PartialEq)]
pub struct CastLike(pub Rounding);

impl Operator for CastLike {
    fn kind(&self) -> OperatorKind {
        OperatorKind::Other
    }

    fn is_batch_separable(&self, _: Facts<'_>, _: BatchAxes<'_>) -> bool {
        true
    }

    fn infer(&self, inputs: Facts<'_>) -> Result<OutputFacts> {
        single_output(inputs.tensor(0)?.with_element_type(inputs.element_type(1)?))
    }
}

impl Rounding {
    pub(super) fn parse(node: &NodeAttributes<'_>) -> Result<Self> {
        let modes = [("up", 1.0), ("down", 2.0), ("nearest", 1.5f64.next_down())];
        Ok(Self { saturate: node.get_bool("saturate", true), round_up_above: node.get_choice("round_mode", &modes)? })
    }
}

#[cfg(test)]
mod tests {
    use crate::ops::test_support::{assert_inferred_outputs, assert_rejected};

    #[test]
    fn elementwise_with_valid_inputs_infers_outputs() {
        assert_inferred_outputs(&[
            ("Add float[2, 3]; float[3]", "float[2, 3]"),
            ("Add float[N, 1]; float[1, 4]", "float[N, 4]"),
            ("Add float[N]; float[M]", "float[?]"),
            ("Sum float[N, 3]; float; float[3]", "float"),
            ("Less int64[N, 3]; int64[]", "bool[N, 3]"),
            ("Where bool[N, 1]; double[3]; double[]", "double[N, 3]"),
            ("Cast(to=7) float[N, 3]", "int64[N, 3]"),
            ("Cast(to=DOUBLE, opset=5) float[2]", "double[2]"),
            ("CastLike float[N, 3]; int32[5]", "int32[N, 3]"),
            ("Clip float[N]; _; float[]", "float[N]"),
        ]);
    }

    #[test]
    fn elementwise_with_invalid_inputs_is_rejected() {
        assert_rejected(&[
            ("Add float[2, 3]; float[4]", "shapes [2, 3] and [4] do not broadcast"),
            ("Clip float[N]; float[2]", "shape of min or max"),
            ("Gelu(approximate=erf) float[N]", "one of none, tanh"),
        ]);
    }
}
