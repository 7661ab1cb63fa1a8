//! Case tables for the batch-axis analysis.

use veronnx_onnx_ir::proto::NodeProto;

use super::BatchAnalysis;
use crate::test_support::{MockHost, build_typed_model, format_nodes, parse_node, parse_nodes};

/// Checks the batch axis of the output, and its shape for one row.
#[track_caller]
fn check_output_layout(nodes: Vec<NodeProto>, expected: Option<(usize, &[usize])>) {
    let model = build_typed_model(nodes);
    let analysis = BatchAnalysis::new(&model, &MockHost);
    let layout = analysis.layout(model.graph.outputs[0]).map(|layout| (layout.axis, layout.shape.as_slice()));
    assert_eq!(layout, expected, "{}", format_nodes(&model));
}

#[test]
fn separable_output_has_its_batch_axis_and_row_shape() {
    let cases: [(&str, usize, &[usize]); 8] = [
        ("y = Add(x, row)", 0, &[1, 4]),
        ("y = Transpose(x)", 1, &[4, 1]),
        ("y = Unsqueeze(x, axis_0)", 1, &[1, 1, 4]),
        ("y = ReduceSum(x, axis_1)", 0, &[1, 1]),
        ("y = Reshape(x, flat_shape)", 0, &[4]),
        ("s = Shape(x); y = Expand(one, s)", 0, &[1, 4]),
        ("s = Shape(x); t = Gather(s, axis_0); y = ConstantOfShape(t)", 0, &[1]),
        ("f = Reshape(x, flat_shape); s = Shape(x); y = Reshape(f, s)", 0, &[1, 4]),
    ];
    for (graph, axis, row_shape) in cases {
        check_output_layout(parse_nodes(graph), Some((axis, row_shape)));
    }
}

#[test]
fn output_that_mixes_rows_has_no_layout() {
    let cases = [
        "y = ReduceSum(x, axis_0)",
        "m = ReduceMean(x, axis_0); y = Sub(x, m)",
        "y = CumSum(x, index_0)",
        "t = Transpose(x); y = MatMul(x, t)",
        "t = Transpose(x); y = Reshape(t, flat_shape)",
        "y = Reshape(x, two_row_shape)",
        "s = Shape(x); n = Gather(s, index_0); y = Range(index_0, n, index_1)",
        "s = Shape(x); n = Gather(s, index_0); f = CastLike(n, x); y = Div(x, f)",
    ];
    for graph in cases {
        check_output_layout(parse_nodes(graph), None);
    }
}

#[test]
fn concatenated_batches_are_separable_only_after_a_matching_reshape() {
    let concat = |output: &str| parse_node(&format!("{output} = Concat(x, x)")).with_attribute("axis", 0);
    check_output_layout(vec![concat("y")], None);
    check_output_layout(vec![concat("c"), parse_node("y = Reshape(c, flat_shape)")], None);
    check_output_layout(vec![concat("c"), parse_node("y = Reshape(c, two_row_shape)")], Some((1, &[2, 4])));
}

#[test]
fn common_batch_requires_inputs_from_one_source() {
    for (graph, has_common_batch) in [("a = Exp(x); y = Add(a, x)", true), ("a = Exp(x); y = Add(a, x2)", false)] {
        let model = build_typed_model(parse_nodes(graph));
        let common_batch = BatchAnalysis::new(&model, &MockHost).find_common_batch(&model.graph.nodes[1]);
        assert_eq!(common_batch, has_common_batch.then_some(model.graph.inputs[0]), "{graph}");
    }
}

#[test]
fn model_is_separable_only_with_one_output_row_per_input_row() {
    for (graph, expected) in [("y = Exp(x)", true), ("y = Transpose(x)", false), ("y = Reshape(x, flat_shape)", false)]
    {
        let model = build_typed_model(parse_nodes(graph));
        assert_eq!(BatchAnalysis::new(&model, &MockHost).is_model_separable(&model), expected, "{graph}");
    }
}
