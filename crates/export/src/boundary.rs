//! The inputs and outputs of an export.

use crate::{Error, Field};

/// An input or output of an export.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BoundaryColumn {
    /// The name in the export. It equals the column's name unless the format forbids that.
    pub name: String,
    /// The column.
    pub field: Field,
}

/// A step that cannot be exported, at which [`Scope::walk_back`](crate::Scope::walk_back) stopped.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UnsupportedStep {
    /// The name of the step.
    pub step: String,
    /// Why the step cannot be exported.
    pub cause: Error,
}

/// Where an export begins and ends in its pipeline.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Boundary {
    /// The inputs of the export. [`Pipeline::evaluate`](crate::Pipeline::evaluate) computes their values.
    pub inputs: Vec<BoundaryColumn>,
    /// The outputs of the export.
    pub outputs: Vec<BoundaryColumn>,
    /// The steps at which [`Scope::walk_back`](crate::Scope::walk_back) stopped, in the pipeline's order.
    pub stops: Vec<UnsupportedStep>,
}
