//! The ONNX graph builder that transforms add their nodes to.

use veronnx_onnx_ir::Tensor;
use veronnx_onnx_ir::builder::make_node;
use veronnx_onnx_ir::proto::{AttributeProto, NodeProto};

use super::OPSETS;
use crate::precision::{round_parameters, with_precision};
use crate::{ColumnType, DataType, Error, Precision, Result};

/// A value of a [`Graph`]. It is named only when the graph is finished, so that no name collides with a column's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Variable(pub(super) usize);

#[derive(Debug)]
pub(super) struct Node {
    pub proto: NodeProto,
    pub inputs: Vec<Variable>,
    pub outputs: Vec<Variable>,
}

/// An ONNX graph under construction.
#[derive(Debug)]
pub struct Graph {
    opset: i64,
    /// The name of the step that is adding nodes.
    step: String,
    /// The preferred name of each variable.
    pub(super) name_stems: Vec<String>,
    pub(super) constants: Vec<(Variable, Tensor)>,
    pub(super) nodes: Vec<Node>,
}

impl Graph {
    pub(super) fn new(opset: i64) -> Result<Self> {
        if !OPSETS.contains(&opset) {
            return Err(Error::mismatch("opset", format_args!("{} to {}", OPSETS.start(), OPSETS.end()), opset));
        }
        Ok(Self { opset, step: String::new(), name_stems: Vec::new(), constants: Vec::new(), nodes: Vec::new() })
    }

    /// The version of the standard operators.
    pub fn opset(&self) -> i64 {
        self.opset
    }

    /// The version of the `ai.onnx.ml` operators. It is at most 3, since version 5 deprecates the tree operators that
    /// most runtimes support.
    pub fn ml_opset(&self) -> i64 {
        if self.opset < 16 { 2 } else { 3 }
    }

    /// Adds a constant.
    pub fn add_constant(&mut self, tensor: Tensor) -> Variable {
        let variable = self.create_variable("constant");
        self.constants.push((variable, tensor));
        variable
    }

    /// Adds a constant vector of `values`, rounded to `precision`.
    pub fn add_vector(&mut self, precision: Precision, values: &[f64]) -> Variable {
        self.add_constant(with_precision!(precision, T => Tensor::vector(round_parameters::<T>(values))))
    }

    /// Adds a node with one output. An `op_type` outside the standard domain is named in full, as `ai.onnx.ml.Scaler`.
    pub fn add_node(&mut self, op_type: &str, inputs: &[Variable]) -> Variable {
        self.add_node_with_attributes(op_type, inputs, [])
    }

    /// Adds a node with attributes and one output.
    pub fn add_node_with_attributes<'a>(
        &mut self,
        op_type: &str,
        inputs: &[Variable],
        attributes: impl IntoIterator<Item = (&'a str, AttributeProto)>,
    ) -> Variable {
        self.add_node_with_outputs(op_type, inputs, attributes, 1)[0]
    }

    /// Adds a node with attributes and `count` outputs.
    pub fn add_node_with_outputs<'a>(
        &mut self,
        op_type: &str,
        inputs: &[Variable],
        attributes: impl IntoIterator<Item = (&'a str, AttributeProto)>,
        count: usize,
    ) -> Vec<Variable> {
        let proto = attributes
            .into_iter()
            .fold(make_node(op_type, &[], &[]), |node, (name, value)| node.with_attribute(name, value));
        let outputs: Vec<_> = (0..count).map(|_| self.create_variable(proto.op_type())).collect();
        self.nodes.push(Node { proto, inputs: inputs.to_vec(), outputs: outputs.clone() });
        outputs
    }

    /// Converts a numeric `column` of type `from` to the precision `to`.
    pub fn convert(&mut self, column: Variable, from: ColumnType, to: Precision) -> Variable {
        if from.data_type == to.data_type() { column } else { self.cast(column, to.data_type()) }
    }

    pub(crate) fn cast(&mut self, values: Variable, to: DataType) -> Variable {
        self.add_node_with_attributes("Cast", &[values], [("to", (to.element() as i64).into())])
    }

    /// Concatenates `columns` of the same element type along axis 1.
    pub fn concatenate(&mut self, columns: &[Variable]) -> Variable {
        self.add_node_with_attributes("Concat", columns, [("axis", 1.into())])
    }

    /// Reduces each row of `column` to one element, with an `op_type` such as `ReduceSum`.
    pub fn reduce(&mut self, op_type: &str, column: Variable) -> Variable {
        if self.opset < 18 && op_type != "ReduceSum" {
            return self.add_node_with_attributes(op_type, &[column], [("axes", vec![1].into())]);
        }
        let axes = self.add_constant(Tensor::vector(vec![1i64]));
        self.add_node(op_type, &[column, axes])
    }

    fn create_variable(&mut self, role: &str) -> Variable {
        let index = self.name_stems.len();
        self.name_stems.push(format!("{}/{role}_{index}", self.step));
        Variable(index)
    }

    pub(super) fn add_inputs(&mut self, count: usize) -> Vec<Variable> {
        (0..count).map(|_| self.create_variable("input")).collect()
    }

    /// Names the variables that are created from now on after the step `name`.
    pub(super) fn begin_step(&mut self, name: &str) {
        name.clone_into(&mut self.step);
    }
}
