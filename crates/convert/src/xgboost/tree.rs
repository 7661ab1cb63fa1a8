//! Reads one tree, which XGBoost stores as arrays with one element per node.

use std::collections::HashMap;

use veronnx_onnx_ir::forest::{Child, ForestBuilder, LeafWeight, SplitCondition, SplitNode};
use veronnx_onnx_ir::{Error, Result, expect_index};

use super::Dimensions;
use super::document::Field;

/// The left child of a leaf.
const NO_CHILD: i64 = -1;

/// The element of `split_type` of a categorical split.
const CATEGORICAL_SPLIT: i64 = 1;

/// The number of valid category codes, all of which float32 represents.
const MAX_CATEGORY_COUNT: usize = 1 << f32::MANTISSA_DIGITS;

/// Where the values of a tree's leaves are stored.
enum LeafValues {
    /// One value in place of each leaf's threshold.
    Scalars,
    /// A vector for each node.
    VectorPerNode(Vec<f32>),
    /// A vector for each leaf, whose index is stored in place of its right child. Version 3.2 introduced this.
    VectorPerLeaf(Vec<f32>),
}

pub(super) struct TreeArrays {
    dimensions: Dimensions,
    left_children: Vec<i64>,
    right_children: Vec<i64>,
    features: Vec<i64>,
    thresholds: Vec<f32>,
    default_left_flags: Vec<i64>,
    /// Empty in files that predate categorical splits.
    split_types: Vec<i64>,
    /// The categories that select the right child, by node index.
    category_sets: HashMap<i64, Vec<f64>>,
    leaf_values: LeafValues,
}

impl TreeArrays {
    pub fn read(tree: &Field<'_>, dimensions: Dimensions) -> Result<Self> {
        let parameters = tree.get_member("tree_param")?;
        let node_count = parameters.get_member("num_nodes")?.parse_parameter()?;
        let read_integers = |key| tree.get_member(key)?.read_exact_numbers(node_count);
        let left_children: Vec<i64> = read_integers("left_children")?;
        let split_types = match tree.find_member("split_type") {
            Some(field) => field.read_exact_numbers(node_count)?,
            None => Vec::new(),
        };

        let vector_size: usize = parameters.find_parameter("size_leaf_vector")?.unwrap_or(1);
        let leaf_values = if vector_size <= 1 {
            LeafValues::Scalars
        } else if vector_size != dimensions.score_count {
            return Err(parameters.add_path(Error::mismatch("size_leaf_vector", dimensions.score_count, vector_size)));
        } else if let Some(field) = tree.find_member("leaf_weights") {
            let leaf_count = left_children.iter().filter(|&&child| child == NO_CHILD).count();
            LeafValues::VectorPerLeaf(field.read_exact_numbers(leaf_count.saturating_mul(vector_size))?)
        } else {
            let field = tree.get_member("base_weights")?;
            LeafValues::VectorPerNode(field.read_exact_numbers(node_count.saturating_mul(vector_size))?)
        };

        Ok(Self {
            dimensions,
            left_children,
            right_children: read_integers("right_children")?,
            features: read_integers("split_indices")?,
            thresholds: tree.get_member("split_conditions")?.read_exact_numbers(node_count)?,
            default_left_flags: read_integers("default_left")?,
            category_sets: if split_types.contains(&CATEGORICAL_SPLIT) { read_sets(tree)? } else { HashMap::new() },
            split_types,
            leaf_values,
        })
    }

    /// Appends the nodes that are reachable from the root, which excludes those that pruning has deleted.
    ///
    /// Leaf values are multiplied by `tree_weight`. Scalar leaves add to the score at index `target`.
    pub fn append_to(mut self, builder: &mut ForestBuilder, target: usize, tree_weight: f32) -> Result<()> {
        let mut traversal = Traversal {
            is_visited: vec![false; self.left_children.len()],
            branch_nodes: Vec::new(),
            leaf_nodes: Vec::new(),
            first_branch: builder.branches.len(),
            first_leaf: builder.leaf_count,
        };
        builder.roots.push(traversal.visit_node("root", 0, &self.left_children)?);
        while let Some(&node) = traversal.branch_nodes.get(builder.branches.len() - traversal.first_branch) {
            let branch = self.read_branch(node, &mut traversal, &mut builder.sets);
            builder.branches.push(branch.map_err(|error| error.with_context(format_args!("node {node}")))?);
        }

        let first_target = if matches!(self.leaf_values, LeafValues::Scalars) { target as u32 } else { 0 };
        for node in traversal.leaf_nodes {
            let leaf = builder.leaf_count as u32;
            let values = self.get_leaf_values(node).map_err(|error| error.with_context(format_args!("node {node}")))?;
            for (target, value) in (first_target..).zip(values) {
                builder.leaf_weights.push(LeafWeight { leaf, target, weight: (value * tree_weight).into() });
            }
            builder.leaf_count += 1;
        }
        Ok(())
    }

