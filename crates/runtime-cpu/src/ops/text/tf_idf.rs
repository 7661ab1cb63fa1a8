//! TfIdfVectorizer.

use std::sync::Arc;

use foldhash::HashMap;
use veronnx_onnx_ir::Result;
use veronnx_onnx_ir::ops::{Facts, TfIdfVectorizer};
use veronnx_runtime::{make_kernel, single_output};

use crate::context::{CpuContext, KernelContext, KernelResult};
use crate::keys::KeyIndex;
use crate::number::Number;

/// Counts the n-grams of a vocabulary, which is stored as a trie over token IDs.
pub(crate) struct NgramCounter {
    operator: Arc<TfIdfVectorizer>,
    /// Maps a token to its ID.
    pub tokens: KeyIndex,
    /// Maps a trie node and a token ID to the child node. The node of a one-token prefix is the token's ID.
    children: HashMap<(usize, usize), usize>,
    /// For each trie node, the index of the n-gram that ends there.
    ngram_indices: Vec<Option<usize>>,
}

/// One output row in sparse form: its non-zero columns and their values.
#[derive(Default)]
pub(crate) struct SparseCounts {
    pub columns: Vec<usize>,
    pub values: Vec<f64>,
    weights: Vec<f32>,
    /// Maps a column to its index in `columns`.
    entry_indices: HashMap<usize, usize>,
}

impl SparseCounts {
    /// Writes the non-zero columns to `row`, which must be zero-initialized.
    #[inline]
    pub fn write_to<T: Number>(&self, row: &mut [T]) {
        for (&column, &value) in self.columns.iter().zip(&self.values) {
            row[column] = T::from_f64(value);
        }
    }
}

impl NgramCounter {
    pub fn new(operator: Arc<TfIdfVectorizer>) -> Result<Self> {
        let tokens = KeyIndex::new(&operator.pool, false)?;
        let pool_ids = tokens.find_indices(&operator.pool)?;
        let mut children = HashMap::default();
        let mut ngram_indices = vec![None; pool_ids.len() + 1];
        for (index, ngram) in operator.ngrams.iter().enumerate() {
            if !operator.lengths.contains(&ngram.tokens.len()) {
                continue;
            }
            let token_ids = &pool_ids[ngram.tokens.clone()];
            let mut node = token_ids[0];
            for &token_id in &token_ids[1..] {
                node = *children.entry((node, token_id)).or_insert_with(|| {
                    ngram_indices.push(None);
                    ngram_indices.len() - 1
                });
            }
            ngram_indices[node] = Some(index);
        }
        Ok(Self { operator, tokens, children, ngram_indices })
    }

    /// Calls `on_match` with the index of the n-gram for each occurrence in `token_ids`.
    fn find_ngrams(&self, token_ids: &[usize], mut on_match: impl FnMut(usize)) {
        for stride in 1..=token_ids.len().min(self.operator.max_skip + 1) {
            for start in 0..token_ids.len() {
                let mut node = token_ids[start];
                // A unigram has no gaps, so it is counted only for stride 1.
                if stride == 1
                    && let Some(index) = self.ngram_indices[node]
                {
                    on_match(index);
                }
                for &token_id in token_ids[start..].iter().step_by(stride).take(*self.operator.lengths.end()).skip(1) {
                    let Some(&child) = self.children.get(&(node, token_id)) else { break };
                    node = child;
                    if let Some(index) = self.ngram_indices[node] {
                        on_match(index);
                    }
                }
            }
        }
    }

    /// Overwrites `counts` with the weighted n-gram counts of `token_ids`.
    pub fn count_ngrams(&self, token_ids: &[usize], counts: &mut SparseCounts) {
        let SparseCounts { columns, values, weights, entry_indices } = counts;
        columns.clear();
        values.clear();
        weights.clear();
        entry_indices.clear();

        self.find_ngrams(token_ids, |index| {
            let ngram = &self.operator.ngrams[index];
            let entry_index = *entry_indices.entry(ngram.column).or_insert(columns.len());
            if entry_index < columns.len() {
                values[entry_index] += 1.0;
            } else {
                columns.push(ngram.column);
                values.push(1.0);
                weights.push(ngram.weight);
            }
        });
        for (value, weight) in values.iter_mut().zip(weights) {
            *value = f64::from(*weight) * if self.operator.binary { 1.0 } else { *value };
        }
    }
}

pub(crate) fn build_tf_idf_kernel(_: &CpuContext, operator: Arc<TfIdfVectorizer>, _: Facts<'_>) -> KernelResult {
    let counter = NgramCounter::new(operator)?;
    Ok(make_kernel(move |call: &KernelContext<'_>| {
        let input = call.tensor(0)?;
        let token_ids = counter.tokens.find_indices(input)?;
        let row_len = input.shape().last().map_or(1, |&len| len.max(1));
        let mut output = vec![0f32; call.output_shape(0)?.iter().product()];
        let mut counts = SparseCounts::default();
        for (row, out) in token_ids.chunks_exact(row_len).zip(output.chunks_exact_mut(counter.operator.width)) {
            counter.count_ngrams(row, &mut counts);
            counts.write_to(out);
        }
        single_output(call.make_output(output)?)
    }))
}
