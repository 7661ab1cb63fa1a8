//! Bounds checks of indices that come from an input tensor. A violation is an `ErrorKind::Input` error.

use veronnx_onnx_ir::ops::resolve_index;
use veronnx_onnx_ir::{ErrorKind, Result, expect_index};

/// Checks that `index` is in `0..size`. Negative indices are rejected.
pub(super) fn check_index(subject: &str, index: i64, size: usize) -> Result<usize> {
    expect_index(subject, index, size).map_err(|error| error.with_kind(ErrorKind::Input))
}

/// Resolves `index` to `0..size`. A negative index counts from the end.
#[inline]
pub(super) fn resolve_signed_index(subject: &str, index: i64, size: usize) -> Result<usize> {
    resolve_index(subject, index, size).map_err(|error| error.with_kind(ErrorKind::Input))
}
