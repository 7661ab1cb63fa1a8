//! Probes within one ulp of the thresholds of trees and Binarizers.
//!
//! Any preprocessing can come between an input and a threshold. So the subgraph upstream of the threshold is run, and
//! the input value that reaches the threshold is found by bisection.

use std::collections::HashSet;

use fastrand::Rng;
use veronnx_onnx_ir::ElementType;
use veronnx_onnx_ir::ops::ml::{Binarizer, TreeEnsemble};
use veronnx_onnx_ir::view::{GraphView, NodeView};
use veronnx_runtime::{Backend, LoadOptions, Session};

use super::Probe;
use crate::features::{Column, FeatureTable, RowVariant, Scalar, UlpScale};

/// The maximum number of probed nodes.
const MAX_NODES: usize = 8;
/// The maximum number of probed thresholds in all nodes.
const MAX_THRESHOLDS: usize = 96;
/// Thresholds are taken from the decision paths of at most this many rows, so that each probe reaches its threshold.
const MAX_SOURCE_ROWS: usize = 16;
/// The maximum number of columns that are tested as the source of a feature.
const MAX_COLUMNS: usize = 1024;

/// The descriptions of the three consecutive values that are probed at each threshold.
const THRESHOLD_RELATIONS: [&str; 3] = ["one ulp below", "on", "one ulp above"];

/// A comparison of one feature of `row` with `threshold`.
#[derive(Clone, Copy)]
struct ThresholdTest {
    row: usize,
    feature: usize,
    threshold: f64,
}

/// The only input column that a feature depends on.
#[derive(Clone, Copy)]
struct FeatureSource {
    column: Column,
    /// Whether the feature increases with the column.
    is_increasing: bool,
}

/// The search for the value of `source.column` at which the feature of `test` reaches its threshold.
struct Bisection {
    test: ThresholdTest,
    source: FeatureSource,
    /// The search starts with the ordinals `-limit..=limit` of the column's [`UlpScale`].
    limit: i64,
    /// The largest ordinal known not to reach the threshold.
    lower_bound: i64,
    upper_bound: i64,
}

impl Bisection {
    fn new(table: &FeatureTable<'_>, test: ThresholdTest, source: FeatureSource) -> Self {
        let value = table.get_number(test.row, source.column).filter(|value| value.is_finite()).unwrap_or(0.0);
        let max_magnitude = 1e3 * (1.0 + value.abs() + test.threshold.abs()).min(1e6);
        let limit = UlpScale(table.element_type(source.column)).to_ordinal(max_magnitude);
        Self { test, source, limit, lower_bound: -limit, upper_bound: limit }
    }

    fn midpoint(&self) -> i64 {
        self.lower_bound.midpoint(self.upper_bound)
    }

    fn has_converged(&self) -> bool {
        self.lower_bound.abs_diff(self.upper_bound) <= 1
    }

    /// Whether the threshold is reached strictly inside the initial range.
    fn has_crossing(&self) -> bool {
        self.lower_bound > -self.limit && self.upper_bound < self.limit
    }

    /// Halves the range, given the `features` of the row at the midpoint.
    fn update_bounds(&mut self, features: &[f64]) {
        let feature = features[self.test.feature];
        let threshold = self.test.threshold;
        let is_before_threshold = if self.source.is_increasing { feature < threshold } else { feature > threshold };
        if is_before_threshold {
            self.lower_bound = self.midpoint();
        } else {
            self.upper_bound = self.midpoint();
        }
    }
}

pub(super) fn generate_probes(graph: &GraphView<'_>, table: &FeatureTable<'_>, backend: &dyn Backend) -> Vec<Probe> {
    let has_thresholds = |node: &&NodeView<'_>| node.is::<TreeEnsemble>() || node.is::<Binarizer>();
    let nodes: Vec<_> = graph.nodes().iter().filter(has_thresholds).take(MAX_NODES).collect();
    let probe_node = |node: &&NodeView<'_>| {
        let upstream = UpstreamGraph::load(graph, node.input(0)?, table, backend)?;
        upstream.generate_probes(node, MAX_THRESHOLDS / nodes.len())
    };
    nodes.iter().filter_map(probe_node).flatten().collect()
}

/// The subgraph that computes the feature matrix of one node from the model's inputs.
struct UpstreamGraph<'a> {
    session: Box<dyn Session>,
    table: &'a FeatureTable<'a>,
}

impl<'a> UpstreamGraph<'a> {
    fn load(
        graph: &GraphView<'_>,
        matrix_name: &str,
        table: &'a FeatureTable<'a>,
        backend: &dyn Backend,
    ) -> Option<Self> {
        let signature = graph.model().signature().ok()?;
        let inputs = signature.inputs.iter().take(table.input_count());
        let inputs: Vec<_> = inputs.map(|input| (input.name.as_str(), input.fact.clone())).collect();
        let subgraph = graph.model().extract_subgraph(&inputs, &[matrix_name]);
        Some(Self { session: backend.load(&subgraph, LoadOptions { optimize: false }).ok()?, table })
    }

