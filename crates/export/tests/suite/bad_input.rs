//! Invalid data, pipelines and custom transforms.

use serde::{Deserialize, Serialize};
use veronnx_export::ErrorKind::{Input, Invalid};
use veronnx_export::onnx::{self, Graph, Variable};
use veronnx_export::predictors::{Affine, Decision, Forest, KMeans, Linear, Link, Logistic, Node, Tree};
use veronnx_export::transforms::{Concatenate, Impute, LabelEncode, OneHot, Scale, Select};
use veronnx_export::{
    Categories, Column, ColumnType, DataType, Norm, Pipeline, Precision, Result, Scope, Table, Transform,
};

use crate::support::{
    assert_error, build_branching_pipeline, build_f64_column, build_single_step, build_table, divide_by, sample_table,
};

#[test]
fn table_with_wrong_shape_or_type_is_rejected() {
    assert_error(Column::new(2, vec![1f32; 3]), Input, "expected 2, found 3");
    assert_error(Column::new(0, Vec::<f32>::new()), Input, "a width of 1 or more");
    assert_error(Column::new(1, vec![1u8]), Input, "not uint8");
    assert_error(sample_table().with("c", vec![1f32]), Input, "rows of column 'c': expected 2, found 1");
    assert_error(
        build_branching_pipeline().apply(&Table::default()),
        Input,
        "step 'first' (scale): there is no column 'a'; there are none",
    );
    let wrong_type = sample_table().with("b", vec![1f32, 2.0]).unwrap();
    assert_error(
        build_branching_pipeline().apply(&wrong_type),
        Input,
        "type of column 'b': expected double[1], found float[1]",
    );
}

#[test]
fn fit_without_finite_values_is_rejected() {
    assert_error(Impute::mean(&build_f64_column(2, &[1.0, f64::NAN])), Input, "feature 1 of the column has no value");
    assert_error(Impute::median(&build_f64_column(1, &[])), Input, "no value");
    assert_error(Scale::standard(&build_f64_column(1, &[1.0, f64::INFINITY])), Input, "an infinite value");
    assert_error(Scale::min_max(&vec!["a"].into()), Invalid, "expected numbers, found string[1]");
    assert_error(OneHot::fit(&build_f64_column(1, &[1.0])), Invalid, "expected integers or text");
}

#[test]
fn invalid_step_leaves_pipeline_unchanged() {
    let mut pipeline = build_branching_pipeline();
    let halve = || divide_by(2.0);
    assert_error(pipeline.push("join", halve(), &["a"], &["y"]), Invalid, "step 'join' is duplicated");
    assert_error(
        pipeline.push("s", halve(), &["ghost"], &["y"]),
        Invalid,
        "step 's' (scale): there is no column 'ghost'",
    );
    assert_error(pipeline.push("s", halve(), &["a", "b"], &["y"]), Invalid, "number of inputs: expected 1, found 2");
    assert_error(
        pipeline.push("s", halve(), &["a"], &["y", "z"]),
        Invalid,
        "names for the outputs: expected 1, found 2",
    );
    assert_error(pipeline.push("s", halve(), &["a"], &[""]), Invalid, "every output needs a name");
    assert_error(pipeline.push("s", halve(), &["both"], &["y"]), Invalid, "number of offsets: expected 2, found 1");
    assert_error(pipeline.push("s", Select, &["a", "b"], &["y", "y"]), Invalid, "output 'y' is duplicated");
    assert_error(pipeline.push("s", Concatenate, &[], &["y"]), Invalid, "at least one input");
    assert_error(
        pipeline.push("s", Concatenate, &["a", "id"], &["y"]),
        Invalid,
        "a string column cannot be concatenated",
    );
    assert_error(
        pipeline.push("s", OneHot(Categories::Integers(vec![1])), &["id"], &["y"]),
        Invalid,
        "expected int64[1]",
    );
    assert_eq!(pipeline.to_bytes(), build_branching_pipeline().to_bytes());
    assert_error(Pipeline::new([("a", DataType::F32.with_width(usize::MAX))]), Invalid, "width of column 'a'");
}

