//! Matrix multiplication. The right operand is packed, at load time if it is constant.
//! The reference implementation uses ndarray.

use std::num::Wrapping;
use std::sync::Arc;

use ndarray::linalg::general_mat_mul;
use ndarray::{ArrayView2, ArrayViewMut2, Axis, LinalgScalar};
use veronnx_onnx_ir::ops::{Arithmetic, Facts, Gemm, GroupedMatMul, MatMul};
use veronnx_onnx_ir::{ElementType, Error, Operator, Result, Tensor, TensorFact, check_allocation};
use veronnx_runtime::{RunControl, make_kernel, single_output};

use super::binary::apply_arithmetic;
use super::indices::check_index;
use crate::context::{CpuContext, KernelContext, KernelResult};
use crate::conversion::cast;
use crate::gemm::Panels;
use crate::operands::{build_output, cast_to_output_type, promote_type, read_reals, select_real_type, with_real};
use crate::real::Real;
use crate::strides::StridedRuns;
use crate::transposes::transpose_parallel;

/// If each right operand has fewer elements, threads divide the batch among them instead of each product.
const SMALL_MATRIX_LEN: usize = 32 << 10;

/// The number of rows that the reference product computes between two checks for cancellation.
const REFERENCE_CHUNK_ROWS: usize = 1024;

pub(crate) fn build_matmul_kernel(cpu: &CpuContext, _: Arc<MatMul>, inputs: Facts<'_>) -> KernelResult {
    let matmul = MatMulKernel::new(cpu, inputs, false)?;
    Ok(make_kernel(move |call: &KernelContext<'_>| {
        single_output(cast_to_output_type(call, matmul.multiply(call.tensor(0)?, call)?)?)
    }))
}

pub(crate) fn build_gemm_kernel(cpu: &CpuContext, operator: Arc<Gemm>, inputs: Facts<'_>) -> KernelResult {
    let matmul = MatMulKernel::new(cpu, inputs, operator.transpose_b)?;
    Ok(make_kernel(move |call: &KernelContext<'_>| {
        let cpu = &matmul.cpu;
        let left = transpose_matrices_if(cpu, operator.transpose_a, call.tensor(0)?)?;
        let mut result = scale_tensor(cpu, &matmul.multiply(&left, call)?, operator.alpha)?;
        if let Some(addend) = call.optional_input(2)
            && operator.beta != 0.0
        {
            let addend = scale_tensor(cpu, &*promote_type(addend.tensor()?)?, operator.beta)?;
            let addend = cast(&addend, result.element_type())?;
            result = apply_arithmetic(cpu, Arithmetic::Add, &result, &addend, result.shape())?;
        }
        single_output(cast_to_output_type(call, result)?)
    }))
}

/// Swaps the last two axes of `matrices` if `transpose` is true.
pub(super) fn transpose_matrices_if(cpu: &CpuContext, transpose: bool, matrices: &Tensor) -> Result<Tensor> {
    let rank = matrices.rank();
    if !transpose || rank < 2 {
        return Ok(matrices.clone());
    }
    let permutation: Vec<_> = (0..rank - 2).chain([rank - 1, rank - 2]).collect();
    transpose_parallel(cpu, matrices, &permutation)
}

fn scale_tensor(cpu: &CpuContext, tensor: &Tensor, factor: f32) -> Result<Tensor> {
    if factor == 1.0 {
        return Ok(tensor.clone());
    }
    let element_type = if tensor.element_type().is_float() { tensor.element_type() } else { ElementType::F64 };
    let factor = cast(&Tensor::scalar(factor), element_type)?;
    apply_arithmetic(cpu, Arithmetic::Mul, &cast(tensor, element_type)?, &factor, tensor.shape())
}

/// Multiplies a tensor by input 1 of a node, which is packed in advance if it is a constant float matrix or vector.
struct MatMulKernel {
    cpu: CpuContext,
    transpose_right: bool,
    packed_right: Option<PackedMatrix>,
}

enum PackedMatrix {
    F32(Panels<f32>),
    F64(Panels<f64>),
}

/// Packs the vector or matrix `right`, or its transpose, with no intermediate copy.
pub(crate) fn pack_operand<T: Real>(right: &Tensor, is_transposed: bool, bias: &[T]) -> Result<Panels<T>> {
    check_allocation(T::TYPE, right.shape())?;
    let values = T::read_tensor(right)?;
    Ok(match *right.shape() {
        [column_count, inner_size] if is_transposed => Panels::from_transposed(&values, inner_size, column_count, bias),
        _ => Panels::from_matrix(&values, right.row_count(), right.row_len(), bias),
    })
}

