//! Tests how the graph splits text into tokens.

use std::collections::{BTreeSet, HashSet};

use veronnx_onnx_ir::ops::{TfIdfVectorizer, Tokenizer, TokenizerMode};
use veronnx_onnx_ir::view::NodeView;
use veronnx_onnx_ir::{Tensor, Text, Value};

use crate::diagnosis::cause::Cause;
use crate::diagnosis::context::DiagnosisContext;
use crate::diagnosis::finding::{Finding, FindingKind, format_indices};
use crate::diagnosis::repair::attributes::set_token_pattern;
use crate::text::format_list;

/// Patterns that match words in any script, with and without words of one letter.
const UNICODE_WORD_PATTERNS: [&str; 2] = [r"[\pL\pN_]+", r"[\pL\pN_][\pL\pN_]+"];
/// The maximum number of words that are tested as stop words.
const MAX_STOP_WORD_CANDIDATES: usize = 64;

pub(super) fn find_causes(context: &DiagnosisContext<'_>) -> Vec<Cause> {
    let mut vectorizers = context.graph.find_nodes::<TfIdfVectorizer>();
    let stop_word_cause = vectorizers.find_map(|(node, vectorizer)| detect_stop_words(context, node, vectorizer));
    detect_ascii_pattern(context).into_iter().chain(stop_word_cause).collect()
}

fn list_vocabulary(vectorizer: &TfIdfVectorizer) -> impl Iterator<Item = &str> {
    vectorizer.pool.values::<Text>().unwrap_or_default().iter().map(Text::as_str)
}

fn format_words(words: &[&str]) -> String {
    format_list(words.len(), 4, |index| format!("'{}'", words[index]))
}

/// A Tokenizer whose `pattern` matches only ASCII letters.
struct AsciiTokenizer<'a> {
    node: &'a NodeView<'a>,
    pattern: &'a str,
}

fn detect_ascii_pattern(context: &DiagnosisContext<'_>) -> Option<Cause> {
    let mut tokenizers = Vec::new();
    for (node, tokenizer) in context.graph.find_nodes::<Tokenizer>() {
        if let TokenizerMode::Matching(pattern) = &tokenizer.mode
            && pattern.contains("a-z")
            && pattern.is_ascii()
        {
            tokenizers.push(AsciiTokenizer { node, pattern });
        }
    }
    if tokenizers.is_empty() {
        return None;
    }

    let find_non_ascii_word = |row: usize| {
        tokenizers.iter().find_map(|tokenizer| {
            let (_, input) = context.get_first_input(tokenizer.node)?;
            let text = input.values::<Text>().ok()?.get(row)?;
            let word = text.split(|character: char| !character.is_alphanumeric()).find(|word| !word.is_ascii())?;
            Some((tokenizer, word))
        })
    };
    let output_names: Vec<_> =
        tokenizers.iter().filter_map(|tokenizer| tokenizer.node.output(0)).map(str::to_owned).collect();
    let test_pattern = |pattern| {
        let repair = set_token_pattern(output_names.clone(), pattern);
        let mut rows = context.find_repaired_rows(&context.test_repair(&repair)?)?;
        rows.retain(|&row| find_non_ascii_word(row).is_some());
        Some((rows, repair))
    };
    let (rows, repair) =
        UNICODE_WORD_PATTERNS.into_iter().filter_map(test_pattern).max_by_key(|(rows, _)| rows.len())?;

    let (tokenizer, word) = find_non_ascii_word(*rows.first()?)?;
    let fragments: Vec<_> =
        word.split(|character: char| !character.is_ascii()).filter(|fragment| !fragment.is_empty()).collect();
    let label = tokenizer.node.label();
    let message = format!(
        "{}: the pattern {} of {label} tokenizes '{word}' as {}{}",
        format_indices("row", &rows),
        tokenizer.pattern,
        if fragments.is_empty() { "no tokens".to_owned() } else { format_words(&fragments) },
        describe_unreachable_entries(context)
    );
    let finding = Finding::new(FindingKind::TokenPattern, rows, message).with_node(label);
    Some(Cause::new(finding).with_static_evidence(true).with_repairs([repair]))
}

/// Returns a clause with the number of non-ASCII vocabulary entries, or an empty string if there are none.
fn describe_unreachable_entries(context: &DiagnosisContext<'_>) -> String {
    let vectorizers = context.graph.find_nodes::<TfIdfVectorizer>();
    let vocabulary: BTreeSet<_> = vectorizers.flat_map(|(_, vectorizer)| list_vocabulary(vectorizer)).collect();
    match vocabulary.iter().filter(|word| !word.is_ascii()).count() {
        0 => String::new(),
        entry_count => format!("; {entry_count} of {} vocabulary entries can never match", vocabulary.len()),
    }
}

