//! Encoders of categorical values.

use super::select_attribute;
use crate::element::Text;
use crate::ops::prelude::*;

const KEY_ATTRIBUTES: [&str; 4] = ["keys_strings", "keys_int64s", "keys_floats", "keys_tensor"];
const VALUE_ATTRIBUTES: [&str; 4] = ["values_strings", "values_int64s", "values_floats", "values_tensor"];

/// A mapping from keys to values. For duplicate keys, the last value is used.
#[derive(Debug, PartialEq)]
pub struct LookupTable {
    /// The keys, as a vector.
    pub keys: Tensor,
    /// One value per key, followed by the default value.
    pub values: Tensor,
    /// Whether float keys are compared bitwise. Otherwise they are compared by value, and NaN matches any NaN.
    pub bitwise: bool,
}

impl LookupTable {
    fn new(node: &NodeAttributes<'_>, keys: Tensor, values: &Tensor) -> Result<Self> {
        let default_value = parse_default_value(node, values.element_type())?;
        expect_eq("type of default_tensor", values.element_type(), default_value.element_type())?;
        Ok(Self { keys, values: Tensor::concat(&[values, &default_value], 0)?, bitwise: node.version == 2 })
    }
}

/// Returns the value for unknown keys, as a vector of one element.
fn parse_default_value(node: &NodeAttributes<'_>, value_type: ElementType) -> Result<Tensor> {
    if let Some(tensor) = node.get_tensor("default_tensor")? {
        return tensor.reshape(&[1]).map_err(|error| error.with_context("default_tensor"));
    }
    let default_int = node.get_int("default_int64", -1);
    match value_type {
        ElementType::String => Ok(Tensor::vector(vec![Text::from(node.get_string("default_string", "_Unused")?)])),
        ElementType::F32 | ElementType::F64 => {
            Tensor::vector(vec![node.get_float("default_float", -0.0)]).cast(value_type)
        }
        ElementType::I16 => Ok(Tensor::vector(vec![default_int as i16])),
        ElementType::I32 => Ok(Tensor::vector(vec![default_int as i32])),
        ElementType::I64 => Ok(Tensor::vector(vec![default_int])),
        _ => Err(Error::mismatch("type of values_tensor", "string, float, double, int16, int32 or int64", value_type)),
    }
}

/// LabelEncoder and CategoryMapper: replaces each element with its value in a lookup table.
#[derive(Debug, PartialEq)]
pub struct Lookup {
    tables: Vec<LookupTable>,
    /// The attribute that holds the keys of the first table.
    key_attribute: &'static str,
}

impl Lookup {
    /// Returns the table whose keys have `input_type`.
    pub fn find_table(&self, input_type: ElementType) -> Result<&LookupTable> {
        self.tables.iter().find(|table| table.keys.element_type() == input_type).ok_or_else(|| {
            let subject = format_args!("type of the input (that of {})", self.key_attribute);
            Error::mismatch(subject, self.tables[0].keys.element_type(), input_type)
        })
    }

    pub(crate) fn parse_category_mapper(node: &mut NodeAttributes<'_>) -> ParseResult {
        let strings = node.get_strings("cats_strings")?;
        let codes = node.get_ints("cats_int64s");
        expect_eq("length of cats_int64s", strings.len(), codes.len())?;
        Self::create_bidirectional(node, "cats_strings", strings, codes.to_vec())
    }

