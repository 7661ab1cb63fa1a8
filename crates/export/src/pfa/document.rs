//! The PFA document builder that transforms add their cells and functions to.

use serde_json::{Map, Value as Json, json};

use super::expression::{array, array_of, if_else, map, map_as, number};
use crate::{ColumnType, DataType, Precision};

/// A PFA document under construction.
///
/// A step sees each row of a column as an array, even at width 1. Its items have the
/// [`avro_type`](super::expression::avro_type) of the column, and the document rounds the items of an `f32` column.
/// Parameters and user strings belong in PFA cells, where they cannot be mistaken for symbols.
#[derive(Debug, Default)]
pub struct Document {
    cells: Map<String, Json>,
    functions: Map<String, Json>,
    action: Vec<Json>,
}

impl Document {
    /// Adds a PFA cell of `avro_type`, and returns the expression that reads it.
    pub fn add_constant(&mut self, avro_type: Json, value: Json) -> Json {
        let name = format!("constant{}", self.cells.len());
        self.cells.insert(name.clone(), json!({"type": avro_type, "init": value}));
        json!({"cell": name})
    }

    /// Adds a constant record. Each of `fields` is a name, an Avro type and a value.
    pub fn add_record(&mut self, fields: &[(&str, Json, Json)]) -> Json {
        let types: Vec<_> =
            fields.iter().map(|(name, field_type, _)| json!({"name": name, "type": field_type})).collect();
        let values = fields.iter().map(|(name, _, value)| (*name, value.clone())).collect();
        self.add_constant(
            json!({"type": "record", "name": format!("Constant{}", self.cells.len()), "fields": types}),
            values,
        )
    }

    /// Adds a constant array of `values`, rounded to `precision`.
    pub fn add_vector(&mut self, precision: Precision, values: &[f64]) -> Json {
        let values = values.iter().map(|&value| precision.round(value));
        if values.clone().all(f64::is_finite) {
            self.add_constant(array_of("double"), values.collect())
        } else {
            array("double", values.map(number).collect())
        }
    }

    /// Binds `value` to a new symbol, so that it is computed once.
    pub fn bind(&mut self, value: Json) -> Json {
        let name = format!("value{}", self.action.len());
        self.action.push(json!({"let": {&name: value}}));
        name.into()
    }

    /// Returns a call of the function `definition`, which is added to the document once. `name` must be an identifier.
    pub fn call(&mut self, name: &str, definition: Json, arguments: &[Json]) -> Json {
        let mut name = name.to_owned();
        while self.functions.get(&name).is_some_and(|other| *other != definition) {
            name.push('_');
        }
        self.functions.insert(name.clone(), definition);
        json!({format!("u.{name}"): arguments})
    }

    /// Converts a numeric `row` of type `from` to the precision `to`.
    pub fn convert(&mut self, mut row: Json, from: ColumnType, to: Precision) -> Json {
        if from.data_type == DataType::I64 {
            let x = if to == Precision::Single {
                self.call("shortened", define_round_to_odd(), &[json!("x")])
            } else {
                json!("x")
            };
            row = map_as(row, "long", "double", json!({"cast.double": [x]}));
        }
        if from.data_type == DataType::F32 { row } else { self.round(row, to) }
    }

    /// Rounds a `row` of doubles to `precision`.
    pub fn round(&mut self, row: Json, precision: Precision) -> Json {
        match precision {
            Precision::Single => map(row, self.call("nearestFloat", define_round_to_float(), &[json!("x")])),
            Precision::Double => row,
        }
    }

    /// Rounds `row` to `data_type`, and binds it to a new symbol.
    pub(super) fn bind_column(&mut self, row: Json, data_type: DataType) -> Json {
        let row = if data_type == DataType::F32 { self.round(row, Precision::Single) } else { row };
        self.bind(row)
    }

    /// Returns the document, with `result` as the last expression of its action.
    pub(super) fn finish(mut self, result: Json) -> Json {
        self.action.push(result);
        json!({"method": "map", "cells": self.cells, "fcns": self.functions, "action": self.action})
    }
}

/// Defines a function that returns a long which a double represents exactly, and which rounds to the same float as `x`.
///
/// Rounding `x` directly to a double could produce a midpoint between two floats. An odd multiple of 1024 is never one.
fn define_round_to_odd() -> Json {
    let limit = 1i64 << f64::MANTISSA_DIGITS;
    let remainder = json!({"%": ["x", {"long": 2048}]});
    let is_large = json!({"||": [{">": ["x", {"long": limit}]}, {"<": ["x", {"long": -limit}]}]});
    let odd = json!({"+": [{"-": ["x", remainder]}, 1024]});
    let body = if_else(json!({"&&": [is_large, {"!=": [remainder, 0]}]}), odd, json!("x"));
    json!({"params": [{"x": "long"}], "ret": "long", "do": [body]})
}

/// Defines a function that rounds a double to float precision with arithmetic only.
///
/// `cast.float` should do this, but an engine such as Titus stores floats as doubles and does not round.
/// A scaled value could then fall on the other side of a tree's threshold.
fn define_round_to_float() -> Json {
    let magnitude = json!({"m.abs": "x"});
    // The midpoint between the largest float and 2¹²⁸.
    let overflows = json!({">=": [magnitude, f64::from(f32::MAX) + 2f64.powi(103)]});
    let infinity = json!({"*": ["x", f64::MAX]});
    // Doubles near `shift` have the same spacing as subnormal floats.
    let shift = 1.5 * 2f64.powi(-97);
    let is_subnormal = json!({"<": [magnitude, f64::from(f32::MIN_POSITIVE)]});
    let subnormal = json!({"m.copysign": [{"-": [{"+": ["x", shift]}, shift]}, "x"]});
    // Veltkamp's splitting drops the last 29 bits.
    let scaled = json!({"*": ["x", 2f64.powi(29) + 1.0]});
    let normal = json!({"-": [scaled, {"-": [scaled, "x"]}]});
    let body = if_else(overflows, infinity, if_else(is_subnormal, subnormal, normal));
    json!({"params": [{"x": "double"}], "ret": "double", "do": [body]})
}
