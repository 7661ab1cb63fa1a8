//! Validates one scenario on one backend.

use std::sync::Arc;
use std::time::Instant;

use veronnx_onnx_ir::{Error, Fact, Result, Value};
use veronnx_runtime::{Backend, LoadOptions, Session};
use veronnx_statistics::Statistics;

use crate::backend_info::{BackendInfo, Placements};
use crate::bench::BatchTimingCache;
use crate::compare::{Comparison, OutputPair, find_batch_axes};
use crate::coverage::OutputCoverage;
use crate::diagnosis::{Diagnoser, Diagnosis, FaultSource, ReferenceRuntime, RunRecord};
use crate::execution::Execution;
use crate::profile::Profile;
use crate::result::{Stage, Status, ValidationResult};
use crate::scenario::{DataSet, InputOrigin, Scenario, Source};
use crate::settings::Settings;
use crate::timing::{Budget, Timing};

const UNOPTIMIZED: LoadOptions = LoadOptions { optimize: false };

/// Validates scenarios on backends in the current process.
pub struct Validator {
    baseline: Arc<dyn Backend>,
    reference_runtime: ReferenceRuntime,
    settings: Settings,
    batch_timing_cache: BatchTimingCache,
}

/// The state of a validation in progress.
struct ValidationRun<'a> {
    source: &'a dyn Source,
    backend: &'a dyn Backend,
    options: LoadOptions,
    result: ValidationResult,
    on_stage: &'a mut dyn FnMut(&ValidationResult),
}

impl ValidationRun<'_> {
    fn enter_stage(&mut self, stage: Stage) {
        self.result.stage = Some(stage);
        (self.on_stage)(&self.result);
    }
}

impl Validator {
    /// Creates a validator that compares with the outputs of `baseline` if a scenario has no expected outputs.
    pub fn new(baseline: Arc<dyn Backend>, settings: Settings) -> Self {
        Self {
            baseline,
            reference_runtime: ReferenceRuntime::none(),
            settings,
            batch_timing_cache: BatchTimingCache::default(),
        }
    }

    /// Also runs each failing scenario on `reference_runtime`. Few failures can be attributed to the
    /// converter without one.
    #[must_use]
    pub fn with_reference_runtime(self, reference_runtime: ReferenceRuntime) -> Self {
        Self { reference_runtime, ..self }
    }

    /// Validates `source` on `backend`. Returns `None` if that would compare the baseline backend with itself.
    ///
    /// Before each stage, `on_stage` receives the result that applies if the process crashes during that stage.
    pub fn validate(
        &mut self,
        source: &dyn Source,
        backend: &dyn Backend,
        options: LoadOptions,
        on_stage: &mut dyn FnMut(&ValidationResult),
    ) -> Option<ValidationResult> {
        let result = ValidationResult::new(source.name(), BackendInfo::from_backend(backend), options.optimize);
        let mut run = ValidationRun { source, backend, options, result, on_stage };
        let mut evidence = None;
        match self.run_stages(&mut run, &mut evidence) {
            Ok(Some(status)) => run.result.status = status,
            Ok(None) => return None,
            Err(error) => run.result.record_error(&error),
        }

        if run.result.status.is_failure() && run.result.status != Status::Inconclusive {
            (run.on_stage)(&run.result);
            run.result.diagnosis = Some(self.diagnose_failure(&run, evidence.as_ref()));
        }
        Some(run.result)
    }

