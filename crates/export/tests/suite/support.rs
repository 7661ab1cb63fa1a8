//! Shared fixtures and assertions.

use serde::{Deserialize, Serialize};
use veronnx_export::transforms::{Concatenate, Scale};
use veronnx_export::{Column, ColumnType, ErrorKind, Pipeline, Result, Table, Training, Transform};

/// A custom transform that cannot be exported. It replaces NaN with its parameters, bitwise.
#[derive(Debug, Serialize, Deserialize)]
pub struct Patch(pub Vec<f64>);

impl Transform for Patch {
    const KIND: &str = "test.patch";

    fn output_types(&self, inputs: &[ColumnType]) -> Result<Vec<ColumnType>> {
        Ok(inputs.to_vec())
    }

    fn apply(&self, inputs: &[Column]) -> Result<Vec<Column>> {
        let elements = inputs[0].values::<f64>()?.iter().zip(self.0.iter().cycle());
        Ok(vec![Column::new(
            inputs[0].width(),
            elements.map(|(&x, &patch)| if x.is_nan() { patch } else { x }).collect(),
        )?])
    }
}

pub fn build_table<const N: usize>(columns: [(&str, Column); N]) -> Table {
    columns.into_iter().try_fold(Table::default(), |table, (name, column)| table.with(name, column)).unwrap()
}

pub fn build_f64_column(width: usize, values: &[f64]) -> Column {
    Column::new(width, values.to_vec()).unwrap()
}

/// Builds a pipeline of one step, which reads every column of `build_table`.
pub fn build_single_step(transform: impl Transform, table: &Table, outputs: &[&str]) -> Result<Pipeline> {
    let mut training = Training::on(table)?;
    training.push("step", transform, &table.iter().map(|(name, _)| name).collect::<Vec<_>>(), outputs)?;
    Ok(training.finish())
}

pub fn divide_by(spread: f64) -> Scale {
    Scale { offsets: vec![0.0], spreads: vec![spread] }
}

pub fn sample_table() -> Table {
    build_table([
        ("a", build_f64_column(1, &[2.0, f64::NAN])),
        ("b", build_f64_column(1, &[4.0, 8.0])),
        ("id", vec!["p", "q"].into()),
    ])
}

/// Builds a pipeline for [`sample_table`]: `a` is halved, patched and halved again, then concatenated with `b / 4`.
pub fn build_branching_pipeline() -> Pipeline {
    let mut pipeline = Training::on(&sample_table()).unwrap().finish();
    pipeline.push("first", divide_by(2.0), &["a"], &["half"]).unwrap();
    pipeline.push("other", divide_by(4.0), &["b"], &["quarter"]).unwrap();
    pipeline.push("patch", Patch(vec![6.0]), &["half"], &["patched"]).unwrap();
    pipeline.push("second", divide_by(2.0), &["patched"], &["small"]).unwrap();
    pipeline.push("join", Concatenate, &["small", "quarter"], &["both"]).unwrap();
    pipeline
}

/// Asserts that `result` is an error of `kind` whose message contains `fragment`.
#[track_caller]
pub fn assert_error<T>(result: Result<T>, kind: ErrorKind, fragment: &str) {
    let error = result.err().unwrap_or_else(|| panic!("there is no error with '{fragment}'"));
    assert!(error.to_string().contains(fragment), "'{fragment}' is not in: {error}");
    assert_eq!(error.kind(), kind, "{error}");
}