    fn read_branch(&mut self, node: usize, traversal: &mut Traversal, sets: &mut Vec<Vec<f64>>) -> Result<SplitNode> {
        let feature = expect_index("split_indices", self.features[node], self.dimensions.column_count)? as u32;
        let left = traversal.visit_node("left_children", self.left_children[node], &self.left_children)?;
        let right = traversal.visit_node("right_children", self.right_children[node], &self.left_children)?;
        let is_default_left = self.default_left_flags[node] != 0;

        if self.split_types.get(node) != Some(&CATEGORICAL_SPLIT) {
            let condition = SplitCondition::Less(self.thresholds[node].into());
            return Ok(SplitNode { feature, condition, nan_is_true: is_default_left, if_true: left, if_false: right });
        }
        let categories = self.category_sets.remove(&(node as i64));
        sets.push(categories.ok_or_else(|| Error::invalid("the categorical split is not in categories_nodes"))?);
        let condition = SplitCondition::Member(sets.len() as u32 - 1);
        Ok(SplitNode { feature, condition, nan_is_true: !is_default_left, if_true: right, if_false: left })
    }

    fn get_leaf_values(&self, node: usize) -> Result<&[f32]> {
        let vector_size = self.dimensions.score_count;
        let (values, index) = match &self.leaf_values {
            LeafValues::Scalars => return Ok(&self.thresholds[node..=node]),
            LeafValues::VectorPerNode(values) => (values, node),
            LeafValues::VectorPerLeaf(values) => {
                (values, expect_index("right_children", self.right_children[node], values.len() / vector_size)?)
            }
        };
        Ok(&values[index * vector_size..][..vector_size])
    }
}

/// Numbers the branches and the leaves of a tree in breadth-first order.
struct Traversal {
    is_visited: Vec<bool>,
    /// The node index of each branch, in the order of their numbers.
    branch_nodes: Vec<usize>,
    leaf_nodes: Vec<usize>,
    first_branch: usize,
    first_leaf: usize,
}

impl Traversal {
    /// Assigns a number to the node at `index`, which was read from `source`.
    fn visit_node(&mut self, source: &str, index: i64, left_children: &[i64]) -> Result<Child> {
        let node = expect_index(source, index, left_children.len())?;
        if std::mem::replace(&mut self.is_visited[node], true) {
            return Err(Error::invalid(format_args!("{source}: node {node} is the root or has another parent")));
        }
        if left_children[node] == NO_CHILD {
            self.leaf_nodes.push(node);
            Ok(Child::Leaf((self.first_leaf + self.leaf_nodes.len() - 1) as u32))
        } else {
            self.branch_nodes.push(node);
            Ok(Child::Branch((self.first_branch + self.branch_nodes.len() - 1) as u32))
        }
    }
}

/// Returns the categories of each categorical split of `tree`, by node index.
fn read_sets(tree: &Field<'_>) -> Result<HashMap<i64, Vec<f64>>> {
    let nodes: Vec<i64> = tree.get_member("categories_nodes")?.read_numbers()?;
    let starts: Vec<i64> = tree.get_member("categories_segments")?.read_exact_numbers(nodes.len())?;
    let sizes: Vec<i64> = tree.get_member("categories_sizes")?.read_exact_numbers(nodes.len())?;
    let field = tree.get_member("categories")?;
    let mut categories = Vec::new();
    for category in field.read_numbers()? {
        let code = expect_index("category", category, MAX_CATEGORY_COUNT).map_err(|error| field.add_path(error))?;
        categories.push(code as f64);
    }

    let mut sets = HashMap::new();
    // Segments must not overlap, so that the sets take no more memory than the array.
    let mut previous_end = 0;
    for ((node, start), size) in nodes.into_iter().zip(starts).zip(sizes) {
        let end = start.saturating_add(size);
        let Some(set) = categories.get(start as usize..end as usize).filter(|_| start >= previous_end) else {
            let message = format!("the segment {start}..{end} of node {node} is out of range, or overlaps another");
            return Err(field.create_error(message));
        };
        sets.insert(node, set.to_vec());
        previous_end = end;
    }
    Ok(sets)
}
