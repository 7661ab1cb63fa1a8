//! Bit-parallel tree evaluation: 512 rows at once, with one bit per row and one instruction per split.
//!
//! The leaves of a tree are numbered from left to right. For each number, a mask contains the rows whose leaf has that
//! number or a higher one. A split over the leaves `start..end`, whose right subtree starts at `middle`, then only
//! computes `mask[middle] = if condition { mask[start] } else { mask[end] }`.
//!
//! The same instruction computes the condition masks, from the digits of each feature's rank among its thresholds
//! ([`ranks`]). Those of set tests come from [`set_masks`]. [`compiler`] generates the instructions, [`interpreter`]
//! executes them, and [`leaves`] sums the leaf values.

mod columns;
mod compiler;
mod interpreter;
mod leaves;
mod lookup_tables;
mod numbered_tree;
mod ranks;
mod set_masks;
mod vector_leaves;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Arc;

use fearless_simd::Level;
use veronnx_onnx_ir::forest::Forest;
use veronnx_runtime::forest::{AccumulatorValue, LeafTable};

use self::columns::ColumnBuffer;
use self::compiler::Compiler;
use self::interpreter::{Instruction, LeafCodes, MaskMemory, Slot, TreeProgram};
use self::leaves::GroupLeafValues;
use self::numbered_tree::NumberedTree;
use self::ranks::FeatureRankers;
use self::set_masks::{CategoryOffsets, find_category_offsets};
use super::category_sets::{CategorySets, SetChunk};
use super::order::TreeOrder;
use crate::ml::head::Rows;
use crate::real::Real;

/// The number of rows that are evaluated together.
pub(super) const BLOCK_ROWS: usize = 512;
/// The number of trees whose leaf codes are computed before their values are summed.
const TREES_PER_GROUP: usize = 64;
/// The cost of ranking one feature for a few rows, in instructions. One traversal step costs one instruction.
const INSTRUCTIONS_PER_FEATURE: usize = 200;
/// The cost of computing the masks of one chunk of sets, in instructions.
const INSTRUCTIONS_PER_SET_CHUNK: usize = 200;

/// One byte for each row of a block.
#[derive(Clone, Copy)]
#[repr(align(64))]
struct RowBytes([u8; BLOCK_ROWS]);

impl Default for RowBytes {
    fn default() -> Self {
        Self([0; BLOCK_ROWS])
    }
}

struct CompiledTree<'a> {
    program: TreeProgram,
    /// The index into `leaf_table` for each leaf code.
    leaves_by_code: Vec<u32>,
    leaf_table: &'a LeafTable,
}

struct TreeGroup {
    programs: Vec<TreeProgram>,
    leaf_values: GroupLeafValues,
}

impl TreeGroup {
    /// Moves the programs out of `trees`.
    fn new(level: Level, trees: &mut [CompiledTree<'_>], order: TreeOrder) -> Self {
        let leaf_values = GroupLeafValues::new(level, trees, order == TreeOrder::Any);
        let programs = trees.iter_mut().map(|tree| std::mem::take(&mut tree.program)).collect();
        Self { programs, leaf_values }
    }
}

/// Trees that use the same chunks of sets. A forest without sets has one stage.
struct Stage {
    /// The first slot of each chunk of sets, by chunk index.
    chunk_slots: BTreeMap<usize, Slot>,
    groups: Vec<TreeGroup>,
}

/// The scratch memory of one thread.
struct ScratchMemory {
    masks: MaskMemory,
    leaf_codes: Vec<LeafCodes>,
    columns: ColumnBuffer,
    offsets_by_table: Vec<CategoryOffsets>,
}

pub(super) struct BitmaskEngine<X> {
    rankers: FeatureRankers<X>,
    /// The instructions that compute the masks which several trees share.
    prologue: Vec<Instruction>,
    sets: Arc<CategorySets>,
    stages: Vec<Stage>,
    instruction_count: usize,
    /// The number of steps that the traversal engine would need for one row if the trees were balanced.
    traversal_step_count: usize,
}

impl<X: Real> BitmaskEngine<X> {
    /// Returns an engine for the supported trees, if there are any, and the indices of the other trees.
    pub fn compile(
        level: Level,
        forest: &Forest,
        sets: &Arc<CategorySets>,
        leaf_tables: &[LeafTable],
        order: TreeOrder,
    ) -> (Option<Self>, Vec<usize>) {
        let mut numbered_trees: Vec<_> =
            forest.trees().iter().map(|tree| NumberedTree::<X>::new(forest, tree)).collect();
        let mut compiler = Compiler::new(numbered_trees.iter().flatten(), sets);
        let mut unsupported_indices = Vec::new();
        let mut stages = Vec::new();
        let mut instruction_count = 0;
        let mut traversal_step_count = 0;
        for set_stage in &sets.stages {
            let mut trees = Vec::new();
            for index in set_stage.trees.clone() {
                let leaf_table = &leaf_tables[index];
                match numbered_trees[index].take().and_then(|tree| compiler.compile_tree(tree)) {
                    Some((program, leaves_by_code)) => trees.push(CompiledTree { program, leaves_by_code, leaf_table }),
                    None => unsupported_indices.push(index),
                }
            }
            sort_trees(&mut trees, order);

            let chunk_slots = compiler.finish_stage();
            instruction_count += chunk_slots.len() * INSTRUCTIONS_PER_SET_CHUNK;
            for tree in &trees {
                instruction_count += tree.program.cost();
                traversal_step_count += tree.leaves_by_code.len().ilog2() as usize + 1;
            }
            let groups = trees.chunks_mut(TREES_PER_GROUP).map(|trees| TreeGroup::new(level, trees, order)).collect();
            stages.push(Stage { chunk_slots, groups });
        }
        if unsupported_indices.len() == forest.trees().len() {
            return (None, unsupported_indices);
        }

        let (rankers, prologue) = compiler.finish();
        instruction_count += prologue.len();
        let sets = Arc::clone(sets);
        (Some(Self { rankers, prologue, sets, stages, instruction_count, traversal_step_count }), unsupported_indices)
    }

