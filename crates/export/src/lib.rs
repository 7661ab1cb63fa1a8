//! Pipelines that run in Rust, can be saved, and export to ONNX and PFA.
//!
//! A [`Pipeline`] is a list of steps. Each step applies a [`Transform`] to named columns of a [`LookupTable`], and adds its
//! output columns.
//!
//! ```
//! use veronnx_export::transforms::{Impute, Scale};
//! use veronnx_export::{Scope, Table, Training, onnx};
//!
//! let rows = Table::default().with("age", vec![20f32, f32::NAN, 40.0])?;
//! let mut training = Training::on(&rows)?;
//! training.push("fill", Impute::mean(training.column("age")?)?, &["age"], &["filled"])?;
//! training.push("scale", Scale::min_max(training.column("filled")?)?, &["filled"], &["scaled"])?;
//! let pipeline = training.finish();
//! assert_eq!(pipeline.apply(&rows)?.column("scaled")?.values::<f32>()?, [0.0, 0.5, 1.0]);
//!
//! let export = pipeline.to_onnx(&Scope::default(), &onnx::Options::default())?;
//! assert_eq!(export.model.signature()?.outputs[0].name, "scaled");
//! # Ok::<(), veronnx_export::Error>(())
//! ```
#![forbid(unsafe_code)]

mod boundary;
mod categories;
mod column;
mod data_type;
#[cfg(feature = "linfa")]
mod from_linfa;
mod message_pack;
mod names;
mod norm;
pub mod onnx;
pub mod pfa;
mod pipeline;
mod plan;
mod precision;
pub mod predictors;
mod round_trip;
mod serialization;
mod step;
mod table;
mod training;
mod transform;
pub mod transforms;

pub use boundary::{Boundary, BoundaryColumn, UnsupportedStep};
pub use categories::Categories;
pub use column::{Column, ColumnType};
pub use data_type::DataType;
#[cfg(feature = "linfa")]
pub use from_linfa::{Label, Metric, ToTransform};
pub use norm::Norm;
pub use pipeline::Pipeline;
pub use plan::Scope;
pub use precision::{Precision, Real};
pub use serialization::Registry;
pub use step::{Field, Step};
pub use table::Table;
pub use training::Training;
pub use transform::{Transform, expect_single_input};
pub use veronnx_onnx_ir::{Error, ErrorKind, Result};
