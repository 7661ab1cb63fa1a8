//! Builds the expression of a region, and tracks the symbolic tensor of each of its values.

use std::ops::Range;

use foldhash::HashMap;
use veronnx_onnx_ir::{ElementType, Shape, Tensor, TypedModel, Value, ValueId};
use veronnx_runtime::Device;
use veronnx_runtime::batch_axis::BatchAnalysis;
use veronnx_runtime::expression::{ExprId, Opcode};

use super::expression::{RowExpression, SymbolicTensor, emit_lookup};
use super::operator::{FusedRowProgram, ProgramOutput};
use crate::strides::{broadcast_to, permute_axes};

/// The maximum number of elements per row of an input. For wider rows, vectorizing within a row is faster.
const MAX_INPUT_WIDTH: usize = 128;
/// The same limit for intermediate values and constants.
const MAX_VALUE_WIDTH: usize = 1024;
/// No node is added to an expression of this size.
const MAX_INSTRUCTION_COUNT: usize = 1 << 16;
/// The maximum length of a dictionary that the program decodes.
const MAX_DICTIONARY_LEN: usize = 32;

pub(super) struct ProgramBuilder<'a> {
    pub host: &'a dyn Device<Value>,
    pub model: &'a TypedModel,
    analysis: &'a BatchAnalysis,
    /// The float type of all arithmetic.
    pub element_type: ElementType,
    pub expression: RowExpression,
    inputs: Vec<ValueId>,
    values: HashMap<ValueId, SymbolicTensor>,
}

impl<'a> ProgramBuilder<'a> {
    pub fn new(
        host: &'a dyn Device<Value>,
        model: &'a TypedModel,
        analysis: &'a BatchAnalysis,
        element_type: ElementType,
    ) -> Self {
        let expression = RowExpression::default();
        Self { host, model, analysis, element_type, expression, inputs: Vec::new(), values: HashMap::default() }
    }

    /// Calls `extend`. If that returns `None`, removes the instructions and inputs that it added.
    pub fn try_extend<R>(&mut self, extend: impl FnOnce(&mut Self) -> Option<R>) -> Option<R> {
        let instruction_count = self.expression.instructions().len();
        let input_count = self.inputs.len();
        if instruction_count >= MAX_INSTRUCTION_COUNT {
            return None;
        }

        let result = extend(self);
        if result.is_none() {
            self.expression.truncate(instruction_count);
            for id in self.inputs.drain(input_count..) {
                self.values.remove(&id);
            }
        }
        result
    }

    pub fn contains_value(&self, id: ValueId) -> bool {
        self.values.contains_key(&id)
    }

    pub fn has_inputs(&self) -> bool {
        !self.inputs.is_empty()
    }

    pub fn define_value(&mut self, id: ValueId, value: SymbolicTensor) {
        self.values.insert(id, value);
    }

