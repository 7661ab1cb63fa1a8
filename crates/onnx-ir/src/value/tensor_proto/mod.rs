//! Conversions between tensors and their protobuf messages.

mod sparse;
#[cfg(test)]
mod tests;

use bytemuck::Pod;
use bytes::Bytes;
use half::{bf16, f16};

use super::allocation::{check_allocation, count_elements};
use super::strings::{decode_strings, encode_strings};
use super::tensor::{Shape, Tensor};
use crate::element::{Element, ElementType, Text};
use crate::error::{Code, Error, Result, expect_axis_size, expect_eq};
use crate::proto::{Initializer, RAW_DATA_FIELD, TensorProto};
use crate::with_type;

const _: () = assert!(cfg!(target_endian = "little"), "raw_data is little-endian, and is read without byte swapping");

impl Tensor {
    /// Validates and decodes `proto`.
    pub fn from_proto(proto: &TensorProto) -> Result<Self> {
        decode_tensor(proto).map_err(|error| add_tensor_context(error, Code::TensorData, proto.name()))
    }

    /// Encodes this tensor as a message called `name`.
    pub fn to_proto(&self, name: &str) -> TensorProto {
        let bit_width = self.element_type().bit_width();
        let encode_raw_data = |bytes: &[u8]| {
            if bit_width < 8 { pack_codes(bytes, bit_width).into() } else { Bytes::copy_from_slice(bytes) }
        };
        TensorProto {
            name: Some(name.to_owned()),
            dims: self.shape().iter().map(|&size| size as i64).collect(),
            data_type: Some(self.element_type() as i32),
            raw_data: self.bytes().map(encode_raw_data),
            string_data: Text::downcast_slice(self.data()).map(encode_strings).unwrap_or_default(),
            ..TensorProto::default()
        }
    }
}

impl Initializer<'_> {
    /// Validates and decodes the initializer. A sparse tensor is converted to a dense one.
    pub fn to_tensor(&self) -> Result<Tensor> {
        match self {
            Self::Dense(proto) => Tensor::from_proto(proto),
            Self::Sparse(proto) => Tensor::from_sparse(proto),
        }
    }
}

fn add_tensor_context(error: Error, code: Code, name: &str) -> Error {
    let error = error.with_code(code);
    if name.is_empty() { error } else { error.with_context(format_args!("tensor '{name}'")) }
}

fn decode_shape(dims: &[i64]) -> Result<Shape> {
    let shape = dims.iter().copied().map(expect_axis_size).collect::<Result<Shape>>()?;
    if dims.iter().try_fold(1i64, |product, &size| product.checked_mul(size)).is_none() {
        return Err(Error::invalid(format_args!("the number of elements in {dims:?} overflows")));
    }
    Ok(shape)
}

fn decode_tensor(proto: &TensorProto) -> Result<Tensor> {
    let element_type = ElementType::from_code(proto.data_type().into())?;
    if proto.is_external() {
        let message = "the tensor data is in an external file: open the model by its path";
        return Err(Error::invalid(message).with_code(Code::ExternalData));
    }
    let shape = decode_shape(&proto.dims)?;
    let count = shape.iter().fold(1u128, |product, &size| product.saturating_mul(size as u128));

    let typed_field = TypedField::from_element_type(element_type);
    let mut fields = proto.non_empty_data_fields();
    let (field_name, field_len) = fields.next().unwrap_or((typed_field.name, 0));
    if let Some((other_field_name, _)) = fields.next() {
        return Err(Error::invalid(format_args!("the tensor has both {field_name} and {other_field_name}")));
    }

    if field_name == RAW_DATA_FIELD && element_type != ElementType::String {
        expect_eq("bytes of raw_data", (count * element_type.bit_width() as u128).div_ceil(8), field_len as u128)?;
        if let Some(bytes) = proto.loaded_external_data()
            && let Some(tensor) = borrow_raw_data(element_type, &shape, bytes)
        {
            return Ok(tensor);
        }
        return decode_raw_data(element_type, &shape, proto.raw_data());
    }

    expect_eq(format_args!("the field for {element_type}"), typed_field.name, field_name)?;
    let expected_len = (count * typed_field.entries_per_element).div_ceil(typed_field.elements_per_entry);
    expect_eq(format_args!("length of {field_name} for shape {shape:?}"), expected_len, field_len as u128)?;
    decode_typed_field(element_type, &shape, proto)
}

/// The repeated field of `TensorProto` that stores the elements of one type.
struct TypedField {
    name: &'static str,
    /// 2 for complex numbers, otherwise 1.
    entries_per_element: u128,
    /// More than 1 for types that are packed into bytes.
    elements_per_entry: u128,
}

