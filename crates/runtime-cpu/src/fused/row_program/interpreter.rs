//! Runs a program on blocks of rows. A register holds one value for every row of a block.
#![expect(clippy::needless_range_loop, reason = "constant index ranges keep vectors in the CPU's registers")]

use std::cell::RefCell;

use bytemuck::Zeroable;
use fearless_simd::prelude::*;
use fearless_simd::{Level, Simd, dispatch, f64x8};
use veronnx_onnx_ir::ops::Reduction;
use veronnx_runtime::expression::Predicate;

use super::expression::MAX_DOT_PRODUCTS;
use super::program::{BinaryOp, DotProducts, Operand, Program, Register, RegisterInstruction};
use crate::lanes::{AlignedVector, read_narrow, read_tile, write_narrow, write_tile};
use crate::ops::unary::apply_unary;
use crate::real::Real;

/// The number of SIMD vectors per register. A batch of only a few rows uses one.
const MAX_VECTORS_PER_REGISTER: usize = 4;

/// Row-major `values` with `width` elements per row.
#[derive(Clone, Copy)]
pub(super) struct Matrix<Values> {
    pub values: Values,
    pub width: usize,
}

/// Computes `outputs` from `inputs`, all of which have `row_count` rows.
pub(super) fn run_program<T: Real>(
    level: Level,
    program: &Program<T>,
    row_count: usize,
    inputs: &[Matrix<&[T]>],
    outputs: &mut [Matrix<&mut [T]>],
) {
    thread_local! {
        static REGISTER_MEMORY: RefCell<Vec<AlignedVector>> = const { RefCell::new(Vec::new()) };
    }

    REGISTER_MEMORY.with_borrow_mut(|memory| {
        memory.resize(memory.len().max(program.register_count * MAX_VECTORS_PER_REGISTER), AlignedVector::zeroed());
        if row_count <= 2 * T::LANES {
            dispatch!(level, simd => Interpreter::<_, 1>::new(simd, memory).run(program, row_count, inputs, outputs));
        } else {
            dispatch!(level, simd => {
                Interpreter::<_, MAX_VECTORS_PER_REGISTER>::new(simd, memory).run(program, row_count, inputs, outputs)
            });
        }
    });
}

struct Interpreter<'a, S, const VECTOR_COUNT: usize> {
    simd: S,
    registers: &'a mut [[AlignedVector; VECTOR_COUNT]],
}

impl<'a, S: Simd, const VECTOR_COUNT: usize> Interpreter<'a, S, VECTOR_COUNT> {
    #[inline(always)]
    fn new(simd: S, memory: &'a mut [AlignedVector]) -> Self {
        Self { simd, registers: memory.as_chunks_mut().0 }
    }

    #[inline(always)]
    fn run<T: Real>(
        &mut self,
        program: &Program<T>,
        row_count: usize,
        inputs: &[Matrix<&[T]>],
        outputs: &mut [Matrix<&mut [T]>],
    ) {
        for first_row in (0..row_count).step_by(VECTOR_COUNT * T::LANES) {
            let block_row_count = (row_count - first_row).min(VECTOR_COUNT * T::LANES);

            let mut first_register = 0;
            for &Matrix { values, width } in inputs {
                self.load_rows(&values[first_row * width..], width, block_row_count, first_register);
                first_register += width;
            }

            for instruction in &program.instructions {
                self.execute(instruction, block_row_count);
            }

            let mut remaining_columns = program.outputs.as_slice();
            for Matrix { values, width } in &mut *outputs {
                let columns;
                (columns, remaining_columns) = remaining_columns.split_at(*width);
                self.store_rows(columns, block_row_count, &mut values[first_row * columns.len()..]);
            }
        }
    }

    /// Transposes the first `row_count` rows of `matrix` into the `width` registers that start at `first_register`.
    #[inline(always)]
    fn load_rows<T: Real>(&mut self, matrix: &[T], width: usize, row_count: usize, first_register: usize) {
        let simd = self.simd;
        let registers = &mut self.registers[first_register..][..width];
        if row_count == 1 {
            for (register, &value) in registers.iter_mut().zip(matrix) {
                register[0].set::<S, T>(T::Vector::<S>::splat(simd, value));
            }
            return;
        }

        for vector_index in 0..row_count.div_ceil(T::LANES).min(VECTOR_COUNT) {
            let rows = &matrix[vector_index * T::LANES * width..];
            for (tile_index, registers) in registers.chunks_mut(T::LANES).enumerate() {
                macro_rules! set_registers {
                    ($columns:expr) => {{
                        let columns = $columns;
                        for column in 0..columns.len().min(T::LANES) {
                            let Some(register) = registers.get_mut(column) else { break };
                            register[vector_index].set::<S, T>(columns[column]);
                        }
                    }};
                }
                match width {
                    1 => set_registers!(read_narrow::<S, T, 1>(simd, rows)),
                    2 => set_registers!(read_narrow::<S, T, 2>(simd, rows)),
                    4 => set_registers!(read_narrow::<S, T, 4>(simd, rows)),
                    _ => set_registers!(read_tile::<S, T>(simd, &rows[tile_index * T::LANES..], width)),
                }
            }
        }
    }

