//! Slicing, gathering and concatenation of tensors of any element type.

use std::ops::Range;

use super::allocation::check_allocation;
use super::tensor::{Shape, Tensor};
use crate::element::{Element, ElementType};
use crate::error::{Error, Result, expect_eq};
use crate::with_stored_type;

/// If the average input row is shorter than this, concatenation copies column by column.
const MIN_ROW_COPY_WIDTH: usize = 5;
/// The number of rows per pass over the columns, whose cache lines then stay in the L1 cache.
const COLUMN_COPY_ROWS: usize = 128;

impl Tensor {
    /// Returns `(outer_size, axis_size, inner_size)`: the product of the dimensions before `axis`,
    /// the size of `axis`, and the product of the dimensions after it.
    pub fn split_shape_at_axis(&self, axis: usize) -> Result<(usize, usize, usize)> {
        match self.shape().split_at_checked(axis) {
            Some((outer_dims, [axis_size, inner_dims @ ..])) => {
                Ok((outer_dims.iter().product(), *axis_size, inner_dims.iter().product()))
            }
            _ => Err(Error::mismatch("axis", format_args!("below the rank {}", self.rank()), axis)),
        }
    }

    /// Gathers the slices at `indices` along `axis`, like `numpy.take`.
    pub fn take(&self, axis: usize, indices: &[usize]) -> Result<Self> {
        let (_, axis_size, inner_size) = self.split_shape_at_axis(axis)?;
        if let Some(index) = indices.iter().find(|&&index| index >= axis_size) {
            return Err(Error::mismatch("index", format_args!("below {axis_size}"), index));
        }

        let mut shape = Shape::from_slice(self.shape());
        shape[axis] = indices.len();
        let output_len = check_allocation(self.element_type(), &shape)?;
        with_stored_type!(self.element_type(), T => {
            Self::new(&shape, gather_slices::<T>(self.values()?, axis_size, inner_size, indices, output_len))
        })
    }

    /// Returns the slices in `range` along the first axis, without a copy.
    pub fn slice_rows(&self, range: Range<usize>) -> Result<Self> {
        let (_, _, row_len) = self.split_shape_at_axis(0)?;
        let mut shape = Shape::from_slice(self.shape());
        shape[0] = range.len();
        let slice = TensorSlice { tensor: self.clone(), element_range: range.start * row_len..range.end * row_len };
        with_stored_type!(self.element_type(), T => Self::from_external::<T>(&shape, slice))
    }

    /// Returns the slice at `index` along `axis`, with that axis removed.
    pub fn index_axis(&self, axis: usize, index: usize) -> Result<Self> {
        let slice = self.take(axis, &[index])?;
        let mut shape = Shape::from_slice(self.shape());
        shape.remove(axis);
        slice.reshape(&shape)
    }

    /// Concatenates `tensors`, whose shapes may differ only along `axis`.
    pub fn concat(tensors: &[&Self], axis: usize) -> Result<Self> {
        let first = tensors.first().ok_or_else(|| Error::invalid("cannot concatenate an empty list of tensors"))?;
        let (outer_size, ..) = first.split_shape_at_axis(axis)?;

        let mut shape = Shape::from_slice(first.shape());
        shape[axis] = 0;
        for tensor in tensors {
            expect_eq("element type", first.element_type(), tensor.element_type())?;
            expect_eq("rank", shape.len(), tensor.rank())?;
            for (other_axis, (expected, actual)) in first.shape().iter().zip(tensor.shape()).enumerate() {
                if other_axis != axis {
                    expect_eq(format_args!("size of axis {other_axis}"), expected, actual)?;
                }
            }
            shape[axis] += tensor.shape()[axis];
        }
        with_stored_type!(first.element_type(), T => concat_rows::<T>(tensors, outer_size, &shape))
    }

    /// Stacks `tensors` of equal shape along a new `axis`.
    pub fn stack(tensors: &[Self], axis: usize) -> Result<Self> {
        let insert_axis = |tensor: &Self| {
            let mut shape = Shape::from_slice(tensor.shape());
            shape.insert(axis.min(tensor.rank()), 1);
            tensor.reshape(&shape)
        };
        let unsqueezed_tensors = tensors.iter().map(insert_axis).collect::<Result<Vec<_>>>()?;
        Self::concat(&unsqueezed_tensors.iter().collect::<Vec<_>>(), axis)
    }
}

/// A contiguous range of the elements of `tensor`.
struct TensorSlice {
    tensor: Tensor,
    element_range: Range<usize>,
}

impl<T: Element> AsRef<[T]> for TensorSlice {
    fn as_ref(&self) -> &[T] {
        let values = T::downcast_slice(self.tensor.data());
        values.and_then(|values| values.get(self.element_range.clone())).unwrap_or_default()
    }
}

fn gather_slices<T: Element>(
    values: &[T],
    axis_size: usize,
    inner_size: usize,
    indices: &[usize],
    output_len: usize,
) -> Vec<T> {
    let mut output = Vec::with_capacity(output_len);
    if output_len == 0 {
        return output;
    }
    for block in values.chunks_exact(axis_size * inner_size) {
        if inner_size == 1 {
            output.extend(indices.iter().map(|&index| block[index].clone()));
        } else {
            for index in indices {
                output.extend_from_slice(&block[index * inner_size..][..inner_size]);
            }
        }
    }
    output
}

/// Treats each of `tensors` as a matrix with `row_count` rows, and concatenates corresponding rows.
fn concat_rows<T: Element>(tensors: &[&Tensor], row_count: usize, output_shape: &[usize]) -> Result<Tensor> {
    let output_len = check_allocation(T::TYPE, output_shape)?;
    let mut output = Vec::with_capacity(output_len);
    if output_len == 0 {
        return Tensor::new(output_shape, output);
    }

    let matrices = tensors.iter().map(|tensor| Ok((tensor.values::<T>()?, tensor.len() / row_count)));
    let matrices = matrices.collect::<Result<Vec<_>>>()?;
    let output_width = output_len / row_count;
    if T::TYPE != ElementType::String && output_width < MIN_ROW_COPY_WIDTH * tensors.len() {
        for first_row in (0..row_count).step_by(COLUMN_COPY_ROWS) {
            let rows = first_row..row_count.min(first_row + COLUMN_COPY_ROWS);
            output.resize(rows.end * output_width, T::default());
            let columns =
                matrices.iter().flat_map(|&(values, width)| (0..width).map(move |column| (&values[column..], width)));
            for (column, (values, stride)) in columns.enumerate() {
                for row in rows.clone() {
                    output[row * output_width + column] = values[row * stride].clone();
                }
            }
        }
    } else {
        for row in 0..row_count {
            for &(values, width) in &matrices {
                output.extend_from_slice(&values[row * width..][..width]);
            }
        }
    }
    Tensor::new(output_shape, output)
}
