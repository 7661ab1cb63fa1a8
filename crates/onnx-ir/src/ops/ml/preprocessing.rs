//! Preprocessing of numeric features.

use super::{check_feature_count, get_table_dims};
use crate::ops::batch_axis::{has_contiguous_rows, has_single_batched_input, is_non_batch_axis};
use crate::ops::normalization::Norm;
use crate::ops::prelude::*;
use crate::value::MAX_ELEMENTS;

/// Checks that `attribute` has either one parameter, or one per index of the last axis of `input`.
fn check_parameter_count(input: &TensorFact, attribute: &str, parameter_count: usize) -> Result<()> {
    match input.dims.as_deref() {
        Some(dims) if parameter_count != 1 => {
            check_feature_count(attribute, parameter_count, dims.last().unwrap_or(&Dim::Known(1)))
        }
        _ => Ok(()),
    }
}

/// Per-feature parameters make a function depend on the element's index, so it is not element-wise.
fn classify_by_parameter_count(parameter_count: usize) -> OperatorKind {
    if parameter_count == 1 { OperatorKind::Elementwise } else { OperatorKind::Other }
}

/// `(x - offset) * scale` along the last axis, with float output.
#[derive(Debug, PartialEq)]
pub struct Scaler {
    /// One offset, or one per feature.
    pub offset: Vec<f32>,
    /// The scales, with the same length as `offset`.
    pub scale: Vec<f32>,
}

impl Scaler {
    pub(crate) fn parse(node: &mut NodeAttributes<'_>) -> ParseResult {
        let parameter_count = node.get_floats("offset").len().max(node.get_floats("scale").len()).max(1);
        let broadcast_attribute = |name, default| match node.get_floats(name) {
            [] => Ok(vec![default; parameter_count]),
            [value] => Ok(vec![*value; parameter_count]),
            values if values.len() == parameter_count => Ok(values.to_vec()),
            values => Err(Error::mismatch(format_args!("length of {name}"), parameter_count, values.len())),
        };
        wrap_operator(Self { offset: broadcast_attribute("offset", 0.0)?, scale: broadcast_attribute("scale", 1.0)? })
    }
}

impl Operator for Scaler {
    fn kind(&self) -> OperatorKind {
        classify_by_parameter_count(self.scale.len())
    }

    fn is_batch_separable(&self, _: Facts<'_>, _: BatchAxes<'_>) -> bool {
        true
    }

    fn infer(&self, inputs: Facts<'_>) -> Result<OutputFacts> {
        let input = inputs.tensor(0)?;
        check_parameter_count(input, "offset and scale", self.scale.len())?;
        single_output(input.with_element_type(ElementType::F32))
    }
}

/// Replaces missing values.
#[derive(Debug, PartialEq)]
pub struct Imputer {
    /// The float or int64 scalar that marks a missing value. NaN matches any NaN.
    pub missing: Tensor,
    /// One replacement, or one per feature, with the same element type as `missing`.
    pub replacements: Tensor,
}

impl Imputer {
    pub(crate) fn parse(node: &mut NodeAttributes<'_>) -> ParseResult {
        let replacements = node.get_one_of(&["imputed_value_floats", "imputed_value_int64s"])?;
        let missing = match replacements.element_type() {
            ElementType::F32 => Tensor::scalar(node.get_float("replaced_value_float", 0.0)),
            _ => Tensor::scalar(node.get_int("replaced_value_int64", 0)),
        };
        wrap_operator(Self { missing, replacements })
    }
}

impl Operator for Imputer {
    fn kind(&self) -> OperatorKind {
        classify_by_parameter_count(self.replacements.len())
    }

    fn is_batch_separable(&self, _: Facts<'_>, _: BatchAxes<'_>) -> bool {
        true
    }

    fn infer(&self, inputs: Facts<'_>) -> Result<OutputFacts> {
        let input = inputs.tensor(0)?;
        let imputed_type = self.missing.element_type();
        let attribute = if imputed_type.is_float() { "imputed_value_floats" } else { "imputed_value_int64s" };
        if input.element_type.is_float() != imputed_type.is_float() {
            return Err(
                Error::mismatch("type of the imputed values", input.element_type, imputed_type).with_context(attribute)
            );
        }
        check_parameter_count(input, attribute, self.replacements.len())?;
        single_output(inputs.copy_type_and_shape(0)?)
    }
}

/// Returns 1 for each element above the threshold, and 0 otherwise.
#[derive(Debug, PartialEq)]
pub struct Binarizer {
    /// The largest value that maps to 0.
    pub threshold: f32,
}

impl Operator for Binarizer {
    fn kind(&self) -> OperatorKind {
        OperatorKind::Elementwise
    }

    fn is_batch_separable(&self, _: Facts<'_>, _: BatchAxes<'_>) -> bool {
        true
    }

    fn infer(&self, inputs: Facts<'_>) -> Result<OutputFacts> {
        single_output(inputs.copy_type_and_shape(0)?)
    }
}

/// Divides each row by its norm, unless the norm is 0. The output is float.
#[derive(Debug, PartialEq)]
pub struct Normalizer {
    /// The norm to divide by.
    pub norm: Norm,
}

impl Normalizer {
    pub(crate) fn parse(node: &mut NodeAttributes<'_>) -> ParseResult {
        let norms = [("MAX", Norm::Max), ("L1", Norm::L1), ("L2", Norm::L2)];
        wrap_operator(Self { norm: node.get_choice("norm", &norms)? })
    }
}

