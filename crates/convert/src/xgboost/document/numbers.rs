//! Decodes arrays of numbers.

use std::str::FromStr;

use veronnx_onnx_ir::{Error, Result};

/// A type that numbers are read as. Text is parsed directly to it, so that a float32 is rounded only once.
pub(in crate::xgboost) trait Number: FromStr {
    /// Describes the valid values in an error message.
    const DESCRIPTION: &str;

    fn from_f64(value: f64) -> Option<Self>;
}

impl Number for f32 {
    const DESCRIPTION: &str = "a number";

    fn from_f64(value: f64) -> Option<Self> {
        Some(value as f32)
    }
}

impl Number for f64 {
    const DESCRIPTION: &str = "a number";

    fn from_f64(value: f64) -> Option<Self> {
        Some(value)
    }
}

impl Number for i64 {
    const DESCRIPTION: &str = "an integer";

    fn from_f64(value: f64) -> Option<Self> {
        let integer = value as i64;
        (integer as f64 == value).then_some(integer)
    }
}

/// The type of a number in UBJSON. Numbers are big-endian.
#[derive(Clone, Copy, Debug)]
pub(in crate::xgboost) enum NumberType {
    Int8,
    UInt8,
    Int16,
    Int32,
    Int64,
    Float32,
    Float64,
}

impl NumberType {
    pub fn from_marker(marker: u8) -> Option<Self> {
        match marker {
            b'i' => Some(Self::Int8),
            b'U' => Some(Self::UInt8),
            b'I' => Some(Self::Int16),
            b'l' => Some(Self::Int32),
            b'L' => Some(Self::Int64),
            b'd' => Some(Self::Float32),
            b'D' => Some(Self::Float64),
            _ => None,
        }
    }

    pub fn byte_count(self) -> usize {
        match self {
            Self::Int8 | Self::UInt8 => 1,
            Self::Int16 => 2,
            Self::Int32 | Self::Float32 => 4,
            Self::Int64 | Self::Float64 => 8,
        }
    }

    /// Decodes the number that `bytes` start with.
    pub fn decode(self, bytes: &[u8]) -> Option<f64> {
        Some(match self {
            Self::Int8 => i8::from_be_bytes(*bytes.first_chunk()?).into(),
            Self::UInt8 => u8::from_be_bytes(*bytes.first_chunk()?).into(),
            Self::Int16 => i16::from_be_bytes(*bytes.first_chunk()?).into(),
            Self::Int32 => i32::from_be_bytes(*bytes.first_chunk()?).into(),
            Self::Int64 => i64::from_be_bytes(*bytes.first_chunk()?) as f64,
            Self::Float32 => f32::from_be_bytes(*bytes.first_chunk()?).into(),
            Self::Float64 => f64::from_be_bytes(*bytes.first_chunk()?),
        })
    }
}

/// The undecoded elements of an array.
#[derive(Debug)]
pub(in crate::xgboost) enum NumberArray<'a> {
    /// One or more JSON literals, separated by commas.
    Text(&'a str),
    /// The data of a typed UBJSON array.
    Packed(NumberType, &'a [u8]),
}

impl NumberArray<'_> {
    pub fn decode<T: Number>(&self) -> Result<Vec<T>> {
        match *self {
            Self::Text(text) => collect_numbers(text.split(',').map(|literal| parse_literal(literal.trim_ascii()))),
            Self::Packed(number_type, bytes) => {
                let elements = bytes.chunks_exact(number_type.byte_count());
                collect_numbers(elements.map(|element| T::from_f64(number_type.decode(element)?)))
            }
        }
    }
}

/// Parses a JSON number, `NaN`, `Infinity` or a boolean.
pub(super) fn parse_literal<T: Number>(literal: &str) -> Option<T> {
    match literal {
        "true" => T::from_f64(1.0),
        "false" => T::from_f64(0.0),
        _ => literal.parse().ok().or_else(|| T::from_f64(literal.parse().ok()?)),
    }
}

/// Fails with the index of the first of `elements` that is `None`.
pub(super) fn collect_numbers<T: Number>(elements: impl Iterator<Item = Option<T>>) -> Result<Vec<T>> {
    let mut numbers = Vec::with_capacity(elements.size_hint().0);
    for element in elements {
        let Some(number) = element else {
            return Err(Error::invalid(format_args!("element {} is not {}", numbers.len(), T::DESCRIPTION)));
        };
        numbers.push(number);
    }
    Ok(numbers)
}
