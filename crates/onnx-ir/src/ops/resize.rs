//! Resize and Upsample.

use std::borrow::Cow;

use super::interpolation::{Interpolation, NearestMode};
use super::pad::PadMode;
use super::prelude::*;
use super::shape_inference::resolve_axes_or_all;
use crate::value::check_buffer_allocation;

/// The input indices and weights that produce one element of a resized axis. Empty outside the cropped region.
pub type InterpolationTaps = Vec<(usize, f64)>;

/// How an output index is mapped to an input coordinate.
#[derive(Clone, Copy, Debug, PartialEq)]
#[expect(missing_docs, reason = "each variant is the coordinate_transformation_mode of the same name")]
pub enum CoordinateMode {
    HalfPixel,
    HalfPixelSymmetric,
    PytorchHalfPixel,
    TfHalfPixelForNn,
    AlignCorners,
    Asymmetric,
    TfCropAndResize,
}

impl CoordinateMode {
    const CHOICES: [(&str, Self); 7] = [
        ("half_pixel", Self::HalfPixel),
        ("half_pixel_symmetric", Self::HalfPixelSymmetric),
        ("pytorch_half_pixel", Self::PytorchHalfPixel),
        ("tf_half_pixel_for_nn", Self::TfHalfPixelForNn),
        ("align_corners", Self::AlignCorners),
        ("asymmetric", Self::Asymmetric),
        ("tf_crop_and_resize", Self::TfCropAndResize),
    ];

    /// Returns the coordinate of `output_index` on an input axis of `input_size`.
    fn map_to_input(self, axis_scale: &AxisScale, input_size: usize, output_index: usize) -> f64 {
        let index = output_index as f64;
        let input_length = input_size as f64;
        let output_length = axis_scale.output_size as f64;
        let scale = axis_scale.scale;
        let [start, end] = axis_scale.region;
        match self {
            Self::PytorchHalfPixel | Self::AlignCorners if axis_scale.output_size == 1 => 0.0,
            Self::HalfPixel | Self::PytorchHalfPixel => (index + 0.5) / scale - 0.5,
            Self::HalfPixelSymmetric => (input_length - output_length / scale) / 2.0 + (index + 0.5) / scale - 0.5,
            Self::TfHalfPixelForNn => (index + 0.5) / scale,
            Self::AlignCorners => index * (input_length - 1.0) / (output_length - 1.0),
            Self::Asymmetric => index / scale,
            Self::TfCropAndResize if axis_scale.output_size == 1 => (start + end) / 2.0 * (input_length - 1.0),
            Self::TfCropAndResize => {
                start * (input_length - 1.0) + index * (end - start) * (input_length - 1.0) / (output_length - 1.0)
            }
        }
    }
}

/// The value of `keep_aspect_ratio_policy`.
#[derive(Clone, Copy, Debug, PartialEq)]
enum AspectRatioPolicy {
    /// Each axis has its own scale.
    Stretch,
    /// All resized axes use the smallest scale.
    NotLarger,
    /// All resized axes use the largest scale.
    NotSmaller,
}

impl AspectRatioPolicy {
    const CHOICES: [(&str, Self); 3] =
        [("stretch", Self::Stretch), ("not_larger", Self::NotLarger), ("not_smaller", Self::NotSmaller)];

    fn select_common_scale(self, scales: impl Iterator<Item = f64>) -> Option<f64> {
        match self {
            Self::Stretch => None,
            Self::NotLarger => scales.reduce(f64::min),
            Self::NotSmaller => scales.reduce(f64::max),
        }
    }
}

/// How a [`Resize`] scales one axis.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct AxisScale {
    /// The resized axis.
    pub axis: usize,
    /// The size of the axis in the output.
    pub output_size: usize,
    /// The ratio of the output size to the input size, before rounding.
    pub scale: f64,
    /// The start and end of the region of interest, normalized to `[0, 1]`.
    pub region: [f64; 2],
}

