//! Computes the rank of each feature value among the feature's thresholds, and masks of its hexadecimal digits.
//!
//! A value exceeds a threshold if and only if its rank exceeds the threshold's rank, so the comparison is exact.

use fearless_simd::{Level, Simd, dispatch};

use super::columns::ColumnBuffer;
use super::interpreter::{MaskMemory, Slot};
use super::{BLOCK_ROWS, RowBytes};
use crate::ml::head::Rows;
use crate::real::Real;

/// The number of thresholds that a value is compared with at once. Each such comparison computes one digit.
pub(super) const RADIX: usize = 16;

/// If fewer than one in this many adjacent columns are used, copying each is faster than transposing all.
const MAX_COLUMNS_PER_USED_COLUMN: usize = 2;

/// Specifies that `slot` must contain the rows whose digit is greater than `bound`.
#[derive(Clone, Copy)]
pub(super) struct DigitMask {
    pub slot: Slot,
    pub bound: u8,
}

/// Ranks the values of one feature.
pub(super) struct FeatureRanker<X> {
    feature: usize,
    /// A search tree, starting at the root. The last level contains the sorted thresholds, and every other level
    /// contains the last entry of each child node. Each level is padded with infinity, which no value exceeds.
    /// NaN has rank 0.
    levels: Vec<Vec<[X; RADIX]>>,
    /// The required masks of each digit, starting at the most significant digit.
    pub digit_masks: Vec<Vec<DigitMask>>,
    /// The slot for the rows whose value is NaN, if that mask is required.
    pub nan_slot: Option<Slot>,
}

impl<X: Real> FeatureRanker<X> {
    pub fn new(feature: usize, thresholds: Vec<X>) -> Self {
        let mut entries = thresholds;
        entries.push(X::infinity());
        entries.sort_unstable_by_key(|threshold| threshold.to_sort_key());
        entries.dedup();

        let mut levels = Vec::new();
        while levels.is_empty() || entries.len() > 1 {
            entries.resize(entries.len().next_multiple_of(RADIX), X::infinity());
            let nodes = entries.as_chunks::<RADIX>().0.to_vec();
            entries = nodes.iter().map(|node| node[RADIX - 1]).collect();
            levels.insert(0, nodes);
        }
        Self { feature, digit_masks: vec![Vec::new(); levels.len()], levels, nan_slot: None }
    }

    /// Returns the number of thresholds that are less than `threshold`.
    pub fn find_rank(&self, threshold: X) -> usize {
        self.levels[self.levels.len() - 1].as_flattened().partition_point(|&entry| entry < threshold)
    }

    /// Computes the required masks for `values`. `ranks` and `digits` are scratch memory.
    #[inline(always)]
    fn compute_masks<S: Simd>(
        &self,
        simd: S,
        values: &[X],
        ranks: &mut [u32],
        digits: &mut RowBytes,
        masks: &mut MaskMemory,
    ) {
        for (nodes, digit_masks) in self.levels.iter().zip(&self.digit_masks) {
            if let [root] = nodes.as_slice() {
                match root.partition_point(|&threshold| threshold < X::infinity()) {
                    ..=1 => count_exceeded::<X, 1>(root, values, ranks),
                    2..=4 => count_exceeded::<X, 4>(root, values, ranks),
                    5..=8 => count_exceeded::<X, 8>(root, values, ranks),
                    _ => count_exceeded::<X, { RADIX - 1 }>(root, values, ranks),
                }
            } else {
                for (rank, &value) in ranks.iter_mut().zip(values) {
                    *rank = *rank * RADIX as u32 + value.count_smaller(simd, &nodes[*rank as usize]);
                }
            }
            for (digit, rank) in digits.0.iter_mut().zip(&*ranks) {
                *digit = (rank % RADIX as u32) as u8;
            }
            for &DigitMask { slot, bound } in digit_masks {
                masks.compare_digits(simd, slot, digits, bound);
            }
        }

        if let Some(slot) = self.nan_slot {
            for (digit, value) in digits.0.iter_mut().zip(values) {
                *digit = value.is_nan().into();
            }
            masks.compare_digits(simd, slot, digits, 0);
        }
    }
}

/// Sets each of `ranks` to the number of the first `COUNT` `thresholds` that its value exceeds.
/// All rows use the same thresholds, so the loop vectorizes over rows.
#[inline(always)]
fn count_exceeded<X: Real, const COUNT: usize>(thresholds: &[X; RADIX], values: &[X], ranks: &mut [u32]) {
    for (rank, &value) in ranks.iter_mut().zip(values) {
        *rank = thresholds[..COUNT].iter().map(|&threshold| u32::from(value > threshold)).sum();
    }
}

/// The rankers of all features that the trees use, sorted by feature.
pub(super) struct FeatureRankers<X>(pub Vec<FeatureRanker<X>>);

impl<X: Real> FeatureRankers<X> {
    pub fn feature_count(&self) -> usize {
        self.0.len()
    }

    /// Computes the required masks of every feature for one block of `rows`.
    pub fn compute_masks(&self, level: Level, rows: Rows<'_, X>, columns: &mut ColumnBuffer, masks: &mut MaskMemory) {
        let mut rank_buffer = [0; BLOCK_ROWS];
        let mut digits = RowBytes::default();
        let ranks = &mut rank_buffer[..rows.count];
        for rankers in self.0.chunk_by(|first, second| first.feature / X::LANES == second.feature / X::LANES) {
            if rankers.len() * MAX_COLUMNS_PER_USED_COLUMN >= X::LANES {
                columns.load_adjacent_columns(level, rows, rankers[0].feature / X::LANES * X::LANES);
            } else {
                for ranker in rankers {
                    columns.load_column(rows, ranker.feature);
                }
            }
            dispatch!(level, simd => for ranker in rankers {
                ranker.compute_masks(simd, columns.get_column(ranker.feature, rows.count), ranks, &mut digits, masks);
            });
        }
    }
}
