//! Element-wise operators with one input.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, SQRT_2};

use fearless_simd::{Level, dispatch};
use veronnx_onnx_ir::ops::{Activation, Arithmetic, Gated, IsInf, IsNaN, Not, Unary};
use veronnx_onnx_ir::{Result, Tensor};

use super::binary::apply_arithmetic;
use crate::context::{CpuContext, KernelContext};
use crate::conversion::cast;
use crate::fill::PASS_NANOSECONDS;
use crate::number::{Number, with_number};
use crate::operands::{cast_to_output_type, promote_type, with_real};
use crate::real::{MapBuffers, Real, map_simd};
use crate::vecmath::{Fma, MAX_ANGLE};

/// The estimated time per element of a vectorised unary function.
pub(crate) const FUNCTION_NANOSECONDS: f64 = 0.3;

pub(crate) fn run_unary(cpu: &CpuContext, &operator: &Unary, call: &KernelContext<'_>) -> Result<Tensor> {
    let input = call.tensor(0)?;
    if input.element_type().is_integer() && matches!(operator, Unary::Abs | Unary::Neg | Unary::Relu | Unary::Sign) {
        let input = promote_type(input)?;
        return cast_to_output_type(call, with_number!(input, T => apply_integer_unary::<T>(operator, &input))?);
    }
    run_activation(cpu, &Activation::Unary(operator), call)
}

pub(crate) fn run_activation(cpu: &CpuContext, &function: &Activation, call: &KernelContext<'_>) -> Result<Tensor> {
    cast_to_output_type(call, compute_activation(cpu, function, call.tensor(0)?)?)
}

pub(crate) fn run_gated(cpu: &CpuContext, operator: &Gated, call: &KernelContext<'_>) -> Result<Tensor> {
    let gate = compute_activation(cpu, operator.0, call.tensor(0)?)?;
    let values = cast(call.tensor(1)?, gate.element_type())?;
    cast_to_output_type(call, apply_arithmetic(cpu, Arithmetic::Mul, &gate, &values, gate.shape())?)
}

pub(super) fn compute_activation(cpu: &CpuContext, function: Activation, input: &Tensor) -> Result<Tensor> {
    with_real!(cpu, input.element_type(), T => {
        let values = input.to_numbers::<T>()?;
        let fill = |offset, out: &mut [T]| apply_activation(cpu.level(), function, MapBuffers::out_of_place(&values[offset..], out));
        Tensor::new(input.shape(), cpu.fill_parallel(values.len(), 1, FUNCTION_NANOSECONDS, &fill))
    })
}

/// Applies the activation `function` to each element of `values`.
pub(crate) fn apply_activation<T: Real>(level: Level, function: Activation, values: MapBuffers<'_, T>) {
    let zero = T::zero();
    let one = T::one();
    let to_real = |parameter: f32| T::from_f64(parameter.into());
    let (alpha, beta) = match function {
        Activation::Unary(operator) => return apply_unary(level, operator, values),
        Activation::Celu(alpha)
        | Activation::LeakyRelu(alpha)
        | Activation::Swish(alpha)
        | Activation::ThresholdedRelu(alpha) => (to_real(alpha), zero),
        Activation::Affine(alpha, beta)
        | Activation::HardSigmoid(alpha, beta)
        | Activation::ScaledTanh(alpha, beta)
        | Activation::Selu(alpha, beta)
        | Activation::Shrink(alpha, beta) => (to_real(alpha), to_real(beta)),
    };
    match function {
        Activation::Unary(_) => {}
        Activation::Affine(..) => map_simd!(level, values, |x| alpha * x + beta),
        Activation::Celu(_) => values.apply(|x| if x < zero { alpha * (x / alpha).exp_m1() } else { x }),
        Activation::HardSigmoid(..) => {
            map_simd!(level, values, |x| (alpha * x + beta).max_or_nan(zero).min_or_nan(one))
        }
        Activation::LeakyRelu(_) => map_simd!(level, values, |x| if x < zero { alpha * x } else { x }),
        Activation::ScaledTanh(..) => map_simd!(level, values, |x, fma| alpha * (beta * x).vector_tanh(fma)),
        Activation::Selu(..) => {
            map_simd!(level, values, |x, fma| beta * if x < zero { alpha * x.vector_expm1(fma) } else { x })
        }
        Activation::Shrink(..) => map_simd!(level, values, |x| if x < -alpha {
            x + beta
        } else if x > alpha {
            x - beta
        } else {
            zero
        }),
        Activation::Swish(_) => map_simd!(level, values, |x, fma| x * (alpha * x).vector_sigmoid(fma)),
        Activation::ThresholdedRelu(_) => map_simd!(level, values, |x| if x > alpha { x } else { zero }),
    }
}

