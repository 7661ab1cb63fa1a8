//! Attributes a failure by comparing the results of several backends.

use std::sync::{Arc, LazyLock};

use veronnx_onnx_ir::{ErrorKind, Result, Value};
use veronnx_runtime::{Backend, LoadOptions};

use super::cause::Cause;
use super::context::{DiagnosisContext, FailingDataSet, RunRecord};
use super::divergence::{CompletedRun, diagnose_divergence, find_rejected_node};
use super::finding::{Finding, FindingKind};
use super::fixes::apply_repairs;
use super::model_errors::find_model_errors;
use super::noise::detect_noise;
use super::outcome::{Diagnosis, FaultSource};
use super::rows::{find_common_property, find_worst_rows};
use super::rules::find_causes;
use crate::execution::Execution;
use crate::features::read_column_names;

/// Without a run of the reference runtime, only a smaller relative error is attributed to rounding noise.
const MAX_UNCONFIRMED_NOISE: f64 = 1e-2;

type BackendFactory = Box<dyn FnOnce() -> Option<Arc<dyn Backend>> + Send>;

/// A backend that shares no code with the baseline, and serves as an oracle. It is opened at the first failure.
pub struct ReferenceRuntime(LazyLock<Option<Arc<dyn Backend>>, BackendFactory>);

impl ReferenceRuntime {
    /// Uses the backend that `open_backend` returns, which is `None` if it is unavailable.
    pub fn new(open_backend: impl FnOnce() -> Option<Arc<dyn Backend>> + Send + 'static) -> Self {
        Self(LazyLock::new(Box::new(open_backend)))
    }

    /// Uses no reference runtime.
    pub fn none() -> Self {
        Self::new(|| None)
    }
}

/// The backends that a failing backend is compared with.
pub(crate) struct Diagnoser<'a> {
    pub baseline: &'a dyn Backend,
    pub reference_runtime: &'a ReferenceRuntime,
}

impl Diagnoser<'_> {
    /// Explains why `backend` fails on the scenario of `record`. Returns `None` if no data set that ran fails.
    pub fn diagnose(&self, backend: &dyn Backend, options: LoadOptions, record: &RunRecord) -> Option<Diagnosis> {
        let model = &record.scenario.model;
        let signature = model.signature().ok()?;
        let column_names = read_column_names(model);

        for (index, (data, run_result)) in record.scenario.data_sets.iter().zip(&record.run_results).enumerate() {
            let data_set = FailingDataSet {
                signature: &signature,
                column_names: &column_names,
                data,
                batch_axes: record.get_batch_axes(index),
                criterion: record.strict_criterion(),
            };
            let execution = Execution { backend, model, options, inputs: &data.inputs };
            let under_test = BackendRun { execution, result: run_result.clone() };
            if under_test.is_passing(&data_set) {
                continue;
            }

            let model_errors = if run_result.is_err() { find_model_errors(model) } else { Vec::new() };
            // An inconsistent model is not passed to a runtime that may skip validation.
            if model_errors.iter().any(|cause| cause.has_static_evidence) {
                let diagnosis =
                    Diagnosis::new(FaultSource::Converter, "the model's types or attributes are inconsistent");
                return Some(diagnosis.with_findings(into_findings(model_errors)));
            }

            let runs = BackendRuns {
                record,
                data_set: &data_set,
                baseline: under_test.rerun_unoptimized(self.baseline),
                reference: self.reference_runtime.0.as_deref().map(|reference| under_test.rerun_unoptimized(reference)),
                under_test,
            };
            return Some(Diagnosis { data_set: index, ..runs.diagnose(model_errors) });
        }
        None
    }
}

fn into_findings(causes: Vec<Cause>) -> impl Iterator<Item = Finding> {
    causes.into_iter().map(|cause| cause.finding)
}

/// The result of one backend on the failing data set.
struct BackendRun<'a> {
    execution: Execution<'a>,
    result: Result<Vec<Value>>,
}

impl<'a> BackendRun<'a> {
    fn rerun_unoptimized(&self, backend: &'a dyn Backend) -> Self {
        let execution = Execution { backend, options: LoadOptions { optimize: false }, ..self.execution };
        Self { execution, result: execution.compute_outputs() }
    }

