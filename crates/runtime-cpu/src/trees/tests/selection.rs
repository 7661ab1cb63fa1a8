//! Tests of engine selection.

use veronnx_onnx_ir::forest::{Child, ForestBuilder, LeafWeight, SplitCondition, SplitNode};
use veronnx_onnx_ir::ops::ml::{Head, ScoreLayout, Transform};

use crate::trees::*;

/// Adds a perfect binary tree of `depth` whose leaves alternate between the two `weights`, and returns its root.
fn add_subtree(builder: &mut ForestBuilder, depth: u32, weights: [f64; 2]) -> Child {
    if depth == 0 {
        let leaf = builder.leaf_count;
        builder.leaf_weights.push(LeafWeight { leaf: leaf as u32, target: 0, weight: weights[leaf % 2] });
        builder.leaf_count += 1;
        return Child::Leaf(leaf as u32);
    }
    let if_true = add_subtree(builder, depth - 1, weights);
    let if_false = add_subtree(builder, depth - 1, weights);
    let condition = SplitCondition::Less(builder.leaf_count as f64);
    builder.branches.push(SplitNode { feature: 0, condition, nan_is_true: false, if_true, if_false });
    Child::Branch(builder.branches.len() as u32 - 1)
}

/// Creates an evaluator for one tree of each depth in `depths`.
fn create_evaluator(depths: &[u32], weights: [f64; 2], level: Option<Level>) -> ForestEvaluator<f32> {
    let mut builder = ForestBuilder { target_count: 1, ..ForestBuilder::default() };
    builder.roots = depths.iter().map(|&depth| add_subtree(&mut builder, depth, weights)).collect();
    let head = Head { layout: ScoreLayout::PerColumn(1), transform: Transform::None, labels: None };
    let model = TreeEnsemble::new(Forest::new(builder).unwrap(), head).unwrap();
    ForestEvaluator::new(Arc::new(model), ElementType::F32, level)
}

#[test]
fn bitmask_engine_is_selected_for_shallow_trees() {
    let engines = create_evaluator(&[0, 3, 8, 12], [1.0, -0.5], Some(Level::new())).fast_engines.unwrap();
    assert_eq!(engines.all_trees.len(), 4);
    assert_eq!(engines.remaining_trees.len(), 1);

    let bitmask = engines.bitmask.unwrap();
    assert!(bitmask.is_faster_than_traversal(100));
    assert!(!bitmask.is_faster_than_traversal(1));
}

#[test]
fn float_sum_is_not_divided_between_engines() {
    for (depths, expected_count) in [([3, 3], 0), ([3, 12], 2)] {
        let evaluator = create_evaluator(&depths, [1e30, 1e-30], Some(Level::new()));
        assert_eq!(evaluator.accumulator.unit, None);
        assert_eq!(evaluator.fast_engines.unwrap().remaining_trees.len(), expected_count);
    }
}

#[test]
fn reference_backend_builds_no_fast_engines() {
    assert!(create_evaluator(&[3], [1.0, 2.0], None).fast_engines.is_none());
}
