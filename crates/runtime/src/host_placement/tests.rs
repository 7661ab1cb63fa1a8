//! Case tables for host placement.

use veronnx_onnx_ir::proto::NodeProto;

use super::HostReason::{HostInput, Labels, Shape};
use super::{HostPlacement, HostReason};
use crate::test_support::{build_typed_model, parse_node, parse_nodes};

/// Classifies `nodes` in order. The outputs of a node that is not placed on the host are only on the device.
fn classify_nodes(nodes: Vec<NodeProto>) -> Vec<Option<HostReason>> {
    let model = build_typed_model(nodes);
    let mut placement = HostPlacement::new(&model.graph, &model.values);
    let mut device_values = Vec::new();
    let mut reasons = Vec::new();
    for node in &model.graph.nodes {
        let reason = placement.classify_node(node, |id| device_values.contains(&id));
        if reason.is_none() {
            device_values.extend(node.outputs.iter().flatten().copied());
        }
        reasons.push(reason);
    }
    reasons
}

#[test]
fn shape_arithmetic_stays_on_the_host_and_tensor_arithmetic_does_not() {
    let cases: [(&str, &[Option<HostReason>]); 7] = [
        ("a = Exp(x); y = Neg(a)", &[None, None]),
        ("s = Shape(x); t = Mul(s, axis_1); y = Reshape(x, t)", &[Some(Shape), Some(Shape), None]),
        ("s = Shape(x); y = ConstantOfShape(s)", &[Some(Shape), None]),
        ("s = Shape(x); y = Expand(one, s)", &[Some(Shape), None]),
        ("y = Expand(one, axis_1)", &[Some(Shape)]),
        ("y = RandomUniformLike(row)", &[None]),
        (
            "s = Shape(x); n = Gather(s, index_0); r = Range(index_0, n, index_1); y = Neg(r)",
            &[Some(Shape), Some(Shape), Some(Shape), None],
        ),
    ];
    for (graph, expected) in cases {
        assert_eq!(classify_nodes(parse_nodes(graph)), expected, "{graph}");
    }
}

#[test]
fn label_lookups_stay_on_the_host() {
    let cases: [(&str, &[Option<HostReason>]); 3] = [
        ("i = ArgMax(x); l = Gather(labels, i); y = Reshape(l, flat_shape)", &[None, Some(Labels), Some(Labels)]),
        ("i = ArgMax(x); y = ai.onnx.ml.ArrayFeatureExtractor(labels, i)", &[None, Some(Labels)]),
        ("i = ArgMax(x); y = Gather(row, i)", &[None, None]),
    ];
    for (graph, expected) in cases {
        assert_eq!(classify_nodes(parse_nodes(graph)), expected, "{graph}");
    }

    let zip_map = parse_node("y = ai.onnx.ml.ZipMap(x)").with_attribute("classlabels_int64s", vec![0i64, 1, 2, 3]);
    assert_eq!(classify_nodes(vec![zip_map]), [Some(Labels)]);
}

#[test]
fn producer_of_a_host_input_stays_on_the_host_unless_it_reads_device_values() {
    let model = build_typed_model(parse_nodes(
        "m = ReduceMax(x); f = Reshape(m, axis_1); s = CastLike(f, axis_1); y = Reshape(x, s)",
    ));
    for (is_device_only, expected) in [(false, Some(HostInput)), (true, None)] {
        let mut placement = HostPlacement::new(&model.graph, &model.values);
        assert_eq!(placement.classify_node(&model.graph.nodes[2], |_| is_device_only), expected);
    }
}
