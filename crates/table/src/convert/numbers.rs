//! Converts a column to numbers. Floats are rounded, as a training library rounds them; no other value may change.

use std::borrow::Cow;

use arrow_array::cast::AsArray;
use arrow_array::types::{
    Decimal32Type, Decimal64Type, Decimal128Type, DecimalType, Float16Type, Float32Type, Float64Type, Int32Type,
    Int64Type,
};
use arrow_array::{Array, ArrowPrimitiveType, downcast_integer};
use arrow_schema::DataType;
use veronnx_onnx_ir::{Element, bf16, f16};

use super::strings::{is_text_type, visit_texts};
use super::{ColumnError, ColumnResult, TableColumn};
use crate::field::{MAX_EXACT_INTEGER, format_invalid_number, parse_float, parse_integer};

/// The exponent of the largest power of ten that float64 represents exactly.
const MAX_EXACT_SCALE: i8 = 22;

/// The element type of a numeric tensor.
pub(super) trait Number: Element + Copy {
    /// Returns `None` if the type is not a float and cannot represent `value`.
    fn from_float(value: f64) -> Option<Self>;

    /// Returns `None` if the type is not a float and cannot represent `value`.
    fn from_integer(value: i128) -> Option<Self>;

    fn to_float(self) -> f64;

    /// Returns the values of `array` if they already have this type.
    fn borrow_values(_array: &dyn Array) -> Option<&[Self]> {
        None
    }
}

macro_rules! impl_number {
    (@borrow $($arrow:ty)?) => {
        $(fn borrow_values(array: &dyn Array) -> Option<&[Self]> {
            array.as_primitive_opt::<$arrow>().map(|array| &array.values()[..])
        })?
    };
    (float $type:ty, $round:expr $(, $arrow:ty)?) => {
        impl Number for $type {
            fn from_float(value: f64) -> Option<Self> {
                Some($round(value))
            }

            // Through float64, as the same digits in a CSV file are. Converting an i128 is far slower than an i64.
            fn from_integer(value: i128) -> Option<Self> {
                Self::from_float(i64::try_from(value).map_or_else(|_| value as f64, |small| small as f64))
            }

            fn to_float(self) -> f64 {
                self.into()
            }

            impl_number!(@borrow $($arrow)?);
        }
    };
    (integer $($type:ty $(: $arrow:ty)?),*) => {$(
        impl Number for $type {
            fn from_float(value: f64) -> Option<Self> {
                Self::from_integer(value as i128).filter(|_| value.fract() == 0.0)
            }

            fn from_integer(value: i128) -> Option<Self> {
                value.try_into().ok()
            }

            fn to_float(self) -> f64 {
                self as f64
            }

            impl_number!(@borrow $($arrow)?);
        }
    )*};
}

impl_number!(float f16, f16::from_f64);
impl_number!(float bf16, bf16::from_f64);
impl_number!(float f32, |value| value as f32, Float32Type);
impl_number!(float f64, |value| value, Float64Type);
impl_number!(integer i8, i16, i32: Int32Type, i64: Int64Type, u8, u16, u32, u64);

impl Number for bool {
    fn from_float(value: f64) -> Option<Self> {
        Self::from_integer(u8::from_float(value)?.into())
    }

    fn from_integer(value: i128) -> Option<Self> {
        matches!(value, 0 | 1).then_some(value == 1)
    }

    fn to_float(self) -> f64 {
        self.into()
    }
}

/// Fails for the types whose storage is a number that is not their value, such as a date's.
pub(super) fn check_numeric_type(column: &TableColumn) -> ColumnResult<()> {
    use DataType::*;
    let type_name = match (&column.opaque_type, column.array.data_type()) {
        (Some(type_name), _) => type_name.clone(),
        (_, Boolean | Null) => return Ok(()),
        (_, data_type) if data_type.is_numeric() || is_text_type(data_type) => return Ok(()),
        (_, Timestamp(..)) => "timestamp".to_owned(),
        (_, Date32 | Date64) => "date".to_owned(),
        (_, Time32(_) | Time64(_)) => "time".to_owned(),
        (_, Duration(_) | Interval(_)) => "duration".to_owned(),
        (_, other) => other.to_string(),
    };
    Err(ColumnError::in_column(format_args!(
        "{type_name} values are not numbers: convert the column as it was converted for training"
    )))
}