/// Applies `operator` to each element of `values`.
pub(crate) fn apply_unary<T: Real>(level: Level, operator: Unary, values: MapBuffers<'_, T>) {
    let map_scalar = |values: MapBuffers<'_, T>, function: fn(T) -> T| values.apply(function);
    let map_scalar_f64 =
        |values: MapBuffers<'_, T>, function: fn(f64) -> f64| values.apply(|x| T::from_f64(function(x.as_f64())));
    let zero = T::zero();
    let one = T::one();
    let half = T::from_f64(0.5);
    let all_angles_in_range =
        |values: &[T]| values.iter().fold(true, |all, x| all & (x.abs() < T::from_f64(MAX_ANGLE)));
    match operator {
        Unary::Abs => map_simd!(level, values, |x| x.abs()),
        Unary::Acos => map_scalar(values, T::acos),
        Unary::Acosh => map_scalar_f64(values, |x| if x < 1.0 { f64::NAN } else { libm::acosh(x) }),
        Unary::Asin => map_scalar(values, T::asin),
        Unary::Asinh => map_scalar_f64(values, libm::asinh),
        Unary::Atan => map_scalar(values, T::atan),
        Unary::Atanh => map_scalar_f64(values, libm::atanh),
        Unary::Ceil => map_simd!(level, values, |x| x.ceil()),
        Unary::Cos if all_angles_in_range(values.inputs()) => {
            map_simd!(level, values, |x, fma| x.vector_sin(fma, true))
        }
        Unary::Cos => map_scalar(values, T::cos),
        Unary::Cosh => map_scalar(values, T::cosh),
        Unary::Erf => map_simd!(level, values, |x, fma| x.vector_erf(fma)),
        Unary::Exp => map_simd!(level, values, |x, fma| x.vector_exp(fma)),
        Unary::Expm1 => map_scalar(values, T::exp_m1),
        Unary::Floor => map_simd!(level, values, |x| x.floor()),
        Unary::Gelu => {
            map_simd!(level, values, |x, fma| half * x * (x * T::from_f64(-FRAC_1_SQRT_2)).vector_erfc(fma))
        }
        Unary::GeluTanh => map_simd!(level, values, |x, fma| x
            * (T::from_f64(FRAC_2_SQRT_PI * SQRT_2) * (x + T::from_f64(0.044_715) * x * x * x)).vector_sigmoid(fma)),
        Unary::HardSwish => {
            map_simd!(level, values, |x| x * (x * T::from_f64(1.0 / 6.0) + half).max_or_nan(zero).min_or_nan(one))
        }
        Unary::Log => map_simd!(level, values, |x, fma| x.vector_ln(fma)),
        Unary::Log1p => map_scalar(values, T::ln_1p),
        Unary::Mish => map_simd!(level, values, |x, fma| x * softplus(x, fma).vector_tanh(fma)),
        Unary::Neg => map_simd!(level, values, |x| -x),
        Unary::Reciprocal => map_simd!(level, values, |x| x.recip()),
        Unary::Relu => map_simd!(level, values, |x| relu(x)),
        Unary::Round => map_simd!(level, values, |x| T::from_f64(x.as_f64().round_ties_even())),
        Unary::Sigmoid => map_simd!(level, values, |x, fma| x.vector_sigmoid(fma)),
        Unary::Sign => map_simd!(level, values, |x| sign(x)),
        Unary::Sin if all_angles_in_range(values.inputs()) => {
            map_simd!(level, values, |x, fma| x.vector_sin(fma, false))
        }
        Unary::Sin => map_scalar(values, T::sin),
        Unary::Sinh => map_scalar(values, T::sinh),
        Unary::Softplus => map_simd!(level, values, |x, fma| softplus(x, fma)),
        Unary::Softsign => map_simd!(level, values, |x| x / (one + x.abs())),
        Unary::Sqrt => map_simd!(level, values, |x| x.sqrt()),
        Unary::Tan => map_scalar(values, T::tan),
        Unary::Tanh => map_simd!(level, values, |x, fma| x.vector_tanh(fma)),
    }
}

