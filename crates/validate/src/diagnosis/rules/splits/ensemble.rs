//! The decision paths of a tree ensemble in the failing run.

use veronnx_onnx_ir::forest::{Forest, ModelIds};
use veronnx_onnx_ir::view::NodeView;
use veronnx_onnx_ir::{ElementType, Tensor, Value};

use crate::compare::are_equal;
use crate::diagnosis::context::DiagnosisContext;
use crate::diagnosis::finding::Split;
use crate::execution::Execution;
use crate::features::{Column, FeatureTable, RowVariant, Scalar, UlpScale, replace_elements};

/// The maximum number of input columns that are tested as the source of a feature.
const MAX_SOURCE_COLUMNS: usize = 512;

/// A tree ensemble node with its input in the failing run.
pub(super) struct EnsembleRun<'a> {
    pub context: &'a DiagnosisContext<'a>,
    pub node: &'a NodeView<'a>,
    pub forest: &'a Forest,
    input_name: &'a str,
    pub input: &'a Tensor,
    /// The elements of `input`, in row-major order.
    pub features: Vec<f64>,
    pub feature_count: usize,
}

/// The evaluation of one split node for one row.
#[derive(Clone, Copy)]
pub(super) struct SplitVisit {
    pub row: usize,
    pub tree_index: usize,
    pub branch_index: usize,
    pub feature: usize,
    pub value: f64,
    /// NaN for a membership test.
    pub threshold: f64,
}

impl<'a> EnsembleRun<'a> {
    pub fn new(context: &'a DiagnosisContext<'a>, node: &'a NodeView<'a>, forest: &'a Forest) -> Option<Self> {
        let (input_name, input) = context.get_first_input(node)?;
        let feature_count = *input.shape().last().filter(|&&width| width >= forest.feature_count().max(1))?;
        let features = input.to_numbers().ok()?.into_owned();
        Some(Self { context, node, forest, input_name, input, features, feature_count })
    }

    pub fn row_count(&self) -> usize {
        self.features.len() / self.feature_count
    }

    /// Lists the split nodes on the decision paths of `row` in all trees.
    pub fn list_visits(&self, row: usize) -> Vec<SplitVisit> {
        let Some(values) = self.features.chunks(self.feature_count).nth(row) else { return Vec::new() };
        let mut visits = Vec::new();
        for (tree_index, tree) in self.forest.trees().iter().enumerate() {
            for branch_index in self.forest.decision_path(tree, values) {
                let branch = &self.forest.branches()[branch_index];
                let feature = branch.feature as usize;
                let threshold = branch.condition.threshold().unwrap_or(f64::NAN);
                visits.push(SplitVisit { row, tree_index, branch_index, feature, value: values[feature], threshold });
            }
        }
        visits
    }

    /// Describes `visit` with the ids and names of the model file.
    pub fn describe_split(&self, visit: SplitVisit) -> Split {
        let SplitVisit { row, tree_index, branch_index, feature, value, threshold } = visit;
        let ids = ModelIds::new(self.node.proto(), self.forest);
        let scale = UlpScale(ElementType::F32);
        Split {
            row,
            tree: ids.tree_ids()[tree_index],
            node: ids.node_id(branch_index),
            feature,
            feature_name: self.find_feature_name(row, feature),
            value,
            threshold,
            ulps: (!value.is_nan()).then(|| scale.to_ordinal(value).abs_diff(scale.to_ordinal(threshold))),
            upstream: self.find_computing_node(row, value).map(NodeView::label),
        }
    }

    /// Returns the name of the input column that `feature` is, or is computed from.
    fn find_feature_name(&self, row: usize, feature: usize) -> Option<String> {
        let table = self.context.data_set.feature_table().filter(|table| row < table.row_count)?;
        let is_feature = |column: &Column| table.input_name(*column) == self.input_name && column.offset == feature;
        let column = table.columns().find(is_feature).or_else(|| self.find_source_column(&table, row, feature))?;
        table.column_name(column).map(str::to_owned)
    }

    /// Returns the only named input column whose change alters `feature` in `row`.
    fn find_source_column(&self, table: &FeatureTable<'_>, row: usize, feature: usize) -> Option<Column> {
        let mut columns = Vec::new();
        let mut variants = Vec::new();
        for column in table.columns().filter(|&column| table.column_name(column).is_some()).take(MAX_SOURCE_COLUMNS) {
            let Some(number) = table.get_number(row, column) else { continue };
            let replacement = if number.is_finite() { number + number.abs().max(1.0) } else { 0.0 };
            columns.push(column);
            variants.push(RowVariant::new(row, column, Scalar::Number(replacement)));
        }
        if variants.is_empty() {
            return None;
        }

        let inputs = table.build_inputs(&variants).ok()?;
        let execution = Execution { inputs: &inputs, ..self.context.execution };
        let ensemble_inputs = execution.compute_values(&[self.input_name], &[]).ok()?;
        let new_features = ensemble_inputs.first()?.tensor().ok()?.to_numbers::<f64>().ok()?;

        let original_value = self.features[row * self.feature_count + feature];
        let source_columns: Vec<_> = columns
            .into_iter()
            .zip(new_features.chunks_exact(self.feature_count))
            .filter(|(_, values)| !are_equal(values[feature], original_value))
            .map(|(column, _)| column)
            .collect();
        if let [column] = source_columns[..] { Some(column) } else { None }
    }

    /// Returns the node that computed the feature `value` of `row`, skipping nodes that only copy it.
    ///
    /// Returns `None` if the value comes from a graph input.
    pub fn find_computing_node(&self, row: usize, value: f64) -> Option<&'a NodeView<'a>> {
        let contains_value = |value_name: &str| {
            let row_values = self.context.get_tensor(value_name)?.index_axis(0, row).ok()?;
            Some(row_values.to_numbers::<f32>().ok()?.iter().any(|number| number.total_cmp(&(value as f32)).is_eq()))
        };
        let mut value_name = self.input_name;
        loop {
            let producer = self.context.graph.find_producer(value_name)?;
            match producer.inputs().iter().find(|name| contains_value(name) == Some(true)) {
                Some(source_name) => value_name = source_name,
                None => return Some(producer),
            }
        }
    }

    /// Creates an override of the input with `replacements`, each of which is a row-major index and its new value.
    pub fn override_features(
        &self,
        replacements: impl IntoIterator<Item = (usize, f64)>,
    ) -> Option<[(&str, Value); 1]> {
        let replacements = replacements.into_iter().map(|(index, number)| (index, Scalar::Number(number)));
        Some([(self.input_name, replace_elements(self.input, replacements).ok()?.into())])
    }
}

/// Formats the feature of `split` for a message.
pub(super) fn format_feature(split: &Split) -> String {
    match (&split.feature_name, &split.upstream) {
        (Some(name), None) => format!("feature '{name}'"),
        (Some(name), Some(_)) => format!("feature {} (computed from '{name}')", split.feature),
        (None, _) => format!("feature {}", split.feature),
    }
}
