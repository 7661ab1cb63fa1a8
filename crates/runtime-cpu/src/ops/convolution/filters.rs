//! Channels-last convolution. Each row of a patch is contiguous, so the matrix product reads it without an im2col copy.

use fearless_simd::dispatch;
use veronnx_onnx_ir::ops::{AxisGeometry, Conv, Unary};
use veronnx_onnx_ir::{Result, Shape, Tensor, check_allocation, count_elements};
use veronnx_runtime::RunControl;

use super::depthwise::{DepthwiseWeights, PaddedInput};
use super::winograd::WinogradWeights;
use super::{build_channels_first_permutation, build_channels_last_permutation};
use crate::context::CpuContext;
use crate::conversion::cast;
use crate::gemm::{Panels, Patches};
use crate::operands::split_evenly;
use crate::ops::pad::pad_constant;
use crate::ops::unary::apply_optional_unary;
use crate::real::Real;
use crate::strides::{Strides, compute_strides, list_offsets, permute_axes};
use crate::transposes::transpose_parallel;

/// The packed filters of a convolution.
pub(crate) struct PackedFilters<T> {
    conv: Conv,
    /// The shape of the weight tensor: the filter count, the channels per group, then the kernel size along each axis.
    shape: Shape,
    weights: PackedWeights<T>,
}

enum PackedWeights<T> {
    /// One matrix per group, with a row for each tap and channel.
    Groups(Vec<Panels<T>>),
    Depthwise(DepthwiseWeights<T>),
    /// `filters` and `bias` are kept for a direct convolution, which is the fallback if a result is not finite.
    Winograd {
        transformed: WinogradWeights<T>,
        filters: Tensor,
        bias: Vec<T>,
    },
}

/// Packs `filters`, whose axes are (group, filter, channel, tap), into one matrix per group.
fn pack_groups<T: Real>(filters: &Tensor, bias: &[T]) -> Result<Vec<Panels<T>>> {
    let group_count = filters.shape()[0];
    let filter_count = filters.shape()[1];
    let inner_size = filters.shape()[2] * filters.shape()[3];
    let matrices = permute_axes(filters, &[0, 3, 2, 1])?;
    let matrices = split_evenly(matrices.values()?, group_count).zip(split_evenly(bias, group_count));
    Ok(matrices.map(|(matrix, bias)| Panels::from_matrix(matrix, inner_size, filter_count, bias)).collect())
}

impl<T: Real> PackedFilters<T> {
    /// Packs `filters`, which must be non-empty and must have passed shape inference.
    pub fn new(conv: &Conv, filters: &Tensor, bias: Option<&Tensor>) -> Result<Self> {
        let shape = Shape::from_slice(filters.shape());
        let group_count = conv.group_count;
        let filters_per_group = shape[0] / group_count;
        let channels_per_group = shape[1];
        let tap_count = filters.len() / shape[0] / channels_per_group;
        let bias = bias.map_or(Ok(vec![T::zero(); shape[0]].into()), T::read_tensor)?;
        let filters =
            cast(filters, T::TYPE)?.reshape(&[group_count, filters_per_group, channels_per_group, tap_count])?;

        let weights = if filters_per_group == 1 && channels_per_group == 1 {
            let rows = [&bias, permute_axes(&filters, &[3, 0, 1, 2])?.values()?].concat();
            PackedWeights::Depthwise(DepthwiseWeights { channel_count: group_count, rows })
        } else if group_count == 1 && conv.window.is_dense() && WinogradWeights::<T>::supports_shape(&shape) {
            let transformed = WinogradWeights::new(filters.values()?, &bias, channels_per_group);
            PackedWeights::Winograd { transformed, filters, bias: bias.into_owned() }
        } else {
            PackedWeights::Groups(pack_groups(&filters, &bias)?)
        };
        Ok(Self { conv: conv.clone(), shape, weights })
    }

