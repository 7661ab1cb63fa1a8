//! Codecs for the float8, float6, float4, int4 and int2 types. In memory, each code occupies the low bits of one byte.

use std::ops::RangeInclusive;

use super::ElementType;

/// Options for converting a number that a float8 type cannot represent exactly.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rounding {
    /// Whether an out-of-range number is clamped to the largest finite value, instead of becoming infinity or NaN.
    pub saturate: bool,
    /// In float8e8m0, a significand above this threshold rounds up to the next power of two.
    pub round_up_above: f64,
}

impl Default for Rounding {
    fn default() -> Self {
        Self { saturate: true, round_up_above: 1.0 }
    }
}

/// The codes that a float format reserves for non-finite values.
#[derive(Clone, Copy, PartialEq)]
enum ReservedCodes {
    None,
    /// The maximum exponent encodes infinity and NaN, as in IEEE 754.
    InfinityAndNan,
    /// The maximum magnitude encodes NaN.
    NanAtMaxMagnitude,
    /// The code of negative zero encodes NaN.
    NanAtNegativeZero,
}

/// A float format of at most 8 bits with a sign, an exponent and a fraction.
#[derive(Clone, Copy)]
struct Minifloat {
    sign_mask: u8,
    fraction_bits: i32,
    bias: i32,
    reserved_codes: ReservedCodes,
}

impl Minifloat {
    fn from_element_type(element_type: ElementType) -> Option<Self> {
        let (fraction_bits, bias, reserved_codes) = match element_type {
            ElementType::F8E4M3Fn => (3, 7, ReservedCodes::NanAtMaxMagnitude),
            ElementType::F8E4M3FnUz => (3, 8, ReservedCodes::NanAtNegativeZero),
            ElementType::F8E5M2 => (2, 15, ReservedCodes::InfinityAndNan),
            ElementType::F8E5M2FnUz => (2, 16, ReservedCodes::NanAtNegativeZero),
            ElementType::F6E2M3 => (3, 1, ReservedCodes::None),
            ElementType::F6E3M2 => (2, 3, ReservedCodes::None),
            ElementType::F4E2M1 => (1, 1, ReservedCodes::None),
            _ => return None,
        };
        Some(Self { sign_mask: 1 << (element_type.bit_width() - 1), fraction_bits, bias, reserved_codes })
    }

    fn max_finite_code(self) -> u8 {
        match self.reserved_codes {
            ReservedCodes::InfinityAndNan => self.sign_mask - 1 - (1 << self.fraction_bits),
            ReservedCodes::NanAtMaxMagnitude => self.sign_mask - 2,
            ReservedCodes::None | ReservedCodes::NanAtNegativeZero => self.sign_mask - 1,
        }
    }

    fn decode(self, code: u8) -> f64 {
        let magnitude = code & (self.sign_mask - 1);
        let exponent = i32::from(magnitude >> self.fraction_bits).max(1);
        let significand = i32::from(magnitude) - ((exponent - 1) << self.fraction_bits);

        let number = match self.reserved_codes {
            ReservedCodes::NanAtNegativeZero if code == self.sign_mask => f64::NAN,
            ReservedCodes::InfinityAndNan if magnitude == self.max_finite_code() + 1 => f64::INFINITY,
            _ if magnitude > self.max_finite_code() => f64::NAN,
            _ => f64::from(significand) * 2f64.powi(exponent - self.bias - self.fraction_bits),
        };
        if code & self.sign_mask == 0 { number } else { -number }
    }

    fn encode(self, number: f64, saturate: bool) -> u8 {
        let exponent = (extract_exponent(number) + self.bias).max(1);
        let significand = (number.abs() * 2f64.powi(self.fraction_bits + self.bias - exponent)).round_ties_even();
        // A significand that rounds up to 2 carries into the exponent.
        let magnitude = f64::from((exponent - 1) << self.fraction_bits) + significand;
        let sign = if number.is_sign_negative() { self.sign_mask } else { 0 };

        match self.reserved_codes {
            ReservedCodes::NanAtNegativeZero if magnitude == 0.0 => 0,
            _ if magnitude <= self.max_finite_code().into() => sign | magnitude as u8,
            ReservedCodes::None if number.is_nan() => 0,
            ReservedCodes::None => sign | self.max_finite_code(),
            _ if saturate && !number.is_nan() => sign | self.max_finite_code(),
            ReservedCodes::InfinityAndNan if !number.is_nan() => sign | (self.max_finite_code() + 1),
            ReservedCodes::NanAtNegativeZero => self.sign_mask,
            _ => sign | (self.sign_mask - 1),
        }
    }
}

/// Returns `floor(log2(|number|))` for a normal `number`.
fn extract_exponent(number: f64) -> i32 {
    (number.abs().to_bits() >> 52) as i32 - 1023
}

/// float8e8m0 consists of a biased exponent, with no sign or fraction.
const E8M0_BIAS: i32 = 127;
const E8M0_NAN: u8 = 255;

