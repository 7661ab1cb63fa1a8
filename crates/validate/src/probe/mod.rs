//! Generates edge-case rows, which ordinary test data lacks and on which exported models often fail.

mod edge_values;
mod thresholds;

use veronnx_onnx_ir::view::GraphView;
use veronnx_onnx_ir::{Model, Result, Value};
use veronnx_runtime::{Backend, LoadOptions};

use crate::bench::Batches;
use crate::features::{FeatureTable, RowVariant, read_column_names};

/// Rows of the test data, each with a few elements replaced.
#[derive(Clone, Debug)]
pub struct Probes {
    /// The inputs of one run on all probes.
    pub inputs: Vec<Value>,
    /// The index of the row that each probe is derived from.
    pub source_rows: Vec<usize>,
    /// A description of each probe.
    pub labels: Vec<String>,
}

struct Probe {
    label: String,
    variant: RowVariant,
}

impl Probes {
    /// Derives probes of `model` from `inputs`: rows within one ulp of its thresholds, and rows with NaN, zero,
    /// unseen categories and accented text. `backend` runs subgraphs of the model to locate the thresholds.
    ///
    /// Returns `None` unless the inputs are vectors or matrices with a dynamic number of rows.
    pub fn generate(model: &Model, inputs: &[Value], backend: &dyn Backend) -> Result<Option<Self>> {
        let signature = model.signature()?;
        if Batches::get_dynamic_batch_size(&signature, inputs).is_none() {
            return Ok(None);
        }
        let Some(table) = FeatureTable::new(&signature, inputs) else { return Ok(None) };
        let column_names = read_column_names(model);
        let table = table.with_column_names(&column_names);

        let graph = GraphView::new(model);
        let mut probes = thresholds::generate_probes(&graph, &table, backend);
        probes.extend(edge_values::generate_probes(&graph, &table));
        if probes.is_empty() {
            return Ok(None);
        }

        let (labels, variants): (_, Vec<_>) = probes.into_iter().map(|probe| (probe.label, probe.variant)).unzip();
        let source_rows = variants.iter().map(|variant| variant.row).collect();
        Ok(Some(Self { inputs: table.build_inputs(&variants)?, source_rows, labels }))
    }

    /// Returns the inputs of the probes that `backend` runs without an error, or `None` if it rejects all.
    pub fn select_runnable_inputs(&self, model: &Model, backend: &dyn Backend) -> Result<Option<Vec<Value>>> {
        let session = backend.load(model, LoadOptions { optimize: false })?;
        let Some(table) = FeatureTable::new(session.signature(), &self.inputs) else { return Ok(None) };

        // A batch that fails is bisected until the rejected rows are isolated.
        let all_rows: Vec<_> = (0..table.row_count).map(RowVariant::from_row).collect();
        let mut pending_batches = vec![&all_rows[..]];
        let mut runnable_rows = Vec::new();
        while let Some(batch) = pending_batches.pop() {
            if session.run(&table.build_inputs(batch)?).is_ok() {
                runnable_rows.extend_from_slice(batch);
            } else if batch.len() > 1 {
                let (first_half, second_half) = batch.split_at(batch.len() / 2);
                pending_batches.extend([second_half, first_half]);
            }
        }

        if runnable_rows.is_empty() { Ok(None) } else { table.build_inputs(&runnable_rows).map(Some) }
    }
}
