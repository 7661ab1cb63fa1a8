//! The classification of operators that optimization passes and analyses rely on.

/// How the output elements of an operator relate to its input elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OperatorKind {
    /// Each output element is a function of the input elements at the same index after broadcasting.
    /// The function does not depend on the index, and may change the element type.
    Elementwise,
    /// The output has the elements of input 0 in the same order. At most the shape changes.
    Reshape,
    /// The output has the elements of input 0 in a different order.
    Permutation,
    /// The outputs have elements of input 0, selected by attributes or by the other inputs.
    Selection,
    /// The output repeats the elements of input 0, so it may be much larger than the inputs.
    Repetition,
    /// The output has the elements of all inputs.
    Concatenation,
    /// The output is computed from the shape of the input, whose elements are not read.
    ShapeQuery,
    /// The output is generated from attributes, shapes or scalar inputs.
    Generator,
    /// The elements along some axes are combined into one output element.
    Reduction,
    /// Each element is rescaled by statistics along some axes. The shape is preserved.
    Normalization,
    /// Any other operator. Callers may assume nothing about it.
    Other,
}

impl OperatorKind {
    /// Returns whether every output element is a copy of an input element.
    pub fn is_data_movement(self) -> bool {
        matches!(self, Self::Reshape | Self::Permutation | Self::Selection | Self::Repetition | Self::Concatenation)
    }

    /// Returns whether this is a data movement whose outputs are copied from the input at `input_index`.
    pub fn copies_input(self, input_index: usize) -> bool {
        self == Self::Concatenation || (self.is_data_movement() && input_index == 0)
    }
}

#[cfg(test)]
mod tests {
    use super::OperatorKind;
    use crate::ops::test_support::get_case_kind;

    #[test]
    fn scaler_is_elementwise_only_with_one_parameter() {
        assert_eq!(get_case_kind("ai.onnx.ml.Scaler(scale=[2.0])"), OperatorKind::Elementwise);
        assert_eq!(get_case_kind("ai.onnx.ml.Scaler(scale=[2.0 3.0])"), OperatorKind::Other);
    }

    #[test]
    fn data_movement_copies_only_data_inputs() {
        let cases = [
            ("Concat", [true, true]),
            ("Gather", [true, false]),
            ("Flatten", [true, false]),
            ("Expand", [true, false]),
            ("Pad", [false, false]),
            ("Cast(to=1)", [false, false]),
        ];
        for (case, expected) in cases {
            let kind = get_case_kind(case);
            assert_eq!([kind.copies_input(0), kind.copies_input(1)], expected, "{case}");
        }
    }
}
