//! Translates a node to instructions that compute its outputs for one row.

mod products;
mod reductions;

use std::sync::Arc;

use veronnx_onnx_ir::ops::{ConstantOfShape, Expand, OperatorKind, Where};
use veronnx_onnx_ir::{Node, Operator, Shape, Tensor, Value, ValueId};
use veronnx_runtime::expression::{Argument, Opcode, lower_node};
use veronnx_runtime::passes::evaluate;

use super::builder::ProgramBuilder;
use super::expression::{SymbolicTensor, emit_elementwise, is_supported, requires_call};
use crate::strides::broadcast_to;

/// The maximum number of function calls per row for one node. Above it, vectorizing within a row is faster.
const MAX_CALLS_PER_ROW: usize = 32;

/// An estimate of the time that fusing a node saves. The discriminants are summed over a region.
#[derive(Clone, Copy)]
pub(super) enum FusionBenefit {
    /// The unfused kernel reads no elements.
    Zero = 0,
    /// The unfused kernel processes all rows in one loop.
    Small = 1,
    /// The unfused kernel has per-row overhead. This benefit amortizes the transposition of the inputs and outputs.
    Sufficient = 3,
}

/// Defines the outputs of `node` in `builder`. Returns `None` if the node cannot be part of a row program.
pub(super) fn translate_node(builder: &mut ProgramBuilder<'_>, node: &Node) -> Option<FusionBenefit> {
    let operator = node.operator()?;
    if operator.kind() == OperatorKind::ShapeQuery {
        return builder.resolve_value(node.inputs[0]?).map(|_| FusionBenefit::Zero);
    }

    let shapes = node.outputs.iter().flatten().map(|&id| builder.get_row_shape(id)).collect::<Option<Vec<_>>>()?;
    let (values, benefit) = NodeTranslator { builder, node, operator, output_shape: shapes.first()? }.translate()?;

    let outputs: Vec<_> = node.outputs.iter().zip(values).filter_map(|(id, value)| id.zip(Some(value))).collect();
    if !builder.has_inputs() || !matches_inferred_facts(builder, &outputs, &shapes) {
        return None;
    }
    for (id, value) in outputs {
        builder.define_value(id, value);
    }
    Some(benefit)
}

/// Returns whether `outputs` have their inferred element types, and the row shapes `expected_shapes`.
fn matches_inferred_facts(
    builder: &ProgramBuilder<'_>,
    outputs: &[(ValueId, SymbolicTensor)],
    expected_shapes: &[&Shape],
) -> bool {
    outputs.len() == expected_shapes.len()
        && outputs.iter().zip(expected_shapes).all(|((id, value), expected_shape)| {
            builder.get_element_type(*id) == Some(value.get_element_type(builder.element_type))
                && value.ids.shape() == expected_shape.as_slice()
        })
}

struct NodeTranslator<'t, 'a> {
    builder: &'t mut ProgramBuilder<'a>,
    node: &'t Node,
    operator: &'t Arc<dyn Operator>,
    /// The shape of the first output for one row.
    output_shape: &'a [usize],
}

impl<'t, 'a> NodeTranslator<'t, 'a> {
    fn translate(&mut self) -> Option<(Vec<SymbolicTensor>, FusionBenefit)> {
        if let Some(value) = self.translate_reshape() {
            return Some((vec![value], FusionBenefit::Zero));
        }
        if let Some(value) = self.translate_dictionary_map().or_else(|| self.translate_elementwise()) {
            let benefit = if self.node.is::<Where>() { FusionBenefit::Sufficient } else { FusionBenefit::Small };
            return Some((vec![value], benefit));
        }
        if let Some(value) = self.translate_reduction().or_else(|| self.translate_product()) {
            return Some((vec![value], FusionBenefit::Sufficient));
        }
        let values = self.translate_linear_model().or_else(|| self.translate_data_movement())?;
        Some((values, FusionBenefit::Sufficient))
    }

