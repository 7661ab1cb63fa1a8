//! Converts Python objects to values.

use std::sync::Arc;

use half::f16;
use numpy::{PyArrayDescrMethods, PyArrayDyn, PyArrayMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyList, PyString};
use veronnx::ir::{Element, Fact, Map, Sequence};
use veronnx::{ElementType, Error, Tensor, Text, Value};

use crate::borrowed_array::BorrowedArray;
use crate::dtypes;
use crate::errors::BindingResult;

/// Converts `object` to a value of the kind of `fact`. An array keeps its dtype; a list is cast to the declared type.
pub(crate) fn import_value(object: &Bound<'_, PyAny>, fact: &Fact) -> BindingResult<Value> {
    match fact {
        Fact::Tensor(tensor_fact) => Ok(import_tensor(object, Some(tensor_fact.element_type))?.into()),
        Fact::Map(key_type, value_type) => {
            // onnxruntime also accepts a list that contains one dict.
            if let Ok(list) = object.cast::<PyList>()
                && list.len() == 1
            {
                return import_map(&list.get_item(0)?, Some(*key_type), Some(*value_type));
            }
            import_map(object, Some(*key_type), Some(*value_type))
        }
        Fact::Sequence(item_fact) => import_sequence(object, item_fact),
        Fact::Optional(_) if object.is_none() => Ok(Value::Optional(None)),
        Fact::Optional(item_fact) => Ok(Value::Optional(Some(Arc::new(import_value(object, item_fact)?)))),
        Fact::Unknown if object.is_instance_of::<PyDict>() => import_map(object, None, None),
        Fact::Unknown if is_list_of_dicts_or_arrays(object) => import_sequence(object, &Fact::Unknown),
        Fact::Unknown => Ok(import_tensor(object, None)?.into()),
    }
}

/// Examines only the first item of a list.
fn is_list_of_dicts_or_arrays(object: &Bound<'_, PyAny>) -> bool {
    let first_item = object.cast::<PyList>().ok().and_then(|list| list.iter().next());
    first_item.is_some_and(|item| item.is_instance_of::<PyDict>() || item.cast::<PyUntypedArray>().is_ok())
}

fn import_sequence(object: &Bound<'_, PyAny>, item_fact: &Fact) -> BindingResult<Value> {
    let items = object.try_iter()?.map(|item| import_value(&item?, item_fact)).collect::<BindingResult<_>>()?;
    Ok(Sequence::new(items).into())
}

fn import_map(
    object: &Bound<'_, PyAny>,
    key_type: Option<ElementType>,
    value_type: Option<ElementType>,
) -> BindingResult<Value> {
    let dict = object.cast::<PyDict>().map_err(|_| Error::input("expected a dict"))?;
    let keys = import_tensor(&dict.keys(), key_type)?;
    let values = import_tensor(&dict.values(), value_type)?;
    Ok(Map::new(keys, values)?.into())
}

fn import_tensor(object: &Bound<'_, PyAny>, declared_type: Option<ElementType>) -> BindingResult<Tensor> {
    if let Ok(array) = object.cast::<PyUntypedArray>() {
        return import_numpy_array(array);
    }

    let py = object.py();
    let type_name = match declared_type {
        Some(element_type) => Some(dtypes::load_dtype_name(py, element_type)?.unwrap_or(element_type.name())),
        None => None,
    };
    let array = py.import(intern!(py, "veronnx.arrays"))?.call_method1("as_array", (object, type_name))?;
    import_numpy_array(array.cast().map_err(PyErr::from)?)
}

/// Converts `array` to a tensor of the same element type. A contiguous array of a native type is not copied.
pub(crate) fn import_numpy_array(array: &Bound<'_, PyUntypedArray>) -> BindingResult<Tensor> {
    let dtype = array.dtype();
    match (dtype.kind(), dtype.itemsize()) {
        (b'f', 2) => import_numbers::<f16>(array),
        (b'f', 4) => import_numbers::<f32>(array),
        (b'f', 8) => import_numbers::<f64>(array),
        (b'i', 1) => import_numbers::<i8>(array),
        (b'i', 2) => import_numbers::<i16>(array),
        (b'i', 4) => import_numbers::<i32>(array),
        (b'i', 8) => import_numbers::<i64>(array),
        (b'u', 1) => import_numbers::<u8>(array),
        (b'u', 2) => import_numbers::<u16>(array),
        (b'u', 4) => import_numbers::<u32>(array),
        (b'u', 8) => import_numbers::<u64>(array),
        (b'b', _) => import_booleans(array),
        (b'O' | b'U' | b'S' | b'T', _) => import_strings(array),
        _ => match dtypes::find_element_type(&dtype.str()?.to_cow()?) {
            Some(element_type) => import_raw_bytes(array, element_type),
            None => Err(Error::input(format_args!("arrays of dtype {dtype} are not supported")).into()),
        },
    }
}

fn import_numbers<T: Element + numpy::Element + bytemuck::AnyBitPattern>(
    array: &Bound<'_, PyUntypedArray>,
) -> BindingResult<Tensor> {
    if let Some(borrowed) = array.cast::<PyArrayDyn<T>>().ok().and_then(BorrowedArray::from_numbers) {
        return Ok(Tensor::from_external(array.shape(), borrowed)?);
    }

    // `astype` returns an aligned, C-contiguous copy in native byte order.
    let copy = array.call_method1(intern!(array.py(), "astype"), (numpy::dtype::<T>(array.py()), "C"))?;
    let copy = copy.cast::<PyArrayDyn<T>>().map_err(PyErr::from)?;
    match BorrowedArray::from_numbers(copy) {
        Some(borrowed) => Ok(Tensor::from_external(array.shape(), borrowed)?),
        None => Ok(Tensor::new(array.shape(), copy.to_vec().map_err(PyErr::from)?)?),
    }
}

fn import_booleans(array: &Bound<'_, PyUntypedArray>) -> BindingResult<Tensor> {
    if let Some(borrowed) = array.cast::<PyArrayDyn<bool>>().ok().and_then(BorrowedArray::from_booleans) {
        return Ok(Tensor::from_external(array.shape(), borrowed)?);
    }
    import_raw_bytes(array, ElementType::Bool)
}

fn import_raw_bytes(array: &Bound<'_, PyUntypedArray>, element_type: ElementType) -> BindingResult<Tensor> {
    let bytes = array.call_method0("tobytes")?;
    Ok(Tensor::from_bytes(element_type, array.shape(), bytes.extract().map_err(PyErr::from)?)?)
}

fn import_strings(array: &Bound<'_, PyUntypedArray>) -> BindingResult<Tensor> {
    let py = array.py();
    let items = array.call_method0(intern!(py, "ravel"))?.call_method0(intern!(py, "tolist"))?;
    let strings = items.try_iter()?.map(|item| import_string(&item?)).collect::<BindingResult<_>>()?;
    Ok(Tensor::new(array.shape(), strings)?)
}

fn import_string(item: &Bound<'_, PyAny>) -> BindingResult<Text> {
    if let Ok(string) = item.cast::<PyString>() {
        return Ok(string.to_str()?.into());
    }
    if let Ok(bytes) = item.cast::<PyBytes>() {
        return Ok(str::from_utf8(bytes.as_bytes()).map_err(Error::input)?.into());
    }
    // onnxruntime also calls `str`, and converters rely on it to encode a missing category as 'nan' or 'None'.
    Ok(item.str()?.to_str()?.into())
}
