//! Compares fused nodes and split batches with the unoptimized graph.

use std::num::NonZeroUsize;

use veronnx::ir::builder::{GraphBuilder, make_node, make_tensor_type};
use veronnx::ir::proto::NodeProto;
use veronnx::validate::bench::Batches;
use veronnx::validate::{ScenarioDirectory, Source};
use veronnx::{BackendKind, ElementType, LoadOptions, Model, Tensor, Value};

use crate::support::{OPSETS, build_node_model, build_tensor, get_built_in_path, load_session, run_on_cpu};

/// More rows than two chunks of the maximum size.
const LARGE_ROW_COUNT: usize = 8193;

/// Returns `value` as a tensor, or the scores of a sequence of maps.
fn get_tensor(value: &Value) -> &Tensor {
    value.dense_tensor().unwrap()
}

fn make_large_batch() -> Value {
    let values: Vec<_> = (0..2 * LARGE_ROW_COUNT).map(|index| (index * 7 % 23) as f32).collect();
    build_tensor(&[LARGE_ROW_COUNT, 2], &values)
}

#[test]
fn built_in_scenario_rows_are_bit_identical_for_any_batch_size() {
    for directory in ScenarioDirectory::find_all(&get_built_in_path("")).unwrap() {
        let scenario = directory.open().unwrap();
        let cpu = BackendKind::Cpu.open(NonZeroUsize::new(3)).unwrap();
        let session = cpu.load(&scenario.model, LoadOptions::default()).unwrap();
        let inputs = &scenario.data_sets[0].inputs;
        let expected = session.run(inputs).unwrap();

        for row_count in [1, 7, LARGE_ROW_COUNT] {
            let actual = session.run(Batches::new(session.signature(), inputs, row_count).unwrap().first()).unwrap();
            for (actual, expected) in actual.iter().map(get_tensor).zip(expected.iter().map(get_tensor)) {
                let row_indices: Vec<_> = (0..row_count).map(|row| row % expected.shape()[0]).collect();
                assert!(
                    *actual == expected.take(0, &row_indices).unwrap(),
                    "{} for {row_count} rows",
                    directory.name()
                );
            }
        }
    }
}

#[test]
fn common_patterns_are_fused_except_on_the_reference_backend() {
    for (scenario, fused_type, replaced_type) in [
        ("sklearn_neighbors", "Nearest", "Scan"),
        ("sklearn_naive_bayes", "Formula", "ReduceSum"),
        ("sklearn_text", "Documents", "Tokenizer"),
    ] {
        let model = Model::open(get_built_in_path(scenario).join("model.onnx")).unwrap();
        let has_node = |kind, op_type| load_session(kind, &model).nodes().iter().any(|node| node.op_type == op_type);
        assert!(has_node(BackendKind::Cpu, fused_type) && !has_node(BackendKind::Cpu, replaced_type), "{scenario}");
        assert!(
            has_node(BackendKind::CpuPlain, replaced_type) && !has_node(BackendKind::CpuPlain, fused_type),
            "{scenario}"
        );
    }
}

/// Builds a model of `nodes`, which compute `y` from `x`, between two nodes that allow the batch to be split.
fn build_wrapped_model(nodes: Vec<NodeProto>) -> Model {
    let graph = GraphBuilder::new("wrapped")
        .input("input", make_tensor_type(ElementType::F32, &[None, Some(2)]))
        .constant("zero", Tensor::vector(vec![0i64]))
        .constant("minus_one", Tensor::vector(vec![-1i64]))
        .constant("min_index", Tensor::vector(vec![i64::MIN]))
        .constant("two_row_shape", Tensor::vector(vec![2i64, -1]))
        .constant("first_axis", Tensor::scalar(0i64))
        .constant("one", Tensor::vector(vec![1i64]))
        .constant("shift_pads", Tensor::vector(vec![1i64, 0, -1, 0]))
        .constant("column_pads", Tensor::vector(vec![0i64, 1, 0, 1]))
        .constant("image_shape", Tensor::vector(vec![-1i64, 1, 2]))
        .constant("ones", Tensor::vector(vec![1f32; 2]))
        .constant("filter", Tensor::new(&[1, 1, 1], vec![3f32]).unwrap())
        .node(make_node("Abs", &["input"], &["x"]));
    nodes
        .into_iter()
        .fold(graph, GraphBuilder::node)
        .node(make_node("Neg", &["y"], &["z"]))
        .outputs(&["z"])
        .build_model(&OPSETS)
}

