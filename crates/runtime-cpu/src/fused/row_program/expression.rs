//! The expression that a row program computes for one row: the element-wise IR, extended with operations across a row.
//!
//! The `emit_*` functions append only the opcodes that the interpreter implements.

use veronnx_onnx_ir::ops::{Arithmetic, Compare, Norm, Reduction, Unary};
use veronnx_onnx_ir::{ElementType, Tensor};
use veronnx_runtime::expression::{ExprId, Expression, Opcode};

/// The maximum number of dot products that share one pass over their operands.
pub(super) const MAX_DOT_PRODUCTS: usize = 6;

pub(super) type RowExpression = Expression<RowOpcode>;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum RowOpcode {
    Elementwise(Opcode),
    /// Sum, Mean, L1, SumSquare or L2 of the operands, accumulated in float64.
    Reduce(Reduction),
    /// Dot products with the operands. The value of this instruction is the first of them.
    DotProducts(Vec<AffineWeights>),
    /// The next result of the `DotProducts` that is its operand. These instructions directly follow that one.
    NextDotProduct,
}

impl From<Opcode> for RowOpcode {
    fn from(opcode: Opcode) -> Self {
        Self::Elementwise(opcode)
    }
}

/// The coefficients of `bias + dot(weights, operands)`.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct AffineWeights {
    pub bias: f64,
    pub weights: Vec<f64>,
}

/// A tensor for a batch of one row, whose elements are values of a [`RowExpression`].
#[derive(Clone, Debug, PartialEq)]
pub(super) struct SymbolicTensor {
    /// The [`ExprId`] of each element.
    pub ids: Tensor,
    /// If present, the values are indices into this vector. Labels and booleans are encoded this way.
    pub dictionary: Option<Tensor>,
}

impl SymbolicTensor {
    pub fn from_floats(ids: Tensor) -> Self {
        Self { ids, dictionary: None }
    }

    /// The values of `ids` must be 0 or 1.
    pub fn from_booleans(ids: Tensor) -> Self {
        Self { ids, dictionary: Some(Tensor::vector(vec![false, true])) }
    }

    /// Returns the type of the elements, in a program that computes in `float_type`.
    pub fn get_element_type(&self, float_type: ElementType) -> ElementType {
        self.dictionary.as_ref().map_or(float_type, Tensor::element_type)
    }
}

/// Returns whether [`emit_elementwise`] accepts `opcode`.
pub(super) fn is_supported(opcode: Opcode) -> bool {
    match opcode {
        Opcode::Activation(_) => false,
        Opcode::Power(exponent) => exponent == 2.0,
        Opcode::Input | Opcode::Constant(_) | Opcode::Unary(_) | Opcode::Binary(_) | Opcode::Select(_) => true,
    }
}

/// Returns whether the interpreter computes `function` by a call, instead of by inline SIMD instructions.
pub(super) fn requires_call(function: Unary) -> bool {
    !matches!(function, Unary::Neg | Unary::Relu)
}

pub(super) fn emit_elementwise(expression: &mut RowExpression, opcode: Opcode, operands: &[ExprId]) -> ExprId {
    match opcode {
        Opcode::Unary(function) => emit_unary(expression, function, operands[0]),
        Opcode::Binary(operation) => emit_binary(expression, operation, operands[0], operands[1]),
        Opcode::Power(2.0) => emit_binary(expression, Arithmetic::Mul, operands[0], operands[0]),
        _ => expression.push(opcode, operands),
    }
}

pub(super) fn emit_unary(expression: &mut RowExpression, function: Unary, operand: ExprId) -> ExprId {
    match function {
        Unary::Neg => emit_scale(expression, operand, -1.0),
        Unary::Relu => {
            let zero = expression.push_constant(0.0);
            expression.push_select(Compare::Less, [operand, zero], zero, operand)
        }
        _ => expression.push(Opcode::Unary(function), &[operand]),
    }
}

pub(super) fn emit_binary(
    expression: &mut RowExpression,
    operation: Arithmetic,
    left: ExprId,
    right: ExprId,
) -> ExprId {
    let compare = match operation {
        Arithmetic::Min => Compare::Less,
        Arithmetic::Max => Compare::Greater,
        _ => return expression.push(Opcode::Binary(operation), &[left, right]),
    };
    let extremum = expression.push_select(compare, [right, left], right, left);
    expression.push_select_nan(right, right, extremum)
}

pub(super) fn emit_scale(expression: &mut RowExpression, operand: ExprId, factor: f64) -> ExprId {
    let factor = expression.push_constant(factor);
    emit_binary(expression, Arithmetic::Mul, operand, factor)
}

/// Folds `operands`, which must not be empty, with `operation` from the left.
pub(super) fn emit_fold(expression: &mut RowExpression, operation: Arithmetic, operands: &[ExprId]) -> ExprId {
    operands[1..].iter().fold(operands[0], |left, &right| emit_binary(expression, operation, left, right))
}

