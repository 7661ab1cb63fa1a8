//! Parses `pandas_categorical`, and determines the column of each of its lists.
//!
//! The field has one list for each pandas categorical, in column order, but names no columns. An unordered
//! categorical is a categorical feature by default. An ordered one is a numerical feature whose values are codes, and
//! the parameter `categorical_feature` can make any column either kind.

use serde_json::Value as Json;
use veronnx_onnx_ir::{Error, Result};

use super::alignment::{Alignment, ColumnMatch};
use crate::options::Categories;

/// What the model file shows about a column of the training data.
pub(super) struct ColumnProfile<'a> {
    pub name: &'a str,
    pub range: ValueRange,
    pub is_categorical_feature: bool,
    /// Whether a tree reads the column.
    pub is_used: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum ValueRange {
    /// Training ignored the column, because it is constant or nearly so.
    Unknown,
    /// The values may be category codes.
    Codes { max_code: usize },
    /// Some value is negative or fractional.
    NotCodes,
}

/// Assumptions about the training data, under which the lists are matched to columns.
#[derive(Clone, Copy)]
struct Assumptions {
    /// Each categorical feature is a pandas categorical.
    categorical_features_have_lists: bool,
    /// The last category of each list of strings occurs in its column, unless the assumption above covers the column.
    ///
    /// If this selects a wrong column, the true one rejects its strings. A list of numbers has no such safeguard.
    last_string_occurs: bool,
}

/// From the most common training setup to the least. The first one that is consistent with the file applies.
const ASSUMPTIONS: [Assumptions; 4] = [
    Assumptions { categorical_features_have_lists: true, last_string_occurs: true },
    Assumptions { categorical_features_have_lists: true, last_string_occurs: false },
    Assumptions { categorical_features_have_lists: false, last_string_occurs: true },
    Assumptions { categorical_features_have_lists: false, last_string_occurs: false },
];

pub(super) fn parse_category_lists(json: &str) -> Result<Vec<Vec<Json>>> {
    let lists: Option<_> = serde_json::from_str(json)
        .map_err(|error| Error::invalid(format_args!("the JSON is truncated or invalid ({error})")))?;
    Ok(lists.unwrap_or_default())
}

pub(super) fn convert_categories(list: &[Json]) -> Result<Categories> {
    if let Some(strings) = list.iter().map(|item| item.as_str().map(str::to_owned)).collect() {
        return Ok(Categories::Strings(strings));
    }
    let numbers = list.iter().map(|item| item.as_f64().or(item.as_bool().map(f64::from))).collect::<Option<_>>();
    numbers
        .map(Categories::Numbers)
        .ok_or_else(|| Error::unsupported("the categories must be all strings, or all numbers and booleans"))
}

/// Returns pairs of a column index and the index of its list. Fails if the list of a used column is ambiguous.
pub(super) fn assign_category_lists(
    lists: &[Vec<Json>],
    profiles: &[ColumnProfile<'_>],
) -> Result<Vec<(usize, usize)>> {
    if lists.is_empty() {
        return Ok(Vec::new());
    }
    for assumptions in ASSUMPTIONS {
        let candidates = assumptions.list_candidate_columns(profiles, lists.len());
        let is_required = |candidate_index: usize| assumptions.requires_list(&profiles[candidates[candidate_index]]);
        let is_compatible = |candidate_index: usize, list_index: usize| {
            assumptions.is_compatible(&profiles[candidates[candidate_index]], &lists[list_index])
        };
        let alignment =
            Alignment { column_count: candidates.len(), list_count: lists.len(), is_required, is_compatible };
        let Some(matches) = alignment.find_matches()? else { continue };

        let mut assignments = Vec::new();
        for (&column_index, ColumnMatch { list_index, is_ambiguous }) in candidates.iter().zip(matches) {
            if is_ambiguous && profiles[column_index].is_used {
                return Err(create_ambiguity_error(profiles[column_index].name));
            }
            assignments.extend(list_index.map(|list_index| (column_index, list_index)));
        }
        return Ok(assignments);
    }
    Err(Error::invalid(format_args!("the {} lists do not match the value ranges in feature_infos", lists.len())))
}

fn create_ambiguity_error(column_name: &str) -> Error {
    Error::unsupported(format_args!(
        "the file does not determine whether column '{column_name}' is a pandas categorical, or which list it has: \
         pass a DataFrame as the rows of veronnx.to_onnx, or run `veronnx convert --category-codes`"
    ))
}

impl Assumptions {
    fn requires_list(self, profile: &ColumnProfile<'_>) -> bool {
        self.categorical_features_have_lists && profile.is_categorical_feature
    }

    /// Returns the indices of the columns that may have a list.
    fn list_candidate_columns(self, profiles: &[ColumnProfile<'_>], list_count: usize) -> Vec<usize> {
        let has_surplus_lists = list_count > profiles.iter().filter(|profile| self.requires_list(profile)).count();
        let is_candidate = |profile: &ColumnProfile<'_>| {
            self.requires_list(profile) || (has_surplus_lists && profile.range != ValueRange::NotCodes)
        };
        (0..profiles.len()).filter(|&index| is_candidate(&profiles[index])).collect()
    }

    fn is_compatible(self, profile: &ColumnProfile<'_>, list: &[Json]) -> bool {
        let has_strings = list.first().is_some_and(Json::is_string);
        let requires_last_code = self.last_string_occurs && has_strings && !self.requires_list(profile);
        match profile.range {
            ValueRange::Unknown => true,
            ValueRange::Codes { max_code } if requires_last_code => max_code == list.len() - 1,
            ValueRange::Codes { max_code } => max_code < list.len(),
            ValueRange::NotCodes => false,
        }
    }
}
