//! `veronnx run` on each kind of file.

use veronnx::ir::builder::{GraphBuilder, make_node, make_tensor_type};
use veronnx::ir::{Fact, files};
use veronnx::{Model, Tensor, Value};

use crate::support::{OPSETS, Shell, build_string_tensor, build_tensor, get_built_in_path};

fn write_identity_model(shell: &Shell, value: &Value) {
    let input = value.tensor().unwrap();
    let sizes: Vec<_> = [None].into_iter().chain(input.shape()[1..].iter().copied().map(Some)).collect();
    let declared = make_tensor_type(input.element_type(), &sizes);
    let graph = GraphBuilder::new("identity").input("x", declared.clone()).output("y", declared);
    let model = graph.node(make_node("Identity", &["x"], &["y"])).build_model(&OPSETS);
    shell.write("identity.onnx", model.to_bytes()).write("in.pb", value.encode("x").unwrap());
}

#[test]
fn values_round_trip_through_all_formats() {
    let shell = Shell::new();
    for value in [
        build_tensor(&[2, 2], &[0.1f32, f32::NAN, f32::NEG_INFINITY, 1e-40]),
        build_tensor(&[2, 1, 2], &[0.1f64, 1e300, -0.0, 3.0]),
        build_tensor(&[2], &[i64::MAX, -1]),
        build_tensor(&[1, 2], &[true, false]),
        build_tensor::<f32>(&[0, 2], &[]),
        build_string_tensor(&[3, 1], &["café, \"au lait\"", "", "two\nlines"]),
    ] {
        write_identity_model(&shell, &value);
        for format in ["csv", "tsv", "parquet", "npy", "pb"] {
            shell.run(&format!("run identity.onnx -i in.pb -o middle.{format}")).expect(0, &[]);
            shell.run(&format!("run identity.onnx -i middle.{format} -o out.pb --header yes")).expect(0, &[]);
            let actual = Value::decode(files::read(&shell.path("out.pb")).unwrap(), &Fact::Unknown).unwrap();
            assert_eq!(actual, value, "through {format}");
        }
    }
}

#[test]
fn npy_in_fortran_order_keeps_rows() {
    let shell = Shell::new();
    write_identity_model(&shell, &build_tensor(&[1, 3], &[0u8; 3]));
    let header = "{'descr': '|u1', 'fortran_order': True, 'shape': (2, 3), }\n";
    let array = [b"\x93NUMPY\x01\x00", &[header.len() as u8, 0][..], header.as_bytes(), &[1, 4, 2, 5, 3, 6]].concat();
    shell.write("in.npy", &array).write("cut.npy", &array[..array.len() - 1]);
    assert_eq!(shell.run("run identity.onnx -i in.npy").stdout, "y[0],y[1],y[2]\n1,2,3\n4,5,6\n");
    shell.run("run identity.onnx -i cut.npy").expect(2, &["cut.npy", "truncated"]);
}

#[test]
fn csv_output_escapes_formulas() {
    let shell = Shell::new();
    write_identity_model(&shell, &build_string_tensor(&[2], &["=1+1", "-1"]));
    assert_eq!(shell.run("run identity.onnx -i in.pb -o out.csv").exit_status, 0);
    assert_eq!(shell.read("out.csv"), "y\n'=1+1\n-1\n");
    assert_eq!(shell.run("run identity.onnx -i in.pb --json").json()["y"][0], "=1+1");
    shell.run("validate identity.onnx -i in.pb -e out.csv -b cpu").expect(0, &["2 pass"]);
}

#[test]
fn table_binds_several_inputs_by_name_and_outputs_validate() {
    let shell = Shell::new();
    shell.copy(&get_built_in_path("sklearn_mixed_columns/model.onnx"), "model.onnx");
    shell.write("clean.csv", "age,income,region\n0.5,,north\n-1,2.25,west\n");
    shell.write(
        "saved.csv",
        "\u{feff}Customers;;;\r\n\r\nid;Region;INCOME; Age \r\n1;north;NA;0,5\r\n2;west;2,25;-1\r\n;;;\r\n",
    );
    let clean = shell
        .run("run model.onnx -i clean.csv")
        .expect(0, &["output_label,output_probability[0],output_probability[1]"]);
    assert_eq!(shell.run("run model.onnx -i saved.csv").expect(0, &["not used: column 'id'"]).stdout, clean.stdout);

    shell.write("typed.csv", "age,income,region\n0.5,1,North \n");
    shell
        .run("run model.onnx -i typed.csv")
        .expect(0, &["1 unknown category in 1 row: 'North ' (the model knows 'north')"]);

    shell.write("expected.csv", &clean.stdout);
    shell.run("validate model.onnx -i clean.csv -e expected.csv -b cpu").expect(0, &["2 pass"]);
    shell.write("labels.csv", "7\n7\n");
    shell
        .run("validate model.onnx -i clean.csv -e labels.csv -b cpu")
        .expect(1, &["'output_label': 2 of 2 values differ"]);
}

