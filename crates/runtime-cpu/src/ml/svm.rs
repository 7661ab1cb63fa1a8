//! Support vector machines.

use std::sync::Arc;

use fearless_simd::Level;
use veronnx_onnx_ir::ops::Facts;
use veronnx_onnx_ir::ops::ml::{Svm, SvmKernel};
use veronnx_onnx_ir::{ElementType, Value};
use veronnx_runtime::{BoxedKernel, make_kernel};

use super::decisions::{compute_weighted_sums, finalize_decisions};
use super::head::{Rows, Scorer, predict};
use crate::context::{CpuContext, KernelContext, KernelResult};
use crate::conversion::cast;
use crate::gemm::Panels;
use crate::real::{Real, map_simd};
use crate::threads::Workload;

/// The number of rows whose kernel values for all support vectors are in memory at once.
const TILE_ROWS: usize = 24;

/// The maximum float32 error in the precision check, relative to a typical score.
const FLOAT32_TOLERANCE: f32 = 1e-5;

pub(crate) fn build_svm(cpu: &CpuContext, svm: Arc<Svm>, inputs: Facts<'_>) -> KernelResult {
    if cpu.is_reference {
        return Ok(create_kernel::<f64>(cpu, Arc::clone(&svm), SvmEvaluator { svm, support_vectors: UnpackedVectors }));
    }
    if svm.kernel == SvmKernel::Linear {
        return Ok(create_kernel::<f64>(cpu, Arc::clone(&svm), LinearSvm::new(svm)));
    }

    // If large coefficients of opposite signs cancel, they amplify the rounding error of the kernel values.
    let f32_evaluator = SvmEvaluator::<Panels<f32>>::new(&svm);
    let f64_evaluator = SvmEvaluator::<Panels<f64>>::new(&svm);
    let f32_scores = f32_evaluator.score_test_rows::<f32>(cpu.level());
    let f64_scores = f64_evaluator.score_test_rows::<f64>(cpu.level());
    let is_f32_accurate = Svm::are_scores_close(&f32_scores, &f64_scores, FLOAT32_TOLERANCE);
    Ok(match inputs.tensor(0)?.element_type {
        ElementType::F32 if is_f32_accurate => create_kernel::<f32>(cpu, svm, f32_evaluator),
        _ => create_kernel::<f64>(cpu, svm, f64_evaluator),
    })
}

/// A chunk stores the decision values of all its rows, whose number is quadratic in the class count.
fn compute_max_chunk_rows(svm: &Svm) -> usize {
    ((1 << 16) / svm.rho.len()).clamp(1, 384)
}

fn create_kernel<X: Real>(
    cpu: &CpuContext,
    svm: Arc<Svm>,
    scorer: impl Scorer<X, f32> + Send + 'static,
) -> BoxedKernel<Value> {
    let cpu = cpu.clone();
    make_kernel(move |call: &KernelContext<'_>| {
        let input = cast(call.tensor(0)?, X::TYPE)?;
        predict::<X, f32>(&cpu, call.control, &scorer, &svm.head, Rows::new(&input, input.values()?))
    })
}

/// An SVM with a linear kernel, whose support vectors are folded into one weight vector per decision function.
struct LinearSvm {
    svm: Arc<Svm>,
    weights: Panels<f64>,
}

impl LinearSvm {
    fn new(svm: Arc<Svm>) -> Self {
        let normals = svm.compute_hyperplane_normals();
        let get_weight = |feature, decision| normals[decision * svm.feature_count + feature];
        let weights = Panels::new(svm.feature_count, svm.rho.len(), get_weight, |_| 0.0);
        Self { svm, weights }
    }
}

impl Scorer<f64, f32> for LinearSvm {
    fn workload(&self) -> Workload {
        Workload {
            nanoseconds_per_row: self.weights.nanoseconds_per_row() + 5.0 * self.svm.rho.len() as f64,
            max_rows: compute_max_chunk_rows(&self.svm),
        }
    }

    fn predicts_classes(&self) -> bool {
        true
    }

    fn score(&self, level: Level, rows: Rows<'_, f64>, raw_scores: &mut [f32], class_indices: &mut [usize]) {
        let mut sums = vec![0.0; rows.count * self.svm.rho.len()];
        self.weights.multiply(level, rows.values, &mut sums);
        finalize_decisions(&self.svm, &mut sums, raw_scores, class_indices);
    }
}

/// A storage layout of the support vectors.
trait SupportVectors<X>: Send + Sync + 'static {
    /// For each row and support vector, writes the squared distance for an RBF kernel, and the dot product otherwise.
    fn compute_pairwise(&self, level: Level, svm: &Svm, rows: Rows<'_, X>, output: &mut [X]);
}

impl<X: Real> SupportVectors<X> for Panels<X> {
    fn compute_pairwise(&self, level: Level, svm: &Svm, rows: Rows<'_, X>, output: &mut [X]) {
        match svm.kernel {
            SvmKernel::Rbf { .. } => self.compute_squared_distances(level, rows.values, output),
            _ => self.multiply(level, rows.values, output),
        }
    }
}

