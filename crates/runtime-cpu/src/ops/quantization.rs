//! Quantization, dequantization and integer matrix multiplication.

use std::ops::RangeInclusive;
use std::sync::Arc;

use fearless_simd::dispatch;
use veronnx_onnx_ir::ops::{
    Arithmetic, Dequantize, DynamicQuantize, Facts, Granularity, MatMulInteger, Quantize, resolve_index,
};
use veronnx_onnx_ir::{ElementType, Fact, Result, Shape, Tensor};
use veronnx_runtime::{make_kernel, single_output};

use super::binary::apply_arithmetic;
use super::matrix::compute_matmul;
use crate::context::{CpuContext, KernelContext, KernelResult};
use crate::conversion::{cast, cast_with_rounding};
use crate::fill::PASS_NANOSECONDS;
use crate::gemm::{QuantizedMatrix, QuantizedPanels};
use crate::operands::{cast_to_output_type, promote_type, read_scalar};
use crate::strides::{broadcast_to, zip_broadcast};
use crate::sums::reduce_unordered;

/// Returns the scale or zero point at input `index`, cast to `element_type` and shaped to broadcast against input 0.
/// An omitted input is 0.
fn read_parameter(
    granularity: &Granularity,
    call: &KernelContext<'_>,
    index: usize,
    element_type: ElementType,
) -> Result<Tensor> {
    let shape = call.tensor(0)?.shape();
    let parameter = cast(call.optional_tensor(index)?.unwrap_or(&Tensor::scalar(0f32)), element_type)?;
    if parameter.len() == 1 {
        return parameter.reshape(&[]);
    }
    let axis = resolve_index("axis", granularity.axis, shape.len())?;
    match granularity.block_size {
        Some(block_size) => parameter.take(axis, &(0..shape[axis]).map(|index| index / block_size).collect::<Vec<_>>()),
        None => parameter.reshape(&[parameter.shape(), &vec![1; shape.len() - axis - 1]].concat()),
    }
}

/// Quantizes `values` to 8-bit integers that saturate at the ends of `range`, and returns their bytes.
fn quantize_to_bytes(
    cpu: &CpuContext,
    values: &[f32],
    scale: f32,
    zero_point: i64,
    range: RangeInclusive<i64>,
) -> Vec<u8> {
    /// Adding this constant rounds half to even and stores the integer in the low mantissa bits.
    const ROUNDING_BIAS: f32 = (3 << 22) as f32;

    #[inline(always)]
    fn quantize_chunk(values: &[f32], out: &mut [u8], scale: f32, zero_point: u32, [min, max]: [f32; 2]) {
        for (out, x) in out.iter_mut().zip(values) {
            *out = ((x / scale).max(min).min(max) + ROUNDING_BIAS).to_bits().wrapping_add(zero_point) as u8;
        }
    }

    let bounds = [range.start(), range.end()].map(|bound| (bound - zero_point) as f32);
    cpu.fill_parallel(values.len(), 64, PASS_NANOSECONDS, &|offset, out| {
        dispatch!(cpu.level(), _ => quantize_chunk(&values[offset..], out, scale, zero_point as u32, bounds));
    })
}

pub(crate) fn run_quantize(cpu: &CpuContext, operator: &Quantize, call: &KernelContext<'_>) -> Result<Tensor> {
    let data = call.tensor(0)?;
    let scale = call.tensor(1)?;
    let output_type = call.output_type(0)?;
    let precision = operator.precision(data.element_type(), scale.element_type()).unwrap_or(ElementType::F64);
    if !cpu.is_reference
        && precision == ElementType::F32
        && let Ok(values) = data.values()
        && let Ok(&[scale]) = scale.values::<f32>()
        && let Some(range) = output_type.integer_range()
        && output_type.bit_width() == 8
    {
        let zero_point = read_scalar(call, 2)?.unwrap_or(0.0) as i64;
        return cast(&call.make_output(quantize_to_bytes(cpu, values, scale, zero_point, range))?, output_type);
    }

    let data = cast(data, precision)?;
    let scale = read_parameter(&operator.granularity, call, 1, precision)?;
    let quotients =
        apply_arithmetic(cpu, Arithmetic::Div, &*promote_type(&data)?, &*promote_type(&scale)?, data.shape())?;
    let quotients = cast(&cast(&quotients, precision)?, ElementType::F64)?;
    let zero_points = read_parameter(&operator.granularity, call, 2, ElementType::F64)?;

    let operands = [&quotients, &zero_points];
    let quantized = match output_type.integer_range().map(RangeInclusive::into_inner) {
        Some((min, max)) => zip_broadcast(cpu, operands, data.shape(), |x: &f64, zero_point: &f64| {
            (x.round_ties_even() + zero_point).max(min as f64).min(max as f64)
        }),
        None => zip_broadcast(
            cpu,
            operands,
            data.shape(),
            |&x: &f64, &zero_point: &f64| if zero_point == 0.0 { x } else { x + zero_point },
        ),
    };
    cast_with_rounding(&quantized?, output_type, operator.rounding)
}

pub(crate) fn run_dequantize(cpu: &CpuContext, operator: &Dequantize, call: &KernelContext<'_>) -> Result<Tensor> {
    let input = call.tensor(0)?;
    let shape = input.shape();
    let scale = read_parameter(&operator.granularity, call, 1, ElementType::F32)?;
    let zero_points = read_parameter(&operator.granularity, call, 2, ElementType::F32)?;
    let result = match (input.element_type(), zero_points.values::<f32>()?) {
        (ElementType::U8, &[zero_point]) => {
            zip_broadcast(cpu, [input, &scale], shape, move |&x: &u8, scale: &f32| (f32::from(x) - zero_point) * scale)
        }
        (ElementType::I8, &[zero_point]) => {
            zip_broadcast(cpu, [input, &scale], shape, move |&x: &i8, scale: &f32| (f32::from(x) - zero_point) * scale)
        }
        _ => {
            let centered =
                apply_arithmetic(cpu, Arithmetic::Sub, &cast(input, ElementType::F32)?, &zero_points, shape)?;
            apply_arithmetic(cpu, Arithmetic::Mul, &centered, &scale, shape)
        }
    };
    cast_to_output_type(call, result?)
}

