//! Conversions between tensors and ndarray arrays. The documentation of [`Tensor`] lists those that copy.

use std::ops::Deref;

use ndarray::{ArcArray, Array, ArrayD, ArrayRef, ArrayView, ArrayViewD, Dimension, IxDyn};

use super::Value;
use super::allocation::check_allocation;
use super::tensor::Tensor;
use crate::element::{Element, ElementType, Text};
use crate::error::{Error, ErrorKind, Result, expect_eq};

const SHAPE_INVARIANT: &str = "the shape of a tensor matches its element count, and its rank has been checked";

/// Owns an array in standard layout, and exposes its elements as a slice.
struct StandardLayoutArray<A>(A);

impl<T, A: Deref<Target = ArrayRef<T, IxDyn>>> AsRef<[T]> for StandardLayoutArray<A> {
    fn as_ref(&self) -> &[T] {
        self.0.as_slice().expect("the array is in standard layout")
    }
}

impl Tensor {
    /// Creates a tensor from a view of static data, without a copy if the view is in standard layout.
    ///
    /// ```
    /// use veronnx_onnx_ir::{Tensor, ndarray::aview2};
    ///
    /// static WEIGHTS: [[f32; 2]; 2] = [[1.0, 2.0], [3.0, 4.0]];
    /// let tensor = Tensor::from_static_view(aview2(&WEIGHTS))?;
    /// assert_eq!(tensor.to_array_view::<f32>()?.as_ptr(), WEIGHTS[0].as_ptr());
    /// # Ok::<(), veronnx_onnx_ir::Error>(())
    /// ```
    pub fn from_static_view<T: Element, D: Dimension>(view: ArrayView<'static, T, D>) -> Result<Self> {
        match view.to_slice() {
            Some(values) => Self::from_external(view.shape(), values),
            None => Self::try_from(view),
        }
    }

    /// Copies an array of `String` or `&str` into a string tensor. An array of [`Text`] converts with `try_from`.
    ///
    /// ```
    /// use veronnx_onnx_ir::{Tensor, Text, ndarray::array};
    ///
    /// let tensor = Tensor::from_string_array(&array![["red", "green"]])?;
    /// assert_eq!(tensor.to_array_view::<Text>()?[[0, 1]], "green");
    /// # Ok::<(), veronnx_onnx_ir::Error>(())
    /// ```
    pub fn from_string_array<S: AsRef<str>, D: Dimension>(array: &ArrayRef<S, D>) -> Result<Self> {
        check_allocation(ElementType::String, array.shape())?;
        Self::new(array.shape(), array.iter().map(Text::new).collect())
    }

    /// Returns a view of the elements, without a copy. The elements of a string tensor are [`Text`].
    ///
    /// Fails with [`ErrorKind::Input`] and a [`Mismatch`](crate::Cause::Mismatch) unless the element type is `T`.
    pub fn to_array_view<T: Element>(&self) -> Result<ArrayViewD<'_, T>> {
        self.try_into()
    }

    /// Converts the tensor to an array. The elements are copied only if the buffer is shared or external.
    ///
    /// Fails with [`ErrorKind::Input`] and a [`Mismatch`](crate::Cause::Mismatch) unless the element type is `T`.
    pub fn into_array<T: Element>(self) -> Result<ArrayD<T>> {
        self.try_into()
    }

    /// Checks that the element type is `T` and that the rank matches `D`, and returns the shape as a `D`.
    fn check_array_type<T: Element, D: Dimension>(&self) -> Result<D> {
        // Comparing storage types would expose float8 codes as `u8`, and complex64 bits as `u64`.
        expect_eq("element type", T::TYPE, self.element_type())
            .and_then(|()| expect_eq("rank", D::NDIM.unwrap_or(self.rank()), self.rank()))
            .map_err(|error| error.with_kind(ErrorKind::Input))?;
        Ok(D::from_dimension(&IxDyn(self.shape())).expect(SHAPE_INVARIANT))
    }
}

/// Takes over the buffer of an array in standard layout. Any other array is copied in logical order.
impl<T: Element, D: Dimension> TryFrom<Array<T, D>> for Tensor {
    type Error = Error;

