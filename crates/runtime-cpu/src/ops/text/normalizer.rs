//! StringNormalizer.

use std::borrow::Cow;
use std::sync::Arc;

use foldhash::HashSet;
use veronnx_onnx_ir::ops::{CaseConversion, Facts, StringNormalizer};
use veronnx_onnx_ir::{Shape, Tensor, Text};
use veronnx_runtime::{make_kernel, single_output};

use crate::context::{CpuContext, KernelContext, KernelResult};

pub(crate) fn build_string_normalizer_kernel(
    _: &CpuContext,
    operator: Arc<StringNormalizer>,
    _: Facts<'_>,
) -> KernelResult {
    let stop_words: HashSet<String> =
        operator.stop_words.iter().map(|word| to_comparison_key(&operator, word).into_owned()).collect();
    Ok(make_kernel(move |call: &KernelContext<'_>| {
        let input = call.tensor(0)?;
        let is_kept =
            |text: &&Text| stop_words.is_empty() || !stop_words.contains(&*to_comparison_key(&operator, text));
        let texts = input.values::<Text>()?.iter().filter(is_kept);
        let mut buffer = String::new();
        let mut results: Vec<Text> = texts.map(|text| convert_case(operator.case, text, &mut buffer).into()).collect();
        if results.is_empty() {
            results.push(Text::default());
        }
        let mut shape = Shape::from_slice(input.shape());
        shape[input.rank() - 1] = results.len();
        single_output(Tensor::new(&shape, results)?)
    }))
}

fn to_comparison_key<'a>(operator: &StringNormalizer, text: &'a str) -> Cow<'a, str> {
    if operator.case_sensitive { text.into() } else { text.to_lowercase().into() }
}

/// Converts `text` to `case`. The result is stored in `buffer`, unless `case` is `Unchanged`.
pub(crate) fn convert_case<'a>(case: CaseConversion, text: &'a str, buffer: &'a mut String) -> &'a str {
    match case {
        CaseConversion::Unchanged => return text,
        CaseConversion::Lower if text.is_ascii() => {
            text.clone_into(buffer);
            buffer.make_ascii_lowercase();
        }
        CaseConversion::Lower => *buffer = text.to_lowercase(),
        CaseConversion::Upper => *buffer = text.to_uppercase(),
    }
    buffer
}
