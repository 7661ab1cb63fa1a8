//! Converts one Python column to an Arrow array.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{
    Float16Type, Float32Type, Float64Type, Int8Type, Int16Type, Int32Type, Int64Type, UInt8Type, UInt16Type,
    UInt32Type, UInt64Type,
};
use arrow_array::{ArrayRef, ArrowPrimitiveType, BooleanArray, DictionaryArray, FixedSizeListArray, PrimitiveArray};
use arrow_buffer::{Buffer, ScalarBuffer};
use arrow_schema::Field;
use bytes::Bytes;
use numpy::{PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyList;
use veronnx::table::TableColumn;
use veronnx::{ElementType, Error, Tensor};

use super::ffi::{concatenate_column, import_array, import_stream};
use super::objects::import_objects;
use crate::errors::BindingResult;
use crate::inputs::import_numpy_array;

/// What `veronnx.tables.export_column` returns: values, a mask of nulls, categories, and the name of an opaque type.
type ExportedColumn<'py> = (Bound<'py, PyAny>, Option<Bound<'py, PyAny>>, Option<Bound<'py, PyAny>>, Option<String>);

pub(super) fn import_column(column: &Bound<'_, PyAny>) -> BindingResult<TableColumn> {
    if let Some(imported) = import_list_or_ndarray(column)? {
        return Ok(imported);
    }
    static EXPORT_COLUMN: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let exported = EXPORT_COLUMN.import(column.py(), "veronnx.tables", "export_column")?.call1((column,))?;
    let (values, null_mask, categories, opaque_type): ExportedColumn<'_> = exported.extract()?;
    let mut imported = match import_list_or_ndarray(&values)? {
        Some(imported) => imported,
        None if values.hasattr(intern!(column.py(), "__arrow_c_array__"))? => import_array(&values)?,
        None => {
            // A polars series arrives as a frame of one column.
            let (schema, batches) = import_stream(&values)?;
            concatenate_column(&schema, &batches, 0)?
        }
    };
    if let Some(mask) = null_mask {
        let mask = import_column(&mask)?.array;
        let mask = mask.as_boolean_opt().ok_or_else(|| Error::input("the mask of missing values is not boolean"))?;
        imported.array = arrow_select::nullif::nullif(&imported.array, mask).map_err(Error::input)?;
    }
    if let Some(categories) = categories {
        let codes = imported
            .array
            .as_primitive_opt::<Int32Type>()
            .ok_or_else(|| Error::input("the category codes are not int32"))?;
        let categories = import_column(&categories)?;
        let dictionary =
            DictionaryArray::try_new(codes.clone(), Arc::clone(&categories.array)).map_err(Error::input)?;
        return Ok(categories.with_array(Arc::new(dictionary)));
    }
    imported.opaque_type = opaque_type.or(imported.opaque_type);
    Ok(imported)
}

/// Converts a list, or a NumPy array of numbers, text or objects.
fn import_list_or_ndarray(column: &Bound<'_, PyAny>) -> BindingResult<Option<TableColumn>> {
    if let Ok(items) = column.cast::<PyList>() {
        return import_objects(items).map(Some);
    }
    let Ok(array) = column.cast::<PyUntypedArray>() else { return Ok(None) };
    // A subclass, such as a masked array, may have semantics beyond its data buffer.
    let is_subclass = !column.is_exact_instance_of::<PyUntypedArray>();
    if is_subclass || array.ndim() == 0 {
        return Ok(None);
    }
    if matches!(array.dtype().kind(), b'O' | b'U' | b'S' | b'T') {
        return import_list_or_ndarray(&array.call_method0(intern!(array.py(), "tolist"))?);
    }
    let Some(numbers) = import_numbers(array)? else { return Ok(None) };
    if array.ndim() == 1 {
        return Ok(Some(numbers.into()));
    }
    let width = i32::try_from(array.shape()[1..].iter().product::<usize>()).map_err(Error::input)?;
    let field = Arc::new(Field::new_list_field(numbers.data_type().clone(), false));
    let lists: ArrayRef = Arc::new(FixedSizeListArray::try_new(field, width, numbers, None).map_err(Error::input)?);
    Ok(Some(lists.into()))
}

/// Returns the elements of `array` in row-major order, if they are numbers. A contiguous array is not copied.
pub(super) fn import_numbers(array: &Bound<'_, PyUntypedArray>) -> BindingResult<Option<ArrayRef>> {
    struct TensorBytes(Tensor);

    impl AsRef<[u8]> for TensorBytes {
        fn as_ref(&self) -> &[u8] {
            self.0.bytes().unwrap_or_default()
        }
    }

    fn share_memory<A: ArrowPrimitiveType>(tensor: Tensor) -> ArrayRef {
        if tensor.is_empty() {
            return Arc::new(PrimitiveArray::<A>::new_null(0));
        }
        let buffer = Buffer::from(Bytes::from_owner(TensorBytes(tensor)));
        Arc::new(PrimitiveArray::<A>::new(ScalarBuffer::from(buffer), None))
    }

    let dtype = array.dtype();
    if !matches!(dtype.kind(), b'f' | b'i' | b'u' | b'b') || dtype.itemsize() > 8 {
        return Ok(None);
    }
    let tensor = import_numpy_array(array)?;
    Ok(Some(match tensor.element_type() {
        ElementType::Bool => Arc::new(BooleanArray::from(tensor.into_values::<bool>()?)),
        ElementType::F16 => share_memory::<Float16Type>(tensor),
        ElementType::F32 => share_memory::<Float32Type>(tensor),
        ElementType::F64 => share_memory::<Float64Type>(tensor),
        ElementType::I8 => share_memory::<Int8Type>(tensor),
        ElementType::I16 => share_memory::<Int16Type>(tensor),
        ElementType::I32 => share_memory::<Int32Type>(tensor),
        ElementType::I64 => share_memory::<Int64Type>(tensor),
        ElementType::U8 => share_memory::<UInt8Type>(tensor),
        ElementType::U16 => share_memory::<UInt16Type>(tensor),
        ElementType::U32 => share_memory::<UInt32Type>(tensor),
        ElementType::U64 => share_memory::<UInt64Type>(tensor),
        _ => return Ok(None),
    }))
}
