//! Conversions between maps and tensors.

use super::{get_table_dims, select_attribute};
use crate::ops::batch_axis::is_non_batch_axis;
use crate::ops::prelude::*;

const LABEL_ATTRIBUTES: [&str; 2] = ["classlabels_int64s", "classlabels_strings"];
const VOCABULARY_ATTRIBUTES: [&str; 2] = ["int64_vocabulary", "string_vocabulary"];

fn create_row_output(element_type: ElementType, width: Dim) -> Result<OutputFacts> {
    single_output(TensorFact::from_dims(element_type, [Dim::Known(1), width]))
}

/// Converts each row of scores to a map from label to score.
#[derive(Debug, PartialEq)]
pub struct ZipMap {
    /// The label of each column.
    pub labels: Tensor,
}

impl ZipMap {
    pub(crate) fn parse(node: &mut NodeAttributes<'_>) -> ParseResult {
        wrap_operator(Self { labels: node.get_one_of(&LABEL_ATTRIBUTES)? })
    }
}

impl Operator for ZipMap {
    fn kind(&self) -> OperatorKind {
        OperatorKind::Other
    }

    fn is_batch_separable(&self, inputs: Facts<'_>, batch_axes: BatchAxes<'_>) -> bool {
        is_non_batch_axis(inputs, batch_axes, -1)
    }

    fn infer(&self, inputs: Facts<'_>) -> Result<OutputFacts> {
        let (_, column_count) = get_table_dims(inputs.tensor(0)?)?;
        let attribute = select_attribute(&self.labels, LABEL_ATTRIBUTES);
        let label_count = Dim::Known(self.labels.len());
        label_count.unify(&column_count, format_args!("number of columns (one per label in {attribute})"))?;
        single_output(Fact::Sequence(Box::new(Fact::Map(self.labels.element_type(), ElementType::F32))))
    }
}

/// Converts a map to one row, with one column per vocabulary entry. Other keys are ignored.
#[derive(Debug, PartialEq)]
pub struct DictVectorizer {
    /// The key of each column.
    pub vocabulary: Tensor,
}

impl DictVectorizer {
    pub(crate) fn parse(node: &mut NodeAttributes<'_>) -> ParseResult {
        wrap_operator(Self { vocabulary: node.get_one_of(&VOCABULARY_ATTRIBUTES)? })
    }
}

impl Operator for DictVectorizer {
    fn kind(&self) -> OperatorKind {
        OperatorKind::Other
    }

    fn is_batch_separable(&self, _: Facts<'_>, _: BatchAxes<'_>) -> bool {
        false
    }

    fn infer(&self, inputs: Facts<'_>) -> Result<OutputFacts> {
        let input = inputs.get(0)?;
        let &Fact::Map(key_type, value_type) = input else { return Err(Error::mismatch("input", "a map", input)) };
        let attribute = select_attribute(&self.vocabulary, VOCABULARY_ATTRIBUTES);
        expect_eq(format_args!("type of the keys (that of {attribute})"), self.vocabulary.element_type(), key_type)?;
        create_row_output(value_type, self.vocabulary.len().into())
    }
}

/// Converts a map with integer keys to one row, ordered by key.
#[derive(Debug, PartialEq)]
pub struct CastMap {
    /// The output element type.
    pub to: ElementType,
    /// The number of columns in the sparse form, where each key is a column index. `None` selects the dense form.
    pub width: Option<usize>,
}

impl CastMap {
    pub(crate) fn parse(node: &mut NodeAttributes<'_>) -> ParseResult {
        let output_types =
            [("TO_FLOAT", ElementType::F32), ("TO_STRING", ElementType::String), ("TO_INT64", ElementType::I64)];
        let is_sparse = node.get_choice("map_form", &[("DENSE", false), ("SPARSE", true)])?;
        wrap_operator(Self {
            to: node.get_choice("cast_to", &output_types)?,
            width: is_sparse.then(|| node.get_count("max_map", 1, 1)).transpose()?,
        })
    }
}

impl Operator for CastMap {
    fn kind(&self) -> OperatorKind {
        OperatorKind::Other
    }

    fn is_batch_separable(&self, _: Facts<'_>, _: BatchAxes<'_>) -> bool {
        false
    }

    fn infer(&self, _: Facts<'_>) -> Result<OutputFacts> {
        create_row_output(self.to, self.width.into())
    }
}

#[cfg(test)]
mod tests {
    use crate::ops::test_support::{assert_inferred_outputs, assert_rejected};

    #[test]
    fn map_operator_with_valid_inputs_infers_outputs() {
        assert_inferred_outputs(&[(
            "ai.onnx.ml.ZipMap(classlabels_strings=[a b]) float[N, 2]",
            "seq(map(string,float))",
        )]);
    }

    #[test]
    fn map_operator_with_invalid_inputs_is_rejected() {
        assert_rejected(&[
            ("ai.onnx.ml.ZipMap(classlabels_int64s=[0 1]) float[N, 3]", "number of columns"),
            ("ai.onnx.ml.DictVectorizer(string_vocabulary=[a]) float[1]", "a map"),
        ]);
    }
}
