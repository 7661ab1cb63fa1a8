//! The scalar values of a traced kernel, and the operations on them.

use std::fmt::{self, Display};
use std::ops::{Add, BitAnd, BitOr, BitXor, Div, Mul, Neg, Not, Rem, Sub};

use veronnx_onnx_ir::ElementType;

use super::{emit_check, emit_expression, emit_parameter};
use crate::scalar_type::ScalarType::{self, Bool, F32, I32, I64, U32, U64};

/// A scalar variable of a shader. A binary operation converts its right operand to the type of its left operand.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ShaderValue {
    pub(super) id: usize,
    pub scalar_type: ScalarType,
}

impl Display for ShaderValue {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "v{}", self.id)
    }
}

/// A value that converts to a [`ShaderValue`].
/// An `i32` becomes a literal in the WGSL source. Other Rust numbers are passed in the parameter buffer.
pub(crate) trait Operand: Copy {
    fn to_value(self, scalar_type: ScalarType) -> ShaderValue;
}

impl Operand for ShaderValue {
    fn to_value(self, scalar_type: ScalarType) -> ShaderValue {
        self.convert(scalar_type)
    }
}

impl Operand for i32 {
    fn to_value(self, scalar_type: ScalarType) -> ShaderValue {
        emit_expression(scalar_type, format_args!("{scalar_type}({self})"))
    }
}

impl Operand for f32 {
    fn to_value(self, scalar_type: ScalarType) -> ShaderValue {
        emit_parameter(F32, self.to_bits()).convert(scalar_type)
    }
}

impl Operand for i64 {
    fn to_value(self, scalar_type: ScalarType) -> ShaderValue {
        match scalar_type {
            I64 | U64 => {
                let low = emit_parameter(U32, self as u32);
                let high = emit_parameter(U32, (self >> 32) as u32);
                emit_expression(U64, format_args!("(u64({high}) << 32u) | u64({low})")).convert(scalar_type)
            }
            F32 => (self as f32).to_value(scalar_type),
            _ => emit_parameter(I32, self.clamp(i32::MIN.into(), i32::MAX.into()) as u32).convert(scalar_type),
        }
    }
}

impl Operand for usize {
    fn to_value(self, scalar_type: ScalarType) -> ShaderValue {
        i64::try_from(self).unwrap_or(i64::MAX).to_value(scalar_type)
    }
}

/// Implements each operator trait with a WGSL operator, or for floats with the optional library function.
macro_rules! impl_binary_operators {
    ($($trait_name:ident $method:ident $symbol:literal $($float_function:literal)?,)*) => {$(
        impl<O: Operand> $trait_name<O> for ShaderValue {
            type Output = Self;

            fn $method(self, other: O) -> Self {
                $(if self.is_float() {
                    return self.call_binary($float_function, other);
                })?
                self.emit_infix(self.scalar_type, $symbol, other)
            }
        }
    )*};
}

impl_binary_operators! {
    Add add "+",
    Sub sub "-",
    Mul mul "*",
    Div div "/" "precise_div",
    BitAnd bitand "&",
    BitOr bitor "|",
    BitXor bitxor "^",
}

impl<O: Operand> Rem<O> for ShaderValue {
    type Output = Self;

    /// The result has the sign of the dividend. The `%` of some drivers is wrong for negative integers.
    fn rem(self, other: O) -> Self {
        let other = other.to_value(self.scalar_type);
        if self.is_float() { self.call_binary("precise_fmod", other) } else { self - self / other * other }
    }
}

impl Neg for ShaderValue {
    type Output = Self;

    fn neg(self) -> Self {
        if self.is_float() { self.call_unary("precise_neg") } else { 0.to_value(self.scalar_type) - self }
    }
}

impl Not for ShaderValue {
    type Output = Self;

    fn not(self) -> Self {
        let symbol = if self.scalar_type == Bool { '!' } else { '~' };
        emit_expression(self.scalar_type, format_args!("{symbol}{self}"))
    }
}

impl ShaderValue {
    /// Returns the maximum of `scalar_type`, which is infinity for floats.
    pub fn max_value(scalar_type: ScalarType) -> Self {
        match scalar_type {
            F32 => f32::INFINITY.to_value(scalar_type),
            I32 => i64::from(i32::MAX).to_value(scalar_type),
            I64 => i64::MAX.to_value(scalar_type),
            Bool | U32 | U64 => !0.to_value(scalar_type),
        }
    }

