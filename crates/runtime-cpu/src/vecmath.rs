//! Vectorisable `exp`, `ln`, `tanh`, `erf` and `sin`, which keep their relative precision near 0.
//!
//! The functions are branch-free, so loops over them vectorise. Their results are bit-identical on all
//! instruction sets with fused multiply-add (FMA).

use std::f32::consts::FRAC_2_SQRT_PI;
use std::f64::consts::{FRAC_1_PI, FRAC_1_SQRT_2, LN_2, LOG2_E, PI};

use fearless_simd::Level;
use num_traits::Float;

/// ln 2 as a sum of two terms. The high term has so few bits that its product with any exponent is exact.
const LN_2_HIGH: f64 = 355.0 / 512.0;
const LN_2_LOW: f64 = -2.121_944_400_546_905_8e-4;
const _: () = assert!(LN_2_HIGH + LN_2_LOW == LN_2);

/// Whether the instruction set has FMA. Inside `dispatch!` this is a compile-time constant.
#[derive(Clone, Copy)]
pub(crate) struct Fma(pub bool);

impl Fma {
    #[inline(always)]
    pub fn for_level(level: Level) -> Self {
        #[cfg(target_arch = "x86_64")]
        return Self(level.as_avx2().is_some());
        #[cfg(not(target_arch = "x86_64"))]
        return Self(!level.is_fallback());
    }

    /// Returns `a * b + c`.
    #[inline(always)]
    fn mul_add<T: Float>(self, a: T, b: T, c: T) -> T {
        if self.0 { a.mul_add(b, c) } else { a * b + c }
    }
}

/// Branch-free elementary functions.
pub(crate) trait VectorMath: Float {
    /// Returns `exp(self)`.
    fn vector_exp(self, fma: Fma) -> Self;

    /// Returns the natural logarithm.
    fn vector_ln(self, fma: Fma) -> Self;

    fn vector_tanh(self, fma: Fma) -> Self;

    /// Returns `exp(self) - 1`. Requires `self <= 0`.
    fn vector_expm1(self, fma: Fma) -> Self;

    /// Returns `ln(1 + self)`. Requires a finite `self >= 0`.
    #[inline(always)]
    fn vector_ln1p(self, fma: Fma) -> Self {
        // The quotient compensates for the rounding error of `sum`.
        let sum = Self::one() + self;
        if sum == Self::one() { self } else { sum.vector_ln(fma) * (self / (sum - Self::one())) }
    }

    /// Returns `1 / (1 + exp(-self))`.
    #[inline(always)]
    fn vector_sigmoid(self, fma: Fma) -> Self {
        let exp_negative = (-self.abs()).vector_exp(fma);
        (if self < Self::zero() { exp_negative } else { Self::one() }) / (Self::one() + exp_negative)
    }
}

/// Returns the Taylor coefficients 1/2!, 1/3!, … of `exp`.
const fn build_exp_coefficients<const N: usize>() -> [f64; N] {
    let mut coefficients = [0.5; N];
    let mut index = 1;
    while index < N {
        coefficients[index] = coefficients[index - 1] / (index + 2) as f64;
        index += 1;
    }
    coefficients
}

/// Returns the Taylor coefficients 2/3, 2/5, … of `2 atanh`.
const fn build_ln_coefficients<const N: usize>() -> [f64; N] {
    let mut coefficients = [0.0; N];
    let mut index = 0;
    while index < N {
        coefficients[index] = 2.0 / (2 * index + 3) as f64;
        index += 1;
    }
    coefficients
}

