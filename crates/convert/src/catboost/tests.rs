use serde_json::{Value as Json, json};
use veronnx_onnx_ir::ops::CatBoostHash;
use veronnx_onnx_ir::schema::VERONNX_DOMAIN;
use veronnx_onnx_ir::{Model, Result};

use crate::{Options, convert};

const TABLE_ID: &str = r#"{"type":"Counter","identifier":[
    {"combination_element":"cat_feature_value","cat_feature_index":0},
    {"combination_element":"cat_feature_value","cat_feature_index":1},
    {"combination_element":"float_feature","float_feature_index":0,"border":0.5}]}"#;

/// Computes the key of a row by CatBoost's recurrence.
fn format_key(categories: [&str; 2], is_above_border: bool) -> String {
    let multiplier = 0x4906_ba49_4954_cb65_u64;
    let values = categories.map(CatBoostHash::hash_text).into_iter().chain([is_above_border.into()]);
    let append_value = |key: u64, value: i64| key.wrapping_add(multiplier.wrapping_mul(value.cast_unsigned()));
    values.fold(0, |key, value| multiplier.wrapping_mul(append_value(key, value))).to_string()
}

fn create_document() -> Json {
    let hash_map = json!([format_key(["red", "small"], false), 1, format_key(["blue", "large"], true), 9]);
    json!({
        "ctr_data": { TABLE_ID: { "hash_map": hash_map, "hash_stride": 2, "counter_denominator": 9 } },
        "features_info": {
            "float_features": [{ "feature_index": 0, "flat_feature_index": 0, "borders": [0.5] }],
            "categorical_features": [
                { "feature_index": 0, "flat_feature_index": 1 },
                { "feature_index": 1, "flat_feature_index": 2 },
            ],
            "ctrs": [{
                "identifier": TABLE_ID, "target_border_idx": 0, "prior_numerator": 0, "prior_denomerator": 1,
                "shift": 0, "scale": 15, "borders": [1, 7],
            }],
        },
        "oblivious_trees": [{ "splits": [{ "split_index": 0 }, { "split_index": 2 }], "leaf_values": [1, 2, 3, 4] }],
        "scale_and_bias": [1, [0]],
    })
}

fn convert_document(document: &Json, known_strings: &[&str]) -> Result<Model> {
    let known_strings = known_strings.iter().map(ToString::to_string).collect();
    convert(document.to_string().as_bytes(), &Options { known_strings, ..Options::default() })
}

#[test]
fn combination_needs_own_operator_unless_every_category_is_known() {
    let cases: [(&[&str], bool); 3] =
        [(&[], true), (&["red", "blue", "small"], true), (&["red", "green", "blue", "small", "large"], false)];
    for (known_strings, expected) in cases {
        let proto = convert_document(&create_document(), known_strings).unwrap().into_proto();
        let imports_own_domain = proto.opset_import.iter().any(|opset| opset.domain() == VERONNX_DOMAIN);
        assert_eq!(imports_own_domain, expected, "{known_strings:?}");
    }
}

#[test]
fn inconsistent_json_is_rejected_with_location() {
    let deep_splits = Json::from(vec![json!({ "split_index": 0 }); 70]);
    let stride_pointer = format!("/ctr_data/{TABLE_ID}/hash_stride");
    let cases = [
        ("/oblivious_trees/0/splits", deep_splits, "oblivious_trees[0]: number of leaf values"),
        ("/oblivious_trees/0/splits/1/split_index", json!(3), "split index"),
        ("/features_info/ctrs/0/identifier", json!("other"), "ctrs[0]: the identifier"),
        ("/features_info/ctrs/0/borders", json!([7, 1]), "CTR 0: the borders"),
        ("/features_info/categorical_features/1/feature_index", json!(5), "categorical feature 1 does not exist"),
        ("/features_info/categorical_features/1/flat_feature_index", json!(1), "two features have the flat index 1"),
        ("/features_info/float_features/0/flat_feature_index", json!(i32::MAX), "flat index of a feature"),
        ("/scale_and_bias/1", json!([1, 2]), "number of biases"),
        (&stride_pointer, json!(3), "hash_stride"),
    ];
    for (pointer, value, expected) in cases {
        let mut document = create_document();
        *document.pointer_mut(pointer).unwrap() = value;
        let message = convert_document(&document, &[]).unwrap_err().to_string();
        assert!(message.contains(expected), "{pointer}: {message}");
    }
}
