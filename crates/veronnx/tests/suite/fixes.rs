//! A finding counts the rows that it explains, and a fix is reported only after it has helped.

use serde_json::{Value as Json, json};
use veronnx::ir::builder::{GraphBuilder, make_node, make_tensor_type};
use veronnx::ir::proto::StringStringEntryProto;
use veronnx::{ElementType, Model, Tensor, Value};

use crate::support::{OPSETS, Shell, build_tensor, get_case_path};

/// Creates a model with two named features, and a stump on the second that returns 10 up to the threshold 0.5 and 20 above it.
fn create_stump(input_type: ElementType, upstream_op_type: Option<&str>) -> Model {
    let tree = make_node("ai.onnx.ml.TreeEnsembleRegressor", &[upstream_op_type.map_or("x", |_| "computed")], &["y"])
        .with_attribute("n_targets", 1)
        .with_attribute("nodes_treeids", vec![0i64; 3])
        .with_attribute("nodes_nodeids", vec![0i64, 1, 2])
        .with_attribute("nodes_featureids", vec![1i64, 0, 0])
        .with_attribute("nodes_modes", vec!["BRANCH_LEQ", "LEAF", "LEAF"])
        .with_attribute("nodes_values", vec![0.5f32, 0.0, 0.0])
        .with_attribute("nodes_truenodeids", vec![1i64, 0, 0])
        .with_attribute("nodes_falsenodeids", vec![2i64, 0, 0])
        .with_attribute("target_treeids", vec![0i64; 2])
        .with_attribute("target_nodeids", vec![1i64, 2])
        .with_attribute("target_ids", vec![0i64; 2])
        .with_attribute("target_weights", vec![10f32, 20.0]);
    let graph = GraphBuilder::new("stump").input("x", make_tensor_type(input_type, &[None, Some(2)]));
    let upstream_node = upstream_op_type.map(|op_type| make_node(op_type, &["x"], &["computed"]));
    let graph = upstream_node.into_iter().chain([tree]).fold(graph, GraphBuilder::node);
    let mut proto = graph.outputs(&["y"]).build_model(&OPSETS).into_proto();
    let columns = ["age", "income"].map(|name| json!({ "name": name, "type": "float64" }));
    let schema = json!({ "format": 1, "inputs": [{ "name": "x", "columns": columns }] });
    proto.metadata_props.push(StringStringEntryProto::new("veronnx.schema", schema));
    Model::from_proto(proto).unwrap()
}

/// Creates a working directory with `model.onnx`, `x.csv` and `y.csv`.
fn create_files(model: &Model, input_rows: &str, expected_rows: &str) -> Shell {
    let shell = Shell::new();
    shell.write("model.onnx", model.to_bytes()).write("x.csv", input_rows).write("y.csv", expected_rows);
    shell
}

const VALIDATE_COMMAND: &str = "validate model.onnx -i x.csv -e y.csv -b cpu --optimize yes";

fn run_diagnosis(shell: &Shell) -> Json {
    shell.run(&format!("{VALIDATE_COMMAND} --json")).expect(1, &[]).results()[0]["diagnosis"].clone()
}

#[test]
fn fixed_model_passes_validation() {
    let fixable_cases = [
        "catboost_poisson_link_dropped",
        "count_vectorizer_ascii_token_pattern",
        "lightgbm_one_vs_all_as_softmax",
        "lightgbm_sigmoid_parameter_dropped",
        "lightgbm_threshold_rounded_up",
        "normalizer_max_negative_rows",
        "one_hot_float_unknown_truncated",
        "one_vs_rest_svc_picks_worst_class",
        "scaler_before_tree",
        "svc_binary_scores_swapped",
    ];
    for name in fixable_cases {
        let shell = Shell::new();
        shell.copy(&get_case_path("converter-faults").join(name), name);
        shell.run(&format!("validate {name} -b cpu --fixed-model fixed.onnx")).expect(1, &["fix: ", "0 after)"]);
        shell.copy(&shell.path("fixed.onnx"), &format!("{name}/model.onnx"));
        shell.run(&format!("validate {name} -b cpu,onnxruntime")).expect(0, &["PASS"]);
    }
}

