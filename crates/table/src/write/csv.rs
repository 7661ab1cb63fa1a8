//! Encodes outputs as delimited text.

use std::borrow::Cow;

use veronnx_onnx_ir::{Data, ElementType, Result};

use super::columns::{OutputColumns, OutputTable};
use super::kept::format_values;
use crate::text::{escape_formula, is_active_formula};

struct LineWriter {
    bytes: Vec<u8>,
    separator: u8,
    line_start: usize,
}

impl LineWriter {
    fn write_plain(&mut self, field: &str) {
        self.bytes.extend_from_slice(field.as_bytes());
        self.bytes.push(self.separator);
    }

    fn write_text(&mut self, field: &str) {
        if field.bytes().any(|byte| byte == self.separator || matches!(byte, b'"' | b'\n' | b'\r')) {
            self.write_plain(&format!("\"{}\"", field.replace('"', "\"\"")));
        } else {
            self.write_plain(field);
        }
    }

    fn end_line(&mut self) {
        self.bytes.truncate(self.bytes.len().saturating_sub(1).max(self.line_start));
        // Readers skip a blank line.
        if self.bytes[self.line_start..].trim_ascii().is_empty() {
            self.bytes.insert(self.line_start, b'"');
            self.bytes.push(b'"');
        }
        self.bytes.push(b'\n');
        self.line_start = self.bytes.len();
    }
}

pub(super) fn encode_header(table: &OutputTable<'_>, separator: u8) -> Vec<u8> {
    let mut writer = LineWriter { bytes: Vec::new(), separator, line_start: 0 };
    table.column_names().for_each(|name| writer.write_text(&escape_formula(name)));
    writer.end_line();
    writer.bytes
}

pub(super) fn encode_rows(table: &OutputTable<'_>, separator: u8) -> Result<Vec<u8>> {
    let kept = table.kept.iter().map(|(name, column)| format_values(name, column)).collect::<Result<Vec<_>>>()?;
    let bytes = Vec::with_capacity(12 * table.row_count * table.column_names().count());
    let mut writer = LineWriter { bytes, separator, line_start: 0 };
    let mut float_buffer = zmij::Buffer::new();
    let mut integer_buffer = itoa::Buffer::new();
    for row in 0..table.row_count {
        for text in kept.iter().map(|texts| texts[row].as_deref().unwrap_or_default()) {
            // An identifier must not change, so only what a spreadsheet would execute is escaped.
            writer.write_text(&if is_active_formula(text) { escape_formula(text) } else { Cow::Borrowed(text) });
        }
        for OutputColumns { names, elements } in &table.outputs {
            for index in row * names.len()..(row + 1) * names.len() {
                match (elements.data(), elements.element_type()) {
                    (Data::F32(values), _) => writer.write_plain(float_buffer.format(values[index])),
                    (Data::F64(values), _) => writer.write_plain(float_buffer.format(values[index])),
                    (Data::I64(values), ElementType::I64) => writer.write_plain(integer_buffer.format(values[index])),
                    (Data::String(texts), _) => writer.write_text(&escape_formula(&texts[index])),
                    _ => writer.write_plain(&elements.format_element_compact(index)),
                }
            }
        }
        writer.end_line();
    }
    Ok(writer.bytes)
}
