//! The element types that are exchanged with NumPy as raw bytes: the complex types, and those of `ml_dtypes`.

use pyo3::prelude::*;
use veronnx::ElementType::{self, *};

const DTYPE_NAMES: [(ElementType, &str); 15] = [
    (Complex64, "complex64"),
    (Complex128, "complex128"),
    (Bf16, "bfloat16"),
    (F8E4M3Fn, "float8_e4m3fn"),
    (F8E4M3FnUz, "float8_e4m3fnuz"),
    (F8E5M2, "float8_e5m2"),
    (F8E5M2FnUz, "float8_e5m2fnuz"),
    (F8E8M0, "float8_e8m0fnu"),
    (F6E2M3, "float6_e2m3fn"),
    (F6E3M2, "float6_e3m2fn"),
    (F4E2M1, "float4_e2m1fn"),
    (U4, "uint4"),
    (I4, "int4"),
    (U2, "uint2"),
    (I2, "int2"),
];

/// Returns the element type of the dtype named `dtype_name`, if it is in `DTYPE_NAMES`.
pub(crate) fn find_element_type(dtype_name: &str) -> Option<ElementType> {
    DTYPE_NAMES.iter().find(|(_, name)| *name == dtype_name).map(|&(element_type, _)| element_type)
}

/// Returns the dtype name of `element_type` if it is in `DTYPE_NAMES`, and registers that name with NumPy.
pub(crate) fn load_dtype_name(py: Python<'_>, element_type: ElementType) -> PyResult<Option<&'static str>> {
    let Some(&(_, name)) = DTYPE_NAMES.iter().find(|(candidate, _)| *candidate == element_type) else {
        return Ok(None);
    };
    py.import("ml_dtypes")?;
    Ok(Some(name))
}
