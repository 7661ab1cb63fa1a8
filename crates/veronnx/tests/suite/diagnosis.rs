//! The fault source and the findings that a diagnosis reports.

use std::sync::Arc;

use serde_json::{Value as Json, json};
use veronnx::ir::builder::{GraphBuilder, make_node, make_tensor_type};
use veronnx::ir::proto::{AttributeProto, NodeProto};
use veronnx::validate::diagnosis::FindingKind;
use veronnx::validate::{
    DataSet, Diagnosis, FaultSource, PassCriterion, ReferenceRuntime, Scenario, ScenarioDirectory, ScenarioMetadata,
    Settings, Source, Validator,
};
use veronnx::{Backend, BackendKind, ElementType, LoadOptions, Model, Result, Session, Tensor, Value};

use crate::support::{BACKENDS, OPSETS, Shell, get_built_in_path, get_case_path, is_full_run};

const WITHOUT_ONNXRUNTIME: [(&str, &str); 1] = [("ORT_DYLIB_PATH", "absent.so")];

/// Validates the scenarios in `case_directory`, some of which must fail, and returns the results.
fn validate_cases(case_directory: &str, backends: &str, environment: &[(&str, &str)]) -> Vec<Json> {
    let shell = Shell::new();
    shell.copy(&get_case_path(case_directory), "cases");
    shell
        .run_with_environment(&format!("validate cases --json --no-timing --backend {backends}"), environment)
        .expect(1, &[])
        .results()
}

#[test]
fn converter_fault_reports_kind_rows_and_message() {
    let any_rows = Json::Null;
    let expected_findings = [
        ("catboost_poisson_link_dropped", "missing_function", &any_rows, "append Exp"),
        ("count_vectorizer_ascii_token_pattern", "token_pattern", &json!([1, 2]), "'café' as 'caf'; 3 of 5"),
        ("count_vectorizer_bigram_across_stop_word", "stop_words", &json!([1]), "'fox blue' is missed, because 'and'"),
        ("forest_nan_direction_dropped", "missing_value_direction", &any_rows, "only rows with NaN differ"),
        ("imputer_indicator_columns_dropped", "missing_columns", &any_rows, "the first 4 agree, and the missing-value"),
        ("lightgbm_one_vs_all_as_softmax", "post_transform", &any_rows, "SOFTMAX. With LOGISTIC"),
        ("lightgbm_sigmoid_parameter_dropped", "logit_factor", &any_rows, "2 times the actual logit; 'label' agrees"),
        ("lightgbm_threshold_rounded_up", "rounded_threshold", &json!([3]), "of tree 3 node 0"),
        ("normalizer_max_negative_rows", "signed_maximum", &json!([0, 1, 3]), "max|x|"),
        ("one_hot_float_unknown_truncated", "truncated_category", &json!([1]), "truncates it to the category 1"),
        ("one_vs_rest_svc_picks_worst_class", "swapped_columns", &any_rows, "(Slice) selects the other class's score"),
        ("scaler_before_tree", "flipped_split", &json!([28]), "move 1 threshold to the nearest float32"),
        ("svc_binary_scores_swapped", "swapped_columns", &any_rows, "the first column holds the second class's"),
        ("tree_regressor_declared_double", "invalid_model", &any_rows, "ill-typed"),
    ];
    for result in validate_cases("converter-faults", &format!("{BACKENDS},onnxruntime"), &[]) {
        let (name, kind, rows, fragment) =
            *expected_findings.iter().find(|(name, ..)| result["scenario"] == *name).unwrap();
        let diagnosis = &result["diagnosis"];
        let finding = &diagnosis["findings"][0];
        assert_eq!(diagnosis["blame"], if kind == "flipped_split" { "rounding" } else { "converter" }, "{result}");
        assert_eq!(finding["kind"], kind, "{result}");
        assert!(rows.is_null() || finding["rows"] == *rows, "{result}");
        assert!(diagnosis.to_string().contains(fragment), "{result}");

        if name == "scaler_before_tree" {
            let split = &finding["split"];
            let location = ["row", "tree", "node", "feature", "ulps"].map(|field| split[field].as_u64().unwrap());
            assert_eq!(location, [28, 0, 47, 0, 0]);
            assert_eq!(split["upstream"]["op_type"], "Scaler");
        }
    }
}

