//! Det and Solve, by Gauss-Jordan elimination with partial pivoting in `f64`.

use veronnx_onnx_ir::ops::{Det, Solve};
use veronnx_onnx_ir::{Error, Result, Tensor};

use super::matrix::transpose_matrices_if;
use crate::context::{CpuContext, KernelContext};
use crate::operands::{build_output, read_reals, split_evenly};

/// Reduces the leading square block of `rows` to the identity. Returns its determinant, or `None` if it is singular.
fn eliminate_rows(rows: &mut [Vec<f64>]) -> Option<f64> {
    let mut determinant = 1.0;
    for column in 0..rows.len() {
        let pivot_index = (column..rows.len())
            .max_by(|&left, &right| rows[left][column].abs().total_cmp(&rows[right][column].abs()))?;
        rows.swap(column, pivot_index);
        let mut pivot_row = std::mem::take(&mut rows[column]);
        let pivot = pivot_row[column];
        if pivot == 0.0 {
            return None;
        }
        determinant *= if pivot_index == column { pivot } else { -pivot };

        for value in &mut pivot_row {
            *value /= pivot;
        }
        for row in rows.iter_mut().filter(|row| row.get(column).is_some_and(|&factor| factor != 0.0)) {
            let factor = row[column];
            for (value, pivot_value) in row.iter_mut().zip(&pivot_row).skip(column) {
                *value -= factor * pivot_value;
            }
        }
        rows[column] = pivot_row;
    }
    Some(determinant)
}

fn copy_rows(matrix: &[f64], row_count: usize) -> Vec<Vec<f64>> {
    split_evenly(matrix, row_count).map(<[f64]>::to_vec).collect()
}

pub(crate) fn run_det(_: &CpuContext, _: &Det, call: &KernelContext<'_>) -> Result<Tensor> {
    let input = call.tensor(0)?;
    let row_count = input.shape()[input.rank() - 1];
    let matrices = read_reals(call, 0)?;
    let matrix_count = call.output_shape(0)?.iter().product();
    let determinants = split_evenly(&matrices, matrix_count)
        .map(|matrix| eliminate_rows(&mut copy_rows(matrix, row_count)).unwrap_or(0.0));
    build_output(call, 0, determinants.collect())
}

pub(crate) fn run_solve(cpu: &CpuContext, operator: &Solve, call: &KernelContext<'_>) -> Result<Tensor> {
    let matrix = transpose_matrices_if(cpu, operator.transposed, call.tensor(0)?)?;
    let row_count = matrix.shape()[0];
    let augmented = Tensor::concat(&[&matrix, call.tensor(1)?], 1)?;
    let mut rows = copy_rows(&augmented.to_numbers()?, row_count);
    eliminate_rows(&mut rows).ok_or_else(|| Error::input("the matrix is singular"))?;
    build_output(call, 0, rows.iter().flat_map(|row| &row[row_count..]).copied().collect())
}
