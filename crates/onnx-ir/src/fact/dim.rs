//! Partially known dimensions.

use std::fmt::{self, Display};
use std::sync::Arc;

use smallvec::SmallVec;

use crate::error::{Error, Result};

/// The statically known information about the size of an axis.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Dim {
    /// A fixed size.
    Known(usize),
    /// A dynamic size with a symbolic name.
    Named(Arc<String>),
    /// A dynamic size without a name.
    Unknown,
}

/// The dimensions of a tensor.
pub type Dims = SmallVec<[Dim; 4]>;

impl Dim {
    /// Returns the size, if it is known.
    pub fn size(&self) -> Option<usize> {
        match self {
            Self::Known(size) => Some(*size),
            _ => None,
        }
    }

    /// Returns the more specific of two dimensions that must be equal.
    /// Fails if their known sizes differ, with `subject` in the error.
    pub fn unify(&self, other: &Self, subject: impl Display) -> Result<Self> {
        match (self, other) {
            (Self::Known(expected), Self::Known(actual)) if expected != actual => {
                Err(Error::mismatch(subject, expected, actual))
            }
            (Self::Known(_), _) | (_, Self::Unknown) => Ok(self.clone()),
            _ => Ok(other.clone()),
        }
    }

    /// Applies `function` to a known size. Any other dimension maps to [`Dim::Unknown`].
    pub(crate) fn map(&self, function: impl FnOnce(usize) -> Result<usize>) -> Result<Self> {
        self.size().map(function).transpose().map(Self::from)
    }

    pub(crate) fn saturating_add(&self, other: &Self) -> Self {
        self.size().zip(other.size()).map(|(left, right)| left.saturating_add(right)).into()
    }

    pub(crate) fn saturating_mul(&self, other: impl Into<Self>) -> Self {
        match other.into() {
            Self::Known(1) => self.clone(),
            other => Self::product(&[self.clone(), other]),
        }
    }

    /// Divides the size by `divisor`. Fails if there is a remainder, with `subject` in the error.
    pub(crate) fn divide_exact(&self, divisor: impl Into<Self>, subject: impl Display) -> Result<Self> {
        let Some(divisor) = divisor.into().size() else { return Ok(Self::Unknown) };
        self.map(|size| {
            if divisor == 0 || !size.is_multiple_of(divisor) {
                return Err(Error::mismatch(subject, format_args!("a multiple of {divisor}"), size));
            }
            Ok(size / divisor)
        })
    }

    /// Returns the saturating product of `dims`.
    pub fn product(dims: &[Self]) -> Self {
        match dims {
            [dim] => dim.clone(),
            _ => dims.iter().try_fold(1usize, |product, dim| Some(product.saturating_mul(dim.size()?))).into(),
        }
    }
}

impl From<usize> for Dim {
    fn from(size: usize) -> Self {
        Self::Known(size)
    }
}

impl From<&Dim> for Dim {
    fn from(dim: &Dim) -> Self {
        dim.clone()
    }
}

impl From<Option<usize>> for Dim {
    fn from(size: Option<usize>) -> Self {
        size.map_or(Self::Unknown, Self::Known)
    }
}

impl Display for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Known(size) => size.fmt(f),
            Self::Named(name) => name.fmt(f),
            Self::Unknown => f.write_str("?"),
        }
    }
}
