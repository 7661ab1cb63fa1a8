//! linfa's decision trees, alone and in ensembles.

use std::collections::BTreeSet;

use linfa::Float;
use linfa_ensemble::{AdaBoost, EnsembleLearner};
use linfa_trees::{DecisionTree, TreeNode};

use super::{Label, ToTransform};
use crate::predictors::{Forest, Node, Tree};
use crate::{Error, Real, Result};

/// A tree with its weight and features in an ensemble.
struct Member<'a, T: Float, L: linfa::Label> {
    tree: &'a DecisionTree<T, L>,
    weight: f64,
    /// The indices of the features that the tree was trained on, or `None` for all.
    features: Option<&'a [usize]>,
}

impl<T: Real + Float, L: Label + linfa::Label> Member<'_, T, L> {
    /// Flattens the tree in breadth-first order. `classes` must be sorted.
    fn to_tree(&self, classes: &[L]) -> Result<Tree> {
        let mut queue = vec![self.tree.root_node()];
        let mut nodes = Vec::new();
        while let Some(&node) = queue.get(nodes.len()) {
            if let Some(class) = node.prediction() {
                nodes.push(Node::Leaf(classes.partition_point(|other| *other < class)));
                continue;
            }
            let (feature, threshold, _) = node.split();
            let unknown_feature = || Error::invalid("a tree tests a feature that the ensemble does not list for it");
            let feature = self
                .features
                .map_or(Some(feature), |features| features.get(feature).copied())
                .ok_or_else(unknown_feature)?;
            let left = queue.len();
            nodes.push(Node::Branch { feature, threshold: threshold.into(), left, right: left + 1 });
            queue.extend(node.children().into_iter().flatten().map(|child| &**child));
        }
        Ok(Tree { nodes, weight: self.weight })
    }
}

fn build_forest<T: Real + Float, L: Label + linfa::Label>(members: &[Member<'_, T, L>]) -> Result<Forest> {
    let leaves = members.iter().flat_map(|member| member.tree.iter_nodes()).filter_map(TreeNode::prediction);
    let classes = Vec::from_iter(leaves.collect::<BTreeSet<_>>());
    let member_with_all_features = members.iter().find(|member| member.features.is_none());
    Ok(Forest {
        precision: T::PRECISION,
        feature_count: member_with_all_features.map(|member| member.tree.mean_impurity_decrease().len()),
        trees: members.iter().map(|member| member.to_tree(&classes)).collect::<Result<_>>()?,
        classes: L::categories(&classes)?,
    })
}

impl<T: Real + Float, L: Label + linfa::Label> ToTransform for DecisionTree<T, L> {
    type Transform = Forest;

    fn to_transform(&self) -> Result<Forest> {
        build_forest(&[Member { tree: self, weight: 1.0, features: None }])
    }
}

/// A random forest, or bagged trees. On a tie, linfa's prediction is arbitrary and the transform predicts the lowest
/// class.
impl<T: Real + Float, L: Label + linfa::Label> ToTransform for EnsembleLearner<DecisionTree<T, L>> {
    type Transform = Forest;

    fn to_transform(&self) -> Result<Forest> {
        let members = self.models.iter().zip(&self.model_features);
        build_forest(&Vec::from_iter(members.map(|(tree, features)| Member {
            tree,
            weight: 1.0,
            features: Some(features),
        })))
    }
}

impl<T: Real + Float, L: Label + linfa::Label> ToTransform for AdaBoost<DecisionTree<T, L>, L> {
    type Transform = Forest;

    fn to_transform(&self) -> Result<Forest> {
        let members = self.models.iter().zip(&self.model_weights);
        build_forest(&Vec::from_iter(members.map(|(tree, &weight)| Member { tree, weight, features: None })))
    }
}
