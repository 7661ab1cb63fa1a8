//! Mixtures of Gaussians.

use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};
use veronnx_onnx_ir::check_allocation;

use super::{Affine, Link, argmax};
use crate::onnx::{Graph, Variable};
use crate::pfa::Document;
use crate::pfa::expression::{array, zip};
use crate::precision::with_precision;
use crate::{Column, ColumnType, DataType, Error, Norm, Precision, Real, Result, Transform, expect_single_input};

/// One Gaussian. Its weighted density at `x` has the logarithm `log_peak - |whitening(x)|² / 2`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Component {
    /// The affine map that transforms the component to a standard normal distribution.
    pub whitening: Affine,
    /// The logarithm of the weighted density at the mean. A term that all components share may be omitted.
    pub log_peak: f64,
}

/// A Gaussian mixture. It outputs two columns: the index of the most probable component, and the probability of each.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GaussianMixture {
    /// The precision of the computation.
    pub precision: Precision,
    /// The components. A tie selects the lowest index.
    pub components: Vec<Component>,
}

impl GaussianMixture {
    fn log_peaks(&self) -> Vec<f64> {
        self.components.iter().map(|component| component.log_peak).collect()
    }

    fn assign_components<T: Real>(&self, input: &Column) -> Result<Vec<Column>> {
        let rows = input.numbers::<T>()?;
        let component_count = self.components.len();
        let mut scores = vec![T::zero(); check_allocation(T::TYPE, &[input.row_count(), component_count])?];
        for (index, Component { whitening, log_peak }) in self.components.iter().enumerate() {
            let whitened = whitening.apply(&rows)?;
            for (scores, row) in scores.chunks_exact_mut(component_count).zip(whitened.chunks_exact(whitening.width()))
            {
                scores[index] = T::from_f64_rounded(*log_peak)
                    - T::from_f64_rounded(0.5) * Norm::L2.compute_without_root(row.iter().copied());
            }
        }
        let component_indices = argmax::build_index_column(&argmax::find_in_rows(&scores, component_count))?;
        Link::Softmax.apply(&mut scores, component_count);
        Ok(vec![component_indices, Column::new(component_count, scores)?])
    }
}

impl Transform for GaussianMixture {
    const KIND: &str = "gaussian_mixture";

    fn output_types(&self, inputs: &[ColumnType]) -> Result<Vec<ColumnType>> {
        let input = expect_single_input(inputs)?;
        let component_count = self.components.len();
        if component_count == 0 {
            return Err(Error::invalid("there are no components"));
        }
        self.components.iter().try_for_each(|component| component.whitening.validate(self.precision, input))?;
        self.precision.expect_finite("peaks", &self.log_peaks(), component_count)?;
        Ok(vec![DataType::I64.into(), self.precision.data_type().with_width(component_count)])
    }

    fn apply(&self, inputs: &[Column]) -> Result<Vec<Column>> {
        with_precision!(self.precision, T => self.assign_components::<T>(&inputs[0]))
    }

    fn to_onnx(&self, graph: &mut Graph, inputs: &[Variable], types: &[ColumnType]) -> Result<Vec<Variable>> {
        let x = graph.convert(inputs[0], types[0], self.precision);
        let squares = self.components.iter().map(|component| {
            let whitened = component.whitening.to_onnx(graph, self.precision, x)?;
            Ok(Norm::L2.to_onnx_without_root(graph, whitened))
        });
        let squares: Vec<_> = squares.collect::<Result<_>>()?;
        let squares = graph.concatenate(&squares);
        let half = graph.add_vector(self.precision, &[0.5]);
        let peaks = graph.add_vector(self.precision, &self.log_peaks());
        let half_squares = graph.add_node("Mul", &[half, squares]);
        let scores = graph.add_node("Sub", &[peaks, half_squares]);
        Ok(vec![argmax::to_onnx(graph, self.precision, scores), Link::Softmax.to_onnx(graph, self.precision, scores)])
    }

    fn to_pfa(&self, document: &mut Document, inputs: &[Json], types: &[ColumnType]) -> Result<Vec<Json>> {
        let row = document.convert(inputs[0].clone(), types[0], self.precision);
        let row = document.bind(row);
        let squares = self.components.iter().map(|component| {
            let whitened = component.whitening.to_pfa(document, self.precision, row.clone());
            Norm::L2.to_pfa_without_root(document, whitened)
        });
        let squares = array("double", squares.collect());
        let peaks = document.add_vector(self.precision, &self.log_peaks());
        let scores = document.bind(zip(peaks, squares, json!({"-": ["x", {"*": [0.5, "y"]}]})));
        Ok(vec![argmax::build_pfa_index_column(argmax::to_pfa(scores.clone())), Link::Softmax.to_pfa(document, scores)])
    }
}
