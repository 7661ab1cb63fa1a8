//! Translates reductions and normalizations along the axes of a row.

use std::ops::Range;

use veronnx_onnx_ir::ops::ml::Normalizer;
use veronnx_onnx_ir::ops::{
    ArgExtreme, Compare, Extreme, Facts, LpNormalization, Norm, OperatorKind, Reduce, Softmax, resolve_index,
};
use veronnx_onnx_ir::{Fact, Tensor};

use super::NodeTranslator;
use crate::fused::row_program::expression::{
    SymbolicTensor, emit_arg_extremum, emit_normalization, emit_reduction, emit_softmax,
};
use crate::strides::permute_axes;

impl NodeTranslator<'_, '_> {
    pub(super) fn translate_reduction(&mut self) -> Option<SymbolicTensor> {
        if !matches!(self.operator.kind(), OperatorKind::Reduction | OperatorKind::Normalization) {
            return None;
        }
        let input = self.decode_input(0)?;
        if let Some(operator) = self.downcast_operator::<ArgExtreme>() {
            return self.translate_arg_extremum(operator, &input);
        }

        let ids = if let Some(reduce) = self.downcast_operator::<Reduce>() {
            self.translate_reduce(reduce, &input)
        } else if let Some(softmax) = self.downcast_operator::<Softmax>().filter(|softmax| !softmax.log) {
            self.builder.map_vectors(
                &input,
                softmax.axes(input.rank()).ok()?,
                self.output_shape,
                |expression, vector| Some(emit_softmax(expression, vector)),
            )
        } else if let Some(normalization) = self.downcast_operator::<LpNormalization>() {
            self.translate_normalization(normalization.norm, normalization.axis, &input)
        } else {
            self.translate_normalization(self.downcast_operator::<Normalizer>()?.norm, -1, &input)
        };
        ids.map(SymbolicTensor::from_floats)
    }

    fn translate_arg_extremum(&mut self, operator: &ArgExtreme, input: &Tensor) -> Option<SymbolicTensor> {
        let compare = match (operator.extreme, operator.select_last_index) {
            (Extreme::Largest, false) => Compare::Greater,
            (Extreme::Largest, true) => Compare::GreaterOrEqual,
            (Extreme::Smallest, false) => Compare::Less,
            (Extreme::Smallest, true) => Compare::LessOrEqual,
        };
        let axes = resolve_axis_range(operator.axis, input)?;
        let dictionary = Tensor::vector((0..input.shape()[axes.start] as i64).collect());

        let ids = self.builder.map_vectors(input, axes, self.output_shape, |expression, vector| {
            Some(vec![emit_arg_extremum(expression, compare, vector)])
        })?;
        Some(SymbolicTensor { ids, dictionary: Some(dictionary) })
    }

    fn translate_reduce(&mut self, reduce: &Reduce, input: &Tensor) -> Option<Tensor> {
        let axes = match self.get_input(1) {
            Some(id) => Some(self.builder.get_constant(id)?),
            None => None,
        };
        let facts = [Some(input), axes].map(|tensor| tensor.map(|tensor| Fact::from_value(&tensor.clone().into())));
        let is_reduced = reduce.reduced_axes(Facts(&facts)).ok()??;

        // The reduced axes are moved last, so that they are adjacent.
        let mut permutation: Vec<_> = (0..input.rank()).collect();
        permutation.sort_by_key(|&axis| is_reduced[axis]);
        let reduced_axes = permutation.partition_point(|&axis| !is_reduced[axis])..input.rank();
        let transposed = permute_axes(input, &permutation).ok()?;

        self.builder.map_vectors(&transposed, reduced_axes, self.output_shape, |expression, vector| {
            Some(vec![emit_reduction(expression, reduce.reduction, vector)?])
        })
    }

    fn translate_normalization(&mut self, norm: Norm, axis: i64, input: &Tensor) -> Option<Tensor> {
        self.builder.map_vectors(input, resolve_axis_range(axis, input)?, self.output_shape, |expression, vector| {
            Some(emit_normalization(expression, norm, vector))
        })
    }
}

/// Returns the range that contains only `axis` of `input`.
fn resolve_axis_range(axis: i64, input: &Tensor) -> Option<Range<usize>> {
    resolve_index("axis", axis, input.rank()).ok().map(|axis| axis..axis + 1)
}
