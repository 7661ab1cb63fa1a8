//! Tests of `veronnx optimize`. The Python tests also run it on the ONNX suite and the sweep.

use veronnx::ir::Fact;
use veronnx::ir::builder::{GraphBuilder, make_node, make_tensor_type};
use veronnx::ir::proto::{GraphProto, StringStringEntryProto};
use veronnx::{ElementType, Model, OptimizeOptions, Tensor, optimize};

use crate::support::{OPSETS, Shell, build_tensor, get_case_path, run_on_cpu};

fn format_nodes(graph: &GraphProto) -> Vec<String> {
    graph
        .node
        .iter()
        .map(|node| format!("{} = {}({})", node.output.join(","), node.op_type(), node.input.join(",")))
        .collect()
}

#[test]
fn optimize_rewrites_subgraphs_and_preserves_the_interface() {
    let vector_type = || make_tensor_type(ElementType::F32, &[Some(2)]);
    // Both branches use the same names for different values.
    let build_branch = |op_type| {
        let nodes = [
            make_node("Identity", &["copy"], &["t"]),
            make_node("Add", &["one", "one_copy"], &["two"]),
            make_node("Cos", &["t"], &["dead_in_branch"]),
            make_node(op_type, &["t", "two"], &["u"]),
            make_node("Identity", &["u"], &["out"]),
        ];
        nodes.into_iter().fold(GraphBuilder::new("branch"), GraphBuilder::node).output("out", vector_type())
    };
    let nodes = [
        make_node("Exp", &["x"], &["e"]),
        make_node("Exp", &["x"], &["duplicate"]),
        make_node("Identity", &["duplicate"], &["copy"]),
        make_node("Sin", &["x"], &["dead"]),
        make_node("If", &["flag"], &["y"])
            .with_attribute("then_branch", build_branch("Mul"))
            .with_attribute("else_branch", build_branch("Sub")),
        make_node("RandomUniformLike", &["x"], &["r1"]),
        make_node("RandomUniformLike", &["x"], &["r2"]),
        make_node("Sub", &["r1", "r2"], &["noise"]),
        make_node("Identity", &["x"], &["same"]),
    ];
    let graph =
        GraphBuilder::new("main").input("x", vector_type()).input("flag", make_tensor_type(ElementType::Bool, &[]));
    let graph =
        ["one", "one_copy", "unused"].iter().fold(graph, |graph, name| graph.constant(name, Tensor::scalar(1f32)));
    let graph = ["y", "e", "noise", "same"].iter().fold(graph, |graph, name| graph.output(name, vector_type()));
    let mut proto = nodes.into_iter().fold(graph, GraphBuilder::node).build_model(&OPSETS).into_proto();
    proto.metadata_props.push(StringStringEntryProto::new("author", "a test"));
    let model = Model::from_proto(proto).unwrap();

    let make_inputs = |flag| [build_tensor(&[2], &[0.5f32, -1.0]), build_tensor(&[], &[flag])];
    let optimized = optimize(&model, &make_inputs(true), OptimizeOptions::default()).unwrap();
    let graphs: Vec<_> = optimized.graph().collect_graphs().into_iter().map(format_nodes).collect();
    let random_nodes = ["r1 = RandomUniformLike(x)", "r2 = RandomUniformLike(x)", "noise = Sub(r1,r2)"];
    assert_eq!(graphs[0], [&["e = Exp(x)", "y = If(flag)"][..], &random_nodes, &["same = Identity(x)"]].concat());
    assert_eq!(graphs[1..], [["out = Mul(e,two)"], ["out_2 = Sub(e,two_2)"]]);
    assert!(optimized.graph().initializer.is_empty());
    assert_eq!(optimized.signature(), model.signature());
    assert_eq!(optimized.proto().metadata_props, model.proto().metadata_props);

    let compute_y = |model: &Model| {
        run_on_cpu(
            &model
                .extract_subgraph(&[("x", vector_type()), ("flag", make_tensor_type(ElementType::Bool, &[]))], &["y"]),
            &make_inputs(false),
        )
    };
    assert_eq!(compute_y(&optimized).unwrap(), compute_y(&model).unwrap());
}

#[test]
fn optimize_does_not_fold_large_quantized_weights() {
    let graph = GraphBuilder::new("test").input("x", make_tensor_type(ElementType::F32, &[Some(1), Some(200)]));
    let graph = graph
        .constant("quantized", Tensor::new(&[200, 200], (0..40_000).map(|index| (index % 7) as i8).collect()).unwrap())
        .constant("scale", Tensor::scalar(0.5f32));
    let graph = graph.node(make_node("DequantizeLinear", &["quantized", "scale"], &["w"])).node(make_node(
        "Transpose",
        &["w"],
        &["t"],
    ));
    let model = graph.node(make_node("MatMul", &["x", "t"], &["y"])).outputs(&["y"]).build_model(&OPSETS);
    let optimized = optimize(&model, &[build_tensor(&[1, 200], &[1f32; 200])], OptimizeOptions::default()).unwrap();
    assert_eq!(format_nodes(optimized.graph()), format_nodes(model.graph()));
}

#[test]
fn optimize_command_removes_zipmap_on_request_and_never_overwrites_its_input() {
    let shell = Shell::new();
    shell.copy(&get_case_path("right-answers/zipmap_string_labels"), "case");
    shell.run("optimize case/model.onnx -o kept.onnx").expect(0, &["before"]);
    shell.run("stats kept.onnx").expect(0, &["1 ZipMap"]);
    shell.run("optimize case -o case/model.onnx").expect(2, &["uses this file already"]);
    shell.run("optimize case -o flat.onnx --remove-zipmap").expect(0, &["ZipMap"]);
    assert!(!shell.run("stats flat.onnx").expect(0, &["classlabels"]).stdout.contains("ZipMap"));
    shell.run("check flat.onnx").expect(0, &[]);
    shell.run("diff case flat.onnx -b cpu,onnxruntime").expect(0, &["No result diverges"]);
}

#[test]
fn float64_zipmap_is_diagnosed_and_removed_on_request() {
    let zipmap =
        make_node("ai.onnx.ml.ZipMap", &["scores"], &["maps"]).with_attribute("classlabels_int64s", vec![0, 1]);
    let model = GraphBuilder::new("test")
        .input("x", make_tensor_type(ElementType::F64, &[None, Some(2)]))
        .node(make_node("Softmax", &["x"], &["scores"]))
        .node(zipmap)
        .output("maps", Fact::Sequence(Box::new(Fact::Map(ElementType::I64, ElementType::F32))))
        .build_model(&OPSETS);
    let shell = Shell::new();
    shell.write("model.onnx", model.to_bytes());

    for command in ["check model.onnx", "validate model.onnx -b cpu --no-timing"] {
        shell.run(command).expect(1, &["found double", "zipmap=False", "--remove-zipmap"]);
    }
    shell.run("optimize model.onnx -o flat.onnx").expect(1, &["found double"]);
    shell.run("optimize model.onnx -o flat.onnx --remove-zipmap").expect(0, &["ZipMap"]);
    shell.run("check flat.onnx").expect(0, &[]);
    shell.run("validate flat.onnx -b cpu --no-timing").expect(0, &[]);
}