#[track_caller]
fn assert_invalid_parameters(transform: impl Transform, cause: &str) {
    assert_error(build_single_step(transform, &build_table([("x", vec![1f32].into())]), &["y"]), Invalid, cause);
}

#[test]
fn invalid_parameters_are_rejected() {
    let precision = Precision::Single;
    let classes = || Categories::Integers(vec![0, 1]);
    let scores = |weights: &[f64]| Affine { center: None, weights: vec![weights.into()], intercepts: None };
    assert_invalid_parameters(divide_by(1e-60), "a spread is 0");
    assert_invalid_parameters(Impute { fills: vec![1e60] }, "fills: expected a finite float, found 1e60");
    assert_invalid_parameters(LabelEncode(Categories::Integers(vec![3, 3])), "the category '3' is duplicated");
    assert_invalid_parameters(OneHot(Categories::Texts(Vec::new())), "there are no categories");
    assert_invalid_parameters(
        Linear { precision, scores: scores(&[1.0, 2.0]), link: Link::Identity },
        "width of the input: expected 2",
    );
    assert_invalid_parameters(
        Linear { precision, scores: scores(&[f64::NAN]), link: Link::Identity },
        "weights: expected a finite",
    );
    assert_invalid_parameters(
        KMeans { precision, centroids: vec![vec![1.0], vec![]], norm: Norm::L2 },
        "number of coordinates",
    );
    for (decision, cause) in [(Decision::Threshold(1.5), "threshold"), (Decision::Argmax, "classes and scores")] {
        assert_invalid_parameters(Logistic { precision, scores: scores(&[1.0]), decision, classes: classes() }, cause);
    }

    let branch = |feature, left, right| Node::Branch { feature, threshold: 0.0, left, right };
    for (nodes, cause) in [
        (vec![], "tree 0: a tree needs a root"),
        (vec![Node::Leaf(2)], "class of node 0"),
        (vec![branch(0, 0, 1), Node::Leaf(0)], "child of node 0"),
        (vec![branch(0, 1, 1), Node::Leaf(0)], "one parent"),
        (vec![branch(1, 1, 2), Node::Leaf(0), Node::Leaf(1)], "feature of node 0"),
    ] {
        assert_invalid_parameters(
            Forest { precision, feature_count: None, trees: vec![Tree { nodes, weight: 1.0 }], classes: classes() },
            cause,
        );
    }
}

/// Declares an output of its input's type, but returns something else.
#[derive(Debug, Serialize, Deserialize)]
enum Faulty {
    NoOutput,
    WrongType,
}

impl Transform for Faulty {
    const KIND: &str = "test.faulty";

    fn output_types(&self, inputs: &[ColumnType]) -> Result<Vec<ColumnType>> {
        Ok(inputs.to_vec())
    }

    fn apply(&self, _: &[Column]) -> Result<Vec<Column>> {
        Ok(Vec::from_iter(matches!(self, Self::WrongType).then(|| vec![1i64].into())))
    }

    fn to_onnx(&self, graph: &mut Graph, inputs: &[Variable], _: &[ColumnType]) -> Result<Vec<Variable>> {
        Ok(Vec::from_iter(matches!(self, Self::WrongType).then(|| graph.add_node("IsNaN", inputs))))
    }
}

#[test]
fn custom_transform_outputs_are_validated() {
    for (fault, native_error, onnx_error) in [
        (Faulty::NoOutput, "number of outputs: expected 1, found 0", "number of outputs: expected 1, found 0"),
        (Faulty::WrongType, "output 'y': expected 2 rows of double[1], found 1 rows of int64[1]", "invalid ONNX"),
    ] {
        let mut pipeline = Pipeline::new([("a", DataType::F64.into())]).unwrap();
        pipeline.push("s", fault, &["a"], &["y"]).unwrap();
        assert_error(pipeline.apply(&sample_table()), Invalid, native_error);
        // `walk_back` skips unsupported steps, but not invalid ones.
        assert_error(pipeline.to_onnx(&Scope::default().walk_back(), &onnx::Options::default()), Invalid, onnx_error);
    }
}
