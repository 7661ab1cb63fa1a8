//! Matrix multiplication, tiled through workgroup memory.
//!
//! The operands are functions of their coordinates, so convolution and attention use the same kernel.

use veronnx_onnx_ir::{ElementType, Result};
use veronnx_runtime::DeviceTensor;

use crate::context::Gpu;
use crate::coordinates::unravel_index;
use crate::primitives::ReduceOp;
use crate::scalar_type::ScalarType;
use crate::shader::{Operand, ShaderValue, emit_declaration, emit_expression, emit_statement, emit_store};
use crate::tensor::TensorExt;

/// A workgroup computes a square output tile of this size, and each invocation 4 by 4 of its elements.
const TILE_SIZE: usize = 64;

/// The maximum inner size for which the loops of a tile stay within [`MAX_ITERATIONS`](crate::limits::MAX_ITERATIONS).
const MAX_TILED_INNER_SIZE: usize = 32 << 10;

/// Below this output dimension, a tile would be mostly padding.
const MIN_TILED_DIMENSION: usize = 8;

/// The batch index, row and column of a matrix element.
pub(crate) type MatrixCoords = [ShaderValue; 3];

/// Loads one element of an operand.
pub(crate) type MatrixLoader<'a> = &'a dyn Fn(MatrixCoords) -> ShaderValue;

/// A batch of matrix products.
pub(crate) struct BatchedMatMul<'a> {
    /// The batch size, row count and column count of the output.
    pub shape: [usize; 3],
    /// The number of terms in each sum.
    pub inner_size: usize,
    /// The row count or the column count, whichever is independent of the model's batch size. It selects the kernel.
    pub static_dimension: usize,
    pub scalar_type: ScalarType,
    /// Whether each term is a squared difference instead of a product.
    pub is_distance: bool,
    pub load_left: MatrixLoader<'a>,
    pub load_right: MatrixLoader<'a>,
}

impl<'a> BatchedMatMul<'a> {
    pub fn new(
        scalar_type: ScalarType,
        shape: [usize; 3],
        inner_size: usize,
        load_left: MatrixLoader<'a>,
        load_right: MatrixLoader<'a>,
    ) -> Self {
        Self { shape, inner_size, static_dimension: shape[2], scalar_type, is_distance: false, load_left, load_right }
    }

    /// Computes the products. `epilogue` maps each sum and its coordinates to the output element.
    pub fn run(
        &self,
        gpu: &Gpu,
        output_type: ElementType,
        epilogue: impl FnOnce(ShaderValue, MatrixCoords) -> ShaderValue,
    ) -> Result<DeviceTensor> {
        let can_tile = self.static_dimension >= MIN_TILED_DIMENSION
            && self.inner_size <= MAX_TILED_INNER_SIZE
            && !self.scalar_type.is_64_bit();
        if can_tile {
            return self.run_tiled(gpu, output_type, epilogue);
        }

        let sums = gpu.reduce(ReduceOp::Sum, self.scalar_type, &self.shape, self.inner_size, &|coords, k| {
            let left = (self.load_left)([coords[0], coords[1], k]).convert(self.scalar_type);
            let right = (self.load_right)([coords[0], k, coords[2]]);
            if self.is_distance { (left - right) * (left - right) } else { left * right }
        })?;
        gpu.generate(output_type, &self.shape, |coords| {
            epilogue(sums.load_at(coords), [coords[0], coords[1], coords[2]])
        })
    }