#[test]
fn graph_that_mixes_rows_is_not_batch_separable() {
    let batch = make_large_batch();
    let build_cast = |input, element_type: ElementType| {
        make_node("Cast", &[input], &["cast"]).with_attribute("to", element_type as i64)
    };
    for nodes in [
        vec![make_node("Softmax", &["x"], &["y"]).with_attribute("axis", 0)],
        vec![make_node("LpNormalization", &["x"], &["y"]).with_attribute("axis", 0)],
        vec![make_node("CumSum", &["x", "first_axis"], &["y"])],
        vec![make_node("Concat", &["x", "x"], &["y"]).with_attribute("axis", 0)],
        vec![make_node("Slice", &["x", "minus_one", "min_index", "zero", "minus_one"], &["y"])],
        vec![make_node("ReduceMean", &["x", "zero"], &["mean"]), make_node("Sub", &["x", "mean"], &["y"])],
        vec![
            make_node("Transpose", &["x"], &["transposed"]),
            make_node("Reshape", &["transposed", "minus_one"], &["y"]),
        ],
        vec![
            make_node("Transpose", &["x"], &["transposed"]),
            make_node("Shape", &["x"], &["shape"]),
            make_node("Reshape", &["transposed", "shape"], &["y"]),
        ],
        vec![make_node("Reshape", &["x", "two_row_shape"], &["wide"]), make_node("Transpose", &["wide"], &["y"])],
        vec![
            make_node("Shape", &["x"], &["shape"]),
            build_cast("shape", ElementType::F32),
            make_node("Div", &["x", "cast"], &["y"]),
        ],
        vec![build_cast("x", ElementType::I64), make_node("Gather", &["x", "cast"], &["y"])],
        vec![
            make_node("Shape", &["x"], &["row_count"]).with_attribute("end", 1),
            make_node("TopK", &["x", "row_count"], &["y", "indices"]).with_attribute("axis", 0),
        ],
        vec![
            make_node("Gemm", &["x", "x"], &["square"]).with_attribute("transA", 1),
            make_node("MatMul", &["x", "square"], &["y"]),
        ],
        vec![make_node("Einsum", &["x", "x"], &["y"]).with_attribute("equation", "ij,kj->i")],
        vec![make_node("Pad", &["x", "shift_pads"], &["y"])],
        vec![make_node("LayerNormalization", &["x", "ones"], &["y"]).with_attribute("axis", 0)],
        vec![build_cast("x", ElementType::I64), make_node("GatherElements", &["x", "cast"], &["y"])],
        vec![
            make_node("Concat", &["x", "x"], &["doubled"]).with_attribute("axis", 0),
            make_node("Reshape", &["doubled", "image_shape"], &["y"]),
        ],
        vec![
            make_node("Shape", &["x"], &["row_count"]).with_attribute("end", 1),
            make_node("Slice", &["x", "zero", "row_count", "one"], &["y"]),
        ],
        vec![
            make_node("Reshape", &["x", "image_shape"], &["images"]),
            make_node("MaxPool", &["images"], &["maxima", "y"]).with_attribute("kernel_shape", vec![2]),
        ],
        vec![
            make_node("BatchNormalization", &["x", "ones", "ones", "ones", "ones"], &["y", "mean", "variance"])
                .with_attribute("training_mode", 1),
        ],
    ] {
        let model = build_wrapped_model(nodes);
        assert!(!load_session(BackendKind::Cpu, &model).is_batch_separable(), "{:?}", model.graph().node);
        // `run` compares with the unoptimized graph, whose batch is never split.
        assert!(!get_tensor(&run_on_cpu(&model, std::slice::from_ref(&batch)).unwrap()[0]).is_empty());
    }
}

