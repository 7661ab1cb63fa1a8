//! Element-wise operators with several inputs and broadcasting.

use std::borrow::Cow;
use std::hint::select_unpredictable;

use fearless_simd::Level;
use veronnx_onnx_ir::ops::{Arithmetic, Clip, Compare, Logic, Mean, Mod, PRelu, Pow, Where};
use veronnx_onnx_ir::{Element, ElementType, Error, Result, Tensor, Text, with_stored_type};

use crate::context::{CpuContext, KernelContext};
use crate::conversion::cast;
use crate::fill::PASS_NANOSECONDS;
use crate::number::{Number, with_number};
use crate::operands::{cast_to_output_type, promote_type};
use crate::real::{MapBuffers, map_simd};
use crate::strides::{StridedRuns, zip_broadcast};
use crate::vecmath::VectorMath;

pub(crate) fn run_arithmetic(cpu: &CpuContext, operator: &Arithmetic, call: &KernelContext<'_>) -> Result<Tensor> {
    cast_to_output_type(call, fold_inputs(cpu, *operator, call)?)
}

fn fold_inputs(cpu: &CpuContext, operator: Arithmetic, call: &KernelContext<'_>) -> Result<Tensor> {
    let shape = call.output_shape(0)?;
    let mut result = promote_type(call.tensor(0)?)?;
    for operand in call.tensors().skip(1) {
        result = Cow::Owned(apply_arithmetic(cpu, operator, &result, &*promote_type(operand?)?, &shape)?);
    }
    Ok(result.into_owned())
}

/// Applies `operator` to two tensors of the same [`Number`] type, both broadcast to `shape`.
pub(super) fn apply_arithmetic(
    cpu: &CpuContext,
    operator: Arithmetic,
    left: &Tensor,
    right: &Tensor,
    shape: &[usize],
) -> Result<Tensor> {
    let operands = [left, right];
    with_number!(left, T => match operator {
        Arithmetic::Add => zip_broadcast(cpu, operands, shape, |&x: &T, &y| x.scalar_add(y)),
        Arithmetic::Sub => zip_broadcast(cpu, operands, shape, |&x: &T, &y| x.scalar_sub(y)),
        Arithmetic::Mul => zip_broadcast(cpu, operands, shape, |&x: &T, &y| x.scalar_mul(y)),
        Arithmetic::Div => {
            check_divisors::<T>(right)?;
            zip_broadcast(cpu, operands, shape, |&x: &T, &y| x.scalar_div(y))
        }
        Arithmetic::Min => zip_broadcast(cpu, operands, shape, |&x: &T, &y| x.min_or_nan(y)),
        Arithmetic::Max => zip_broadcast(cpu, operands, shape, |&x: &T, &y| x.max_or_nan(y)),
    })
}

pub(crate) fn run_mean(cpu: &CpuContext, _: &Mean, call: &KernelContext<'_>) -> Result<Tensor> {
    let sum = fold_inputs(cpu, Arithmetic::Add, call)?;
    let input_count = cast(&Tensor::scalar(call.inputs.len() as f64), sum.element_type())?;
    cast_to_output_type(call, apply_arithmetic(cpu, Arithmetic::Div, &sum, &input_count, sum.shape())?)
}

pub(crate) fn run_prelu(cpu: &CpuContext, _: &PRelu, call: &KernelContext<'_>) -> Result<Tensor> {
    let data = promote_type(call.tensor(0)?)?;
    let slopes = promote_type(call.tensor(1)?)?;
    let result = with_number!(data, T => {
        zip_broadcast(cpu, [&data, &slopes], data.shape(), |&x: &T, &slope| if x < T::default() { x.scalar_mul(slope) } else { x })
    });
    cast_to_output_type(call, result?)
}

pub(crate) fn run_mod(cpu: &CpuContext, operator: &Mod, call: &KernelContext<'_>) -> Result<Tensor> {
    let dividends = promote_type(call.tensor(0)?)?;
    let divisors = promote_type(call.tensor(1)?)?;
    let shape = call.output_shape(0)?;
    let result = with_number!(dividends, T => {
        check_divisors::<T>(&divisors)?;
        zip_broadcast(cpu, [&dividends, &divisors], &shape, |&dividend: &T, &divisor| {
            if operator.truncated { dividend.scalar_rem(divisor) } else { compute_floor_mod(dividend, divisor) }
        })
    });
    cast_to_output_type(call, result?)
}

