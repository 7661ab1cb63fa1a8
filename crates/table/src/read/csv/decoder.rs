//! Decodes the records of one chunk into Arrow arrays.

use std::sync::Arc;

use arrow_array::builder::StringBuilder;
use arrow_array::{ArrayRef, Float64Array, Int64Array};
use smallvec::SmallVec;
use veronnx_onnx_ir::{ElementType, Error, Result};

use super::decimal::DecimalParser;
use super::findings::CsvFindings;
use super::layout::Layout;
use super::tokenizer::{Field, Tokenizer};
use crate::binding::ColumnKind;
use crate::convert::{DecodedRows, RowLocator, TableColumn};
use crate::field::{format_invalid_number, parse_float, parse_integer};
use crate::read::lines::{TextChunk, count_line_breaks};
use crate::read::{KeepOrSkip, ReadOptions};
use crate::text::{format_count, quote_text};

/// The first field of a spreadsheet's row of sums.
const TOTAL_LABELS: [&str; 5] = ["total", "totals", "total:", "grand total", "sum"];
/// A last line is tested for such a label only if it starts this close to the end of the file.
const MAX_TOTAL_ROW_BYTES: usize = 1 << 16;

enum ColumnBuilder {
    Float(Vec<f64>),
    Integer(Vec<i64>),
    Text(Box<StringBuilder>),
}

impl ColumnBuilder {
    fn new(kind: ColumnKind, capacity: usize) -> Self {
        match kind {
            ColumnKind::Float => Self::Float(Vec::with_capacity(capacity)),
            ColumnKind::Integer => Self::Integer(Vec::with_capacity(capacity)),
            ColumnKind::Text | ColumnKind::Verbatim => {
                Self::Text(Box::new(StringBuilder::with_capacity(capacity, 8 * capacity)))
            }
        }
    }

    fn append_field(&mut self, field: &Field<'_>, decimals: &mut DecimalParser, line: usize) -> Result<(), String> {
        let text = &*field.text;
        match self {
            Self::Float(numbers) => {
                let number = parse_float(&decimals.normalize(text, line)?);
                numbers.push(number.ok_or_else(|| format_invalid_number(text, ElementType::F64))?);
            }
            Self::Integer(numbers) => {
                let number = parse_integer(&decimals.normalize(text, line)?).and_then(|number| number.try_into().ok());
                numbers.push(number.ok_or_else(|| format_invalid_number(text, ElementType::I64))?);
            }
            // polars writes a null as nothing, and an empty string in quotes.
            Self::Text(texts) => texts.append_option(Some(text).filter(|text| field.is_quoted || !text.is_empty())),
        }
        Ok(())
    }

    fn finish(self) -> ArrayRef {
        match self {
            Self::Float(numbers) => Arc::new(Float64Array::from(numbers)),
            Self::Integer(numbers) => Arc::new(Int64Array::from(numbers)),
            Self::Text(mut texts) => Arc::new(texts.finish()),
        }
    }
}

pub(super) struct CsvDecoder {
    pub layout: Layout,
    options: ReadOptions,
    /// For each column, the indices of the binding's requests for it.
    requests: Vec<SmallVec<[usize; 1]>>,
}

/// The state of decoding one chunk.
struct ChunkState<'a> {
    tokenizer: Tokenizer<'a>,
    builders: Vec<ColumnBuilder>,
    decimals: DecimalParser,
    findings: CsvFindings,
}

impl CsvDecoder {
    pub fn new(layout: Layout, options: &ReadOptions) -> Self {
        let mut requests = vec![SmallVec::new(); layout.binding.header.width];
        layout.binding.required_columns().enumerate().for_each(|(request, index)| requests[index].push(request));
        Self { layout, options: options.clone(), requests }
    }

