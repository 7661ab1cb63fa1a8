//! Element-wise string operators.

use std::sync::Arc;

use regex::Regex;
use veronnx_onnx_ir::ops::{CatBoostHash, Facts, RegexFullMatch, StringConcat};
use veronnx_onnx_ir::{Error, Result, Tensor, Text};
use veronnx_runtime::{make_kernel, single_output};

use crate::context::{CpuContext, KernelContext, KernelResult};
use crate::strides::zip_broadcast;

pub(crate) fn run_catboost_hash(_: &CpuContext, _: &CatBoostHash, call: &KernelContext<'_>) -> Result<Tensor> {
    call.make_output(call.tensor(0)?.values::<Text>()?.iter().map(|text| CatBoostHash::hash_text(text)).collect())
}

pub(crate) fn run_string_concat(cpu: &CpuContext, _: &StringConcat, call: &KernelContext<'_>) -> Result<Tensor> {
    zip_broadcast(cpu, [call.tensor(0)?, call.tensor(1)?], &call.output_shape(0)?, |left: &Text, right: &Text| {
        Text::from_iter([&**left, &**right])
    })
}

pub(crate) fn build_full_match_kernel(_: &CpuContext, operator: Arc<RegexFullMatch>, _: Facts<'_>) -> KernelResult {
    let pattern = restrict_classes_to_ascii(&operator.0);
    // Compile the bare pattern first, so that an unbalanced parenthesis cannot close the enclosing group.
    let pattern = Regex::new(&pattern).and_then(|_| Regex::new(&format!(r"\A(?:{pattern})\z")));
    let pattern = pattern.map_err(|error| Error::invalid(error).with_context("pattern"))?;
    Ok(make_kernel(move |call: &KernelContext<'_>| {
        single_output(
            call.make_output(call.tensor(0)?.values::<Text>()?.iter().map(|text| pattern.is_match(text)).collect())?,
        )
    }))
}

/// Rewrites `\d`, `\s`, `\w`, `\b` and their negations with ASCII semantics, as in the RE2 syntax of the operator.
fn restrict_classes_to_ascii(pattern: &str) -> String {
    let mut characters = pattern.chars();
    let mut rewritten = String::new();
    while let Some(character) = characters.next() {
        let escaped = if character == '\\' { characters.next() } else { None };
        match escaped {
            Some('d') => rewritten.push_str("[0-9]"),
            Some('D') => rewritten.push_str("[^0-9]"),
            Some('s') => rewritten.push_str(r"[\t\n\f\r ]"),
            Some('S') => rewritten.push_str(r"[^\t\n\f\r ]"),
            Some('w') => rewritten.push_str("[0-9A-Za-z_]"),
            Some('W') => rewritten.push_str("[^0-9A-Za-z_]"),
            Some('b') => rewritten.push_str(r"(?-u:\b)"),
            Some('B') => rewritten.push_str(r"(?-u:\B)"),
            _ => rewritten.extend([character].into_iter().chain(escaped)),
        }
    }
    rewritten
}
