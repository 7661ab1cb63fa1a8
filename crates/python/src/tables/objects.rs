//! Converts a list of Python objects to an Arrow array.

use std::sync::Arc;

use arrow_array::builder::LargeStringBuilder;
use arrow_array::{ArrayRef, Float64Array, Int64Array, LargeListArray, LargeStringArray};
use arrow_buffer::{NullBuffer, OffsetBuffer};
use arrow_schema::Field;
use numpy::{PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBool, PyBytes, PyFloat, PyInt, PyList, PyString, PyTuple};
use veronnx::Error;
use veronnx::table::TableColumn;

use crate::errors::BindingResult;

/// The maximum rank in NumPy. This limit also stops the recursion on a list that contains itself.
const MAX_DEPTH: usize = 32;

#[derive(Clone, Copy, PartialEq)]
enum ObjectKind {
    Null,
    Float,
    Integer,
    /// Text, or a value whose text converts exactly, such as a boolean or a decimal.
    Text,
    List,
    /// Any other object. Its `str` is valid for a string input, but is never parsed as a number.
    Opaque,
}

fn classify_builtin(item: &Bound<'_, PyAny>) -> Option<ObjectKind> {
    Some(if item.is_instance_of::<PyString>() || item.is_instance_of::<PyBytes>() || item.is_instance_of::<PyBool>() {
        ObjectKind::Text
    } else if let Ok(number) = item.cast::<PyFloat>() {
        if number.value().is_nan() { ObjectKind::Null } else { ObjectKind::Float }
    } else if item.is_none() {
        ObjectKind::Null
    } else if item.is_instance_of::<PyInt>() {
        if item.extract::<i64>().is_ok() { ObjectKind::Integer } else { ObjectKind::Text }
    } else if item.is_instance_of::<PyList>()
        || item.is_instance_of::<PyTuple>()
        || item.cast::<PyUntypedArray>().is_ok()
    {
        ObjectKind::List
    } else {
        return None;
    })
}

fn classify_object(item: Bound<'_, PyAny>) -> PyResult<(ObjectKind, Bound<'_, PyAny>)> {
    if let Some(kind) = classify_builtin(&item) {
        return Ok((kind, item));
    }
    static TO_BUILTIN: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let builtin = TO_BUILTIN.import(item.py(), "veronnx.tables", "convert_to_builtin")?.call1((item,))?;
    Ok((classify_builtin(&builtin).unwrap_or(ObjectKind::Opaque), builtin))
}

pub(super) fn import_objects(items: &Bound<'_, PyList>) -> BindingResult<TableColumn> {
    import_nested(items.iter().collect(), 0)
}

fn import_nested(items: Vec<Bound<'_, PyAny>>, depth: usize) -> BindingResult<TableColumn> {
    let items = items.into_iter().map(classify_object).collect::<PyResult<Vec<_>>>()?;
    let mut kinds = items.iter().map(|&(kind, _)| kind).filter(|&kind| kind != ObjectKind::Null);
    let first_kind = kinds.next();
    let common_kind = first_kind.filter(|&first_kind| kinds.all(|kind| kind == first_kind));

    let nullable_items = || items.iter().map(|(kind, item)| (*kind != ObjectKind::Null).then_some(item));
    let array: ArrayRef = match common_kind {
        Some(ObjectKind::Float) => Arc::new(
            nullable_items()
                .map(|item| item.map(|item| item.extract::<f64>()).transpose())
                .collect::<PyResult<Float64Array>>()?,
        ),
        Some(ObjectKind::Integer) => Arc::new(
            nullable_items()
                .map(|item| item.map(|item| item.extract::<i64>()).transpose())
                .collect::<PyResult<Int64Array>>()?,
        ),
        Some(ObjectKind::List) => return import_lists(&Vec::from_iter(nullable_items()), depth),
        _ => Arc::new(build_string_array(nullable_items())?),
    };

    let mut column = TableColumn::from(array);
    if let Some((_, item)) = items.iter().find(|(kind, _)| matches!(kind, ObjectKind::Opaque | ObjectKind::List)) {
        column.opaque_type = Some(item.get_type().name()?.to_string());
    }
    Ok(column)
}

fn build_string_array<'a, 'py: 'a>(
    items: impl Iterator<Item = Option<&'a Bound<'py, PyAny>>>,
) -> BindingResult<LargeStringArray> {
    let mut builder = LargeStringBuilder::with_capacity(items.size_hint().0, 0);
    for item in items {
        match item {
            None => builder.append_null(),
            Some(item) if let Ok(text) = item.cast::<PyString>() => builder.append_value(text.to_str()?),
            Some(item) if let Ok(bytes) = item.cast::<PyBytes>() => {
                builder.append_value(str::from_utf8(bytes.as_bytes()).map_err(Error::input)?)
            }
            Some(item) => builder.append_value(item.str()?.to_str()?),
        }
    }
    Ok(builder.finish())
}

fn import_lists(lists: &[Option<&Bound<'_, PyAny>>], depth: usize) -> BindingResult<TableColumn> {
    if depth >= MAX_DEPTH {
        return Err(Error::input(format_args!("the nesting of lists exceeds the limit of {MAX_DEPTH}")).into());
    }
    let mut elements = Vec::new();
    let mut lengths = Vec::with_capacity(lists.len());
    for list in lists {
        let start = elements.len();
        if let Some(&list) = list.as_ref() {
            // `tolist` is far faster than iteration, but it turns dates into integers.
            let is_numeric = list.cast::<PyUntypedArray>().is_ok_and(|array| b"fiub".contains(&array.dtype().kind()));
            let items = if is_numeric { list.call_method0(intern!(list.py(), "tolist"))? } else { list.clone() };
            elements.extend(items.try_iter()?.collect::<PyResult<Vec<_>>>()?);
        }
        lengths.push(elements.len() - start);
    }

    let element_column = import_nested(elements, depth + 1)?;
    let field = Arc::new(Field::new_list_field(element_column.array.data_type().clone(), true));
    let nulls = NullBuffer::from_iter(lists.iter().map(Option::is_some));
    let array = LargeListArray::try_new(
        field,
        OffsetBuffer::from_lengths(lengths),
        Arc::clone(&element_column.array),
        Some(nulls),
    );
    Ok(element_column.with_array(Arc::new(array.map_err(Error::input)?)))
}