#[test]
fn converter_fault_requires_static_evidence_without_reference_runtime() {
    let results = validate_cases("converter-faults", "cpu --optimize yes", &WITHOUT_ONNXRUNTIME);
    let list_scenarios = |fault_source: &str| {
        let matches = results.iter().filter(|result| result["diagnosis"]["blame"] == fault_source);
        matches.map(|result| result["scenario"].as_str().unwrap()).collect::<Vec<_>>()
    };
    let expected_undetermined = [
        "lightgbm_one_vs_all_as_softmax",
        "lightgbm_sigmoid_parameter_dropped",
        "lightgbm_threshold_rounded_up",
        "one_vs_rest_svc_picks_worst_class",
        "scaler_before_tree",
        "svc_binary_scores_swapped",
    ];
    assert_eq!(list_scenarios("undetermined"), expected_undetermined);
    assert_eq!(list_scenarios("converter").len(), 8);
    assert!(results.iter().all(|result| result["diagnosis"]["findings"][0].is_object()));
}

#[test]
fn onnxruntime_fault_is_attributed_to_runtime_at_faulty_node() {
    let results = validate_cases("right-answers", "cpu,onnxruntime", &[]);
    let (passes, failures): (Vec<_>, Vec<_>) = results.iter().partition(|result| result["status"] == "pass");
    assert!(passes.iter().all(|result| result["diagnosis"].is_null()));
    assert!(failures.len() >= 2 * 13);

    for result in failures {
        let expected_op_type = match result["scenario"].as_str().unwrap() {
            "imputer_double_input" => "Imputer",
            "label_encoder_v2_nan_key" => "LabelEncoder",
            "tfidf_default_locale" => "StringNormalizer",
            _ => "TreeEnsemble",
        };
        let finding = &result["diagnosis"]["findings"][0];
        assert_eq!(result["backend"], "onnxruntime", "{result}");
        assert_eq!(result["diagnosis"]["blame"], "runtime", "{result}");
        assert_eq!(finding["kind"], "faulty_node", "{result}");
        assert!(finding["node"]["op_type"].as_str().unwrap().starts_with(expected_op_type), "{result}");
    }
}

type NodeMutation = fn(&mut NodeProto);

/// A backend that applies `mutation` to every node before it loads a model.
struct FaultyBackend {
    name: &'static str,
    mutation: NodeMutation,
}

impl Backend for FaultyBackend {
    fn name(&self) -> &str {
        self.name
    }

    fn hardware(&self) -> String {
        String::new()
    }

    fn load(&self, model: &Model, options: LoadOptions) -> Result<Box<dyn Session>> {
        let mut proto = model.proto().clone();
        for node in &mut proto.graph.as_mut().unwrap().node {
            (self.mutation)(node);
        }
        BackendKind::Cpu.open(None)?.load(&Model::from_proto(proto)?, options)
    }
}

fn edit_attributes(node: &mut NodeProto, name_suffix: &str, edit: fn(&mut AttributeProto)) {
    for attribute in &mut node.attribute {
        if attribute.name().ends_with(name_suffix) {
            edit(attribute);
        }
    }
}

fn swap_post_transform(attribute: &mut AttributeProto) {
    attribute.s = Some(if attribute.s() == b"SOFTMAX" { "LOGISTIC" } else { "SOFTMAX" }.into());
}

fn double_weights(attribute: &mut AttributeProto) {
    for weight in &mut attribute.floats {
        *weight *= 2.0;
    }
}

const MUTATIONS: [NodeMutation; 9] = [
    |node| edit_attributes(node, "post_transform", |attribute| attribute.s = Some("NONE".into())),
    |node| edit_attributes(node, "post_transform", swap_post_transform),
    |node| edit_attributes(node, "tracks_true", |attribute| attribute.ints.fill(0)),
    |node| edit_attributes(node, "tracks_true", |attribute| attribute.ints.fill(1)),
    |node| edit_attributes(node, "weights", double_weights),
    |node| edit_attributes(node, "offset", |attribute| attribute.floats.fill(0.0)),
    |node| edit_attributes(node, "classlabels_int64s", |attribute| attribute.ints.reverse()),
    |node| edit_attributes(node, "norm", |attribute| attribute.s = Some("MAX".into())),
    |node| edit_attributes(node, "nodes_values", |attribute| attribute.floats.truncate(1)),
];

/// Returns `None` if the scenario passes.
fn diagnose_scenario(
    source: &dyn Source,
    backend: &dyn Backend,
    baseline: Arc<dyn Backend>,
    reference_runtime: ReferenceRuntime,
) -> Option<Diagnosis> {
    let mut validator = Validator::new(baseline, Settings::default()).with_reference_runtime(reference_runtime);
    validator.validate(source, backend, LoadOptions::default(), &mut |_| {}).unwrap().diagnosis
}

