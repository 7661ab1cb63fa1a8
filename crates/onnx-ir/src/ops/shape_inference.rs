//! Helpers for shape inference.

use std::borrow::Cow;
use std::fmt::Display;

use smallvec::{SmallVec, smallvec};

use crate::element::ElementType;
use crate::error::{Error, Result, expect_axis_size, expect_eq};
use crate::fact::{Dim, Dims, Fact, TensorFact};
use crate::value::Shape;

/// The maximum rank of a shape that is read from an input.
const MAX_RANK: usize = 64;

/// A dimension that unifies with any other.
pub(crate) const ANY_DIM: &Dim = &Dim::Unknown;

/// The facts of a node's inputs. `None` is an omitted optional input.
#[derive(Clone, Copy, Debug)]
pub struct Facts<'a>(pub &'a [Option<Fact>]);

/// An input that holds integer parameters of an operator, such as axes or a shape.
pub(crate) enum IntsInput<'a> {
    Omitted,
    /// The values are unknown until run time.
    Dynamic,
    Known(Cow<'a, [i64]>),
}

impl<'a> Facts<'a> {
    /// Returns input `index`, or `None` if it is omitted.
    pub fn get_optional(self, index: usize) -> Option<&'a Fact> {
        self.0.get(index)?.as_ref()
    }

    /// Returns the required input `index`.
    pub fn get(self, index: usize) -> Result<&'a Fact> {
        self.get_optional(index).ok_or_else(|| Error::invalid(format_args!("input {index} is required")))
    }

    /// Returns input `index`, which must be a tensor.
    pub fn tensor(self, index: usize) -> Result<&'a TensorFact> {
        self.get(index)?.tensor()
    }

    /// Returns all inputs that are present, each of which must be a tensor.
    pub fn tensors(self) -> impl Iterator<Item = Result<&'a TensorFact>> {
        self.0.iter().flatten().map(Fact::tensor)
    }

    pub(crate) fn is_present(self, index: usize) -> bool {
        self.get_optional(index).is_some()
    }

    pub(crate) fn element_type(self, index: usize) -> Result<ElementType> {
        Ok(self.tensor(index)?.element_type)
    }

    /// Returns the fact of tensor input `index` without its constant value.
    pub(crate) fn copy_type_and_shape(self, index: usize) -> Result<TensorFact> {
        self.tensor(index).map(|input| input.with_element_type(input.element_type))
    }

    /// Returns the dimensions of input `index`, or `None` if it is omitted or its rank is unknown.
    pub(crate) fn get_dims(self, index: usize) -> Result<Option<&'a [Dim]>> {
        let input = self.get_optional(index).map(Fact::tensor).transpose()?;
        Ok(input.and_then(|input| input.dims.as_deref()))
    }

    /// Like [`get_dims`](Self::get_dims), but fails if the rank is below `min_rank`.
    pub(crate) fn require_min_rank(self, index: usize, min_rank: usize) -> Result<Option<&'a [Dim]>> {
        match self.get_dims(index)? {
            Some(dims) if dims.len() < min_rank => Err(Error::mismatch(
                format_args!("rank of input {index}"),
                format_args!("{min_rank} or more"),
                dims.len(),
            )),
            dims => Ok(dims),
        }
    }

    /// Unifies the shape of input `index` with `expected`. Returns `expected` if the input is omitted.
    pub(crate) fn unify_shape(self, index: usize, expected: &[Dim]) -> Result<Dims> {
        let Some(actual) = self.get_dims(index)? else { return Ok(expected.into()) };
        expect_eq(format_args!("rank of input {index}"), expected.len(), actual.len())?;

        let unify_axis =
            |axis: usize| expected[axis].unify(&actual[axis], format_args!("size of axis {axis} of input {index}"));
        (0..expected.len()).map(unify_axis).collect()
    }

    /// Like [`unify_shape`](Self::unify_shape), for a rank that is known at compile time.
    pub(crate) fn unify_dims<const N: usize>(self, index: usize, expected: [&Dim; N]) -> Result<[Dim; N]> {
        let dims = self.unify_shape(index, &expected.map(Dim::clone))?;
        Ok(std::array::from_fn(|axis| dims[axis].clone()))
    }

    /// Checks that input `index`, if present, has exactly one element.
    pub(crate) fn check_single_element(self, index: usize) -> Result<()> {
        let element_count = self.get_dims(index)?.map_or(Dim::Unknown, Dim::product);
        Dim::Known(1).unify(&element_count, format_args!("number of elements in input {index}"))?;
        Ok(())
    }

    /// Checks that input `index`, if present, is unidirectionally broadcastable to `target_dims`.
    pub(crate) fn check_broadcastable_to(self, index: usize, target_dims: &[Dim]) -> Result<()> {
        let Some(input_dims) = self.get_dims(index)? else { return Ok(()) };
        if input_dims.len() > target_dims.len() {
            let expected = format_args!("at most {}", target_dims.len());
            return Err(Error::mismatch(format_args!("rank of input {index}"), expected, input_dims.len()));
        }
        for (target_dim, broadcast_dim) in target_dims.iter().zip(broadcast_dims(target_dims, input_dims)?) {
            target_dim.unify(&broadcast_dim, format_args!("size of an axis of input {index}"))?;
        }
        Ok(())
    }

    /// Returns the single integer in input `index`, or `None` if the input is omitted or dynamic.
    pub(crate) fn read_scalar_int(self, index: usize) -> Result<Option<i64>> {
        self.check_single_element(index)?;
        match self.read_ints(index)? {
            IntsInput::Known(values) => Ok(values.first().copied()),
            IntsInput::Omitted | IntsInput::Dynamic => Ok(None),
        }
    }

    /// Returns the axis size in input `index`, or `default` if the input is omitted.
    pub(crate) fn read_size(self, index: usize, default: &Dim) -> Result<Dim> {
        if !self.is_present(index) {
            return Ok(default.clone());
        }
        self.read_scalar_int(index)?.map(expect_axis_size).transpose().map(Dim::from)
    }

    /// Returns the integers in input `index`, which must be a scalar or a vector.
    pub(crate) fn read_ints(self, index: usize) -> Result<IntsInput<'a>> {
        let Some(fact) = self.get_optional(index) else { return Ok(IntsInput::Omitted) };
        let input = fact.tensor()?;
        if let Some(rank @ 2..) = input.rank() {
            return Err(Error::mismatch(format_args!("rank of input {index}"), 1, rank));
        }
        Ok(input.constant_ints().map_or(IntsInput::Dynamic, IntsInput::Known))
    }

    /// Returns the shape that the elements of input `index` specify, or `None` if even its rank is unknown.
    pub(crate) fn read_shape(self, index: usize) -> Result<Option<Dims>> {
        if let IntsInput::Known(sizes) = self.read_ints(index)? {
            check_rank(sizes.len())?;
            return sizes.iter().map(|&size| expect_axis_size(size).map(Dim::Known)).collect::<Result<_>>().map(Some);
        }
        let Some(&[Dim::Known(rank)]) = self.get_dims(index)? else { return Ok(None) };
        check_rank(rank)?;
        Ok(Some(smallvec![Dim::Unknown; rank]))
    }
}

