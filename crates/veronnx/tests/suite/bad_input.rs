//! Invalid input causes an error that names the cause.

use proptest::prelude::*;
use veronnx::ir::builder::{GraphBuilder, make_node, make_tensor_type};
use veronnx::validate::Source;
use veronnx::{BackendKind, BuiltIn, ElementType, LoadOptions, Model, Tensor};

use crate::support::{OPSETS, Shell, build_node_model, build_tensor, get_built_in_path, run_on_cpu, seeded_config};

fn create_shell_with_model() -> Shell {
    let shell = Shell::new();
    shell.copy(&get_built_in_path("xgboost_regressor/model.onnx"), "model.onnx").write("rows.csv", "1,2,3,4,5,6\n");
    shell
}

#[test]
fn missing_file_is_named() {
    let shell = create_shell_with_model();
    for command in
        ["run absent.onnx -i rows.csv", "validate absent.onnx", "run model.onnx -i absent.onnx", "bench absent.onnx"]
    {
        shell.run(command).expect(2, &["absent.onnx: No such file"]);
    }
    Shell::new().run("validate .").expect(2, &["no scenario was found"]);
}

#[test]
fn truncated_or_empty_model_is_rejected() {
    let shell = create_shell_with_model();
    let bytes = std::fs::read(get_built_in_path("xgboost_regressor/model.onnx")).unwrap();
    let pointer = b"version https://git-lfs.github.com/spec/v1\n";
    for (content, cause) in [(&bytes[..bytes.len() / 2], "truncated"), (b"", "empty"), (pointer, "git lfs pull")] {
        shell.write("bad.onnx", content);
        shell.run("run bad.onnx -i rows.csv").expect(1, &["bad.onnx", cause]);
        shell.run("validate bad.onnx -i rows.csv -b cpu").expect(1, &["invalid at stage read", cause]);
    }
}

#[test]
fn cyclic_tree_is_rejected() {
    let tree = make_node("ai.onnx.ml.TreeEnsembleRegressor", &["x"], &["y"])
        .with_attribute("nodes_treeids", vec![0; 4])
        .with_attribute("nodes_nodeids", vec![0, 1, 2, 3])
        .with_attribute("nodes_featureids", vec![0; 4])
        .with_attribute("nodes_modes", vec!["BRANCH_LEQ", "BRANCH_LEQ", "BRANCH_LEQ", "LEAF"])
        .with_attribute("nodes_values", vec![9f32; 4])
        .with_attribute("nodes_truenodeids", vec![1, 2, 1, 0])
        .with_attribute("nodes_falsenodeids", vec![3, 3, 3, 0]);
    let shell = create_shell_with_model();
    shell.write("cyclic.onnx", build_node_model(tree, &[build_tensor(&[1, 6], &[0f32; 6])], &OPSETS).to_bytes());
    shell.run("run cyclic.onnx -i rows.csv").expect(1, &["TreeEnsembleRegressor", "cycle"]);
}

#[test]
fn unknown_operator_is_named() {
    let shell = create_shell_with_model();
    let input = [build_tensor(&[1, 6], &[0f32; 6])];
    shell.write(
        "custom.onnx",
        build_node_model(make_node("acme.Spin", &["x"], &["y"]), &input, &[("acme", 1)]).to_bytes(),
    );
    shell.run("run custom.onnx -i rows.csv").expect(1, &["unsupported operators", "Spin"]);
    shell.run("validate custom.onnx -b cpu").expect(1, &["2 unsupported", "Spin"]);
    shell.write("typo.onnx", build_node_model(make_node("Rleu", &["x"], &["y"]), &input, &OPSETS).to_bytes());
    shell.run("run typo.onnx -i rows.csv").expect(1, &["Rleu"]);
}

