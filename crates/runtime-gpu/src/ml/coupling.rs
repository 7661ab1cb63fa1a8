//! Pairwise coupling: class probabilities from the decision values of a one-versus-one SVM, by the CPU's algorithm.

use burn::cubecl::{self, prelude::*};
use veronnx_onnx_ir::ops::ml::Decision;
use veronnx_onnx_ir::{ElementType, Error, Result, Tensor};
use veronnx_runtime::DeviceTensor;

use crate::context::Gpu;
use crate::limits::MAX_ITERATIONS;
use crate::primitives::ReduceOp;
use crate::scalar_type::ScalarType;
use crate::shader::{Operand, ShaderValue};
use crate::tensor::TensorExt;

pub(super) struct PairwiseCoupling {
    class_count: usize,
    /// The number of solver steps that keep one launch within [`MAX_ITERATIONS`].
    steps_per_launch: usize,
    /// The Platt slope and offset of each class pair.
    platt_parameters: DeviceTensor,
}

impl PairwiseCoupling {
    pub fn new(gpu: &Gpu, class_count: usize, platt_parameters: &[(f32, f32)]) -> Result<Self> {
        let steps_per_launch = MAX_ITERATIONS / (2 * (class_count + 3).pow(2));
        if steps_per_launch == 0 {
            return Err(Error::unsupported(format_args!(
                "SVM probabilities for {class_count} classes exceed the GPU's limit of {MAX_ITERATIONS} loop iterations"
            )));
        }
        let platt_parameters = platt_parameters.iter().flat_map(|&(slope, offset)| [slope, offset]).collect();
        Ok(Self { class_count, steps_per_launch, platt_parameters: gpu.upload(&Tensor::vector(platt_parameters))? })
    }

    pub fn compute_probabilities(&self, gpu: &Gpu, decisions: &DeviceTensor) -> Result<DeviceTensor> {
        let row_count = decisions.shape[0];
        let class_count = self.class_count;
        let shape = [row_count, class_count];
        let matrices = self.build_matrices(gpu, decisions)?;
        let probabilities = gpu.generate(ElementType::F32, &shape, |_| 1.to_value(ScalarType::F32) / class_count)?;
        let gradients = gpu.allocate(ElementType::F32, &shape)?;

        let max_steps = class_count.max(Decision::MIN_ITERATIONS);
        let tolerance = (Decision::TOLERANCE / class_count as f64) as f32;
        for first_step in (0..max_steps).step_by(self.steps_per_launch) {
            gpu.launch_cube("coupling", row_count, |row_count| {
                let (grid, workgroup_size) = gpu.compute_launch_size(row_count);
                refine_probabilities::launch(
                    gpu.client(),
                    grid,
                    workgroup_size,
                    gpu.as_single_binding(&matrices)?,
                    gpu.as_single_binding(&probabilities)?,
                    gpu.as_single_binding(&gradients)?,
                    row_count,
                    class_count,
                    self.steps_per_launch.min(max_steps - first_step),
                    tolerance,
                );
                Ok(())
            })?;
        }
        Ok(probabilities)
    }

    /// Returns, for each row, the matrix Q of the quadratic form `p·Qp` that the probabilities minimize.
    fn build_matrices(&self, gpu: &Gpu, decisions: &DeviceTensor) -> Result<DeviceTensor> {
        let row_count = decisions.shape[0];
        let class_count = self.class_count;
        // The probability of `class`, given that the row belongs to `class` or to `other_class`.
        let compute_pair_probability = |row: ShaderValue, class: ShaderValue, other_class: ShaderValue| {
            let first = class.min(other_class);
            let second = class.max(other_class);
            let pair = first * class_count - first * (first + 1) / 2 + second - first - 1;
            let slope = self.platt_parameters.load(pair * 2);
            let margin = slope * decisions.load_at(&[row, pair]) + self.platt_parameters.load(pair * 2 + 1);
            let min_probability = Decision::MIN_PROBABILITY as f32;
            class.lt(other_class).select(-margin, margin).sigmoid().max(min_probability).min(1.0 - min_probability)
        };

        let shape = [row_count, class_count];
        let diagonals = gpu.reduce(ReduceOp::Sum, ScalarType::F32, &shape, class_count, &|coords, other_class| {
            let probability = compute_pair_probability(coords[0], other_class, coords[1]);
            (!other_class.eq(coords[1])).select(probability * probability, 0)
        })?;
        gpu.generate(ElementType::F32, &[row_count, class_count, class_count], |coords| {
            let off_diagonal = -compute_pair_probability(coords[0], coords[1], coords[2])
                * compute_pair_probability(coords[0], coords[2], coords[1]);
            coords[1].eq(coords[2]).select(diagonals.load_at(&coords[..2]), off_diagonal)
        })
    }
}

/// Runs up to `step_count` coordinate descent steps on the probabilities of one row, to minimize its quadratic form.
#[cube(launch)]
fn refine_probabilities(
    matrices: &[f32],
    probabilities: &mut [f32],
    gradients: &mut [f32],
    row_count: usize,
    class_count: usize,
    step_count: usize,
    tolerance: f32,
) {
    if ABSOLUTE_POS < row_count {
        let start = ABSOLUTE_POS * class_count;
        for _ in 0..step_count {
            let mut objective = 0.0f32;
            for index in start..start + class_count {
                let mut gradient = 0.0f32;
                for other_class in 0..class_count {
                    gradient += matrices[index * class_count + other_class] * probabilities[start + other_class];
                }
                gradients[index] = gradient;
                objective += probabilities[index] * gradient;
            }

            let mut has_converged = true;
            for class in 0..class_count {
                has_converged = has_converged && (gradients[start + class] - objective).abs() < tolerance;
            }
            if has_converged {
                break;
            }

            for class in 0..class_count {
                let matrix_row = (start + class) * class_count;
                let delta = (objective - gradients[start + class]) / matrices[matrix_row + class];
                let scale = 1.0f32 / (1.0f32 + delta);
                objective = (objective
                    + delta * (delta * matrices[matrix_row + class] + 2.0f32 * gradients[start + class]))
                    * scale
                    * scale;
                probabilities[start + class] += delta;
                for other_class in 0..class_count {
                    probabilities[start + other_class] *= scale;
                    gradients[start + other_class] =
                        (gradients[start + other_class] + delta * matrices[matrix_row + other_class]) * scale;
                }
            }
        }
    }
}
