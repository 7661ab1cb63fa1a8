//! Reads a column of lists as a matrix.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, GenericListArray, OffsetSizeTrait};
use arrow_schema::DataType;

use super::{ColumnError, ColumnResult};
use crate::binding::Header;

/// Returns the innermost elements of `array` row by row, and their number in each row.
pub(super) fn flatten_lists(array: &ArrayRef) -> ColumnResult<(ArrayRef, usize)> {
    let mut elements = Arc::clone(array);
    let mut width = 1;
    while Header::is_list_type(elements.data_type()) {
        // Dividing by `width` converts the index of a nested list to its row.
        let (inner, length) = flatten_one_level(&elements)
            .map_err(|error| ColumnError { element_index: error.element_index.map(|index| index / width), ..error })?;
        elements = inner;
        width *= length;
    }
    Ok((elements, width))
}

fn flatten_one_level(array: &ArrayRef) -> ColumnResult<(ArrayRef, usize)> {
    if let Some(index) = array.nulls().and_then(|nulls| nulls.iter().position(|is_valid| !is_valid)) {
        return Err(ColumnError::in_element(index, "the list is null".to_owned()));
    }
    match array.data_type() {
        DataType::List(_) => flatten_variable_lists(array.as_list::<i32>()),
        DataType::LargeList(_) => flatten_variable_lists(array.as_list::<i64>()),
        _ => {
            let lists = array.as_fixed_size_list();
            Ok((Arc::clone(lists.values()), lists.value_length() as usize))
        }
    }
}

fn flatten_variable_lists<O: OffsetSizeTrait>(lists: &GenericListArray<O>) -> ColumnResult<(ArrayRef, usize)> {
    let offsets = lists.offsets();
    let length = offsets.lengths().next().unwrap_or(0);
    if let Some((index, other)) = offsets.lengths().enumerate().find(|&(_, other)| other != length) {
        return Err(ColumnError::in_element(
            index,
            format!("the list has {other} values, but earlier lists have {length}"),
        ));
    }
    Ok((lists.values().slice(offsets[0].as_usize(), length * lists.len()), length))
}
