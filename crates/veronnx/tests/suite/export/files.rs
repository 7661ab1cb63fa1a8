//! Reading tables, and writing scenarios.

use veronnx::ErrorKind;
use veronnx::export::transforms::{Cast, Scale};
use veronnx::export::{DataType, PipelineScenario, Precision, Scope, Table, Training, onnx, read_table};

use crate::support::Shell;

#[test]
fn read_table_returns_named_csv_columns() {
    let shell = Shell::new();
    shell.write("rows.csv", "\u{feff}id;petal width;kind;legs\r\n1;0,5;a b;4\r\n2;;007;6\r\n");
    let columns =
        [("legs", DataType::I64.into()), ("petal width", DataType::F32.into()), ("kind", DataType::Text.into())];
    let expected =
        Table::default().with("legs", vec![4i64, 6]).unwrap().with("petal width", vec![0.5, f32::NAN]).unwrap();
    assert_eq!(read_table(shell.path("rows.csv"), &columns), expected.with("kind", vec!["a b", "007"]));

    for (columns, cause) in [
        (&[("legs", DataType::I64), ("wings", DataType::I64)][..], "'wings'"),
        (&[("wings", DataType::I64)], "wings"),
        (&[("kind", DataType::F32)], "line 2, column 'kind'"),
        (&[], "at least one input"),
    ] {
        let columns: Vec<_> = columns.iter().map(|&(name, data_type)| (name, data_type.into())).collect();
        let error = read_table(shell.path("rows.csv"), &columns).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

fn build_scenario(spread: f64) -> PipelineScenario {
    let table = Table::default().with("x", vec![1f32, 2.0]).unwrap();
    let [exported, native] = [2.0, spread].map(|spread| {
        let mut training = Training::on(&table).unwrap();
        training.push("halve", Scale { offsets: vec![0.0], spreads: vec![spread] }, &["x"], &["y"]).unwrap();
        training.finish()
    });
    let export = exported.to_onnx(&Scope::default(), &onnx::Options::default()).unwrap();
    PipelineScenario::new(&native, &export, &table).unwrap()
}

#[test]
fn scenario_expects_native_results() {
    let shell = Shell::new();
    build_scenario(2.0).save(shell.path("halve")).unwrap();
    shell.run("validate halve --backend cpu").expect(0, &["pass"]);
    build_scenario(4.0).save(shell.path("halve")).unwrap();
    shell.run("validate halve --backend cpu").expect(1, &["output 'y'", "expected 0.5, found 1.0"]);
}

#[test]
fn scenario_is_named_after_last_exported_step() {
    let table = Table::default().with("x", vec![1f32, 2.0]).unwrap();
    let mut training = Training::on(&table).unwrap();
    training.push("halve", Scale { offsets: vec![0.0], spreads: vec![2.0] }, &["x"], &["y"]).unwrap();
    training.push("widen", Cast(Precision::Double), &["y"], &["z"]).unwrap();
    let pipeline = training.finish();
    let export = pipeline.to_onnx(&Scope::default().outputs(&["y"]), &onnx::Options::default()).unwrap();
    let scenario = PipelineScenario::new(&pipeline, &export, &table).unwrap();
    assert_eq!(scenario.description.estimator.as_deref(), Some(pipeline.steps()[0].kind()));
}

#[test]
fn scenario_save_replaces_only_scenarios() {
    let shell = Shell::new();
    shell.write("work/thesis.txt", "mine");
    for path in ["work", "work/thesis.txt"] {
        assert_eq!(build_scenario(2.0).save(shell.path(path)).unwrap_err().kind(), ErrorKind::Io);
    }
    assert_eq!(shell.read("work/thesis.txt"), "mine");
}
