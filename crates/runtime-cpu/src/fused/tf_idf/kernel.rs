//! Evaluates a fused text pipeline, one document at a time.

use std::sync::Arc;

use fearless_simd::Level;
use veronnx_onnx_ir::ops::Facts;
use veronnx_onnx_ir::{Result, Text, with_type};
use veronnx_runtime::{make_kernel, single_output};

use super::{FusedTfIdf, LinearModel, Stage};
use crate::context::{CpuContext, KernelContext, KernelResult};
use crate::keys::KeyIndex;
use crate::ml::head::{Rows, Scorer, predict};
use crate::number::Number;
use crate::ops::axes::normalize_row;
use crate::ops::text::normalizer::convert_case;
use crate::ops::text::tf_idf::{NgramCounter, SparseCounts};
use crate::ops::text::tokenizer::TokenSplitter;
use crate::ops::unary::apply_optional_unary;
use crate::threads::Workload;

const WORKLOAD: Workload = Workload { nanoseconds_per_row: 1000.0, max_rows: 256 };

pub(crate) fn build_tf_idf_kernel(cpu: &CpuContext, pipeline: Arc<FusedTfIdf>, _: Facts<'_>) -> KernelResult {
    let evaluator = PipelineEvaluator::new(Arc::clone(&pipeline))?;
    let cpu = cpu.clone();

    Ok(make_kernel(move |context: &KernelContext<'_>| match &pipeline.model {
        None => with_type!(pipeline.feature_type, [F32, F64, I64], T => {
            let width = pipeline.vectorizer.width;
            let features = evaluator.compute_rows::<T>(&cpu, context, width, SparseCounts::write_to)?;
            single_output(context.make_output(features)?)
        }),
        Some(LinearModel::Dense(layer)) => with_type!(pipeline.feature_type, [F32, F64], T => {
            let write_row = |features: &SparseCounts, row: &mut [T]| evaluator.write_scores(features, row);
            let mut scores = evaluator.compute_rows(&cpu, context, layer.bias.len(), write_row)?;
            apply_optional_unary(cpu.level(), layer.activation, &mut scores);
            single_output(context.make_output(scores)?)
        }),
        Some(LinearModel::Linear(model)) => {
            let documents = context.tensor(0)?.values::<Text>()?;
            let rows = Rows { values: documents, count: documents.len(), width: 1 };
            predict(&cpu, context.control, &evaluator, &model.head, rows)
        }
    }))
}

struct PipelineEvaluator {
    pipeline: Arc<FusedTfIdf>,
    splitter: TokenSplitter,
    stop_words: Option<KeyIndex>,
    counter: NgramCounter,
    /// The weights of the linear model, with the shape `[feature_count, score_count]`.
    weights: Vec<f64>,
    intercepts: Vec<f64>,
}

impl PipelineEvaluator {
    fn new(pipeline: Arc<FusedTfIdf>) -> Result<Self> {
        let model = pipeline.model.as_ref();
        Ok(Self {
            splitter: TokenSplitter::new(Arc::clone(&pipeline.tokenizer))?,
            stop_words: pipeline.stop_words.as_ref().map(|words| KeyIndex::new(words, false)).transpose()?,
            counter: NgramCounter::new(Arc::clone(&pipeline.vectorizer))?,
            weights: model.map(LinearModel::read_weights).transpose()?.unwrap_or_default(),
            intercepts: model.map(LinearModel::read_intercepts).transpose()?.unwrap_or_default(),
            pipeline,
        })
    }

    /// Returns a matrix with `width` columns. `write_row` receives a document's features and its row of zeros.
    fn compute_rows<T: Number>(
        &self,
        cpu: &CpuContext,
        context: &KernelContext<'_>,
        width: usize,
        write_row: impl Fn(&SparseCounts, &mut [T]) + Sync,
    ) -> Result<Vec<T>> {
        let documents = context.tensor(0)?.values::<Text>()?;
        let mut rows = vec![T::from_f64(0.0); documents.len() * width];
        let partition = cpu.threads.partition_rows(documents.len(), WORKLOAD);
        let chunks = documents.chunks(partition.chunk_rows).zip(rows.chunks_mut(partition.chunk_rows * width));
        cpu.threads.try_for_each(context.control, partition, chunks, |(documents, rows)| {
            self.extract_features(documents, rows.chunks_exact_mut(width), &write_row);
        })?;
        Ok(rows)
    }

    /// Calls `write_row` with the sparse features of each document and the corresponding item of `output_rows`.
    fn extract_features<'a, T: 'a>(
        &self,
        documents: &[Text],
        output_rows: impl Iterator<Item = &'a mut [T]>,
        write_row: impl Fn(&SparseCounts, &mut [T]),
    ) {
        let mut case_buffer = String::new();
        let mut token_ids = Vec::new();
        let mut features = SparseCounts::default();

        for (document, output_row) in documents.iter().zip(output_rows) {
            token_ids.clear();
            self.splitter.for_each_token(convert_case(self.pipeline.case, document, &mut case_buffer), |token| {
                if !self.stop_words.as_ref().is_some_and(|stop_words| stop_words.contains_text(token)) {
                    token_ids.push(self.counter.tokens.find_text(token));
                }
            });
            self.counter.count_ngrams(&token_ids, &mut features);

            for stage in &self.pipeline.stages {
                apply_stage(stage, &features.columns, &mut features.values);
            }
            write_row(&features, output_row);
        }
    }

    fn write_scores<T: Number>(&self, features: &SparseCounts, scores: &mut [T]) {
        let score_count = self.intercepts.len();
        for (score_index, (score, intercept)) in scores.iter_mut().zip(&self.intercepts).enumerate() {
            let entries = features.columns.iter().zip(&features.values);
            let products = entries.map(|(column, value)| value * self.weights[column * score_count + score_index]);
            *score = T::from_f64(intercept + products.sum::<f64>());
        }
    }
}

impl Scorer<Text, f32> for PipelineEvaluator {
    fn workload(&self) -> Workload {
        WORKLOAD
    }

    fn score(&self, _: Level, rows: Rows<'_, Text>, raw_scores: &mut [f32], _: &mut [usize]) {
        let score_rows = raw_scores.chunks_exact_mut(self.intercepts.len());
        self.extract_features(rows.values, score_rows, |features, scores| self.write_scores(features, scores));
    }
}

/// Applies `stage` to the `values` of a row's non-zero `columns`.
fn apply_stage(stage: &Stage, columns: &[usize], values: &mut [f64]) {
    let round_to_f32 = |value: f64| f64::from(value as f32);
    match stage {
        Stage::RoundToF32 => {
            for value in values {
                *value = round_to_f32(*value);
            }
        }
        Stage::Sublinear => {
            // Most counts are 1, which does not change.
            for count in values.iter_mut().filter(|count| **count > 1.0) {
                *count = 1.0 + count.ln();
            }
        }
        Stage::Scale(scales) => {
            for (value, &column) in values.iter_mut().zip(columns) {
                *value *= scales[column];
            }
        }
        Stage::Normalize(norm) => normalize_row(*norm, values),
        Stage::NormalizeByF32Squares => {
            let norm = values.iter().map(|value| round_to_f32(value * value)).sum::<f64>().sqrt();
            if norm > 0.0 {
                for value in values {
                    *value /= norm;
                }
            }
        }
    }
}
