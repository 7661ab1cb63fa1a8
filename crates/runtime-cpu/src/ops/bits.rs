//! Bitwise operators and bit packing.

use veronnx_onnx_ir::ops::{BitCast, Bitwise, BitwiseNot, Pack, Packing, Unpack, resolve_index};
use veronnx_onnx_ir::{ElementType, Error, Result, Tensor};

use crate::context::{CpuContext, KernelContext};
use crate::conversion::cast;
use crate::operands::{cast_to_output_type, split_evenly};
use crate::strides::{permute_axes, zip_broadcast};

/// Computes in `i64`. The final cast keeps the low bits, which are the same as in a narrower type.
pub(crate) fn run_bitwise(cpu: &CpuContext, operator: &Bitwise, call: &KernelContext<'_>) -> Result<Tensor> {
    let left = cast(call.tensor(0)?, ElementType::I64)?;
    let right = cast(call.tensor(1)?, ElementType::I64)?;
    let operands = [&left, &right];
    let shape = call.output_shape(0)?;
    let clamp_shift = |shift: i64| u32::try_from(shift).unwrap_or(u32::MAX);

    let result = match operator {
        Bitwise::And => zip_broadcast(cpu, operands, &shape, |x: &i64, y: &i64| x & y),
        Bitwise::Or => zip_broadcast(cpu, operands, &shape, |x: &i64, y: &i64| x | y),
        Bitwise::Xor => zip_broadcast(cpu, operands, &shape, |x: &i64, y: &i64| x ^ y),
        Bitwise::ShiftLeft => {
            zip_broadcast(cpu, operands, &shape, |x: &i64, &shift: &i64| x.unbounded_shl(clamp_shift(shift)))
        }
        Bitwise::ShiftRight if call.tensor(0)?.element_type() == ElementType::U64 => {
            zip_broadcast(cpu, operands, &shape, |x: &i64, &shift: &i64| {
                x.cast_unsigned().unbounded_shr(clamp_shift(shift))
            })
        }
        Bitwise::ShiftRight => {
            zip_broadcast(cpu, operands, &shape, |x: &i64, &shift: &i64| x.unbounded_shr(clamp_shift(shift)))
        }
    };
    cast_to_output_type(call, result?)
}

pub(crate) fn run_bitwise_not(_: &CpuContext, _: &BitwiseNot, call: &KernelContext<'_>) -> Result<Tensor> {
    let input = call.tensor(0)?;
    let inverted: Vec<_> = input.bytes().unwrap_or_default().iter().map(|byte| !byte).collect();
    Tensor::from_bytes(input.element_type(), input.shape(), &inverted)
}

pub(crate) fn run_bit_cast(_: &CpuContext, operator: &BitCast, call: &KernelContext<'_>) -> Result<Tensor> {
    let input = call.tensor(0)?;
    Tensor::from_bytes(operator.0, input.shape(), input.bytes().unwrap_or_default())
}

/// Builds the output by calling `convert(row, output_row_len)` on each slice of the input along `packing.axis`.
fn convert_rows(
    packing: &Packing,
    call: &KernelContext<'_>,
    convert: impl Fn(&[u32], usize) -> Result<Vec<u32>>,
) -> Result<Tensor> {
    let input = call.tensor(0)?;
    let shape = call.output_shape(0)?;
    let axis = resolve_index("axis", packing.axis, input.rank())?;
    let (outer_size, axis_size, inner_size) = input.split_shape_at_axis(axis)?;

    let rows = permute_axes(&input.reshape(&[outer_size, axis_size, inner_size])?, &[0, 2, 1])?;
    let output_rows = split_evenly(&rows.to_numbers()?, outer_size * inner_size)
        .map(|row| convert(row, shape[axis]))
        .collect::<Result<Vec<_>>>()?;
    let output = Tensor::new(&[outer_size, inner_size, shape[axis]], output_rows.concat())?;
    cast_to_output_type(call, permute_axes(&output, &[0, 2, 1])?.reshape(&shape)?)
}

pub(crate) fn run_pack(_: &CpuContext, Pack(packing, word_type): &Pack, call: &KernelContext<'_>) -> Result<Tensor> {
    convert_rows(packing, call, |codes, word_count| {
        if let Some(code) = codes.iter().find(|&&code| u64::from(code) >= packing.radix) {
            return Err(Error::input(format_args!("code {code} must be less than the radix {}", packing.radix)));
        }

        let mut words = Vec::with_capacity(word_count);
        let mut bit_buffer = 0u128;
        let mut bit_count = 0;
        for group in codes.chunks(packing.group_size) {
            let group_value = group.iter().rev().fold(0, |value, &code| value * packing.radix + u64::from(code));
            bit_buffer |= u128::from(group_value) << bit_count;
            bit_count += packing.bits_per_group;
            while bit_count >= word_type.bit_width() {
                words.push(bit_buffer as u32);
                bit_buffer >>= word_type.bit_width();
                bit_count -= word_type.bit_width();
            }
        }
        words.resize(word_count, bit_buffer as u32);
        Ok(words)
    })
}

pub(crate) fn run_unpack(_: &CpuContext, Unpack(packing): &Unpack, call: &KernelContext<'_>) -> Result<Tensor> {
    let word_bits = call.tensor(0)?.element_type().bit_width();
    convert_rows(packing, call, |words, code_count| {
        let mut codes = Vec::with_capacity(code_count);
        let mut bit_buffer = 0u128;
        let mut bit_count = 0;
        for &word in words {
            bit_buffer |= u128::from(word) << bit_count;
            bit_count += word_bits;
            while bit_count >= packing.bits_per_group {
                let group_value = (bit_buffer % (1 << packing.bits_per_group)) as u64;
                let extract_code = |digit| (group_value / packing.radix.pow(digit) % packing.radix) as u32;
                codes.extend((0..packing.group_size as u32).map(extract_code));
                bit_buffer >>= packing.bits_per_group;
                bit_count -= packing.bits_per_group;
            }
        }
        codes.truncate(code_count);
        Ok(codes)
    })
}
