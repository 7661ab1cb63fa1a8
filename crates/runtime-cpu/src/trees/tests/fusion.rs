//! Compares fused forests with the unfused graphs on the reference backend.

use veronnx_onnx_ir::builder::{GraphBuilder, make_node, make_tensor_type};
use veronnx_onnx_ir::proto::NodeProto;
use veronnx_onnx_ir::{ElementType, Model, Tensor, Text, Value};
use veronnx_runtime::{Backend, LoadOptions, Session};

use crate::{Cpu, CpuOptions, SimdLevel};

const BINARY_NODES: &str = "p = Sigmoid(raw); q = Sub(one, p); scores = Concat(q, p)";

/// The target count, the nodes after the ensemble, and whether they are all fused with it.
fn list_cases() -> Vec<(usize, String, bool)> {
    let compare_nodes = "above = Greater(raw, one); index = Cast(above); flat = Squeeze(index, axes)";
    vec![
        (1, format!("{BINARY_NODES}; label = ArgMax(scores)"), true),
        (1, format!("{BINARY_NODES}; {compare_nodes}; label = Gather(names, flat)"), true),
        (
            1,
            "s = Mul(three, raw); scores = Exp(s); above = GreaterOrEqual(s, three); label = Squeeze(above, axes)"
                .into(),
            true,
        ),
        (3, "s = Add(raw, row); scores = Softmax(s); index = ArgMax(s); label = Gather(names, index)".into(), true),
        (3, "s = Sub(raw, row); scores = Div(s, three); label = ArgMax(scores)".into(), true),
        (3, "scores = Sub(row, raw); label = ArgMax(scores)".into(), true),
        (3, "n = Neg(raw); e = Exp(n); s = Add(e, one); scores = Div(one, s); label = ArgMax(raw)".into(), true),
        (3, "e = Exp(raw); s = Add(e, one); scores = Reciprocal(s); label = ArgMax(scores)".into(), true),
        (3, "scores = Max(raw, row); label = ArgMax(scores)".into(), false),
        (3, "scores = Softmax(raw); label = ArgMin(scores)".into(), false),
        (1, "scores = Add(raw, row); label = ArgMax(scores)".into(), false),
        (1, "q = Sub(three, raw); scores = Concat(q, raw); label = ArgMax(scores)".into(), false),
        (1, "q = Sub(one, raw); scores = Concat(raw, q); label = ArgMax(scores)".into(), false),
    ]
}

/// Parses `output = Operator(input, ...)`.
fn parse_node(text: &str) -> NodeProto {
    let words: Vec<_> = text.split([' ', '=', '(', ',', ')']).filter(|word| !word.is_empty()).collect();
    let node = make_node(words[1], &words[2..], &words[..1]);
    match words[1] {
        "Narrow" => make_node("Cast", &words[2..], &words[..1]).with_attribute("to", 1),
        "Widen" => make_node("Cast", &words[2..], &words[..1]).with_attribute("to", 11),
        "SelectColumns" => make_node("Gather", &words[2..], &words[..1]).with_attribute("axis", 1),
        "ArgMax" | "ArgMin" => node.with_attribute("axis", 1).with_attribute("keepdims", 0),
        "Concat" => node.with_attribute("axis", 1),
        "Cast" => node.with_attribute("to", 7),
        _ => node,
    }
}

fn make_vector(values: &[f64], element_type: ElementType) -> Tensor {
    Tensor::vector(values.to_vec()).cast(element_type).unwrap()
}