    /// Returns the minimum of `scalar_type`, which is negative infinity for floats.
    pub fn min_value(scalar_type: ScalarType) -> Self {
        if scalar_type == F32 { f32::NEG_INFINITY.to_value(scalar_type) } else { !Self::max_value(scalar_type) }
    }

    pub fn is_float(self) -> bool {
        self.scalar_type == F32
    }

    fn emit_infix(self, result_type: ScalarType, symbol: &str, other: impl Operand) -> Self {
        let other = other.to_value(self.scalar_type);
        emit_expression(result_type, format_args!("{self} {symbol} {other}"))
    }

    /// Calls a WGSL built-in or a function of `functions.wgsl` that returns the type of `self`.
    pub fn call_unary(self, function: &str) -> Self {
        emit_expression(self.scalar_type, format_args!("{function}({self})"))
    }

    /// Like [`call_unary`](Self::call_unary), with `other` as the second argument.
    fn call_binary(self, function: &str, other: impl Operand) -> Self {
        let other = other.to_value(self.scalar_type);
        emit_expression(self.scalar_type, format_args!("{function}({self}, {other})"))
    }

    fn emit_comparison(self, float_function: &str, symbol: &str, other: impl Operand) -> Self {
        let other = other.to_value(self.scalar_type);
        if self.is_float() {
            emit_expression(Bool, format_args!("{float_function}({self}, {other})"))
        } else {
            self.convert(self.scalar_type.storage_type()).emit_infix(Bool, symbol, other)
        }
    }

    pub fn lt(self, other: impl Operand) -> Self {
        self.emit_comparison("is_less", "<", other)
    }

    pub fn eq(self, other: impl Operand) -> Self {
        self.emit_comparison("is_equal", "==", other)
    }

    pub fn gt(self, other: impl Operand) -> Self {
        other.to_value(self.scalar_type).lt(self)
    }

    pub fn le(self, other: impl Operand) -> Self {
        let other = other.to_value(self.scalar_type);
        self.lt(other) | self.eq(other)
    }

    /// Tests `0 <= self < end`.
    pub fn is_in_range(self, end: impl Operand) -> Self {
        !self.lt(0) & self.lt(end)
    }

    pub fn is_nan(self) -> Self {
        if self.is_float() { emit_expression(Bool, format_args!("is_nan({self})")) } else { 0.to_value(Bool) }
    }

    /// Tests whether a float is neither infinite nor NaN.
    pub fn is_finite(self) -> Self {
        self.abs().lt(f32::INFINITY)
    }

    pub fn eq_or_both_nan(self, other: Self) -> Self {
        self.eq(other) | (self.is_nan() & other.is_nan())
    }

    /// Returns `if_true` if this condition holds, and `if_false` otherwise. Both operands are evaluated.
    pub fn select(self, if_true: Self, if_false: impl Operand) -> Self {
        let if_false = if_false.to_value(if_true.scalar_type);
        if if_true.is_float() {
            emit_expression(F32, format_args!("select_float({self}, {if_true}, {if_false})"))
        } else {
            emit_expression(if_true.scalar_type, format_args!("select({if_false}, {if_true}, {self})"))
        }
    }

    /// Returns the minimum. NaN propagates.
    pub fn min(self, other: impl Operand) -> Self {
        let other = other.to_value(self.scalar_type);
        (other.lt(self) | other.is_nan()).select(other, self)
    }

    /// Returns the maximum. NaN propagates.
    pub fn max(self, other: impl Operand) -> Self {
        let other = other.to_value(self.scalar_type);
        (other.gt(self) | other.is_nan()).select(other, self)
    }

    pub fn abs(self) -> Self {
        if self.is_float() { self.call_unary("precise_abs") } else { self.lt(0).select(-self, self) }
    }

    pub fn copysign(self, sign: Self) -> Self {
        self.call_binary("copy_sign", sign)
    }

    /// Rounds to the nearest integer, with ties to even.
    pub fn round(self) -> Self {
        self.call_unary("round")
    }

    pub fn exp(self) -> Self {
        self.call_unary("precise_exp")
    }

    pub fn ln(self) -> Self {
        self.call_unary("precise_log")
    }

