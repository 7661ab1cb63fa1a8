//! Linear models.

use std::sync::Arc;

use veronnx_onnx_ir::ops::Facts;
use veronnx_onnx_ir::ops::ml::Linear;
use veronnx_onnx_ir::{ElementType, Result, Tensor};
use veronnx_runtime::DeviceTensor;

use super::post_transform::PostTransformKernel;
use super::require_float32_input;
use crate::context::{Gpu, GpuKernel};
use crate::kernel_table::IntegerSupport::NotApplicable;
use crate::kernel_table::KernelTable;
use crate::matmul::{BatchedMatMul, MatrixCoords};
use crate::scalar_type::ScalarType;
use crate::tensor::TensorExt;

pub(crate) fn register_kernels(table: KernelTable) -> KernelTable {
    table.register_predictor(NotApplicable, build_linear)
}

fn build_linear(gpu: &Gpu, model: Arc<Linear>, inputs: Facts<'_>) -> Result<GpuKernel> {
    require_float32_input(inputs)?;
    let post_transform = PostTransformKernel::new(gpu, model.head.clone())?;
    let layer = LinearLayer::new(gpu, model.weights.clone(), &model.intercepts)?;
    Ok(gpu.create_multi_output_kernel(move |gpu, context| {
        let raw_scores = layer.compute_scores(gpu, context.input(0)?, context.output_shape(0)?[0])?;
        post_transform.compute_outputs(gpu, &raw_scores, None)
    }))
}

/// One row of weights and one intercept per score, in device memory.
pub(super) struct LinearLayer {
    weights: DeviceTensor,
    intercepts: DeviceTensor,
}

impl LinearLayer {
    pub fn new(gpu: &Gpu, weights: Vec<f32>, intercepts: &[f32]) -> Result<Self> {
        let shape = [intercepts.len(), weights.len() / intercepts.len()];
        Ok(Self {
            weights: gpu.upload(&Tensor::new(&shape, weights)?)?,
            intercepts: gpu.upload(&Tensor::vector(intercepts.to_vec()))?,
        })
    }

    pub fn compute_scores(&self, gpu: &Gpu, input: &DeviceTensor, row_count: usize) -> Result<DeviceTensor> {
        let score_count = self.weights.shape[0];
        let feature_count = self.weights.shape[1];
        let load_feature = |[_, row, feature]: MatrixCoords| input.load(row * feature_count + feature);
        let load_weight = |[_, feature, column]: MatrixCoords| self.weights.load_at(&[column, feature]);

        let shape = [1, row_count, score_count];
        let matmul = BatchedMatMul::new(ScalarType::F32, shape, feature_count, &load_feature, &load_weight);
        let scores = matmul.run(gpu, ElementType::F32, |sum, [_, _, column]| sum + self.intercepts.load(column))?;
        Ok(scores.reshape(&[row_count, score_count]))
    }
}
