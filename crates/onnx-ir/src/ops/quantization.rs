//! Linear quantization and integer matrix multiplication.

use smallvec::smallvec;

use super::matrix::MatMul;
use super::prelude::*;
use crate::element::Rounding;

/// Which elements share a scale and a zero point, unless the quantization is per tensor.
#[derive(Debug, PartialEq)]
pub struct Granularity {
    /// The quantization axis. In per-axis quantization, each index along it has one scale.
    pub axis: i64,
    /// In blocked quantization, the number of consecutive elements along `axis` that share a scale.
    pub block_size: Option<usize>,
}

impl Granularity {
    fn parse(node: &NodeAttributes<'_>) -> Result<Self> {
        Ok(Self { axis: node.get_int("axis", 1), block_size: node.get_nonzero_count("block_size")? })
    }

    /// Checks the shapes of the scale (input 1) and the optional zero point (input 2) against the data (input 0).
    fn check_parameter_shapes(&self, inputs: Facts<'_>) -> Result<()> {
        let (Some(data_dims), Some(scale_dims)) = (inputs.get_dims(0)?, inputs.get_dims(1)?) else { return Ok(()) };
        let Some(scale_count) = Dim::product(scale_dims).size() else { return Ok(()) };
        if scale_count == 1 {
            return inputs.check_single_element(2);
        }

        let axis = resolve_index("axis", self.axis, data_dims.len())?;
        let expected_dims = match self.block_size {
            Some(block_size) => {
                let mut dims = Dims::from(data_dims);
                dims[axis] = data_dims[axis].map(|size| Ok(size.div_ceil(block_size)))?;
                dims
            }
            None => smallvec![data_dims[axis].clone()],
        };
        let scale_dims = inputs.unify_shape(1, &expected_dims)?;
        inputs.unify_shape(2, &scale_dims)?;
        Ok(())
    }
}

/// QuantizeLinear: `round(x / scale) + zero_point`. Inputs: `x`, `scale` and optional `zero_point`.
#[derive(Debug, PartialEq)]
pub struct Quantize {
    /// Which elements share a scale.
    pub granularity: Granularity,
    /// The rounding of conversions to float8.
    pub rounding: Rounding,
    precision: Option<ElementType>,
    output_type: Option<ElementType>,
}

impl Quantize {
    /// Returns the float type of the division, or `None` if it is unspecified and both operands are integers.
    pub fn precision(&self, data_type: ElementType, scale_type: ElementType) -> Option<ElementType> {
        self.precision.or([scale_type, data_type].into_iter().find(|element_type| element_type.is_float()))
    }

    pub(crate) fn from_attributes(node: &NodeAttributes<'_>) -> Result<Self> {
        Ok(Self {
            granularity: Granularity::parse(node)?,
            precision: node.get_element_type("precision")?,
            rounding: Rounding::parse(node)?,
            output_type: node.get_element_type("output_dtype")?,
        })
    }
}

impl Operator for Quantize {
    fn kind(&self) -> OperatorKind {
        OperatorKind::Other
    }

    fn is_batch_separable(&self, _: Facts<'_>, _: BatchAxes<'_>) -> bool {
        true
    }

    fn infer(&self, inputs: Facts<'_>) -> Result<OutputFacts> {
        self.granularity.check_parameter_shapes(inputs)?;
        let zero_point_type = inputs.is_present(2).then(|| inputs.element_type(2)).transpose()?;
        let output_type = self.output_type.or(zero_point_type).unwrap_or(ElementType::U8);
        expect_eq("type of the zero point", output_type, zero_point_type.unwrap_or(output_type))?;
        single_output(inputs.tensor(0)?.with_element_type(output_type))
    }
}

/// DequantizeLinear: `(x - zero_point) * scale`. Inputs: `x`, `scale` and optional `zero_point`.
#[derive(Debug, PartialEq)]
pub struct Dequantize {
    /// Which elements share a scale.
    pub granularity: Granularity,
    output_type: Option<ElementType>,
}

