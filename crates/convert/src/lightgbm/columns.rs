//! Reads the names and the kinds of the input columns.

use std::collections::HashSet;

use veronnx_onnx_ir::{Error, Result};

use super::category_lists::{
    ColumnProfile, ValueRange, assign_category_lists, convert_categories, parse_category_lists,
};
use super::document::{Document, Field, quote_excerpt};
use super::tree::{Condition, Tree};
use crate::inputs::{Column, ColumnKind};
use crate::options::Options;

/// LightGBM's threshold for a split that separates only the missing values.
const MAX_THRESHOLD: f64 = 1e300;

pub(super) fn parse_columns(
    document: &Document<'_>,
    column_count: usize,
    trees: &[Tree],
    options: &Options,
) -> Result<Vec<Column>> {
    let names = parse_names(document.header.get_field("feature_names")?, column_count)?;
    let has_default_names =
        names.iter().enumerate().all(|(index, name)| name.strip_prefix("Column_").unwrap_or(name) == index.to_string());
    let create_column =
        |name: &&str| Column { name: (!has_default_names).then(|| (*name).to_owned()), kind: ColumnKind::Number };
    let mut columns: Vec<_> = names.iter().map(create_column).collect();

    let profiles = build_profiles(document, &names, trees)?;
    let Some(field) = document.category_lists else { return Ok(columns) };
    let locate_error = |error: Error| field.locate_error(error);
    let lists = parse_category_lists(field.value).map_err(locate_error)?;
    if options.category_codes {
        return Ok(columns);
    }
    for (column_index, list_index) in assign_category_lists(&lists, &profiles).map_err(locate_error)? {
        let categories = convert_categories(&lists[list_index])
            .map_err(|error| locate_error(error.with_context(format_args!("column '{}'", names[column_index]))))?;
        columns[column_index].kind = ColumnKind::Categorical(categories);
    }
    Ok(columns)
}

fn parse_names(field: Field<'_>, column_count: usize) -> Result<Vec<&str>> {
    let names = field.split_tokens(column_count)?;
    let mut seen_names = HashSet::new();
    match names.iter().find(|&&name| !seen_names.insert(name)) {
        Some(name) => Err(field.create_error(format_args!("{} occurs twice", quote_excerpt(name)))),
        None => Ok(names),
    }
}

fn build_profiles<'a>(document: &Document<'_>, names: &[&'a str], trees: &[Tree]) -> Result<Vec<ColumnProfile<'a>>> {
    let field = document.header.get_field("feature_infos")?;
    let mut profiles = Vec::new();
    for (&name, token) in names.iter().zip(field.split_tokens(names.len())?) {
        profiles.push(parse_profile(field, name, token)?);
    }

    // The parameter also lists the categorical features that training ignored.
    for column_index in document.categorical_feature.split(',').filter_map(|token| token.trim().parse::<usize>().ok()) {
        if let Some(profile) = profiles.get_mut(column_index).filter(|profile| profile.range == ValueRange::Unknown) {
            profile.is_categorical_feature = true;
        }
    }

    for tree in trees {
        for split in &tree.splits {
            let profile = &mut profiles[split.column_index];
            profile.is_used = true;
            if matches!(split.condition, Condition::Numerical { threshold, .. } if !can_separate_integers(threshold)) {
                profile.range = ValueRange::NotCodes;
            }
        }
        for term in tree.leaves.iter().flat_map(|leaf| &leaf.terms) {
            profiles[term.column_index].is_used = true;
        }
    }
    Ok(profiles)
}

/// Parses one `token` of `feature_infos`: `none`, the range `[min:max]`, or the codes of a categorical feature.
fn parse_profile<'a>(field: Field<'_>, name: &'a str, token: &str) -> Result<ColumnProfile<'a>> {
    let mut profile = ColumnProfile { name, range: ValueRange::Unknown, is_categorical_feature: false, is_used: false };
    let parse_numbers =
        |text: &str| text.split(':').map(|number| field.parse_token(number)).collect::<Result<Vec<f64>>>();
    let find_max_code =
        |codes: Vec<f64>| ValueRange::Codes { max_code: codes.into_iter().fold(0.0, f64::max) as usize };

    if let Some(bounds) = token.strip_prefix('[').and_then(|suffix| suffix.strip_suffix(']')) {
        let bounds = parse_numbers(bounds)?;
        let are_codes = bounds.iter().all(|&bound| bound >= 0.0 && bound.fract() == 0.0);
        profile.range = if are_codes { find_max_code(bounds) } else { ValueRange::NotCodes };
    } else if token != "none" {
        profile.range = find_max_code(parse_numbers(token)?);
        profile.is_categorical_feature = true;
    }
    Ok(profile)
}

/// Returns whether LightGBM can choose `threshold` for a column of integers: the midpoint of two values, up to rounding.
fn can_separate_integers(threshold: f64) -> bool {
    let doubled_threshold = 2.0 * threshold;
    threshold.abs() >= MAX_THRESHOLD || (doubled_threshold - doubled_threshold.round()).abs() < 1e-6
}
