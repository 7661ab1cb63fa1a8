//! Operators that read or change a shape without moving elements.

use std::ops::Range;

use smallvec::smallvec;

use super::prelude::*;
use super::shape_inference::{build_axis_mask, check_rank};

/// Shape and Size. Shape inference computes the output value.
#[derive(Debug, PartialEq)]
pub enum ShapeOf {
    /// The sizes of a range of axes. A negative bound counts from the end.
    Axes(Range<i64>),
    /// The number of elements.
    Size,
}

impl ShapeOf {
    pub(super) fn parse(node: &mut NodeAttributes<'_>) -> ParseResult {
        wrap_operator(Self::Axes(node.get_int("start", 0)..node.get_int("end", i64::MAX)))
    }
}

impl Operator for ShapeOf {
    fn kind(&self) -> OperatorKind {
        OperatorKind::ShapeQuery
    }

    fn is_batch_separable(&self, _: Facts<'_>, _: BatchAxes<'_>) -> bool {
        false
    }

    fn infer(&self, inputs: Facts<'_>) -> Result<OutputFacts> {
        let input_dims = inputs.tensor(0)?.dims.as_deref();
        let get_size = |dim: &Dim| dim.size().map(|size| size as i64);
        let (output_dims, value) = match self {
            Self::Size => {
                let element_count = input_dims.and_then(|dims| get_size(&Dim::product(dims)));
                (Dims::new(), element_count.map(Tensor::scalar))
            }
            Self::Axes(axes) => {
                let selected_dims = input_dims.map(|dims| slice_dims(dims, axes));
                let sizes = selected_dims.and_then(|dims| dims.iter().map(get_size).collect());
                (smallvec![selected_dims.map(<[_]>::len).into()], sizes.map(Tensor::vector))
            }
        };
        single_output(TensorFact { value, ..TensorFact::new(ElementType::I64, output_dims) })
    }
}

/// Returns the dimensions of `axes`, whose bounds are clamped to the rank.
fn slice_dims<'a>(dims: &'a [Dim], axes: &Range<i64>) -> &'a [Dim] {
    let rank = dims.len() as i64;
    let resolve_bound = |bound: i64| (if bound < 0 { bound + rank } else { bound }).clamp(0, rank) as usize;
    dims.get(resolve_bound(axes.start)..resolve_bound(axes.end)).unwrap_or_default()
}

/// Changes the shape of input 0. Shape inference computes the new shape.
#[derive(Debug, PartialEq)]
pub enum Reshape {
    /// Reshapes to the shape in input 1, in which a size of -1 is inferred from the element count.
    To {
        /// Whether a size of 0 means an empty axis. Otherwise it copies the input's size.
        allow_zero: bool,
    },
    /// Flattens to a matrix whose columns span this axis and all later ones.
    Flatten(i64),
    /// Removes the axes listed in input 1, or by default all axes of size 1.
    Squeeze,
    /// Inserts axes of size 1 at the output axes listed in input 1.
    Unsqueeze,
    /// Appends axes of size 1, so that input 0 broadcasts against the shape in input 1 starting at this axis.
    Align(i64),
}

impl Reshape {
    pub(super) fn parse(node: &mut NodeAttributes<'_>) -> ParseResult {
        node.lift_attribute("shape", 1)?;
        wrap_operator(Self::To { allow_zero: node.get_bool("allowzero", false) })
    }

    pub(super) fn parse_with_axes(self, node: &mut NodeAttributes<'_>) -> ParseResult {
        node.lift_attribute("axes", 1)?;
        wrap_operator(self)
    }
}

impl Operator for Reshape {
    fn kind(&self) -> OperatorKind {
        OperatorKind::Reshape
    }

    fn is_batch_separable(&self, inputs: Facts<'_>, _: BatchAxes<'_>) -> bool {
        // Without explicit axes, Squeeze would remove the batch axis of a batch of one row.
        let has_axes = || inputs.tensor(1).is_ok_and(|axes| axes.constant_ints().is_some_and(|axes| !axes.is_empty()));
        *self != Self::Squeeze || has_axes()
    }

    fn data_input_count(&self) -> usize {
        1
    }

    fn infer(&self, inputs: Facts<'_>) -> Result<OutputFacts> {
        let input = inputs.tensor(0)?;
        let output_dims = match (self, input.dims.as_deref(), inputs.read_ints(1)?) {
            (Self::To { .. } | Self::Unsqueeze, _, IntsInput::Omitted) => {
                return Err(Error::invalid("input 1 is required"));
            }
            (Self::To { allow_zero }, dims, IntsInput::Known(target)) => {
                Some(reshape_dims(dims, &target, *allow_zero)?)
            }
            // The output rank is the length of input 1, even if its values are unknown.
            (Self::To { .. }, _, IntsInput::Dynamic) => inputs.read_shape(1)?,
            (Self::Flatten(axis), Some(dims), _) => Some(flatten_dims(dims, *axis)?),
            (Self::Flatten(_), None, _) => Some(smallvec![Dim::Unknown; 2]),
            (Self::Squeeze, Some(dims), IntsInput::Known(axes)) if !axes.is_empty() => Some(squeeze_dims(dims, &axes)?),
            (Self::Squeeze, _, IntsInput::Omitted | IntsInput::Known(_)) => {
                input.shape().map(|shape| shape.into_iter().filter(|&size| size != 1).map(Dim::Known).collect())
            }
            (Self::Unsqueeze, Some(dims), IntsInput::Known(axes)) => unsqueeze_dims(dims, &axes)?,
            (Self::Align(axis), Some(dims), _) => {
                let [target_rank] = inputs.unify_dims(1, [ANY_DIM])?;
                target_rank.size().map(|rank| align_dims(dims, *axis, rank)).transpose()?
            }
            _ => None,
        };
        single_output(TensorFact::new(input.element_type, output_dims))
    }
}