impl TypedField {
    fn from_element_type(element_type: ElementType) -> Self {
        use ElementType::*;
        let name = match element_type {
            F32 | Complex64 => "float_data",
            F64 | Complex128 => "double_data",
            I64 => "int64_data",
            U32 | U64 => "uint64_data",
            String => "string_data",
            _ => "int32_data",
        };
        let entries_per_element = if matches!(element_type, Complex64 | Complex128) { 2 } else { 1 };
        let elements_per_entry = match element_type.bit_width() {
            bit_width @ 1..8 => 8 / bit_width as u128,
            _ => 1,
        };
        Self { name, entries_per_element, elements_per_entry }
    }
}

/// Returns a tensor that shares the memory of `raw_data`, or `None` if that is misaligned or requires decoding.
fn borrow_raw_data(element_type: ElementType, shape: &[usize], raw_data: &Bytes) -> Option<Tensor> {
    struct AlignedBytes(Bytes);

    impl<T: Pod> AsRef<[T]> for AlignedBytes {
        fn as_ref(&self) -> &[T] {
            bytemuck::cast_slice(&self.0)
        }
    }

    if element_type.bit_width() < 8 {
        return None;
    }
    let tensor = with_type!(element_type.storage_type(),
        [F16, Bf16, F32, F64, I8, I16, I32, I64, U8, U16, U32, U64, Complex128],
        T => {
            bytemuck::try_cast_slice::<u8, T>(raw_data).ok()?;
            Tensor::from_external::<T>(shape, AlignedBytes(raw_data.clone()))
        },
        _ => return None);
    tensor.ok()?.reinterpret(element_type).ok()
}

fn decode_raw_data(element_type: ElementType, shape: &[usize], raw_data: &[u8]) -> Result<Tensor> {
    check_allocation(element_type, shape)?;
    let bit_width = element_type.bit_width();
    if bit_width >= 8 {
        return Tensor::from_bytes(element_type, shape, raw_data);
    }

    // `Tensor::from_bytes` clears the bits above `bit_width`.
    let unpack_code = |index: usize| {
        let bit_offset = index * bit_width;
        let low_byte = raw_data[bit_offset / 8];
        let high_byte = raw_data.get(bit_offset / 8 + 1).copied().unwrap_or(0);
        (u16::from_le_bytes([low_byte, high_byte]) >> (bit_offset % 8)) as u8
    };
    let codes: Vec<_> = (0..count_elements(shape)?).map(unpack_code).collect();
    Tensor::from_bytes(element_type, shape, &codes)
}

/// Packs `codes` of `bit_width` bits each into bytes, least significant bit first.
fn pack_codes(codes: &[u8], bit_width: usize) -> Vec<u8> {
    let mut raw_data = vec![0; (codes.len() * bit_width).div_ceil(8)];
    for (index, &code) in codes.iter().enumerate() {
        let bit_offset = index * bit_width;
        let code_bytes = (u16::from(code) << (bit_offset % 8)).to_le_bytes();
        for (byte, code_byte) in raw_data[bit_offset / 8..].iter_mut().zip(code_bytes) {
            *byte |= code_byte;
        }
    }
    raw_data
}

fn decode_typed_field(element_type: ElementType, shape: &[usize], proto: &TensorProto) -> Result<Tensor> {
    use ElementType::*;
    let int32_entries = proto.int32_data.iter();
    let collect_low_bytes = || proto.int32_data.iter().map(|&entry| entry as u8).collect::<Vec<_>>();
    match element_type {
        F32 | Complex64 => Tensor::from_bytes(element_type, shape, bytemuck::cast_slice(&proto.float_data)),
        F64 | Complex128 => Tensor::from_bytes(element_type, shape, bytemuck::cast_slice(&proto.double_data)),
        I64 => Tensor::new(shape, proto.int64_data.clone()),
        U64 => Tensor::new(shape, proto.uint64_data.clone()),
        U32 => Tensor::new(shape, proto.uint64_data.iter().map(|&value| value as u32).collect()),
        String => Tensor::new(shape, decode_strings(&proto.string_data)?),
        Bool => Tensor::new(shape, int32_entries.map(|&value| value != 0).collect()),
        F16 => Tensor::new(shape, int32_entries.map(|&bits| f16::from_bits(bits as u16)).collect()),
        Bf16 => Tensor::new(shape, int32_entries.map(|&bits| bf16::from_bits(bits as u16)).collect()),
        F6E2M3 | F6E3M2 => Tensor::from_bytes(element_type, shape, &collect_low_bytes()),
        _ if element_type.is_low_precision() => decode_raw_data(element_type, shape, &collect_low_bytes()),
        _ => with_type!(element_type, [I8, I16, I32, U8, U16], T => {
            Tensor::new(shape, int32_entries.map(|&value| value as T).collect())
        }),
    }
}
