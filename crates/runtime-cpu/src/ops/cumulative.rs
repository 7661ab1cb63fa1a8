//! Cumulative sums, products and log-sum-exp.

use veronnx_onnx_ir::ops::{Accumulation, Cumulative, resolve_index};
use veronnx_onnx_ir::{Result, Tensor};

use crate::context::{CpuContext, KernelContext};
use crate::number::{Number, with_number};
use crate::operands::{cast_to_output_type, promote_type};

pub(crate) fn run_cumulative(_: &CpuContext, operator: &Cumulative, call: &KernelContext<'_>) -> Result<Tensor> {
    let input = promote_type(call.tensor(0)?)?;
    let axis = resolve_index("axis", call.tensor(1)?.to_numbers::<i64>()?[0], input.rank())?;
    let (_, axis_size, inner_size) = input.split_shape_at_axis(axis)?;
    let sizes = [axis_size, inner_size];

    // Accumulate in the input's type, because a downstream comparison may depend on the last bit.
    let result = with_number!(input, T => match operator.accumulation {
        Accumulation::Sum => call.make_output(scan_axis(operator, input.values()?, sizes, T::default(), T::scalar_add)),
        Accumulation::Product => call.make_output(scan_axis(operator, input.values()?, sizes, T::from_f64(1.0), T::scalar_mul)),
        Accumulation::LogSumExp => {
            call.make_output(scan_axis(operator, &input.to_numbers()?, sizes, f64::NEG_INFINITY, log_add_exp))
        }
    });
    cast_to_output_type(call, result?)
}

fn log_add_exp(left: f64, right: f64) -> f64 {
    let max = left.max_or_nan(right);
    if max.is_finite() { max + (-(left - right).abs()).exp().ln_1p() } else { max }
}

/// Returns the prefix scan of `values` under `combine`, along an axis with the stride `inner_size`.
fn scan_axis<T: Number>(
    operator: &Cumulative,
    values: &[T],
    [axis_size, inner_size]: [usize; 2],
    identity: T,
    combine: impl Fn(T, T) -> T,
) -> Vec<T> {
    let mut values = values.to_vec();
    let mut totals = vec![identity; inner_size];
    let accumulate = |value: &mut T, total: &mut T| {
        let previous = std::mem::replace(total, combine(*total, *value));
        *value = if operator.exclusive { previous } else { *total };
    };

    for block in values.chunks_exact_mut(axis_size * inner_size) {
        if inner_size == 1 && !operator.reverse {
            let mut total = identity;
            for value in block {
                accumulate(value, &mut total);
            }
        } else {
            totals.fill(identity);
            for step in 0..axis_size {
                let index = if operator.reverse { axis_size - 1 - step } else { step };
                for (value, total) in block[index * inner_size..].iter_mut().zip(&mut totals) {
                    accumulate(value, total);
                }
            }
        }
    }
    values
}