    fn try_from(array: Array<T, D>) -> Result<Self> {
        if !array.is_standard_layout() {
            return Self::try_from(array.view());
        }
        let shape = array.raw_dim();
        let element_count = array.len();

        // Slicing an owned array leaves unused elements before and after the visible ones.
        let (mut buffer, offset) = array.into_raw_vec_and_offset();
        let offset = offset.unwrap_or(0);
        buffer.truncate(offset + element_count);
        if offset == 0 {
            return Self::new(shape.slice(), buffer);
        }
        Self::from_external(shape.slice(), OffsetBuffer { buffer, offset })
    }
}

/// A buffer whose first `offset` elements are unused.
struct OffsetBuffer<T> {
    buffer: Vec<T>,
    offset: usize,
}

impl<T> AsRef<[T]> for OffsetBuffer<T> {
    fn as_ref(&self) -> &[T] {
        &self.buffer[self.offset..]
    }
}

/// Shares the buffer of an array in standard layout. Any other array is copied in logical order.
///
/// `ArcArray` is copy-on-write, so writing to a clone of the array does not change the tensor.
impl<T: Element, D: Dimension> TryFrom<ArcArray<T, D>> for Tensor {
    type Error = Error;

    fn try_from(array: ArcArray<T, D>) -> Result<Self> {
        if !array.is_standard_layout() {
            return Self::try_from(array.view());
        }
        let shape = array.raw_dim();
        Self::from_external(shape.slice(), StandardLayoutArray(array.into_dyn()))
    }
}

/// Copies the elements in logical order, because the tensor may outlive the view.
impl<T: Element, D: Dimension> TryFrom<ArrayView<'_, T, D>> for Tensor {
    type Error = Error;

    fn try_from(view: ArrayView<'_, T, D>) -> Result<Self> {
        // A broadcast view can have far more elements than the memory that it refers to.
        check_allocation(T::TYPE, view.shape())?;
        let values = match view.as_slice() {
            Some(values) => values.to_vec(),
            None => view.iter().cloned().collect(),
        };
        Self::new(view.shape(), values)
    }
}

/// Like [`Tensor::to_array_view`], and also checks the rank if `D` is fixed.
impl<'a, T: Element, D: Dimension> TryFrom<&'a Tensor> for ArrayView<'a, T, D> {
    type Error = Error;

    fn try_from(tensor: &'a Tensor) -> Result<Self> {
        let shape = tensor.check_array_type::<T, D>()?;
        Ok(Self::from_shape(shape, tensor.values()?).expect(SHAPE_INVARIANT))
    }
}

/// Like [`Tensor::into_array`], and also checks the rank if `D` is fixed.
impl<T: Element, D: Dimension> TryFrom<Tensor> for Array<T, D> {
    type Error = Error;

    fn try_from(tensor: Tensor) -> Result<Self> {
        let shape = tensor.check_array_type::<T, D>()?;
        Ok(Self::from_shape_vec(shape, tensor.into_values()?).expect(SHAPE_INVARIANT))
    }
}

impl Value {
    /// Like [`Tensor::to_array_view`]. Also fails if the value is not a tensor.
    pub fn to_array_view<T: Element>(&self) -> Result<ArrayViewD<'_, T>> {
        self.try_into()
    }
}

impl<T: Element, D: Dimension> TryFrom<Array<T, D>> for Value {
    type Error = Error;

    fn try_from(array: Array<T, D>) -> Result<Self> {
        Tensor::try_from(array).map(Self::Tensor)
    }
}

impl<T: Element, D: Dimension> TryFrom<ArcArray<T, D>> for Value {
    type Error = Error;

    fn try_from(array: ArcArray<T, D>) -> Result<Self> {
        Tensor::try_from(array).map(Self::Tensor)
    }
}

impl<T: Element, D: Dimension> TryFrom<ArrayView<'_, T, D>> for Value {
    type Error = Error;

    fn try_from(view: ArrayView<'_, T, D>) -> Result<Self> {
        Tensor::try_from(view).map(Self::Tensor)
    }
}

impl<'a, T: Element, D: Dimension> TryFrom<&'a Value> for ArrayView<'a, T, D> {
    type Error = Error;

    fn try_from(value: &'a Value) -> Result<Self> {
        value.tensor().map_err(|error| error.with_kind(ErrorKind::Input))?.try_into()
    }
}

#[cfg(test)]
mod tests {
    use ndarray::{Array2, ArrayView1, arr0, array, s};