#[test]
fn input_with_wrong_name_type_or_width_is_rejected() {
    let shell = create_shell_with_model();
    shell.write("narrow.csv", "1,2,3\n").write("doubles.pb", build_tensor(&[1, 6], &[0f64; 6]).encode("X").unwrap());
    shell.write("narrow.pb", build_tensor(&[1, 5], &[0f32; 5]).encode("X").unwrap());
    for command in ["run", "validate"] {
        let run_with_input = |input: &str| shell.run(&format!("{command} model.onnx --input {input}"));
        run_with_input("Y=rows.csv").expect(2, &["no input 'Y'; its inputs are 'X'"]);
        run_with_input("doubles.pb").expect(2, &["doubles.pb: input 'X': expected float[?, 6], found double[1, 6]"]);
        run_with_input("narrow.pb").expect(2, &["expected float[?, 6], found float[1, 5]"]);
        run_with_input("narrow.csv").expect(2, &["narrow.csv: input 'X' takes 6 columns, but the table has 3"]);
    }
    shell.run("run model.onnx").expect(2, &["input 'X' (float[?, 6]) is missing"]);
}

#[test]
fn knn_fusion_rejects_k_above_point_count() {
    // The number of points is not known until constants are folded.
    let graph = GraphBuilder::new("test").input("x", make_tensor_type(ElementType::F32, &[None, Some(2)]));
    let graph = graph.constant("flat", Tensor::vector(vec![1f32; 6])).constant("k", Tensor::vector(vec![4i64]));
    let graph = graph.constant("half", Tensor::vector(vec![1.5f32, 1.0])).constant("two", Tensor::scalar(2f32));
    let nodes = [
        make_node("Mul", &["half", "two"], &["sizes"]),
        make_node("Cast", &["sizes"], &["shape"]).with_attribute("to", ElementType::I64 as i64),
        make_node("Reshape", &["flat", "shape"], &["points"]),
        make_node("com.microsoft.CDist", &["x", "points"], &["all"]),
        make_node("TopK", &["all", "k"], &["y", "which"]).with_attribute("largest", 0),
    ];
    let model = nodes
        .into_iter()
        .fold(graph, GraphBuilder::node)
        .outputs(&["y"])
        .build_model(&[("", 21), ("com.microsoft", 1)]);
    let error = run_on_cpu(&model, &[build_tensor(&[1, 2], &[0f32; 2])]).unwrap_err();
    assert!(error.to_string().contains("k: expected at most 3, found 4"), "{error}");
}

#[test]
fn reverse_sequence_rejects_maximum_axis() {
    let inputs = [build_tensor(&[1, 1], &[0f32]), build_tensor(&[1], &[1i64])];
    let reverse = make_node("ReverseSequence", &["x", "lengths"], &["y"]).with_attribute("time_axis", i64::MAX);
    assert!(
        build_node_model(reverse, &inputs, &OPSETS).to_typed().unwrap_err().to_string().contains("must be 0 and 1")
    );
}

#[test]
fn control_characters_in_names_are_escaped() {
    let shell = create_shell_with_model();
    let model =
        build_node_model(make_node("acme.\u{1b}[2J", &["x"], &["y"]), &[build_tensor(&[1], &[0f32])], &[("acme", 1)]);
    shell.write("evil.onnx", model.to_bytes());
    for command in ["run evil.onnx", "validate evil.onnx -b cpu"] {
        let output = shell.run(command).expect(1, &["\\u{1b}[2J"]);
        assert!(!output.stdout.contains('\u{1b}') && !output.stderr.contains('\u{1b}'));
    }
}

proptest! {
    #![proptest_config(seeded_config(200, 4000))]

    /// A successful run returns the declared number of outputs, and an error has a message.
    #[test]
    fn corrupt_model_returns_outputs_or_error(scenario_index: prop::sample::Index, corruptions: [(prop::sample::Index, u8); 2]) {
        let scenario = scenario_index.get(&BuiltIn::all()).open()?;
        let mut bytes = scenario.model.to_bytes().to_vec();
        for (offset, byte) in corruptions {
            *offset.get_mut(&mut bytes) = byte;
        }
        let session = Model::from_bytes(bytes).and_then(|model| BackendKind::Cpu.open(None)?.load(&model, LoadOptions::default()));
        match session.and_then(|session| Ok((session.run(&scenario.data_sets[0].inputs)?, session))) {
            Ok((outputs, session)) => prop_assert_eq!(outputs.len(), session.signature().outputs.len()),
            Err(error) => prop_assert!(!error.to_string().is_empty()),
        }
    }
}