    pub fn ln_1p(self) -> Self {
        self.call_unary("precise_log1p")
    }

    pub fn sqrt(self) -> Self {
        self.call_unary("precise_sqrt")
    }

    pub fn powf(self, exponent: impl Operand) -> Self {
        self.call_binary("precise_pow", exponent)
    }

    pub fn sigmoid(self) -> Self {
        self.call_unary("precise_sigmoid")
    }

    pub fn tanh(self) -> Self {
        self.call_unary("precise_tanh")
    }

    /// `bit_count` must be less than the bit width of the type.
    pub fn shift_left(self, bit_count: impl Operand) -> Self {
        let bit_count = bit_count.to_value(U32);
        emit_expression(self.scalar_type, format_args!("{self} << {bit_count}"))
    }

    /// `bit_count` must be less than the bit width of the type.
    pub fn shift_right(self, bit_count: impl Operand) -> Self {
        let bit_count = bit_count.to_value(U32);
        emit_expression(self.scalar_type, format_args!("{self} >> {bit_count}"))
    }

    /// Reinterprets the bits as `target_type`, which must have the same width.
    pub fn bitcast(self, target_type: ScalarType) -> Self {
        emit_expression(target_type, format_args!("bitcast<{target_type}>({self})"))
    }

    /// Maps a 32-bit value to a `u32` with the same ordering. NaN maps to the maximum.
    pub fn to_order_key(self) -> Self {
        if self.is_float() {
            emit_expression(U32, format_args!("to_order_key({self})"))
        } else {
            (self ^ Self::min_value(self.scalar_type)).convert(U32)
        }
    }

    /// Converts to `target_type` with the semantics of Rust's `as`.
    pub fn convert(self, target_type: ScalarType) -> Self {
        let emit_conversion = |value: Self| emit_expression(target_type, format_args!("{target_type}({value})"));
        match (self.scalar_type, target_type) {
            _ if self.scalar_type == target_type => self,
            (_, Bool) => !self.eq(0),
            (Bool, _) => self.select(1.to_value(target_type), 0),
            (F32, _) => {
                let min_value = Self::min_value(target_type);
                let max_value = Self::max_value(target_type);
                let is_in_range = self.gt(min_value) & self.lt(max_value);
                let saturated = self.is_nan().select(0.to_value(target_type), self.gt(0).select(max_value, min_value));
                is_in_range.select(emit_conversion(is_in_range.select(self, 0)), saturated)
            }
            // Widening and changing the signedness in one step would use the wrong sign extension.
            (I32, U64) => self.convert(I64).convert(target_type),
            (U32, I64) => self.convert(U64).convert(target_type),
            (I32, U32) | (U32, I32) | (I64, U64) | (U64, I64) => self.bitcast(target_type),
            _ => emit_conversion(self),
        }
    }

    /// Converts to `element_type`, which can be narrower than the scalar type that represents it.
    pub fn cast(self, element_type: ElementType) -> Self {
        let target_type = ScalarType::from_element_type(element_type);
        let narrow_range =
            element_type.integer_range().filter(|_| element_type.bit_width() < 32 && target_type != Bool);
        match narrow_range {
            Some(range) if self.is_float() => self.max(*range.start()).min(*range.end()).convert(target_type),
            Some(_) => {
                let unused_bits = 32 - element_type.bit_width() as i32;
                self.convert(target_type).shift_left(unused_bits).shift_right(unused_bits)
            }
            None if element_type == ElementType::F16 => self.convert(target_type).call_unary("round_to_f16"),
            None => self.convert(target_type),
        }
    }

    /// Converts an index to `i32`, and sets the error flag if the index is outside `0..size`.
    pub fn check_index(self, size: usize) -> Self {
        emit_check(self.is_in_range(size), "an index is out of range");
        self.convert(I32)
    }

    /// Like [`check_index`](Self::check_index), but a negative index counts from the end.
    pub fn check_signed_index(self, size: usize) -> Self {
        self.lt(0).select(self + size, self).check_index(size)
    }
}

/// Returns the logical AND of `conditions`.
pub(crate) fn and_all(conditions: impl IntoIterator<Item = ShaderValue>) -> ShaderValue {
    conditions.into_iter().fold(1.to_value(Bool), |result, condition| result & condition)
}
