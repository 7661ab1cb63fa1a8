//! Cases in which a GPU or its driver can silently return wrong results.
//! These tests read no files, so they run on any machine.

use proptest::prelude::*;
use veronnx::ir::builder::{GraphBuilder, make_node, make_tensor_type};
use veronnx::ir::proto::NodeProto;
use veronnx::validate::compare::OutputPair;
use veronnx::validate::{Comparison, ElementCriterion, PassCriterion};
use veronnx::{BackendKind, ElementType, Model, Placement, Tensor, Value};

use super::create_random_tensor;
use crate::forests::{RandomForest, arbitrary_forest_config};
use crate::support::{OPSETS, build_node_model, build_tensor, load_session, seeded_config};

/// Runs `model` entirely on the GPU, and compares the outputs with those of `cpu-plain`.
#[track_caller]
fn assert_model_matches_cpu(model: &Model, inputs: &[Value], rtol: f64) {
    let gpu = load_session(BackendKind::GpuStrict, model);
    assert!(gpu.nodes().iter().any(|node| node.placement == Placement::Device), "{:?}", gpu.nodes());
    let expected = load_session(BackendKind::CpuPlain, model).run(inputs).unwrap();
    let actual = gpu.run(inputs).unwrap();
    let outputs = expected.iter().zip(&actual).map(|(expected, actual)| OutputPair::new("y", expected, actual));
    // A GPU may flush subnormal results to 0.
    let criterion = ElementCriterion::Onnx { rtol, atol: f32::MIN_POSITIVE.into() };
    let comparison =
        Comparison::from_outputs(outputs, PassCriterion { element_criterion: criterion, ..PassCriterion::default() });
    assert!(comparison.passed, "{comparison}");
}

#[track_caller]
fn assert_node_matches_cpu(node: NodeProto, inputs: &[Value], rtol: f64) {
    assert_model_matches_cpu(&build_node_model(node, inputs, &OPSETS), inputs, rtol);
}

fn create_random_weights(count: usize) -> Vec<f32> {
    create_random_tensor(&[count]).tensor().unwrap().values().unwrap().to_vec()
}

proptest! {
    #![proptest_config(seeded_config(20, 400))]

    #[test]
    fn tree_ensemble_is_bit_identical_to_cpu(config in arbitrary_forest_config(Just(false)), row_count in 1..300usize) {
        let mut forest = RandomForest::new(config);
        prop_assume!(forest.has_narrow_range());
        let tolerance = if forest.is_average() { 5e-7 } else { 0.0 };
        assert_model_matches_cpu(&forest.build_model(), &[forest.draw_rows(row_count)], tolerance);
    }
}

/// Returns an ensemble of `tree_count` decision stumps, each of which predicts 1 if feature 0 is positive.
fn create_stumps(tree_count: i64) -> NodeProto {
    let repeat_per_tree = |pattern: &[i64]| pattern.repeat(tree_count as usize);
    let create_tree_ids =
        |node_count: usize| (0..tree_count).flat_map(|tree| vec![tree; node_count]).collect::<Vec<_>>();
    make_node("ai.onnx.ml.TreeEnsembleRegressor", &["x"], &["y"])
        .with_attribute("nodes_treeids", create_tree_ids(3))
        .with_attribute("nodes_nodeids", repeat_per_tree(&[0, 1, 2]))
        .with_attribute("nodes_featureids", repeat_per_tree(&[0, 0, 0]))
        .with_attribute("nodes_modes", ["BRANCH_GT", "LEAF", "LEAF"].repeat(tree_count as usize))
        .with_attribute("nodes_values", vec![0f32; 3 * tree_count as usize])
        .with_attribute("nodes_truenodeids", repeat_per_tree(&[1, 0, 0]))
        .with_attribute("nodes_falsenodeids", repeat_per_tree(&[2, 0, 0]))
        .with_attribute("target_treeids", create_tree_ids(1))
        .with_attribute("target_nodeids", repeat_per_tree(&[1]))
        .with_attribute("target_ids", repeat_per_tree(&[0]))
        .with_attribute("target_weights", vec![1f32; tree_count as usize])
}

#[test]
fn tree_count_above_driver_loop_limit_is_summed_completely() {
    assert_node_matches_cpu(create_stumps(70_000), &[build_tensor(&[4, 1], &[1.0, -1.0, 1e-45, f32::NAN])], 0.0);
}

