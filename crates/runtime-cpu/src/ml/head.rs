//! Runs a model on chunks of rows, and converts the raw scores of each chunk to outputs while they are in cache.

use fearless_simd::Level;
use smallvec::smallvec;
use veronnx_onnx_ir::ops::ml::{Head, ScoreLayout, Transform};
use veronnx_onnx_ir::{Result, Tensor, Value};
use veronnx_runtime::{Outputs, RunControl, single_output};

use super::probit::compute_probit;
use crate::context::CpuContext;
use crate::ops::top_k::find_best_index;
use crate::real::{Real, map_simd};
use crate::softmax::apply_softmax;
use crate::threads::Workload;

/// A row-major matrix of features, with `count` rows of `width` columns.
#[derive(Clone, Copy)]
pub(crate) struct Rows<'a, X> {
    pub values: &'a [X],
    pub count: usize,
    pub width: usize,
}

impl<'a, X> Rows<'a, X> {
    /// Wraps the `values` of `input`, which is a matrix or a single row.
    pub fn new(input: &Tensor, values: &'a [X]) -> Self {
        match input.shape().split_last() {
            Some((&width, outer_shape)) => Self { values, count: outer_shape.iter().product(), width },
            None => Self { values, count: 1, width: 1 },
        }
    }

    /// Returns up to `max_count` rows, starting at `first_row`.
    pub fn slice(&self, first_row: usize, max_count: usize) -> Self {
        let count = max_count.min(self.count - first_row);
        Self { values: &self.values[first_row * self.width..][..count * self.width], count, width: self.width }
    }

    pub fn iter(&self) -> impl Iterator<Item = &'a [X]> + use<'a, X> {
        let &Self { values, count, width } = self;
        (0..count).map(move |row| &values[row * width..][..width])
    }
}

/// A model that computes raw scores of type `S` from features of type `X`.
pub(crate) trait Scorer<X, S>: Sync {
    fn workload(&self) -> Workload;

    /// Writes the raw scores of `rows`, and their class indices if [`Self::predicts_classes`] is true.
    fn score(&self, level: Level, rows: Rows<'_, X>, raw_scores: &mut [S], class_indices: &mut [usize]);

    /// Returns whether [`score`](Self::score) writes the class indices. Otherwise they are the argmax of the scores.
    fn predicts_classes(&self) -> bool {
        false
    }
}

/// Computes the outputs of `scorer` followed by `head`. `rows` must not be empty.
pub(crate) fn predict<X: Sync, S: Real>(
    cpu: &CpuContext,
    control: &RunControl<'_>,
    scorer: &dyn Scorer<X, S>,
    head: &Head,
    rows: Rows<'_, X>,
) -> Result<Outputs<Value>> {
    let column_count = head.layout.width();
    let mut scores = vec![S::zero(); rows.count * column_count];
    let mut class_indices = vec![0; rows.count];

    let partition = cpu.threads.partition_rows(rows.count, scorer.workload());
    let chunk_rows = partition.chunk_rows;
    let chunks = scores.chunks_mut(chunk_rows * column_count).zip(class_indices.chunks_mut(chunk_rows)).enumerate();
    cpu.threads.try_for_each(control, partition, chunks, |(chunk_index, (scores, class_indices))| {
        let chunk = rows.slice(chunk_index * chunk_rows, chunk_rows);
        scorer.score(
            cpu.level(),
            chunk,
            &mut scores[..class_indices.len() * head.layout.raw_score_count()],
            class_indices,
        );
        expand_binary_scores(head.layout, scores);

        if head.labels.is_some() && !scorer.predicts_classes() {
            for (class_index, row) in class_indices.iter_mut().zip(scores.chunks_exact(column_count)) {
                *class_index = find_best_index(row, S::gt);
            }
        }
        if cpu.is_reference {
            apply_transform_in_f64(cpu.level(), head.transform, scores, column_count);
        } else {
            apply_transform(cpu.level(), head.transform, scores, column_count);
        }
    })?;

    let scores = Tensor::new(&[rows.count, column_count], scores)?;
    match &head.labels {
        Some(labels) => Ok(smallvec![labels.take(0, &class_indices)?.into(), scores.into()]),
        None => single_output(scores),
    }
}

/// For a binary `layout`, expands the raw scores in the first half of `scores` to two columns per row, in place.
pub(crate) fn expand_binary_scores<S: Real>(layout: ScoreLayout, scores: &mut [S]) {
    let to_negative_class_score = match layout {
        ScoreLayout::PerColumn(_) => return,
        ScoreLayout::Complement => |probability: S| S::one() - probability,
        ScoreLayout::Margin => |margin: S| -margin,
    };
    for row in (0..scores.len() / 2).rev() {
        let raw_score = scores[row];
        scores[2 * row..][..2].copy_from_slice(&[to_negative_class_score(raw_score), raw_score]);
    }
}

fn apply_transform_in_f64<S: Real>(level: Level, transform: Transform, scores: &mut [S], column_count: usize) {
    let mut f64_scores: Vec<f64> = scores.iter().map(|score| score.as_f64()).collect();
    apply_transform(level, transform, &mut f64_scores, column_count);
    for (score, f64_score) in scores.iter_mut().zip(f64_scores) {
        *score = S::from_f64(f64_score);
    }
}

fn apply_transform<S: Real>(level: Level, transform: Transform, scores: &mut [S], column_count: usize) {
    match transform {
        Transform::None => {}
        Transform::Logistic => map_simd!(level, scores, |x, fma| x.vector_sigmoid(fma)),
        Transform::Softmax => apply_softmax(level, scores.into(), column_count),
        Transform::SoftmaxZero => {
            let is_zero = |score: &S| score.as_f64().abs() <= Transform::ZERO_THRESHOLD.into();
            // A row of only zeros gets uniform probabilities.
            for row in scores.chunks_exact_mut(column_count).filter(|row| !row.iter().all(is_zero)) {
                for score in row.iter_mut().filter(|score| is_zero(score)) {
                    *score = S::neg_infinity();
                }
            }
            apply_softmax(level, scores.into(), column_count);
        }
        Transform::Probit => {
            for score in scores {
                *score = S::from_f64(compute_probit(score.as_f64()));
            }
        }
        Transform::Sign => {
            for score in scores {
                *score = if *score > S::zero() { S::one() } else { -S::one() };
            }
        }
    }
}