pub(crate) fn run_dynamic_quantize(
    cpu: &CpuContext,
    _: &DynamicQuantize,
    call: &KernelContext<'_>,
) -> Result<Vec<Tensor>> {
    const BLOCK_LEN: usize = 4096;

    // Find the minimum and the maximum of each block in parallel. The range always includes 0.
    let values = call.tensor(0)?.values::<f32>()?;
    let block_count = values.len().div_ceil(BLOCK_LEN);
    let nanoseconds = 0.2 * PASS_NANOSECONDS * BLOCK_LEN as f64;
    let block_bounds = cpu.fill_parallel(2 * block_count, 2, nanoseconds, &|offset, out: &mut [f32]| {
        let blocks = values[offset / 2 * BLOCK_LEN..].chunks(BLOCK_LEN);
        dispatch!(cpu.level(), _ => for (bounds, block) in out.chunks_exact_mut(2).zip(blocks) {
            bounds[0] = reduce_unordered(block, 0.0, |min, x| if x < min { x } else { min });
            bounds[1] = reduce_unordered(block, 0.0, |max, x| if x > max { x } else { max });
        });
    });
    let min = reduce_unordered(&block_bounds, 0.0, f32::min);
    let max = reduce_unordered(&block_bounds, 0.0, f32::max);

    let scale = if min == max { 1.0 } else { (max - min) / 255.0 };
    let zero_point = (-min / scale).round_ties_even() as u8;
    let quantized = call.make_output(quantize_to_bytes(cpu, values, scale, zero_point.into(), 0..=255))?;
    Ok(vec![quantized, Tensor::scalar(scale), Tensor::scalar(zero_point)])
}

/// Packs the right operand of MatMulInteger. Returns `None` unless it is a constant matrix with constant zero points.
pub(crate) fn pack_quantized_weights(cpu: &CpuContext, inputs: Facts<'_>) -> Result<Option<QuantizedPanels>> {
    let Some(matrix) = inputs.get_optional(1).and_then(Fact::constant) else { return Ok(None) };
    let zero_points = inputs.get_optional(3);
    let has_dynamic_zero_points = zero_points.is_some_and(|fact| fact.constant().is_none());
    if cpu.is_reference || !is_packable(matrix) || has_dynamic_zero_points {
        return Ok(None);
    }
    QuantizedPanels::new(matrix, zero_points.and_then(Fact::constant)).map(Some)
}

pub(crate) fn is_packable(matrix: &Tensor) -> bool {
    matrix.rank() == 2 && !matrix.is_empty()
}

/// Returns the left operand of MatMulInteger with its zero points.
pub(crate) fn read_quantized_left<'a>(call: &KernelContext<'a>) -> Result<QuantizedMatrix<'a>> {
    let left = call.tensor(0)?;
    match call.optional_tensor(2)? {
        Some(zero_points) if zero_points.rank() > 1 => {
            let per_row_shape = [&left.shape()[..left.rank() - 1], &[1]].concat();
            QuantizedMatrix::new(left, Some(&broadcast_to(zero_points, &per_row_shape)?))
        }
        zero_points => QuantizedMatrix::new(left, zero_points),
    }
}

pub(crate) fn build_matmul_integer_kernel(cpu: &CpuContext, _: Arc<MatMulInteger>, inputs: Facts<'_>) -> KernelResult {
    let packed_weights = pack_quantized_weights(cpu, inputs)?;
    let cpu = cpu.clone();
    Ok(make_kernel(move |call: &KernelContext<'_>| {
        let panels = match &packed_weights {
            Some(panels) => panels,
            None if !cpu.is_reference && is_packable(call.tensor(1)?) => {
                &QuantizedPanels::new(call.tensor(1)?, call.optional_tensor(3)?)?
            }
            None => return single_output(run_reference_matmul_integer(&cpu, call)?),
        };
        single_output(call.make_output(panels.compute_product::<i32>(
            &cpu,
            call.control,
            &read_quantized_left(call)?,
            &|_, _| {},
        )?)?)
    }))
}

/// Computes MatMulInteger in `f64`, which represents every sum exactly.
fn run_reference_matmul_integer(cpu: &CpuContext, call: &KernelContext<'_>) -> Result<Tensor> {
    let subtract_zero_points = |index: usize| {
        let operand = cast(call.tensor(index)?, ElementType::F64)?;
        let Some(zero_points) = call.optional_tensor(index + 2)? else { return Ok(operand) };
        let mut shape = Shape::from_slice(zero_points.shape());
        // A vector of zero points for the left operand has one element per row.
        if index == 0 && zero_points.rank() == 1 && operand.rank() > 1 {
            shape.push(1);
        }
        let zero_points = cast(zero_points, ElementType::F64)?.reshape(&shape)?;
        apply_arithmetic(cpu, Arithmetic::Sub, &operand, &zero_points, operand.shape())
    };
    let product = compute_matmul(cpu, call.control, &subtract_zero_points(0)?, &subtract_zero_points(1)?)?;
    cast_to_output_type(call, cast(&product, ElementType::I64)?)
}
