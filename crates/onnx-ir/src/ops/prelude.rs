//! The items that nearly every operator definition uses.

pub(super) use super::batch_axis::BatchAxes;
pub(super) use super::kind::OperatorKind;
pub(super) use super::operator::{Operator, OutputFacts, ParseResult, single_output, take_outputs, wrap_operator};
pub(super) use super::shape_inference::{ANY_DIM, Facts, IntsInput, resolve_index};
pub(super) use crate::attributes::NodeAttributes;
pub(super) use crate::element::ElementType;
pub(super) use crate::error::{Error, Result, expect_axis_size, expect_eq, expect_index};
pub(super) use crate::fact::{Dim, Dims, Fact, TensorFact};
pub(super) use crate::value::{Shape, Tensor};