/// Returns the remainder that has the sign of `divisor`.
fn compute_floor_mod<T: Number>(dividend: T, divisor: T) -> T {
    let remainder = dividend.scalar_rem(divisor);
    let zero = T::default();
    if remainder == zero {
        T::from_f64(0f64.copysign(divisor.as_f64()))
    } else if (remainder < zero) != (divisor < zero) {
        remainder.scalar_add(divisor)
    } else {
        remainder
    }
}

fn check_divisors<T: Number>(divisors: &Tensor) -> Result<()> {
    if T::TYPE.is_integer() && divisors.values()?.contains(&T::default()) {
        return Err(Error::input("integer division by zero"));
    }
    Ok(())
}

pub(crate) fn run_clip(cpu: &CpuContext, _: &Clip, call: &KernelContext<'_>) -> Result<Tensor> {
    let input = promote_type(call.tensor(0)?)?;
    let result = with_number!(input, T => {
        let read_bound = |index, default| match call.optional_tensor(index)? {
            Some(bound) => cast(bound, T::TYPE)?.item::<T>().copied(),
            None => Ok(T::from_f64(default)),
        };
        let min = read_bound(1, f64::NEG_INFINITY)?;
        let max = read_bound(2, f64::INFINITY)?;
        let values = input.values::<T>()?;
        call.make_output(cpu.fill_parallel(values.len(), 1, PASS_NANOSECONDS, &|offset, out| {
            map_simd!(cpu.level(), MapBuffers::out_of_place(&values[offset..], out), |x| x.max_or_nan(min).min_or_nan(max));
        }))
    });
    cast_to_output_type(call, result?)
}

pub(crate) fn run_pow(cpu: &CpuContext, _: &Pow, call: &KernelContext<'_>) -> Result<Tensor> {
    let base = promote_type(call.tensor(0)?)?;
    let shape = call.output_shape(0)?;
    let exponent = cast(call.tensor(1)?, ElementType::F64)?;
    if let Some(bases) = f32::downcast_slice(base.data())
        && let &[exponent] = exponent.values::<f64>()?
        && !cpu.is_reference
    {
        let powers = cpu.map_parallel(bases, 1, 0.5, &|_, bases| pow_in_place(cpu.level(), bases, exponent));
        return cast_to_output_type(call, call.make_output(powers)?);
    }

    let result = with_number!(base, T => match exponent.values::<f64>()? {
        [2.0] => zip_broadcast(cpu, [&base, &exponent], &shape, |&base: &T, _: &f64| base.scalar_mul(base)),
        _ => zip_broadcast(cpu, [&base, &exponent], &shape, |&base: &T, &exponent: &f64| compute_power(base, exponent)),
    });
    cast_to_output_type(call, result?)
}

/// Raises each element of `bases` to the power `exponent`, in place.
pub(crate) fn pow_in_place(level: Level, bases: &mut [f32], exponent: f64) {
    match exponent {
        2.0 => map_simd!(level, bases, |x| x * x),
        3.0 => map_simd!(level, bases, |x| x * x * x),
        // `exp(ln(base) * exponent)` amplifies rounding errors, so it is computed in `f64`.
        _ if exponent.is_finite()
            && bases.iter().fold(true, |all, &base| all & (base > 0.0) & (base < f32::INFINITY)) =>
        {
            map_simd!(level, bases, |base, fma| (f64::from(base).vector_ln(fma) * exponent).vector_exp(fma) as f32);
        }
        _ => {
            for base in bases {
                *base = compute_power(*base, exponent);
            }
        }
    }
}

fn compute_power<T: Number>(base: T, exponent: f64) -> T {
    if T::TYPE.is_float() || exponent < 0.0 || exponent.fract() != 0.0 {
        return T::from_f64(base.as_f64().powf(exponent));
    }
    // Exponentiation by squaring, because `f64` cannot represent all integers above 2⁵³.
    let exponent = exponent as u64;
    (0..u64::BITS - exponent.leading_zeros()).rev().fold(T::from_f64(1.0), |result, bit| {
        let squared = result.scalar_mul(result);
        if exponent >> bit & 1 == 1 { squared.scalar_mul(base) } else { squared }
    })
}