    /// Computes one row of features for each of `variants`.
    fn compute_features(&self, variants: &[RowVariant]) -> Option<Vec<Vec<f64>>> {
        let outputs = self.session.run(&self.table.build_inputs(variants).ok()?).ok()?;
        let matrix = outputs.first()?.tensor().ok()?;
        if matrix.shape().first() != Some(&variants.len()) || matrix.is_empty() {
            return None;
        }
        Some(matrix.to_numbers::<f64>().ok()?.chunks(matrix.len() / variants.len()).map(<[f64]>::to_vec).collect())
    }

    fn generate_probes(&self, node: &NodeView<'_>, max_threshold_count: usize) -> Option<Vec<Probe>> {
        let source_rows: Vec<_> = (0..self.table.row_count.min(MAX_SOURCE_ROWS)).map(RowVariant::from_row).collect();
        let feature_rows = self.compute_features(&source_rows)?;
        let sources = self.find_feature_sources(&feature_rows);

        let mut bisections = Vec::new();
        for test in list_threshold_tests(node, &feature_rows)? {
            if let Some(source) = sources[test.feature] {
                bisections.push(Bisection::new(self.table, test, source));
            }
        }
        Rng::with_seed(0).shuffle(&mut bisections);
        bisections.truncate(max_threshold_count);
        self.run_bisections(&mut bisections)?;

        let mut probes = Vec::new();
        for bisection in bisections.iter().filter(|bisection| bisection.has_crossing()) {
            let column = bisection.source.column;
            let threshold = bisection.test.threshold as f32;
            for (relation, ordinal) in THRESHOLD_RELATIONS.into_iter().zip(bisection.lower_bound..) {
                probes.push(Probe {
                    label: format!("{} {relation} the threshold {threshold:?}", self.table.format_column(column)),
                    variant: self.create_variant(bisection.test.row, column, ordinal),
                });
            }
        }
        Some(probes)
    }

    /// Sets `column` of `row` to the value with `ordinal` on the column's [`UlpScale`].
    fn create_variant(&self, row: usize, column: Column, ordinal: i64) -> RowVariant {
        RowVariant::new(row, column, Scalar::Number(UlpScale(self.table.element_type(column)).to_value(ordinal)))
    }

    /// Returns the source of each feature that depends on exactly one column.
    ///
    /// A feature that depends on several columns is a sum, whose last bit can differ between correct runtimes.
    fn find_feature_sources(&self, feature_rows: &[Vec<f64>]) -> Vec<Option<FeatureSource>> {
        use ElementType::{F32, F64, I32, I64};

        let mut dependencies = vec![Vec::new(); feature_rows[0].len()];
        let is_numeric = |&column: &Column| matches!(self.table.element_type(column), F32 | F64 | I32 | I64);
        for column in self.table.columns().filter(is_numeric).take(MAX_COLUMNS) {
            let get_finite_value = |row| Some((row, self.table.get_number(row, column).filter(|x| x.is_finite())?));
            let Some((row, value)) = (0..feature_rows.len()).find_map(get_finite_value) else { continue };

            let ordinal = UlpScale(self.table.element_type(column)).to_ordinal(value + 1.0 + value.abs());
            let Some(new_rows) = self.compute_features(&[self.create_variant(row, column, ordinal)]) else { continue };
            for (feature, (before, after)) in feature_rows[row].iter().zip(&new_rows[0]).enumerate() {
                if (after - before).abs() > 0.0 {
                    dependencies[feature].push(FeatureSource { column, is_increasing: after > before });
                }
            }
        }
        dependencies.iter().map(|sources| if let [source] = sources[..] { Some(source) } else { None }).collect()
    }

    /// Runs all `bisections` to convergence, with one batch per iteration. Returns `None` if a run fails.
    fn run_bisections(&self, bisections: &mut [Bisection]) -> Option<()> {
        while !bisections.iter().all(Bisection::has_converged) {
            let midpoints: Vec<_> = bisections
                .iter()
                .map(|bisection| self.create_variant(bisection.test.row, bisection.source.column, bisection.midpoint()))
                .collect();
            for (bisection, features) in bisections.iter_mut().zip(self.compute_features(&midpoints)?) {
                bisection.update_bounds(&features);
            }
        }
        Some(())
    }
}

/// Lists each distinct threshold that `node` compares any of `feature_rows` with.
fn list_threshold_tests(node: &NodeView<'_>, feature_rows: &[Vec<f64>]) -> Option<Vec<ThresholdTest>> {
    let feature_count = feature_rows[0].len();
    if let Some(binarizer) = node.downcast::<Binarizer>() {
        let threshold = binarizer.threshold.into();
        return Some((0..feature_count).map(|feature| ThresholdTest { row: 0, feature, threshold }).collect());
    }

    let forest = &node.downcast::<TreeEnsemble>()?.forest;
    if forest.feature_count() > feature_count {
        return None;
    }
    let mut seen_thresholds = HashSet::new();
    let mut tests = Vec::new();
    for (row, features) in feature_rows.iter().enumerate() {
        for branch_index in forest.trees().iter().flat_map(|tree| forest.decision_path(tree, features)) {
            let branch = &forest.branches()[branch_index];
            if let Some(threshold) = branch.condition.threshold()
                && threshold.is_finite()
                && seen_thresholds.insert((branch.feature, threshold.to_bits()))
            {
                tests.push(ThresholdTest { row, feature: branch.feature as usize, threshold });
            }
        }
    }
    Some(tests)
}
