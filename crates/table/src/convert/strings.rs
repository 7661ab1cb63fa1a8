//! Reads the elements of any column as text, spelled as pandas writes them to a CSV file.

use arrow_array::cast::AsArray;
use arrow_array::types::{Float32Type, Float64Type};
use arrow_array::{Array, downcast_integer};
use arrow_cast::display::{ArrayFormatter, FormatOptions};
use arrow_schema::DataType;

use super::{ColumnError, ColumnResult, TableColumn, decode_dictionary};

/// Receives each element, or `None` for a null or NaN. An error is the message about that element.
pub(crate) type TextVisitor<'a> = dyn FnMut(Option<&str>) -> Result<(), String> + 'a;

pub(super) fn is_text_type(data_type: &DataType) -> bool {
    use DataType::*;
    matches!(data_type, Utf8 | LargeUtf8 | Utf8View | Binary | LargeBinary | BinaryView)
}

/// Calls `visit` on each element of `column`. Fails for the types that have no unique spelling, such as timestamps.
pub(crate) fn visit_texts(column: &TableColumn, visit: &mut TextVisitor<'_>) -> ColumnResult<()> {
    let array = decode_dictionary(&column.array)?;
    let data_type = array.data_type();
    if let Some(type_name) = column.opaque_type.as_ref().filter(|_| !is_text_type(data_type)) {
        return Err(describe_unsupported(type_name));
    }
    let mut integer_buffer = itoa::Buffer::new();
    let mut float_buffer = zmij::Buffer::new();
    macro_rules! visit_integers {
        ($arrow:ty) => {
            visit_each(array.as_primitive::<$arrow>(), |value| visit(value.map(|value| integer_buffer.format(value))))
        };
    }
    macro_rules! visit_floats {
        ($arrow:ty) => {
            visit_each(array.as_primitive::<$arrow>(), |value| {
                visit(value.filter(|value| !value.is_nan()).map(|value| float_buffer.format(value)))
            })
        };
    }
    downcast_integer! {
        data_type => (visit_integers),
        DataType::Float32 => visit_floats!(Float32Type),
        DataType::Float64 => visit_floats!(Float64Type),
        DataType::Utf8 => visit_each(array.as_string::<i32>(), visit),
        DataType::LargeUtf8 => visit_each(array.as_string::<i64>(), visit),
        DataType::Utf8View => visit_each(array.as_string_view(), visit),
        DataType::Binary => visit_each(array.as_binary::<i32>(), |bytes| visit(decode_utf8(bytes)?)),
        DataType::LargeBinary => visit_each(array.as_binary::<i64>(), |bytes| visit(decode_utf8(bytes)?)),
        DataType::BinaryView => visit_each(array.as_binary_view(), |bytes| visit(decode_utf8(bytes)?)),
        DataType::Boolean => visit_each(array.as_boolean(), |flag| visit(flag.map(spell_boolean))),
        DataType::Null => visit_each((0..array.len()).map(|_| None), visit),
        _ if data_type.is_numeric() || *data_type == DataType::Date32 => visit_formatted(&array, visit),
        _ => Err(describe_unsupported(&data_type.to_string())),
    }
}

fn visit_formatted(array: &dyn Array, visit: &mut TextVisitor<'_>) -> ColumnResult<()> {
    let formatter = ArrayFormatter::try_new(array, &FormatOptions::new()).map_err(ColumnError::in_column)?;
    visit_each(0..array.len(), |index| {
        visit(array.is_valid(index).then(|| formatter.value(index).to_string()).as_deref())
    })
}

fn spell_boolean(flag: bool) -> &'static str {
    if flag { "True" } else { "False" }
}

fn describe_unsupported(type_name: &str) -> ColumnError {
    ColumnError::in_column(format_args!(
        "{type_name} values are not text: convert the column as it was converted for training"
    ))
}

fn decode_utf8(bytes: Option<&[u8]>) -> Result<Option<&str>, String> {
    bytes.map(str::from_utf8).transpose().map_err(|_| "the bytes are not UTF-8 text".to_owned())
}

fn visit_each<T>(
    elements: impl IntoIterator<Item = T>,
    mut visit: impl FnMut(T) -> Result<(), String>,
) -> ColumnResult<()> {
    for (index, element) in elements.into_iter().enumerate() {
        visit(element).map_err(|message| ColumnError::in_element(index, message))?;
    }
    Ok(())
}
