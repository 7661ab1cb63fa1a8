//! Validates the input of a forest, and sorts its nodes topologically.

use std::fmt::Display;

use super::{Child, Forest, ForestBuilder, LeafWeight, SplitCondition, SplitNode, Tree};
use crate::error::{Error, Result, expect_eq, expect_index};

/// The maximum number of scores per row.
const MAX_TARGETS: usize = 1 << 20;

impl Forest {
    /// Validates `builder`, and renumbers the nodes tree by tree. Nodes that are unreachable from a root are dropped.
    pub fn new(mut builder: ForestBuilder) -> Result<Self> {
        check_indices(&builder)?;
        for set in &mut builder.sets {
            set.retain(|member| !member.is_nan());
            set.sort_by(f64::total_cmp);
            set.dedup();
        }
        if builder.base_values.is_empty() {
            builder.base_values = vec![0.0; builder.target_count];
        }
        expect_eq("length of base_values", builder.target_count, builder.base_values.len())?;

        let mut copier = TreeCopier::new(&builder);
        let mut trees = Vec::with_capacity(builder.roots.len());
        for (index, &root) in builder.roots.iter().enumerate() {
            trees.push(copier.copy_tree(root).map_err(|error| error.with_context(format_args!("tree {index}")))?);
        }
        let TreeCopier { branches, original_branch_indices, original_leaf_indices, .. } = copier;
        drop(builder.branches);

        let (weight_offsets, leaf_weights) =
            group_weights_by_leaf(builder.leaf_weights, builder.leaf_count, &original_leaf_indices);
        let feature_count = branches.iter().map(|branch| branch.feature as usize + 1).max().unwrap_or(0);
        Ok(Self {
            original_tree_count: trees.len(),
            trees,
            branches,
            original_branch_indices,
            weight_offsets,
            leaf_weights,
            sets: builder.sets,
            feature_count,
            aggregate: builder.aggregate,
            base_values: builder.base_values,
        })
    }
}

/// Checks that every branch, leaf, set and target index in `builder` is in range.
fn check_indices(builder: &ForestBuilder) -> Result<()> {
    let target_count = builder.target_count;
    if target_count > MAX_TARGETS {
        return Err(Error::unsupported(format_args!("{target_count} targets exceed the limit of {MAX_TARGETS}")));
    }

    let children = builder.branches.iter().flat_map(|branch| [branch.if_true, branch.if_false]);
    for child in builder.roots.iter().copied().chain(children) {
        match child {
            Child::Branch(index) => expect_index("branch", index.into(), builder.branches.len())?,
            Child::Leaf(index) => expect_index("leaf", index.into(), builder.leaf_count)?,
        };
    }
    for branch in &builder.branches {
        if let SplitCondition::Member(index) = branch.condition {
            expect_index("set", index.into(), builder.sets.len())?;
        }
    }
    for weight in &builder.leaf_weights {
        expect_index("leaf of a weight", weight.leaf.into(), builder.leaf_count)?;
        expect_index("target of a weight", weight.target.into(), target_count)?;
    }
    Ok(())
}

/// An edge from a branch to itself or to one of its ancestors.
pub(super) struct BackEdge {
    /// The index of the branch in [`ForestBuilder::branches`].
    pub branch_index: usize,
    /// The attribute that stores the edge.
    pub attribute_name: &'static str,
}

impl BackEdge {
    /// Returns the error for this edge. `node_id` is the id of its branch in the model.
    pub fn to_error(&self, node_id: impl Display) -> Error {
        Error::invalid(format_args!("the child of node {node_id} in {} forms a cycle", self.attribute_name))
    }
}

/// Finds a cycle among all branches, including unreachable ones. Every child index must be in range.
pub(super) fn find_back_edge(builder: &ForestBuilder) -> Option<BackEdge> {
    // Converters list parents first, which rules out a cycle without a traversal.
    let lists_parents_first = (0..).zip(&builder.branches).all(|(index, branch)| {
        [branch.if_true, branch.if_false].iter().all(|&child| !matches!(child, Child::Branch(child) if child <= index))
    });
    if lists_parents_first {
        return None;
    }
    let mut copier = TreeCopier::new(builder);
    (0..builder.branches.len() as u32).find_map(|index| copier.sort_topologically(Child::Branch(index)).err())
}

/// The state of a branch during depth-first search.
#[derive(Clone, Copy, PartialEq)]
enum VisitState {
    Unvisited,
    /// On the path from the root to the current node.
    InProgress,
    /// Visited with all its descendants. The value is the new index, once that is assigned.
    Finished(u32),
}

/// Copies trees one after another. It does not recurse, since a tree may be as deep as it has nodes.
struct TreeCopier<'a> {
    source: &'a ForestBuilder,
    /// The state of each original branch.
    visit_states: Vec<VisitState>,
    /// The most recently assigned new index of each original leaf.
    new_leaf_indices: Vec<Option<u32>>,
    branches: Vec<SplitNode>,
    /// The original index of each new branch.
    original_branch_indices: Vec<u32>,
    /// The original index of each new leaf.
    original_leaf_indices: Vec<u32>,
}

impl<'a> TreeCopier<'a> {
    fn new(source: &'a ForestBuilder) -> Self {
        Self {
            source,
            visit_states: vec![VisitState::Unvisited; source.branches.len()],
            new_leaf_indices: vec![None; source.leaf_count],
            branches: Vec::with_capacity(source.branches.len()),
            original_branch_indices: Vec::with_capacity(source.branches.len()),
            original_leaf_indices: Vec::with_capacity(source.leaf_count),
        }
    }

