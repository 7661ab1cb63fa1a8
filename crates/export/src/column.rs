//! Columns and their types.

use std::borrow::Cow;
use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};
use veronnx_onnx_ir::{Dim, Element, Fact, Tensor, TensorFact, Text};

use crate::{DataType, Error, ErrorKind, Precision, Real, Result};

/// The type of a column. Every row has `width` elements, so a feature vector is one column.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ColumnType {
    /// The element type.
    #[serde(rename = "cell")]
    pub data_type: DataType,
    /// The number of elements per row.
    pub width: usize,
}

impl ColumnType {
    /// Returns the precision of arithmetic on this column: double for integers, and an error for strings.
    pub fn precision(self) -> Result<Precision> {
        match self.data_type {
            DataType::F32 => Ok(Precision::Single),
            DataType::F64 | DataType::I64 => Ok(Precision::Double),
            DataType::Text => Err(Error::mismatch("type of the input", "numbers", self)),
        }
    }

    /// Fails unless this is a numeric column of this `width`.
    pub fn expect_numbers(self, width: usize) -> Result<()> {
        self.precision()?;
        if self.width == width { Ok(()) } else { Err(Error::mismatch("width of the input", width, self.width)) }
    }

    /// Returns the ONNX type: a matrix with a dynamic first dimension.
    pub fn fact(self) -> Fact {
        let batch_dimension = Dim::Named("rows".to_owned().into());
        TensorFact::from_dims(self.data_type.element(), [batch_dimension, Dim::Known(self.width)]).into()
    }
}

impl DataType {
    /// Returns the type of a column with `width` elements of this type per row.
    pub fn with_width(self, width: usize) -> ColumnType {
        ColumnType { data_type: self, width }
    }
}

impl From<DataType> for ColumnType {
    fn from(data_type: DataType) -> Self {
        data_type.with_width(1)
    }
}

impl Display for ColumnType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}[{}]", self.data_type.element(), self.width)
    }
}

/// The values of a column. Clones share the storage, and equality is bitwise.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Column {
    data_type: DataType,
    matrix: Tensor,
}

impl Column {
    /// Creates a column from row-major `values`, with `width` elements per row.
    pub fn new<T: Element>(width: usize, values: Vec<T>) -> Result<Self> {
        let matrix = Tensor::new(&[values.len() / width.max(1), width], values);
        Self::from_tensor(matrix.map_err(|error| error.with_kind(ErrorKind::Input))?)
    }

    /// Creates a column from a matrix of shape `[row_count, width]`.
    pub fn from_tensor(matrix: Tensor) -> Result<Self> {
        let data_types = [DataType::F32, DataType::F64, DataType::I64, DataType::Text];
        match (data_types.into_iter().find(|data_type| data_type.element() == matrix.element_type()), matrix.shape()) {
            (Some(data_type), &[_, width]) if width > 0 => Ok(Self { data_type, matrix }),
            (_, shape) => Err(Error::input(format_args!(
                "a column must be a matrix of float, double, int64 or string with a width of 1 or more, not {}{shape:?}",
                matrix.element_type()
            ))),
        }
    }

    /// The element type and width.
    pub fn column_type(&self) -> ColumnType {
        self.data_type.with_width(self.width())
    }

    /// The number of rows.
    pub fn row_count(&self) -> usize {
        self.matrix.shape()[0]
    }

    /// The number of elements per row.
    pub fn width(&self) -> usize {
        self.matrix.shape()[1]
    }

    /// The values as a matrix of shape `[row_count, width]`.
    pub fn tensor(&self) -> &Tensor {
        &self.matrix
    }

    /// Returns the row-major elements, or an error if their type is not `T`.
    pub fn values<T: Element>(&self) -> Result<&[T]> {
        self.matrix.values()
    }

    /// Returns the row-major elements rounded to `T`, or an error if they are strings.
    pub fn numbers<T: Real>(&self) -> Result<Cow<'_, [T]>> {
        T::read_elements(&self.matrix)
    }
}

macro_rules! impl_from_vec {
    ($($source:ty => $stored:ty),*) => {$(
        /// Creates a column of width 1.
        ///
        /// # Panics
        /// If `values` exceeds a tensor's limit of 2³¹ elements. [`Column::new`] returns an error instead.
        impl From<Vec<$source>> for Column {
            fn from(values: Vec<$source>) -> Self {
                Self::new(1, values.into_iter().map(<$stored>::from).collect()).expect("the values fit a tensor")
            }
        }
    )*};
}

impl_from_vec!(f32 => f32, f64 => f64, i64 => i64, &str => Text, String => Text);
