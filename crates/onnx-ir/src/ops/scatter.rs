//! Operators that read or write elements at indices from another input.

use super::batch_axis::{is_leading_batch_with, is_non_batch_axis};
use super::elementwise::Arithmetic;
use super::prelude::*;

/// How the indices (input 1) address the data (input 0).
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Addressing {
    /// Each index addresses one element: it replaces its own coordinate along this axis.
    Elements(i64),
    /// Each vector along the last axis of the indices addresses a slice. The field is `batch_dims`, the number of
    /// leading axes that data and indices share.
    Slices(usize),
}

impl Addressing {
    pub(super) fn parse_elements(node: &NodeAttributes<'_>) -> Self {
        Self::Elements(node.get_int("axis", 0))
    }

    pub(super) fn parse_slices(node: &NodeAttributes<'_>) -> Result<Self> {
        node.get_count("batch_dims", 0, 0).map(Self::Slices)
    }

    /// Returns whether each row of the indices addresses only the same row of the data, or constant data.
    fn addresses_same_row(self, inputs: Facts<'_>, batch_axes: BatchAxes<'_>) -> bool {
        match self {
            Self::Elements(axis) => {
                let get_batch_size = |index: usize| Some(inputs.tensor(index).ok()?.shape()?[batch_axes[index]?]);
                batch_axes[0] == batch_axes[1]
                    && get_batch_size(0) == get_batch_size(1)
                    && is_non_batch_axis(inputs, batch_axes, axis)
            }
            Self::Slices(0) => batch_axes == [None, Some(0)],
            Self::Slices(_) => batch_axes == [Some(0), Some(0)],
        }
    }

    /// Infers the shape of the addressed elements, which is that of a gather's output or a scatter's updates.
    fn infer_addressed_dims(self, inputs: Facts<'_>) -> Result<Option<Dims>> {
        let (Some(data_dims), Some(indices_dims)) = (&inputs.tensor(0)?.dims, &inputs.tensor(1)?.dims) else {
            return Ok(None);
        };
        match self {
            Self::Elements(axis) => {
                check_element_indices(data_dims, indices_dims, axis)?;
                Ok(Some(indices_dims.clone()))
            }
            Self::Slices(batch_rank) => infer_slice_dims(data_dims, indices_dims, batch_rank),
        }
    }
}

fn check_element_indices(data_dims: &[Dim], indices_dims: &[Dim], indexed_axis: i64) -> Result<()> {
    expect_eq("rank of the indices", data_dims.len(), indices_dims.len())?;
    let indexed_axis = resolve_index("axis", indexed_axis, data_dims.len())?;
    for (axis, dims) in data_dims.iter().zip(indices_dims).enumerate() {
        if let (Dim::Known(data_size), Dim::Known(indices_size)) = dims
            && axis != indexed_axis
            && indices_size > data_size
        {
            let subject = format_args!("size of axis {axis} of the indices");
            return Err(Error::mismatch(subject, format_args!("at most {data_size}"), indices_size));
        }
    }
    Ok(())
}

fn infer_slice_dims(data_dims: &[Dim], indices_dims: &[Dim], batch_rank: usize) -> Result<Option<Dims>> {
    let rank = indices_dims.len();
    if rank <= batch_rank {
        return Err(Error::mismatch("rank of the indices", format_args!("above {batch_rank}"), rank));
    }
    let outer_dims = &indices_dims[..rank - 1];
    let Some(index_length) = indices_dims[rank - 1].size() else { return Ok(None) };

    let Some(slice_dims) = data_dims.get(batch_rank.saturating_add(index_length)..) else {
        let max_length = data_dims.len().saturating_sub(batch_rank);
        return Err(Error::mismatch("length of an index", format_args!("at most {max_length}"), index_length));
    };
    for (data_dim, indices_dim) in data_dims.iter().zip(outer_dims).take(batch_rank) {
        data_dim.unify(indices_dim, "size of a batch axis of the indices")?;
    }
    Ok(Some(outer_dims.iter().chain(slice_dims).cloned().collect()))
}

/// GatherElements and GatherND.
#[derive(Debug, PartialEq)]
pub struct GatherIndexed(pub Addressing);

impl Operator for GatherIndexed {
    fn kind(&self) -> OperatorKind {
        OperatorKind::Selection
    }

    fn is_batch_separable(&self, inputs: Facts<'_>, batch_axes: BatchAxes<'_>) -> bool {
        self.0.addresses_same_row(inputs, batch_axes)
    }

    fn infer(&self, inputs: Facts<'_>) -> Result<OutputFacts> {
        single_output(TensorFact::new(inputs.element_type(0)?, self.0.infer_addressed_dims(inputs)?))
    }
}

/// Scatter, ScatterElements and ScatterND. Inputs: data, indices and updates.
#[derive(Debug, PartialEq)]
pub struct Scatter {
    /// How the indices address the data.
    pub addressing: Addressing,
    /// How an update is combined with the existing element. If `None`, the update replaces it.
    pub reduction: Option<Arithmetic>,
    /// Whether each sum is divided by its number of terms, including the original element.
    pub mean: bool,
}

impl Scatter {
    pub(super) fn parse(node: &NodeAttributes<'_>, addressing: Addressing) -> ParseResult {
        let reductions = [
            ("none", None),
            ("add", Some(Arithmetic::Add)),
            ("mul", Some(Arithmetic::Mul)),
            ("max", Some(Arithmetic::Max)),
            ("min", Some(Arithmetic::Min)),
            ("mean", Some(Arithmetic::Add)),
        ];
        wrap_operator(Self {
            addressing,
            reduction: node.get_choice("reduction", &reductions)?,
            mean: node.get_string("reduction", "")? == "mean",
        })
    }
}

