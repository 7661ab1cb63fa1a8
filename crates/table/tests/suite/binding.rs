//! Binding by name and position, categories, and dropped columns.

use std::sync::Arc;

use veronnx_onnx_ir::ElementType::{F32, I8, I64, String as Str};
use veronnx_onnx_ir::builder::{GraphBuilder, make_node, make_tensor_type};
use veronnx_onnx_ir::{ErrorKind, Model, Tensor};
use veronnx_table::arrow_array::types::Int8Type;
use veronnx_table::arrow_array::{ArrayRef, DictionaryArray, RecordBatch};
use veronnx_table::{KeepOrSkip, ReadOptions, TableSpec};

use crate::support::*;

fn select_columns(names: &[&str]) -> ReadOptions {
    ReadOptions { columns: names.iter().map(|&name| name.to_owned()).collect(), ..ReadOptions::default() }
}

fn build_encoder(categories: &[&str]) -> Model {
    let graph = GraphBuilder::new("encoder")
        .input("x", make_tensor_type(F32, &[None, Some(1)]))
        .input("town", make_tensor_type(Str, &[None, Some(1)]));
    graph.node(build_one_hot("town", "hot", categories)).outputs(&["x", "hot"]).build_model(&OPSETS)
}

#[test]
fn several_inputs_bind_by_name_or_without_header() {
    let model = build_identity(&[("age", I64, 1), ("home_town", Str, 1)]);
    let expected = Ok(vec![build_matrix(1, &[3i64]), build_texts(1, &["Ayr"])]);
    for content in ["age,home_town\n3,Ayr\n", "Home Town,notes,AGE \nAyr,,3.0\n", "home-town,age\nAyr,3\n", "3,Ayr\n"] {
        assert_eq!(read_default(&model, content), expected, "{content:?}");
    }
    assert_error(read_default(&model, "years,home_town\n3,Ayr\n"), "no column for the input 'age'");
    assert_error(read_default(&model, "age,home_town,age\n3,Ayr,4\n"), "two columns are named 'age'");
    assert_error(read_default(&model, "age,home_town\n3.5,Ayr\n"), "'3.5' is not a value of type int64");
    assert_error(
        read_default(&build_identity(&[("n", I8, 1)]), "n\n1\n\"2\n\"\n300\n"),
        "line 5, column 'n': '300' is not",
    );
}

#[test]
fn schema_binds_by_name_in_any_order() {
    let columns = r#"[{"name": "X", "columns": [{"name": "a"}, {"name": "A"}, {"name": "a+b"}]}]"#;
    let model = add_schema(build_identity(&[("X", F32, 3)]), columns);
    let expected = Ok(vec![build_matrix(3, &[1f32, 2.0, 3.0])]);
    for content in ["id,a+b,A,a\nx,3,2,1\n", "1,2,3\n"] {
        assert_eq!(read_default(&model, content), expected, "{content:?}");
    }
    assert_eq!(read_csv(&model, "A,a,sum\n2,1,3\n", &select_columns(&["a", "A", "sum"])), expected);
    assert_eq!(read_csv(&model, "A,a,a+b\n2,1,3\n", &select_columns(&["a+b", "A", "a"])), expected);
    assert_error(read_csv(&model, "A,a,sum\n2,1,3\n", &select_columns(&["A", "a", "sum"])), "at another position");
    assert_error(read_default(&model, "a,A,a-b\n1,2,3\n"), "no column for the feature 'a+b'");
    assert_error(read_default(&model, "x,y,z\n1,2,3,\n4,5,6,\n"), "no column for the feature 'a'");
    assert_error(read_default(&model, "a,z,a+b\n1,2,3\n"), "no column for the feature 'A'");
}

#[test]
fn columns_option_selects_and_orders() {
    let model = build_identity(&[("X", F32, 2)]);
    let expected = Ok(vec![build_matrix(2, &[3f32, 1.5])]);
    assert_eq!(read_csv(&model, "a,name,c\n1.5,x,3\n", &select_columns(&["c", "a"])), expected);
    assert_eq!(read_csv(&model, "1.5,x,3\n", &select_columns(&["3", "1"])), expected);
    assert_error(read_csv(&model, "a,b,c\n1,2,3\n", &select_columns(&["c", "d"])), "--columns has 'd'");
    assert_error(
        read_csv(&model, "a,b,c\n1,2,3\n", &select_columns(&["c"])),
        "takes 2 columns, but --columns selects 1",
    );
}

