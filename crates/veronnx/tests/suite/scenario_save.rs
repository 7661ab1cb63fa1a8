//! Saving a scenario over an earlier one.

use veronnx::ir::builder::make_node;
use veronnx::validate::{DataSet, PassCriterion, Scenario, ScenarioDirectory, ScenarioMetadata};
use veronnx::{ErrorKind, Result};

use crate::support::{OPSETS, Shell, build_node_model, build_tensor};

fn save_scenario(shell: &Shell, data_set_count: usize) -> Result<()> {
    let inputs = vec![build_tensor(&[1], &[data_set_count as f32])];
    let model = build_node_model(make_node("Abs", &["x"], &["y"]), &inputs, &OPSETS);
    let data_set = DataSet { expected: vec![Some(inputs[0].clone())], inputs };
    let scenario =
        Scenario { model, data_sets: vec![data_set; data_set_count], pass_criterion: PassCriterion::default() };
    scenario.save(&shell.path("scenario"), &ScenarioMetadata::default())
}

#[track_caller]
fn assert_saved_scenario(shell: &Shell, data_set_count: usize) {
    let scenario = Scenario::read(&ScenarioDirectory::new(&shell.path("scenario"))).unwrap();
    assert_eq!(scenario.data_sets.len(), data_set_count);
    for data_set in scenario.data_sets {
        assert_eq!(data_set.inputs, [build_tensor(&[1], &[data_set_count as f32])]);
    }
}

#[test]
fn save_replaces_own_files_and_keeps_others() {
    let shell = Shell::new();
    save_scenario(&shell, 2).unwrap();
    let other_files = ["scenario/model.pfa", "scenario/notes/todo.txt", "scenario/test_data_set_0/source.txt"];
    for file in other_files {
        shell.write(file, "user content");
    }
    for data_set_count in [3, 1] {
        save_scenario(&shell, data_set_count).unwrap();
        assert_saved_scenario(&shell, data_set_count);
        assert_eq!(other_files.map(|file| shell.read(file)), ["user content"; 3]);
    }
}

#[test]
fn save_rejects_foreign_data_set_files_and_changes_nothing() {
    for file in ["test_data_set_1/notes.txt", "test_data_set_0/input_7.pb", "test_data_set_5/input_0.pb"] {
        let shell = Shell::new();
        save_scenario(&shell, 2).unwrap();
        let path = format!("scenario/{file}");
        shell.write(&path, "user content");
        let error = save_scenario(&shell, 1).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Io);
        assert_eq!(error.file(), Some(shell.path(&path).as_path()));
        assert_eq!(shell.read(&path), "user content");

        std::fs::remove_file(shell.path(&path)).unwrap();
        _ = std::fs::remove_dir(shell.path("scenario/test_data_set_5"));
        assert_saved_scenario(&shell, 2);
    }
}

#[test]
fn save_without_manifest_overwrites_but_never_deletes() {
    let shell = Shell::new();
    save_scenario(&shell, 2).unwrap();
    std::fs::remove_file(shell.path("scenario/.manifest")).unwrap();
    assert_eq!(save_scenario(&shell, 1).unwrap_err().kind(), ErrorKind::Io);
    assert_saved_scenario(&shell, 2);
    save_scenario(&shell, 3).unwrap();
    assert_saved_scenario(&shell, 3);
}
