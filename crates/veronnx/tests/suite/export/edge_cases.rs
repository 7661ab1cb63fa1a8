//! The cases in which an export is most likely to change a prediction.

use linfa::prelude::*;
use linfa_reduction::Pca;
use linfa_trees::DecisionTree;
use veronnx::export::predictors::{Affine, Decision, Forest, Linear, Link, Logistic, Node, Tree};
use veronnx::export::transforms::{Cast, Concatenate, Impute, LabelEncode, Normalize, OneHot, Scale};
use veronnx::export::{Categories, Column, Norm, Precision, Scope, Table, ToTransform, Training, Transform, onnx};
use veronnx::{Result, Text};

use super::cases::{Case, Cases};
use super::custom::{Largest, Opaque};
use super::data::{self, build_float_column};
use super::trainers::{TrainingContext, get_trainers};

type WriteCase<'a> = &'a dyn Fn(&str, Case, &Table);

pub fn write_edge_cases(cases: &Cases, precision: Precision) {
    let write =
        |name: &str, case: Case, table: &Table| cases.write(&format!("edges/{precision:?}/{name}"), &case, table);
    let trees = [write_thresholds, write_scaled_thresholds, write_multiclass_tree, write_votes, write_equal_weights];
    let others = [
        write_saturation,
        write_rounding,
        write_large_integers,
        write_names,
        write_custom_transform,
        write_walk_back,
        write_single_precision_pca,
        write_opsets,
    ];
    trees.into_iter().chain(others).try_for_each(|write_cases| write_cases(&write, precision)).unwrap();
}

fn build_table(column: impl Into<Column>) -> Result<Table> {
    Table::default().with("x", column)
}

/// Rows at and next to each threshold of a tree, in both precisions. linfa must agree.
///
/// The order of the splits varies between runs. No sum precedes them, so every such tree must pass.
fn write_thresholds(write: WriteCase<'_>, precision: Precision) -> Result<()> {
    let steps = build_float_column(precision, 1, (0..24).map(|step| 0.1 * f64::from(step) - 1.05));
    let labels = Column::from(Vec::from_iter((0..24).map(|step| step % 3))).integer_labels()?;
    let single_tree = DecisionTree::params().fit(&Dataset::new(steps.records::<f32>()?, labels.clone())).unwrap();
    let double_tree = DecisionTree::params().fit(&Dataset::new(steps.records::<f64>()?, labels)).unwrap();
    let thresholds = double_tree.iter_nodes().filter(|node| !node.is_leaf()).map(|node| node.split().1);
    let neighbors = thresholds.flat_map(|threshold| {
        let float = threshold as f32;
        [
            threshold.next_down(),
            threshold,
            threshold.next_up(),
            float.next_down().into(),
            float.into(),
            float.next_up().into(),
        ]
    });
    let rows = build_float_column(precision, 1, neighbors.chain([f64::NAN]));
    let table = build_table(rows.clone())?;
    for (name, forest, expected) in [
        ("thresholds_of_f32", single_tree.to_transform()?, single_tree.predict(&rows.records::<f32>()?)),
        ("thresholds_of_f64", double_tree.to_transform()?, double_tree.predict(&rows.records::<f64>()?)),
    ] {
        assert_eq!(forest.apply(std::slice::from_ref(&rows))?[0].integer_labels()?, expected);
        write(name, Case::from_transform(forest, &table, &["x"], &["y"]), &table);
    }
    Ok(())
}

