//! Reads JSON Lines: one object per line, whose keys are the columns. An absent key is a missing value.
//!
//! Values other than floats are decoded as text, which conversion then parses as it parses any other text.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use arrow_array::builder::{ListBuilder, StringBuilder};
use arrow_array::{ArrayRef, BooleanArray, Float64Array, Int64Array};
use foldhash::HashMap;
use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;
use veronnx_onnx_ir::{Error, Result};

use super::chunk::{Chunk, ChunkSource, OpenTable, TableContext};
use super::lines::{CHUNK_BYTES, TextChunk, TextReader, find_last_line_feed};
use super::stream::{InputStream, ReadProgress};
use crate::binding::{Binding, ColumnKind, Header};
use crate::convert::{DecodedRows, RowLocator, TableColumn};
use crate::text::quote_text;

/// The minimum number of lines that determine the columns.
const MIN_SAMPLE_LINES: usize = 8;

#[derive(serde::Deserialize)]
struct JsonString<'a>(#[serde(borrow)] Cow<'a, str>);

/// The entries of an object, in order and with their values unparsed.
struct Record<'a>(Vec<(JsonString<'a>, &'a RawValue)>);

impl<'a> Deserialize<'a> for Record<'a> {
    fn deserialize<D: Deserializer<'a>>(deserializer: D) -> Result<Self, D::Error> {
        struct RecordVisitor;
        impl<'a> Visitor<'a> for RecordVisitor {
            type Value = Record<'a>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("one JSON object on each line")
            }

            fn visit_map<M: MapAccess<'a>>(self, mut map: M) -> Result<Record<'a>, M::Error> {
                std::iter::from_fn(|| map.next_entry().transpose()).collect::<Result<_, _>>().map(Record)
            }
        }
        deserializer.deserialize_map(RecordVisitor)
    }
}

/// Returns the line number and the record of each line that is not blank.
fn parse_records(text: &str, first_line: usize) -> impl Iterator<Item = Result<(usize, Record<'_>)>> {
    let lines = (first_line..).zip(text.lines()).filter(|(_, content)| !content.trim().is_empty());
    lines.map(|(line, content)| match serde_json::from_str(content) {
        Ok(record) => Ok((line, record)),
        Err(error) => Err(Error::input(format_args!(
            "line {line} is not a JSON object: {}",
            error.to_string().replace("line 1 ", "")
        ))),
    })
}

/// The JSON type of a column's values in the first lines.
#[derive(Clone, Copy, PartialEq)]
enum JsonType {
    Null,
    Boolean,
    Integer,
    Float,
    Text,
    List,
}

impl JsonType {
    fn from_value(value: &RawValue) -> Self {
        let token = value.get();
        match token.as_bytes().first() {
            Some(b'n') => Self::Null,
            Some(b't' | b'f') => Self::Boolean,
            Some(b'[') => Self::List,
            _ if token.parse::<i64>().is_ok() => Self::Integer,
            Some(b'-' | b'0'..=b'9') if token.contains(['.', 'e', 'E']) => Self::Float,
            _ => Self::Text,
        }
    }

    fn unify(self, other: Self) -> Self {
        match (self, other) {
            (Self::Null, known) | (known, Self::Null) => known,
            (Self::Integer, Self::Float) | (Self::Float, Self::Integer) => Self::Float,
            _ if self == other => self,
            _ => Self::Text,
        }
    }
}

struct JsonDecoder {
    binding: Arc<Binding>,
    indices: HashMap<String, usize>,
    types: Vec<JsonType>,
}

struct JsonSource {
    reader: TextReader,
    decoder: Arc<JsonDecoder>,
    progress: ReadProgress,
}

pub(super) fn open_table(stream: InputStream, context: &TableContext<'_>) -> Result<OpenTable> {
    let mut reader = TextReader::new(stream.bytes, context.options.encoding.as_deref())?;
    let mut names = Vec::new();
    let mut indices = HashMap::<String, usize>::default();
    let mut types = Vec::new();
    for record in parse_records(reader.peek_lines(MIN_SAMPLE_LINES)?, 1) {
        for (JsonString(key), value) in record?.1.0 {
            let index = indices.get(&*key).copied().unwrap_or(names.len());
            if index == names.len() {
                indices.insert(key.to_string(), index);
                names.push(key.into_owned());
                types.push(JsonType::Null);
            }
            types[index] = types[index].unify(JsonType::from_value(value));
        }
    }
    if names.is_empty() {
        return Err(Error::input("the file has no rows"));
    }
    let list_flags = types.iter().map(|&json_type| json_type == JsonType::List).collect();
    let binding = context.bind_header(Header::from_names(names).with_list_flags(list_flags))?;
    let decoder = Arc::new(JsonDecoder { binding: Arc::clone(&binding), indices, types });
    Ok((Box::new(JsonSource { reader, decoder, progress: stream.progress }), binding))
}

impl ChunkSource for JsonSource {
    fn read_chunk(&mut self) -> Result<Option<Chunk>> {
        let Some(chunk) = self.reader.read_chunk(CHUNK_BYTES, find_last_line_feed)? else { return Ok(None) };
        let decoder = Arc::clone(&self.decoder);
        let decode = move || decoder.binding.build_batch(&decoder.decode_chunk(&chunk)?);
        Ok(Some(Chunk { decode: Box::new(decode), progress: self.progress.fraction() }))
    }
}

