//! Large pipelines under a memory limit. A failed allocation aborts, so each test runs in its own process.

use std::process::Command;

use veronnx_export::ErrorKind::Unsupported;
use veronnx_export::predictors::{Affine, Component, GaussianMixture, Linear, Link};
use veronnx_export::transforms::OneHot;
use veronnx_export::{Precision, Scope, Table, Training, onnx};

use crate::support::{assert_error, build_f64_column, build_single_step, build_table, divide_by};

/// Reruns the calling test with 1 GB of address space, and runs `body` in that process.
fn run_with_memory_limit(body: impl FnOnce()) {
    const CHILD_MARKER: &str = "VERONNX_MEMORY_IS_LIMITED";
    if std::env::var_os(CHILD_MARKER).is_some() {
        return body();
    }
    let mut shell = Command::new("sh");
    shell.args(["-c", r#"ulimit -v 1000000 && exec "$0" --exact "$1""#]).env(CHILD_MARKER, "");
    let output = shell.arg(std::env::current_exe().unwrap()).arg(std::thread::current().name().unwrap()).output();
    let output = output.unwrap();
    assert!(String::from_utf8_lossy(&output.stdout).contains("ok. 1 passed"), "{output:?}");
}

#[test]
fn oversized_column_is_an_error() {
    run_with_memory_limit(|| {
        let count = 30_000;
        let precision = Precision::Single;
        let ids = build_table([("id", Vec::from_iter(0..count as i64).into())]);
        let scores = |width| Affine { center: None, weights: vec![vec![1.0]; width], intercepts: None };
        let components = vec![Component { whitening: scores(1), log_peak: 0.0 }; count];
        for result in [
            build_single_step(OneHot::fit(ids.column("id").unwrap()).unwrap(), &ids, &["y"]),
            build_single_step(Linear { precision, scores: scores(count), link: Link::Identity }, &ids, &["y"]),
            build_single_step(GaussianMixture { precision, components }, &ids, &["y", "p"]),
        ] {
            assert_error(result, Unsupported, "there is no memory");
        }
    });
}

#[test]
fn wide_table_with_step_per_column_fits_in_memory() {
    run_with_memory_limit(|| {
        let names = Vec::from_iter((0..3500).map(|index| format!("x{index}")));
        let fill_table =
            |x| names.iter().try_fold(Table::default(), |table, name| table.with(name, build_f64_column(1, &[x])));
        let rows = fill_table(6.0).unwrap();
        let mut training = Training::on(&rows).unwrap();
        for name in &names {
            training.push(name, divide_by(2.0), &[name], &[name]).unwrap();
        }
        let pipeline = training.finish();
        let export = pipeline.to_onnx(&Scope::default(), &onnx::Options::default()).unwrap();
        assert!(pipeline.evaluate(&rows, &export.boundary.outputs) == fill_table(3.0));
    });
}