    use super::*;
    use crate::error::Cause;

    fn make_matrix() -> Array2<i32> {
        array![[0, 1, 2], [3, 4, 5], [6, 7, 8], [9, 10, 11]]
    }

    #[test]
    fn array_in_standard_layout_is_not_copied() {
        for row_range in [0..4, 0..2, 1..3, 3..4] {
            let owned_array = make_matrix().slice_move(s![row_range.clone(), ..]);
            let shared_array = owned_array.to_shared();
            let expected = owned_array.to_owned().into_dyn();
            let cases = [
                (owned_array.as_ptr(), Tensor::try_from(owned_array).unwrap()),
                (shared_array.as_ptr(), Tensor::try_from(shared_array).unwrap()),
            ];
            for (address, tensor) in cases {
                let view = tensor.to_array_view::<i32>().unwrap();
                assert_eq!(view, expected, "{row_range:?}");
                assert_eq!(view.as_ptr(), address, "{row_range:?}");
            }
        }
    }

    #[test]
    fn array_in_any_layout_keeps_logical_order() {
        let cases = [
            make_matrix().into_dyn(),
            make_matrix().reversed_axes().into_dyn(),
            make_matrix().slice_move(s![..;-1, ..]).into_dyn(),
            make_matrix().slice_move(s![1..;2, 1..]).into_dyn(),
            make_matrix().slice_move(s![2..2, ..]).into_dyn(),
            make_matrix().slice_move(s![2, 1]).into_dyn(),
        ];
        for array in cases {
            let expected = Tensor::new(array.shape(), array.iter().copied().collect());
            assert_eq!(Tensor::try_from(array.view()), expected);
            assert_eq!(Tensor::try_from(array.clone().into_shared()), expected);
            assert_eq!(Tensor::try_from(array), expected);
        }
    }

    #[test]
    fn shared_array_write_does_not_change_tensor() {
        let mut array = make_matrix().into_shared();
        let tensor = Tensor::try_from(array.clone()).unwrap();
        array.fill(-1);
        assert_eq!(tensor.to_array_view::<i32>().unwrap(), make_matrix().into_dyn());
    }

    #[test]
    fn into_array_copies_only_shared_buffer() {
        let array = make_matrix();
        let address = array.as_ptr();
        let tensor = Tensor::try_from(array).unwrap();

        assert_ne!(tensor.clone().into_array::<i32>().unwrap().as_ptr(), address);
        assert_eq!(Array2::<i32>::try_from(tensor).unwrap().as_ptr(), address);
    }

    #[test]
    fn text_array_converts_to_value_without_copy() {
        let array = array![Text::from("a"), Text::from("b")];
        let address = array.as_ptr();
        let value = Value::try_from(array).unwrap();

        assert_eq!(value.to_array_view::<Text>().unwrap().as_ptr(), address);
        assert_eq!(value, Tensor::from_string_array(&array!["a".to_owned(), "b".to_owned()]).unwrap().into());
    }

    #[test]
    fn view_with_wrong_type_or_rank_is_rejected() {
        let matrix = Tensor::try_from(make_matrix()).unwrap();
        let float8_tensor = Tensor::zeros(ElementType::F8E5M2, &[1]).unwrap();
        let cases = [
            (matrix.to_array_view::<f32>().unwrap_err(), "element type: expected float, found int32"),
            (float8_tensor.to_array_view::<u8>().unwrap_err(), "element type: expected uint8, found float8e5m2"),
            (ArrayView1::<i32>::try_from(&matrix).unwrap_err(), "rank: expected 1, found 2"),
            (Value::Optional(None).to_array_view::<i32>().unwrap_err(), "value: expected a tensor, found optional(?)"),
        ];
        for (error, expected_message) in cases {
            assert_eq!(error.to_string(), expected_message);
            assert_eq!(error.kind(), ErrorKind::Input);
            assert!(matches!(error.cause(), Cause::Mismatch { .. }));
        }
    }

    #[test]
    fn broadcast_view_above_element_limit_is_rejected() {
        let scalar = arr0(0u8);
        let view = scalar.broadcast((1 << 20, 1 << 20)).unwrap();
        assert_eq!(Tensor::try_from(view).unwrap_err().kind(), ErrorKind::Unsupported);
    }
}
