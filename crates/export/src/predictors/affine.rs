//! The affine map that linear models share.

use ndarray::{Array2, ArrayView1, ArrayView2, Axis, CowArray};
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};
use veronnx_onnx_ir::{Tensor, check_allocation};

use crate::onnx::{Graph, Variable};
use crate::pfa::Document;
use crate::pfa::expression::{array_of, zip};
use crate::precision::{round_parameters, with_precision};
use crate::{ColumnType, Error, Precision, Real, Result};

/// The scores `weights · (x - center) + intercepts` of a row `x`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Affine {
    /// One value per feature. It is not folded into `intercepts`, which would cause cancellation.
    pub center: Option<Vec<f64>>,
    /// For each score, a weight per feature.
    pub weights: Vec<Vec<f64>>,
    /// A value per score.
    pub intercepts: Option<Vec<f64>>,
}

impl Affine {
    /// The number of scores.
    pub(super) fn width(&self) -> usize {
        self.weights.len()
    }

    fn feature_count(&self) -> usize {
        self.weights.first().map_or(0, Vec::len)
    }

    pub(super) fn validate(&self, precision: Precision, input: ColumnType) -> Result<()> {
        if self.weights.is_empty() {
            return Err(Error::invalid("there are no weights"));
        }
        input.expect_numbers(self.feature_count())?;
        self.weights.iter().try_for_each(|weights| precision.expect_finite("weights", weights, input.width))?;
        self.center.iter().try_for_each(|center| precision.expect_finite("centers", center, input.width))?;
        self.intercepts.iter().try_for_each(|values| precision.expect_finite("intercepts", values, self.width()))
    }

    /// Returns the weights as a matrix of shape `[feature_count, width]`.
    fn to_matrix<T: Real>(&self) -> Array2<T> {
        Array2::from_shape_fn((self.feature_count(), self.width()), |(feature, score)| {
            T::from_f64_rounded(self.weights[score][feature])
        })
    }

    /// Returns the row-major scores of `rows`.
    pub(super) fn apply<T: Real>(&self, rows: &[T]) -> Result<Vec<T>> {
        let row_count = rows.len() / self.feature_count();
        check_allocation(T::TYPE, &[row_count, self.width()])?;
        let mut rows =
            CowArray::from(ArrayView2::from_shape((row_count, self.feature_count()), rows).map_err(Error::invalid)?);
        if let Some(center) = &self.center {
            rows -= &ArrayView1::from(&round_parameters::<T>(center));
        }
        // This matches linfa bitwise: its regressions multiply by a vector, and its projections by a matrix of any
        // width.
        let mut scores = match &self.weights[..] {
            [weights] if self.center.is_none() => {
                rows.dot(&ArrayView1::from(&round_parameters::<T>(weights))).insert_axis(Axis(1))
            }
            _ => rows.dot(&self.to_matrix()),
        };
        if let Some(intercepts) = &self.intercepts {
            scores += &ArrayView1::from(&round_parameters::<T>(intercepts));
        }
        Ok(scores.into_flat().into_raw_vec_and_offset().0)
    }

    pub(super) fn to_onnx(&self, graph: &mut Graph, precision: Precision, mut x: Variable) -> Result<Variable> {
        if let Some(center) = &self.center {
            let center = graph.add_vector(precision, center);
            x = graph.add_node("Sub", &[x, center]);
        }
        let shape = [self.feature_count(), self.width()];
        let matrix = with_precision!(precision, T => Tensor::new(&shape, self.to_matrix::<T>().into_flat().to_vec()));
        let matrix = graph.add_constant(matrix?);
        let product = graph.add_node("MatMul", &[x, matrix]);
        let Some(intercepts) = &self.intercepts else { return Ok(product) };
        let intercepts = graph.add_vector(precision, intercepts);
        Ok(graph.add_node("Add", &[product, intercepts]))
    }

    pub(super) fn to_pfa(&self, document: &mut Document, precision: Precision, mut row: Json) -> Json {
        if let Some(center) = &self.center {
            row = zip(row, document.add_vector(precision, center), json!({"-": ["x", "y"]}));
        }
        let round_values = |values: &[f64]| values.iter().map(|&value| precision.round(value)).collect::<Json>();
        let model = document.add_record(&[
            ("coeff", array_of(array_of("double")), self.weights.iter().map(|weights| round_values(weights)).collect()),
            ("const", array_of("double"), round_values(self.intercepts.as_ref().unwrap_or(&vec![0.0; self.width()]))),
        ]);
        json!({"model.reg.linear": [row, model]})
    }
}
