//! Rules that search for the cause of a failure on which the backends agree.

mod functions;
mod layout;
mod operators;
mod regression;
mod splits;
mod tokens;

use super::cause::Cause;
use super::context::DiagnosisContext;
use super::finding::MAX_LISTED_ROWS;

/// Applies all rules. Causes that explain more than half of the failing rows come first.
pub(super) fn find_causes(context: &DiagnosisContext<'_>) -> Vec<Cause> {
    let mut causes = operators::find_causes(context);
    causes.extend(tokens::find_causes(context));
    causes.extend(splits::find_causes(context));

    // Rules that only relate an output to its expected values are less specific than those that name a node.
    let is_explained = |row: &usize| causes.iter().any(|cause| cause.finding.rows.contains(row));
    if causes.is_empty() || !context.failing_rows.iter().take(MAX_LISTED_ROWS).all(is_explained) {
        for output in context.data_set.pair_with_expected(context.outputs) {
            if !context.data_set.is_passing_output(output) {
                causes.extend(layout::find_cause(context, output).or_else(|| functions::find_cause(context, output)));
            }
        }
    }

    for cause in &mut causes {
        cause.finding.set_failing_row_count(context.failing_rows.len());
    }
    causes.sort_by_key(|cause| !cause.finding.is_cause());
    causes
}
