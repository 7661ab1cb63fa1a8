//! Casts, predicates, and element-wise operators with several inputs.

use std::sync::Arc;

use veronnx_onnx_ir::ops::{
    Arithmetic, BitCast, Bitwise, BitwiseNot, Cast, CastLike, Clip, Compare, Facts, IsInf, IsNaN, Logic, Mean, Mod,
    Not, PRelu, Pow, Where,
};
use veronnx_onnx_ir::{ElementType, Error, Result};
use veronnx_runtime::DeviceTensor;

use crate::context::{Context, Gpu, GpuKernel};
use crate::kernel_table::IntegerSupport::{Exact, NotApplicable};
use crate::kernel_table::KernelTable;
use crate::scalar_type::ScalarType;
use crate::shader::{Operand, ShaderValue, emit_check, emit_loop};
use crate::tensor::TensorExt;

pub(crate) fn register_kernels(table: KernelTable) -> KernelTable {
    table
        .register(Exact, |gpu, &operator: &Arithmetic, context| {
            fold_inputs(gpu, operator, context, context.output_type(0)?)
        })
        .register(NotApplicable, run_mean)
        .register(Exact, |gpu, _: &Pow, context| map_binary(gpu, context, compute_power))
        .register(Exact, |gpu, operator: &Mod, context| {
            map_binary(gpu, context, |dividend, divisor| compute_modulo(dividend, divisor, operator.truncated))
        })
        .register(Exact, |gpu, _: &PRelu, context| map_binary(gpu, context, |x, slope| x.lt(0).select(x * slope, x)))
        .register(Exact, run_compare)
        .register(NotApplicable, run_logic)
        .register(Exact, |gpu, &operator: &Bitwise, context| {
            map_binary(gpu, context, |left, right| apply_bitwise(operator, left, right))
        })
        .register(NotApplicable, |gpu, _: &Not, context| map_unary(gpu, context, |x| !x))
        .register(Exact, |gpu, _: &BitwiseNot, context| map_unary(gpu, context, |x| !x))
        .register(NotApplicable, |gpu, _: &IsNaN, context| map_unary(gpu, context, ShaderValue::is_nan))
        .register(NotApplicable, run_is_inf)
        .register(Exact, run_where)
        .register(Exact, run_clip)
        .register(Exact, |gpu, _: &Cast, context| gpu.cast(context.input(0)?, context.output_type(0)?))
        .register(Exact, |gpu, _: &CastLike, context| gpu.cast(context.input(0)?, context.output_type(0)?))
        .register_factory(Exact, build_bit_cast)
}

fn map_unary(
    gpu: &Gpu,
    context: &Context<'_>,
    function: impl FnOnce(ShaderValue) -> ShaderValue,
) -> Result<DeviceTensor> {
    gpu.map(context.output_type(0)?, context.input(0)?, function)
}

fn map_binary(
    gpu: &Gpu,
    context: &Context<'_>,
    function: impl FnOnce(ShaderValue, ShaderValue) -> ShaderValue,
) -> Result<DeviceTensor> {
    let left = context.input(0)?;
    let right = context.input(1)?;
    gpu.generate_output(context, |coords| function(left.load_at(coords), right.load_at(coords)))
}

/// Combines all inputs with `operator`, in one launch per input because the number of bindings is limited.
fn fold_inputs(
    gpu: &Gpu,
    operator: Arithmetic,
    context: &Context<'_>,
    output_type: ElementType,
) -> Result<DeviceTensor> {
    let shape = context.output_shape(0)?;
    let mut result = context.input(0)?.clone();
    for (index, operand) in context.inputs.iter().flatten().enumerate().skip(1) {
        let is_last = index + 1 == context.inputs.len();
        let result_type = if is_last { output_type } else { operand.scalar_type().to_element_type() };
        result = gpu.generate(result_type, &shape, |coords| {
            apply_arithmetic(operator, result.load_at(coords), operand.load_at(coords))
        })?;
    }
    Ok(result)
}

fn run_mean(gpu: &Gpu, _: &Mean, context: &Context<'_>) -> Result<DeviceTensor> {
    let sums = fold_inputs(gpu, Arithmetic::Add, context, ElementType::F32)?;
    gpu.map(context.output_type(0)?, &sums, |sum| sum / context.inputs.len())
}

fn run_compare(gpu: &Gpu, operator: &Compare, context: &Context<'_>) -> Result<DeviceTensor> {
    map_binary(gpu, context, |left, right| match operator {
        Compare::Equal => left.eq(right),
        Compare::Less => left.lt(right),
        Compare::LessOrEqual => left.le(right),
        Compare::Greater => right.lt(left),
        Compare::GreaterOrEqual => right.le(left),
    })
}

fn run_logic(gpu: &Gpu, operator: &Logic, context: &Context<'_>) -> Result<DeviceTensor> {
    map_binary(gpu, context, |left, right| match operator {
        Logic::And => left & right,
        Logic::Or => left | right,
        Logic::Xor => !left.eq(right),
    })
}

