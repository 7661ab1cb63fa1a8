//! Splits delimited text into fields.

use std::borrow::Cow;

use memchr::{memchr, memchr_iter, memchr3};
use veronnx_onnx_ir::{Error, Result};

use super::short_decimal::parse_short_decimal;
use crate::read::lines::{count_line_breaks, find_last_line_end};

const QUOTE: u8 = b'"';

/// How lines are split into fields.
#[derive(Clone, Copy, Debug)]
pub(super) struct Dialect {
    pub separator: u8,
    pub skips_leading_spaces: bool,
}

impl Dialect {
    /// Returns the offset after the last line break of `bytes` that is outside quotes. `bytes` start with a record.
    pub fn find_last_record_end(self, bytes: &[u8]) -> Option<usize> {
        let mut record_end = None;
        let mut unquoted_start = 0;
        let mut position = 0;
        while let Some(quote) = memchr(QUOTE, &bytes[position..]).map(|offset| position + offset) {
            position = quote + 1;
            if !self.is_field_start(&bytes[..quote]) {
                continue;
            }
            // The quote is included, so that a carriage return before it counts as complete.
            record_end =
                find_last_line_end(&bytes[unquoted_start..=quote]).map(|end| unquoted_start + end).or(record_end);
            let Some(closing) = find_closing_quote(&bytes[position..]) else { return record_end };
            position += closing + 1;
            unquoted_start = position;
        }
        find_last_line_end(&bytes[unquoted_start..]).map(|end| unquoted_start + end).or(record_end)
    }

    /// Whether a field starts after `preceding`. A quote anywhere else is an ordinary character.
    fn is_field_start(self, preceding: &[u8]) -> bool {
        let is_skipped = |byte: u8| byte == b' ' && self.skips_leading_spaces && self.separator != b' ';
        let previous = preceding.iter().rfind(|&&byte| !is_skipped(byte));
        previous.is_none_or(|&byte| self.is_delimiter(byte))
    }

    fn is_delimiter(self, byte: u8) -> bool {
        byte == self.separator || byte == b'\n' || byte == b'\r'
    }
}

/// Returns the offset of the first quote in `bytes` that is not doubled.
fn find_closing_quote(bytes: &[u8]) -> Option<usize> {
    let mut quotes = memchr_iter(QUOTE, bytes);
    while let Some(quote) = quotes.next() {
        if bytes.get(quote + 1) != Some(&QUOTE) {
            return Some(quote);
        }
        quotes.next();
    }
    None
}

pub(super) struct Field<'a> {
    pub text: Cow<'a, str>,
    pub is_quoted: bool,
}

#[derive(Clone)]
pub(super) struct Tokenizer<'a> {
    text: &'a str,
    dialect: Dialect,
    /// The offset of the next field.
    pub position: usize,
    /// The number of the line at `position`.
    pub line: usize,
    /// Whether the last field ended its record.
    pub is_record_end: bool,
}

impl<'a> Tokenizer<'a> {
    pub fn new(text: &'a str, dialect: Dialect, first_line: usize) -> Self {
        Self { text, dialect, position: 0, line: first_line, is_record_end: true }
    }

    pub fn has_record(&self) -> bool {
        self.position < self.text.len()
    }

    fn remaining(&self) -> &'a [u8] {
        &self.text.as_bytes()[self.position..]
    }

    /// If the next line has only separators and spaces, consumes it and returns its number of fields.
    pub fn skip_empty_line(&mut self) -> Option<usize> {
        let remaining = self.remaining();
        let separator = self.dialect.separator;
        let length = remaining.iter().take_while(|&&byte| byte == separator || byte == b' ' || byte == b'\t').count();
        if !matches!(remaining.get(length), None | Some(b'\n' | b'\r')) {
            return None;
        }
        self.finish_field(self.position + length);
        Some(1 + remaining[..length].iter().filter(|&&byte| byte == separator && separator != b' ').count())
    }

    /// Whether only separators and blank lines remain.
    pub fn is_at_trailer(&self) -> bool {
        self.remaining().iter().all(|&byte| byte == self.dialect.separator || byte.is_ascii_whitespace())
    }

    /// Consumes the delimiter at `end`.
    #[inline]
    fn finish_field(&mut self, end: usize) {
        let bytes = self.text.as_bytes();
        self.is_record_end = bytes.get(end) != Some(&self.dialect.separator);
        self.position = end + 1;
        if self.is_record_end {
            self.line += 1;
            self.position = bytes.len().min(end + if bytes[end..].starts_with(b"\r\n") { 2 } else { 1 });
        }
    }

    /// Consumes the next field if it is a plain number. Unless `allows_point`, that number has no decimal point.
    #[inline]
    pub fn try_read_float(&mut self, allows_point: bool) -> Option<f64> {
        let remaining = self.remaining();
        let is_whole_field =
            |&(_, length): &(f64, usize)| remaining.get(length).is_none_or(|&byte| self.dialect.is_delimiter(byte));
        let (number, length) = parse_short_decimal(remaining)
            .filter(is_whole_field)
            .or_else(|| fast_float2::parse_partial(remaining).ok().filter(is_whole_field))?;
        if !allows_point && remaining[..length].contains(&b'.') {
            return None;
        }
        self.finish_field(self.position + length);
        Some(number)
    }

    pub fn read_field(&mut self) -> Result<Field<'a>> {
        if self.dialect.skips_leading_spaces {
            self.position += self.remaining().iter().take_while(|&&byte| byte == b' ').count();
        }
        if self.remaining().first() == Some(&QUOTE) {
            return self.read_quoted_field();
        }
        Ok(Field { text: self.read_until_delimiter().into(), is_quoted: false })
    }

    fn read_until_delimiter(&mut self) -> &'a str {
        let start = self.position;
        let remaining = self.remaining();
        let end = start + memchr3(self.dialect.separator, b'\n', b'\r', remaining).unwrap_or(remaining.len());
        self.finish_field(end);
        &self.text[start..end]
    }

    fn read_quoted_field(&mut self) -> Result<Field<'a>> {
        let first_line = self.line;
        self.position += 1;
        let length = find_closing_quote(self.remaining())
            .ok_or_else(|| Error::input(format_args!("line {first_line}: a quote is opened and never closed")))?;
        let content = &self.text[self.position..][..length];
        self.position += length + 1;
        if content.contains(['\n', '\r']) {
            self.line += count_line_breaks(content.as_bytes());
        }
        let last_line = self.line;
        let suffix = self.read_until_delimiter();
        // pandas would merge these lines into one row.
        if last_line > first_line && !suffix.trim().is_empty() {
            return Err(Error::input(format_args!(
                "line {first_line}: a quote is opened and not closed before the next one, in line {last_line}"
            )));
        }
        let mut text =
            if content.contains('"') { content.replace("\"\"", "\"").into() } else { Cow::Borrowed(content) };
        if !suffix.is_empty() {
            text.to_mut().push_str(suffix);
        }
        Ok(Field { text, is_quoted: true })
    }

    /// Reads the fields up to the end of the record.
    pub fn read_record(&mut self) -> Result<Vec<Cow<'a, str>>> {
        let mut fields = vec![self.read_field()?.text];
        while !self.is_record_end {
            fields.push(self.read_field()?.text);
        }
        Ok(fields)
    }
}
