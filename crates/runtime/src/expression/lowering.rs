//! Lowers typed operators to scalar functions.

use veronnx_onnx_ir::ops::ml::{Binarizer, Imputer, Scaler};
use veronnx_onnx_ir::ops::{Activation, Arithmetic, Cast, Clip, Compare, Facts, IsNaN, Logic, Not, Pow, Unary, Where};
use veronnx_onnx_ir::{ElementType, Node, Operator, ValueInfo};

use super::fused::FusedElementwise;
use super::ir::{ExprId, Expression, Opcode, ScalarFunction};

/// The source of one argument of a lowered operator.
#[derive(Clone, Debug, PartialEq)]
pub enum Argument {
    /// The node's input at this index, broadcast to the output shape.
    Input(usize),
    /// The only element of the node's input at this index. Its rank does not affect the output shape.
    ScalarInput(usize),
    /// An attribute vector, broadcast along the last axis of the output.
    Attribute(Vec<f32>),
}

/// An operator as a function that computes one output element from one element of each argument.
#[derive(Clone, Debug, PartialEq)]
pub struct LoweredOperator {
    /// The function.
    pub function: ScalarFunction,
    /// The source of each input of `function`.
    pub arguments: Vec<Argument>,
}

/// Lowers the operator of `node` with [`lower_operator`]. `values` are the values of the node's model.
pub fn lower_node(node: &Node, values: &[ValueInfo]) -> Option<LoweredOperator> {
    let facts: Vec<_> = node.inputs.iter().map(|id| id.map(|id| values[id.index()].fact.clone())).collect();
    lower_operator(&**node.operator()?, Facts(&facts))
}

/// Lowers `operator` to a scalar function, or returns `None` if the IR cannot express it.
///
/// The function has float semantics. The caller must check that the element types of the arguments and of the output
/// are its float type or bool.
pub fn lower_operator(operator: &dyn Operator, inputs: Facts<'_>) -> Option<LoweredOperator> {
    let mut lowering = Lowering { operator, inputs, expression: Expression::default(), arguments: Vec::new() };
    let result =
        lowering.lower_arithmetic().or_else(|| lowering.lower_logic()).or_else(|| lowering.lower_preprocessing())?;
    Some(LoweredOperator {
        function: ScalarFunction { expression: lowering.expression, result },
        arguments: lowering.arguments,
    })
}

/// Each `lower_*` method appends nothing if it returns `None`.
struct Lowering<'a> {
    operator: &'a dyn Operator,
    inputs: Facts<'a>,
    expression: Expression,
    arguments: Vec<Argument>,
}

