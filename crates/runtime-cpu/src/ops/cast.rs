//! Cast and CastLike.

use fearless_simd::dispatch;
use veronnx_onnx_ir::ops::{Cast, CastLike};
use veronnx_onnx_ir::{Element, ElementType, Result, Tensor, f16};

use super::unary::evaluate_predicate;
use crate::context::{CpuContext, KernelContext};
use crate::conversion::cast_with_rounding;
use crate::fill::PASS_NANOSECONDS;
use crate::intrinsics::convert_to_f16;

pub(crate) fn run_cast(cpu: &CpuContext, operator: &Cast, call: &KernelContext<'_>) -> Result<Tensor> {
    match (f32::downcast_slice(call.tensor(0)?.data()), operator.to) {
        (Some(floats), ElementType::I32) if !cpu.is_reference => {
            call.make_output(truncate_floats(cpu, floats, |integer| integer as i32, |x| x as i32))
        }
        (Some(floats), ElementType::I64) if !cpu.is_reference => {
            call.make_output(truncate_floats(cpu, floats, |integer| integer, |x| x as i64))
        }
        (Some(floats), ElementType::Bool) => call.make_output(evaluate_predicate(cpu, floats, |x| x != 0.0)),
        (Some(floats), ElementType::F16) if !cpu.is_reference => {
            call.make_output(cpu.fill_parallel(floats.len(), 1, PASS_NANOSECONDS, &|offset, out: &mut [f16]| {
                convert_to_f16(cpu.level(), &floats[offset..][..out.len()], out);
            }))
        }
        _ => cast_with_rounding(call.tensor(0)?, operator.to, operator.rounding),
    }
}

/// Truncates `floats` to integers. `saturating_cast` does not vectorise, so it runs only on chunks with large values.
fn truncate_floats<T: Element>(
    cpu: &CpuContext,
    floats: &[f32],
    narrow: impl Fn(i64) -> T + Sync + Copy,
    saturating_cast: fn(f32) -> T,
) -> Vec<T> {
    /// Adding this constant stores an integer value in the low mantissa bits.
    const ROUNDING_BIAS: f64 = (3u64 << 51) as f64;
    #[inline(always)]
    fn truncate_chunk<T>(floats: &[f32], out: &mut [T], narrow: impl Fn(i64) -> T) -> bool {
        let mut all_in_range = true;
        for (out, x) in out.iter_mut().zip(floats) {
            all_in_range &= x.abs() < 2e9;
            *out = narrow(
                (f64::from(x.trunc()) + ROUNDING_BIAS).to_bits().wrapping_sub(ROUNDING_BIAS.to_bits()).cast_signed(),
            );
        }
        all_in_range
    }
    cpu.fill_parallel(floats.len(), 1, PASS_NANOSECONDS, &|offset, out| {
        if !dispatch!(cpu.level(), _ => truncate_chunk(&floats[offset..], out, narrow)) {
            for (out, &x) in out.iter_mut().zip(&floats[offset..]) {
                *out = saturating_cast(x);
            }
        }
    })
}

pub(crate) fn run_cast_like(_: &CpuContext, operator: &CastLike, call: &KernelContext<'_>) -> Result<Tensor> {
    cast_with_rounding(call.tensor(0)?, call.tensor(1)?.element_type(), operator.0)
}