impl Operator for Scatter {
    fn kind(&self) -> OperatorKind {
        OperatorKind::Other
    }

    fn is_batch_separable(&self, inputs: Facts<'_>, batch_axes: BatchAxes<'_>) -> bool {
        matches!(self.addressing, Addressing::Elements(_)) && self.addressing.addresses_same_row(inputs, batch_axes)
    }

    fn infer(&self, inputs: Facts<'_>) -> Result<OutputFacts> {
        let addressed_dims = self.addressing.infer_addressed_dims(inputs)?;
        if let (Some(expected_dims), Some(updates_dims)) = (addressed_dims, &inputs.tensor(2)?.dims) {
            expect_eq("rank of the updates", expected_dims.len(), updates_dims.len())?;
            for (expected_dim, updates_dim) in expected_dims.iter().zip(updates_dims) {
                expected_dim.unify(updates_dim, "size of an axis of the updates")?;
            }
        }
        single_output(inputs.copy_type_and_shape(0)?)
    }
}

/// Selects the slices of input 0 for which the condition (input 1) is true.
#[derive(Debug, PartialEq)]
pub struct Compress {
    /// The axis of the slices. If `None`, the input is flattened.
    pub axis: Option<i64>,
}

impl Operator for Compress {
    fn kind(&self) -> OperatorKind {
        OperatorKind::Selection
    }

    fn is_batch_separable(&self, _: Facts<'_>, _: BatchAxes<'_>) -> bool {
        false
    }

    fn infer(&self, inputs: Facts<'_>) -> Result<OutputFacts> {
        expect_eq("rank of the condition", 1, inputs.tensor(1)?.rank().unwrap_or(1))?;
        let data = inputs.tensor(0)?;
        match self.axis {
            Some(axis) => single_output(data.with_axis(axis, |_| Ok(Dim::Unknown))?),
            None => single_output(TensorFact::from_dims(data.element_type, [Dim::Unknown])),
        }
    }
}

/// The coordinates of the nonzero elements, with one output row per input axis.
#[derive(Debug, PartialEq)]
pub struct NonZero;

impl Operator for NonZero {
    fn kind(&self) -> OperatorKind {
        OperatorKind::Other
    }

    fn is_batch_separable(&self, _: Facts<'_>, _: BatchAxes<'_>) -> bool {
        false
    }

    fn infer(&self, inputs: Facts<'_>) -> Result<OutputFacts> {
        single_output(TensorFact::from_dims(ElementType::I64, [inputs.tensor(0)?.rank().into(), Dim::Unknown]))
    }
}

/// Updates a key-value cache. Inputs: cache, update, and the write offset of each batch item.
#[derive(Debug, PartialEq)]
pub struct TensorScatter {
    /// The sequence axis.
    pub axis: i64,
    /// Whether indices wrap around at the end of the axis.
    pub circular: bool,
}

impl TensorScatter {
    pub(super) fn parse(node: &mut NodeAttributes<'_>) -> ParseResult {
        let circular = node.get_choice("mode", &[("linear", false), ("circular", true)])?;
        wrap_operator(Self { axis: node.get_int("axis", -2), circular })
    }
}

impl Operator for TensorScatter {
    fn kind(&self) -> OperatorKind {
        OperatorKind::Other
    }

    fn is_batch_separable(&self, _: Facts<'_>, batch_axes: BatchAxes<'_>) -> bool {
        is_leading_batch_with(batch_axes, &[1, 2])
    }

    fn infer(&self, inputs: Facts<'_>) -> Result<OutputFacts> {
        if let Some(cache_dims) = inputs.require_min_rank(0, 2)? {
            let axis = resolve_index("axis", self.axis, cache_dims.len())?;
            if axis == 0 {
                return Err(Error::mismatch("axis", "an axis other than the batch axis", self.axis));
            }
            let mut update_dims = Dims::from(cache_dims);
            update_dims[axis] = Dim::Unknown;
            inputs.unify_shape(1, &update_dims)?;
            inputs.unify_dims(2, [&cache_dims[0]])?;
        }
        single_output(inputs.copy_type_and_shape(0)?)
    }
}

#[cfg(test)]
mod tests {
    use crate::ops::test_support::{assert_inferred_outputs, assert_rejected};

    #[test]
    fn gather_scatter_with_valid_inputs_infers_outputs() {
        assert_inferred_outputs(&[
            ("GatherElements(axis=1) float[N, 5]; int64[N, 2]", "float[N, 2]"),
            ("GatherND float[4, 5, 6]; int64[N, 2]", "float[N, 6]"),
            ("GatherND(batch_dims=1) float[2, 5, 6]; int64[2, 1]", "float[2, 6]"),
            ("GatherND float[4, 5]; int64[2, ?]", "float"),
            ("ScatterND float[4, 5]; int64[N, 1]; float[N, 5]", "float[4, 5]"),
            ("Compress(axis=1) float[N, 5]; bool[5]", "float[N, ?]"),
            ("NonZero float[2, 3]", "int64[2, ?]"),
        ]);
    }

    #[test]
    fn gather_scatter_with_invalid_inputs_is_rejected() {
        assert_rejected(&[
            ("GatherElements(axis=1) float[2, 5]; int64[3, 2]", "at most 2"),
            ("GatherND float[4]; int64[1, 2]", "length of an index"),
            ("GatherND float[4]; int64[]", "rank of the indices"),
            ("ScatterElements float[4]; int64[2]; float[3]", "size of an axis of the updates"),
            ("TensorScatter(axis=0) float[2, 4, 3]; float[2, 1, 3]", "other than the batch axis"),
        ]);
    }
}
