//! Operators that concatenate, slice, transpose or repeat elements.

use smallvec::SmallVec;

use super::batch_axis::{has_single_batched_input, is_batch_axis, is_non_batch_axis};
use super::prelude::*;
use super::shape_inference::{broadcast_dims, build_axis_mask};

/// Concatenates its inputs along an axis.
#[derive(Debug, PartialEq)]
pub struct Concat {
    /// The concatenation axis.
    pub axis: i64,
}

impl Operator for Concat {
    fn kind(&self) -> OperatorKind {
        OperatorKind::Concatenation
    }

    fn is_batch_separable(&self, inputs: Facts<'_>, batch_axes: BatchAxes<'_>) -> bool {
        is_non_batch_axis(inputs, batch_axes, self.axis)
    }

    fn infer(&self, inputs: Facts<'_>) -> Result<OutputFacts> {
        let first_input = inputs.tensor(0)?;
        let Some(mut dims) = first_input.dims.clone() else { return single_output(first_input.with_unknown_rank()) };
        let concat_axis = resolve_index("axis", self.axis, dims.len())?;

        for input in inputs.tensors().skip(1) {
            let Some(input_dims) = &input?.dims else { return single_output(first_input.with_unknown_rank()) };
            expect_eq("rank of every input", dims.len(), input_dims.len())?;
            for (axis, (dim, input_dim)) in dims.iter_mut().zip(input_dims).enumerate() {
                *dim = if axis == concat_axis {
                    dim.saturating_add(input_dim)
                } else {
                    dim.unify(input_dim, format_args!("size of axis {axis}"))?
                };
            }
        }
        single_output(TensorFact::new(first_input.element_type, dims))
    }
}

/// Splits input 0 along an axis, into the sizes in input 1 or by default into equal parts.
#[derive(Debug, PartialEq)]
pub struct Split {
    /// The split axis.
    pub axis: i64,
    output_count: usize,
    /// From opset 18, the last part is smaller if the axis does not divide evenly.
    allows_uneven_split: bool,
}

impl Split {
    pub(super) fn parse(node: &mut NodeAttributes<'_>) -> ParseResult {
        node.lift_attribute("split", 1)?;

        let output_count = node.output_count();
        expect_eq("num_outputs", output_count as i64, node.get_int("num_outputs", output_count as i64))?;
        wrap_operator(Self { axis: node.get_int("axis", 0), output_count, allows_uneven_split: node.version >= 18 })
    }

    fn compute_part_sizes(&self, axis_size: Option<usize>, split_input: IntsInput<'_>) -> Result<Option<Shape>> {
        let part_count = self.output_count;
        let part_sizes: Shape = match (split_input, axis_size) {
            (IntsInput::Known(sizes), _) => sizes.iter().copied().map(expect_axis_size).collect::<Result<_>>()?,
            (IntsInput::Omitted, Some(axis_size)) => {
                let part_size =
                    if self.allows_uneven_split { axis_size.div_ceil(part_count) } else { axis_size / part_count };
                (0..part_count).map(|index| part_size.min(axis_size.saturating_sub(index * part_size))).collect()
            }
            _ => return Ok(None),
        };
        expect_eq("number of parts", part_count, part_sizes.len())?;

        let total_size = part_sizes.iter().fold(0usize, |total, &size| total.saturating_add(size));
        expect_eq("sum of the parts' sizes", axis_size.unwrap_or(total_size), total_size)?;
        Ok(Some(part_sizes))
    }
}

impl Operator for Split {
    fn kind(&self) -> OperatorKind {
        OperatorKind::Selection
    }

    fn is_batch_separable(&self, inputs: Facts<'_>, batch_axes: BatchAxes<'_>) -> bool {
        is_non_batch_axis(inputs, batch_axes, self.axis)
    }

    fn data_input_count(&self) -> usize {
        1
    }

    fn infer(&self, inputs: Facts<'_>) -> Result<OutputFacts> {
        let input = inputs.tensor(0)?;
        let Some(dims) = &input.dims else {
            return Ok(OutputFacts::from_elem(input.with_unknown_rank().into(), self.output_count));
        };
        let axis = resolve_index("axis", self.axis, dims.len())?;
        let part_sizes = self.compute_part_sizes(dims[axis].size(), inputs.read_ints(1)?)?;

        let infer_output = |output_index: usize| {
            let mut output_dims = dims.clone();
            output_dims[axis] = part_sizes.as_ref().map(|sizes| sizes[output_index]).into();
            TensorFact::new(input.element_type, output_dims).into()
        };
        Ok((0..self.output_count).map(infer_output).collect())
    }
}

/// A strided slice. Inputs: data, starts, ends, and optionally axes and steps.
#[derive(Debug, PartialEq)]
pub struct Slice;

/// The indices that a [`Slice`] selects along one axis.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Span {
    /// The first index.
    pub start: usize,
    /// The difference between consecutive indices.
    pub step: isize,
    /// The number of indices.
    pub len: usize,
}

