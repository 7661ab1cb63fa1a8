//! Finds the node at which two backends diverge.

use veronnx_onnx_ir::view::GraphView;
use veronnx_onnx_ir::{NodeLabel, Value};
use veronnx_runtime::LoadOptions;

use super::context::FailingDataSet;
use super::finding::{Finding, FindingKind};
use super::outcome::{Diagnosis, FaultSource};
use crate::compare::Comparison;
use crate::diff::{Diff, IsolatedRun};
use crate::execution::Execution;
use crate::text::format_difference;

/// A run that returned outputs.
#[derive(Clone, Copy)]
pub(super) struct CompletedRun<'a> {
    pub execution: Execution<'a>,
    pub outputs: &'a [Value],
}

/// The first node whose result differs between two runs.
struct Divergence {
    node: NodeLabel,
    /// Whether the runs agree if the graph is not optimised.
    requires_optimization: bool,
    /// If `node` is correct in isolation, the first earlier node that differs at all, and its relative difference.
    amplified_error: Option<(NodeLabel, f64)>,
}

/// Finds the first node that `under_test` rejects in isolation, on the intermediate values of `reference`.
pub(super) fn find_rejected_node(reference: &Execution<'_>, under_test: &Execution<'_>) -> Option<Finding> {
    let trace = reference.record_trace().ok()?;
    // An isolated run can also fail with another kind of error, if the backend cannot exchange an intermediate value.
    let error_kind = under_test.compute_outputs().err()?.kind();
    let graph = GraphView::new(under_test.model);
    let rejected_node = graph.nodes().iter().find(|node| {
        under_test
            .run_isolated_node(node.proto(), |name| trace.get(name).cloned())
            .is_err_and(|error| error.kind() == error_kind)
    })?;

    let label = rejected_node.label();
    let message = format!("{} rejects {label} even in isolation", under_test.backend.name());
    Some(Finding::new(FindingKind::FaultyNode, [], message).with_node(label))
}

/// Explains why `under_test` differs from `reference`.
///
/// `reference_role` says why the reference is trusted, as a clause that follows "which".
pub(super) fn diagnose_divergence(
    data_set: &FailingDataSet<'_>,
    reference: CompletedRun<'_>,
    under_test: CompletedRun<'_>,
    reference_role: &str,
) -> Diagnosis {
    let tested_name = under_test.execution.backend.name();
    let mut reference_name = reference.execution.backend.name().to_owned();
    if reference_name == tested_name {
        reference_name.push_str(" unoptimised");
    }
    if data_set.outputs_agree(reference.outputs, under_test.outputs) {
        let reason = format!("{tested_name} is within the tolerance of {reference_name}, which {reference_role}");
        return Diagnosis::new(FaultSource::Rounding, reason);
    }

    let create_findings = |kind, node, message| {
        [Finding::new(kind, data_set.find_failing_rows(under_test.outputs), message).with_node(node)]
    };
    let reason = format!("{tested_name} disagrees with {reference_name}, which {reference_role}");
    let runtime_fault = Diagnosis::new(FaultSource::Runtime, reason);
    if let Some((node, comparison)) = find_faulty_node(data_set, reference, &under_test.execution) {
        let message = format!("{node} differs even in isolation, on the same inputs: {comparison}");
        return runtime_fault.with_findings(create_findings(FindingKind::FaultyNode, node, message));
    }

    let Some(divergence) = find_first_divergence(data_set, reference, under_test.execution) else {
        return runtime_fault;
    };
    let node = divergence.node;
    if let Some((source, relative_difference)) = divergence.amplified_error {
        let error = format_difference(relative_difference);
        let message =
            format!("{source} differs by {error}, which is within the tolerance; {node} amplifies that error");
        let reason = format!("the node at which {tested_name} and {reference_name} diverge agrees on the same inputs");
        return Diagnosis::new(FaultSource::Rounding, reason).with_findings(create_findings(
            FindingKind::SensitiveNode,
            node,
            message,
        ));
    }
    let condition = if divergence.requires_optimization { ", and only when the graph is optimised" } else { "" };
    let message = format!("the backends first diverge at {node}{condition}");
    runtime_fault.with_findings(create_findings(FindingKind::FaultyNode, node, message))
}

/// Finds the first node whose isolated error on `under_test` exceeds the tolerance and changes the reference's outputs.
fn find_faulty_node(
    data_set: &FailingDataSet<'_>,
    reference: CompletedRun<'_>,
    under_test: &Execution<'_>,
) -> Option<(NodeLabel, Comparison)> {
    let trace = reference.execution.record_trace().ok()?;
    for node in GraphView::new(under_test.model).nodes() {
        let Ok(node_outputs) = under_test.run_isolated_node(node.proto(), |name| trace.get(name).cloned()) else {
            continue;
        };
        let mut comparisons = node_outputs.iter().filter_map(|(name, value)| {
            Some(Comparison::from_values(name, trace.get(name)?, value, data_set.criterion))
        });
        let Some(comparison) = comparisons.find(|comparison| !comparison.passed) else { continue };

        let model_outputs = data_set.run_with_overrides(&reference.execution, &node_outputs);
        if model_outputs.is_none_or(|outputs| !data_set.outputs_agree(reference.outputs, &outputs)) {
            return Some((node.label(), comparison));
        }
    }
    None
}

fn find_first_divergence(
    data_set: &FailingDataSet<'_>,
    reference: CompletedRun<'_>,
    under_test: Execution<'_>,
) -> Option<Divergence> {
    let unoptimized = Execution { options: LoadOptions { optimize: false }, ..under_test };
    let requires_optimization =
        unoptimized.compute_outputs().is_ok_and(|outputs| data_set.outputs_agree(reference.outputs, &outputs));
    let diverging_execution = if requires_optimization { under_test } else { unoptimized };
    let should_rerun_nodes = !requires_optimization;
    let diff =
        Diff::from_executions(&reference.execution, &diverging_execution, data_set.criterion, should_rerun_nodes)
            .ok()?;

    let step_index = diff.first_divergence?;
    let step = &diff.steps[step_index];
    let node = step.other.as_ref()?.node.clone()?;
    let is_correct_in_isolation = matches!(step.isolated_run, Some(IsolatedRun::Compared(_))) && !step.is_faulty();
    let amplified_error = if is_correct_in_isolation { find_first_inexact_node(&diff, step_index) } else { None };
    Some(Divergence { node, requires_optimization, amplified_error })
}

/// Returns the node of the first of `step_count` steps with a nonzero difference, and its relative difference.
fn find_first_inexact_node(diff: &Diff, step_count: usize) -> Option<(NodeLabel, f64)> {
    let step = diff.steps[..step_count]
        .iter()
        .find(|step| step.comparison.as_ref().is_some_and(|comparison| comparison.max_abs_diff > 0.0))?;
    Some((step.other.as_ref()?.node.clone()?, step.comparison.as_ref()?.max_rel_diff))
}
