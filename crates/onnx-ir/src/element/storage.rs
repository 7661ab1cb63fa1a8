//! The buffer that backs a tensor.

use std::fmt::{self, Debug};
use std::ops::Deref;

/// An immutable buffer of elements.
pub enum Storage<T> {
    /// A vector that the tensor owns.
    Owned(Vec<T>),
    /// Memory of another owner, such as a memory map or a NumPy array, which is read without a copy.
    External(Box<dyn AsRef<[T]> + Send + Sync>),
}

impl<T> From<Vec<T>> for Storage<T> {
    fn from(values: Vec<T>) -> Self {
        Self::Owned(values)
    }
}

impl<T> Deref for Storage<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        match self {
            Self::Owned(values) => values,
            Self::External(values) => (**values).as_ref(),
        }
    }
}

impl<T: Debug> Debug for Storage<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (**self).fmt(f)
    }
}
