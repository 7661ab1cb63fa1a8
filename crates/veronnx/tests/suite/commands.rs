//! The options and exit statuses of the commands.

use veronnx::Tensor;
use veronnx::ir::builder::{GraphBuilder, make_node, make_tensor_type};

use crate::support::{OPSETS, Shell, build_tensor, get_built_in_path, get_case_path};

/// Returns a shell with the scenarios `all/good`, which passes, and `all/bad`, which has one wrong row.
fn create_shell_with_scenarios() -> Shell {
    let shell = Shell::new();
    shell
        .copy(&get_built_in_path("sklearn_ridge"), "all/good")
        .copy(&get_case_path("converter-faults/scaler_before_tree"), "all/bad");
    shell
}

#[test]
fn validate_table_shows_grades_differences_times_and_criteria() {
    let output = create_shell_with_scenarios().run("validate all -b cpu --node-times --verbose").expect(
        1,
        &[
            "grade",
            "max_rel_diff",
            "most at row 28",
            "LinearRegressor",
            "within 1e-4",
            "rtol 1e-5",
            "2 pass, 2 differs",
        ],
    );
    assert_eq!(output.stderr, "");
}

#[test]
fn validate_json_has_one_result_per_run() {
    let results =
        create_shell_with_scenarios().run("validate all -b cpu,cpu-plain --json --node-times").expect(1, &[]).results();
    let runs: Vec<_> = results
        .iter()
        .map(|result| format!("{} {} {}", result["scenario"], result["backend"], result["optimized"]))
        .collect();
    assert_eq!((runs.len(), &*runs[3]), (8, r#""bad" "cpu-plain" false"#));
    let bad = &results[0];
    let good = &results[4];
    assert!(
        bad["stage"] == "compare" && bad["grade"] == "OK" && bad["differences"][0]["elements"]["row"] == 28,
        "{bad}"
    );
    assert!(bad["statistics"]["forest"]["trees"] == 1 && good["description"]["estimator"] == "Ridge", "{bad}");
    assert!(good["run_seconds"]["median"].as_f64() > Some(0.0) && good["node_times"][0]["calls"] == 1, "{good}");
}

#[test]
fn validate_accepts_tolerance_and_outlier_options() {
    let shell = create_shell_with_scenarios();
    shell.run("validate all/bad -b cpu --allow-outliers 1").expect(0, &["1 row tolerated"]);
    shell.run("validate all/bad -b cpu --tolerance 0.5").expect(0, &["within 5e-1"]);
    shell.run("validate all/good -b cpu --tolerance 1e-12").expect(1, &["2 differs"]);
    shell.run("validate all/good -b cpu --tolerance NaN").expect(2, &["a non-negative number"]);
}

#[test]
fn known_failures_are_accepted_until_they_pass() {
    let shell = create_shell_with_scenarios();
    shell.write("known.txt", "# accepted\n\nbad@cpu  # rounding\n").write("stale.txt", "bad\ngood\n");
    shell.run("validate all -b cpu --known-failures known.txt").expect(0, &["Known failures", "rounding"]);
    shell.run("validate all -b cpu-plain --known-failures known.txt").expect(1, &["Failures"]);
    shell.run("validate all -b cpu --known-failures stale.txt").expect(1, &["remove 'good' from the known failures"]);
}

#[test]
fn known_failure_with_status_rejects_other_statuses() {
    let shell = create_shell_with_scenarios();
    for (line, exit_status, fragment) in [
        ("bad => differs  # rounding", 0, "rounding"),
        ("bad@cpu => crashed", 1, "the status is 'differs', but the known failure 'bad@cpu' expects 'crashed'"),
        ("bad => pass", 2, "'pass' after '=>' is not a failing status"),
    ] {
        shell.write("known.txt", line);
        shell.run("validate all -b cpu --known-failures known.txt").expect(exit_status, &[fragment]);
    }
}

#[test]
fn validate_without_expected_outputs_compares_with_baseline() {
    let shell = create_shell_with_scenarios();
    let results =
        shell.run("validate all/good/model.onnx -b cpu,cpu-plain --json").expect(0, &["random rows"]).results();
    assert!(
        results.len() == 2
            && results.iter().all(|result| result["backend"] == "cpu" && result["status"] == "consistent")
    );
    shell.run("validate all/good/model.onnx -b cpu-plain").expect(2, &["nothing was compared"]);
}

#[test]
fn unrecorded_scenario_is_listed_but_not_counted() {
    let shell = create_shell_with_scenarios();
    shell.write("all/lost/scenario.json", r#"{"format": 1, "failed": {"stage": "convert", "cause": "no converter"}}"#);
    shell.run("validate all/lost all/good -b cpu").expect(0, &["convert: no converter", "): 2 pass\n"]);
    shell.run("validate all/lost -b cpu").expect(2, &["nothing was compared"]);
    shell.write("all/lost/scenario.json", r#"{"format": 2}"#);
    shell.run("validate all/lost -b cpu").expect(1, &["format is 2"]);
}

#[test]
fn timeout_fails_only_its_own_scenario() {
    let scalar = |element| make_tensor_type(element, &[]);
    let square = || make_tensor_type(veronnx::ElementType::F32, &[Some(200), Some(200)]);
    let body = GraphBuilder::new("body").input("trip", scalar(veronnx::ElementType::I64));
    let body = body.input("go", scalar(veronnx::ElementType::Bool)).input("m", square());
    let body = body.node(make_node("MatMul", &["m", "m"], &["next"])).outputs(&["go", "next"]);
    let endless = GraphBuilder::new("endless").input("x", square()).constant("trips", Tensor::scalar(5_000_000i64));
    let endless =
        endless.node(make_node("Loop", &["trips", "", "x"], &["y"]).with_attribute("body", body)).outputs(&["y"]);

    let shell = create_shell_with_scenarios();
    shell.write("all/endless/model.onnx", endless.build_model(&OPSETS).to_bytes());
    shell.write(
        "all/endless/test_data_set_0/input_0.pb",
        build_tensor(&[200, 200], &[0f32; 40_000]).encode("x").unwrap(),
    );
    let output = shell.run("validate all/endless all/good -b cpu --optimize yes --timeout 3");
    output.expect(1, &["crashed at stage run: timed out after 3 s", "1 pass, 1 crashed"]);
}

#[test]
fn backends_command_reports_why_backend_is_unavailable() {
    let listing =
        Shell::new().run_with_environment("backends --json", &[("ORT_DYLIB_PATH", "absent.so")]).expect(0, &[]).json();
    assert!(listing[0]["backend"] == "cpu" && listing[0]["available"] == true, "{listing}");
    let absent = listing.as_array().unwrap().iter().find(|entry| entry["backend"] == "onnxruntime").unwrap();
    assert!(absent["available"] == false && absent["reason"].as_str().unwrap().contains("absent.so"), "{listing}");
    Shell::new()
        .run_with_environment("validate -b onnxruntime", &[("ORT_DYLIB_PATH", "absent.so")])
        .expect(2, &["not available"]);
}

#[test]
fn bench_times_each_batch_size_and_checks_outputs() {
    let shell = Shell::new();
    shell.copy(&get_built_in_path("sklearn_mixed_columns/model.onnx"), "model.onnx");
    let benchmark = shell.run("bench model.onnx -b cpu,onnxruntime --rows 50,1 --time 0.01 --json").expect(0, &[]);
    let measurements = benchmark.results();
    assert_eq!(
        measurements.iter().map(|measurement| measurement["rows"].as_u64().unwrap()).collect::<Vec<_>>(),
        [1, 1, 50, 50]
    );
    assert!(
        measurements[0]["speedups"]["onnxruntime"]["median"].as_f64() > Some(0.0)
            && measurements[0]["outputs"]["passed"] == true
    );

    shell.copy(&get_case_path("right-answers/tree_regressor_logistic_one_target"), "wrong");
    shell.run("bench wrong -b onnxruntime --rows 1 --time 0.01").expect(1, &["DIFFER"]);
}

#[test]
fn profile_times_each_node_and_writes_trace() {
    let shell = Shell::new();
    shell
        .copy(&get_built_in_path("sklearn_svr"), "svr")
        .copy(&get_case_path("right-answers/zipmap_string_labels"), "logistic");
    let profile =
        shell.run("profile logistic --as-written --rows 7 --time 0.01 --json --trace trace.json").expect(0, &[]).json();
    assert!(profile["rows"] == 7 && profile["nodes"][0]["op_type"] == "LinearClassifier", "{profile}");
    let trace: serde_json::Value = serde_json::from_str(&shell.read("trace.json")).unwrap();
    let last = trace["traceEvents"].as_array().unwrap().last().unwrap();
    assert!(last["cat"] == "ZipMap" && last["ph"] == "X", "{trace}");
    shell.run("profile logistic --time 0.01").expect(0, &["LinearClassifier+Normalizer"]);
    shell.run("profile svr/model.onnx --time 0.01").expect(0, &["1000 rows on cpu", "SVMRegressor", "100.0%"]);
}

#[test]
fn validate_without_timing_still_compares_outputs() {
    let shell = create_shell_with_scenarios();
    let results = shell.run("validate all -b cpu --optimize yes --no-timing --json").expect(1, &[]).results();
    assert_eq!([&results[0]["status"], &results[1]["status"]], ["differs", "pass"]);
    assert!(results.iter().all(|result| result["run_seconds"].is_null()));
    shell.run("validate all --no-timing --bench").expect(2, &["cannot be used with"]);
}

#[test]
fn explain_prints_fusions_to_stderr() {
    let shell = Shell::new();
    shell.copy(&get_built_in_path("sklearn_neighbors"), "case");
    for command in ["run case -i case/test_data_set_0/input_0.pb", "validate case -b cpu"] {
        assert!(!shell.run(command).expect(0, &[]).stderr.contains("fusion applied"));
        assert!(shell.run(&format!("{command} --explain")).expect(0, &[]).stderr.contains("fusion applied"));
    }
}
