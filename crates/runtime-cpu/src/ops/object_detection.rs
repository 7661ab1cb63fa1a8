//! RoiAlign, MaxRoiPool and NonMaxSuppression.

use veronnx_onnx_ir::ops::{Interpolation, MaxRoiPool, NonMaxSuppression, PadMode, RoiAlign};
use veronnx_onnx_ir::{Error, Result, Tensor};

use super::indices::check_index;
use super::sampling::{Sample, Sampler};
use crate::context::{CpuContext, KernelContext};
use crate::operands::{build_output, read_reals, read_scalar, split_evenly};

/// The maximum number of sampling points in one region of interest.
const MAX_SAMPLES: usize = 1 << 24;

/// The sampling grid of a region of interest along one axis.
struct RoiAxis {
    start: f64,
    bin_size: f64,
    samples_per_bin: usize,
}

impl RoiAxis {
    fn new(operator: &RoiAlign, corners: [f32; 2], bin_count: usize) -> Self {
        let pixel_offset = if operator.half_pixel { 0.5 } else { 0.0 };
        let [start, end] = corners.map(|corner| corner * operator.scale - pixel_offset);
        let size = if operator.half_pixel { end - start } else { (end - start).max(1.0) };
        let bin_size = size / bin_count as f32;
        let samples_per_bin = operator.sampling_ratio.unwrap_or(bin_size.ceil() as usize);
        Self { start: start.into(), bin_size: bin_size.into(), samples_per_bin }
    }

    fn compute_coordinate(&self, bin: usize, sample: usize) -> f64 {
        self.start + self.bin_size * (bin as f64 + (sample as f64 + 0.5) / self.samples_per_bin as f64)
    }
}

pub(crate) fn run_roi_align(_: &CpuContext, operator: &RoiAlign, call: &KernelContext<'_>) -> Result<Tensor> {
    let input_shape = call.tensor(0)?.shape();
    let output_shape = call.output_shape(0)?;
    let data = read_reals::<f64>(call, 0)?;
    let images: Vec<_> = split_evenly(&data, input_shape[0]).collect();
    let image_shape = &input_shape[2..];
    let output_width = output_shape[3];
    let bin_count = output_shape[2] * output_width;
    let sampler = Sampler { interpolation: Interpolation::Linear, border: PadMode::Edge, repeats_edge: false };

    let mut results = Vec::with_capacity(output_shape.iter().product());
    for (region, &batch_index) in read_reals::<f32>(call, 1)?.chunks_exact(4).zip(call.tensor(2)?.values::<i64>()?) {
        let image = images[check_index("batch index", batch_index, images.len())?];
        let y_axis = RoiAxis::new(operator, [region[1], region[3]], output_shape[2]);
        let x_axis = RoiAxis::new(operator, [region[0], region[2]], output_width);
        let samples_per_bin = y_axis.samples_per_bin.saturating_mul(x_axis.samples_per_bin);
        if samples_per_bin.saturating_mul(bin_count) > MAX_SAMPLES {
            return Err(Error::unsupported(format_args!(
                "region {region:?} exceeds the limit of {MAX_SAMPLES} samples"
            )));
        }

        // A point that is more than one pixel outside the image has no sample.
        let build_sample = |index: usize| {
            let bin = index / samples_per_bin;
            let sample = index % samples_per_bin;
            let point = [
                y_axis.compute_coordinate(bin / output_width, sample / x_axis.samples_per_bin),
                x_axis.compute_coordinate(bin % output_width, sample % x_axis.samples_per_bin),
            ];
            let is_inside = point.iter().zip(image_shape).all(|(x, &size)| (-1.0..=size as f64).contains(x));
            let clamped = point.iter().zip(image_shape).map(|(x, &size)| x.min(size as f64 - 1.0).max(0.0));
            is_inside.then(|| sampler.build_sample(clamped, image_shape))
        };
        let samples: Vec<_> = (0..samples_per_bin * bin_count).map(build_sample).collect();

        for channel in split_evenly(image, input_shape[1]) {
            results.extend(split_evenly(&samples, bin_count).map(|samples| pool_bin(operator, samples, channel)));
        }
    }
    build_output(call, 0, results)
}

/// Returns the maximum or the mean of the `samples` of one output bin. A missing sample counts as 0.
fn pool_bin(operator: &RoiAlign, samples: &[Option<Sample>], channel: &[f64]) -> f64 {
    if operator.is_max_mode {
        let maxima = samples.iter().map(|sample| sample.as_ref().map_or(0.0, |sample| sample.find_max_term(channel)));
        maxima.reduce(f64::max).unwrap_or(0.0)
    } else {
        samples.iter().flatten().map(|sample| sample.interpolate(channel)).sum::<f64>() / samples.len().max(1) as f64
    }
}

