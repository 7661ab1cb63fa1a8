//! Reductions with multiple accumulators, which lets them vectorise.

use std::hint::black_box;

use fearless_simd::prelude::*;
use fearless_simd::{Simd, f64x8, mask64x8};

use crate::number::Number;
use crate::real::Real;

/// Reduces `values` with `combine` in an unspecified order. `identity` is the identity element of `combine`.
#[inline(always)]
pub(crate) fn reduce_unordered<T: Copy>(values: &[T], identity: T, combine: impl Fn(T, T) -> T) -> T {
    const ACCUMULATOR_COUNT: usize = 32;
    let (chunks, remainder) = values.as_chunks::<ACCUMULATOR_COUNT>();
    let mut accumulators = [identity; ACCUMULATOR_COUNT];
    if !chunks.is_empty() {
        for chunk in chunks {
            for lane in 0..ACCUMULATOR_COUNT {
                accumulators[lane] = combine(accumulators[lane], chunk[lane]);
            }
        }
        // Without this barrier, the horizontal reduction below makes the compiler use narrower vectors above.
        accumulators = black_box(accumulators);
        for half in [16, 8, 4, 2, 1] {
            for lane in 0..half {
                accumulators[lane] = combine(accumulators[lane], accumulators[half + lane]);
            }
        }
    }
    remainder.iter().fold(accumulators[0], |total, &value| combine(total, value))
}

/// Returns the sum of `term(x)` over `values`, accumulated in `T::Wide`.
#[inline(always)]
pub(crate) fn sum_terms<T: Number>(values: &[T], term: impl Fn(T::Wide) -> T::Wide) -> T::Wide {
    let (long_chunks, remainder) = values.as_chunks::<32>();
    let (chunks, remainder) = remainder.as_chunks::<8>();
    let mut accumulators = [T::Wide::default(); 8];
    if !long_chunks.is_empty() {
        let mut wide_accumulators = [T::Wide::default(); 32];
        for chunk in long_chunks {
            for lane in 0..32 {
                wide_accumulators[lane] = wide_accumulators[lane].scalar_add(term(chunk[lane].widen()));
            }
        }
        // Keeps the loop above at full vector width, as in `reduce_unordered`.
        let wide_accumulators = black_box(wide_accumulators);
        (0..8).for_each(|lane| {
            accumulators[lane] = wide_accumulators[lane]
                .scalar_add(wide_accumulators[lane + 8])
                .scalar_add(wide_accumulators[lane + 16].scalar_add(wide_accumulators[lane + 24]))
        });
    }
    for chunk in chunks {
        (0..8).for_each(|lane| accumulators[lane] = accumulators[lane].scalar_add(term(chunk[lane].widen())));
    }
    let [a, b, c, d, e, f, g, h] = accumulators;
    let chunk_sum = if values.len() < 8 {
        a
    } else {
        a.scalar_add(e).scalar_add(c.scalar_add(g)).scalar_add(b.scalar_add(f).scalar_add(d.scalar_add(h)))
    };
    remainder.iter().fold(chunk_sum, |sum, x| sum.scalar_add(term(x.widen())))
}

/// Returns the dot product of `weights` and `values`. It accumulates in `f64`, because terms of opposite sign cancel.
#[inline(always)]
pub(crate) fn compute_dot_product<S: Simd, W: Real, X: Real>(simd: S, weights: &[W], values: &[X]) -> f64 {
    let Some((last_weights, last_values)) = weights.last_chunk::<16>().zip(values.last_chunk::<16>()) else {
        return weights.iter().zip(values).map(|(weight, value)| weight.as_f64() * value.as_f64()).sum();
    };
    let zero = f64x8::splat(simd, 0.0);
    let mut accumulators = [zero; 2];
    for (weights, values) in weights.as_chunks::<16>().0.iter().zip(values.as_chunks::<16>().0) {
        let weights = W::load_as_f64(simd, weights);
        let values = X::load_as_f64(simd, values);
        accumulators = [accumulators[0] + weights[0] * values[0], accumulators[1] + weights[1] * values[1]];
    }
    // The last 16 elements overlap the loop above, so mask out the lanes that are already summed.
    let remainder_mask = !(u16::MAX >> (weights.len() % 16));
    let weights = W::load_as_f64(simd, last_weights);
    let values = X::load_as_f64(simd, last_values);
    for half in 0..2 {
        accumulators[half] += mask64x8::from_bitmask(simd, u64::from(remainder_mask >> (8 * half) & 0xff))
            .select(weights[half] * values[half], zero);
    }
    let [a, b, c, d, e, f, g, h] = (accumulators[0] + accumulators[1]).to_array();
    ((a + e) + (c + g)) + ((b + f) + (d + h))
}
