//! The file format of pipelines, and the round-trip check.

use serde::{Deserialize, Serialize};
use tempfile::TempDir;
use veronnx_export::ErrorKind::{Invalid, Io, Unsupported};
use veronnx_export::predictors::{
    Affine, Component, Decision, Forest, GaussianMixture, KMeans, Linear, Link, Logistic, Node, Tree,
};
use veronnx_export::transforms::{Cast, Concatenate, Impute, LabelEncode, Normalize, OneHot, Scale, Select};
use veronnx_export::{
    Categories, Column, ColumnType, Norm, Pipeline, Precision, Registry, Result, Scope, Table, Training, Transform,
    onnx, pfa,
};
use veronnx_onnx_ir::Cause;

use crate::support::{
    Patch, assert_error, build_branching_pipeline, build_f64_column, build_single_step, build_table, sample_table,
};

/// The pipeline of [`build_all_kinds`] as the first release of format 1 saved it. It must never be regenerated.
const FORMAT_1: &[u8] = include_bytes!("../format-1.pipeline");

fn mixed_table() -> Table {
    build_table([("x", build_f64_column(2, &[1.0, f64::NAN, -3.0, 2.0])), ("colour", vec!["red", "blue"].into())])
}

fn build_all_kinds() -> Result<Pipeline> {
    let precision = Precision::Single;
    let classes = || Categories::Texts(vec!["no".into(), "yes".into()]);
    let scores = |center: f64| Affine {
        center: Some(vec![center; 4]),
        weights: vec![vec![0.1, -0.2, 0.3, 0.4]],
        intercepts: Some(vec![0.5]),
    };
    let components = [0.0, 1.0].map(|center| Component { whitening: scores(center), log_peak: -1.0 }).into();
    let nodes = vec![Node::Branch { feature: 0, threshold: 0.0, left: 1, right: 2 }, Node::Leaf(0), Node::Leaf(1)];
    let forest =
        Forest { precision, feature_count: Some(4), trees: vec![Tree { nodes, weight: 1.0 }], classes: classes() };
    let logistic = Logistic { precision, scores: scores(0.0), decision: Decision::Threshold(0.7), classes: classes() };
    let k_means = KMeans { precision, centroids: vec![vec![0.0; 4], vec![0.5; 4]], norm: Norm::L1 };

    let mut training = Training::on(&mixed_table())?;
    training.push("impute", Impute::mean(training.column("x")?)?, &["x"], &["x"])?;
    training.push("scale", Scale::standard(training.column("x")?)?, &["x"], &["x"])?;
    training.push("normalize", Normalize(Norm::L2), &["x"], &["x"])?;
    training.push("cast", Cast(precision), &["x"], &["x"])?;
    training.push("one_hot", OneHot::fit(training.column("colour")?)?, &["colour"], &["flags"])?;
    training.push("join", Concatenate, &["x", "flags"], &["x"])?;
    training.push("select", Select, &["x"], &["x"])?;
    training.push("linear", Linear { precision, scores: scores(0.5), link: Link::Exp }, &["x"], &["value"])?;
    training.push("logistic", logistic, &["x"], &["class", "probability"])?;
    training.push("k_means", k_means, &["x"], &["cluster", "distance"])?;
    training.push("mixture", GaussianMixture { precision, components }, &["x"], &["component", "shares"])?;
    training.push("forest", forest, &["x"], &["vote"])?;
    training.push("encode", LabelEncode(Categories::Integers(vec![1, 0])), &["cluster"], &["code"])?;
    Ok(training.finish())
}

#[test]
fn format_1_file_opens() {
    let opened = Pipeline::from_bytes(FORMAT_1, &Registry::default()).unwrap();
    let built = build_all_kinds().unwrap();
    assert_eq!(format!("{opened:?}"), format!("{built:?}"));
    assert_eq!(opened.apply(&mixed_table()).unwrap(), built.apply(&mixed_table()).unwrap());
}

#[test]
fn custom_transform_round_trips_bitwise() {
    let patches = [f64::from_bits(0xfff0_0000_dead_beef), f64::INFINITY, f64::NEG_INFINITY, -0.0, 5e-324, 0.1 + 0.2];
    let directory = TempDir::new().unwrap();
    let missing_values = build_table([("x", build_f64_column(6, &[f64::NAN; 6]))]);
    let file = directory.path().join("saved");
    let registry = Registry::default().with::<Patch>();
    build_single_step(Patch(patches.into()), &missing_values, &["y"])
        .unwrap()
        .check_round_trip(&file, &registry, &missing_values)
        .unwrap();
    let results = Pipeline::open(&file, &registry).unwrap().apply(&missing_values).unwrap();
    assert_eq!(*results.column("y").unwrap(), build_f64_column(6, &patches));
    assert_error(
        Pipeline::open(&file, &Registry::default()),
        Unsupported,
        "saved: step 'step' (test.patch): this kind",
    );
}

