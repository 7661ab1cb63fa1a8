//! `veronnx diff`, and the node times of onnxruntime.

use serde_json::Value as Json;
use veronnx::ir::builder::{GraphBuilder, make_node, make_tensor_type};
use veronnx::{ElementType, Tensor};

use crate::support::{BACKENDS, OPSETS, Shell, get_built_in_path, get_case_path};

/// Returns for each step its name, whether it matches, and whether it matches in an isolated run of its node.
fn summarize_steps(diff: &Json) -> Vec<String> {
    let summarize = |step: &Json| {
        let name = step["baseline"]["name"].as_str().or(step["other"]["name"].as_str()).unwrap();
        format!("{name} {} {}", step["comparison"]["passed"], step["alone"]["compared"]["passed"])
    };
    diff["steps"].as_array().unwrap().iter().map(summarize).collect()
}

#[test]
fn diff_aligns_models_and_separates_faulty_from_inherited_errors() {
    let shell = Shell::new();
    let old = GraphBuilder::new("old").input("x", make_tensor_type(ElementType::F32, &[None, Some(2)]));
    let old = old.node(make_node("Abs", &["x"], &["a"])).node(make_node("Exp", &["a"], &["b"])).node(make_node(
        "Neg",
        &["b"],
        &["y"],
    ));
    old.outputs(&["y"]).build_model(&OPSETS).save(shell.path("old.onnx")).unwrap();
    let new = GraphBuilder::new("new").input("rows", make_tensor_type(ElementType::F64, &[None, Some(2)]));
    let new = new.constant("two", Tensor::scalar(2f64)).node(make_node("Abs", &["rows"], &["a"]));
    let new = new.node(make_node("Mul", &["a", "two"], &["twice"])).node(make_node("Exp", &["twice"], &["b"]));
    new.node(make_node("Neg", &["b"], &["z"]))
        .outputs(&["z"])
        .build_model(&OPSETS)
        .save(shell.path("new.onnx"))
        .unwrap();

    let diff = &shell.run("diff old.onnx new.onnx --rerun --json").expect(1, &[]).json()[0];
    assert_eq!(
        summarize_steps(diff),
        ["x true null", "a true true", "twice null null", "b false false", "y false true"]
    );
    assert_eq!(diff["first_divergence"], 3);
    let fragments = ["first diverge at node '#2' (Exp)", "only new.onnx on cpu", "FAULTY", "inherited", "y | z"];
    shell.run("diff old.onnx new.onnx --rerun").expect(1, &fragments);
    shell.write("a.csv", "1,2\n").write("b.csv", "1,3\n");
    shell.run("diff old.onnx old.onnx -i a.csv --other-input b.csv").expect(1, &["first diverge at input 'x'"]);
    shell.run("diff old.onnx old.onnx").expect(0, &["No result diverges"]);
    shell.run("diff old.onnx -b cpu").expect(2, &["two backends"]);
}

#[test]
fn diff_reads_onnxruntime_intermediate_values() {
    let shell = Shell::new();
    shell
        .copy(&get_case_path("right-answers/forest_binary_tied_vote"), "tied")
        .copy(&get_built_in_path("sklearn_mixed_columns"), "mixed");
    let diff = &shell.run("diff tied -b cpu,onnxruntime --rerun --json").expect(1, &[]).json()[0];
    let differing: Vec<_> = summarize_steps(diff).into_iter().filter(|step| step.contains(" false")).collect();
    assert!(
        differing[0] == "label false false" && differing[1..].iter().all(|step| step.ends_with("false true")),
        "{differing:?}"
    );

    let diffs = shell.run(&format!("diff mixed -b {BACKENDS},onnxruntime --rerun --json")).expect(0, &[]).json();
    for diff in diffs.as_array().unwrap() {
        assert!(
            diff["results"][0] == diff["results"][1]
                && summarize_steps(diff).iter().filter(|step| step.ends_with("true true")).count() > 8,
            "{diff}"
        );
    }
    shell.copy(&get_built_in_path("sklearn_neighbors"), "fused");
    shell.run("diff fused --optimize").expect(0, &["only cpu-plain", "No result diverges"]);
}

#[test]
fn profile_reports_onnxruntime_node_times() {
    let shell = Shell::new();
    shell.copy(&get_built_in_path("sklearn_mixed_columns"), "mixed");
    let profile = shell.run("profile mixed -b onnxruntime --as-written --time 0.01 --json").expect(0, &[]).json();
    let stats = shell.run("stats mixed --json").expect(0, &[]).json();
    assert_eq!(profile["nodes"].as_array().unwrap().len() as u64, stats["summary"]["nodes"].as_u64().unwrap());
    assert!(profile["nodes"].as_array().unwrap().iter().all(|node| node["calls"] == 1));
    shell
        .run("validate mixed -b onnxruntime --node-times")
        .expect(0, &["Nodes of mixed on onnxruntime", "OneHotEncoder"]);

    shell.copy(&get_built_in_path("sklearn_neighbors"), "scan");
    let profile = shell.run("profile scan -b onnxruntime --as-written --time 0.01 --json").expect(0, &[]).json();
    let calls = |op_type: &str| {
        profile["nodes"].as_array().unwrap().iter().find(|node| node["op_type"] == op_type).unwrap()["calls"].as_u64()
    };
    assert!(calls("Scan") == Some(1) && calls("ReduceSumSquare") > Some(1), "{profile}");
}

#[test]
fn validate_without_data_uses_probe_rows() {
    let shell = Shell::new();
    shell.copy(&get_case_path("right-answers/tree_not_equal_with_nan/model.onnx"), "model.onnx");
    shell.run(&format!("validate model.onnx -b {BACKENDS}")).expect(0, &["consistent"]);
    let result =
        &shell.run("validate model.onnx -b onnxruntime --json").expect(1, &["only rows with NaN"]).results()[0];
    assert!(result["differences"].as_array().unwrap().iter().all(|difference| difference["data_set"] == 1), "{result}");
    assert!(result["diagnosis"]["blame"] == "runtime" && result["diagnosis"]["data_set"] == 1, "{result}");
}