fn run_is_inf(gpu: &Gpu, operator: &IsInf, context: &Context<'_>) -> Result<DeviceTensor> {
    // No value equals NaN, so NaN disables a comparison.
    let negative_infinity = if operator.negative { f32::NEG_INFINITY } else { f32::NAN };
    let positive_infinity = if operator.positive { f32::INFINITY } else { f32::NAN };
    map_unary(gpu, context, |x| x.eq(negative_infinity) | x.eq(positive_infinity))
}

fn run_where(gpu: &Gpu, _: &Where, context: &Context<'_>) -> Result<DeviceTensor> {
    let conditions = context.input(0)?;
    let if_true = context.input(1)?;
    let if_false = context.input(2)?;
    gpu.generate_output(context, |coords| {
        conditions.load_at(coords).select(if_true.load_at(coords), if_false.load_at(coords))
    })
}

fn run_clip(gpu: &Gpu, _: &Clip, context: &Context<'_>) -> Result<DeviceTensor> {
    map_unary(gpu, context, |mut x| {
        if let Some(lower_bound) = context.optional_input(1) {
            x = x.max(lower_bound.load_scalar());
        }
        if let Some(upper_bound) = context.optional_input(2) {
            x = x.min(upper_bound.load_scalar());
        }
        x
    })
}

fn build_bit_cast(gpu: &Gpu, operator: Arc<BitCast>, inputs: Facts<'_>) -> Result<GpuKernel> {
    let output_type = operator.0;
    for element_type in [inputs.tensor(0)?.element_type, output_type] {
        if matches!(element_type, ElementType::F16 | ElementType::Bool) {
            return Err(Error::unsupported(format_args!(
                "BitCast of {element_type} is not supported on the GPU, which stores that type in 32 bits"
            )));
        }
    }
    let scalar_type = ScalarType::from_element_type(output_type);
    Ok(gpu.create_kernel(move |gpu, context| map_unary(gpu, context, |x| x.bitcast(scalar_type))))
}

fn apply_arithmetic(operator: Arithmetic, left: ShaderValue, right: ShaderValue) -> ShaderValue {
    match operator {
        Arithmetic::Add => left + right,
        Arithmetic::Sub => left - right,
        Arithmetic::Mul => left * right,
        Arithmetic::Div if left.is_float() => left / right,
        Arithmetic::Div => divide_integers(left, right),
        Arithmetic::Min => left.min(right),
        Arithmetic::Max => left.max(right),
    }
}

fn divide_integers(dividend: ShaderValue, divisor: ShaderValue) -> ShaderValue {
    emit_check(!divisor.eq(0), "integer division by zero");
    // Dividing the minimum value by -1 would overflow.
    let is_minus_one = divisor.lt(0) & divisor.eq(!0.to_value(divisor.scalar_type));
    let safe_divisor = (is_minus_one | divisor.eq(0)).select(1.to_value(divisor.scalar_type), divisor);
    is_minus_one.select(-dividend, dividend / safe_divisor)
}

/// The result has the sign of `dividend` if `is_truncated`, and the sign of `divisor` otherwise.
fn compute_modulo(dividend: ShaderValue, divisor: ShaderValue, is_truncated: bool) -> ShaderValue {
    let remainder =
        if dividend.is_float() { dividend % divisor } else { dividend - divide_integers(dividend, divisor) * divisor };
    if is_truncated {
        return remainder;
    }

    let zero = 0.to_value(dividend.scalar_type);
    let signed_zero = if dividend.is_float() { zero.copysign(divisor) } else { zero };
    let has_divisor_sign = remainder.lt(0).eq(divisor.lt(0));
    remainder.eq(0).select(signed_zero, has_divisor_sign.select(remainder, remainder + divisor))
}

fn compute_power(base: ShaderValue, exponent: ShaderValue) -> ShaderValue {
    let float_power = base.convert(ScalarType::F32).powf(exponent);
    if base.is_float() {
        return float_power;
    }

    // Exponentiation by squaring, because large integers would lose precision in float32.
    let integer_exponent = exponent.convert(ScalarType::U32);
    let integer_power = emit_loop(32, 1.to_value(base.scalar_type), |result, step| {
        let is_bit_set = (integer_exponent.shift_right(-step + 31) & 1).eq(1);
        result * result * is_bit_set.select(base, 1)
    });
    (exponent.lt(0) | !exponent.eq(integer_exponent)).select(float_power.convert(base.scalar_type), integer_power)
}

fn apply_bitwise(operator: Bitwise, left: ShaderValue, right: ShaderValue) -> ShaderValue {
    let bit_width = if left.scalar_type.is_64_bit() { 64 } else { 32 };
    match operator {
        Bitwise::And => left & right,
        Bitwise::Or => left | right,
        Bitwise::Xor => left ^ right,
        Bitwise::ShiftLeft => right.is_in_range(bit_width).select(left.shift_left(right), 0),
        Bitwise::ShiftRight => {
            right.is_in_range(bit_width).select(left.shift_right(right), -left.lt(0).convert(left.scalar_type))
        }
    }
}
