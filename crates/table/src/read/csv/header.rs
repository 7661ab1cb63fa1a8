//! Tells a header from a row of data, where the names that the model requires do not.

use std::ops::RangeInclusive;

use foldhash::HashSet;
use veronnx_onnx_ir::{ElementType, Error, Result};

use super::decimal::is_number;
use super::sample::Record;
use crate::binding::{HeaderMatch, is_index_name};
use crate::spec::{Role, TableSpec};

/// Integers in this range may be years that name columns.
const YEARS: RangeInclusive<i64> = 1900..=2100;
/// With this many rows that have fractions, a first row that has none stands out.
const MIN_CONTRASTING_ROWS: usize = 4;

/// Tests whether `record`, which is above `rows`, is a header. Fails if it could be data too.
pub(super) fn is_header(
    record: &Record<'_>,
    rows: &[Record<'_>],
    name_match: HeaderMatch,
    spec: &TableSpec,
) -> Result<bool> {
    let describe_ambiguity = |reason: &str| {
        let line = record.line;
        Err(Error::input(format_args!(
            "line {line} may be a header or data, since {reason}: pass --header yes or --header no"
        )))
    };
    let fields: Vec<_> = record.fields[..record.filled_width()].iter().map(|field| field.trim()).collect();
    let has_index = fields.len() > 1 && is_index_name(fields[0]);
    let names = &fields[usize::from(has_index)..];
    if are_default_labels(names) {
        if has_index && spec.width() != Some(record.fields.len()) {
            return Ok(true);
        }
        // Expected labels often start with class 0, and the comparison detects a wrong number of rows.
        let is_label =
            spec.role == Role::Output && fields.len() == 1 && rows.iter().all(|row| is_integer(&row.fields[0]));
        return if is_label { Ok(false) } else { describe_ambiguity("pandas numbers columns in this way") };
    }
    if has_numeric_names(record, rows) {
        return describe_ambiguity("its integers are unlike the numbers below them");
    }

    let word_count = names.iter().filter(|name| !is_number(name)).count();
    let has_only_words = word_count > 0 && record.count_numbers() == 0;
    if has_only_words && name_match != HeaderMatch::None {
        return Ok(true);
    }
    let has_text_labels = spec.tensors.iter().any(|tensor| tensor.element == ElementType::String);
    if has_text_labels && !spec.class_labels.is_empty() {
        let is_label = word_count == 1 && spec.class_labels.iter().any(|label| label.trim() == fields[0]);
        return Ok(has_only_words && !is_label);
    }
    if spec.is_all_text() {
        return describe_ambiguity("all columns are text and none has the model's name for it");
    }
    if !has_only_words || word_count > spec.text_column_count() {
        return Ok(has_only_words);
    }
    // These words may all be categories, in a row whose numbers are missing.
    let has_word = |row: &Record<'_>, column: usize| row.fields.get(column).is_some_and(|field| !is_number(field));
    let has_only_numbers_below = |column| has_word(record, column) && !rows.iter().any(|row| has_word(row, column));
    if !rows.is_empty() && (0..fields.len()).any(has_only_numbers_below) {
        return describe_ambiguity("it has text above a column of numbers");
    }
    Ok(false)
}

fn is_integer(field: &str) -> bool {
    field.trim().parse::<i64>().is_ok()
}

/// Whether `names` are 0, 1, 2 and so on: in this order, or in any if there are too many for a coincidence.
fn are_default_labels(names: &[&str]) -> bool {
    let Some(mut numbers) = names.iter().map(|name| name.parse().ok()).collect::<Option<Vec<usize>>>() else {
        return false;
    };
    if numbers.len() > 3 {
        numbers.sort_unstable();
    }
    !numbers.is_empty() && numbers.into_iter().eq(0..names.len())
}

/// Whether the numbers in `record` look like names, such as years or wavelengths.
fn has_numeric_names(record: &Record<'_>, rows: &[Record<'_>]) -> bool {
    let columns: Vec<_> = (0..record.fields.len()).filter(|&column| is_integer(&record.fields[column])).collect();
    let parse_integers = |record: &Record<'_>| -> Option<HashSet<i64>> {
        columns.iter().map(|&column| record.fields.get(column)?.trim().parse().ok()).collect()
    };
    let integers = parse_integers(record).unwrap_or_default();
    if integers.len() < 2 || integers.len() != record.count_numbers() || rows.is_empty() {
        return false;
    }
    let are_years = |integers: &HashSet<i64>| integers.iter().all(|integer| YEARS.contains(integer));
    let mut integer_rows = rows.iter().filter_map(parse_integers);
    if are_years(&integers) {
        return !integer_rows.any(|row| are_years(&row));
    }
    let has_fractions =
        |&column: &usize| rows.iter().any(|row| row.fields.get(column).is_some_and(|field| field.contains(['.', ','])));
    let fraction_count = columns.iter().filter(|column| has_fractions(column)).count();
    let min_fraction_count = if rows.len() >= MIN_CONTRASTING_ROWS { 1 } else { columns.len() };
    fraction_count >= min_fraction_count && integer_rows.next().is_none()
}