impl Operator for Normalizer {
    fn kind(&self) -> OperatorKind {
        OperatorKind::Normalization
    }

    fn is_batch_separable(&self, inputs: Facts<'_>, batch_axes: BatchAxes<'_>) -> bool {
        is_non_batch_axis(inputs, batch_axes, -1)
    }

    fn infer(&self, inputs: Facts<'_>) -> Result<OutputFacts> {
        let input = inputs.tensor(0)?;
        get_table_dims(input)?;
        single_output(input.with_element_type(ElementType::F32))
    }
}

/// Selects the indices in input 1 along the last axis of input 0.
#[derive(Debug, PartialEq)]
pub struct ArrayFeatureExtractor;

impl Operator for ArrayFeatureExtractor {
    fn kind(&self) -> OperatorKind {
        OperatorKind::Selection
    }

    fn is_batch_separable(&self, inputs: Facts<'_>, batch_axes: BatchAxes<'_>) -> bool {
        has_single_batched_input(batch_axes) && (batch_axes[1].is_none() || has_contiguous_rows(inputs, batch_axes))
    }

    fn infer(&self, inputs: Facts<'_>) -> Result<OutputFacts> {
        let index_count = inputs.tensor(1)?.dims.as_deref().map_or(Dim::Unknown, Dim::product);
        let output = inputs.tensor(0)?.with_dims(|dims| {
            if dims.pop().is_none() {
                return Err(Error::mismatch("rank of the input", "1 or more", 0));
            }
            // Converters rely on a vector input producing a matrix with one row.
            if dims.is_empty() {
                dims.push(Dim::Known(1));
            }
            dims.push(index_count);
            Ok(())
        })?;
        single_output(output)
    }
}

/// Concatenates the columns of its inputs as float.
#[derive(Debug, PartialEq)]
pub struct FeatureVectorizer {
    /// The number of columns that each input is truncated or zero-padded to. If empty, each input keeps its width.
    pub widths: Vec<usize>,
}

impl FeatureVectorizer {
    pub(crate) fn parse(node: &mut NodeAttributes<'_>) -> ParseResult {
        let check_width = |&width: &i64| expect_index("inputdimensions", width, MAX_ELEMENTS);
        wrap_operator(Self { widths: node.get_ints("inputdimensions").iter().map(check_width).collect::<Result<_>>()? })
    }
}

impl Operator for FeatureVectorizer {
    fn kind(&self) -> OperatorKind {
        OperatorKind::Other
    }

    fn is_batch_separable(&self, inputs: Facts<'_>, batch_axes: BatchAxes<'_>) -> bool {
        // A vector is a single row, so its batch axis would be concatenated with the columns of the other inputs.
        let is_table = |index| inputs.tensor(index).is_ok_and(|input| input.rank() >= Some(2));
        batch_axes.iter().enumerate().all(|(index, axis)| axis.is_none_or(|axis| axis == 0 && is_table(index)))
    }

    fn infer(&self, inputs: Facts<'_>) -> Result<OutputFacts> {
        if !self.widths.is_empty() {
            expect_eq("length of inputdimensions", inputs.0.len(), self.widths.len())?;
        }
        let mut row_count = Dim::Unknown;
        let mut total_width = Dim::Known(0);
        for (input_index, input) in inputs.tensors().enumerate() {
            let (input_row_count, input_width) = match input?.dims.as_deref() {
                None => (Dim::Unknown, Dim::Unknown),
                Some([first_dim, row_dims @ ..]) if !row_dims.is_empty() => (first_dim.clone(), Dim::product(row_dims)),
                Some(vector_dims) => (Dim::Known(1), Dim::product(vector_dims)),
            };
            row_count = row_count.unify(&input_row_count, "number of rows")?;
            let width = self.widths.get(input_index).copied().map_or(input_width, Dim::Known);
            total_width = total_width.saturating_add(&width);
        }
        single_output(TensorFact::from_dims(ElementType::F32, [row_count, total_width]))
    }
}

#[cfg(test)]
mod tests {
    use crate::ops::test_support::{assert_inferred_outputs, assert_rejected};

    #[test]
    fn preprocessing_with_valid_inputs_infers_outputs() {
        assert_inferred_outputs(&[
            ("ai.onnx.ml.Scaler(offset=[1.0 2.0]) double[N, 2]", "float[N, 2]"),
            ("ai.onnx.ml.ArrayFeatureExtractor float[5]; [0 2]", "float[1, 2]"),
            ("ai.onnx.ml.FeatureVectorizer float[N, 2]; float[N, 2, 3]", "float[N, 8]"),
            ("ai.onnx.ml.FeatureVectorizer(inputdimensions=[1 4]) float[2, ?]; float", "float[2, 5]"),
        ]);
    }

    #[test]
    fn preprocessing_with_invalid_inputs_is_rejected() {
        assert_rejected(&[
            ("ai.onnx.ml.Scaler(offset=[1.0 2.0]) float[N, 3]", "number of features"),
            ("ai.onnx.ml.Imputer(imputed_value_int64s=[0]) float[N, 3]", "type of the imputed values"),
            ("ai.onnx.ml.Normalizer float[1, 2, 3]", "rank of the input"),
        ]);
    }
}