/// Serialization omits the parameter.
#[derive(Debug, Serialize, Deserialize)]
struct LossySerialization(#[serde(skip)] f64, ());

impl Transform for LossySerialization {
    const KIND: &str = "test.forgetful";

    fn output_types(&self, inputs: &[ColumnType]) -> Result<Vec<ColumnType>> {
        Ok(inputs.to_vec())
    }

    fn apply(&self, inputs: &[Column]) -> Result<Vec<Column>> {
        Patch(vec![self.0]).apply(inputs)
    }
}

#[test]
fn round_trip_reports_first_difference_in_dropped_column() {
    let directory = TempDir::new().unwrap();
    let input = build_table([("x", build_f64_column(2, &[1.0, 2.0, 3.0, 4.0, 5.0, f64::NAN, f64::NAN, 6.0]))]);
    for (patch, expected_text) in [(-0.0, "-0.0"), (f64::from_bits(0x7ff8_0000_0000_0001), "NaN (0x7ff8000000000001)")]
    {
        let mut pipeline = build_single_step(LossySerialization(patch, ()), &input, &["y"]).unwrap();
        pipeline.push("drop", Select, &["x"], &["x"]).unwrap();
        let registry = Registry::default().with::<LossySerialization>();
        let error = pipeline.check_round_trip(directory.path().join("saved"), &registry, &input).unwrap_err();
        let location = "step 'step' (test.forgetful): reloaded column 'y': row 2, element 1";
        assert_eq!(error.to_string(), format!("{location}: expected {expected_text}, found 0.0"));
        assert!(matches!(error.cause(), Cause::Mismatch { .. }));
    }
}

/// A recursive type, such as a tree that owns its children.
#[derive(Debug, Serialize, Deserialize)]
struct Nested(Vec<Nested>);

impl Transform for Nested {
    const KIND: &str = "test.nested";

    fn output_types(&self, inputs: &[ColumnType]) -> Result<Vec<ColumnType>> {
        Ok(inputs.to_vec())
    }

    fn apply(&self, inputs: &[Column]) -> Result<Vec<Column>> {
        Ok(inputs.to_vec())
    }
}

#[test]
fn save_rejects_transform_that_cannot_be_reloaded() {
    let directory = TempDir::new().unwrap();
    let input = build_table([("x", build_f64_column(1, &[]))]);
    let file = directory.path().join("saved");
    let registry = Registry::default().with::<Nested>();
    let nested = |depth| (0..depth).fold(Nested(Vec::new()), |inner, _| Nested(vec![inner]));
    let [shallow, deep] = [100, 200].map(|depth| build_single_step(nested(depth), &input, &["y"]).unwrap());
    shallow.save(&file).unwrap();
    assert_error(
        deep.save(&file),
        Invalid,
        "step 'step' (test.nested): the saved transform cannot be deserialized (depth limit",
    );
    assert_eq!(Pipeline::open(&file, &registry).unwrap().to_bytes(), shallow.to_bytes());
}

#[test]
fn open_rejects_other_files() {
    let open = |bytes: &[u8]| Pipeline::from_bytes(bytes, &Registry::default());
    assert_error(
        open(b"\x81\xb7veronnx_pipeline_format\x02"),
        Unsupported,
        "the pipeline format is 2, but this version of veronnx reads 1",
    );
    let deep = [&b"\x81\xa1x"[..], &[0x91; 100_000]].concat();
    for bytes in [&b""[..], b"{}", b"a,b\n1,2\n", &deep, &FORMAT_1[..FORMAT_1.len() - 1]] {
        assert_error(open(bytes), Invalid, "not a saved pipeline");
    }
    let directory = TempDir::new().unwrap();
    assert_error(Pipeline::open(directory.path().join("absent"), &Registry::default()), Io, "absent");
    assert_error(
        build_branching_pipeline().check_round_trip(
            directory.path().join("no/such"),
            &Registry::default(),
            &sample_table(),
        ),
        Io,
        "cannot write",
    );
}

#[test]
fn corrupt_file_is_rejected_or_valid() {
    let registry = Registry::default();
    let mut opened = 0;
    for (offset, bit_mask) in (0..FORMAT_1.len()).flat_map(|offset| [(offset, 0x01), (offset, 0x40)]) {
        let mut bytes = FORMAT_1.to_vec();
        bytes[offset] ^= bit_mask;
        let Ok(pipeline) = Pipeline::from_bytes(&bytes, &registry) else { continue };
        pipeline.apply(&mixed_table()).unwrap();
        pipeline.to_onnx(&Scope::default(), &onnx::Options::default()).unwrap();
        pipeline.to_pfa(&Scope::default(), &pfa::Options::default()).unwrap();
        opened += 1;
    }
    assert!((1..FORMAT_1.len()).contains(&opened), "{opened}");
}
