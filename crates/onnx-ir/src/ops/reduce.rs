//! Reductions, top-k selection and softmax.

use smallvec::{SmallVec, smallvec};

use super::batch_axis::{get_data_rank, is_batch_axis, is_non_batch_axis};
use super::prelude::*;
use super::shape_inference::build_axis_mask;

/// The function that a [`Reduce`] computes.
#[derive(Clone, Copy, Debug, PartialEq)]
#[expect(missing_docs, reason = "each variant is the ONNX operator of the same name with the prefix `Reduce`")]
pub enum Reduction {
    L1,
    L2,
    LogSum,
    LogSumExp,
    Max,
    Mean,
    Min,
    Prod,
    Sum,
    SumSquare,
}

impl Reduction {
    pub(super) fn parse(self, node: &mut NodeAttributes<'_>) -> ParseResult {
        node.lift_attribute("axes", 1)?;
        wrap_operator(Reduce {
            reduction: self,
            keep_dims: node.get_bool("keepdims", true),
            noop_with_empty_axes: node.get_bool("noop_with_empty_axes", false),
        })
    }
}

/// Reduces input 0 over the axes in input 1.
#[derive(Debug, PartialEq)]
pub struct Reduce {
    /// The reduction function.
    pub reduction: Reduction,
    /// Whether reduced axes are kept with size 1.
    pub keep_dims: bool,
    pub(crate) noop_with_empty_axes: bool,
}

impl Reduce {
    /// Creates a reduction that keeps the reduced axes, and reduces all axes by default.
    pub fn new(reduction: Reduction) -> Self {
        Self { reduction, keep_dims: true, noop_with_empty_axes: false }
    }

    /// Returns a mask that is true for each reduced axis, or `None` if the rank or the axes are unknown.
    pub fn reduced_axes(&self, inputs: Facts<'_>) -> Result<Option<SmallVec<[bool; 8]>>> {
        let Some(rank) = inputs.tensor(0)?.rank() else { return Ok(None) };
        match inputs.read_ints(1)? {
            IntsInput::Dynamic => Ok(None),
            IntsInput::Known(axes) if !axes.is_empty() => build_axis_mask(&axes, rank).map(Some),
            _ => Ok(Some(smallvec![!self.noop_with_empty_axes; rank])),
        }
    }
}

impl Operator for Reduce {
    fn kind(&self) -> OperatorKind {
        OperatorKind::Reduction
    }

    fn is_batch_separable(&self, _: Facts<'_>, _: BatchAxes<'_>) -> bool {
        true
    }

    fn data_input_count(&self) -> usize {
        1
    }

    fn infer(&self, inputs: Facts<'_>) -> Result<OutputFacts> {
        let input = inputs.tensor(0)?;
        let (Some(input_dims), Some(reduced_axes)) = (&input.dims, self.reduced_axes(inputs)?) else {
            let output_rank = input.rank().filter(|_| self.keep_dims);
            return single_output(TensorFact::new(
                input.element_type,
                output_rank.map(|rank| smallvec![Dim::Unknown; rank]),
            ));
        };

        let mut output_dims = Dims::new();
        for (dim, is_reduced) in input_dims.iter().zip(reduced_axes) {
            if !is_reduced {
                output_dims.push(dim.clone());
            } else if self.keep_dims {
                output_dims.push(Dim::Known(1));
            }
        }
        single_output(TensorFact::new(input.element_type, output_dims))
    }
}

/// Whether the smallest or the largest elements are selected.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Extreme {
    /// The minimum.
    Smallest,
    /// The maximum.
    Largest,
}

/// ArgMin and ArgMax: the index of the minimum or maximum along an axis.
#[derive(Debug, PartialEq)]
pub struct ArgExtreme {
    /// Whether the minimum or the maximum is selected.
    pub extreme: Extreme,
    /// The reduced axis.
    pub axis: i64,
    /// Whether a tie returns the last index rather than the first.
    pub select_last_index: bool,
    keep_dims: bool,
}

impl ArgExtreme {
    pub(super) fn parse(node: &NodeAttributes<'_>, extreme: Extreme) -> ParseResult {
        wrap_operator(Self {
            extreme,
            axis: node.get_int("axis", 0),
            select_last_index: node.get_bool("select_last_index", false),
            keep_dims: node.get_bool("keepdims", true),
        })
    }
}

impl Operator for ArgExtreme {
    fn kind(&self) -> OperatorKind {
        OperatorKind::Reduction
    }

    fn is_batch_separable(&self, _: Facts<'_>, _: BatchAxes<'_>) -> bool {
        true
    }

    fn infer(&self, inputs: Facts<'_>) -> Result<OutputFacts> {
        let indices = inputs.tensor(0)?.with_element_type(ElementType::I64).with_dims(|dims| {
            let axis = resolve_index("axis", self.axis, dims.len())?;
            if dims[axis] == Dim::Known(0) {
                return Err(Error::invalid(format_args!("axis {axis} is empty, so the reduction is undefined")));
            }
            if self.keep_dims {
                dims[axis] = Dim::Known(1);
            } else {
                dims.remove(axis);
            }
            Ok(())
        })?;
        single_output(indices)
    }
}

/// The `k` largest or smallest elements along an axis in sorted order, and their indices. Input 1 is `k`.
#[derive(Debug, PartialEq)]
pub struct TopK {
    /// Whether the smallest or the largest elements are selected.
    pub extreme: Extreme,
    /// The axis to select along.
    pub axis: i64,
}

