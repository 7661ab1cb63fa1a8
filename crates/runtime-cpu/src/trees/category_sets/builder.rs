//! Selects the categorical features of a forest, builds their tables, and rewrites the forest.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use foldhash::HashMap;
use veronnx_onnx_ir::forest::{Child, Forest, SplitCondition, SplitNode, Tree};
use veronnx_runtime::forest::SetSplit;

use super::index::{CategoryIndex, NAN_INDEX};
use super::{CategorySets, CategoryTable, SETS_PER_CHUNK, SETS_PER_WORD, SetChunk, SetStage};

/// A feature whose sets have fewer members in total is as fast with threshold comparisons.
const MIN_MEMBER_COUNT: usize = 32;
/// Limits the chunks of one stage, since each table adds at least one.
const MAX_TABLE_COUNT: usize = 128;
/// A stage ends once it has this many chunks, whose masks fill half of a typical L2 cache.
const MIN_CHUNKS_PER_STAGE: usize = 64;
/// The last chunk of each table in a stage is partly empty, so a stage also has this many chunks per table.
const MIN_CHUNKS_PER_TABLE: usize = 3;
/// A table's size is the product of its category and set counts. This limit keeps memory linear in the model's size.
const MAX_WORDS_PER_MEMBER: usize = 64;

const WORDS_PER_CHUNK: usize = SETS_PER_CHUNK / SETS_PER_WORD;

/// A branch that tests a set.
struct SetBranch {
    branch_index: usize,
    split: SetSplit,
}

/// Returns the tables and the rewritten forest, or `None` if no feature benefits or the tables would be too large.
pub(super) fn extract_sets(forest: &Forest) -> Option<(CategorySets, Forest)> {
    let branches_by_tree: Vec<_> = forest.trees().iter().map(|tree| find_set_branches(forest, tree)).collect();
    let splits = branches_by_tree.iter().flatten().map(|branch| &branch.split);
    let mut allocator = SetAllocator::new(select_features(splits.clone()))?;

    let first_set_feature = forest.feature_count();
    let mut builder = forest.to_builder();
    // Only the trees are used, and not the divisor of an average.
    builder.roots.truncate(forest.trees().len());
    for set_branches in &branches_by_tree {
        for SetBranch { branch_index, split } in set_branches {
            let Some(set_index) = allocator.get_or_allocate_set(split) else { continue };
            builder.branches[*branch_index] = SplitNode {
                feature: (first_set_feature + set_index).try_into().ok()?,
                condition: SplitCondition::LessOrEqual(0.0),
                nan_is_true: true,
                if_true: split.if_absent,
                if_false: split.if_member,
            };
        }
        allocator.finish_tree();
    }

    let member_count: usize = splits.map(|split| split.members.len() + 1).sum();
    if allocator.tables.iter().map(TableBuilder::count_words).sum::<usize>() > MAX_WORDS_PER_MEMBER * member_count {
        return None;
    }
    Some((allocator.finish(first_set_feature), Forest::new(builder).ok()?))
}

/// Returns the branches of `tree` that test a set. A chain of equality tests counts as its first branch.
fn find_set_branches(forest: &Forest, tree: &Tree) -> Vec<SetBranch> {
    let mut set_branches = Vec::new();
    let mut has_parent = vec![false; tree.branches.len()];
    for (offset, branch_index) in tree.branches.clone().enumerate() {
        if offset > 0 && !has_parent[offset] {
            continue;
        }
        let branch = &forest.branches()[branch_index];
        let mut children = [branch.if_true, branch.if_false];
        if let Some(split) = SetSplit::from_node(forest, branch) {
            children = [split.if_member, split.if_absent];
            set_branches.push(SetBranch { branch_index, split });
        }
        for child in children {
            if let Child::Branch(child_index) = child {
                has_parent[child_index as usize - tree.branches.start] = true;
            }
        }
    }
    set_branches
}

/// Returns an empty table for each of the features whose `splits` benefit most.
fn select_features<'a>(splits: impl Iterator<Item = &'a SetSplit>) -> Vec<TableBuilder> {
    let mut sets_by_feature = BTreeMap::<u32, Vec<&[f64]>>::new();
    for split in splits {
        sets_by_feature.entry(split.feature).or_default().push(&split.members);
    }
    let count_members = |sets: &[&[f64]]| sets.iter().map(|set| set.len()).sum::<usize>();

    let mut features = Vec::from_iter(sets_by_feature);
    features.retain(|(_, sets)| count_members(sets) >= MIN_MEMBER_COUNT);
    features.sort_by_cached_key(|(_, sets)| Reverse(count_members(sets)));
    features.truncate(MAX_TABLE_COUNT);
    features.into_iter().map(|(feature, sets)| TableBuilder::new(feature, &sets)).collect()
}