    /// Transposes `columns` into the first `row_count` rows of `matrix`.
    ///
    /// A store may overrun into later rows, which are overwritten when they are stored.
    #[inline(always)]
    fn store_rows<T: Real>(&self, columns: &[Operand<T>], row_count: usize, matrix: &mut [T]) {
        if row_count == 1 {
            for (value, &column) in matrix.iter_mut().zip(columns) {
                *value = self.read_vector(column, 0).as_slice()[0];
            }
            return;
        }

        let width = columns.len();
        for vector_index in 0..row_count.div_ceil(T::LANES).min(VECTOR_COUNT) {
            let rows = &mut matrix[vector_index * T::LANES * width..];
            for (tile_index, tile_columns) in columns.chunks(T::LANES).enumerate().rev() {
                let tile = &mut rows[tile_index * T::LANES..];
                match width {
                    1 => write_narrow::<S, T, 1>(self.gather_vectors(tile_columns, vector_index), tile),
                    2 => write_narrow::<S, T, 2>(self.gather_vectors(tile_columns, vector_index), tile),
                    4 => write_narrow::<S, T, 4>(self.gather_vectors(tile_columns, vector_index), tile),
                    _ => write_tile::<S, T>(self.gather_vectors(tile_columns, vector_index), tile, width),
                }
            }
        }
    }

    /// Returns the vector at `vector_index` of each of `operands`, padded with zero vectors.
    #[inline(always)]
    fn gather_vectors<T: Real, const N: usize>(
        &self,
        operands: &[Operand<T>],
        vector_index: usize,
    ) -> [T::Vector<S>; N] {
        let mut vectors = [T::Vector::<S>::splat(self.simd, T::zero()); N];
        for index in 0..N.min(T::LANES) {
            if let Some(&operand) = operands.get(index) {
                vectors[index] = self.read_vector(operand, vector_index);
            }
        }
        vectors
    }

    #[inline(always)]
    fn read_vector<T: Real>(&self, operand: Operand<T>, vector_index: usize) -> T::Vector<S> {
        match operand {
            Operand::Register(register) => self.registers[register as usize][vector_index].get::<S, T>(self.simd),
            Operand::Constant(value) => T::Vector::<S>::splat(self.simd, value),
        }
    }

    #[inline(always)]
    fn read_operand<T: Real>(&self, operand: Operand<T>) -> [T::Vector<S>; VECTOR_COUNT] {
        match operand {
            Operand::Constant(value) => [T::Vector::<S>::splat(self.simd, value); VECTOR_COUNT],
            Operand::Register(register) => {
                let register = &self.registers[register as usize];
                let mut vectors = [register[0].get::<S, T>(self.simd); VECTOR_COUNT];
                for vector_index in 1..VECTOR_COUNT {
                    vectors[vector_index] = register[vector_index].get::<S, T>(self.simd);
                }
                vectors
            }
        }
    }

    #[inline(always)]
    fn execute<T: Real>(&mut self, instruction: &RegisterInstruction<T>, row_count: usize) {
        macro_rules! write_register {
            ($destination:expr, |$index:ident| $value:expr) => {{
                let register = &mut self.registers[$destination as usize];
                for $index in 0..VECTOR_COUNT {
                    register[$index].set::<S, T>($value);
                }
            }};
        }

        match *instruction {
            RegisterInstruction::Binary(operation, destination, [left, right]) => {
                let left = self.read_operand(left);
                let right = self.read_operand(right);
                match operation {
                    BinaryOp::Add => write_register!(destination, |i| left[i] + right[i]),
                    BinaryOp::Sub => write_register!(destination, |i| left[i] - right[i]),
                    BinaryOp::Mul => write_register!(destination, |i| left[i] * right[i]),
                    BinaryOp::Div => write_register!(destination, |i| left[i] / right[i]),
                }
            }
            RegisterInstruction::Select(predicate, destination, [left, right, if_true, if_false]) => {
                let left = self.read_operand(left);
                let right = self.read_operand(right);
                let if_true = self.read_operand(if_true);
                let if_false = self.read_operand(if_false);
                match predicate {
                    Predicate::Equal => {
                        write_register!(destination, |i| left[i].simd_eq(right[i]).select(if_true[i], if_false[i]))
                    }
                    Predicate::Less => {
                        write_register!(destination, |i| left[i].simd_lt(right[i]).select(if_true[i], if_false[i]))
                    }
                    Predicate::LessOrEqual => {
                        write_register!(destination, |i| left[i].simd_le(right[i]).select(if_true[i], if_false[i]))
                    }
                }
            }
            RegisterInstruction::Unary(function, destination, operand) => {
                let operand = self.read_operand(operand);
                write_register!(destination, |i| operand[i]);
                apply_unary(
                    self.simd.level(),
                    function,
                    (&mut self.register_values::<T>(destination)[..row_count]).into(),
                );
            }
            RegisterInstruction::Reduce(reduction, destination, ref operands) => {
                self.execute_reduce(reduction, destination, operands)
            }
            RegisterInstruction::DotProducts(ref products) => match products.destinations.len() {
                1 => self.execute_dot_products::<T, 1>(products),
                2 | 3 => self.execute_dot_products::<T, 3>(products),
                _ => self.execute_dot_products::<T, MAX_DOT_PRODUCTS>(products),
            },
        }
    }

