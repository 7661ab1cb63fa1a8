//! Bitwise operators and bit packing.

use super::batch_axis::is_non_batch_axis;
use super::elementwise::impl_broadcasting_operator;
use super::prelude::*;

/// A bitwise operation on two integer inputs, with broadcasting.
#[derive(Clone, Copy, Debug, PartialEq)]
#[expect(missing_docs, reason = "the variant names are self-explanatory")]
pub enum Bitwise {
    And,
    Or,
    Xor,
    ShiftLeft,
    ShiftRight,
}

/// Inverts every bit.
#[derive(Debug, PartialEq)]
pub struct BitwiseNot;

impl_broadcasting_operator!(Bitwise, BitwiseNot => |inputs| inputs.element_type(0)?);

/// Reinterprets each element as another type of the same bit width.
#[derive(Debug, PartialEq)]
pub struct BitCast(pub ElementType);

impl Operator for BitCast {
    fn kind(&self) -> OperatorKind {
        OperatorKind::Elementwise
    }

    fn is_batch_separable(&self, _: Facts<'_>, _: BatchAxes<'_>) -> bool {
        true
    }

    fn infer(&self, inputs: Facts<'_>) -> Result<OutputFacts> {
        expect_eq("bit width of the output type", inputs.element_type(0)?.bit_width(), self.0.bit_width())?;
        single_output(inputs.tensor(0)?.with_element_type(self.0))
    }
}

/// The layout of packed codes: each group of codes is one base-`radix` number, and those numbers form a bit stream.
#[derive(Debug, PartialEq)]
pub struct Packing {
    /// The packed axis.
    pub axis: i64,
    /// The number of distinct values of a code.
    pub radix: u64,
    /// The number of codes in a group.
    pub group_size: usize,
    /// The number of bits in a packed group.
    pub bits_per_group: usize,
}

impl Packing {
    pub(super) fn parse(node: &NodeAttributes<'_>) -> Result<Self> {
        let (radix, group_size) = match ["bits", "radix", "group_size"].map(|name| node.get_optional_int(name)) {
            [Some(bits @ 1..=8), None, None] => (1 << bits, 1),
            [None, Some(radix @ 2..=256), Some(group_size @ 1..64)] => (radix, group_size as usize),
            _ => return Err(Error::invalid("set either bits from 1 to 8, or a radix from 2 to 256 and a group_size")),
        };
        let Some(value_count) = radix.checked_pow(group_size as u32) else {
            return Err(Error::invalid(format_args!("group_size: {group_size} codes of radix {radix} exceed 63 bits")));
        };
        let bits_per_group = (value_count - 1).ilog2() as usize + 1;
        Ok(Self { axis: node.get_int("axis", -1), radix: radix as u64, group_size, bits_per_group })
    }

    /// Returns the number of words of `word_type` that store `code_count` codes.
    fn count_words(&self, code_count: &Dim, word_type: ElementType) -> Result<Dim> {
        code_count.map(|count| {
            Ok(count
                .div_ceil(self.group_size)
                .saturating_mul(self.bits_per_group)
                .div_ceil(word_type.bit_width().max(1)))
        })
    }
}

/// Packs codes into words of the given element type.
#[derive(Debug, PartialEq)]
pub struct Pack(pub Packing, pub ElementType);

impl Pack {
    pub(super) fn parse(node: &mut NodeAttributes<'_>) -> ParseResult {
        let word_type = node.get_element_type("output_type")?.unwrap_or(ElementType::U8);
        if !matches!(word_type, ElementType::U8 | ElementType::U32) {
            return Err(Error::mismatch("output_type", "uint8 or uint32", word_type));
        }
        wrap_operator(Self(Packing::parse(node)?, word_type))
    }
}

impl Operator for Pack {
    fn kind(&self) -> OperatorKind {
        OperatorKind::Other
    }

    fn is_batch_separable(&self, inputs: Facts<'_>, batch_axes: BatchAxes<'_>) -> bool {
        is_non_batch_axis(inputs, batch_axes, self.0.axis)
    }

    fn infer(&self, inputs: Facts<'_>) -> Result<OutputFacts> {
        let Self(packing, word_type) = self;
        let words = inputs.tensor(0)?.with_element_type(*word_type);
        single_output(words.with_axis(packing.axis, |code_count| packing.count_words(code_count, *word_type))?)
    }
}

/// Unpacks codes from the words of input 0. Input 1 is the number of codes along the packed axis.
#[derive(Debug, PartialEq)]
pub struct Unpack(pub Packing);

impl Operator for Unpack {
    fn kind(&self) -> OperatorKind {
        OperatorKind::Other
    }

    fn is_batch_separable(&self, inputs: Facts<'_>, batch_axes: BatchAxes<'_>) -> bool {
        is_non_batch_axis(inputs, batch_axes, self.0.axis)
    }

    fn data_input_count(&self) -> usize {
        1
    }

    fn infer(&self, inputs: Facts<'_>) -> Result<OutputFacts> {
        let Self(packing) = self;
        let word_type = inputs.element_type(0)?;
        let code_count = inputs.read_size(1, ANY_DIM)?;
        let codes = inputs.tensor(0)?.with_element_type(ElementType::U8).with_axis(packing.axis, |word_count| {
            packing.count_words(&code_count, word_type)?.unify(word_count, "number of words")?;
            Ok(code_count)
        })?;
        single_output(codes)
    }
}

#[cfg(test)]
mod tests {
    use crate::ops::test_support::{assert_inferred_outputs, assert_rejected};

    #[test]
    fn bit_operator_with_valid_inputs_infers_outputs() {
        assert_inferred_outputs(&[
            ("BitwiseAnd uint8[N, 1]; uint8[3]", "uint8[N, 3]"),
            ("BitCast(to=6) float[2]", "int32[2]"),
            ("Pack(bits=4) uint8[N, 5]", "uint8[N, 3]"),
            ("Unpack(bits=4) uint8[N, 3]; 5", "uint8[N, 5]"),
        ]);
    }

    #[test]
    fn bit_operator_with_invalid_inputs_is_rejected() {
        assert_rejected(&[
            ("BitCast(to=7) float[2]", "bit width of the output type"),
            ("Pack(radix=256, group_size=8) uint8[8]", "exceed 63 bits"),
            ("Unpack(bits=4) uint8[2]; 5", "number of words"),
        ]);
    }
}
