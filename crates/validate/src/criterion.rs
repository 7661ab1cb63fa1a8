//! The criterion that decides whether outputs pass.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

use crate::text::format_count;

/// Decides whether the actual outputs match the expected outputs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PassCriterion {
    /// The condition that each element must satisfy.
    #[serde(flatten)]
    pub element_criterion: ElementCriterion,
    /// The maximum number of rows whose elements may fail.
    #[serde(default)]
    pub allow_outliers: usize,
    /// A floating-point element also passes if `|actual - expected|` is at most this value.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub absolute_tolerance: Option<f64>,
    /// A row of two or more finite floats also passes if its cosine distance from the expected row is at
    /// most this value.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cosine_tolerance: Option<f64>,
}

/// The condition for a finite floating-point element. All other elements must be equal, including NaN and infinities.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum ElementCriterion {
    /// The median-adjusted error is within `tolerance`, and the absolute error is small relative to the standard
    /// deviation of the column. Element types may differ, and the shape `[n]` matches `[n, 1]`.
    Relative {
        /// The largest `max_rel_diff` that passes.
        tolerance: f64,
    },
    /// ONNX's convention: `|actual - expected| <= atol + rtol * |expected|`, with exact types and shapes.
    Onnx {
        /// The relative tolerance.
        rtol: f64,
        /// The absolute tolerance.
        atol: f64,
    },
}

impl Default for ElementCriterion {
    fn default() -> Self {
        Self::Relative { tolerance: 1e-4 }
    }
}

impl ElementCriterion {
    /// Returns whether element types and shapes must be equal.
    pub(crate) fn is_exact(self) -> bool {
        matches!(self, Self::Onnx { .. })
    }

    /// Returns whether two finite numbers, whose median-adjusted error is `relative_error`, are within the tolerance.
    pub(crate) fn is_satisfied(self, expected: f64, actual: f64, relative_error: f64) -> bool {
        match self {
            Self::Relative { tolerance } => relative_error <= tolerance,
            Self::Onnx { rtol, atol } => (actual - expected).abs() <= atol + rtol * expected.abs(),
        }
    }
}

impl PassCriterion {
    /// Creates a criterion with the relative `tolerance` that allows no outliers.
    pub fn from_tolerance(tolerance: f64) -> Self {
        Self { element_criterion: ElementCriterion::Relative { tolerance }, ..Self::default() }
    }
}

impl Display for PassCriterion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.element_criterion {
            ElementCriterion::Relative { tolerance } => write!(f, "max_rel_diff within {tolerance:e}")?,
            ElementCriterion::Onnx { rtol, atol } => write!(f, "rtol {rtol:?}, atol {atol:?}, exact types and shapes")?,
        }
        if let Some(tolerance) = self.absolute_tolerance {
            write!(f, ", or absolute error within {tolerance:e}")?;
        }
        if let Some(tolerance) = self.cosine_tolerance {
            write!(f, ", or cosine distance within {tolerance:e}")?;
        }
        if self.allow_outliers > 0 {
            write!(f, ", {} tolerated", format_count(self.allow_outliers, "row"))?;
        }
        Ok(())
    }
}

/// Overrides of a scenario's pass criterion.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Tolerances {
    /// The largest `max_rel_diff` that passes. It replaces the scenario's element criterion.
    pub relative: Option<f64>,
    /// Overrides [`PassCriterion::absolute_tolerance`].
    pub absolute: Option<f64>,
    /// Overrides [`PassCriterion::cosine_tolerance`].
    pub cosine: Option<f64>,
    /// Overrides [`PassCriterion::allow_outliers`].
    pub allow_outliers: Option<usize>,
}

impl Tolerances {
    /// Returns `base` with these overrides applied.
    pub fn apply_to(&self, base: PassCriterion) -> PassCriterion {
        PassCriterion {
            element_criterion: self
                .relative
                .map_or(base.element_criterion, |tolerance| ElementCriterion::Relative { tolerance }),
            allow_outliers: self.allow_outliers.unwrap_or(base.allow_outliers),
            absolute_tolerance: self.absolute.or(base.absolute_tolerance),
            cosine_tolerance: self.cosine.or(base.cosine_tolerance),
        }
    }
}
