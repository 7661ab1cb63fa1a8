//! Compiles trees to instructions on row masks.

use std::collections::BTreeMap;
use std::ops::Range;

use foldhash::HashMap;
use veronnx_runtime::forest::Split;

use super::interpreter::{ALL_ROWS, FIRST_LEAF_SLOT, Instruction, LEAF_CHUNK_SIZE, NO_ROWS, Slot, TreeProgram};
use super::numbered_tree::NumberedTree;
use super::ranks::{DigitMask, FeatureRanker, FeatureRankers, RADIX};
use crate::real::Real;
use crate::trees::category_sets::{CategorySets, SETS_PER_CHUNK, SetLocation};

/// The number of slots that each tree can overwrite. The masks of sets follow, and then those of the prologue.
const LOCAL_SLOT_COUNT: usize = 8192;
/// The maximum number of slots for the masks of sets.
const MAX_SET_SLOT_COUNT: usize = 36 << 10;

/// Selects the rows whose `feature` exceeds the threshold with this `rank`, and optionally those where it is NaN.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Comparison {
    feature: u32,
    rank: usize,
    includes_nan: bool,
}

/// Selects the rows in which the number formed by `digits` of the rank of `feature` is greater than `bound`.
#[derive(Clone, PartialEq, Eq, Hash)]
struct DigitComparison {
    feature: u32,
    digits: Range<usize>,
    bound: usize,
}

/// The source operands of an [`Instruction`].
struct Operands {
    condition: Slot,
    if_set: Slot,
    if_clear: Slot,
}

/// Collects the instructions of one program, and allocates their slots.
struct ProgramBuilder {
    instructions: Vec<Instruction>,
    free_slots: Range<usize>,
}

impl ProgramBuilder {
    fn new(free_slots: Range<usize>) -> Self {
        Self { instructions: Vec::new(), free_slots }
    }

    /// Returns the slot of `if condition { if_set } else { if_clear }`, or `None` if no slot is free.
    fn emit_select(&mut self, Operands { condition, if_set, if_clear }: Operands) -> Option<Slot> {
        if condition == NO_ROWS {
            return Some(if_clear);
        }
        if if_set == ALL_ROWS && if_clear == NO_ROWS {
            return Some(condition);
        }
        let destination = self.allocate_slot()?;
        self.instructions.push(Instruction { destination, condition, if_set, if_clear });
        Some(destination)
    }

    fn allocate_slot(&mut self) -> Option<Slot> {
        self.free_slots.next().map(|slot| slot as Slot)
    }
}

pub(super) struct Compiler<'s, X> {
    sets: &'s CategorySets,
    /// The slots that each stage reuses for the masks of its sets.
    set_slots: Range<usize>,
    /// The first slot of each chunk of sets that the current stage uses, by chunk index.
    chunk_slots: BTreeMap<usize, Slot>,
    rankers: BTreeMap<u32, FeatureRanker<X>>,
    /// The number of splits that use each comparison.
    use_counts: HashMap<Comparison, usize>,
    prologue: ProgramBuilder,
    shared_comparisons: HashMap<Comparison, Slot>,
    shared_digit_comparisons: HashMap<DigitComparison, Slot>,
}

impl<'s, X: Real> Compiler<'s, X> {
    pub fn new<'t>(trees: impl Iterator<Item = &'t NumberedTree<X>> + Clone, sets: &'s CategorySets) -> Self {
        let splits = trees
            .flat_map(|tree| &tree.splits)
            .map(|numbered_split| &numbered_split.split)
            .filter(|split| sets.find_set(split.feature).is_none());
        let mut thresholds_by_feature = BTreeMap::<u32, Vec<X>>::new();
        for split in splits.clone() {
            thresholds_by_feature.entry(split.feature).or_default().extend_from_slice(&split.thresholds);
        }
        let rankers = thresholds_by_feature
            .into_iter()
            .map(|(feature, thresholds)| (feature, FeatureRanker::new(feature as usize, thresholds)))
            .collect();

