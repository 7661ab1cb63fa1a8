//! The two kernels of a tree ensemble. [`ForestTables`](super::tables::ForestTables) documents their input layout.

use burn::cubecl::{self, prelude::*};
use veronnx_runtime::forest::CombineOp;

use super::tables::LEAF_LINK;

/// The number of rows per workgroup. The X dimension indexes rows, and the Y dimension indexes tree groups.
pub(super) const WORKGROUP_ROWS: usize = 32;

/// The order key of NaN, which differs from the key of every number.
const NAN_KEY: u32 = u32::MAX;

/// The rows that one launch processes.
#[derive(CubeLaunch, CubeType)]
pub(super) struct Tile {
    first_row: usize,
    row_count: usize,
    /// The column count of the kernel's input or output matrix.
    column_count: usize,
}

/// A 64-bit fixed-point value as two 32-bit words, because not every device supports int64.
#[derive(Clone, Copy, CubeType)]
#[expand(derive(Clone, Copy))]
struct FixedPoint {
    low: u32,
    high: u32,
}

#[cube]
fn load_fixed_point(words: &[u32], offset: usize) -> FixedPoint {
    FixedPoint { low: words[offset], high: words[offset + 1] }
}

/// Returns the identity element of `combine`, which represents the absence of a leaf value.
#[cube]
fn get_identity(#[comptime] combine: CombineOp) -> FixedPoint {
    let low = comptime![if combine == CombineOp::Min { u32::MAX } else { 0 }];
    let high = comptime![match combine {
        CombineOp::Add => 0u32,
        CombineOp::Min => i32::MAX.cast_unsigned(),
        CombineOp::Max => i32::MIN.cast_unsigned(),
    }];
    FixedPoint { low: low.runtime(), high: high.runtime() }
}

#[cube]
fn combine_values(left: FixedPoint, right: FixedPoint, #[comptime] combine: CombineOp) -> FixedPoint {
    if comptime![combine == CombineOp::Add] {
        let low = left.low + right.low;
        FixedPoint { low, high: left.high + right.high + u32::cast_from(low < left.low) }
    } else {
        let is_left_less = i32::reinterpret(left.high) < i32::reinterpret(right.high)
            || (left.high == right.high && left.low < right.low);
        let use_left = is_left_less == comptime![combine == CombineOp::Min];
        FixedPoint { low: select(use_left, left.low, right.low), high: select(use_left, left.high, right.high) }
    }
}

/// Returns `value * 2^exponent`, rounded to the nearest float32 as on the CPU.
#[cube]
fn to_float(value: FixedPoint, exponent: i32) -> f32 {
    let sign = value.high & 0x8000_0000u32;
    let low = select(sign != 0, (value.low ^ 0xffff_ffffu32) + 1, value.low);
    let high = select(sign != 0, (value.high ^ 0xffff_ffffu32) + u32::cast_from(value.low == 0), value.high);

    // Normalize the magnitude, so that its most significant bit is set.
    let upper = select(high == 0, low, high);
    let lower = select(high == 0, 0u32, low);
    let shift = upper.leading_zeros() & 31;
    let leading_bits = (upper << shift) | ((lower >> 1) >> (31 - shift));
    let leading_bit_index = select(high == 0, 31i32, 63i32) - i32::cast_from(shift);

    let significand = leading_bits >> 8;
    let rounding_bits = (leading_bits & 0xff) | u32::cast_from((lower << shift) != 0);
    let rounds_up = rounding_bits + (significand & 1) > 0x80;
    // The bias is 126 instead of 127, because the leading bit of the significand adds 1 to the exponent field.
    let magnitude =
        (u32::cast_from(leading_bit_index + exponent + 126) << 23) + significand + u32::cast_from(rounds_up);
    f32::reinterpret(select(upper == 0, 0u32, sign | magnitude))
}

/// Maps the `bits` of a float to an integer with the same ordering.
#[cube]
fn to_order_key(bits: u32) -> u32 {
    let key = select(bits >= 0x8000_0000u32, 0u32 - bits, bits + 0x8000_0000u32);
    select((bits & 0x7fff_ffffu32) > 0x7f80_0000u32, NAN_KEY, key)
}

