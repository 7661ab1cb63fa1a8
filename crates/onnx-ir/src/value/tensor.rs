//! Dense tensors.

use std::borrow::Cow;
use std::fmt::Display;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use num_traits::AsPrimitive;
use smallvec::SmallVec;

use super::allocation::{check_allocation, count_elements};
use crate::element::{Data, Element, ElementType, Storage, Text};
use crate::error::{Error, Result, expect_eq};
use crate::{with_stored_type, with_type};

/// The sizes of a tensor's axes.
pub type Shape = SmallVec<[usize; 4]>;

/// An immutable array of any rank. Clones share their elements.
///
/// Equality is bitwise: NaN equals itself, and 0.0 differs from -0.0.
///
/// # Conversions to and from ndarray
///
/// | Conversion | Copies the elements |
/// |---|---|
/// | `Tensor::try_from(Array)`, `Tensor::try_from(ArcArray)` | Only if the array is not in standard layout |
/// | [`Tensor::from_static_view`] | Only if the view is not in standard layout |
/// | `Tensor::try_from(ArrayView)` | Always, because a tensor may outlive the view |
/// | [`Tensor::from_string_array`] | Always |
/// | [`Tensor::to_array_view`], `ArrayView::try_from(&tensor)` | Never |
/// | [`Tensor::into_array`], `Array::try_from(tensor)` | Only if the buffer is shared or has another owner |
///
/// [`Value`](crate::Value) converts from arrays and to views in the same way.
///
/// ```
/// use veronnx_onnx_ir::Tensor;
/// use veronnx_onnx_ir::ndarray::{ArrayView2, array};
///
/// let array = array![[1f32, 2.0, 3.0], [4.0, 5.0, 6.0]];
/// let address = array.as_ptr();
/// let tensor = Tensor::try_from(array)?;
///
/// let view = ArrayView2::<f32>::try_from(&tensor)?;
/// assert_eq!(view[[1, 0]], 4.0);
/// assert_eq!(view.as_ptr(), address);
/// # Ok::<(), veronnx_onnx_ir::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Tensor {
    element_type: ElementType,
    shape: Shape,
    data: Arc<Data>,
}

impl Tensor {
    /// Creates a tensor from `values` in row-major order.
    pub fn new<T: Element>(shape: &[usize], values: Vec<T>) -> Result<Self> {
        Ok(Self::from_storage(check_shape(shape, values.len())?, values.into()))
    }

    /// Creates a tensor that reads the memory of `owner`, such as a NumPy array, without a copy.
    /// The elements must not be modified while the tensor exists.
    pub fn from_external<T: Element>(shape: &[usize], owner: impl AsRef<[T]> + Send + Sync + 'static) -> Result<Self> {
        let shape = check_shape(shape, owner.as_ref().len())?;
        Ok(Self::from_storage(shape, Storage::External(Box::new(owner))))
    }

    /// Creates a tensor of rank 1.
    pub fn vector<T: Element>(values: Vec<T>) -> Self {
        Self::from_storage(Shape::from_slice(&[values.len()]), values.into())
    }

    /// Creates a tensor of rank 0.
    pub fn scalar<T: Element>(value: T) -> Self {
        Self::from_storage(Shape::new(), vec![value].into())
    }

    #[inline(always)]
    fn from_storage<T: Element>(shape: Shape, storage: Storage<T>) -> Self {
        Self { element_type: T::TYPE, shape, data: Arc::new(T::wrap_storage(storage)) }
    }

    /// Creates a tensor of zeros, `false` or empty strings.
    pub fn zeros(element_type: ElementType, shape: &[usize]) -> Result<Self> {
        with_stored_type!(element_type, T => Self::new(shape, vec![T::default(); check_allocation(element_type, shape)?]))
    }

    /// Returns a tensor of `shape` that shares this tensor's elements.
    pub fn reshape(&self, shape: &[usize]) -> Result<Self> {
        let shape = check_shape(shape, self.len())?;
        Ok(Self { element_type: self.element_type, shape, data: Arc::clone(&self.data) })
    }

