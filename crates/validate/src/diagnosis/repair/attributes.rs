//! Repairs that change attributes.

use std::collections::BTreeMap;

use veronnx_onnx_ir::ElementType;
use veronnx_onnx_ir::ops::ml::Transform;

use super::Repair;
use crate::features::UlpScale;
use crate::text::{format_count, format_significant};

/// The attribute that holds the direction of NaN at each split node.
pub(crate) const MISSING_VALUE_ATTRIBUTE: &str = "nodes_missing_value_tracks_true";

/// The attributes that the raw scores of trees and linear models are proportional to.
const WEIGHT_ATTRIBUTES: [&str; 5] = ["class_weights", "target_weights", "base_values", "coefficients", "intercepts"];

/// Identifies the split nodes that compare one feature with one float32 threshold.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ThresholdKey {
    feature: i64,
    threshold_ordinal: i64,
}

impl ThresholdKey {
    pub fn new(feature: i64, threshold: f64) -> Self {
        Self { feature, threshold_ordinal: UlpScale(ElementType::F32).to_ordinal(threshold) }
    }
}

/// Sets `post_transform` of the producer of `output_name` to the entry `choice_index` of [`Transform::CHOICES`].
pub(crate) fn set_post_transform(output_name: &str, choice_index: usize) -> Repair {
    let output_name = output_name.to_owned();
    let (transform_name, _) = Transform::CHOICES[choice_index];
    Repair::new(format!("set post_transform to {transform_name}"), move |editor| {
        // TreeEnsemble stores an integer, and the other operators a string.
        let is_string = editor.find_producer(&output_name)?.find_attribute("post_transform")?.s.is_some();
        let value = if is_string { transform_name.into() } else { (choice_index as i64).into() };
        editor.set_attribute(&output_name, "post_transform", value)
    })
}

pub(crate) fn remove_last_post_transform() -> Repair {
    Repair::new("set post_transform to NONE", |editor| {
        let node = editor.nodes_mut().iter_mut().rfind(|node| node.find_attribute("post_transform").is_some())?;
        node.attribute.retain(|attribute| attribute.name() != "post_transform");
        Some(())
    })
}

/// Multiplies the raw scores of all trees and linear models by `factor`.
pub(crate) fn scale_weights(factor: f64) -> Repair {
    Repair::new(format!("multiply the weights and the base values by {}", format_significant(factor)), move |editor| {
        let attributes = editor.nodes_mut().iter_mut().flat_map(|node| &mut node.attribute);
        for attribute in attributes.filter(|attribute| WEIGHT_ATTRIBUTES.contains(&attribute.name())) {
            for weight in &mut attribute.floats {
                *weight *= factor as f32;
            }
        }
        Some(())
    })
}

/// Renames the class labels of all classifiers. `renames` maps an actual label to the expected one, both as text.
pub(crate) fn rename_class_labels(renames: BTreeMap<String, String>) -> Repair {
    Repair::new("permute the classifier's list of class labels", move |editor| {
        let classifiers = editor.nodes_mut().iter_mut().filter(|node| node.op_type().ends_with("Classifier"));
        let attributes = classifiers.flat_map(|node| &mut node.attribute);
        for labels in attributes.filter(|attribute| attribute.name().starts_with("classlabels_")) {
            for label in &mut labels.ints {
                if let Some(new_label) = renames.get(&label.to_string()) {
                    *label = new_label.parse().ok()?;
                }
            }
            for label in &mut labels.strings {
                if let Some(new_label) = renames.get(&*String::from_utf8_lossy(label)) {
                    *label = new_label.clone().into();
                }
            }
        }
        Some(())
    })
}

/// Sets the regular expression of the Tokenizers that produce `output_names`.
pub(crate) fn set_token_pattern(output_names: Vec<String>, pattern: &'static str) -> Repair {
    Repair::new(format!("set tokenexp to a Unicode pattern: {pattern} in RE2's syntax"), move |editor| {
        output_names.iter().try_for_each(|output_name| editor.set_attribute(output_name, "tokenexp", pattern.into()))
    })
}

/// Routes NaN to the true child of every split node in the tree ensemble that produces `output_name`.
pub(crate) fn route_missing_values_to_true_child(output_name: &str) -> Repair {
    let output_name = output_name.to_owned();
    Repair::new(format!("set {MISSING_VALUE_ATTRIBUTE} to 1 everywhere"), move |editor| {
        let node_count = editor.find_producer(&output_name)?.find_attribute("nodes_featureids")?.ints.len();
        editor.set_attribute(&output_name, MISSING_VALUE_ATTRIBUTE, vec![1i64; node_count].into())
    })
}

/// Replaces thresholds of the tree ensemble that produces `output_name`, if it stores them as a list of float32.
pub(crate) fn replace_thresholds(output_name: &str, new_thresholds: BTreeMap<ThresholdKey, f32>) -> Repair {
    let output_name = output_name.to_owned();
    let description = format!(
        "move {} to the nearest float32 with which these rows take the expected branch",
        format_count(new_thresholds.len(), "threshold")
    );
    Repair::new(description, move |editor| {
        let node = editor.find_producer(&output_name)?;
        let features = &node.find_attribute("nodes_featureids")?.ints;
        let mut thresholds = node.find_attribute("nodes_values")?.floats.clone();
        for (&feature, threshold) in features.iter().zip(&mut thresholds) {
            if let Some(&new_threshold) = new_thresholds.get(&ThresholdKey::new(feature, f64::from(*threshold))) {
                *threshold = new_threshold;
            }
        }
        editor.set_attribute(&output_name, "nodes_values", thresholds.into())
    })
}