/// The input of a TfIdfVectorizer: rows of `width` tokens.
struct TokenMatrix<'a> {
    value_name: &'a str,
    shape: &'a [usize],
    tokens: &'a [Text],
    width: usize,
}

impl<'a> TokenMatrix<'a> {
    fn new(value_name: &'a str, tensor: &'a Tensor) -> Option<Self> {
        let width = *tensor.shape().last().filter(|&&width| width > 0)?;
        Some(Self { value_name, shape: tensor.shape(), tokens: tensor.values().ok()?, width })
    }

    fn get_row(&self, row: usize) -> impl Iterator<Item = &'a str> {
        self.tokens.chunks(self.width).nth(row).into_iter().flatten().map(Text::as_str)
    }

    /// Creates an override of the matrix without `words`. Rows are padded with empty tokens.
    fn remove_words(&self, words: &[&str]) -> Option<[(&'a str, Value); 1]> {
        let mut tokens = Vec::new();
        for row in self.tokens.chunks(self.width) {
            let row_end = tokens.len() + self.width;
            tokens.extend(row.iter().filter(|token| !words.contains(&token.as_str())).cloned());
            tokens.resize(row_end, Text::default());
        }
        Some([(self.value_name, Tensor::new(self.shape, tokens).ok()?.into())])
    }
}

/// A training library removes stop words before it forms n-grams, so an n-gram can span a removed word.
fn detect_stop_words(
    context: &DiagnosisContext<'_>,
    node: &NodeView<'_>,
    vectorizer: &TfIdfVectorizer,
) -> Option<Cause> {
    let (input_name, input) = context.get_first_input(node)?;
    let matrix = TokenMatrix::new(input_name, input)?;
    let stop_words = find_removable_words(context, &matrix, vectorizer);
    if stop_words.is_empty() {
        return None;
    }
    let overrides = matrix.remove_words(&stop_words)?;
    let rows = context.find_repaired_rows(&context.test_overrides(&overrides)?)?;

    let first_row = rows[0];
    let output_name = node.output(0)?;
    let read_counts = |output: &Value| {
        Some(output.tensor().ok()?.index_axis(0, first_row).ok()?.to_numbers::<f64>().ok()?.into_owned())
    };
    let counts_before = read_counts(context.trace.get(output_name)?)?;
    let counts_after = read_counts(context.execution.compute_values(&[output_name], &overrides).ok()?.first()?)?;
    let missed_column = counts_before.iter().zip(&counts_after).position(|(before, after)| after > before)?;
    let ngram = format_ngram(vectorizer, missed_column)?;

    let words_in_row: Vec<_> =
        stop_words.into_iter().filter(|&word| matrix.get_row(first_row).any(|token| token == word)).collect();
    let label = node.label();
    let message = format!(
        "{}: the n-gram '{ngram}' is missed, because {} is not removed before {label}. \
         The expected n-grams skip such stop words",
        format_indices("row", &rows),
        format_words(&words_in_row),
    );
    Some(Cause::new(Finding::new(FindingKind::StopWords, rows, message).with_node(label)).with_static_evidence(true))
}

/// Finds the out-of-vocabulary words of failing rows whose removal makes no passing row fail.
fn find_removable_words<'a>(
    context: &DiagnosisContext<'_>,
    matrix: &TokenMatrix<'a>,
    vectorizer: &TfIdfVectorizer,
) -> Vec<&'a str> {
    let vocabulary: HashSet<_> = list_vocabulary(vectorizer).collect();
    let tokens = context.failing_rows.iter().flat_map(|&row| matrix.get_row(row));
    let candidates: BTreeSet<_> =
        tokens.filter(|token| !vocabulary.contains(token) && token.contains(char::is_alphanumeric)).collect();

    let is_removable = |word: &&str| {
        let failing_rows = matrix.remove_words(&[word]).and_then(|overrides| context.test_overrides(&overrides));
        failing_rows.is_some_and(|failing_rows| failing_rows.is_subset(&context.failing_rows))
    };
    candidates.into_iter().take(MAX_STOP_WORD_CANDIDATES).filter(is_removable).collect()
}

/// Formats the n-gram that `vectorizer` counts in the output `column`.
fn format_ngram(vectorizer: &TfIdfVectorizer, column: usize) -> Option<String> {
    let ngram = vectorizer.ngrams.iter().find(|ngram| ngram.column == column)?;
    let words: Vec<_> = ngram.tokens.clone().map(|index| vectorizer.pool.format_element(index)).collect();
    Some(words.join(" "))
}
