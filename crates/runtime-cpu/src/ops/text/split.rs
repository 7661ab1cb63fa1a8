//! StringSplit.

use std::sync::Arc;

use smallvec::smallvec;
use veronnx_onnx_ir::ops::{Facts, StringSplit};
use veronnx_onnx_ir::{Tensor, Text};
use veronnx_runtime::make_kernel;

use super::build_padded_tensor;
use crate::context::{CpuContext, KernelContext, KernelResult};

pub(crate) fn build_string_split_kernel(_: &CpuContext, operator: Arc<StringSplit>, _: Facts<'_>) -> KernelResult {
    Ok(make_kernel(move |call: &KernelContext<'_>| {
        let input = call.tensor(0)?;
        let rows: Vec<_> = input.values::<Text>()?.iter().map(|text| split_string(&operator, text)).collect();
        let counts = Tensor::new(input.shape(), rows.iter().map(|row| row.len() as i64).collect())?;
        Ok(smallvec![build_padded_tensor(input.shape(), &rows, &Text::default())?.into(), counts.into()])
    }))
}

fn split_string<'a>(operator: &StringSplit, text: &'a str) -> Vec<&'a str> {
    if !operator.delimiter.is_empty() {
        return text.splitn(operator.max_splits.saturating_add(1), &operator.delimiter).collect();
    }

    let mut parts = Vec::new();
    let mut remaining = text.trim();
    while parts.len() < operator.max_splits
        && let Some((word, suffix)) = remaining.split_once(char::is_whitespace)
    {
        parts.push(word);
        remaining = suffix.trim_start();
    }
    if !remaining.is_empty() {
        parts.push(remaining);
    }
    parts
}
