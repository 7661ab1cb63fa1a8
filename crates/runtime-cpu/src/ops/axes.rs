//! Operators that process each 1-D slice along an axis independently.

use std::ops::Range;

use veronnx_onnx_ir::ops::{ArgExtreme, Extreme, Hardmax, LpNormalization, Norm, Softmax, TopK, resolve_index};
use veronnx_onnx_ir::{Element, Result, Tensor, with_type};

use super::top_k::{find_best_index, select_top_k};
use crate::context::{CpuContext, KernelContext};
use crate::number::with_number;
use crate::operands::{cast_to_output_type, promote_type, with_real};
use crate::real::{MapBuffers, Real};
use crate::softmax::{self, apply_log_softmax};
use crate::sums::sum_terms;
use crate::transposes::transpose_parallel;

/// A promoted tensor, transposed so that each slice along the selected axes is a contiguous row.
struct AxisRows {
    values: Tensor,
    outer_size: usize,
    inner_size: usize,
    row_len: usize,
}

impl AxisRows {
    fn from_axes(cpu: &CpuContext, tensor: &Tensor, axes: Range<usize>) -> Result<Self> {
        let count_elements = |axes: Range<usize>| tensor.shape()[axes].iter().product();
        let outer_size = count_elements(0..axes.start);
        let inner_size = count_elements(axes.end..tensor.rank());
        let row_len = count_elements(axes);
        let values =
            transpose_parallel(cpu, &promote_type(tensor)?.reshape(&[outer_size, row_len, inner_size])?, &[0, 2, 1])?;
        Ok(Self { values, outer_size, inner_size, row_len })
    }

    fn from_axis(cpu: &CpuContext, tensor: &Tensor, axis: i64) -> Result<Self> {
        let axis = resolve_index("axis", axis, tensor.rank())?;
        Self::from_axes(cpu, tensor, axis..axis + 1)
    }

    /// Transposes `results`, which hold one output row per input row, back to the shape of output 0.
    fn restore_layout<T: Element>(
        &self,
        cpu: &CpuContext,
        call: &KernelContext<'_>,
        results: Vec<T>,
    ) -> Result<Tensor> {
        let row_len = results.len() / (self.outer_size * self.inner_size);
        let rows = Tensor::new(&[self.outer_size, self.inner_size, row_len], results)?;
        transpose_parallel(cpu, &rows, &[0, 2, 1])?.reshape(&call.output_shape(0)?)
    }
}

pub(crate) fn run_softmax(cpu: &CpuContext, operator: &Softmax, call: &KernelContext<'_>) -> Result<Tensor> {
    let input = call.tensor(0)?;
    let rows = AxisRows::from_axes(cpu, input, operator.axes(input.rank())?)?;
    let width = rows.row_len;
    let result = with_real!(cpu, input.element_type(), T => {
        let scores = rows.values.to_numbers::<T>()?;
        let results = cpu.fill_parallel(scores.len(), width, 0.6, &|offset, out| {
            if operator.log {
                apply_log_softmax(cpu.level(), &scores[offset..], out, width);
            } else {
                softmax::apply_softmax(cpu.level(), MapBuffers::out_of_place(&scores[offset..], out), width);
            }
        });
        rows.restore_layout(cpu, call, results)
    });
    cast_to_output_type(call, result?)
}

pub(crate) fn run_hardmax(cpu: &CpuContext, operator: &Hardmax, call: &KernelContext<'_>) -> Result<Tensor> {
    let input = call.tensor(0)?;
    let rows = AxisRows::from_axes(cpu, input, operator.0.axes(input.rank())?)?;
    let mut one_hot = vec![0f32; input.len()];
    with_type!(rows.values.element_type(), [F32, F64], T => {
        let input_rows = rows.values.values::<T>()?.chunks_exact(rows.row_len);
        for (row, out) in input_rows.zip(one_hot.chunks_exact_mut(rows.row_len)) {
            out[find_best_index(row, T::gt)] = 1.0;
        }
        cast_to_output_type(call, rows.restore_layout(cpu, call, one_hot)?)
    })
}

pub(crate) fn run_lp_normalization(
    cpu: &CpuContext,
    operator: &LpNormalization,
    call: &KernelContext<'_>,
) -> Result<Tensor> {
    let rows = AxisRows::from_axis(cpu, call.tensor(0)?, operator.axis)?;
    let result = with_type!(rows.values.element_type(), [F32, F64], T => {
        rows.restore_layout(cpu, call, normalize_rows::<T>(operator.norm, rows.values.values()?, rows.row_len))
    });
    cast_to_output_type(call, result?)
}

/// Returns a copy of `rows` in which each row of `width` values is divided by its norm, unless the norm is 0.
pub(crate) fn normalize_rows<T: Real>(norm: Norm, rows: &[T], width: usize) -> Vec<T> {
    let mut results = rows.to_vec();
    for row in results.chunks_exact_mut(width) {
        normalize_row(norm, row);
    }
    results
}

#[inline(always)]
pub(crate) fn normalize_row<T: Real>(norm: Norm, row: &mut [T]) {
    let divisor = match norm {
        Norm::Max => row.iter().copied().fold(T::neg_infinity(), T::max_or_nan),
        Norm::L1 => T::from_f64(sum_terms(row, f64::abs)),
        Norm::L2 => T::from_f64(sum_terms(row, |x| x * x).sqrt()),
    };
    if divisor != T::zero() {
        for value in row {
            *value /= divisor;
        }
    }
}

pub(crate) fn run_arg_extreme(cpu: &CpuContext, operator: &ArgExtreme, call: &KernelContext<'_>) -> Result<Tensor> {
    let rows = AxisRows::from_axis(cpu, call.tensor(0)?, operator.axis)?;
    with_number!(rows.values, T => {
        let find_index = |row| match (operator.extreme, operator.select_last_index) {
            (Extreme::Largest, false) => find_best_index(row, T::gt),
            (Extreme::Largest, true) => find_best_index(row, T::ge),
            (Extreme::Smallest, false) => find_best_index(row, T::lt),
            (Extreme::Smallest, true) => find_best_index(row, T::le),
        };
        call.make_output(rows.values.values::<T>()?.chunks_exact(rows.row_len).map(|row| find_index(row) as i64).collect())
    })
}

pub(crate) fn run_top_k(cpu: &CpuContext, operator: &TopK, call: &KernelContext<'_>) -> Result<Vec<Tensor>> {
    let input = call.tensor(0)?;
    let rows = AxisRows::from_axis(cpu, input, operator.axis)?;
    let k = call.output_shape(0)?[resolve_index("axis", operator.axis, input.rank())?];
    with_number!(rows.values, T => {
        let (values, indices) = select_top_k::<T>(cpu.level(), rows.values.values()?, rows.row_len, k, operator.extreme);
        Ok(vec![cast_to_output_type(call, rows.restore_layout(cpu, call, values)?)?, rows.restore_layout(cpu, call, indices)?])
    })
}