/// Returns one copy per target of a stump. Its leaves give ties, and scores that equal the cases' thresholds.
fn make_ensemble(target_count: usize, score_type: ElementType) -> NodeProto {
    let copies = 0..target_count as i64;
    let weights = [1.0, 1e-30, 1.0, 2.5, -3.0, 0.0];
    make_node("ai.onnx.ml.TreeEnsemble", &["features"], &["raw"])
        .with_attribute("n_targets", target_count as i64)
        .with_attribute("tree_roots", Vec::from_iter(copies.clone()))
        .with_attribute("nodes_featureids", vec![0i64; target_count])
        .with_attribute("nodes_modes", Tensor::vector(vec![0u8; target_count]))
        .with_attribute("nodes_splits", make_vector(&vec![0.1; target_count], score_type))
        .with_attribute("nodes_trueleafs", vec![1i64; target_count])
        .with_attribute("nodes_falseleafs", vec![1i64; target_count])
        .with_attribute("nodes_truenodeids", Vec::from_iter(copies.clone().map(|copy| 2 * copy)))
        .with_attribute("nodes_falsenodeids", Vec::from_iter(copies.clone().map(|copy| 2 * copy + 1)))
        .with_attribute("leaf_targetids", Vec::from_iter(copies.flat_map(|copy| [copy; 2])))
        .with_attribute("leaf_weights", make_vector(&weights[..2 * target_count], score_type))
}

/// Builds a model that casts its float32 input to `score_type`.
fn build_model(target_count: usize, nodes: &str, score_type: ElementType) -> Model {
    let type_code = if score_type == ElementType::F64 { 11 } else { 1 };
    let graph = GraphBuilder::new("forest")
        .input("x", make_tensor_type(ElementType::F32, &[None, Some(1)]))
        .constant("one", make_vector(&[1.0], score_type))
        .constant("three", make_vector(&[3.0], score_type))
        .constant("row", make_vector(&[0.0, 0.0, 3.0], score_type))
        .constant("axes", Tensor::vector(vec![1i64]))
        .constant("names", Tensor::vector(["c", "b", "a"].map(Text::from).to_vec()))
        .node(make_node("Cast", &["x"], &["features"]).with_attribute("to", type_code))
        .node(make_ensemble(target_count, score_type));
    let graph = nodes.split(';').map(parse_node).fold(graph, GraphBuilder::node);
    graph.outputs(&["label", "scores"]).build_model(&[("", 21), ("ai.onnx.ml", 5)])
}

fn load_session(model: &Model, options: CpuOptions) -> Box<dyn Session> {
    Cpu::new(options).unwrap().backend().load(model, LoadOptions::default()).unwrap()
}

fn read_scores(outputs: &[Value]) -> Vec<f64> {
    outputs[1].tensor().unwrap().to_numbers().unwrap().into_owned()
}

#[test]
fn fused_forest_matches_unfused_graph() {
    // The float32 number 0.1 is above the float64 threshold 0.1.
    let rows = Tensor::new(&[80, 1], [0.1, 0.1f32.next_down(), 1.0, f32::NAN].repeat(20)).unwrap();
    let inputs = [Value::from(rows)];
    for (target_count, nodes, is_fused) in list_cases() {
        for (score_type, tolerance) in [(ElementType::F32, 1e-6), (ElementType::F64, 1e-14)] {
            let model = build_model(target_count, &nodes, score_type);
            let reference = load_session(&model, CpuOptions { is_reference: true, ..CpuOptions::default() });
            let expected = reference.run(&inputs).unwrap();
            for simd in SimdLevel::available() {
                let session = load_session(&model, CpuOptions { simd: Some(simd), ..CpuOptions::default() });
                let actual = session.run(&inputs).unwrap();
                // A float32 function of one tree may be folded into its leaves instead.
                if score_type == ElementType::F64 {
                    assert_eq!(session.nodes().len() == 1, is_fused, "{nodes}");
                }
                assert_eq!(actual[0], expected[0], "{nodes}");
                assert_eq!(actual[1].tensor().unwrap().element_type(), score_type);
                for (actual, expected) in read_scores(&actual).into_iter().zip(read_scores(&expected)) {
                    assert!((actual - expected).abs() <= tolerance * expected.abs().max(1.0), "{nodes}");
                }
            }
        }
    }
}

