//! Converts columns to linfa's arrays, and linfa's trained models to transforms.

mod clustering;
mod linear;
mod trees;

pub use clustering::Metric;
use linfa_ndarray::{Array1, Array2, ArrayView2};
use serde::Serialize;
use serde::de::DeserializeOwned;
use veronnx_onnx_ir::Text;

use crate::{Categories, Column, Error, ErrorKind, Real, Result, Transform};

/// A trained model of linfa.
pub trait ToTransform {
    /// The transform that the model converts to.
    type Transform: Transform;

    /// Returns a transform with the same predictions as the model.
    fn to_transform(&self) -> Result<Self::Transform>;
}

/// A type of class label. Booleans become 0 and 1.
pub trait Label: Clone + Ord + Serialize {
    /// Converts `classes`, preserving their order.
    fn categories(classes: &[Self]) -> Result<Categories>;
}

macro_rules! impl_label {
    (integers: $($integer:ty),*; texts: $($text:ty),*) => {
        $(impl Label for $integer {
            fn categories(classes: &[Self]) -> Result<Categories> {
                let out_of_range = |class| Error::unsupported(format_args!("the class {class} does not fit an int64"));
                let integers = classes.iter().map(|&class| i64::try_from(class).map_err(|_| out_of_range(class)));
                integers.collect::<Result<_>>().map(Categories::Integers)
            }
        })*
        $(impl Label for $text {
            fn categories(classes: &[Self]) -> Result<Categories> {
                Ok(Categories::Texts(classes.iter().map(ToString::to_string).collect()))
            }
        })*
    };
}

impl_label!(integers: bool, i32, i64, u32, u64, usize; texts: &str, String);

impl Column {
    /// Returns the values as linfa's records, or as multiple targets.
    pub fn records<T: Real>(&self) -> Result<Array2<T>> {
        Array2::from_shape_vec((self.row_count(), self.width()), self.numbers()?.into_owned()).map_err(Error::input)
    }

    /// Returns a numeric column of width 1 as linfa's regression targets.
    pub fn targets<T: Real>(&self) -> Result<Array1<T>> {
        Ok(self.expect_width_one()?.numbers()?.iter().copied().collect())
    }

    /// Returns a string column of width 1 as linfa's class labels.
    pub fn text_labels(&self) -> Result<Array1<String>> {
        Ok(self.expect_width_one()?.values::<Text>()?.iter().map(Text::to_string).collect())
    }

    /// Returns an integer column of width 1 as linfa's class labels, which must not be negative.
    pub fn integer_labels(&self) -> Result<Array1<usize>> {
        let negative = |class| Error::input(format_args!("the class {class} is negative"));
        let classes = self.expect_width_one()?.values::<i64>()?.iter();
        classes.map(|&class| usize::try_from(class).map_err(|_| negative(class))).collect()
    }

    fn expect_width_one(&self) -> Result<&Self> {
        match self.width() {
            1 => Ok(self),
            width => Err(Error::mismatch("width of the targets", 1, width).with_kind(ErrorKind::Input)),
        }
    }
}

fn to_f64_vector<'a, T: Real>(values: impl IntoIterator<Item = &'a T>) -> Vec<f64> {
    values.into_iter().map(|&value| value.into()).collect()
}

fn to_f64_rows<T: Real>(matrix: ArrayView2<'_, T>) -> Vec<Vec<f64>> {
    matrix.rows().into_iter().map(to_f64_vector).collect()
}

/// Reads the fields of `model` that `T` declares. linfa has no getter for some parameters, but serializes them.
fn read_serialized_fields<T: DeserializeOwned>(model: &impl Serialize) -> Result<T> {
    crate::message_pack::decode(&crate::message_pack::encode(model)?, "this version of linfa has other fields")
}