#[test]
fn tree_features_above_workgroup_memory_limit_are_read() {
    let mut ensemble = create_stumps(3000);
    ensemble.attribute.retain(|attribute| attribute.name() != "nodes_featureids");
    let ensemble = ensemble.with_attribute("nodes_featureids", Vec::from_iter((0..9000i64).map(|node| node / 3)));
    assert_node_matches_cpu(
        ensemble,
        &[create_wide_range_floats(40 * 3000, 0).tensor().unwrap().reshape(&[40, 3000]).unwrap().into()],
        0.0,
    );
}

#[test]
fn row_count_above_workgroup_limit_is_processed_completely() {
    let rows = Tensor::new(&[8_400_000, 1], [1f32, -1.0, 2.0].repeat(2_800_000)).unwrap();
    let model = build_node_model(
        create_stumps(1).with_attribute("post_transform", "LOGISTIC"),
        &[rows.clone().into()],
        &OPSETS,
    );
    let scores = load_session(BackendKind::Gpu, &model).run(&[rows.into()]).unwrap();
    let (scores, []) = scores[0].tensor().unwrap().values::<f32>().unwrap().as_chunks::<3>() else { panic!() };
    assert!(scores.len() == 2_800_000 && scores.iter().all(|triple| triple == &scores[0]));
    assert!(scores[0][1] == 0.5 && (scores[0][0] - 0.731_058_6).abs() < 1e-6);
}

#[test]
fn dot_product_above_driver_loop_limit_is_summed_completely() {
    let regressor =
        make_node("ai.onnx.ml.LinearRegressor", &["x"], &["y"]).with_attribute("coefficients", vec![1f32; 300_000]);
    assert_node_matches_cpu(regressor, &[build_tensor(&[2, 300_000], &vec![1f32; 600_000])], 0.0);
}

#[test]
fn matmul_has_full_float32_precision() {
    for (row_count, feature_count, target_count) in
        [(1, 1, 1), (3, 7, 2), (64, 64, 64), (1000, 128, 256), (257, 33, 17)]
    {
        let regressor = make_node("ai.onnx.ml.LinearRegressor", &["x"], &["y"])
            .with_attribute("targets", target_count as i64)
            .with_attribute("coefficients", create_random_weights(feature_count * target_count))
            .with_attribute("intercepts", create_random_weights(target_count));
        assert_node_matches_cpu(regressor, &[create_random_tensor(&[row_count, feature_count])], 2e-6);
    }
}

#[test]
fn scaler_is_bit_identical_to_cpu() {
    let scaler = make_node("ai.onnx.ml.Scaler", &["x"], &["y"])
        .with_attribute("offset", create_random_weights(5))
        .with_attribute("scale", create_random_weights(5));
    assert_node_matches_cpu(scaler, &[create_random_tensor(&[200, 5])], 0.0);
}

#[test]
fn reduction_of_million_elements_matches_cpu() {
    let ones = [build_tensor(&[1_000_000], &vec![1f32; 1_000_000])];
    assert_node_matches_cpu(make_node("ReduceSum", &["x"], &["y"]), &ones, 0.0);
    assert_node_matches_cpu(make_node("Softmax", &["x"], &["y"]), &ones, 1e-6);
    let graph = GraphBuilder::new("totals")
        .input("x", make_tensor_type(ElementType::F32, &[None]))
        .constant("axis", Tensor::scalar(0i64));
    assert_model_matches_cpu(
        &graph.node(make_node("CumSum", &["x", "axis"], &["y"])).outputs(&["y"]).build_model(&OPSETS),
        &ones,
        0.0,
    );
}

/// Returns the special float values, followed by rng floats with a ensemble range of exponents.
fn create_wide_range_floats(count: usize, seed: u64) -> Value {
    let mut rng = fastrand::Rng::with_seed(seed);
    let special_values =
        [f32::NAN, f32::INFINITY, 0.0, 1.0, 0.5, 2.0, 3.0, 1e-20, 88.0, 89.0, 110.0].into_iter().flat_map(|x| [x, -x]);
    let mut values: Vec<_> = special_values.collect();
    values.extend(
        (values.len()..count).map(|index| (rng.f32() - 0.5) * 2f32.powi(rng.i32([-60..60, -2..5][index % 2].clone()))),
    );
    rng.shuffle(&mut values[..22]);
    Tensor::vector(values).into()
}

