//! Transforms as a user would write them.

use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};
use veronnx::export::onnx::{Graph, Variable};
use veronnx::export::pfa::Document;
use veronnx::export::pfa::expression::wrap_in_row;
use veronnx::export::{Column, ColumnType, DataType, Precision, Transform, expect_single_input};
use veronnx::{Result, Tensor};

use super::data::build_float_column;

/// A transform that cannot be exported.
#[derive(Debug, Serialize, Deserialize)]
pub struct Opaque;

impl Transform for Opaque {
    const KIND: &str = "test.opaque";

    fn output_types(&self, inputs: &[ColumnType]) -> Result<Vec<ColumnType>> {
        Ok(inputs.to_vec())
    }

    fn apply(&self, inputs: &[Column]) -> Result<Vec<Column>> {
        let sines = inputs[0].numbers::<f64>()?.iter().map(|x| x.sin()).collect::<Vec<_>>();
        Ok(vec![build_float_column(inputs[0].column_type().precision()?, inputs[0].width(), sines)])
    }
}

/// Outputs the maximum of a row, and its index.
#[derive(Debug, Serialize, Deserialize)]
pub struct Largest;

impl Transform for Largest {
    const KIND: &str = "test.largest";

    fn output_types(&self, inputs: &[ColumnType]) -> Result<Vec<ColumnType>> {
        expect_single_input(inputs)?.precision()?;
        Ok(vec![DataType::F64.into(), DataType::I64.into()])
    }

    fn apply(&self, inputs: &[Column]) -> Result<Vec<Column>> {
        let largest = |row: &[f64]| row.iter().copied().zip(0i64..).max_by(|a, b| a.0.total_cmp(&b.0));
        let elements = inputs[0].numbers::<f64>()?;
        let (maxima, indices): (Vec<_>, Vec<_>) = elements.chunks(inputs[0].width()).filter_map(largest).unzip();
        Ok(vec![maxima.into(), indices.into()])
    }

    fn to_onnx(&self, graph: &mut Graph, inputs: &[Variable], types: &[ColumnType]) -> Result<Vec<Variable>> {
        let x = graph.convert(inputs[0], types[0], Precision::Double);
        let one = graph.add_constant(Tensor::vector(vec![1i64]));
        Ok(graph.add_node_with_outputs("TopK", &[x, one], [], 2))
    }

    fn to_pfa(&self, document: &mut Document, inputs: &[Json], types: &[ColumnType]) -> Result<Vec<Json>> {
        let row = document.convert(inputs[0].clone(), types[0], Precision::Double);
        Ok(vec![wrap_in_row("double", json!({"a.max": [row]})), wrap_in_row("long", json!({"a.argmax": [row]}))])
    }
}
