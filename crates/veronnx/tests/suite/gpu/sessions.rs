//! Node placement, recorder, timing and adapter selection.

use veronnx::ir::builder::{GraphBuilder, make_node, make_tensor_type};
use veronnx::{Activity, BackendKind, ElementType, Model, Observer, Placement};

use super::create_random_tensor;
use crate::support::{OPSETS, Shell, build_tensor, get_built_in_path, load_session};

#[test]
fn new_batch_size_needs_no_compilation() {
    for name in ["sklearn_mlp_classifier", "sklearn_svc", "sklearn_neighbors", "xgboost_multiclass"] {
        let session = load_session(BackendKind::Gpu, &Model::open(get_built_in_path(name).join("model.onnx")).unwrap());
        session.run(&[create_random_tensor(&[10, 6])]).unwrap();
        let initial_compile_time = session.compile_time();
        for row_count in [1, 64, 1000] {
            session.run(&[create_random_tensor(&[row_count, 6])]).unwrap();
        }
        assert_eq!(session.compile_time(), initial_compile_time, "{name}");
    }
}

#[test]
fn profile_reports_transfers_and_compilation_separately() {
    let shell = Shell::new();
    shell.copy(&get_built_in_path("sklearn_mlp_regressor"), "case");
    let profile = shell.run("profile case --backend gpu --json --time 0.01").expect(0, &[]).json();
    let get_seconds = |key: &str, name: &str| {
        profile["nodes"].as_array().unwrap().iter().find(|node| node[key] == name).unwrap()["seconds"].as_f64()
    };
    for (key, name) in [("name", "upload"), ("name", "download"), ("op_type", "compilation"), ("op_type", "MatMul")] {
        assert!(get_seconds(key, name) > Some(0.0), "{name}: {profile}");
    }
}

#[test]
fn adapter_is_selected_by_index_or_name() {
    let shell = Shell::new();
    let first_adapter = shell.run("adapters --json").expect(0, &[]).json()[0].as_str().unwrap().to_owned();
    for selector in ["0", &first_adapter[..4].to_uppercase()] {
        shell.run_with_environment("backends", &[("VERONNX_ADAPTER", selector)]).expect(0, &[&first_adapter]);
    }
    shell
        .run_with_environment("validate --backend gpu", &[("VERONNX_ADAPTER", "nonexistent")])
        .expect(2, &["'nonexistent', but the adapters are"]);
}

#[test]
fn neural_network_needs_one_upload_and_one_download() {
    struct TransferRecorder(Vec<Activity>);

    impl Observer for TransferRecorder {
        fn on_step(&mut self, activity: Activity, _: std::time::Duration) {
            if !matches!(activity, Activity::Node(_)) {
                self.0.push(activity);
            }
        }
    }

    let model = Model::open(get_built_in_path("sklearn_mlp_regressor/model.onnx")).unwrap();
    let mut recorder = TransferRecorder(Vec::new());
    load_session(BackendKind::Gpu, &model).observe(&[create_random_tensor(&[10, 6])], &mut recorder).unwrap();
    assert_eq!(recorder.0, [Activity::Upload, Activity::Download]);
}

#[test]
fn float64_node_falls_back_with_reason() {
    let graph = GraphBuilder::new("doubles").input("x", make_tensor_type(ElementType::F64, &[None]));
    let model = graph.node(make_node("Tanh", &["x"], &["y"])).outputs(&["y"]).build_model(&OPSETS);
    let error = BackendKind::GpuStrict.open(None).unwrap().load(&model, Default::default()).err().unwrap();
    assert!(error.to_string().contains("(Tanh) would run on the CPU: the GPU does not support type double"), "{error}");
    let session = load_session(BackendKind::Gpu, &model);
    assert_eq!(session.nodes()[0].placement, Placement::Fallback("the GPU does not support type double".to_owned()));
    assert_eq!(session.run(&[build_tensor(&[1], &[0.5f64])]).unwrap(), [build_tensor(&[1], &[0.5f64.tanh()])]);
}

#[test]
#[cfg(target_os = "linux")]
fn missing_adapter_is_skipped_unless_gpu_is_requested() {
    let no_driver_environment =
        ["VK_ICD_FILENAMES", "VK_DRIVER_FILES", "__EGL_VENDOR_LIBRARY_FILENAMES"].map(|name| (name, "absent.json"));
    let shell = Shell::new();
    let output = shell
        .run_with_environment("validate", &no_driver_environment)
        .expect(0, &["no GPU adapter", "mesa-vulkan-drivers", "44 pass"]);
    assert!(!output.stdout.contains("gpu"));
    shell
        .run_with_environment("validate --backend gpu", &no_driver_environment)
        .expect(2, &["the gpu back", "is not available"]);
}
