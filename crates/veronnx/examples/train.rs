//! From a CSV file to a validated model: `cargo run --example train -- DIRECTORY`. The data is synthetic.

use std::error::Error;
use std::path::Path;

use linfa::prelude::{Dataset, Fit};
use linfa_logistic::MultiLogisticRegression;
use veronnx::export::DataType::{F32, Text};
use veronnx::export::transforms::{Concatenate, Impute, OneHot, Scale};
use veronnx::export::{PipelineScenario, Registry, Scope, ToTransform, Training, onnx, pfa, read_table};
use veronnx::validate::{Settings, Validator};
use veronnx::{BackendKind, LoadOptions};

fn main() -> Result<(), Box<dyn Error>> {
    train(std::env::args_os().nth(1).ok_or("missing argument: the output directory")?.as_ref())
}

/// Trains a classifier, writes it to `directory` in each format, and validates the ONNX model.
pub fn train(directory: &Path) -> Result<(), Box<dyn Error>> {
    let columns = [("width", F32), ("height", F32), ("weight", F32), ("skin", Text), ("fruit", Text)];
    let csv = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/fruit.csv");
    let rows = read_table(csv, &columns.map(|(name, data_type)| (name, data_type.into())))?;

    let mut training = Training::on(&rows)?;
    training.push("measure", Concatenate, &["width", "height", "weight"], &["sizes"])?;
    training.push("fill", Impute::median(training.column("sizes")?)?, &["sizes"], &["sizes"])?;
    training.push("scale", Scale::standard(training.column("sizes")?)?, &["sizes"], &["sizes"])?;
    training.push("encode", OneHot::fit(training.column("skin")?)?, &["skin"], &["skins"])?;
    training.push("join", Concatenate, &["sizes", "skins"], &["features"])?;
    let examples = Dataset::new(training.column("features")?.records::<f32>()?, rows.column("fruit")?.text_labels()?);
    let model = MultiLogisticRegression::new().fit(&examples)?;
    training.push("classify", model.to_transform()?, &["features"], &["label", "probabilities"])?;
    let pipeline = training.finish();

    let export = pipeline.to_onnx(&Scope::default(), &onnx::Options::default())?;
    let scenario = PipelineScenario::new(&pipeline, &export, &rows)?;
    scenario.save(directory)?;
    pipeline.to_pfa(&Scope::default(), &pfa::Options::default())?.save(directory.join("model.pfa"))?;
    pipeline.check_round_trip(directory.join("fruit.pipeline"), &Registry::default(), &rows)?;

    let mut validator = Validator::new(BackendKind::CpuPlain.open(None)?, Settings::default());
    for backend in BackendKind::open_all(&[], |kind| kind.open(None), |reason| eprintln!("no GPU: {reason}"))? {
        let result =
            validator.validate(&scenario, &*backend, LoadOptions::default(), &mut |_| {}).ok_or("no result")?;
        println!("{}: {}", result.backend.name, result.status);
        result.cause.map_or(Ok(()), Err)?;
    }
    Ok(())
}