    /// Like [`convolve`](Self::convolve), but the input and the result have the channels-first layout of ONNX.
    pub fn convolve_channels_first(
        &self,
        cpu: &CpuContext,
        control: &RunControl<'_>,
        data: &Tensor,
        activation: Option<Unary>,
    ) -> Result<Tensor> {
        if let PackedWeights::Depthwise(weights) = &self.weights
            && self.conv.window.is_dense()
        {
            return self.convolve_planes(cpu, weights, data, activation);
        }
        let transposed_input = transpose_parallel(cpu, data, &build_channels_last_permutation(data.rank()))?;
        let transposed_result = self.convolve(cpu, control, &transposed_input, activation)?;
        cpu.buffers.recycle(transposed_input);
        let result = transpose_parallel(cpu, &transposed_result, &build_channels_first_permutation(data.rank()));
        cpu.buffers.recycle(transposed_result);
        result
    }

    /// Computes a channels-first depthwise convolution.
    /// Each channel is padded and convolved separately, within the cache.
    fn convolve_planes(
        &self,
        cpu: &CpuContext,
        weights: &DepthwiseWeights<T>,
        data: &Tensor,
        activation: Option<Unary>,
    ) -> Result<Tensor> {
        let geometries = self.conv.window.compute_geometry(&data.shape()[2..], &self.shape[2..])?;
        let plane_shape: Shape = geometries.iter().map(|geometry| geometry.output_size).collect();
        let padded_shape: Shape =
            geometries.iter().map(|geometry| geometry.pad_begin + geometry.input_size + geometry.pad_end).collect();
        let shape = [&data.shape()[..2], &plane_shape].concat();
        let plane_len = plane_shape.iter().product();
        let row_len = plane_shape[plane_shape.len() - 1];
        let padded_len = check_allocation(T::TYPE, &padded_shape)?;

        // All offsets refer to the padded plane.
        let strides = compute_strides(&padded_shape, padded_shape.len());
        let run_offsets = list_offsets(&plane_shape[..plane_shape.len() - 1], &strides);
        let tap_offsets = list_offsets(&self.shape[2..], &strides);
        let input_row_offsets = list_offsets(&data.shape()[2..data.rank() - 1], &strides);
        let input_start: usize =
            geometries.iter().zip(&strides).map(|(geometry, stride)| geometry.pad_begin * stride.unsigned_abs()).sum();

        let values = T::read_tensor(data)?;
        let planes: Vec<_> = split_evenly(&values, shape[0] * shape[1]).collect();
        let out =
            cpu.fill_parallel(count_elements(&shape)?, plane_len, 0.05 * tap_offsets.len() as f64, &|offset, out| {
                let mut padded = vec![T::zero(); padded_len];
                for (plane_index, out) in (offset / plane_len..).zip(out.chunks_exact_mut(plane_len)) {
                    for (row, row_offset) in
                        split_evenly(planes[plane_index], input_row_offsets.len()).zip(&input_row_offsets)
                    {
                        padded[input_start + row_offset..][..row.len()].copy_from_slice(row);
                    }
                    let input = PaddedInput { values: &padded, run_offsets: &run_offsets, tap_offsets: &tap_offsets };
                    let channel = plane_index % shape[1];
                    dispatch!(cpu.level(), simd => weights.convolve_runs(simd, &input, Some(channel), row_len, out));
                    apply_optional_unary(cpu.level(), activation, out);
                }
            });
        Tensor::new(&shape, out)
    }

    /// Pads the spatial axes of channels-last `data`. Winograd needs an even output size, so it may add one element.
    fn pad_input(&self, cpu: &CpuContext, data: &Tensor, geometries: &[AxisGeometry]) -> Result<Tensor> {
        let is_winograd = matches!(self.weights, PackedWeights::Winograd { .. });
        let spatial_pads = geometries.iter().map(|geometry| {
            let extra = if is_winograd { geometry.output_size % 2 } else { 0 };
            [geometry.pad_begin as i64, (geometry.pad_end + extra) as i64]
        });
        let pads: Vec<_> = [[0; 2]].into_iter().chain(spatial_pads).chain([[0; 2]]).collect();
        pad_constant(cpu, &cast(data, T::TYPE)?, &pads, None)
    }

