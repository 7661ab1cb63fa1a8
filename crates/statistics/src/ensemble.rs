//! The statistics of a tree ensemble. The serialized keys are those of onnx-extended.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::mem::discriminant;

use foldhash::{HashMap, HashSet};
use serde::Serialize;
use veronnx_onnx_ir::Result;
use veronnx_onnx_ir::forest::{Forest, ModelIds, SplitCondition, SplitNode, get_mode_name};
use veronnx_onnx_ir::ops::ml::TreeEnsemble;
use veronnx_onnx_ir::proto::NodeProto;

use crate::distribution::Distribution;

/// The domain of onnx-extended's tree operators, in which `nodes_modes` is one comma-separated string.
pub(crate) const ONNX_EXTENDED_DOMAIN: &str = "onnx_extended.ortops.optim.cpu";

/// The statistics of the nodes of a tree or an ensemble. Unreachable nodes are excluded.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct NodeStatistics {
    /// The number of branches and leaves.
    pub n_nodes: usize,
    /// The number of leaves.
    pub n_leaves: usize,
    /// The maximum number of branches on a path from a root to a leaf.
    pub depth: usize,
    /// The largest feature index that a branch reads.
    pub max_featureid: Option<u32>,
    /// The number of distinct features that branches read.
    pub n_features: usize,
    /// The number of distinct values of `nodes_modes`.
    pub n_rules: usize,
    /// The distinct values of `nodes_modes`, including `LEAF`.
    pub rules: Vec<&'static str>,
    /// The number of nodes of each mode.
    pub hist_rules: BTreeMap<&'static str, usize>,
}

/// The statistics of one tree of an [`EnsembleStatistics`].
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct TreeStatistics {
    /// The tree's id in the model.
    pub tree_id: i64,
    /// The statistics of the tree's nodes.
    #[serde(flatten)]
    pub nodes: NodeStatistics,
}

/// The statistics of one feature of an [`EnsembleStatistics`].
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct FeatureStatistics {
    /// The index of the feature's input column.
    pub featureid: u32,
    /// The distribution of the thresholds and set members that branches compare the feature with.
    #[serde(flatten)]
    pub thresholds: Distribution,
}

/// The statistics of a tree ensemble node.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct EnsembleStatistics {
    /// `Classifier` or `Regressor`.
    pub kind: &'static str,
    /// The number of trees.
    pub n_trees: usize,
    /// The number of classes or targets.
    pub n_outputs: usize,
    /// The statistics of the nodes of all trees.
    #[serde(flatten)]
    pub nodes: NodeStatistics,
    /// The features that branches read, sorted by id.
    pub features: Vec<FeatureStatistics>,
    /// The trees, sorted by id.
    pub trees: Vec<TreeStatistics>,
}

impl NodeStatistics {
    fn new(branches: &[SplitNode], leaf_count: usize, depth: usize) -> Self {
        let mut mode_counts = BTreeMap::from([(get_mode_name(None), leaf_count)]);
        for run in branches.chunk_by(|left, right| discriminant(&left.condition) == discriminant(&right.condition)) {
            *mode_counts.entry(get_mode_name(Some(run[0].condition))).or_default() += run.len();
        }
        let feature_ids: HashSet<_> = branches.iter().map(|branch| branch.feature).collect();

        Self {
            n_nodes: branches.len() + leaf_count,
            n_leaves: leaf_count,
            depth,
            max_featureid: feature_ids.iter().copied().max(),
            n_features: feature_ids.len(),
            n_rules: mode_counts.len(),
            rules: mode_counts.keys().copied().collect(),
            hist_rules: mode_counts,
        }
    }
}

impl EnsembleStatistics {
    /// Computes the statistics of a TreeEnsemble, TreeEnsembleClassifier or TreeEnsembleRegressor `node`.
    pub fn from_node(node: &NodeProto) -> Result<Self> {
        let node = split_joined_modes(node);
        let TreeEnsemble { forest, head, .. } = TreeEnsemble::from_proto(&node)?;
        let trees = compute_tree_statistics(&node, &forest);
        let max_depth = trees.iter().map(|tree| tree.nodes.depth).max().unwrap_or(0);

        Ok(Self {
            kind: if head.labels.is_some() { "Classifier" } else { "Regressor" },
            n_trees: trees.len(),
            n_outputs: head.layout.width(),
            nodes: NodeStatistics::new(forest.branches(), forest.leaf_count(), max_depth),
            features: compute_feature_statistics(&forest),
            trees,
        })
    }
}

/// Converts a comma-separated `nodes_modes` string to the standard list of strings.
fn split_joined_modes(node: &NodeProto) -> Cow<'_, NodeProto> {
    let Some(joined_modes) = node.find_attribute("nodes_modes").and_then(|attribute| attribute.s.as_deref()) else {
        return Cow::Borrowed(node);
    };
    let joined_modes = String::from_utf8_lossy(joined_modes);
    Cow::Owned(node.clone().with_attribute("nodes_modes", Vec::from_iter(joined_modes.split(','))))
}

fn compute_tree_statistics(node: &NodeProto, forest: &Forest) -> Vec<TreeStatistics> {
    let mut trees = Vec::new();
    for (tree, tree_id) in forest.trees().iter().zip(ModelIds::new(node, forest).tree_ids()) {
        let nodes = NodeStatistics::new(&forest.branches()[tree.branches.clone()], tree.leaves.len(), tree.depth);
        trees.push(TreeStatistics { tree_id, nodes });
    }
    trees.sort_by_key(|tree| tree.tree_id);
    trees
}

fn compute_feature_statistics(forest: &Forest) -> Vec<FeatureStatistics> {
    let mut thresholds_by_feature = HashMap::<_, Vec<f64>>::default();
    for branch in forest.branches() {
        let thresholds = thresholds_by_feature.entry(branch.feature).or_default();
        match branch.condition {
            SplitCondition::Member(set_index) => thresholds.extend(forest.set_members(set_index)),
            comparison => thresholds.extend(comparison.threshold()),
        }
    }

    let mut features = Vec::new();
    for (feature_id, thresholds) in thresholds_by_feature {
        features.push(FeatureStatistics { featureid: feature_id, thresholds: Distribution::from_values(thresholds) });
    }
    features.sort_by_key(|feature| feature.featureid);
    features
}