    fn run_tiled(
        &self,
        gpu: &Gpu,
        output_type: ElementType,
        epilogue: impl FnOnce(ShaderValue, MatrixCoords) -> ShaderValue,
    ) -> Result<DeviceTensor> {
        let output = gpu.allocate(output_type, &self.shape)?;
        if output.len() == 0 {
            return Ok(output);
        }

        let [batch_size, row_count, column_count] = self.shape;
        let tile_counts = [batch_size, row_count.div_ceil(TILE_SIZE), column_count.div_ceil(TILE_SIZE)];
        gpu.launch_shader(tile_counts.iter().product(), |workgroup_index, local_index| {
            let tile_coords = unravel_index(workgroup_index, &tile_counts);
            let batch = tile_coords[0];
            let first_row = tile_coords[1] * TILE_SIZE as i32;
            let first_column = tile_coords[2] * TILE_SIZE as i32;
            self.emit_accumulation([batch, first_row, first_column], local_index);

            emit_statement("for (var sum_index = 0; sum_index < 16; sum_index++) {");
            let sum_index = emit_expression(ScalarType::I32, "sum_index");
            let sum = emit_expression(self.scalar_type, "sums[sum_index / 4][sum_index % 4]");
            let row = first_row + local_index / 16 + sum_index / 4 * 16;
            let column = first_column + local_index % 16 + sum_index % 4 * 16;
            let is_padding = !(row.lt(row_count) & column.lt(column_count));
            emit_statement(format_args!("if ({is_padding}) {{ continue; }}"));
            emit_store(&output, (batch * row_count + row) * column_count + column, epilogue(sum, [batch, row, column]));
            emit_statement("}");
        })?;
        Ok(output)
    }

    /// Emits the loop that accumulates an invocation's results in the WGSL variable `sums`.
    /// Each iteration stages 16 terms of both operands in workgroup memory.
    fn emit_accumulation(&self, [batch, first_row, first_column]: MatrixCoords, local_index: ShaderValue) {
        let scalar_type = self.scalar_type;
        let inner_size = self.inner_size.to_value(ScalarType::I32);
        let [_, row_count, column_count] = self.shape;

        // The odd stride of `left_tile` avoids memory bank conflicts on writes.
        emit_declaration(format_args!("var<workgroup> left_tile: array<{scalar_type}, 16 * 65>;"));
        emit_declaration(format_args!("var<workgroup> right_tile: array<{scalar_type}, 16 * 64>;"));
        emit_statement(format_args!(
            "var sums = array<vec4<{scalar_type}>, 4>();
            for (var k_start = 0; k_start < {inner_size}; k_start += 16) {{
            for (var load_step = 0; load_step < 4; load_step++) {{"
        ));
        let k_start = emit_expression(ScalarType::I32, "k_start");
        let load_step = emit_expression(ScalarType::I32, "load_step");
        let load_or_zero = |k_offset: ShaderValue, load: &dyn Fn(ShaderValue) -> ShaderValue| {
            let is_in_range = (k_start + k_offset).lt(inner_size);
            is_in_range.select(load((k_start + k_offset).min(inner_size - 1)).convert(scalar_type), 0)
        };

        let row = local_index / 16 + load_step * 16;
        let left_k = local_index % 16;
        let column = local_index % 64;
        let right_k = local_index / 64 + load_step * 4;
        let left = load_or_zero(left_k, &|k| (self.load_left)([batch, (first_row + row).min(row_count - 1), k]));
        let right =
            load_or_zero(right_k, &|k| (self.load_right)([batch, k, (first_column + column).min(column_count - 1)]));

        let term = if self.is_distance { "(a - b) * (a - b)" } else { "a * b" };
        let updates = [0, 1, 2, 3].map(|index| {
            format!("{{ let a = left_tile[k * 65u + local_index / 16u + {index} * 16]; sums[{index}] += {term}; }}")
        });
        emit_statement(format_args!(
            "left_tile[{left_k} * 65 + {row}] = {left};
            right_tile[{right_k} * 64 + {column}] = {right};
            }}
            workgroupBarrier();
            for (var k = 0u; k < 16u; k++) {{
                let start = k * 64u + local_index % 16u;
                let b = vec4(
                    right_tile[start], right_tile[start + 16u], right_tile[start + 32u], right_tile[start + 48u]
                );
                {}
            }}
            workgroupBarrier();
            }}",
            updates.concat()
        ));
    }
}
