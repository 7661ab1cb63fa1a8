//! Zero-copy access to the memory of a NumPy array.
#![expect(unsafe_code, reason = "avoids a copy of every input")]

use numpy::{Element, PyArrayDyn, PyArrayMethods, PyUntypedArrayMethods};
use pyo3::prelude::*;

/// The elements of an aligned, C-contiguous NumPy array.
pub(crate) struct BorrowedArray<T> {
    /// Keeps the memory alive. NumPy does not resize an array that has other references.
    _owner: Py<PyAny>,
    data: *const T,
    len: usize,
}

// SAFETY: the memory is only read, and `Py` is `Send` and `Sync`.
unsafe impl<T: Sync> Send for BorrowedArray<T> {}
// SAFETY: as for `Send`.
unsafe impl<T: Sync> Sync for BorrowedArray<T> {}

impl<T: Element + bytemuck::AnyBitPattern> BorrowedArray<T> {
    /// Borrows `array`, or returns `None` if it is misaligned or not C-contiguous.
    pub fn from_numbers(array: &Bound<'_, PyArrayDyn<T>>) -> Option<Self> {
        Self::from_contiguous(array)
    }
}

impl BorrowedArray<bool> {
    /// Like `from_numbers`, but also returns `None` if a byte is not 0 or 1, as in a view of another dtype.
    pub fn from_booleans(array: &Bound<'_, PyArrayDyn<bool>>) -> Option<Self> {
        let Self { _owner: owner, data, len } = Self::from_contiguous(array)?;
        let bytes = BorrowedArray::<u8> { _owner: owner, data: data.cast(), len };
        let combined_bits = bytes.as_ref().iter().fold(0, |bits, byte| bits | byte);
        if combined_bits > 1 {
            return None;
        }
        Some(Self { _owner: bytes._owner, data, len })
    }
}

impl<T: Element> BorrowedArray<T> {
    /// Checks the layout only. The caller must ensure that every element is a valid `T`.
    fn from_contiguous(array: &Bound<'_, PyArrayDyn<T>>) -> Option<Self> {
        let data = array.data().cast_const();
        if !array.is_c_contiguous() || !data.is_aligned() || data.is_null() {
            return None;
        }
        Some(Self { _owner: array.clone().into_any().unbind(), data, len: array.len() })
    }
}

impl<T> AsRef<[T]> for BorrowedArray<T> {
    fn as_ref(&self) -> &[T] {
        // SAFETY: the constructors check the layout, and that every element is a valid `T`. As with NumPy's own
        // functions, the caller must not write to the array from another thread during a run.
        unsafe { std::slice::from_raw_parts(self.data, self.len) }
    }
}
