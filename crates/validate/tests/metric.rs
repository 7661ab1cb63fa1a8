//! Tests `rel_diff` against mlprodict's results, and the pass criterion against the errors that `rel_diff` ignores.

use serde_json::Value as Json;
use veronnx_onnx_ir::{Element, Map, Sequence, Tensor, Text, Value};
use veronnx_validate::{Comparison, ElementCriterion, Grade, PassCriterion};

/// The expected results of the cases for which mlprodict returns a wrong value or raises an exception.
const CORRECTED_RESULTS: [(&str, f64); 16] = [
    ("nan_both_same_place", 0.0),
    ("inf_both_small", 0.0),
    ("empty", 0.0),
    ("string_labels", 0.0),
    ("uint8_wraps", 0.5),
    ("zipmap_key_order", 0.0),
    ("tuple_drops_later_nan", f64::NAN),
    ("abs_diff_lost_in_tuple", 1.0),
    // The difference between values with mismatched shapes is infinite.
    ("same_size_other_shape", f64::INFINITY),
    ("size_mismatch", f64::INFINITY),
    ("zipmap_nested_ambiguous", f64::INFINITY),
    ("multilabel_row_major", f64::INFINITY),
    ("binary_decision_function", f64::INFINITY),
    ("tuple_length_mismatch", f64::INFINITY),
    ("non_batch_missing_output", f64::INFINITY),
    ("nan_both_actual_all_nan", f64::NAN),
];

fn parse_number(json: &Json) -> f64 {
    json.as_f64().unwrap_or_else(|| json.as_str().unwrap().parse().unwrap())
}

fn flatten_arrays(json: &Json) -> Vec<&Json> {
    json.as_array().map_or_else(|| vec![json], |items| items.iter().flat_map(flatten_arrays).collect())
}

/// The entries are reversed, so that the comparison must sort them by key.
fn parse_map(json: &Json) -> Value {
    let entries = json.as_object().unwrap().iter().rev();
    let (keys, values) = entries.map(|(key, value)| (key.parse::<i64>().unwrap(), parse_number(value))).unzip();
    Map::new(Tensor::vector(keys), Tensor::vector(values)).unwrap().into()
}

fn parse_value(json: &Json, dtype: Option<&str>) -> Value {
    let elements = flatten_arrays(json);
    if elements.iter().any(|element| element.is_object()) {
        // mlprodict ignores a level of nesting that has a single item.
        let items = json.as_array().unwrap();
        let is_nested = items.len() > 1 && items.len() < elements.len();
        let values = if is_nested {
            items.iter().map(|item| parse_value(item, dtype)).collect()
        } else {
            elements.into_iter().map(parse_map).collect()
        };
        return Sequence::new(values).into();
    }

    let nested_arrays = std::iter::successors(json.as_array(), |items| items.first()?.as_array());
    let shape: Vec<_> = nested_arrays.map(Vec::len).collect();
    let numbers = elements.iter().copied().map(parse_number);
    match dtype {
        Some("str") => create_tensor(&shape, elements.iter().map(|text| Text::from(text.as_str().unwrap())).collect()),
        Some("int64") => create_tensor(&shape, numbers.map(|number| number as i64).collect()),
        Some("uint8") => create_tensor(&shape, numbers.map(|number| number as u8).collect()),
        _ => create_tensor(&shape, numbers.collect()),
    }
}

fn create_tensor<T: Element>(shape: &[usize], values: Vec<T>) -> Value {
    Tensor::new(shape, values).unwrap().into()
}

fn compare_values(expected: &Value, actual: &Value, criterion: PassCriterion) -> Comparison {
    Comparison::from_values("y", expected, actual, criterion)
}

fn compare_case(case: &Json) -> Comparison {
    let parse_field = |name: &str| {
        if case["expected_kind"] == "tuple" {
            Sequence::new(case[name].as_array().unwrap().iter().map(|item| parse_value(item, None)).collect()).into()
        } else {
            parse_value(&case[name], case["dtype"].as_str())
        }
    };
    compare_values(&parse_field("expected"), &parse_field("actual"), PassCriterion::default())
}

fn load_cases() -> Vec<Json> {
    serde_json::from_str(include_str!("../../../tests/cases/metric-vectors.json")).unwrap()
}

#[test]
fn rel_diff_matches_mlprodict_except_for_corrected_cases() {
    for case in load_cases() {
        let correction = CORRECTED_RESULTS.iter().find(|(name, _)| case["name"] == *name);
        let expected = correction.map_or_else(|| parse_number(&case["original_result"]), |&(_, result)| result);
        let comparison = compare_case(&case);
        let actual = if case["abs_diff"] == true { comparison.max_abs_diff } else { comparison.rel_diff };
        assert_eq!(actual.to_string(), expected.to_string(), "{}", case["name"]);
    }
}

