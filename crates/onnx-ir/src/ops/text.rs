//! String operators, tokenization and n-gram counting.

use std::ops::{Range, RangeInclusive};

use super::batch_axis::has_contiguous_rows;
use super::elementwise::impl_broadcasting_operator;
use super::prelude::*;
use crate::element::Text;
use crate::value::MAX_ELEMENTS;

/// A case conversion.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CaseConversion {
    /// No conversion.
    Unchanged,
    /// Conversion to lowercase.
    Lower,
    /// Conversion to uppercase.
    Upper,
}

/// Removes stop words from a list of strings and converts their case, by the locale-independent Unicode rules.
#[derive(Debug, PartialEq)]
pub struct StringNormalizer {
    /// The case conversion of the output.
    pub case: CaseConversion,
    /// The strings to remove.
    pub stop_words: Vec<Text>,
    /// Whether stop words are matched case-sensitively.
    pub case_sensitive: bool,
}

impl StringNormalizer {
    pub(super) fn parse(node: &mut NodeAttributes<'_>) -> ParseResult {
        let conversions =
            [("NONE", CaseConversion::Unchanged), ("LOWER", CaseConversion::Lower), ("UPPER", CaseConversion::Upper)];
        // Before opset 10 the operator was in `com.microsoft`, where the attribute has another name.
        let case_attribute = if node.version < 10 { "casechangeaction" } else { "case_change_action" };
        wrap_operator(Self {
            case: node.get_choice(case_attribute, &conversions)?,
            stop_words: node.get_strings("stopwords")?,
            case_sensitive: node.get_bool("is_case_sensitive", false),
        })
    }
}

impl Operator for StringNormalizer {
    fn kind(&self) -> OperatorKind {
        OperatorKind::Other
    }

    fn is_batch_separable(&self, _: Facts<'_>, _: BatchAxes<'_>) -> bool {
        self.stop_words.is_empty()
    }

    fn infer(&self, inputs: Facts<'_>) -> Result<OutputFacts> {
        let input = inputs.tensor(0)?;
        let output = input.with_dims(|dims| match dims.as_mut_slice() {
            [string_count] | [Dim::Known(1) | Dim::Named(_) | Dim::Unknown, string_count] => {
                if !self.stop_words.is_empty() {
                    *string_count = Dim::Unknown;
                }
                Ok(())
            }
            _ => Err(Error::mismatch("shape of the input", "[C] or [1, C]", input)),
        })?;
        single_output(output)
    }
}

/// How a [`Tokenizer`] splits a string.
#[derive(Debug, PartialEq)]
pub enum TokenizerMode {
    /// Each character is a token.
    Characters,
    /// Each match of this regular expression is a token.
    Matching(Text),
    /// The string is split at the matches of each of these regular expressions, in order.
    SeparatedBy(Vec<Text>),
}

/// `com.microsoft.Tokenizer`: splits each string into tokens along a new last axis.
#[derive(Debug, PartialEq)]
pub struct Tokenizer {
    /// How strings are split.
    pub mode: TokenizerMode,
    /// Tokens with fewer characters are dropped.
    pub min_chars: usize,
    /// Whether the tokens of each string are enclosed by the markers U+0002 and U+0003.
    pub adds_markers: bool,
    /// The token that pads each row to the length of the longest.
    pub padding: Text,
}

impl Tokenizer {
    pub(super) fn parse(node: &mut NodeAttributes<'_>) -> ParseResult {
        let separators = node.get_strings("separators")?;
        let mode = match (node.get_string("tokenexp", "")?, separators.as_slice()) {
            ("", []) => return Err(Error::invalid("either tokenexp or separators must be set")),
            (".", []) => TokenizerMode::Characters,
            (pattern, []) => TokenizerMode::Matching(pattern.into()),
            (_, [separator]) if separator.is_empty() => TokenizerMode::Characters,
            _ => TokenizerMode::SeparatedBy(separators),
        };
        wrap_operator(Self {
            mode,
            adds_markers: node.get_bool("mark", false),
            padding: node.get_string("pad_value", "")?.into(),
            min_chars: node.get_count("mincharnum", 1, 1)?,
        })
    }
}

