//! Formatting helpers for messages.

pub use veronnx_table::text::{escape_control_characters, escape_formula, format_count, format_list};

/// Formats `number` with at most five significant digits.
pub fn format_significant(number: f64) -> String {
    let rounded: f64 = format!("{number:.4e}").parse().unwrap_or(number);
    if rounded == 0.0 || (1e-4..1e9).contains(&rounded.abs()) { rounded.to_string() } else { format!("{rounded:e}") }
}

/// Formats an error `magnitude` in scientific notation with two significant digits.
pub fn format_difference(magnitude: f64) -> String {
    if magnitude == 0.0 { "0".to_owned() } else { format!("{magnitude:.1e}") }
}
