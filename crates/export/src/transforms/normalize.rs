//! Row normalization.

use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

use crate::onnx::{Graph, Variable};
use crate::pfa::Document;
use crate::pfa::expression::{if_else, map};
use crate::precision::with_precision;
use crate::{Column, ColumnType, Norm, Result, Transform, expect_single_input};

/// Divides each row by its norm. A row of zeros is unchanged.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Normalize(pub Norm);

impl Transform for Normalize {
    const KIND: &str = "normalize";

    fn output_types(&self, inputs: &[ColumnType]) -> Result<Vec<ColumnType>> {
        let input = expect_single_input(inputs)?;
        Ok(vec![input.precision()?.data_type().with_width(input.width)])
    }

    fn apply(&self, inputs: &[Column]) -> Result<Vec<Column>> {
        let input = &inputs[0];
        with_precision!(input.column_type().precision()?, T => {
            let mut values = input.numbers::<T>()?.into_owned();
            for row in values.chunks_exact_mut(input.width()) {
                let norm = self.0.compute_without_root(row.iter().copied());
                let norm = if self.0 == Norm::L2 { norm.sqrt() } else { norm };
                if norm != 0.0 {
                    row.iter_mut().for_each(|x| *x /= norm);
                }
            }
            Ok(vec![Column::new(input.width(), values)?])
        })
    }

    fn to_onnx(&self, graph: &mut Graph, inputs: &[Variable], types: &[ColumnType]) -> Result<Vec<Variable>> {
        // The Normalizer operator outputs only float32, and its maximum is signed.
        let precision = types[0].precision()?;
        let x = graph.convert(inputs[0], types[0], precision);
        let norm = self.0.to_onnx_without_root(graph, x);
        let norm = if self.0 == Norm::L2 { graph.add_node("Sqrt", &[norm]) } else { norm };
        let zero = graph.add_vector(precision, &[0.0]);
        let one = graph.add_vector(precision, &[1.0]);
        let is_zero = graph.add_node("Equal", &[norm, zero]);
        let divisor = graph.add_node("Where", &[is_zero, one, norm]);
        Ok(vec![graph.add_node("Div", &[x, divisor])])
    }

    fn to_pfa(&self, document: &mut Document, inputs: &[Json], types: &[ColumnType]) -> Result<Vec<Json>> {
        let row = document.convert(inputs[0].clone(), types[0], types[0].precision()?);
        let norm = self.0.to_pfa_without_root(document, row.clone());
        let norm = document.bind(if self.0 == Norm::L2 { json!({"m.sqrt": [norm]}) } else { norm });
        Ok(vec![map(row, if_else(json!({"==": [norm, 0.0]}), json!("x"), json!({"/": ["x", norm]})))])
    }
}
