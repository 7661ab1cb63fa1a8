//! Distributes the weights of vector leaves over copies of their tree.

use veronnx_onnx_ir::forest::{Forest, Tree};

/// A target and the value that a leaf adds to it.
type Weight = (u32, f64);

/// The nonzero weights of each leaf of one tree. The buffers are reused for the next tree.
#[derive(Default)]
pub(super) struct TreeLeaves {
    weights: Vec<Weight>,
    /// The start of each leaf's range in `weights`, followed by the total length.
    offsets: Vec<usize>,
    /// The target of a zero weight, which keeps a tree with scalar leaves on one target.
    default_target: u32,
}

impl TreeLeaves {
    /// Reads the leaves of `tree`, and moves the `pending_base_values` of its targets into them.
    pub fn load_tree(&mut self, forest: &Forest, tree: &Tree, weight_divisor: f64, pending_base_values: &mut [f64]) {
        let tree_weights = forest.leaf_weights(tree.leaves.clone());
        let mut base_weights = Vec::new();
        for weight in tree_weights {
            let base_value = std::mem::take(&mut pending_base_values[weight.target as usize]);
            if base_value != 0.0 {
                base_weights.push((weight.target, base_value));
            }
        }

        self.default_target = tree_weights.first().map_or(0, |weight| weight.target);
        self.weights.clear();
        self.offsets.clear();
        self.offsets.push(0);
        let mut terms = Vec::new();
        for leaf in tree.leaves.clone() {
            terms.clone_from(&base_weights);
            for weight in forest.leaf_weights(leaf..leaf + 1) {
                terms.push((weight.target, weight.weight / weight_divisor));
            }
            self.push_leaf(&mut terms);
        }
    }

    /// Returns the largest number of nonzero weights of a leaf, and at least 1.
    pub fn count_copies(&self) -> usize {
        self.offsets.windows(2).map(|range| range[1] - range[0]).fold(1, usize::max)
    }

    /// Returns the weight of the tree's leaf at `leaf_index` in the copy at `copy_index`.
    pub fn get_weight(&self, leaf_index: usize, copy_index: usize) -> Weight {
        let index = self.offsets[leaf_index] + copy_index;
        if index < self.offsets[leaf_index + 1] { self.weights[index] } else { (self.default_target, 0.0) }
    }

    /// Appends a leaf with the sum of the `terms` of each target.
    fn push_leaf(&mut self, terms: &mut [Weight]) {
        terms.sort_by_key(|&(target, _)| target);
        for target_terms in terms.chunk_by(|left, right| left.0 == right.0) {
            let sum: f64 = target_terms.iter().map(|&(_, value)| value).sum();
            if sum != 0.0 {
                self.weights.push((target_terms[0].0, sum));
            }
        }
        self.offsets.push(self.weights.len());
    }
}
