//! Compiles an expression for the interpreter: orders instructions to keep few values live, and allocates registers.

use veronnx_onnx_ir::ops::{Arithmetic, Reduction, Unary};
use veronnx_onnx_ir::{Error, Result};
use veronnx_runtime::expression::{ExprId, Instruction, Opcode, Predicate};

use super::expression::{AffineWeights, MAX_DOT_PRODUCTS, RowExpression, RowOpcode};
use crate::real::Real;

pub(super) type Register = u32;

#[derive(Clone, Copy)]
pub(super) enum Operand<T> {
    Register(Register),
    Constant(T),
}

#[derive(Clone, Copy)]
pub(super) enum BinaryOp {
    Add,
    Sub,
    Mul,
    Div,
}

/// An operation, its destination register and its operands.
pub(super) enum RegisterInstruction<T> {
    Binary(BinaryOp, Register, [Operand<T>; 2]),
    Select(Predicate, Register, [Operand<T>; 4]),
    Unary(Unary, Register, Operand<T>),
    Reduce(Reduction, Register, Box<[Operand<T>]>),
    DotProducts(Box<DotProducts<T>>),
}

pub(super) struct DotProducts<T> {
    pub destinations: Vec<Register>,
    pub biases: [T; MAX_DOT_PRODUCTS],
    /// Each operand, with its weight in each dot product.
    pub terms: Vec<(Operand<T>, [T; MAX_DOT_PRODUCTS])>,
}

/// The inputs are in the first registers, in order. No instruction writes a register that it reads.
pub(super) struct Program<T> {
    pub instructions: Vec<RegisterInstruction<T>>,
    pub register_count: usize,
    pub outputs: Vec<Operand<T>>,
}

impl<T: Real> Program<T> {
    /// Compiles the instructions of `expression` that `output_ids` depend on.
    pub fn compile(expression: &RowExpression, output_ids: &[ExprId]) -> Result<Self> {
        let source = expression.instructions();
        let schedule = schedule_depth_first(source, output_ids);
        let mut remaining_uses = count_uses(source, &schedule, output_ids);

        let mut allocator = RegisterAllocator::default();
        let mut locations: Vec<_> = source
            .iter()
            .map(|instruction| match instruction.opcode {
                RowOpcode::Elementwise(Opcode::Input) => Operand::Register(allocator.allocate()),
                RowOpcode::Elementwise(Opcode::Constant(value)) => Operand::Constant(T::from_f64(value)),
                // A placeholder until the instruction is compiled.
                _ => Operand::Constant(T::nan()),
            })
            .collect();

        let mut instructions = Vec::new();
        for id in schedule {
            let Instruction { opcode, operands } = &source[id];
            let result_ids = match opcode {
                RowOpcode::Elementwise(Opcode::Input | Opcode::Constant(_)) | RowOpcode::NextDotProduct => continue,
                RowOpcode::DotProducts(columns) => id..id + columns.len(),
                _ => id..id + 1,
            };

            let mut destinations = Vec::new();
            for result_id in result_ids.clone() {
                let register = allocator.allocate();
                locations[result_id] = Operand::Register(register);
                destinations.push(register);
            }
            let operand_locations = operands.iter().map(|&operand| locations[operand as usize]).collect();
            instructions.push(compile_instruction(opcode, destinations, operand_locations)?);

            for unused_id in result_ids.filter(|&result_id| remaining_uses[result_id] == 0) {
                allocator.release(locations[unused_id]);
            }
            for &operand in operands {
                remaining_uses[operand as usize] -= 1;
                if remaining_uses[operand as usize] == 0 {
                    allocator.release(locations[operand as usize]);
                }
            }
        }

        let outputs = output_ids.iter().map(|&id| locations[id as usize]).collect();
        Ok(Self { instructions, register_count: allocator.register_count as usize, outputs })
    }

    /// Estimates the time for one row of a full block.
    pub fn estimate_nanoseconds_per_row(&self) -> f64 {
        let costs = self.instructions.iter().map(|instruction| match instruction {
            RegisterInstruction::Binary(..) | RegisterInstruction::Select(..) => 1,
            RegisterInstruction::Unary(..) => 10,
            RegisterInstruction::Reduce(_, _, operands) => operands.len(),
            RegisterInstruction::DotProducts(products) => 2 * products.terms.len(),
        });
        (costs.sum::<usize>() + self.register_count) as f64 * 0.007 * size_of::<T>() as f64
    }
}

