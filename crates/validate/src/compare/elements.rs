//! Compares the elements of two tensors.

use veronnx_onnx_ir::{ElementType, bf16, f16};

use super::align::TensorPair;
use super::layout::{MIN_ROWS_FOR_COLUMN_STATISTICS, RowLayout};
use super::metric::{
    are_equal, compute_relative_error, compute_typical_finite_magnitude, max_error, rel_diff, select_graded_error,
};
use super::spread::SpreadLimits;
use crate::criterion::{ElementCriterion, PassCriterion};

/// From about 2^53, distinct integers may convert to the same `f64`.
const MIN_INEXACT_INTEGER: f64 = 9e15;

/// The largest errors among a set of elements.
#[derive(Default)]
pub(super) struct ErrorMetrics {
    pub rel_diff: f64,
    pub max_rel_diff: f64,
    pub max_abs_diff: f64,
    /// Measured only if the criterion has a cosine tolerance.
    pub max_cosine_distance: Option<f64>,
}

impl ErrorMetrics {
    /// Keeps the larger value of each metric.
    pub fn merge(&mut self, other: &Self) {
        self.rel_diff = max_error(self.rel_diff, other.rel_diff);
        self.max_rel_diff = max_error(self.max_rel_diff, other.max_rel_diff);
        self.max_abs_diff = max_error(self.max_abs_diff, other.max_abs_diff);
        self.max_cosine_distance =
            self.max_cosine_distance.into_iter().chain(other.max_cosine_distance).reduce(max_error);
    }

    /// Leaves the cosine distance unchanged.
    pub fn set_infinite_errors(&mut self) {
        self.rel_diff = f64::INFINITY;
        self.max_rel_diff = f64::INFINITY;
        self.max_abs_diff = f64::INFINITY;
    }
}

/// An element that does not satisfy the pass criterion.
#[derive(Clone, Copy)]
pub(super) struct ElementFailure {
    /// The row-major index.
    pub index: usize,
    /// The median-adjusted error.
    pub error: f64,
    /// The standard deviation of the column, if the element fails only relative to that deviation.
    pub column_deviation: Option<f64>,
}

/// Returns the first of `failures` with the largest error.
pub(super) fn find_worst_failure(failures: &[ElementFailure]) -> Option<ElementFailure> {
    failures.iter().copied().reduce(|worst, failure| if failure.error > worst.error { failure } else { worst })
}

/// Returns the error metrics of `pair`, and the elements that do not satisfy `criterion`.
pub(super) fn compare_elements(
    pair: &TensorPair,
    layout: RowLayout,
    criterion: PassCriterion,
) -> (ErrorMetrics, Vec<ElementFailure>) {
    let (Ok(expected_values), Ok(actual_values)) = (pair.expected.to_numbers::<f64>(), pair.actual.to_numbers::<f64>())
    else {
        return compare_strings(pair);
    };
    let is_expected_float = pair.expected.element_type().is_float();
    let is_actual_float = pair.actual.element_type().is_float();
    let are_floats = is_expected_float && is_actual_float;
    let are_integers = !is_expected_float && !is_actual_float;
    let min_magnitudes = compute_min_magnitudes(pair, &expected_values);
    let spread_limits = match criterion.element_criterion {
        ElementCriterion::Relative { tolerance } if are_floats => {
            Some(SpreadLimits::new(pair, &expected_values, layout, tolerance))
        }
        _ => None,
    };

    let mut metrics = ErrorMetrics { rel_diff: rel_diff(&expected_values, &actual_values), ..ErrorMetrics::default() };
    let mut failures = Vec::new();
    let elements = expected_values.iter().zip(&*actual_values).zip(min_magnitudes.iter().cycle());
    for (index, ((&expected, &actual), &min_magnitude)) in elements.enumerate() {
        let may_be_rounded = are_integers && expected.abs() >= MIN_INEXACT_INTEGER;
        if are_equal(expected, actual) && (!may_be_rounded || has_equal_text(pair, index)) {
            continue;
        }
        let are_finite = expected.is_finite() && actual.is_finite();
        let error = if are_finite { compute_relative_error(expected, actual, min_magnitude) } else { f64::INFINITY };
        let absolute_error = if are_finite { (actual - expected).abs() } else { f64::INFINITY };
        metrics.max_rel_diff = max_error(metrics.max_rel_diff, error);
        metrics.max_abs_diff = max_error(metrics.max_abs_diff, absolute_error);

        let has_tolerance = are_floats && are_finite;
        if has_tolerance && criterion.absolute_tolerance.is_some_and(|tolerance| absolute_error <= tolerance) {
            continue;
        }
        if !(has_tolerance && criterion.element_criterion.is_satisfied(expected, actual, error)) {
            failures.push(ElementFailure { index, error, column_deviation: None });
        } else if let Some(spread_limits) = &spread_limits
            && let Some(deviation) = spread_limits.find_exceeded_deviation(index, expected, absolute_error)
        {
            failures.push(ElementFailure { index, error, column_deviation: Some(deviation) });
        }
    }

    // The cosine similarity of two scalars only compares their signs.
    if let Some(tolerance) = criterion.cosine_tolerance
        && are_floats
        && layout.column_count > 1
    {
        let distances = compute_cosine_distances(&expected_values, &actual_values, layout);
        failures.retain(|failure| distances[layout.row(failure.index)] > tolerance);
        metrics.max_cosine_distance = distances.into_iter().reduce(max_error);
    }
    (metrics, failures)
}

