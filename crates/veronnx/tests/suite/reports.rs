//! What the terminal, HTML and JUnit reports lead with and mark.

use serde_json::{Value as Json, json};
use veronnx::ElementType;
use veronnx::ir::builder::{GraphBuilder, make_node, make_tensor_type};
use veronnx::ir::proto::NodeProto;

use crate::support::{OPSETS, Shell, get_built_in_path, get_case_path};

#[test]
fn passing_run_is_short_unless_verbose() {
    let shell = Shell::new();
    let summary = shell.run("validate -b cpu").expect(0, &[]).stdout;
    assert!(summary.starts_with("PASS: 22 scenarios match the expected outputs on cpu."), "{summary}");
    assert!(summary.lines().count() <= 5, "{summary}");
    let table = shell.run("validate -b cpu --verbose").expect(0, &["max_rel_diff", "compared: 'variable'"]).stdout;
    assert!(table.lines().count() > 44, "{table}");
}

#[test]
fn failing_run_leads_with_cause_in_every_form() {
    let shell = Shell::new();
    shell
        .copy(&get_built_in_path("sklearn_ridge"), "all/good")
        .copy(&get_case_path("converter-faults/scaler_before_tree"), "all/bad");
    let sentence = "bad: 1 row differs on cpu because rounding in a computed feature flips a tree split.";
    let text = shell.run("validate all -b cpu --out out").expect(1, &[]).stdout;
    assert!(text.starts_with(&format!("FAIL: 1 of 2 scenarios failed, {sentence}")), "{text}");
    assert_eq!(text.lines().nth(2), Some("Failures:"));

    let page = shell.read("out/report.html");
    let offsets = ["<h1>FAIL</h1>", sentence, "<h2>Failures", "<h2>Compatibility"].map(|part| page.find(part).unwrap());
    assert!(offsets.is_sorted(), "{offsets:?}");

    let junit = shell.read("out/junit.xml");
    let message = junit.split("message=\"").nth(1).unwrap().split('"').next().unwrap();
    assert!(message.contains("of tree 0 node 47") && message.contains("fix: move 1 threshold"), "{message}");
}

#[test]
fn operator_is_marked_failing_only_if_diagnosis_names_it() {
    let shell = Shell::new();
    shell.copy(&get_case_path("converter-faults/scaler_before_tree"), "case");
    shell.run("validate case -b cpu --out out").expect(1, &[]);
    let page = shell.read("out/report.html");
    let is_marked = |op_type: &str| {
        let table_row = page.split(&format!("<th>{op_type}</th>")).nth(1).unwrap().split("</tr>").next().unwrap();
        table_row.contains("failed")
    };
    assert!(is_marked("TreeEnsembleRegressor") && !is_marked("Scaler"));

    // This finding is about an output as a whole.
    shell.copy(&get_case_path("converter-faults/lightgbm_sigmoid_parameter_dropped"), "other");
    shell.run("validate other -b cpu,onnxruntime --out out").expect(1, &["40 rows differ on cpu, onnxruntime because"]);
    assert!(shell.read("out/operators.csv").lines().skip(1).all(|line| line.ends_with(",0")));
}

#[test]
fn stored_results_with_untested_fixes_open_unchanged() {
    let shell = Shell::new();
    shell.copy(&get_case_path("results-format-1-diagnosed.json"), "results.json");
    let stored: Json = serde_json::from_str(&shell.read("results.json")).unwrap();
    assert_eq!(shell.run("merge results.json --json").expect(1, &[]).json(), stored);
    shell.run("merge results.json --out out").expect(1, &["FAIL: 2 of 2 scenarios", "a rounded reciprocal\n"]);
}

#[test]
fn junit_escapes_noncharacters() {
    let shell = Shell::new();
    shell.copy(&get_built_in_path("sklearn_ridge"), "all/x\u{ffff}y\u{fffe}");
    shell.run("validate all -b cpu --out out").expect(0, &[]);
    assert!(shell.read("out/junit.xml").contains(r"x\u{ffff}y\u{fffe}"));
}

