//! Export to ONNX. A column becomes a matrix of shape `[rows, width]`.

mod graph;
mod model;

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

pub use graph::{Graph, Variable};
use veronnx_onnx_ir::proto::{ModelProto, StringStringEntryProto};
use veronnx_onnx_ir::{Model, check};

use crate::plan::Plan;
use crate::{Boundary, Error, Pipeline, Result, Scope, Step};

/// The supported opsets of the standard domain.
pub const OPSETS: RangeInclusive<i64> = 13..=26;

/// The target opset and the metadata of an ONNX export.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Options {
    /// The opset of the standard domain, within [`OPSETS`]. The default is 18.
    pub opset: i64,
    /// The graph's name. If empty, the name of the last step is used.
    pub name: String,
    /// The model's documentation string.
    pub doc: String,
    /// The model's namespace, as a reversed domain name.
    pub domain: String,
    /// The version of the model.
    pub version: i64,
    /// The producer name. The default is `veronnx`.
    pub producer: String,
    /// The producer version.
    pub producer_version: String,
    /// The entries of `metadata_props`.
    pub metadata: BTreeMap<String, String>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            opset: 18,
            name: String::new(),
            doc: String::new(),
            domain: String::new(),
            version: 0,
            producer: "veronnx".to_owned(),
            producer_version: env!("CARGO_PKG_VERSION").to_owned(),
            metadata: BTreeMap::new(),
        }
    }
}

/// An ONNX export of part of a pipeline.
#[derive(Clone, Debug)]
pub struct Export {
    /// The model, which has passed the checker.
    pub model: Model,
    /// The inputs and outputs of the export.
    pub boundary: Boundary,
}

impl Pipeline {
    /// Exports the steps that `scope` selects.
    ///
    /// Outputs have their columns' names. ONNX names are unique, so an input whose name is in use gets the suffix
    /// `_in`.
    pub fn to_onnx(&self, scope: &Scope, options: &Options) -> Result<Export> {
        let mut graph = Graph::new(options.opset)?;
        let plan = Plan::new(self, scope, |step| step.check_onnx(options.opset))?;
        let inputs = graph.add_inputs(plan.boundary.inputs.len());
        let outputs = plan.write(&inputs, |step, inputs| step.write_onnx(&mut graph, inputs))?;
        let name = if options.name.is_empty() { plan.name() } else { &options.name };
        let mut boundary = plan.boundary;
        let model = add_metadata(graph.finish(name, &mut boundary, &inputs, &outputs), options)?;
        match check::check_model(&model).problems.iter().find(|problem| problem.severity == check::Severity::Error) {
            Some(problem) => Err(Error::invalid(format_args!("a step produced invalid ONNX: {problem}"))),
            None => Ok(Export { model, boundary }),
        }
    }
}

impl Step {
    /// Fails with the reason if this step cannot be exported to ONNX at `opset`.
    pub fn check_onnx(&self, opset: i64) -> Result<()> {
        let mut graph = Graph::new(opset)?;
        let inputs = graph.add_inputs(self.inputs().len());
        self.write_onnx(&mut graph, &inputs).map(drop)
    }

    /// Adds the step's nodes to `graph`, and returns its outputs.
    fn write_onnx(&self, graph: &mut Graph, inputs: &[Variable]) -> Result<Vec<Variable>> {
        graph.begin_step(self.name());
        self.collect_outputs(|transform, types| transform.to_onnx(graph, inputs, types))
    }
}

fn add_metadata(model: Model, options: &Options) -> Result<Model> {
    let Options { opset, doc, domain, version, producer, producer_version, metadata, .. } = options.clone();
    let entry = |(key, value): (String, String)| StringStringEntryProto::new(&key, value);
    Model::from_proto(ModelProto {
        ir_version: Some(get_ir_version(opset)),
        producer_name: Some(producer),
        producer_version: Some(producer_version),
        domain: Some(domain),
        model_version: Some(version),
        doc_string: Some(doc),
        metadata_props: metadata.into_iter().map(entry).collect(),
        ..model.into_proto()
    })
}

/// Returns the IR version that was released with `opset`. A runtime of that release rejects a later one.
fn get_ir_version(opset: i64) -> i64 {
    match opset {
        ..=14 => 7,
        15..=18 => 8,
        19..=20 => 9,
        21..=22 => 10,
        23 => 11,
        24 => 12,
        _ => 13,
    }
}
