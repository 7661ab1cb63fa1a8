//! Constructors of common PFA expressions.

use serde_json::{Value as Json, json};

use crate::DataType;

/// Returns the Avro type of the elements that steps read and produce. Floats of both precisions are doubles.
pub fn avro_type(data_type: DataType) -> &'static str {
    match data_type {
        DataType::F32 | DataType::F64 => "double",
        DataType::I64 => "long",
        DataType::Text => "string",
    }
}

/// Returns the Avro type of an array of `items`.
pub fn array_of(items: impl Into<Json>) -> Json {
    json!({"type": "array", "items": items.into()})
}

/// Returns a number literal. JSON has no NaN or infinity, so those are written as quotients.
pub fn number(value: f64) -> Json {
    match value {
        _ if value.is_finite() => json!({"double": value}),
        _ if value.is_nan() => json!({"/": [0.0, 0.0]}),
        _ => json!({"/": [value.signum(), 0.0]}),
    }
}

/// Returns an array of `values`, whose Avro type is `items`.
pub fn array(items: impl Into<Json>, values: Vec<Json>) -> Json {
    json!({"type": array_of(items), "new": values})
}

/// Returns a row of width 1, whose element `value` has the Avro type `items`.
pub fn wrap_in_row(items: &str, value: Json) -> Json {
    array(items, vec![value])
}

/// Returns the element of `array` at `index`.
pub fn get_item(array: Json, index: Json) -> Json {
    json!({"attr": array, "path": [index]})
}

/// Returns `then_branch` if `condition` is true, and otherwise `else_branch`.
pub fn if_else(condition: Json, then_branch: Json, else_branch: Json) -> Json {
    json!({"if": condition, "then": [then_branch], "else": [else_branch]})
}

/// Maps each double `x` of `row` to the double `body`.
pub fn map(row: Json, body: Json) -> Json {
    map_as(row, "double", "double", body)
}

/// Maps each element `x` of `row`, of type `from`, to `body`, of type `to`.
pub fn map_as(row: Json, from: &str, to: impl Into<Json>, body: Json) -> Json {
    json!({"a.map": [row, {"params": [{"x": from}], "ret": to.into(), "do": [body]}]})
}

/// Maps each pair of doubles `x` from `left` and `y` from `right` to the double `body`.
pub fn zip(left: Json, right: Json, body: Json) -> Json {
    json!({"a.zipmap": [left, right, {"params": [{"x": "double"}, {"y": "double"}], "ret": "double", "do": [body]}]})
}

/// Returns the element of `array` at `index`, as a row of width 1.
pub(crate) fn select_element(data_type: DataType, array: Json, position: Json) -> Json {
    wrap_in_row(avro_type(data_type), get_item(array, position))
}
