//! Parses the two attribute layouts in which ONNX stores trees.

use foldhash::HashSet;

use super::modes::{LEAF_MODE, MODES};
use super::node_index::NodeIndex;
use super::validate::find_back_edge;
use super::{Child, ForestBuilder, LeafWeight, SplitCondition, SplitNode};
use crate::attributes::NodeAttributes;
use crate::error::{Error, Result, expect_index};
use crate::value::MAX_ELEMENTS;

/// Reads list attributes that are the columns of one table, and checks their lengths.
struct AttributeTable<'n, 'a> {
    attributes: &'n NodeAttributes<'a>,
    row_count: usize,
}

impl<'n, 'a> AttributeTable<'n, 'a> {
    /// Uses the most common length of the integer attributes `column_names` as the row count,
    /// so that an error names the attribute whose length deviates.
    fn new(attributes: &'n NodeAttributes<'a>, column_names: &[&str]) -> Self {
        let lengths: Vec<_> = column_names.iter().map(|name| attributes.get_ints(name).len()).collect();
        let count_occurrences = |length: &usize| lengths.iter().filter(|other| *other == length).count();
        Self { attributes, row_count: lengths.iter().copied().rev().max_by_key(count_occurrences).unwrap_or(0) }
    }

    fn check_length(&self, name: &str, length: usize) -> Result<()> {
        if length != self.row_count {
            let attribute_name = self.attributes.resolve_attribute_name(name);
            return Err(Error::mismatch(format_args!("length of {attribute_name}"), self.row_count, length));
        }
        Ok(())
    }

    fn read_ints(&self, name: &str) -> Result<&'a [i64]> {
        let column = self.attributes.get_ints(name);
        self.check_length(name, column.len())?;
        Ok(column)
    }

    fn read_doubles(&self, name: &str) -> Result<Vec<f64>> {
        let column = self.attributes.get_doubles(name)?;
        self.check_length(name, column.len())?;
        Ok(column)
    }

    /// Returns a function from a row to the result of its condition for NaN. The column is optional.
    fn read_nan_results(&self) -> Result<impl Fn(usize) -> bool + use<'a>> {
        let name = "nodes_missing_value_tracks_true";
        let flags = if self.attributes.get_ints(name).is_empty() { &[] } else { self.read_ints(name)? };
        Ok(move |row| flags.get(row).is_some_and(|&flag: &i64| flag != 0))
    }
}

fn expect_u32_index(attribute_name: &str, index: i64, len: usize) -> Result<u32> {
    expect_index(attribute_name, index, len).map(|index| index as u32)
}

/// Parses TreeEnsembleClassifier or TreeEnsembleRegressor, in which each node has a tree id and a node id.
/// The names of the leaf weight attributes begin with `weight_prefix`.
pub(crate) fn read_node_table(
    attributes: &NodeAttributes<'_>,
    weight_prefix: &str,
    target_count: usize,
) -> Result<ForestBuilder> {
    let mut builder = ForestBuilder { target_count, ..ForestBuilder::default() };
    let node_index = read_nodes(attributes, &mut builder)?;
    builder.leaf_weights = read_leaf_weights(attributes, weight_prefix, target_count, &node_index)?;
    Ok(builder)
}

/// Sets the branches, leaf count and roots of `builder` from the `nodes_*` attributes.
fn read_nodes(attributes: &NodeAttributes<'_>, builder: &mut ForestBuilder) -> Result<NodeIndex> {
    let table = AttributeTable::new(attributes, &["nodes_treeids", "nodes_nodeids", "nodes_featureids"]);
    let tree_ids = table.read_ints("nodes_treeids")?;
    let node_ids = table.read_ints("nodes_nodeids")?;
    let feature_ids = table.read_ints("nodes_featureids")?;
    let thresholds = table.read_doubles("nodes_values")?;
    let nan_is_true = table.read_nan_results()?;
    let true_ids = table.read_ints("nodes_truenodeids")?;
    let false_ids = table.read_ints("nodes_falsenodeids")?;
    let modes = attributes.get_byte_strings("nodes_modes");
    table.check_length("nodes_modes", modes.len())?;

    let mut node_index = NodeIndex::new(tree_ids);
    let mut branch_rows = Vec::new();
    for row in 0..table.row_count {
        let node = if modes[row] == LEAF_MODE.as_bytes() {
            builder.leaf_count += 1;
            Child::Leaf(builder.leaf_count as u32 - 1)
        } else {
            branch_rows.push(row as u32);
            Child::Branch(branch_rows.len() as u32 - 1)
        };
        node_index.insert(tree_ids[row], node_ids[row], node)?;
    }

    builder.branches.reserve_exact(branch_rows.len());
    for row in branch_rows.iter().map(|&row| row as usize) {
        let Some(make_condition) = NodeAttributes::parse_choice("nodes_modes", &modes[row], &MODES)? else { continue };
        builder.branches.push(SplitNode {
            feature: expect_u32_index("nodes_featureids", feature_ids[row], MAX_ELEMENTS)?,
            condition: make_condition(thresholds[row]),
            nan_is_true: nan_is_true(row),
            if_true: node_index.find("nodes_truenodeids", tree_ids[row], true_ids[row])?,
            if_false: node_index.find("nodes_falsenodeids", tree_ids[row], false_ids[row])?,
        });
    }

    // A root on a cycle is the child of some node, so `find_roots` would select the wrong root.
    if let Some(edge) = find_back_edge(builder) {
        let row = branch_rows[edge.branch_index] as usize;
        return Err(edge.to_error(node_ids[row]).with_context(format_args!("tree {}", tree_ids[row])));
    }
    builder.roots = find_roots(builder, tree_ids, node_ids, &node_index)?;
    Ok(node_index)
}