pub(crate) fn run_compare(cpu: &CpuContext, operator: &Compare, call: &KernelContext<'_>) -> Result<Tensor> {
    let left = promote_type(call.tensor(0)?)?;
    let right = promote_type(call.tensor(1)?)?;
    let shape = call.output_shape(0)?;
    if left.element_type() == ElementType::String {
        return zip_broadcast(cpu, [&left, &right], &shape, |left: &Text, right: &Text| left == right);
    }
    with_number!(left, T => match operator {
        Compare::Equal => zip_broadcast(cpu, [&left, &right], &shape, T::eq),
        Compare::Less => zip_broadcast(cpu, [&left, &right], &shape, T::lt),
        Compare::LessOrEqual => zip_broadcast(cpu, [&left, &right], &shape, T::le),
        Compare::Greater => zip_broadcast(cpu, [&right, &left], &shape, T::lt),
        Compare::GreaterOrEqual => zip_broadcast(cpu, [&right, &left], &shape, T::le),
    })
}

pub(crate) fn run_logic(cpu: &CpuContext, operator: &Logic, call: &KernelContext<'_>) -> Result<Tensor> {
    let operands = [call.tensor(0)?, call.tensor(1)?];
    let shape = call.output_shape(0)?;
    match operator {
        Logic::And => zip_broadcast(cpu, operands, &shape, |left: &bool, right: &bool| left & right),
        Logic::Or => zip_broadcast(cpu, operands, &shape, |left: &bool, right: &bool| left | right),
        Logic::Xor => zip_broadcast(cpu, operands, &shape, |left: &bool, right: &bool| left ^ right),
    }
}

pub(crate) fn run_where(cpu: &CpuContext, _: &Where, call: &KernelContext<'_>) -> Result<Tensor> {
    with_stored_type!(call.tensor(1)?.element_type(), T => select_elements::<T>(cpu, call))
}

/// Returns `len` elements of an operand as a slice. A broadcast operand (`step` 0) is replicated into `buffer`,
/// so that one loop handles every case.
fn materialize_run<'a, T: Clone>(values: &'a [T], step: isize, len: usize, buffer: &'a mut Vec<T>) -> &'a [T] {
    if step != 0 {
        return &values[..len];
    }
    buffer.clear();
    buffer.resize(len, values[0].clone());
    buffer
}

fn select_elements<T: Element>(cpu: &CpuContext, call: &KernelContext<'_>) -> Result<Tensor> {
    let conditions = call.tensor(0)?;
    let if_true = call.tensor(1)?;
    let if_false = call.tensor(2)?;
    let shape = call.output_shape(0)?;
    let runs = StridedRuns::broadcast(&shape, [conditions.shape(), if_true.shape(), if_false.shape()]);

    let conditions = conditions.values::<bool>()?;
    let if_true = if_true.values::<T>()?;
    let if_false = if_false.values::<T>()?;
    call.make_output(cpu.fill_parallel::<T>(shape.iter().product(), 1, 2.0 * PASS_NANOSECONDS, &|offset, out| {
        let mut condition_buffer = Vec::new();
        let mut true_buffer = Vec::new();
        let mut false_buffer = Vec::new();
        runs.visit_segments(offset, out, |[condition_start, true_start, false_start], out| {
            let conditions =
                materialize_run(&conditions[condition_start..], runs.steps[0], out.len(), &mut condition_buffer);
            let if_true = materialize_run(&if_true[true_start..], runs.steps[1], out.len(), &mut true_buffer);
            let if_false = materialize_run(&if_false[false_start..], runs.steps[2], out.len(), &mut false_buffer);
            for ((out, &condition), (if_true, if_false)) in
                out.iter_mut().zip(conditions).zip(if_true.iter().zip(if_false))
            {
                *out = select_unpredictable(condition, if_true.clone(), if_false.clone());
            }
        });
    }))
}
