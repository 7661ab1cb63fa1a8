use super::*;

fn make_branch(feature: u32, if_true: Child, if_false: Child) -> SplitNode {
    SplitNode { feature, condition: SplitCondition::Less(0.0), nan_is_true: true, if_true, if_false }
}

/// Returns one tree of depth 2 whose child branch is listed before the root. Branch 2 and leaf 3 are unreachable.
fn make_builder() -> ForestBuilder {
    ForestBuilder {
        roots: vec![Child::Branch(1)],
        branches: vec![
            make_branch(4, Child::Leaf(0), Child::Leaf(1)),
            make_branch(0, Child::Branch(0), Child::Leaf(2)),
            make_branch(9, Child::Leaf(3), Child::Leaf(3)),
        ],
        leaf_count: 4,
        leaf_weights: (0..4).rev().map(|leaf| LeafWeight { leaf, target: 0, weight: leaf.into() }).collect(),
        target_count: 1,
        ..ForestBuilder::default()
    }
}

fn collect_weights(forest: &Forest) -> Vec<f64> {
    forest.leaf_weights(0..forest.leaf_count()).iter().map(|leaf_weight| leaf_weight.weight).collect()
}

#[test]
fn forest_sorts_parents_first_and_drops_unreachable_nodes() {
    let forest = Forest::new(make_builder()).unwrap();
    assert_eq!(forest.trees(), [Tree { root: Child::Branch(0), branches: 0..2, leaves: 0..3, depth: 2 }]);
    assert_eq!(
        forest.branches(),
        [make_branch(0, Child::Branch(1), Child::Leaf(0)), make_branch(4, Child::Leaf(1), Child::Leaf(2))]
    );
    assert_eq!(collect_weights(&forest), [2.0, 0.0, 1.0]);
    assert_eq!(forest.feature_count(), 5);
}

#[test]
fn forest_copies_nodes_that_trees_share() {
    let forest = Forest::new(ForestBuilder { roots: vec![Child::Branch(0); 2], ..make_builder() }).unwrap();
    assert_eq!(forest.trees()[1], Tree { root: Child::Branch(1), branches: 1..2, leaves: 2..4, depth: 1 });
    assert_eq!(collect_weights(&forest), [0.0, 1.0, 0.0, 1.0]);
}

#[test]
fn forest_with_invalid_input_is_rejected() {
    type Mutation = fn(&mut ForestBuilder);
    let cases: [(Mutation, &str); 9] = [
        (|builder| builder.roots[0] = Child::Branch(3), "branch: expected at least 0 and below 3, found 3"),
        (|builder| builder.branches[0].if_true = Child::Leaf(4), "leaf: expected at least 0 and below 4, found 4"),
        (|builder| builder.branches[0].condition = SplitCondition::Member(0), "set: expected"),
        (|builder| builder.leaf_weights[0].leaf = 4, "leaf of a weight: expected"),
        (|builder| builder.leaf_weights[0].target = 1, "target of a weight: expected"),
        (|builder| builder.base_values = vec![0.0; 2], "length of base_values: expected 1, found 2"),
        (|builder| builder.target_count = usize::MAX, "targets exceed the limit"),
        (|builder| builder.branches[0].if_true = Child::Branch(0), "node 0 in nodes_truenodeids forms a cycle"),
        (|builder| builder.branches[0].if_false = Child::Branch(1), "node 0 in nodes_falsenodeids forms a cycle"),
    ];
    for (mutate, expected) in cases {
        let mut builder = make_builder();
        mutate(&mut builder);
        let message = Forest::new(builder).unwrap_err().to_string();
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn split_evaluation_handles_threshold_and_nan() {
    let forest = Forest::new(ForestBuilder { sets: vec![vec![2.0, f64::NAN, 0.0, 2.0]], ..make_builder() }).unwrap();
    assert_eq!(forest.set_members(0), [0.0, 2.0]);

    // The expected results are for the feature values 0, 1 and 2.
    let cases = [
        (SplitCondition::LessOrEqual(1.0), [true, true, false]),
        (SplitCondition::Less(1.0), [true, false, false]),
        (SplitCondition::GreaterOrEqual(1.0), [false, true, true]),
        (SplitCondition::Greater(1.0), [false, false, true]),
        (SplitCondition::Equal(1.0), [false, true, false]),
        (SplitCondition::NotEqual(1.0), [true, false, true]),
        (SplitCondition::Member(0), [true, false, true]),
    ];
    for (condition, expected) in cases {
        for nan_is_true in [false, true] {
            let branch = SplitNode { condition, nan_is_true, ..forest.branches()[0] };
            assert_eq!([0.0, 1.0, 2.0].map(|value| forest.evaluate_split(&branch, value)), expected, "{condition:?}");
            assert_eq!(forest.evaluate_split(&branch, f64::NAN), nan_is_true, "{condition:?}");
        }
    }
}

/// Returns three copies of a tree that tests a set. Copy `k` has the weights 0, `k + 1` and 0 for target `k`.
fn make_copies(aggregate: Aggregate) -> ForestBuilder {
    let mut builder = ForestBuilder { target_count: 3, aggregate, ..ForestBuilder::default() };
    for target in 0..3 {
        let mut copy = ForestBuilder { sets: vec![vec![1.0, 5.0]], target_count: 3, ..make_builder() };
        copy.branches[0].condition = SplitCondition::Member(0);
        for entry in &mut copy.leaf_weights {
            *entry = LeafWeight { target, weight: if entry.leaf == 1 { (target + 1).into() } else { 0.0 }, ..*entry };
        }
        Forest::new(copy).unwrap().append_to(&mut builder);
    }
    builder
}

#[test]
fn merged_copies_keep_their_weights_and_divisor() {
    let merged = Forest::new(make_copies(Aggregate::Average)).unwrap().merge_tree_copies().unwrap();
    assert_eq!(merged.trees().len(), 1);
    let expected = [0, 1, 2].map(|target| LeafWeight { leaf: 2, target, weight: (target + 1).into() });
    assert_eq!(merged.leaf_weights(0..merged.leaf_count()), expected);
    assert_eq!(merged.original_tree_count(), 3);
    assert_eq!(Forest::new(merged.to_builder()).unwrap().original_tree_count(), 3);
}

#[test]
fn merged_copies_keep_zero_weights_for_minimum() {
    let merged = Forest::new(make_copies(Aggregate::Min)).unwrap().merge_tree_copies().unwrap();
    assert_eq!(collect_weights(&merged), [0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 1.0, 2.0, 3.0]);
}

#[test]
fn trees_with_different_branches_are_not_merged() {
    // Each mutation changes the second copy, whose branches are 2 and 3.
    let mutations: [fn(&mut ForestBuilder); 5] = [
        |builder| builder.branches[2].feature = 1,
        |builder| builder.branches[2].nan_is_true = false,
        |builder| builder.branches[2].condition = SplitCondition::LessOrEqual(0.0),
        |builder| builder.branches[3].if_false = builder.branches[3].if_true,
        |builder| builder.sets[1].push(2.0),
    ];
    for mutate in mutations {
        let mut builder = make_copies(Aggregate::Sum);
        mutate(&mut builder);
        assert_eq!(Forest::new(builder).unwrap().merge_tree_copies(), None);
    }
}
