//! Summary lines that the terminal and HTML reports share.

use veronnx_validate::grouping::group_by_key;
use veronnx_validate::text::format_count;
use veronnx_validate::{Report, ValidationResult};

/// Formats the number of `results` with each status, as in `3 pass, 1 differs`.
pub(super) fn format_status_counts(results: &[&ValidationResult]) -> String {
    let mut groups = group_by_key(results, |result| result.status);
    groups.sort_by_key(|group| group[0].status);
    let counts: Vec<_> = groups.iter().map(|group| format!("{} {}", group.len(), group[0].status)).collect();
    counts.join(", ")
}

/// Formats one line for each distinct pass criterion in `report`.
pub(super) fn format_criteria(report: &Report) -> Vec<String> {
    let criteria = report.results.iter().filter_map(|result| result.pass_criterion);
    let groups = group_by_key(criteria, ToString::to_string);
    groups.iter().map(|group| format!("Rule for {}: {}", format_count(group.len(), "result"), group[0])).collect()
}
