//! Tables of named columns.

use crate::names::unknown_name_error;
use crate::{Column, Error, ErrorKind, Result};

/// Named columns with the same number of rows. Clones share their values.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Table(Vec<(String, Column)>);

impl Table {
    /// Returns the table with `column` added. See [`insert`](Self::insert).
    pub fn with(mut self, name: &str, column: impl Into<Column>) -> Result<Self> {
        self.insert(name, column.into())?;
        Ok(self)
    }

    /// Appends `column`, and removes any existing column called `name`.
    pub fn insert(&mut self, name: &str, column: Column) -> Result<()> {
        if !self.0.is_empty() && column.row_count() != self.row_count() {
            let error = Error::mismatch(format_args!("rows of column '{name}'"), self.row_count(), column.row_count());
            return Err(error.with_kind(ErrorKind::Input));
        }
        self.0.retain(|(column_name, _)| column_name != name);
        self.0.push((name.to_owned(), column));
        Ok(())
    }

    /// Returns the column called `name`.
    pub fn column(&self, name: &str) -> Result<&Column> {
        let column = self.iter().find_map(|(column_name, column)| (column_name == name).then_some(column));
        column.ok_or_else(|| {
            unknown_name_error("column", name, self.iter().map(|(name, _)| name)).with_kind(ErrorKind::Input)
        })
    }

    /// Iterates over the names and columns, in order.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Column)> {
        self.0.iter().map(|(name, column)| (name.as_str(), column))
    }

    /// The number of rows.
    pub fn row_count(&self) -> usize {
        self.0.first().map_or(0, |(_, column)| column.row_count())
    }
}
