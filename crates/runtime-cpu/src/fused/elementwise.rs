//! The kernel of [`FusedElementwise`]. It makes one pass over memory, and is bit-identical to the unfused nodes.

use fearless_simd::{Level, dispatch};
use veronnx_onnx_ir::ops::{Activation, Arithmetic};
use veronnx_onnx_ir::{Result, Tensor};
use veronnx_runtime::expression::{ExprId, FusedElementwise, Instruction, Opcode};

use crate::context::{CpuContext, KernelContext};
use crate::number::Number;
use crate::ops::binary::pow_in_place;
use crate::ops::unary::{FUNCTION_NANOSECONDS, apply_activation};

/// The number of elements to which each instruction is applied at a time.
const BLOCK_LEN: usize = 512;

pub(crate) fn run_fused_elementwise(
    cpu: &CpuContext,
    operator: &FusedElementwise,
    context: &KernelContext<'_>,
) -> Result<Tensor> {
    let input = context.tensor(0)?.values::<f32>()?;
    let function = operator.function();
    let instructions = function.expression.instructions();

    context.make_output(cpu.fill_parallel(input.len(), BLOCK_LEN, 2.0 * FUNCTION_NANOSECONDS, &|offset, output| {
        for (input, output) in input[offset..][..output.len()].chunks(BLOCK_LEN).zip(output.chunks_mut(BLOCK_LEN)) {
            BlockEvaluator { level: cpu.level(), instructions, input }.evaluate(function.result, output);
        }
    }))
}

/// Evaluates an expression on one block of the input.
///
/// Each operation's value has one use, so it is computed in place in the buffer of its consumer.
struct BlockEvaluator<'a> {
    level: Level,
    instructions: &'a [Instruction],
    input: &'a [f32],
}

impl BlockEvaluator<'_> {
    /// Writes the value `id` to `output`.
    fn evaluate(&self, id: ExprId, output: &mut [f32]) {
        let Instruction { opcode, operands } = &self.instructions[id as usize];
        match *opcode {
            Opcode::Input => output.copy_from_slice(self.input),
            Opcode::Constant(value) => output.fill(value as f32),
            Opcode::Unary(function) => self.evaluate_activation(Activation::Unary(function), operands[0], output),
            Opcode::Activation(activation) => self.evaluate_activation(activation, operands[0], output),
            Opcode::Power(exponent) => {
                self.evaluate(operands[0], output);
                pow_in_place(self.level, output, exponent);
            }
            Opcode::Binary(operation) => self.evaluate_binary(operation, operands[0], operands[1], output),
            Opcode::Select(_) => unreachable!("the function of a FusedElementwise has no Select"),
        }
    }

    fn evaluate_activation(&self, activation: Activation, operand: ExprId, output: &mut [f32]) {
        self.evaluate(operand, output);
        apply_activation(self.level, activation, output.into());
    }

    fn evaluate_binary(&self, operation: Arithmetic, mut left: ExprId, mut right: ExprId, output: &mut [f32]) {
        // An input or a constant needs no temporary buffer as the right operand.
        let is_commutative = matches!(operation, Arithmetic::Add | Arithmetic::Mul);
        if is_commutative && self.instructions[left as usize].operands.is_empty() {
            std::mem::swap(&mut left, &mut right);
        }

        self.evaluate(left, output);
        match self.instructions[right as usize].opcode {
            Opcode::Input => apply_binary(self.level, operation, output, self.input.iter().copied()),
            Opcode::Constant(value) => {
                let value = value as f32;
                apply_binary(self.level, operation, output, self.input.iter().map(move |_| value));
            }
            _ => {
                let right_values = &mut [0.0; BLOCK_LEN][..self.input.len()];
                self.evaluate(right, right_values);
                apply_binary(self.level, operation, output, right_values.iter().copied());
            }
        }
    }
}

/// Replaces each of `left_values` with `operation(left, right)`.
fn apply_binary(level: Level, operation: Arithmetic, left_values: &mut [f32], right_values: impl Iterator<Item = f32>) {
    #[inline(always)]
    fn update(left_values: &mut [f32], right_values: impl Iterator<Item = f32>, function: impl Fn(f32, f32) -> f32) {
        for (left, right) in left_values.iter_mut().zip(right_values) {
            *left = function(*left, right);
        }
    }

    dispatch!(level, _ => match operation {
        Arithmetic::Add => update(left_values, right_values, f32::scalar_add),
        Arithmetic::Sub => update(left_values, right_values, f32::scalar_sub),
        Arithmetic::Mul => update(left_values, right_values, f32::scalar_mul),
        Arithmetic::Div => update(left_values, right_values, f32::scalar_div),
        Arithmetic::Min => update(left_values, right_values, f32::min_or_nan),
        Arithmetic::Max => update(left_values, right_values, f32::max_or_nan),
    });
}
