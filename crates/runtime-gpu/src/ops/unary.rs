//! Unary math functions and activations.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, LN_2, SQRT_2};

use veronnx_onnx_ir::Result;
use veronnx_onnx_ir::ops::{Activation, Gated, Unary};
use veronnx_runtime::DeviceTensor;

use crate::context::{Context, Gpu};
use crate::kernel_table::IntegerSupport::{Exact, InexactIf, NotApplicable};
use crate::kernel_table::KernelTable;
use crate::scalar_type::ScalarType;
use crate::shader::{Operand, ShaderValue};
use crate::tensor::TensorExt;

pub(crate) fn register_kernels(table: KernelTable) -> KernelTable {
    table
        .register(Exact, |gpu, &function: &Unary, context| run_activation(gpu, &Activation::Unary(function), context))
        .register(InexactIf(|activation, _| matches!(activation, Activation::Shrink(..))), run_activation)
        .register(NotApplicable, run_gated)
}

fn run_activation(gpu: &Gpu, &activation: &Activation, context: &Context<'_>) -> Result<DeviceTensor> {
    let input = context.input(0)?;
    gpu.map(input.element, input, |x| apply_activation(activation, x))
}

fn run_gated(gpu: &Gpu, &Gated(activation): &Gated, context: &Context<'_>) -> Result<DeviceTensor> {
    let gates = context.input(0)?;
    let values = context.input(1)?;
    gpu.generate_output(context, |coords| apply_activation(activation, gates.load_at(coords)) * values.load_at(coords))
}

pub(super) fn apply_activation(activation: Activation, x: ShaderValue) -> ShaderValue {
    match activation {
        Activation::Unary(function) => apply_unary(function, x),
        Activation::Affine(alpha, beta) => x * alpha + beta,
        Activation::Celu(alpha) => x.lt(0).select(apply_unary(Unary::Expm1, x / alpha) * alpha, x),
        Activation::HardSigmoid(alpha, beta) => (x * alpha + beta).max(0).min(1),
        Activation::LeakyRelu(alpha) => x.lt(0).select(x * alpha, x),
        Activation::ScaledTanh(alpha, beta) => (x * beta).tanh() * alpha,
        Activation::Selu(alpha, gamma) => x.lt(0).select(apply_unary(Unary::Expm1, x) * alpha, x) * gamma,
        Activation::Shrink(lambda, bias) => {
            let x = x.convert(ScalarType::F32);
            x.lt(-lambda).select(x + bias, x.gt(lambda).select(x - bias, 0))
        }
        Activation::Swish(alpha) => x * (x * alpha).sigmoid(),
        Activation::ThresholdedRelu(alpha) => x.gt(alpha).select(x, 0),
    }
}

fn apply_unary(function: Unary, x: ShaderValue) -> ShaderValue {
    let one = || 1.to_value(x.scalar_type);
    // For |x| > 1e9, acosh and asinh use ln(2|x|): x² could overflow, and 1 is negligible next to it.
    let use_asymptote_if_large = |result: ShaderValue| x.abs().gt(1e9).select(x.abs().ln() + LN_2, result);
    match function {
        Unary::Abs => x.abs(),
        Unary::Acos => apply_unary(Unary::Atan, ((one() - x) / (x + 1)).sqrt()) * 2,
        Unary::Acosh => {
            let result = use_asymptote_if_large((x - 1 + ((x - 1) * (x + 1)).sqrt()).ln_1p());
            x.lt(1).select(f32::NAN.to_value(x.scalar_type), result)
        }
        Unary::Asin => apply_unary(Unary::Atan, x / ((one() - x) * (x + 1)).sqrt()),
        Unary::Asinh => use_asymptote_if_large((x.abs() + x * x / ((x * x + 1).sqrt() + 1)).ln_1p()).copysign(x),
        Unary::Atan => x.call_unary("precise_atan"),
        Unary::Atanh => ((x.abs() * 2 / (one() - x.abs())).ln_1p() * 0.5).copysign(x),
        Unary::Ceil => x.call_unary("ceil"),
        Unary::Cos => x.call_unary("precise_cos"),
        Unary::Cosh => {
            let half_exp = (x.abs() - LN_2).exp();
            half_exp + 0.25.to_value(x.scalar_type) / half_exp
        }
        Unary::Erf => x.convert(ScalarType::F32).call_unary("precise_erf"),
        Unary::Exp => x.exp(),
        Unary::Expm1 => x.call_unary("precise_expm1"),
        Unary::Floor => x.call_unary("floor"),
        Unary::Gelu => x * 0.5 * (x * -FRAC_1_SQRT_2).call_unary("precise_erfc"),
        Unary::GeluTanh => x * ((x + x * x * x * 0.044_715) * (FRAC_2_SQRT_PI * SQRT_2)).sigmoid(),
        Unary::HardSwish => x * apply_activation(Activation::HardSigmoid(1.0 / 6.0, 0.5), x),
        Unary::Log => x.ln(),
        Unary::Log1p => x.ln_1p(),
        Unary::Mish => x * apply_unary(Unary::Softplus, x).tanh(),
        Unary::Neg => -x,
        Unary::Reciprocal => one() / x,
        Unary::Relu => x.lt(0).select(0.to_value(x.scalar_type), x),
        Unary::Round => x.round(),
        Unary::Sigmoid => x.sigmoid(),
        Unary::Sign => x.gt(0).select(one(), x.lt(0).select(-one(), x.is_nan().select(x, 0))),
        Unary::Sin => x.call_unary("precise_sin"),
        Unary::Sinh => x.tanh() * apply_unary(Unary::Cosh, x),
        Unary::Softplus => apply_unary(Unary::Relu, x) + (-x.abs()).exp().ln_1p(),
        Unary::Softsign => x / (x.abs() + 1),
        Unary::Sqrt => x.sqrt(),
        Unary::Tan => apply_unary(Unary::Sin, x) / apply_unary(Unary::Cos, x),
        Unary::Tanh => x.tanh(),
    }
}