    fn count_features(&self) -> usize {
        self.rankers.feature_count() + self.sets.tables.len()
    }

    pub fn is_faster_than_traversal(&self, row_count: usize) -> bool {
        let block_cost = self.instruction_count + INSTRUCTIONS_PER_FEATURE * self.count_features();
        row_count.min(BLOCK_ROWS) * self.traversal_step_count > block_cost
    }

    /// Returns the estimated time per row of a full block.
    pub fn nanoseconds_per_row(&self) -> f64 {
        self.instruction_count as f64 / BLOCK_ROWS as f64 + self.count_features() as f64
    }

    /// Adds the leaf values of this engine's trees to the `totals` of each row.
    pub fn accumulate_leaves(&self, level: Level, rows: Rows<'_, X>, totals: &mut [AccumulatorValue]) {
        thread_local! {
            static SCRATCH: RefCell<ScratchMemory> = RefCell::new(ScratchMemory {
                masks: MaskMemory::new(),
                leaf_codes: vec![LeafCodes::default(); TREES_PER_GROUP],
                columns: ColumnBuffer::new(),
                offsets_by_table: Vec::new(),
            });
        }
        let target_count = totals.len() / rows.count;
        SCRATCH.with_borrow_mut(|scratch| {
            for (block_index, block_totals) in totals.chunks_mut(BLOCK_ROWS * target_count).enumerate() {
                self.accumulate_block(level, rows.slice(block_index * BLOCK_ROWS, BLOCK_ROWS), block_totals, scratch);
            }
        });
    }

    fn accumulate_block(
        &self,
        level: Level,
        block: Rows<'_, X>,
        totals: &mut [AccumulatorValue],
        ScratchMemory { masks, leaf_codes, columns, offsets_by_table }: &mut ScratchMemory,
    ) {
        masks.start_block(block.count);
        self.rankers.compute_masks(level, block, columns, masks);
        masks.execute(level, &self.prologue);
        find_category_offsets(&self.sets.tables, block, offsets_by_table);

        for stage in &self.stages {
            for (&chunk_index, &first_slot) in &stage.chunk_slots {
                let SetChunk { table_index, word_offset } = self.sets.chunks[chunk_index];
                let chunk_words = &self.sets.tables[table_index].words[word_offset..];
                masks.compute_set_masks(level, chunk_words, &offsets_by_table[table_index][..block.count], first_slot);
            }
            for group in &stage.groups {
                masks.compute_leaf_codes(level, &group.programs, leaf_codes);
                group.leaf_values.accumulate(level, leaf_codes, block.count, totals);
            }
        }
    }
}

/// Sorts `trees` as far as `order` allows, so that a group has few targets and its loops have predictable trip counts.
fn sort_trees(trees: &mut [CompiledTree<'_>], order: TreeOrder) {
    match order {
        TreeOrder::Any => trees.sort_by_key(|tree| {
            (tree.leaf_table.targets.start, tree.leaves_by_code.len(), tree.program.instructions.len())
        }),
        TreeOrder::StablePerTarget => trees.sort_by_key(|tree| tree.leaf_table.targets.start),
        TreeOrder::Original => {}
    }
}
