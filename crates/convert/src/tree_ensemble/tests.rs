use veronnx_onnx_ir::forest::{Child, Forest, ForestBuilder, LeafWeight, SplitCondition, SplitNode};
use veronnx_onnx_ir::ops::ml::TreeEnsemble;
use veronnx_onnx_ir::{ErrorKind, Result};

use crate::{Precision, convert_forest};

/// Returns a stump whose two leaves have the `weights`, each a leaf, a target and a value.
fn create_stump(condition: SplitCondition, weights: &[(u32, u32, f64)], target_count: usize) -> ForestBuilder {
    let branch =
        SplitNode { feature: 0, condition, nan_is_true: false, if_true: Child::Leaf(0), if_false: Child::Leaf(1) };
    ForestBuilder {
        roots: vec![Child::Branch(0)],
        branches: vec![branch],
        leaf_count: 2,
        leaf_weights: weights.iter().map(|&(leaf, target, weight)| LeafWeight { leaf, target, weight }).collect(),
        target_count,
        ..ForestBuilder::default()
    }
}

/// Writes `forest` in float32, and reads it back.
fn write_and_read(forest: &Forest) -> Result<Forest> {
    let model = convert_forest(forest, 1, Precision::Float32)?;
    Ok(TreeEnsemble::from_proto(&model.graph().node[0])?.forest)
}

fn compute_scores(forest: &Forest, feature: f64) -> Vec<f64> {
    let mut scores = forest.base_values().to_vec();
    for tree in forest.trees() {
        let mut node = tree.root;
        while let Child::Branch(index) = node {
            let branch = &forest.branches()[index as usize];
            node = if forest.evaluate_split(branch, feature) { branch.if_true } else { branch.if_false };
        }
        let (Child::Leaf(leaf) | Child::Branch(leaf)) = node;
        for weight in forest.leaf_weights(leaf as usize..leaf as usize + 1) {
            scores[weight.target as usize] += weight.weight;
        }
    }
    scores
}

/// Returns the number of trees that are written for `builder`.
fn assert_same_scores(builder: ForestBuilder, features: &[f32]) -> usize {
    let forest = Forest::new(builder).unwrap();
    let written_forest = write_and_read(&forest).unwrap();
    for &feature in features {
        let expected = compute_scores(&forest, feature.into());
        assert_eq!(compute_scores(&written_forest, feature.into()), expected, "{feature} in {forest:?}");
    }
    written_forest.trees().len()
}

#[test]
fn write_float64_threshold_routes_each_float32_alike() {
    use SplitCondition::{Equal, Greater, GreaterOrEqual, Less, LessOrEqual, NotEqual};
    for create_condition in [LessOrEqual, Less, GreaterOrEqual, Greater, Equal, NotEqual] {
        for threshold in [0.1, -0.1, 0.7, 0.5, 0.0, 1e-60, -1e-60, 1e300, -1e300, f64::INFINITY] {
            let nearest = threshold as f32;
            let features = [nearest.next_down(), nearest, nearest.next_up(), f32::NAN];
            assert_same_scores(create_stump(create_condition(threshold), &[(0, 0, 1.0)], 1), &features);
        }
    }
}

#[test]
fn write_vector_leaves_copies_tree_for_each_nonzero_weight() {
    let weights = [(0, 0, 1.0), (0, 1, 0.0), (0, 3, 2.0), (1, 2, 3.0), (1, 2, 4.0)];
    assert_eq!(assert_same_scores(create_stump(SplitCondition::Less(1.0), &weights, 4), &[0.0, 1.0]), 2);
}

#[test]
fn write_base_values_adds_tree_only_for_target_without_one() {
    let stump = create_stump(SplitCondition::Less(1.0), &[(0, 1, 1.0)], 3);
    let builder = ForestBuilder { base_values: vec![0.0, 2.0, 4.0], ..stump };
    assert_eq!(assert_same_scores(builder, &[0.0, 1.0, f32::NAN]), 2);
}

#[test]
fn write_single_leaf_or_no_trees_keeps_scores() {
    for roots in [vec![Child::Leaf(1)], Vec::new()] {
        let builder = ForestBuilder { roots, ..create_stump(SplitCondition::Less(1.0), &[(1, 0, 3.0)], 1) };
        assert_eq!(assert_same_scores(builder, &[0.0, 1.0, f32::NAN]), 1);
    }
}

#[test]
fn write_set_keeps_members_that_float32_can_equal() {
    for set in [vec![], vec![-1.0, 2.0], vec![16_777_217.0]] {
        let builder = ForestBuilder { sets: vec![set], ..create_stump(SplitCondition::Member(0), &[(0, 0, 1.0)], 1) };
        assert_same_scores(builder, &[-1.0, 0.0, 2.0, 16_777_216.0, f32::INFINITY, f32::NAN]);
    }
}

#[test]
fn write_set_with_fraction_is_unsupported() {
    let builder = ForestBuilder { sets: vec![vec![1.5]], ..create_stump(SplitCondition::Member(0), &[], 1) };
    assert_eq!(write_and_read(&Forest::new(builder).unwrap()).unwrap_err().kind(), ErrorKind::Unsupported);
}