    fn downcast_operator<O: Operator>(&self) -> Option<&'t O> {
        self.operator.downcast_ref()
    }

    fn get_input(&self, index: usize) -> Option<ValueId> {
        *self.node.inputs.get(index)?
    }

    fn get_constant_input(&self, index: usize) -> Option<&'a Tensor> {
        self.builder.get_constant(self.get_input(index)?)
    }

    fn resolve_input(&mut self, index: usize) -> Option<SymbolicTensor> {
        self.builder.resolve_value(self.get_input(index)?)
    }

    /// Returns the ids of the elements of the input at `index`.
    fn decode_input(&mut self, index: usize) -> Option<Tensor> {
        let value = self.resolve_input(index)?;
        self.builder.decode_value(value)
    }

    /// Runs the operator's unfused kernel. `get_replacement` supplies the inputs that are not constant, by index.
    fn evaluate_with(&self, get_replacement: impl Fn(usize) -> Option<Tensor>) -> Option<Vec<Tensor>> {
        let mut inputs = Vec::new();
        for (index, input) in self.node.inputs.iter().enumerate() {
            inputs.push(match input {
                Some(_) => {
                    Some(Value::from(get_replacement(index).or_else(|| self.get_constant_input(index).cloned())?))
                }
                None => None,
            });
        }
        let outputs = evaluate(self.builder.host, self.operator, &inputs).ok()?;
        outputs.iter().map(|output| output.tensor().ok().cloned()).collect()
    }

    /// Returns whether the interpreter supports `opcode`, and is faster than the unfused kernel at this row width.
    fn is_profitable(&self, opcode: Opcode) -> bool {
        let is_call = matches!(opcode, Opcode::Unary(function) if requires_call(function));
        is_supported(opcode) && (!is_call || self.output_shape.iter().product::<usize>() <= MAX_CALLS_PER_ROW)
    }

    /// Translates an operator that reshapes or broadcasts one value.
    fn translate_reshape(&mut self) -> Option<SymbolicTensor> {
        let value = if let Some(constant_of_shape) = self.downcast_operator::<ConstantOfShape>() {
            self.builder.emit_constant(&constant_of_shape.value)?
        } else if self.operator.kind() == OperatorKind::Reshape || self.node.is::<Expand>() {
            self.resolve_input(0)?
        } else {
            return None;
        };
        let ids = value.ids.reshape(self.output_shape).or_else(|_| broadcast_to(&value.ids, self.output_shape)).ok()?;
        Some(SymbolicTensor { ids, ..value })
    }

    /// Translates a function of a dictionary-encoded value, by applying it to the dictionary at load time.
    fn translate_dictionary_map(&mut self) -> Option<SymbolicTensor> {
        let input_count = self.node.inputs.len();
        let variable_index = (0..input_count).find(|&index| self.get_constant_input(index).is_none())?;
        let is_function_of_one_element = match self.operator.kind() {
            OperatorKind::Selection => self.get_constant_input(0).is_some_and(|data| data.rank() == 1),
            OperatorKind::Elementwise => (0..input_count).all(|index| {
                index == variable_index || self.get_constant_input(index).is_some_and(|constant| constant.len() == 1)
            }),
            _ => false,
        };
        if !is_function_of_one_element {
            return None;
        }

        let SymbolicTensor { ids, dictionary } = self.resolve_input(variable_index)?;
        let dictionary = dictionary?;
        let outputs = self.evaluate_with(|index| (index == variable_index).then(|| dictionary.clone()))?;
        Some(SymbolicTensor {
            ids: ids.reshape(self.output_shape).ok()?,
            dictionary: Some(outputs[0].reshape(&[dictionary.len()]).ok()?),
        })
    }

    /// Inlines the operator's scalar function once for each output element.
    fn translate_elementwise(&mut self) -> Option<SymbolicTensor> {
        let lowered = lower_node(self.node, &self.builder.model.values)?;
        let function = &lowered.function;
        if !function.expression.instructions().iter().all(|instruction| self.is_profitable(instruction.opcode)) {
            return None;
        }

        let mut arguments = Vec::new();
        for argument in &lowered.arguments {
            arguments.push(match argument {
                Argument::Input(index) => self.decode_input(*index)?,
                Argument::ScalarInput(index) => self.decode_input(*index)?.reshape(&[]).ok()?,
                Argument::Attribute(values) => {
                    let expression = &mut self.builder.expression;
                    Tensor::vector(values.iter().map(|&value| expression.push_constant(value.into())).collect())
                }
            });
        }

        let ids = self.builder.map_elements(&arguments, self.output_shape, |expression, arguments| {
            function.inline(arguments, |opcode, operands| emit_elementwise(expression, opcode, operands))
        })?;
        self.builder.wrap_ids(ids, self.builder.get_element_type(self.node.outputs[0]?)?)
    }

    /// Translates an operator that only copies elements, by running it on their ids.
    fn translate_data_movement(&mut self) -> Option<Vec<SymbolicTensor>> {
        let kind = self.operator.kind();
        let copied_input_count = (0..self.node.inputs.len()).take_while(|&index| kind.copies_input(index)).count();
        let mut sources = (0..copied_input_count).map(|index| self.resolve_input(index)).collect::<Option<Vec<_>>>()?;

        let first_dictionary = &sources.first()?.dictionary;
        if sources.iter().any(|source| source.dictionary != *first_dictionary) {
            let element_type = self.builder.get_element_type(self.get_input(0)?)?;
            for source in &mut sources {
                let ids = self.builder.decode_value(source.clone())?;
                *source = self.builder.wrap_ids(ids, element_type)?;
            }
        }

        let outputs = self.evaluate_with(|index| sources.get(index).map(|source| source.ids.clone()))?;
        Some(outputs.into_iter().map(|ids| SymbolicTensor { ids, dictionary: sources[0].dictionary.clone() }).collect())
    }
}