#[test]
fn schema_that_does_not_fit_is_model_error() {
    let read = |inputs| read_default(&add_schema(build_identity(&[("X", F32, 2)]), inputs), "1.5,2\n");
    assert_eq!(read("7").unwrap_err().kind(), ErrorKind::Invalid);
    assert_error(
        read(r#"[{"name": "X", "columns": [{"name": "a"}]}]"#),
        "input 'X': number of columns: expected 2, found 1",
    );
    assert_error(read(r#"[{"name": "X", "columns": [{}, {"categories": [1, 1.0]}]}]"#), "category 1.0 is listed twice");
}

#[test]
fn missing_value_becomes_category_that_model_knows() {
    let content = "x,town\n1,\n1,NA\n1,None\n1,null\n1,na\n";
    for (known, expected) in [
        (&["Ayr", "nan"][..], ["nan", "nan", "nan", "nan", "na"]),
        (&["Ayr", "<NA>"], ["<NA>", "<NA>", "<NA>", "<NA>", "na"]),
        (&["Ayr", ""], ["", "", "", "", "na"]),
        (&["NA", "None", "nan"], ["nan", "NA", "None", "nan", "na"]),
        (&["Ayr", "Oban"], ["", "NA", "None", "null", "na"]),
    ] {
        assert_eq!(read_default(&build_encoder(known), content).unwrap()[1], build_texts(1, &expected), "{known:?}");
    }
    let ordinary_none =
        add_schema(build_encoder(&["Ayr", "None"]), r#"[{"name": "town", "columns": [{"missing": "nan"}]}]"#);
    assert_eq!(read_default(&ordinary_none, content).unwrap()[1], build_texts(1, &["nan", "nan", "None", "nan", "na"]));
}

#[test]
fn unknown_categories_are_counted_per_column() {
    let content = "x,town\n1,AYR\n1,Ayr\n1,\n1,Oban\n";
    let (_, notes) =
        read_csv_with(&build_encoder(&["Ayr", "nan"]), content, &ReadOptions::default(), |reader, files| {
            reader.read_inputs(files)
        })
        .unwrap();
    assert!(
        notes.ends_with("column 'town': 2 unknown categories in 4 rows, such as 'AYR' (the model knows 'Ayr')"),
        "{notes}"
    );
}

#[test]
fn leading_spaces_are_kept_unless_model_knows_only_trimmed_category() {
    let content = "39, Private\n";
    assert_eq!(read_default(&build_encoder(&[" Private", "a"]), content).unwrap()[1], build_texts(1, &[" Private"]));
    let trimmed = build_encoder(&["Private", "a"]);
    assert_error(read_default(&trimmed, content), "--leading-spaces skip");
    for (choice, expected) in [(KeepOrSkip::Skip, "Private"), (KeepOrSkip::Keep, " Private")] {
        let options = ReadOptions { leading_spaces: Some(choice), ..ReadOptions::default() };
        assert_eq!(read_csv(&trimmed, content, &options).unwrap()[1], build_texts(1, &[expected]));
    }
}

#[test]
fn categories_take_codes_from_schema() {
    let columns = r#"[{"name": "X", "columns": [
        {"name": "shop", "categories": ["b", "NA", "07"]},
        {"name": "size", "categories": [30, 10, 2.5]},
        {"name": "key", "categories": [9007199254740993, 9007199254740992]}]}]"#;
    let model = add_schema(build_identity(&[("X", F32, 3)]), columns);
    let content = "key;size;shop\n9007199254740992;10,0;07\n9007199254740993;2,5;NA\n;11;7\n";
    let nan = f32::NAN;
    assert_eq!(
        read_default(&model, content),
        Ok(vec![build_matrix(3, &[2.0, 1.0, 1.0, 1.0, 2.0, 0.0, nan, nan, nan])])
    );
}

#[test]
fn dictionary_column_for_numeric_input_requires_schema() {
    let array: DictionaryArray<Int8Type> = [Some("5"), None, Some("7")].into_iter().collect();
    let batch = RecordBatch::try_from_iter([("c", Arc::new(array) as ArrayRef)]).unwrap();
    let model = build_identity(&[("X", F32, 1)]);
    let convert = |model: &Model| Arc::new(TableSpec::from_model(model)?).convert_batch(&batch);
    assert_error(convert(&model), "column.cat.codes");
    assert_error(convert(&model), "column.astype(float)");
    for (column, expected) in
        [(r#"{"name": "c"}"#, [5.0, f32::NAN, 7.0]), (r#"{"categories": [7, 5]}"#, [1.0, f32::NAN, 0.0])]
    {
        let described = add_schema(model.clone(), &format!(r#"[{{"name": "X", "columns": [{column}]}}]"#));
        assert_eq!(convert(&described), Ok(vec![build_matrix(1, &expected)]));
    }
}

#[test]
fn dropped_columns_are_not_required() {
    let graph = GraphBuilder::new("select")
        .input("X", make_tensor_type(F32, &[None, Some(3)]))
        .input("day", make_tensor_type(I64, &[None, Some(1)]))
        .constant("indices", Tensor::vector(vec![-1i64, 0]));
    let schema = r#"[{"name": "X", "columns": [{"name": "a"}, {"name": "b"}, {"name": "c"}]}]"#;
    let build_model = |axis: i64| {
        let gather = make_node("Gather", &["X", "indices"], &["Y"]).with_attribute("axis", axis);
        add_schema(graph.clone().node(gather).outputs(&["Y"]).build_model(&OPSETS), schema)
    };
    let expected = Ok(vec![build_matrix(3, &[1f32, 0.0, 3.0]), build_matrix(1, &[0i64])]);
    for content in ["c,a\n3,1\n", "a,b,c,day\n1,text,3,Monday\n"] {
        assert_eq!(read_default(&build_model(1), content), expected, "{content:?}");
    }
    assert_error(read_default(&build_model(0), "c,a\n3,1\n"), "no column for the feature 'b'");
}

#[test]
fn binding_handles_fifty_thousand_inputs() {
    let names: Vec<_> = (0..50_000).map(|index| format!("column_{index}")).collect();
    let model = build_identity(&Vec::from_iter(names.iter().map(|name| (name.as_str(), F32, 1))));
    let header = Vec::from_iter(names.iter().rev().map(|name| name.to_uppercase())).join(",");
    let row = Vec::from_iter((0..names.len()).rev().map(|index| index.to_string())).join(",");
    let values = read_default(&model, format!("{header}\n{row}\n")).unwrap();
    assert!(values.iter().enumerate().all(|(index, value)| *value == build_matrix(1, &[index as f32])));
}
