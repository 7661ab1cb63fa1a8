//! The ambiguities that no single chunk can settle.

use veronnx_onnx_ir::{Error, Result};

use super::decimal::DecimalEvidence;
use crate::text::format_count;

/// Consecutive lines that have only separators.
#[derive(Clone, Copy, Debug)]
pub(super) struct EmptyLines {
    first_line: usize,
    count: usize,
}

impl EmptyLines {
    fn describe_ambiguity(self) -> Error {
        Error::input(format_args!(
            "line {} has only empty fields, so it may or may not be a row of missing values: \
             pass --empty-rows keep or --empty-rows skip",
            self.first_line
        ))
    }
}

/// What a chunk, or all chunks of a file so far, have shown.
#[derive(Debug, Default)]
pub(crate) struct CsvFindings {
    pub(super) decimals: DecimalEvidence,
    has_rows: bool,
    pub(super) has_empty_field: bool,
    /// The ambiguous lines that no row has followed yet.
    empty_lines: Option<EmptyLines>,
    /// The first ambiguous lines that a row follows.
    empty_lines_before_row: Option<EmptyLines>,
    pub(super) is_last: bool,
}

impl CsvFindings {
    pub(super) fn record_empty_line(&mut self, line: usize) {
        self.empty_lines.get_or_insert(EmptyLines { first_line: line, count: 0 }).count += 1;
    }

    #[inline]
    pub(super) fn record_row(&mut self) {
        self.has_rows = true;
        if let Some(lines) = self.empty_lines.take() {
            self.empty_lines_before_row.get_or_insert(lines);
        }
    }

    /// Adds the findings of the next chunk. After a file's last chunk, checks them and resets itself.
    pub fn merge(&mut self, later: Self, notes: &mut Vec<String>) -> Result<()> {
        if let Some(lines) = self.empty_lines.filter(|_| later.has_rows).or(later.empty_lines_before_row) {
            return Err(lines.describe_ambiguity());
        }
        if let Some(lines) = later.empty_lines {
            self.empty_lines.get_or_insert(EmptyLines { count: 0, ..lines }).count += lines.count;
        }
        self.has_empty_field |= later.has_empty_field;
        self.decimals.merge(later.decimals)?;
        if later.is_last { std::mem::take(self).check_complete(notes) } else { Ok(()) }
    }

    fn check_complete(self, notes: &mut Vec<String>) -> Result<()> {
        if let Some(lines) = self.empty_lines {
            // In a file without missing values, such lines are what a spreadsheet leaves of deleted rows.
            if self.has_empty_field {
                return Err(lines.describe_ambiguity());
            }
            notes.push(format!("skipped {} with only empty fields at the end", format_count(lines.count, "line")));
        }
        self.decimals.check_complete()
    }
}
