//! Derives the features that the splits read from the input columns.

use std::collections::BTreeSet;

use veronnx_onnx_ir::Result;

use super::tree::{Condition, MissingType, Split, Tree};
use crate::graph::{Graph, Value};
use crate::inputs::Inputs;

/// LightGBM treats a value of at most this magnitude as zero.
pub(super) const ZERO_THRESHOLD: f64 = 1e-35_f32 as f64;

/// The layout of the feature matrix: all input columns, then `truncated_columns`, then `zero_as_missing_columns`.
pub(super) struct FeatureLayout {
    column_count: usize,
    /// The ascending indices of the columns that categorical splits read, and that may hold fractions.
    truncated_columns: Vec<usize>,
    /// The ascending indices of the columns that splits read with zero as a missing value.
    zero_as_missing_columns: Vec<usize>,
}

impl FeatureLayout {
    pub fn new(trees: &[Tree], column_count: usize, inputs: &Inputs) -> Self {
        let mut truncated_columns = BTreeSet::new();
        let mut zero_as_missing_columns = BTreeSet::new();
        for Split { column_index, condition, .. } in trees.iter().flat_map(|tree| &tree.splits) {
            match condition {
                Condition::Categorical { .. } if !inputs.is_encoded(*column_index) => {
                    truncated_columns.insert(*column_index);
                }
                Condition::Numerical { missing_type: MissingType::Zero, .. } => {
                    zero_as_missing_columns.insert(*column_index);
                }
                Condition::Categorical { .. } | Condition::Numerical { .. } => {}
            }
        }
        Self {
            column_count,
            truncated_columns: Vec::from_iter(truncated_columns),
            zero_as_missing_columns: Vec::from_iter(zero_as_missing_columns),
        }
    }

    /// Returns the index of the feature that `split` reads.
    pub fn get_feature_index(&self, split: &Split) -> u32 {
        let (derived_columns, offset) = match split.condition {
            Condition::Categorical { .. } => (&self.truncated_columns, self.column_count),
            Condition::Numerical { missing_type: MissingType::Zero, .. } => {
                (&self.zero_as_missing_columns, self.column_count + self.truncated_columns.len())
            }
            Condition::Numerical { .. } => return split.column_index as u32,
        };
        derived_columns.binary_search(&split.column_index).map_or(split.column_index, |index| offset + index) as u32
    }

    /// Appends the derived features to `matrix`, which holds the input columns.
    pub fn write_features(&self, graph: &mut Graph, matrix: Value) -> Result<Value> {
        let mut blocks = vec![matrix];
        if !self.truncated_columns.is_empty() {
            let values = graph.select_columns(matrix, &self.truncated_columns);
            blocks.push(write_category_codes(graph, values)?);
        }
        if !self.zero_as_missing_columns.is_empty() {
            let values = graph.select_columns(matrix, &self.zero_as_missing_columns);
            blocks.push(replace_zero_with_nan(graph, values)?);
        }
        Ok(graph.concatenate(&blocks))
    }
}

/// Truncates the `values` above -1 toward zero. The others stay negative or NaN, and so match no category.
///
/// A Cast to an integer type would be undefined for NaN and for values outside the range of that type.
fn write_category_codes(graph: &mut Graph, values: Value) -> Result<Value> {
    let is_code = graph.apply_scalar("Greater", values, -1.0)?;
    let magnitudes = graph.add_node("Abs", &[values]);
    let unrounded_codes = graph.add_node("Where", &[is_code, magnitudes, values]);
    Ok(graph.add_node("Floor", &[unrounded_codes]))
}

fn replace_zero_with_nan(graph: &mut Graph, values: Value) -> Result<Value> {
    let magnitudes = graph.add_node("Abs", &[values]);
    let is_zero = graph.apply_scalar("LessOrEqual", magnitudes, ZERO_THRESHOLD)?;
    let nan = graph.add_numbers(&[], vec![f64::NAN], values.element_type)?;
    Ok(graph.add_node("Where", &[is_zero, nan, values]))
}
