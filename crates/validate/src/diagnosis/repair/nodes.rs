//! Repairs that replace, remove or insert nodes inside the graph.

use veronnx_onnx_ir::builder::make_node;
use veronnx_onnx_ir::ops::ml::Scaler;
use veronnx_onnx_ir::{ElementType, Tensor};

use super::Repair;
use super::editor::GraphEditor;

/// An integer that is assumed to be a category of no encoder.
pub(crate) const UNKNOWN_CATEGORY: f64 = -2_000_000_000.0;

/// From this opset on, ReduceMax accepts its axes as an input instead of an attribute.
const REDUCE_AXES_INPUT_OPSET: i64 = 18;

pub(crate) fn remove_last_node(op_type: &'static str) -> Repair {
    Repair::new(format!("remove the last {op_type}"), move |editor| {
        let output_name = editor.nodes_mut().iter().rfind(|node| node.op_type() == op_type)?.output.first()?.clone();
        let emit_identity = |editor: &mut GraphEditor, input: &str| Some(editor.emit("Identity", &[input]));
        editor.replace_node(&output_name, emit_identity)
    })
}

/// Swaps the two columns of each of `score_names`. `classifier_description` names the nodes that produce them.
pub(crate) fn swap_score_columns(score_names: Vec<String>, classifier_description: &str) -> Repair {
    Repair::new(format!("swap the score columns of {classifier_description} with a Gather"), move |editor| {
        let emit_swap = |editor: &mut GraphEditor, scores: &str| Some(editor.emit_gather(scores, &[1, 0]));
        score_names.iter().try_for_each(|name| editor.transform_value(name, emit_swap))
    })
}

/// Replaces the Normalizer that produces `output_name` with a division by the largest magnitude in each row.
pub(crate) fn replace_max_normalizer(output_name: &str) -> Repair {
    let output_name = output_name.to_owned();
    Repair::new("export the Normalizer as Abs, ReduceMax and Div", move |editor| {
        editor.replace_node(&output_name, emit_max_abs_normalization)
    })
}

fn emit_max_abs_normalization(editor: &mut GraphEditor, input: &str) -> Option<String> {
    // Normalizer returns float32 for any input type.
    let input = editor.emit_node(make_node("Cast", &[input], &[]).with_attribute("to", ElementType::F32 as i64));
    let magnitudes = editor.emit("Abs", &[&input]);
    let maximum = if editor.require_opset() >= REDUCE_AXES_INPUT_OPSET {
        let axes = editor.add_constant(&Tensor::vector(vec![1i64]));
        editor.emit("ReduceMax", &[&magnitudes, &axes])
    } else {
        editor.emit_node(make_node("ReduceMax", &[&magnitudes], &[]).with_attribute("axes", vec![1i64]))
    };

    // A row of zeros stays unchanged.
    let min_divisor = editor.add_constant(&Tensor::scalar(f32::MIN_POSITIVE));
    let divisor = editor.emit("Max", &[&maximum, &min_divisor]);
    Some(editor.emit("Div", &[&input, &divisor]))
}

/// Replaces non-integer inputs of some nodes with [`UNKNOWN_CATEGORY`].
///
/// `truncating_nodes` has the output name and the input type of each node.
pub(crate) fn map_fractions_to_unknown(truncating_nodes: Vec<(String, ElementType)>) -> Repair {
    Repair::new("map fractions and NaN to an unknown category first, with a Where", move |editor| {
        for (output_name, element_type) in &truncating_nodes {
            editor.transform_input(output_name, |editor: &mut GraphEditor, input: &str| {
                let floor = editor.emit("Floor", &[input]);
                let is_fraction = editor.emit("Less", &[&floor, input]);
                let is_nan = editor.emit("IsNaN", &[input]);
                let is_unknown = editor.emit("Or", &[&is_fraction, &is_nan]);
                let unknown_category = editor.add_numbers(&[UNKNOWN_CATEGORY], *element_type)?;
                Some(editor.emit("Where", &[&is_unknown, &unknown_category, input]))
            })?;
        }
        Some(())
    })
}

/// Replaces `scaler`, which produces `output_name`, with Sub and Div on constants of `element_type`.
pub(crate) fn replace_scaler(output_name: &str, scaler: &Scaler, element_type: ElementType) -> Repair {
    let output_name = output_name.to_owned();
    let offsets: Vec<_> = scaler.offset.iter().map(|&offset| f64::from(offset)).collect();
    let divisors: Vec<_> = scaler.scale.iter().map(|&scale| 1.0 / f64::from(scale)).collect();
    Repair::new("export Scaler as Sub and Div, since Scaler multiplies by a rounded reciprocal", move |editor| {
        editor.replace_node(&output_name, |editor: &mut GraphEditor, input: &str| {
            let offsets = editor.add_numbers(&offsets, element_type)?;
            let divisors = editor.add_numbers(&divisors, element_type)?;
            let centered = editor.emit("Sub", &[input, &offsets]);
            Some(editor.emit("Div", &[&centered, &divisors]))
        })
    })
}