#[test]
fn math_functions_match_cpu_including_nan_and_infinity() {
    let functions = "Abs Acos Acosh Asin Asinh Atan Atanh Ceil Celu Cosh Elu Erf Exp Floor Gelu HardSigmoid IsInf \
        IsNaN LeakyRelu Log Mish Neg Reciprocal Relu Round Sigmoid Sign Sinh Softplus Softsign Sqrt Tanh";
    for function in functions.split_whitespace() {
        eprintln!("{function}");
        assert_node_matches_cpu(make_node(function, &["x"], &["y"]), &[create_wide_range_floats(4000, 0)], 2e-5);
    }
    // The range reduction uses a 32-bit phase, which limits the absolute precision of results near 0.
    for function in ["Sin", "Cos", "Tan"] {
        assert_node_matches_cpu(make_node(function, &["x"], &["y"]), &[create_wide_range_floats(4000, 0)], 1e-4);
    }
    assert_node_matches_cpu(
        make_node("Pow", &["x", "e"], &["y"]),
        &[create_wide_range_floats(4000, 0), create_wide_range_floats(4000, 1)],
        5e-5,
    );
    let rows = [1.0, f32::NAN, 0.0, 1000.0, 999.0, -1000.0, f32::NEG_INFINITY, 0.0, -60.0];
    for function in ["Softmax", "LogSoftmax", "Hardmax", "ArgMax", "ArgMin", "ReduceMax"] {
        assert_node_matches_cpu(make_node(function, &["x"], &["y"]), &[build_tensor(&[3, 3], &rows)], 2e-5);
    }
}

#[test]
fn division_remainder_and_comparison_are_bit_identical_to_cpu() {
    let operands = [create_wide_range_floats(50_000, 0), create_wide_range_floats(50_000, 1)];
    for operator in ["Div", "Min", "Max", "Equal", "Less", "GreaterOrEqual"] {
        assert_node_matches_cpu(make_node(operator, &["a", "b"], &["y"]), &operands, 0.0);
    }
    assert_node_matches_cpu(make_node("Mod", &["a", "b"], &["y"]).with_attribute("fmod", 1i64), &operands, 0.0);
    let subnormals = [build_tensor(&[3], &[1e-45f32, -1e-45, 0.0]), build_tensor(&[3], &[0f32, 0.0, -0.0])];
    assert_node_matches_cpu(make_node("Greater", &["a", "b"], &["y"]), &subnormals, 0.0);
    for target_type in
        [ElementType::F16, ElementType::I8, ElementType::I32, ElementType::U32, ElementType::I64, ElementType::Bool]
    {
        assert_node_matches_cpu(
            make_node("Cast", &["x"], &["y"]).with_attribute("to", target_type as i64),
            &operands[..1],
            0.0,
        );
    }
}

#[test]
fn invalid_input_on_device_returns_error() {
    let create_integers = |values: &[i64]| build_tensor(&[values.len()], values);
    let encoder = make_node("ai.onnx.ml.OneHotEncoder", &["a"], &["y"])
        .with_attribute("cats_int64s", vec![1i64, 5])
        .with_attribute("zeros", 0i64);
    for (node, inputs, expected_message) in [
        (
            make_node("Gather", &["a", "b"], &["y"]),
            vec![create_random_tensor(&[3]), create_integers(&[0, 3])],
            "out of range",
        ),
        (
            make_node("Gather", &["a", "b"], &["y"]),
            vec![create_random_tensor(&[3]), create_integers(&[1 << 32])],
            "out of range",
        ),
        (
            make_node("Div", &["a", "b"], &["y"]),
            vec![create_integers(&[1, 2]), create_integers(&[1, 0])],
            "division by zero",
        ),
        (encoder, vec![create_integers(&[5, 2])], "not a known category"),
    ] {
        let error =
            load_session(BackendKind::GpuStrict, &build_node_model(node, &inputs, &OPSETS)).run(&inputs).unwrap_err();
        assert!(error.to_string().contains(expected_message), "{error}");
    }
}

