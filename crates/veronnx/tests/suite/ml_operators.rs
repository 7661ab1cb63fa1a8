//! The `ai.onnx.ml` operators and versions that no recorded model uses, with outputs from their specifications.

use veronnx::ir::builder::make_node;
use veronnx::ir::proto::NodeProto;
use veronnx::ir::{Map, Sequence};
use veronnx::{Tensor, Value};

use crate::support::{build_node_model, build_string_tensor, build_tensor, run_on_cpu};

fn build_ml_node(op_type: &str) -> NodeProto {
    make_node(&format!("ai.onnx.ml.{op_type}"), &["x"], &["y"])
}

#[track_caller]
fn run_node(version: i64, node: NodeProto, input: Value) -> Value {
    let inputs = [input];
    run_on_cpu(&build_node_model(node, &inputs, &[("ai.onnx.ml", version)]), &inputs).unwrap().remove(0)
}

fn build_map(keys: Value, values: Value) -> Value {
    Map::new(keys.tensor().unwrap().clone(), values.tensor().unwrap().clone()).unwrap().into()
}

#[test]
fn binarizer_keeps_type_and_excludes_threshold() {
    let binarizer = build_ml_node("Binarizer").with_attribute("threshold", 1f32);
    assert_eq!(run_node(1, binarizer, build_tensor(&[3], &[0i64, 1, 2])), build_tensor(&[3], &[0i64, 0, 1]));
}

#[test]
fn cast_map_orders_by_key_and_pads_sparse_map() {
    let input = || build_map(build_tensor(&[2], &[3i64, 1]), build_tensor(&[2], &[30.5f32, 10.0]));
    assert_eq!(run_node(1, build_ml_node("CastMap"), input()), build_tensor(&[1, 2], &[10f32, 30.5]));
    let sparse = build_ml_node("CastMap")
        .with_attribute("map_form", "SPARSE")
        .with_attribute("max_map", 5)
        .with_attribute("cast_to", "TO_INT64");
    assert_eq!(run_node(1, sparse, input()), build_tensor(&[1, 5], &[0i64, 10, 0, 30, 0]));
}

#[test]
fn category_mapper_and_label_encoder_1_map_both_directions() {
    let mapper = build_ml_node("CategoryMapper")
        .with_attribute("cats_strings", vec!["a", "b"])
        .with_attribute("cats_int64s", vec![0, 1]);
    for node in [mapper, build_ml_node("LabelEncoder").with_attribute("classes_strings", vec!["a", "b"])] {
        assert_eq!(run_node(1, node.clone(), build_string_tensor(&[2], &["b", "z"])), build_tensor(&[2], &[1i64, -1]));
        assert_eq!(run_node(1, node, build_tensor(&[2], &[0i64, 7])), build_string_tensor(&[2], &["a", "_Unused"]));
    }
}

#[test]
fn label_encoder_4_accepts_tensors() {
    let encoder = build_ml_node("LabelEncoder")
        .with_attribute("keys_tensor", Tensor::vector(vec![0.5f64, 2.0]))
        .with_attribute("values_tensor", Tensor::vector(vec![5i16, 20]))
        .with_attribute("default_tensor", Tensor::vector(vec![42i16]));
    assert_eq!(run_node(4, encoder, build_tensor(&[3], &[2.0f64, 1.0, 0.5])), build_tensor(&[3], &[20i16, 42, 5]));
}

#[test]
fn dict_vectorizer_follows_vocabulary_order() {
    let vectorizer = build_ml_node("DictVectorizer").with_attribute("string_vocabulary", vec!["a", "c", "b", "z"]);
    let input = build_map(build_string_tensor(&[2], &["c", "a"]), build_tensor(&[2], &[8f32, 4.0]));
    assert_eq!(run_node(1, vectorizer, input), build_tensor(&[1, 4], &[4f32, 8.0, 0.0, 0.0]));
}

#[test]
fn feature_vectorizer_truncates_and_pads() {
    let vectorizer =
        make_node("ai.onnx.ml.FeatureVectorizer", &["a", "b"], &["y"]).with_attribute("inputdimensions", vec![1, 2]);
    let inputs = [build_tensor(&[2, 2], &[1i64, 2, 3, 4]), build_tensor(&[2, 1], &[5i64, 6])];
    let outputs = run_on_cpu(&build_node_model(vectorizer, &inputs, &[("ai.onnx.ml", 1)]), &inputs).unwrap();
    assert_eq!(outputs, [build_tensor(&[2, 3], &[1f32, 5.0, 0.0, 3.0, 6.0, 0.0])]);
}

#[test]
fn imputer_replaces_integers_by_column() {
    let imputer = build_ml_node("Imputer")
        .with_attribute("imputed_value_int64s", vec![7, 8])
        .with_attribute("replaced_value_int64", -1);
    assert_eq!(
        run_node(1, imputer, build_tensor(&[2, 2], &[-1i64, 0, 1, -1])),
        build_tensor(&[2, 2], &[7i64, 0, 1, 8])
    );
}

#[test]
fn one_class_svm_returns_signs() {
    let svm = build_ml_node("SVMRegressor")
        .with_attribute("one_class", 1)
        .with_attribute("n_supports", 1)
        .with_attribute("support_vectors", vec![1f32, 1.0])
        .with_attribute("coefficients", vec![2f32])
        .with_attribute("rho", vec![-3f32]);
    assert_eq!(run_node(1, svm, build_tensor(&[2, 2], &[1f32, 1.0, 0.0, 1.0])), build_tensor(&[2, 1], &[1f32, -1.0]));
}

#[test]
fn linear_regressor_applies_post_transforms() {
    let scores = |transform: &str| {
        let regressor = build_ml_node("LinearRegressor")
            .with_attribute("targets", 3)
            .with_attribute("coefficients", vec![0.5f32, 0.0, 0.5]);
        run_node(1, regressor.with_attribute("post_transform", transform), build_tensor(&[1, 1], &[1i32]))
    };
    assert_eq!(scores("SOFTMAX_ZERO"), build_tensor(&[1, 3], &[0.5f32, 0.0, 0.5]));
    assert_eq!(scores("PROBIT").tensor().unwrap().values::<f32>().unwrap(), [0.0, f32::NEG_INFINITY, 0.0]);
}

#[test]
fn zip_map_returns_one_map_per_row() {
    let row = |values: &[f32]| build_map(build_tensor(&[2], &[7i64, 3]), build_tensor(&[2], values));
    let maps = run_node(
        1,
        build_ml_node("ZipMap").with_attribute("classlabels_int64s", vec![7, 3]),
        build_tensor(&[2, 2], &[1f32, 2.0, 3.0, 4.0]),
    );
    assert_eq!(maps, Sequence::new(vec![row(&[1.0, 2.0]), row(&[3.0, 4.0])]).into());
}
