//! Finds a file's separator, titles and header, and binds its columns.

use std::sync::Arc;

use veronnx_onnx_ir::{Error, Result};

use super::decimal::is_number;
use super::header::is_header;
use super::sample::{Record, Sample};
use super::tokenizer::Dialect;
use crate::binding::{Binding, Header, HeaderMatch, match_header};
use crate::read::HeaderMode;
use crate::read::chunk::TableContext;
use crate::spec::ColumnSpec;
use crate::text::quote_text;

pub(super) struct Layout {
    pub dialect: Dialect,
    pub binding: Arc<Binding>,
    /// The offset of the first line after the titles and the header.
    pub data_offset: usize,
    pub title_count: usize,
    /// The number of empty fields that may follow the columns, because each line ends in separators.
    pub padding_count: usize,
}

impl Layout {
    /// Determines the layout from `text`, which has the file's first lines.
    pub fn detect(text: &str, context: &TableContext<'_>) -> Result<Self> {
        let samples = Sample::split_candidates(text, context.options)?;
        let detectors: Vec<_> = samples.iter().map(|sample| Detector { sample, context }).collect();
        if context.options.header != HeaderMode::No {
            // A header that has another width than the rows is a last resort, and decoding will say so.
            for requires_full_width in [true, false] {
                for detector in &detectors {
                    if let Some(index) = detector.find_named_header(requires_full_width) {
                        return detector.build_layout(index, true);
                    }
                }
            }
        }
        // Reading a table of several columns as one column of text would produce wrong values without an error.
        let regular_count = samples.iter().filter(|sample| sample.is_regular()).count();
        let mut layouts = detectors
            .iter()
            .take(if regular_count > 0 { regular_count } else { usize::MAX })
            .map(Detector::detect_by_content);
        let first = layouts.next().unwrap_or_else(|| Err(Error::input("the file has no rows")));
        first.or_else(|error| {
            let hint =
                format!("{error}. If each line is one value, pass a --separator that does not occur in the file");
            let takes_one_text = regular_count > 0 && context.spec.width() == Some(1) && context.spec.is_all_text();
            layouts.find_map(Result::ok).ok_or(if takes_one_text { Error::input(hint) } else { error })
        })
    }

    /// Returns each bound column's index in the file and its description.
    fn iterate_bound_columns(&self) -> impl Iterator<Item = (usize, &ColumnSpec)> {
        let tensors = self.binding.spec.tensors.iter().zip(self.binding.input_columns());
        tensors.flat_map(|(tensor, indices)| {
            indices.iter().enumerate().filter_map(|(offset, index)| Some(((*index)?, tensor.column(offset))))
        })
    }

    /// Whether the first column is an input that has `text` as a category.
    pub fn knows_first_field(&self, text: &str) -> bool {
        self.iterate_bound_columns().any(|(index, column)| index == 0 && column.knows_category(text))
    }

    /// Fails if a space follows every separator, and the model knows a category only without that space.
    fn check_leading_spaces(&self, rows: &[Record<'_>]) -> Result<()> {
        let is_padded = |row: &Record<'_>| row.fields.iter().skip(1).all(|field| field.starts_with(' '));
        if !rows.iter().all(is_padded) {
            return Ok(());
        }
        for (index, column) in self.iterate_bound_columns().filter(|&(index, _)| index > 0) {
            for (row, field) in rows.iter().filter_map(|row| Some((row, row.fields.get(index)?))) {
                let trimmed = field.trim_start_matches(' ');
                if !column.knows_category(field) && column.knows_category(trimmed) {
                    return Err(Error::input(format_args!(
                        "line {}, column {}: the model knows {} but not {}, and a space follows every separator: \
                         pass --leading-spaces skip or --leading-spaces keep",
                        row.line,
                        self.binding.header.label(index),
                        quote_text(trimmed),
                        quote_text(field)
                    )));
                }
            }
        }
        Ok(())
    }
}

struct Detector<'a> {
    sample: &'a Sample<'a>,
    context: &'a TableContext<'a>,
}