    /// Reinterprets the bits as `element_type`, which must have the same [storage type](ElementType::storage_type).
    pub fn reinterpret(self, element_type: ElementType) -> Result<Self> {
        if element_type != self.element_type {
            expect_eq("storage type", element_type.storage_type(), self.element_type.storage_type())?;
        }
        Ok(Self { element_type, ..self })
    }

    /// Creates a tensor from a copy of `bytes`, in the layout that [`bytes`](Self::bytes) returns.
    pub fn from_bytes(element_type: ElementType, shape: &[usize], bytes: &[u8]) -> Result<Self> {
        let bit_width = element_type.bit_width();
        expect_eq("number of bytes", count_elements(shape)? * bit_width.div_ceil(8), bytes.len())?;

        let tensor = match element_type.storage_type() {
            ElementType::Bool => Self::new(shape, bytes.iter().map(|&byte| byte != 0).collect()),
            ElementType::Complex128 => Self::new::<u128>(shape, bytemuck::pod_collect_to_vec(bytes)),
            _ if bit_width < 8 => Self::new(shape, bytes.iter().map(|byte| byte % (1 << bit_width.max(1))).collect()),
            storage_type => {
                with_type!(storage_type, numbers, T => Self::new::<T>(shape, bytemuck::pod_collect_to_vec(bytes)))
            }
        };
        tensor?.reinterpret(element_type)
    }

    /// Returns the sizes of the axes.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// Returns the number of axes.
    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    /// Returns the number of elements.
    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    /// Returns the size of the first axis, or 1 for a scalar.
    pub fn row_count(&self) -> usize {
        self.shape.first().copied().unwrap_or(1)
    }

    /// Returns the number of elements in each row.
    pub fn row_len(&self) -> usize {
        self.shape.iter().skip(1).product()
    }

    /// Returns whether the tensor has no elements.
    pub fn is_empty(&self) -> bool {
        self.shape.contains(&0)
    }

    /// Returns the type of the elements.
    pub fn element_type(&self) -> ElementType {
        self.element_type
    }

    /// Returns the elements as an enum over their storage types.
    pub fn data(&self) -> &Data {
        &self.data
    }

    /// Returns the elements. Fails unless their storage type is `T`.
    pub fn values<T: Element>(&self) -> Result<&[T]> {
        T::downcast_slice(&self.data).ok_or_else(|| Error::mismatch("element type", T::TYPE, self.element_type))
    }

    /// Returns the elements, which are copied only if the buffer is shared or external.
    /// Fails unless their storage type is `T`.
    pub fn into_values<T: Element>(mut self) -> Result<Vec<T>> {
        match self.take_buffer() {
            Some(buffer) => Ok(buffer),
            None => Ok(self.values()?.to_vec()),
        }
    }

    /// Returns the buffer if its storage type is `T` and this tensor is its only owner.
    pub fn into_buffer<T: Element>(mut self) -> Option<Vec<T>> {
        self.take_buffer()
    }

    fn take_buffer<T: Element>(&mut self) -> Option<Vec<T>> {
        match Arc::get_mut(&mut self.data).and_then(T::downcast_storage_mut)? {
            Storage::Owned(values) => Some(std::mem::take(values)),
            Storage::External(_) => None,
        }
    }

    /// Returns the only element. Fails unless the tensor has exactly one element, stored as `T`.
    pub fn item<T: Element>(&self) -> Result<&T> {
        expect_eq("number of elements", 1, self.len())?;
        Ok(&self.values()?[0])
    }

    /// Formats the element at the row-major `index`. A number has the fewest digits that parse to the same value.
    ///
    /// # Panics
    /// If `index` is not less than [`len`](Self::len).
    pub fn format_element(&self, index: usize) -> String {
        fn format_complex<T: Display>([real, imaginary]: [T; 2]) -> String {
            format!("{real}{imaginary:+}i")
        }
        match self.data() {
            Data::U8(codes) if self.element_type.is_low_precision() => {
                self.element_type.decode(codes[index]).to_string()
            }
            Data::U64(bits) if self.element_type == ElementType::Complex64 => {
                format_complex::<f32>(bytemuck::cast(bits[index]))
            }
            Data::Complex128(bits) => format_complex::<f64>(bytemuck::cast(bits[index])),
            data => data.format_element(index),
        }
    }