impl Lowering<'_> {
    fn push_argument(&mut self, argument: Argument) -> ExprId {
        self.arguments.push(argument);
        self.expression.push(Opcode::Input, &[])
    }

    /// Makes the node's first `N` inputs arguments.
    fn push_inputs<const N: usize>(&mut self) -> [ExprId; N] {
        std::array::from_fn(|index| self.push_argument(Argument::Input(index)))
    }

    /// Applies `opcode` to the node's first input.
    fn push_unary(&mut self, opcode: Opcode) -> ExprId {
        let operands = self.push_inputs::<1>();
        self.expression.push(opcode, &operands)
    }

    /// Returns 1 if `compare` holds for `operands`, and otherwise 0.
    fn push_comparison(&mut self, compare: Compare, operands: [ExprId; 2]) -> ExprId {
        let one = self.expression.push_constant(1.0);
        let zero = self.expression.push_constant(0.0);
        self.expression.push_select(compare, operands, one, zero)
    }

    /// Returns 0 if `operands` are equal, and otherwise 1.
    fn push_not_equal(&mut self, operands: [ExprId; 2]) -> ExprId {
        let one = self.expression.push_constant(1.0);
        let zero = self.expression.push_constant(0.0);
        self.expression.push_select(Compare::Equal, operands, zero, one)
    }

    fn lower_arithmetic(&mut self) -> Option<ExprId> {
        let operator = self.operator;
        if let Some(&function) = operator.downcast_ref::<Unary>() {
            return Some(self.push_unary(Opcode::Unary(function)));
        }
        if let Some(&activation) = operator.downcast_ref::<Activation>() {
            return Some(self.push_unary(Opcode::Activation(activation)));
        }
        if let Some(Pow) = operator.downcast_ref() {
            let exponent = self.inputs.tensor(1).ok()?.value.as_ref().filter(|exponent| exponent.len() == 1)?;
            let exponent = exponent.to_numbers::<f64>().ok()?[0];
            return Some(self.push_unary(Opcode::Power(exponent)));
        }
        if let Some(&arithmetic) = operator.downcast_ref::<Arithmetic>() {
            let [mut result] = self.push_inputs();
            for index in 1..self.inputs.0.len() {
                let operand = self.push_argument(Argument::Input(index));
                result = self.expression.push(Opcode::Binary(arithmetic), &[result, operand]);
            }
            return Some(result);
        }
        if let Some(Clip) = operator.downcast_ref() {
            let [mut result] = self.push_inputs();
            for (index, arithmetic) in [(1, Arithmetic::Max), (2, Arithmetic::Min)] {
                if self.inputs.0.get(index).is_some_and(Option::is_some) {
                    let bound = self.push_argument(Argument::ScalarInput(index));
                    result = self.expression.push(Opcode::Binary(arithmetic), &[result, bound]);
                }
            }
            return Some(result);
        }

        let fused = operator.downcast_ref::<FusedElementwise>()?;
        let arguments = self.push_inputs::<1>();
        Some(fused.function().inline(&arguments, |opcode, operands| self.expression.push(opcode, operands)))
    }

    fn lower_logic(&mut self) -> Option<ExprId> {
        let operator = self.operator;
        if let Some(&compare) = operator.downcast_ref::<Compare>() {
            let operands = self.push_inputs();
            return Some(self.push_comparison(compare, operands));
        }
        if let Some(logic) = operator.downcast_ref::<Logic>() {
            let [left, right] = self.push_inputs();
            return Some(match logic {
                Logic::And => self.expression.push(Opcode::Binary(Arithmetic::Mul), &[left, right]),
                Logic::Or => self.expression.push_select_equal(left, 0.0, right, left),
                Logic::Xor => self.push_not_equal([left, right]),
            });
        }
        if let Some(Not) = operator.downcast_ref() {
            let [input] = self.push_inputs();
            let zero = self.expression.push_constant(0.0);
            return Some(self.push_comparison(Compare::Equal, [input, zero]));
        }
        if let Some(Where) = operator.downcast_ref() {
            let [condition, if_true, if_false] = self.push_inputs();
            return Some(self.expression.push_select_equal(condition, 0.0, if_false, if_true));
        }
        if let Some(IsNaN) = operator.downcast_ref() {
            let [input] = self.push_inputs();
            return Some(self.push_not_equal([input, input]));
        }

        operator.downcast_ref::<Cast>().filter(|cast| cast.to == ElementType::Bool)?;
        let [input] = self.push_inputs();
        let zero = self.expression.push_constant(0.0);
        Some(self.push_not_equal([input, zero]))
    }

    fn lower_preprocessing(&mut self) -> Option<ExprId> {
        let operator = self.operator;
        if let Some(Scaler { offset, scale }) = operator.downcast_ref() {
            let [input] = self.push_inputs();
            let offset = self.push_argument(Argument::Attribute(offset.to_vec()));
            let scale = self.push_argument(Argument::Attribute(scale.to_vec()));
            let centered = self.expression.push(Opcode::Binary(Arithmetic::Sub), &[input, offset]);
            return Some(self.expression.push(Opcode::Binary(Arithmetic::Mul), &[centered, scale]));
        }
        if let Some(&Binarizer { threshold }) = operator.downcast_ref() {
            let [input] = self.push_inputs();
            let threshold = self.expression.push_constant(threshold.into());
            return Some(self.push_comparison(Compare::Greater, [input, threshold]));
        }

        let imputer = operator.downcast_ref::<Imputer>()?;
        let missing_value = f64::from(*imputer.missing.item::<f32>().ok()?);
        let replacements = imputer.replacements.values::<f32>().ok()?.to_vec();
        let [input] = self.push_inputs();
        let replacement = self.push_argument(Argument::Attribute(replacements));
        Some(if missing_value.is_nan() {
            self.expression.push_select_nan(input, replacement, input)
        } else {
            self.expression.push_select_equal(input, missing_value, replacement, input)
        })
    }
}