impl Span {
    fn new(axis_size: usize, start: i64, end: i64, step: i64) -> Self {
        let size = axis_size.min(i64::MAX as usize - 1) as i64;
        let resolve_bound = |bound: i64| if bound < 0 { bound + size } else { bound };
        let (start, distance) = if step > 0 {
            let start = resolve_bound(start).clamp(0, size);
            (start, resolve_bound(end).clamp(0, size) - start)
        } else {
            let start = resolve_bound(start).max(0).min(size - 1);
            (start, start - resolve_bound(end).clamp(-1, size - 1))
        };
        let len = (distance.max(0) as u64).div_ceil(step.unsigned_abs()) as usize;
        Self { start: start.max(0) as usize, step: if len > 1 { step as isize } else { 1 }, len }
    }
}

/// Each sliced axis with its span, which is `None` if the size of the axis is unknown.
pub type Spans = SmallVec<[(usize, Option<Span>); 4]>;

impl Slice {
    pub(super) fn parse(node: &mut NodeAttributes<'_>) -> ParseResult {
        node.lift_attribute("starts", 1)?;
        node.lift_attribute("ends", 2)?;
        node.lift_attribute("axes", 3)?;
        wrap_operator(Self)
    }

    /// Returns the span of each sliced axis, or `None` if the rank or any parameter input is unknown.
    pub fn resolve_spans(&self, inputs: Facts<'_>) -> Result<Option<Spans>> {
        let dims = inputs.tensor(0)?.dims.as_ref();
        let starts = inputs.read_ints(1)?;
        let ends = inputs.read_ints(2)?;
        let (Some(dims), IntsInput::Known(starts), IntsInput::Known(ends)) = (dims, starts, ends) else {
            return Ok(None);
        };

        let read_or_default = |input_index, get_default: fn(usize) -> i64| {
            Result::Ok(match inputs.read_ints(input_index)? {
                IntsInput::Omitted => Some((0..starts.len()).map(get_default).collect()),
                IntsInput::Dynamic => None,
                IntsInput::Known(values) => Some(values),
            })
        };
        let axes = read_or_default(3, |index| index as i64)?;
        let steps = read_or_default(4, |_| 1)?;
        let (Some(axes), Some(steps)) = (axes, steps) else { return Ok(None) };

        for (name, values) in [("ends", &ends), ("axes", &axes), ("steps", &steps)] {
            expect_eq(format_args!("number of {name}"), starts.len(), values.len())?;
        }
        build_axis_mask(&axes, dims.len())?;
        if steps.contains(&0) {
            return Err(Error::invalid(format_args!("steps is {steps:?}, but a step cannot be 0")));
        }

        let mut spans = Spans::new();
        for index in 0..starts.len() {
            let axis = resolve_index("axis", axes[index], dims.len())?;
            let span = dims[axis].size().map(|size| Span::new(size, starts[index], ends[index], steps[index]));
            spans.push((axis, span));
        }
        Ok(Some(spans))
    }
}

impl Operator for Slice {
    fn kind(&self) -> OperatorKind {
        OperatorKind::Selection
    }

    fn is_batch_separable(&self, inputs: Facts<'_>, batch_axes: BatchAxes<'_>) -> bool {
        let Ok(Some(spans)) = self.resolve_spans(inputs) else { return false };
        !spans.iter().any(|&(axis, _)| is_batch_axis(batch_axes, axis))
    }

    fn data_input_count(&self) -> usize {
        1
    }

    fn infer(&self, inputs: Facts<'_>) -> Result<OutputFacts> {
        let output = inputs.tensor(0)?.with_dims(|dims| {
            let Some(spans) = self.resolve_spans(inputs)? else {
                dims.fill(Dim::Unknown);
                return Ok(());
            };
            for (axis, span) in spans {
                dims[axis] = span.map(|span| span.len).into();
            }
            Ok(())
        })?;
        single_output(output)
    }
}

/// Selects the slices of input 0 at the indices in input 1.
#[derive(Debug, PartialEq)]
pub struct Gather {
    /// The indexed axis.
    pub axis: i64,
}

impl Operator for Gather {
    fn kind(&self) -> OperatorKind {
        OperatorKind::Selection
    }

    fn is_batch_separable(&self, _: Facts<'_>, batch_axes: BatchAxes<'_>) -> bool {
        has_single_batched_input(batch_axes)
    }

    fn infer(&self, inputs: Facts<'_>) -> Result<OutputFacts> {
        let data = inputs.tensor(0)?;
        let Some(indices_dims) = &inputs.tensor(1)?.dims else { return single_output(data.with_unknown_rank()) };
        let output = data.with_dims(|dims| {
            let axis = resolve_index("axis", self.axis, dims.len())?;
            dims.remove(axis);
            dims.insert_many(axis, indices_dims.iter().cloned());
            Ok(())
        })?;
        single_output(output)
    }
}

/// Permutes axes.
#[derive(Debug, PartialEq)]
pub struct Transpose {
    /// An empty permutation reverses the axes.
    permutation: Vec<i64>,
}

impl Transpose {
    /// Creates a transposition whose output axis `i` is input axis `permutation[i]`.
    pub fn new(permutation: impl IntoIterator<Item = usize>) -> Self {
        Self { permutation: permutation.into_iter().map(|axis| axis as i64).collect() }
    }

