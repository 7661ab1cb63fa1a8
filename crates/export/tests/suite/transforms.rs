//! Native results, compared with values derived from each definition.

use veronnx_export::transforms::{Cast, Concatenate, Impute, LabelEncode, Normalize, OneHot, Scale, Select};
use veronnx_export::{Column, Norm, Precision, Table, Transform};

use crate::support::{
    build_branching_pipeline, build_f64_column, build_single_step, build_table, divide_by, sample_table,
};

const NAN: f64 = f64::NAN;

fn apply_transform(transform: impl Transform, input: &Column) -> Column {
    let table = build_table([("x", input.clone())]);
    build_single_step(transform, &table, &["y"]).unwrap().apply(&table).unwrap().column("y").unwrap().clone()
}

fn list_names(table: &Table) -> Vec<&str> {
    table.iter().map(|(name, _)| name).collect()
}

#[test]
fn impute_fits_on_present_values() {
    let training_column = build_f64_column(2, &[1.0, 5.0, NAN, 3.0, 9.0, 5.0, 2.0, 3.0, 8.0, 14.0]);
    assert_eq!(Impute::mean(&training_column).unwrap().fills, [5.0, 6.0]);
    assert_eq!(Impute::median(&training_column).unwrap().fills, [5.0, 5.0]);
    let frequent = Impute::most_frequent(&training_column).unwrap();
    assert_eq!(
        apply_transform(frequent, &build_f64_column(2, &[NAN, 7.0, -0.0, NAN])),
        build_f64_column(2, &[1.0, 7.0, -0.0, 3.0])
    );
}

#[test]
fn scale_ignores_nan_and_only_centers_constant() {
    let training_column = build_f64_column(2, &[1.0, 0.1, 5.0, 0.1, NAN, 0.1]);
    assert_eq!(Scale::standard(&training_column).unwrap(), Scale { offsets: vec![3.0, 0.1], spreads: vec![2.0, 1.0] });
    assert_eq!(
        apply_transform(Scale::min_max(&training_column).unwrap(), &build_f64_column(2, &[2.0, 0.1, 9.0, 0.1])),
        build_f64_column(2, &[0.25, 0.0, 2.0, 0.0])
    );
    assert_eq!(apply_transform(divide_by(2.0), &vec![3i64].into()), build_f64_column(1, &[1.5]));
}

#[test]
fn normalize_uses_magnitudes_and_keeps_zero_rows() {
    let input = build_f64_column(2, &[3.0, -4.0, 0.0, 0.0]);
    for (norm, expected_norm) in [(Norm::L1, 7.0), (Norm::L2, 5.0), (Norm::Max, 4.0)] {
        assert_eq!(
            apply_transform(Normalize(norm), &input),
            build_f64_column(2, &[3.0 / expected_norm, -4.0 / expected_norm, 0.0, 0.0])
        );
        assert!(
            apply_transform(Normalize(norm), &build_f64_column(2, &[NAN, 1.0])).values::<f64>().unwrap()[1].is_nan()
        );
    }
}

#[test]
fn encoders_sort_categories_and_mark_unknown_values() {
    let training_column = Column::from(vec!["b", "10", "9", "b"]);
    let input = Column::from(vec!["9", "B", "b"]);
    assert_eq!(apply_transform(LabelEncode::fit(&training_column).unwrap(), &input), vec![1i64, -1, 2].into());
    let indicators = vec![0f32, 1.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 1.0];
    assert_eq!(apply_transform(OneHot::fit(&training_column).unwrap(), &input), Column::new(3, indicators).unwrap());

    let training_column = Column::from(vec![10i64, 9]);
    let input = Column::new(2, vec![10i64, 9]).unwrap();
    assert_eq!(
        apply_transform(OneHot::fit(&training_column).unwrap(), &input),
        Column::new(4, vec![0f32, 1.0, 1.0, 0.0]).unwrap()
    );
}

#[test]
fn concatenate_converts_mixed_types_to_f64() {
    let table = build_table([("a", vec![0.1f32].into()), ("b", vec![(1i64 << 24) + 1].into())]);
    let joined = build_single_step(Concatenate, &table, &["y"]).unwrap().apply(&table).unwrap();
    assert_eq!(*joined.column("y").unwrap(), build_f64_column(2, &[0.1f32.into(), 16_777_217.0]));
    assert_eq!(apply_transform(Cast(Precision::Single), &build_f64_column(1, &[0.1])), vec![0.1f32].into());
}

#[test]
fn steps_branch_join_shadow_and_drop_columns() {
    let mut pipeline = build_branching_pipeline();
    let results = pipeline.apply(&sample_table()).unwrap();
    assert_eq!(*results.column("both").unwrap(), build_f64_column(2, &[0.5, 1.0, 3.0, 2.0]));
    assert_eq!(list_names(&results), ["a", "b", "id", "half", "quarter", "patched", "small", "both"]);

    pipeline.push("hide", divide_by(8.0), &["b"], &["b"]).unwrap();
    pipeline.push("keep", Select, &["b", "id"], &["eighth", "id"]).unwrap();
    assert_eq!(
        pipeline.apply(&sample_table()),
        Ok(build_table([("eighth", build_f64_column(1, &[0.5, 1.0])), ("id", vec!["p", "q"].into())]))
    );
    assert_eq!(Vec::from_iter(pipeline.columns().iter().map(|field| &field.name)), ["eighth", "id"]);
}

#[test]
fn apply_accepts_empty_table_without_unused_columns() {
    let empty = build_table([("b", build_f64_column(1, &[])), ("a", build_f64_column(1, &[]))]);
    assert_eq!(*build_branching_pipeline().apply(&empty).unwrap().column("both").unwrap(), build_f64_column(2, &[]));
}
