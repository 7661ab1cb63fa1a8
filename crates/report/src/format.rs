//! Formats single values.

use serde_json::Value as Json;
use veronnx_validate::Speedup;
use veronnx_validate::text::format_count;

/// Formats `seconds` with three significant digits and a unit.
pub fn format_duration(seconds: f64) -> String {
    format_with_unit(seconds, &[(1.0, " s"), (1e-3, " ms"), (1e-6, " µs")], (1e-9, " ns"))
}

/// Formats `rate` with three significant digits and an SI prefix.
pub(crate) fn format_rate(rate: f64) -> String {
    format_with_unit(rate, &[(1e9, " G"), (1e6, " M"), (1e3, " k")], (1.0, ""))
}

/// Uses the first of `units` in which `value` rounds to at least 1. A unit is a scale and a suffix.
fn format_with_unit(value: f64, units: &[(f64, &str)], smallest_unit: (f64, &str)) -> String {
    let (scale, suffix) = units.iter().copied().find(|(scale, _)| value >= 0.9995 * scale).unwrap_or(smallest_unit);
    format!("{}{suffix}", format_three_digits(value / scale))
}

/// Formats a positive `number` with three significant digits, or with all digits of a longer integer part.
pub(crate) fn format_three_digits(number: f64) -> String {
    let decimal_count = [99.95, 9.995, 0.9995, 0.099_95, 0.009_995].iter().filter(|&&bound| number < bound).count();
    format!("{number:.decimal_count$}")
}

/// Formats the median of `speedup` and its bounds, as in `2.10x (1.90 to 2.30)`.
pub(crate) fn format_speedup(speedup: &Speedup) -> String {
    let [median, lower_bound, upper_bound] =
        [speedup.median, speedup.lower_bound, speedup.upper_bound].map(format_three_digits);
    format!("{median}x ({lower_bound} to {upper_bound})")
}

/// Formats a sentence that states from which batch size the GPU backend is faster than the CPU backend.
pub(crate) fn format_crossover(gpu_name: &str, cpu_name: &str, crossover_batch_size: Option<usize>) -> String {
    match crossover_batch_size {
        Some(batch_size) => format!("{gpu_name} overtakes {cpu_name} at {}.", format_count(batch_size, "row")),
        None => format!("{gpu_name} does not overtake {cpu_name} at these sizes."),
    }
}

/// Formats `value`, or returns an empty string for `None`.
pub(crate) fn format_optional(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

/// Returns a JSON string without its quotes, and any other `value` as JSON.
pub(crate) fn format_unquoted(value: &Json) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn duration_has_three_significant_digits() {
        let actual = [2.0, 0.012_34, 0.000_999_9, 1.234e-4, 5e-8].map(format_duration);
        assert_eq!(actual, ["2.00 s", "12.3 ms", "1.00 ms", "123 µs", "50.0 ns"]);
    }
}
