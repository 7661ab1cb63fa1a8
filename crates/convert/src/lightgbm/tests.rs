use veronnx_onnx_ir::{ElementType, ErrorKind, Model, Result};

use super::alignment::Alignment;
use crate::{Options, convert};

const MODEL_TEXT: &str = r#"tree
version=v4
num_class=1
num_tree_per_iteration=1
label_index=0
max_feature_idx=2
objective=binary sigmoid:1
feature_names=age city size
feature_infos=[-1.5:80] -1:0:1:2 [0:1]
tree_sizes=200 200

Tree=0
num_leaves=3
num_cat=1
split_feature=0 1
threshold=30.25 0
decision_type=10 1
left_child=-1 -2
right_child=1 -3
leaf_value=0.5 -0.25 1
cat_boundaries=0 1
cat_threshold=5
is_linear=0

Tree=1
num_leaves=2
num_cat=0
split_feature=2
threshold=1.0000000180025095e-35
decision_type=2
left_child=-1
right_child=-2
leaf_value=0.125 0.75
is_linear=1
leaf_const=0.25 2
num_features=1 0
leaf_features=0
leaf_coeff=-0.5

end of trees

feature_importances:
age=1

parameters:
[categorical_feature: 1]

end of parameters

pandas_categorical:[["Lima", "Oslo", "Rome"], ["S", "L"]]
"#;

fn convert_text(text: &str) -> Result<Model> {
    convert(text.as_bytes(), &Options::default())
}

fn replace_once(text: &str, pattern: &str, replacement: &str) -> String {
    assert!(text.contains(pattern), "{pattern}");
    text.replacen(pattern, replacement, 1)
}

fn list_string_inputs(text: &str) -> Vec<String> {
    let mut inputs = convert_text(text).unwrap().signature().unwrap().inputs;
    inputs.retain(|input| input.fact.tensor().unwrap().element_type == ElementType::String);
    inputs.into_iter().map(|input| input.name.to_string()).collect()
}

#[test]
fn reader_with_other_line_endings_or_older_version_returns_same_model() {
    let trailer_start = MODEL_TEXT.find("end of trees").unwrap();
    let category_lists = MODEL_TEXT.lines().last().unwrap();
    let version_2_text = format!("{}feature importances:\nage=1\n\n{category_lists}\n", &MODEL_TEXT[..trailer_start]);
    let variants = [
        MODEL_TEXT.replace('\n', "\r\n"),
        format!("\u{feff}{MODEL_TEXT}"),
        MODEL_TEXT.trim_end().to_owned(),
        replace_once(MODEL_TEXT, "tree_sizes=200 200\n", ""),
        replace_once(MODEL_TEXT, "v4", "v3"),
        replace_once(&version_2_text, "v4", "v2").replace("is_linear=0\n", ""),
    ];

    let expected = convert_text(MODEL_TEXT).unwrap().to_bytes();
    for text in variants {
        assert_eq!(convert_text(&text).unwrap().to_bytes(), expected, "{text}");
    }
}

#[test]
fn reader_with_truncated_file_reports_line() {
    for length in "tree".len()..MODEL_TEXT.trim_end().len() {
        let text = &MODEL_TEXT[..length];
        // Outside the Python package, LightGBM ends a file with its parameters.
        if text.trim_end().ends_with("end of parameters") {
            continue;
        }
        let error = convert_text(text).expect_err(text);
        assert_eq!(error.kind(), ErrorKind::Invalid, "{error}");
        assert!(error.to_string().starts_with(&format!("line {}: ", text.lines().count())), "{error}");
    }
}

