//! The geometry of the sliding windows of convolution and pooling.

use std::ops::Range;

use super::prelude::*;

/// How the padding of a window is determined.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Padding {
    /// By the `pads` attribute.
    Explicit,
    /// By `auto_pad` of `SAME_UPPER` or `SAME_LOWER`: the output size is `ceil(input / stride)`.
    Same {
        /// Whether the extra element of an odd total padding goes at the start of the axis.
        extra_at_start: bool,
    },
}

/// The attributes of a sliding window. An empty list selects the default for every axis.
#[derive(Clone, Debug, PartialEq)]
pub struct Window {
    /// The kernel size along each axis.
    pub kernel: Shape,
    strides: Shape,
    dilations: Shape,
    /// The padding at the start of each axis, followed by the padding at the end of each axis.
    pads: Shape,
    padding: Padding,
    /// Whether the last window may extend beyond the padding.
    ceil_mode: bool,
}

/// The geometry of a sliding window along one axis.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct AxisGeometry {
    /// The size of the axis that the window slides over.
    pub input_size: usize,
    /// The number of taps.
    pub kernel_size: usize,
    /// The distance between consecutive windows.
    pub stride: usize,
    /// The distance between consecutive taps.
    pub dilation: usize,
    /// The padding at the start of the axis.
    pub pad_begin: usize,
    /// The padding at the end of the axis.
    pub pad_end: usize,
    /// The number of windows.
    pub output_size: usize,
}

impl AxisGeometry {
    /// Returns the number of elements from the first tap to the last, inclusive.
    pub fn dilated_kernel_size(&self) -> usize {
        (self.kernel_size - 1).saturating_mul(self.dilation).saturating_add(1)
    }

    /// Returns the input index that `tap` reads for `output_index`, or `None` if it reads padding.
    #[inline]
    pub fn input_index(&self, output_index: usize, tap: usize) -> Option<usize> {
        let padded_index = output_index * self.stride + tap * self.dilation;
        padded_index.checked_sub(self.pad_begin).filter(|&index| index < self.input_size)
    }

    /// Returns the taps that read the unpadded input for `output_index`.
    pub fn taps_in_bounds(&self, output_index: usize) -> Range<usize> {
        let bounds = self.pad_begin..self.pad_begin + self.input_size;
        clip_progression(bounds, output_index * self.stride, self.dilation, self.kernel_size)
    }

    /// Returns the taps that read the input or its padding for `output_index`.
    pub fn taps_with_padding(&self, output_index: usize) -> Range<usize> {
        let bounds = 0..self.pad_begin + self.input_size + self.pad_end;
        clip_progression(bounds, output_index * self.stride, self.dilation, self.kernel_size)
    }

    /// Returns the output indices for which `tap` reads the unpadded input.
    pub fn outputs_in_bounds(&self, tap: usize) -> Range<usize> {
        let bounds = self.pad_begin..self.pad_begin + self.input_size;
        clip_progression(bounds, tap * self.dilation, self.stride, self.output_size)
    }

    /// Returns this geometry with `total_padding` split evenly between the two ends.
    fn with_split_padding(self, total_padding: usize, extra_at_start: bool) -> Self {
        let pad_begin = if extra_at_start { total_padding.div_ceil(2) } else { total_padding / 2 };
        Self { pad_begin, pad_end: total_padding - pad_begin, ..self }
    }
}

/// Returns the indices `i` in `0..count` for which `start + i * step` is within `bounds`.
fn clip_progression(bounds: Range<usize>, start: usize, step: usize, count: usize) -> Range<usize> {
    let count_below = |bound: usize| bound.saturating_sub(start).div_ceil(step).min(count);
    count_below(bounds.start)..count_below(bounds.end)
}

impl Window {
    pub(super) fn parse(node: &NodeAttributes<'_>) -> Result<Self> {
        let paddings = [
            ("NOTSET", Padding::Explicit),
            ("", Padding::Explicit),
            ("VALID", Padding::Explicit),
            ("SAME_UPPER", Padding::Same { extra_at_start: false }),
            ("SAME_LOWER", Padding::Same { extra_at_start: true }),
        ];
        let is_unpadded = node.get_string("auto_pad", "")? == "VALID";
        Ok(Self {
            kernel: node.get_counts("kernel_shape", 1)?,
            strides: node.get_counts("strides", 1)?,
            dilations: node.get_counts("dilations", 1)?,
            pads: if is_unpadded { Shape::new() } else { node.get_counts("pads", 0)? },
            padding: node.get_choice("auto_pad", &paddings)?,
            ceil_mode: node.get_bool("ceil_mode", false) && !is_unpadded,
        })
    }

