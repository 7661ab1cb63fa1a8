//! Conversion of tensors between element types.

use std::str::FromStr;

use half::slice::HalfFloatSliceExt;
use half::vec::HalfFloatVecExt;
use veronnx_onnx_ir::{ElementType, Error, Result, Rounding, Tensor, Text, f16};

/// Casts `tensor` to `target_type` with the default rounding mode.
pub(crate) fn cast(tensor: &Tensor, target_type: ElementType) -> Result<Tensor> {
    cast_with_rounding(tensor, target_type, Rounding::default())
}

pub(crate) fn cast_with_rounding(tensor: &Tensor, target_type: ElementType, rounding: Rounding) -> Result<Tensor> {
    let shape = tensor.shape();
    match (tensor.element_type(), target_type) {
        (source_type, target_type) if source_type == target_type => Ok(tensor.clone()),
        (ElementType::Bool, ElementType::String) => cast(&cast(tensor, ElementType::I32)?, target_type),
        (_, ElementType::String) => {
            Tensor::new(shape, (0..tensor.len()).map(|index| format_element(tensor, index)).collect())
        }
        (ElementType::String, _) => cast_with_rounding(&parse_strings(tensor, target_type)?, target_type, rounding),
        // A cast between integer types truncates to the low bits.
        (source_type, _)
            if (source_type.is_integer() || source_type.integer_range().is_some())
                && target_type.is_low_precision()
                && target_type.integer_range().is_some() =>
        {
            Tensor::from_bytes(target_type, shape, &tensor.to_numbers::<u8>()?)
        }
        _ if target_type.is_low_precision() => Tensor::new(
            shape,
            tensor.to_numbers::<f64>()?.iter().map(|&number| target_type.encode(number, rounding)).collect(),
        )?
        .reinterpret(target_type),
        (ElementType::F32, ElementType::F16) => Tensor::new(shape, Vec::<f16>::from_f32_slice(tensor.values()?)),
        (ElementType::F16, ElementType::F32) => Tensor::new(shape, tensor.values::<f16>()?.to_f32_vec()),
        _ => tensor.cast(target_type),
    }
}

fn format_element(tensor: &Tensor, index: usize) -> Text {
    match tensor.format_element(index).as_str() {
        "inf" => "INF".into(),
        "-inf" => "-INF".into(),
        text => text.into(),
    }
}

/// Parses strings into a type that can be cast to `target_type` without double rounding.
fn parse_strings(tensor: &Tensor, target_type: ElementType) -> Result<Tensor> {
    fn parse_all<T: FromStr>(texts: &[Text]) -> Result<Vec<T>> {
        let parse_number =
            |text: &Text| text.trim().parse().map_err(|_| Error::input(format_args!("'{text}' is not a number")));
        texts.iter().map(parse_number).collect()
    }

    let shape = tensor.shape();
    let texts = tensor.values::<Text>()?;
    let parse_as_f64 = |_| Tensor::new(shape, parse_all::<f64>(texts)?);
    match target_type {
        ElementType::F32 => Tensor::new(shape, parse_all::<f32>(texts)?),
        ElementType::U64 => parse_all::<u64>(texts).map_or_else(parse_as_f64, |numbers| Tensor::new(shape, numbers)),
        _ if target_type.is_integer() => {
            parse_all::<i64>(texts).map_or_else(parse_as_f64, |numbers| Tensor::new(shape, numbers))
        }
        _ => Tensor::new(shape, parse_all::<f64>(texts)?),
    }
}