impl AxisScale {
    /// Returns the output of applying `axis_scales` to a tensor of `input_shape`, if that output is empty.
    pub fn create_empty_output(
        axis_scales: &[Self],
        element_type: ElementType,
        input_shape: &[usize],
    ) -> Option<Result<Tensor>> {
        let mut output_shape = input_shape.to_vec();
        for axis_scale in axis_scales {
            output_shape[axis_scale.axis] = axis_scale.output_size;
        }
        output_shape.contains(&0).then(|| Tensor::zeros(element_type, &output_shape))
    }

    /// Returns whether an axis of `input_size` is left unchanged.
    pub fn is_identity(&self, input_size: usize) -> bool {
        self.output_size == input_size && self.scale == 1.0 && self.region == [0.0, 1.0]
    }
}

/// Resize and Upsample. Inputs: data, region of interest, scales and sizes.
#[derive(Debug, PartialEq)]
pub struct Resize {
    /// The interpolation kernel.
    pub interpolation: Interpolation,
    /// The mapping from output indices to input coordinates.
    pub coordinate_mode: CoordinateMode,
    /// Whether the kernel is widened when downsampling.
    pub antialias: bool,
    /// Whether out-of-bounds taps have zero weight. Otherwise they read the nearest element.
    pub exclude_outside: bool,
    /// The output where the cropped region extends beyond the input.
    pub extrapolation_value: f32,
    axes: Vec<i64>,
    aspect_ratio_policy: AspectRatioPolicy,
    /// Before opset 11 there is no `roi` input, and `scales` is input 1.
    has_roi_input: bool,
}

impl Resize {
    pub(super) fn parse(node: &mut NodeAttributes<'_>) -> ParseResult {
        node.lift_attribute("scales", 1)?;
        if node.has_attribute("height_scale") {
            let scales = vec![1.0, 1.0, node.get_float("height_scale", 1.0), node.get_float("width_scale", 1.0)];
            node.lifted_inputs.push((1, Tensor::vector(scales)));
        }

        let has_roi_input = node.op_type() == "Resize" && node.version >= 11;
        let nearest_modes = [
            ("round_prefer_floor", NearestMode::HalfDown),
            ("round_prefer_ceil", NearestMode::HalfUp),
            ("floor", NearestMode::Down),
            ("ceil", NearestMode::Up),
        ];
        let nearest_mode =
            if has_roi_input { node.get_choice("nearest_mode", &nearest_modes)? } else { NearestMode::Down };
        let interpolations = [
            ("nearest", Interpolation::Nearest(nearest_mode)),
            ("linear", Interpolation::Linear),
            ("bilinear", Interpolation::Linear),
            ("cubic", Interpolation::Cubic(node.get_float("cubic_coeff_a", -0.75))),
        ];
        let interpolation = node.get_choice("mode", &interpolations)?;
        let coordinate_mode = if has_roi_input {
            node.get_choice("coordinate_transformation_mode", &CoordinateMode::CHOICES)?
        } else {
            CoordinateMode::Asymmetric
        };

        wrap_operator(Self {
            interpolation,
            coordinate_mode,
            antialias: node.get_bool("antialias", false),
            exclude_outside: node.get_bool("exclude_outside", false),
            extrapolation_value: node.get_float("extrapolation_value", 0.0),
            axes: node.get_ints("axes").to_vec(),
            aspect_ratio_policy: node.get_choice("keep_aspect_ratio_policy", &AspectRatioPolicy::CHOICES)?,
            has_roi_input,
        })
    }