/// The reference implementation, which reads the support vectors from the operator and computes in float64.
struct UnpackedVectors;

impl SupportVectors<f64> for UnpackedVectors {
    fn compute_pairwise(&self, _: Level, svm: &Svm, rows: Rows<'_, f64>, output: &mut [f64]) {
        let is_rbf = matches!(svm.kernel, SvmKernel::Rbf { .. });
        let compute_term = |(&x, &y): (&f64, &f32)| if is_rbf { (x - f64::from(y)).powi(2) } else { x * f64::from(y) };
        let pairs = rows
            .iter()
            .flat_map(|row| svm.support_vectors.chunks_exact(svm.feature_count).map(move |vector| (row, vector)));
        for (result, (row, vector)) in output.iter_mut().zip(pairs) {
            *result = row.iter().zip(vector).map(compute_term).sum();
        }
    }
}

/// Evaluates an SVM with any kernel function.
struct SvmEvaluator<V> {
    svm: Arc<Svm>,
    support_vectors: V,
}

impl<X: Real> SvmEvaluator<Panels<X>> {
    fn new(svm: &Arc<Svm>) -> Self {
        let get_element =
            |feature, vector| X::from_f64(f64::from(svm.support_vectors[vector * svm.feature_count + feature]));
        let support_vectors = Panels::new(svm.feature_count, svm.vector_count(), get_element, |_| X::zero());
        Self { svm: Arc::clone(svm), support_vectors }
    }
}

impl<V> SvmEvaluator<V> {
    /// Returns the raw scores of the rows that the precision check uses.
    fn score_test_rows<X: Real>(&self, level: Level) -> Vec<f32>
    where
        V: SupportVectors<X>,
    {
        let svm = &self.svm;
        let values: Vec<_> = svm.sample_probe_rows().into_iter().map(|value| X::from_f64(value.into())).collect();
        let rows = Rows { values: &values, count: values.len() / svm.feature_count, width: svm.feature_count };
        let mut raw_scores = vec![0.0; rows.count * svm.head.layout.raw_score_count()];
        self.score(level, rows, &mut raw_scores, &mut vec![0; rows.count]);
        raw_scores
    }
}

impl<X: Real, V: SupportVectors<X>> Scorer<X, f32> for SvmEvaluator<V> {
    fn workload(&self) -> Workload {
        Workload {
            nanoseconds_per_row: self.svm.support_vectors.len() as f64 * 0.03
                + self.svm.coefficients.len() as f64 * 0.5,
            max_rows: compute_max_chunk_rows(&self.svm),
        }
    }

    fn predicts_classes(&self) -> bool {
        true
    }

    fn score(&self, level: Level, rows: Rows<'_, X>, raw_scores: &mut [f32], class_indices: &mut [usize]) {
        let svm = &*self.svm;
        let vector_count = svm.vector_count();
        let decision_count = svm.rho.len();
        let mut kernel_values = vec![X::zero(); TILE_ROWS.min(rows.count) * vector_count];
        let mut sums = vec![0.0; rows.count * decision_count];

        for (first_row, tile_sums) in (0..).step_by(TILE_ROWS).zip(sums.chunks_mut(TILE_ROWS * decision_count)) {
            let tile = rows.slice(first_row, TILE_ROWS);
            let kernel_values = &mut kernel_values[..tile.count * vector_count];
            self.support_vectors.compute_pairwise(level, svm, tile, kernel_values);
            apply_kernel_function(level, svm.kernel, kernel_values);
            compute_weighted_sums(level, svm, kernel_values, tile_sums);
        }
        finalize_decisions(svm, &mut sums, raw_scores, class_indices);
    }
}

/// Converts dot products or squared distances to kernel values, in place.
fn apply_kernel_function<X: Real>(level: Level, kernel: SvmKernel, values: &mut [X]) {
    let create_affine = |gamma: f32, coef0: f32| {
        let gamma = X::from_f64(gamma.into());
        let coef0 = X::from_f64(coef0.into());
        move |x: X| gamma * x + coef0
    };
    match kernel {
        SvmKernel::Linear => {}
        SvmKernel::Rbf { gamma } => {
            let affine = create_affine(-gamma, 0.0);
            map_simd!(level, values, |x, fma| affine(x).vector_exp(fma));
        }
        SvmKernel::Sigmoid { gamma, coef0 } => {
            let affine = create_affine(gamma, coef0);
            map_simd!(level, values, |x, fma| affine(x).vector_tanh(fma));
        }
        SvmKernel::Polynomial { gamma, coef0, degree } => {
            let affine = create_affine(gamma, coef0);
            match degree {
                2.0 => map_simd!(level, values, |x| affine(x) * affine(x)),
                3.0 => map_simd!(level, values, |x| affine(x) * affine(x) * affine(x)),
                _ if degree.fract() == 0.0 => {
                    for x in values {
                        *x = affine(*x).powi(degree as i32);
                    }
                }
                _ => {
                    for x in values {
                        *x = affine(*x).powf(X::from_f64(degree.into()));
                    }
                }
            }
        }
    }
}