    pub fn decode_chunk(&self, chunk: &TextChunk) -> Result<(DecodedRows, CsvFindings)> {
        let text = chunk.text()?;
        let width = self.requests.len();
        let capacity = (count_line_breaks(text.as_bytes()) + 1).min(text.len() / width + 1);
        let mut state = ChunkState {
            tokenizer: Tokenizer::new(text, self.layout.dialect, chunk.first_line),
            builders: self
                .layout
                .binding
                .requests
                .iter()
                .map(|request| ColumnBuilder::new(request.kind, capacity))
                .collect(),
            decimals: DecimalParser::new(self.options.decimal, self.layout.dialect.separator),
            findings: CsvFindings::default(),
        };
        let mut lines = Vec::with_capacity(capacity);
        while state.tokenizer.has_record() {
            let line = state.tokenizer.line;
            if let Some(field_count) = state.tokenizer.skip_empty_line() {
                // A blank line is no row, unless one empty field is a whole row.
                match self.options.empty_rows {
                    _ if field_count == 1 && width > 1 => {}
                    Some(KeepOrSkip::Skip) => {}
                    Some(KeepOrSkip::Keep) => {
                        let empty = Field { text: "".into(), is_quoted: false };
                        (0..width).try_for_each(|index| self.append_field(&mut state, index, &empty, line))?;
                        lines.push(line);
                    }
                    None => state.findings.record_empty_line(line),
                }
                continue;
            }
            state.findings.record_row();
            let is_near_end = chunk.is_last && text.len() - state.tokenizer.position <= MAX_TOTAL_ROW_BYTES;
            if !(is_near_end && self.skip_total_row(&mut state.tokenizer)?) {
                self.decode_record(&mut state)?;
                lines.push(line);
            }
        }
        let ChunkState { builders, decimals, mut findings, .. } = state;
        findings.decimals = decimals.evidence;
        findings.is_last = chunk.is_last;
        let columns = builders.into_iter().map(|builder| TableColumn::from_delimited_text(builder.finish())).collect();
        Ok((DecodedRows { columns, row_count: lines.len(), locator: RowLocator::Lines(lines) }, findings))
    }

    /// Consumes the next record if it is the last, has the label of a total, and the user has chosen to skip it.
    fn skip_total_row(&self, tokenizer: &mut Tokenizer<'_>) -> Result<bool> {
        let mut lookahead = tokenizer.clone();
        let label = lookahead.read_field()?.text;
        let is_label = TOTAL_LABELS.iter().any(|total| total.eq_ignore_ascii_case(label.trim()));
        if !is_label || lookahead.is_record_end || self.layout.knows_first_field(&label) {
            return Ok(false);
        }
        lookahead.read_record()?;
        match self.options.total_row {
            _ if !lookahead.is_at_trailer() => Ok(false),
            Some(KeepOrSkip::Keep) => Ok(false),
            Some(KeepOrSkip::Skip) => {
                *tokenizer = lookahead;
                Ok(true)
            }
            None => Err(Error::input(format_args!(
                "line {} is the last and starts with {}, so it may be a row of totals: pass --total-row skip or --total-row keep",
                tokenizer.line,
                quote_text(&label)
            ))),
        }
    }

    fn decode_record(&self, state: &mut ChunkState<'_>) -> Result<()> {
        let record_start = state.tokenizer.clone();
        let line = record_start.line;
        for (index, requests) in self.requests.iter().enumerate() {
            if index > 0 && state.tokenizer.is_record_end {
                return Err(self.describe_field_count(record_start));
            }
            if let [request] = requests[..]
                && let ColumnBuilder::Float(numbers) = &mut state.builders[request]
                && let Some(number) = state.tokenizer.try_read_float(state.decimals.is_point_settled)
            {
                numbers.push(number);
                continue;
            }
            let field = state.tokenizer.read_field()?;
            state.findings.has_empty_field |= field.text.is_empty();
            if let Err(error) = self.append_field(state, index, &field, line) {
                // A field that is too many or too few shifts the others, so it is the cause.
                let field_count = record_start.clone().read_record()?.len();
                let is_valid =
                    (self.requests.len()..=self.requests.len() + self.layout.padding_count).contains(&field_count);
                return Err(if is_valid { error } else { self.describe_field_count(record_start) });
            }
        }
        let mut padding_count = 0;
        while !state.tokenizer.is_record_end {
            padding_count += 1;
            if padding_count > self.layout.padding_count || !state.tokenizer.read_field()?.text.trim().is_empty() {
                return Err(self.describe_field_count(record_start));
            }
        }
        Ok(())
    }

    fn append_field(&self, state: &mut ChunkState<'_>, index: usize, field: &Field<'_>, line: usize) -> Result<()> {
        for &request in &self.requests[index] {
            state.builders[request].append_field(field, &mut state.decimals, line).map_err(|message| {
                Error::input(format_args!("line {line}, column {}: {message}", self.layout.binding.header.label(index)))
            })?;
        }
        Ok(())
    }

    #[cold]
    fn describe_field_count(&self, mut record_start: Tokenizer<'_>) -> Error {
        let line = record_start.line;
        record_start.read_record().map_or_else(
            |error| error,
            |fields| {
                let fields = format_count(fields.len(), "field");
                let columns = format_count(self.requests.len(), "column");
                let separator = char::from(self.layout.dialect.separator);
                Error::input(format_args!(
                    "line {line} has {fields}, but the table has {columns} with --separator {separator:?}"
                ))
            },
        )
    }
}