/// Trained on even tenths, a tree has its thresholds at the odd ones. Only the rounding of the scaling decides those.
fn write_scaled_thresholds(write: WriteCase<'_>, precision: Precision) -> Result<()> {
    let tenths = |step: usize| {
        build_table(build_float_column(precision, 1, (0..120).step_by(step).map(|value| f64::from(value) / 10.0)))
    };
    let mut training = Training::on(&tenths(2)?)?;
    training.push("scale", Scale::standard(training.column("x")?)?, &["x"], &["scaled"])?;
    let labels = Column::from(Vec::from_iter((0..60).map(|step| step % 2))).integer_labels()?;
    let tree = DecisionTree::params().fit(&Dataset::new(training.column("scaled")?.records::<f32>()?, labels));
    training.push("tree", tree.unwrap().to_transform()?, &["scaled"], &["y"])?;
    write("scaled_thresholds", Case::new(training.finish()), &tenths(1)?);
    Ok(())
}

/// A tree with several features and classes. As in [`write_thresholds`], every tree that linfa trains must pass.
fn write_multiclass_tree(write: WriteCase<'_>, precision: Precision) -> Result<()> {
    let training_table = data::generate_training_table(1, precision);
    let test_table = data::generate_test_table(2, precision);
    let examples =
        Dataset::new(training_table.column("sizes")?.records::<f64>()?, training_table.column("kind")?.text_labels()?);
    let tree = DecisionTree::params().fit(&examples).unwrap();
    let rows = test_table.column("sizes")?;
    let forest = tree.to_transform()?;
    assert_eq!(forest.apply(std::slice::from_ref(rows))?[0].text_labels()?, tree.predict(&rows.records::<f64>()?));
    write("three_classes", Case::from_transform(forest, &test_table, &["sizes"], &["y"]), &test_table);
    Ok(())
}

fn build_stump(threshold: f64, weight: f64, [low, high]: [usize; 2]) -> Tree {
    let root = Node::Branch { feature: 0, threshold, left: 1, right: 2 };
    Tree { nodes: vec![root, Node::Leaf(low), Node::Leaf(high)], weight }
}

/// Ties, a vote that float32 would round to a tie, a tree of one leaf, and infinite thresholds.
fn write_votes(write: WriteCase<'_>, precision: Precision) -> Result<()> {
    let table = build_table(build_float_column(precision, 1, [f64::NEG_INFINITY, -1.0, 1.0, f64::INFINITY]))?;
    for (name, trees, expected) in [
        ("tie", vec![build_stump(0.0, 1.0, [1, 0]), build_stump(0.0, 1.0, [0, 1])], [7, 7, 7, 7]),
        ("close_vote", vec![build_stump(0.0, 1.0 + 1e-12, [1, 0]), build_stump(0.0, 1.0, [0, 1])], [-3, -3, 7, 7]),
        ("lone_leaf", vec![Tree { nodes: vec![Node::Leaf(1)], weight: 1.0 }], [-3, -3, -3, -3]),
        ("infinite_threshold", vec![build_stump(f64::INFINITY, 1.0, [0, 1])], [7, 7, 7, -3]),
        ("lowest_threshold", vec![build_stump(f64::NEG_INFINITY, 1.0, [0, 1])], [-3, -3, -3, -3]),
        ("threshold_past_float", vec![build_stump(-1e300, 1.0, [0, 1])], [7, -3, -3, -3]),
    ] {
        let forest = Forest { precision, feature_count: None, trees, classes: Categories::Integers(vec![7, -3]) };
        assert_eq!(forest.apply(&[table.column("x")?.clone()])?[0].values::<i64>()?, expected, "{name}");
        write(name, Case::from_transform(forest, &table, &["x"], &["y"]), &table);
    }
    Ok(())
}

/// A forest that averages, in which every row ties. A sum of its weights depends on their order.
fn write_equal_weights(write: WriteCase<'_>, precision: Precision) -> Result<()> {
    let mut rng = fastrand::Rng::with_seed(5);
    let pairs = (0..150)
        .flat_map(|threshold| [[0, 1], [1, 0]].map(|votes| build_stump(f64::from(threshold), 1.0 / 300.0, votes)));
    let mut trees = Vec::from_iter(pairs);
    rng.shuffle(&mut trees);
    let table = build_table(build_float_column(precision, 1, (0..150).step_by(10).map(f64::from)))?;
    let forest = Forest { precision, feature_count: None, trees, classes: Categories::Integers(vec![7, -3]) };
    assert_eq!(forest.apply(&[table.column("x")?.clone()])?[0].values::<i64>()?, [7; 15]);
    write("equal_weights", Case::from_transform(forest, &table, &["x"], &["y"]), &table);
    Ok(())
}

