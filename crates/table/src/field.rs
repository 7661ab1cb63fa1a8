//! Parses the text of one field as a number or a missing value.

use veronnx_onnx_ir::ElementType;

use crate::text::quote_text;

/// The default `na_values` of `pandas.read_csv`.
const NA_SPELLINGS: [&str; 19] = [
    "", "NA", "N/A", "n/a", "#N/A", "#N/A N/A", "#NA", "<NA>", "null", "NULL", "None", "nan", "NaN", "-nan", "-NaN",
    "1.#IND", "-1.#IND", "1.#QNAN", "-1.#QNAN",
];

/// The largest magnitude below which every integer is a float64.
pub(crate) const MAX_EXACT_INTEGER: f64 = (1u64 << f64::MANTISSA_DIGITS) as f64;

/// Whether pandas reads `text` in a string column as a missing value.
pub(crate) fn is_na_spelling(text: &str) -> bool {
    NA_SPELLINGS.contains(&text)
}

/// Whether `text` is a missing value in a numeric column, where letter case and spaces have no meaning.
pub(crate) fn is_missing_number(text: &str) -> bool {
    let text = text.trim();
    NA_SPELLINGS.iter().any(|spelling| spelling.eq_ignore_ascii_case(text))
}

/// Parses a number with a decimal point, a boolean, or a missing value, which is NaN.
pub(crate) fn parse_float(text: &str) -> Option<f64> {
    let text = text.trim();
    if let Ok(number) = fast_float2::parse(text) {
        Some(number)
    } else if is_missing_number(text) {
        Some(f64::NAN)
    } else if text.eq_ignore_ascii_case("true") {
        Some(1.0)
    } else if text.eq_ignore_ascii_case("false") {
        Some(0.0)
    } else {
        None
    }
}

/// Parses an integer without rounding. pandas writes `3.0` for an integer in a column that has missing values.
pub(crate) fn parse_integer(text: &str) -> Option<i128> {
    let text = text.trim();
    let digits = match text.split_once('.') {
        Some((whole, fraction)) if fraction.bytes().all(|digit| digit == b'0') => whole,
        _ => text,
    };
    digits.parse().ok().or_else(|| {
        let number = parse_float(text)?;
        (number.fract() == 0.0 && number.abs() < MAX_EXACT_INTEGER).then_some(number as i128)
    })
}

/// Returns the message for a `text` that is not a number of type `element`.
pub(crate) fn format_invalid_number(text: &str, element: ElementType) -> String {
    if element.is_float() {
        format!("{} is not a number", quote_text(text))
    } else if is_missing_number(text) {
        format!("the value is missing, which type {element} cannot represent")
    } else {
        format!("{} is not a value of type {element}", quote_text(text))
    }
}