    #[inline(always)]
    fn register_values<T: Real>(&mut self, register: Register) -> &mut [T] {
        bytemuck::cast_slice_mut(&mut self.registers[register as usize])
    }

    #[inline(always)]
    fn execute_reduce<T: Real>(&mut self, reduction: Reduction, destination: Register, operands: &[Operand<T>]) {
        let zeros = [[f64x8::splat(self.simd, 0.0); 2]; VECTOR_COUNT];
        let mut sums = zeros;
        macro_rules! accumulate {
            (|$value:ident| $term:expr) => {
                // With one running sum, a large term would round every small term that follows it.
                for block in operands.chunks(8) {
                    let mut partial_sums = zeros;
                    for &operand in block {
                        let vectors = self.read_operand(operand);
                        for vector_index in 0..VECTOR_COUNT {
                            let halves = T::widen_vector::<S>(vectors[vector_index]);
                            for half in 0..T::LANES / 8 {
                                let $value = halves[half];
                                partial_sums[vector_index][half] += $term;
                            }
                        }
                    }
                    for vector_index in 0..VECTOR_COUNT {
                        for half in 0..T::LANES / 8 {
                            sums[vector_index][half] += partial_sums[vector_index][half];
                        }
                    }
                }
            };
        }
        match reduction {
            Reduction::SumSquare | Reduction::L2 => accumulate!(|value| value * value),
            Reduction::L1 => accumulate!(|value| value.abs()),
            _ => accumulate!(|value| value),
        }

        for vector_index in 0..VECTOR_COUNT {
            let [low, high] = sums[vector_index];
            self.registers[destination as usize][vector_index].set::<S, T>(T::narrow_vector::<S>(match reduction {
                Reduction::Mean => [low / operands.len() as f64, high / operands.len() as f64],
                Reduction::L2 => [low.sqrt(), high.sqrt()],
                _ => [low, high],
            }));
        }
    }

    #[inline(always)]
    fn execute_dot_products<T: Real, const SUM_COUNT: usize>(&mut self, products: &DotProducts<T>) {
        // Only a CPU with 32 registers of 64 bytes can hold the sums of all vectors at once.
        let vectors_per_pass = if S::u8s::LEN == size_of::<AlignedVector>() { VECTOR_COUNT } else { 1 };
        for first_vector in (0..VECTOR_COUNT).step_by(vectors_per_pass) {
            let mut sums = [[T::Vector::<S>::splat(self.simd, T::zero()); VECTOR_COUNT]; SUM_COUNT];
            for sum_index in 0..SUM_COUNT {
                sums[sum_index] = [T::Vector::<S>::splat(self.simd, products.biases[sum_index]); VECTOR_COUNT];
            }

            for (operand, weights) in &products.terms {
                let mut vectors = [self.read_vector(*operand, first_vector); VECTOR_COUNT];
                if vectors_per_pass > 1 {
                    vectors = self.read_operand(*operand);
                }
                for sum_index in 0..SUM_COUNT {
                    for vector_index in 0..vectors_per_pass {
                        let weight = T::Vector::<S>::splat(self.simd, weights[sum_index]);
                        sums[sum_index][vector_index] =
                            vectors[vector_index].mul_add(weight, sums[sum_index][vector_index]);
                    }
                }
            }

            for sum_index in 0..SUM_COUNT {
                if let Some(&destination) = products.destinations.get(sum_index) {
                    for vector_index in 0..vectors_per_pass {
                        self.registers[destination as usize][first_vector + vector_index]
                            .set::<S, T>(sums[sum_index][vector_index]);
                    }
                }
            }
        }
    }
}
