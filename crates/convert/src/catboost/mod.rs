//! Reads the models of CatBoost.
//!
//! [`cbm`] and [`json`] read a file into a [`model`]. A split on categories depends only on the key of a
//! [`projection`], so [`code_tables`] evaluates each [`ctr`] for every key in advance. The graph that [`scorer`] writes
//! computes the [`keys`], looks their codes up, and passes them to one forest.

mod cbm;
mod code_tables;
mod columns;
mod ctr;
mod hashes;
mod json;
mod keys;
mod known_categories;
mod model;
mod objective;
mod projection;
mod scorer;
#[cfg(test)]
mod tests;
mod thresholds;
mod trees;

use veronnx_onnx_ir::{Error, Result};

use self::columns::ColumnLayout;
use self::model::{CatBoostModel, OneHotFeature};
use self::objective::{ClassColumns, Objective};
use self::scorer::CatBoostScorer;
use crate::booster::Booster;
use crate::options::{Options, Precision};

pub(crate) fn has_signature(content: &[u8]) -> bool {
    content.starts_with(cbm::SIGNATURE) || json::has_signature(content)
}

pub(crate) fn read_booster(content: &[u8], options: &Options) -> Result<Booster> {
    let mut model =
        if content.starts_with(cbm::SIGNATURE) { cbm::read_model(content)? } else { json::read_model(content)? };
    // Early stopping removes the trees after the best iteration, so the default is all trees.
    if let Some(iteration_count @ 1..) = options.iteration_count {
        model.trees.truncate(iteration_count);
    }
    let dimension = complete_biases(&mut model)?;
    add_placeholder_feature(&mut model);

    let Objective { link, task, class_labels, class_columns } =
        Objective::read(&model.metadata, dimension, options.is_classifier == Some(true))?;
    let layout = ColumnLayout::new(&model, options.embedded)?;
    Ok(Booster {
        column_count: layout.columns.len(),
        columns: layout.columns.clone(),
        default_input_type: Precision::Float32,
        score_count: class_columns.as_ref().map_or(dimension, ClassColumns::class_count),
        scorer: Box::new(CatBoostScorer::new(&model, layout, class_columns, options, content.len())?),
        link,
        task,
        class_labels,
    })
}

/// Ensures that `model` has one bias per score, and returns the number of scores.
fn complete_biases(model: &mut CatBoostModel) -> Result<usize> {
    let dimension = model.trees.dimension().unwrap_or(model.biases.len().max(1));
    // An old JSON file has no bias, or a single zero for any number of scores.
    if matches!(model.biases[..], [] | [0.0]) {
        model.biases.resize(dimension, 0.0);
    }
    if model.biases.len() != dimension {
        return Err(Error::mismatch("number of biases", dimension, model.biases.len()));
    }
    Ok(dimension)
}

/// A forest needs an input column. A constant model of only categorical features gets one without splits.
fn add_placeholder_feature(model: &mut CatBoostModel) {
    if model.float_features.is_empty()
        && model.one_hot_features.is_empty()
        && model.ctr_features.is_empty()
        && let Some(feature) = model.categorical_features.first()
    {
        model.one_hot_features.push(OneHotFeature { feature_index: feature.index, hashes: Vec::new() });
    }
}