#[derive(Default)]
struct RegisterAllocator {
    register_count: Register,
    free_registers: Vec<Register>,
}

impl RegisterAllocator {
    fn allocate(&mut self) -> Register {
        self.free_registers.pop().unwrap_or_else(|| {
            self.register_count += 1;
            self.register_count - 1
        })
    }

    fn release<T>(&mut self, location: Operand<T>) {
        if let Operand::Register(register) = location {
            self.free_registers.push(register);
        }
    }
}

/// Returns the ids that `output_ids` depend on in post-order, so that each directly follows its last operand.
fn schedule_depth_first(source: &[Instruction<RowOpcode>], output_ids: &[ExprId]) -> Vec<usize> {
    let mut schedule = Vec::new();
    let mut is_visited = vec![false; source.len()];
    let mut stack: Vec<_> = output_ids.iter().rev().map(|&id| (id as usize, false)).collect();
    while let Some((id, are_operands_scheduled)) = stack.pop() {
        if are_operands_scheduled {
            schedule.push(id);
        } else if !is_visited[id] {
            is_visited[id] = true;
            stack.push((id, true));
            stack.extend(source[id].operands.iter().rev().map(|&operand| (operand as usize, false)));
        }
    }
    schedule
}

/// Counts the uses of each value, as an operand in `schedule` or as an output.
fn count_uses(source: &[Instruction<RowOpcode>], schedule: &[usize], output_ids: &[ExprId]) -> Vec<u32> {
    // The operand of a `NextDotProduct` only orders it, and is not read.
    let executed =
        schedule.iter().map(|&id| &source[id]).filter(|instruction| instruction.opcode != RowOpcode::NextDotProduct);
    let mut use_counts = vec![0; source.len()];
    for &id in executed.flat_map(|instruction| &instruction.operands).chain(output_ids) {
        use_counts[id as usize] += 1;
    }
    use_counts
}

fn compile_instruction<T: Real>(
    opcode: &RowOpcode,
    destinations: Vec<Register>,
    operands: Vec<Operand<T>>,
) -> Result<RegisterInstruction<T>> {
    let destination = destinations[0];
    let make_binary = |operation| RegisterInstruction::Binary(operation, destination, [operands[0], operands[1]]);
    Ok(match *opcode {
        RowOpcode::Elementwise(Opcode::Binary(Arithmetic::Add)) => make_binary(BinaryOp::Add),
        RowOpcode::Elementwise(Opcode::Binary(Arithmetic::Sub)) => make_binary(BinaryOp::Sub),
        RowOpcode::Elementwise(Opcode::Binary(Arithmetic::Mul)) => make_binary(BinaryOp::Mul),
        RowOpcode::Elementwise(Opcode::Binary(Arithmetic::Div)) => make_binary(BinaryOp::Div),
        RowOpcode::Elementwise(Opcode::Select(predicate)) => {
            RegisterInstruction::Select(predicate, destination, std::array::from_fn(|index| operands[index]))
        }
        RowOpcode::Elementwise(Opcode::Unary(function)) => {
            RegisterInstruction::Unary(function, destination, operands[0])
        }
        RowOpcode::Reduce(reduction) => RegisterInstruction::Reduce(reduction, destination, operands.into()),
        RowOpcode::DotProducts(ref columns) => {
            RegisterInstruction::DotProducts(Box::new(compile_dot_products(columns, destinations, operands)))
        }
        _ => return Err(Error::backend(format_args!("the row program interpreter does not implement {opcode:?}"))),
    })
}

/// Transposes the coefficients of `columns`, and pads them with zeros to [`MAX_DOT_PRODUCTS`] columns.
fn compile_dot_products<T: Real>(
    columns: &[AffineWeights],
    destinations: Vec<Register>,
    operands: Vec<Operand<T>>,
) -> DotProducts<T> {
    let gather_coefficients = |get_coefficient: &dyn Fn(&AffineWeights) -> f64| {
        std::array::from_fn(|index| T::from_f64(columns.get(index).map_or(0.0, get_coefficient)))
    };
    let terms = operands
        .into_iter()
        .enumerate()
        .map(|(operand_index, operand)| (operand, gather_coefficients(&|column| column.weights[operand_index])))
        .collect();
    DotProducts { destinations, biases: gather_coefficients(&|column| column.bias), terms }
}