    /// Runs the stages until one fails, and collects the `evidence` for a diagnosis.
    fn run_stages(&mut self, run: &mut ValidationRun<'_>, evidence: &mut Option<RunRecord>) -> Result<Option<Status>> {
        run.result.metadata = run.source.read_metadata()?;
        if let Some(failure) = run.result.metadata.as_ref().and_then(|metadata| metadata.failure.as_ref()) {
            run.result.cause = Some(format!("{}: {}", failure.stage, failure.cause));
            run.result.stage = Some(Stage::Record);
            return Ok(Some(Status::NotRecorded));
        }

        run.enter_stage(Stage::Read);
        let scenario = self.read_scenario(run)?;
        let has_expectations = scenario.data_sets.iter().flat_map(|data_set| &data_set.expected).any(Option::is_some);
        let evidence = evidence.insert(RunRecord {
            scenario,
            run_results: Vec::new(),
            batch_axes: Vec::new(),
            has_expected_outputs: has_expectations,
        });

        run.enter_stage(Stage::Load);
        let session = load_session(run, evidence)?;

        run.enter_stage(Stage::Run);
        let Some(outputs) = self.run_data_sets(run, &*session, evidence)? else {
            return Ok(Some(Status::Inconclusive));
        };

        if !has_expectations {
            if run.backend.name() == self.baseline.name() {
                return Ok(None);
            }
            run.enter_stage(Stage::Baseline);
            self.compute_expected_outputs(&mut evidence.scenario)?;
        }
        let scenario = &evidence.scenario;

        run.enter_stage(Stage::Compare);
        let comparison = compare_outputs(&*session, scenario, &outputs, &evidence.batch_axes);
        let mismatch = (!comparison.passed).then(|| comparison.to_string());
        run.result.coverage = Some(OutputCoverage::new(session.signature(), &scenario.data_sets));
        run.result.comparison = Some(comparison);
        run.result.row_count = scenario.data_sets.first().map(|data_set| DataSet::count_rows(&data_set.inputs));

        if !self.settings.skip_timing {
            run.enter_stage(Stage::Time);
            self.measure_timings(&*session, scenario, &mut run.result)?;
        }

        if mismatch.is_some() {
            run.result.stage = Some(Stage::Compare);
            run.result.cause = mismatch;
            return Ok(Some(Status::Differs));
        }
        run.result.stage = None;
        Ok(Some(if has_expectations { Status::Pass } else { Status::Consistent }))
    }

    /// Opens the scenario and applies the tolerance overrides to its pass criterion.
    fn read_scenario(&self, run: &mut ValidationRun<'_>) -> Result<Scenario> {
        let mut scenario = run.source.open()?;
        scenario.pass_criterion = self.settings.tolerances.apply_to(scenario.pass_criterion);
        run.result.pass_criterion = Some(scenario.pass_criterion);
        run.result.statistics = Some(Statistics::from_model(&scenario.model));
        run.result.coverage = scenario.model.signature().ok().map(|signature| OutputCoverage::new(&signature, &[]));

        if run.source.input_origin() == InputOrigin::DataFiles && scenario.data_sets.iter().all(DataSet::is_empty) {
            return Err(Error::input("the inputs have zero rows, so there is nothing to compare"));
        }
        Ok(scenario)
    }

    /// Returns the outputs for each data set, or `None` if the inputs are generated and the model rejects them.
    fn run_data_sets(
        &self,
        run: &mut ValidationRun<'_>,
        session: &dyn Session,
        evidence: &mut RunRecord,
    ) -> Result<Option<Vec<Vec<Value>>>> {
        let has_generated_inputs =
            run.source.input_origin() == InputOrigin::Generated && !session.signature().required_inputs().is_empty();
        let mut outputs_by_data_set = Vec::new();
        for DataSet { inputs, .. } in &evidence.scenario.data_sets {
            let run_result = run_session(session, inputs);
            evidence.run_results.push(run_result.clone());
            if let Err(error) = &run_result
                && has_generated_inputs
                && self.is_rejected_by_baseline(&evidence.scenario, inputs)
            {
                run.result.cause = Some(describe_rejected_inputs(session, inputs, error));
                return Ok(None);
            }

            let outputs = run_result?;
            evidence.batch_axes.push(find_batch_axes(session, inputs, &outputs));
            outputs_by_data_set.push(outputs);
        }
        Ok(Some(outputs_by_data_set))
    }

    fn is_rejected_by_baseline(&self, scenario: &Scenario, inputs: &[Value]) -> bool {
        Execution { backend: &*self.baseline, model: &scenario.model, options: UNOPTIMIZED, inputs }
            .compute_outputs()
            .is_err()
    }