impl TopK {
    pub(super) fn parse(node: &mut NodeAttributes<'_>) -> ParseResult {
        node.lift_attribute("k", 1)?;
        let extreme = if node.get_bool("largest", true) { Extreme::Largest } else { Extreme::Smallest };
        wrap_operator(Self { extreme, axis: node.get_int("axis", -1) })
    }
}

impl Operator for TopK {
    fn kind(&self) -> OperatorKind {
        OperatorKind::Other
    }

    fn is_batch_separable(&self, inputs: Facts<'_>, batch_axes: BatchAxes<'_>) -> bool {
        is_non_batch_axis(inputs, batch_axes, self.axis)
    }

    fn data_input_count(&self) -> usize {
        1
    }

    fn infer(&self, inputs: Facts<'_>) -> Result<OutputFacts> {
        let k = match inputs.read_ints(1)? {
            IntsInput::Known(values) if values.len() == 1 => Some(expect_axis_size(values[0])?),
            IntsInput::Dynamic => None,
            _ => return Err(Error::invalid("k must have exactly one element")),
        };
        let values = inputs.tensor(0)?.with_axis(self.axis, |dim| match (k, dim.size()) {
            (Some(k), Some(size)) if k > size => Err(Error::mismatch("k", format_args!("at most {size}"), k)),
            _ => Ok(k.into()),
        })?;
        let indices = values.with_element_type(ElementType::I64);
        take_outputs(2, [values, indices])
    }
}

/// Softmax and LogSoftmax.
#[derive(Debug, PartialEq)]
pub struct Softmax {
    /// Whether the output is the logarithm of the softmax.
    pub log: bool,
    axis: i64,
    /// Before opset 13, `axis` and all later axes are flattened into one.
    flattens_trailing_axes: bool,
}

impl Softmax {
    /// Creates a softmax over the single axis `axis`.
    pub fn new(axis: i64, log: bool) -> Self {
        Self { log, axis, flattens_trailing_axes: false }
    }

    pub(super) fn from_attributes(node: &NodeAttributes<'_>, log: bool) -> Self {
        let flattens_trailing_axes = node.version < 13;
        let default_axis = if flattens_trailing_axes { 1 } else { -1 };
        Self { log, axis: node.get_int("axis", default_axis), flattens_trailing_axes }
    }

    /// Returns the range of axes that are normalized together, for an input of the given `rank`.
    pub fn axes(&self, rank: usize) -> Result<std::ops::Range<usize>> {
        let axis = resolve_index("axis", self.axis, rank)?;
        Ok(axis..if self.flattens_trailing_axes { rank } else { axis + 1 })
    }
}

impl Operator for Softmax {
    fn kind(&self) -> OperatorKind {
        OperatorKind::Normalization
    }

    fn is_batch_separable(&self, inputs: Facts<'_>, batch_axes: BatchAxes<'_>) -> bool {
        let axes = get_data_rank(inputs).and_then(|rank| self.axes(rank).ok());
        axes.is_some_and(|mut axes| !axes.any(|axis| is_batch_axis(batch_axes, axis)))
    }

    fn infer(&self, inputs: Facts<'_>) -> Result<OutputFacts> {
        single_output(inputs.tensor(0)?.check_axis(self.axis)?)
    }
}

/// Returns 1 at the first maximum along the axes of a [`Softmax`], and 0 elsewhere.
#[derive(Debug, PartialEq)]
pub struct Hardmax(pub Softmax);

impl Operator for Hardmax {
    fn kind(&self) -> OperatorKind {
        OperatorKind::Other
    }

    fn is_batch_separable(&self, inputs: Facts<'_>, batch_axes: BatchAxes<'_>) -> bool {
        self.0.is_batch_separable(inputs, batch_axes)
    }

    fn infer(&self, inputs: Facts<'_>) -> Result<OutputFacts> {
        self.0.infer(inputs)
    }
}

#[cfg(test)]
mod tests {
    use crate::ops::test_support::{assert_inferred_outputs, assert_rejected};

    #[test]
    fn reduction_with_valid_inputs_infers_outputs() {
        assert_inferred_outputs(&[
            ("ReduceSum float[N, 3, 4]; [1]", "float[N, 1, 4]"),
            ("ReduceSum(keepdims=0) float[2, 3]", "float[]"),
            ("ReduceSum(noop_with_empty_axes=1) float[2, 3]", "float[2, 3]"),
            ("ReduceSum float[2, 3]; int64[1]", "float[?, ?]"),
            ("ReduceMax(axes=[-1], keepdims=0, opset=13) float[N, 3]", "float[N]"),
            ("ArgMax(axis=1, keepdims=0) float[N, 3]", "int64[N]"),
            ("TopK float[N, 5]; [2]", "float[N, 2]; int64[N, 2]"),
            ("Softmax float[N, 3]", "float[N, 3]"),
        ]);
    }

    #[test]
    fn reduction_with_invalid_inputs_is_rejected() {
        assert_rejected(&[
            ("ReduceSum float[2, 3]; [1 -1]", "listed twice"),
            ("ArgMax float[0, 3]", "axis 0 is empty"),
            ("TopK float[N, 5]; [6]", "at most 5"),
            ("Hardmax(axis=2) float[2, 3]", "below 2"),
        ]);
    }
}
