//! Convolutions. The fast path uses a channels-last layout.
//! The reference implementation and the other operators use im2col.

mod depthwise;
mod filters;
mod im2col;
mod winograd;

use std::sync::Arc;

use veronnx_onnx_ir::ops::{Activation, CausalConv, Conv, Facts};
use veronnx_onnx_ir::{Result, Shape, Tensor};
use veronnx_runtime::{make_kernel, single_output};

pub(crate) use self::filters::PackedFilters;
pub(crate) use self::im2col::{list_tap_offsets, run_col2im, run_conv_transpose, run_deform_conv};
use super::unary::compute_activation;
use crate::context::{CpuContext, KernelContext, KernelResult};
use crate::operands::{cast_to_output_type, read_reals, split_evenly, with_real};
use crate::real::Real;
use crate::strides::{compute_strides, copy_strided};

/// Returns the permutation that moves the channel axis from index 1 to the end.
pub(crate) fn build_channels_last_permutation(rank: usize) -> Shape {
    [0].into_iter().chain(2..rank).chain([1]).collect()
}

/// Returns the inverse of [`build_channels_last_permutation`].
pub(crate) fn build_channels_first_permutation(rank: usize) -> Shape {
    [0, rank - 1].into_iter().chain(1..rank - 1).collect()
}

pub(crate) fn build_conv_kernel(cpu: &CpuContext, operator: Arc<Conv>, inputs: Facts<'_>) -> KernelResult {
    with_real!(cpu, inputs.tensor(0)?.element_type, T => build_typed_conv_kernel::<T>(cpu.clone(), operator, inputs))
}

fn build_typed_conv_kernel<T: Real>(cpu: CpuContext, operator: Arc<Conv>, inputs: Facts<'_>) -> KernelResult {
    let bias = inputs.get_optional(2);
    let has_dynamic_bias = bias.is_some_and(|bias| bias.constant().is_none());
    let mut constant_filters = None;
    if let Some(filters) = inputs.get(1)?.constant()
        && !filters.is_empty()
        && !has_dynamic_bias
        && !cpu.is_reference
    {
        constant_filters = Some(PackedFilters::<T>::new(&operator, filters, bias.and_then(|bias| bias.constant()))?);
    }

    Ok(make_kernel(move |call: &KernelContext<'_>| {
        let data = call.tensor(0)?;
        let filters = call.tensor(1)?;
        if cpu.is_reference || filters.is_empty() {
            return single_output(cast_to_output_type(call, im2col::run_reference_conv(&cpu, &operator, call)?)?);
        }
        let packed_filters = match &constant_filters {
            Some(packed_filters) => packed_filters,
            None => &PackedFilters::new(&operator, filters, call.optional_tensor(2)?)?,
        };
        single_output(cast_to_output_type(
            call,
            packed_filters.convolve_channels_first(&cpu, call.control, data, None)?,
        )?)
    }))
}

pub(crate) fn run_causal_conv(
    cpu: &CpuContext,
    operator: &CausalConv,
    call: &KernelContext<'_>,
) -> Result<Vec<Tensor>> {
    let data = call.tensor(0)?;
    let state_shape = call.output_shape(1)?;
    let past_state = match call.optional_tensor(3)? {
        Some(state) => state.clone(),
        None => Tensor::zeros(data.element_type(), &state_shape)?,
    };
    let samples = Tensor::concat(&[&past_state, data], 2)?;
    let batch_size = data.shape()[0];
    let channel_count = data.shape()[1];
    let sequence_len = data.shape()[2];
    let tap_count = call.tensor(1)?.shape()[2];

    let mut result = with_real!(cpu, data.element_type(), T => {
        let filters = read_reals::<T>(call, 1)?;
        let biases = read_reals::<T>(call, 2)?;
        let samples = samples.to_numbers::<T>()?;
        let mut sums = Vec::with_capacity(data.len());
        for (channel, samples) in (0..channel_count).cycle().zip(split_evenly(&samples, batch_size * channel_count)) {
            let start = sums.len();
            sums.resize(start + sequence_len, biases.get(channel).copied().unwrap_or_default());
            for (tap, weight) in filters[channel * tap_count..][..tap_count].iter().enumerate() {
                for (sum, sample) in sums[start..].iter_mut().zip(&samples[tap * operator.dilation..]) {
                    *sum += weight * sample;
                }
            }
        }
        call.make_output(sums)
    })?;
    if operator.swish {
        result = compute_activation(cpu, Activation::Swish(1.0), &result)?;
    }

    let result = cast_to_output_type(call, result)?;
    let present_state = copy_strided(&samples, &state_shape, sequence_len, &compute_strides(samples.shape(), 3))?;
    Ok(vec![result, present_state])
}