/// Applies a fused layer's activation `function`, if it has one, to `values` in place.
#[inline]
pub(crate) fn apply_optional_unary<T: Real>(level: Level, function: Option<Unary>, values: &mut [T]) {
    if let Some(function) = function {
        apply_unary(level, function, values.into());
    }
}

#[inline(always)]
fn relu<T: Number>(x: T) -> T {
    if x < T::default() { T::default() } else { x }
}

#[inline(always)]
fn softplus<T: Real>(x: T, fma: Fma) -> T {
    relu(x) + (-x.abs()).vector_exp(fma).vector_ln1p(fma)
}

#[inline(always)]
fn sign<T: Number>(x: T) -> T {
    let zero = T::default();
    if x > zero {
        T::from_f64(1.0)
    } else if x < zero {
        T::from_f64(-1.0)
    } else if x == zero {
        zero
    } else {
        x
    }
}

fn apply_integer_unary<T: Number>(operator: Unary, input: &Tensor) -> Result<Tensor> {
    let values = input.values::<T>()?.iter().copied();
    let results = match operator {
        Unary::Abs => values.map(T::scalar_abs).collect(),
        Unary::Neg => values.map(|x| T::default().scalar_sub(x)).collect(),
        Unary::Relu => values.map(relu).collect(),
        _ => values.map(sign).collect(),
    };
    Tensor::new(input.shape(), results)
}

pub(crate) fn run_not(_: &CpuContext, _: &Not, call: &KernelContext<'_>) -> Result<Tensor> {
    call.make_output(call.tensor(0)?.values::<bool>()?.iter().map(|value| !value).collect())
}

pub(super) fn evaluate_predicate<T: Number>(
    cpu: &CpuContext,
    values: &[T],
    predicate: impl Fn(T) -> bool + Sync,
) -> Vec<bool> {
    cpu.fill_parallel(values.len(), 1, PASS_NANOSECONDS, &|offset, flags: &mut [bool]| {
        dispatch!(cpu.level(), _ => for (flag, &x) in flags.iter_mut().zip(&values[offset..]) {
            *flag = predicate(x);
        });
    })
}

pub(crate) fn run_is_nan(cpu: &CpuContext, _: &IsNaN, call: &KernelContext<'_>) -> Result<Tensor> {
    let input = promote_type(call.tensor(0)?)?;
    with_number!(input, T => call.make_output(evaluate_predicate(cpu, input.values()?, T::is_unordered)))
}

pub(crate) fn run_is_inf(cpu: &CpuContext, operator: &IsInf, call: &KernelContext<'_>) -> Result<Tensor> {
    let input = call.tensor(0)?;
    with_real!(cpu, input.element_type(), T => {
        let negative_target = if operator.negative { T::NEG_INFINITY } else { T::NAN };
        let positive_target = if operator.positive { T::INFINITY } else { T::NAN };
        let is_selected_infinity = move |x| (x == negative_target) | (x == positive_target);
        call.make_output(evaluate_predicate(cpu, &input.to_numbers::<T>()?, is_selected_infinity))
    })
}
