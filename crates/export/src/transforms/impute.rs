//! Imputation of missing values.

use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

use super::statistics::{self, summarize_features};
use crate::onnx::{Graph, Variable};
use crate::pfa::Document;
use crate::pfa::expression::{if_else, zip};
use crate::precision::{round_parameters, with_precision};
use crate::{Column, ColumnType, Result, Transform, expect_single_input};

/// Replaces NaN.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Impute {
    /// The finite value that replaces NaN, for each element of a row.
    pub fills: Vec<f64>,
}

impl Impute {
    /// Fits the mean of each feature of `column`.
    pub fn mean(column: &Column) -> Result<Self> {
        Ok(Self { fills: summarize_features(column, |values| statistics::mean(values))? })
    }

    /// Fits the median of each feature of `column`.
    pub fn median(column: &Column) -> Result<Self> {
        Ok(Self { fills: summarize_features(column, statistics::median)? })
    }

    /// Fits the most frequent value of each feature of `column`. A tie selects the smallest value.
    pub fn most_frequent(column: &Column) -> Result<Self> {
        Ok(Self { fills: summarize_features(column, statistics::mode)? })
    }
}

impl Transform for Impute {
    const KIND: &str = "impute";

    fn output_types(&self, inputs: &[ColumnType]) -> Result<Vec<ColumnType>> {
        let input = expect_single_input(inputs)?;
        input.precision()?.expect_finite("fills", &self.fills, input.width)?;
        Ok(vec![input.precision()?.data_type().with_width(input.width)])
    }

    fn apply(&self, inputs: &[Column]) -> Result<Vec<Column>> {
        let input = &inputs[0];
        with_precision!(input.column_type().precision()?, T => {
            let mut values = input.numbers::<T>()?.into_owned();
            let fills = round_parameters::<T>(&self.fills);
            for row in values.chunks_exact_mut(input.width()) {
                for (value, &fill) in row.iter_mut().zip(&fills) {
                    *value = if value.is_nan() { fill } else { *value };
                }
            }
            Ok(vec![Column::new(input.width(), values)?])
        })
    }

    fn to_onnx(&self, graph: &mut Graph, inputs: &[Variable], types: &[ColumnType]) -> Result<Vec<Variable>> {
        // The Imputer operator has no float64 fills.
        let precision = types[0].precision()?;
        let x = graph.convert(inputs[0], types[0], precision);
        let is_missing = graph.add_node("IsNaN", &[x]);
        let fills = graph.add_vector(precision, &self.fills);
        Ok(vec![graph.add_node("Where", &[is_missing, fills, x])])
    }

    fn to_pfa(&self, document: &mut Document, inputs: &[Json], types: &[ColumnType]) -> Result<Vec<Json>> {
        let precision = types[0].precision()?;
        let row = document.convert(inputs[0].clone(), types[0], precision);
        let filled = if_else(json!({"impute.isnan": "x"}), json!("y"), json!("x"));
        Ok(vec![zip(row, document.add_vector(precision, &self.fills), filled)])
    }
}
