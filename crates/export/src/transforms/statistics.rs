//! Statistics that transforms compute from training data.

use crate::{Column, Error, Result};

/// Calls `summarize` with the values of each feature of `column`, without NaN. There is always at least one value.
pub(super) fn summarize_features<T>(column: &Column, summarize: impl Fn(&mut [f64]) -> T) -> Result<Vec<T>> {
    column.column_type().precision()?;
    let numbers = column.numbers::<f64>()?;
    let summarize_feature = |feature: usize| {
        let values = numbers.iter().skip(feature).step_by(column.width());
        let mut present: Vec<_> = values.copied().filter(|value| !value.is_nan()).collect();
        if present.is_empty() || present.iter().any(|value| value.is_infinite()) {
            let problem = if present.is_empty() { "no value" } else { "an infinite value" };
            return Err(Error::input(format_args!("feature {feature} of the column has {problem} to fit")));
        }
        Ok(summarize(&mut present))
    };
    (0..column.width()).map(summarize_feature).collect()
}

/// Sums the differences from the first value, so that the mean of equal values is exact.
pub(super) fn mean(values: &[f64]) -> f64 {
    values[0] + values.iter().map(|value| value - values[0]).sum::<f64>() / values.len() as f64
}

/// The population standard deviation.
pub(super) fn standard_deviation(values: &[f64]) -> f64 {
    let mean = mean(values);
    (values.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / values.len() as f64).sqrt()
}

pub(super) fn median(values: &mut [f64]) -> f64 {
    values.sort_unstable_by(f64::total_cmp);
    values[(values.len() - 1) / 2].midpoint(values[values.len() / 2])
}

/// The smallest of the most frequent values.
pub(super) fn mode(values: &mut [f64]) -> f64 {
    values.sort_unstable_by(f64::total_cmp);
    values.chunk_by(|a, b| a == b).rev().max_by_key(|run| run.len()).map_or(f64::NAN, |run| run[0])
}

/// The minimum and the maximum.
pub(super) fn range(values: &[f64]) -> (f64, f64) {
    values.iter().fold((f64::INFINITY, f64::NEG_INFINITY), |(min, max), &value| (min.min(value), max.max(value)))
}
