//! Export to the Portable Format for Analytics. A document scores one row: a record in, a record out.

mod document;
pub mod expression;
mod records;

use std::collections::BTreeMap;
use std::path::Path;

pub use document::Document;
use serde_json::{Value as Json, json};
use veronnx_onnx_ir::files;

use crate::plan::Plan;
use crate::{Boundary, Pipeline, Result, Scope, Step};

/// The metadata of a PFA export.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Options {
    /// The name of the scoring engine, which is converted to an identifier. If empty, the name of the last step is
    /// used.
    pub name: String,
    /// The document's `doc` field.
    pub doc: String,
    /// The version of the model.
    pub version: i32,
    /// The document's `metadata` field.
    pub metadata: BTreeMap<String, String>,
}

/// A PFA export of part of a pipeline.
#[derive(Clone, Debug)]
pub struct Export {
    /// The document.
    pub document: Json,
    /// The inputs and outputs of the export.
    pub boundary: Boundary,
}

impl Export {
    /// Writes the document to `path`. On failure an existing file is unchanged.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        files::write(path.as_ref(), |file| writeln!(file, "{}", self.document))
    }
}

impl Pipeline {
    /// Exports the steps that `scope` selects.
    ///
    /// Each column becomes a record field. PFA allows only ASCII identifiers as field names, so other characters become
    /// `_`, and the field's `doc` holds the original name.
    pub fn to_pfa(&self, scope: &Scope, options: &Options) -> Result<Export> {
        let mut plan = Plan::new(self, scope, Step::check_pfa)?;
        let input_type = records::declare_record("Input", &mut plan.boundary.inputs);
        let output_type = records::declare_record("Output", &mut plan.boundary.outputs);
        let mut document = Document::default();
        let inputs: Vec<_> =
            plan.boundary.inputs.iter().map(|column| records::read_field(&mut document, column)).collect();
        let outputs = plan.write(&inputs, |step, inputs| step.write_pfa(&mut document, inputs))?;
        let mut document = document.finish(records::build_record("Output", &plan.boundary.outputs, outputs));

        let Options { name, doc, version, metadata } = options;
        document["name"] = records::to_identifier(if name.is_empty() { plan.name() } else { name }).into();
        document["input"] = input_type;
        document["output"] = output_type;
        document["doc"] = json!(doc);
        document["version"] = json!(version);
        document["metadata"] = json!(metadata);
        Ok(Export { document, boundary: plan.boundary })
    }
}

impl Step {
    /// Fails with the reason if this step cannot be exported to PFA.
    pub fn check_pfa(&self) -> Result<()> {
        self.write_pfa(&mut Document::default(), &vec![json!("input"); self.inputs().len()]).map(drop)
    }

    /// Adds the step's expressions to `document`, and returns a symbol for each output.
    fn write_pfa(&self, document: &mut Document, inputs: &[Json]) -> Result<Vec<Json>> {
        let rows = self.collect_outputs(|transform, types| transform.to_pfa(document, inputs, types))?;
        let outputs = rows.into_iter().zip(self.outputs());
        Ok(outputs.map(|(row, field)| document.bind_column(row, field.column_type.data_type)).collect())
    }
}