/// `$exp_terms` and `$ln_terms` are the lengths of the series. `exp(x)` is 0 or infinite if `|x|` exceeds `$limit`.
macro_rules! impl_vector_math {
    ($module:ident: $float:ident, $bits:ty, $exp_terms:literal, $ln_terms:literal, $limit:literal) => {
        mod $module {
            use super::*;

            const FRACTION_BITS: u32 = $float::MANTISSA_DIGITS - 1;
            /// Adding this constant rounds a value to an integer and stores that integer in the low mantissa bits.
            const ROUNDING_BIAS: $float = (3u64 << (FRACTION_BITS - 1)) as $float;

            #[inline(always)]
            fn evaluate_polynomial<const N: usize>(fma: Fma, x: $float, coefficients: [f64; N]) -> $float {
                evaluate_horner(fma, x, coefficients.map(|coefficient| coefficient as $float))
            }

            /// Returns 2 to the power of `exponent`, which is first rounded to the nearest integer.
            #[inline(always)]
            fn compute_power_of_two(exponent: $float) -> $float {
                let biased = (exponent + ROUNDING_BIAS).to_bits().wrapping_add($float::MAX_EXP as $bits - 1);
                $float::from_bits(biased << FRACTION_BITS)
            }

            /// Returns `(n + ROUNDING_BIAS, p)` for an integer `n` and a small `p` with `exp(x) = 2ⁿ (1 + p)`.
            #[inline(always)]
            fn reduce_exp_argument(fma: Fma, x: $float) -> ($float, $float) {
                let rounded = fma.mul_add(x, LOG2_E as $float, ROUNDING_BIAS);
                let exponent = rounded - ROUNDING_BIAS;
                let residual =
                    fma.mul_add(exponent, -LN_2_LOW as $float, fma.mul_add(exponent, -LN_2_HIGH as $float, x));
                (
                    rounded,
                    fma.mul_add(
                        residual * residual,
                        evaluate_polynomial(fma, residual, const { build_exp_coefficients::<$exp_terms>() }),
                        residual,
                    ),
                )
            }

            impl VectorMath for $float {
                #[inline(always)]
                fn vector_exp(self, fma: Fma) -> Self {
                    let (rounded, residual) = reduce_exp_argument(fma, self.clamp(-$limit, $limit));
                    // Splitting 2ⁿ into two factors allows subnormal and infinite results.
                    let biased_sum =
                        rounded.to_bits().wrapping_sub(ROUNDING_BIAS.to_bits() - 2 * (Self::MAX_EXP as $bits - 1));
                    let [first_factor, second_factor] = [biased_sum / 2, biased_sum - biased_sum / 2]
                        .map(|biased| Self::from_bits(biased << FRACTION_BITS));
                    fma.mul_add(residual, first_factor, first_factor) * second_factor
                }

                #[inline(always)]
                fn vector_tanh(self, fma: Fma) -> Self {
                    let expm1 = (-2.0 * self.abs()).vector_expm1(fma);
                    (expm1 / (2.0 + expm1)).copysign(self)
                }

                #[inline(always)]
                fn vector_expm1(self, fma: Fma) -> Self {
                    let (rounded, residual) = reduce_exp_argument(fma, self.clamp(-50.0, 0.0));
                    let power = compute_power_of_two(rounded - ROUNDING_BIAS);
                    fma.mul_add(power, residual, power - 1.0)
                }

                #[inline(always)]
                fn vector_ln(self, fma: Fma) -> Self {
                    let subnormal_shift = if self < Self::MIN_POSITIVE { FRACTION_BITS as Self } else { 0.0 };
                    let bits = (self * compute_power_of_two(subnormal_shift)).to_bits();
                    // Decompose the input as 2ⁿ (1 + f), with 1 + f between √½ and √2.
                    let exponent = bits.wrapping_sub((FRAC_1_SQRT_2 as Self).to_bits()).cast_signed() >> FRACTION_BITS;
                    let f = Self::from_bits(bits.wrapping_sub(exponent.cast_unsigned() << FRACTION_BITS)) - 1.0;
                    let exponent = Self::from_bits(ROUNDING_BIAS.to_bits().wrapping_add_signed(exponent))
                        - ROUNDING_BIAS
                        - subnormal_shift;

                    // ln(1 + f) = 2 atanh(s), and 2s = f - sf.
                    let s = f / (2.0 + f);
                    let tail = s * s * evaluate_polynomial(fma, s * s, const { build_ln_coefficients::<$ln_terms>() });
                    let log = exponent * LN_2_HIGH as Self + (f - (s * (f - tail) - exponent * LN_2_LOW as Self));
                    let special_value = if self == 0.0 {
                        Self::NEG_INFINITY
                    } else if self < 0.0 {
                        Self::NAN
                    } else {
                        self
                    };
                    if self > 0.0 && self < Self::INFINITY { log } else { special_value }
                }
            }
        }
    };
}

