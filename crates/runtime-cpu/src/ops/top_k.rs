//! Selection of the `k` largest or smallest elements of each row.

use std::hint::select_unpredictable;

use fearless_simd::{Level, dispatch};
use veronnx_onnx_ir::ops::Extreme;

use crate::number::Number;

/// Returns the index of the best element of the non-empty `row`. A later element wins if `is_better(later, best)`.
#[inline]
pub(crate) fn find_best_index<T: Copy>(row: &[T], is_better: impl Fn(&T, &T) -> bool) -> usize {
    const SCAN_LEN: usize = 16;
    let scan_block = |best: (usize, T), offset: usize, block: &[T]| {
        (offset..)
            .zip(block)
            .fold(best, |best, (index, value)| select_unpredictable(is_better(value, &best.1), (index, *value), best))
    };
    let (blocks, remainder) = row.as_chunks::<SCAN_LEN>();
    // Most blocks contain no better element, which a single vector comparison detects.
    let best = (0..).step_by(SCAN_LEN).zip(blocks).fold((0, row[0]), |best, (offset, block)| {
        let has_better = block.iter().fold(false, |any, value| any | is_better(value, &best.1));
        if has_better { scan_block(best, offset, block) } else { best }
    });
    scan_block(best, SCAN_LEN * blocks.len(), remainder).0
}

/// Returns the `k` largest or smallest values of each row of `row_len` elements, in sorted order, and their indices.
/// NaN compares as the largest value. In a tie, the lower index comes first.
pub(crate) fn select_top_k<T: Number>(
    level: Level,
    rows: &[T],
    row_len: usize,
    k: usize,
    extreme: Extreme,
) -> (Vec<T>, Vec<i64>) {
    match extreme {
        Extreme::Smallest => select_in_rows::<T, false>(level, rows, row_len, k),
        Extreme::Largest => select_in_rows::<T, true>(level, rows, row_len, k),
    }
}

/// The number of elements that are compared in one vectorised step.
const BLOCK_LEN: usize = 32;

#[inline(always)]
fn is_better<T: Number, const LARGEST: bool>(a: T, b: T) -> bool {
    if LARGEST { a > b } else { a < b }
}

fn select_in_rows<T: Number, const LARGEST: bool>(
    level: Level,
    rows: &[T],
    row_len: usize,
    k: usize,
) -> (Vec<T>, Vec<i64>) {
    let output_len = rows.len() / row_len * k;
    let mut values = vec![T::default(); output_len];
    let mut indices = vec![0; output_len];
    let mut candidates = Vec::new();
    let mut candidate_indices = Vec::new();

    let results = values.chunks_exact_mut(k).zip(indices.chunks_exact_mut(k));
    dispatch!(level, _ => for (row, (values, indices)) in rows.chunks_exact(row_len).zip(results) {
        collect_candidates::<T, LARGEST>(row, k, &mut candidates, &mut candidate_indices);
        if candidates.len() <= BLOCK_LEN && !candidates.iter().any(|candidate| candidate.is_unordered()) {
            select_by_ranking::<T, LARGEST>(&candidates, &candidate_indices, values, indices);
        } else {
            select_by_sorting::<T, LARGEST>(row, &mut candidate_indices, values, indices);
        }
    });
    (values, indices)
}

/// Collects a superset of the top `k` elements of `row` in `candidates`, and their indices in `candidate_indices`.
#[inline(always)]
fn collect_candidates<T: Number, const LARGEST: bool>(
    row: &[T],
    k: usize,
    candidates: &mut Vec<T>,
    candidate_indices: &mut Vec<u32>,
) {
    candidates.clear();
    candidate_indices.clear();
    let Some(last_block) = row.last_chunk::<BLOCK_LEN>().filter(|_| k <= BLOCK_LEN) else {
        candidates.extend_from_slice(row);
        return candidate_indices.extend(0..row.len() as u32);
    };

    // The column-wise best values of the blocks are distinct elements of `row`.
    // Their k-th best is therefore a threshold that all top `k` elements meet.
    let blocks = row.as_chunks::<BLOCK_LEN>().0;
    let mut best = blocks[0];
    for block in blocks {
        for column in 0..BLOCK_LEN {
            best[column] =
                if is_better::<T, LARGEST>(block[column], best[column]) { block[column] } else { best[column] };
        }
    }
    let mut best_ranks = [0u32; BLOCK_LEN];
    for other in best {
        for column in 0..BLOCK_LEN {
            best_ranks[column] += u32::from(is_better::<T, LARGEST>(other, best[column]) | (other == best[column]));
        }
    }
    let mut threshold_key = u32::MAX;
    for (column, rank) in (0..).zip(best_ranks) {
        threshold_key = threshold_key.min(if rank as usize >= k { rank * BLOCK_LEN as u32 + column } else { u32::MAX });
    }
    // If NaNs leave fewer than `k` comparable values, a NaN threshold rejects nothing.
    let threshold =
        if threshold_key == u32::MAX { T::from_f64(f64::NAN) } else { best[threshold_key as usize % BLOCK_LEN] };

    let remainder_len = row.len() % BLOCK_LEN;
    for (index, block) in blocks.iter().chain([last_block]).enumerate() {
        let mut rejected_mask = 0u32;
        for (column, &value) in block.iter().enumerate() {
            rejected_mask |= u32::from(is_better::<T, LARGEST>(threshold, value)) << column;
        }
        let mut candidate_mask = if index < blocks.len() {
            u64::from(!rejected_mask)
        } else {
            u64::from(!rejected_mask) >> (BLOCK_LEN - remainder_len)
        };
        while candidate_mask != 0 {
            let candidate_index = index * BLOCK_LEN + candidate_mask.trailing_zeros() as usize;
            candidate_mask &= candidate_mask - 1;
            candidates.push(row[candidate_index]);
            candidate_indices.push(candidate_index as u32);
        }
    }
}