#[test]
fn runtime_fault_is_never_attributed_to_converter() {
    let scenarios = ScenarioDirectory::find_all(&get_built_in_path("")).unwrap();
    let correct_baseline = BackendKind::CpuPlain.open(None).unwrap();
    for mutation in MUTATIONS {
        let backend = FaultyBackend { name: "faulty", mutation };
        let mut detected_count = 0;
        for scenario in &scenarios {
            if detected_count > 0 && !is_full_run() {
                break;
            }
            let name = &scenario.name;
            let Some(diagnosis) =
                diagnose_scenario(scenario, &backend, correct_baseline.clone(), ReferenceRuntime::none())
            else {
                continue;
            };
            let finding = &diagnosis.findings[0];
            assert_eq!(diagnosis.fault_source, FaultSource::Runtime, "{name}: {diagnosis:?}");
            assert_eq!(finding.kind, FindingKind::FaultyNode, "{name}: {diagnosis:?}");

            let model = scenario.open().unwrap().model;
            let mut nodes = model.graph().node.iter().enumerate();
            let (_, reported_node) = nodes.find(|(index, node)| Some(node.label(*index)) == finding.node).unwrap();
            let mut mutated_node = reported_node.clone();
            mutation(&mut mutated_node);
            assert_ne!(&mutated_node, reported_node, "{name}: the reported node is not mutated");

            // A fault in the parser affects the baseline too.
            let faulty_baseline = Arc::new(FaultyBackend { name: "baseline", mutation });
            let diagnosis =
                diagnose_scenario(scenario, &backend, faulty_baseline.clone(), ReferenceRuntime::none()).unwrap();
            assert_eq!(diagnosis.fault_source, FaultSource::Undetermined, "{name}: {diagnosis:?}");

            let diagnosis =
                diagnose_scenario(scenario, &backend, faulty_baseline, BackendKind::reference_runtime(None)).unwrap();
            assert!(
                matches!(diagnosis.fault_source, FaultSource::Runtime | FaultSource::Undetermined),
                "{name}: {diagnosis:?}"
            );
            detected_count += usize::from(diagnosis.fault_source == FaultSource::Runtime);
        }
        assert!(detected_count > 0);
    }
}

struct InMemorySource(Scenario);

impl Source for InMemorySource {
    fn name(&self) -> &str {
        "test"
    }

    fn read_metadata(&self) -> Result<Option<ScenarioMetadata>> {
        Ok(None)
    }

    fn open(&self) -> Result<Scenario> {
        Ok(self.0.clone())
    }
}

const ROW_COUNT: usize = 40;
const COLUMN_COUNT: usize = 3;

/// Returns the element of a matrix for a row and a column.
type ElementFunction = fn(usize, usize) -> f64;

fn create_matrix(get_element: ElementFunction) -> Value {
    let indices = 0..ROW_COUNT * COLUMN_COUNT;
    let elements = indices.map(|index| get_element(index / COLUMN_COUNT, index % COLUMN_COUNT) as f32);
    Tensor::new(&[ROW_COUNT, COLUMN_COUNT], elements.collect()).unwrap().into()
}

/// Returns a pseudo-random float32 in `-1..1`. Column 1 is 0 in every ninth row.
fn get_input(row: usize, column: usize) -> f64 {
    if row % 9 == 4 && column == 1 {
        return 0.0;
    }
    let angle = (row * COLUMN_COUNT + column + 1).pow(2) as f64;
    f64::from(angle.sin() as f32)
}

fn get_input_softmax(row: usize, column: usize) -> f64 {
    get_input(row, column).exp() / (0..COLUMN_COUNT).map(|column| get_input(row, column).exp()).sum::<f64>()
}

/// Diagnoses the graph of `nodes`, which computes `y` from the matrix `x` of [`get_input`].
fn diagnose_graph(nodes: &[NodeProto], expected_output: Value) -> Diagnosis {
    let input_type = make_tensor_type(ElementType::F32, &[None, Some(COLUMN_COUNT)]);
    let graph = GraphBuilder::new("test").input("x", input_type).outputs(&["y"]);
    let model = nodes.iter().cloned().fold(graph, GraphBuilder::node).build_model(&OPSETS);
    let data_sets = vec![DataSet { inputs: vec![create_matrix(get_input)], expected: vec![Some(expected_output)] }];
    let source = InMemorySource(Scenario { model, data_sets, pass_criterion: PassCriterion::default() });

    let cpu = BackendKind::Cpu.open(None).unwrap();
    diagnose_scenario(&source, &*cpu, cpu.clone(), BackendKind::reference_runtime(None)).unwrap()
}

fn diagnose_identity(get_expected: ElementFunction) -> Diagnosis {
    diagnose_graph(&[make_node("Identity", &["x"], &["y"])], create_matrix(get_expected))
}

