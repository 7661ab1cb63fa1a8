//! Kernels of the standard operators.

pub(crate) mod axes;
pub(crate) mod binary;
pub(crate) mod cast;
pub(crate) mod einsum;
pub(crate) mod extremes;
pub(crate) mod indexing;
pub(crate) mod matrix;
pub(crate) mod microsoft;
pub(crate) mod patterns;
pub(crate) mod recurrent;
pub(crate) mod reduce;
pub(crate) mod scatter;
pub(crate) mod sequence;
pub(crate) mod shape;
pub(crate) mod text;
pub(crate) mod unary;