pub(crate) fn check_rank(rank: usize) -> Result<()> {
    if rank > MAX_RANK {
        return Err(Error::unsupported(format_args!("rank {rank} exceeds the limit of {MAX_RANK}")));
    }
    Ok(())
}

/// Resolves an axis or index to the range `0..len`. A negative `index` counts from the end.
pub fn resolve_index(subject: impl Display, index: i64, len: usize) -> Result<usize> {
    let absolute_index = if index < 0 { index.saturating_add_unsigned(len as u64) } else { index };
    match usize::try_from(absolute_index) {
        Ok(resolved_index) if resolved_index < len => Ok(resolved_index),
        _ => Err(Error::mismatch(subject, format_args!("at least -{len} and below {len}"), index)),
    }
}

/// Returns a mask of length `rank` that is true for each of `axes`. Duplicate axes are rejected.
pub(crate) fn build_axis_mask(axes: &[i64], rank: usize) -> Result<SmallVec<[bool; 8]>> {
    let mut mask: SmallVec<[bool; 8]> = smallvec![false; rank];
    for &axis in axes {
        let resolved_axis = resolve_index("axis", axis, rank)?;
        if mask[resolved_axis] {
            return Err(Error::invalid(format_args!("axis {axis} is listed twice in {axes:?}")));
        }
        mask[resolved_axis] = true;
    }
    Ok(mask)
}