fn has_equal_text(pair: &TensorPair, index: usize) -> bool {
    pair.expected.format_element(index) == pair.actual.format_element(index)
}

/// Returns one minus the cosine similarity of each row. It is infinite for unequal rows whose similarity is undefined.
fn compute_cosine_distances(expected: &[f64], actual: &[f64], layout: RowLayout) -> Vec<f64> {
    let compute_distance = |row: usize| {
        let indices = || (0..layout.column_count).map(move |column| layout.index(row, column));
        if indices().all(|index| are_equal(expected[index], actual[index])) {
            return 0.0;
        }
        let dot = |left: &[f64], right: &[f64]| indices().map(|index| left[index] * right[index]).sum::<f64>();
        let similarity = dot(expected, actual) / (dot(expected, expected).sqrt() * dot(actual, actual).sqrt());
        if similarity.is_finite() { (1.0 - similarity).max(0.0) } else { f64::INFINITY }
    };
    (0..layout.row_count).map(compute_distance).collect()
}

/// The error of an unequal string is 1.
fn compare_strings(pair: &TensorPair) -> (ErrorMetrics, Vec<ElementFailure>) {
    let mut errors = vec![0.0; pair.expected.len()];
    let mut failures = Vec::new();
    for (index, error) in errors.iter_mut().enumerate() {
        if !has_equal_text(pair, index) {
            *error = 1.0;
            failures.push(ElementFailure { index, error: *error, column_deviation: None });
        }
    }
    let largest_error = if failures.is_empty() { 0.0 } else { 1.0 };
    let metrics = ErrorMetrics {
        rel_diff: select_graded_error(errors),
        max_rel_diff: largest_error,
        max_abs_diff: largest_error,
        max_cosine_distance: None,
    };
    (metrics, failures)
}

/// Returns the lower bound of the denominator of a relative error: one per column, or one for the whole tensor.
fn compute_min_magnitudes(pair: &TensorPair, expected: &[f64]) -> Vec<f64> {
    let column_count = match *pair.expected.shape() {
        [row_count, column_count] if row_count >= MIN_ROWS_FOR_COLUMN_STATISTICS => column_count,
        _ => 1,
    };
    let smallest_normal = match pair.actual.element_type() {
        ElementType::F16 => f16::MIN_POSITIVE.into(),
        ElementType::Bf16 => bf16::MIN_POSITIVE.into(),
        ElementType::F32 => f32::MIN_POSITIVE.into(),
        _ => f64::MIN_POSITIVE,
    };
    let compute_min_magnitude = |column| {
        let column_values = expected.iter().copied().skip(column).step_by(column_count);
        compute_typical_finite_magnitude(column_values).max(smallest_normal)
    };
    (0..column_count).map(compute_min_magnitude).collect()
}