    /// Returns whether every stride and every dilation is 1.
    pub fn is_dense(&self) -> bool {
        self.strides.iter().chain(&self.dilations).all(|&distance| distance == 1)
    }

    /// Infers the spatial dimensions of the output from those of the input and the kernel.
    pub fn infer_output_dims(&self, input_dims: &[Dim], kernel_dims: &[Dim]) -> Result<Dims> {
        self.map_axes(input_dims, kernel_dims, |axis, input_size, kernel_size| {
            Ok(self.compute_axis_geometry(axis, input_size, kernel_size)?.output_size)
        })
    }

    /// Computes the geometry of each spatial axis, for shapes that shape inference has accepted.
    pub fn compute_geometry(&self, input_shape: &[usize], kernel_shape: &[usize]) -> Result<Vec<AxisGeometry>> {
        let sizes = input_shape.iter().zip(kernel_shape).enumerate();
        sizes
            .map(|(axis, (&input_size, &kernel_size))| self.compute_axis_geometry(axis, input_size, kernel_size))
            .collect()
    }

    /// Validates the attributes, and calls `compute_size(axis, size, kernel_size)` for each axis of known size.
    fn map_axes(
        &self,
        dims: &[Dim],
        kernel_dims: &[Dim],
        compute_size: impl Fn(usize, usize, usize) -> Result<usize>,
    ) -> Result<Dims> {
        self.check_attributes(dims.len(), kernel_dims)?;

        let mut output_dims = Dims::new();
        for (axis, (dim, kernel_dim)) in dims.iter().zip(kernel_dims).enumerate() {
            output_dims.push(match (dim.size(), kernel_dim.size()) {
                (Some(size), Some(kernel_size)) => Dim::Known(compute_size(axis, size, kernel_size)?),
                _ => Dim::Unknown,
            });
        }
        Ok(output_dims)
    }

    fn check_attributes(&self, spatial_rank: usize, kernel_dims: &[Dim]) -> Result<()> {
        expect_eq("number of the kernel's axes", spatial_rank, kernel_dims.len())?;
        let attributes = [
            ("kernel_shape", &self.kernel, 1),
            ("strides", &self.strides, 1),
            ("dilations", &self.dilations, 1),
            ("pads", &self.pads, 2),
        ];
        for (name, values, values_per_axis) in attributes {
            if !values.is_empty() {
                expect_eq(format_args!("length of {name}"), values_per_axis * spatial_rank, values.len())?;
            }
        }
        for (&declared_size, kernel_dim) in self.kernel.iter().zip(kernel_dims) {
            Dim::Known(declared_size).unify(kernel_dim, "kernel_shape")?;
        }
        Ok(())
    }

    /// Returns the geometry of `axis` with the explicit padding, and with an output size of 0.
    fn get_declared_geometry(&self, axis: usize, input_size: usize, kernel_size: usize) -> Result<AxisGeometry> {
        if kernel_size == 0 {
            return Err(Error::mismatch(format_args!("kernel size along spatial axis {axis}"), "1 or more", 0));
        }
        Ok(AxisGeometry {
            input_size,
            kernel_size,
            stride: self.strides.get(axis).copied().unwrap_or(1),
            dilation: self.dilations.get(axis).copied().unwrap_or(1),
            pad_begin: self.pads.get(axis).copied().unwrap_or(0),
            pad_end: self.pads.get(axis + self.pads.len() / 2).copied().unwrap_or(0),
            output_size: 0,
        })
    }

    fn compute_axis_geometry(&self, axis: usize, input_size: usize, kernel_size: usize) -> Result<AxisGeometry> {
        let geometry = self.get_declared_geometry(axis, input_size, kernel_size)?;
        let window_size = geometry.dilated_kernel_size();
        if let Padding::Same { extra_at_start } = self.padding {
            let output_size = input_size.div_ceil(geometry.stride);
            let padded_size = (output_size.saturating_sub(1) * geometry.stride).saturating_add(window_size);
            let total_padding = padded_size.saturating_sub(input_size);
            return Ok(AxisGeometry { output_size, ..geometry.with_split_padding(total_padding, extra_at_start) });
        }

        let padded_size = input_size.saturating_add(geometry.pad_begin + geometry.pad_end);
        let max_overhang = if self.ceil_mode { geometry.stride - 1 } else { 0 };
        let Some(max_window_start) = padded_size.saturating_add(max_overhang).checked_sub(window_size) else {
            let subject = format_args!("size of spatial axis {axis} with its padding");
            return Err(Error::mismatch(subject, format_args!("at least {window_size}"), padded_size));
        };

        // In ceil mode, the last window is dropped if it starts in the end padding.
        let last_index = max_window_start / geometry.stride;
        let starts_in_padding =
            self.ceil_mode && last_index * geometry.stride >= input_size.saturating_add(geometry.pad_begin);
        Ok(AxisGeometry { output_size: last_index + usize::from(!starts_in_padding), ..geometry })
    }
}

