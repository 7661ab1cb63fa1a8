//! Converts the checker's errors to causes.

use veronnx_onnx_ir::check::{self, Code, Problem, Severity};
use veronnx_onnx_ir::view::GraphView;
use veronnx_onnx_ir::{Model, NodeLabel};
use veronnx_runtime::passes::remove_zip_maps;

use super::cause::Cause;
use super::finding::{Finding, FindingKind};

const MAX_REPORTED_ERRORS: usize = 3;

const ZIP_MAP_FIX: &str = "convert with zipmap=False, or run `veronnx optimize --remove-zipmap` \
                           (tested: the model is valid without its ZipMap)";

pub(super) fn find_model_errors(model: &Model) -> Vec<Cause> {
    let problems = check::check_model(model).problems;
    let errors = problems.iter().filter(|problem| problem.severity == Severity::Error);
    errors.take(MAX_REPORTED_ERRORS).map(|problem| create_cause(model, problem)).collect()
}

fn create_cause(model: &Model, problem: &Problem) -> Cause {
    let is_type_error = matches!(problem.code, Code::DeclaredType | Code::OperandType);
    let category = if is_type_error { "ill-typed" } else { "invalid" };
    let node = find_faulty_node(model, problem);
    let location = node.as_ref().map(|node| format!("{node}: ")).unwrap_or_default();
    let message = format!("the graph is {category}: {location}{}", problem.message);
    let fix = (problem.is_zip_map_type_error() && is_valid_without_zip_maps(model)).then(|| ZIP_MAP_FIX.to_owned());
    let finding = Finding { node, fix, ..Finding::new(FindingKind::InvalidModel, [], message) };
    Cause::new(finding).with_static_evidence(is_type_error || problem.code == Code::MlConsistency)
}

fn is_valid_without_zip_maps(model: &Model) -> bool {
    remove_zip_maps(model).is_ok_and(|model| check::check_model(&model).valid)
}

/// Returns the node of `problem`, or else the producer of the value whose declared type is wrong.
fn find_faulty_node(model: &Model, problem: &Problem) -> Option<NodeLabel> {
    if let Some(name) = &problem.location.node
        && let Some(op_type) = &problem.location.operator
    {
        return Some(NodeLabel { name: name.clone(), op_type: op_type.clone() });
    }
    if problem.code != Code::DeclaredType {
        return None;
    }
    let is_in_message = |name: &String| problem.message.contains(&format!("'{name}'"));
    let graph = GraphView::new(model);
    let producer = graph.nodes().iter().find(|node| node.outputs().iter().any(is_in_message))?;
    Some(producer.label())
}
