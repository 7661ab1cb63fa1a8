//! Conversions between facts and declared types.

use std::sync::Arc;

use super::dim::Dim;
use super::{Fact, TensorFact};
use crate::element::ElementType;
use crate::error::{Error, Result};
use crate::proto::{
    ContainerType, Dimension, DimensionValue, MapType, TensorShapeProto, TensorType, TypeProto, TypeValue,
    ValueInfoProto,
};

impl Fact {
    /// Decodes a declared type. A sparse tensor type is treated as dense.
    pub fn from_proto(proto: Option<&TypeProto>) -> Result<Self> {
        let decode_item = |container: &ContainerType| Self::from_proto(container.elem_type.as_deref()).map(Box::new);
        match proto.and_then(|proto| proto.value.as_ref()) {
            None => Ok(Self::Unknown),
            Some(TypeValue::Tensor(tensor) | TypeValue::SparseTensor(tensor)) => decode_tensor_type(tensor),
            Some(TypeValue::Sequence(sequence)) => decode_item(sequence).map(Self::Sequence),
            Some(TypeValue::Optional(optional)) => decode_item(optional).map(Self::Optional),
            Some(TypeValue::Map(map)) => decode_map_type(map),
            Some(TypeValue::Opaque(_)) => Err(Error::unsupported("opaque types are not supported")),
        }
    }

    /// Encodes the type and shape as a declaration.
    pub fn to_proto(&self) -> TypeProto {
        let encode_item = |item: &Self| ContainerType { elem_type: Some(Box::new(item.to_proto())) };
        let value = match self {
            Self::Unknown => None,
            Self::Tensor(tensor) => Some(TypeValue::Tensor(TensorType {
                elem_type: Some(tensor.element_type as i32),
                shape: tensor.dims.as_ref().map(|dims| TensorShapeProto { dim: dims.iter().map(encode_dim).collect() }),
            })),
            Self::Sequence(item) => Some(TypeValue::Sequence(encode_item(item))),
            Self::Optional(item) => Some(TypeValue::Optional(encode_item(item))),
            Self::Map(key_type, value_type) => Some(TypeValue::Map(MapType {
                key_type: Some(*key_type as i32),
                value_type: Some(Box::new(Self::from(TensorFact::from_shape(*value_type, &[])).to_proto())),
            })),
        };
        TypeProto { value, denotation: None }
    }
}

impl ValueInfoProto {
    /// Declares the value `name`. If `fact` is [`Fact::Unknown`], the declaration has no type.
    pub fn new(name: &str, fact: &Fact) -> Self {
        let declared_type = (*fact != Fact::Unknown).then(|| fact.to_proto());
        Self { name: Some(name.to_owned()), r#type: declared_type, ..Self::default() }
    }
}

fn decode_tensor_type(proto: &TensorType) -> Result<Fact> {
    if proto.elem_type() == 0 {
        return Ok(Fact::Unknown);
    }
    let dims = proto.shape.as_ref().map(|shape| shape.dim.iter().map(decode_dim).collect());
    Ok(TensorFact::new(ElementType::from_code(proto.elem_type().into())?, dims).into())
}

fn decode_map_type(proto: &MapType) -> Result<Fact> {
    let key_type = ElementType::from_code(proto.key_type().into())?.expect_map_key()?;
    match Fact::from_proto(proto.value_type.as_deref())? {
        Fact::Tensor(value_fact) => Ok(Fact::Map(key_type, value_fact.element_type)),
        value_fact => Err(Error::unsupported(format_args!("maps of {value_fact} are not supported"))),
    }
}

fn decode_dim(dim: &Dimension) -> Dim {
    match &dim.value {
        // Some exporters write -1 for a dynamic dimension.
        Some(DimensionValue::Value(size)) => usize::try_from(*size).ok().into(),
        Some(DimensionValue::Param(name)) if !name.is_empty() => Dim::Named(Arc::new(name.clone())),
        _ => Dim::Unknown,
    }
}

fn encode_dim(dim: &Dim) -> Dimension {
    let value = match dim {
        Dim::Known(size) => Some(DimensionValue::Value(*size as i64)),
        Dim::Named(name) => Some(DimensionValue::Param(name.to_string())),
        Dim::Unknown => None,
    };
    Dimension { value, denotation: None }
}
