//! What binding knows of a table before it reads any row.

use arrow_schema::{DataType, Schema};
use serde_json::Value as Json;

use crate::text::{format_list, quote_text};

/// The columns of a table.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Header {
    /// The number of columns, without the partition columns that follow them.
    pub(crate) width: usize,
    /// One name per column, or none.
    names: Vec<String>,
    /// For each column, whether its values are lists. If empty, none are.
    list_flags: Vec<bool>,
    /// The columns that store a pandas index, according to the table's metadata.
    index_columns: Vec<usize>,
    /// The `key=value` pairs in the path of a partition's file. A missing value is `None`.
    pub(crate) partition: Vec<(String, Option<String>)>,
}

/// Whether `name` is what pandas or R writes above the row numbers.
pub(crate) fn is_index_name(name: &str) -> bool {
    name.trim().is_empty() || name.trim().eq_ignore_ascii_case("Unnamed: 0")
}

impl Header {
    /// A header with these column `names`.
    pub fn from_names(names: Vec<String>) -> Self {
        Self { width: names.len(), names, ..Self::default() }
    }

    /// The header of a table that has `width` columns without names.
    pub fn from_width(width: usize) -> Self {
        Self { width, ..Self::default() }
    }

    /// The header of an Arrow table.
    pub fn from_schema(schema: &Schema) -> Self {
        let fields = schema.fields();
        let pandas = schema.metadata().get("pandas").and_then(|json| serde_json::from_str::<Json>(json).ok());
        let index_names = pandas.as_ref().and_then(|pandas| pandas["index_columns"].as_array());
        let find_column = |name: &Json| schema.index_of(name.as_str()?).ok();
        Self {
            index_columns: index_names.into_iter().flatten().filter_map(find_column).collect(),
            list_flags: fields.iter().map(|field| Self::is_list_type(field.data_type())).collect(),
            ..Self::from_names(fields.iter().map(|field| field.name().clone()).collect())
        }
    }

    /// Whether a column of `data_type` holds a vector in each row.
    pub fn is_list_type(data_type: &DataType) -> bool {
        matches!(data_type, DataType::List(_) | DataType::LargeList(_) | DataType::FixedSizeList(..))
    }

    /// Marks the columns whose values are lists.
    #[must_use]
    pub fn with_list_flags(self, list_flags: Vec<bool>) -> Self {
        Self { list_flags, ..self }
    }

    /// Appends the columns of `partition` that the table does not store itself.
    #[must_use]
    pub(crate) fn with_partition(mut self, partition: &[(String, Option<String>)]) -> Self {
        self.partition = partition.iter().filter(|(key, _)| !self.names.contains(key)).cloned().collect();
        self
    }

    /// The number of columns.
    pub fn width(&self) -> usize {
        self.width
    }

    pub(crate) fn total_width(&self) -> usize {
        self.width + self.partition.len()
    }

    pub(crate) fn has_names(&self) -> bool {
        !self.names.is_empty()
    }

    /// The name of the column at `index`, if it has one.
    pub fn name(&self, index: usize) -> Option<&str> {
        match index.checked_sub(self.width) {
            Some(partition) => self.partition.get(partition).map(|(key, _)| key.as_str()),
            None => self.names.get(index).map(String::as_str),
        }
    }

    pub(crate) fn find_partition(&self, name: &str) -> Option<usize> {
        self.partition.iter().position(|(key, _)| key == name).map(|partition| self.width + partition)
    }

    pub(crate) fn is_list(&self, index: usize) -> bool {
        self.list_flags.get(index).is_some_and(|&is_list| is_list)
    }

    /// The columns that can be features, which excludes a pandas index and partition columns.
    pub(crate) fn data_columns(&self) -> Vec<usize> {
        let has_row_numbers = self.width > 1 && self.names.first().is_some_and(|name| is_index_name(name));
        (usize::from(has_row_numbers)..self.width).filter(|index| !self.index_columns.contains(index)).collect()
    }

    /// Whether `columns` have names other than the default labels of pandas, which are 0, 1, 2 and so on.
    pub(crate) fn has_custom_names(&self, columns: &[usize]) -> bool {
        let is_custom = |(position, &index): (usize, &usize)| {
            self.name(index).is_some_and(|name| name.trim().parse() != Ok(position))
        };
        columns.iter().enumerate().any(is_custom)
    }

    pub(crate) fn name_or_number(&self, index: usize) -> String {
        self.name(index).map_or_else(|| (index + 1).to_string(), str::to_owned)
    }

    /// Identifies a column in a message, by its name or else by its number from 1.
    pub fn label(&self, index: usize) -> String {
        self.name(index).filter(|name| !name.is_empty()).map_or_else(|| (index + 1).to_string(), quote_text)
    }

    pub(crate) fn format_names(&self) -> String {
        format_list(self.total_width(), 20, |index| self.label(index))
    }
}