#[test]
#[ignore = "slow: `scripts/test --full` runs it"]
fn batch_above_binding_size_limit_is_split() {
    let values = Vec::from_iter((0..36_000_000).map(|index| (index % 7) as f32 - 3.0));
    let rows = [build_tensor(&[1_000_000, 36], &values)];
    assert_node_matches_cpu(create_stumps(3), &rows, 0.0);
    // Trilu of a matrix is not batch-separable, so each tensor spans several bindings instead.
    assert_node_matches_cpu(make_node("Trilu", &["x"], &["y"]).with_attribute("upper", 0i64), &rows, 0.0);
}

#[test]
fn integer_cast_matches_cpu() {
    use ElementType::*;
    for integers in [
        build_tensor(&[2], &[u32::MAX, 200]),
        build_tensor(&[2], &[-1i32, 40_000]),
        build_tensor(&[2], &[i64::MIN + 3, 1 << 32]),
        build_tensor(&[1], &[u64::MAX]),
    ] {
        for target_type in [Bool, I8, U16, I32, U32, I64, U64, F32]
            .into_iter()
            .filter(|&target_type| target_type != integers.tensor().unwrap().element_type())
        {
            assert_node_matches_cpu(
                make_node("Cast", &["x"], &["y"]).with_attribute("to", target_type as i64),
                std::slice::from_ref(&integers),
                0.0,
            );
        }
    }
}

#[test]
fn inexact_or_oversized_node_falls_back_to_cpu() {
    let create_large_integer = || build_tensor(&[1, 1], &[(1i32 << 24) + 1]);
    let create_unary_node = |operator| make_node(operator, &["x"], &["y"]);
    let huge_window_pool = create_unary_node("MaxPool")
        .with_attribute("kernel_shape", vec![1i64 << 30; 3])
        .with_attribute("pads", vec![1i64 << 29; 6]);
    let long_window_pool = create_unary_node("AveragePool")
        .with_attribute("kernel_shape", vec![i64::from(i32::MAX)])
        .with_attribute("pads", vec![1i64 << 30; 2]);
    for (node, inputs) in [
        (create_unary_node("ReduceMean"), vec![build_tensor(&[2], &[2_000_000_000i32; 2])]),
        (create_unary_node("ReduceL2"), vec![create_large_integer()]),
        (create_unary_node("Shrink"), vec![create_large_integer()]),
        (
            make_node("Gemm", &["a", "b"], &["y"]).with_attribute("alpha", 2f32),
            vec![create_large_integer(), build_tensor(&[1, 1], &[1i32])],
        ),
        (create_unary_node("ai.onnx.ml.Binarizer").with_attribute("threshold", f32::NAN), vec![create_large_integer()]),
        (
            create_unary_node("ai.onnx.ml.Binarizer").with_attribute("threshold", -1e30f32),
            vec![build_tensor(&[1], &[i32::MIN])],
        ),
        (huge_window_pool, vec![create_random_tensor(&[1; 5])]),
        (long_window_pool, vec![create_random_tensor(&[1; 3])]),
    ] {
        let model = build_node_model(node, &inputs, &OPSETS);
        let gpu = load_session(BackendKind::Gpu, &model);
        let cpu = load_session(BackendKind::Cpu, &model);
        assert!(matches!(gpu.nodes()[0].placement, Placement::Fallback(_)), "{:?}", gpu.nodes());
        assert_eq!(gpu.run(&inputs).unwrap(), cpu.run(&inputs).unwrap());
    }
}

#[test]
fn lrn_size_above_channel_count_terminates() {
    assert_node_matches_cpu(
        make_node("LRN", &["x"], &["y"]).with_attribute("size", i64::from(i32::MAX)),
        &[create_random_tensor(&[1, 3, 8, 8])],
        1e-5,
    );
}

#[test]
fn pow_with_integer_exponent_preserves_sign() {
    for exponent in [-3f32, -1.0, 0.0, 2.0, 3.0] {
        assert_node_matches_cpu(
            make_node("Pow", &["x", "e"], &["y"]),
            &[build_tensor(&[6], &[-7f32, -1.0, -0.0, 0.5, 6.0, 8.0]), build_tensor(&[], &[exponent])],
            1e-6,
        );
    }
}

