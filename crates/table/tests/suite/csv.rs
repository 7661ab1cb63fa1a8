//! The layout and the fields of CSV files.

use veronnx_onnx_ir::ElementType::{F32, I64, String as Str};
use veronnx_onnx_ir::{Model, Text};
use veronnx_table::{DecimalMark, HeaderMode, KeepOrSkip, ReadOptions};

use crate::support::*;

const NAN: f32 = f32::NAN;

fn build_numeric(width: usize) -> Model {
    build_identity(&[("X", F32, width)])
}

fn with_header(header: HeaderMode) -> ReadOptions {
    ReadOptions { header, ..ReadOptions::default() }
}

#[test]
fn saved_variants_equal_clean_file() {
    let expected = [build_matrix(3, &[1.5f32, -2.0, NAN, 4.0, 0.25, 6e3])];
    for content in [
        "1.5,-2,nan\n4,0.25,6e3",
        "a,b,c\r\n1.5,-2,NA\r\n\r\n  \r\n4,0.25,6000\r\n,,\r\n",
        "a,b,c\r1.5,-2,NA\r4,0.25,6000\r",
        "\u{feff}\"a\";\"b\";\"c\"\n1,5;-2;\n4;0,25;6000\n",
        "1,5;-2;#N/A\n4;0,25;6000\n",
        "a\tb\tc\n1.5\t-2\tNULL\n4\t0.25\t6000\n",
        "a|b|c\n1.5|-2|\n4|0.25|6000\n",
        "1.5 -2 nan\n4 0.25 6000\n",
        "a, b, c\n1.5, -2, NaN\n4, 0.25, 6000\n",
        "Measurements, 2026\n\na,b,c\n1.5,-2,\n4,0.25,6000\n",
        "Measurements,,\n,,\na,b,c\n1.5,-2,\n4,0.25,6000\n",
        "Measurements\n1.5,-2,\n4,0.25,6000\n",
        "sep=;\na;b;c\n1.5;-2;\n4;0.25;6000\n",
        ",a,b,c\n0,1.5,-2,\n1,4,0.25,6000\n",
        ",0,1,2\n0,1.5,-2,\n1,4,0.25,6000\n",
        "index,a,b,c\n0,1.5,-2,\n1,4,0.25,6000\n",
        "a,b,c,\n1.5,-2,,\n4,0.25,6000,\n",
        "a,b,c\n1.5,-2,,\n4,0.25,6000,\n",
        "1.5,-2,,\n4,0.25,6000,\n",
        "a,b,c\n\"1,5\",-2,\n4,\"0,25\",6000\n",
        "x[2],x[0],x[1]\n,1.5,-2\n6000,4,0.25\n",
    ] {
        assert_eq!(read_default(&build_numeric(3), content).as_deref(), Ok(&expected[..]), "{content:?}");
    }
}

#[test]
fn ambiguous_or_damaged_file_names_line_and_option() {
    for (content, expected) in [
        ("", "no rows"),
        ("0,1,2\n1,2,3\n", "line 1 may be a header or data"),
        ("2024,2025,2026\n1,2,3\n", "line 1 may be a header or data"),
        ("400,450,500\n1.5,2.5,3.5\n", "--header yes"),
        ("3,1,2\n1.5,2,3\n2.5,2,3\n3.5,2,3\n4.5,2,3\n", "line 1 may be a header or data"),
        ("a,b\n1,2,3\n4,5,6\n", "takes 3 columns, but the table has 2"),
        (",0,1\n1,2,3\n", "line 1 may be a header or data"),
        ("a,b,c\n1,2,3\n,,\n4,5,6\n", "line 3 has only empty fields"),
        (",,\n1,2,3\n", "line 1 has only empty fields"),
        ("a,b,c\n1,,3\n,,\n", "--empty-rows keep"),
        ("a,b,c\n1,2,3\n\n4,5\n7,8,9\n", "line 4 has 2 fields, but the table has 3 columns"),
        ("a,b,c\n1,2,3\n4,5,6,\n7,8,9\n", "line 3 has 4 fields"),
        ("a,b,c\r\n1,2,3\r\n4,five,6\r\n", "line 3, column 'b': 'five' is not a number"),
        ("1,two,3\n4,5,6\n", "line 1, column 2: 'two' is not a number"),
        ("a,b,c\n1,2024-01-02,3\n", "'2024-01-02' is not a number"),
        ("a,b,c,target\n1,2,3,0\n", "takes 3 columns, but the table has 4"),
        (",a,b\n0,1,2\n", "takes 3 columns, but the table has 2"),
        ("X[0],X[2],id\n1,2,3\n", "there is no column 'X[1]'"),
        ("X[0],X[1],X[2],X[3]\n1,2,3,4\n", "'X[3]' is one too many"),
        ("1.234;5,5;6\n", "line 1 has '1.234' and line 1 has '5,5'"),
        ("1,234\t5\t6\n", "line 1: '1,234' may have a decimal mark or a thousands separator"),
        ("a;b;c\n1;2;3\n1.200;15.000;7\n", "line 3: '1.200' may have a decimal mark"),
        ("a;b;c\n1.234,5;2;3\n", "--decimal comma"),
        ("a,b,c\n1,2,\"3\n4,5,6\n", "line 2: a quote is opened and never closed"),
    ] {
        assert_error(read_default(&build_numeric(3), content), expected);
    }
}