fn encode_e8m0(number: f64, rounding: Rounding) -> u8 {
    let exponent = extract_exponent(number);
    let rounds_up = number.abs() / 2f64.powi(exponent) > rounding.round_up_above;
    let code = exponent + i32::from(rounds_up) + E8M0_BIAS;
    let clamped_code = code.clamp(0, i32::from(E8M0_NAN) - 1);
    if !number.is_nan() && (rounding.saturate || clamped_code == code) { clamped_code as u8 } else { E8M0_NAN }
}

impl ElementType {
    /// Returns whether this is a float type of at most 8 bits, or an integer type of fewer than 8 bits.
    pub fn is_low_precision(self) -> bool {
        matches!(self, Self::F8E8M0 | Self::U4 | Self::I4 | Self::U2 | Self::I2)
            || Minifloat::from_element_type(self).is_some()
    }

    /// Returns the value range of an integer type of at most 32 bits, or `None` for any other type.
    pub fn integer_range(self) -> Option<RangeInclusive<i64>> {
        match self {
            Self::U2 | Self::U4 | Self::U8 | Self::U16 | Self::U32 => Some(0..=(1 << self.bit_width()) - 1),
            Self::I2 | Self::I4 | Self::I8 | Self::I16 | Self::I32 => {
                Some(-(1 << (self.bit_width() - 1))..=(1 << (self.bit_width() - 1)) - 1)
            }
            _ => None,
        }
    }

    /// Decodes a `code` of a [low-precision](Self::is_low_precision) type.
    pub fn decode(self, code: u8) -> f64 {
        if let Some(format) = Minifloat::from_element_type(self) {
            return format.decode(code);
        }
        let padding_bits = 8 - self.bit_width().min(8);
        match self {
            Self::F8E8M0 if code == E8M0_NAN => f64::NAN,
            Self::F8E8M0 => 2f64.powi(i32::from(code) - E8M0_BIAS),
            Self::I4 | Self::I2 => ((code << padding_bits).cast_signed() >> padding_bits).into(),
            _ => (code << padding_bits >> padding_bits).into(),
        }
    }

    /// Encodes `number` in a [low-precision](Self::is_low_precision) type. Floats round to even, and integers towards 0.
    ///
    /// ONNX leaves the result outside an integer type's range undefined. The code is then 0, as in `ml_dtypes`.
    pub fn encode(self, number: f64, rounding: Rounding) -> u8 {
        if let Some(format) = Minifloat::from_element_type(self) {
            return format.encode(number, rounding.saturate);
        }
        if self == Self::F8E8M0 {
            return encode_e8m0(number, rounding);
        }
        let integer = number as i64;
        if self.integer_range().is_some_and(|range| range.contains(&integer)) {
            integer as u8 & (u8::MAX >> (8 - self.bit_width().min(8)))
        } else {
            0
        }
    }
}

#[cfg(test)]
mod tests {
    use ElementType::*;

    use super::*;

    const NO_SATURATION: Rounding = Rounding { saturate: false, round_up_above: 1.0 };

    #[test]
    fn decode_then_encode_preserves_every_code() {
        for &element_type in ElementType::ALL.iter().filter(|element_type| element_type.is_low_precision()) {
            for code in 0..=u8::MAX >> (8 - element_type.bit_width()) {
                let number = element_type.decode(code);
                let actual = element_type.encode(number, NO_SATURATION);
                let both_are_nan = number.is_nan() && element_type.decode(actual).is_nan();
                assert!(actual == code || both_are_nan, "{element_type}: {code}");
            }
        }
    }

    #[test]
    fn encode_with_saturation_clamps_to_max_finite_value() {
        let cases =
            [(F8E4M3Fn, 448.0), (F8E4M3FnUz, 240.0), (F8E5M2, 57344.0), (F6E2M3, 7.5), (F6E3M2, 28.0), (F4E2M1, 6.0)];
        for (element_type, max_value) in cases {
            for number in [1e6, 1e300, f64::INFINITY] {
                let code = element_type.encode(-number, Rounding::default());
                assert_eq!(element_type.decode(code), -max_value, "{element_type}");
            }
        }
    }

    #[test]
    fn encode_without_saturation_returns_specified_codes() {
        let cases = [
            (F8E4M3Fn, 1.0, 0x38),
            (F8E4M3Fn, 1.0625, 0x38), // A tie rounds down to the even code.
            (F8E4M3Fn, 1.1875, 0x3a), // A tie rounds up to the even code.
            (F8E4M3Fn, 2f64.powi(-9), 0x01),
            (F8E4M3Fn, -0.0, 0x80),
            (F8E4M3Fn, 1e6, 0x7f),
            (F8E4M3FnUz, -0.0, 0x00),
            (F8E4M3FnUz, 1e6, 0x80),
            (F8E5M2, -1e6, 0xfc),
            (F8E5M2FnUz, f64::NAN, 0x80),
            (F4E2M1, -1.5, 0x0b),
            (F8E8M0, 1.0, 127),
            (F8E8M0, 1.25, 128),
            (F8E8M0, 1e300, 255),
            (I4, -1.9, 0x0f),
            (I4, 8.0, 0),
            (U2, 3.5, 3),
        ];
        for (element_type, number, expected) in cases {
            assert_eq!(element_type.encode(number, NO_SATURATION), expected, "{element_type}: {number}");
        }
    }
}
