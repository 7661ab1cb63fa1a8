//! Pairwise coupling: class probabilities from the decision values of a one-versus-one SVM.

use veronnx_onnx_ir::ops::ml::Decision;

use crate::vecmath::{Fma, VectorMath};

/// The solver's scratch memory, which is reused for each row.
pub(super) struct PairwiseCoupling {
    /// The matrix Q of the quadratic form `p·Qp` that the probabilities minimize.
    matrix: Vec<f64>,
    probabilities: Vec<f64>,
    gradient: Vec<f64>,
}

impl PairwiseCoupling {
    pub fn new(class_count: usize) -> Self {
        Self {
            matrix: vec![0.0; class_count * class_count],
            probabilities: vec![0.0; class_count],
            gradient: vec![0.0; class_count],
        }
    }

    /// Returns the probability of each class, from the decision value and the Platt slope and offset of each pair.
    pub fn compute_probabilities(&mut self, decisions: &[f64], platt_parameters: &[(f32, f32)]) -> &[f64] {
        self.fill_matrix(decisions, platt_parameters);
        self.minimize_objective();
        &self.probabilities
    }

    fn fill_matrix(&mut self, decisions: &[f64], platt_parameters: &[(f32, f32)]) {
        let class_count = self.probabilities.len();
        let matrix = &mut self.matrix;
        matrix.fill(0.0);

        let pairs = Decision::enumerate_class_pairs(class_count).zip(decisions).zip(platt_parameters);
        for (((first, second), decision), &(slope, offset)) in pairs {
            let margin = -(decision * f64::from(slope) + f64::from(offset));
            let first_probability =
                margin.vector_sigmoid(Fma(false)).clamp(Decision::MIN_PROBABILITY, 1.0 - Decision::MIN_PROBABILITY);
            let second_probability = 1.0 - first_probability;
            matrix[first * class_count + first] += second_probability * second_probability;
            matrix[second * class_count + second] += first_probability * first_probability;
            matrix[first * class_count + second] = -first_probability * second_probability;
            matrix[second * class_count + first] = -first_probability * second_probability;
        }
    }

    /// Runs coordinate descent, starting from uniform probabilities.
    fn minimize_objective(&mut self) {
        let Self { matrix, probabilities, gradient } = self;
        let class_count = probabilities.len();
        let tolerance = Decision::TOLERANCE / class_count as f64;
        probabilities.fill(1.0 / class_count as f64);

        for _ in 0..class_count.max(Decision::MIN_ITERATIONS) {
            for (derivative, row) in gradient.iter_mut().zip(matrix.chunks_exact(class_count)) {
                *derivative = compute_dot_product(row, probabilities);
            }
            let mut objective = compute_dot_product(probabilities, gradient);
            if gradient.iter().all(|derivative| (derivative - objective).abs() < tolerance) {
                break;
            }

            for (class, row) in matrix.chunks_exact(class_count).enumerate() {
                let delta = (objective - gradient[class]) / row[class];
                let scale = 1.0 / (1.0 + delta);
                objective = (objective + delta * (delta * row[class] + 2.0 * gradient[class])) * scale * scale;
                probabilities[class] += delta;
                for probability in probabilities.iter_mut() {
                    *probability *= scale;
                }
                for (derivative, element) in gradient.iter_mut().zip(row) {
                    *derivative = (*derivative + delta * element) * scale;
                }
            }
        }
    }
}

fn compute_dot_product(left: &[f64], right: &[f64]) -> f64 {
    left.iter().zip(right).map(|(x, y)| x * y).sum()
}
