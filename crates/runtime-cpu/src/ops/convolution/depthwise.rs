//! Depthwise convolution: each filter reads one channel, so no matrix product is needed.

use fearless_simd::Simd;
use fearless_simd::prelude::*;

use crate::lanes::load_vectors;
use crate::real::Real;

/// The number of output vectors that are accumulated in registers across all taps.
const BLOCK_VECTORS: usize = 4;

/// The parameters of a depthwise convolution. `rows` holds one row of biases, then one row of weights per tap.
pub(super) struct DepthwiseWeights<T> {
    pub channel_count: usize,
    pub rows: Vec<T>,
}

/// A padded input and the offsets at which the outputs read it.
pub(super) struct PaddedInput<'a, T> {
    pub values: &'a [T],
    /// For each run of the output chunk, the offset of its first tap in `values`.
    pub run_offsets: &'a [usize],
    /// The offset of each tap relative to the first tap.
    pub tap_offsets: &'a [usize],
}

impl<T: Real> DepthwiseWeights<T> {
    /// Fills `out` in runs of `run_len`.
    /// A run is one row of `channel`, or all channels of one pixel if `channel` is `None`.
    #[inline(always)]
    pub fn convolve_runs<S: Simd>(
        &self,
        simd: S,
        input: &PaddedInput<'_, T>,
        channel: Option<usize>,
        run_len: usize,
        out: &mut [T],
    ) {
        for (&start, out) in input.run_offsets.iter().zip(out.chunks_exact_mut(run_len)) {
            let values = &input.values[start..];
            match run_len / T::LANES {
                BLOCK_VECTORS.. => {
                    self.convolve_blocks::<S, BLOCK_VECTORS>(simd, values, input.tap_offsets, channel, out)
                }
                1.. => self.convolve_blocks::<S, 1>(simd, values, input.tap_offsets, channel, out),
                _ => {
                    for (index, out) in out.iter_mut().enumerate() {
                        let get_weight = |row: usize| self.rows[row * self.channel_count + channel.unwrap_or(index)];
                        *out = (1..).zip(input.tap_offsets).fold(get_weight(0), |sum, (row, tap_offset)| {
                            sum + get_weight(row) * values[tap_offset + index]
                        });
                    }
                }
            }
        }
    }

    /// Computes one run in blocks of `N` vectors. The last block may overlap the previous block.
    #[inline(always)]
    fn convolve_blocks<S: Simd, const N: usize>(
        &self,
        simd: S,
        values: &[T],
        tap_offsets: &[usize],
        channel: Option<usize>,
        out: &mut [T],
    ) {
        let last_offset = out.len() - N * T::LANES;
        for offset in (0..out.len()).step_by(N * T::LANES).map(|offset| offset.min(last_offset)) {
            let mut sums = self.load_weights::<S, N>(simd, 0, channel, offset);
            for (row, tap_offset) in (1..).zip(tap_offsets) {
                let weights = self.load_weights::<S, N>(simd, row, channel, offset);
                let values = load_vectors::<S, T, N>(simd, &values[tap_offset + offset..]);
                for index in 0..N {
                    sums[index] = weights[index].mul_add(values[index], sums[index]);
                }
            }
            for index in 0..N {
                sums[index].store_slice(&mut out[offset + index * T::LANES..][..T::LANES]);
            }
        }
    }

    #[inline(always)]
    fn load_weights<S: Simd, const N: usize>(
        &self,
        simd: S,
        row: usize,
        channel: Option<usize>,
        offset: usize,
    ) -> [T::Vector<S>; N] {
        match channel {
            Some(channel) => [T::Vector::<S>::splat(simd, self.rows[row * self.channel_count + channel]); N],
            None => load_vectors::<S, T, N>(simd, &self.rows[row * self.channel_count + offset..]),
        }
    }
}
