//! Conversions between values and their protobuf messages.

use std::sync::Arc;

use bytes::Bytes;

use crate::element::{Element, ElementType, Text};
use crate::error::{Error, Result};
use crate::fact::Fact;
use crate::proto::{MapProto, Message, OptionalProto, SequenceProto, ValueKind};
use crate::value::{Map, Sequence, Tensor, Value, decode_strings, encode_strings};

impl Value {
    /// Decodes the content of a `.pb` file. The file does not record its message type, so `expected_type` selects it.
    pub fn decode(bytes: Bytes, expected_type: &Fact) -> Result<Self> {
        match expected_type {
            Fact::Tensor(_) | Fact::Unknown => Tensor::from_proto(&parse_message(bytes, "tensor")?).map(Self::from),
            Fact::Sequence(_) => decode_sequence(&parse_message(bytes, "sequence")?),
            Fact::Map(key_type, value_type) => match decode_map(&parse_message(bytes, "map")?)? {
                // An empty map does not record the type of its values.
                Self::Map(map) if map.keys().is_empty() => {
                    Map::new(Tensor::zeros(*key_type, &[0])?, Tensor::zeros(*value_type, &[0])?).map(Self::from)
                }
                map => Ok(map),
            },
            Fact::Optional(_) => decode_optional(&parse_message(bytes, "optional")?),
        }
    }

    /// Encodes this value as the content of a `.pb` file, in a message called `name`.
    pub fn encode(&self, name: &str) -> Result<Vec<u8>> {
        let name_field = Some(name.to_owned());
        Ok(match self {
            Self::Tensor(tensor) => tensor.to_proto(name).encode_to_vec(),
            Self::Sequence(items) => {
                SequenceProto { name: name_field, ..encode_sequence(items.iter())? }.encode_to_vec()
            }
            Self::Map(map) => MapProto { name: name_field, ..encode_map(map)? }.encode_to_vec(),
            Self::Optional(item) => {
                OptionalProto { name: name_field, ..encode_optional(item.as_deref())? }.encode_to_vec()
            }
        })
    }
}

fn parse_message<M: Message + Default>(bytes: Bytes, kind_name: &str) -> Result<M> {
    M::decode(bytes)
        .map_err(|error| Error::invalid(format_args!("not an ONNX {kind_name}, or a truncated one ({error})")))
}

fn decode_sequence(proto: &SequenceProto) -> Result<Value> {
    let items = (proto.tensor_values.iter().map(|tensor| Tensor::from_proto(tensor).map(Value::from)))
        .chain(proto.sparse_tensor_values.iter().map(|sparse| Tensor::from_sparse(sparse).map(Value::from)))
        .chain(proto.sequence_values.iter().map(decode_sequence))
        .chain(proto.map_values.iter().map(decode_map))
        .chain(proto.optional_values.iter().map(decode_optional));
    Ok(Sequence::new(items.collect::<Result<_>>()?).into())
}

fn decode_map(proto: &MapProto) -> Result<Value> {
    let keys = match ElementType::from_code(proto.key_type().into())? {
        ElementType::String => Tensor::vector(decode_strings(&proto.string_keys)?),
        _ => Tensor::vector(proto.keys.clone()),
    };
    let value_protos = proto.values.iter().flat_map(|values| &values.tensor_values);
    let values = value_protos.map(Tensor::from_proto).collect::<Result<Vec<_>>>()?;
    if values.iter().any(|value| value.len() != 1) {
        return Err(Error::unsupported("only maps with one number or string per key are supported"));
    }
    let values = if values.is_empty() { Tensor::vector(Vec::<f32>::new()) } else { Tensor::stack(&values, 0)? };
    Map::new(keys, values).map(Value::from)
}

fn decode_optional(proto: &OptionalProto) -> Result<Value> {
    let item = (proto.tensor_value.as_ref().map(|tensor| Tensor::from_proto(tensor).map(Value::from)))
        .or_else(|| proto.sequence_value.as_ref().map(decode_sequence))
        .or_else(|| proto.map_value.as_ref().map(decode_map))
        .or_else(|| proto.optional_value.as_deref().map(decode_optional))
        .or_else(|| proto.sparse_tensor_value.as_ref().map(|sparse| Tensor::from_sparse(sparse).map(Value::from)));
    Ok(Value::Optional(item.transpose()?.map(Arc::new)))
}

fn encode_sequence(items: impl IntoIterator<Item = Value>) -> Result<SequenceProto> {
    let mut proto = SequenceProto::default();
    for item in items {
        let kind = match item {
            Value::Tensor(tensor) => {
                proto.tensor_values.push(tensor.to_proto(""));
                ValueKind::Tensor
            }
            Value::Sequence(items) => {
                proto.sequence_values.push(encode_sequence(items.iter())?);
                ValueKind::Sequence
            }
            Value::Map(map) => {
                proto.map_values.push(encode_map(&map)?);
                ValueKind::Map
            }
            Value::Optional(item) => {
                proto.optional_values.push(encode_optional(item.as_deref())?);
                ValueKind::Optional
            }
        };
        proto.elem_type = Some(kind.into());
    }
    Ok(proto)
}

fn encode_map(map: &Map) -> Result<MapProto> {
    let values = (0..map.values().len()).map(|index| map.values().index_axis(0, index).map(Value::from));
    let mut proto = MapProto {
        key_type: Some(map.keys().element_type() as i32),
        values: Some(encode_sequence(values.collect::<Result<Vec<_>>>()?)?),
        ..MapProto::default()
    };
    match Text::downcast_slice(map.keys().data()) {
        Some(keys) => proto.string_keys = encode_strings(keys),
        None => proto.keys = map.keys().to_numbers()?.into_owned(),
    }
    Ok(proto)
}

fn encode_optional(item: Option<&Value>) -> Result<OptionalProto> {
    let mut sequence = encode_sequence(item.cloned())?;
    Ok(OptionalProto {
        elem_type: sequence.elem_type,
        tensor_value: sequence.tensor_values.pop(),
        sequence_value: sequence.sequence_values.pop(),
        map_value: sequence.map_values.pop(),
        optional_value: sequence.optional_values.pop().map(Box::new),
        ..OptionalProto::default()
    })
}