#[test]
fn graph_with_independent_rows_is_batch_separable() {
    let batch = make_large_batch();
    let row_count_nodes =
        [make_node("Shape", &["x"], &["shape"]), make_node("Gather", &["shape", "zero"], &["row_count"])];
    for nodes in [
        [&row_count_nodes[..], &[make_node("ConstantOfShape", &["row_count"], &["y"])]].concat(),
        [
            &row_count_nodes[..],
            &[
                make_node("Concat", &["row_count", "minus_one"], &["flat"]).with_attribute("axis", 0),
                make_node("Reshape", &["x", "flat"], &["y"]),
            ],
        ]
        .concat(),
        vec![
            make_node("ReduceSum", &["x", "one"], &["sums"]),
            make_node("ReduceMax", &["x", "one"], &["maxima"]),
            make_node("Concat", &["sums", "maxima"], &["stacked"]).with_attribute("axis", 0),
            make_node("Reshape", &["stacked", "two_row_shape"], &["wide"]),
            make_node("Transpose", &["wide"], &["y"]),
        ],
        vec![make_node("Einsum", &["x", "x"], &["y"]).with_attribute("equation", "ij,ik->ijk")],
        vec![
            make_node("ArgMax", &["x"], &["indices"]).with_attribute("axis", 1),
            make_node("GatherElements", &["x", "indices"], &["y"]).with_attribute("axis", 1),
        ],
        vec![make_node("Pad", &["x", "column_pads"], &["y"])],
        vec![
            make_node("Reshape", &["x", "image_shape"], &["images"]),
            make_node("Conv", &["images", "filter"], &["feature_maps"]),
            make_node("MaxPool", &["feature_maps"], &["y"]).with_attribute("kernel_shape", vec![2]),
        ],
    ] {
        let model = build_wrapped_model(nodes);
        assert!(load_session(BackendKind::Cpu, &model).is_batch_separable(), "{:?}", model.graph().node);

        let batch_outputs = run_on_cpu(&model, std::slice::from_ref(&batch)).unwrap();
        let last_row = LARGE_ROW_COUNT - 1..LARGE_ROW_COUNT;
        let row_outputs =
            run_on_cpu(&model, &[get_tensor(&batch).slice_rows(last_row.clone()).unwrap().into()]).unwrap();
        assert_eq!(get_tensor(&batch_outputs[0]).slice_rows(last_row).unwrap(), *get_tensor(&row_outputs[0]));
    }
}

#[test]
fn error_in_the_last_chunk_fails_the_run() {
    let encoder = make_node("ai.onnx.ml.OneHotEncoder", &["x"], &["y"])
        .with_attribute("cats_int64s", vec![0, 1])
        .with_attribute("zeros", 0);
    let mut values = vec![1f32; 2 * LARGE_ROW_COUNT];
    values[2 * LARGE_ROW_COUNT - 1] = 5.0;
    let error =
        run_on_cpu(&build_wrapped_model(vec![encoder]), &[build_tensor(&[LARGE_ROW_COUNT, 2], &values)]).unwrap_err();
    assert!(error.to_string().contains("'5' is not a known category"), "{error}");
}

#[test]
fn inputs_with_different_row_counts_are_broadcast() {
    let matrix_type = || make_tensor_type(ElementType::F32, &[None, Some(2)]);
    let model = GraphBuilder::new("two")
        .input("a", matrix_type())
        .input("b", matrix_type())
        .node(make_node("Softmax", &["a"], &["probabilities"]))
        .node(make_node("Softmax", &["b"], &["other_probabilities"]))
        .node(make_node("Add", &["probabilities", "other_probabilities"], &["sum"]))
        .node(make_node("Softmax", &["sum"], &["y"]))
        .outputs(&["y", "other_probabilities"])
        .build_model(&OPSETS);
    let outputs = run_on_cpu(
        &model,
        &[build_tensor(&[LARGE_ROW_COUNT, 2], &vec![0f32; 2 * LARGE_ROW_COUNT]), build_tensor(&[1, 2], &[3f32, 3.0])],
    )
    .unwrap();
    assert_eq!(
        outputs,
        [
            build_tensor(&[LARGE_ROW_COUNT, 2], &vec![0.5f32; 2 * LARGE_ROW_COUNT]),
            build_tensor(&[1, 2], &[0.5f32, 0.5])
        ]
    );
}