/// The window of a transposed convolution or an unpooling. It slides over the operator's output, with one window per
/// input element, so the input and output of each [`AxisGeometry`] are the operator's output and input.
#[derive(Debug, PartialEq)]
pub struct TransposedWindow {
    pub(super) window: Window,
    /// The number of elements added at the end of each output axis.
    output_padding: Shape,
    /// The explicit output shape, or empty.
    output_shape: Shape,
}

impl TransposedWindow {
    pub(super) fn parse(node: &NodeAttributes<'_>) -> Result<Self> {
        Ok(Self {
            window: Window::parse(node)?,
            output_padding: node.get_counts("output_padding", 0)?,
            output_shape: node.get_counts("output_shape", 0)?,
        })
    }

    /// Infers the spatial dimensions of the operator's output from those of its input and the kernel.
    pub(super) fn infer_output_dims(&self, input_dims: &[Dim], kernel_dims: &[Dim]) -> Result<Dims> {
        let rank = input_dims.len();
        for (name, values) in [("output_padding", &self.output_padding), ("output_shape", &self.output_shape)] {
            if ![0, rank, rank + 2].contains(&values.len()) {
                return Err(Error::mismatch(format_args!("length of {name}"), rank, values.len()));
            }
        }
        self.window.map_axes(input_dims, kernel_dims, |axis, window_count, kernel_size| {
            Ok(self.compute_axis_geometry(rank, axis, window_count, kernel_size)?.input_size)
        })
    }

    /// Computes the geometry of each spatial axis from the spatial shapes of the operator's input and the kernel.
    pub fn compute_geometry(&self, input_shape: &[usize], kernel_shape: &[usize]) -> Result<Vec<AxisGeometry>> {
        let rank = input_shape.len();
        let sizes = input_shape.iter().zip(kernel_shape).enumerate();
        sizes
            .map(|(axis, (&window_count, &kernel_size))| {
                self.compute_axis_geometry(rank, axis, window_count, kernel_size)
            })
            .collect()
    }

    fn compute_axis_geometry(
        &self,
        rank: usize,
        axis: usize,
        window_count: usize,
        kernel_size: usize,
    ) -> Result<AxisGeometry> {
        let geometry =
            AxisGeometry { output_size: window_count, ..self.window.get_declared_geometry(axis, 0, kernel_size)? };
        let padded_size = window_count
            .saturating_mul(geometry.stride)
            .saturating_add(geometry.dilated_kernel_size())
            .saturating_add(self.output_padding.get(axis).copied().unwrap_or(0))
            .saturating_sub(geometry.stride);

        // Old exporters include the batch and channel axes in `output_shape`.
        let explicit_size = (self.output_shape.len() + axis).checked_sub(rank).map(|index| self.output_shape[index]);
        let (size, extra_at_start) = match (explicit_size, self.window.padding) {
            (Some(size), Padding::Explicit) => (size, true),
            (Some(size), Padding::Same { extra_at_start }) => (size, extra_at_start),
            (None, Padding::Same { extra_at_start }) => (window_count.saturating_mul(geometry.stride), extra_at_start),
            (None, Padding::Explicit) => {
                let total_padding = geometry.pad_begin + geometry.pad_end;
                let Some(size) = padded_size.checked_sub(total_padding) else {
                    let subject = format_args!("sum of pads along spatial axis {axis}");
                    return Err(Error::mismatch(subject, format_args!("at most {padded_size}"), total_padding));
                };
                return Ok(AxisGeometry { input_size: size, ..geometry });
            }
        };
        Ok(AxisGeometry {
            input_size: size,
            ..geometry.with_split_padding(padded_size.saturating_sub(size), extra_at_start)
        })
    }
}