/// Scores at which `exp` overflows, probabilities that are tiny, and a score of exactly 0.
fn write_saturation(write: WriteCase<'_>, precision: Precision) -> Result<()> {
    let table = build_table(build_float_column(precision, 1, [-2000.0, -30.0, -25.0, -20.0, -15.0, 0.0, 2000.0]))?;
    let scores = |weights: &[f64]| Affine {
        center: None,
        weights: weights.iter().map(|&value| vec![value]).collect(),
        intercepts: None,
    };
    for (name, weights, decision) in
        [("logistic", &[1.0][..], Decision::Threshold(0.5)), ("softmax", &[-1.0, 0.0], Decision::Argmax)]
    {
        let classes = Categories::Texts(vec!["no".into(), "yes".into()]);
        let model = Logistic { precision, scores: scores(weights), decision, classes };
        write(&format!("saturated_{name}"), Case::from_transform(model, &table, &["x"], &["y", "p"]), &table);
    }
    let growth = Linear { precision, scores: scores(&[1.0]), link: Link::Exp };
    write("saturated_exp", Case::from_transform(growth, &table, &["x"], &["y"]), &table);
    Ok(())
}

/// Doubles at midpoints between floats, including subnormal floats and the largest ones.
fn write_rounding(write: WriteCase<'_>, precision: Precision) -> Result<()> {
    let mut rng = fastrand::Rng::with_seed(3);
    let edges = [0, 1, 2, f32::MIN_POSITIVE.to_bits() - 1, 1f32.to_bits() - 1, f32::MAX.to_bits() - 1];
    let floats = edges.into_iter().chain((0..60).map(|_| rng.u32(..f32::MAX.to_bits()))).map(f32::from_bits);
    let midpoints = floats.map(|float| f64::from(float).midpoint(float.next_up().into()));
    let midpoints = midpoints.chain([f64::from(f32::MAX) + 2f64.powi(103), 1e300]);
    let table = build_table(Column::new(
        4,
        midpoints.flat_map(|value| [value.next_down(), value, value.next_up(), -value]).collect(),
    )?)?;
    write("rounding", Case::from_transform(Cast(precision), &table, &["x"], &["y"]).require_exact_match(), &table);
    Ok(())
}

/// Integers near midpoints between floats. A double cannot distinguish the larger ones, so double rounding is wrong.
fn write_large_integers(write: WriteCase<'_>, precision: Precision) -> Result<()> {
    let midpoints = [24, 40, 52, 53, 54, 60, 62].map(|power| [1, 3].map(|odd| (1i64 << power) + (odd << (power - 24))));
    let neighbors = midpoints
        .into_iter()
        .flatten()
        .flat_map(|value| [value - 1, value, value + 1])
        .flat_map(|value| [value, -value]);
    let table = build_table(Vec::from_iter(neighbors.chain([i64::MIN, i64::MAX])))?;
    write(
        "large_integers",
        Case::from_transform(Cast(precision), &table, &["x"], &["y"]).require_exact_match(),
        &table,
    );
    Ok(())
}