#[test]
fn error_ignored_by_rel_diff_fails_comparison() {
    let mut cases = load_cases();
    cases.retain(|case| case["note"].as_str().is_some_and(|note| note.starts_with("HIDES AN ERROR")));
    assert_eq!(cases.len(), 7);
    for case in &cases {
        assert!(!compare_case(case).passed, "{}", case["name"]);
    }
}

#[test]
fn small_column_error_fails_beside_large_columns() {
    let create_table =
        |row_count: usize, small_value: f64| create_tensor(&[row_count, 3], [1e6, 1e6, small_value].repeat(row_count));
    let comparison = compare_values(&create_table(10, 1e-3), &create_table(10, 2e-3), PassCriterion::default());
    assert_eq!((comparison.grade, comparison.max_rel_diff, comparison.passed), (Grade::Ok, 1.0, false));
    assert!(compare_values(&create_table(9, 1e-3), &create_table(9, 2e-3), PassCriterion::default()).passed);
}

#[test]
fn float32_underflow_of_float64_value_is_accepted() {
    assert!(
        compare_values(
            &create_tensor(&[1], vec![1e-60]),
            &create_tensor(&[1, 1], vec![0f32]),
            PassCriterion::default()
        )
        .passed
    );
    assert!(
        !compare_values(&create_tensor(&[1], vec![1e-30]), &create_tensor(&[1], vec![0f32]), PassCriterion::default())
            .passed
    );
}

#[test]
fn unequal_large_integers_fail() {
    for integer in [1_000_000, 1i64 << 60] {
        assert!(
            !compare_values(
                &create_tensor(&[1], vec![integer]),
                &create_tensor(&[1], vec![integer + 1]),
                PassCriterion::default()
            )
            .passed
        );
    }
}

#[test]
fn allow_outliers_counts_rows_and_rejects_shape_mismatch() {
    let expected = create_tensor(&[3, 2], vec![1.0; 6]);
    let criterion = PassCriterion { allow_outliers: 1, ..PassCriterion::default() };
    assert!(
        compare_values(&expected, &create_tensor(&[3, 2], vec![1.0, 1.0, 5.0, f64::NAN, 1.0, 1.0]), criterion).passed
    );
    assert!(!compare_values(&expected, &create_tensor(&[3, 2], vec![1.0, 5.0, 5.0, 1.0, 1.0, 1.0]), criterion).passed);
    assert!(!compare_values(&expected, &create_tensor(&[2, 3], vec![1.0; 6]), criterion).passed);
}

#[test]
fn onnx_criterion_requires_exact_types_and_shapes() {
    let criterion = PassCriterion {
        element_criterion: ElementCriterion::Onnx { rtol: 1e-3, atol: 1e-7 },
        ..PassCriterion::default()
    };
    let is_accepted = |actual| compare_values(&create_tensor(&[1], vec![1f32]), &actual, criterion).passed;
    assert!(is_accepted(create_tensor(&[1], vec![1.0009f32])) && !is_accepted(create_tensor(&[1], vec![1.0011f32])));
    assert!(!is_accepted(create_tensor(&[1], vec![1f64])) && !is_accepted(create_tensor(&[1, 1], vec![1f32])));
}

#[test]
fn map_comparison_aligns_by_key() {
    let create_map = |keys: [&str; 2], values: [f32; 2]| {
        Map::new(Tensor::vector(keys.map(Text::from).to_vec()), Tensor::vector(values.to_vec())).unwrap().into()
    };
    let compare_with = |actual| compare_values(&create_map(["a", "b"], [1.0, 2.0]), &actual, PassCriterion::default());
    assert!(compare_with(create_map(["b", "a"], [2.0, 1.0])).passed);
    assert!(
        compare_with(create_map(["b", "a"], [1.0, 2.0])).to_string().contains("column 'a': expected 1.0, found 2.0")
    );
    assert!(compare_with(create_map(["a", "c"], [1.0, 2.0])).to_string().contains("found maps with the keys 'a', 'c'"));
}

#[test]
fn grade_upper_bounds_are_exclusive() {
    let grades =
        [0.0, 1e-5, 9e-4, 1e-3, 0.05, 0.1, f64::NAN].map(|rel_diff| Grade::from_rel_diff(rel_diff).to_string());
    assert_eq!(grades, ["OK", "e<0.0001", "e<0.001", "e<0.01", "e<0.1", "ERROR", "ERROR"]);
}

