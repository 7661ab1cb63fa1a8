//! Evaluates the linear models in the leaves of a model with `linear_tree`.
//!
//! A forest with one target per tree returns the id of each row's leaves. The graph then adds the first term of
//! those leaves, the second, and so on. Ids are ordered by descending term count, so the leaves that have a given
//! term have the lowest ids, and the tables hold each term once.

use std::cmp::Reverse;

use veronnx_onnx_ir::{ElementType, Result, Tensor};

use super::tree::{Leaf, Tree};
use crate::graph::{Graph, Value};

pub(super) struct LinearLeaves<'a> {
    /// The leaves of all trees, indexed by id.
    leaves: Vec<&'a Leaf>,
    /// For each tree, the id of each leaf.
    leaf_ids: Vec<Vec<usize>>,
}

impl<'a> LinearLeaves<'a> {
    pub fn new(trees: &'a [Tree]) -> Self {
        let mut indexed_leaves = Vec::new();
        for (tree_index, tree) in trees.iter().enumerate() {
            indexed_leaves
                .extend(tree.leaves.iter().enumerate().map(|(leaf_index, leaf)| (tree_index, leaf_index, leaf)));
        }
        indexed_leaves.sort_by_key(|(.., leaf)| Reverse(leaf.terms.len()));

        let mut leaf_ids: Vec<_> = trees.iter().map(|tree| vec![0; tree.leaves.len()]).collect();
        for (leaf_id, &(tree_index, leaf_index, _)) in indexed_leaves.iter().enumerate() {
            leaf_ids[tree_index][leaf_index] = leaf_id;
        }
        Self { leaves: indexed_leaves.into_iter().map(|(.., leaf)| leaf).collect(), leaf_ids }
    }

    pub fn get_leaf_id(&self, tree_index: usize, leaf_index: usize) -> usize {
        self.leaf_ids[tree_index][leaf_index]
    }

    /// Returns the raw scores for the float64 input `matrix`, whose rows reach the leaves `leaf_ids`: `[N, trees]`.
    pub fn write_scores(&self, graph: &mut Graph, matrix: Value, leaf_ids: Value, score_count: usize) -> Result<Value> {
        let leaf_ids = graph.cast(leaf_ids, ElementType::I64);
        let tree_outputs = self.write_tree_outputs(graph, matrix, leaf_ids)?;

        let iteration_count = self.leaf_ids.len() / score_count;
        let shape = graph.add_constant(Tensor::vector(vec![0, iteration_count as i64, score_count as i64]));
        let outputs_by_iteration = graph.add_node("Reshape", &[tree_outputs, shape]);
        let axes = graph.add_constant(Tensor::vector(vec![1i64]));
        Ok(graph.add_node_with_attributes("ReduceSum", &[outputs_by_iteration, axes], [("keepdims", 0.into())]))
    }

    fn write_tree_outputs(&self, graph: &mut Graph, matrix: Value, leaf_ids: Value) -> Result<Value> {
        // A leaf without a given term reads a column of zeros after the last one, which has the index -1.
        let pads = graph.add_constant(Tensor::vector(vec![0i64, 0, 0, 1]));
        let padded_matrix = graph.add_node("Pad", &[matrix, pads]);

        let intercepts = self.leaves.iter().map(|leaf| leaf.intercept);
        let mut sums = gather_table(graph, Tensor::vector(intercepts.collect()), leaf_ids);
        let mut has_nan = graph.add_constant(Tensor::vector(vec![false]));
        for term_index in 0..self.leaves.first().map_or(0, |leaf| leaf.terms.len()) {
            let terms = self.leaves.iter().map_while(|leaf| leaf.terms.get(term_index));
            let column_indices: Vec<_> = terms.clone().map(|term| term.column_index as i64).chain([-1]).collect();
            let coefficients: Vec<_> = terms.map(|term| term.coefficient).chain([0.0]).collect();

            let table_indices = graph.apply_scalar("Min", leaf_ids, (coefficients.len() - 1) as f64)?;
            let column_indices = gather_table(graph, Tensor::vector(column_indices), table_indices);
            let coefficients = gather_table(graph, Tensor::vector(coefficients), table_indices);
            let values = graph.add_node_with_attributes(
                "GatherElements",
                &[padded_matrix, column_indices],
                [("axis", 1.into())],
            );

            let products = graph.add_node("Mul", &[coefficients, values]);
            sums = graph.add_node("Add", &[sums, products]);
            let is_nan = graph.add_node("IsNaN", &[values]);
            has_nan = graph.add_node("Or", &[has_nan, is_nan]);
        }

        let fallbacks = self.leaves.iter().map(|leaf| leaf.fallback);
        let fallbacks = gather_table(graph, Tensor::vector(fallbacks.collect()), leaf_ids);
        Ok(graph.add_node("Where", &[has_nan, fallbacks, sums]))
    }
}

fn gather_table(graph: &mut Graph, table: Tensor, indices: Value) -> Value {
    let table = graph.add_constant(table);
    graph.add_node("Gather", &[table, indices])
}