    /// Sets the expected outputs of each data set to the outputs of the baseline backend.
    fn compute_expected_outputs(&self, scenario: &mut Scenario) -> Result<()> {
        let session = self.baseline.load(&scenario.model, UNOPTIMIZED)?;
        for data_set in &mut scenario.data_sets {
            data_set.expected = session.run(&data_set.inputs)?.into_iter().map(Some).collect();
        }
        Ok(())
    }

    fn measure_timings(
        &mut self,
        session: &dyn Session,
        scenario: &Scenario,
        result: &mut ValidationResult,
    ) -> Result<()> {
        let Some(DataSet { inputs, .. }) = scenario.data_sets.first() else { return Ok(()) };
        result.run_seconds = Some(Timing::from_samples(Budget::QUICK.collect_samples(|| session.time_run(inputs))?));
        if self.settings.measure_nodes {
            result.node_times = Profile::measure(session, inputs, Budget::QUICK)?.nodes;
        }
        if let Some(time_limit) = self.settings.bench_time_limit {
            let timings = self.batch_timing_cache.get_or_measure(result, &scenario.model, session, inputs, time_limit);
            result.batch_timings = Some(timings);
        }
        Ok(())
    }

    fn diagnose_failure(&self, run: &ValidationRun<'_>, evidence: Option<&RunRecord>) -> Diagnosis {
        let diagnoser = Diagnoser { baseline: &*self.baseline, reference_runtime: &self.reference_runtime };
        let diagnosis = evidence.and_then(|evidence| diagnoser.diagnose(run.backend, run.options, evidence));
        let Some(mut diagnosis) = diagnosis else {
            let stage = run.result.stage.unwrap_or(Stage::Read);
            let reason = format!("nothing can be compared after a failure at stage {stage}");
            return Diagnosis::new(FaultSource::Undetermined, reason);
        };
        if !self.settings.keep_fixed_model {
            diagnosis.fixed_model = None;
        }
        diagnosis
    }
}

fn load_session(run: &mut ValidationRun<'_>, evidence: &mut RunRecord) -> Result<Box<dyn Session>> {
    let start = Instant::now();
    let session = run
        .backend
        .load(&evidence.scenario.model, run.options)
        .inspect_err(|error| evidence.run_results.push(Err(error.clone())))?;
    run.result.load_seconds = Some(start.elapsed().as_secs_f64());
    run.result.placements = run.backend.is_accelerated().then(|| Placements::from_nodes(session.nodes()));
    Ok(session)
}

/// Runs `session`, and checks that it returns every declared output.
fn run_session(session: &dyn Session, inputs: &[Value]) -> Result<Vec<Value>> {
    let outputs = session.run(inputs)?;
    let declared_count = session.signature().outputs.len();
    if outputs.len() != declared_count {
        let message = format!("the backend returned {} of {declared_count} outputs", outputs.len());
        return Err(Error::backend(message));
    }
    Ok(outputs)
}

fn describe_rejected_inputs(session: &dyn Session, inputs: &[Value], error: &Error) -> String {
    let named_inputs = session.signature().inputs.iter().zip(inputs);
    let shapes: Vec<_> =
        named_inputs.map(|(spec, value)| format!("'{}' {}", spec.name, Fact::from_value(value))).collect();
    format!("the model rejects the generated inputs ({}), so supply real ones with --input: {error}", shapes.join(", "))
}

/// `outputs` and `batch_axes` have one entry per data set of `scenario`.
fn compare_outputs(
    session: &dyn Session,
    scenario: &Scenario,
    outputs: &[Vec<Value>],
    batch_axes: &[Vec<Option<usize>>],
) -> Comparison {
    let output_pairs = scenario.data_sets.iter().enumerate().flat_map(|(index, data_set)| {
        let pairs =
            OutputPair::zip_outputs(session.signature(), &data_set.expected, &outputs[index], &batch_axes[index]);
        pairs.map(move |pair| OutputPair { data_set_index: index, ..pair })
    });
    Comparison::from_outputs(output_pairs, scenario.pass_criterion)
}
