//! The failing data set, and experiments on it.

use std::collections::{BTreeMap, BTreeSet};

use veronnx_onnx_ir::view::{GraphView, NodeView};
use veronnx_onnx_ir::{Result, Signature, Tensor, Value};

use super::repair::Repair;
use crate::compare::{self, Comparison, Difference, OutputPair, PassCriterion};
use crate::execution::{Execution, Trace};
use crate::features::{ColumnNames, FeatureTable};
use crate::scenario::{DataSet, Scenario};

/// The data of a validation run that the diagnosis needs.
pub(crate) struct RunRecord {
    /// The scenario, with the effective pass criterion.
    pub scenario: Scenario,
    /// The result of the backend for each data set, up to its first error.
    pub run_results: Vec<Result<Vec<Value>>>,
    /// The batch axis of each output, for each data set that ran.
    pub batch_axes: Vec<Vec<Option<usize>>>,
    /// Whether the expected outputs come from the scenario, instead of from the baseline.
    pub has_expected_outputs: bool,
}

impl RunRecord {
    pub(super) fn get_batch_axes(&self, data_set_index: usize) -> &[Option<usize>] {
        self.batch_axes.get(data_set_index).map_or(&[], Vec::as_slice)
    }

    /// The scenario's pass criterion, without tolerated outliers.
    pub(super) fn strict_criterion(&self) -> PassCriterion {
        PassCriterion { allow_outliers: 0, ..self.scenario.pass_criterion }
    }
}

/// The data set under diagnosis, with its pass criterion.
pub(super) struct FailingDataSet<'a> {
    pub signature: &'a Signature,
    pub column_names: &'a ColumnNames,
    pub data: &'a DataSet,
    pub batch_axes: &'a [Option<usize>],
    /// Tolerates no outliers.
    pub criterion: PassCriterion,
}

impl<'a> FailingDataSet<'a> {
    /// Pairs each of `outputs` with its expected value, and skips those that have none.
    pub fn pair_with_expected<'v>(&'v self, outputs: &'v [Value]) -> impl Iterator<Item = OutputPair<'v>> {
        OutputPair::zip_outputs(self.signature, &self.data.expected, outputs, self.batch_axes)
    }

    /// Compares `outputs` with the expected outputs.
    pub fn compare_outputs(&self, outputs: &[Value]) -> Comparison {
        Comparison::from_outputs(self.pair_with_expected(outputs), self.criterion)
    }

    pub fn is_passing_output(&self, output: OutputPair<'_>) -> bool {
        Comparison::from_outputs([output], self.criterion).passed
    }

    /// Returns whether `actual` meets the pass criterion if `reference` replaces the expected outputs.
    pub fn outputs_agree(&self, reference: &[Value], actual: &[Value]) -> bool {
        let pairs = self.pair_with_expected(reference).zip(self.pair_with_expected(actual));
        let outputs = pairs.map(|(reference, actual)| OutputPair { expected: reference.actual, ..actual });
        Comparison::from_outputs(outputs, self.criterion).passed
    }

    /// Returns the largest error of each failing row, and its location.
    pub fn find_row_errors(&self, outputs: &[Value]) -> BTreeMap<usize, (f64, Difference)> {
        compare::find_failing_rows(self.pair_with_expected(outputs), self.criterion)
    }

    pub fn find_failing_rows(&self, outputs: &[Value]) -> BTreeSet<usize> {
        self.find_row_errors(outputs).into_keys().collect()
    }

    pub fn find_failing_output_rows(&self, output: OutputPair<'_>) -> Vec<usize> {
        compare::find_failing_rows([output], self.criterion).into_keys().collect()
    }

    /// The inputs, if they form a table.
    pub fn feature_table(&self) -> Option<FeatureTable<'a>> {
        Some(FeatureTable::new(self.signature, &self.data.inputs)?.with_column_names(self.column_names))
    }

    /// Computes the outputs of `execution`, with `overrides` replacing the values of those names.
    pub fn run_with_overrides(&self, execution: &Execution<'_>, overrides: &[(&str, Value)]) -> Option<Vec<Value>> {
        let output_names: Vec<_> = self.signature.outputs.iter().map(|output| output.name.as_str()).collect();
        execution.compute_values(&output_names, overrides).ok()
    }
}

/// A failing run, with everything that rules need for their experiments.
pub(super) struct DiagnosisContext<'a> {
    pub data_set: &'a FailingDataSet<'a>,
    pub execution: Execution<'a>,
    pub graph: GraphView<'a>,
    pub outputs: &'a [Value],
    pub trace: Trace,
    pub failing_rows: BTreeSet<usize>,
}

impl<'a> DiagnosisContext<'a> {
    pub fn new(data_set: &'a FailingDataSet<'a>, execution: Execution<'a>, outputs: &'a [Value]) -> Self {
        Self {
            data_set,
            execution,
            graph: GraphView::new(execution.model),
            outputs,
            trace: execution.record_trace().unwrap_or_default(),
            failing_rows: data_set.find_failing_rows(outputs),
        }
    }

    /// Returns the value `value_name` in the failing run, if it is a tensor.
    pub fn get_tensor(&self, value_name: &str) -> Option<&Tensor> {
        self.trace.get(value_name)?.tensor().ok()
    }

    /// Returns the name of the first input of `node`, and its value in the failing run.
    pub fn get_first_input<'n>(&self, node: &NodeView<'n>) -> Option<(&'n str, &Tensor)> {
        let name = node.input(0)?;
        Some((name, self.get_tensor(name)?))
    }

    /// Reruns the model with `overrides`, and returns the failing rows.
    ///
    /// Returns `None` if the run fails, or an output has the wrong type or shape.
    pub fn test_overrides(&self, overrides: &[(&str, Value)]) -> Option<BTreeSet<usize>> {
        self.test_outputs(&self.data_set.run_with_overrides(&self.execution, overrides)?)
    }

    /// As [`test_overrides`](Self::test_overrides), with `repair` applied to the model instead.
    pub fn test_repair(&self, repair: &Repair) -> Option<BTreeSet<usize>> {
        let repaired_model = repair.apply(self.execution.model)?;
        self.test_outputs(&Execution { model: &repaired_model, ..self.execution }.compute_outputs().ok()?)
    }

    fn test_outputs(&self, outputs: &[Value]) -> Option<BTreeSet<usize>> {
        self.data_set.compare_outputs(outputs).is_aligned().then(|| self.data_set.find_failing_rows(outputs))
    }

    /// Returns the rows that an experiment repaired, unless there are none or `remaining_failures` has a new row.
    pub fn find_repaired_rows(&self, remaining_failures: &BTreeSet<usize>) -> Option<Vec<usize>> {
        if !remaining_failures.is_subset(&self.failing_rows) || *remaining_failures == self.failing_rows {
            return None;
        }
        Some(self.failing_rows.difference(remaining_failures).copied().collect())
    }
}
