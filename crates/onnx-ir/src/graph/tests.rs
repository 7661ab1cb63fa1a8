use crate::builder::{GraphBuilder, make_node, make_tensor_type};
use crate::element::ElementType::{Bool, F32, I64};
use crate::error::{Cause, Code};
use crate::model::Model;
use crate::proto::{FunctionProto, NodeProto};
use crate::value::Tensor;

/// Builds a model of `nodes` with the inputs `x: float[2, 3]` and `flag: bool[]`, and the output `y`.
fn build_test_model(opset: i64, nodes: Vec<NodeProto>) -> Model {
    let graph = GraphBuilder::new("main")
        .input("x", make_tensor_type(F32, &[Some(2), Some(3)]))
        .input("flag", make_tensor_type(Bool, &[]))
        .constant("pair", Tensor::vector(vec![1f32, 2.0]))
        .outputs(&["y"]);
    nodes.into_iter().fold(graph, GraphBuilder::node).build_model(&[("", opset), ("custom", 1)])
}

/// Builds a subgraph that consists of `body_node`, whose output must be called `result`.
fn build_subgraph(body_node: NodeProto) -> GraphBuilder {
    GraphBuilder::new("branch").node(body_node).outputs(&["result"])
}

fn make_if_node(else_node: NodeProto) -> NodeProto {
    make_node("If", &["flag"], &["y"])
        .with_attribute("then_branch", build_subgraph(make_node("Relu", &["x"], &["result"])))
        .with_attribute("else_branch", build_subgraph(else_node))
}

fn infer_output_fact(model: &Model) -> String {
    let typed_model = model.to_typed().unwrap();
    typed_model.values[typed_model.graph.outputs[0]].fact.to_string()
}

#[test]
fn graph_builder_infers_output_fact() {
    let vector_type = make_tensor_type(F32, &[None]);
    let scan_body = build_subgraph(make_node("Relu", &["row"], &["result"])).input("row", vector_type);
    let scan_node =
        make_node("Scan", &["x"], &["y"]).with_attribute("body", scan_body).with_attribute("num_scan_inputs", 1);
    let batched_scan_node = NodeProto { input: vec![String::new(), "x".to_owned()], ..scan_node.clone() };
    let loop_body = GraphBuilder::new("body")
        .input("iteration", make_tensor_type(I64, &[]))
        .input("condition", make_tensor_type(Bool, &[]))
        .node(make_node("Relu", &["x"], &["result"]))
        .outputs(&["condition", "result"]);

    let cases = [
        (21, make_node("Transpose", &["x"], &["y"]), "float[3, 2]"),
        (11, make_node("Unsqueeze", &["x"], &["y"]).with_attribute("axes", vec![0i64]), "float[1, 2, 3]"),
        (
            6,
            make_node("Add", &["x", "pair"], &["y"]).with_attribute("broadcast", 1).with_attribute("axis", 0),
            "float[2, 3]",
        ),
        (21, make_node("MeanVarianceNormalization", &["x"], &["y"]).with_attribute("axes", vec![1i64]), "float[2, 3]"),
        (21, make_if_node(make_node("Concat", &["x", "x"], &["result"]).with_attribute("axis", 0)), "float[?, 3]"),
        (21, make_if_node(make_node("Identity", &["pair"], &["result"])), "float"),
        (21, make_node("Loop", &["", "flag"], &["y"]).with_attribute("body", loop_body), "float[?, 2, 3]"),
        (21, scan_node.with_attribute("scan_output_axes", vec![1i64]), "float[3, 2]"),
        (8, batched_scan_node, "float[?, 3]"),
    ];
    for (opset, proto, expected) in cases {
        let op_type = proto.op_type().to_owned();
        assert_eq!(infer_output_fact(&build_test_model(opset, vec![proto])), expected, "{op_type} at opset {opset}");
    }
}

#[test]
fn graph_builder_and_checker_reject_invalid_node_with_same_code() {
    let cases = [
        (make_node("Relu", &["undefined"], &["y"]), Code::NameUndefined),
        (make_node("Relu", &["x"], &["pair"]), Code::NameDuplicate),
        (make_node("Relu", &["x", "x"], &["y"]), Code::Arity),
        (make_node("Relu", &["flag"], &["y"]), Code::OperandType),
        (make_node("Relu", &["x"], &["y"]).with_attribute("slope", 1), Code::AttributeUnknown),
        (make_node("Concat", &["x"], &["y"]), Code::AttributeMissing),
        (make_node("Add", &["x", "pair"], &["y"]), Code::Shape),
        (make_node("Undefined", &["x"], &["y"]), Code::OperatorUnknown),
        (make_node("ai.onnx.ml.Binarizer", &["x"], &["y"]), Code::OpsetImport),
        (make_if_node(make_node("Not", &["flag"], &["result"])), Code::Subgraph),
    ];
    for (proto, expected) in cases {
        let model = build_test_model(21, vec![proto]);
        let error = model.to_typed().unwrap_err();
        assert_eq!(error.code(), Some(expected), "{error}");
        assert_eq!(error.nodes()[0].name, "#0", "{error}");
        assert!(crate::check::check_model(&model).problems.iter().any(|problem| problem.code == expected), "{error}");
    }
}

#[test]
fn graph_builder_lists_all_unsupported_operators() {
    let model = build_test_model(
        21,
        vec![make_node("custom.Second", &["x"], &["z"]), make_node("custom.First", &["z"], &["y"])],
    );
    let expected = Cause::UnsupportedOperators(vec!["custom.First".to_owned(), "custom.Second".to_owned()]);
    assert_eq!(model.to_typed().unwrap_err().cause(), &expected);
}

#[test]
fn function_inlining_succeeds_unless_recursive() {
    let build_caller = |body_operator| {
        let mut proto = build_test_model(21, vec![make_node("custom.Local", &["x"], &["y"])]).into_proto();
        proto.functions.push(FunctionProto {
            domain: Some("custom".to_owned()),
            name: Some("Local".to_owned()),
            input: vec!["argument".to_owned()],
            output: vec!["result".to_owned()],
            node: vec![make_node(body_operator, &["argument"], &["result"])],
            opset_import: proto.opset_import.clone(),
            ..FunctionProto::default()
        });
        Model::from_proto(proto).unwrap()
    };
    assert_eq!(infer_output_fact(&build_caller("Transpose")), "float[3, 2]");
    assert_eq!(build_caller("custom.Local").to_typed().unwrap_err().code(), Some(Code::FunctionCycle));
}
