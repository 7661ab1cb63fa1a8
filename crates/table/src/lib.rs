//! Converts tables to a model's input tensors, and its outputs back to tables.
//!
//! A [`TableSpec`] describes the columns that a model requires. A [`Binding`] maps them to the columns of one table,
//! and converts that table's Arrow arrays. Every interface uses these two types, so equal rows produce equal tensors.
//! [`Reader`] and [`Writer`] add file formats and streaming.
//!
//! ```
//! use std::sync::Arc;
//!
//! use veronnx_onnx_ir::Model;
//! use veronnx_table::TableSpec;
//! use veronnx_table::arrow_array::{ArrayRef, Float64Array, RecordBatch, StringArray};
//!
//! let model = Model::open("../veronnx/scenarios/sklearn_mixed_columns/model.onnx")?;
//! let batch = RecordBatch::try_from_iter([
//!     ("region", Arc::new(StringArray::from(vec!["north", "west"])) as ArrayRef),
//!     ("income", Arc::new(Float64Array::from(vec![Some(0.5), None]))),
//!     ("age", Arc::new(Float64Array::from(vec![31.0, 45.0]))),
//! ])?;
//! let inputs = Arc::new(TableSpec::from_model(&model)?).convert_batch(&batch)?;
//! assert_eq!(inputs[0].tensor()?.values::<f32>()?, [31.0, 45.0]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
#![forbid(unsafe_code)]

mod binding;
mod convert;
mod field;
mod format;
mod read;
mod schema;
mod spec;
pub mod text;
mod write;

pub use arrow_array;
pub use binding::{Binding, Header, Selection};
pub use convert::TableColumn;
pub use format::{FileArg, Format};
pub use read::{
    DecimalMark, HeaderMode, InputBatch, KeepOrSkip, Progress, ReadOptions, Reader, list_files, spool_standard_input,
};
pub use schema::{ColumnSchema, InputColumns, InputSchema, SCHEMA_KEY};
pub use spec::{TableSpec, find_consumers, list_encoder_keys};
pub use write::{EncodedBatch, Encoder, Writer, check_output_is_not_protected, print};