impl Dequantize {
    pub(super) fn parse(node: &mut NodeAttributes<'_>) -> ParseResult {
        wrap_operator(Self {
            granularity: Granularity::parse(node)?,
            output_type: node.get_element_type("output_dtype")?,
        })
    }
}

impl Operator for Dequantize {
    fn kind(&self) -> OperatorKind {
        OperatorKind::Other
    }

    fn is_batch_separable(&self, _: Facts<'_>, _: BatchAxes<'_>) -> bool {
        true
    }

    fn infer(&self, inputs: Facts<'_>) -> Result<OutputFacts> {
        self.granularity.check_parameter_shapes(inputs)?;
        single_output(inputs.tensor(0)?.with_element_type(self.output_type.unwrap_or(inputs.element_type(1)?)))
    }
}

/// Quantizes the input's range, extended to include 0, to uint8. Outputs: quantized data, scale and zero point.
#[derive(Debug, PartialEq)]
pub struct DynamicQuantize;

impl Operator for DynamicQuantize {
    fn kind(&self) -> OperatorKind {
        OperatorKind::Other
    }

    fn is_batch_separable(&self, _: Facts<'_>, _: BatchAxes<'_>) -> bool {
        // The scale depends on the range of the whole batch.
        false
    }

    fn infer(&self, inputs: Facts<'_>) -> Result<OutputFacts> {
        let quantized_data = inputs.tensor(0)?.with_element_type(ElementType::U8);
        let scale = TensorFact::from_shape(ElementType::F32, &[]);
        let zero_point = TensorFact::from_shape(ElementType::U8, &[]);
        take_outputs(3, [quantized_data, scale, zero_point])
    }
}

/// The int32 product of two 8-bit matrices, after subtracting their optional zero points (inputs 2 and 3).
/// A zero point vector has one element per row of the left operand, or per column of the right operand.
#[derive(Debug, PartialEq)]
pub struct MatMulInteger;

impl Operator for MatMulInteger {
    fn kind(&self) -> OperatorKind {
        OperatorKind::Other
    }

    fn is_batch_separable(&self, _: Facts<'_>, _: BatchAxes<'_>) -> bool {
        true
    }

    fn infer(&self, inputs: Facts<'_>) -> Result<OutputFacts> {
        for (operand_index, inner_axis_from_end) in [(0, 1), (1, 2)] {
            let Some(operand_dims) = inputs.require_min_rank(operand_index, 1)? else { continue };
            let rank = operand_dims.len();
            let zero_point_index = operand_index + 2;

            let mut expected_dims = Dims::from(operand_dims);
            expected_dims[rank.saturating_sub(inner_axis_from_end)] = Dim::Known(1);
            if inputs.get_dims(zero_point_index)?.is_some_and(|dims| dims.len() == 1) {
                expected_dims = smallvec![Dim::product(&expected_dims[rank.saturating_sub(2)..])];
            }
            inputs.check_broadcastable_to(zero_point_index, &expected_dims)?;
        }
        single_output(MatMul.infer(inputs)?[0].tensor()?.with_element_type(ElementType::I32))
    }
}

#[cfg(test)]
mod tests {
    use crate::ops::test_support::{assert_inferred_outputs, assert_rejected};

    #[test]
    fn quantization_with_valid_inputs_infers_outputs() {
        assert_inferred_outputs(&[
            ("QuantizeLinear float[N, 3]; float[]", "uint8[N, 3]"),
            ("QuantizeLinear float[N, 3]; float[3]; int8[3]", "int8[N, 3]"),
            ("DequantizeLinear(block_size=4) int8[2, 6]; float[2, 2]", "float[2, 6]"),
            ("DynamicQuantizeLinear float[N]", "uint8[N]; float[]; uint8[]"),
            ("MatMulInteger uint8[2, 3]; int8[3, 4]; uint8[2]; int8[4]", "int32[2, 4]"),
        ]);
    }

    #[test]
    fn quantization_with_invalid_inputs_is_rejected() {
        assert_rejected(&[
            ("QuantizeLinear float[N, 3]; float[2]", "size of axis 0 of input 1"),
            ("QuantizeLinear(output_dtype=2) float[3]; float[]; int8[]", "type of the zero point"),
        ]);
    }
}
