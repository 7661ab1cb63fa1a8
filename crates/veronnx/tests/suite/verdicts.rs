//! Cases that must not pass, and failures that are not the model's fault.

use std::sync::Arc;

use serde_json::json;
use veronnx::ir::builder::{GraphBuilder, make_node, make_tensor_type};
use veronnx::validate::{Report, ScenarioDirectory, Settings, Status, Validator, Verdict};
use veronnx::{Backend, BackendKind, ElementType, Error, LoadOptions, Model, Result, Session, Tensor};

use crate::support::{OPSETS, Shell, build_tensor};

/// A graph with the input `x` of two columns.
fn create_graph() -> GraphBuilder {
    GraphBuilder::new("test").input("x", make_tensor_type(ElementType::F32, &[None, Some(2)]))
}

/// A shell with the scenario `case`, whose outputs are `negated` and `absolute`. Only the first has a file.
fn create_scenario() -> Shell {
    let graph =
        create_graph().node(make_node("Neg", &["x"], &["negated"])).node(make_node("Abs", &["x"], &["absolute"]));
    let shell = Shell::new();
    shell.write("case/model.onnx", graph.outputs(&["negated", "absolute"]).build_model(&OPSETS).to_bytes());
    shell.write("case/test_data_set_0/input_0.pb", encode_row([1.0, 2.0]));
    shell.write("case/test_data_set_0/output_0.pb", encode_row([-1.0, -2.0]));
    shell
}

fn encode_row(values: [f32; 2]) -> Vec<u8> {
    build_tensor(&[1, 2], &values).encode("").unwrap()
}

#[test]
fn verdict_line_and_json_name_compared_and_omitted_outputs() {
    let shell = create_scenario();
    let output = shell.run("validate case -b cpu").expect(0, &[]);
    assert_eq!(
        output.stdout.lines().next().unwrap(),
        "PASS: case matches the expected outputs on cpu. [compared: 'negated'; NOT compared: 'absolute']"
    );
    let outputs = &shell.run("validate case -b cpu --json").results()[0]["outputs"];
    assert_eq!(*outputs, json!({ "compared": ["negated"], "partially_compared": [], "not_compared": ["absolute"] }));

    shell.copy(&shell.path("case"), "other").copy(&shell.path("case/test_data_set_0"), "other/test_data_set_1");
    shell.write("other/test_data_set_1/output_1.pb", encode_row([1.0, 2.0]));
    let output = shell.run("validate case other -b cpu").expect(0, &[]);
    let verdict_line = output.stdout.lines().next().unwrap();
    assert!(verdict_line.contains("case (compared: 'negated'; NOT compared: 'absolute')"), "{verdict_line}");
    assert!(verdict_line.contains("compared in some data sets only: 'absolute'"), "{verdict_line}");
}

#[test]
fn misnamed_scenario_entry_is_inconclusive() {
    let misnamed_entries = [
        ("test_data_set_0/output1.pb", "output1.pb"),
        ("test_data_set_0/output_1.npy", "output_1.npy"),
        ("test_data_set_0/Output_1.pb", "Output_1.pb"),
        ("test_data_set_0/output_1.txt", "output_1.txt"),
        ("test_data_set_0/scores.pb", "scores.pb"),
        ("test_data_set_0/output_00.pb", "output_00.pb"),
        ("test_data_set_0/output_2.pb", "output_2.pb"),
        ("test_data_set_edge/output_0.pb", "test_data_set_edge"),
        ("edge_rows/output_0.pb", "edge_rows"),
        ("output_1.pb", "output_1.pb"),
        ("Scenario.json", "Scenario.json"),
    ];
    for (path, reported_name) in misnamed_entries {
        let shell = create_scenario();
        shell.write(&format!("case/{path}"), encode_row([9.0, 9.0]));
        shell.run("validate case -b cpu").expect(2, &["INCONCLUSIVE", reported_name]);
    }
}

#[test]
fn scenario_may_hold_notes_and_hidden_files() {
    let shell = create_scenario();
    for path in ["README.md", "train.py", "test_data_set_0/notes.txt", "test_data_set_0/.DS_Store"] {
        shell.write(&format!("case/{path}"), "text");
    }
    shell.run("validate case -b cpu").expect(0, &["PASS"]);
}