/// Returns the root of each tree: its first node that is not a child of any branch. The branches must be acyclic.
fn find_roots(
    builder: &ForestBuilder,
    tree_ids: &[i64],
    node_ids: &[i64],
    node_index: &NodeIndex,
) -> Result<Vec<Child>> {
    let to_flat_index = |node| match node {
        Child::Branch(index) => index as usize,
        Child::Leaf(index) => builder.branches.len() + index as usize,
    };
    let mut is_child = vec![false; tree_ids.len()];
    for branch in &builder.branches {
        is_child[to_flat_index(branch.if_true)] = true;
        is_child[to_flat_index(branch.if_false)] = true;
    }

    let mut roots = Vec::new();
    let mut rooted_tree_ids = HashSet::default();
    for (&tree_id, &node_id) in tree_ids.iter().zip(node_ids) {
        if rooted_tree_ids.contains(&tree_id) {
            continue;
        }
        let node = node_index.find("nodes_nodeids", tree_id, node_id)?;
        if !is_child[to_flat_index(node)] {
            rooted_tree_ids.insert(tree_id);
            roots.push(node);
        }
    }
    Ok(roots)
}

fn read_leaf_weights(
    attributes: &NodeAttributes<'_>,
    prefix: &str,
    target_count: usize,
    node_index: &NodeIndex,
) -> Result<Vec<LeafWeight>> {
    let tree_ids_name = format!("{prefix}_treeids");
    let node_ids_name = format!("{prefix}_nodeids");
    let target_ids_name = format!("{prefix}_ids");
    let table = AttributeTable::new(attributes, &[&tree_ids_name, &node_ids_name, &target_ids_name]);
    let tree_ids = table.read_ints(&tree_ids_name)?;
    let node_ids = table.read_ints(&node_ids_name)?;
    let target_ids = table.read_ints(&target_ids_name)?;
    let weights = table.read_doubles(&format!("{prefix}_weights"))?;

    let mut leaf_weights = Vec::with_capacity(table.row_count);
    for (row, weight) in weights.into_iter().enumerate() {
        let target = expect_u32_index(&target_ids_name, target_ids[row], target_count)?;
        // Old converters also assign weights to branches. These are ignored, since a traversal ends at a leaf.
        if let Child::Leaf(leaf) = node_index.find(&node_ids_name, tree_ids[row], node_ids[row])? {
            leaf_weights.push(LeafWeight { leaf, target, weight });
        }
    }
    Ok(leaf_weights)
}

/// Parses TreeEnsemble, which has one table of branches and one of leaves.
pub(crate) fn read_branches_and_leaves(attributes: &NodeAttributes<'_>, target_count: usize) -> Result<ForestBuilder> {
    let target_ids = attributes.get_ints("leaf_targetids");
    let leaf_count = target_ids.len();
    let weights = AttributeTable { attributes, row_count: leaf_count }.read_doubles("leaf_weights")?;

    let mut builder = ForestBuilder { target_count, leaf_count, ..ForestBuilder::default() };
    for ((leaf, &target_id), weight) in (0..).zip(target_ids).zip(weights) {
        let target = expect_u32_index("leaf_targetids", target_id, target_count)?;
        builder.leaf_weights.push(LeafWeight { leaf, target, weight });
    }

    read_branch_table(attributes, &mut builder)?;
    for &root in attributes.get_ints("tree_roots") {
        builder.roots.push(Child::Branch(expect_u32_index("tree_roots", root, builder.branches.len())?));
    }
    Ok(builder)
}

/// Sets the branches and sets of `builder` from the attributes of a TreeEnsemble node.
fn read_branch_table(attributes: &NodeAttributes<'_>, builder: &mut ForestBuilder) -> Result<()> {
    let table = AttributeTable::new(attributes, &["nodes_featureids", "nodes_truenodeids", "nodes_falsenodeids"]);
    let branch_count = table.row_count;
    let leaf_count = builder.leaf_count;
    let read_child_columns = |ids_name: &'static str, leaf_flags_name| {
        let child_ids = table.read_ints(ids_name)?;
        let leaf_flags = table.read_ints(leaf_flags_name)?;
        Result::Ok(move |row: usize| match leaf_flags[row] {
            0 => expect_u32_index(ids_name, child_ids[row], branch_count).map(Child::Branch),
            _ => expect_u32_index(ids_name, child_ids[row], leaf_count).map(Child::Leaf),
        })
    };

    let feature_ids = table.read_ints("nodes_featureids")?;
    let modes = table.read_doubles("nodes_modes")?;
    let thresholds = table.read_doubles("nodes_splits")?;
    let get_true_child = read_child_columns("nodes_truenodeids", "nodes_trueleafs")?;
    let get_false_child = read_child_columns("nodes_falsenodeids", "nodes_falseleafs")?;
    let nan_is_true = table.read_nan_results()?;
    let membership_values = attributes.get_doubles("membership_values")?;
    let mut sets = membership_values.split(|member| member.is_nan());

    for row in 0..branch_count {
        let condition = match MODES[expect_index("nodes_modes", modes[row] as i64, MODES.len())?] {
            (_, Some(make_condition)) => make_condition(thresholds[row]),
            (_, None) => {
                let Some(members) = sets.next().filter(|_| !membership_values.is_empty()) else {
                    return Err(Error::invalid("membership_values has too few sets"));
                };
                builder.sets.push(members.to_vec());
                SplitCondition::Member(builder.sets.len() as u32 - 1)
            }
        };
        builder.branches.push(SplitNode {
            feature: expect_u32_index("nodes_featureids", feature_ids[row], MAX_ELEMENTS)?,
            condition,
            nan_is_true: nan_is_true(row),
            if_true: get_true_child(row)?,
            if_false: get_false_child(row)?,
        });
    }
    Ok(())
}
