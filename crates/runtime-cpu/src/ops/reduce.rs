//! Reductions over any set of axes.

use fearless_simd::{Level, dispatch};
use veronnx_onnx_ir::ops::{Reduce, Reduction, SumLike};
use veronnx_onnx_ir::{Element, ElementType, Result, Shape, Tensor};

use crate::context::{CpuContext, KernelContext};
use crate::fill::PASS_NANOSECONDS;
use crate::number::{Number, with_number};
use crate::operands::{cast_to_output_type, promote_type, split_evenly};
use crate::real::{Real, map_simd};
use crate::sums::{reduce_unordered, sum_terms};
use crate::transposes::transpose_parallel;

/// The minimum number of elements after the reduced axes at which the reduction runs column-wise, without a transpose.
const MIN_COLUMN_COUNT: usize = 16;

pub(crate) fn run_reduce(cpu: &CpuContext, operator: &Reduce, call: &KernelContext<'_>) -> Result<Tensor> {
    let axis_mask = operator.reduced_axes(call.facts)?.unwrap_or_default();
    let result = reduce_axes(cpu, operator.reduction, call.tensor(0)?, &axis_mask)?;
    cast_to_output_type(call, result.reshape(&call.output_shape(0)?)?)
}

pub(crate) fn run_sum_like(cpu: &CpuContext, _: &SumLike, call: &KernelContext<'_>) -> Result<Tensor> {
    let input = call.tensor(0)?;
    let shape = call.output_shape(0)?;
    let axis_mask = SumLike::reduced_axes(input.rank(), &shape);
    cast_to_output_type(call, reduce_axes(cpu, Reduction::Sum, input, &axis_mask)?.reshape(&shape)?)
}

/// Reduces the axes of `input` for which `axis_mask` is true. Returns a 1-D tensor of the promoted type.
pub(super) fn reduce_axes(
    cpu: &CpuContext,
    reduction: Reduction,
    input: &Tensor,
    axis_mask: &[bool],
) -> Result<Tensor> {
    let bounds = get_type_bounds(input.element_type());
    let input = promote_type(input)?;
    let axes = input.shape().iter().zip(axis_mask);
    let output_len: usize = axes.clone().filter(|(_, is_reduced)| !**is_reduced).map(|(size, _)| size).product();
    let reduced_len = input.len() / output_len.max(1);
    let inner_size: usize = axes.rev().take_while(|(_, is_reduced)| !**is_reduced).map(|(size, _)| size).product();
    let nanoseconds = reduced_len as f64 * PASS_NANOSECONDS;

    let reduces_one_middle_range =
        axis_mask.windows(2).filter(|pair| pair[0] && !pair[1]).count() == 1 && axis_mask.last() == Some(&false);
    if let Some(values) = f32::downcast_slice(input.data())
        && !cpu.is_reference
        && reduces_one_middle_range
        && inner_size >= MIN_COLUMN_COUNT
        && reduced_len > 0
        && matches!(reduction, Reduction::Sum | Reduction::Mean | Reduction::Max | Reduction::Min)
    {
        return Ok(Tensor::vector(cpu.fill_parallel(output_len, MIN_COLUMN_COUNT, nanoseconds, &|offset, out| {
            dispatch!(cpu.level(), _ => reduce_columns(reduction, values, [reduced_len, inner_size], offset, out));
        })));
    }

    // Move the reduced axes to the end, so that each result is computed from one contiguous row.
    let mut permutation: Shape = (0..input.rank()).collect();
    permutation.sort_by_key(|&axis| axis_mask[axis]);
    let rows = transpose_parallel(cpu, &input, &permutation)?;
    if let Some(values) = f32::downcast_slice(rows.data())
        && !cpu.is_reference
        && reduced_len > 0
    {
        return Ok(Tensor::vector(cpu.fill_parallel(output_len, 1, nanoseconds, &|offset, out| {
            let values = &values[offset * reduced_len..][..out.len() * reduced_len];
            match reduction {
                Reduction::LogSumExp => reduce_log_sum_exp(cpu.level(), values, out),
                _ => dispatch!(cpu.level(), _ => reduce_rows(reduction, values, out, bounds)),
            }
        })));
    }

    with_number!(rows, T => {
        let mut results = vec![T::default(); output_len];
        reduce_rows(reduction, rows.values()?, &mut results, bounds);
        Ok(Tensor::vector(results))
    })
}