pub(crate) fn run_max_roi_pool(_: &CpuContext, operator: &MaxRoiPool, call: &KernelContext<'_>) -> Result<Tensor> {
    let input_shape = call.tensor(0)?.shape();
    let output_shape = call.output_shape(0)?;
    let data = read_reals::<f64>(call, 0)?;
    let images: Vec<_> = split_evenly(&data, input_shape[0]).collect();

    let mut results = Vec::with_capacity(output_shape.iter().product());
    // A region is (batch index, x1, y1, x2, y2).
    for region in read_reals::<f32>(call, 1)?.chunks_exact(5) {
        let get_pixel_range = |axis: usize, bin: usize| {
            let [start, end] = [2 - axis, 4 - axis].map(|index| (region[index] * operator.scale).round());
            let bin_size = (end - start + 1.0).max(1.0) / output_shape[2 + axis] as f32;
            let clamp_to_image = |offset: f32| ((start + offset) as usize).min(input_shape[2 + axis]);
            clamp_to_image((bin as f32 * bin_size).floor())..clamp_to_image(((bin + 1) as f32 * bin_size).ceil())
        };
        let image = images[check_index("batch index", region[0] as i64, images.len())?];
        for channel in split_evenly(image, input_shape[1]) {
            results.extend((0..output_shape[2] * output_shape[3]).map(|bin| {
                let rows = get_pixel_range(0, bin / output_shape[3]);
                let columns = get_pixel_range(1, bin % output_shape[3]);
                let pixels =
                    rows.flat_map(|row| columns.clone().map(move |column| channel[row * input_shape[3] + column]));
                pixels.reduce(f64::max).unwrap_or(0.0)
            }));
        }
    }
    build_output(call, 0, results)
}

/// The `[min, max]` interval of a box along each of its two axes.
type BoundingBox = [[f32; 2]; 2];

/// Returns the intersection over union of two boxes.
fn compute_iou(first: &BoundingBox, second: &BoundingBox) -> f32 {
    let compute_area = |[y, x]: BoundingBox| (y[1] - y[0]).max(0.0) * (x[1] - x[0]).max(0.0);
    let intersection =
        compute_area([0, 1].map(|axis| [first[axis][0].max(second[axis][0]), first[axis][1].min(second[axis][1])]));
    intersection / (compute_area(*first) + compute_area(*second) - intersection)
}

pub(crate) fn run_non_max_suppression(
    _: &CpuContext,
    operator: &NonMaxSuppression,
    call: &KernelContext<'_>,
) -> Result<Tensor> {
    let max_boxes_per_class = read_scalar(call, 2)?.unwrap_or(0.0) as usize;
    let iou_threshold = read_scalar(call, 3)?.unwrap_or(0.0) as f32;
    let score_threshold = read_scalar(call, 4)?;
    let decode_box = |&coordinates: &[f32; 4]| {
        [0, 1].map(|axis| match (coordinates[axis], coordinates[axis + 2]) {
            (center, size) if operator.center_point_box => [center - size / 2.0, center + size / 2.0],
            (corner, opposite) => [corner.min(opposite), corner.max(opposite)],
        })
    };
    let boxes: Vec<_> = call.tensor(0)?.values()?.as_chunks().0.iter().map(decode_box).collect();
    let scores = call.tensor(1)?;
    let batch_size = scores.shape()[0];
    let class_count = scores.shape()[1];
    let box_count = scores.shape()[2];

    let mut output = Vec::new();
    for (row, scores) in split_evenly(scores.values::<f32>()?, batch_size * class_count).enumerate() {
        let batch_index = row / class_count;
        let class = row % class_count;
        let boxes = &boxes[batch_index * box_count..];
        let mut candidates: Vec<_> = (0..box_count)
            .filter(|&index| score_threshold.is_none_or(|threshold| f64::from(scores[index]) > threshold))
            .collect();
        candidates.sort_by(|&left, &right| scores[right].total_cmp(&scores[left]));

        let mut selected: Vec<usize> = Vec::new();
        for candidate in candidates {
            let suppresses_candidate = |&index: &usize| compute_iou(&boxes[index], &boxes[candidate]) > iou_threshold;
            if selected.len() < max_boxes_per_class && !selected.iter().any(suppresses_candidate) {
                selected.push(candidate);
            }
        }
        for box_index in selected {
            output.extend([batch_index, class, box_index].map(|index| index as i64));
        }
    }
    Tensor::new(&[output.len() / 3, 3], output)
}
