//! Support vector machines.

use std::sync::Arc;

use veronnx_onnx_ir::ops::ml::{Decision, Head, ScoreLayout, Svm, SvmKernel, Transform};
use veronnx_onnx_ir::ops::{Extreme, Facts};
use veronnx_onnx_ir::{ElementType, Error, Operator, Result, Tensor};
use veronnx_runtime::passes::evaluate;
use veronnx_runtime::{DeviceTensor, Host};

use super::coupling::PairwiseCoupling;
use super::linear::LinearLayer;
use super::post_transform::PostTransformKernel;
use super::require_float32_input;
use crate::context::{Gpu, GpuKernel};
use crate::kernel_table::IntegerSupport::NotApplicable;
use crate::kernel_table::KernelTable;
use crate::matmul::{BatchedMatMul, MatrixCoords};
use crate::ops::data_movement::concatenate;
use crate::ops::top_k::find_extreme_indices;
use crate::primitives::ReduceOp;
use crate::scalar_type::ScalarType;
use crate::tensor::TensorExt;

/// The maximum element count of one tile of kernel values, and of the weight matrix of all decision functions.
const MAX_MATRIX_ELEMENTS: usize = 1 << 26;

/// The maximum error in the precision check, relative to a typical score.
const FLOAT32_TOLERANCE: f32 = 3e-5;

pub(crate) fn register_kernels(table: KernelTable) -> KernelTable {
    table.register_predictor(NotApplicable, build_svm)
}

fn build_svm(gpu: &Gpu, svm: Arc<Svm>, inputs: Facts<'_>) -> Result<GpuKernel> {
    require_float32_input(inputs)?;
    let post_transform = PostTransformKernel::new(gpu, svm.head.clone())?;
    let evaluator = SvmEvaluator::new(gpu, &svm)?;
    let Decision::OneVersusOne { class_starts, platt } = &svm.decision else {
        return Ok(gpu.create_multi_output_kernel(move |gpu, context| {
            let decisions = evaluator.compute_decisions(gpu, context.input(0)?, context.output_shape(0)?[0])?;
            post_transform.compute_outputs(gpu, &decisions, None)
        }));
    };

    let class_count = class_starts.len() - 1;
    let coupling = if platt.is_empty() { None } else { Some(PairwiseCoupling::new(gpu, class_count, platt)?) };
    // For each pair: the predicted class if the decision value is not positive, then the class if it is positive.
    let pair_classes =
        Decision::enumerate_class_pairs(class_count).flat_map(|(first, second)| [second as i32, first as i32]);
    let pair_classes = gpu.upload(&Tensor::vector(pair_classes.collect()))?;

    Ok(gpu.create_multi_output_kernel(move |gpu, context| {
        let row_count = context.output_shape(0)?[0];
        let decisions = evaluator.compute_decisions(gpu, context.input(0)?, row_count)?;
        let vote_shape = [row_count, class_count, 1];
        let votes = gpu.reduce(ReduceOp::Sum, ScalarType::I32, &vote_shape, decisions.shape[1], &|coords, pair| {
            pair_classes.load(pair * 2 + decisions.load_at(&[coords[0], pair]).gt(0)).eq(coords[1])
        })?;
        let raw_scores = match &coupling {
            Some(coupling) => coupling.compute_probabilities(gpu, &decisions)?,
            None => decisions,
        };
        let class_indices = find_extreme_indices(gpu, Extreme::Largest, false, &votes)?;
        post_transform.compute_outputs(gpu, &raw_scores, Some(class_indices))
    }))
}