/// Names that are syntax, that collide as identifiers, and that both an input and an output have.
fn write_names(write: WriteCase<'_>, precision: Precision) -> Result<()> {
    let names = ["a b", "a_b", "a.b", "input", "1st", "色", "\"}", "x", "x_in", "join/Concat_11"];
    let words = Column::new(2, ["input", "u.exp", "@", "input"].map(Text::from).into())?;
    let table = names.iter().zip(1..).try_fold(build_table(vec![0.0; 2])?, |table, (name, index)| {
        table.with(name, build_float_column(precision, 1, [f64::from(index), -0.5]))
    })?;
    let table = table.with("type", words)?;
    let mut training = Training::on(&table)?;
    training.push("join", Concatenate, &names, &["x"])?;
    training.push("one hot", OneHot::fit(training.column("type")?)?, &["type"], &["new"])?;
    training.push("1 code", LabelEncode::fit(training.column("type")?)?, &["type"], &["type"])?;
    let mut case = Case::new(training.finish()).require_exact_match();
    case.scope = Scope::default().outputs(&["type", "x", "a b", "a_b", "new", "色"]);
    write("names", case, &table);
    Ok(())
}

/// A custom transform that supports both formats.
fn write_custom_transform(write: WriteCase<'_>, precision: Precision) -> Result<()> {
    let table = data::generate_test_table(8, precision);
    write(
        "custom",
        Case::from_transform(Largest, &table, &["sizes"], &["size", "position"]).require_exact_match(),
        &table,
    );
    Ok(())
}

/// PCA, which linfa has only in `f64`, converted to float32.
fn write_single_precision_pca(write: WriteCase<'_>, precision: Precision) -> Result<()> {
    let table = data::generate_test_table(9, precision);
    let pca = Pca::params(2).fit(&DatasetBase::from(table.column("sizes")?.records::<f64>()?)).unwrap();
    let pca = Linear { precision: Precision::Single, ..pca.to_transform()? };
    write("narrowed", Case::from_transform(pca, &table, &["sizes"], &["y"]), &table);
    Ok(())
}

/// One branch passes through an unsupported step, which shadows the column that the other branch reads.
fn write_walk_back(write: WriteCase<'_>, precision: Precision) -> Result<()> {
    let mut training = Training::on(&data::generate_training_table(4, precision))?;
    training.push("scale", Scale::min_max(training.column("sizes")?)?, &["sizes"], &["scaled"])?;
    training.push("opaque", Opaque, &["sizes"], &["sizes"])?;
    training.push("join", Concatenate, &["scaled", "sizes"], &["features"])?;
    let mut case = Case::new(training.finish()).require_exact_match();
    case.scope = Scope::default().walk_back();
    write("walk_back", case, &data::generate_test_table(5, precision));
    Ok(())
}

/// Every operator that an export may have, at every opset and on the smallest batches.
fn write_opsets(write: WriteCase<'_>, precision: Precision) -> Result<()> {
    let mut training = Training::on(&data::generate_training_table(6, precision))?;
    training.push("impute", Impute::mean(training.column("gaps")?)?, &["gaps"], &["filled"])?;
    training.push("scale", Scale::standard(training.column("filled")?)?, &["filled"], &["scaled"])?;
    training.push("normalize", Normalize(Norm::L2), &["scaled"], &["unit"])?;
    training.push("one_hot", OneHot::fit(training.column("colour")?)?, &["colour"], &["flags"])?;
    training.push("code", LabelEncode::fit(training.column("count")?)?, &["count"], &["code"])?;
    for &(step, train) in get_trainers(precision) {
        if ["logistic", "ada_boost", "k_means_max", "gaussian_mixture"].contains(&step) {
            drop(train(TrainingContext { training: &mut training, features: "sizes", step }).unwrap());
        }
    }
    let pipeline = training.finish();
    for opset in onnx::OPSETS.filter(|&opset| precision == Precision::Single || opset >= 16) {
        let mut case = Case::new(pipeline.clone());
        case.options.opset = opset;
        write(&format!("opset_{opset}"), case, &data::generate_test_table(7, precision));
    }
    for rows in [0, 1] {
        write(&format!("rows_{rows}"), Case::new(pipeline.clone()), &data::generate_table(7, precision, rows, 0));
    }
    Ok(())
}
