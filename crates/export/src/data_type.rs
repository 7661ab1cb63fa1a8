//! The element types of columns.

use serde::{Deserialize, Serialize};
use veronnx_onnx_ir::ElementType;

/// The element type of a column.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum DataType {
    /// `f32`, where NaN is a missing value.
    F32,
    /// `f64`, where NaN is a missing value.
    F64,
    /// `i64`
    I64,
    /// Strings.
    Text,
}

impl DataType {
    /// Returns the ONNX element type.
    pub fn element(self) -> ElementType {
        match self {
            Self::F32 => ElementType::F32,
            Self::F64 => ElementType::F64,
            Self::I64 => ElementType::I64,
            Self::Text => ElementType::String,
        }
    }
}
