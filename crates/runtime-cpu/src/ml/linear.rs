//! Linear models.

use std::sync::Arc;

use fearless_simd::Level;
use veronnx_onnx_ir::ElementType;
use veronnx_onnx_ir::ops::Facts;
use veronnx_onnx_ir::ops::ml::Linear;
use veronnx_runtime::make_kernel;

use super::head::{Rows, Scorer, predict};
use crate::context::{CpuContext, KernelContext, KernelResult};
use crate::gemm::Panels;
use crate::threads::Workload;

const MAX_CHUNK_ROWS: usize = 768;

pub(crate) fn build_linear(cpu: &CpuContext, model: Arc<Linear>, inputs: Facts<'_>) -> KernelResult {
    let cpu = cpu.clone();
    if cpu.is_reference || inputs.tensor(0)?.element_type != ElementType::F32 {
        return Ok(make_kernel(move |call: &KernelContext<'_>| {
            let input = call.tensor(0)?;
            predict(&cpu, call.control, &*model, &model.head, Rows::new(input, &input.to_numbers::<f64>()?))
        }));
    }

    let get_weight = |feature, column| model.weights[column * model.feature_count + feature];
    let panels =
        Panels::new(model.feature_count, model.intercepts.len(), get_weight, |column| model.intercepts[column]);
    Ok(make_kernel(move |call: &KernelContext<'_>| {
        let input = call.tensor(0)?;
        predict(&cpu, call.control, &panels, &model.head, Rows::new(input, input.values()?))
    }))
}

impl Scorer<f32, f32> for Panels<f32> {
    fn workload(&self) -> Workload {
        Workload { nanoseconds_per_row: self.nanoseconds_per_row(), max_rows: MAX_CHUNK_ROWS }
    }

    fn score(&self, level: Level, rows: Rows<'_, f32>, raw_scores: &mut [f32], _: &mut [usize]) {
        self.multiply(level, rows.values, raw_scores);
    }
}

/// The reference implementation, in float64.
impl Scorer<f64, f32> for Linear {
    fn workload(&self) -> Workload {
        Workload { nanoseconds_per_row: self.weights.len() as f64, max_rows: MAX_CHUNK_ROWS }
    }

    fn score(&self, _: Level, rows: Rows<'_, f64>, raw_scores: &mut [f32], _: &mut [usize]) {
        for (row, row_scores) in rows.iter().zip(raw_scores.chunks_exact_mut(self.intercepts.len())) {
            let parameters = self.weights.chunks_exact(self.feature_count).zip(&self.intercepts);
            for (score, (weights, &intercept)) in row_scores.iter_mut().zip(parameters) {
                let terms = row.iter().zip(weights).map(|(x, &weight)| x * f64::from(weight));
                *score = terms.fold(f64::from(intercept), |sum, term| sum + term) as f32;
            }
        }
    }
}
