//! Compares actual outputs with expected outputs.

mod align;
pub(crate) mod any_float;
mod difference;
mod elements;
mod layout;
mod metric;
mod output;
mod spread;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display};

pub use difference::{Difference, FailingElements};
pub use metric::{Grade, rel_diff};
pub use output::OutputPair;
use serde::{Deserialize, Serialize};
use veronnx_onnx_ir::Value;

use self::align::align_values;
pub(crate) use self::align::to_matrix;
use self::elements::{ErrorMetrics, compare_elements, find_worst_failure};
pub(crate) use self::layout::find_batch_axes;
pub(crate) use self::metric::{are_equal, compute_typical_finite_magnitude};
pub use crate::criterion::{ElementCriterion, PassCriterion};
use crate::grouping::group_by_key;

/// The cosine distance of opposite vectors.
const MAX_COSINE_DISTANCE: f64 = 2.0;
/// The number of differences that the `Display` form of a comparison lists.
const MAX_DISPLAYED_DIFFERENCES: usize = 3;

/// The differences between actual and expected outputs. The errors are infinite if types, shapes or keys do not match.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Comparison {
    /// Whether the outputs satisfy the pass criterion.
    pub passed: bool,
    /// The grade of `rel_diff`.
    pub grade: Grade,
    /// The largest [`rel_diff`] of an output.
    #[serde(with = "any_float")]
    pub rel_diff: f64,
    /// The largest median-adjusted error of an element.
    #[serde(with = "any_float")]
    pub max_rel_diff: f64,
    /// The largest absolute error of an element.
    #[serde(with = "any_float")]
    pub max_abs_diff: f64,
    /// The largest cosine distance of a row, if the criterion has a cosine tolerance. An undefined distance
    /// counts as 2.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_cosine_distance: Option<f64>,
    /// The number of rows in which an element fails.
    #[serde(rename = "differing_rows")]
    pub differing_row_count: usize,
    /// One entry for each failing tensor of an output.
    pub differences: Vec<Difference>,
}

impl Comparison {
    /// Compares each pair of `outputs` under `criterion`.
    pub fn from_outputs<'a>(outputs: impl IntoIterator<Item = OutputPair<'a>>, criterion: PassCriterion) -> Self {
        let mut metrics = ErrorMetrics::default();
        let mut differences = Vec::new();
        // Each entry is the index of a data set and the index of a row in that data set.
        let mut differing_rows = BTreeSet::new();
        let mut has_failure_outside_rows = false;
        for output in outputs {
            let pairs = match align_values(output.expected, output.actual, criterion.element_criterion.is_exact()) {
                Ok(pairs) => pairs,
                Err(mismatch) => {
                    metrics.set_infinite_errors();
                    has_failure_outside_rows = true;
                    differences.push(Difference::from_shape_mismatch(&output, mismatch));
                    continue;
                }
            };
            for pair in &pairs {
                let layout = output.get_row_layout(pair);
                let (pair_metrics, failures) = compare_elements(pair, layout, criterion);
                metrics.merge(&pair_metrics);
                differing_rows
                    .extend(failures.iter().map(|failure| (output.data_set_index, layout.row(failure.index))));
                has_failure_outside_rows |= output.batch_axis.is_none() && !failures.is_empty();
                differences.extend(Difference::from_failures(&output, pair, &failures));
            }
        }
        Self {
            passed: !has_failure_outside_rows && differing_rows.len() <= criterion.allow_outliers,
            grade: Grade::from_rel_diff(metrics.rel_diff),
            rel_diff: metrics.rel_diff,
            max_rel_diff: metrics.max_rel_diff,
            max_abs_diff: metrics.max_abs_diff,
            max_cosine_distance: metrics.max_cosine_distance.map(|distance| distance.min(MAX_COSINE_DISTANCE)),
            differing_row_count: differing_rows.len(),
            differences,
        }
    }

    /// Compares one value called `name` under `criterion`.
    pub fn from_values(name: &str, expected: &Value, actual: &Value, criterion: PassCriterion) -> Self {
        Self::from_outputs([OutputPair::new(name, expected, actual)], criterion)
    }

    /// Returns whether the types, shapes and keys of all outputs match.
    pub(crate) fn is_aligned(&self) -> bool {
        self.differences.iter().all(|difference| difference.elements.is_some())
    }
}

impl Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let descriptions: Vec<_> =
            self.differences.iter().take(MAX_DISPLAYED_DIFFERENCES).map(ToString::to_string).collect();
        f.write_str(&descriptions.join("; "))?;
        let omitted_count = self.differences.len() - descriptions.len();
        if omitted_count > 0 {
            write!(f, "; and {omitted_count} more")?;
        }
        Ok(())
    }
}

/// Maps each row in which an element of `outputs` fails to the row's largest error and its difference.
pub(crate) fn find_failing_rows<'a>(
    outputs: impl IntoIterator<Item = OutputPair<'a>>,
    criterion: PassCriterion,
) -> BTreeMap<usize, (f64, Difference)> {
    let mut worst_by_row = BTreeMap::new();
    for output in outputs {
        let Ok(pairs) = align_values(output.expected, output.actual, criterion.element_criterion.is_exact()) else {
            continue;
        };
        for pair in &pairs {
            let layout = output.get_row_layout(pair);
            let (_, failures) = compare_elements(pair, layout, criterion);
            for row_failures in group_by_key(failures, |failure| layout.row(failure.index)) {
                let row = layout.row(row_failures[0].index);
                if let Some(worst_failure) = find_worst_failure(&row_failures)
                    && worst_by_row.get(&row).is_none_or(|&(error, _)| worst_failure.error > error)
                    && let Some(difference) = Difference::from_failures(&output, pair, &row_failures)
                {
                    worst_by_row.insert(row, (worst_failure.error, difference));
                }
            }
        }
    }
    worst_by_row
}
