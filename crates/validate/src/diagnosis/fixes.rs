//! Applies the repairs that rules propose, and keeps those that help.

use std::collections::BTreeSet;

use veronnx_onnx_ir::Model;
use veronnx_runtime::{Backend, LoadOptions};

use super::cause::Cause;
use super::context::RunRecord;
use super::finding::FixTest;
use crate::compare::{Comparison, OutputPair, find_failing_rows};
use crate::scenario::DataSet;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct FailingValue {
    data_set: usize,
    row: usize,
    output_index: usize,
}

/// The results of a model on all data sets of a scenario.
struct Evaluation {
    failing_values: BTreeSet<FailingValue>,
    passed: bool,
}

impl Evaluation {
    /// Returns `None` if the model does not load or run.
    fn new(model: &Model, record: &RunRecord, backend: &dyn Backend, options: LoadOptions) -> Option<Self> {
        let session = backend.load(model, options).ok()?;
        let data_sets = &record.scenario.data_sets;
        let run_outputs: Vec<_> = data_sets.iter().map(|data| session.run(&data.inputs).ok()).collect::<Option<_>>()?;

        let criterion = record.strict_criterion();
        let mut failing_values = BTreeSet::new();
        let mut all_outputs = Vec::new();
        for (data_set, (data, actual)) in data_sets.iter().zip(&run_outputs).enumerate() {
            let outputs =
                OutputPair::zip_outputs(session.signature(), &data.expected, actual, record.get_batch_axes(data_set));
            for (output_index, output) in outputs.enumerate() {
                let rows: Vec<_> = if Comparison::from_outputs([output], criterion).is_aligned() {
                    find_failing_rows([output], criterion).into_keys().collect()
                } else {
                    (0..DataSet::count_rows(&data.inputs)).collect()
                };
                failing_values.extend(rows.into_iter().map(|row| FailingValue { data_set, row, output_index }));
                all_outputs.push(OutputPair { data_set_index: data_set, ..output });
            }
        }
        Some(Self {
            failing_values,
            passed: Comparison::from_outputs(all_outputs, record.scenario.pass_criterion).passed,
        })
    }

    fn count_failing_rows(&self) -> usize {
        self.failing_values.iter().map(|value| (value.data_set, value.row)).collect::<BTreeSet<_>>().len()
    }

    fn improves_on(&self, before: &Self) -> bool {
        self.failing_values.is_subset(&before.failing_values) && self.failing_values.len() < before.failing_values.len()
    }
}

/// Applies the first helpful repair of each of `causes` on top of the earlier ones, and records it as the finding's fix.
/// A repair helps if, on `backend`, an output begins to pass in some row and begins to fail in none.
///
/// Returns the model with all fixes, if it passes.
pub(super) fn apply_repairs(
    causes: &mut [Cause],
    record: &RunRecord,
    backend: &dyn Backend,
    options: LoadOptions,
) -> Option<Model> {
    if causes.iter().all(|cause| cause.repairs.is_empty()) {
        return None;
    }
    let mut model = record.scenario.model.clone();
    let mut evaluation = Evaluation::new(&model, record, backend, options)?;

    for Cause { finding, repairs, .. } in causes {
        for repair in repairs {
            if let Some(repaired_model) = repair.apply(&model)
                && let Some(new_evaluation) = Evaluation::new(&repaired_model, record, backend, options)
                && new_evaluation.improves_on(&evaluation)
            {
                finding.fix = Some(repair.description.clone());
                finding.fix_test = Some(FixTest {
                    failing_rows_before: evaluation.count_failing_rows(),
                    failing_rows_after: new_evaluation.count_failing_rows(),
                });
                model = repaired_model;
                evaluation = new_evaluation;
                break;
            }
        }
    }
    evaluation.passed.then_some(model)
}
