//! The median-adjusted relative difference, and its grades.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

/// [`rel_diff`] ignores this many of the largest errors, unless there are at most [`MAX_SMALL_SAMPLE_SIZE`] elements.
const IGNORED_ERROR_COUNT: usize = 3;
const MAX_SMALL_SAMPLE_SIZE: usize = 5;

/// Computes mlprodict's metric: the fourth largest relative error, or the largest if there are at most five elements.
///
/// An element's error is its absolute difference divided by the larger of its expected magnitude and the
/// median expected magnitude. Equal elements have the error 0, including NaN and infinities. Unequal
/// lengths result in infinity.
///
/// The metric ignores outliers by design, so it only determines the [`Grade`]. The pass criterion
/// determines the status.
pub fn rel_diff(expected: &[f64], actual: &[f64]) -> f64 {
    if expected.len() != actual.len() {
        return f64::INFINITY;
    }
    let expected_values = replace_one_sided_nan(expected, actual);
    let actual_values = replace_one_sided_nan(actual, expected);

    let mut min_magnitude = compute_typical_magnitude(expected_values.iter().copied().filter(|value| !value.is_nan()));
    if !min_magnitude.is_finite() {
        min_magnitude = compute_typical_finite_magnitude(expected_values.iter().copied());
    }
    let pairs = expected_values.into_iter().zip(actual_values);
    select_graded_error(pairs.map(|(expected, actual)| compute_relative_error(expected, actual, min_magnitude)))
}

/// If only `values` contains NaN, the metric's definition replaces NaN with 0 and infinities with finite extremes.
fn replace_one_sided_nan(values: &[f64], other_values: &[f64]) -> Vec<f64> {
    let has_nan = |values: &[f64]| values.iter().any(|value| value.is_nan());
    if !has_nan(values) || has_nan(other_values) {
        return values.to_vec();
    }
    values.iter().map(|value| if value.is_nan() { 0.0 } else { value.clamp(f64::MIN, f64::MAX) }).collect()
}

/// Returns the item of `errors` that [`rel_diff`] reports. NaN sorts as the largest error.
pub(super) fn select_graded_error(errors: impl IntoIterator<Item = f64>) -> f64 {
    let mut errors: Vec<f64> = errors.into_iter().map(f64::abs).collect();
    if errors.is_empty() {
        return 0.0;
    }
    let rank = if errors.len() > MAX_SMALL_SAMPLE_SIZE { IGNORED_ERROR_COUNT } else { 0 };
    let (_, error, _) = errors.select_nth_unstable_by(rank, |left, right| right.total_cmp(left));
    *error
}

/// `min_magnitude` is the lower bound of the denominator.
pub(super) fn compute_relative_error(expected: f64, actual: f64, min_magnitude: f64) -> f64 {
    if are_equal(expected, actual) { 0.0 } else { (actual - expected).abs() / expected.abs().max(min_magnitude) }
}

/// Like `==`, except that NaN equals NaN.
pub(crate) fn are_equal(expected: f64, actual: f64) -> bool {
    expected == actual || (expected.is_nan() && actual.is_nan())
}

/// Applies [`compute_typical_magnitude`] to the finite `values`.
pub(crate) fn compute_typical_finite_magnitude(values: impl Iterator<Item = f64>) -> f64 {
    compute_typical_magnitude(values.filter(|value| value.is_finite()))
}

/// Returns the median magnitude of `values`. If that is 0, returns the largest magnitude, and if that is also 0, 1.
fn compute_typical_magnitude(values: impl Iterator<Item = f64>) -> f64 {
    let mut magnitudes: Vec<f64> = values.map(f64::abs).collect();
    magnitudes.sort_unstable_by(f64::total_cmp);
    let Some(&max_magnitude) = magnitudes.last() else { return 1.0 };
    let median = magnitudes[(magnitudes.len() - 1) / 2].midpoint(magnitudes[magnitudes.len() / 2]);
    [median, max_magnitude].into_iter().find(|&magnitude| magnitude > 0.0).unwrap_or(1.0)
}

/// Returns the larger magnitude of two errors. NaN is larger than any number.
pub(super) fn max_error(left: f64, right: f64) -> f64 {
    std::cmp::max_by(left.abs(), right.abs(), f64::total_cmp)
}

/// The order of magnitude of a [`rel_diff`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Grade {
    /// Below 1e-5.
    #[serde(rename = "OK")]
    Ok,
    /// Below 1e-4.
    #[serde(rename = "e<0.0001")]
    TenThousandth,
    /// Below 1e-3.
    #[serde(rename = "e<0.001")]
    Thousandth,
    /// Below 1e-2.
    #[serde(rename = "e<0.01")]
    Hundredth,
    /// Below 1e-1.
    #[serde(rename = "e<0.1")]
    Tenth,
    /// Any larger value, or NaN.
    #[serde(rename = "ERROR")]
    Error,
}

impl Grade {
    /// Returns the grade of `rel_diff`.
    pub fn from_rel_diff(rel_diff: f64) -> Self {
        let upper_bounds = [
            (1e-5, Self::Ok),
            (1e-4, Self::TenThousandth),
            (1e-3, Self::Thousandth),
            (1e-2, Self::Hundredth),
            (1e-1, Self::Tenth),
        ];
        upper_bounds.into_iter().find(|(bound, _)| rel_diff < *bound).map_or(Self::Error, |(_, grade)| grade)
    }
}

impl Display for Grade {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
