//! Softmax and log-softmax over contiguous rows.

use fearless_simd::prelude::*;
use fearless_simd::{Level, Simd, dispatch};

use crate::real::{MapBuffers, Real, map_simd};
use crate::sums::sum_terms;
use crate::vecmath::Fma;

/// The minimum row width at which each row is vectorised separately.
const MIN_VECTOR_WIDTH: usize = 64;

/// The number of positive terms that are summed in the element type, with negligible error, before widening to `f64`.
const SUM_BLOCK_LEN: usize = 512;

/// Computes the softmax of each row of `width` values.
pub(crate) fn apply_softmax<T: Real>(level: Level, rows: MapBuffers<'_, T>, width: usize) {
    let MapBuffers { source, out: rows } = rows;
    exponentiate_rows(level, source, rows, width, |_| {});
    dispatch!(level, simd => for row in rows.chunks_exact_mut(width) {
        let sum = T::from_f64(sum_row(simd, row));
        // Division is correctly rounded, but it dominates the cost of a long row.
        if width < MIN_VECTOR_WIDTH {
            for value in row {
                *value /= sum;
            }
        } else {
            let reciprocal = sum.recip();
            for value in row {
                *value *= reciprocal;
            }
        }
    });
}

/// Computes the log-softmax of each row of `width` scores.
pub(crate) fn apply_log_softmax<T: Real>(level: Level, scores: &[T], out: &mut [T], width: usize) {
    let mut shifts = Vec::with_capacity(out.len() / width);
    exponentiate_rows(level, Some(scores), out, width, |max| shifts.push(max));
    let rows = out.chunks_exact_mut(width).zip(scores.chunks_exact(width)).zip(shifts);
    dispatch!(level, simd => for ((exponentials, scores), shift) in rows {
        // The maximum contributes exactly 1. Excluding it preserves the precision of a logarithm near 0.
        let sum_without_max = match sum_row(simd, exponentials) {
            ..1.5 => sum_terms(exponentials, |x| if x == 1.0 { 0.0 } else { x }),
            sum => sum - 1.0,
        };
        let log_sum = T::from_f64(sum_without_max.ln_1p());
        MapBuffers::out_of_place(scores, exponentials).apply(|score| score - shift - log_sum);
    });
}

/// Computes `exp(x - max)` for each row, and passes the maximum of each row to `record_max`.
#[inline]
fn exponentiate_rows<T: Real>(
    level: Level,
    source: Option<&[T]>,
    rows: &mut [T],
    width: usize,
    mut record_max: impl FnMut(T),
) {
    dispatch!(level, simd => for (index, out) in rows.chunks_exact_mut(width).enumerate() {
        let row = MapBuffers { source: source.map(|rows| &rows[index * width..][..width]), out };
        let max = find_max(simd, row.inputs());
        let fma = Fma::for_level(simd.level());
        record_max(max);
        if width < MIN_VECTOR_WIDTH {
            row.apply(|x| x - max);
        } else {
            row.apply(#[inline(always)] |x| (x - max).vector_exp(fma));
        }
    });
    if width < MIN_VECTOR_WIDTH {
        map_simd!(level, rows, |x, fma| x.vector_exp(fma));
    }
}

/// Returns the maximum of `row`. A NaN may be skipped, since it propagates to the whole row through the sum.
#[inline(always)]
fn find_max<S: Simd, T: Real>(simd: S, row: &[T]) -> T {
    if row.len() < T::LANES {
        return row.iter().fold(T::neg_infinity(), |max, &value| if value > max { value } else { max });
    }
    let mut max = T::Vector::<S>::from_slice(simd, &row[row.len() - T::LANES..]);
    for values in row.chunks_exact(T::LANES) {
        max = max.max(T::Vector::<S>::from_slice(simd, values));
    }
    max.reduce_max()
}

#[inline(always)]
fn sum_row<S: Simd, T: Real>(simd: S, exponentials: &[T]) -> f64 {
    let (vector_part, remainder) = exponentials.split_at(if exponentials.len() < MIN_VECTOR_WIDTH {
        0
    } else {
        exponentials.len() / T::LANES * T::LANES
    });
    let mut total = sum_terms(remainder, |x| x);
    for block in vector_part.chunks(SUM_BLOCK_LEN) {
        let mut sums = T::Vector::<S>::splat(simd, T::zero());
        for values in block.chunks_exact(T::LANES) {
            sums += T::Vector::<S>::from_slice(simd, values);
        }
        total += sums.reduce_sum().as_f64();
    }
    total
}
