//! Writes the nodes that compute the keys of projections from the inputs. The int64 arithmetic wraps.

use std::collections::{BTreeMap, BTreeSet};

use veronnx_onnx_ir::{ElementType, Error, Result, Tensor};

use super::columns::ColumnLayout;
use super::hashes::CategoryHasher;
use super::projection::{Element, Projection, Term};
use super::thresholds::convert_border;
use crate::graph::{Graph, Value};
use crate::inputs::Inputs;

/// The inputs of a model, from which the elements of projections are computed.
pub(super) struct ElementSource<'a> {
    pub inputs: &'a Inputs,
    pub layout: &'a ColumnLayout,
    /// The matrix of numeric columns, if there are any.
    pub numbers: Option<Value>,
    pub hasher: &'a CategoryHasher,
}

/// A matrix with one column for each distinct term of some projections.
pub(super) struct TermMatrix {
    value: Value,
    column_indices: BTreeMap<Term, usize>,
}

impl TermMatrix {
    /// Adds the nodes that compute the terms of one or more `projections`.
    pub fn write(graph: &mut Graph, source: &ElementSource<'_>, projections: &[&Projection]) -> Result<Self> {
        // Terms sort by the kind of their element, so each kind is one block of columns.
        let terms: BTreeSet<_> = projections.iter().flat_map(|projection| projection.terms()).copied().collect();
        let mut categories = Vec::new();
        let mut float_splits = Vec::new();
        let mut one_hot_features = Vec::new();
        let mut one_hot_hashes = Vec::new();
        for term in &terms {
            match term.element {
                Element::Category { feature_index } => categories.push(feature_index),
                Element::FloatSplit { feature_index, border_bits } => {
                    float_splits.push((feature_index, f32::from_bits(border_bits)));
                }
                Element::OneHotSplit { feature_index, hash } => {
                    one_hot_features.push(feature_index);
                    one_hot_hashes.push(i64::from(hash));
                }
            }
        }

        let features: BTreeSet<_> = categories.iter().chain(&one_hot_features).copied().collect();
        let features = Vec::from_iter(features);
        let hashes = source.write_hashes(graph, &features)?;
        let find_columns = |feature_indices: &[i32]| -> Vec<usize> {
            feature_indices.iter().map(|index| features.partition_point(|feature| feature < index)).collect()
        };

        let mut blocks = vec![graph.select_columns(hashes, &find_columns(&categories))];
        if let Some(is_greater) = source.write_float_splits(graph, &float_splits)? {
            blocks.push(graph.cast(is_greater, ElementType::I64));
        }
        if !one_hot_features.is_empty() {
            let selected_hashes = graph.select_columns(hashes, &find_columns(&one_hot_features));
            let expected_hashes = graph.add_constant(Tensor::vector(one_hot_hashes));
            let is_equal = graph.add_node("Equal", &[selected_hashes, expected_hashes]);
            blocks.push(graph.cast(is_equal, ElementType::I64));
        }

        let elements = graph.concatenate(&blocks);
        let coefficients = graph.add_constant(Tensor::vector(terms.iter().map(|term| term.coefficient).collect()));
        let value = graph.add_node("Mul", &[elements, coefficients]);
        Ok(Self { value, column_indices: terms.into_iter().zip(0..).collect() })
    }

    /// Returns a matrix with the key of each of `projections`. Adjacent ones with as many terms share their nodes.
    pub fn write_keys(&self, graph: &mut Graph, projections: &[&Projection]) -> Value {
        let mut blocks = Vec::new();
        for group in projections.chunk_by(|left, right| left.terms().len() == right.terms().len()) {
            let mut keys = self.select_terms(graph, group, 0);
            for term_index in 1..group[0].terms().len() {
                let terms = self.select_terms(graph, group, term_index);
                keys = graph.add_node("Add", &[keys, terms]);
            }
            blocks.push(keys);
        }
        graph.concatenate(&blocks)
    }

    fn select_terms(&self, graph: &mut Graph, projections: &[&Projection], term_index: usize) -> Value {
        let terms = projections.iter().map(|projection| &projection.terms()[term_index]);
        graph.select_columns(self.value, &terms.map(|term| self.column_indices[term]).collect::<Vec<_>>())
    }
}

impl ElementSource<'_> {
    /// Returns a matrix with the hashes of the categorical features at `feature_indices`.
    fn write_hashes(&self, graph: &mut Graph, feature_indices: &[i32]) -> Result<Value> {
        let mut columns = Vec::new();
        for &feature_index in feature_indices {
            let column_index = self.layout.find_categorical_column(feature_index)?;
            columns.push(self.inputs.get_raw_column(column_index).ok_or_else(|| {
                Error::unsupported(format_args!("the option categories is not supported for column {column_index}"))
            })?);
        }
        let texts = graph.concatenate(&columns);
        Ok(self.hasher.write_hashes(graph, texts, feature_indices))
    }

    /// Returns whether each feature of `splits` exceeds its border, or `None` if there are no splits.
    fn write_float_splits(&self, graph: &mut Graph, splits: &[(i32, f32)]) -> Result<Option<Value>> {
        let columns = splits.iter().map(|&(feature_index, _)| self.layout.find_float_column(feature_index));
        let columns = columns.collect::<Result<Vec<_>>>()?;
        let Some(numbers) = self.numbers.filter(|_| !splits.is_empty()) else { return Ok(None) };
        let element_type = numbers.element_type;

        let matrix_indices: Vec<_> = columns.iter().map(|column| column.matrix_index).collect();
        let mut values = graph.select_columns(numbers, &matrix_indices);
        if columns.iter().any(|column| column.is_nan_greater) {
            let replacements =
                columns.iter().map(|column| if column.is_nan_greater { f64::INFINITY } else { f64::NEG_INFINITY });
            let replacements = graph.add_numbers(&[splits.len()], replacements.collect(), element_type)?;
            let is_nan = graph.add_node("IsNaN", &[values]);
            values = graph.add_node("Where", &[is_nan, replacements, values]);
        }

        let thresholds = splits.iter().map(|&(_, border)| convert_border(border, element_type)).collect();
        let thresholds = graph.add_numbers(&[splits.len()], thresholds, element_type)?;
        Ok(Some(graph.add_node("Greater", &[values, thresholds])))
    }
}
