//! Categorical encoders.

use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};
use veronnx_onnx_ir::{ElementType, check_allocation};

use crate::onnx::{Graph, Variable};
use crate::pfa::Document;
use crate::pfa::expression::{array_of, avro_type, if_else, map_as};
use crate::{Categories, Column, ColumnType, DataType, Error, Result, Transform, expect_single_input};

/// The code of a value that is not among the categories. PFA's `a.index` returns the same.
const UNKNOWN: i64 = -1;

/// Checks that the input has the element type of `categories`, and returns its width.
fn validate_input(categories: &Categories, inputs: &[ColumnType]) -> Result<usize> {
    categories.validate()?;
    let input = expect_single_input(inputs)?;
    if input.data_type != categories.data_type() {
        return Err(Error::mismatch("type of the input", categories.data_type().with_width(input.width), input));
    }
    Ok(input.width)
}

/// Replaces each element with one `f32` per category: 1 for the matching category, and 0 for the others. An unknown
/// value becomes all zeros.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OneHot(pub Categories);

impl OneHot {
    /// Encodes the values of `column`, in sorted order.
    pub fn fit(column: &Column) -> Result<Self> {
        Categories::from_column(column).map(Self)
    }
}

impl Transform for OneHot {
    const KIND: &str = "one_hot";

    fn output_types(&self, inputs: &[ColumnType]) -> Result<Vec<ColumnType>> {
        Ok(vec![DataType::F32.with_width(validate_input(&self.0, inputs)?.saturating_mul(self.0.count()))])
    }

    fn apply(&self, inputs: &[Column]) -> Result<Vec<Column>> {
        let input = &inputs[0];
        let category_count = self.0.count();
        let mut indicators =
            vec![0f32; check_allocation(ElementType::F32, &[input.row_count(), input.width(), category_count])?];
        for (indicators, index) in indicators.chunks_exact_mut(category_count).zip(self.0.find_indices(input)?) {
            if let Some(index) = index {
                indicators[index] = 1.0;
            }
        }
        Ok(vec![Column::new(input.width() * category_count, indicators)?])
    }

    fn to_onnx(&self, graph: &mut Graph, inputs: &[Variable], _: &[ColumnType]) -> Result<Vec<Variable>> {
        let attributes = [self.0.to_attribute("cats_int64s", "cats_strings"), ("zeros", 1.into())];
        let indicators = graph.add_node_with_attributes("ai.onnx.ml.OneHotEncoder", inputs, attributes);
        Ok(vec![graph.add_node("Flatten", &[indicators])])
    }

    fn to_pfa(&self, document: &mut Document, inputs: &[Json], _: &[ColumnType]) -> Result<Vec<Json>> {
        let items = avro_type(self.0.data_type());
        let indicators = array_of("double");
        let indicator = if_else(json!({"==": ["x", "category"]}), json!(1.0), json!(0.0));
        let encode = map_as(self.0.to_pfa(document), items, "double", indicator);
        Ok(vec![
            json!({"a.flatMap": [inputs[0], {"params": [{"category": items}], "ret": indicators, "do": [encode]}]}),
        ])
    }
}

/// Replaces each element with the index of its category, as an `i64`. An unknown value becomes -1.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LabelEncode(pub Categories);

impl LabelEncode {
    /// Encodes the values of `column`, in sorted order.
    pub fn fit(column: &Column) -> Result<Self> {
        Categories::from_column(column).map(Self)
    }
}

impl Transform for LabelEncode {
    const KIND: &str = "label_encode";

    fn output_types(&self, inputs: &[ColumnType]) -> Result<Vec<ColumnType>> {
        Ok(vec![DataType::I64.with_width(validate_input(&self.0, inputs)?)])
    }

    fn apply(&self, inputs: &[Column]) -> Result<Vec<Column>> {
        let codes =
            self.0.find_indices(&inputs[0])?.into_iter().map(|index| index.map_or(UNKNOWN, |index| index as i64));
        Ok(vec![Column::new(inputs[0].width(), codes.collect())?])
    }

    fn to_onnx(&self, graph: &mut Graph, inputs: &[Variable], _: &[ColumnType]) -> Result<Vec<Variable>> {
        let keys = self.0.to_attribute("keys_int64s", "keys_strings");
        let codes: Vec<i64> = (0..).take(self.0.count()).collect();
        let attributes = [keys, ("values_int64s", codes.into()), ("default_int64", UNKNOWN.into())];
        Ok(vec![graph.add_node_with_attributes("ai.onnx.ml.LabelEncoder", inputs, attributes)])
    }

    fn to_pfa(&self, document: &mut Document, inputs: &[Json], _: &[ColumnType]) -> Result<Vec<Json>> {
        let code = json!({"cast.long": [{"a.index": [self.0.to_pfa(document), "x"]}]});
        Ok(vec![map_as(inputs[0].clone(), avro_type(self.0.data_type()), "long", code)])
    }
}