/// Reduces the columns of consecutive `row_count` × `column_count` matrices. `out` starts at result `offset`.
#[inline(always)]
fn reduce_columns(
    reduction: Reduction,
    values: &[f32],
    [row_count, column_count]: [usize; 2],
    mut offset: usize,
    mut out: &mut [f32],
) {
    let mut sums = Vec::new();
    while !out.is_empty() {
        let segment;
        (segment, out) = out.split_at_mut(out.len().min(column_count - offset % column_count));
        let matrix = &values[offset / column_count * row_count * column_count + offset % column_count..];
        offset += segment.len();

        if matches!(reduction, Reduction::Max | Reduction::Min) {
            segment.copy_from_slice(&matrix[..segment.len()]);
            for row in 1..row_count {
                let pairs = segment.iter_mut().zip(&matrix[row * column_count..]);
                if reduction == Reduction::Max {
                    for (max, &x) in pairs {
                        *max = max.max_or_nan(x);
                    }
                } else {
                    for (min, &x) in pairs {
                        *min = min.min_or_nan(x);
                    }
                }
            }
        } else {
            sums.clear();
            sums.resize(segment.len(), 0f64);
            for row in 0..row_count {
                for (sum, &x) in sums.iter_mut().zip(&matrix[row * column_count..]) {
                    *sum += f64::from(x);
                }
            }
            let divisor = if reduction == Reduction::Mean { row_count as f64 } else { 1.0 };
            for (out, sum) in segment.iter_mut().zip(&sums) {
                *out = (sum / divisor) as f32;
            }
        }
    }
}

/// Returns the lowest and highest value of `element`, which are the identities of Max and Min.
/// For 64-bit integers, the infinities saturate when they are cast.
fn get_type_bounds(element: ElementType) -> (f64, f64) {
    let range = if element == ElementType::Bool { Some(0..=1) } else { element.integer_range() };
    range.map_or((f64::NEG_INFINITY, f64::INFINITY), |range| (*range.start() as f64, *range.end() as f64))
}

/// Splits `values` into `out.len()` rows and reduces each row to one element of `out`.
#[inline(always)]
fn reduce_rows<T: Number>(reduction: Reduction, values: &[T], out: &mut [T], (lowest, highest): (f64, f64)) {
    macro_rules! map_rows {
        (|$row:ident| $result:expr) => {
            for ($row, out) in split_evenly(values, out.len()).zip(out) {
                *out = $result;
            }
        };
    }
    match reduction {
        Reduction::Sum => map_rows!(|row| T::narrow(sum_terms(row, |x| x))),
        Reduction::Mean => {
            map_rows!(|row| T::narrow(sum_terms(row, |x| x).scalar_div(T::Wide::from_f64(row.len() as f64))))
        }
        Reduction::L1 => map_rows!(|row| T::narrow(sum_terms(row, Number::scalar_abs))),
        Reduction::SumSquare => map_rows!(|row| T::narrow(sum_terms(row, |x| x.scalar_mul(x)))),
        Reduction::L2 => map_rows!(|row| T::from_f64(sum_terms(row, |x| x.scalar_mul(x)).as_f64().sqrt())),
        Reduction::LogSum => map_rows!(|row| T::from_f64(sum_terms(row, |x| x).as_f64().ln())),
        Reduction::Prod => {
            map_rows!(|row| T::narrow(
                row.iter().fold(T::Wide::from_f64(1.0), |product, x| product.scalar_mul(x.widen()))
            ))
        }
        Reduction::Max => map_rows!(|row| reduce_unordered(row, T::from_f64(lowest), T::max_or_nan)),
        Reduction::Min => map_rows!(|row| reduce_unordered(row, T::from_f64(highest), T::min_or_nan)),
        Reduction::LogSumExp => map_rows!(|row| {
            let max = reduce_unordered(row, T::from_f64(lowest), T::max_or_nan).as_f64();
            let shift = if max.is_finite() { max } else { 0.0 };
            let exponentials: Vec<_> = row.iter().map(|x| (x.as_f64() - shift).exp()).collect();
            T::from_f64(sum_terms(&exponentials, |x| x).ln() + shift)
        }),
    }
}

/// Computes the log-sum-exp of `out.len()` rows, with the exponentials of all rows in one vectorised loop.
fn reduce_log_sum_exp<T: Real>(level: Level, values: &[T], out: &mut [T]) {
    let mut shifted = values.to_vec();
    let row_len = values.len() / out.len();
    for (row, shift) in shifted.chunks_exact_mut(row_len).zip(&mut *out) {
        let max = reduce_unordered(row, T::neg_infinity(), |max, x| if x > max { x } else { max });
        *shift = if max.is_finite() { max } else { T::zero() };
        for value in row {
            *value -= *shift;
        }
    }
    map_simd!(level, shifted.as_mut_slice(), |x, fma| x.vector_exp(fma));
    for (result, row) in out.iter_mut().zip(shifted.chunks_exact(row_len)) {
        *result = T::from_f64(sum_terms(row, |x| x).ln() + result.as_f64());
    }
}