impl_vector_math!(float32: f32, u32, 6, 4, 104.0);
impl_vector_math!(float64: f64, u64, 12, 10, 746.0);

/// Functions that are branch-free for `f32` only. The `f64` versions call the math library.
pub(crate) trait SpecialFunctions: Sized {
    fn vector_erf(self, fma: Fma) -> Self;

    /// Returns `1 - erf(self)`.
    fn vector_erfc(self, fma: Fma) -> Self;

    /// Returns `sin(self)`, or `cos(self)` if `is_cosine`. Requires `|self| <` [`MAX_ANGLE`].
    fn vector_sin(self, fma: Fma, is_cosine: bool) -> Self;
}

pub(crate) const MAX_ANGLE: f64 = 1e6;

impl SpecialFunctions for f64 {
    fn vector_erf(self, _: Fma) -> Self {
        libm::erf(self)
    }

    fn vector_erfc(self, _: Fma) -> Self {
        libm::erfc(self)
    }

    fn vector_sin(self, _: Fma, is_cosine: bool) -> Self {
        if is_cosine { self.cos() } else { self.sin() }
    }
}

/// Evaluates a polynomial by Horner's method. `coefficients` starts with the constant term.
#[inline(always)]
fn evaluate_horner<T: Float, const N: usize>(fma: Fma, x: T, coefficients: [T; N]) -> T {
    let mut sum = coefficients[N - 1];
    for index in (0..N - 1).rev() {
        sum = fma.mul_add(sum, x, coefficients[index]);
    }
    sum
}

impl SpecialFunctions for f32 {
    #[inline(always)]
    fn vector_erf(self, fma: Fma) -> Self {
        /// A minimax fit of `-ln(erfc(x)) / x` on [0, 4], with an error of 4e-9. Above 4, `erf(x)` rounds to 1.
        const COEFFICIENTS: [f32; 9] = [
            FRAC_2_SQRT_PI,
            0.636_619_4,
            0.102_777_83,
            -0.019_153_066,
            -1.603_929_6e-4,
            1.667_024_6e-3,
            -6.328_354e-4,
            1.176_408_7e-4,
            -9.256_222e-6,
        ];
        let clamped = if self.abs() < 4.0 { self.abs() } else { 4.0 };
        (-self.abs() * evaluate_horner(fma, clamped, COEFFICIENTS)).vector_expm1(fma).copysign(self)
    }

    #[inline(always)]
    fn vector_erfc(self, fma: Fma) -> Self {
        /// A minimax fit of `exp(x²) erfc(x) / t` from 0 to 10, within 7e-8.
        const COEFFICIENTS: [f32; 9] = [
            0.225_635_6,
            0.226_42,
            0.202_051_03,
            0.192_760_03,
            0.081_229_72,
            0.085_850_44,
            0.085_819_244,
            -0.141_198_4,
            0.041_432_39,
        ];
        let t = 1.0 / fma.mul_add(0.4, self.abs(), 1.0);
        let tail = t * evaluate_horner(fma, t, COEFFICIENTS) * (-self * self).vector_exp(fma);
        if self < 0.0 { 2.0 - tail } else { tail }
    }

