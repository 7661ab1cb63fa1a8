//! Converts the kernel values of an SVM to decision values, scores and classes.

use fearless_simd::{Level, dispatch};
use veronnx_onnx_ir::ops::ml::{Decision, Svm};

use super::coupling::PairwiseCoupling;
use crate::ops::top_k::find_best_index;
use crate::real::Real;
use crate::sums::compute_dot_product;

/// For each row of `kernel_values`, writes the weighted sum of each decision function to `sums`.
pub(super) fn compute_weighted_sums<X: Real>(level: Level, svm: &Svm, kernel_values: &[X], sums: &mut [f64]) {
    let vector_count = svm.vector_count();
    let decision_count = svm.rho.len();
    sums.fill(0.0);
    dispatch!(level, simd => for (decision, segments) in svm.decision_terms().enumerate() {
        for (first_vector, weights) in segments.into_iter().filter(|(_, weights)| !weights.is_empty()) {
            for (row, row_sums) in kernel_values.chunks_exact(vector_count).zip(sums.chunks_exact_mut(decision_count)) {
                row_sums[decision] += compute_dot_product(simd, weights, &row[first_vector..][..weights.len()]);
            }
        }
    });
}

/// Adds the intercepts to `sums`, and writes the raw scores and the class index of each row.
pub(super) fn finalize_decisions(svm: &Svm, sums: &mut [f64], raw_scores: &mut [f32], class_indices: &mut [usize]) {
    let Decision::OneVersusOne { class_starts, platt } = &svm.decision else {
        for (score, sum) in raw_scores.iter_mut().zip(sums) {
            *score = (*sum + f64::from(svm.rho[0])) as f32;
        }
        return;
    };

    let class_count = class_starts.len() - 1;
    let mut votes = vec![0; class_count];
    let mut coupling = PairwiseCoupling::new(class_count);
    let outputs = raw_scores.chunks_exact_mut(svm.head.layout.raw_score_count()).zip(class_indices);
    for (decisions, (row_scores, class_index)) in sums.chunks_exact_mut(svm.rho.len()).zip(outputs) {
        votes.fill(0);
        for (((first, second), decision), &rho) in
            Decision::enumerate_class_pairs(class_count).zip(&mut *decisions).zip(&svm.rho)
        {
            *decision += f64::from(rho);
            votes[if *decision > 0.0 { first } else { second }] += 1;
        }

        let f64_scores = if platt.is_empty() { &*decisions } else { coupling.compute_probabilities(decisions, platt) };
        for (score, &f64_score) in row_scores.iter_mut().zip(f64_scores) {
            *score = f64_score as f32;
        }
        *class_index = find_best_index(&votes, usize::gt);
    }
}