#[test]
fn decimal_option_settles_thousands_separators() {
    let read =
        |content, decimal| read_csv(&build_numeric(2), content, &ReadOptions { decimal, ..ReadOptions::default() });
    let expect = |numbers: [f32; 2]| Ok(vec![build_matrix(2, &numbers)]);
    assert_eq!(read("1.200;1.234.567,5\n", Some(DecimalMark::Comma)), expect([1200.0, 1_234_567.5]));
    assert_eq!(read("1.200;1,234.5\n", Some(DecimalMark::Point)), expect([1.2, 1234.5]));
    assert_eq!(read("1.200;0.500\n", None), expect([1.2, 0.5]));
    assert_eq!(read("1.200,3.000\n", None), expect([1.2, 3.0]));
    assert_error(read("1.5;2\n", Some(DecimalMark::Comma)), "'1.5' is not a number with a decimal comma");
    assert_error(read_default(&build_identity(&[("n", I64, 2)]), "1.000;2\n"), "'1.000' may have a decimal mark");
}

#[test]
fn empty_rows_option_keeps_or_skips() {
    let read = |width, content, choice| {
        read_csv(&build_numeric(width), content, &ReadOptions { empty_rows: Some(choice), ..ReadOptions::default() })
            .unwrap()
    };
    let two_columns = "a,b\n1,2\n,\n\n4,\n,\n";
    assert_eq!(read(2, two_columns, KeepOrSkip::Keep), [build_matrix(2, &[1.0, 2.0, NAN, NAN, 4.0, NAN, NAN, NAN])]);
    assert_eq!(read(2, two_columns, KeepOrSkip::Skip), [build_matrix(2, &[1.0, 2.0, 4.0, NAN])]);
    assert_eq!(read(1, "v\n1\n\n3\n", KeepOrSkip::Keep), [build_matrix(1, &[1.0, NAN, 3.0])]);
    assert_error(read_default(&build_numeric(1), "v\n1\n\n3\n"), "line 3 has only empty fields");
    assert_eq!(read_default(&build_numeric(1), "v\n1\n\"\"\n3\n"), Ok(vec![build_matrix(1, &[1.0, NAN, 3.0])]));
}

#[test]
fn single_column_loses_no_row_to_header_or_title() {
    let model = build_numeric(1);
    assert_error(read_default(&model, "0\n5\n7\n"), "--header");
    assert_error(read_default(&model, "value\nabc\n1\n"), "line 2, column 'value': 'abc' is not a number");
    for content in ["Report\n\nvalue\n5\n7\n", "Report\nX\n5\n7\n", "5\n7\n\n"] {
        assert_eq!(read_default(&model, content), Ok(vec![build_matrix(1, &[5f32, 7.0])]), "{content:?}");
    }
    assert_eq!(read_csv(&model, "0\n5\n", &with_header(HeaderMode::No)), Ok(vec![build_matrix(1, &[0f32, 5.0])]));
}

#[test]
fn data_field_equal_to_input_name_is_not_header() {
    let yes = with_header(HeaderMode::Yes);
    let one_text = build_identity(&[("text", Str, 1)]);
    for content in
        ["kind,body\nImage,good\nText,bad\nImage,awful\n", ",body,\nImage,good,x\nText,bad,y\nImage,awful,z\n"]
    {
        assert_error(read_csv(&one_text, content, &yes), "takes 1 column");
    }
    let two_texts = build_identity(&[("X", Str, 2)]);
    assert_eq!(read_csv(&two_texts, "cap,surface\nx,s\nb,x\n", &yes), Ok(vec![build_texts(2, &["x", "s", "b", "x"])]));
}

#[test]
fn text_column_requires_known_header_and_separator() {
    let model = build_identity(&[("text", Str, 1)]);
    let expected = Ok(vec![build_texts(1, &["red; green", "one, two"])]);
    assert_eq!(read_default(&model, "TEXT\nred; green\n\"one, two\"\n"), expected);
    assert_eq!(read_csv(&model, "body\nred; green\n\"one, two\"\n", &with_header(HeaderMode::Yes)), expected);
    assert_eq!(read_csv(&model, "red; green\n\"one, two\"\n", &with_header(HeaderMode::No)), expected);
    assert_error(read_default(&model, "body\nred\n"), "--header");
    assert_error(read_csv(&model, "id;body\n1;red\n", &with_header(HeaderMode::Yes)), "--separator");
}

