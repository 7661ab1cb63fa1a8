//! Case tables for the planner.

use std::sync::Arc;

use veronnx_onnx_ir::builder::GraphBuilder;
use veronnx_onnx_ir::proto::NodeProto;
use veronnx_onnx_ir::{ElementType, Tensor, ValueId};

use super::build_plan;
use crate::backend::{Placement, Session};
use crate::device::{Accelerator, Host};
use crate::plan::{NodeExecution, Plan, Step};
use crate::test_support::{MockAccelerator, MockHost, build_typed_model, capture_trace, parse_node, parse_nodes};
use crate::trace::PLACEMENT_TARGET;

fn plan_nodes(nodes: Vec<NodeProto>, accelerator: Option<Arc<dyn Accelerator>>) -> Plan {
    let host: Arc<dyn Host> = Arc::new(MockHost);
    build_plan(build_typed_model(nodes), &host, accelerator).unwrap()
}

fn plan_with_accelerator(graph: &str) -> Plan {
    plan_nodes(parse_nodes(graph), Some(Arc::new(MockAccelerator)))
}

fn format_steps(plan: &Plan) -> String {
    let format_names = |ids: &[ValueId]| {
        let mut names: Vec<_> = ids.iter().map(|&id| plan.value_names[id].as_str()).collect();
        names.sort_unstable();
        names.join(" ")
    };
    let steps = plan.main_graph.steps.iter().map(|step| match step {
        Step::Upload(ids) => format!("upload {}", format_names(ids)),
        Step::Download(ids) => format!("download {}", format_names(ids)),
        Step::Release(ids) => format!("release {}", format_names(ids)),
        Step::Node(node) => match node.execution {
            NodeExecution::Device(..) => format!("device {}", node.label.name),
            NodeExecution::ShapeOnly(_) => format!("shape-only {}", node.label.name),
            _ => format!("host {}", node.label.name),
        },
    });
    steps.collect::<Vec<_>>().join(", ")
}

#[test]
fn values_are_released_after_their_last_use() {
    let cases = [
        ("a = Exp(x); y = Neg(a)", "host a, host y, release a"),
        ("a = Exp(x); b = Neg(a); y = Add(a, b)", "host a, host b, host y, release a b"),
        ("y = Exp(x); unused = Neg(y)", "host y, host unused, release unused"),
    ];
    for (graph, expected) in cases {
        assert_eq!(format_steps(&plan_nodes(parse_nodes(graph), None)), expected, "{graph}");
    }
}

#[test]
fn transfers_are_inserted_only_where_the_device_changes() {
    let cases = [
        ("y = Add(x, row)", "upload x, device y, download y"),
        ("a = Exp(x); y = Add(a, x2)", "upload x x2, device a, device y, release a, download y"),
        ("y = Tanh(x)", "host y"),
        (
            "a = Exp(x); b = Tanh(a); y = Neg(b)",
            "upload x, device a, download a, host b, release a, upload b, device y, release b, download y",
        ),
        ("a = Exp(x); y = Shape(a)", "upload x, device a, shape-only y, release a"),
        ("s = Shape(x); y = Reshape(x2, s)", "upload x2, host s, device y, release s, download y"),
        ("y = Exp(x); a = Neg(x); b = Tanh(a)", "upload x, device y, device a, download a y, host b, release a b"),
    ];
    for (graph, expected) in cases {
        assert_eq!(format_steps(&plan_with_accelerator(graph)), expected, "{graph}");
    }
}

#[test]
fn control_flow_and_its_subgraphs_fall_back_to_the_host() {
    let build_branch =
        |name: &str| GraphBuilder::new(name).node(parse_node(&format!("{name} = Neg(a)"))).outputs(&[name]);
    let mut nodes = parse_nodes("a = Exp(x); c = Less(one, two)");
    nodes.push(
        parse_node("y = If(c)")
            .with_attribute("then_branch", build_branch("t"))
            .with_attribute("else_branch", build_branch("e")),
    );
    let plan = plan_nodes(nodes, Some(Arc::new(MockAccelerator)));
    assert_eq!(format_steps(&plan), "upload x, device a, host c, download a, host y, release a c");

    let fallback_nodes: Vec<_> = plan
        .nodes
        .iter()
        .filter(|node| matches!(node.placement, Placement::Fallback(_)))
        .map(|node| (node.name.as_str(), node.parent_index))
        .collect();
    assert_eq!(fallback_nodes, [("y", None), ("y/t", Some(2)), ("y/e", Some(2))]);
}

#[test]
fn placement_of_each_node_is_logged_with_its_reason() {
    let events = capture_trace(PLACEMENT_TARGET, || _ = plan_with_accelerator("a = Exp(x); b = Tanh(a); y = Shape(b)"));
    let expected = [
        "node placed: node=a op_type=Exp placement=device reason=the accelerator supports the node",
        "node placed: node=b op_type=Tanh placement=fallback reason=the mock has no Tanh",
        "node placed: node=y op_type=Shape placement=host reason=the node computes only on shapes and constants",
    ];
    assert_eq!(events, expected);

    let events = capture_trace(PLACEMENT_TARGET, || _ = plan_nodes(parse_nodes("y = Exp(x)"), None));
    assert_eq!(events, ["node placed: node=y op_type=Exp placement=host reason=the backend has no accelerator"]);
}

#[test]
fn run_emits_no_spans_or_events() {
    let plan = plan_with_accelerator("a = Exp(x); b = Tanh(a); c = Neg(b); y = Shape(c)");
    let inputs = [Tensor::zeros(ElementType::F32, &[3, 4]).unwrap().into()];
    let lines = capture_trace("", || assert_eq!(plan.run(&inputs).unwrap(), [Tensor::vector(vec![3i64, 4]).into()]));
    assert_eq!(lines, [""; 0]);
}
