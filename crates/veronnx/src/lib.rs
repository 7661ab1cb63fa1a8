//! A fast ONNX runtime and validator for classical machine learning, on the CPU and the GPU.
//!
//! ```
//! use veronnx::{BackendKind, LoadOptions, Tensor};
//!
//! let model = veronnx::open_model("scenarios/xgboost_regressor/model.onnx")?;
//! let session = BackendKind::Cpu.open(None)?.load(&model, LoadOptions::default())?;
//! let rows = Tensor::new(&[2, 6], vec![0.5f32; 12])?;
//! let outputs = session.run(&[rows.into()])?;
//! assert_eq!(outputs[0].tensor()?.values::<f32>()?.len(), 2);
//! # Ok::<(), veronnx::Error>(())
//! ```
#![forbid(unsafe_code)]

mod backends;
mod built_in;
pub mod cli;
pub mod export;
mod model_files;
mod optimize;

pub use backends::{BackendKind, list_adapters};
pub use built_in::BuiltIn;
pub use model_files::{check_bytes, check_file, decode_model, open_model};
pub use optimize::{OptimizeOptions, optimize};
pub use veronnx_convert as convert;
pub use veronnx_onnx_ir as ir;
pub use veronnx_onnx_ir::{
    ElementType, Error, ErrorKind, Model, Result, Signature, Tensor, Text, Value, check, ndarray,
};
pub use veronnx_report as report;
pub use veronnx_runtime::{Activity, Backend, LoadOptions, Observer, Placement, PlannedNode, RunOptions, Session};
pub use veronnx_statistics as statistics;
pub use veronnx_table as table;
pub use veronnx_validate as validate;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/rust.md")]
struct ManualExamples;
