//! The five element types in which kernels do arithmetic.
//!
//! Narrower types are promoted before the computation and cast back after it. This yields the same
//! results and limits each generic kernel to five instantiations.

use veronnx_onnx_ir::Element;

/// Evaluates `$body` with `$alias` bound to the [`Number`] type of a promoted tensor.
macro_rules! with_number {
    ($tensor:expr, $alias:ident => $body:expr) => {
        veronnx_onnx_ir::with_type!($tensor.element_type(), [F32, F64, I32, I64, U64], $alias => $body)
    };
}
pub(crate) use with_number;

/// Arithmetic that never panics: integers wrap on overflow, and integer division by 0 returns 0.
pub(crate) trait Number: Element + Copy {
    /// The accumulator type of long sums.
    type Wide: Number;

    fn scalar_add(self, other: Self) -> Self;
    fn scalar_sub(self, other: Self) -> Self;
    fn scalar_mul(self, other: Self) -> Self;
    fn scalar_div(self, other: Self) -> Self;
    /// Returns the truncated remainder, which has the sign of `self`.
    fn scalar_rem(self, other: Self) -> Self;
    fn scalar_abs(self) -> Self;
    fn as_f64(self) -> f64;
    fn from_f64(value: f64) -> Self;
    fn widen(self) -> Self::Wide;
    fn narrow(wide: Self::Wide) -> Self;

    /// Returns whether `self` is NaN.
    #[inline(always)]
    fn is_unordered(self) -> bool {
        self.partial_cmp(&self).is_none()
    }

    /// Returns the minimum, or NaN if either operand is NaN.
    #[inline(always)]
    fn min_or_nan(self, other: Self) -> Self {
        if other < self || other.is_unordered() { other } else { self }
    }

    /// Returns the maximum, or NaN if either operand is NaN.
    #[inline(always)]
    fn max_or_nan(self, other: Self) -> Self {
        if other > self || other.is_unordered() { other } else { self }
    }
}

macro_rules! impl_conversions {
    ($wide:ty) => {
        #[inline(always)]
        fn as_f64(self) -> f64 {
            self as f64
        }

        #[inline(always)]
        fn from_f64(value: f64) -> Self {
            value as Self
        }

        #[inline(always)]
        fn widen(self) -> $wide {
            self as $wide
        }

        #[inline(always)]
        fn narrow(wide: $wide) -> Self {
            wide as Self
        }
    };
}

macro_rules! impl_float_number {
    ($($type:ty => $wide:ty),*) => {$(
        impl Number for $type {
            type Wide = $wide;

            #[inline(always)]
            fn scalar_add(self, other: Self) -> Self {
                self + other
            }

            #[inline(always)]
            fn scalar_sub(self, other: Self) -> Self {
                self - other
            }

            #[inline(always)]
            fn scalar_mul(self, other: Self) -> Self {
                self * other
            }

            #[inline(always)]
            fn scalar_div(self, other: Self) -> Self {
                self / other
            }

            #[inline(always)]
            fn scalar_rem(self, other: Self) -> Self {
                self % other
            }

            #[inline(always)]
            fn scalar_abs(self) -> Self {
                self.abs()
            }

            impl_conversions!($wide);
        }
    )*};
}

macro_rules! impl_integer_number {
    ($($type:ty => $wide:ty),*) => {$(
        impl Number for $type {
            type Wide = $wide;

            #[inline(always)]
            fn scalar_add(self, other: Self) -> Self {
                self.wrapping_add(other)
            }

            #[inline(always)]
            fn scalar_sub(self, other: Self) -> Self {
                self.wrapping_sub(other)
            }

            #[inline(always)]
            fn scalar_mul(self, other: Self) -> Self {
                self.wrapping_mul(other)
            }

            #[inline(always)]
            fn scalar_div(self, other: Self) -> Self {
                if other == 0 { 0 } else { self.wrapping_div(other) }
            }

            #[inline(always)]
            fn scalar_rem(self, other: Self) -> Self {
                self.checked_rem(other).unwrap_or(0)
            }

            #[inline(always)]
            fn scalar_abs(self) -> Self {
                self.abs_diff(0) as Self
            }

            impl_conversions!($wide);
        }
    )*};
}

impl_float_number!(f32 => f64, f64 => f64);
impl_integer_number!(i32 => i64, i64 => i64, u64 => u64);