impl Detector<'_> {
    fn match_record(&self, record: &Record<'_>) -> HeaderMatch {
        let header = Header::from_names(record.fields.iter().map(|field| field.to_string()).collect());
        match_header(self.context.spec, &header.with_partition(self.context.partition), self.context.selection)
    }

    fn starts_with_text(&self) -> bool {
        let spec = self.context.spec;
        spec.tensors.first().is_some_and(|tensor| tensor.reads_text(0))
    }

    /// Returns the index of the record that has the required names, if only titles precede it.
    fn find_named_header(&self, requires_full_width: bool) -> Option<usize> {
        let Sample { records, width, .. } = self.sample;
        if !requires_full_width {
            return (self.match_record(&records[0]) == HeaderMatch::Complete).then_some(0);
        }
        for (index, record) in records.iter().enumerate() {
            let is_full = record.fields.len() == *width;
            // Rows may end in a separator that the header lacks.
            let has_row_width = is_full
                || (index + 1 < records.len()
                    && record.fields.len() + 1 == *width
                    && records[index + 1..].iter().all(|row| row.filled_width() < *width));
            let precedes_header = |title: &Record<'_>| {
                title.fields.len() != *width || title.filled_width() < record.filled_width() || *width == 1
            };
            if has_row_width
                && records[..index].iter().all(precedes_header)
                && self.match_record(record) == HeaderMatch::Complete
            {
                // One name could be a value in a row of text, so nothing that could be data may precede it.
                let may_be_data = |title: &Record<'_>| title.fields.len() == *width && title.filled_width() > 1;
                let has_one_name = self.context.spec.width() == Some(1) && self.context.spec.is_all_text();
                return (!has_one_name || !records[..index].iter().any(may_be_data)).then_some(index);
            }
            let is_title = if *width == 1 {
                !self.starts_with_text() && !is_number(&record.fields[0])
            } else {
                !is_full || record.filled_width() < *width
            };
            if !is_title || (is_full && record.count_numbers() > 1) {
                break;
            }
        }
        None
    }

    /// Determines the layout of a file whose first lines do not have the required names.
    fn detect_by_content(&self) -> Result<Layout> {
        let title_count = self.count_titles();
        let has_header = |index: usize| match self.context.options.header {
            HeaderMode::Auto => {
                let records = &self.sample.records;
                is_header(&records[index], &records[index + 1..], self.match_record(&records[index]), self.context.spec)
            }
            mode => Ok(mode == HeaderMode::Yes),
        };
        if has_header(title_count)? {
            return self.build_layout(title_count, true);
        }
        // Above rows that start with text, a line of text may be a damaged row instead of a title.
        self.build_layout(if self.starts_with_text() { 0 } else { title_count }, false)
    }

    /// Counts the records above the header or the data. At least one record follows them.
    fn count_titles(&self) -> usize {
        let Sample { records, width, .. } = self.sample;
        let is_all_text = self.context.spec.is_all_text();
        let is_title = |pair: &&[Record<'_>]| {
            let [record, next] = [&pair[0], &pair[1]];
            let is_adjacent = next.line == record.next_line;
            let has_title_shape = if *width == 1 && record.fields.len() == 1 {
                // Only a blank line tells the title of one column from its header.
                !is_all_text && !is_adjacent && !is_number(&next.fields[0])
            } else if record.fields.len() == *width {
                // A spreadsheet pads a title with empty fields.
                record.filled_width() == 1 && !is_all_text
            } else {
                // Several words directly above numbers are a header, even if their count is wrong.
                !(is_adjacent && record.filled_width() > 1 && record.count_numbers() == 0 && next.count_numbers() > 0)
            };
            has_title_shape && !is_number(&record.fields[0])
        };
        records.windows(2).take_while(is_title).count()
    }

    /// Binds the columns, if the header or else the first row is the record at `index`.
    fn build_layout(&self, index: usize, has_header: bool) -> Result<Layout> {
        let Sample { dialect, records, .. } = self.sample;
        let first = &records[index];
        let rows = &records[index + usize::from(has_header)..];
        let full_width = if has_header { first.fields.len() } else { self.sample.width };
        let filled_width = rows.iter().map(Record::filled_width).max().unwrap_or(0);
        // Empty last fields are padding if the header has no name for them, or if the model has no use for them.
        let min_width = if has_header { Some(first.filled_width()) } else { self.context.spec.width() };
        let width = min_width.map_or(full_width, |min_width| min_width.max(filled_width).clamp(1, full_width));
        let padded_width = rows
            .iter()
            .map(|row| row.fields.len())
            .min()
            .filter(|_| filled_width <= width)
            .unwrap_or(0)
            .max(full_width);

        let header = if has_header {
            Header::from_names(first.fields[..width].iter().map(|name| name.to_string()).collect())
        } else {
            Header::from_width(width)
        };
        let skipped = &records[..index + usize::from(has_header)];
        let layout = Layout {
            dialect: *dialect,
            binding: self.context.bind_header(header)?,
            data_offset: skipped.last().map_or(0, |record| record.end_offset),
            title_count: index,
            padding_count: padded_width - width,
        };
        if self.context.options.leading_spaces.is_none() {
            layout.check_leading_spaces(rows)?;
        }
        Ok(layout)
    }
}