/// Emits `table[index]`.
pub(super) fn emit_lookup(expression: &mut RowExpression, index: ExprId, table: &[f64]) -> ExprId {
    let is_identity = (0u32..).zip(table).all(|(key, entry)| entry.to_bits() == f64::from(key).to_bits());
    if is_identity {
        return index;
    }

    let mut result = expression.push_constant(table[0]);
    for (key, &entry) in (0u32..).zip(table).skip(1) {
        let entry = expression.push_constant(entry);
        result = expression.push_select_equal(index, key.into(), entry, result);
    }
    result
}

/// Emits one dot product with `operands` for each of `columns`.
pub(super) fn emit_dot_products(
    expression: &mut RowExpression,
    operands: &[ExprId],
    columns: &[AffineWeights],
) -> Vec<ExprId> {
    let mut results = Vec::with_capacity(columns.len());
    for group in columns.chunks(MAX_DOT_PRODUCTS) {
        let first = expression.push(RowOpcode::DotProducts(group.to_vec()), operands);
        results.push(first);
        for _ in 1..group.len() {
            results.push(expression.push(RowOpcode::NextDotProduct, &[first]));
        }
    }
    results
}

/// Returns `None` if `reduction` is not supported.
pub(super) fn emit_reduction(
    expression: &mut RowExpression,
    reduction: Reduction,
    operands: &[ExprId],
) -> Option<ExprId> {
    Some(match reduction {
        Reduction::Max => emit_fold(expression, Arithmetic::Max, operands),
        Reduction::Min => emit_fold(expression, Arithmetic::Min, operands),
        Reduction::LogSumExp => emit_log_sum_exp(expression, operands),
        // Their intermediate results could overflow here, unlike in the unfused kernel.
        Reduction::Prod | Reduction::LogSum => return None,
        _ => expression.push(RowOpcode::Reduce(reduction), operands),
    })
}

fn emit_log_sum_exp(expression: &mut RowExpression, operands: &[ExprId]) -> ExprId {
    let maximum = emit_fast_max(expression, operands);
    let zero = expression.push_constant(0.0);
    let nan_if_infinite = emit_binary(expression, Arithmetic::Sub, maximum, maximum);
    let shift = expression.push_select_nan(nan_if_infinite, zero, maximum);

    let (_, sum) = emit_exponentials(expression, operands, shift);
    let logarithm = emit_unary(expression, Unary::Log, sum);
    emit_binary(expression, Arithmetic::Add, logarithm, shift)
}

/// Emits the maximum of `operands`, without propagating every NaN.
fn emit_fast_max(expression: &mut RowExpression, operands: &[ExprId]) -> ExprId {
    operands[1..].iter().fold(operands[0], |maximum, &operand| {
        expression.push_select(Compare::Greater, [operand, maximum], operand, maximum)
    })
}

/// Emits `exp(operand - shift)` for each of `operands`, and the sum of those values.
fn emit_exponentials(expression: &mut RowExpression, operands: &[ExprId], shift: ExprId) -> (Vec<ExprId>, ExprId) {
    let mut exponentials = Vec::with_capacity(operands.len());
    for &operand in operands {
        let shifted = emit_binary(expression, Arithmetic::Sub, operand, shift);
        exponentials.push(emit_unary(expression, Unary::Exp, shifted));
    }
    let sum = expression.push(RowOpcode::Reduce(Reduction::Sum), &exponentials);
    (exponentials, sum)
}

pub(super) fn emit_softmax(expression: &mut RowExpression, operands: &[ExprId]) -> Vec<ExprId> {
    let maximum = emit_fast_max(expression, operands);
    let (exponentials, sum) = emit_exponentials(expression, operands, maximum);
    exponentials.into_iter().map(|exponential| emit_binary(expression, Arithmetic::Div, exponential, sum)).collect()
}

/// Divides each of `operands` by their `norm`, unless that is 0.
pub(super) fn emit_normalization(expression: &mut RowExpression, norm: Norm, operands: &[ExprId]) -> Vec<ExprId> {
    let magnitude = match norm {
        Norm::Max => emit_fold(expression, Arithmetic::Max, operands),
        Norm::L1 => expression.push(RowOpcode::Reduce(Reduction::L1), operands),
        Norm::L2 => expression.push(RowOpcode::Reduce(Reduction::L2), operands),
    };
    let one = expression.push_constant(1.0);
    let divisor = expression.push_select_equal(magnitude, 0.0, one, magnitude);
    operands.iter().map(|&operand| emit_binary(expression, Arithmetic::Div, operand, divisor)).collect()
}

/// Emits the index of the extremum of `operands`. An operand replaces the current one if `compare(operand, current)`.
pub(super) fn emit_arg_extremum(expression: &mut RowExpression, compare: Compare, operands: &[ExprId]) -> ExprId {
    let mut extremum_index = expression.push_constant(0.0);
    let mut extremum = operands[0];
    for (index, &operand) in (0u32..).zip(operands).skip(1) {
        let index = expression.push_constant(index.into());
        extremum_index = expression.push_select(compare, [operand, extremum], index, extremum_index);
        extremum = expression.push_select(compare, [operand, extremum], operand, extremum);
    }
    extremum_index
}
