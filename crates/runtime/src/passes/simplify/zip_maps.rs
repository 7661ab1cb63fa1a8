//! Replaces ZipMap nodes with their score tensors.

use veronnx_onnx_ir::builder::make_tensor_type;
use veronnx_onnx_ir::proto::{GraphProto, NodeProto, OperatorSetIdProto, StringStringEntryProto, ValueInfoProto};
use veronnx_onnx_ir::schema::{ML_DOMAIN, normalize_domain};
use veronnx_onnx_ir::{Error, Fact, Model, Result, TypedModel};

use super::names::make_names_unique;

const LABELS_METADATA_KEY: &str = "classlabels";

/// Returns `model` with a score tensor instead of each ZipMap's sequence of maps.
///
/// The metadata entry `classlabels` of the result lists the labels of the columns.
pub fn remove_zip_maps(model: &Model) -> Result<Model> {
    let mut proto = model.proto().clone();
    let mut label_lists = Vec::new();
    if let Some(main_graph) = &mut proto.graph {
        make_names_unique(main_graph);
        main_graph.visit_mut(&mut |graph| label_lists.extend(graph.node.iter_mut().filter_map(replace_zip_map)));
        main_graph.visit_mut(&mut clear_map_types);
    }
    if label_lists.is_empty() {
        return Ok(model.clone());
    }

    // Identity is in the default domain.
    if proto.opset_import.iter().all(|import| !normalize_domain(import.domain()).is_empty()) {
        proto.opset_import.push(OperatorSetIdProto::new("", 1));
    }
    let typed_model = Model::from_proto(proto.clone())?.to_typed().map_err(|error| {
        Error::unsupported(format_args!("the model is not valid without its ZipMap nodes: {error}"))
    })?;
    if let Some(main_graph) = &mut proto.graph {
        main_graph.visit_mut(&mut |graph| declare_missing_types(graph, &typed_model));
    }

    label_lists.dedup();
    if proto.metadata_props.iter().all(|entry| entry.key() != LABELS_METADATA_KEY) {
        proto.metadata_props.push(StringStringEntryProto::new(LABELS_METADATA_KEY, label_lists.join("\n")));
    }
    Model::from_proto(proto)
}

/// If `node` is a ZipMap, turns it into an Identity and returns its labels, separated by commas.
fn replace_zip_map(node: &mut NodeProto) -> Option<String> {
    if node.domain() != ML_DOMAIN || node.op_type() != "ZipMap" {
        return None;
    }
    node.domain = None;
    node.op_type = Some("Identity".to_owned());

    let mut labels = Vec::new();
    for attribute in node.attribute.drain(..) {
        labels.extend(attribute.strings.iter().map(|label| format!("{:?}", String::from_utf8_lossy(label))));
        labels.extend(attribute.ints.iter().map(i64::to_string));
    }
    Some(labels.join(", "))
}

fn get_declarations(graph: &mut GraphProto) -> impl Iterator<Item = &mut ValueInfoProto> {
    graph.output.iter_mut().chain(&mut graph.value_info)
}

/// Removes each declared type that is a sequence of maps.
fn clear_map_types(graph: &mut GraphProto) {
    for declaration in get_declarations(graph) {
        if let Ok(Fact::Sequence(item)) = Fact::from_proto(declaration.r#type.as_ref())
            && matches!(*item, Fact::Map(..))
        {
            declaration.r#type = None;
        }
    }
}

/// Declares the inferred type of each value that has no declared type. A tensor of unknown rank becomes a matrix.
fn declare_missing_types(graph: &mut GraphProto, typed_model: &TypedModel) {
    for declaration in get_declarations(graph).filter(|declaration| declaration.r#type.is_none()) {
        let value = typed_model.values.iter().find(|value| value.name == declaration.name());
        declaration.r#type = value.map(|value| match &value.fact {
            Fact::Tensor(scores) if scores.dims.is_none() => {
                make_tensor_type(scores.element_type, &[None, None]).to_proto()
            }
            fact => fact.to_proto(),
        });
    }
}