impl MatMulKernel {
    fn new(cpu: &CpuContext, inputs: Facts<'_>, transpose_right: bool) -> Result<Self> {
        let mut packed_right = None;
        if let Some(right) = inputs.get(1)?.constant()
            && matches!(right.rank(), 1 | 2)
            && right.element_type().is_float()
            && !right.is_empty()
            && !cpu.is_reference
        {
            packed_right = Some(match right.element_type() {
                ElementType::F64 => PackedMatrix::F64(pack_operand(right, transpose_right, &[])?),
                _ => PackedMatrix::F32(pack_operand(right, transpose_right, &[])?),
            });
        }
        Ok(Self { cpu: cpu.clone(), transpose_right, packed_right })
    }

    fn multiply(&self, left: &Tensor, call: &KernelContext<'_>) -> Result<Tensor> {
        let cpu = &self.cpu;
        match &self.packed_right {
            Some(PackedMatrix::F32(panels)) => call.make_output(panels.compute_product(
                cpu,
                call.control,
                &promote_type(left)?.to_numbers()?,
                &|_| {},
            )?),
            Some(PackedMatrix::F64(panels)) => {
                call.make_output(panels.compute_product(cpu, call.control, left.values()?, &|_| {})?)
            }
            None => {
                let right = transpose_matrices_if(cpu, self.transpose_right, call.tensor(1)?)?;
                compute_matmul(cpu, call.control, left, &right)
            }
        }
    }
}

/// Computes NumPy's `matmul`. The result has the compute type of `left` for floats, and is `i64` for integers.
pub(super) fn compute_matmul(
    cpu: &CpuContext,
    control: &RunControl<'_>,
    left: &Tensor,
    right: &Tensor,
) -> Result<Tensor> {
    let facts =
        [left, right].map(|operand| Some(TensorFact::from_shape(operand.element_type(), operand.shape()).into()));
    let shape = MatMul.infer(Facts(&facts))?[0].tensor()?.shape().unwrap_or_default();
    let is_float = left.element_type().is_float();
    check_allocation(if is_float { select_real_type(cpu, left.element_type()) } else { ElementType::I64 }, &shape)?;
    let batch = MatMulBatch::new(left.shape(), right.shape(), &shape);

    if !is_float {
        let left = left.to_numbers::<i64>()?;
        let right = right.to_numbers::<i64>()?;
        let products = batch.multiply_reference::<Wrapping<i64>>(
            control,
            bytemuck::cast_slice(&left),
            bytemuck::cast_slice(&right),
        )?;
        return Tensor::new::<i64>(&shape, bytemuck::cast_vec(products));
    }

    with_real!(cpu, left.element_type(), T => {
        let left = left.to_numbers::<T>()?;
        let right = right.to_numbers::<T>()?;
        let products = if cpu.is_reference || left.is_empty() || right.is_empty() {
            batch.multiply_reference(control, &left, &right)?
        } else {
            batch.multiply_packed(cpu, control, &left, &right)?
        };
        Tensor::new(&shape, products)
    })
}

/// The 2-D products that make up one batched MatMul.
struct MatMulBatch {
    row_count: usize,
    inner_size: usize,
    column_count: usize,
    /// For each product, the index of its left and of its right matrix.
    operand_indices: Vec<[usize; 2]>,
}

impl MatMulBatch {
    fn new(left_shape: &[usize], right_shape: &[usize], output_shape: &[usize]) -> Self {
        let (left_batch, left_matrix) = left_shape.split_at(left_shape.len().saturating_sub(2));
        let (right_batch, right_matrix) = right_shape.split_at(right_shape.len().saturating_sub(2));
        let row_count = if let [row_count, _] = left_matrix { *row_count } else { 1 };
        let inner_size = right_matrix[0];
        let column_count = if let [_, column_count] = right_matrix { *column_count } else { 1 };

        // With a single right matrix, the left batch axes are merged into the rows of one product.
        if right_batch.iter().all(|&size| size == 1) {
            let row_count = row_count * left_batch.iter().product::<usize>();
            return Self { row_count, inner_size, column_count, operand_indices: vec![[0, 0]] };
        }
        let batch_shape = &output_shape[..left_batch.len().max(right_batch.len())];
        let operand_indices = StridedRuns::broadcast(batch_shape, [left_batch, right_batch]).into_offsets().collect();
        Self { row_count, inner_size, column_count, operand_indices }
    }

