//! Architecture-specific instructions that `fearless_simd` does not expose.

use fearless_simd::Level;
use half::slice::HalfFloatSliceExt;
use veronnx_onnx_ir::f16;

/// Prefetches the cache line at `address`, which does not have to be valid.
#[inline(always)]
#[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
pub(crate) fn prefetch<T>(level: Level, address: *const T) {
    #[cfg(target_arch = "x86_64")]
    if let Some(avx2) = level.as_avx2() {
        x86::prefetch(avx2, address.cast());
    }
}

/// Rounds each of `floats` to the nearest float16.
#[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
pub(crate) fn convert_to_f16(level: Level, floats: &[f32], out: &mut [f16]) {
    #[cfg(target_arch = "x86_64")]
    let (floats, out) = match level.as_avx2() {
        Some(avx2) => {
            let (blocks, remainder) = floats.as_chunks();
            let (out_blocks, out_remainder) = out.as_chunks_mut();
            x86::convert_to_f16(avx2, blocks, out_blocks);
            (remainder, out_remainder)
        }
        None => (floats, out),
    };
    out.convert_from_f32_slice(floats);
}

#[cfg(target_arch = "x86_64")]
pub(crate) mod x86 {
    use std::arch::x86_64::{
        __m256i, __m512i, _MM_FROUND_TO_NEAREST_INT, _MM_HINT_T1, _mm_prefetch, _mm256_cvtps_ph, _mm256_madd_epi16,
        _mm512_dpbusd_epi32,
    };

    use fearless_simd::kernel;
    use veronnx_onnx_ir::f16;

    kernel!(
        #[inline(always)]
        pub fn accumulate_byte_products(avx512: Avx512, sums: __m512i, unsigned: __m512i, signed: __m512i) -> __m512i {
            _mm512_dpbusd_epi32(sums, unsigned, signed)
        }
    );

    kernel!(
        #[inline(always)]
        pub fn multiply_add_pairs(avx2: Avx2, a: __m256i, b: __m256i) -> __m256i {
            _mm256_madd_epi16(a, b)
        }
    );

    kernel!(
        #[inline(always)]
        pub(super) fn prefetch(avx2: Avx2, address: *const i8) {
            _mm_prefetch::<_MM_HINT_T1>(address);
        }
    );

    kernel!(
        pub(super) fn convert_to_f16(avx2: Avx2, floats: &[[f32; 8]], out: &mut [[f16; 8]]) {
            for (out, &floats) in out.iter_mut().zip(floats) {
                *out = bytemuck::cast(_mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(bytemuck::cast(floats)));
            }
        }
    );
}
