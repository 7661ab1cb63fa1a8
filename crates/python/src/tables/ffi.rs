//! Imports data through the Arrow PyCapsule interface, which pyarrow, polars and others implement.
#![expect(unsafe_code, reason = "the interface passes C structures, and avoids a copy of every column")]

use arrow_array::ffi::{FFI_ArrowArray, FFI_ArrowSchema, from_ffi};
use arrow_array::ffi_stream::RecordBatchStreamReader;
use arrow_array::{RecordBatch, RecordBatchReader, make_array, new_empty_array};
use arrow_schema::{Field, Schema, SchemaRef};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use veronnx::Error;
use veronnx::table::TableColumn;

use crate::errors::BindingResult;

/// Reads all record batches of an object that has `__arrow_c_stream__`.
pub(super) fn import_stream(table: &Bound<'_, PyAny>) -> BindingResult<(SchemaRef, Vec<RecordBatch>)> {
    let capsule =
        table.call_method0(intern!(table.py(), "__arrow_c_stream__"))?.cast_into::<PyCapsule>().map_err(PyErr::from)?;
    let pointer = capsule.pointer_checked(Some(c"arrow_array_stream"))?;
    // SAFETY: a capsule of this name holds an `ArrowArrayStream`. `from_raw` moves it out and marks it as released.
    let reader = unsafe { RecordBatchStreamReader::from_raw(pointer.cast().as_ptr()) }.map_err(Error::input)?;
    let schema = reader.schema();
    // A producer may compute the batches on threads that need the GIL.
    let batches = table.py().detach(|| reader.collect::<Result<_, _>>());
    Ok((schema, batches.map_err(Error::input)?))
}

/// Concatenates the column at `index` of all `batches`.
pub(super) fn concatenate_column(schema: &Schema, batches: &[RecordBatch], index: usize) -> BindingResult<TableColumn> {
    let field = schema.field(index);
    let chunks: Vec<_> = batches.iter().map(|batch| &**batch.column(index)).collect();
    let array = if chunks.is_empty() {
        new_empty_array(field.data_type())
    } else {
        arrow_select::concat::concat(&chunks).map_err(Error::input)?
    };
    Ok(TableColumn::from_field(field, array))
}

/// Reads an object that has `__arrow_c_array__`.
pub(super) fn import_array(column: &Bound<'_, PyAny>) -> BindingResult<TableColumn> {
    let capsules = column.call_method0(intern!(column.py(), "__arrow_c_array__"))?;
    let (schema_capsule, array_capsule): (Bound<'_, PyCapsule>, Bound<'_, PyCapsule>) = capsules.extract()?;
    let schema_pointer = schema_capsule.pointer_checked(Some(c"arrow_schema"))?;
    let array_pointer = array_capsule.pointer_checked(Some(c"arrow_array"))?;
    // SAFETY: capsules of these names hold an `ArrowSchema`, and an `ArrowArray` that conforms to it. `from_raw` moves
    // each out and marks it as released.
    let (schema, data) = unsafe {
        let schema = FFI_ArrowSchema::from_raw(schema_pointer.cast().as_ptr());
        let data = from_ffi(FFI_ArrowArray::from_raw(array_pointer.cast().as_ptr()), &schema);
        (schema, data)
    };
    let field = Field::try_from(&schema).map_err(Error::input)?;
    Ok(TableColumn::from_field(&field, make_array(data.map_err(Error::input)?)))
}
