//! Converts a model's raw scores to its output scores and labels.

use burn::cubecl::{self, prelude::*};
use veronnx_onnx_ir::ops::ml::{Head, ScoreLayout, Transform};
use veronnx_onnx_ir::{ElementType, Error, Result};
use veronnx_runtime::DeviceTensor;

use crate::buffer::Buffer;
use crate::context::Gpu;
use crate::limits::MAX_ITERATIONS;
use crate::scalar_type::ScalarType;
use crate::tensor::TensorExt;

/// The kernel loops over the columns of a row at most 4 times.
const MAX_COLUMN_COUNT: usize = MAX_ITERATIONS / 4;

/// The post-transform and label selection of a [`Head`].
pub(super) struct PostTransformKernel {
    head: Head,
    /// The labels in device memory, if the device supports their type.
    device_labels: Option<DeviceTensor>,
}

impl PostTransformKernel {
    pub fn new(gpu: &Gpu, head: Head) -> Result<Self> {
        let column_count = head.layout.width();
        if column_count > MAX_COLUMN_COUNT {
            return Err(Error::unsupported(format_args!(
                "{column_count} scores per row exceed the GPU's limit of {MAX_COLUMN_COUNT}"
            )));
        }
        let device_labels = match &head.labels {
            Some(labels) if gpu.check_type(labels.element_type()).is_ok() => Some(gpu.upload(labels)?),
            _ => None,
        };
        Ok(Self { head, device_labels })
    }

    /// Computes the model's outputs from a matrix of `raw_scores`.
    /// If `class_indices` is `None`, each row gets the class of its maximum score.
    pub fn compute_outputs(
        &self,
        gpu: &Gpu,
        raw_scores: &DeviceTensor,
        class_indices: Option<DeviceTensor>,
    ) -> Result<Vec<DeviceTensor>> {
        let Head { layout, transform, labels } = &self.head;
        if labels.is_none() && *transform == Transform::None {
            return Ok(vec![raw_scores.clone()]);
        }

        let row_count = raw_scores.shape[0];
        let argmax_indices = gpu.allocate(ElementType::U32, &[row_count])?;
        let mut scores = gpu.allocate(ElementType::F32, &[row_count, layout.width()])?;
        // The column count is a run-time argument, so that all column counts share one compiled kernel.
        let comptime_layout = if let ScoreLayout::PerColumn(_) = layout { ScoreLayout::PerColumn(0) } else { *layout };
        gpu.launch_cube(&format!("post_transform {comptime_layout:?} {transform:?}"), row_count, |row_count| {
            let (grid, workgroup_size) = gpu.compute_launch_size(row_count);
            transform_scores::launch(
                gpu.client(),
                grid,
                workgroup_size,
                gpu.as_single_binding(raw_scores)?,
                gpu.as_single_binding(&scores)?,
                gpu.as_single_binding(&argmax_indices)?,
                row_count,
                layout.width(),
                comptime_layout,
                *transform,
            );
            Ok(())
        })?;
        if *transform == Transform::Probit {
            scores = gpu.map(ElementType::F32, &scores, |score| score.call_unary("precise_probit"))?;
        }

        let Some(labels) = labels else { return Ok(vec![scores]) };
        let class_indices = class_indices.unwrap_or(argmax_indices).reshape(&[row_count]);
        let predicted_labels = match &self.device_labels {
            Some(labels) => {
                gpu.map(labels.element, &class_indices, |index| labels.load(index.convert(ScalarType::I32)))?
            }
            None => DeviceTensor {
                element: labels.element_type(),
                ..Buffer::update_metadata(&class_indices, |buffer| buffer.labels = Some(labels.clone()))
            },
        };
        Ok(vec![predicted_labels, scores])
    }
}

/// Expands the raw scores of one row to `column_count` columns, finds their argmax, and applies `transform`.
#[cube(launch)]
#[allow(clippy::manual_memcpy, clippy::needless_range_loop, reason = "CubeCL kernels do not support iterators")]
fn transform_scores(
    raw_scores: &[f32],
    scores: &mut [f32],
    argmax_indices: &mut [u32],
    row_count: usize,
    column_count: usize,
    #[comptime] layout: ScoreLayout,
    #[comptime] transform: Transform,
) {
    let row = ABSOLUTE_POS;
    if row < row_count {
        let start = row * column_count;
        let end = (row + 1) * column_count;
        if comptime![layout == ScoreLayout::Complement] {
            scores[start] = 1.0f32 - raw_scores[row];
            scores[start + 1] = raw_scores[row];
        } else if comptime![layout == ScoreLayout::Margin] {
            scores[start] = -raw_scores[row];
            scores[start + 1] = raw_scores[row];
        } else {
            for index in start..end {
                scores[index] = raw_scores[index];
            }
        }

        let mut argmax = start;
        let mut is_all_zero = true;
        // Softmax subtracts the maximum of the included scores to avoid overflow.
        let mut max_score = f32::min_value();
        for index in start..end {
            argmax = select(scores[index] > scores[argmax], index, argmax);
            let is_included = comptime![transform != Transform::SoftmaxZero] || !is_zero(scores[index]);
            max_score = select(is_included && scores[index] > max_score, scores[index], max_score);
            is_all_zero = is_all_zero && !is_included;
        }
        argmax_indices[row] = (argmax - start) as u32;

        if comptime![matches!(transform, Transform::Softmax | Transform::SoftmaxZero)] {
            let mut sum = 0.0f32;
            for index in start..end {
                let is_included = comptime![transform != Transform::SoftmaxZero] || !is_zero(scores[index]);
                scores[index] =
                    select(is_included, (scores[index] - max_score).exp(), select(is_all_zero, 1.0f32, 0.0f32));
                sum += scores[index];
            }
            for index in start..end {
                scores[index] /= sum;
            }
        } else if comptime![transform == Transform::Logistic] {
            for index in start..end {
                scores[index] = compute_sigmoid(scores[index]);
            }
        } else if comptime![transform == Transform::Sign] {
            for index in start..end {
                scores[index] = select(scores[index] > 0.0f32, 1.0f32, -1.0f32);
            }
        }
    }
}

#[cube]
fn is_zero(score: f32) -> bool {
    score.abs() <= comptime![Transform::ZERO_THRESHOLD]
}

/// Preserves relative precision for results near 0.
/// NaN is detected by its bits, because a shader compiler may assume that NaN does not occur.
#[cube]
fn compute_sigmoid(x: f32) -> f32 {
    let exp_neg_abs = (-x.abs()).exp();
    let is_nan = (u32::reinterpret(x) & 0x7fff_ffffu32) > 0x7f80_0000u32;
    select(is_nan, x, select(x < 0.0f32, exp_neg_abs, 1.0f32) / (1.0f32 + exp_neg_abs))
}