/// Resolves distinct `axes` against `rank`. An empty list selects all axes.
pub(crate) fn resolve_axes_or_all(axes: &[i64], rank: usize) -> Result<Shape> {
    if axes.is_empty() {
        return Ok((0..rank).collect());
    }
    build_axis_mask(axes, rank)?;
    axes.iter().map(|&axis| resolve_index("axis", axis, rank)).collect()
}

/// Broadcasts two shapes by NumPy's rules.
pub(crate) fn broadcast_dims(left: &[Dim], right: &[Dim]) -> Result<Dims> {
    let (longer, shorter) = if left.len() >= right.len() { (left, right) } else { (right, left) };
    let mut dims = Dims::from(longer);
    for (dim, other_dim) in dims.iter_mut().rev().zip(shorter.iter().rev()) {
        *dim = match (&*dim, other_dim) {
            (Dim::Known(1), _) => other_dim.clone(),
            (_, Dim::Known(1)) => continue,
            (Dim::Known(size), Dim::Known(other_size)) if size != other_size => {
                let message = format!("shapes {} and {} do not broadcast", format_dims(left), format_dims(right));
                return Err(Error::invalid(message));
            }
            (Dim::Known(_), _) => continue,
            (_, Dim::Known(_)) => other_dim.clone(),
            _ if dim == other_dim => continue,
            _ => Dim::Unknown,
        };
    }
    Ok(dims)
}

fn format_dims(dims: &[Dim]) -> String {
    let sizes: Vec<_> = dims.iter().map(Dim::to_string).collect();
    format!("[{}]", sizes.join(", "))
}

/// Broadcasts the shapes of all `inputs`. Returns `None` if any rank is unknown.
pub(crate) fn broadcast_inputs(inputs: Facts<'_>) -> Result<Option<Dims>> {
    let mut dims = Dims::new();
    for input in inputs.tensors() {
        let Some(input_dims) = &input?.dims else { return Ok(None) };
        dims = broadcast_dims(&dims, input_dims)?;
    }
    Ok(Some(dims))
}

impl TensorFact {
    /// Returns a fact with the same element type, whose dimensions are modified by `update` if the rank is known.
    pub(crate) fn with_dims(&self, update: impl FnOnce(&mut Dims) -> Result<()>) -> Result<Self> {
        let mut dims = self.dims.clone();
        if let Some(dims) = &mut dims {
            update(dims)?;
        }
        Ok(Self::new(self.element_type, dims))
    }

    /// Like [`with_dims`](Self::with_dims), but only the dimension of `axis` is replaced.
    pub(crate) fn with_axis(&self, axis: i64, map_dim: impl FnOnce(&Dim) -> Result<Dim>) -> Result<Self> {
        self.with_dims(|dims| {
            let axis = resolve_index("axis", axis, dims.len())?;
            dims[axis] = map_dim(&dims[axis])?;
            Ok(())
        })
    }

    /// Returns a fact with the same element type and shape, after checking that `axis` is in range.
    pub(crate) fn check_axis(&self, axis: i64) -> Result<Self> {
        self.with_axis(axis, |dim| Ok(dim.clone()))
    }

    /// Returns a fact with the same element type and `dim` as an additional last axis.
    pub(crate) fn append_axis(&self, dim: Dim) -> Self {
        let mut dims = self.dims.clone();
        if let Some(dims) = &mut dims {
            dims.push(dim);
        }
        Self::new(self.element_type, dims)
    }

    /// Returns a fact with the same element type and unknown rank.
    pub(crate) fn with_unknown_rank(&self) -> Self {
        Self::new(self.element_type, None)
    }
}