#[test]
fn reader_with_inconsistent_field_reports_line_and_cause() {
    let cases = [
        ("version=v4", "version=v5", "line 2: version: 'v5' is none of v2, v3, v4"),
        ("num_class=1", "num_class=0", "line 3: num_class: expected at least 1"),
        ("per_iteration=1", "per_iteration=2", "line 4: num_tree_per_iteration: expected 1, as in num_class"),
        ("max_feature_idx=2", "max_feature_idx=4000000000", "line 8: feature_names: expected 4000000001 values"),
        ("binary sigmoid:1", "binary sigmoid:0", "line 7: objective: expected a positive, finite sigmoid"),
        ("binary sigmoid:1", "binary", "line 7: objective: the parameter 'sigmoid' is missing"),
        ("binary sigmoid:1", "multiclass num_class:3", "line 7: objective: expected 1 scores per row"),
        ("binary sigmoid:1", "hinge", "line 7: objective: 'hinge' is not supported"),
        ("age city", "age age", "line 8: feature_names: 'age' occurs twice"),
        ("[-1.5:80]", "[low:80]", "line 9: feature_infos: expected a number of type f64, found 'low'"),
        ("tree_sizes=200 200", "tree_sizes=200 200 200", "line 10: tree_sizes: expected 2 values, found 3"),
        ("Tree=1", "Tree=2", "line 25: Tree: expected 1, found 2"),
        ("Tree=1", "", "line 26: num_leaves: the field is already on line 13"),
        ("num_leaves=3", "num_leaves=4000000000", "line 20: leaf_value: expected 4000000000 values, found 3"),
        ("split_feature=0 1", "", "line 12: the section that starts on this line has no field 'split_feature'"),
        ("split_feature=0 1", "split_feature=0 3", "line 15: split_feature: expected an index below 3, found 3"),
        ("30.25 0", "nan 0", "line 16: threshold: expected a number, found NaN"),
        ("30.25 0", "30.25 1", "line 16: threshold: expected the index of a category set"),
        ("decision_type=10 1", "decision_type=14 1", "line 17: decision_type: expected a value below 12"),
        ("left_child=-1 -2", "left_child=-1 0", "line 18: left_child: child 0 of split 1 is out of range"),
        ("left_child=-1 -2", "left_child=-1 -4", "line 18: left_child: child -4 of split 1 is out of range"),
        ("right_child=1 -3", "right_child=1 -2", "line 19: right_child: child -2 has more than one parent"),
        ("cat_boundaries=0 1", "cat_boundaries=2 1", "line 21: cat_boundaries: the offsets are not in ascending"),
        ("cat_boundaries=0 1", "cat_boundaries=0 999999999999", "line 22: cat_threshold: expected 999999999999"),
        ("num_features=1 0", "num_features=4000000000 4000000000", "line 37: leaf_features: expected 8000000000"),
        (r#", "Rome"]"#, r#"], [], []"#, "line 50: pandas_categorical: the 4 lists do not match"),
        (r#""Rome""#, "3", "line 50: pandas_categorical: column 'city': the categories must be all strings"),
    ];
    for (pattern, replacement, expected_prefix) in cases {
        let error = convert_text(&replace_once(MODEL_TEXT, pattern, replacement)).expect_err(expected_prefix);
        assert!(error.to_string().starts_with(expected_prefix), "{error}");
    }
}

#[test]
fn category_lists_with_ordered_or_ignored_columns_match_their_columns() {
    assert_eq!(list_string_inputs(MODEL_TEXT), ["city", "size"]);
    // The ordered categorical has a category that does not occur.
    assert_eq!(list_string_inputs(&replace_once(MODEL_TEXT, r#""L""#, r#""L", "XL""#)), ["city", "size"]);
    assert_eq!(list_string_inputs(&replace_once(MODEL_TEXT, "-1:0:1:2", "none")), ["city", "size"]);
    // The categorical feature is an integer column.
    assert_eq!(list_string_inputs(&replace_once(MODEL_TEXT, r#"["Lima", "Oslo", "Rome"], "#, "")), ["size"]);
}

#[test]
fn category_lists_with_two_possible_columns_require_category_codes() {
    let text = MODEL_TEXT.replace("[-1.5:80] -1:0:1:2", "[0:1] -1:0:1").replace("30.25", "0.5");
    let text = replace_once(&text, r#"["Lima", "Oslo", "Rome"], ["S", "L"]"#, "[10, 20], [10, 20]");

    let error = convert_text(&text).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported);
    assert!(error.to_string().contains("column 'age'") && error.to_string().contains("--category-codes"), "{error}");
    convert(text.as_bytes(), &Options { category_codes: true, ..Options::default() }).unwrap();
}

#[test]
fn alignment_of_two_lists_to_four_columns_matches_exhaustive_search() {
    for constraint_bits in 0..1u32 << 12 {
        let is_required = |column_index: usize| constraint_bits >> column_index & 1 == 1;
        let is_compatible =
            |column_index: usize, list_index: usize| constraint_bits >> (4 + 4 * list_index + column_index) & 1 == 1;
        let column_pairs = (0..4).flat_map(|first| (first + 1..4).map(move |second| [first, second]));
        let matchings: Vec<[Option<usize>; 4]> = column_pairs
            .filter(|pair| is_compatible(pair[0], 0) && is_compatible(pair[1], 1))
            .filter(|pair| (0..4).all(|column_index| pair.contains(&column_index) || !is_required(column_index)))
            .map(|pair| std::array::from_fn(|column_index| pair.iter().position(|&index| index == column_index)))
            .collect();

        let matches = Alignment { column_count: 4, list_count: 2, is_required, is_compatible }.find_matches().unwrap();
        assert_eq!(matches.is_some(), !matchings.is_empty());
        for (column_index, column_match) in matches.into_iter().flatten().enumerate() {
            assert_eq!(column_match.list_index, matchings[0][column_index]);
            let is_ambiguous = matchings.iter().any(|matching| matching[column_index] != column_match.list_index);
            assert_eq!(column_match.is_ambiguous, is_ambiguous);
        }
    }
}
