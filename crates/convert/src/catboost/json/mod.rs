//! Reads the format of `save_model(format="json")`.

mod ctr;

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value as Json;
use veronnx_onnx_ir::forest::Child;
use veronnx_onnx_ir::{Error, Result};

use self::ctr::{JsonCtr, JsonCtrTable, read_ctrs};
use super::model::{CatBoostModel, FeatureId, FloatFeature, OneHotFeature, create_estimated_feature_error};
use super::trees::Trees;

const TOP_LEVEL_KEYS: [&str; 6] =
    ["ctr_data", "features_info", "model_info", "oblivious_trees", "scale_and_bias", "trees"];

/// CatBoost writes an empty list or object as `null` in places, so those fields are options.
#[derive(Deserialize)]
struct Document {
    ctr_data: Option<BTreeMap<String, JsonCtrTable>>,
    features_info: FeaturesInfo,
    model_info: Option<BTreeMap<String, Json>>,
    oblivious_trees: Option<Vec<SymmetricTree>>,
    trees: Option<Vec<Node>>,
    scale_and_bias: Option<(f64, Scores)>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct FeaturesInfo {
    float_features: Vec<JsonFeature>,
    categorical_features: Vec<JsonFeature>,
    text_features: Vec<JsonFeature>,
    embedding_features: Vec<JsonFeature>,
    ctrs: Vec<JsonCtr>,
    cat_features_hash: Option<Vec<CategoryText>>,
}

#[derive(Deserialize)]
struct JsonFeature {
    feature_index: i32,
    flat_feature_index: i32,
    #[serde(default)]
    feature_id: String,
    borders: Option<Vec<f32>>,
    #[serde(default)]
    has_nans: bool,
    nan_value_treatment: Option<NanTreatment>,
    /// The hashes of one-hot splits.
    values: Option<Vec<i32>>,
}

#[derive(PartialEq, Deserialize)]
enum NanTreatment {
    #[serde(rename = "AsIs", alias = "AsFalse")]
    Smallest,
    #[serde(rename = "AsTrue")]
    Greatest,
}

#[derive(Deserialize)]
struct CategoryText {
    value: String,
}

#[derive(Deserialize)]
struct SymmetricTree {
    splits: Option<Vec<SplitReference>>,
    leaf_values: Vec<f64>,
}

#[derive(Deserialize)]
struct SplitReference {
    split_index: i32,
}

/// A leaf or a branch of a non-symmetric tree. The parser limits the depth.
#[derive(Deserialize)]
struct Node {
    value: Option<Scores>,
    split: Option<SplitReference>,
    left: Option<Box<Node>>,
    right: Option<Box<Node>>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a number or a list of numbers")]
enum Scores {
    Scalar(f64),
    Vector(Vec<f64>),
}

impl Scores {
    fn as_slice(&self) -> &[f64] {
        match self {
            Self::Scalar(value) => std::slice::from_ref(value),
            Self::Vector(values) => values,
        }
    }
}

/// Returns whether `content` starts like a JSON object with one of the format's keys.
pub(super) fn has_signature(content: &[u8]) -> bool {
    let members = content.trim_ascii_start().strip_prefix(b"{").unwrap_or_default();
    let first_key = members.trim_ascii_start().strip_prefix(b"\"").unwrap_or_default();
    TOP_LEVEL_KEYS.iter().any(|key| first_key.starts_with(key.as_bytes()))
}

pub(super) fn read_model(content: &[u8]) -> Result<CatBoostModel> {
    let document: Document = serde_json::from_slice(content).map_err(Error::invalid)?;
    let info = document.features_info;
    for (features, parameter) in
        [(&info.text_features, "text_features"), (&info.embedding_features, "embedding_features")]
    {
        if let Some(feature) = features.first() {
            return Err(create_estimated_feature_error(parameter, &feature.to_id()));
        }
    }

    let metadata = document.model_info.unwrap_or_default();
    let parameters = metadata.get("params").unwrap_or(&Json::Null);
    let (ctr_features, ctr_tables) = read_ctrs(&info.ctrs, &document.ctr_data.unwrap_or_default(), parameters)?;
    let (scale, biases) = document.scale_and_bias.unwrap_or((1.0, Scores::Vector(Vec::new())));
    Ok(CatBoostModel {
        float_features: info.float_features.iter().map(JsonFeature::to_float_feature).collect(),
        categorical_features: info.categorical_features.iter().map(JsonFeature::to_id).collect(),
        one_hot_features: info.categorical_features.iter().filter_map(JsonFeature::to_one_hot_feature).collect(),
        ctr_features,
        ctr_tables,
        trees: read_trees(document.oblivious_trees, document.trees)?,
        scale,
        biases: biases.as_slice().to_vec(),
        metadata: metadata.into_iter().map(|(key, value)| (key, format_metadata_value(value))).collect(),
        category_texts: info.cat_features_hash.into_iter().flatten().map(|category| category.value).collect(),
    })
}

/// Calls `read_item` on each of `items`, and adds the item's location to an error.
fn map_list<T, U>(list_name: &str, items: &[T], mut read_item: impl FnMut(&T) -> Result<U>) -> Result<Vec<U>> {
    let read_located_item =
        |(index, item)| read_item(item).map_err(|error| error.with_context(format_args!("{list_name}[{index}]")));
    items.iter().enumerate().map(read_located_item).collect()
}

fn format_metadata_value(value: Json) -> String {
    if let Json::String(text) = value { text } else { value.to_string() }
}

impl JsonFeature {
    fn to_id(&self) -> FeatureId {
        FeatureId { index: self.feature_index, column_index: self.flat_feature_index, name: self.feature_id.clone() }
    }

    fn to_float_feature(&self) -> FloatFeature {
        FloatFeature {
            id: self.to_id(),
            borders: self.borders.clone().unwrap_or_default(),
            is_nan_greater: self.has_nans && self.nan_value_treatment == Some(NanTreatment::Greatest),
        }
    }

    fn to_one_hot_feature(&self) -> Option<OneHotFeature> {
        Some(OneHotFeature { feature_index: self.feature_index, hashes: self.values.clone()? })
    }
}

fn read_trees(symmetric_trees: Option<Vec<SymmetricTree>>, roots: Option<Vec<Node>>) -> Result<Trees> {
    let mut trees = Trees::default();
    match (symmetric_trees, roots) {
        (Some(symmetric_trees), None) => map_list("oblivious_trees", &symmetric_trees, |tree| {
            let split_indices: Vec<_> = tree.splits.iter().flatten().map(|split| split.split_index).collect();
            trees.add_symmetric_tree(&split_indices, &tree.leaf_values)
        })?,
        (None, Some(roots)) => map_list("trees", &roots, |root| {
            let root = add_subtree(&mut trees, root)?;
            trees.add_root(root);
            Ok(())
        })?,
        _ => return Err(Error::invalid("the model must have either oblivious_trees or trees")),
    };
    Ok(trees)
}

fn add_subtree(trees: &mut Trees, node: &Node) -> Result<Child> {
    match node {
        Node { value: Some(values), .. } => trees.add_leaf(values.as_slice()),
        Node { split: Some(split), left: Some(left), right: Some(right), .. } => {
            let left = add_subtree(trees, left)?;
            let right = add_subtree(trees, right)?;
            Ok(trees.add_branch(split.split_index, left, right))
        }
        _ => Err(Error::invalid("a node must have either a value, or split, left and right")),
    }
}
