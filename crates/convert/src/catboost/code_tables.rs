//! Precomputes each categorical feature of the trees, as a table from the keys of its projection to small integers.
//!
//! The code of a CTR is its bin minus the bin of an unseen key, and the code of a one-hot feature is the index of its
//! category plus 1. An unseen key therefore has the code 0 in every feature, and all projections can share one lookup.

use std::collections::BTreeMap;

use veronnx_onnx_ir::forest::SplitCondition;
use veronnx_onnx_ir::{Error, Result};

use super::ctr::{CtrFeature, CtrTable};
use super::model::{CatBoostModel, OneHotFeature};
use super::projection::Projection;
use super::trees::Split;

/// Limits the number of codes, which is the product of two numbers in the file.
const MAX_CODES_PER_FILE_BYTE: usize = 8;

/// The codes of all features that have the same projection.
pub(super) struct CodeTable {
    pub projection: Projection,
    /// Every key that the model stores for the projection, in ascending order.
    pub keys: Vec<i64>,
    /// For each feature, the code of each key.
    columns: Vec<Vec<i32>>,
}

impl CodeTable {
    /// Returns the number of codes per key. It is padded to a power of two, so that few widths occur.
    pub fn width(&self) -> usize {
        self.columns.len().next_power_of_two()
    }

    /// Returns the [`Self::width`] codes of the key at `key_index`.
    pub fn get_row(&self, key_index: usize) -> Vec<i32> {
        let mut row: Vec<_> = self.columns.iter().map(|column| column[key_index]).collect();
        row.resize(self.width(), 0);
        row
    }
}

enum Feature<'a> {
    OneHot(&'a OneHotFeature),
    Ctr(&'a CtrFeature, &'a CtrTable),
}

/// The features of one projection, each with its index in the order of the model's splits.
#[derive(Default)]
struct FeatureGroup<'a> {
    features: Vec<(usize, Feature<'a>)>,
    keys: Vec<i64>,
}

/// Returns the tables, sorted by width and then by number of terms, and the splits of the categorical features in
/// CatBoost's order. The splits read the concatenated rows of the tables, which start at `first_column`.
pub(super) fn build_code_tables(
    model: &CatBoostModel,
    first_column: usize,
    file_size: usize,
) -> Result<(Vec<CodeTable>, Vec<Split>)> {
    let mut groups = Vec::from_iter(group_features(model)?);
    groups.sort_by_key(|(projection, group)| (group.features.len().next_power_of_two(), projection.terms().len()));
    let code_counts = groups.iter().map(|(_, group)| group.features.len().saturating_mul(group.keys.len()));
    let code_count = code_counts.fold(0, usize::saturating_add);
    if code_count / MAX_CODES_PER_FILE_BYTE > file_size {
        let message = format_args!("the CTRs have {code_count} values, over {MAX_CODES_PER_FILE_BYTE} per file byte");
        return Err(Error::unsupported(message));
    }

    let mut tables = Vec::new();
    let mut splits_by_feature = BTreeMap::new();
    let mut table_start = first_column;
    for (projection, FeatureGroup { features, keys }) in groups {
        let mut columns = Vec::new();
        for (feature_order, feature) in features {
            splits_by_feature.insert(feature_order, feature.list_splits(table_start + columns.len()));
            columns.push(feature.compute_codes(&keys));
        }
        let table = CodeTable { projection, keys, columns };
        table_start += table.width();
        tables.push(table);
    }
    Ok((tables, splits_by_feature.into_values().flatten().collect()))
}

fn group_features(model: &CatBoostModel) -> Result<BTreeMap<Projection, FeatureGroup<'_>>> {
    let mut groups = BTreeMap::<_, FeatureGroup<'_>>::new();
    for (index, feature) in model.one_hot_features.iter().enumerate() {
        let group = groups.entry(Projection::from_feature(feature.feature_index)).or_default();
        group.features.push((index, Feature::OneHot(feature)));
        group.keys.extend(iterate_one_hot_keys(feature));
    }

    let mut features_by_table = BTreeMap::<_, Vec<_>>::new();
    for (index, feature) in model.ctr_features.iter().enumerate() {
        let table = &model.ctr_tables[feature.table_index];
        feature.validate(table).map_err(|error| error.with_context(format_args!("CTR {index}")))?;
        let feature_order = model.one_hot_features.len() + index;
        features_by_table.entry(feature.table_index).or_default().push((feature_order, Feature::Ctr(feature, table)));
    }
    for (table_index, features) in features_by_table {
        let table = &model.ctr_tables[table_index];
        let group = groups.entry(table.projection.clone()).or_default();
        group.features.extend(features);
        group.keys.extend(table.iterate_keys());
    }

    for group in groups.values_mut() {
        group.keys.sort();
        group.keys.dedup();
    }
    Ok(groups)
}

fn iterate_one_hot_keys(feature: &OneHotFeature) -> impl Iterator<Item = i64> {
    let coefficient = Projection::from_feature(feature.feature_index).terms()[0].coefficient;
    feature.hashes.iter().map(move |&hash| coefficient.wrapping_mul(hash.into()))
}

impl Feature<'_> {
    fn compute_codes(&self, keys: &[i64]) -> Vec<i32> {
        match *self {
            Self::OneHot(feature) => {
                let codes: BTreeMap<_, _> = iterate_one_hot_keys(feature).zip(1..).collect();
                keys.iter().map(|key| codes.get(key).copied().unwrap_or(0)).collect()
            }
            Self::Ctr(feature, table) => {
                let unseen_bin = feature.compute_bin(table, None) as i32;
                keys.iter().map(|&key| feature.compute_bin(table, Some(key)) as i32 - unseen_bin).collect()
            }
        }
    }

    /// Returns the split of each category or border, for codes in the column at `column_index`.
    fn list_splits(&self, column_index: usize) -> Vec<Split> {
        let create_split = |condition| Split { column_index, condition, nan_is_true: false };
        match *self {
            Self::OneHot(feature) => {
                (1..=feature.hashes.len()).map(|code| create_split(SplitCondition::Equal(code as f64))).collect()
            }
            Self::Ctr(feature, table) => {
                let unseen_bin = feature.compute_bin(table, None) as f64;
                let thresholds = (0..feature.borders.len()).map(|border_index| border_index as f64 - unseen_bin);
                thresholds.map(|threshold| create_split(SplitCondition::Greater(threshold))).collect()
            }
        }
    }
}