pub(super) fn convert_to_numbers<T: Number>(column: &TableColumn) -> ColumnResult<Cow<'_, [T]>> {
    check_numeric_type(column)?;
    let array = &*column.array;
    if let Some(values) = T::borrow_values(array).filter(|_| array.null_count() == 0) {
        return Ok(Cow::Borrowed(values));
    }
    macro_rules! convert_integers {
        ($arrow:ty) => {
            convert_primitives::<$arrow, T>(array, |value| T::from_integer(value.into()))
        };
    }
    let convert_flag = |flag: Option<bool>| T::from_float(flag.map_or(f64::NAN, f64::from));
    let converted = downcast_integer! {
        array.data_type() => (convert_integers),
        DataType::Float16 => convert_primitives::<Float16Type, T>(array, |value| T::from_float(value.into())),
        DataType::Float32 => convert_primitives::<Float32Type, T>(array, |value| T::from_float(value.into())),
        DataType::Float64 => convert_primitives::<Float64Type, T>(array, T::from_float),
        DataType::Decimal32(_, scale) => convert_decimals::<Decimal32Type, T>(array, *scale),
        DataType::Decimal64(_, scale) => convert_decimals::<Decimal64Type, T>(array, *scale),
        DataType::Decimal128(_, scale) => convert_decimals::<Decimal128Type, T>(array, *scale),
        DataType::Boolean => array.as_boolean().iter().map(convert_flag).collect(),
        _ => None,
    };
    // Text is exact for every type, and it is what the message of an error shows.
    converted.map_or_else(|| parse_texts(column), Ok).map(Cow::Owned)
}

/// Returns `None` if any element cannot be converted.
fn convert_primitives<A: ArrowPrimitiveType, T: Number>(
    array: &dyn Array,
    convert: impl Fn(A::Native) -> Option<T>,
) -> Option<Vec<T>> {
    let array = array.as_primitive::<A>();
    let mut is_valid = true;
    // A loop without an early exit vectorizes.
    let convert_value = |&value: &A::Native| {
        let converted = convert(value);
        is_valid &= converted.is_some();
        converted.unwrap_or_default()
    };
    let mut numbers: Vec<T> = array.values().iter().map(convert_value).collect();
    if let Some(nulls) = array.nulls().filter(|nulls| nulls.null_count() > 0) {
        let missing = T::from_float(f64::NAN)?;
        (!nulls.inner()).set_indices().for_each(|index| numbers[index] = missing);
    }
    is_valid.then_some(numbers)
}

/// A quotient of two exact floats is correctly rounded, so it equals the parsed text of the decimal.
fn convert_decimals<A: DecimalType<Native: Into<i128>>, T: Number>(array: &dyn Array, scale: i8) -> Option<Vec<T>> {
    if !T::TYPE.is_float() || !(0..=MAX_EXACT_SCALE).contains(&scale) {
        return None;
    }
    let divisor = 10u128.pow(scale as u32) as f64;
    convert_primitives::<A, T>(array, |digits| {
        let digits = i64::try_from(digits.into()).ok()? as f64;
        T::from_float(digits / divisor).filter(|_| digits.abs() < MAX_EXACT_INTEGER)
    })
}

fn parse_texts<T: Number>(column: &TableColumn) -> ColumnResult<Vec<T>> {
    let mut numbers = Vec::with_capacity(column.array.len());
    visit_texts(column, &mut |text| {
        let text = text.unwrap_or_default();
        let number = if T::TYPE.is_float() {
            parse_float(text).and_then(T::from_float)
        } else {
            parse_integer(text).and_then(T::from_integer)
        };
        numbers.push(number.ok_or_else(|| format_invalid_number(text, T::TYPE))?);
        Ok(())
    })?;
    Ok(numbers)
}