/// Rejects an SVM whose float32 decision values differ from those of `host`.
/// This happens when large coefficients of opposite signs cancel and amplify the rounding error.
pub(crate) fn check_precision(gpu: &Gpu, host: &dyn Host, svm: &Svm) -> Result<()> {
    let decision = match &svm.decision {
        Decision::OneVersusOne { class_starts, .. } => {
            Decision::OneVersusOne { class_starts: class_starts.clone(), platt: Vec::new() }
        }
        Decision::Regression => Decision::Regression,
    };
    let head = Head {
        layout: ScoreLayout::PerColumn(svm.rho.len()),
        transform: Transform::None,
        labels: svm.head.labels.clone(),
    };
    let decision_function: Arc<dyn Operator> = Arc::new(Svm { decision, head, ..svm.clone() });

    let test_values = svm.sample_probe_rows();
    let row_count = test_values.len() / svm.feature_count;
    let test_input = Tensor::new(&[row_count, svm.feature_count], test_values)?;
    let host_outputs = evaluate(host, &decision_function, &[Some(test_input.clone().into())])?;
    let expected = host_outputs[host_outputs.len() - 1].tensor()?;
    let decisions = SvmEvaluator::new(gpu, svm)?.compute_decisions(gpu, &gpu.upload(&test_input)?, row_count)?;
    let actual = gpu.download(&[&decisions])?;

    if !Svm::are_scores_close(actual[0].values()?, expected.values()?, FLOAT32_TOLERANCE) {
        return Err(Error::unsupported(format_args!(
            "the SVM needs float64: cancellation makes the relative error in float32 exceed {FLOAT32_TOLERANCE:e}"
        )));
    }
    Ok(())
}

/// Computes the decision values of an SVM.
struct SvmEvaluator {
    kernel: SvmKernel,
    /// `None` for a linear kernel, whose support vectors are folded into one weight vector per decision function.
    support_vectors: Option<DeviceTensor>,
    decision_layer: LinearLayer,
}

impl SvmEvaluator {
    fn new(gpu: &Gpu, svm: &Svm) -> Result<Self> {
        let vector_count = svm.vector_count();
        let decision_count = svm.rho.len();
        if vector_count * decision_count > MAX_MATRIX_ELEMENTS {
            return Err(Error::unsupported(format_args!(
                "{vector_count} support vectors times {decision_count} class pairs \
                 exceeds the GPU's limit of {MAX_MATRIX_ELEMENTS} SVM weights"
            )));
        }

        let (support_vectors, weights) = if svm.kernel == SvmKernel::Linear {
            (None, svm.compute_hyperplane_normals().into_iter().map(|weight| weight as f32).collect())
        } else {
            let support_vectors = Tensor::new(&[vector_count, svm.feature_count], svm.support_vectors.clone())?;
            (Some(gpu.upload(&support_vectors)?), svm.build_dense_coefficients())
        };
        Ok(Self { kernel: svm.kernel, support_vectors, decision_layer: LinearLayer::new(gpu, weights, &svm.rho)? })
    }

    fn compute_decisions(&self, gpu: &Gpu, input: &DeviceTensor, row_count: usize) -> Result<DeviceTensor> {
        let Some(support_vectors) = &self.support_vectors else {
            return self.decision_layer.compute_scores(gpu, input, row_count);
        };
        let vector_count = support_vectors.shape[0];
        let feature_count = support_vectors.shape[1];
        let max_tile_rows = MAX_MATRIX_ELEMENTS / vector_count;

        let mut tiles = Vec::new();
        for first_row in (0..row_count).step_by(max_tile_rows) {
            let tile_row_count = (row_count - first_row).min(max_tile_rows);
            let load_feature =
                |[_, row, feature]: MatrixCoords| input.load((row + first_row) * feature_count + feature);
            let load_vector = |[_, feature, vector]: MatrixCoords| support_vectors.load_at(&[vector, feature]);
            let shape = [1, tile_row_count, vector_count];
            let matmul = BatchedMatMul {
                is_distance: matches!(self.kernel, SvmKernel::Rbf { .. }),
                ..BatchedMatMul::new(ScalarType::F32, shape, feature_count, &load_feature, &load_vector)
            };
            let kernel_values = matmul.run(gpu, ElementType::F32, |x, _| match self.kernel {
                SvmKernel::Linear => x,
                SvmKernel::Rbf { gamma } => (x * -gamma).exp(),
                SvmKernel::Sigmoid { gamma, coef0 } => (x * gamma + coef0).tanh(),
                SvmKernel::Polynomial { gamma, coef0, degree } => (x * gamma + coef0).powf(degree),
            })?;
            tiles.push(self.decision_layer.compute_scores(gpu, &kernel_values, tile_row_count)?);
        }
        concatenate(gpu, &tiles, 0)
    }
}