    fn backend_name(&self) -> &'a str {
        self.execution.backend.name()
    }

    fn outputs(&self) -> Option<&[Value]> {
        self.result.as_deref().ok()
    }

    fn as_completed(&self) -> Option<CompletedRun<'_>> {
        Some(CompletedRun { execution: self.execution, outputs: self.outputs()? })
    }

    fn is_passing(&self, data_set: &FailingDataSet<'_>) -> bool {
        self.outputs().is_some_and(|outputs| data_set.compare_outputs(outputs).passed)
    }

    fn is_unsupported(&self) -> bool {
        self.result.as_ref().is_err_and(|error| error.kind() == ErrorKind::Unsupported)
    }
}

/// The results of all backends on the failing data set.
struct BackendRuns<'a> {
    record: &'a RunRecord,
    data_set: &'a FailingDataSet<'a>,
    under_test: BackendRun<'a>,
    baseline: BackendRun<'a>,
    reference: Option<BackendRun<'a>>,
}

impl BackendRuns<'_> {
    fn diagnose(&self, model_errors: Vec<Cause>) -> Diagnosis {
        let Some(under_test) = self.under_test.as_completed() else { return self.diagnose_error(model_errors) };
        let mut diagnosis = self.diagnose_mismatch(under_test);
        diagnosis.worst_rows = find_worst_rows(self.data_set, under_test.outputs);
        diagnosis.with_findings(find_common_property(self.data_set, under_test.outputs))
    }

    /// The runs of the baseline and the reference runtime.
    fn other_runs(&self) -> impl Iterator<Item = &BackendRun<'_>> {
        [&self.baseline].into_iter().chain(&self.reference)
    }

    fn find_passing_run(&self) -> Option<&BackendRun<'_>> {
        self.other_runs().find(|run| run.is_passing(self.data_set))
    }

    fn runs_agree(&self, first: &BackendRun<'_>, second: &BackendRun<'_>) -> bool {
        first.outputs().zip(second.outputs()).is_some_and(|(first, second)| self.data_set.outputs_agree(first, second))
    }

    /// Creates the diagnosis for a failure that the reference runtime does not confirm.
    fn create_undetermined_diagnosis(&self) -> Diagnosis {
        let baseline_name = self.baseline.backend_name();
        let reason = match &self.reference {
            None => format!("no reference runtime independent of {baseline_name} is available; install onnxruntime"),
            Some(reference) if reference.result.is_err() || self.baseline.result.is_err() => {
                format!("{baseline_name} and {} do not both run the model", reference.backend_name())
            }
            Some(reference) => {
                format!("{baseline_name} and {} both fail, with different outputs", reference.backend_name())
            }
        };
        Diagnosis::new(FaultSource::Undetermined, reason)
    }

    /// Diagnoses an error that the backend under test returned. `model_errors` come from the checker.
    fn diagnose_error(&self, model_errors: Vec<Cause>) -> Diagnosis {
        if self.data_set.signature.check(&self.data_set.data.inputs).is_err() {
            return Diagnosis::new(FaultSource::Undetermined, "the inputs do not match the model's signature");
        }

        let tested_name = self.under_test.backend_name();
        let is_valid_model = model_errors.is_empty();
        let passing_run = self.find_passing_run();
        if let Some(other_run) = passing_run.or_else(|| self.other_runs().find(|run| run.result.is_ok())) {
            let other_name = other_run.backend_name();
            if !is_valid_model {
                let reason = format!("the checker rejects the model, but {other_name} runs it");
                return Diagnosis::new(FaultSource::Undetermined, reason).with_findings(into_findings(model_errors));
            }
            let verdict = if self.record.has_expected_outputs && passing_run.is_some() { " and passes" } else { "" };
            let reason = format!("{other_name} runs the model{verdict}, and {tested_name} does not");
            let finding = find_rejected_node(&other_run.execution, &self.under_test.execution);
            return Diagnosis::new(FaultSource::Runtime, reason).with_findings(finding);
        }

        if is_valid_model && self.under_test.is_unsupported() {
            let reason = format!("{tested_name} does not support a feature that the model requires");
            return Diagnosis::new(FaultSource::Runtime, reason);
        }

        if let Some(reference) = &self.reference
            && !reference.is_unsupported()
            && !self.baseline.is_unsupported()
        {
            let reason = format!("{} both reject the model or its inputs", self.format_backend_pair(reference));
            let diagnosis = Diagnosis::new(FaultSource::Converter, reason);
            // If the model loads, the checker's errors are not the reason why its run fails.
            if is_valid_model || self.under_test.execution.model.to_typed().is_ok() {
                return diagnosis;
            }
            return diagnosis.with_findings(into_findings(model_errors));
        }

        self.create_undetermined_diagnosis().with_findings(into_findings(model_errors))
    }

    fn format_backend_pair(&self, reference: &BackendRun<'_>) -> String {
        format!("{} and {}, which share no code,", self.baseline.backend_name(), reference.backend_name())
    }

    /// Diagnoses outputs of the backend under test that differ from the expected outputs.
    fn diagnose_mismatch(&self, under_test: CompletedRun<'_>) -> Diagnosis {
        let experiment_run = self.baseline.as_completed().unwrap_or(under_test);
        if let Ok(repeated_outputs) = experiment_run.execution.compute_outputs()
            && !self.data_set.outputs_agree(experiment_run.outputs, &repeated_outputs)
        {
            let message = format!("two runs on {} return different outputs", experiment_run.execution.backend.name());
            let finding = Finding::new(FindingKind::Random, [], message);
            return Diagnosis::new(FaultSource::Undetermined, "the model is nondeterministic").with_findings([finding]);
        }

        if let Some(passing_run) = self.find_passing_run().and_then(BackendRun::as_completed) {
            let role =
                if self.record.has_expected_outputs { "returns the expected outputs" } else { "is the baseline" };
            return diagnose_divergence(self.data_set, passing_run, under_test, role);
        }

        let context = DiagnosisContext::new(self.data_set, experiment_run.execution, experiment_run.outputs);
        let mut causes = find_causes(&context);
        let is_explained = causes.iter().any(|cause| cause.finding.is_cause());
        let noise = if is_explained { None } else { detect_noise(&context) };
        let Execution { backend, options, .. } = under_test.execution;
        let fixed_model = apply_repairs(&mut causes, self.record, backend, options);

        let mut diagnosis = if noise.is_some() && self.is_noise_plausible(under_test) {
            Diagnosis::new(FaultSource::Rounding, "the model amplifies rounding errors beyond the tolerance")
        } else {
            self.attribute_causes(&causes, experiment_run, under_test)
        };
        diagnosis.passes_with_fixes = fixed_model.is_some();
        diagnosis.fixed_model = fixed_model.map(|model| model.to_bytes());
        diagnosis.with_findings(noise).with_findings(into_findings(causes))
    }

    fn is_noise_plausible(&self, under_test: CompletedRun<'_>) -> bool {
        self.reference.as_ref().is_some_and(|reference| reference.result.is_ok())
            || self.data_set.compare_outputs(under_test.outputs).max_rel_diff < MAX_UNCONFIRMED_NOISE
    }

    /// Determines the fault source if no backend passes. `causes` were found on `experiment_run`.
    fn attribute_causes(
        &self,
        causes: &[Cause],
        experiment_run: CompletedRun<'_>,
        under_test: CompletedRun<'_>,
    ) -> Diagnosis {
        let mut main_causes = causes.iter().filter(|cause| cause.finding.is_cause());
        let confirming_run = self.reference.as_ref().filter(|reference| self.runs_agree(reference, &self.baseline));
        let Some(reference) = confirming_run else {
            if main_causes.any(|cause| cause.has_static_evidence) {
                return Diagnosis::new(FaultSource::Converter, "the model file itself shows the cause");
            }
            return self.create_undetermined_diagnosis();
        };

        if !self.runs_agree(&self.under_test, &self.baseline) && !self.runs_agree(&self.under_test, reference) {
            let role = format!("agrees with {}, though neither returns the expected outputs", reference.backend_name());
            return diagnose_divergence(self.data_set, experiment_run, under_test, &role);
        }
        let fault_source = main_causes.map(|cause| cause.fault_source).min().unwrap_or(FaultSource::Converter);
        Diagnosis::new(fault_source, format!("{} return the same outputs", self.format_backend_pair(reference)))
    }
}
