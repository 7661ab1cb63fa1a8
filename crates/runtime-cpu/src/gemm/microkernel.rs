//! The innermost loop of a floating-point product, which updates a tile of sums in registers.

use fearless_simd::Simd;
use fearless_simd::prelude::*;

use crate::lanes::AlignedVector;
use crate::real::Real;

/// The number of terms in each partial sum.
const PARTIAL_SUM_TERMS: usize = 1024;

/// Adds the first `term_count` products of `inputs` and `panels` to `sums`, in order.
/// With `DISTANCE`, the terms are squared differences instead.
#[inline(always)]
pub(super) fn accumulate_terms<S: Simd, T: Real, const ROWS: usize, const PANELS: usize, const DISTANCE: bool>(
    simd: S,
    sums: &mut [[T::Vector<S>; PANELS]; ROWS],
    inputs: [&[T]; ROWS],
    panels: [&[AlignedVector]; PANELS],
    term_count: usize,
) {
    for k in 0..term_count {
        for row in 0..ROWS {
            let x = T::Vector::<S>::splat(simd, inputs[row][k]);
            for panel in 0..PANELS {
                let weights = panels[panel][k].get::<S, T>(simd);
                let (left, right) = if DISTANCE { (x - weights, x - weights) } else { (x, weights) };
                sums[row][panel] = left.mul_add(right, sums[row][panel]);
            }
        }
    }
}

/// Like [`accumulate_terms`], but first sums each group of [`PARTIAL_SUM_TERMS`] terms separately.
#[inline(always)]
pub(super) fn accumulate_partial_sums<
    S: Simd,
    T: Real,
    const ROWS: usize,
    const PANELS: usize,
    const DISTANCE: bool,
>(
    simd: S,
    sums: &mut [[T::Vector<S>; PANELS]; ROWS],
    inputs: [&[T]; ROWS],
    panels: [&[AlignedVector]; PANELS],
    term_count: usize,
) {
    for start in (0..term_count).step_by(PARTIAL_SUM_TERMS) {
        let group_size = PARTIAL_SUM_TERMS.min(term_count - start);
        let inputs = inputs.map(|input| &input[start..][..group_size]);
        let panels = panels.map(|panel| &panel[start..][..group_size]);
        let mut partial_sums = [[T::Vector::<S>::splat(simd, T::zero()); PANELS]; ROWS];
        accumulate_terms::<S, T, ROWS, PANELS, DISTANCE>(simd, &mut partial_sums, inputs, panels, group_size);
        for row in 0..ROWS {
            for panel in 0..PANELS {
                sums[row][panel] += partial_sums[row][panel];
            }
        }
    }
}
