//! The data types of the expression IR.

use smallvec::SmallVec;
use veronnx_onnx_ir::ops::{Activation, Arithmetic, Compare, Unary};

/// An SSA value: the index of the instruction that defines it.
pub type ExprId = u32;

/// A comparison of two operands. It is false if either operand is NaN.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Predicate {
    /// `left == right`
    Equal,
    /// `left < right`
    Less,
    /// `left <= right`
    LessOrEqual,
}

/// A scalar operation.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Opcode {
    /// No operands. The `n`-th such instruction of an expression is its `n`-th argument.
    Input,
    /// No operands.
    Constant(f64),
    /// One operand.
    Unary(Unary),
    /// One operand.
    Activation(Activation),
    /// One operand, which is raised to this exponent.
    Power(f64),
    /// Two operands. `Min` and `Max` return NaN if either operand is NaN.
    Binary(Arithmetic),
    /// Four operands: `[left, right, if_true, if_false]`.
    Select(Predicate),
}

/// An opcode applied to values that precede it.
#[derive(Clone, Debug, PartialEq)]
pub struct Instruction<Op = Opcode> {
    /// The operation.
    pub opcode: Op,
    /// The operands, in the order that the opcode documents.
    pub operands: SmallVec<[ExprId; 4]>,
}

/// A list of instructions in SSA form.
///
/// A backend that needs more operations sets `Op` to an enum that wraps [`Opcode`].
#[derive(Clone, Debug, PartialEq)]
pub struct Expression<Op = Opcode> {
    instructions: Vec<Instruction<Op>>,
}

impl<Op> Default for Expression<Op> {
    fn default() -> Self {
        Self { instructions: Vec::new() }
    }
}

impl<Op: From<Opcode>> Expression<Op> {
    /// The instructions, indexed by [`ExprId`].
    #[inline]
    pub fn instructions(&self) -> &[Instruction<Op>] {
        &self.instructions
    }

    /// Removes all instructions after the first `instruction_count`.
    pub fn truncate(&mut self, instruction_count: usize) {
        self.instructions.truncate(instruction_count);
    }

    /// Appends an instruction, and returns its value.
    pub fn push(&mut self, opcode: impl Into<Op>, operands: &[ExprId]) -> ExprId {
        let id = self.instructions.len() as ExprId;
        debug_assert!(operands.iter().all(|&operand| operand < id), "operands {operands:?} must precede value {id}");
        self.instructions.push(Instruction { opcode: opcode.into(), operands: operands.into() });
        id
    }

    /// Appends the constant `value`.
    pub fn push_constant(&mut self, value: f64) -> ExprId {
        self.push(Opcode::Constant(value), &[])
    }

    /// Appends `if compare(left, right) { if_true } else { if_false }`.
    pub fn push_select(
        &mut self,
        compare: Compare,
        [left, right]: [ExprId; 2],
        if_true: ExprId,
        if_false: ExprId,
    ) -> ExprId {
        let (predicate, [left, right]) = match compare {
            Compare::Equal => (Predicate::Equal, [left, right]),
            Compare::Less => (Predicate::Less, [left, right]),
            Compare::LessOrEqual => (Predicate::LessOrEqual, [left, right]),
            Compare::Greater => (Predicate::Less, [right, left]),
            Compare::GreaterOrEqual => (Predicate::LessOrEqual, [right, left]),
        };
        self.push(Opcode::Select(predicate), &[left, right, if_true, if_false])
    }

    /// Appends `if operand == constant { if_true } else { if_false }`.
    pub fn push_select_equal(&mut self, operand: ExprId, constant: f64, if_true: ExprId, if_false: ExprId) -> ExprId {
        let constant = self.push_constant(constant);
        self.push_select(Compare::Equal, [operand, constant], if_true, if_false)
    }

    /// Appends `if operand.is_nan() { if_true } else { if_false }`.
    pub fn push_select_nan(&mut self, operand: ExprId, if_true: ExprId, if_false: ExprId) -> ExprId {
        self.push_select(Compare::Equal, [operand, operand], if_false, if_true)
    }
}

/// An expression with one result: a function from scalar arguments to a scalar.
#[derive(Clone, Debug, PartialEq)]
pub struct ScalarFunction {
    /// The body.
    pub expression: Expression,
    /// The value that the function returns.
    pub result: ExprId,
}

impl ScalarFunction {
    /// The number of instructions that are neither inputs nor constants.
    pub fn operation_count(&self) -> usize {
        self.expression.instructions().iter().filter(|instruction| !instruction.operands.is_empty()).count()
    }

    /// Applies the function to `arguments`, and returns the result.
    ///
    /// `emit` translates each instruction except the inputs, in order. A `V` may be a value of another expression,
    /// a shader variable or a number.
    ///
    /// # Panics
    ///
    /// Panics if there are fewer `arguments` than inputs.
    pub fn inline<V: Clone>(&self, arguments: &[V], mut emit: impl FnMut(Opcode, &[V]) -> V) -> V {
        let mut values: SmallVec<[V; 8]> = SmallVec::new();
        let mut input_count = 0;
        for Instruction { opcode, operands } in self.expression.instructions() {
            if *opcode == Opcode::Input {
                values.push(arguments[input_count].clone());
                input_count += 1;
            } else {
                let operands: SmallVec<[V; 4]> = operands.iter().map(|&id| values[id as usize].clone()).collect();
                values.push(emit(*opcode, &operands));
            }
        }
        values.swap_remove(self.result as usize)
    }
}
