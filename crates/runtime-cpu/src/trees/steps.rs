//! Applies the steps of a fused forest to each chunk of raw scores.

use fearless_simd::Level;
use veronnx_onnx_ir::ops::Arithmetic;
use veronnx_onnx_ir::ops::ml::ScoreLayout;
use veronnx_runtime::forest::{ClassRule, ScoreStep};

use crate::ml::head::expand_binary_scores;
use crate::ops::top_k::find_best_index;
use crate::ops::unary::apply_unary;
use crate::real::Real;
use crate::softmax::apply_softmax;

/// `scores` starts with `raw_width` raw scores for each of `class_indices`, and has the length of the final scores.
pub(super) fn apply_steps<S: Real>(
    level: Level,
    steps: &[ScoreStep],
    raw_width: usize,
    scores: &mut [S],
    class_indices: &mut [usize],
) {
    let mut width = raw_width;
    for step in steps {
        let current_scores = &mut scores[..class_indices.len() * width];
        match step {
            ScoreStep::Arithmetic { operation, constants, is_constant_left } => {
                apply_arithmetic(*operation, constants, *is_constant_left, current_scores);
            }
            ScoreStep::Unary(function) => apply_unary(level, *function, current_scores.into()),
            ScoreStep::Softmax => apply_softmax(level, current_scores.into(), width),
            ScoreStep::Classify(rule) => classify_rows(*rule, current_scores, width, class_indices),
            ScoreStep::Complement => {
                expand_binary_scores(ScoreLayout::Complement, scores);
                width = 2;
            }
        }
    }
}

fn apply_arithmetic<S: Real>(operation: Arithmetic, constants: &[f64], is_constant_left: bool, scores: &mut [S]) {
    for (score, &constant) in scores.iter_mut().zip(constants.iter().cycle()) {
        let constant = S::from_f64(constant);
        let left = if is_constant_left { constant } else { *score };
        let right = if is_constant_left { *score } else { constant };
        *score = match operation {
            Arithmetic::Add => left + right,
            Arithmetic::Sub => left - right,
            Arithmetic::Mul => left * right,
            Arithmetic::Div => left / right,
            Arithmetic::Min | Arithmetic::Max => unreachable!("{operation:?} is never fused with a forest"),
        };
    }
}

fn classify_rows<S: Real>(rule: ClassRule, scores: &[S], width: usize, class_indices: &mut [usize]) {
    for (class_index, row) in class_indices.iter_mut().zip(scores.chunks_exact(width)) {
        *class_index = match rule {
            ClassRule::Largest => find_best_index(row, S::gt),
            ClassRule::Greater(threshold) => usize::from(row[0].as_f64() > threshold),
            ClassRule::GreaterOrEqual(threshold) => usize::from(row[0].as_f64() >= threshold),
        };
    }
}
