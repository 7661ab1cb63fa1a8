//! Feature scaling.

use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

use super::statistics::{self, summarize_features};
use crate::onnx::{Graph, Variable};
use crate::pfa::Document;
use crate::pfa::expression::zip;
use crate::precision::{round_parameters, with_precision};
use crate::{Column, ColumnType, Error, Result, Transform, expect_single_input};

/// Computes `(x - offset) / spread`. Fitting ignores NaN, and assigns a spread of 1 to a constant feature.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Scale {
    /// The value to subtract from each element of a row.
    pub offsets: Vec<f64>,
    /// The divisor of each element of a row.
    pub spreads: Vec<f64>,
}

impl Scale {
    /// Fits a scaling of `column` to mean 0 and standard deviation 1.
    pub fn standard(column: &Column) -> Result<Self> {
        Self::fit(column, |values| (statistics::mean(values), statistics::standard_deviation(values)))
    }

    /// Fits a scaling of `column` to the range from 0 to 1.
    pub fn min_max(column: &Column) -> Result<Self> {
        Self::fit(column, |values| {
            let (min, max) = statistics::range(values);
            (min, max - min)
        })
    }

    fn fit(column: &Column, offset_and_spread: impl Fn(&mut [f64]) -> (f64, f64)) -> Result<Self> {
        let (offsets, spreads): (_, Vec<_>) = summarize_features(column, offset_and_spread)?.into_iter().unzip();
        Ok(Self {
            offsets,
            spreads: spreads.into_iter().map(|spread| if spread == 0.0 { 1.0 } else { spread }).collect(),
        })
    }
}

impl Transform for Scale {
    const KIND: &str = "scale";

    fn output_types(&self, inputs: &[ColumnType]) -> Result<Vec<ColumnType>> {
        let input = expect_single_input(inputs)?;
        let precision = input.precision()?;
        precision.expect_finite("offsets", &self.offsets, input.width)?;
        precision.expect_finite("spreads", &self.spreads, input.width)?;
        if self.spreads.iter().any(|&spread| precision.round(spread) == 0.0) {
            return Err(Error::invalid("a spread is 0"));
        }
        Ok(vec![precision.data_type().with_width(input.width)])
    }

    fn apply(&self, inputs: &[Column]) -> Result<Vec<Column>> {
        let input = &inputs[0];
        with_precision!(input.column_type().precision()?, T => {
            let mut values = input.numbers::<T>()?.into_owned();
            let offsets = round_parameters::<T>(&self.offsets);
            let spreads = round_parameters::<T>(&self.spreads);
            for row in values.chunks_exact_mut(input.width()) {
                for ((value, offset), spread) in row.iter_mut().zip(&offsets).zip(&spreads) {
                    *value = (*value - offset) / spread;
                }
            }
            Ok(vec![Column::new(input.width(), values)?])
        })
    }

    fn to_onnx(&self, graph: &mut Graph, inputs: &[Variable], types: &[ColumnType]) -> Result<Vec<Variable>> {
        // The Scaler operator multiplies in float32. Its last bit could differ, which changes a tree's splits.
        let precision = types[0].precision()?;
        let x = graph.convert(inputs[0], types[0], precision);
        let offsets = graph.add_vector(precision, &self.offsets);
        let spreads = graph.add_vector(precision, &self.spreads);
        let centered = graph.add_node("Sub", &[x, offsets]);
        Ok(vec![graph.add_node("Div", &[centered, spreads])])
    }

    fn to_pfa(&self, document: &mut Document, inputs: &[Json], types: &[ColumnType]) -> Result<Vec<Json>> {
        let precision = types[0].precision()?;
        let row = document.convert(inputs[0].clone(), types[0], precision);
        let centered = zip(row, document.add_vector(precision, &self.offsets), json!({"-": ["x", "y"]}));
        let centered = document.round(centered, precision);
        Ok(vec![zip(centered, document.add_vector(precision, &self.spreads), json!({"/": ["x", "y"]}))])
    }
}
