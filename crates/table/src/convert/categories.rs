//! Maps the values of a column to the categories that the model knows, and counts the others.

use std::collections::BTreeMap;

use veronnx_onnx_ir::Text;

use super::numbers::Number;
use super::strings::visit_texts;
use super::{ColumnError, ColumnResult, TableColumn, Target};
use crate::field::{MAX_EXACT_INTEGER, is_na_spelling};
use crate::spec::{CategoryCodes, CategoryEncoding, CategoryKey, ColumnSpec, Role};
use crate::text::{format_count, quote_text, unescape_formula};

/// The unknown categories among some values of one column.
#[derive(Clone, Debug, Default)]
pub(crate) struct UnknownCounter {
    count: usize,
    /// A description of the first of them.
    example: String,
}

impl UnknownCounter {
    /// Counts `text`, which is not among the `known` categories.
    fn record<'a>(&mut self, text: Option<&str>, known: impl IntoIterator<Item = &'a Text>) {
        self.count += 1;
        if self.count > 1 {
            return;
        }
        let Some(text) = text else {
            self.example = "a missing value".to_owned();
            return;
        };
        let trimmed = text.trim();
        let is_similar = |category: &&Text| category.trim().eq_ignore_ascii_case(trimmed);
        // This runs once per block of rows, so a large vocabulary is searched only in part.
        self.example = match known.into_iter().take(1000).filter(is_similar).min() {
            Some(similar) => format!("{} (the model knows {})", quote_text(text), quote_text(similar)),
            None => quote_text(text),
        };
    }
}

/// The number of unknown categories in each column.
#[derive(Debug, Default)]
pub(crate) struct UnknownCategories(BTreeMap<String, UnknownCounter>);

impl UnknownCategories {
    pub(super) fn add(&mut self, format_label: impl FnOnce() -> String, counter: UnknownCounter) {
        if counter.count > 0 {
            self.0.entry(format_label()).and_modify(|total| total.count += counter.count).or_insert(counter);
        }
    }

    /// Adds the counts of `later` rows.
    pub fn merge(&mut self, later: Self) {
        later.0.into_iter().for_each(|(label, counter)| self.add(|| label, counter));
    }

    /// Returns one note per column, for a table of `row_count` rows.
    pub fn format_notes(&self, row_count: usize) -> impl Iterator<Item = String> {
        let rows = format_count(row_count, "row");
        self.0.iter().map(move |(label, UnknownCounter { count, example })| match count {
            1 => format!("column {label}: 1 unknown category in {rows}: {example}"),
            _ => format!("column {label}: {count} unknown categories in {rows}, such as {example}"),
        })
    }
}

/// pandas parses these spellings as booleans, which a converter then spells as Python does.
fn respell_boolean(text: &str) -> Option<&'static str> {
    match text {
        "true" | "TRUE" => Some("True"),
        "false" | "FALSE" => Some("False"),
        _ => None,
    }
}

impl ColumnSpec {
    /// Returns the category of a string input that `text` stands for, if there is one.
    fn find_category(&self, text: Option<&str>, is_delimited_text: bool) -> Option<&Text> {
        let find_known = |text: &str| self.vocabulary.as_ref()?.texts.get(text);
        let Some(text) = text else { return self.missing_category.as_ref() };
        let can_spell_null = is_delimited_text || !self.distinguishes_nulls;
        find_known(text)
            .or_else(|| self.missing_category.as_ref().filter(|_| can_spell_null && is_na_spelling(text)))
            .or_else(|| find_known(respell_boolean(text)?))
    }

    /// Whether the CSV field `text` is a category or a missing value that the model knows.
    pub(crate) fn knows_category(&self, text: &str) -> bool {
        match &self.encoding {
            CategoryEncoding::Codes(codes) => find_code(codes, text).is_some(),
            _ => self.find_category(Some(text), true).is_some(),
        }
    }
}

pub(super) fn convert_to_texts(
    column: &TableColumn,
    target: &Target<'_>,
    unknown: &mut UnknownCounter,
) -> ColumnResult<Vec<Text>> {
    let mut texts = Vec::with_capacity(column.array.len());
    visit_texts(column, &mut |text| {
        let spec = target.column(texts.len());
        let category = spec.find_category(text, column.is_delimited_text);
        if let Some(vocabulary) = &spec.vocabulary {
            // The schema may represent a missing value by a text that no encoder knows.
            let is_missing = category == spec.missing_category.as_ref();
            let is_known = category.is_some_and(|category| !is_missing || vocabulary.texts.contains(category));
            if !is_known && vocabulary.lists_texts() {
                unknown.record(text, &vocabulary.texts);
            }
        }
        let text = text.unwrap_or_default();
        texts.push(match category {
            Some(category) => category.clone(),
            None if target.role == Role::Output => unescape_formula(text).into(),
            None => text.into(),
        });
        Ok(())
    })?;
    Ok(texts)
}

fn find_code(codes: &CategoryCodes, text: &str) -> Option<usize> {
    let find_number = || codes.numbers.get(&CategoryKey::parse_number(text)?);
    let code = codes.texts.get(text).or_else(find_number).or_else(|| codes.texts.get(respell_boolean(text)?));
    code.copied()
}

/// Returns the code of each value. An unknown category is a missing value, as in LightGBM.
pub(super) fn convert_to_codes<T: Number>(
    column: &TableColumn,
    codes: &CategoryCodes,
    unknown: &mut UnknownCounter,
) -> ColumnResult<Vec<T>> {
    let mut numbers = Vec::with_capacity(column.array.len());
    visit_texts(column, &mut |text| {
        let code = text.and_then(|text| find_code(codes, text));
        if code.is_none() && !text.is_none_or(is_na_spelling) {
            unknown.record(text, codes.texts.keys());
        }
        let number = T::from_float(code.map_or(f64::NAN, |code| code as f64));
        let describe_value = || text.map_or_else(|| "a missing value".to_owned(), quote_text);
        numbers.push(number.ok_or_else(|| format!("{} has no category code of type {}", describe_value(), T::TYPE))?);
        Ok(())
    })?;
    Ok(numbers)
}

/// Fails if the model does not state whether it was trained on the codes or the values of a categorical column.
pub(super) fn check_encoding_is_known(column: &ColumnSpec) -> ColumnResult<()> {
    if !matches!(column.encoding, CategoryEncoding::Unknown) {
        return Ok(());
    }
    Err(ColumnError::in_column(
        "a categorical column for a numeric input is ambiguous, since the model has no input schema. If the model was \
         trained on its codes, as LightGBM and XGBoost are, use the model that veronnx.verify returns, or pass \
         column.cat.codes of the training categories with NaN for -1. If it was trained on its values, pass \
         column.astype(float)",
    ))
}

pub(super) fn count_unknown_numbers<T: Number>(numbers: &[T], target: &Target<'_>, unknown: &mut UnknownCounter) {
    for offset in 0..target.width {
        let vocabulary = target.column(offset).vocabulary.as_ref();
        let Some(vocabulary) = vocabulary.filter(|vocabulary| !vocabulary.numbers.is_empty()) else { continue };
        for number in numbers.iter().skip(offset).step_by(target.width) {
            let value = number.to_float();
            let key = if T::TYPE.is_float() || value.abs() < MAX_EXACT_INTEGER {
                Some(CategoryKey::from_float(value))
            } else {
                CategoryKey::parse_number(&number.to_string())
            };
            if !key.is_some_and(|key| vocabulary.numbers.contains(&key)) {
                let text = (unknown.count == 0 && !value.is_nan()).then(|| number.to_string());
                unknown.record(text.as_deref(), []);
            }
        }
    }
}
