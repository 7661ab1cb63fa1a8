//! Kernels of the text operators.

pub(crate) mod normalizer;
pub(crate) mod split;
pub(crate) mod strings;
pub(crate) mod tf_idf;
pub(crate) mod tokenizer;

use std::iter::repeat_n;

use veronnx_onnx_ir::{ElementType, Result, Tensor, Text, check_allocation};

/// Builds a tensor of `shape` plus one last axis from the substrings in `rows`. Short rows are filled with `padding`.
fn build_padded_tensor(shape: &[usize], rows: &[Vec<&str>], padding: &Text) -> Result<Tensor> {
    let width = rows.iter().map(Vec::len).max().unwrap_or(0);
    let shape = [shape, &[width]].concat();
    let mut values = Vec::with_capacity(check_allocation(ElementType::String, &shape)?);
    for row in rows {
        values.extend(row.iter().map(|&part| Text::from(part)));
        values.extend(repeat_n(padding, width - row.len()).cloned());
    }
    Tensor::new(&shape, values)
}
