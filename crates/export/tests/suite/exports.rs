//! Which part of a pipeline is exported, and under what names.

use std::collections::BTreeMap;

use serde_json::json;
use veronnx_export::ErrorKind::{Invalid, Unsupported};
use veronnx_export::predictors::{Forest, Node, Tree};
use veronnx_export::transforms::{Concatenate, Select};
use veronnx_export::{Boundary, BoundaryColumn, Categories, Pipeline, Precision, Result, Scope, onnx, pfa};

use crate::support::{
    Patch, assert_error, build_branching_pipeline, build_f64_column, build_single_step, build_table, divide_by,
    sample_table,
};

fn list_names(columns: &[BoundaryColumn]) -> Vec<&str> {
    columns.iter().map(|column| column.name.as_str()).collect()
}

/// Returns the boundary of the ONNX export, and asserts that the model and the PFA export agree with it.
fn get_boundary(pipeline: &Pipeline, scope: &Scope) -> Result<Boundary> {
    let onnx::Export { model, boundary } = pipeline.to_onnx(scope, &onnx::Options::default())?;
    let signature = model.signature()?;
    let pfa_boundary = pipeline.to_pfa(scope, &pfa::Options::default())?.boundary;
    for (columns, declared, pfa_columns) in [
        (&boundary.inputs, signature.inputs, pfa_boundary.inputs),
        (&boundary.outputs, signature.outputs, pfa_boundary.outputs),
    ] {
        assert_eq!(list_names(columns), Vec::from_iter(declared.iter().map(|column| &column.name)));
        assert!(columns.iter().map(|column| &column.field).eq(pfa_columns.iter().map(|column| &column.field)));
    }
    assert!(boundary.stops.iter().map(|stop| &stop.step).eq(pfa_boundary.stops.iter().map(|stop| &stop.step)));
    Ok(boundary)
}

#[test]
fn unsupported_step_is_named_in_error() {
    let pipeline = build_branching_pipeline();
    let scope = Scope::default();
    let cause = "step 'patch' (test.patch): the transform cannot be exported to";
    assert_error(pipeline.to_onnx(&scope, &onnx::Options::default()), Unsupported, &format!("{cause} ONNX"));
    assert_error(pipeline.to_pfa(&scope, &pfa::Options::default()), Unsupported, &format!("{cause} PFA"));
    let support: Vec<_> =
        pipeline.steps().iter().map(|step| [step.check_onnx(18).is_ok(), step.check_pfa().is_ok()]).collect();
    assert_eq!(support, [[true; 2], [true; 2], [false; 2], [true; 2], [true; 2]]);
}

#[test]
fn walk_back_stops_at_unsupported_step_and_follows_other_branches() {
    let pipeline = build_branching_pipeline();
    let Boundary { inputs, outputs, stops } = get_boundary(&pipeline, &Scope::default().walk_back()).unwrap();
    assert_eq!((list_names(&inputs), list_names(&outputs)), (vec!["b", "patched"], vec!["both"]));
    assert_eq!(Vec::from_iter(stops.iter().map(|stop| (&*stop.step, stop.cause.kind()))), [("patch", Unsupported)]);
    let expected =
        build_table([("b", build_f64_column(1, &[4.0, 8.0])), ("patched", build_f64_column(1, &[1.0, 6.0]))]);
    assert_eq!(pipeline.evaluate(&sample_table(), &inputs), Ok(expected));
}

#[test]
fn walk_back_distinguishes_column_shadowed_by_skipped_step() {
    let mut pipeline =
        build_single_step(divide_by(2.0), &build_table([("a", build_f64_column(1, &[]))]), &["half"]).unwrap();
    pipeline.push("patch", Patch(vec![6.0]), &["a"], &["a"]).unwrap();
    assert_error(
        get_boundary(&pipeline, &Scope::default().outputs(&["a"]).walk_back()),
        Unsupported,
        "no step is left to export: step 'patch'",
    );

    pipeline.push("join", Concatenate, &["half", "a"], &["both"]).unwrap();
    let inputs = get_boundary(&pipeline, &Scope::default().inputs(&["a"]).walk_back()).unwrap().inputs;
    let expected =
        build_table([("a", build_f64_column(1, &[2.0, f64::NAN])), ("a_in", build_f64_column(1, &[2.0, 6.0]))]);
    assert_eq!(pipeline.evaluate(&sample_table(), &inputs), Ok(expected));
}

#[test]
fn scope_inputs_and_outputs_are_explicit_or_inferred() {
    let default_scope = Scope::default;
    for (scope, inputs, outputs) in [
        (default_scope().outputs(&["quarter", "half"]), &["a", "b"][..], &["quarter", "half"][..]),
        (default_scope().outputs(&["id", "quarter"]), &["b", "id"], &["id", "quarter"]),
        (default_scope().outputs(&["half"]).inputs(&["id", "a"]), &["id", "a"], &["half"]),
        (default_scope().start_after(&["patch"]), &["b", "patched"], &["both"]),
        (default_scope().start_after(&["second", "other"]), &["quarter", "small"], &["both"]),
        (default_scope().start_after(&["second"]).inputs(&["small", "b"]), &["small", "b"], &["both"]),
    ] {
        let actual = get_boundary(&build_branching_pipeline(), &scope).unwrap();
        assert_eq!(
            (&list_names(&actual.inputs)[..], &list_names(&actual.outputs)[..], actual.stops.len()),
            (inputs, outputs, 0)
        );
    }
}

