use serde_json::{Value as Json, json};
use veronnx_onnx_ir::ops::ml::TreeEnsemble;
use veronnx_onnx_ir::{ErrorKind, Model, Result};

use crate::{Format, Options, convert, detect_format};

const TREE: &str = "/learner/gradient_booster/model/trees/0";

/// Returns a model in the layout of version 1.0, with two iterations of the same stump.
fn create_document() -> Json {
    let create_tree = |id| {
        json!({
            "id": id,
            "tree_param": { "num_nodes": "3", "size_leaf_vector": "0" },
            "left_children": [1, -1, -1],
            "right_children": [2, -1, -1],
            "split_indices": [1, 0, 0],
            "split_conditions": [0.5, -1.0, 2.0],
            "default_left": [true, false, false],
        })
    };
    json!({
        "learner": {
            "attributes": {},
            "gradient_booster": {
                "name": "gbtree",
                "model": {
                    "gbtree_model_param": { "num_trees": "2" },
                    "tree_info": [0, 0],
                    "trees": [create_tree(0), create_tree(1)],
                },
            },
            "learner_model_param": { "base_score": "0.500000", "num_class": "0", "num_feature": "2" },
            "objective": { "name": "reg:linear" },
        },
        "version": [1, 0, 0],
    })
}

fn convert_document(document: &Json) -> Result<Model> {
    convert(document.to_string().as_bytes(), &Options::default())
}

fn list_leaf_weights(model: &Model) -> Vec<f64> {
    let node = model.graph().node.iter().find(|node| node.op_type() == "TreeEnsemble").unwrap();
    let builder = TreeEnsemble::from_proto(node).unwrap().forest.to_builder();
    builder.leaf_weights.iter().map(|weight| weight.weight).collect()
}

#[test]
fn convert_version_1_layout_adds_scalar_base_score_to_first_tree() {
    let model = convert_document(&create_document()).unwrap();
    assert_eq!(list_leaf_weights(&model), [-0.5, 2.5, -1.0, 2.0]);
}

#[test]
fn convert_logitraw_before_version_1_4_reads_base_score_as_probability() {
    let mut document = create_document();
    document["learner"]["objective"]["name"] = json!("binary:logitraw");
    assert_eq!(list_leaf_weights(&convert_document(&document).unwrap()), [-1.0, 2.0, -1.0, 2.0]);
}

#[test]
fn convert_version_1_estimator_applies_its_settings() {
    let mut document = create_document();
    let settings = r#"{"type": "XGBClassifier", "classes_": ["no", "yes"], "missing": -Infinity}"#;
    document["learner"]["attributes"] = json!({ "scikit_learn": settings, "best_iteration": "0" });
    let model = convert_document(&document).unwrap();

    let operators: Vec<_> = model.graph().node.iter().map(|node| node.op_type()).collect();
    assert_eq!(operators, ["Equal", "Where", "TreeEnsemble", "Sub", "Concat", "ArgMax", "Gather"]);
    assert_eq!(list_leaf_weights(&model).len(), 2);
}

#[test]
fn convert_vector_leaves_before_version_3_2_reads_base_weights() {
    let mut document = create_document();
    document["learner"]["learner_model_param"]["num_target"] = json!("2");
    let tree = document.pointer_mut(TREE).unwrap();
    tree["tree_param"]["size_leaf_vector"] = json!("2");
    tree["base_weights"] = json!([0, 0, 1, 2, 3, 4]);
    assert_eq!(list_leaf_weights(&convert_document(&document).unwrap()), [1.5, 3.5, 2.5, 4.5, -1.0, 2.0]);
}

#[test]
fn convert_inconsistent_document_names_location() {
    let cases = [
        (format!("{TREE}/left_children/0"), json!(0), "trees[0]: node 0: left_children: node 0 is the root"),
        (format!("{TREE}/right_children/0"), json!(3), "trees[0]: node 0: right_children: expected"),
        (format!("{TREE}/split_indices/0"), json!(2), "trees[0]: node 0: split_indices: expected"),
        (format!("{TREE}/split_indices/1"), json!(0.5), "trees[0].split_indices: element 1 is not an integer"),
        (format!("{TREE}/tree_param/num_nodes"), json!("4000000000"), "trees[0].left_children: length"),
        (format!("{TREE}/id"), json!(1), "trees[0]: id: expected 0, found 1"),
        ("/learner/gradient_booster/model/tree_info/1".into(), json!(1), "tree_info: element 1: expected"),
        ("/learner/learner_model_param/num_class".into(), json!("4000000000"), "4000000000 classes or targets"),
        ("/learner/learner_model_param/base_score".into(), json!("[1,2]"), "base_score: length: expected 1"),
        ("/learner/objective".into(), json!([]), "$.learner.objective: expected an object with the key 'name'"),
    ];
    for (pointer, value, expected_message) in cases {
        let mut document = create_document();
        *document.pointer_mut(&pointer).unwrap() = value;
        let error = convert_document(&document).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Invalid);
        assert!(error.to_string().contains(expected_message), "{error}");
    }
}

#[test]
fn convert_deeply_nested_document_fails() {
    for start in [&b"{\"learner\":"[..], b"{U\x07learner"] {
        let content = [start, &[b'['; 100_000]].concat();
        let error = convert(&content, &Options::default()).unwrap_err();
        assert!(error.to_string().contains("nested more than 64 levels"), "{error}");
    }
}

#[test]
fn convert_binary_format_is_unsupported() {
    let content = [&[0; 136][..], &10u64.to_le_bytes(), b"reg:linear", &6u64.to_le_bytes(), b"gbtree"].concat();
    let error = convert(&content, &Options::default()).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported);
    assert!(error.to_string().contains("old binary format"), "{error}");
}

#[test]
fn detect_format_accepts_indented_json_and_rejects_onnx() {
    let document = create_document();
    assert_eq!(detect_format(format!("{document:#}").as_bytes()), Some(Format::XgBoost));
    assert_eq!(detect_format(&convert_document(&document).unwrap().to_bytes()), None);
}