    fn copy_tree(&mut self, root: Child) -> Result<Tree> {
        let first_branch = self.branches.len();
        let first_leaf = self.original_leaf_indices.len();
        let sorted_indices = self.sort_topologically(root).map_err(|edge| edge.to_error(edge.branch_index))?;
        for (new_index, &original_index) in (first_branch as u32..).zip(&sorted_indices) {
            self.visit_states[original_index] = VisitState::Finished(new_index);
        }

        let mut depths = vec![1; sorted_indices.len()];
        for (parent_offset, &original_index) in sorted_indices.iter().enumerate() {
            let branch = self.source.branches[original_index];
            let if_true = self.renumber_child(branch.if_true, first_leaf);
            let if_false = self.renumber_child(branch.if_false, first_leaf);
            for child in [if_true, if_false] {
                if let Child::Branch(new_index) = child {
                    let child_offset = new_index as usize - first_branch;
                    depths[child_offset] = depths[child_offset].max(depths[parent_offset] + 1);
                }
            }
            self.branches.push(SplitNode { if_true, if_false, ..branch });
            self.original_branch_indices.push(original_index as u32);
        }
        let root = self.renumber_child(root, first_leaf);

        // Trees may share nodes, and each tree gets its own copy. The limit bounds the memory of a small file.
        for &original_index in &sorted_indices {
            self.visit_states[original_index] = VisitState::Unvisited;
        }
        let max_branch_count = 16 * self.source.branches.len() + (1 << 20);
        if self.branches.len() > max_branch_count {
            return Err(Error::unsupported(format_args!(
                "the trees share too many of their nodes: the copies exceed the limit of {max_branch_count} branches"
            )));
        }

        Ok(Tree {
            root,
            branches: first_branch..self.branches.len(),
            leaves: first_leaf..self.original_leaf_indices.len(),
            depth: depths.into_iter().max().unwrap_or(0),
        })
    }

    /// Returns the original indices of the unvisited branches that are reachable from `root`, parents first.
    fn sort_topologically(&mut self, root: Child) -> Result<Vec<usize>, BackEdge> {
        let mut post_order = Vec::new();
        let mut stack = vec![(root, false)];
        while let Some((node, are_children_finished)) = stack.pop() {
            let Child::Branch(index) = node else { continue };
            let index = index as usize;
            if are_children_finished {
                self.visit_states[index] = VisitState::Finished(0);
                post_order.push(index);
            } else if self.visit_states[index] == VisitState::Unvisited {
                self.visit_states[index] = VisitState::InProgress;
                let SplitNode { if_true, if_false, .. } = self.source.branches[index];
                for (child, attribute_name) in [(if_true, "nodes_truenodeids"), (if_false, "nodes_falsenodeids")] {
                    if let Child::Branch(child_index) = child
                        && self.visit_states[child_index as usize] == VisitState::InProgress
                    {
                        return Err(BackEdge { branch_index: index, attribute_name });
                    }
                }
                stack.extend([(node, true), (if_true, false), (if_false, false)]);
            }
        }
        post_order.reverse();
        Ok(post_order)
    }

    /// Maps `child` to its new index in the current tree, whose leaves start at `first_leaf`.
    fn renumber_child(&mut self, child: Child, first_leaf: usize) -> Child {
        match child {
            Child::Branch(original_index) => match self.visit_states[original_index as usize] {
                VisitState::Finished(new_index) => Child::Branch(new_index),
                _ => unreachable!("every branch that is reachable from the root has a new index"),
            },
            Child::Leaf(original_index) => {
                let new_index = &mut self.new_leaf_indices[original_index as usize];
                // An index below `first_leaf` belongs to the copy in an earlier tree.
                new_index.take_if(|index| (*index as usize) < first_leaf);
                Child::Leaf(*new_index.get_or_insert_with(|| {
                    self.original_leaf_indices.push(original_index);
                    self.original_leaf_indices.len() as u32 - 1
                }))
            }
        }
    }
}

/// Groups `weights` by new leaf index. Returns the offset of each group followed by the total, and the weights.
fn group_weights_by_leaf(
    mut weights: Vec<LeafWeight>,
    original_leaf_count: usize,
    original_leaf_indices: &[u32],
) -> (Vec<u32>, Vec<LeafWeight>) {
    if !weights.is_sorted_by_key(|weight| weight.leaf) {
        weights.sort_by_key(|weight| weight.leaf);
    }
    let mut original_offsets = vec![0u32; original_leaf_count + 1];
    for weight in &weights {
        original_offsets[weight.leaf as usize + 1] += 1;
    }
    for leaf in 0..original_leaf_count {
        original_offsets[leaf + 1] += original_offsets[leaf];
    }

    let mut offsets = Vec::with_capacity(original_leaf_indices.len() + 1);
    let mut grouped_weights = Vec::with_capacity(weights.len());
    offsets.push(0);
    for (leaf, &original_index) in (0..).zip(original_leaf_indices) {
        let start = original_offsets[original_index as usize] as usize;
        let end = original_offsets[original_index as usize + 1] as usize;
        grouped_weights.extend(weights[start..end].iter().map(|&weight| LeafWeight { leaf, ..weight }));
        offsets.push(grouped_weights.len() as u32);
    }
    (offsets, grouped_weights)
}
