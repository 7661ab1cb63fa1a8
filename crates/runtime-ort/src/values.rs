//! Converts values to and from onnxruntime's types.

use ort::session::SessionInputValue;
use ort::value::{DynValue, DynValueTypeMarker, TensorElementType, TensorRef, ValueType};
use veronnx_onnx_ir::{ElementType, Error, Map, Result, Sequence, Tensor, Text, Value, with_type};

use crate::error::convert_error;

/// As `with_type!`, for the element types that have the same Rust representation in veronnx and in `ort`.
macro_rules! with_primitive_type {
    ($element_type:expr, $alias:ident => $body:expr) => {
        with_type!($element_type, [F16, Bf16, F32, F64, I8, I16, I32, I64, U8, U16, U32, U64, Bool], $alias => $body)
    };
}

fn create_unsupported_error(value_type: impl std::fmt::Display) -> Error {
    Error::unsupported(format_args!("veronnx cannot exchange {value_type} with onnxruntime"))
}

/// Converts `value` to an input. Numeric tensors are not copied.
pub(crate) fn convert_input(value: &Value) -> Result<SessionInputValue<'_>> {
    match value {
        Value::Tensor(tensor) if tensor.element_type() == ElementType::String => Ok(convert_strings(tensor)?.into()),
        Value::Tensor(tensor) => with_primitive_type!(tensor.element_type(), T => {
            Ok(TensorRef::<T>::from_array_view((tensor.shape(), tensor.values::<T>()?)).map_err(convert_error)?.into())
        }),
        Value::Map(map) => convert_map(map),
        Value::Sequence(_) | Value::Optional(_) => Err(create_unsupported_error("sequences or optionals as inputs")),
    }
}

fn convert_map(map: &Map) -> Result<SessionInputValue<'_>> {
    with_type!(map.values().element_type(), [F32, F64, I64], T => {
        let values = (map.values().shape(), map.values().values::<T>()?.to_vec());
        let values = ort::value::Tensor::from_array(values).map_err(convert_error)?;
        if map.keys().element_type() == ElementType::String {
            Ok(ort::value::Map::new_kv(convert_strings(map.keys())?, values).map_err(convert_error)?.into())
        } else {
            let keys = (map.keys().shape(), map.keys().to_numbers::<i64>()?.into_owned());
            let keys = ort::value::Tensor::from_array(keys).map_err(convert_error)?;
            Ok(ort::value::Map::new_kv(keys, values).map_err(convert_error)?.into())
        }
    })
}

fn convert_strings(tensor: &Tensor) -> Result<ort::value::Tensor<String>> {
    let texts: Vec<_> = tensor.values::<Text>()?.iter().map(Text::to_string).collect();
    ort::value::Tensor::from_string_array((tensor.shape(), texts.as_slice())).map_err(convert_error)
}

/// Copies an output of onnxruntime.
pub(crate) fn convert_output(value: &DynValue) -> Result<Value> {
    let convert_shape = |shape: &[i64]| shape.iter().map(|&size| size as usize).collect::<Vec<_>>();
    match value.dtype() {
        ValueType::Tensor { ty: TensorElementType::String, .. } => {
            let (shape, texts) = value.try_extract_strings().map_err(convert_error)?;
            Tensor::new(&convert_shape(shape), texts.into_iter().map(Text::from).collect()).map(Value::from)
        }
        ValueType::Tensor { ty: element_type, .. } => with_primitive_type!(convert_element_type(*element_type)?, T => {
            let (shape, values) = value.try_extract_tensor::<T>().map_err(convert_error)?;
            Tensor::new(&convert_shape(shape), values.to_vec()).map(Value::from)
        }),
        ValueType::Sequence(_) => {
            let items = value.try_extract_sequence::<DynValueTypeMarker>().map_err(convert_error)?;
            Ok(Sequence::new(items.iter().map(convert_output).collect::<Result<_>>()?).into())
        }
        ValueType::Map { key: TensorElementType::String, .. } => {
            let entries = value.try_extract_key_values::<String, f32>().map_err(convert_error)?;
            let (keys, values): (Vec<Text>, _) = entries.into_iter().map(|(key, value)| (key.into(), value)).unzip();
            Map::new(Tensor::vector(keys), Tensor::vector(values)).map(Value::from)
        }
        ValueType::Map { .. } => {
            let (keys, values) = value.try_extract_key_values::<i64, f32>().map_err(convert_error)?.into_iter().unzip();
            Map::new(Tensor::vector(keys), Tensor::vector(values)).map(Value::from)
        }
        value_type => Err(create_unsupported_error(value_type)),
    }
}

/// onnxruntime uses the ONNX codes for element types.
fn convert_element_type(element_type: TensorElementType) -> Result<ElementType> {
    ElementType::from_code(ort::sys::ONNXTensorElementDataType::from(element_type) as i64)
}
