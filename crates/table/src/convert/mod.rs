//! Converts the Arrow arrays of bound columns to tensors.

mod assemble;
mod categories;
mod lists;
mod numbers;
mod strings;

use std::borrow::Cow;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, new_null_array};
use arrow_schema::Field;
use arrow_schema::extension::{EXTENSION_TYPE_METADATA_KEY, EXTENSION_TYPE_NAME_KEY};
use veronnx_onnx_ir::{Element, Text};

pub(crate) use self::assemble::{DecodedRows, RowLocator};
pub(crate) use self::categories::UnknownCategories;
use self::categories::UnknownCounter;
use self::numbers::Number;
pub(crate) use self::strings::visit_texts;
use crate::spec::{CategoryEncoding, ColumnSpec, Role, TensorSpec};

/// One column of a table in memory.
#[derive(Clone, Debug)]
pub struct TableColumn {
    /// The values.
    pub array: ArrayRef,
    /// The name of the values' real type, if `array` only stores them, as int64 stores a pandas period.
    pub opaque_type: Option<String>,
    /// The parameters of that type, if it is an Arrow extension type.
    extension_metadata: Option<String>,
    /// Whether the values are fields of delimited text, which has no other way to write a null than `NA` or the like.
    is_delimited_text: bool,
}

impl TableColumn {
    /// A column whose extension type, if any, is that of `field`.
    pub fn from_field(field: &Field, array: ArrayRef) -> Self {
        let extension_metadata = field.extension_type_metadata().map(str::to_owned);
        Self { opaque_type: field.extension_type_name().map(str::to_owned), extension_metadata, ..Self::from(array) }
    }

    /// A column of a CSV file.
    pub(crate) fn from_delimited_text(array: ArrayRef) -> Self {
        Self { is_delimited_text: true, ..Self::from(array) }
    }

    /// A column of the same type with other values.
    #[must_use]
    pub fn with_array(&self, array: ArrayRef) -> Self {
        Self { array, ..self.clone() }
    }

    /// Adds this column's extension type, if any, to `field`.
    pub(crate) fn describe_field(&self, field: Field) -> Field {
        let entries =
            [(EXTENSION_TYPE_NAME_KEY, &self.opaque_type), (EXTENSION_TYPE_METADATA_KEY, &self.extension_metadata)];
        let metadata = entries.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value.clone()?)));
        field.with_metadata(metadata.collect::<std::collections::HashMap<_, _>>())
    }
}

impl From<ArrayRef> for TableColumn {
    fn from(array: ArrayRef) -> Self {
        Self { array, opaque_type: None, extension_metadata: None, is_delimited_text: false }
    }
}

/// A column, or one of its elements, that cannot be converted.
pub(crate) struct ColumnError {
    element_index: Option<usize>,
    pub message: String,
}

impl ColumnError {
    fn in_element(element_index: usize, message: String) -> Self {
        Self { element_index: Some(element_index), message }
    }

    fn in_column(message: impl ToString) -> Self {
        Self { element_index: None, message: message.to_string() }
    }
}

type ColumnResult<T> = Result<T, ColumnError>;

/// The consecutive columns of a tensor that one column of a table fills: one, or as many as its lists have values.
struct Target<'a> {
    tensor: &'a TensorSpec,
    role: Role,
    offset: usize,
    width: usize,
}

impl Target<'_> {
    /// The column that the element at `element_index` belongs to.
    fn column(&self, element_index: usize) -> &ColumnSpec {
        self.tensor.column(self.offset + if self.width == 1 { 0 } else { element_index % self.width })
    }
}

/// An element type that a column converts to.
trait FromColumn: Element {
    fn convert<'a>(
        column: &'a TableColumn,
        target: &Target<'_>,
        unknown: &mut UnknownCounter,
    ) -> ColumnResult<Cow<'a, [Self]>>;
}

impl FromColumn for Text {
    fn convert<'a>(
        column: &'a TableColumn,
        target: &Target<'_>,
        unknown: &mut UnknownCounter,
    ) -> ColumnResult<Cow<'a, [Self]>> {
        categories::convert_to_texts(column, target, unknown).map(Cow::Owned)
    }
}

impl<T: Number> FromColumn for T {
    fn convert<'a>(
        column: &'a TableColumn,
        target: &Target<'_>,
        unknown: &mut UnknownCounter,
    ) -> ColumnResult<Cow<'a, [Self]>> {
        // A list holds the numbers that the model takes, which are already codes.
        if let (CategoryEncoding::Codes(codes), 1) = (&target.column(0).encoding, target.width) {
            return categories::convert_to_codes(column, codes, unknown).map(Cow::Owned);
        }
        let numbers = if column.array.as_any_dictionary_opt().is_some() {
            let values = column.with_array(decode_dictionary(&column.array)?);
            numbers::check_numeric_type(&values)?;
            categories::check_encoding_is_known(target.column(0))?;
            Cow::Owned(numbers::convert_to_numbers(&values)?.into_owned())
        } else {
            numbers::convert_to_numbers(column)?
        };
        categories::count_unknown_numbers(&numbers, target, unknown);
        Ok(numbers)
    }
}

/// Replaces the keys of a dictionary array with their values, and returns any other array unchanged.
pub(crate) fn decode_dictionary(array: &ArrayRef) -> ColumnResult<ArrayRef> {
    let Some(dictionary) = array.as_any_dictionary_opt() else { return Ok(Arc::clone(array)) };
    if dictionary.values().is_empty() {
        return Ok(new_null_array(dictionary.values().data_type(), array.len()));
    }
    arrow_select::take::take(dictionary.values(), dictionary.keys(), None).map_err(ColumnError::in_column)
}