/// Sorts at most `BLOCK_LEN` candidates without branches, by counting the predecessors of each.
#[inline(always)]
fn select_by_ranking<T: Number, const LARGEST: bool>(
    candidates: &[T],
    candidate_indices: &[u32],
    values: &mut [T],
    indices: &mut [i64],
) {
    let mut padded = [T::default(); BLOCK_LEN];
    let mut ranks = [0u32; BLOCK_LEN];
    let mut order = [0u8; BLOCK_LEN];
    padded[..candidates.len()].copy_from_slice(candidates);
    for (index, &other) in (0u32..).zip(candidates) {
        for column in 0..BLOCK_LEN {
            let is_tied_later = (other == padded[column]) & (index < column as u32);
            ranks[column] += u32::from(is_better::<T, LARGEST>(other, padded[column]) | is_tied_later);
        }
    }
    for (index, &rank) in (0..).zip(&ranks[..candidates.len()]) {
        order[rank as usize % BLOCK_LEN] = index;
    }
    for ((value, output_index), index) in values.iter_mut().zip(indices).zip(order) {
        *value = candidates[usize::from(index)];
        *output_index = candidate_indices[usize::from(index)].into();
    }
}

#[inline(never)]
fn select_by_sorting<T: Number, const LARGEST: bool>(
    row: &[T],
    candidate_indices: &mut [u32],
    values: &mut [T],
    indices: &mut [i64],
) {
    let compare = |first: &u32, second: &u32| {
        let left = row[*first as usize];
        let right = row[*second as usize];
        let ascending = left.partial_cmp(&right).unwrap_or_else(|| left.is_unordered().cmp(&right.is_unordered()));
        (if LARGEST { ascending.reverse() } else { ascending }).then(first.cmp(second))
    };
    candidate_indices.select_nth_unstable_by(values.len() - 1, compare);
    candidate_indices[..values.len()].sort_unstable_by(compare);
    for ((value, output_index), &candidate_index) in values.iter_mut().zip(indices).zip(&*candidate_indices) {
        *value = row[candidate_index as usize];
        *output_index = candidate_index.into();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::simd::SimdLevel;

    #[test]
    fn top_k_with_ties_and_nans_matches_full_sort() {
        for (row_len, k) in [(1, 1), (5, 5), (31, 3), (32, 32), (33, 1), (75, 5), (75, 40), (640, 20)] {
            for (distinct_count, nan_period) in [(1, 1), (3, 999), (1009, 999), (1009, 2), (50, 33)] {
                let generate_value = |index: usize| {
                    if (index + 1).is_multiple_of(nan_period) {
                        f32::NAN
                    } else {
                        (index * index * 31 % distinct_count) as f32
                    }
                };
                let rows: Vec<_> = (0..3 * row_len).map(generate_value).collect();
                for (extreme, simd) in
                    [Extreme::Largest, Extreme::Smallest].into_iter().cycle().zip(SimdLevel::available())
                {
                    let expected = rows.chunks(row_len).flat_map(|row| {
                        let mut order: Vec<_> = (0..row_len).collect();
                        order.sort_by(|&a, &b| match extreme {
                            Extreme::Largest => row[b].total_cmp(&row[a]),
                            Extreme::Smallest => row[a].total_cmp(&row[b]),
                        });
                        order.into_iter().take(k).map(|index| (row[index].to_bits(), index as i64))
                    });
                    let (values, indices) = select_top_k(simd.level(), &rows, row_len, k, extreme);
                    let actual = values.into_iter().map(f32::to_bits).zip(indices);
                    assert!(actual.eq(expected), "{k} of {row_len}, {extreme:?}, {distinct_count} values");
                }
            }
        }
    }
}