/// Traverses one group of trees (Y) for one row (X), and writes the partial totals of the group.
///
/// If `staging_capacity` is not 0, the workgroup first copies the keys of its rows to workgroup memory.
#[cube(launch)]
pub(super) fn traverse_trees(
    features: &[u32],
    nodes: &[u32],
    leaf_values: &[u32],
    groups: &[u32],
    staged_features: &[u32],
    partials: &mut [u32],
    tile: &Tile,
    group_count: usize,
    condition_bits: u32,
    #[comptime] staging_capacity: usize,
    #[comptime] lane_count: usize,
    #[comptime] combine: CombineOp,
) {
    let row = ABSOLUTE_POS_X as usize;
    let group = ABSOLUTE_POS_Y as usize;

    // The odd stride avoids memory bank conflicts, both along a row and along a column.
    let mut keys = Shared::<[u32]>::new_slice(comptime![staging_capacity * (WORKGROUP_ROWS + 1) + 1]);
    if comptime![staging_capacity > 0] {
        let mut index = UNIT_POS as usize;
        while index < WORKGROUP_ROWS * staged_features.len() {
            let local_row = index / staged_features.len();
            let column = index % staged_features.len();
            let tile_row = CUBE_POS_X as usize * WORKGROUP_ROWS + local_row;
            if tile_row < tile.row_count {
                let offset = (tile.first_row + tile_row) * tile.column_count + staged_features[column] as usize;
                keys[column * (WORKGROUP_ROWS + 1) + local_row] = to_order_key(features[offset]);
            }
            index += CUBE_DIM as usize;
        }
        sync_cube();
    }

    if row < tile.row_count && group < group_count {
        let mut totals = Array::<u32>::new(2 * lane_count);
        #[unroll]
        for lane in 0..lane_count {
            totals[2 * lane] = get_identity(combine).low;
            totals[2 * lane + 1] = get_identity(combine).high;
        }

        let end_offset = groups[3 * group + 1] as usize;
        let used_lane_count = groups[3 * group + 2] as usize;
        let mut traversal_offset = groups[3 * group] as usize;
        while traversal_offset < end_offset {
            let root = groups[traversal_offset];
            let mut node_offset = 2 * root as usize;
            let mut link = nodes[node_offset + 1];
            while link != LEAF_LINK {
                let column = ((link & ((1u32 << condition_bits) - 1)) >> 1) as usize;
                let key = if comptime![staging_capacity > 0] {
                    keys[column * (WORKGROUP_ROWS + 1) + UNIT_POS_X as usize]
                } else {
                    to_order_key(features[(tile.first_row + row) * tile.column_count + column])
                };
                let goes_right = select(key == NAN_KEY, (link & 1) == 1, key > nodes[node_offset]);
                node_offset = 2 * (root + (link >> condition_bits) + u32::cast_from(goes_right)) as usize;
                link = nodes[node_offset + 1];
            }

            let first_value = (nodes[node_offset] + groups[traversal_offset + 1]) as usize;
            #[unroll]
            for lane in 0..lane_count {
                if lane < used_lane_count {
                    let total = FixedPoint { low: totals[2 * lane], high: totals[2 * lane + 1] };
                    let new_total =
                        combine_values(total, load_fixed_point(leaf_values, 2 * (first_value + lane)), combine);
                    totals[2 * lane] = new_total.low;
                    totals[2 * lane + 1] = new_total.high;
                }
            }
            traversal_offset += 2;
        }

        #[unroll]
        for lane in 0..lane_count {
            let output_offset = 2 * ((group * lane_count + lane) * tile.row_count + row);
            partials[output_offset] = totals[2 * lane];
            partials[output_offset + 1] = totals[2 * lane + 1];
        }
    }
}

/// Combines the partial totals of one row and one target into a raw score.
#[cube(launch)]
pub(super) fn reduce_partials(
    partials: &[u32],
    targets: &[u32],
    raw_scores: &mut [f32],
    tile: &Tile,
    unit_exponent: i32,
    divisor: f32,
    #[comptime] combine: CombineOp,
) {
    if ABSOLUTE_POS < tile.row_count * tile.column_count {
        let row = ABSOLUTE_POS % tile.row_count;
        let target = ABSOLUTE_POS / tile.row_count;
        let record_offset = 5 * target;
        let mut low = targets[record_offset + 2];
        let mut high = targets[record_offset + 3];
        for index in targets[record_offset]..targets[record_offset + 1] {
            let partial = load_fixed_point(partials, 2 * (targets[index as usize] as usize * tile.row_count + row));
            let total = combine_values(FixedPoint { low, high }, partial, combine);
            low = total.low;
            high = total.high;
        }

        let has_value = low != get_identity(combine).low || high != get_identity(combine).high;
        let aggregate = select(has_value, to_float(FixedPoint { low, high }, unit_exponent), 0.0f32);
        // GPU division can be inexact even if the divisor is 1.
        let score = select(divisor == 1.0f32, aggregate, aggregate / divisor);
        raw_scores[(tile.first_row + row) * tile.column_count + target] =
            score + f32::reinterpret(targets[record_offset + 4]);
    }
}
