//! Counts passing scenarios by operator type and backend.

use std::collections::BTreeMap;

use serde::Serialize;
use veronnx_validate::grouping::group_by_key;
use veronnx_validate::{Report, ValidationResult};

/// Counts of the scenarios that contain one operator type, on one backend.
#[derive(Clone, Copy, Default, Serialize)]
pub(super) struct OperatorCounts {
    pub scenario_count: usize,
    /// The scenarios that pass both with and without optimisation.
    pub pass_count: usize,
    /// The scenarios that pass with every node on the device, or `None` if the backend has no device.
    pub device_pass_count: Option<usize>,
    /// The failing scenarios whose diagnosis names a node of this operator type as the cause.
    pub fault_count: usize,
}

/// Maps each operator type to its counts on each backend of [`Report::group_by_backend`].
pub(super) fn count_by_operator(report: &Report) -> BTreeMap<&str, Vec<OperatorCounts>> {
    let results_by_backend = report.group_by_backend();
    let backend_count = results_by_backend.len();
    let mut counts_by_operator = BTreeMap::new();
    for (backend_index, backend_results) in results_by_backend.into_iter().enumerate() {
        for results in group_by_key(backend_results, |result| &result.scenario) {
            let Some(statistics) = results.iter().find_map(|result| result.statistics.as_ref()) else { continue };
            for op_type in statistics.operators.keys() {
                let counts_by_backend = counts_by_operator
                    .entry(op_type.as_str())
                    .or_insert_with(|| vec![OperatorCounts::default(); backend_count]);
                counts_by_backend[backend_index].add_scenario(op_type, &results);
            }
        }
    }
    counts_by_operator
}

impl OperatorCounts {
    /// `results` are those of one scenario on one backend.
    fn add_scenario(&mut self, op_type: &str, results: &[&ValidationResult]) {
        let has_passed = results.iter().all(|result| result.status.is_success());
        self.scenario_count += 1;
        self.pass_count += usize::from(has_passed);

        if let Some(placements) = results.iter().find_map(|result| result.placements.as_ref()) {
            *self.device_pass_count.get_or_insert(0) += usize::from(has_passed && placements.fallbacks.is_empty());
        }

        let findings = results.iter().flat_map(|result| &result.diagnosis).flat_map(|diagnosis| &diagnosis.findings);
        let mut faulty_nodes = findings.filter(|finding| finding.is_cause()).flat_map(|finding| &finding.node);
        self.fault_count += usize::from(faulty_nodes.any(|node| node.op_type == op_type));
    }
}