/// Returns values in the range 48.85 ± 0.003.
fn create_latitudes(row_count: usize) -> Vec<f64> {
    (0..row_count).map(|row| 48.85 + 0.003 * (row as f64).sin()).collect()
}

#[test]
fn spread_rejects_constant_within_relative_tolerance() {
    for row_count in [5, 200] {
        let expected = create_tensor(&[row_count], create_latitudes(row_count));
        let comparison = compare_values(
            &expected,
            &create_tensor(&[row_count, 1], vec![48.85f32; row_count]),
            PassCriterion::default(),
        );
        assert!(!comparison.passed && comparison.max_rel_diff < 1e-4, "{comparison:?}");
        assert!(comparison.to_string().contains("standard deviation of 0.00"), "{comparison}");
    }
}

#[test]
fn spread_is_measured_per_column() {
    let latitudes = create_latitudes(20);
    let create_table = |get_latitude: &dyn Fn(usize) -> f64| {
        create_tensor(&[20, 2], (0..20).flat_map(|row| [row as f64, get_latitude(row)]).collect())
    };
    let comparison =
        compare_values(&create_table(&|row| latitudes[row]), &create_table(&|_| 48.85), PassCriterion::default());
    assert_eq!(comparison.differences[0].elements.as_ref().unwrap().column.as_deref(), Some("1"));
}

#[test]
fn spread_tolerates_rounding_of_output_type() {
    let latitudes = create_latitudes(200);
    let rounded = latitudes.iter().map(|&latitude| latitude as f32 + 16.0 * 3.8e-6).collect();
    assert!(
        compare_values(&create_tensor(&[200], latitudes), &create_tensor(&[200], rounded), PassCriterion::default())
            .passed
    );

    // float32 cannot resolve a spread of 1 around 1e9, but float64 can.
    let timestamps = create_tensor(&[200], (0..200).map(|row| 1e9 + f64::from(row % 3)).collect());
    assert!(compare_values(&timestamps, &create_tensor(&[200], vec![1e9f32; 200]), PassCriterion::default()).passed);
    assert!(!compare_values(&timestamps, &create_tensor(&[200], vec![1e9f64; 200]), PassCriterion::default()).passed);
    assert!(
        compare_values(
            &create_tensor(&[200], vec![0.1; 200]),
            &create_tensor(&[200], vec![0.100_001; 200]),
            PassCriterion::default()
        )
        .passed
    );
}

#[test]
fn absolute_tolerance_accepts_small_errors_only() {
    let criterion = PassCriterion { absolute_tolerance: Some(0.01), ..PassCriterion::default() };
    let expected = create_tensor(&[3], vec![0.0, 1.0, 2.0]);
    assert!(compare_values(&expected, &create_tensor(&[3], vec![0.009, 1.009, 2.0]), criterion).passed);
    assert!(!compare_values(&expected, &create_tensor(&[3], vec![0.011, 1.0, 2.0]), criterion).passed);
    assert!(!compare_values(&expected, &create_tensor(&[3], vec![f64::NAN, 1.0, 2.0]), criterion).passed);
    let loose_criterion = PassCriterion { absolute_tolerance: Some(5.0), ..PassCriterion::default() };
    assert!(
        !compare_values(&create_tensor(&[1], vec![1i64]), &create_tensor(&[1], vec![2i64]), loose_criterion).passed
    );
}

#[test]
fn cosine_tolerance_compares_direction_of_each_row() {
    let criterion = PassCriterion { cosine_tolerance: Some(1e-3), ..PassCriterion::default() };
    let expected = create_tensor(&[2, 2], vec![3.0, 4.0, 1.0, 0.0]);
    let compare_with = |second_row: [f64; 2]| {
        compare_values(&expected, &create_tensor(&[2, 2], [[3.01, 4.0], second_row].concat()), criterion)
    };
    assert!(compare_with([1.0, 0.02]).passed);
    let orthogonal = compare_with([0.0, 1.0]);
    assert_eq!(
        (orthogonal.passed, orthogonal.differing_row_count, orthogonal.max_cosine_distance),
        (false, 1, Some(1.0))
    );
    assert!(!compare_with([0.0, 0.0]).passed && !compare_with([1.0, f64::NAN]).passed);
    assert!(
        !compare_values(&create_tensor(&[2], vec![1.0, 2.0]), &create_tensor(&[2], vec![5.0, 7.0]), criterion).passed
    );
}
