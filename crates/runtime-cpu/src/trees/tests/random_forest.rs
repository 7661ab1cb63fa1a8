//! Seeded random forests with category sets and vector leaves.

use rand_mt::Mt64;
use veronnx_onnx_ir::forest::{Aggregate, Child, Forest, ForestBuilder, LeafWeight, SplitCondition, SplitNode};

/// Not a multiple of any vector's lane count.
pub(super) const FEATURE_COUNT: usize = 21;
/// The first features are categorical.
const CATEGORICAL_COUNT: usize = 3;

#[derive(Clone, Copy, Debug)]
pub(super) struct ForestConfig {
    pub tree_count: usize,
    pub leaf_count: usize,
    pub category_count: usize,
    /// The difference between consecutive categories.
    pub category_step: f64,
    pub max_set_len: usize,
    pub target_count: usize,
    /// The number of adjacent targets that each tree has weights for.
    pub targets_per_tree: usize,
    pub aggregate: Aggregate,
}

impl ForestConfig {
    pub const DEFAULT: Self = Self {
        tree_count: 12,
        leaf_count: 12,
        category_count: 40,
        category_step: 1.0,
        max_set_len: 12,
        target_count: 1,
        targets_per_tree: 1,
        aggregate: Aggregate::Sum,
    };
}

pub(super) struct ForestGenerator {
    rng: Mt64,
    config: ForestConfig,
    builder: ForestBuilder,
}

impl ForestGenerator {
    pub fn new(config: ForestConfig, seed: u64) -> Self {
        Self { rng: Mt64::new(seed), config, builder: ForestBuilder::default() }
    }

    fn draw_index(&mut self, len: usize) -> usize {
        (self.rng.next_u64() % len as u64) as usize
    }

    /// Draws one of a few hundred numbers, so that feature values often equal thresholds.
    fn draw_number(&mut self) -> f64 {
        self.draw_index(400) as f64 / 16.0 - 12.0
    }

    fn draw_category(&mut self) -> f64 {
        self.draw_index(self.config.category_count) as f64 * self.config.category_step
    }

    pub fn draw_forest(&mut self) -> Forest {
        let ForestConfig { tree_count, leaf_count, target_count, targets_per_tree, aggregate, .. } = self.config;
        for _ in 0..tree_count {
            let first_target = self.draw_index(target_count - targets_per_tree + 1);
            let root = self.add_subtree(leaf_count, first_target);
            self.builder.roots.push(root);
        }
        let base_values = (0..target_count).map(|_| self.draw_number()).collect();
        let builder = std::mem::take(&mut self.builder);
        Forest::new(ForestBuilder { target_count, aggregate, base_values, ..builder }).unwrap()
    }

    fn add_leaf(&mut self, first_target: usize) -> Child {
        let leaf = self.builder.leaf_count as u32;
        self.builder.leaf_count += 1;
        for target in (first_target as u32..).take(self.config.targets_per_tree) {
            // The division fills the mantissa, so that a float sum depends on its order.
            let weight = self.draw_number() / 7.0;
            self.builder.leaf_weights.push(LeafWeight { leaf, target, weight });
        }
        Child::Leaf(leaf)
    }

    fn add_subtree(&mut self, leaf_count: usize, first_target: usize) -> Child {
        if leaf_count == 1 {
            return self.add_leaf(first_target);
        }
        let true_leaf_count = 1 + self.draw_index(leaf_count - 1);
        let if_true = self.add_subtree(true_leaf_count, first_target);
        let if_false = self.add_subtree(leaf_count - true_leaf_count, first_target);

        let feature = self.draw_index(CATEGORICAL_COUNT) as u32;
        let mut branch =
            SplitNode { feature, condition: SplitCondition::Equal(0.0), nan_is_true: false, if_true, if_false };
        match self.draw_index(12) {
            0 => branch.condition = SplitCondition::NotEqual(self.draw_category()),
            1 => {
                // A chain of equality tests, as the usual converter of LightGBM writes a set.
                for _ in 0..self.draw_index(4) {
                    branch.condition = SplitCondition::Equal(self.draw_category());
                    branch.if_false = self.add_branch(branch);
                }
            }
            2..=4 => {
                branch.feature = self.draw_index(FEATURE_COUNT) as u32;
                branch.condition = SplitCondition::LessOrEqual(self.draw_number());
            }
            _ => {
                let set_len = self.draw_index(self.config.max_set_len + 1);
                let members = (0..set_len).map(|_| self.draw_category()).collect();
                branch.condition = SplitCondition::Member(self.builder.sets.len() as u32);
                self.builder.sets.push(members);
            }
        }
        self.add_branch(branch)
    }

    fn add_branch(&mut self, branch: SplitNode) -> Child {
        let nan_is_true = self.draw_index(2) == 0;
        self.builder.branches.push(SplitNode { nan_is_true, ..branch });
        Child::Branch(self.builder.branches.len() as u32 - 1)
    }

    /// Draws rows with categories, values next to categories, and extreme values.
    pub fn draw_rows(&mut self, row_count: usize) -> Vec<f64> {
        const SPECIAL_VALUES: [f64; 7] = [f64::NAN, -0.0, -1.0, 1e-30, 4_294_967_297.0, f64::INFINITY, f64::MIN];
        let draw_value = |index| match self.draw_index(8) {
            0 => SPECIAL_VALUES[self.draw_index(SPECIAL_VALUES.len())],
            1 => self.draw_category() + 0.5,
            _ if index % FEATURE_COUNT < CATEGORICAL_COUNT => self.draw_category(),
            _ => self.draw_number(),
        };
        (0..row_count * FEATURE_COUNT).map(draw_value).collect()
    }
}
