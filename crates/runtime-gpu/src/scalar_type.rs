//! The scalar types of WGSL, and their mapping to ONNX element types.

use std::fmt::{self, Display};

use veronnx_onnx_ir::ElementType;

/// A WGSL scalar type. Element types narrower than 32 bits are widened to 32 bits.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum ScalarType {
    Bool,
    F32,
    I32,
    U32,
    I64,
    U64,
}

impl ScalarType {
    /// Returns the scalar type that represents `element_type`, if there is one.
    pub fn try_from_element_type(element_type: ElementType) -> Option<Self> {
        use ElementType::*;
        Some(match element_type {
            Bool => Self::Bool,
            F16 | F32 => Self::F32,
            I8 | I16 | I32 => Self::I32,
            U8 | U16 | U32 => Self::U32,
            I64 => Self::I64,
            U64 => Self::U64,
            _ => return None,
        })
    }

    /// Returns the scalar type of a device tensor. Labels of an unsupported type are stored as `u32` indices.
    pub fn from_element_type(element_type: ElementType) -> Self {
        Self::try_from_element_type(element_type).unwrap_or(Self::U32)
    }

    /// Returns the widest element type that this scalar type represents.
    pub fn to_element_type(self) -> ElementType {
        match self {
            Self::Bool => ElementType::Bool,
            Self::F32 => ElementType::F32,
            Self::I32 => ElementType::I32,
            Self::U32 => ElementType::U32,
            Self::I64 => ElementType::I64,
            Self::U64 => ElementType::U64,
        }
    }

    /// Returns the type used in storage buffers, which cannot contain `bool`.
    pub fn storage_type(self) -> Self {
        if self == Self::Bool { Self::U32 } else { self }
    }

    pub fn is_64_bit(self) -> bool {
        matches!(self, Self::I64 | Self::U64)
    }
}

impl Display for ScalarType {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Bool => "bool",
            Self::F32 => "f32",
            Self::I32 => "i32",
            Self::U32 => "u32",
            Self::I64 => "i64",
            Self::U64 => "u64",
        })
    }
}
