//! Validation of serialized tensors, sequences, maps and optionals.

use crate::element::ElementType;
use crate::error::{Code, Result};
use crate::problems::ProblemCollector;
use crate::proto::{MapProto, OptionalProto, Segment, SequenceProto, SparseTensorProto, TensorProto, ValueKind};
use crate::value::Tensor;

pub(super) fn check_tensor(proto: &TensorProto, collector: &mut ProblemCollector) {
    match &proto.segment {
        Some(segment) => check_tensor_segment(proto, segment, collector),
        None => collector.add_result(Tensor::from_proto(proto).map(drop)),
    }
}

fn check_tensor_segment(proto: &TensorProto, segment: &Segment, collector: &mut ProblemCollector) {
    let begin = segment.begin();
    let end = segment.end();
    let element_count = proto.dims.iter().fold(1i64, |product, &size| product.saturating_mul(size));
    if begin < 0 || begin > end || end > element_count {
        let name = proto.name();
        let message = format_args!("tensor '{name}': the segment {begin}..{end} is not within 0..{element_count}");
        collector.add_problem(Code::TensorData, message);
    }

    if let Err(error) = Tensor::from_proto(proto) {
        // The message may contain only the elements of the segment.
        let segment_proto = TensorProto { dims: vec![end.saturating_sub(begin)], ..proto.clone() };
        if Tensor::from_proto(&segment_proto).is_err() {
            collector.add_error(error);
        }
    }
}

pub(super) fn decode_key_type(code: i32) -> Result<ElementType> {
    ElementType::from_code(code.into())?.expect_map_key()
}

/// The items of a sequence or an optional, by kind.
struct ContainerItems<'a> {
    tensors: &'a [TensorProto],
    sparse_tensors: &'a [SparseTensorProto],
    sequences: &'a [SequenceProto],
    maps: &'a [MapProto],
    optionals: &'a [OptionalProto],
}

impl<'a> ContainerItems<'a> {
    fn from_sequence(proto: &'a SequenceProto) -> Self {
        Self {
            tensors: &proto.tensor_values,
            sparse_tensors: &proto.sparse_tensor_values,
            sequences: &proto.sequence_values,
            maps: &proto.map_values,
            optionals: &proto.optional_values,
        }
    }

    fn from_optional(proto: &'a OptionalProto) -> Self {
        Self {
            tensors: proto.tensor_value.as_slice(),
            sparse_tensors: proto.sparse_tensor_value.as_slice(),
            sequences: proto.sequence_value.as_slice(),
            maps: proto.map_value.as_slice(),
            optionals: proto.optional_value.as_deref().map_or(&[], std::slice::from_ref),
        }
    }

    fn count_by_kind(&self) -> [(ValueKind, usize); 5] {
        [
            (ValueKind::Tensor, self.tensors.len()),
            (ValueKind::SparseTensor, self.sparse_tensors.len()),
            (ValueKind::Sequence, self.sequences.len()),
            (ValueKind::Map, self.maps.len()),
            (ValueKind::Optional, self.optionals.len()),
        ]
    }

    fn count_items(&self) -> usize {
        self.count_by_kind().iter().map(|&(_, count)| count).sum()
    }

    /// Checks that all items are of the kind `elem_type`. `container` names the container in messages.
    fn check_kind(&self, container: &str, elem_type: i32, collector: &mut ProblemCollector) {
        let Ok(expected) = ValueKind::try_from(elem_type) else {
            collector
                .add_problem(Code::Container, format_args!("the {container} has the unknown elem_type {elem_type}"));
            return;
        };
        for (actual, count) in self.count_by_kind() {
            if count > 0 && actual != expected {
                let message = format_args!("the {container} has the elem_type {expected:?}, but contains a {actual:?}");
                collector.add_problem(Code::Container, message);
            }
        }
    }

    fn check_items(&self, collector: &mut ProblemCollector) {
        for tensor in self.tensors {
            check_tensor(tensor, collector);
        }
        for sparse_tensor in self.sparse_tensors {
            collector.add_result(sparse_tensor.validate());
        }
        for sequence in self.sequences {
            check_sequence(sequence, collector);
        }
        for map in self.maps {
            check_map(map, collector);
        }
        for optional in self.optionals {
            check_optional(optional, collector);
        }
    }
}

pub(super) fn check_sequence(proto: &SequenceProto, collector: &mut ProblemCollector) {
    let items = ContainerItems::from_sequence(proto);
    if proto.elem_type() == 0 {
        collector.add_problem(Code::Container, "the sequence has no elem_type");
    } else {
        items.check_kind("sequence", proto.elem_type(), collector);
    }
    items.check_items(collector);
}

pub(super) fn check_optional(proto: &OptionalProto, collector: &mut ProblemCollector) {
    let items = ContainerItems::from_optional(proto);
    items.check_kind("optional", proto.elem_type(), collector);
    items.check_items(collector);
}

pub(super) fn check_map(proto: &MapProto, collector: &mut ProblemCollector) {
    match decode_key_type(proto.key_type()) {
        Ok(key_type) => {
            let (wrong_field, wrong_field_len) = match key_type {
                ElementType::String => ("keys", proto.keys.len()),
                _ => ("string_keys", proto.string_keys.len()),
            };
            if wrong_field_len > 0 {
                let message = format_args!("the map's key_type is {key_type}, but the field {wrong_field} is set");
                collector.add_problem(Code::Container, message);
            }
        }
        Err(error) => collector.add_error(error.with_code(Code::Container)),
    }

    let key_count = proto.keys.len() + proto.string_keys.len();
    let value_count = proto.values.as_ref().map_or(0, |values| ContainerItems::from_sequence(values).count_items());
    if key_count != value_count {
        collector.add_problem(Code::Container, format_args!("the map has {key_count} keys and {value_count} values"));
    }
    if let Some(values) = &proto.values {
        check_sequence(values, collector);
    }
}