#[test]
fn run_keeps_inputs_and_old_outputs_on_failure() {
    let shell = Shell::new();
    shell.copy(&get_built_in_path("xgboost_multiclass/model.onnx"), "model.onnx");
    shell.write("rows.csv", "1,2,3,4,5,6\n").write("bad.csv", "1,2,3,4,5,6\n1,2,x,4,5,6\n").write("out.csv", "old");
    shell.run("run model.onnx -i rows.csv -o ./rows.csv").expect(2, &["uses this file already"]);
    shell.run("run model.onnx -i bad.csv -o out.csv").expect(2, &["line 2, column 3: 'x' is not a number"]);
    shell.run("run model.onnx -i rows.csv -o out.npy").expect(2, &["choose among 'label', 'probabilities'"]);
    assert_eq!([shell.read("rows.csv"), shell.read("out.csv")], ["1,2,3,4,5,6\n", "old"]);
    shell.run("run model.onnx -i rows.csv -o probabilities=out.npy -o label=out.csv").expect(0, &[]);
    assert!(shell.read("out.csv").starts_with("label\n") && shell.path("out.npy").exists());
}

#[test]
fn commands_do_not_overwrite_model_or_scenario_files() {
    let shell = Shell::new();
    shell.copy(&get_built_in_path("sklearn_mlp_regressor"), "case").write("rows.csv", "1,2,3,4,5,6\n");
    let model = Model::open(shell.path("case/model.onnx")).unwrap();
    let weights = Tensor::vector(vec![1f32; 6]).to_proto("w");
    let mut proto = model.into_proto();
    proto.graph.as_mut().unwrap().initializer.push(weights);
    Model::from_proto(proto).unwrap().save_with_external_data(shell.path("split.onnx"), "weights.pb", 1).unwrap();
    shell.run("validate case -b cpu --dump dumps --dump-all").expect(0, &[]);
    for command in [
        "run split.onnx -i rows.csv -o weights.pb",
        "optimize split.onnx -o weights.pb",
        "stats split.onnx -o weights.pb",
        "stats case -o case/scenario.json",
        "profile case --trace case/model.onnx",
        "optimize case -o case/test_data_set_0/input_0.pb",
        "validate dumps -b cpu --dump dumps --dump-all",
    ] {
        shell.run(command).expect(2, &["uses this file already"]);
    }
    for _ in 0..2 {
        shell.run("stats case -o case/stats.json").expect(0, &[]);
    }
}

#[test]
fn commands_find_only_model_in_directory() {
    let shell = Shell::new();
    shell.copy(&get_built_in_path("sklearn_ridge"), "zoo");
    std::fs::rename(shell.path("zoo/model.onnx"), shell.path("zoo/ridge.onnx")).unwrap();
    for command in
        ["run zoo -i zoo/test_data_set_0/input_0.pb", "check zoo", "stats zoo", "diff zoo zoo", "validate zoo -b cpu"]
    {
        shell.run(command).expect(0, &[]);
    }
}

#[test]
fn onnxruntime_maps_are_written_as_table() {
    let shell = Shell::new();
    shell.copy(&get_built_in_path("sklearn_mixed_columns/model.onnx"), "model.onnx");
    shell.write("rows.csv", "age,income,region\n0.5,,north\n-1,2.25,west\n");
    for file in ["scores.npy", "scores.csv", "scores.parquet"] {
        shell.run(&format!("run model.onnx -i rows.csv -b onnxruntime -o output_probability={file}")).expect(0, &[]);
        shell
            .run(&format!("validate model.onnx -i rows.csv -b cpu -e output_probability={file}"))
            .expect(0, &["2 pass"]);
    }
}
