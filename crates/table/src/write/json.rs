//! Encodes outputs as JSON and JSON Lines.
//!
//! A tensor is nested arrays. NaN and infinities are the strings `NaN`, `inf` and `-inf`.

use std::io::{self, Write};

use serde::ser::{Error as _, SerializeSeq};
use serde::{Serialize, Serializer};
use veronnx_onnx_ir::{Data, Error, Result, Tensor, Text, Value, with_type};

use super::columns::{OutputColumns, OutputTable};
use super::destination::describe_write_error;
use super::kept::format_json_tokens;
use super::spill::Spill;

/// Encodes one object per row, with the columns that a CSV file would have.
pub(super) fn encode_lines(table: &OutputTable<'_>) -> Result<Vec<u8>> {
    let kept = table.kept.iter().map(|(name, column)| format_json_tokens(name, column)).collect::<Result<Vec<_>>>()?;
    let keys: Vec<_> =
        table.column_names().map(|name| format!("{}:", serde_json::Value::from(name.as_str()))).collect();
    let mut bytes = Vec::new();
    for row in 0..table.row_count {
        let mut keys = keys.iter().enumerate();
        let mut write_key = |bytes: &mut Vec<u8>| {
            if let Some((index, key)) = keys.next() {
                bytes.extend_from_slice(if index == 0 { b"" } else { b"," });
                bytes.extend_from_slice(key.as_bytes());
            }
        };
        bytes.push(b'{');
        for tokens in &kept {
            write_key(&mut bytes);
            bytes.extend_from_slice(tokens[row].as_bytes());
        }
        for OutputColumns { names, elements } in &table.outputs {
            for offset in row * names.len()..(row + 1) * names.len() {
                write_key(&mut bytes);
                serde_json::to_writer(&mut bytes, &TensorSlice { tensor: elements, shape: &[], offset })
                    .map_err(Error::input)?;
            }
        }
        bytes.extend_from_slice(b"}\n");
    }
    Ok(bytes)
}

/// Writes one object with an entry per column. The first `kept_count` of `columns` hold JSON tokens.
pub(super) fn write_document(columns: &[(String, Spill)], kept_count: usize, file: &mut impl Write) -> Result<()> {
    let describe_error = |error: serde_json::Error| describe_write_error(io::Error::from(error));
    file.write_all(b"{").map_err(describe_write_error)?;
    for (index, (name, batches)) in columns.iter().enumerate() {
        let comma = if index == 0 { "" } else { "," };
        write!(file, "{comma}{}:", serde_json::Value::from(name.as_str())).map_err(describe_write_error)?;
        if index < kept_count {
            write_tokens(batches, file)?;
        } else {
            serde_json::to_writer(&mut *file, batches).map_err(describe_error)?;
        }
    }
    file.write_all(b"}\n").map_err(describe_write_error)
}

fn write_tokens(batches: &Spill, file: &mut impl Write) -> Result<()> {
    file.write_all(b"[").map_err(describe_write_error)?;
    let mut comma = "";
    for batch in batches.read_tensors() {
        for token in batch?.values::<Text>()? {
            write!(file, "{comma}{token}").map_err(describe_write_error)?;
            comma = ",";
        }
    }
    file.write_all(b"]").map_err(describe_write_error)
}

struct JsonValue(Value);

/// The elements from `offset` on that fill `shape`.
struct TensorSlice<'a> {
    tensor: &'a Tensor,
    shape: &'a [usize],
    offset: usize,
}

impl Serialize for Spill {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if let Some(value) = self.only_batch() {
            return JsonValue(value.clone()).serialize(serializer);
        }
        let mut rows = serializer.serialize_seq(None)?;
        for batch in self.read_batches() {
            match batch.map_err(S::Error::custom)? {
                Value::Tensor(ref tensor) if let [count, shape @ ..] = tensor.shape() => {
                    TensorSlice::split(tensor, *count, shape, 0).try_for_each(|row| rows.serialize_element(&row))?;
                }
                other => {
                    let maps = other.sequence().map_err(S::Error::custom)?;
                    maps.iter().try_for_each(|row| rows.serialize_element(&JsonValue(row)))?;
                }
            }
        }
        rows.end()
    }
}

impl<'a> TensorSlice<'a> {
    /// Returns `count` consecutive slices of `shape`, from `offset` on.
    fn split(tensor: &'a Tensor, count: usize, shape: &'a [usize], offset: usize) -> impl Iterator<Item = Self> {
        let stride: usize = shape.iter().product();
        (0..count).map(move |index| Self { tensor, shape, offset: offset + index * stride })
    }
}

impl Serialize for JsonValue {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match &self.0 {
            Value::Tensor(tensor) => TensorSlice { tensor, shape: tensor.shape(), offset: 0 }.serialize(serializer),
            Value::Sequence(items) => serializer.collect_seq(items.iter().map(JsonValue)),
            Value::Optional(item) => item.as_deref().cloned().map(JsonValue).serialize(serializer),
            Value::Map(map) => {
                let build_entry = |offset| {
                    (map.keys().format_element(offset), TensorSlice { tensor: map.values(), shape: &[], offset })
                };
                serializer.collect_map((0..map.keys().len()).map(build_entry))
            }
        }
    }
}

impl Serialize for TensorSlice<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self { tensor, shape, offset } = *self;
        if let [count, shape @ ..] = shape {
            return serializer.collect_seq(Self::split(tensor, *count, shape, offset));
        }
        let element = tensor.element_type();
        match tensor.data() {
            Data::F16(values) if values[offset].is_finite() => serializer.serialize_f32(values[offset].into()),
            Data::Bf16(values) if values[offset].is_finite() => serializer.serialize_f32(values[offset].into()),
            Data::F32(values) if values[offset].is_finite() => serializer.serialize_f32(values[offset]),
            Data::F64(values) if values[offset].is_finite() => serializer.serialize_f64(values[offset]),
            Data::U8(codes) if element.is_low_precision() && element.decode(codes[offset]).is_finite() => {
                let number = element.decode(codes[offset]);
                if element.integer_range().is_some() {
                    serializer.serialize_i64(number as i64)
                } else {
                    serializer.serialize_f64(number)
                }
            }
            _ => with_type!(element, [I8, I16, I32, I64, U8, U16, U32, U64, Bool],
                T => tensor.values::<T>().map_err(S::Error::custom)?[offset].serialize(serializer),
                _ => serializer.serialize_str(&tensor.format_element(offset))),
        }
    }
}
