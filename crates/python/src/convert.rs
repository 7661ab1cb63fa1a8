//! Converts boosters and trees to ONNX. Models are passed to Python as bytes.

use std::collections::BTreeMap;
use std::path::PathBuf;

use numpy::{PyReadonlyArray1, PyReadonlyArray2};
use pyo3::prelude::*;
use pyo3::types::PyBytes;
use veronnx::convert::{self, Options, Precision};
use veronnx::ir::forest::{Child, Forest, ForestBuilder, LeafWeight, SplitCondition, SplitNode};
use veronnx::ir::{expect_index, files};
use veronnx::{Error, Result};

use crate::errors::BindingResult;
use crate::source::Source;

/// Converts the model file of a booster. `options_json` has the fields of [`Options`].
#[pyfunction]
pub(crate) fn convert_booster<'py>(
    py: Python<'py>,
    source: Source,
    options_json: &str,
) -> BindingResult<Bound<'py, PyBytes>> {
    let options: Options = serde_json::from_str(options_json).map_err(Error::input)?;
    let model_bytes = py.detach(|| {
        let model = match &source {
            Source::Bytes(content) => convert::convert(content, &options),
            Source::Path(path) => {
                convert::convert(&files::read(path)?, &options).map_err(|error| error.with_file(path))
            }
        };
        model.map(|model| model.to_bytes())
    })?;
    Ok(PyBytes::new(py, &model_bytes))
}

/// Returns the name of the Python package that wrote the model file at `path`.
#[pyfunction]
pub(crate) fn detect_booster_library(path: PathBuf) -> BindingResult<String> {
    let format = convert::detect_format(&files::read(&path)?);
    match serde_json::to_value(format) {
        Ok(serde_json::Value::String(library)) => Ok(library),
        _ => Err(Error::invalid("not a model file of XGBoost, LightGBM or CatBoost").with_file(&path).into()),
    }
}

/// Returns a model from `X` to the `scores` of a sum of trees.
///
/// The arrays hold the nodes of all trees. A node is a leaf if its left child is negative. A branch selects its left
/// child if the feature is in its entry of `category_sets`, or without one, if the feature is at most its threshold.
#[pyfunction]
#[pyo3(signature = (
    *, roots, left_children, right_children, features, thresholds, nan_goes_left, category_sets, leaf_values,
    base_values, feature_count, input_type
))]
#[expect(clippy::too_many_arguments, reason = "Python passes them by keyword")]
pub(crate) fn write_tree_ensemble<'py>(
    py: Python<'py>,
    roots: PyReadonlyArray1<'py, i64>,
    left_children: PyReadonlyArray1<'py, i64>,
    right_children: PyReadonlyArray1<'py, i64>,
    features: PyReadonlyArray1<'py, i64>,
    thresholds: PyReadonlyArray1<'py, f64>,
    nan_goes_left: PyReadonlyArray1<'py, bool>,
    mut category_sets: BTreeMap<usize, Vec<f64>>,
    leaf_values: PyReadonlyArray2<'py, f64>,
    base_values: Vec<f64>,
    feature_count: usize,
    input_type: &str,
) -> BindingResult<Bound<'py, PyBytes>> {
    let precision: Precision = serde_json::from_value(input_type.into()).map_err(Error::input)?;
    let left_children = left_children.as_array();
    let right_children = right_children.as_array();
    let features = features.as_array();
    let thresholds = thresholds.as_array();
    let nan_goes_left = nan_goes_left.as_array();
    let leaf_values = leaf_values.as_array();
    let lengths = [right_children.len(), features.len(), thresholds.len(), nan_goes_left.len(), leaf_values.nrows()];
    if let Some(length) = lengths.into_iter().find(|&length| length != left_children.len()) {
        return Err(Error::mismatch("length of a node array", left_children.len(), length).into());
    }

    let nodes = number_nodes(left_children.iter().map(|&child| child < 0));
    let get_node = |subject, index| Result::Ok(nodes[expect_index(subject, index, nodes.len())?]);
    let mut builder = ForestBuilder { target_count: leaf_values.ncols(), base_values, ..ForestBuilder::default() };
    builder.roots = roots.as_array().iter().map(|&root| get_node("roots", root)).collect::<Result<_>>()?;
    for (index, &node) in nodes.iter().enumerate() {
        if let Child::Leaf(leaf) = node {
            let weights = (0..).zip(leaf_values.row(index)).filter(|&(_, &weight)| weight != 0.0);
            builder.leaf_weights.extend(weights.map(|(target, &weight)| LeafWeight { leaf, target, weight }));
            builder.leaf_count += 1;
            continue;
        }
        let condition = match category_sets.remove(&index) {
            Some(members) => {
                builder.sets.push(members);
                SplitCondition::Member(builder.sets.len() as u32 - 1)
            }
            None => SplitCondition::LessOrEqual(thresholds[index]),
        };
        builder.branches.push(SplitNode {
            feature: expect_index("features", features[index], feature_count)? as u32,
            condition,
            nan_is_true: nan_goes_left[index],
            if_true: get_node("left_children", left_children[index])?,
            if_false: get_node("right_children", right_children[index])?,
        });
    }

    let model = convert::convert_forest(&Forest::new(builder)?, feature_count, precision)?;
    Ok(PyBytes::new(py, &model.to_bytes()))
}

/// Numbers the leaves and the branches separately, given for each node whether it is a leaf.
fn number_nodes(leaf_flags: impl Iterator<Item = bool>) -> Vec<Child> {
    let mut leaf_count = 0;
    let number_node = |(index, is_leaf)| {
        let node = if is_leaf { Child::Leaf(leaf_count) } else { Child::Branch(index - leaf_count) };
        leaf_count += u32::from(is_leaf);
        node
    };
    (0..).zip(leaf_flags).map(number_node).collect()
}