impl Operator for Tokenizer {
    fn kind(&self) -> OperatorKind {
        OperatorKind::Other
    }

    fn is_batch_separable(&self, _: Facts<'_>, _: BatchAxes<'_>) -> bool {
        // Rows are padded to the longest in the batch.
        false
    }

    fn infer(&self, inputs: Facts<'_>) -> Result<OutputFacts> {
        single_output(inputs.tensor(0)?.append_axis(Dim::Unknown))
    }
}

/// An n-gram that a [`TfIdfVectorizer`] counts.
#[derive(Debug, PartialEq)]
pub struct NGram {
    /// The range of the n-gram's tokens in the pool.
    pub tokens: Range<usize>,
    /// The output column of the count.
    pub column: usize,
    /// The multiplier of the count.
    pub weight: f32,
}

/// Counts n-grams in each row of tokens.
#[derive(Debug, PartialEq)]
pub struct TfIdfVectorizer {
    /// The concatenated tokens of all n-grams, as strings or int64.
    pub pool: Tensor,
    /// The n-grams of the vocabulary.
    pub ngrams: Vec<NGram>,
    /// The n-gram lengths that are counted.
    pub lengths: RangeInclusive<usize>,
    /// The maximum number of tokens skipped between consecutive tokens of an n-gram.
    pub max_skip: usize,
    /// Whether counts are capped at 1.
    pub binary: bool,
    /// The number of output columns.
    pub width: usize,
}

impl TfIdfVectorizer {
    pub(super) fn parse(node: &mut NodeAttributes<'_>) -> ParseResult {
        let pool = node.get_one_of(&["pool_strings", "pool_int64s"])?;
        let token_ranges = split_ngram_pool(node.get_ints("ngram_counts"), pool.len())?;
        let columns = node.get_ints("ngram_indexes");
        expect_eq("length of ngram_indexes", token_ranges.len(), columns.len())?;

        let mut ngrams = Vec::with_capacity(columns.len());
        for (tokens, &column) in token_ranges.into_iter().zip(columns) {
            ngrams.push(NGram { tokens, column: expect_index("ngram_indexes", column, MAX_ELEMENTS)?, weight: 1.0 });
        }
        let width = ngrams.iter().map(|ngram| ngram.column + 1).max().unwrap_or(0);

        let modes = [("TF", (false, false)), ("IDF", (true, true)), ("TFIDF", (false, true))];
        let (binary, is_weighted) = node.get_choice("mode", &modes)?;
        if is_weighted && node.has_attribute("weights") {
            let weights = node.get_floats("weights");
            expect_eq("length of weights", ngrams.len(), weights.len())?;
            for (ngram, &weight) in ngrams.iter_mut().zip(weights) {
                ngram.weight = weight;
            }
        }

        let min_length = node.get_count("min_gram_length", 1, 1)?;
        let max_length = node.get_count("max_gram_length", 1, min_length)?;
        let max_skip = node.get_count("max_skip_count", 0, 0)?;
        wrap_operator(Self { pool, ngrams, lengths: min_length..=max_length, max_skip, binary, width })
    }
}

/// Returns the token range of each n-gram in a pool whose 1-grams, 2-grams and so on start at `offsets`.
fn split_ngram_pool(offsets: &[i64], pool_length: usize) -> Result<Vec<Range<usize>>> {
    let check_offset = |&offset: &i64| expect_index("ngram_counts", offset, pool_length + 1);
    let mut token_ranges = Vec::new();
    for (index, offset) in offsets.iter().enumerate() {
        let length = index + 1;
        let start = check_offset(offset)?;
        let end = offsets.get(index + 1).map_or(Ok(pool_length), check_offset)?;
        if end < start || (end - start) % length != 0 {
            let message = format!("ngram_counts: pool range {start}..{end} does not divide into {length}-grams");
            return Err(Error::invalid(message));
        }
        token_ranges.extend((start..end).step_by(length).map(|first_token| first_token..first_token + length));
    }
    Ok(token_ranges)
}