#[test]
fn squeeze_without_axes_removes_the_batch_axis_of_one_row() {
    let model = build_wrapped_model(vec![
        make_node("Softmax", &["x"], &["probabilities"]),
        make_node("Squeeze", &["probabilities"], &["y"]),
    ]);
    assert_eq!(
        run_on_cpu(&model, &[build_tensor(&[1, 2], &[1f32, 1.0])]).unwrap(),
        [build_tensor(&[2], &[-0.5f32, -0.5])]
    );
}

#[test]
fn shape_cache_is_invalidated_when_a_shape_input_changes() {
    let make_inputs = |shape: [i64; 2]| [build_tensor(&[6], &[0f32; 6]), build_tensor(&[2], &shape)];
    let session = load_session(
        BackendKind::Cpu,
        &build_node_model(make_node("Reshape", &["x", "shape"], &["y"]), &make_inputs([0; 2]), &OPSETS),
    );
    let get_output_shape =
        |shape| session.run(&make_inputs(shape)).map(|outputs| get_tensor(&outputs[0]).shape().to_vec()).ok();
    assert_eq!(
        [[2, 3], [3, 2], [4, 4], [3, 2]].map(get_output_shape),
        [Some(vec![2, 3]), Some(vec![3, 2]), None, Some(vec![3, 2])]
    );
}

fn get_op_types(model: &Model) -> Vec<String> {
    load_session(BackendKind::Cpu, model).nodes().iter().map(|node| node.op_type.clone()).collect()
}

#[test]
fn fused_elementwise_is_bit_identical_to_unfused_nodes() {
    // The rows are too wide for a row program, and span several blocks of the fused kernel.
    let width = 1300;
    let nodes = [
        make_node("Pow", &["x", "three"], &["cube"]),
        make_node("Mul", &["half", "cube"], &["scaled"]),
        make_node("Sub", &["x", "scaled"], &["difference"]),
        make_node("Tanh", &["difference"], &["bounded"]),
        make_node("LeakyRelu", &["x"], &["rectified"]),
        make_node("Div", &["three", "rectified"], &["quotient"]),
        make_node("Max", &["bounded", "quotient"], &["y"]),
    ];
    let graph = GraphBuilder::new("elementwise")
        .input("x", make_tensor_type(ElementType::F32, &[None, Some(width)]))
        .constant("half", Tensor::scalar(0.5f32))
        .constant("three", Tensor::scalar(3f32));
    let model = nodes.into_iter().fold(graph, GraphBuilder::node).outputs(&["y"]).build_model(&OPSETS);
    assert_eq!(get_op_types(&model), ["Chain"]);

    let values: Vec<_> = (0..2 * width).map(|index| index as f32 / 300.0 - 4.0).collect();
    // `run` compares with the unoptimized graph.
    run_on_cpu(&model, &[build_tensor(&[2, width], &values)]).unwrap();
}

#[test]
fn elementwise_nodes_between_convolutions_stay_channels_last() {
    let make_values = |count: usize| (0..count).map(|index| (index * 5 % 7) as f32 - 3.0).collect::<Vec<_>>();
    let nodes = [
        make_node("Conv", &["x", "filters"], &["features"]),
        make_node("PRelu", &["features", "slopes"], &["rectified"]),
        make_node("Less", &["rectified", "slopes"], &["mask"]),
        make_node("Where", &["mask", "features", "rectified"], &["selected"]),
        make_node("Conv", &["selected", "filters"], &["y"]),
    ];
    let graph = GraphBuilder::new("layout")
        .input("x", make_tensor_type(ElementType::F32, &[None, Some(2), Some(5), Some(6)]))
        .constant("filters", Tensor::new(&[2, 2, 2, 2], make_values(16)).unwrap())
        .constant("slopes", Tensor::new(&[2, 1, 1], vec![2f32, -1.0]).unwrap());
    let model = nodes.into_iter().fold(graph, GraphBuilder::node).outputs(&["y"]).build_model(&OPSETS);
    assert_eq!(get_op_types(&model), ["Transpose", "Conv", "PRelu", "Less", "Where", "Conv", "Transpose"]);

    // Sums of small integers are exact, so `run` can compare with the unoptimized graph.
    run_on_cpu(&model, &[build_tensor(&[2, 2, 5, 6], &make_values(120))]).unwrap();
}
