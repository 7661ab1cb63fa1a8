//! Reads the names and the category lists of the training columns.

use std::ops::Range;

use veronnx_onnx_ir::{Error, Result};

use super::Version;
use super::document::Field;
use crate::inputs::{Column, ColumnKind};
use crate::options::{Categories, Options};

/// The versions that count characters instead of bytes when they store a pandas category list. From its first
/// non-ASCII character on, the list is then split at the wrong offsets and truncated.
const VERSIONS_WITH_ASCII_CATEGORIES: Range<Version> = (3, 1)..(3, 4);

/// The magnitude up to which float64 represents every integer.
const MAX_EXACT_INTEGER: f64 = (1u64 << f64::MANTISSA_DIGITS) as f64;

/// Returns no columns if the file has neither names nor `category_lists`, which version 3.1 introduced.
pub(super) fn read_columns(
    learner: &Field<'_>,
    category_lists: Option<Field<'_>>,
    column_count: usize,
    version: Version,
    options: &Options,
) -> Result<Vec<Column>> {
    let mut columns = Vec::new();
    for name in list_column_entries(learner.find_member("feature_names"), column_count)? {
        columns.push(Column { name: Some(name.read_string()?.to_owned()), kind: ColumnKind::Number });
    }

    for (index, list) in list_column_entries(category_lists, column_count)?.iter().enumerate() {
        if options.category_codes || options.categories.contains_key(&index) {
            continue;
        }
        if let Some(categories) = read_categories(list, version)? {
            columns.resize_with(column_count, Column::default);
            columns[index].kind = ColumnKind::Categorical(categories);
        }
    }
    Ok(columns)
}

/// Returns the elements of an optional `array`, which is empty or has one element per column.
fn list_column_entries(array: Option<Field<'_>>, column_count: usize) -> Result<Vec<Field<'_>>> {
    let Some(array) = array else { return Ok(Vec::new()) };
    let entries = array.list_elements()?;
    if !entries.is_empty() {
        array.check_length(column_count, entries.len())?;
    }
    Ok(entries)
}

/// Returns `None` for the empty `list` of a numeric column.
fn read_categories(list: &Field<'_>, version: Version) -> Result<Option<Categories>> {
    let values = list.get_member("values")?;
    let Some(offsets) = list.find_member("offsets") else {
        let numbers: Vec<f64> = values.read_numbers()?;
        if let Some(number) = numbers.iter().find(|number| number.abs() >= MAX_EXACT_INTEGER) {
            let error = Error::unsupported(format_args!("the category {number} is too large for a float64 input"));
            return Err(values.add_path(error));
        }
        return Ok((!numbers.is_empty()).then_some(Categories::Numbers(numbers)));
    };

    // Some versions store signed bytes.
    let bytes: Vec<u8> = values.read_numbers::<i64>()?.into_iter().map(|byte| byte as u8).collect();
    if !bytes.is_ascii() && VERSIONS_WITH_ASCII_CATEGORIES.contains(&version) {
        return Err(list.add_path(Error::unsupported(format_args!(
            "XGBoost {}.{} corrupts categories with non-ASCII characters when it stores them: \
             convert the model in Python, with rows that have the categories of the training table",
            version.0, version.1
        ))));
    }
    let strings = split_strings(&bytes, &offsets)?;
    Ok((!strings.is_empty()).then_some(Categories::Strings(strings)))
}

/// Splits `bytes` into the strings between consecutive `offsets`.
fn split_strings(bytes: &[u8], offsets: &Field<'_>) -> Result<Vec<String>> {
    let read_string = |(index, bounds): (usize, &[i64])| {
        let slice = bytes.get(bounds[0] as usize..bounds[1] as usize);
        let text = slice.and_then(|slice| str::from_utf8(slice).ok()).map(str::to_owned);
        text.ok_or_else(|| offsets.create_error(format_args!("category {index} is not a UTF-8 string within 'values'")))
    };
    offsets.read_numbers()?.windows(2).enumerate().map(read_string).collect()
}
