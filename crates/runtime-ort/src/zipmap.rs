//! Reads a ZipMap's output from the matrix that it was built from.
//!
//! onnxruntime's C API copies each map of a sequence into several new values, which takes ten times as long as a run
//! of a small model. onnxruntime still executes the ZipMap node, so its checks and its time are unchanged.

use std::collections::HashSet;

use bytes::Bytes;
use veronnx_onnx_ir::ops::ml::ZipMap;
use veronnx_onnx_ir::proto::{GraphProto, Message, ModelProto, ValueInfoProto};
use veronnx_onnx_ir::view::GraphView;
use veronnx_onnx_ir::{Fact, Model, Sequence, Tensor, Value};

/// A graph output that a ZipMap node produces.
pub(crate) struct ZipMapOutput {
    pub output_name: String,
    /// The node's input.
    pub matrix_name: String,
    keys: Tensor,
}

impl ZipMapOutput {
    pub fn find_all(model: &Model) -> Vec<Self> {
        let graph = GraphView::new(model);
        let mut zipmaps = Vec::new();
        // Loading is timed, so only the producers of graph outputs are parsed, and no forest.
        for node in graph.nodes().iter().filter(|node| !node.is_tree_ensemble()) {
            if let Some(output_name) = node.output(0).filter(|name| is_graph_output(model, name))
                && let Some(ZipMap { labels }) = node.downcast()
                && let Some(matrix_name) = node.input(0).filter(|name| graph.find_producer(name).is_some())
                && has_distinct_elements(labels)
            {
                zipmaps.push(Self {
                    output_name: output_name.to_owned(),
                    matrix_name: matrix_name.to_owned(),
                    keys: labels.clone(),
                });
            }
        }
        zipmaps
    }

    /// Creates the sequence of maps, if `matrix` has one column per key.
    pub fn create_sequence(&self, matrix: &Value) -> Option<Value> {
        let matrix = matrix.tensor().ok().filter(|matrix| matrix.rank() == 2)?;
        Sequence::from_table(self.keys.clone(), matrix.clone()).ok().map(Value::from)
    }
}

fn is_graph_output(model: &Model, name: &str) -> bool {
    model.graph().output.iter().any(|output| output.name() == name)
}

fn has_distinct_elements(tensor: &Tensor) -> bool {
    let distinct_elements: HashSet<_> = (0..tensor.len()).map(|index| tensor.format_element(index)).collect();
    distinct_elements.len() == tensor.len()
}

/// Serializes `model` with the matrix of each of `zipmaps` as an additional output.
pub(crate) fn serialize_with_matrices(model: &Model, zipmaps: &[ZipMapOutput]) -> Bytes {
    let names = zipmaps.iter().map(|zipmap| &zipmap.matrix_name).filter(|name| !is_graph_output(model, name));
    let names: HashSet<_> = names.collect();
    if names.is_empty() {
        return model.to_bytes();
    }
    let output = names.into_iter().map(|name| ValueInfoProto::new(name, &Fact::Unknown)).collect();
    let extra_outputs =
        ModelProto { graph: Some(GraphProto { output, ..GraphProto::default() }), ..ModelProto::default() };
    // Protobuf merges concatenated messages, so the model is not encoded again while its loading is timed.
    [&model.to_bytes()[..], &extra_outputs.encode_to_vec()].concat().into()
}
