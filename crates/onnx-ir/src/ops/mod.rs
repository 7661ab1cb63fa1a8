//! Typed operators, with their properties and shape inference.
//!
//! Each node is parsed once into one of these types, with defaults applied and the differences between opsets
//! removed. An attribute that a later opset turned into an input is always an input here.

mod activation;
mod attention;
mod batch_axis;
mod bits;
mod catboost_hash;
mod convolution;
mod cumulative;
mod einsum;
mod elementwise;
mod generate;
mod gguf;
mod image;
mod indexing;
mod interpolation;
mod kind;
mod linear_attention;
mod matrix;
mod microsoft;
pub mod ml;
mod normalization;
mod object_detection;
mod operator;
mod pad;
mod pooling;
mod prelude;
mod quantization;
mod random;
mod rearrange;
mod recurrent;
mod reduce;
mod registry;
mod resize;
mod scatter;
mod sequence;
mod shape;
mod shape_inference;
mod signal;
#[cfg(test)]
mod test_support;
mod text;
mod training;
mod window;

pub use activation::*;
pub use attention::*;
pub use batch_axis::BatchAxes;
pub use bits::*;
pub use catboost_hash::*;
pub use convolution::*;
pub use cumulative::*;
pub use einsum::*;
pub use elementwise::*;
pub use generate::*;
pub use gguf::*;
pub use image::*;
pub use indexing::*;
pub use interpolation::*;
pub use kind::OperatorKind;
pub use linear_attention::*;
pub use matrix::*;
pub use microsoft::*;
pub use normalization::*;
pub use object_detection::*;
pub use operator::{Operator, OutputFacts, SameOperator, single_output};
pub use pad::*;
pub use pooling::*;
pub use quantization::*;
pub use random::*;
pub use rearrange::*;
pub use recurrent::*;
pub use reduce::*;
pub(crate) use registry::find_parser;
pub use registry::read_constant_node;
pub use resize::*;
pub use scatter::*;
pub use sequence::*;
pub use shape::*;
pub use shape_inference::{Facts, resolve_index};
pub use signal::*;
pub use text::*;
pub use training::*;
pub use window::*;

pub(crate) use crate::attributes::NodeAttributes;
