//! Limits an error by the standard deviation of its column, so that a constant cannot pass for a target
//! such as 48.85 ± 0.003.

use veronnx_onnx_ir::{ElementType, bf16, f16};

use super::align::TensorPair;
use super::layout::{MIN_ROWS_FOR_COLUMN_STATISTICS, RowLayout};

/// The error limit in standard deviations, per unit of tolerance. The default tolerance allows 0.1 deviations.
const DEVIATIONS_PER_TOLERANCE: f64 = 1000.0;
/// A difference of up to this many machine epsilons of a value is attributed to rounding.
const ROUNDING_EPSILONS: f64 = 32.0;

/// Holds the standard deviations of the expected values: one per column, or one in total if there are few rows.
pub(super) struct SpreadLimits {
    layout: RowLayout,
    deviations: Vec<f64>,
    relative_resolution: f64,
    tolerance: f64,
}

impl SpreadLimits {
    pub fn new(pair: &TensorPair, expected: &[f64], layout: RowLayout, tolerance: f64) -> Self {
        let has_column_statistics = layout.row_count >= MIN_ROWS_FOR_COLUMN_STATISTICS;
        let layout = if has_column_statistics { layout } else { RowLayout::new(&[expected.len()], 0) };
        let deviations = (0..layout.column_count)
            .map(|column| compute_deviation((0..layout.row_count).map(|row| expected[layout.index(row, column)])));
        let epsilon = get_epsilon(pair.expected.element_type()).max(get_epsilon(pair.actual.element_type()));
        Self { layout, deviations: deviations.collect(), relative_resolution: ROUNDING_EPSILONS * epsilon, tolerance }
    }

    /// Returns the standard deviation of the element's column, if `absolute_error` exceeds the limit for that column.
    pub fn find_exceeded_deviation(&self, index: usize, expected: f64, absolute_error: f64) -> Option<f64> {
        let deviation = self.deviations[self.layout.column(index)];
        let resolution = self.relative_resolution * expected.abs();
        let limit = resolution.max(DEVIATIONS_PER_TOLERANCE * self.tolerance * deviation);
        (deviation > resolution && absolute_error > limit).then_some(deviation)
    }
}

/// Returns the standard deviation of the finite `values`, or NaN if there are none.
fn compute_deviation(values: impl Iterator<Item = f64> + Clone) -> f64 {
    let finite_values = values.filter(|value| value.is_finite());
    // Centering on one of the values keeps the deviation of a constant column exactly 0.
    let origin = finite_values.clone().next().unwrap_or(0.0);
    let offsets = finite_values.map(|value| value - origin);
    let count = offsets.clone().count() as f64;
    let mean = offsets.clone().sum::<f64>() / count;
    (offsets.map(|offset| (offset - mean).powi(2)).sum::<f64>() / count).sqrt()
}

/// Returns 1 for types narrower than 16 bits, whose resolution is too coarse for the limit to matter.
fn get_epsilon(element_type: ElementType) -> f64 {
    match element_type {
        ElementType::F64 => f64::EPSILON,
        ElementType::F32 => f32::EPSILON.into(),
        ElementType::F16 => f16::EPSILON.into(),
        ElementType::Bf16 => bf16::EPSILON.into(),
        _ => 1.0,
    }
}