    pub(crate) fn parse_label_encoder(node: &mut NodeAttributes<'_>) -> ParseResult {
        if node.version == 1 {
            let strings = node.get_strings("classes_strings")?;
            let codes = (0..strings.len() as i64).collect();
            return Self::create_bidirectional(node, "classes_strings", strings, codes);
        }
        let keys = node.get_one_of(&KEY_ATTRIBUTES)?;
        let values = node.get_one_of(&VALUE_ATTRIBUTES)?;

        let find_set_attribute =
            |names: [&'static str; 4]| names.into_iter().find(|name| node.has_attribute(name)).unwrap_or_default();
        let key_attribute = find_set_attribute(KEY_ATTRIBUTES);
        let value_attribute = find_set_attribute(VALUE_ATTRIBUTES);
        expect_eq(format_args!("length of {value_attribute} (one per key)"), keys.len(), values.len())?;
        wrap_operator(Self { tables: vec![LookupTable::new(node, keys, &values)?], key_attribute })
    }

    /// CategoryMapper and LabelEncoder version 1 map strings to codes or codes to strings, depending on the input type.
    fn create_bidirectional(
        node: &NodeAttributes<'_>,
        key_attribute: &'static str,
        strings: Vec<Text>,
        codes: Vec<i64>,
    ) -> ParseResult {
        let strings = Tensor::vector(strings);
        let codes = Tensor::vector(codes);
        let tables = vec![LookupTable::new(node, strings.clone(), &codes)?, LookupTable::new(node, codes, &strings)?];
        wrap_operator(Self { tables, key_attribute })
    }
}

impl Operator for Lookup {
    fn kind(&self) -> OperatorKind {
        OperatorKind::Elementwise
    }

    fn is_batch_separable(&self, _: Facts<'_>, _: BatchAxes<'_>) -> bool {
        true
    }

    fn infer(&self, inputs: Facts<'_>) -> Result<OutputFacts> {
        let input = inputs.tensor(0)?;
        single_output(input.with_element_type(self.find_table(input.element_type)?.values.element_type()))
    }
}

/// One-hot encodes each element along a new last axis. Floats are truncated to integers first.
#[derive(Debug, PartialEq)]
pub struct OneHotEncoder {
    /// The categories, as a vector of strings or int64.
    pub categories: Tensor,
    /// Whether an unknown category is encoded as all zeros. Otherwise it is an error.
    pub allow_unknown: bool,
}

impl OneHotEncoder {
    pub(crate) fn parse(node: &mut NodeAttributes<'_>) -> ParseResult {
        wrap_operator(Self {
            categories: node.get_one_of(&["cats_strings", "cats_int64s"])?,
            allow_unknown: node.get_bool("zeros", true),
        })
    }
}

impl Operator for OneHotEncoder {
    fn kind(&self) -> OperatorKind {
        OperatorKind::Other
    }

    fn is_batch_separable(&self, _: Facts<'_>, _: BatchAxes<'_>) -> bool {
        true
    }

    fn infer(&self, inputs: Facts<'_>) -> Result<OutputFacts> {
        let input = inputs.tensor(0)?;
        let category_type = self.categories.element_type();
        if (input.element_type == ElementType::String) != (category_type == ElementType::String) {
            let attribute = select_attribute(&self.categories, ["cats_int64s", "cats_strings"]);
            let subject = format_args!("type of the input (that of {attribute})");
            return Err(Error::mismatch(subject, category_type, input.element_type));
        }
        single_output(input.with_element_type(ElementType::F32).append_axis(self.categories.len().into()))
    }
}

#[cfg(test)]
mod tests {
    use crate::ops::test_support::{assert_inferred_outputs, assert_rejected};

    #[test]
    fn encoder_with_valid_inputs_infers_outputs() {
        assert_inferred_outputs(&[
            ("ai.onnx.ml.LabelEncoder(keys_strings=[a b], values_int64s=[0 1]) string[N]", "int64[N]"),
            ("ai.onnx.ml.CategoryMapper(cats_strings=[a], cats_int64s=[0]) int64[2]", "string[2]"),
            ("ai.onnx.ml.OneHotEncoder(cats_int64s=[1 2 3]) int64[N, 1]", "float[N, 1, 3]"),
        ]);
    }

    #[test]
    fn encoder_with_invalid_inputs_is_rejected() {
        assert_rejected(&[
            ("ai.onnx.ml.LabelEncoder(keys_strings=[a b], values_int64s=[0]) string[N]", "length of values_int64s"),
            ("ai.onnx.ml.OneHotEncoder(cats_strings=[a]) int64[N]", "type of the input"),
        ]);
    }
}