    /// Convolves `data` and applies `activation`. The input and the result are channels-last.
    pub fn convolve(
        &self,
        cpu: &CpuContext,
        control: &RunControl<'_>,
        data: &Tensor,
        activation: Option<Unary>,
    ) -> Result<Tensor> {
        let rank = data.rank();
        let filter_count = self.shape[0];
        let geometries = self.conv.window.compute_geometry(&data.shape()[1..rank - 1], &self.shape[2..])?;
        let padded = self.pad_input(cpu, data, &geometries)?;
        let values = padded.values::<T>()?;
        let spatial_sizes = geometries.iter().map(|geometry| geometry.output_size);
        let shape: Shape = [data.shape()[0]].into_iter().chain(spatial_sizes).chain([filter_count]).collect();
        let output_len = count_elements(&shape)?;

        let strides = compute_strides(padded.shape(), rank);
        let scale_strides = |get_factor: fn(&AxisGeometry) -> usize| {
            geometries.iter().zip(&strides[1..]).map(move |(geometry, stride)| stride * get_factor(geometry) as isize)
        };
        let list_patch_offsets = || {
            let patch_strides: Strides =
                [strides[0]].into_iter().chain(scale_strides(|geometry| geometry.stride)).collect();
            list_offsets(&shape[..rank - 1], &patch_strides)
        };
        let tap_offsets =
            list_offsets(&self.shape[2..], &scale_strides(|geometry| geometry.dilation).collect::<Strides>());

        let epilogue = |chunk: &mut [T]| apply_optional_unary(cpu.level(), activation, chunk);
        let convolve_directly = |groups: &[Panels<T>]| {
            // With one group and no dilation on the last spatial axis, the taps along that axis are contiguous.
            let is_contiguous = groups.len() == 1 && geometries[rank - 3].dilation == 1;
            let taps_per_segment = if is_contiguous { self.shape[rank - 1] } else { 1 };
            let segments = tap_offsets.iter().copied().step_by(taps_per_segment).collect();
            let mut patches = Patches { values, row_offsets: list_patch_offsets(), segment_offsets: segments };
            let mut out = cpu.buffers.take(output_len);
            for (group, panels) in groups.iter().enumerate() {
                patches.values = &values[(group * self.shape[1]).min(values.len())..];
                let first_filter = group * (filter_count / groups.len());
                panels.multiply_patches(cpu, control, &patches, &mut out, first_filter, &epilogue)?;
            }
            Result::Ok(out)
        };

        let out = match &self.weights {
            PackedWeights::Depthwise(weights) => {
                let patch_offsets = list_patch_offsets();
                cpu.fill_parallel(output_len, filter_count, 0.05 * tap_offsets.len() as f64, &|offset, out| {
                    let run_offsets = &patch_offsets[offset / filter_count..];
                    let input = PaddedInput { values, run_offsets, tap_offsets: &tap_offsets };
                    dispatch!(cpu.level(), simd => weights.convolve_runs(simd, &input, None, filter_count, out));
                    epilogue(out);
                })
            }
            PackedWeights::Winograd { transformed, filters, bias } => {
                let mut out = cpu.buffers.take(output_len);
                let is_finite =
                    transformed.convolve(cpu, control, values, [shape[1], shape[2]], &mut out, &epilogue)?;
                if is_finite { out } else { convolve_directly(&pack_groups(filters, bias)?)? }
            }
            PackedWeights::Groups(groups) => convolve_directly(groups)?,
        };
        cpu.buffers.recycle(padded);
        Tensor::new(&shape, out)
    }
}