#[test]
fn fixed_model_requires_one_scenario_and_never_overwrites_its_files() {
    let shell = create_files(&create_stump(ElementType::F32, None), "1,0.5\n", "20\n");
    shell.run("validate -b cpu --fixed-model fixed.onnx").expect(2, &["requires one model or scenario"]);
    for file in ["model.onnx", "y.csv"] {
        shell.run(&format!("{VALIDATE_COMMAND} --fixed-model {file}")).expect(2, &["uses this file"]);
    }
}

#[test]
fn fix_that_breaks_passing_row_is_not_reported() {
    // Both rows equal the threshold, so moving it repairs the first and breaks the second.
    let shell = create_files(&create_stump(ElementType::F32, None), "1,0.5\n2,0.5\n", "20\n10\n");
    let finding = &run_diagnosis(&shell)["findings"][0];
    assert!(finding["kind"] == "rounded_threshold" && finding["fix"].is_null(), "{finding}");
    shell.run(&format!("{VALIDATE_COMMAND} --fixed-model fixed.onnx")).expect(1, &["no fix makes the model pass"]);
    assert!(!shell.path("fixed.onnx").exists());
}

#[test]
fn scaler_is_replaced_where_division_helps() {
    let mut proto = create_stump(ElementType::F32, Some("ai.onnx.ml.Scaler")).into_proto();
    let nodes = &mut proto.graph.as_mut().unwrap().node;
    // In float32, 5 * (1 / 3) is one ulp above 5 / 3.
    nodes[0] = nodes[0].clone().with_attribute("offset", vec![0f32; 2]).with_attribute("scale", vec![1f32 / 3.0; 2]);
    nodes[1] = nodes[1].clone().with_attribute("nodes_values", vec![5f32 / 3.0, 0.0, 0.0]);
    let shell = create_files(&Model::from_proto(proto).unwrap(), "1,5\n2,9\n", "10\n20\n");
    shell.run(VALIDATE_COMMAND).expect(1, &["fix: export Scaler as Sub and Div", "1 failing row before, 0 after"]);
}

#[test]
fn output_layout_faults_are_fixed() {
    let inputs: Vec<_> = (0..24).map(|index| (index as f32).sin()).collect();
    let select_columns = |columns: &[usize]| Tensor::new(&[8, 3], inputs.clone()).unwrap().take(1, columns).unwrap();
    let cases = [
        (select_columns(&[1, 2, 0]), "reorder the columns with a Gather"),
        (select_columns(&[0, 2]), "drop the extra columns with a Gather"),
        (select_columns(&[0, 1, 2]).reshape(&[8, 3, 1]).unwrap(), "append a Reshape"),
    ];
    for (expected, fix) in cases {
        let fact = make_tensor_type(ElementType::F32, &[None, Some(3)]);
        let graph = GraphBuilder::new("test").input("x", fact.clone()).output("y", fact);
        let shell = Shell::new();
        shell.write(
            "case/model.onnx",
            graph.node(make_node("Identity", &["x"], &["y"])).build_model(&OPSETS).to_bytes(),
        );
        shell.write("case/test_data_set_0/input_0.pb", build_tensor(&[8, 3], &inputs).encode("x").unwrap());
        shell.write("case/test_data_set_0/output_0.pb", Value::from(expected).encode("y").unwrap());
        shell.run("validate case -b cpu --fixed-model fixed.onnx").expect(1, &[fix]);
        shell.copy(&shell.path("fixed.onnx"), "case/model.onnx").run("validate case -b cpu").expect(0, &["PASS"]);
    }
}

