//! The reference engine, which traverses one tree for one row at a time, as the specification describes.

use veronnx_onnx_ir::forest::{Child, Forest};
use veronnx_runtime::forest::{Accumulator, AccumulatorValue, Feature};

use crate::ml::head::Rows;

/// Accumulates the leaf weights of every tree into the `totals` of each row.
pub(super) fn accumulate_leaves<X: Feature>(
    forest: &Forest,
    accumulator: &Accumulator,
    rows: Rows<'_, X>,
    totals: &mut [AccumulatorValue],
) {
    for (row, row_totals) in rows.iter().zip(totals.chunks_exact_mut(forest.target_count())) {
        for tree in forest.trees() {
            let leaf = find_leaf(forest, tree.root, row);
            for leaf_weight in forest.leaf_weights(leaf..leaf + 1) {
                let total = &mut row_totals[leaf_weight.target as usize];
                *total = accumulator.merge(*total, accumulator.encode(leaf_weight.weight));
            }
        }
    }
}

fn find_leaf<X: Feature>(forest: &Forest, mut node: Child, row: &[X]) -> usize {
    loop {
        match node {
            Child::Leaf(leaf) => return leaf as usize,
            Child::Branch(index) => {
                let split = &forest.branches()[index as usize];
                let value = row[split.feature as usize].into();
                node = if forest.evaluate_split(split, value) { split.if_true } else { split.if_false };
            }
        }
    }
}
