//! Converts values to Python objects.

use foldhash::HashMap;
use numpy::ndarray::ArrayD;
use numpy::{IntoPyArray, PyArrayMethods};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PyString};
use veronnx::ir::{Element, with_type};
use veronnx::{ElementType, Error, Tensor, Text, Value};

use crate::dtypes;
use crate::errors::BindingResult;

/// The maximum rank that every version of NumPy supports.
const MAX_RANK: usize = 32;

pub(crate) fn export_values(
    py: Python<'_>,
    values: impl IntoIterator<Item = Value>,
) -> BindingResult<Vec<Bound<'_, PyAny>>> {
    values.into_iter().map(|value| export_value(py, value)).collect()
}

fn export_value(py: Python<'_>, value: Value) -> BindingResult<Bound<'_, PyAny>> {
    Ok(match value {
        Value::Tensor(tensor) => export_tensor(py, tensor)?,
        Value::Sequence(ref maps) if let Some((keys, values)) = maps.as_table() => {
            PyList::new(py, build_dicts(py, keys, values, maps.len())?)?.into_any()
        }
        Value::Sequence(items) => PyList::new(py, export_values(py, items.iter())?)?.into_any(),
        Value::Map(map) => build_dicts(py, map.keys(), map.values(), 1)?.remove(0).into_any(),
        Value::Optional(Some(item)) => export_value(py, (*item).clone())?,
        Value::Optional(None) => py.None().into_bound(py),
    })
}

/// Converts `tensor` to a NumPy array, which takes ownership of the buffer unless that is shared.
fn export_tensor(py: Python<'_>, tensor: Tensor) -> BindingResult<Bound<'_, PyAny>> {
    let rank = tensor.rank();
    if rank > MAX_RANK {
        let message = format!("an output has rank {rank}, which exceeds NumPy's limit of {MAX_RANK}");
        return Err(Error::unsupported(message).into());
    }

    let shape = numpy::IxDyn(tensor.shape());
    let element_type = tensor.element_type();
    if element_type == ElementType::String {
        let strings: Vec<_> = export_elements(py, &tensor)?.into_iter().map(Bound::unbind).collect();
        return Ok(strings.into_pyarray(py).reshape(shape)?.into_any());
    }
    if let Some(dtype_name) = dtypes::load_dtype_name(py, element_type)? {
        let bytes = tensor.bytes().unwrap_or_default().to_vec().into_pyarray(py);
        return Ok(bytes.call_method1("view", (dtype_name,))?.call_method1("reshape", (tensor.shape(),))?);
    }
    Ok(with_type!(element_type, [F16, F32, F64, I8, I16, I32, I64, U8, U16, U32, U64, Bool], T => {
        let array = ArrayD::from_shape_vec(shape, tensor.into_values::<T>()?).map_err(Error::backend)?;
        Ok(array.into_pyarray(py).into_any())
    })?)
}

/// Returns one dict for each of the `row_count` rows of `values`. All dicts share the same key objects.
fn build_dicts<'py>(
    py: Python<'py>,
    keys: &Tensor,
    values: &Tensor,
    row_count: usize,
) -> BindingResult<Vec<Bound<'py, PyDict>>> {
    let keys = export_elements(py, keys)?;
    let mut values = export_elements(py, values)?.into_iter();
    let mut dicts = Vec::with_capacity(row_count);
    for _ in 0..row_count {
        let dict = PyDict::new(py);
        for (key, value) in keys.iter().zip(&mut values) {
            dict.set_item(key, value)?;
        }
        dicts.push(dict);
    }
    Ok(dicts)
}

/// Converts each element of `tensor` to a Python `str`, `float` or `int`.
fn export_elements<'py>(py: Python<'py>, tensor: &Tensor) -> BindingResult<Vec<Bound<'py, PyAny>>> {
    if let Some(strings) = Text::downcast_slice(tensor.data()) {
        // Labels repeat, so equal strings share one Python object.
        let mut cache = HashMap::default();
        let objects = strings
            .iter()
            .map(|string| cache.entry(string).or_insert_with(|| PyString::new(py, string).into_any()).clone());
        return Ok(objects.collect());
    }

    let objects: PyResult<_> = if tensor.element_type().is_float() {
        tensor.to_numbers::<f64>()?.iter().map(|number| number.into_bound_py_any(py)).collect()
    } else {
        tensor.to_numbers::<i64>()?.iter().map(|number| number.into_bound_py_any(py)).collect()
    };
    Ok(objects?)
}