    #[inline(always)]
    fn vector_sin(self, fma: Fma, is_cosine: bool) -> Self {
        const ROUNDING_BIAS: f64 = (3u64 << 51) as f64;
        /// π as a sum of two terms. The high term has so few bits that its product with `half_turns` is exact.
        const PI_HIGH: f64 = PI as f32 as f64;
        const PI_LOW: f64 = -8.742_278_000_372_485e-8;
        const TAYLOR_COEFFICIENTS: [f64; 7] =
            [1.0, -1.0 / 6.0, 1.0 / 120.0, -1.0 / 5040.0, 1.0 / 362_880.0, -1.0 / 39_916_800.0, 1.0 / 6_227_020_800.0];

        let x = f64::from(self);
        let shift = if is_cosine { 0.5 } else { 0.0 };
        let rounded = x * FRAC_1_PI + shift + ROUNDING_BIAS;
        let half_turns = rounded - ROUNDING_BIAS - shift;
        let residual = x - half_turns * PI_HIGH - half_turns * PI_LOW;
        let sine = if self == 0.0 && !is_cosine {
            x
        } else {
            residual * evaluate_horner(fma, residual * residual, TAYLOR_COEFFICIENTS)
        };
        f64::from_bits(sine.to_bits() ^ rounded.to_bits() << 63) as f32
    }
}

#[cfg(test)]
mod tests {
    use fearless_simd::dispatch;

    use super::*;
    use crate::simd::SimdLevel;

    /// Returns full-precision values of every magnitude, and the overflow and underflow thresholds of both types.
    fn generate_samples() -> Vec<f64> {
        let boundaries = [0.0, f64::INFINITY, f64::NAN, 1.0, 88.72, 88.73, 103.9, 87.4, 709.7, 709.8, 745.1, 5e-324];
        let f32_samples = (0..=u32::MAX).step_by(40_009).map(|bits| f64::from(f32::from_bits(bits)) * LN_2);
        let f64_samples = (0..u64::MAX).step_by(1_234_567_890_123_457).map(f64::from_bits);
        f32_samples.chain(f64_samples).chain(boundaries).chain(boundaries.map(|boundary| -boundary)).collect()
    }

    fn assert_within_ulps<T: TestFloat>(
        max_ulps: u8,
        function: impl Fn(T, Fma) -> T + Copy,
        reference: fn(f64) -> f64,
    ) {
        let samples: Vec<_> = generate_samples().into_iter().map(T::from_f64).collect();
        for simd in SimdLevel::available() {
            let fma = Fma::for_level(simd.level());
            let mut results = samples.clone();
            dispatch!(simd.level(), _ => for value in &mut results { *value = function(*value, fma); });

            for (&x, actual) in samples.iter().zip(results) {
                let expected = T::from_f64(reference(x.as_f64()));
                let (low, high) = if actual < expected { (actual, expected) } else { (expected, actual) };
                let is_close = (0..max_ulps).fold(high, |high, _| high.step_down()) <= low;
                let is_correct = if expected.is_nan() { actual.is_nan() } else { is_close };
                assert!(is_correct, "{simd}: f({x:?}) = {actual:?}, expected {expected:?}");
                assert!(
                    actual.is_nan() || actual == function(x, fma),
                    "{simd}: f({x:?}) differs from the scalar result"
                );
            }
        }
    }

    trait TestFloat: crate::number::Number + veronnx_runtime::forest::Feature + VectorMath + SpecialFunctions {}
    impl TestFloat for f32 {}
    impl TestFloat for f64 {}

    fn check_accuracy<T: TestFloat>() {
        assert_within_ulps(1, T::vector_exp, f64::exp);
        assert_within_ulps(1, T::vector_ln, f64::ln);
        assert_within_ulps(3, T::vector_sigmoid, |x| if x < -700.0 { x.exp() } else { 1.0 / (1.0 + (-x).exp()) });
        assert_within_ulps(3, T::vector_tanh, f64::tanh);
        assert_within_ulps(4, T::vector_erf, libm::erf);
        assert_within_ulps(2, |x: T, fma| (-x.abs()).vector_expm1(fma), |x| (-x.abs()).exp_m1());
        let reduce_angle = |x: T| x % T::from_f64(MAX_ANGLE);
        assert_within_ulps(1, |x, fma| reduce_angle(x).vector_sin(fma, false), |x| (x % MAX_ANGLE).sin());
        assert_within_ulps(1, |x, fma| reduce_angle(x).vector_sin(fma, true), |x| (x % MAX_ANGLE).cos());
    }

    #[test]
    fn vector_math_is_accurate_at_every_simd_level() {
        check_accuracy::<f32>();
        check_accuracy::<f64>();
    }
}
