//! Repairs that append nodes to a graph output.

use veronnx_onnx_ir::builder::{make_node, make_tensor_type};
use veronnx_onnx_ir::{ElementType, Fact, Tensor};

use super::Repair;
use super::editor::GraphEditor;
use crate::text::{format_list, format_significant};

/// A node that is appended to an output. A vector holds one constant, or one per column.
pub(crate) enum AppendedNode {
    /// The operator of this type, which has one input.
    Unary(&'static str),
    Mul(Vec<f64>),
    Add(Vec<f64>),
}

impl AppendedNode {
    fn format_description(&self) -> String {
        let format_numbers =
            |numbers: &[f64]| format_list(numbers.len(), 4, |index| format_significant(numbers[index]));
        match self {
            Self::Unary(op_type) => (*op_type).to_owned(),
            Self::Mul(factors) => format!("a Mul by {}", format_numbers(factors)),
            Self::Add(offsets) => format!("an Add of {}", format_numbers(offsets)),
        }
    }

    /// Emits the node on `input`, and returns the name of its output.
    fn emit(&self, editor: &mut GraphEditor, input: &str, element_type: ElementType) -> Option<String> {
        let (op_type, constants) = match self {
            Self::Unary(op_type @ "LpNormalization") => {
                return Some(editor.emit_node(make_node(op_type, &[input], &[]).with_attribute("p", 1)));
            }
            Self::Unary(op_type) => return Some(editor.emit(op_type, &[input])),
            Self::Mul(factors) => ("Mul", factors),
            Self::Add(offsets) => ("Add", offsets),
        };
        let operand = editor.add_numbers(constants, element_type)?;
        Some(editor.emit(op_type, &[input, &operand]))
    }
}

/// Appends `nodes` to the output `output_name` of `element_type`, before any ZipMap.
pub(crate) fn append_nodes(output_name: &str, element_type: ElementType, nodes: Vec<AppendedNode>) -> Repair {
    let output_name = output_name.to_owned();
    let descriptions: Vec<_> = nodes.iter().map(AppendedNode::format_description).collect();
    Repair::new(format!("append {}", descriptions.join(" and ")), move |editor| {
        let tensor_name = editor.find_output_tensor(&output_name);
        editor.transform_value(&tensor_name, |editor: &mut GraphEditor, input: &str| {
            nodes.iter().try_fold(input.to_owned(), |value_name, node| node.emit(editor, &value_name, element_type))
        })
    })
}

/// Reshapes the output `output_name` of `element_type` to `shape`, with a dynamic number of rows.
pub(crate) fn append_reshape(output_name: &str, element_type: ElementType, shape: &[usize]) -> Repair {
    let output_name = output_name.to_owned();
    let sizes: Vec<_> = shape.iter().enumerate().map(|(axis, &size)| (axis > 0).then_some(size)).collect();
    let fact = make_tensor_type(element_type, &sizes);
    let target_shape = Tensor::vector(sizes.iter().map(|size| size.map_or(-1, |size| size as i64)).collect());
    Repair::new("append a Reshape", move |editor| {
        editor.declare_output(&output_name, &fact);
        editor.transform_value(&output_name, |editor: &mut GraphEditor, input: &str| {
            let target_shape = editor.add_constant(&target_shape);
            Some(editor.emit("Reshape", &[input, &target_shape]))
        })
    })
}

/// Permutes the columns of the output `output_name` into the order of `columns`.
pub(crate) fn reorder_columns(output_name: &str, columns: Vec<usize>) -> Repair {
    append_gather("reorder the columns with a Gather", output_name, columns, None)
}

/// Keeps only `columns` of the output `output_name` of `element_type`.
pub(crate) fn select_columns(output_name: &str, element_type: ElementType, columns: Vec<usize>) -> Repair {
    let fact = make_tensor_type(element_type, &[None, Some(columns.len())]);
    append_gather("drop the extra columns with a Gather", output_name, columns, Some(fact))
}

/// `new_fact` is the type of the output, if its shape changes.
fn append_gather(description: &str, output_name: &str, columns: Vec<usize>, new_fact: Option<Fact>) -> Repair {
    let output_name = output_name.to_owned();
    Repair::new(description, move |editor| {
        let tensor_name = editor.find_output_tensor(&output_name);
        if let Some(fact) = &new_fact {
            editor.declare_output(&tensor_name, fact);
        }
        let emit_gather = |editor: &mut GraphEditor, input: &str| Some(editor.emit_gather(input, &columns));
        editor.transform_value(&tensor_name, emit_gather)
    })
}