#[test]
fn invalid_scope_is_rejected_with_cause() {
    let half = || Scope::default().outputs(&["half"]);
    for (scope, cause) in [
        (half().outputs(&["ghost"]), "there is no column 'ghost'; there are 'a', 'b', 'id', 'half',"),
        (half().outputs(&[]), "at least one output"),
        (half().outputs(&["half", "half"]), "output 'half' is duplicated"),
        (half().outputs(&["a"]), "no step is left to export"),
        (half().inputs(&["a", "quarter"]), "there is no input 'quarter'; there are 'a', 'b', 'id'"),
        (half().inputs(&[]), "at least one input"),
        (half().inputs(&["a", "a"]), "input 'a' is duplicated"),
        (half().inputs(&["b"]), "the outputs need 'a'"),
        (half().start_after(&["ghost"]), "there is no step 'ghost'; there are 'first',"),
        (half().start_after(&["first"]), "no step is left to export"),
        (half().start_after(&["other"]), "step 'other' (scale): the outputs do not depend on this step"),
    ] {
        assert_error(get_boundary(&build_branching_pipeline(), &scope), Invalid, cause);
    }
}

#[test]
fn name_collision_renames_inputs_and_not_outputs() {
    let table = build_table([
        ("a b", build_f64_column(1, &[])),
        ("a_b", build_f64_column(1, &[])),
        ("a b_in", build_f64_column(1, &[])),
    ]);
    let mut pipeline = build_single_step(Concatenate, &table, &["a b"]).unwrap();
    pipeline.push("keep", Select, &["a b", "a_b"], &["a b", "a_b"]).unwrap();
    let Boundary { inputs, outputs, .. } = get_boundary(&pipeline, &Scope::default()).unwrap();
    assert_eq!((list_names(&inputs), list_names(&outputs)), (vec!["a b_in_2", "a_b", "a b_in"], vec!["a b", "a_b"]));

    let document = pipeline.to_pfa(&Scope::default(), &pfa::Options::default()).unwrap().document;
    let fields = json!([
        {"name": "a_b_2", "type": {"type": "array", "items": "double"}, "doc": "a b"},
        {"name": "a_b", "type": "double", "doc": "a_b"},
    ]);
    assert_eq!(document["output"]["fields"], fields);
}

#[test]
fn export_contains_metadata() {
    let pipeline = build_branching_pipeline();
    let scope = Scope::default().walk_back();
    let default_model = pipeline.to_onnx(&scope, &onnx::Options::default()).unwrap().model;
    assert_eq!((default_model.graph().name(), default_model.proto().producer_name()), ("join", "veronnx"));

    let metadata = BTreeMap::from([("trained by".to_owned(), "Zoë".to_owned())]);
    let [name, doc, domain, producer, producer_version] =
        ["my model", "Why.", "org.example", "me", "2"].map(String::from);
    let options = pfa::Options { name: name.clone(), doc: doc.clone(), version: 7, metadata: metadata.clone() };
    let document = pipeline.to_pfa(&scope, &options).unwrap().document;
    let actual = json!(["name", "doc", "version", "metadata"].map(|key| &document[key]));
    assert_eq!(actual, json!(["my_model", "Why.", 7, {"trained by": "Zoë"}]));

    let options = onnx::Options { opset: 14, name, doc, domain, version: 7, producer, producer_version, metadata };
    let model = pipeline.to_onnx(&scope, &options).unwrap().model;
    let proto = model.proto();
    let entry = &model.proto().metadata_props[0];
    let texts =
        [model.graph().name(), proto.doc_string(), proto.domain(), proto.producer_name(), proto.producer_version()];
    assert_eq!(
        (texts, entry.key(), entry.value()),
        (["my model", "Why.", "org.example", "me", "2"], "trained by", "Zoë")
    );
    assert_eq!((proto.model_version(), proto.opset_import[0].version(), proto.ir_version()), (7, 14, 7));
}

#[test]
fn float64_forest_requires_opset_16() {
    let trees = vec![Tree { nodes: vec![Node::Leaf(0)], weight: 1.0 }];
    let forest =
        Forest { precision: Precision::Double, feature_count: None, trees, classes: Categories::Integers(vec![1]) };
    let pipeline = build_single_step(forest, &build_table([("x", build_f64_column(1, &[]))]), &["y"]).unwrap();
    let export_at_opset =
        |opset| pipeline.to_onnx(&Scope::default(), &onnx::Options { opset, ..onnx::Options::default() });
    assert!(export_at_opset(16).is_ok());
    assert_error(
        export_at_opset(15),
        Unsupported,
        "step 'step' (forest): float64 trees require ONNX opset 16 or later",
    );
    assert_error(export_at_opset(12), Invalid, "opset: expected 13 to 26, found 12");
}
