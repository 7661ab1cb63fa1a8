//! Operators on sequences and optionals.

use super::prelude::*;

fn create_sequence_output(item: &Fact) -> Result<OutputFacts> {
    single_output(Fact::Sequence(Box::new(item.to_type_only())))
}

/// Returns the item type of the sequence in input 0. At run time, it is unknown for an empty sequence.
fn get_item_type(inputs: Facts<'_>) -> Result<&Fact> {
    match inputs.get(0)? {
        Fact::Sequence(item) => Ok(item),
        actual => Err(Error::mismatch("type of input 0", "a sequence", actual)),
    }
}

/// SequenceConstruct and SequenceEmpty. The field is the element type of an empty sequence.
#[derive(Debug, PartialEq)]
pub struct SequenceConstruct(pub(super) Option<ElementType>);

impl Operator for SequenceConstruct {
    fn kind(&self) -> OperatorKind {
        OperatorKind::Other
    }

    fn is_batch_separable(&self, _: Facts<'_>, _: BatchAxes<'_>) -> bool {
        false
    }

    fn infer(&self, inputs: Facts<'_>) -> Result<OutputFacts> {
        match inputs.get_optional(0) {
            Some(first_item) => create_sequence_output(first_item),
            None => create_sequence_output(&TensorFact::new(self.0.unwrap_or(ElementType::F32), None).into()),
        }
    }
}

/// An operator whose input 0 is a sequence. A negative index counts from the end.
#[derive(Debug, PartialEq)]
pub enum SequenceOp {
    /// SequenceAt: returns the item at the index in input 1.
    At,
    /// Returns the number of items.
    Length,
    /// Inserts input 1 at the index in input 2, or by default at the end.
    Insert,
    /// Removes the item at the index in input 1, or by default the last item.
    Erase,
    /// Concatenates the items along an existing axis.
    Concat(i64),
    /// Stacks the items along a new axis.
    Stack(i64),
}

impl SequenceOp {
    pub(super) fn parse_concat(node: &mut NodeAttributes<'_>) -> ParseResult {
        let axis = node.get_int("axis", 0);
        wrap_operator(if node.get_bool("new_axis", false) { Self::Stack(axis) } else { Self::Concat(axis) })
    }
}

impl Operator for SequenceOp {
    fn kind(&self) -> OperatorKind {
        OperatorKind::Other
    }

    fn is_batch_separable(&self, _: Facts<'_>, _: BatchAxes<'_>) -> bool {
        false
    }

    fn infer(&self, inputs: Facts<'_>) -> Result<OutputFacts> {
        let item_type = get_item_type(inputs)?;
        match self {
            Self::At | Self::Concat(_) | Self::Stack(_) => single_output(item_type.to_type_only()),
            Self::Length => single_output(TensorFact::from_shape(ElementType::I64, &[])),
            Self::Erase => create_sequence_output(item_type),
            Self::Insert => {
                let new_item = inputs.get(1)?;
                if !item_type.has_compatible_type(new_item) {
                    return Err(Error::mismatch(
                        "type of the new item",
                        item_type.to_type_only(),
                        new_item.to_type_only(),
                    ));
                }
                create_sequence_output(new_item)
            }
        }
    }
}

/// Splits input 0 into a sequence. The optional input 1 is a list of sizes or one size for all parts, by default 1.
#[derive(Debug, PartialEq)]
pub struct SplitToSequence {
    /// The split axis.
    pub axis: i64,
    /// Whether the parts keep the axis when input 1 is omitted.
    pub keep_dims: bool,
}

impl Operator for SplitToSequence {
    fn kind(&self) -> OperatorKind {
        OperatorKind::Other
    }

    fn is_batch_separable(&self, _: Facts<'_>, _: BatchAxes<'_>) -> bool {
        false
    }

    fn infer(&self, inputs: Facts<'_>) -> Result<OutputFacts> {
        inputs.read_ints(1)?;
        create_sequence_output(&inputs.tensor(0)?.check_axis(self.axis)?.into())
    }
}

/// An operator on optionals. A non-optional input is treated as present.
#[derive(Debug, PartialEq)]
pub enum OptionalOp {
    /// Wraps the input, or creates an empty optional of this type if the input is omitted.
    Create(Fact),
    /// Returns whether the input has a value.
    HasElement,
    /// Returns the value of the input.
    GetElement,
}

impl Operator for OptionalOp {
    fn kind(&self) -> OperatorKind {
        OperatorKind::Other
    }

    fn is_batch_separable(&self, _: Facts<'_>, _: BatchAxes<'_>) -> bool {
        false
    }

    fn infer(&self, inputs: Facts<'_>) -> Result<OutputFacts> {
        match self {
            Self::Create(declared_type) => match inputs.get_optional(0).unwrap_or(declared_type) {
                Fact::Unknown => Err(Error::invalid("Optional requires an input or the attribute 'type'")),
                content => single_output(Fact::Optional(Box::new(content.to_type_only()))),
            },
            Self::HasElement => single_output(TensorFact::from_shape(ElementType::Bool, &[])),
            Self::GetElement => single_output(inputs.get(0)?.strip_optional().to_type_only()),
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::ops::test_support::{assert_inferred_outputs, assert_rejected};

    #[test]
    fn sequence_operator_with_valid_inputs_infers_outputs() {
        assert_inferred_outputs(&[
            ("SequenceEmpty(dtype=7)", "seq(int64)"),
            ("SplitToSequence float[N, 3]", "seq(float)"),
            ("Optional float[2]", "optional(float)"),
        ]);
    }

    #[test]
    fn sequence_operator_with_invalid_inputs_is_rejected() {
        assert_rejected(&[("SequenceLength float[2]", "a sequence"), ("Optional", "requires an input")]);
    }
}