/// Returns a sum of one stump per feature and comparison mode. Each stump adds a different power of two.
fn make_stump_sum(feature_count: i64, thresholds: &[f64]) -> NodeProto {
    let modes = [0u8, 2, 5];
    let stumps = (0..feature_count).flat_map(|feature| modes.iter().zip(thresholds).map(move |pair| (feature, pair)));
    let (features, (modes, thresholds)): (Vec<i64>, (Vec<u8>, Vec<f64>)) = stumps.collect();
    let stump_count = features.len();
    let weights = (0..stump_count).map(|stump| 2f64.powi(stump as i32)).chain([0.0]).collect();
    make_node("ai.onnx.ml.TreeEnsemble", &["features"], &["scores"])
        .with_attribute("n_targets", 1)
        .with_attribute("tree_roots", Vec::from_iter(0..stump_count as i64))
        .with_attribute("nodes_featureids", features)
        .with_attribute("nodes_modes", Tensor::vector(modes))
        .with_attribute("nodes_splits", Tensor::vector(thresholds))
        .with_attribute("nodes_trueleafs", vec![1i64; stump_count])
        .with_attribute("nodes_falseleafs", vec![1i64; stump_count])
        .with_attribute("nodes_truenodeids", Vec::from_iter(0..stump_count as i64))
        .with_attribute("nodes_falsenodeids", vec![stump_count as i64; stump_count])
        .with_attribute("leaf_targetids", vec![0i64; stump_count + 1])
        .with_attribute("leaf_weights", Tensor::vector::<f64>(weights))
}

/// Builds a forest on one-hot columns, one of which is dropped, and a number that is rounded to float32.
fn build_one_hot_model(thresholds: &[f64]) -> Model {
    let make_encoder = |input, output| make_node("ai.onnx.ml.OneHotEncoder", &[input], &[output]);
    let nodes = "both = Concat(colors, sizes); flat = Flatten(both); kept = SelectColumns(flat, indices); \
                 wide = Widen(kept); all = Concat(number, wide); rounded = Narrow(all); features = Widen(rounded)";
    let graph = GraphBuilder::new("one_hot")
        .input("color", make_tensor_type(ElementType::String, &[None, Some(1)]))
        .input("size", make_tensor_type(ElementType::I64, &[None, Some(1)]))
        .input("number", make_tensor_type(ElementType::F64, &[None, Some(1)]))
        .constant("indices", Tensor::vector(vec![0i64, 2, -1, 3, 4]))
        .node(make_encoder("color", "colors").with_attribute("cats_strings", vec!["red", "green", "blue"]))
        .node(make_encoder("size", "sizes").with_attribute("cats_int64s", vec![7i64, 3, 5]).with_attribute("zeros", 0));
    let graph = nodes.split(';').map(parse_node).fold(graph, GraphBuilder::node).node(make_stump_sum(6, thresholds));
    graph.outputs(&["scores"]).build_model(&[("", 21), ("ai.onnx.ml", 5)])
}

#[test]
fn forest_on_category_indices_matches_forest_on_one_hot_columns() {
    let make_inputs = |sizes: [i64; 4]| {
        let colors = Tensor::vector(["red", "green", "blue", "unknown"].map(Text::from).to_vec());
        let columns = [colors, Tensor::vector(sizes.to_vec()), Tensor::vector(vec![0.1, 0.0, 1.0, f64::NAN])];
        columns.map(|column| Value::from(column.reshape(&[4, 1]).unwrap()))
    };
    for thresholds in [[0.1, 1.0, 0.0], [1.0, 0.0, 1.0], [-1.0, 2.0, 0.5]] {
        let model = build_one_hot_model(&thresholds);
        let reference = load_session(&model, CpuOptions { is_reference: true, ..CpuOptions::default() });
        let session = load_session(&model, CpuOptions::default());
        assert_eq!(
            Vec::from_iter(session.nodes().iter().map(|node| node.op_type.as_str())),
            ["Columns", "TreeEnsemble"]
        );

        let inputs = make_inputs([3, 5, 7, 3]);
        assert_eq!(session.run(&inputs).unwrap(), reference.run(&inputs).unwrap());
        let message = session.run(&make_inputs([3, 4, 7, 3])).unwrap_err().to_string();
        assert!(message.contains("'4' is not a known category"), "{message}");
    }
}
