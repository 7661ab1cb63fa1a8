//! The input and output records. A column of width 1 is a scalar field, and a wider one is an array.

use serde_json::{Map, Value as Json, json};

use super::Document;
use super::expression::{array_of, avro_type, get_item, map_as, wrap_in_row};
use crate::names::Names;
use crate::{BoundaryColumn, DataType, Field};

/// Replaces the characters of `name` that Avro does not allow.
pub(super) fn to_identifier(name: &str) -> String {
    let sanitized = name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    if sanitized.starts_with(|c: char| c.is_ascii_digit()) { format!("_{sanitized}") } else { sanitized }
}

fn get_field_type(data_type: DataType) -> &'static str {
    if data_type == DataType::F32 { "float" } else { avro_type(data_type) }
}

/// Returns the Avro type of a record of `columns`, and renames those whose names are invalid or duplicate.
pub(super) fn declare_record(record: &str, columns: &mut [BoundaryColumn]) -> Json {
    let mut used_names = Names::default();
    let conflicting = columns
        .iter_mut()
        .filter(|column| to_identifier(&column.name) != column.name || !used_names.reserve(&column.name));
    for column in conflicting.collect::<Vec<_>>() {
        column.name = used_names.generate_unique(&to_identifier(&column.name));
    }
    let fields = columns.iter().map(|BoundaryColumn { name, field: Field { name: original_name, column_type, .. } }| {
        let items = get_field_type(column_type.data_type);
        json!({"name": name, "type": if column_type.width == 1 { items.into() } else { array_of(items) }, "doc": original_name})
    });
    json!({"type": "record", "name": record, "fields": fields.collect::<Vec<_>>()})
}

/// Binds a field of the input record to a symbol, as a row that steps can read.
pub(super) fn read_field(document: &mut Document, column: &BoundaryColumn) -> Json {
    let data_type = column.field.column_type.data_type;
    let width = column.field.column_type.width;
    let field = json!({"attr": "input", "path": [{"string": column.name}]});
    let mut row = if width == 1 { wrap_in_row(get_field_type(data_type), field) } else { field };
    if data_type == DataType::F32 {
        row = map_as(row, "float", "double", json!({"cast.double": "x"}));
    }
    document.bind_column(row, data_type)
}

/// Returns the output record of `rows`.
pub(super) fn build_record(record: &str, columns: &[BoundaryColumn], rows: Vec<Json>) -> Json {
    let fields = columns.iter().zip(rows).map(|(BoundaryColumn { name, field }, mut row)| {
        if field.column_type.data_type == DataType::F32 {
            row = map_as(row, "double", "float", json!({"cast.float": "x"}));
        }
        (name.clone(), if field.column_type.width == 1 { get_item(row, json!(0)) } else { row })
    });
    json!({"type": record, "new": fields.collect::<Map<_, _>>()})
}
