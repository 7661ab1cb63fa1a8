//! The trait that every operator implements.

use std::any::Any;
use std::fmt::Debug;
use std::sync::Arc;

use smallvec::SmallVec;

use super::batch_axis::BatchAxes;
use super::kind::OperatorKind;
use super::shape_inference::Facts;
use crate::error::Result;
use crate::fact::{Fact, TensorFact};

/// One fact for each output of a node.
pub type OutputFacts = SmallVec<[Fact; 2]>;

/// The computation of a node. A backend identifies an operator by its Rust type.
///
/// Unless they are random, equal operators return equal outputs for equal inputs.
pub trait Operator: Any + Debug + Send + Sync + SameOperator {
    /// Returns how the output elements relate to the input elements. [`OperatorKind::Other`] is always safe.
    fn kind(&self) -> OperatorKind;

    /// Returns whether each output row depends only on the same row of the inputs, so that a batch may be split.
    ///
    /// The caller also checks that exactly one output axis grows in proportion to the batch size. An operator may
    /// therefore return `true` if its output shape reveals any mixing of rows, as that of a reduction over the batch
    /// axis does. `false` is always safe.
    fn is_batch_separable(&self, inputs: Facts<'_>, batch_axes: BatchAxes<'_>) -> bool;

    /// Infers the types and shapes of the outputs from those of `inputs`.
    ///
    /// This runs at load time on partial facts, and again on the actual shapes before the kernel runs, so a kernel
    /// never receives inputs that shape inference rejects.
    fn infer(&self, inputs: Facts<'_>) -> Result<OutputFacts>;

    /// Returns the number of leading inputs that carry data. The others are parameters, such as axes or a target
    /// shape, and stay on the host.
    fn data_input_count(&self) -> usize {
        usize::MAX
    }

    /// Returns whether the operator draws random numbers, which rules out constant folding and deduplication.
    fn is_random(&self) -> bool {
        false
    }
}

/// Equality between operators of any type.
pub trait SameOperator {
    /// Returns whether `other` has the same type and parameters.
    fn is_same_as(&self, other: &dyn Operator) -> bool;

    /// Returns this operator as `Any`, for downcasting.
    fn as_any(&self) -> &dyn Any;
}

impl<O: PartialEq + Any> SameOperator for O {
    fn is_same_as(&self, other: &dyn Operator) -> bool {
        other.downcast_ref() == Some(self)
    }

    fn as_any(&self) -> &dyn Any {
        self
    }
}

impl dyn Operator {
    /// Returns this operator as an `O`, or `None` if it has another type.
    pub fn downcast_ref<O: Any>(&self) -> Option<&O> {
        (self as &dyn Any).downcast_ref()
    }
}

/// The result of parsing a node.
pub(crate) type ParseResult = Result<Arc<dyn Operator>>;

pub(super) fn wrap_operator(operator: impl Operator) -> ParseResult {
    Ok(Arc::new(operator))
}

/// Returns the shape inference result of an operator with one output.
pub fn single_output(fact: impl Into<Fact>) -> Result<OutputFacts> {
    let mut facts = OutputFacts::new();
    facts.push(fact.into());
    Ok(facts)
}

/// Returns the shape inference result of a node whose outputs are the first `output_count` of `facts`.
pub(super) fn take_outputs<const N: usize>(output_count: usize, facts: [TensorFact; N]) -> Result<OutputFacts> {
    Ok(facts.into_iter().take(output_count).map(Fact::from).collect())
}