#[test]
fn probit_is_precise_near_median_and_in_tails() {
    let regressor = make_node("ai.onnx.ml.LinearRegressor", &["x"], &["y"])
        .with_attribute("coefficients", vec![1f32])
        .with_attribute("post_transform", "PROBIT");
    let probabilities = [0.0, 1e-30, 1e-6, 0.1, 0.3, 0.4999, 0.5, 0.75, 0.999_99, 1.0, 1.5, f32::NAN];
    assert_node_matches_cpu(regressor, &[build_tensor(&[probabilities.len(), 1], &probabilities)], 2e-5);
}

#[test]
fn encoders_and_preprocessing_match_cpu() {
    let create_ml_node = |operator: &str| make_node(&format!("ai.onnx.ml.{operator}"), &["x"], &["y"]);
    let rows = [build_tensor(&[3, 3], &[f32::NAN, -0.0, 2.5, 7.0, -3.0, f32::INFINITY, 0.0, 0.0, 0.0])];
    for node in [
        create_ml_node("LabelEncoder")
            .with_attribute("keys_floats", vec![7f32, 0.0, f32::NAN, 2.5, -3.0])
            .with_attribute("values_int64s", vec![1i64, 2, 3, 4, 1 << 40]),
        create_ml_node("OneHotEncoder").with_attribute("cats_int64s", vec![7i64, 2, -3, 0]),
        create_ml_node("Imputer")
            .with_attribute("replaced_value_float", f32::NAN)
            .with_attribute("imputed_value_floats", vec![1f32, 2.0, 3.0]),
        create_ml_node("Binarizer").with_attribute("threshold", 2.5f32),
        create_ml_node("Normalizer").with_attribute("norm", "L1"),
        create_ml_node("FeatureVectorizer").with_attribute("inputdimensions", vec![4i64]),
    ] {
        assert_node_matches_cpu(node, &rows, 0.0);
    }
}

#[test]
fn top_k_over_long_axis_matches_cpu() {
    let values_with_ties = Vec::from_iter(
        (0..3 * 5000).map(|index| if index % 1999 == 7 { f32::NAN } else { (index * index % 1013) as f32 }),
    );
    for (k, largest) in [(5i64, 0i64), (5, 1), (100, 0), (100, 1)] {
        let graph = GraphBuilder::new("order")
            .input("x", make_tensor_type(ElementType::F32, &[None, None]))
            .constant("k", Tensor::vector(vec![k]));
        let graph =
            graph.node(make_node("TopK", &["x", "k"], &["values", "indices"]).with_attribute("largest", largest));
        assert_model_matches_cpu(
            &graph.outputs(&["values", "indices"]).build_model(&OPSETS),
            &[build_tensor(&[3, 5000], &values_with_ties)],
            0.0,
        );
    }
}

#[test]
fn classifier_label_for_nan_row_matches_cpu() {
    let classifier = make_node("ai.onnx.ml.LinearClassifier", &["x"], &["label", "scores"])
        .with_attribute("classlabels_strings", vec!["a", "b", "c"])
        .with_attribute("coefficients", vec![1f32, 2.0, 3.0])
        .with_attribute("intercepts", vec![0f32; 3])
        .with_attribute("post_transform", "SOFTMAX");
    assert_node_matches_cpu(classifier, &[build_tensor(&[3, 1], &[f32::NAN, 1.0, 0.0])], 1e-6);
}

#[test]
fn broadcasting_supports_any_rank_and_rejects_incompatible_shapes() {
    let create_add = || make_node("Add", &["a", "b"], &["y"]);
    for (left_shape, right_shape) in
        [(&[][..], &[][..]), (&[2, 3], &[3]), (&[2, 1, 3], &[4, 1]), (&[0, 3], &[3]), (&[5], &[])]
    {
        assert_node_matches_cpu(
            create_add(),
            &[create_random_tensor(left_shape), create_random_tensor(right_shape)],
            0.0,
        );
    }
    let inputs = [create_random_tensor(&[3]), create_random_tensor(&[2])];
    let error =
        load_session(BackendKind::Gpu, &build_node_model(create_add(), &inputs, &OPSETS)).run(&inputs).unwrap_err();
    assert!(error.to_string().contains("do not broadcast"), "{error}");
}
