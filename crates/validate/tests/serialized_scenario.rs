//! Opening and saving a scenario that consists of serialized messages.

use std::path::Path;

use bytes::Bytes;
use serde_json::{Value as Json, json};
use veronnx_onnx_ir::ErrorKind;
use veronnx_validate::scenario::RecordingFailure;
use veronnx_validate::{
    OnExisting, OnnxTolerances, PassCriterion, ScenarioDirectory, ScenarioMetadata, SerializedDataSet,
    SerializedScenario, Source,
};

fn get_source_directory() -> ScenarioDirectory {
    ScenarioDirectory::new(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../veronnx/scenarios/sklearn_logistic"))
}

fn create_scenario() -> SerializedScenario {
    get_source_directory().open().unwrap().serialize(&ScenarioMetadata::default()).unwrap()
}

#[test]
fn open_in_memory_matches_open_on_disk() {
    let expected = get_source_directory().open().unwrap();
    let actual = create_scenario().open().unwrap();
    assert_eq!(actual.model.to_bytes(), expected.model.to_bytes());
    assert_eq!(actual.data_sets[0].inputs, expected.data_sets[0].inputs);
    assert_eq!(actual.data_sets[0].expected, expected.data_sets[0].expected);
}

#[test]
fn open_with_surplus_input_is_input_error() {
    let mut scenario = create_scenario();
    scenario.data_sets[0].inputs.push(Some(Bytes::new()));
    let error = scenario.open().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Input);
    assert!(error.to_string().contains("no input 1"), "{error}");
}

#[test]
fn onnx_tolerances_apply_in_memory_and_on_disk() {
    let tolerances = OnnxTolerances { rtol: 0.5, atol: 0.25 };
    let scenario = SerializedScenario { metadata: None, onnx_tolerances: Some(tolerances), ..create_scenario() };
    let directory = tempfile::tempdir().unwrap();
    scenario.save(directory.path(), OnExisting::Reject).unwrap();
    assert_eq!(scenario.open().unwrap().pass_criterion, PassCriterion::from(tolerances));
    assert_eq!(
        ScenarioDirectory::new(directory.path()).open().unwrap().pass_criterion,
        PassCriterion::from(tolerances)
    );
}

#[test]
fn save_writes_invalid_messages_unchanged() {
    let message = Some(Bytes::from_static(b"invalid"));
    let data_set = SerializedDataSet { inputs: vec![None, message.clone()], expected: Vec::new() };
    let scenario = SerializedScenario { model: message, data_sets: vec![data_set], ..SerializedScenario::default() };
    let directory = tempfile::tempdir().unwrap();
    scenario.save(directory.path(), OnExisting::Reject).unwrap();
    for file in ["model.onnx", "test_data_set_0/input_1.pb"] {
        assert_eq!(std::fs::read(directory.path().join(file)).unwrap(), b"invalid");
    }
    assert!(!directory.path().join("test_data_set_0/input_0.pb").exists());
}

#[test]
fn failed_recording_replaces_scenario_only_on_request() {
    let directory = tempfile::tempdir().unwrap();
    create_scenario().save(directory.path(), OnExisting::Reject).unwrap();
    let failure = RecordingFailure { stage: "fit".to_owned(), cause: "timeout".to_owned() };
    let metadata = ScenarioMetadata { failure: Some(failure), ..ScenarioMetadata::default() };
    let failed_recording = SerializedScenario { metadata: Some(metadata), ..SerializedScenario::default() };

    assert_eq!(failed_recording.save(directory.path(), OnExisting::Reject).unwrap_err().kind(), ErrorKind::Io);
    assert!(directory.path().join("model.onnx").exists());

    failed_recording.save(directory.path(), OnExisting::Replace).unwrap();
    assert!(!directory.path().join("model.onnx").exists());
    assert!(!directory.path().join("test_data_set_0").exists());
    let actual: Json = serde_json::from_slice(&std::fs::read(directory.path().join("scenario.json")).unwrap()).unwrap();
    let failure = json!({ "stage": "fit", "cause": "timeout" });
    assert_eq!(actual, json!({ "format": 1, "converter_options": {}, "versions": {}, "failed": failure }));
}