#[test]
fn quotes_follow_pandas_but_never_merge_rows() {
    let model = build_identity(&[("text", Str, 1)]);
    let content = "id,text\n1,5\" disk\n2,\"a \"\"b\"\"\"\n3,\"two\nlines\"\n4,\"good\" movie\n5, \"x\"\n";
    assert_eq!(
        read_default(&model, content),
        Ok(vec![build_texts(1, &["5\" disk", "a \"b\"", "two\nlines", "good movie", " \"x\""])])
    );
    assert_error(
        read_default(&model, "id,text\n1,\"good\n2,bad\n3,\"fine\"\n"),
        "line 2: a quote is opened and not closed before the next one, in line 4",
    );
}

#[test]
fn total_row_is_ambiguous() {
    let model = build_identity(&[("age", F32, 1)]);
    let content = "id,age\nTotal,1\nb,2\nTotal,3\n";
    let read = |total_row| read_csv(&model, content, &ReadOptions { total_row, ..ReadOptions::default() });
    assert_error(read(None), "line 4 is the last and starts with 'Total'");
    assert_eq!(read(Some(KeepOrSkip::Skip)), Ok(vec![build_matrix(1, &[1f32, 2.0])]));
    assert_eq!(read(Some(KeepOrSkip::Keep)), Ok(vec![build_matrix(1, &[1f32, 2.0, 3.0])]));
}

#[test]
fn encoding_comes_from_byte_order_mark_or_option() {
    let model = build_identity(&[("text", Str, 1)]);
    let expected = Ok(vec![build_texts(1, &["café"])]);
    let units = || "\u{feff}text\ncafé\n".encode_utf16();
    assert_eq!(read_default(&model, Vec::from_iter(units().flat_map(u16::to_le_bytes))), expected);
    assert_eq!(read_default(&model, Vec::from_iter(units().flat_map(u16::to_be_bytes))), expected);
    let read = |name: &str| {
        read_csv(&model, b"text\ncaf\xe9\n", &ReadOptions { encoding: Some(name.into()), ..ReadOptions::default() })
    };
    assert_eq!(read("latin-1"), expected);
    assert_error(read("utf-8"), "line 2 is not UTF-8 text: name the encoding");
    assert_error(read("klingon"), "not a known encoding");
}

#[test]
fn many_chunks_keep_rows_and_line_numbers() {
    const ROW_COUNT: usize = 25_000;
    let model = build_identity(&[("id", I64, 1), ("note", Str, 1)]);
    let long = "x".repeat(100);
    let quoted = format!("\"{long}\r\n1,\"\"a\"");
    for (line_end, note, lines_per_row) in
        [("\n", &long, 1), ("\r\n", &long, 1), ("\r", &long, 1), ("\r\n", &quoted, 2)]
    {
        let rows: String = (0..ROW_COUNT).map(|row| format!("{row},{note}{line_end}")).collect();
        let content = format!("id,note{line_end}{rows}");
        let values = read_default(&model, &content).unwrap();
        assert_eq!(values[0], build_matrix(1, &Vec::from_iter(0..ROW_COUNT as i64)));
        let notes = values[1].tensor().unwrap().values::<Text>().unwrap();
        assert!(notes.iter().all(|note| note == &notes[0] && note.starts_with(&long)));
        let line = 2 + ROW_COUNT * lines_per_row;
        assert_error(read_default(&model, format!("{content}x,y")), &format!("line {line}, column 'id'"));
        let gap = format!(",{line_end}").repeat(600_000);
        assert_error(read_default(&model, format!("{content}{gap}1,y")), &format!("line {line} has only empty fields"));
    }
    let numbers = "1.200;2;3\n".repeat(150_000);
    assert_error(read_default(&build_numeric(3), format!("{numbers}1,5;2;3\n")), "the decimal mark is ambiguous");
    assert_error(read_default(&build_numeric(3), &numbers), "line 1: '1.200' may have");
    assert!(read_default(&build_numeric(3), format!("{numbers}1.5;2;3\n")).is_ok());
}

#[test]
fn random_fields_round_trip_across_chunks() {
    const ALPHABET: [&str; 10] = ["a", "é", " ", ",", "\"", "\"\"", "\n", "\r\n", ";", "0123456789abcdefghij"];
    let model = build_identity(&[("left", Str, 1), ("right", Str, 1)]);
    let mut random = fastrand::Rng::with_seed(1);
    let mut content = String::from("left,right\n");
    let mut columns = [Vec::new(), Vec::new()];
    while content.len() < 3 << 20 {
        for (column, terminator) in columns.iter_mut().zip([",", random.choice(["\n", "\r\n", "\r"]).unwrap()]) {
            let field: String = (0..random.usize(1..12)).map(|_| random.choice(ALPHABET).unwrap()).collect();
            let needs_quotes = field.starts_with('"') || field.contains([',', '\n']) || field.trim().is_empty();
            content += &if needs_quotes { format!("\"{}\"", field.replace('"', "\"\"")) } else { field.clone() };
            content += terminator;
            column.push(Text::from(field));
        }
    }
    let actual = read_default(&model, &content).unwrap();
    assert!(actual == columns.map(|column| build_matrix(1, &column)));
}