struct TableBuilder {
    feature: u32,
    index: CategoryIndex,
    /// The category indices of the set of each bit. The unused bits of a chunk have empty sets.
    sets: Vec<Vec<u32>>,
    /// The global index of each set of the current stage, by its category indices.
    stage_set_indices: HashMap<Vec<u32>, usize>,
    /// The global index of the table's last chunk.
    last_chunk_index: usize,
}

impl TableBuilder {
    fn new(feature: u32, sets: &[&[f64]]) -> Self {
        let index = CategoryIndex::new(sets.iter().copied().flatten().copied());
        Self { feature, index, sets: Vec::new(), stage_set_indices: HashMap::default(), last_chunk_index: 0 }
    }

    fn count_words_per_category(&self) -> usize {
        self.sets.len().div_ceil(SETS_PER_CHUNK) * WORDS_PER_CHUNK
    }

    fn count_words(&self) -> usize {
        self.index.index_count() * self.count_words_per_category()
    }

    /// Closes the last chunk, so that the next stage shares no chunk with this one.
    fn finish_stage(&mut self) {
        self.sets.resize(self.sets.len().next_multiple_of(SETS_PER_CHUNK), Vec::new());
        self.stage_set_indices.clear();
    }

    fn build_table(self) -> CategoryTable {
        let words_per_category = self.count_words_per_category();
        let mut words = vec![0; self.count_words()];
        for (bit_index, category_indices) in self.sets.iter().enumerate() {
            for &category_index in category_indices {
                let word_index = category_index as usize * words_per_category + bit_index / SETS_PER_WORD;
                words[word_index] |= 1 << (bit_index % SETS_PER_WORD);
            }
        }
        CategoryTable { feature: self.feature as usize, words_per_category, index: self.index, words }
    }
}

/// Assigns a bit to each distinct set of a stage, tree by tree.
struct SetAllocator {
    tables: Vec<TableBuilder>,
    /// The index in `tables` of each feature.
    table_indices: HashMap<u32, usize>,
    chunks: Vec<SetChunk>,
    finished_stages: Vec<SetStage>,
    current_stage: SetStage,
}

impl SetAllocator {
    /// Returns `None` if there are no `tables`.
    fn new(tables: Vec<TableBuilder>) -> Option<Self> {
        (!tables.is_empty()).then(|| Self {
            table_indices: tables.iter().map(|table| table.feature).zip(0..).collect(),
            tables,
            chunks: Vec::new(),
            finished_stages: Vec::new(),
            current_stage: SetStage::default(),
        })
    }

    /// Returns the global index of the set of `split`, or `None` if its feature has no table.
    fn get_or_allocate_set(&mut self, split: &SetSplit) -> Option<usize> {
        let table_index = *self.table_indices.get(&split.feature)?;
        let table = &mut self.tables[table_index];
        let member_indices = split.members.iter().map(|&member| table.index.find_index(member));
        let category_indices: Vec<_> = member_indices.chain(split.contains_nan.then_some(NAN_INDEX)).collect();
        if let Some(&set_index) = table.stage_set_indices.get(&category_indices) {
            return Some(set_index);
        }

        let bit_index = table.sets.len() % SETS_PER_CHUNK;
        if bit_index == 0 {
            table.last_chunk_index = self.chunks.len();
            self.chunks.push(SetChunk { table_index, word_offset: table.count_words_per_category() });
        }
        let set_index = table.last_chunk_index * SETS_PER_CHUNK + bit_index;
        table.sets.push(category_indices.clone());
        table.stage_set_indices.insert(category_indices, set_index);
        Some(set_index)
    }

    /// Adds the tree whose sets were allocated last to the current stage, and ends that stage if it is full.
    fn finish_tree(&mut self) {
        self.current_stage.trees.end += 1;
        self.current_stage.chunks.end = self.chunks.len();
        if self.current_stage.chunks.len() < MIN_CHUNKS_PER_STAGE.max(MIN_CHUNKS_PER_TABLE * self.tables.len()) {
            return;
        }

        let SetStage { trees, chunks } = &self.current_stage;
        let next_stage = SetStage { trees: trees.end..trees.end, chunks: chunks.end..chunks.end };
        self.finished_stages.push(std::mem::replace(&mut self.current_stage, next_stage));
        for table in &mut self.tables {
            table.finish_stage();
        }
    }

    fn finish(mut self, first_set_feature: usize) -> CategorySets {
        self.finished_stages.push(self.current_stage);
        let tables = self.tables.into_iter().map(TableBuilder::build_table).collect();
        CategorySets { tables, chunks: self.chunks, stages: self.finished_stages, first_set_feature }
    }
}
