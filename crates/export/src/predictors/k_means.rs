//! k-means cluster assignment.

use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

use super::argmax;
use crate::onnx::{Graph, Variable};
use crate::pfa::Document;
use crate::pfa::expression::{array, map, select_element, zip};
use crate::precision::{round_parameters, with_precision};
use crate::{Column, ColumnType, DataType, Error, Norm, Precision, Real, Result, Transform, expect_single_input};

/// A k-means model. It outputs two columns: the index of the nearest centroid, and the distance to it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KMeans {
    /// The precision of the computation.
    pub precision: Precision,
    /// The centroids. A tie selects the lowest index.
    pub centroids: Vec<Vec<f64>>,
    /// The distance metric. The [`Norm::L2`] distance is squared, as in linfa.
    pub norm: Norm,
}

impl KMeans {
    fn assign_clusters<T: Real>(&self, rows: &[T], width: usize) -> Result<Vec<Column>> {
        let centroids: Vec<_> = self.centroids.iter().map(|centroid| round_parameters::<T>(centroid)).collect();
        let mut distances = vec![T::zero(); centroids.len()];
        let nearest = rows.chunks_exact(width).map(|row| {
            for (distance, centroid) in distances.iter_mut().zip(&centroids) {
                *distance = self.norm.compute_without_root(row.iter().zip(centroid).map(|(&x, &center)| x - center));
            }
            let cluster = argmax::find_in_row(distances.iter().map(|&distance| -distance));
            (cluster, distances[cluster])
        });
        let (clusters, distances): (Vec<_>, _) = nearest.unzip();
        Ok(vec![argmax::build_index_column(&clusters)?, Column::new(1, distances)?])
    }
}

impl Transform for KMeans {
    const KIND: &str = "k_means";

    fn output_types(&self, inputs: &[ColumnType]) -> Result<Vec<ColumnType>> {
        let width = self.centroids.first().ok_or_else(|| Error::invalid("there are no centroids"))?.len();
        expect_single_input(inputs)?.expect_numbers(width)?;
        self.centroids.iter().try_for_each(|centroid| self.precision.expect_finite("coordinates", centroid, width))?;
        Ok(vec![DataType::I64.into(), self.precision.data_type().into()])
    }

    fn apply(&self, inputs: &[Column]) -> Result<Vec<Column>> {
        with_precision!(self.precision, T => self.assign_clusters::<T>(&inputs[0].numbers()?, inputs[0].width()))
    }

    fn to_onnx(&self, graph: &mut Graph, inputs: &[Variable], types: &[ColumnType]) -> Result<Vec<Variable>> {
        // One matrix product could compute all distances, but suffers from cancellation far from the origin.
        let x = graph.convert(inputs[0], types[0], self.precision);
        let distances = self.centroids.iter().map(|centroid| {
            let centroid = graph.add_vector(self.precision, centroid);
            let difference = graph.add_node("Sub", &[x, centroid]);
            self.norm.to_onnx_without_root(graph, difference)
        });
        let distances: Vec<_> = distances.collect();
        let distances = graph.concatenate(&distances);
        let negated_distances = graph.add_node("Neg", &[distances]);
        let cluster = argmax::to_onnx(graph, self.precision, negated_distances);
        Ok(vec![cluster, graph.add_node_with_attributes("GatherElements", &[distances, cluster], [("axis", 1.into())])])
    }

    fn to_pfa(&self, document: &mut Document, inputs: &[Json], types: &[ColumnType]) -> Result<Vec<Json>> {
        let row = document.convert(inputs[0].clone(), types[0], self.precision);
        let row = document.bind(row);
        let distances = self.centroids.iter().map(|centroid| {
            let difference = zip(row.clone(), document.add_vector(self.precision, centroid), json!({"-": ["x", "y"]}));
            self.norm.to_pfa_without_root(document, difference)
        });
        let distances = array("double", distances.collect());
        let distances = document.round(distances, self.precision);
        let distances = document.bind(distances);
        let cluster = document.bind(argmax::to_pfa(map(distances.clone(), json!({"u-": "x"}))));
        Ok(vec![
            argmax::build_pfa_index_column(cluster.clone()),
            select_element(self.precision.data_type(), distances, cluster),
        ])
    }
}