impl Operator for TfIdfVectorizer {
    fn kind(&self) -> OperatorKind {
        OperatorKind::Other
    }

    fn is_batch_separable(&self, inputs: Facts<'_>, batch_axes: BatchAxes<'_>) -> bool {
        has_contiguous_rows(inputs, batch_axes)
    }

    fn infer(&self, inputs: Facts<'_>) -> Result<OutputFacts> {
        let input = inputs.tensor(0)?;
        if (input.element_type == ElementType::String) != (self.pool.element_type() == ElementType::String) {
            return Err(Error::mismatch("type of the tokens", self.pool.element_type(), input.element_type));
        }
        let output_dims = match input.dims.as_deref() {
            None => None,
            Some([] | [_]) => Some(Dims::from_iter([self.width.into()])),
            Some([row_count, _]) => Some(Dims::from_iter([row_count.clone(), self.width.into()])),
            Some(dims) => return Err(Error::mismatch("rank of the tokens", "1 or 2", dims.len())),
        };
        single_output(TensorFact::new(ElementType::F32, output_dims))
    }
}

/// Splits each string along a new last axis. Outputs: the substrings, and their count per string.
#[derive(Debug, PartialEq)]
pub struct StringSplit {
    /// The delimiter. If it is empty, strings are split at runs of whitespace.
    pub delimiter: String,
    /// The maximum number of splits per string.
    pub max_splits: usize,
}

impl StringSplit {
    pub(super) fn parse(node: &mut NodeAttributes<'_>) -> ParseResult {
        let max_splits = usize::try_from(node.get_int("maxsplit", -1)).unwrap_or(usize::MAX);
        wrap_operator(Self { delimiter: node.get_string("delimiter", "")?.to_owned(), max_splits })
    }
}

impl Operator for StringSplit {
    fn kind(&self) -> OperatorKind {
        OperatorKind::Other
    }

    fn is_batch_separable(&self, _: Facts<'_>, _: BatchAxes<'_>) -> bool {
        // Rows are padded to the longest in the batch.
        false
    }

    fn infer(&self, inputs: Facts<'_>) -> Result<OutputFacts> {
        let input = inputs.tensor(0)?;
        let substrings = input.with_element_type(ElementType::String).append_axis(Dim::Unknown);
        take_outputs(2, [substrings, input.with_element_type(ElementType::I64)])
    }
}

/// Concatenates the strings of two inputs, with broadcasting.
#[derive(Debug, PartialEq)]
pub struct StringConcat;

/// Tests whether a regular expression matches each entire string.
#[derive(Debug, PartialEq)]
pub struct RegexFullMatch(pub Text);

impl_broadcasting_operator!(StringConcat => |inputs| inputs.element_type(0)?);
impl_broadcasting_operator!(RegexFullMatch => |inputs| ElementType::Bool);

#[cfg(test)]
mod tests {
    use crate::ops::test_support::{assert_inferred_outputs, assert_rejected};

    #[test]
    fn text_operator_with_valid_inputs_infers_outputs() {
        assert_inferred_outputs(&[
            ("StringNormalizer string[4]", "string[4]"),
            ("StringNormalizer(stopwords=[the]) string[1, 4]", "string[1, ?]"),
            ("StringSplit string[N]", "string[N, ?]; int64[N]"),
            ("TfIdfVectorizer(pool_strings=[a b], ngram_counts=[0], ngram_indexes=[0 3]) string[N, ?]", "float[N, 4]"),
        ]);
    }

    #[test]
    fn text_operator_with_invalid_inputs_is_rejected() {
        assert_rejected(&[
            ("StringNormalizer string[2, 4]", "[C] or [1, C]"),
            ("com.microsoft.Tokenizer string[N]", "tokenexp or separators"),
            ("TfIdfVectorizer(pool_strings=[a b c], ngram_counts=[0 0]) string[2]", "2-grams"),
        ]);
    }
}