#[test]
fn systematic_error_reports_kind_and_fix() {
    let cases: [(ElementFunction, FindingKind, &str); 10] = [
        (|row, column| get_input(row, column).exp(), FindingKind::MissingFunction, "append Exp"),
        (|row, column| 1.0 / (1.0 + (-get_input(row, column)).exp()), FindingKind::MissingFunction, "append Sigmoid"),
        (get_input_softmax, FindingKind::MissingFunction, "append Softmax"),
        (|row, column| get_input(row, column) * 0.1, FindingKind::Factor, "Mul by 0.1"),
        (|row, column| get_input(row, column) + 0.5, FindingKind::Offset, "an Add of 0.5"),
        (|row, column| 3.0 * get_input(row, column) - 2.0, FindingKind::Offset, "Mul by 3 and an Add of -2"),
        (
            |row, column| (column + 2) as f64 * get_input(row, column) + 1.0,
            FindingKind::Offset,
            "2 * x + 1, 3 * x + 1, 4 * x + 1",
        ),
        (|row, column| get_input(row, (column + 1) % COLUMN_COUNT), FindingKind::SwappedColumns, "columns 2, 0, 1"),
        (
            |row, column| if get_input(row, column) == 0.0 { 7.0 } else { get_input(row, column) },
            FindingKind::CommonProperty,
            "only rows with 0 in feature 1 differ: 4 of 4",
        ),
        (
            |row, column| get_input(row, column) + f64::from(get_input(row, 2) < 0.0) * get_input(row, 0),
            FindingKind::CommonProperty,
            "a negative value in feature 2",
        ),
    ];
    for (get_expected, kind, fragment) in cases {
        let diagnosis = diagnose_identity(get_expected);
        assert_eq!(diagnosis.fault_source, FaultSource::Converter, "{diagnosis:?}");
        assert_eq!(diagnosis.findings[0].kind, kind, "{diagnosis:?}");
        assert!(diagnosis.format_conclusions().concat().contains(fragment), "{diagnosis:?}");
        assert_eq!(diagnosis.worst_rows.len(), 3);
        assert!(diagnosis.worst_rows.is_sorted_by(|left, right| left.error >= right.error));
    }
}

#[test]
fn permuted_labels_are_reported() {
    let find_max_column =
        |row| (0..COLUMN_COUNT).max_by(|&left, &right| get_input(row, left).total_cmp(&get_input(row, right))).unwrap();
    let labels = Tensor::vector((0..ROW_COUNT).map(|row| [1i64, 0, 2][find_max_column(row)]).collect());
    let arg_max = make_node("ArgMax", &["x"], &["y"]).with_attribute("axis", 1).with_attribute("keepdims", 0);

    let finding = &diagnose_graph(&[arg_max], labels.into()).findings[0];
    assert_eq!(finding.kind, FindingKind::PermutedLabels);
    assert!(finding.message.ends_with("0 for 1, 1 for 0"), "{finding:?}");
}

#[test]
fn extra_function_is_reported() {
    let diagnosis = diagnose_graph(&[make_node("Sigmoid", &["x"], &["y"])], create_matrix(get_input));
    assert_eq!(diagnosis.findings[0].kind, FindingKind::ExtraFunction);
}

#[test]
fn unsystematic_error_has_no_finding() {
    let diagnosis = diagnose_identity(|row, column| get_input(row + 50, column));
    assert_eq!(diagnosis.fault_source, FaultSource::Converter);
    assert_eq!(diagnosis.findings, []);
}

#[test]
fn ill_conditioned_graph_is_attributed_to_rounding() {
    let nodes = [
        make_node("Constant", &[], &["factor"]).with_attribute("value", Tensor::scalar(1e5f32)),
        make_node("Mul", &["x", "factor"], &["scaled"]),
        make_node("Sin", &["scaled"], &["y"]),
    ];
    let diagnosis = diagnose_graph(&nodes, create_matrix(|row, column| (get_input(row, column) * 1e5).sin()));
    assert_eq!(diagnosis.fault_source, FaultSource::Rounding);
    assert_eq!(diagnosis.findings[0].kind, FindingKind::Noise);
}

#[test]
fn diagnosis_appears_in_terminal_and_html_report() {
    let shell = Shell::new();
    shell.copy(&get_case_path("converter-faults/normalizer_max_negative_rows"), "case");
    let fragments = ["converter", "rows 0, 1 and 3", "Normalizer as Abs, ReduceMax and Div", "-1.0, -2.0, -8.0"];
    shell.run("validate case -b cpu --out report").expect(1, &fragments);

    let html = shell.read("report/report.html");
    for fragment in fragments {
        assert_eq!(html.matches(fragment).count(), 1, "{fragment}");
    }
}
