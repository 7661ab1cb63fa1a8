//! Writes the results of the passes back to the model's protobuf messages, so that the result is standard ONNX.

mod names;
mod rewrite;
mod zip_maps;

use veronnx_onnx_ir::schema::normalize_domain;
use veronnx_onnx_ir::{Model, Result, Value};

use self::rewrite::Rewriter;
pub use self::zip_maps::remove_zip_maps;
use super::constants::ConstantBranches;
use crate::device::Device;

/// Returns `model` without dead, identity and duplicate nodes, and with constants folded by `host`, in subgraphs too.
///
/// The inputs, outputs, functions and metadata are unchanged.
pub fn simplify_model(model: &Model, host: &dyn Device<Value>) -> Result<Model> {
    model.to_typed()?;

    // Training refers to values by name, and differentiates the original nodes.
    let mut nodes = model.graph().collect_graphs().into_iter().flat_map(|graph| &graph.node);
    if nodes.any(|node| node.op_type() == "Gradient") || !model.proto().training_info.is_empty() {
        return Ok(model.clone());
    }

    let mut proto = model.proto().clone();
    proto.upgrade_to_ir4();
    if let Some(graph) = &mut proto.graph {
        names::make_names_unique(graph);
    }
    let model = Model::from_proto(proto)?;
    let mut typed_model = model.to_typed()?;
    let replacements = super::apply_standard_passes(&mut typed_model, host, ConstantBranches::Keep);

    let mut proto = model.into_proto();
    let default_import = proto.opset_import.iter().find(|import| normalize_domain(import.domain()).is_empty());
    let opset_version = default_import.map(|import| import.version());
    if let Some(graph) = &mut proto.graph {
        Rewriter::new(&typed_model, &replacements, opset_version).rewrite_main_graph(graph);
    }
    Model::from_proto(proto)
}
