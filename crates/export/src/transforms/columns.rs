//! Transforms that select, concatenate and cast columns.

use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};
use veronnx_onnx_ir::Tensor;

use crate::onnx::{Graph, Variable};
use crate::pfa::Document;
use crate::pfa::expression::{array, array_of, avro_type};
use crate::{Column, ColumnType, DataType, Error, Precision, Result, Transform, expect_single_input};

/// Renames the input columns to the output names, and drops all other columns.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Select;

impl Transform for Select {
    const KIND: &str = "select";
    const DROPS_OTHER_COLUMNS: bool = true;

    fn output_types(&self, inputs: &[ColumnType]) -> Result<Vec<ColumnType>> {
        Ok(inputs.to_vec())
    }

    fn apply(&self, inputs: &[Column]) -> Result<Vec<Column>> {
        Ok(inputs.to_vec())
    }

    fn to_onnx(&self, _: &mut Graph, inputs: &[Variable], _: &[ColumnType]) -> Result<Vec<Variable>> {
        Ok(inputs.to_vec())
    }

    fn to_pfa(&self, _: &mut Document, inputs: &[Json], _: &[ColumnType]) -> Result<Vec<Json>> {
        Ok(inputs.to_vec())
    }
}

/// Rounds a column of numbers to a precision.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cast(pub Precision);

impl Transform for Cast {
    const KIND: &str = "cast";

    fn output_types(&self, inputs: &[ColumnType]) -> Result<Vec<ColumnType>> {
        let input = expect_single_input(inputs)?;
        input.precision()?;
        Ok(vec![self.0.data_type().with_width(input.width)])
    }

    fn apply(&self, inputs: &[Column]) -> Result<Vec<Column>> {
        Ok(vec![Column::from_tensor(inputs[0].tensor().cast(self.0.data_type().element())?)?])
    }

    fn to_onnx(&self, graph: &mut Graph, inputs: &[Variable], types: &[ColumnType]) -> Result<Vec<Variable>> {
        Ok(vec![graph.convert(inputs[0], types[0], self.0)])
    }

    fn to_pfa(&self, document: &mut Document, inputs: &[Json], types: &[ColumnType]) -> Result<Vec<Json>> {
        Ok(vec![document.convert(inputs[0].clone(), types[0], self.0)])
    }
}

/// Concatenates any number of columns into one. Numeric columns of different types are all converted to `f64`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Concatenate;

fn has_mixed_types(types: &[ColumnType]) -> bool {
    types.windows(2).any(|pair| pair[0].data_type != pair[1].data_type)
}

fn get_common_type(types: &[ColumnType]) -> DataType {
    types.first().filter(|_| !has_mixed_types(types)).map_or(DataType::F64, |first| first.data_type)
}

impl Transform for Concatenate {
    const KIND: &str = "concatenate";

    fn output_types(&self, inputs: &[ColumnType]) -> Result<Vec<ColumnType>> {
        if has_mixed_types(inputs) && inputs.iter().any(|input| input.data_type == DataType::Text) {
            return Err(Error::invalid(
                "a string column cannot be concatenated with a numeric column: encode the strings first",
            ));
        }
        Ok(vec![get_common_type(inputs).with_width(inputs.iter().map(|input| input.width).sum())])
    }

    fn apply(&self, inputs: &[Column]) -> Result<Vec<Column>> {
        let data_type = get_common_type(&inputs.iter().map(Column::column_type).collect::<Vec<_>>());
        let parts = inputs.iter().map(|input| input.tensor().cast(data_type.element())).collect::<Result<Vec<_>>>()?;
        Ok(vec![Column::from_tensor(Tensor::concat(&Vec::from_iter(&parts), 1)?)?])
    }

    fn to_onnx(&self, graph: &mut Graph, inputs: &[Variable], types: &[ColumnType]) -> Result<Vec<Variable>> {
        let needs_conversion = has_mixed_types(types);
        let convert_input =
            |(&input, &from)| if needs_conversion { graph.convert(input, from, Precision::Double) } else { input };
        let parts: Vec<_> = inputs.iter().zip(types).map(convert_input).collect();
        Ok(vec![graph.concatenate(&parts)])
    }

    fn to_pfa(&self, document: &mut Document, inputs: &[Json], types: &[ColumnType]) -> Result<Vec<Json>> {
        let needs_conversion = has_mixed_types(types);
        let convert_input =
            |(input, &from)| if needs_conversion { document.convert(input, from, Precision::Double) } else { input };
        let parts = inputs.iter().cloned().zip(types).map(convert_input).collect();
        Ok(vec![json!({"a.flatten": [array(array_of(avro_type(get_common_type(types))), parts)]})])
    }
}
