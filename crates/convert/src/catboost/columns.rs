//! Maps the features of a model to the columns of its inputs.

use std::collections::BTreeMap;

use veronnx_onnx_ir::{ElementType, Error, Result, expect_index};

use super::model::{CatBoostModel, FeatureId};
use crate::inputs::{Column, ColumnKind};

/// The maximum number of columns that `drop_unused_features` may have removed from a model.
const MAX_DROPPED_COLUMNS: usize = 1 << 16;

/// A float feature in the matrix of numeric columns.
#[derive(Clone, Copy)]
pub(super) struct FloatColumn {
    pub matrix_index: usize,
    pub is_nan_greater: bool,
}

pub(super) struct ColumnLayout {
    pub columns: Vec<Column>,
    /// The width of the matrix of numeric columns.
    pub number_count: usize,
    float_columns: BTreeMap<i32, FloatColumn>,
    /// The index into `columns` of each categorical feature.
    categorical_columns: BTreeMap<i32, usize>,
}

enum FeatureKind {
    Float { is_nan_greater: bool },
    Categorical,
}

impl ColumnLayout {
    /// A dropped feature keeps its column only if columns bind by position in the training table, which is the case
    /// unless they have names or the model `is_embedded`.
    pub fn new(model: &CatBoostModel, is_embedded: bool) -> Result<Self> {
        let features = sort_features(model)?;
        let keeps_dropped_columns = !is_embedded && features.values().any(|(id, _)| id.name.is_empty());
        let mut layout = Self {
            columns: Vec::new(),
            number_count: 0,
            float_columns: BTreeMap::new(),
            categorical_columns: BTreeMap::new(),
        };
        for (column_index, (id, kind)) in features {
            if keeps_dropped_columns {
                layout.number_count += column_index - layout.columns.len();
                layout.columns.resize_with(column_index, Column::default);
            }
            layout.add_feature(id, kind)?;
        }
        Ok(layout)
    }

    fn add_feature(&mut self, id: &FeatureId, kind: FeatureKind) -> Result<()> {
        let name = Some(id.name.clone()).filter(|name| !name.is_empty());
        let is_duplicate = match kind {
            FeatureKind::Float { is_nan_greater } => {
                let column = FloatColumn { matrix_index: self.number_count, is_nan_greater };
                self.number_count += 1;
                self.columns.push(Column { name, kind: ColumnKind::Number });
                self.float_columns.insert(id.index, column).is_some()
            }
            FeatureKind::Categorical => {
                self.columns.push(Column { name, kind: ColumnKind::Raw(ElementType::String) });
                self.categorical_columns.insert(id.index, self.columns.len() - 1).is_some()
            }
        };
        if is_duplicate {
            return Err(Error::invalid(format_args!("two features of one kind have the index {}", id.index)));
        }
        Ok(())
    }

    pub fn find_float_column(&self, feature_index: i32) -> Result<FloatColumn> {
        let column = self.float_columns.get(&feature_index).copied();
        column.ok_or_else(|| Error::invalid(format_args!("float feature {feature_index} does not exist")))
    }

    pub fn find_categorical_column(&self, feature_index: i32) -> Result<usize> {
        let column_index = self.categorical_columns.get(&feature_index).copied();
        column_index.ok_or_else(|| Error::invalid(format_args!("categorical feature {feature_index} does not exist")))
    }
}

/// Returns the features by their column index in the training table.
fn sort_features(model: &CatBoostModel) -> Result<BTreeMap<usize, (&FeatureId, FeatureKind)>> {
    let float_features = model
        .float_features
        .iter()
        .map(|feature| (&feature.id, FeatureKind::Float { is_nan_greater: feature.is_nan_greater }));
    let categorical_features = model.categorical_features.iter().map(|id| (id, FeatureKind::Categorical));
    let max_column_count = model.float_features.len() + model.categorical_features.len() + MAX_DROPPED_COLUMNS;

    let mut features = BTreeMap::new();
    for (id, kind) in float_features.chain(categorical_features) {
        let column_index = expect_index("flat index of a feature", id.column_index.into(), max_column_count)?;
        if features.insert(column_index, (id, kind)).is_some() {
            return Err(Error::invalid(format_args!("two features have the flat index {column_index}")));
        }
    }
    Ok(features)
}