impl JsonDecoder {
    fn decode_chunk(&self, chunk: &TextChunk) -> Result<DecodedRows> {
        let mut values = vec![None; self.types.len()];
        self.binding.required_columns().for_each(|index| values[index] = Some(Vec::new()));
        let mut lines = Vec::new();
        for record in parse_records(chunk.text()?, chunk.first_line) {
            let (line, Record(entries)) = record?;
            for (JsonString(key), value) in entries {
                let describe_key =
                    |problem: &str| Error::input(format_args!("line {line}: key {} {problem}", quote_text(&key)));
                match self.indices.get(&*key).map(|&index| &mut values[index]) {
                    Some(Some(column)) if column.len() > lines.len() => return Err(describe_key("occurs twice")),
                    Some(Some(column)) => column.push(Some(value).filter(|value| value.get() != "null")),
                    None if !self.binding.is_by_name => {
                        return Err(describe_key("is not among the keys of the first lines"));
                    }
                    _ => {}
                }
            }
            lines.push(line);
            values.iter_mut().flatten().for_each(|column| column.resize(lines.len(), None));
        }
        let mut columns = Vec::new();
        for request in &self.binding.requests {
            let values = values[request.index].as_deref().unwrap_or_default();
            let array = build_array(values, self.types[request.index], request.kind).map_err(|(row, message)| {
                Error::input(format_args!(
                    "line {}, column {}: {message}",
                    lines[row],
                    self.binding.header.label(request.index)
                ))
            })?;
            columns.push(TableColumn::from(array));
        }
        Ok(DecodedRows { columns, row_count: lines.len(), locator: RowLocator::Lines(lines) })
    }
}

/// An error has the index of the row and a message.
fn build_array(
    values: &[Option<&RawValue>],
    json_type: JsonType,
    kind: ColumnKind,
) -> Result<ArrayRef, (usize, String)> {
    fn parse_all<T: std::str::FromStr, A: FromIterator<Option<T>>>(
        values: &[Option<&RawValue>],
    ) -> Result<A, (usize, String)> {
        let parse_value = |(row, value): (usize, &Option<&RawValue>)| {
            let parsed = value.map(|value| {
                value
                    .get()
                    .parse()
                    .map_err(|_| (row, format!("{value} has another type than the values of the first lines")))
            });
            parsed.transpose()
        };
        values.iter().enumerate().map(parse_value).collect()
    }
    let parse_float =
        |value: &Option<&RawValue>| value.map_or(Some(f64::NAN), |value| fast_float2::parse(value.get()).ok());
    Ok(match (json_type, kind) {
        (_, ColumnKind::Float)
            if let Some(numbers) =
                values.iter().map(parse_float).collect::<Option<Vec<_>>>().filter(|_| json_type != JsonType::List) =>
        {
            Arc::new(Float64Array::from(numbers))
        }
        (JsonType::Boolean, ColumnKind::Verbatim) => Arc::new(parse_all::<bool, BooleanArray>(values)?),
        (JsonType::Integer, ColumnKind::Verbatim) => Arc::new(parse_all::<i64, Int64Array>(values)?),
        (JsonType::Float, ColumnKind::Verbatim) => Arc::new(parse_all::<f64, Float64Array>(values)?),
        (JsonType::List, ColumnKind::Float | ColumnKind::Integer | ColumnKind::Text) => {
            let mut lists = ListBuilder::new(StringBuilder::new());
            for (row, value) in values.iter().enumerate() {
                value
                    .iter()
                    .try_for_each(|value| append_leaves(value, lists.values(), 0))
                    .map_err(|message| (row, message))?;
                lists.append(value.is_some());
            }
            Arc::new(lists.finish())
        }
        _ => {
            let mut texts = StringBuilder::new();
            for (row, value) in values.iter().enumerate() {
                texts.append_option(value.map(decode_text).transpose().map_err(|message| (row, message))?);
            }
            Arc::new(texts.finish())
        }
    })
}

/// Returns the content of a string, or the token of any other value.
fn decode_text(value: &RawValue) -> Result<Cow<'_, str>, String> {
    if !value.get().starts_with('"') {
        return Ok(value.get().into());
    }
    serde_json::from_str(value.get()).map(|JsonString(text)| text).map_err(|error| error.to_string())
}

/// Appends the scalars of nested lists in row-major order.
fn append_leaves(value: &RawValue, leaves: &mut StringBuilder, depth: usize) -> Result<(), String> {
    const MAX_DEPTH: usize = 64;
    match JsonType::from_value(value) {
        JsonType::Null => leaves.append_null(),
        JsonType::List if depth >= MAX_DEPTH => {
            return Err(format!("the nesting of lists exceeds the limit of {MAX_DEPTH}"));
        }
        JsonType::List => {
            let items: Vec<&RawValue> = serde_json::from_str(value.get()).map_err(|error| error.to_string())?;
            items.into_iter().try_for_each(|item| append_leaves(item, leaves, depth + 1))?;
        }
        _ => leaves.append_value(decode_text(value)?),
    }
    Ok(())
}