fn flatten_dims(dims: &[Dim], axis: i64) -> Result<Dims> {
    let rank = dims.len();
    let split_axis = if axis == rank as i64 { rank } else { resolve_index("axis", axis, rank)? };
    Ok(smallvec![Dim::product(&dims[..split_axis]), Dim::product(&dims[split_axis..])])
}

fn squeeze_dims(dims: &[Dim], axes: &[i64]) -> Result<Dims> {
    let mut output_dims = Dims::new();
    for (dim, is_squeezed) in dims.iter().zip(build_axis_mask(axes, dims.len())?) {
        if is_squeezed {
            Dim::Known(1).unify(dim, "size of a squeezed axis")?;
        } else {
            output_dims.push(dim.clone());
        }
    }
    Ok(output_dims)
}

fn unsqueeze_dims(dims: &[Dim], axes: &[i64]) -> Result<Option<Dims>> {
    let output_rank = dims.len() + axes.len();
    check_rank(output_rank)?;

    let mut input_dims = dims.iter().cloned();
    let mask = build_axis_mask(axes, output_rank)?;
    Ok(mask.iter().map(|&is_inserted| if is_inserted { Some(Dim::Known(1)) } else { input_dims.next() }).collect())
}

fn align_dims(dims: &[Dim], axis: i64, target_rank: usize) -> Result<Dims> {
    if Dim::product(dims) == Dim::Known(1) {
        return Ok(Dims::new());
    }
    check_rank(target_rank)?;

    let aligned_rank = target_rank - resolve_index("axis", axis, target_rank)?;
    let mut output_dims = Dims::from(dims);
    output_dims.resize(aligned_rank.max(dims.len()), Dim::Known(1));
    Ok(output_dims)
}

fn reshape_dims(input_dims: Option<&[Dim]>, target: &[i64], allow_zero: bool) -> Result<Dims> {
    check_rank(target.len())?;
    let create_error = |reason: &str| Error::invalid(format_args!("cannot reshape to {target:?}: {reason}"));

    let mut inferred_axis = None;
    let mut dims = Dims::new();
    for (axis, &size) in target.iter().enumerate() {
        let dim = match (size, input_dims) {
            (-1, _) if inferred_axis.is_some() => return Err(create_error("only one size can be -1")),
            (-1, _) => {
                inferred_axis = Some(axis);
                Dim::Known(1)
            }
            (0, None) if !allow_zero => Dim::Unknown,
            (0, Some(input_dims)) if !allow_zero => match input_dims.get(axis) {
                Some(input_dim) => input_dim.clone(),
                None => return Err(create_error(&format!("the input has no axis {axis} for size 0 to copy"))),
            },
            _ => Dim::Known(expect_axis_size(size)?),
        };
        dims.push(dim);
    }

    let input_count = input_dims.and_then(|dims| Dim::product(dims).size());
    let target_count = Dim::product(&dims).size();
    match (inferred_axis, input_count.zip(target_count)) {
        (None, None) => {}
        (None, Some((input_count, target_count))) if input_count == target_count => {}
        (Some(axis), None) => dims[axis] = Dim::Unknown,
        (Some(axis), Some((input_count, target_count))) if target_count > 0 && input_count % target_count == 0 => {
            dims[axis] = Dim::Known(input_count / target_count);
        }
        (_, Some((input_count, _))) => return Err(create_error(&format!("the input has {input_count} elements"))),
    }
    Ok(dims)
}

#[cfg(test)]
mod tests {
    use crate::ops::test_support::{assert_inferred_outputs, assert_rejected};

    #[test]
    fn reshape_with_valid_inputs_infers_outputs() {
        assert_inferred_outputs(&[
            ("Shape(start=1) float[N, 3, 4]", "int64[2]"),
            ("Shape float", "int64[?]"),
            ("Reshape float[2, 6]; [3 -1]", "float[3, 4]"),
            ("Reshape float[N, 6]; [0 2 3]", "float[N, 2, 3]"),
            ("Reshape float[N, 6]; [-1 3]", "float[?, 3]"),
            ("Reshape float[2, 6]; int64[3]", "float[?, ?, ?]"),
            ("Flatten float[N, 3, 4]", "float[N, 12]"),
            ("Flatten(axis=2) float[2, 3]", "float[6, 1]"),
            ("Squeeze float[1, 3, 1]", "float[3]"),
            ("Squeeze float[N, 1]", "float"),
            ("Squeeze(axes=[1], opset=11) float[N, 1]", "float[N]"),
            ("Unsqueeze float[N, 3]; [0 -1]", "float[1, N, 3, 1]"),
        ]);
    }

    #[test]
    fn reshape_with_invalid_inputs_is_rejected() {
        assert_rejected(&[
            ("Reshape float[2, 3]; [4 -1]", "the input has 6 elements"),
            ("Reshape float[2, 3]; [-1 -1]", "only one size can be -1"),
            ("Reshape float[6]; [6 0]", "no axis 1"),
            ("Squeeze float[2, 3]; [0]", "size of a squeezed axis"),
            ("Unsqueeze float[2]; [0 0]", "listed twice"),
        ]);
    }
}
