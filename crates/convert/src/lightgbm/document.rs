//! Splits a model file into its header, its trees and its trailer, and parses `key=value` fields.

use std::collections::HashMap;
use std::fmt::Display;
use std::str::FromStr;

use veronnx_onnx_ir::{Error, Result};

const TREE_KEY: &str = "Tree";
const END_OF_TREES: &str = "end of trees";
/// Files from before LightGBM 2.2 have this line instead of [`END_OF_TREES`].
const LEGACY_END_OF_TREES: &str = "feature importances:";
const END_OF_PARAMETERS: &str = "end of parameters";
const CATEGORY_LISTS_KEY: &str = "pandas_categorical";
const CATEGORICAL_FEATURE_PREFIX: &str = "[categorical_feature:";

/// The maximum number of characters of the file's text in an error message.
const MAX_EXCERPT_LENGTH: usize = 40;

/// The structure of a complete model file.
pub(super) struct Document<'a> {
    pub header: Section<'a>,
    pub trees: Vec<Section<'a>>,
    /// The training parameter `categorical_feature`, which is empty if the file does not have it.
    pub categorical_feature: &'a str,
    /// The field `pandas_categorical`, which the Python package appends.
    pub category_lists: Option<Field<'a>>,
}

/// The fields of the header or of one tree.
pub(super) struct Section<'a> {
    first_line_number: usize,
    fields: HashMap<&'a str, Field<'a>>,
}

/// A line of the form `key=value`. A line without `=` has an empty value.
#[derive(Clone, Copy)]
pub(super) struct Field<'a> {
    line_number: usize,
    key: &'a str,
    pub value: &'a str,
}

#[derive(Clone, Copy)]
struct Line<'a> {
    number: usize,
    text: &'a str,
}

impl<'a> Document<'a> {
    /// Fails if `text` is truncated, or if its trees do not match its header.
    pub fn parse(text: &'a str) -> Result<Self> {
        let lines: Vec<_> =
            (1..).zip(text.lines()).map(|(number, text)| Line { number, text: text.trim_ascii() }).collect();
        let create_truncation_error = |expected_text: &str| {
            let message = format!("the file is truncated: '{expected_text}' is missing");
            add_line_number(Error::invalid(message), lines.len())
        };

        let trailer_start = lines.iter().position(|line| [END_OF_TREES, LEGACY_END_OF_TREES].contains(&line.text));
        let (body, trailer) = lines.split_at(trailer_start.ok_or_else(|| create_truncation_error(END_OF_TREES))?);
        let (header, trees) = parse_sections(body)?;
        let document = Self {
            header,
            trees,
            categorical_feature: find_categorical_feature(trailer).unwrap_or_default(),
            category_lists: find_category_lists(trailer),
        };

        // The category lists are the last line, so a file with a truncated trailer would take codes instead of values.
        if document.category_lists.is_none() {
            let has_line = |text: &str| trailer.iter().any(|line| line.text == text);
            let requires_parameters = document.header.get_field("version")?.value != "v2" || has_line("parameters:");
            if requires_parameters && !has_line(END_OF_PARAMETERS) {
                return Err(create_truncation_error(END_OF_PARAMETERS));
            }
            if trailer.last().is_some_and(|line| !line.text.is_empty() && CATEGORY_LISTS_KEY.starts_with(line.text)) {
                return Err(create_truncation_error("pandas_categorical:"));
            }
        }
        document.check_tree_count()?;
        Ok(document)
    }

    /// Compares only the length of `tree_sizes`. Its elements are byte counts, which depend on the line endings.
    fn check_tree_count(&self) -> Result<()> {
        if let Some(tree_sizes) = self.header.find_field("tree_sizes") {
            tree_sizes.parse_array::<usize>(self.trees.len())?;
        }
        Ok(())
    }
}

