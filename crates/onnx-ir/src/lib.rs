//! The intermediate representation of ONNX models. This crate executes nothing.
//!
//! Bytes are decoded into a [`Model`], which keeps every field of the file. A model is converted to a
//! [`TypedModel`], in which each node is validated and parsed into a typed [`Operator`], and each
//! value has a [`Fact`]. No differences between opsets remain in a typed model.
//!
//! A [`Tensor`] converts to and from [`ndarray`] arrays, mostly without a copy.

// The modules form layers, and each imports only from those before it: error, element, proto, value,
// fact, attributes, schema, forest, city_hash, ops, problems, signature, graph, model, check.
mod attributes;
pub mod builder;
pub mod check;
mod city_hash;
mod codec;
mod element;
mod error;
mod external;
mod extract;
mod fact;
pub mod files;
pub mod forest;
mod graph;
mod model;
pub mod ops;
mod problems;
pub mod proto;
pub mod schema;
mod signature;
mod value;
pub mod view;

pub use element::{Data, Element, ElementType, Rounding, Storage, Text};
pub use error::{Cause, Error, ErrorKind, NodeLabel, Result, expect_index};
pub use fact::{Dim, Dims, Fact, TensorFact};
pub use graph::{Control, Graph, Node, Operation, Scan, ScanAxis, TypedModel, ValueId, ValueInfo};
pub use half::{bf16, f16};
pub use model::{Model, RetainedModel};
pub use ndarray;
pub use ops::Operator;
pub use signature::{Signature, ValueSpec};
pub use value::{
    MAX_ELEMENTS, Map, Sequence, Shape, Tensor, Value, check_allocation, check_buffer_allocation, count_elements,
};