    pub(super) fn parse(node: &mut NodeAttributes<'_>) -> ParseResult {
        wrap_operator(Self { permutation: node.get_ints("perm").to_vec() })
    }

    /// Returns the input axis of each output axis, for an input of the given `rank`.
    pub fn resolve_permutation(&self, rank: usize) -> Result<Shape> {
        if self.permutation.is_empty() {
            return Ok((0..rank).rev().collect());
        }
        expect_eq("length of perm", rank, self.permutation.len())?;
        build_axis_mask(&self.permutation, rank)?;
        self.permutation.iter().map(|&axis| expect_index("perm", axis, rank)).collect()
    }
}

impl Operator for Transpose {
    fn kind(&self) -> OperatorKind {
        OperatorKind::Permutation
    }

    fn is_batch_separable(&self, _: Facts<'_>, _: BatchAxes<'_>) -> bool {
        true
    }

    fn infer(&self, inputs: Facts<'_>) -> Result<OutputFacts> {
        let output = inputs.tensor(0)?.with_dims(|dims| {
            *dims = self.resolve_permutation(dims.len())?.into_iter().map(|axis| dims[axis].clone()).collect();
            Ok(())
        })?;
        single_output(output)
    }
}

/// Broadcasts input 0 against the shape in input 1.
#[derive(Debug, PartialEq)]
pub struct Expand;

impl Operator for Expand {
    fn kind(&self) -> OperatorKind {
        OperatorKind::Repetition
    }

    fn is_batch_separable(&self, _: Facts<'_>, _: BatchAxes<'_>) -> bool {
        true
    }

    fn data_input_count(&self) -> usize {
        1
    }

    fn infer(&self, inputs: Facts<'_>) -> Result<OutputFacts> {
        let input = inputs.tensor(0)?;
        let output_dims = match (&input.dims, inputs.read_shape(1)?) {
            (Some(input_dims), Some(target_dims)) => Some(broadcast_dims(input_dims, &target_dims)?),
            _ => None,
        };
        single_output(TensorFact::new(input.element_type, output_dims))
    }
}

/// Repeats input 0 along each axis, by the counts in input 1.
#[derive(Debug, PartialEq)]
pub struct Tile;

impl Operator for Tile {
    fn kind(&self) -> OperatorKind {
        OperatorKind::Repetition
    }

    fn is_batch_separable(&self, inputs: Facts<'_>, batch_axes: BatchAxes<'_>) -> bool {
        let Ok(IntsInput::Known(repeats)) = inputs.read_ints(1) else { return false };
        batch_axes[0].is_some_and(|axis| repeats.get(axis) == Some(&1))
    }

    fn data_input_count(&self) -> usize {
        1
    }

    fn infer(&self, inputs: Facts<'_>) -> Result<OutputFacts> {
        let output = inputs.tensor(0)?.with_dims(|dims| {
            let IntsInput::Known(repeats) = inputs.read_ints(1)? else {
                dims.fill(Dim::Unknown);
                return Ok(());
            };
            expect_eq("number of repeats", dims.len(), repeats.len())?;
            for (dim, &repeat_count) in dims.iter_mut().zip(&*repeats) {
                *dim = Dim::product(&[dim.clone(), expect_axis_size(repeat_count)?.into()]);
            }
            Ok(())
        })?;
        single_output(output)
    }
}

#[cfg(test)]
mod tests {
    use crate::ops::test_support::{assert_inferred_outputs, assert_rejected};

    #[test]
    fn indexing_with_valid_inputs_infers_outputs() {
        assert_inferred_outputs(&[
            ("Concat(axis=1) float[N, 2]; float[N, 3]", "float[N, 5]"),
            ("Concat(axis=0) float[N, 2]; float[4, ?]", "float[?, 2]"),
            ("Split(outputs=2) float[5, N]", "float[3, N]; float[2, N]"),
            ("Split(outputs=2, axis=1) float[N, 5]; [1 4]", "float[N, 1]; float[N, 4]"),
            ("Slice float[N, 10]; [8]; [-100]; [1]; [-3]", "float[N, 3]"),
            ("Slice float[4, 10]; int64[1]; [2]", "float[?, ?]"),
            ("Gather(axis=1) float[N, 5, 2]; int64[3, 4]", "float[N, 3, 4, 2]"),
            ("Transpose float[N, 3, 4]", "float[4, 3, N]"),
            ("Expand float[3, 1]; [2 1 4]", "float[2, 3, 4]"),
            ("Tile float[2, 3]; [2 1]", "float[4, 3]"),
        ]);
    }

    #[test]
    fn indexing_with_invalid_inputs_is_rejected() {
        assert_rejected(&[
            ("Concat(axis=1) float[2, 2]; float[3, 2]", "size of axis 0"),
            ("Split(outputs=2, opset=13) float[5]", "sum of the parts' sizes"),
            ("Slice float[4]; [0]; [4]; [0]; [0]", "a step cannot be 0"),
            ("Transpose(perm=[0]) float[2, 3]", "length of perm"),
            ("Tile float[2, 3]; [2]", "number of repeats"),
        ]);
    }
}
