//! Structure-aware mutation of a model's values, shapes and edges. Byte-level mutations rarely yield a valid message.

use fastrand::Rng;
use veronnx_onnx_ir::proto::{AttributeProto, GraphProto, Message, ModelProto, TensorProto};
use veronnx_onnx_ir::{ElementType, Result, Tensor};

const BOUNDARY_INTEGERS: [i64; 12] = [0, 1, -1, 2, -2, 3, 17, 1 << 31, 1 << 32, 1 << 62, i64::MAX, i64::MIN];
const BOUNDARY_FLOATS: [f32; 8] = [0.0, -1.0, 0.5, 1e-30, 1e30, -1e30, f32::INFINITY, f32::NAN];

/// Mutates the model in `buffer[..size]` in place, and returns its new size.
///
/// Returns `None` if the fuzzer should apply a byte-level mutation instead: for half of the seeds,
/// for an input that is not a model, and for a result that does not fit in `buffer`.
pub fn mutate_model(buffer: &mut [u8], size: usize, seed: u32) -> Option<usize> {
    let mut rng = Rng::with_seed(seed.into());
    let mut model = ModelProto::decode(&buffer[..size]).ok()?;
    if !rng.bool() {
        return None;
    }

    for _ in 0..rng.usize(1..4) {
        match rng.u8(..16) {
            0 => choose_mut(&mut model.opset_import, &mut rng)?.version = Some(rng.i64(1..30)),
            _ => _ = mutate_graph(model.graph.as_mut()?, &mut rng),
        }
    }

    let encoded_model = model.encode_to_vec();
    buffer.get_mut(..encoded_model.len())?.copy_from_slice(&encoded_model);
    Some(encoded_model.len())
}

/// Returns a random element of `items`, or `None` if `items` is empty.
fn choose_mut<'a, T>(items: &'a mut [T], rng: &mut Rng) -> Option<&'a mut T> {
    items.get_mut(rng.usize(..items.len().max(1)))
}

/// Mutates an initializer, an attribute or a node input. Returns `None` if `graph` has none of the chosen kind.
fn mutate_graph(graph: &mut GraphProto, rng: &mut Rng) -> Option<()> {
    match rng.u8(..8) {
        0..4 => mutate_tensor(choose_mut(&mut graph.initializer, rng)?, rng),
        4..7 => {
            let node = choose_mut(&mut graph.node, rng)?;
            mutate_attribute(choose_mut(&mut node.attribute, rng)?, rng)
        }
        _ => {
            let name = rng.choice(Vec::from_iter(graph.defined_names().chain([""])))?.to_owned();
            let node = choose_mut(&mut graph.node, rng)?;
            *choose_mut(&mut node.input, rng)? = name;
            Some(())
        }
    }
}

fn mutate_attribute(attribute: &mut AttributeProto, rng: &mut Rng) -> Option<()> {
    let integer = rng.choice(BOUNDARY_INTEGERS)?;
    let float = rng.choice(BOUNDARY_FLOATS)?;
    for value in attribute.i.iter_mut().chain(choose_mut(&mut attribute.ints, rng)) {
        *value = integer;
    }
    for value in attribute.f.iter_mut().chain(choose_mut(&mut attribute.floats, rng)) {
        *value = float;
    }
    if rng.u8(..8) == 0 {
        attribute.ints.pop();
        attribute.floats.pop();
        attribute.strings.pop();
    }

    match &mut attribute.t {
        Some(tensor) => mutate_tensor(tensor, rng),
        None => mutate_graph(attribute.g.as_mut()?, rng),
    }
}

fn mutate_tensor(proto: &mut TensorProto, rng: &mut Rng) -> Option<()> {
    let tensor = Tensor::from_proto(proto).ok()?;
    let mutated_tensor = if rng.bool() { mutate_element(&tensor, rng) } else { mutate_shape(&tensor, rng) };
    *proto = mutated_tensor.ok()?.to_proto(proto.name());
    Some(())
}

/// Replaces at most one element of `tensor` with a boundary value.
fn mutate_element(tensor: &Tensor, rng: &mut Rng) -> Result<Tensor> {
    let replacement = match tensor.element_type() {
        ElementType::F32 | ElementType::F64 => Tensor::vector(Vec::from_iter(rng.choice(BOUNDARY_FLOATS))),
        _ => Tensor::vector(Vec::from_iter(rng.choice(BOUNDARY_INTEGERS))),
    };
    let len = tensor.len();
    let elements = Tensor::concat(&[&tensor.reshape(&[len])?, &replacement.cast(tensor.element_type())?], 0)?;

    let replaced_index = rng.usize(..=len);
    let indices: Vec<_> = (0..len).map(|index| if index == replaced_index { len } else { index }).collect();
    elements.take(0, &indices)?.reshape(tensor.shape())
}

/// Inserts, removes or resizes one axis of `tensor`.
fn mutate_shape(tensor: &Tensor, rng: &mut Rng) -> Result<Tensor> {
    let shape = tensor.shape();
    let axis = rng.usize(..=tensor.rank());
    match (rng.u8(..4), shape.get(axis)) {
        (0, _) | (_, None | Some(0)) => tensor.reshape(&[&shape[..axis], &[1], &shape[axis..]].concat()),
        (1, _) => tensor.index_axis(axis, 0),
        (_, Some(&size)) => {
            let indices: Vec<_> = (0..rng.usize(..=size + 2)).map(|index| index % size).collect();
            tensor.take(axis, &indices)
        }
    }
}