        let max_chunk_count = sets.stages.iter().map(|stage| stage.chunks.len()).max().unwrap_or(0);
        let first_prologue_slot = LOCAL_SLOT_COUNT + MAX_SET_SLOT_COUNT.min(max_chunk_count * SETS_PER_CHUNK);
        let mut compiler = Self {
            sets,
            set_slots: LOCAL_SLOT_COUNT..first_prologue_slot,
            chunk_slots: BTreeMap::new(),
            rankers,
            use_counts: HashMap::default(),
            prologue: ProgramBuilder::new(first_prologue_slot..usize::from(Slot::MAX)),
            shared_comparisons: HashMap::default(),
            shared_digit_comparisons: HashMap::default(),
        };
        for split in splits {
            for &threshold in &split.thresholds {
                *compiler.use_counts.entry(compiler.create_comparison(split, threshold)).or_default() += 1;
            }
        }
        compiler
    }

    /// Returns the first slot of each chunk of sets that the trees since the previous call use, by chunk index.
    pub fn finish_stage(&mut self) -> BTreeMap<usize, Slot> {
        std::mem::take(&mut self.chunk_slots)
    }

    /// Returns the rankers and the instructions that compute the masks which the tree programs share.
    pub fn finish(self) -> (FeatureRankers<X>, Vec<Instruction>) {
        (FeatureRankers(self.rankers.into_values().collect()), self.prologue.instructions)
    }

    /// Returns the program of `tree` and the original leaf index of each leaf code, or `None` if no slot is free.
    pub fn compile_tree(&mut self, tree: NumberedTree<X>) -> Option<(TreeProgram, Vec<u32>)> {
        let leaf_count = tree.leaves.len();
        let mut builder = ProgramBuilder::new(FIRST_LEAF_SLOT + leaf_count + LEAF_CHUNK_SIZE..LOCAL_SLOT_COUNT);
        let mut compile_condition = |split: &Split<X>| match self.sets.find_set(split.feature) {
            Some(location) => self.get_or_allocate_set_slot(location),
            None => self.compile_split(split, 0..split.thresholds.len(), &mut builder),
        };

        if let Some(level_splits) = tree.find_oblivious_splits() {
            let level_masks = level_splits.into_iter().map(compile_condition).collect::<Option<_>>()?;
            return Some((TreeProgram { instructions: builder.instructions, leaf_count: 0, level_masks }, tree.leaves));
        }

        let conditions = tree.splits.iter().map(|numbered_split| compile_condition(&numbered_split.split));
        let conditions = conditions.collect::<Option<Vec<_>>>()?;
        let to_leaf_slot = |leaf_number: usize| match leaf_number {
            0 => ALL_ROWS,
            _ if leaf_number == leaf_count => NO_ROWS,
            _ => (FIRST_LEAF_SLOT + leaf_number) as Slot,
        };
        let mut instructions = builder.instructions;
        instructions.extend(tree.splits.iter().zip(conditions).map(|(split, condition)| Instruction {
            destination: to_leaf_slot(split.middle),
            condition,
            if_set: to_leaf_slot(split.start),
            if_clear: to_leaf_slot(split.end),
        }));
        instructions.shrink_to_fit();

        let mut leaves_by_code = vec![tree.leaves[0]; leaf_count.next_power_of_two()];
        for (leaf_number, &leaf) in tree.leaves.iter().enumerate() {
            let gray_code = leaf_number ^ (leaf_number >> 1);
            leaves_by_code[gray_code] = leaf;
        }
        Some((TreeProgram { instructions, leaf_count, level_masks: Vec::new() }, leaves_by_code))
    }

    fn get_or_allocate_set_slot(&mut self, SetLocation { chunk_index, bit_index }: SetLocation) -> Option<Slot> {
        if !self.chunk_slots.contains_key(&chunk_index) {
            let first_slot = self.set_slots.clone().nth(self.chunk_slots.len() * SETS_PER_CHUNK)?;
            self.chunk_slots.insert(chunk_index, first_slot as Slot);
        }
        Some(self.chunk_slots[&chunk_index] + bit_index as Slot)
    }

    fn create_comparison(&self, split: &Split<X>, threshold: X) -> Comparison {
        let rank = self.rankers[&split.feature].find_rank(threshold);
        Comparison { feature: split.feature, rank, includes_nan: split.missing_goes_right }
    }

    /// Returns the mask of the rows that go right, which are those that exceed an odd number of thresholds.
    /// The rows are known to exceed all thresholds before the indices `undecided`, and none after them.
    fn compile_split(
        &mut self,
        split: &Split<X>,
        undecided: Range<usize>,
        builder: &mut ProgramBuilder,
    ) -> Option<Slot> {
        if undecided.is_empty() {
            return Some(if undecided.start % 2 == 1 { ALL_ROWS } else { NO_ROWS });
        }
        let middle = undecided.start.midpoint(undecided.end);
        let condition = self.compile_comparison(self.create_comparison(split, split.thresholds[middle]), builder)?;
        let if_set = self.compile_split(split, middle + 1..undecided.end, builder)?;
        let if_clear = self.compile_split(split, undecided.start..middle, builder)?;
        builder.emit_select(Operands { condition, if_set, if_clear })
    }

    /// A comparison that only one split uses is computed by the tree's program, so that its mask is in the L1 cache.
    fn compile_comparison(&mut self, comparison: Comparison, tree_builder: &mut ProgramBuilder) -> Option<Slot> {
        if let Some(&slot) = self.shared_comparisons.get(&comparison) {
            return Some(slot);
        }
        let Comparison { feature, rank, includes_nan } = comparison;
        let digits = 0..self.rankers[&feature].digit_masks.len();
        let operands = self.decompose_digit_comparison(feature, digits, rank)?;
        let nan_slot = if includes_nan { self.get_or_allocate_nan_slot(feature)? } else { NO_ROWS };

        let is_shared = self.use_counts[&comparison] > 1 && self.prologue.free_slots.len() > LOCAL_SLOT_COUNT;
        let builder = if is_shared { &mut self.prologue } else { tree_builder };
        let greater_slot = builder.emit_select(operands)?;
        let slot = builder.emit_select(Operands { condition: nan_slot, if_set: ALL_ROWS, if_clear: greater_slot })?;
        if is_shared {
            self.shared_comparisons.insert(comparison, slot);
        }
        Some(slot)
    }

    fn get_or_allocate_nan_slot(&mut self, feature: u32) -> Option<Slot> {
        let nan_slot = &mut self.rankers.get_mut(&feature)?.nan_slot;
        *nan_slot = nan_slot.or_else(|| self.prologue.allocate_slot());
        *nan_slot
    }

    /// Returns the operands that compute `digits > bound` from the high and low halves of the digits:
    /// `if low > low_bound { high >= high_bound } else { high > high_bound }`.
    fn decompose_digit_comparison(&mut self, feature: u32, digits: Range<usize>, bound: usize) -> Option<Operands> {
        if digits.len() == 1 {
            let condition = self.compile_digit_comparison(feature, digits, bound)?;
            return Some(Operands { condition, if_set: ALL_ROWS, if_clear: NO_ROWS });
        }
        let middle = digits.start + digits.len() / 2;
        let high_digits = digits.start..middle;
        let low_digits = middle..digits.end;
        let low_modulus = RADIX.pow(low_digits.len() as u32);
        let high_bound = bound / low_modulus;

        let if_set = match high_bound {
            0 => ALL_ROWS,
            _ => self.compile_digit_comparison(feature, high_digits.clone(), high_bound - 1)?,
        };
        let condition = self.compile_digit_comparison(feature, low_digits, bound % low_modulus)?;
        let if_clear = self.compile_digit_comparison(feature, high_digits, high_bound)?;
        Some(Operands { condition, if_set, if_clear })
    }

    /// Returns the shared mask for `digits > bound`.
    fn compile_digit_comparison(&mut self, feature: u32, digits: Range<usize>, bound: usize) -> Option<Slot> {
        let comparison = DigitComparison { feature, digits: digits.clone(), bound };
        if let Some(&slot) = self.shared_digit_comparisons.get(&comparison) {
            return Some(slot);
        }
        let slot = if bound + 1 == RADIX.pow(digits.len() as u32) {
            NO_ROWS
        } else if digits.len() == 1 {
            let slot = self.prologue.allocate_slot()?;
            self.rankers.get_mut(&feature)?.digit_masks[digits.start].push(DigitMask { slot, bound: bound as u8 });
            slot
        } else {
            let operands = self.decompose_digit_comparison(feature, digits, bound)?;
            self.prologue.emit_select(operands)?
        };
        self.shared_digit_comparisons.insert(comparison, slot);
        Some(slot)
    }
}
