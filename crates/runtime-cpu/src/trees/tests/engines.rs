//! Compares both fast engines with the reference engine, bit for bit.

use veronnx_onnx_ir::ElementType;
use veronnx_onnx_ir::forest::{Aggregate, Forest};
use veronnx_runtime::forest::Accumulator;

use super::random_forest::{FEATURE_COUNT, ForestConfig, ForestGenerator};
use crate::SimdLevel;
use crate::ml::head::Rows;
use crate::real::Real;
use crate::trees::category_sets::CategorySets;
use crate::trees::{FastEngines, reference};

/// Row counts for each mask width. The last has a second block.
const ROW_COUNTS: [usize; 4] = [1, 70, 130, 515];

/// With this many targets and few weights per leaf, the leaves are too sparse for tables.
const SPARSE_TARGET_COUNT: usize = 20_000;

/// Compares the totals of each engine, for features of type `X` and scores of `score_type`.
fn check_engines<X: Real>(forest: &Forest, values: &[f64], score_type: ElementType, row_counts: &[usize]) {
    let values: Vec<_> = values.iter().map(|&value| X::from_f64(value)).collect();
    let all_rows = Rows { values: &values, count: values.len() / FEATURE_COUNT, width: FEATURE_COUNT };
    let accumulator = Accumulator::new(forest, score_type);
    let mut expected = accumulator.initial_totals.repeat(all_rows.count);
    reference::accumulate_leaves(forest, &accumulator, all_rows, &mut expected);

    for simd in SimdLevel::available() {
        let engines = FastEngines::<X>::new(forest, &accumulator, simd.level()).unwrap();
        let is_sum = matches!(forest.aggregate(), Aggregate::Sum | Aggregate::Average);
        assert_eq!(engines.bitmask.is_some(), is_sum && forest.target_count() < SPARSE_TARGET_COUNT);
        for &row_count in row_counts {
            let rows = all_rows.slice(0, row_count);
            let expected = &expected[..row_count * forest.target_count()];
            let mut totals = accumulator.initial_totals.repeat(row_count);
            engines.traversal.accumulate_leaves(&engines.all_trees, &accumulator, rows, &mut totals);
            assert!(totals == expected, "traversal differs for {row_count} rows and {score_type} scores");

            let Some(bitmask) = &engines.bitmask else { continue };
            let mut totals = accumulator.initial_totals.repeat(row_count);
            bitmask.accumulate_leaves(simd.level(), rows, &mut totals);
            engines.traversal.accumulate_leaves(&engines.remaining_trees, &accumulator, rows, &mut totals);
            assert!(totals == expected, "the bitmask engine differs for {row_count} rows, {score_type} and {simd}");
        }
    }
}

/// Checks a forest of each of `configs` in both precisions, and returns the forests.
fn check_configs(configs: &[ForestConfig], row_counts: &[usize]) -> Vec<Forest> {
    let check_config = |(&config, seed)| {
        println!("{config:?}");
        let mut generator = ForestGenerator::new(config, seed);
        let forest = generator.draw_forest();
        let values = generator.draw_rows(row_counts[row_counts.len() - 1]);
        check_engines::<f32>(&forest, &values, ElementType::F32, row_counts);
        check_engines::<f64>(&forest, &values, ElementType::F64, row_counts);
        forest
    };
    configs.iter().zip(0..).map(check_config).collect()
}

#[test]
fn engines_with_category_sets_match_reference() {
    let configs = [
        ForestConfig { category_count: 2, tree_count: 24, ..ForestConfig::DEFAULT },
        ForestConfig { category_count: 200, tree_count: 40, max_set_len: 100, ..ForestConfig::DEFAULT },
        ForestConfig { category_count: 20_000, tree_count: 2, max_set_len: 4000, ..ForestConfig::DEFAULT },
        // These categories are hashed. Float32 cannot represent most of the last kind.
        ForestConfig { category_step: -3.0, ..ForestConfig::DEFAULT },
        ForestConfig { category_step: 0.1, ..ForestConfig::DEFAULT },
    ];
    for forest in check_configs(&configs, &ROW_COUNTS) {
        assert!(!CategorySets::extract(&forest).0.tables.is_empty());
    }
}

#[test]
fn engines_with_several_stages_of_sets_match_reference() {
    let config = ForestConfig { tree_count: 36, leaf_count: 270, max_set_len: 8, ..ForestConfig::DEFAULT };
    let forests = check_configs(&[config], &[20]);
    let stages = CategorySets::extract(&forests[0]).0.stages;
    assert!(stages.iter().filter(|stage| !stage.chunks.is_empty()).count() > 1);
}

#[test]
fn engines_with_several_targets_match_reference() {
    let make_config = |target_count, targets_per_tree, aggregate| ForestConfig {
        target_count,
        targets_per_tree,
        aggregate,
        ..ForestConfig::DEFAULT
    };
    let configs = [
        make_config(3, 1, Aggregate::Sum),
        make_config(3, 2, Aggregate::Sum),
        make_config(3, 3, Aggregate::Average),
        make_config(11, 7, Aggregate::Sum),
        make_config(3, 2, Aggregate::Min),
    ];
    check_configs(&configs, &[1, 130]);
}

#[test]
fn traversal_with_sparse_leaves_matches_reference() {
    let config = ForestConfig { target_count: SPARSE_TARGET_COUNT, ..ForestConfig::DEFAULT };
    let mut generator = ForestGenerator::new(config, 0);
    let mut builder = generator.draw_forest().to_builder();
    // Leaves 0, 5, 10 and so on get the weights of the four leaves after them.
    for entry in &mut builder.leaf_weights {
        entry.target = entry.leaf % 3 * (SPARSE_TARGET_COUNT as u32 / 2 - 1);
        entry.leaf -= entry.leaf % 5;
    }
    let forest = Forest::new(builder).unwrap();
    let values = generator.draw_rows(3);
    check_engines::<f32>(&forest, &values, ElementType::F32, &[1, 3]);
    check_engines::<f64>(&forest, &values, ElementType::F64, &[1, 3]);
}
