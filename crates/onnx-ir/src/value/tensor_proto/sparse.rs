//! Decodes sparse tensors.

use super::{add_tensor_context, decode_shape, decode_tensor};
use crate::element::{Element, ElementType};
use crate::error::{Code, Error, Result, expect_eq, expect_index};
use crate::proto::SparseTensorProto;
use crate::value::allocation::{check_allocation, count_elements};
use crate::value::tensor::{Shape, Tensor};
use crate::with_stored_type;

/// The validated content of a `SparseTensorProto`.
struct SparseTensor {
    values: Tensor,
    /// The row-major index of each of `values` in the dense tensor.
    flat_indices: Vec<usize>,
    dense_shape: Shape,
}

impl Tensor {
    /// Validates the sparse tensor `proto`, and converts it to a dense tensor.
    pub fn from_sparse(proto: &SparseTensorProto) -> Result<Self> {
        let sparse = SparseTensor::from_proto(proto)?;
        let element_type = sparse.values.element_type();
        check_allocation(element_type, &sparse.dense_shape)?;
        with_stored_type!(element_type, T => sparse.to_dense::<T>())
    }
}

impl SparseTensorProto {
    /// Validates the values, indices and shape without allocating the dense tensor.
    pub(crate) fn validate(&self) -> Result<()> {
        SparseTensor::from_proto(self).map(drop)
    }
}

impl SparseTensor {
    fn from_proto(proto: &SparseTensorProto) -> Result<Self> {
        Self::decode(proto).map_err(|error| add_tensor_context(error, Code::SparseTensor, proto.name()))
    }

    fn decode(proto: &SparseTensorProto) -> Result<Self> {
        let values = proto.values.as_ref().ok_or_else(|| Error::invalid("the sparse tensor has no values"))?;
        let values = decode_tensor(values)?;
        expect_eq("rank of the sparse values", 1, values.rank())?;

        let dense_shape = decode_shape(&proto.dims)?;
        if dense_shape.is_empty() || dense_shape.contains(&0) {
            return Err(Error::mismatch("dense shape", "1 or more axes, none empty", format_args!("{dense_shape:?}")));
        }

        let indices = match &proto.indices {
            Some(indices) => decode_tensor(indices)?,
            None => Tensor::vector(Vec::<i64>::new()),
        };
        let flat_indices = flatten_indices(&indices, values.len(), &dense_shape)?;
        Ok(Self { values, flat_indices, dense_shape })
    }

    fn to_dense<T: Element>(&self) -> Result<Tensor> {
        let mut dense_values = vec![T::default(); count_elements(&self.dense_shape)?];
        for (&index, value) in self.flat_indices.iter().zip(self.values.values::<T>()?) {
            dense_values[index] = value.clone();
        }
        Tensor::new(&self.dense_shape, dense_values)
    }
}

/// Converts `indices`, which are either flat or coordinates, to flat indices. Fails unless they strictly ascend.
fn flatten_indices(indices: &Tensor, value_count: usize, dense_shape: &[usize]) -> Result<Vec<usize>> {
    expect_eq("type of the sparse indices", ElementType::I64, indices.element_type())?;
    let axis_sizes = match indices.shape() {
        [len] if *len == value_count => &[dense_shape.iter().product()],
        actual if actual == [value_count, dense_shape.len()] => dense_shape,
        actual => {
            let expected = format_args!("[{value_count}] or [{value_count}, {}]", dense_shape.len());
            return Err(Error::mismatch("shape of the sparse indices", expected, format_args!("{actual:?}")));
        }
    };

    let mut flat_indices = Vec::with_capacity(value_count);
    for coordinates in indices.values::<i64>()?.chunks_exact(axis_sizes.len()) {
        let mut flat_index = 0;
        for (&coordinate, &size) in coordinates.iter().zip(axis_sizes) {
            flat_index = flat_index * size + expect_index("sparse index", coordinate, size)?;
        }
        flat_indices.push(flat_index);
    }

    if let Some(previous) = flat_indices.windows(2).position(|pair| pair[0] >= pair[1]) {
        let next = previous + 1;
        return Err(Error::invalid(format_args!("sparse index {next} is not greater than sparse index {previous}")));
    }
    Ok(flat_indices)
}