#[test]
fn unreadable_expected_file_is_inconclusive_and_other_scenarios_still_run() {
    let shell = create_scenario();
    shell.copy(&shell.path("case"), "damaged").write("damaged/test_data_set_0/output_0.pb", "not a tensor");
    let results = shell.run("validate damaged case -b cpu --optimize yes --json --out out").expect(2, &[]).results();
    assert!(results[0]["status"] == "inconclusive" && results[0]["diagnosis"].is_null(), "{results:?}");
    assert_eq!(results[1]["status"], "pass");
    assert!(shell.read("out/junit.xml").contains(r#"failures="0" errors="1""#));
}

#[test]
fn zero_rows_are_inconclusive_in_data_files_but_valid_in_scenario() {
    let shell = create_scenario();
    shell.write("x.csv", "a,b\n").write("y.csv", "a,b\n");
    shell.run("validate case/model.onnx -i x.csv -e negated=y.csv -b cpu").expect(2, &["y.csv: the file has no rows"]);
    shell.run("validate case/model.onnx -i x.csv -b cpu").expect(2, &["zero rows"]);

    let empty = build_tensor::<f32>(&[0, 2], &[]).encode("").unwrap();
    shell.write("case/test_data_set_0/input_0.pb", &empty).write("case/test_data_set_0/output_0.pb", &empty);
    shell.run("validate case -b cpu").expect(0, &["PASS"]);
    shell.write("case/scenario.json", r#"{"format": 1}"#);
    shell.run("validate case -b cpu").expect(0, &["PASS"]);
}

#[test]
fn constant_model_fails_for_target_with_small_spread() {
    let constant =
        make_node("ai.onnx.ml.LinearRegressor", &["x"], &["y"]).with_attribute("coefficients", vec![0f32; 2]);
    let model =
        create_graph().node(constant.with_attribute("intercepts", vec![48.85f32])).outputs(&["y"]).build_model(&OPSETS);
    let shell = Shell::new();
    shell.write("model.onnx", model.to_bytes()).write("x.csv", "1,0\n-1,0\n".repeat(10));
    shell.write("y.csv", "48.853\n48.847\n".repeat(10));
    let output = shell.run("validate model.onnx -i x.csv -e y.csv -b cpu");
    output.expect(1, &["20 rows differ on cpu by a large part of the expected values' spread", "deviation of 0.003"]);
}

#[test]
fn outliers_are_counted_along_batch_axis() {
    // The output is [2, N, 2]. With N = 2, its shape alone does not tell the batch axis.
    let graph = create_graph().constant("scales", Tensor::new(&[2, 1, 1], vec![1f32, 1.0]).unwrap());
    let model = graph.node(make_node("Mul", &["x", "scales"], &["y"])).outputs(&["y"]).build_model(&OPSETS);
    for row_count in [2, 5] {
        let shell = Shell::new();
        shell.write("case/model.onnx", model.to_bytes());
        let input = build_tensor(&[row_count, 2], &vec![1f32; 2 * row_count]);
        shell.write("case/test_data_set_0/input_0.pb", input.encode("x").unwrap());
        let validate = |is_wrong: fn(usize, usize) -> bool| {
            let labels_and_rows = (0..2).flat_map(|label| (0..row_count).map(move |row| (label, row)));
            let values = labels_and_rows.flat_map(|(label, row)| [if is_wrong(label, row) { 9f32 } else { 1.0 }; 2]);
            let expected = build_tensor(&[2, row_count, 2], &values.collect::<Vec<_>>());
            shell.write("case/test_data_set_0/output_0.pb", expected.encode("y").unwrap());
            shell.run("validate case -b cpu --allow-outliers 1")
        };
        validate(|label, _| label == 0).expect(1, &[&format!("{row_count} rows differ")]);
        validate(|_, row| row == 1).expect(0, &["1 tolerated row"]);
    }
}

#[test]
fn outliers_do_not_excuse_output_without_batch_axis() {
    let model = create_graph().node(make_node("ReduceSum", &["x"], &["y"])).outputs(&["y"]).build_model(&OPSETS);
    let shell = Shell::new();
    shell.write("model.onnx", model.to_bytes()).write("x.csv", "1,2\n3,4\n5,6\n");
    shell.write("y.pb", build_tensor(&[1, 1], &[20f32]).encode("y").unwrap());
    shell
        .run("validate model.onnx -i x.csv -e y.pb -b cpu --allow-outliers 1")
        .expect(1, &["expected 20.0, found 21.0"]);
}

#[test]
fn absolute_and_cosine_tolerances_are_stored_in_dump() {
    let shell = create_scenario();
    shell.write("case/test_data_set_0/output_0.pb", encode_row([-1.01, -2.0]));
    shell.run("validate case -b cpu --absolute-tolerance 0.001").expect(1, &["FAIL"]);
    shell.run("validate case -b cpu --absolute-tolerance 0.02").expect(0, &["or absolute error within 2e-2"]);
    shell.run("validate case -b cpu --cosine-tolerance 1e-9").expect(1, &["FAIL"]);
    shell.run("validate case -b cpu --cosine-tolerance 1e-4 --dump dump --dump-all").expect(0, &["PASS"]);
    shell.run("validate dump -b cpu").expect(0, &["or cosine distance within 1e-4"]);
}

#[test]
fn rejected_generated_input_is_inconclusive() {
    let graph = GraphBuilder::new("test").input("x", make_tensor_type(ElementType::F32, &[None, None]));
    let graph = graph.constant("weights", Tensor::new(&[20, 1], vec![1f32; 20]).unwrap());
    let model = graph.node(make_node("MatMul", &["x", "weights"], &["y"])).outputs(&["y"]).build_model(&OPSETS);
    let shell = Shell::new();
    shell.write("model.onnx", model.to_bytes());
    let output = shell.run("validate model.onnx -b cpu").expect(2, &["INCONCLUSIVE", "float[100, 16]", "--input"]);
    assert!(!output.stdout.contains("converter"), "{}", output.stdout);
}

struct OutOfMemoryBackend;

impl Backend for OutOfMemoryBackend {
    fn name(&self) -> &str {
        "baseline"
    }

    fn hardware(&self) -> String {
        String::new()
    }

    fn load(&self, _: &Model, _: LoadOptions) -> Result<Box<dyn Session>> {
        Err(Error::unsupported("there is no memory for a tensor"))
    }
}

#[test]
fn baseline_failure_is_inconclusive() {
    let shell = create_scenario();
    std::fs::remove_file(shell.path("case/test_data_set_0/output_0.pb")).unwrap();
    let mut validator = Validator::new(Arc::new(OutOfMemoryBackend), Settings::default());
    let cpu = BackendKind::Cpu.open(None).unwrap();
    let row = validator
        .validate(&ScenarioDirectory::new(&shell.path("case")), &*cpu, LoadOptions::default(), &mut |_| {})
        .unwrap();
    assert_eq!((row.status, &row.diagnosis), (Status::Inconclusive, &None));
    assert!(row.cause.as_ref().unwrap().contains("the baseline failed"), "{row:?}");
    assert_eq!(Report::new(vec![row]).verdict(), Verdict::Inconclusive);
}
