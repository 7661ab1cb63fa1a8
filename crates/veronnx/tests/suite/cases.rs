//! The built-in scenarios, and the stored cases with known outputs.

use crate::support::{BACKENDS, Shell, get_case_path};

#[test]
fn built_in_scenarios_pass_with_best_grade() {
    let results = Shell::new().run(&format!("validate --json --backend {BACKENDS}")).expect(0, &[]).results();
    assert_eq!(results.len(), 22 * 2 * BACKENDS.split(',').count());
    for result in &results {
        assert!(result["status"] == "pass" && result["grade"] == "OK", "{result}");
    }
}

#[test]
fn reference_cases_pass_with_float_models_on_device() {
    let shell = Shell::new();
    shell.copy(&get_case_path("right-answers"), "cases");
    let results =
        shell.run(&format!("validate cases --no-timing --json --backend {BACKENDS}")).expect(0, &[]).results();
    assert_eq!(results.len(), 31 * 2 * BACKENDS.split(',').count());
    for result in &results {
        assert_eq!(result["status"], "pass", "{result}");
        for fallback in result["nodes"]["fallbacks"].as_array().into_iter().flatten() {
            let operator = fallback["op_type"].as_str().unwrap();
            let belongs_on_device = ["Tree", "Linear", "Scaler"].iter().any(|family| operator.starts_with(family));
            assert!(!belongs_on_device || fallback["reason"] == "the GPU does not support type double", "{result}");
        }
    }
}

#[test]
fn converter_faults_fail_on_all_backends() {
    let shell = Shell::new();
    shell.copy(&get_case_path("converter-faults"), "cases");
    let results =
        shell.run(&format!("validate cases --no-timing --json --backend {BACKENDS}")).expect(1, &[]).results();
    assert_eq!(results.len(), 14 * 2 * BACKENDS.split(',').count());
    for result in &results {
        let has_type_error = result["scenario"] == "tree_regressor_declared_double";
        assert_eq!(result["status"], if has_type_error { "invalid" } else { "differs" }, "{result}");
    }
}

#[test]
fn onnxruntime_backend_reports_its_wrong_outputs() {
    let shell = Shell::new();
    for name in ["zipmap_string_labels", "one_hot_unknown_ignored", "tree_not_equal_with_nan"] {
        shell.copy(&get_case_path("right-answers").join(name), name);
    }
    shell.run("validate . --backend onnxruntime").expect(1, &["4 pass, 2 differs", "row 2: expected 20.0, found 10.0"]);
}