    /// Like [`format_element`](Self::text_at), but uses scientific notation for very small or large floats,
    /// and appends `.0` to integral floats.
    pub fn format_element_compact(&self, index: usize) -> String {
        match self.data() {
            Data::F32(values) => format!("{:?}", values[index]),
            Data::F64(values) => format!("{:?}", values[index]),
            _ => self.format_element(index),
        }
    }

    /// Casts the elements to `element_type`, as [`to_numbers`](Self::numbers) does. Any nonzero number casts to `true`.
    pub fn cast(&self, element_type: ElementType) -> Result<Self> {
        if element_type == self.element_type {
            return Ok(self.clone());
        }
        if element_type == ElementType::Bool {
            return Self::new(&self.shape, self.to_numbers::<f64>()?.iter().map(|&number| number != 0.0).collect());
        }
        with_type!(element_type, numbers, T => Self::new::<T>(&self.shape, self.to_numbers()?.into_owned()))
    }

    /// Casts numeric or boolean elements to `U`, as Rust's `as` does. Borrows them if their type is already `U`.
    pub fn to_numbers<U: Element + Copy>(&self) -> Result<Cow<'_, [U]>>
    where
        f64: AsPrimitive<U>,
        i64: AsPrimitive<U>,
        u64: AsPrimitive<U>,
    {
        fn cast_via<T: AsPrimitive<Wide>, Wide: AsPrimitive<U>, U: Copy + 'static>(values: &[T]) -> Vec<U> {
            values.iter().map(|value| value.as_().as_()).collect()
        }

        let element_type = self.element_type;
        if element_type == U::TYPE
            && let Some(values) = U::downcast_slice(&self.data)
        {
            return Ok(Cow::Borrowed(values));
        }

        let numbers = if element_type == ElementType::U64 {
            cast_via::<u64, u64, U>(self.values()?)
        } else if element_type.is_low_precision() {
            let decode_table: [f64; 256] = std::array::from_fn(|code| element_type.decode(code as u8));
            let cast_number = if element_type.integer_range().is_some() {
                |number: f64| (number as i64).as_()
            } else {
                |number: f64| number.as_()
            };
            self.values::<u8>()?.iter().map(|&code| cast_number(decode_table[usize::from(code)])).collect()
        } else if element_type.is_float() {
            with_type!(element_type, [F16, Bf16, F32, F64], T => Ok(cast_via::<T, f64, U>(self.values()?)))?
        } else {
            with_type!(element_type, [I8, I16, I32, I64, U8, U16, U32, Bool],
                T => cast_via::<T, i64, U>(self.values()?),
                _ => return Err(Error::mismatch("element type", "numbers", element_type)))
        };
        Ok(Cow::Owned(numbers))
    }

    /// Returns the bytes of the elements, or `None` for a string tensor.
    pub fn bytes(&self) -> Option<&[u8]> {
        with_type!(self.element_type.storage_type(),
            [F16, Bf16, F32, F64, I8, I16, I32, I64, U8, U16, U32, U64, Bool, Complex128],
            T => T::downcast_slice(&self.data).map(bytemuck::cast_slice),
            _ => None)
    }

    fn comparison_key(&self) -> impl Eq + Hash {
        (self.element_type(), self.shape(), self.bytes(), Text::downcast_slice(&self.data))
    }
}

/// Returns a copy of `shape`. Fails unless it has `len` elements.
#[inline]
fn check_shape(shape: &[usize], len: usize) -> Result<Shape> {
    expect_eq(format_args!("number of elements for shape {shape:?}"), count_elements(shape)?, len)?;
    Ok(Shape::from_slice(shape))
}

impl PartialEq for Tensor {
    fn eq(&self, other: &Self) -> bool {
        self.comparison_key() == other.comparison_key()
    }
}

impl Eq for Tensor {}

impl Hash for Tensor {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.comparison_key().hash(state);
    }
}
