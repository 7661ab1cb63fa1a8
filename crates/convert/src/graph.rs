//! The ONNX graph that the readers and the writer add their nodes to.

use std::collections::{BTreeSet, HashSet};

use veronnx_onnx_ir::builder::{GraphBuilder, make_node, make_tensor_type};
use veronnx_onnx_ir::forest::Forest;
use veronnx_onnx_ir::proto::{AttributeProto, NodeProto};
use veronnx_onnx_ir::{ElementType, Fact, Model, Result, Tensor};

use crate::tree_ensemble::write_tree_attributes;

const OPSET: i64 = 21;
const ML_DOMAIN: &str = "ai.onnx.ml";
const ML_OPSET: i64 = 5;

/// A tensor of a [`Graph`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Value {
    index: usize,
    pub element_type: ElementType,
}

/// An output of a model.
pub(crate) struct Output {
    pub name: &'static str,
    pub value: Value,
    /// The number of columns, or `None` for a vector.
    pub width: Option<usize>,
}

/// The origin of a [`Value`].
enum Definition {
    Input {
        name: String,
        width: usize,
    },
    Constant(Tensor),
    /// The value is the node's first output. Any others are unused.
    Node {
        proto: Box<NodeProto>,
        inputs: Vec<Value>,
        other_outputs: Vec<Value>,
    },
    OtherOutput,
}

/// A graph under construction. Its values are named at the end, so that no name collides with a column's.
#[derive(Default)]
pub(crate) struct Graph {
    definitions: Vec<(Definition, ElementType)>,
}

impl Graph {
    /// Adds a matrix input with a dynamic number of rows.
    pub fn add_input(&mut self, name: &str, element_type: ElementType, width: usize) -> Value {
        self.define_value(Definition::Input { name: name.to_owned(), width }, element_type)
    }

    pub fn add_constant(&mut self, tensor: Tensor) -> Value {
        let element_type = tensor.element_type();
        self.define_value(Definition::Constant(tensor), element_type)
    }

    /// Adds a constant of `values`, cast to `element_type`.
    pub fn add_numbers(&mut self, shape: &[usize], values: Vec<f64>, element_type: ElementType) -> Result<Value> {
        Ok(self.add_constant(Tensor::new(shape, values)?.cast(element_type)?))
    }

    /// Adds a node with one output. Outside the default domain, `operator` is qualified, as in `ai.onnx.ml.Scaler`.
    pub fn add_node(&mut self, operator: &str, inputs: &[Value]) -> Value {
        self.add_node_with_attributes(operator, inputs, [])
    }

    /// Like [`Self::add_node`]. The caller corrects the result's type if an attribute determines it.
    pub fn add_node_with_attributes<'a>(
        &mut self,
        operator: &str,
        inputs: &[Value],
        attributes: impl IntoIterator<Item = (&'a str, AttributeProto)>,
    ) -> Value {
        let element_type = match operator {
            "Equal" | "Greater" | "GreaterOrEqual" | "IsInf" | "IsNaN" | "Less" | "LessOrEqual" => ElementType::Bool,
            "ArgMax" | "Shape" => ElementType::I64,
            "Where" => inputs[1].element_type,
            _ => inputs[0].element_type,
        };
        let proto = attributes
            .into_iter()
            .fold(make_node(operator, &[], &[]), |node, (name, value)| node.with_attribute(name, value));
        let mut other_outputs = Vec::new();
        if operator == "TopK" {
            other_outputs.push(self.define_value(Definition::OtherOutput, ElementType::I64));
        }
        let node = Definition::Node { proto: Box::new(proto), inputs: inputs.to_vec(), other_outputs };
        self.define_value(node, element_type)
    }

    /// Applies a binary `operator` to `value` and the constant `operand`.
    pub fn apply_scalar(&mut self, operator: &str, value: Value, operand: f64) -> Result<Value> {
        let operand = self.add_numbers(&[], vec![operand], value.element_type)?;
        Ok(self.add_node(operator, &[value, operand]))
    }

    /// Converts `value` to `element_type`, without a node if it has that type.
    pub fn cast(&mut self, value: Value, element_type: ElementType) -> Value {
        if value.element_type == element_type {
            return value;
        }
        let result = self.add_node_with_attributes("Cast", &[value], [("to", (element_type as i64).into())]);
        Value { element_type, ..result }
    }

    /// Concatenates the columns of one or more `matrices` of the same element type.
    pub fn concatenate(&mut self, matrices: &[Value]) -> Value {
        match matrices {
            [matrix] => *matrix,
            _ => self.add_node_with_attributes("Concat", matrices, [("axis", 1.into())]),
        }
    }

    pub fn select_columns(&mut self, matrix: Value, indices: &[usize]) -> Value {
        let indices = self.add_constant(Tensor::vector(indices.iter().map(|&index| index as i64).collect()));
        self.add_node_with_attributes("Gather", &[matrix, indices], [("axis", 1.into())])
    }

