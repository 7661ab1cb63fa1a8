//! The floating-point precisions of transforms.

use std::borrow::Cow;
use std::iter::Sum;

use ndarray::NdFloat;
use serde::{Deserialize, Serialize};
use veronnx_onnx_ir::{Element, Tensor};

use crate::{DataType, Error, Result};

/// The type that a transform computes in, natively and in an export.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Precision {
    /// `f32`, the only precision that the GPU supports.
    Single,
    /// `f64`
    Double,
}

impl Precision {
    /// The element type of results in this precision.
    pub fn data_type(self) -> DataType {
        match self {
            Self::Single => DataType::F32,
            Self::Double => DataType::F64,
        }
    }

    /// Rounds `value` to this precision.
    pub fn round(self, value: f64) -> f64 {
        match self {
            Self::Single => f64::from(value as f32),
            Self::Double => value,
        }
    }

    /// Fails unless the parameter `name` has `count` values that are finite in this precision.
    pub(crate) fn expect_finite(self, name: &str, values: &[f64], count: usize) -> Result<()> {
        if values.len() != count {
            return Err(Error::mismatch(format_args!("number of {name}"), count, values.len()));
        }
        let Some(value) = values.iter().find(|&&value| !self.round(value).is_finite()) else { return Ok(()) };
        Err(Error::mismatch(name, format_args!("a finite {}", self.data_type().element()), format_args!("{value:?}")))
    }
}

/// `f32` or `f64`.
pub trait Real: Element + NdFloat + Sum + Into<f64> {
    /// The precision of this type.
    const PRECISION: Precision;

    /// Rounds `value` to this type.
    fn from_f64_rounded(value: f64) -> Self;

    /// Returns the elements of `tensor`, rounded to this type.
    fn read_elements(tensor: &Tensor) -> Result<Cow<'_, [Self]>>;
}

macro_rules! impl_real {
    ($($type:ty: $precision:ident),*) => {$(
        impl Real for $type {
            const PRECISION: Precision = Precision::$precision;

            fn from_f64_rounded(value: f64) -> Self {
                value as Self
            }

            fn read_elements(tensor: &Tensor) -> Result<Cow<'_, [Self]>> {
                tensor.to_numbers()
            }
        }
    )*};
}

impl_real!(f32: Single, f64: Double);

/// Rounds `parameters` to `T`. They are stored as `f64`, which represents both types exactly.
pub(crate) fn round_parameters<T: Real>(parameters: &[f64]) -> Vec<T> {
    parameters.iter().copied().map(T::from_f64_rounded).collect()
}

/// Evaluates an expression with a type alias bound to the [`Real`] of a [`Precision`].
macro_rules! with_precision {
    ($precision:expr, $alias:ident => $body:expr) => {
        match $precision {
            $crate::Precision::Single => {
                type $alias = f32;
                $body
            }
            $crate::Precision::Double => {
                type $alias = f64;
                $body
            }
        }
    };
}

pub(crate) use with_precision;