    pub fn get_constant(&self, id: ValueId) -> Option<&'a Tensor> {
        self.model.values[id].fact.constant()
    }

    pub fn get_element_type(&self, id: ValueId) -> Option<ElementType> {
        Some(self.model.values[id].fact.tensor().ok()?.element_type)
    }

    /// Returns the shape of the value `id` for one row, if the value is batch-separable and narrow enough.
    pub fn get_row_shape(&self, id: ValueId) -> Option<&'a Shape> {
        let layout = self.analysis.layout(id)?;
        (layout.elements_per_row() <= MAX_VALUE_WIDTH).then_some(&layout.shape)
    }

    /// Returns the symbolic tensor of a constant or of a value of this region. Any other value becomes an input.
    pub fn resolve_value(&mut self, id: ValueId) -> Option<SymbolicTensor> {
        if let Some(constant) = self.get_constant(id) {
            return self.emit_constant(constant);
        }
        if let Some(value) = self.values.get(&id) {
            return Some(value.clone());
        }

        let layout = self.analysis.layout(id).filter(|layout| layout.elements_per_row() <= MAX_INPUT_WIDTH)?;
        let ids = (0..layout.elements_per_row()).map(|_| self.expression.push(Opcode::Input, &[])).collect();
        let value = self.wrap_ids(Tensor::new(&layout.shape, ids).ok()?, self.get_element_type(id)?)?;
        self.inputs.push(id);
        self.define_value(id, value.clone());
        Some(value)
    }

    pub fn emit_constant(&mut self, constant: &Tensor) -> Option<SymbolicTensor> {
        if constant.len() > MAX_VALUE_WIDTH {
            return None;
        }
        let ids =
            constant.to_numbers::<f64>().ok()?.iter().map(|&value| self.expression.push_constant(value)).collect();
        self.wrap_ids(Tensor::new(constant.shape(), ids).ok()?, constant.element_type())
    }

    /// Wraps `ids`, whose values are the elements themselves. `element_type` must be the program's float type or bool.
    pub fn wrap_ids(&self, ids: Tensor, element_type: ElementType) -> Option<SymbolicTensor> {
        match element_type {
            ElementType::Bool => Some(SymbolicTensor::from_booleans(ids)),
            _ => (element_type == self.element_type).then(|| SymbolicTensor::from_floats(ids)),
        }
    }

    /// Returns the ids of the elements of `value`, emitting lookups if it has a dictionary.
    pub fn decode_value(&mut self, value: SymbolicTensor) -> Option<Tensor> {
        let SymbolicTensor { ids, dictionary } = value;
        let Some(dictionary) = dictionary else { return Some(ids) };
        let has_supported_type = [self.element_type, ElementType::Bool].contains(&dictionary.element_type());
        if !has_supported_type || dictionary.len() > MAX_DICTIONARY_LEN {
            return None;
        }

        let table = dictionary.to_numbers::<f64>().ok()?;
        let decoded_ids = ids.values::<ExprId>().ok()?.iter().map(|&id| emit_lookup(&mut self.expression, id, &table));
        Tensor::new(ids.shape(), decoded_ids.collect()).ok()
    }

    /// Broadcasts the id tensors `operands` to `shape`, and calls `emit` on each tuple of corresponding elements.
    pub fn map_elements(
        &mut self,
        operands: &[Tensor],
        shape: &[usize],
        emit: impl Fn(&mut RowExpression, &[ExprId]) -> ExprId,
    ) -> Option<Tensor> {
        let operands = operands.iter().map(|operand| broadcast_to(operand, shape).ok()?.into_values::<ExprId>().ok());
        let operands = operands.collect::<Option<Vec<_>>>()?;

        let results = (0..shape.iter().product()).map(|index: usize| {
            let arguments: Vec<_> = operands.iter().map(|operand| operand[index]).collect();
            emit(&mut self.expression, &arguments)
        });
        Tensor::new(shape, results.collect()).ok()
    }

    /// Replaces each vector of `ids` along `axes` with the result of `emit`, and reshapes the result to `shape`.
    pub fn map_vectors(
        &mut self,
        ids: &Tensor,
        axes: Range<usize>,
        shape: &[usize],
        emit: impl Fn(&mut RowExpression, &[ExprId]) -> Option<Vec<ExprId>>,
    ) -> Option<Tensor> {
        let get_size = |axes: Range<usize>| Some(ids.shape().get(axes)?.iter().product::<usize>());
        let outer_size = get_size(0..axes.start)?;
        let inner_size = get_size(axes.end..ids.rank())?;
        let vector_len = get_size(axes)?;
        let vectors = permute_axes(&ids.reshape(&[outer_size, vector_len, inner_size]).ok()?, &[0, 2, 1]).ok()?;

        let mut results = Vec::new();
        for vector in vectors.values::<ExprId>().ok()?.chunks_exact(vector_len) {
            results.extend(emit(&mut self.expression, vector)?);
        }

        let result_len = results.len() / (outer_size * inner_size);
        let results = Tensor::new(&[outer_size, inner_size, result_len], results).ok()?;
        permute_axes(&results, &[0, 2, 1]).ok()?.reshape(shape).ok()
    }

    /// The values that the program reads.
    pub fn inputs(&self) -> &[ValueId] {
        &self.inputs
    }

    /// Builds the operator that computes `outputs` from [`inputs`](Self::inputs).
    pub fn build_operator(&self, outputs: &[ValueId]) -> Option<FusedRowProgram> {
        let get_layout = |id: &ValueId| self.analysis.layout(*id).cloned();
        let build_output =
            |id: &ValueId| Some(ProgramOutput { layout: get_layout(id)?, value: self.values.get(id)?.clone() });
        Some(FusedRowProgram {
            element_type: self.element_type,
            expression: self.expression.clone(),
            input_layouts: self.inputs.iter().map(get_layout).collect::<Option<_>>()?,
            outputs: outputs.iter().map(build_output).collect::<Option<_>>()?,
        })
    }
}
