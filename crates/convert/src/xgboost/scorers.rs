//! Writes the nodes that compute the margins of tree boosters and linear boosters.

use std::collections::BTreeSet;

use veronnx_onnx_ir::forest::{Forest, SplitCondition, SplitNode};
use veronnx_onnx_ir::{ElementType, Result, Tensor};

use super::Dimensions;
use super::document::Field;
use crate::booster::Scorer;
use crate::graph::{Graph, Value};
use crate::inputs::Inputs;

/// The boosters `gbtree` and `dart`.
pub(super) struct TreeScorer {
    pub forest: Forest,
    pub column_count: usize,
    pub missing_values: Vec<f32>,
}

impl Scorer for TreeScorer {
    fn write_scores(&self, graph: &mut Graph, inputs: &Inputs) -> Result<Value> {
        let matrix = inputs.build_matrix(graph, ElementType::F32)?;
        let matrix = replace_values(graph, matrix, &self.missing_values, f32::NAN)?;

        let reads_plain_code = |branch: &SplitNode| {
            matches!(branch.condition, SplitCondition::Member(_)) && !inputs.is_encoded(branch.feature as usize)
        };
        let code_branches = self.forest.branches().iter().filter(|branch| reads_plain_code(branch));
        let code_columns = Vec::from_iter(BTreeSet::from_iter(code_branches.map(|branch| branch.feature as usize)));
        if code_columns.is_empty() {
            return graph.add_forest(&self.forest, matrix);
        }

        // XGBoost truncates a code, and no set contains a negative one. The rounded codes become extra columns.
        let codes = graph.select_columns(matrix, &code_columns);
        let rounded_codes = graph.add_node("Floor", &[codes]);
        let extended_matrix = graph.concatenate(&[matrix, rounded_codes]);
        let mut builder = self.forest.to_builder();
        for branch in builder.branches.iter_mut().filter(|branch| reads_plain_code(branch)) {
            let offset = code_columns.partition_point(|&column| column < branch.feature as usize);
            branch.feature = (self.column_count + offset) as u32;
        }
        graph.add_forest(&Forest::new(builder)?, extended_matrix)
    }
}

/// Makes each split on one of `columns`, which hold only 0 and 1, send 0 where it sends a missing value.
pub(super) fn rewrite_indicator_splits(forest: Forest, columns: &BTreeSet<usize>) -> Result<Forest> {
    if columns.is_empty() {
        return Ok(forest);
    }
    let mut builder = forest.to_builder();
    for branch in builder.branches.iter_mut().filter(|branch| columns.contains(&(branch.feature as usize))) {
        let is_true_for_one = forest.evaluate_split(branch, 1.0);
        if !branch.nan_is_true {
            std::mem::swap(&mut branch.if_true, &mut branch.if_false);
        }
        let is_one_like_missing = is_true_for_one == branch.nan_is_true;
        branch.condition = SplitCondition::Less(if is_one_like_missing { 1.5 } else { 0.5 });
        branch.nan_is_true = true;
    }
    Forest::new(builder)
}

/// The booster `gblinear`.
pub(super) struct LinearScorer {
    /// A matrix with one row per input column, and one column per score.
    weights: Tensor,
    biases: Tensor,
    missing_values: Vec<f32>,
}

impl LinearScorer {
    pub fn read(
        model: &Field<'_>,
        dimensions: Dimensions,
        base_margins: &[f32],
        missing_values: Vec<f32>,
    ) -> Result<Self> {
        let Dimensions { column_count, score_count } = dimensions;
        let length = (column_count + 1).saturating_mul(score_count);
        let mut weights: Vec<f32> = model.get_member("weights")?.read_exact_numbers(length)?;
        // This booster adds the first base margin to every score.
        let biases = weights.drain(length - score_count..).map(|bias| bias + base_margins[0]).collect();
        let weights = Tensor::new(&[column_count, score_count], weights)?;
        Ok(Self { weights, biases: Tensor::vector::<f32>(biases), missing_values })
    }
}

impl Scorer for LinearScorer {
    fn write_scores(&self, graph: &mut Graph, inputs: &Inputs) -> Result<Value> {
        let matrix = inputs.build_matrix(graph, ElementType::F32)?;
        let is_nan = graph.add_node("IsNaN", &[matrix]);
        let zero = graph.add_constant(Tensor::scalar(0f32));
        let matrix = graph.add_node("Where", &[is_nan, zero, matrix]);
        let matrix = replace_values(graph, matrix, &self.missing_values, 0.0)?;

        let weights = graph.add_constant(self.weights.clone());
        let biases = graph.add_constant(self.biases.clone());
        Ok(graph.add_node("Gemm", &[matrix, weights, biases]))
    }
}

/// Replaces each element of the float32 `matrix` that is one of `values` with `replacement`.
fn replace_values(graph: &mut Graph, mut matrix: Value, values: &[f32], replacement: f32) -> Result<Value> {
    for &value in values.iter().filter(|&&value| value != replacement) {
        let is_value = graph.apply_scalar("Equal", matrix, value.into())?;
        let replacement = graph.add_constant(Tensor::scalar(replacement));
        matrix = graph.add_node("Where", &[is_value, replacement, matrix]);
    }
    Ok(matrix)
}