#[test]
fn failing_result_is_on_neither_side_of_speed_ratio() {
    let shell = Shell::new();
    shell.copy(&get_case_path("right-answers/tree_regressor_logistic_one_target"), "case");
    let backends = "-b cpu,cpu-plain,onnxruntime";
    let list_peers = |speedups: &Json| speedups.as_object().unwrap().keys().cloned().collect::<Vec<_>>();
    let expected_peers = [vec!["cpu-plain"], vec!["cpu"], vec![]];

    let laps = shell.run(&format!("bench case {backends} --rows 10 --time 0.001 --json")).expect(1, &[]).results();
    assert_eq!(laps.iter().map(|lap| list_peers(&lap["speedups"])).collect::<Vec<_>>(), expected_peers);

    let command = format!("validate case {backends} --optimize yes --bench --time-limit 1e-9 --json");
    let rows = shell.run(&command).expect(1, &[]).results();
    let peers = rows.iter().map(|row| list_peers(&row["bench"]["batches"][0]["speedups"]));
    assert_eq!(peers.collect::<Vec<_>>(), expected_peers);
}

#[test]
fn charts_have_log_axes_and_mark_crossover() {
    let stored: Json = serde_json::from_slice(&std::fs::read(get_case_path("results-format-1.json")).unwrap()).unwrap();
    let create_result = |backend: &str, nodes: Json, latencies: [f64; 3]| {
        let batches = [1, 10, 100].into_iter().zip(latencies).map(|(rows, seconds)| {
            let timing = json!({ "runs": 1, "median": seconds, "low": seconds, "high": seconds, "p99": seconds });
            json!({ "rows": rows, "seconds": timing, "speedups": {} })
        });
        let mut result = stored["results"][0].clone();
        result["backend"] = backend.into();
        result["nodes"] = nodes;
        result["bench"] = json!({ "machine": "test", "same_graph_as": null, "batches": batches.collect::<Vec<_>>() });
        result
    };
    let results = [
        create_result("cpu", Json::Null, [2e-6, 2e-5, 2e-4]),
        create_result("gpu", json!({ "total": 1, "on_device": 1, "fallbacks": [] }), [1e-5, 1e-5, 1e-5]),
    ];
    let shell = Shell::new();
    shell.write("results.json", json!({ "format": 1, "veronnx": "0.1.0", "results": results }).to_string());
    shell.run("merge results.json --out out").expect(0, &[]);
    let page = shell.read("out/report.html");
    let expected_parts = [
        "gpu overtakes cpu at 10 rows.",
        r#"<g class="crossover"><path d="M200.0 -4V200"/>"#,
        // Latency is proportional to the batch size, which is a straight line on the three decades from 1 µs to 1 ms.
        r#"points="0.0,179.9 200.0,113.3 400.0,46.6 ""#,
        "gpu, 100 rows: 10.0 M",
    ];
    expected_parts.iter().for_each(|part| assert!(page.contains(part), "{part}"));
}

#[test]
fn profile_sorts_by_time_and_fits_terminal_width() {
    let mut graph = GraphBuilder::new("chain").input("v0", make_tensor_type(ElementType::F32, &[None, Some(8)]));
    for index in 0..6 {
        let sine = make_node("Sin", &[&format!("v{index}")], &[&format!("v{}", index + 1)]);
        graph = graph.node(NodeProto { name: Some(format!("{}/Sin_{index}", "/encoder/layer".repeat(10))), ..sine });
    }
    let shell = Shell::new();
    shell.write("model.onnx", graph.outputs(&["v6"]).build_model(&OPSETS).to_bytes());
    let output =
        shell.run_with_environment("profile model.onnx --as-written --time 0.001 --top 4", &[("COLUMNS", "60")]);
    let text = output.expect(0, &["and 2 more nodes"]).stdout;
    assert!(text.lines().all(|line| line.chars().count() <= 60), "{text}");
    let node_lines = text.lines().filter(|line| line.contains('…') && line.contains("/Sin_"));
    let shares = node_lines.map(|line| line.rsplit(' ').next().unwrap().trim_end_matches('%').parse::<f64>().unwrap());
    let shares: Vec<_> = shares.collect();
    assert!(shares.len() == 4 && shares.is_sorted_by(|left, right| left >= right), "{text}");
}
