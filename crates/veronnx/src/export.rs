//! Pipelines that run in Rust, can be saved, and export to ONNX and PFA.
//!
//! This module re-exports `veronnx-export`, and connects it to veronnx's file readers and validator.

use std::collections::BTreeMap;
use std::path::Path;

pub use veronnx_export::*;
use veronnx_table::{HeaderMode, ReadOptions, Reader};
use veronnx_validate::{DataSet, PassCriterion, Scenario, ScenarioMetadata, Source};

use crate::{Signature, Value, ir};

/// Reads these columns of a table, such as a CSV file with a header, as `veronnx run` reads a model's inputs.
pub fn read_table(path: impl AsRef<Path>, columns: &[(&str, ColumnType)]) -> Result<Table> {
    read_table_with_options(path, columns, &ReadOptions { header: HeaderMode::Yes, ..ReadOptions::default() })
}

/// As [`read_table`], with `options` that settle what the file leaves ambiguous.
pub fn read_table_with_options(
    path: impl AsRef<Path>,
    columns: &[(&str, ColumnType)],
    options: &ReadOptions,
) -> Result<Table> {
    let fields = Pipeline::new(columns.iter().copied())?;
    let to_input_spec =
        |field: &Field| ir::ValueSpec { name: field.name.clone(), fact: field.column_type.fact(), default: None };
    let signature = Signature { inputs: fields.inputs().iter().map(to_input_spec).collect(), outputs: Vec::new() };
    let values = Reader::from_signature(&signature, options).read_inputs(&[path.as_ref().to_owned().into()])?;
    columns.iter().zip(values).try_fold(Table::default(), |table, ((name, _), value)| {
        table.with(name, Column::from_tensor(value.tensor()?.clone())?)
    })
}

/// An export with data, whose expected outputs are the pipeline's native results.
///
/// A [`Validator`](crate::validate::Validator) accepts it directly, and `veronnx validate` accepts it once saved.
#[derive(Clone, Debug)]
pub struct PipelineScenario {
    /// The scenario name in results.
    pub name: String,
    /// The model and the data.
    pub scenario: Scenario,
    /// The scenario's metadata.
    pub description: ScenarioMetadata,
}

impl PipelineScenario {
    /// Applies `pipeline` to `table`, for the inputs and the expected outputs of its `export`.
    pub fn new(pipeline: &Pipeline, export: &onnx::Export, table: &Table) -> Result<Self> {
        let values = |columns| -> Result<Vec<Value>> {
            Ok(pipeline.evaluate(table, columns)?.iter().map(|(_, column)| column.tensor().clone().into()).collect())
        };
        let inputs = values(&export.boundary.inputs)?;
        let outputs = values(&export.boundary.outputs)?;
        let data_sets = vec![DataSet { inputs, expected: outputs.into_iter().map(Some).collect() }];
        let model = export.model.clone();
        let columns = &export.boundary.outputs;
        let produces_output =
            |step: &&Step| columns.iter().any(|column| column.field.step.as_deref() == Some(step.name()));
        let description = ScenarioMetadata {
            estimator: pipeline.steps().iter().rfind(produces_output).map(|step| step.kind().to_owned()),
            opset: model.proto().opset_import.first().and_then(|standard| standard.version),
            versions: BTreeMap::from([("veronnx".to_owned(), env!("CARGO_PKG_VERSION").to_owned())]),
            ..ScenarioMetadata::default()
        };
        let name = model.graph().name().to_owned();
        Ok(Self {
            name,
            scenario: Scenario { model, data_sets, pass_criterion: PassCriterion::default() },
            description,
        })
    }

    /// Writes the scenario to `directory`, which must be new, empty or an earlier scenario.
    pub fn save(&self, directory: impl AsRef<Path>) -> Result<()> {
        self.scenario.save(
            directory.as_ref(),
            &ScenarioMetadata { pass_criterion: Some(self.scenario.pass_criterion), ..self.description.clone() },
        )
    }
}

impl Source for PipelineScenario {
    fn name(&self) -> &str {
        &self.name
    }

    fn read_metadata(&self) -> Result<Option<ScenarioMetadata>> {
        Ok(Some(self.description.clone()))
    }

    fn open(&self) -> Result<Scenario> {
        Ok(self.scenario.clone())
    }
}
