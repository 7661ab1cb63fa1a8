//! The checker: the rules of the ONNX specification, type and shape inference, and the consistency of ML operators.
//!
//! The checker reports all problems at once. Loading a model enforces only the rules that execution depends on.
//!
//! ```
//! use veronnx_onnx_ir::builder::{GraphBuilder, make_node, make_tensor_type};
//! use veronnx_onnx_ir::{ElementType, check};
//!
//! let vector = make_tensor_type(ElementType::F32, &[None]);
//! let graph = GraphBuilder::new("g").input("x", vector.clone()).output("y", vector);
//! let node = make_node("Relu", &["undefined"], &["y"]).with_attribute("slope", 1);
//! let model = graph.node(node).build_model(&[("", 21)]);
//! let codes: Vec<_> = check::check_model(&model).problems.iter().map(|problem| problem.code.name()).collect();
//! assert_eq!(codes, ["name-undefined", "attribute-unknown"]);
//! ```

mod functions;
mod structure;
mod values;

use std::path::Path;

use bytes::Bytes;

use crate::attributes::NodeAttributes;
pub use crate::error::Code;
use crate::error::{Error, ErrorKind, Result};
use crate::external::{self, SymlinkPolicy};
use crate::model::Model;
use crate::problems::ProblemCollector;
pub use crate::problems::{Location, Problem, Report, Severity};
use crate::proto::{MapProto, Message, ModelProto, OptionalProto, SequenceProto, SparseTensorProto, TensorProto};
use crate::schema::ML_DOMAIN;
use crate::{files, graph};

/// The protobuf message types that can be checked. A serialized message does not record its type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "each variant is named after its message type")]
pub enum MessageKind {
    Model,
    Tensor,
    SparseTensor,
    Sequence,
    Map,
    Optional,
}

impl std::str::FromStr for MessageKind {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let choices = [
            ("model", Self::Model),
            ("tensor", Self::Tensor),
            ("sparse-tensor", Self::SparseTensor),
            ("sequence", Self::Sequence),
            ("map", Self::Map),
            ("optional", Self::Optional),
        ];
        NodeAttributes::parse_choice("kind", name.to_ascii_lowercase().as_bytes(), &choices)
            .map_err(|error| error.with_kind(ErrorKind::Input))
    }
}

/// Checks the file at `path`, including a model's external data. Fails only if the file cannot be read.
pub fn check_file(path: impl AsRef<Path>, kind: MessageKind) -> Result<Report> {
    let path = path.as_ref();
    Ok(check_file_content(path, files::read(path)?, kind))
}

/// Like [`check_file`], for the `content` that the caller has already read from `path`.
pub fn check_file_content(path: &Path, content: Bytes, kind: MessageKind) -> Report {
    check_serialized(content, kind, Some(veronnx_system::get_parent_directory(path)))
}

/// Returns the report on a file that could not be decoded because of `error`.
pub fn report_decode_error(error: Error) -> Report {
    ProblemCollector::collect_report(|collector| collector.add_error(error.with_code(Code::NotAModel)))
}

/// Checks the serialized message `content`. External data is not loaded.
pub fn check_bytes(content: impl Into<Bytes>, kind: MessageKind) -> Report {
    check_serialized(content.into(), kind, None)
}

/// Checks a model.
pub fn check_model(model: &Model) -> Report {
    ProblemCollector::collect_report(|collector| check_model_proto(model.proto(), false, collector))
}

/// Checks a standalone tensor.
pub fn check_tensor(tensor: &TensorProto) -> Report {
    ProblemCollector::collect_report(|collector| values::check_tensor(tensor, collector))
}

/// Checks a standalone sparse tensor.
pub fn check_sparse_tensor(tensor: &SparseTensorProto) -> Report {
    ProblemCollector::collect_report(|collector| collector.add_result(tensor.validate()))
}

/// Checks a standalone sequence.
pub fn check_sequence(sequence: &SequenceProto) -> Report {
    ProblemCollector::collect_report(|collector| values::check_sequence(sequence, collector))
}

/// Checks a standalone map.
pub fn check_map(map: &MapProto) -> Report {
    ProblemCollector::collect_report(|collector| values::check_map(map, collector))
}

/// Checks a standalone optional.
pub fn check_optional(optional: &OptionalProto) -> Report {
    ProblemCollector::collect_report(|collector| values::check_optional(optional, collector))
}

fn check_serialized(content: Bytes, kind: MessageKind, model_directory: Option<&Path>) -> Report {
    let result = match kind {
        MessageKind::Model => {
            Model::from_bytes(content).map(|model| load_and_check(model.into_proto(), model_directory))
        }
        MessageKind::Tensor => decode_and_check(content, check_tensor),
        MessageKind::SparseTensor => decode_and_check(content, check_sparse_tensor),
        MessageKind::Sequence => decode_and_check(content, check_sequence),
        MessageKind::Map => decode_and_check(content, check_map),
        MessageKind::Optional => decode_and_check(content, check_optional),
    };
    result.unwrap_or_else(report_decode_error)
}

fn decode_and_check<M: Message + Default>(content: Bytes, check_message: fn(&M) -> Report) -> Result<Report> {
    let message = M::decode(content).map_err(|error| {
        Error::invalid(format_args!("not a message of the requested kind, or a truncated one ({error})"))
    })?;
    Ok(check_message(&message))
}

/// Checks `proto`, after loading its external data if `model_directory` is known.
fn load_and_check(mut proto: ModelProto, model_directory: Option<&Path>) -> Report {
    ProblemCollector::collect_report(|collector| {
        if let Some(model_directory) = model_directory {
            for load_result in external::load_tensors(&mut proto, model_directory, SymlinkPolicy::Reject) {
                collector.add_result(load_result);
            }
        }
        check_model_proto(&proto, model_directory.is_some(), collector);
    })
}

fn check_model_proto(proto: &ModelProto, has_loaded_external_data: bool, collector: &mut ProblemCollector) {
    collector.tolerates_declared_shapes = proto.opset_import.iter().any(|opset| opset.domain() == ML_DOMAIN);
    structure::check_structure(proto, has_loaded_external_data, collector);
    functions::check_functions(proto, collector);
    graph::collect_graph_problems(proto, collector);
}
