//! Binding the columns of expected outputs.

use veronnx_onnx_ir::ElementType::{F32, String as Str};
use veronnx_onnx_ir::builder::{GraphBuilder, make_node, make_tensor_type};
use veronnx_onnx_ir::{Model, Result, Value};
use veronnx_table::ReadOptions;

use crate::support::*;

fn build_classifier() -> Model {
    let classifier = make_node("ai.onnx.ml.LinearClassifier", &["size"], &["label", "scores"])
        .with_attribute("classlabels_strings", vec!["yes", "no"]);
    GraphBuilder::new("classifier")
        .input("size", make_tensor_type(F32, &[None, Some(1)]))
        .node(classifier)
        .output("label", make_tensor_type(Str, &[None]))
        .output("scores", make_tensor_type(F32, &[None, Some(2)]))
        .build_model(&OPSETS)
}

fn read_expected(content: &str) -> Result<Vec<Option<Value>>> {
    read_csv_with(&build_classifier(), content, &ReadOptions::default(), |reader, files| reader.read_expected(files))
        .map(|(values, _)| values)
}

fn describe_values(values: Vec<Option<Value>>) -> Vec<String> {
    let describe = |value: Value| {
        let tensor = value.tensor().unwrap();
        Vec::from_iter((0..tensor.len()).map(|index| tensor.format_element(index))).join(" ")
    };
    values.into_iter().map(|value| value.map(describe).unwrap_or_default()).collect()
}

#[test]
fn expected_columns_bind_by_output_class_or_position() {
    for (content, expected) in [
        ("scores[1],label,scores[0]\n0.75,no,0.25\n", ["no", "0.25 0.75"]),
        ("scores[no],scores[yes]\n0.75,0.25\n", ["", "0.25 0.75"]),
        ("no,yes,label\n0.75,0.25,no\n", ["no", "0.25 0.75"]),
        ("no,yes\n0.75,0.25\n", ["", "0.25 0.75"]),
        ("0.25,0.75\n", ["", "0.25 0.75"]),
        ("no,0.25,0.75\n", ["no", "0.25 0.75"]),
        ("prediction\nno\nyes\n", ["no yes", ""]),
        ("no\nyes\n", ["no yes", ""]),
        ("probability\n0.75\n", ["", "0.25 0.75"]),
        ("label,probability\nno,0.75\n", ["no", "0.25 0.75"]),
    ] {
        assert_eq!(read_expected(content).map(describe_values), Ok(expected.map(String::from).to_vec()), "{content:?}");
    }
}

#[test]
fn expected_column_without_output_is_error() {
    assert_error(read_expected("label,yes,no,weight\nno,0.25,0.75,1\n"), "no output for the expected column 'weight'");
    assert_error(read_expected("label\n"), "no rows");
}

#[test]
fn one_file_holds_features_and_predictions() {
    let read_both = |reader: &mut veronnx_table::Reader<'_>, files: &[_]| {
        Ok((reader.read_inputs(files)?, reader.read_expected(files)?))
    };
    let ((inputs, expected), _) =
        read_csv_with(&build_classifier(), "prediction,size\nno,2\n", &ReadOptions::default(), read_both).unwrap();
    assert_eq!(inputs, [build_matrix(1, &[2f32])]);
    assert_eq!(describe_values(expected), ["no", ""]);
}
