//! `com.microsoft.Tokenizer`.
//!
//! Patterns have the semantics of Python, in which the vocabulary was built: classes such as `\w` match Unicode,
//! and an alternation selects its first matching branch.

use std::sync::Arc;

use regex::Regex;
use veronnx_onnx_ir::ops::{Facts, Tokenizer, TokenizerMode};
use veronnx_onnx_ir::{Error, Result, Text};
use veronnx_runtime::{make_kernel, single_output};

use super::build_padded_tensor;
use crate::context::{CpuContext, KernelContext, KernelResult};

/// The tokens that enclose each string if the attribute `mark` is set.
const START_OF_TEXT: &str = "\u{2}";
const END_OF_TEXT: &str = "\u{3}";

pub(crate) struct TokenSplitter {
    operator: Arc<Tokenizer>,
    patterns: Vec<Regex>,
    /// If the pattern is a repeated character class, whether each ASCII character belongs to that class.
    ascii_class: Option<[bool; 128]>,
}

fn compile_pattern(pattern: &Text) -> Result<Regex> {
    Regex::new(pattern).map_err(|error| Error::unsupported(format_args!("cannot use the pattern '{pattern}': {error}")))
}

/// Returns whether `pattern` has the form `[...]+`, which scikit-learn's default pattern is converted to.
fn is_repeated_class(pattern: &str) -> bool {
    pattern
        .strip_prefix('[')
        .and_then(|suffix| suffix.strip_suffix("]+"))
        .is_some_and(|ascii_class| !ascii_class.contains(['[', ']']))
}

impl TokenSplitter {
    pub fn new(operator: Arc<Tokenizer>) -> Result<Self> {
        let patterns = match &operator.mode {
            TokenizerMode::Characters => Vec::new(),
            TokenizerMode::Matching(pattern) => vec![compile_pattern(pattern)?],
            TokenizerMode::SeparatedBy(separators) => separators.iter().map(compile_pattern).collect::<Result<_>>()?,
        };
        let ascii_class = matches!(&operator.mode, TokenizerMode::Matching(pattern) if is_repeated_class(pattern))
            .then(|| std::array::from_fn(|code| patterns[0].is_match(char::from(code as u8).encode_utf8(&mut [0]))));
        Ok(Self { operator, patterns, ascii_class })
    }

    /// Calls `on_token` with each token of `text`.
    pub fn for_each_token<'t>(&self, text: &'t str, mut on_token: impl FnMut(&'t str)) {
        let Tokenizer { adds_markers: mark, min_chars, .. } = *self.operator;
        if mark {
            on_token(START_OF_TEXT);
        }
        let mut emit_if_long_enough = |token: &'t str| {
            if token.chars().nth(min_chars - 1).is_some() {
                on_token(token);
            }
        };
        match (&self.operator.mode, &self.ascii_class) {
            (_, Some(ascii_class)) if text.is_ascii() => find_class_runs(ascii_class, text, emit_if_long_enough),
            (TokenizerMode::Characters, _) => text.split_inclusive(|_| true).for_each(emit_if_long_enough),
            (TokenizerMode::Matching(_), _) => {
                self.patterns[0].find_iter(text).for_each(|token| emit_if_long_enough(token.as_str()))
            }
            (TokenizerMode::SeparatedBy(_), _) => {
                let split_segments = |segments: Vec<&'t str>, separator: &Regex| {
                    segments.into_iter().flat_map(|segment| separator.split(segment)).collect()
                };
                self.patterns.iter().fold(vec![text], split_segments).into_iter().for_each(emit_if_long_enough);
            }
        }
        if mark {
            on_token(END_OF_TEXT);
        }
    }
}

/// Calls `on_token` with each maximal run of `ascii_class`.
/// A bit mask per 64 bytes avoids mispredicted branches at run ends.
fn find_class_runs<'t>(ascii_class: &[bool; 128], text: &'t str, mut on_token: impl FnMut(&'t str)) {
    let mut start = None;
    for (chunk_index, bytes) in text.as_bytes().chunks(64).enumerate() {
        let member_mask =
            bytes.iter().rev().fold(0u64, |mask, &byte| mask << 1 | u64::from(ascii_class[usize::from(byte % 128)]));
        let mut boundary_mask = member_mask ^ (member_mask << 1 | u64::from(start.is_some()));
        while boundary_mask != 0 {
            let boundary = 64 * chunk_index + boundary_mask.trailing_zeros() as usize;
            boundary_mask &= boundary_mask - 1;
            match start.take() {
                Some(start) => on_token(&text[start..boundary]),
                None => start = Some(boundary),
            }
        }
    }
    if let Some(start) = start {
        on_token(&text[start..]);
    }
}

pub(crate) fn build_tokenizer_kernel(cpu: &CpuContext, operator: Arc<Tokenizer>, _: Facts<'_>) -> KernelResult {
    let mut splitter = TokenSplitter::new(operator)?;
    if cpu.is_reference {
        splitter.ascii_class = None;
    }
    Ok(make_kernel(move |call: &KernelContext<'_>| {
        let input = call.tensor(0)?;
        let rows = input.values::<Text>()?.iter().map(|text| {
            let mut tokens = Vec::new();
            splitter.for_each_token(text, |token| tokens.push(token));
            tokens
        });
        single_output(build_padded_tensor(input.shape(), &rows.collect::<Vec<_>>(), &splitter.operator.padding)?)
    }))
}
