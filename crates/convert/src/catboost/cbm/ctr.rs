//! Reads the CTR features and tables of the binary format.

use std::collections::BTreeMap;

use veronnx_onnx_ir::{Error, Result, expect_index};

use super::flatbuffer::{Field, Table};
use crate::catboost::ctr::{CtrFeature, CtrTable, CtrType, StoredCtrTable};
use crate::catboost::projection::{Element, Projection};

/// The types in the order of their codes.
const CTR_TYPES: [CtrType; 6] = [
    CtrType::Borders,
    CtrType::Buckets,
    CtrType::BinarizedTargetMeanValue,
    CtrType::FloatTargetMeanValue,
    CtrType::Counter,
    CtrType::FeatureFreq,
];

/// The fields by which a CTR feature refers to its table.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct TableId {
    projection: Projection,
    ctr_type: CtrType,
    /// Distinguishes the targets, and the ways to divide a target into classes.
    classifier_index: i32,
}

pub(super) type IdentifiedTable = (TableId, CtrTable);

pub(super) fn read_ctr_feature(feature: Table<'_>, table_indices: &BTreeMap<TableId, usize>) -> Result<CtrFeature> {
    let borders = feature.read_vector(Field(1, "Borders"), f32::from_le_bytes)?;
    feature.read_table(Field(0, "Ctr"), |ctr| {
        let table_id = ctr.read_table(Field(0, "Base"), read_table_id)?;
        Ok(CtrFeature {
            table_index: *table_indices.get(&table_id).ok_or_else(|| Error::invalid("the CTR has no table"))?,
            class_index: ctr.read_scalar(Field(1, "TargetBorderIdx"), i32::from_le_bytes, 0)?,
            prior_numerator: ctr.read_scalar(Field(2, "PriorNum"), f32::from_le_bytes, 0.0)?,
            prior_denominator: ctr.read_scalar(Field(3, "PriorDenom"), f32::from_le_bytes, 1.0)?,
            shift: ctr.read_scalar(Field(4, "Shift"), f32::from_le_bytes, 0.0)?,
            scale: ctr.read_scalar(Field(5, "Scale"), f32::from_le_bytes, 1.0)?,
            borders,
        })
    })
}

pub(super) fn read_ctr_table(table: Table<'_>) -> Result<IdentifiedTable> {
    let id = table.read_table(Field(0, "ModelCtrBase"), read_table_id)?;
    let stored = StoredCtrTable {
        buckets: table.read_bytes(Field(1, "IndexHashRaw"))?.as_chunks().0.iter().map(decode_bucket).collect(),
        statistics: decode_statistics(table.read_bytes(Field(2, "CTRBlob"))?, id.ctr_type),
        counter_denominator: table.read_scalar(Field(3, "CounterDenominator"), i32::from_le_bytes, 0)?,
        class_count: table.read_scalar(Field(4, "TargetClassesCount"), u32::from_le_bytes, 0)? as usize,
    };
    let ctr_table = CtrTable::new(id.projection.clone(), id.ctr_type, stored)?;
    Ok((id, ctr_table))
}

fn read_table_id(base: Table<'_>) -> Result<TableId> {
    let type_code = base.read_scalar(Field(1, "CtrType"), u8::from_le_bytes, 0)?;
    Ok(TableId {
        projection: base.read_table(Field(0, "FeatureCombination"), read_projection)?,
        ctr_type: CTR_TYPES[expect_index("CtrType", type_code.into(), CTR_TYPES.len())?],
        classifier_index: base.read_scalar(Field(2, "TargetBorderClassifierIdx"), i32::from_le_bytes, 0)?,
    })
}

fn read_projection(combination: Table<'_>) -> Result<Projection> {
    let categories = combination
        .read_vector(Field(0, "CatFeatures"), |bytes| Element::Category { feature_index: i32::from_le_bytes(bytes) })?;
    let float_splits = combination.read_vector(Field(1, "FloatSplits"), |bytes| {
        let [feature_index, border_bits] = decode_integer_pair(bytes);
        Element::FloatSplit { feature_index, border_bits: border_bits.cast_unsigned() }
    })?;
    let one_hot_splits = combination.read_vector(Field(2, "OneHotSplits"), |bytes| {
        let [feature_index, hash] = decode_integer_pair(bytes);
        Element::OneHotSplit { feature_index, hash }
    })?;
    Projection::new(&[categories, float_splits, one_hot_splits].concat())
}

fn decode_integer_pair(bytes: [u8; 8]) -> [i32; 2] {
    let pair = i64::from_le_bytes(bytes);
    [pair as i32, (pair >> 32) as i32]
}

/// Decodes a 64-bit key and a 32-bit row index.
fn decode_bucket(bytes: &[u8; 12]) -> (u64, usize) {
    let key = u64::from_le_bytes(bytes.as_chunks().0[0]);
    let row_index = u32::from_le_bytes(bytes.as_chunks().0[2]);
    (key, row_index as usize)
}

/// Decodes int32 counts. The table of a mean alternates between a float32 sum and a count.
fn decode_statistics(bytes: &[u8], ctr_type: CtrType) -> Vec<f64> {
    let has_sums = matches!(ctr_type, CtrType::BinarizedTargetMeanValue | CtrType::FloatTargetMeanValue);
    let decode_word = |(index, &word): (usize, &[u8; 4])| {
        let is_sum = has_sums && index.is_multiple_of(2);
        if is_sum { f32::from_le_bytes(word).into() } else { i32::from_le_bytes(word).into() }
    };
    bytes.as_chunks().0.iter().enumerate().map(decode_word).collect()
}
