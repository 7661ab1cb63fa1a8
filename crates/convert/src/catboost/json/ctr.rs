//! Reads the CTR features and tables of the JSON format.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde_json::Value as Json;
use veronnx_onnx_ir::{Error, Result};

use super::map_list;
use crate::catboost::ctr::{CtrFeature, CtrTable, CtrType, StoredCtrTable};
use crate::catboost::projection::{Element, Projection};

const MULTI_TARGET_LOSSES: [&str; 5] =
    ["MultiCrossEntropy", "MultiLogloss", "MultiRMSE", "MultiRMSEWithMissingValues", "SurvivalAft"];

#[derive(Deserialize)]
pub(super) struct JsonCtr {
    /// The key of the table in `ctr_data`.
    identifier: String,
    target_border_idx: i32,
    prior_numerator: f32,
    #[serde(rename = "prior_denomerator")]
    prior_denominator: f32,
    shift: f32,
    scale: f32,
    borders: Vec<f32>,
}

/// The JSON text in a key of `ctr_data`.
#[derive(Deserialize)]
struct TableId {
    identifier: Vec<JsonElement>,
    #[serde(rename = "type")]
    ctr_type: CtrType,
}

#[derive(Deserialize)]
#[serde(tag = "combination_element", rename_all = "snake_case")]
enum JsonElement {
    CatFeatureValue { cat_feature_index: i32 },
    FloatFeature { float_feature_index: i32, border: f32 },
    CatFeatureExactValue { cat_feature_index: i32, value: i32 },
}

#[derive(Deserialize)]
pub(super) struct JsonCtrTable {
    /// Each key as a decimal string, followed by its statistics.
    hash_map: Vec<Json>,
    /// The number of elements of `hash_map` per key.
    hash_stride: usize,
    counter_denominator: i32,
}

/// Reads `features_info.ctrs` and `ctr_data`. `parameters` are the model's training parameters, or null.
pub(super) fn read_ctrs(
    ctrs: &[JsonCtr],
    ctr_data: &BTreeMap<String, JsonCtrTable>,
    parameters: &Json,
) -> Result<(Vec<CtrFeature>, Vec<CtrTable>)> {
    let read_located_table = |(identifier, table): (&String, _)| {
        read_ctr_table(identifier, table).map_err(|error| error.with_context(format_args!("ctr_data[{identifier}]")))
    };
    let tables = ctr_data.iter().map(read_located_table).collect::<Result<Vec<_>>>()?;
    let table_indices = ctr_data.keys().map(String::as_str).zip(0..).collect();
    let features = map_list("ctrs", ctrs, |ctr| ctr.to_feature(&table_indices))?;

    if let Some(setting) = find_ambiguous_setting(parameters) {
        let mut used_indices = BTreeSet::new();
        let mut target_features = features.iter().filter(|feature| tables[feature.table_index].depends_on_target());
        if target_features.any(|feature| !used_indices.insert(feature.table_index)) {
            return Err(Error::unsupported(format_args!(
                "with {setting}, a JSON file may lack CTR tables: save the model with format='cbm'"
            )));
        }
    }
    Ok((features, tables))
}

/// Returns the setting, if any, with which several tables can have the same identifier. CatBoost then writes only one,
/// since an identifier includes neither the target nor its division into classes.
fn find_ambiguous_setting(parameters: &Json) -> Option<String> {
    let loss = parameters["loss_function"]["type"].as_str();
    if let Some(loss) = loss.filter(|loss| MULTI_TARGET_LOSSES.contains(loss)) {
        return Some(format!("loss_function='{loss}'"));
    }

    let settings = &parameters["cat_feature_params"];
    let per_feature_lists = settings["per_feature_ctrs"].as_object().into_iter().flat_map(|lists| lists.values());
    for descriptions in [&settings["simple_ctrs"], &settings["combinations_ctrs"]].into_iter().chain(per_feature_lists)
    {
        let mut ctr_types = descriptions.as_array().into_iter().flatten().filter_map(|ctr| ctr["ctr_type"].as_str());
        let mut seen_types = BTreeSet::new();
        if let Some(ctr_type) = ctr_types.find(|&ctr_type| !seen_types.insert(ctr_type)) {
            return Some(format!("several CTR descriptions of the type {ctr_type}"));
        }
    }
    None
}

impl JsonCtr {
    fn to_feature(&self, table_indices: &BTreeMap<&str, usize>) -> Result<CtrFeature> {
        let table_index = table_indices.get(self.identifier.as_str());
        Ok(CtrFeature {
            table_index: *table_index.ok_or_else(|| Error::invalid("the identifier is not a key of ctr_data"))?,
            class_index: self.target_border_idx,
            prior_numerator: self.prior_numerator,
            prior_denominator: self.prior_denominator,
            shift: self.shift,
            scale: self.scale,
            borders: self.borders.clone(),
        })
    }
}

impl JsonElement {
    fn to_element(&self) -> Element {
        match *self {
            Self::CatFeatureValue { cat_feature_index } => Element::Category { feature_index: cat_feature_index },
            Self::FloatFeature { float_feature_index, border } => {
                Element::FloatSplit { feature_index: float_feature_index, border_bits: border.to_bits() }
            }
            Self::CatFeatureExactValue { cat_feature_index, value } => {
                Element::OneHotSplit { feature_index: cat_feature_index, hash: value }
            }
        }
    }
}

fn read_ctr_table(identifier: &str, table: &JsonCtrTable) -> Result<CtrTable> {
    let id: TableId = serde_json::from_str(identifier).map_err(Error::invalid)?;
    let elements: Vec<_> = id.identifier.iter().map(JsonElement::to_element).collect();
    let class_count = table.hash_stride.saturating_sub(1);
    let stride = 1 + id.ctr_type.count_statistics(class_count);
    if table.hash_stride != stride {
        return Err(Error::mismatch("hash_stride", stride, table.hash_stride));
    }

    let mut buckets = Vec::new();
    let mut statistics = Vec::new();
    for (index, value) in table.hash_map.iter().enumerate() {
        let create_error = |expected| Error::mismatch(format_args!("hash_map[{index}]"), expected, value);
        if index.is_multiple_of(stride) {
            let key = value.as_str().and_then(|text| text.parse().ok());
            buckets.push((key.ok_or_else(|| create_error("a 64-bit integer in a string"))?, index / stride));
        } else {
            statistics.push(value.as_f64().ok_or_else(|| create_error("a number"))?);
        }
    }
    let stored = StoredCtrTable { buckets, statistics, class_count, counter_denominator: table.counter_denominator };
    CtrTable::new(Projection::new(&elements)?, id.ctr_type, stored)
}
