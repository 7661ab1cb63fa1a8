//! Evaluates the set tests of a forest by table lookup, whose cost does not depend on the number of categories.
//!
//! A categorical feature has a table with one row per category and one bit per set. Each set is a virtual feature,
//! which is 1 if the category is a member and 0 otherwise, and the forest is rewritten to compare that feature with 0.
//! Both fast engines then treat a set test as a threshold split, except for how they obtain its input.

mod builder;
mod index;

use std::ops::Range;

use veronnx_onnx_ir::forest::Forest;

use self::index::CategoryIndex;

/// The number of sets in a [`SetChunk`].
pub(super) const SETS_PER_CHUNK: usize = 64;
/// The number of sets in one word of a [`CategoryTable`].
pub(super) const SETS_PER_WORD: usize = u32::BITS as usize;

/// The sets of one feature.
pub(super) struct CategoryTable {
    /// The column of the input.
    pub feature: usize,
    pub words_per_category: usize,
    index: CategoryIndex,
    /// For each category, one bit per set.
    pub words: Vec<u32>,
}

impl CategoryTable {
    /// Returns the offset in `words` of the category `value`.
    #[inline]
    pub fn find_offset(&self, value: f64) -> usize {
        self.index.find_index(value) as usize * self.words_per_category
    }
}

/// Up to [`SETS_PER_CHUNK`] sets of one feature, whose bits are adjacent.
#[derive(Clone, Copy)]
pub(super) struct SetChunk {
    pub table_index: usize,
    /// The offset of the chunk's first word among the words of a category.
    pub word_offset: usize,
}

/// The location of the bit of one set.
#[derive(Clone, Copy)]
pub(super) struct SetLocation {
    pub chunk_index: usize,
    /// Less than [`SETS_PER_CHUNK`].
    pub bit_index: usize,
}

/// Consecutive trees that share no chunk with other trees. The masks of their chunks fit in cache together.
#[derive(Clone, Default)]
pub(super) struct SetStage {
    pub trees: Range<usize>,
    pub chunks: Range<usize>,
}

/// The tables of all categorical features of a forest.
pub(super) struct CategorySets {
    pub tables: Vec<CategoryTable>,
    pub chunks: Vec<SetChunk>,
    /// A partition of all trees.
    pub stages: Vec<SetStage>,
    /// The index of the virtual feature of the first set.
    first_set_feature: usize,
}

impl CategorySets {
    /// Returns the tables of `forest`. If there are any, also returns the forest that tests their virtual features.
    pub fn extract(forest: &Forest) -> (Self, Option<Forest>) {
        if let Some((sets, rewritten_forest)) = builder::extract_sets(forest) {
            return (sets, Some(rewritten_forest));
        }
        let stages = vec![SetStage { trees: 0..forest.trees().len(), chunks: 0..0 }];
        (Self { tables: Vec::new(), chunks: Vec::new(), stages, first_set_feature: forest.feature_count() }, None)
    }

    /// Returns the set that `feature` of the rewritten forest stands for, or `None` if it is a column of the input.
    pub fn find_set(&self, feature: u32) -> Option<SetLocation> {
        let set_index = (feature as usize).checked_sub(self.first_set_feature)?;
        Some(SetLocation { chunk_index: set_index / SETS_PER_CHUNK, bit_index: set_index % SETS_PER_CHUNK })
    }
}