    /// Replaces each element of `input` that is in `keys` with its element of `values`, and any other with `default`,
    /// which is a vector of one element.
    pub fn add_lookup(&mut self, input: Value, keys: Tensor, values: Tensor, default: Tensor) -> Value {
        let element_type = values.element_type();
        let tensors = [("keys_tensor", keys), ("values_tensor", values), ("default_tensor", default)];
        let attributes = tensors.map(|(name, tensor)| (name, tensor.into()));
        Value { element_type, ..self.add_node_with_attributes("ai.onnx.ml.LabelEncoder", &[input], attributes) }
    }

    /// Adds a TreeEnsemble node that computes the scores of `forest` in the element type of `matrix`.
    ///
    /// A feature that a set membership condition reads must be an integer or NaN, since onnxruntime truncates it.
    pub fn add_forest(&mut self, forest: &Forest, matrix: Value) -> Result<Value> {
        let attributes = write_tree_attributes(forest, matrix.element_type)?;
        Ok(self.add_node_with_attributes("ai.onnx.ml.TreeEnsemble", &[matrix], attributes))
    }

    /// Builds a model of all inputs, and of the nodes and constants that `outputs` depend on.
    pub fn into_model(mut self, graph_name: &str, mut outputs: Vec<Output>) -> Model {
        for index in 0..outputs.len() {
            // A value has only one name.
            let value = outputs[index].value;
            if outputs[..index].iter().any(|earlier| earlier.value == value) {
                outputs[index].value = self.add_node("Identity", &[value]);
            }
        }
        let names = self.assign_names(&outputs);
        let is_used = self.find_used_values(&outputs);

        let mut builder = GraphBuilder::new(graph_name);
        let mut domains = BTreeSet::from([String::new()]);
        for (index, (definition, element_type)) in self.definitions.into_iter().enumerate() {
            let name = &names[index];
            builder = match definition {
                Definition::Input { width, .. } => builder.input(name, make_batch_type(element_type, Some(width))),
                _ if !is_used[index] => builder,
                Definition::Constant(tensor) => builder.constant(name, tensor),
                Definition::OtherOutput => builder,
                Definition::Node { proto, inputs, other_outputs } => {
                    domains.insert(proto.domain().to_owned());
                    let input = inputs.iter().map(|input| names[input.index].clone()).collect();
                    let mut output = vec![name.clone()];
                    output.extend(other_outputs.iter().map(|output| names[output.index].clone()));
                    builder.node(NodeProto { name: Some(name.clone()), input, output, ..*proto })
                }
            };
        }
        for Output { value, width, .. } in outputs {
            builder = builder.output(&names[value.index], make_batch_type(value.element_type, width));
        }
        let opsets: Vec<_> = domains.iter().map(|domain| (domain.as_str(), get_opset(domain))).collect();
        builder.build_model(&opsets)
    }

    fn define_value(&mut self, definition: Definition, element_type: ElementType) -> Value {
        self.definitions.push((definition, element_type));
        Value { index: self.definitions.len() - 1, element_type }
    }

    /// Returns a unique name for each value. Inputs keep theirs.
    fn assign_names(&self, outputs: &[Output]) -> Vec<String> {
        let mut input_names = HashSet::new();
        for (definition, _) in &self.definitions {
            if let Definition::Input { name, .. } = definition {
                input_names.insert(name);
            }
        }

        let mut names = Vec::with_capacity(self.definitions.len());
        for (index, (definition, _)) in self.definitions.iter().enumerate() {
            let output = outputs.iter().find(|output| output.value.index == index);
            let mut name = match (definition, output) {
                (Definition::Input { name, .. }, _) => {
                    names.push(name.clone());
                    continue;
                }
                (_, Some(output)) => output.name.to_owned(),
                (Definition::Constant(_), None) => format!("constant_{index}"),
                (Definition::OtherOutput, None) => format!("unused_{index}"),
                (Definition::Node { proto, .. }, None) => format!("{}_{index}", proto.op_type()),
            };
            while input_names.contains(&name) {
                name.push('_');
            }
            names.push(name);
        }
        names
    }

    /// Returns for each value whether one of `outputs` depends on it.
    fn find_used_values(&self, outputs: &[Output]) -> Vec<bool> {
        let mut is_used = vec![false; self.definitions.len()];
        for output in outputs {
            is_used[output.value.index] = true;
        }
        for (index, (definition, _)) in self.definitions.iter().enumerate().rev() {
            if is_used[index]
                && let Definition::Node { inputs, .. } = definition
            {
                for input in inputs {
                    is_used[input.index] = true;
                }
            }
        }
        is_used
    }
}

/// Returns the type of a matrix of `width` columns, or of a vector, with a dynamic number of rows.
fn make_batch_type(element_type: ElementType, width: Option<usize>) -> Fact {
    match width {
        Some(_) => make_tensor_type(element_type, &[None, width]),
        None => make_tensor_type(element_type, &[None]),
    }
}

fn get_opset(domain: &str) -> i64 {
    match domain {
        "" => OPSET,
        ML_DOMAIN => ML_OPSET,
        _ => 1,
    }
}
