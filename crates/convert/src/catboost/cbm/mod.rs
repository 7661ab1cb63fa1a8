//! Reads CatBoost's binary format: a signature, a FlatBuffer with the trees, then one FlatBuffer per CTR table.
//!
//! The fields are those of the schemas in `catboost/libs/model/flatbuffers`.

mod ctr;
mod flatbuffer;
mod trees;

use veronnx_onnx_ir::{Error, Result};

use self::ctr::{read_ctr_feature, read_ctr_table};
use self::flatbuffer::{Buffer, Field, Table};
use super::model::{CatBoostModel, FeatureId, FloatFeature, OneHotFeature, create_estimated_feature_error};

pub(super) const SIGNATURE: &[u8] = b"CBM1";

/// The only version of the format, in CatBoost's spelling.
const FORMAT_VERSION: &str = "FlabuffersModel_v1";

/// The value of `NanValueTreatment` that replaces NaN with positive infinity.
const NAN_AS_TRUE: u8 = 2;

/// Reads the size-prefixed sections of a file in order.
struct SectionReader<'a> {
    content: &'a [u8],
    offset: usize,
}

impl<'a> SectionReader<'a> {
    fn read_bytes(&mut self, length: usize) -> Result<&'a [u8]> {
        let bytes = self.content.get(self.offset..self.offset.saturating_add(length)).ok_or_else(|| {
            let size = self.content.len();
            Error::invalid(format_args!("the file is truncated: {length} bytes are expected, but its size is {size}"))
                .with_context(format_args!("byte {}", self.offset))
        })?;
        self.offset += length;
        Ok(bytes)
    }

    fn read_size(&mut self) -> Result<usize> {
        Ok(u32::from_le_bytes(self.read_bytes(size_of::<u32>())?.as_chunks().0[0]) as usize)
    }

    fn read_buffer(&mut self) -> Result<Buffer<'a>> {
        let size = self.read_size()?;
        let file_offset = self.offset;
        Ok(Buffer::new(self.read_bytes(size)?, file_offset))
    }
}

/// Reads a file whose `content` starts with [`SIGNATURE`].
pub(super) fn read_model(content: &[u8]) -> Result<CatBoostModel> {
    let mut sections = SectionReader { content, offset: SIGNATURE.len() };
    let buffer = sections.read_buffer()?;
    let core = buffer.read_root()?;
    let version = core.read_string(Field(0, "FormatVersion"))?;
    if version != FORMAT_VERSION {
        return Err(Error::mismatch("FormatVersion", FORMAT_VERSION, version));
    }
    let metadata = core.read_tables(Field(2, "InfoMap"), |entry| {
        Ok((entry.read_string(Field(0, "Key"))?, entry.read_string(Field(1, "Value"))?))
    })?;

    let model = core.read_table(Field(1, "ModelTrees"), Ok)?;
    reject_estimated_features(model)?;
    let (table_ids, ctr_tables): (Vec<_>, Vec<_>) = read_ctr_tables(core, &mut sections)?.into_iter().unzip();
    let table_indices = table_ids.into_iter().zip(0..).collect();
    let dimension = read_dimension(model, content.len())?;
    Ok(CatBoostModel {
        categorical_features: model.read_tables(Field(4, "CatFeatures"), read_feature_id)?,
        float_features: model.read_tables(Field(5, "FloatFeatures"), read_float_feature)?,
        one_hot_features: model.read_tables(Field(6, "OneHotFeatures"), read_one_hot_feature)?,
        ctr_features: model.read_tables(Field(7, "CtrFeatures"), |table| read_ctr_feature(table, &table_indices))?,
        ctr_tables,
        trees: trees::read_trees(model, dimension)?,
        scale: model.read_scalar(Field(14, "Scale"), f64::from_le_bytes, 1.0)?,
        biases: read_biases(model, dimension)?,
        metadata: metadata.into_iter().collect(),
        category_texts: Vec::new(),
    })
}

fn reject_estimated_features(model: Table<'_>) -> Result<()> {
    let fields = [(Field(12, "TextFeatures"), "text_features"), (Field(18, "EmbeddingFeatures"), "embedding_features")];
    for (field, parameter) in fields {
        if let Some(id) = model.read_tables(field, read_feature_id)?.first() {
            return Err(create_estimated_feature_error(parameter, id));
        }
    }
    Ok(())
}

/// Reads the tables that follow the core. Without text and embedding features, they are the only possible part.
fn read_ctr_tables(core: Table<'_>, sections: &mut SectionReader<'_>) -> Result<Vec<ctr::IdentifiedTable>> {
    if core.read_vector(Field(3, "ModelPartIds"), u32::from_le_bytes)?.is_empty() {
        return Ok(Vec::new());
    }
    let table_count = sections.read_size().map_err(|error| error.with_context("number of CTR tables"))?;
    let read_table = |index| {
        let table = sections.read_buffer().and_then(|buffer| read_ctr_table(buffer.read_root()?));
        table.map_err(|error| error.with_context(format_args!("CTR table {index}")))
    };
    (0..table_count).map(read_table).collect()
}

fn read_dimension(model: Table<'_>, file_size: usize) -> Result<usize> {
    let dimension = model.read_scalar(Field(0, "ApproxDimension"), u32::from_le_bytes, 0)? as usize;
    if !(1..=file_size).contains(&dimension) {
        return Err(Error::mismatch("ApproxDimension", "between 1 and the file's size", dimension));
    }
    Ok(dimension)
}

/// Reads the bias of each score. An old file has one value for all.
fn read_biases(model: Table<'_>, dimension: usize) -> Result<Vec<f64>> {
    let biases = model.read_vector(Field(16, "MultiBias"), f64::from_le_bytes)?;
    if biases.is_empty() {
        return Ok(vec![model.read_scalar(Field(15, "Bias"), f64::from_le_bytes, 0.0)?; dimension]);
    }
    Ok(biases)
}

/// Reads the first fields of a categorical, text or embedding feature.
fn read_feature_id(feature: Table<'_>) -> Result<FeatureId> {
    Ok(FeatureId {
        index: feature.read_scalar(Field(0, "Index"), i32::from_le_bytes, -1)?,
        column_index: feature.read_scalar(Field(1, "FlatIndex"), i32::from_le_bytes, -1)?,
        name: feature.read_string(Field(2, "FeatureId"))?,
    })
}

fn read_float_feature(feature: Table<'_>) -> Result<FloatFeature> {
    let has_nans = feature.read_scalar(Field(0, "HasNans"), u8::from_le_bytes, 0)? != 0;
    let nan_treatment = feature.read_scalar(Field(5, "NanValueTreatment"), u8::from_le_bytes, 0)?;
    Ok(FloatFeature {
        id: FeatureId {
            index: feature.read_scalar(Field(1, "Index"), i32::from_le_bytes, -1)?,
            column_index: feature.read_scalar(Field(2, "FlatIndex"), i32::from_le_bytes, -1)?,
            name: feature.read_string(Field(4, "FeatureId"))?,
        },
        borders: feature.read_vector(Field(3, "Borders"), f32::from_le_bytes)?,
        is_nan_greater: has_nans && nan_treatment == NAN_AS_TRUE,
    })
}

fn read_one_hot_feature(feature: Table<'_>) -> Result<OneHotFeature> {
    Ok(OneHotFeature {
        feature_index: feature.read_scalar(Field(0, "Index"), i32::from_le_bytes, -1)?,
        hashes: feature.read_vector(Field(1, "Values"), i32::from_le_bytes)?,
    })
}
