//! Kernels of the standard operators.

pub(crate) mod attention;
pub(crate) mod conv;
pub(crate) mod data_movement;
pub(crate) mod elementwise;
pub(crate) mod indexing;
pub(crate) mod matrix;
pub(crate) mod normalization;
pub(crate) mod pool;
pub(crate) mod quantization;
pub(crate) mod reduce;
pub(crate) mod sampling;
pub(crate) mod top_k;
pub(crate) mod unary;
mod window;
