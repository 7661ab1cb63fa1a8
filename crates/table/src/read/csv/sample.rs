//! The first records of a file, under each separator that it may have.

use std::borrow::Cow;

use veronnx_onnx_ir::{Error, Result};

use super::decimal::is_number;
use super::tokenizer::{Dialect, Tokenizer};
use crate::field::is_missing_number;
use crate::read::{KeepOrSkip, ReadOptions};

/// From the least likely to occur within a field to the most likely.
const SEPARATORS: [u8; 5] = *b"\t;|, ";
const MAX_RECORDS: usize = 64;

pub(super) struct Record<'a> {
    pub fields: Vec<Cow<'a, str>>,
    pub line: usize,
    /// The offset after its line break.
    pub end_offset: usize,
    /// The line after it.
    pub next_line: usize,
}

impl Record<'_> {
    /// The number of fields that are numbers, and not missing values.
    pub fn count_numbers(&self) -> usize {
        self.fields.iter().filter(|field| is_number(field) && !is_missing_number(field)).count()
    }

    /// The number of fields up to the last that is not empty.
    pub fn filled_width(&self) -> usize {
        self.fields.iter().rposition(|field| !field.trim().is_empty()).map_or(0, |index| index + 1)
    }
}

pub(super) struct Sample<'a> {
    pub dialect: Dialect,
    /// The first records that have any content. There is at least one.
    pub records: Vec<Record<'a>>,
    /// The most common number of fields in them.
    pub width: usize,
}

impl<'a> Sample<'a> {
    /// Splits `text` by each separator that it may have. The most likely comes first.
    pub fn split_candidates(text: &'a str, options: &ReadOptions) -> Result<Vec<Self>> {
        let separators = if options.separator.is_some() { options.separator.as_slice() } else { &SEPARATORS };
        let mut samples = Vec::new();
        let mut error = Error::input("the file has no rows");
        for &separator in separators {
            // Text without any separator is one column.
            let is_default = separator == b',' || separators.len() == 1;
            if !is_default && !text.as_bytes().contains(&separator) {
                continue;
            }
            let skips_leading_spaces = options.leading_spaces == Some(KeepOrSkip::Skip);
            match Self::split(text, Dialect { separator, skips_leading_spaces }) {
                Ok(sample) => samples.extend(sample.filter(|sample| is_default || sample.width > 1)),
                Err(cause) if is_default => error = cause,
                Err(_) => {}
            }
        }
        samples.sort_by_key(|sample| (!sample.is_regular(), sample.dialect.separator == b' '));
        if samples.is_empty() { Err(error) } else { Ok(samples) }
    }

    fn split(text: &'a str, dialect: Dialect) -> Result<Option<Self>> {
        let mut tokenizer = Tokenizer::new(text, dialect, 1);
        let mut records = Vec::new();
        while tokenizer.has_record() && records.len() < MAX_RECORDS {
            let line = tokenizer.line;
            if tokenizer.skip_empty_line().is_some() {
                continue;
            }
            match tokenizer.read_record() {
                Ok(fields) => {
                    records.push(Record { fields, line, end_offset: tokenizer.position, next_line: tokenizer.line })
                }
                Err(error) if records.is_empty() => return Err(error),
                // The text may end within a quoted field. Decoding reports a real error.
                Err(_) => break,
            }
        }
        let widths = || records.iter().map(|record| record.fields.len());
        let width = widths().max_by_key(|&width| widths().filter(|&other| other == width).count());
        Ok(width.map(|width| Self { dialect, records, width }))
    }

    /// Whether every record below the titles has the same number of fields, and more than one.
    pub fn is_regular(&self) -> bool {
        let mut rows = self.records.iter().skip_while(|record| record.fields.len() != self.width);
        // Spaces split prose too.
        let is_numeric = || self.records.last().is_some_and(|last| last.fields.iter().all(|field| is_number(field)));
        self.width > 1
            && rows.all(|record| record.fields.len() == self.width)
            && (self.dialect.separator != b' ' || is_numeric())
    }
}