#[test]
fn permuted_class_labels_are_fixed() {
    let classifier = make_node("ai.onnx.ml.LinearClassifier", &["x"], &["label", "scores"])
        .with_attribute("classlabels_strings", vec!["low", "high"])
        .with_attribute("coefficients", vec![-1f32, 1.0])
        .with_attribute("intercepts", vec![0f32; 2]);
    let graph = GraphBuilder::new("test").input("x", make_tensor_type(ElementType::F32, &[None, Some(1)]));
    let model =
        graph.node(classifier).output("label", make_tensor_type(ElementType::String, &[None])).build_model(&OPSETS);
    let shell = create_files(&model, &"-1\n1\n".repeat(3), &format!("label\n{}", "high\nlow\n".repeat(3)));
    shell.run(VALIDATE_COMMAND).expect(1, &["fix: permute the classifier's list", "6 failing rows before, 0 after"]);
}

#[test]
fn finding_that_explains_few_rows_is_not_the_cause() {
    let model = create_stump(ElementType::F32, Some("Neg"));
    let shell = create_files(&model, "1,-0.5\n2,1\n3,2\n4,-3\n5,4\n", "20\n13\n7\n2\n10\n");
    let diagnosis = run_diagnosis(&shell);
    assert_eq!(diagnosis["blame"], "converter", "{diagnosis}");
    assert_eq!(
        diagnosis["findings"][0]["explains"],
        json!({ "row_count": 1, "failing_row_count": 4, "sample_size": null })
    );
    shell
        .run(VALIDATE_COMMAND)
        .expect(1, &["no single cause was found", "not the cause: explains only 1 of 4 failing rows"]);
}

#[test]
fn features_appear_by_schema_name() {
    let shell = create_files(&create_stump(ElementType::F32, None), "31,0.5\n40,3\n", "20\n20\n");
    shell
        .run(VALIDATE_COMMAND)
        .expect(1, &["feature 'income' = 0.5 equals", "[age=31.0, income=0.5]", "explains 1 of 1"]);
    let shell = create_files(&create_stump(ElementType::F32, Some("Neg")), "31,-0.5\n40,-3\n", "20\n20\n");
    shell.run(VALIDATE_COMMAND).expect(1, &["feature 1 (computed from 'income') = 0.5"]);
}

#[test]
fn float64_value_near_threshold_is_not_reported_as_equal() {
    let shell = create_files(&create_stump(ElementType::F64, None), "1,0.50000001\n2,3\n", "10\n20\n");
    shell.run(VALIDATE_COMMAND).expect(1, &["= 0.50000001 is 1e-8, under one float32 ulp, from the threshold 0.5"]);
}

#[test]
fn link_function_with_offset_or_factor_is_fixed() {
    fn logistic(x: f64) -> f64 {
        1.0 / (1.0 + (-x).exp())
    }
    type Function = fn(f64) -> f64;
    let cases: [(&str, Function, &str); 5] = [
        ("Identity", |x| (x + 1.5).exp(), "exp(x + 1.5)"),
        ("Identity", |x| logistic(2.0 * x), "logistic(2 * x)"),
        ("Identity", |x| logistic(0.5 * x - 1.0), "logistic(0.5 * x - 1)"),
        ("Identity", |x| 100.0 * logistic(x), "100 * logistic(x)"),
        ("Sigmoid", |x| logistic(x + 0.7), "logits are the actual logits plus 0.7"),
    ];
    let inputs: Vec<_> = (-10..10).map(|step| f64::from(step) / 4.0).collect();
    let format_column = |function: Function| inputs.iter().map(|&x| format!("{}\n", function(x))).collect::<String>();
    for (op_type, function, expression) in cases {
        let graph = GraphBuilder::new("test").input("x", make_tensor_type(ElementType::F32, &[None, Some(1)]));
        // The name of this constant is one that a fix would generate.
        let graph = graph.constant("veronnx_fix_3", Tensor::scalar(0f32));
        let model = graph.node(make_node(op_type, &["x"], &["y"])).outputs(&["y"]).build_model(&OPSETS);
        let shell = create_files(&model, &format_column(|x| x), &format_column(function));
        shell
            .run(&format!("{VALIDATE_COMMAND} --fixed-model fixed.onnx"))
            .expect(1, &[expression, "20 failing rows before, 0 after"]);
        shell.run("validate fixed.onnx -i x.csv -e y.csv -b cpu").expect(0, &["PASS"]);
    }
}
