//! Trained pipelines, compared with linfa and with their own exports.

mod cases;
mod custom;
mod data;
mod edge_cases;
#[expect(dead_code, reason = "its `main` reads the command line")]
#[path = "../../../examples/train.rs"]
mod example;
mod files;
mod random_pipelines;
mod trainers;

use std::path::PathBuf;

use veronnx::export::{Column, Precision, Training};
use veronnx::validate::compare::OutputPair;
use veronnx::validate::{Comparison, PassCriterion, ScenarioDirectory};

use self::cases::Cases;
use self::trainers::{TrainingContext, get_trainers};
use crate::support::Shell;

const PRECISIONS: [Precision; 2] = [Precision::Single, Precision::Double];

fn compare_columns(expected: &Column, actual: &Column, tolerance: f64) -> Comparison {
    let rule = PassCriterion::from_tolerance(tolerance);
    let [expected, actual] = [expected, actual].map(|column| column.tensor().clone().into());
    Comparison::from_outputs([OutputPair::new("column", &expected, &actual)], rule)
}

#[test]
fn predictors_match_linfa() {
    for (precision, rounding) in PRECISIONS.into_iter().zip([1e-4, 1e-12]) {
        let training_table = data::generate_training_table(1, precision);
        let test_table = data::generate_test_table(2, precision);
        for &(name, train) in get_trainers(precision) {
            let mut training = Training::on(&training_table).unwrap();
            let predict_with_linfa =
                train(TrainingContext { training: &mut training, features: "sizes", step: name }).unwrap();
            let pipeline = training.finish();
            let results = pipeline.apply(&test_table).unwrap();
            let outputs = pipeline.steps()[0].outputs();
            let expected = predict_with_linfa(test_table.column("sizes").unwrap());
            assert_eq!(outputs.len(), expected.len());
            for (output, expected) in outputs.iter().zip(&expected) {
                let actual = results.column(&output.name).unwrap();
                let elements: Vec<_> =
                    (0..actual.tensor().len()).map(|index| actual.tensor().format_element(index)).collect();
                assert!(elements.iter().any(|element| *element != elements[0]), "{name} predicts a constant");
                let tolerance = match name {
                    // linfa returns these probabilities as `f32`, whatever the model's type.
                    "ftrl" => 1e-6,
                    // These use a different operation order than linfa.
                    "pls_regression" | "pls_canonical" | "pls_cca" | "gaussian_mixture" => rounding,
                    _ => 0.0,
                };
                let comparison = compare_columns(expected, actual, tolerance);
                assert!(comparison.passed, "{name}, {precision:?}: {comparison}");
            }
        }
    }
}

/// The example is compiled and run here, and the guide may only quote it.
#[test]
fn guide_example_runs() {
    let shell = Shell::new();
    example::train(&shell.path("fruit")).unwrap();
    shell.run("validate fruit --backend cpu").expect(0, &["pass"]);

    let guide = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/exporting.md")).unwrap();
    let example = Vec::from_iter(include_str!("../../../examples/train.rs").lines().map(str::trim));
    let blocks = Vec::from_iter(guide.split("```").filter_map(|block| block.strip_prefix("rust")));
    assert!(!blocks.is_empty());
    for block in blocks {
        let quoted = Vec::from_iter(block.lines().skip(1).map(str::trim));
        assert!(example.windows(quoted.len()).any(|lines| lines == quoted), "this is not in the example:{block}");
    }
}

/// `tests/test_export.py` reads the cases from `VERONNX_EXPORTS`, and runs them on the GPU, onnxruntime, ONNX's checker and
/// Titus.
#[test]
fn exports_are_valid_and_match_native_results() {
    let shell = Shell::new();
    let cases = Cases { root: std::env::var_os("VERONNX_EXPORTS").map_or_else(|| shell.path("cases"), PathBuf::from) };
    for precision in PRECISIONS {
        cases::write_single_step_cases(&cases, precision);
        edge_cases::write_edge_cases(&cases, precision);
    }
    random_pipelines::write_random_pipelines(&cases);

    let directories = ScenarioDirectory::find_all(&cases.root).unwrap();
    let models: Vec<_> =
        directories.iter().map(|directory| directory.path.join("model.onnx").display().to_string()).collect();
    let check_output = shell.run(&format!("check {}", models.join(" "))).expect(0, &[]);
    assert!(!check_output.stdout.contains("warning"), "{}", check_output.stdout);
    let results =
        shell.run(&format!("validate {} --backend cpu,cpu-plain --no-timing --json", cases.root.display())).results();
    let failures: Vec<_> = results
        .iter()
        .filter(|result| result["status"] != "pass")
        .map(|result| [&result["scenario"], &result["cause"]])
        .collect();
    assert!(failures.is_empty(), "{failures:#?}");
    assert_eq!(results.len(), 4 * directories.len());
}