    /// Computes the scaling of each resized axis of `input_shape`. `get_input` returns the node's input at an index.
    pub fn compute_axis_scales<'a>(
        &self,
        input_shape: &[usize],
        get_input: impl Fn(usize) -> Option<&'a Tensor>,
    ) -> Result<Vec<AxisScale>> {
        let axes = resolve_axes_or_all(&self.axes, input_shape.len())?;
        let axis_count = axes.len();
        let is_cropping = self.coordinate_mode == CoordinateMode::TfCropAndResize;
        let roi = if is_cropping { read_parameter(get_input(1), "roi", 2 * axis_count)? } else { None };
        let scales = read_parameter(get_input(1 + usize::from(self.has_roi_input)), "scales", axis_count)?;
        let sizes = read_parameter(get_input(3), "sizes", axis_count)?;

        let get_input_size = |index: usize| input_shape[axes[index]] as f64;
        let create_axis_scale = |index: usize, output_size: f64, scale: f64| {
            let region = roi.as_ref().map_or([0.0, 1.0], |roi| [roi[index], roi[axis_count + index]]);
            Ok(AxisScale { axis: axes[index], output_size: expect_axis_size(output_size as i64)?, scale, region })
        };
        match (scales, sizes) {
            (Some(scales), None) if scales.iter().all(|&scale| scale > 0.0) => {
                let scale_axis = |index: usize| {
                    create_axis_scale(index, scale_size(get_input_size(index), scales[index]), scales[index])
                };
                (0..axis_count).map(scale_axis).collect()
            }
            (None, Some(sizes)) => {
                let compute_scale = |index: usize| sizes[index] / get_input_size(index);
                let common_scale = self.aspect_ratio_policy.select_common_scale((0..axis_count).map(compute_scale));
                let resize_axis = |index: usize| match common_scale {
                    Some(scale) => create_axis_scale(index, (scale * get_input_size(index)).round(), scale),
                    None => create_axis_scale(index, sizes[index], compute_scale(index)),
                };
                (0..axis_count).map(resize_axis).collect()
            }
            (Some(scales), None) => Err(Error::mismatch("scales", "positive scales", format_args!("{scales:?}"))),
            _ => Err(Error::invalid("exactly one of the inputs scales and sizes must be set")),
        }
    }

    /// Computes the taps of each output element along an axis of `input_size`.
    pub fn compute_taps(&self, axis_scale: &AxisScale, input_size: usize) -> Result<Vec<InterpolationTaps>> {
        if input_size == 0 {
            return Err(Error::input(format_args!("axis {} is empty and cannot be resized", axis_scale.axis)));
        }
        // A non-empty `Vec` allocates at least four taps, and the fifth accounts for allocator overhead.
        let bytes_per_element = size_of::<InterpolationTaps>() + size_of::<[(usize, f64); 5]>();
        check_buffer_allocation(
            axis_scale.output_size,
            bytes_per_element,
            format_args!("resizing an axis to {}", axis_scale.output_size),
        )?;
        Ok((0..axis_scale.output_size).map(|index| self.compute_element_taps(axis_scale, input_size, index)).collect())
    }

    fn compute_element_taps(
        &self,
        axis_scale: &AxisScale,
        input_size: usize,
        output_index: usize,
    ) -> InterpolationTaps {
        let mut coordinate = self.coordinate_mode.map_to_input(axis_scale, input_size, output_index);
        let is_in_bounds = (0.0..=input_size as f64 - 1.0).contains(&coordinate);
        if self.coordinate_mode == CoordinateMode::TfCropAndResize && !is_in_bounds {
            return InterpolationTaps::new();
        }
        let is_nearest = matches!(self.interpolation, Interpolation::Nearest(_));
        if is_nearest {
            coordinate = snap_to_half_integer(coordinate);
        }

        let pad_mode = if self.exclude_outside && !is_nearest { PadMode::Constant } else { PadMode::Edge };
        let kernel_scale = if self.antialias { axis_scale.scale.min(1.0) } else { 1.0 };
        let unbounded_taps = self.interpolation.compute_taps(coordinate, kernel_scale);
        let mut taps: InterpolationTaps = unbounded_taps
            .filter_map(|(index, weight)| Some((pad_mode.resolve_index(index, input_size)?, weight)))
            .collect();

        let total_weight: f64 = taps.iter().map(|(_, weight)| weight).sum();
        for (_, weight) in &mut taps {
            *weight /= total_weight;
        }
        taps
    }
}