    fn multiply_reference<T: LinalgScalar>(&self, control: &RunControl<'_>, left: &[T], right: &[T]) -> Result<Vec<T>> {
        let Self { row_count, inner_size, column_count, .. } = *self;
        let product_len = row_count * column_count;
        let mut out = vec![T::zero(); self.operand_indices.len() * product_len];
        for ([left_index, right_index], out) in
            self.operand_indices.iter().zip(out.chunks_exact_mut(product_len.max(1)))
        {
            let left = &left[left_index * row_count * inner_size..];
            let right = &right[right_index * inner_size * column_count..];
            let left = ArrayView2::from_shape((row_count, inner_size), left).map_err(Error::backend)?;
            let right = ArrayView2::from_shape((inner_size, column_count), right).map_err(Error::backend)?;
            let mut out = ArrayViewMut2::from_shape((row_count, column_count), out).map_err(Error::backend)?;

            let left_chunks = left.axis_chunks_iter(Axis(0), REFERENCE_CHUNK_ROWS);
            for (left, mut out) in left_chunks.zip(out.axis_chunks_iter_mut(Axis(0), REFERENCE_CHUNK_ROWS)) {
                control.check()?;
                general_mat_mul(T::one(), &left, &right, T::zero(), &mut out);
            }
        }
        Ok(out)
    }

    fn multiply_packed<T: Real>(
        &self,
        cpu: &CpuContext,
        control: &RunControl<'_>,
        left: &[T],
        right: &[T],
    ) -> Result<Vec<T>> {
        let Self { row_count, inner_size, column_count, .. } = *self;
        let product_len = row_count * column_count;
        let pack_operands = |&[left_index, right_index]: &[usize; 2]| {
            let left = &left[left_index * row_count * inner_size..][..row_count * inner_size];
            let right = &right[right_index * inner_size * column_count..];
            (left, Panels::from_matrix(right, inner_size, column_count, &[]))
        };

        if self.operand_indices.len() > 1 && inner_size * column_count < SMALL_MATRIX_LEN {
            let output_len = self.operand_indices.len() * product_len;
            return Ok(cpu.fill_parallel(output_len, product_len, 0.02 * inner_size as f64, &|offset, out| {
                let operand_indices = &self.operand_indices[offset / product_len..];
                for (indices, out) in operand_indices.iter().zip(out.chunks_exact_mut(product_len)) {
                    let (left, panels) = pack_operands(indices);
                    panels.multiply_rows(cpu, left, out);
                }
            }));
        }

        let mut products = self
            .operand_indices
            .iter()
            .map(pack_operands)
            .map(|(left, panels)| panels.compute_product(cpu, control, left, &|_| {}));
        let mut output = products.next().transpose()?.unwrap_or_default();
        for product in products {
            output.extend(product?);
        }
        Ok(output)
    }
}

pub(crate) fn run_grouped_matmul(
    cpu: &CpuContext,
    operator: &GroupedMatMul,
    call: &KernelContext<'_>,
) -> Result<Tensor> {
    let tokens = call.tensor(0)?;
    let matrices = call.tensor(1)?;
    let shape = call.output_shape(0)?;
    let groups_per_token = shape[1];
    let column_count = shape[2];
    let biases = read_reals::<f64>(call, 3)?;

    let mut output_rows_by_group = vec![Vec::new(); matrices.shape()[0]];
    for (output_row, &group) in call.tensor(2)?.to_numbers::<i64>()?.iter().enumerate() {
        let group = check_index("group", group, output_rows_by_group.len())?;
        output_rows_by_group[group].push(output_row);
    }

    let mut results = vec![0.0; shape.iter().product()];
    for (group, output_rows) in output_rows_by_group.iter().enumerate().filter(|(_, rows)| !rows.is_empty()) {
        let token_indices: Vec<_> = output_rows.iter().map(|row| row / groups_per_token).collect();
        let left = tokens.take(0, &token_indices)?;
        let right = transpose_matrices_if(cpu, operator.transposed, &matrices.slice_rows(group..group + 1)?)?;
        let products = compute_matmul(cpu, call.control, &left, &right)?;
        for (output_row, row) in output_rows.iter().zip(products.to_numbers::<f64>()?.chunks_exact(column_count)) {
            for (column, product) in row.iter().enumerate() {
                let bias = biases.get(group * column_count + column).unwrap_or(&0.0);
                results[output_row * column_count + column] = product + bias;
            }
        }
    }
    build_output(call, 0, results)
}
