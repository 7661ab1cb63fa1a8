//! Cancellation and timeouts.

use std::num::NonZeroUsize;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use veronnx::ir::builder::{GraphBuilder, make_node, make_tensor_type};
use veronnx::{BackendKind, ElementType, ErrorKind, LoadOptions, Model, RunOptions, Tensor, Value};

use crate::support::{OPSETS, get_built_in_path, load_session};

const ROW_COUNT: usize = 8192;

fn create_rows(width: usize) -> [Value; 1] {
    [Tensor::new(&[ROW_COUNT, width], vec![0.5f32; ROW_COUNT * width]).unwrap().into()]
}

fn build_matrix_product() -> Model {
    GraphBuilder::new("product")
        .input("x", make_tensor_type(ElementType::F32, &[None, Some(6)]))
        .constant("weights", Tensor::new(&[6, 16], vec![1f32; 96]).unwrap())
        .node(make_node("MatMul", &["x", "weights"], &["y"]))
        .outputs(&["y"])
        .build_model(&OPSETS)
}

#[test]
fn cancellation_ends_single_node_between_row_chunks() {
    let forest = Model::open(get_built_in_path("xgboost_regressor/model.onnx")).unwrap();
    let inputs = create_rows(6);
    for model in [forest, build_matrix_product()] {
        for (kind, thread_count) in [(BackendKind::Cpu, 1), (BackendKind::Cpu, 3), (BackendKind::CpuPlain, 1)] {
            let backend = kind.open(NonZeroUsize::new(thread_count)).unwrap();
            let session = backend.load(&model, LoadOptions::default()).unwrap();
            assert_eq!(session.nodes().len(), 1);
            let expected = session.run(&inputs).unwrap();

            // The first poll precedes the node, and the second its first chunk.
            let poll_count = AtomicUsize::new(0);
            let is_cancelled = || poll_count.fetch_add(1, Ordering::Relaxed) >= 2;
            let options = RunOptions { is_cancelled: Some(&is_cancelled), timeout: None };
            let error = session.run_with_options(&inputs, options).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Cancelled, "{error}");
            assert!(poll_count.into_inner() <= 2 + thread_count);

            let options = RunOptions { is_cancelled: Some(&|| false), timeout: Some(Duration::MAX) };
            assert_eq!(session.run_with_options(&inputs, options).unwrap(), expected);
        }
    }
}

#[test]
fn expired_timeout_reports_its_duration() {
    let session = load_session(BackendKind::Cpu, &build_matrix_product());
    let options = RunOptions { timeout: Some(Duration::ZERO), ..RunOptions::default() };
    let error = session.run_with_options(&create_rows(6), options).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Cancelled);
    assert_eq!(error.to_string(), "the run exceeded its timeout of 0 s");
}