/// Returns the values of the optional input `name`, or `None` if it is omitted or empty.
fn read_parameter<'a>(input: Option<&'a Tensor>, name: &str, expected_length: usize) -> Result<Option<Cow<'a, [f64]>>> {
    let Some(tensor) = input.filter(|tensor| !tensor.is_empty()) else { return Ok(None) };
    expect_eq(format_args!("length of {name}"), expected_length, tensor.len())?;
    tensor.to_numbers::<f64>().map(Some)
}

/// Multiplies `size` by `scale`. The product is rounded to float32, so that `10 * 0.7` is 7.
fn scale_size(size: f64, scale: f64) -> f64 {
    if scale == 1.0 { size } else { f64::from((size * scale) as f32) }
}

/// Rounds `coordinate` to a multiple of 0.5 if it differs from one only by the rounding error of a float32 scale.
fn snap_to_half_integer(coordinate: f64) -> f64 {
    let doubled_coordinate = 2.0 * coordinate;
    let tolerance = 2e-7 * (coordinate.abs() + 1.0).min(1e4);
    if (doubled_coordinate - doubled_coordinate.round()).abs() <= tolerance {
        doubled_coordinate.round() / 2.0
    } else {
        coordinate
    }
}

fn is_constant_or_empty(input: &Fact) -> bool {
    let shape = input.tensor().ok().and_then(TensorFact::shape);
    input.constant().is_some() || shape.is_some_and(|shape| shape.contains(&0))
}

impl Operator for Resize {
    fn kind(&self) -> OperatorKind {
        OperatorKind::Other
    }

    fn is_batch_separable(&self, _: Facts<'_>, _: BatchAxes<'_>) -> bool {
        // Conservative: the scales may also resample the batch axis.
        false
    }

    fn data_input_count(&self) -> usize {
        1
    }

    fn infer(&self, inputs: Facts<'_>) -> Result<OutputFacts> {
        let has_known_parameters = inputs.0[1..].iter().flatten().all(is_constant_or_empty);
        let output = inputs.tensor(0)?.with_dims(|dims| {
            let axes = resolve_axes_or_all(&self.axes, dims.len())?;
            let has_unknown_common_scale = self.aspect_ratio_policy != AspectRatioPolicy::Stretch
                && axes.iter().any(|&axis| dims[axis].size().is_none());
            if !has_known_parameters || has_unknown_common_scale {
                for axis in axes {
                    dims[axis] = Dim::Unknown;
                }
                return Ok(());
            }

            // A dynamic dimension is scaled as if it were 1, which validates the parameters, and stays dynamic.
            let input_shape: Vec<_> = dims.iter().map(|dim| dim.size().unwrap_or(1)).collect();
            for axis_scale in self.compute_axis_scales(&input_shape, |index| inputs.get_optional(index)?.constant())? {
                dims[axis_scale.axis] = dims[axis_scale.axis].map(|_| Ok(axis_scale.output_size))?;
            }
            Ok(())
        })?;
        single_output(output)
    }
}

#[cfg(test)]
mod tests {
    use crate::ops::test_support::{assert_inferred_outputs, assert_rejected};

    #[test]
    fn resize_with_valid_inputs_infers_outputs() {
        assert_inferred_outputs(&[
            ("Resize float[N, 10]; _; [1.0 0.7]", "float[?, 7]"),
            ("Resize(axes=[1]) float[N, 4]; _; _; [6]", "float[N, 6]"),
            ("Resize(keep_aspect_ratio_policy=not_larger) float[2, 4]; _; _; [6 6]", "float[3, 6]"),
            ("Resize(keep_aspect_ratio_policy=not_smaller) float[2, 4]; _; _; [6 6]", "float[6, 12]"),
            ("Resize float[2, 4]; _; float[2]", "float[?, ?]"),
        ]);
    }

    #[test]
    fn resize_with_invalid_inputs_is_rejected() {
        assert_rejected(&[
            ("Resize float[2, 4]; _; [1.0 0.0]", "positive scales"),
            ("Resize float[2, 4]; _; [1.0 2.0]; [2 8]", "exactly one"),
            ("Resize float[2, 4]; _; [2.0]", "length of scales"),
        ]);
    }
}
