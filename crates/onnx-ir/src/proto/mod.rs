//! The protobuf messages of ONNX IR 14.
//!
//! Every field is declared with explicit presence, so decoding and encoding a model preserves its content.
#![expect(missing_docs, reason = "fields have the names and meanings of the ONNX specification")]

mod accessors;
mod data;
mod graph;
mod model;
mod sharding;
mod types;

pub use accessors::Initializer;
pub(crate) use accessors::{DATA_LOCATION_DEFAULT, DATA_LOCATION_EXTERNAL, FunctionKey, RAW_DATA_FIELD};
pub use data::*;
pub use graph::*;
pub use model::*;
pub use prost::Message;
pub use sharding::*;
pub use types::*;