fn parse_sections<'a>(lines: &[Line<'a>]) -> Result<(Section<'a>, Vec<Section<'a>>)> {
    let mut header = Section { first_line_number: 1, fields: HashMap::new() };
    let mut trees = Vec::new();
    for line in lines.iter().filter(|line| !line.text.is_empty()) {
        let (key, value) = line.text.split_once('=').unwrap_or((line.text, ""));
        let field = Field { line_number: line.number, key, value };
        if key == TREE_KEY {
            if field.parse_value::<usize>()? != trees.len() {
                return Err(field.create_mismatch_error(trees.len(), value));
            }
            trees.push(Section { first_line_number: line.number, fields: HashMap::new() });
        } else if let Some(previous) = trees.last_mut().unwrap_or(&mut header).fields.insert(key, field) {
            return Err(field.create_error(format_args!("the field is already on line {}", previous.line_number)));
        }
    }
    Ok((header, trees))
}

fn find_categorical_feature<'a>(trailer: &[Line<'a>]) -> Option<&'a str> {
    trailer.iter().find_map(|line| line.text.strip_prefix(CATEGORICAL_FEATURE_PREFIX)?.strip_suffix(']'))
}

fn find_category_lists<'a>(trailer: &[Line<'a>]) -> Option<Field<'a>> {
    trailer.iter().rev().find_map(|line| {
        let value = line.text.strip_prefix(CATEGORY_LISTS_KEY)?.strip_prefix(':')?;
        Some(Field { line_number: line.number, key: CATEGORY_LISTS_KEY, value })
    })
}

fn add_line_number(error: Error, line_number: usize) -> Error {
    error.with_context(format_args!("line {line_number}"))
}

impl<'a> Section<'a> {
    pub fn find_field(&self, key: &str) -> Option<Field<'a>> {
        self.fields.get(key).copied()
    }

    pub fn get_field(&self, key: &str) -> Result<Field<'a>> {
        self.find_field(key).ok_or_else(|| {
            let message = format!("the section that starts on this line has no field '{key}'");
            add_line_number(Error::invalid(message), self.first_line_number)
        })
    }
}

impl<'a> Field<'a> {
    pub fn parse_value<T: FromStr>(self) -> Result<T> {
        self.parse_token(self.value)
    }

    /// Parses the value as a count, which must be at least 1.
    pub fn parse_positive_count(self) -> Result<usize> {
        let count: u32 = self.parse_value()?;
        if count == 0 { Err(self.create_mismatch_error("at least 1", count)) } else { Ok(count as usize) }
    }

    /// Parses `token`, which is a part of the value.
    pub fn parse_token<T: FromStr>(self, token: &str) -> Result<T> {
        let expected = format_args!("a number of type {}", std::any::type_name::<T>());
        token.parse().map_err(|_| self.create_mismatch_error(expected, quote_excerpt(token)))
    }

    pub fn iterate_tokens(self) -> impl Iterator<Item = &'a str> {
        self.value.split(' ').filter(|token| !token.is_empty())
    }

    /// Fails unless the value has exactly `length` tokens.
    pub fn split_tokens(self, length: usize) -> Result<Vec<&'a str>> {
        let tokens: Vec<_> = self.iterate_tokens().collect();
        if tokens.len() != length {
            return Err(self.create_mismatch_error(format_args!("{length} values"), tokens.len()));
        }
        Ok(tokens)
    }

    pub fn parse_array<T: FromStr>(self, length: usize) -> Result<Vec<T>> {
        self.split_tokens(length)?.into_iter().map(|token| self.parse_token(token)).collect()
    }

    /// Parses `length` indices, each of which must be below `limit`.
    pub fn parse_indices(self, length: usize, limit: usize) -> Result<Vec<usize>> {
        let indices: Vec<usize> = self.parse_array(length)?;
        match indices.iter().find(|&&index| index >= limit) {
            Some(index) => Err(self.create_mismatch_error(format_args!("an index below {limit}"), index)),
            None => Ok(indices),
        }
    }

    pub fn create_mismatch_error(self, expected: impl Display, actual: impl Display) -> Error {
        self.create_error(format_args!("expected {expected}, found {actual}"))
    }

    pub fn create_error(self, message: impl Display) -> Error {
        self.locate_error(Error::invalid(message))
    }

    /// Prefixes `error` with the line number and the key.
    pub fn locate_error(self, error: Error) -> Error {
        add_line_number(error.with_context(format_args!("{:.MAX_EXCERPT_LENGTH$}", self.key)), self.line_number)
    }
}

pub(super) fn quote_excerpt(text: &str) -> String {
    format!("'{text:.MAX_EXCERPT_LENGTH$}'")
}
