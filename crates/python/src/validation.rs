//! Bindings of the validator, the metric and the checker.

use std::num::NonZeroUsize;
use std::sync::Arc;

use bytes::Bytes;
use pyo3::prelude::*;
use veronnx::ir::Fact;
use veronnx::report::results::{format_text, render_html, render_html_fragment};
use veronnx::validate::compare::OutputPair;
use veronnx::validate::probe::Probes;
use veronnx::validate::{Comparison, PassCriterion, Report, Settings, Timing, Tolerances, Validator, Verdict};
use veronnx::{BackendKind, Error, LoadOptions, Value};

use crate::errors::BindingResult;
use crate::inputs::import_value;
use crate::interrupt::Interrupt;
use crate::json::to_json;
use crate::outputs::export_values;
use crate::scenario::Scenario;
use crate::source::Source;

/// Rejects a negative or non-finite tolerance, since Python can pass any float.
fn check_tolerances(tolerances: &Tolerances) -> BindingResult<()> {
    let named_values = [
        ("tolerance", tolerances.relative),
        ("absolute_tolerance", tolerances.absolute),
        ("cosine_tolerance", tolerances.cosine),
    ];
    for (name, value) in named_values {
        if let Some(value) = value.filter(|value| !value.is_finite() || *value < 0.0) {
            return Err(Error::input(format_args!("{name} must be finite and non-negative, not {value}")).into());
        }
    }
    Ok(())
}

/// Validates `scenario` in this process. Returns whether it passed, the report as JSON, and any fixed model.
#[pyfunction]
pub(crate) fn validate_scenario(
    py: Python<'_>,
    scenario: &Scenario,
    backend_names: Vec<String>,
    thread_count: Option<NonZeroUsize>,
) -> BindingResult<(bool, String, Option<Vec<u8>>)> {
    let settings = Settings { keep_fixed_model: true, ..Settings::default() };
    let interrupt = Arc::new(Interrupt::new(None)?);
    let open_backend = |kind: BackendKind| Ok(interrupt.wrap_backend(kind.open(thread_count)?));
    let report = interrupt.run_detached(py, || {
        let kinds = backend_names.iter().map(|name| name.parse()).collect::<veronnx::Result<Vec<_>>>()?;
        let backends = BackendKind::open_all(&kinds, open_backend, |_| {})?;
        let baseline = open_backend(BackendKind::CpuPlain)?;
        let mut validator =
            Validator::new(baseline, settings).with_reference_runtime(BackendKind::reference_runtime(thread_count));
        let results = backends.iter().filter_map(|backend| {
            validator.validate(&scenario.serialized, &**backend, LoadOptions::default(), &mut |_| {})
        });
        Ok(Report::new(results.collect()))
    })?;

    let fixed_model = report.fixed_model().map(|bytes| bytes.to_vec());
    Ok((report.verdict() == Verdict::Passed, to_json(&report)?, fixed_model))
}

/// One array per model input, then for each probing row the index of its source row, then its label.
type ExportedProbes<'py> = (Vec<Bound<'py, PyAny>>, Vec<usize>, Vec<String>);

/// Derives probing rows from the `inputs` of a model, or returns `None` if the model supports none.
#[pyfunction]
pub(crate) fn generate_probes<'py>(
    py: Python<'py>,
    source: Source,
    inputs: Vec<Bound<'py, PyAny>>,
) -> BindingResult<Option<ExportedProbes<'py>>> {
    let model = source.load_model()?;
    let inputs = inputs.iter().map(|input| import_value(input, &Fact::Unknown)).collect::<BindingResult<Vec<_>>>()?;
    let Some(probes) = py.detach(|| Probes::generate(&model, &inputs, &*BackendKind::CpuPlain.open(None)?))? else {
        return Ok(None);
    };
    Ok(Some((export_values(py, probes.inputs)?, probes.source_rows, probes.labels)))
}

#[pyfunction]
pub(crate) fn format_text_report(report_json: &str, verbose: bool) -> BindingResult<String> {
    Ok(format_text(&Report::from_json(report_json.as_bytes())?, verbose))
}

/// Returns a self-contained page if `full_page` is set, or else a fragment for a notebook.
#[pyfunction]
pub(crate) fn format_html_report(report_json: &str, full_page: bool) -> BindingResult<String> {
    let report = Report::from_json(report_json.as_bytes())?;
    Ok(if full_page { render_html(&report)? } else { render_html_fragment(&report)? })
}

/// Owns the values that an [`OutputPair`] borrows.
struct OwnedOutput {
    name: String,
    expected: Value,
    actual: Value,
    batch_axis: usize,
}

/// Compares `outputs`, each a tuple of the expected value, the actual value and the batch axis.
/// Returns the comparison as JSON and as a message.
#[pyfunction]
pub(crate) fn compare_outputs(
    outputs: Vec<(Bound<'_, PyAny>, Bound<'_, PyAny>, usize)>,
    tolerance: Option<f64>,
    absolute_tolerance: Option<f64>,
    cosine_tolerance: Option<f64>,
    allow_outliers: Option<usize>,
) -> BindingResult<(String, String)> {
    let tolerances =
        Tolerances { relative: tolerance, absolute: absolute_tolerance, cosine: cosine_tolerance, allow_outliers };
    check_tolerances(&tolerances)?;

    let mut owned_outputs = Vec::new();
    for (index, (expected, actual, batch_axis)) in outputs.into_iter().enumerate() {
        let expected = import_value(&expected, &Fact::Unknown)?;
        if expected.tensor().is_ok_and(|tensor| batch_axis >= tensor.rank().max(1)) {
            let message = format!("batch_axis is {batch_axis}, but output {index} is {}", Fact::from_value(&expected));
            return Err(Error::input(message).into());
        }
        let actual = import_value(&actual, &Fact::Unknown)?;
        owned_outputs.push(OwnedOutput { name: index.to_string(), expected, actual, batch_axis });
    }

    let outputs = owned_outputs.iter().map(|output| OutputPair {
        batch_axis: Some(output.batch_axis),
        ..OutputPair::new(&output.name, &output.expected, &output.actual)
    });
    let comparison = Comparison::from_outputs(outputs, tolerances.apply_to(PassCriterion::default()));
    Ok((to_json(&comparison)?, comparison.to_string()))
}

/// Returns the summary of `sample_seconds` in the JSON format of `scenario.json`.
#[pyfunction]
pub(crate) fn summarize_timing(sample_seconds: Vec<f64>) -> BindingResult<String> {
    to_json(&Timing::from_samples(sample_seconds))
}

/// Checks a protobuf message of type `kind`. Returns the report as JSON, and the text of each problem.
#[pyfunction]
pub(crate) fn check_source(py: Python<'_>, source: Source, kind: &str) -> BindingResult<(String, Vec<String>)> {
    let message_kind = kind.parse()?;
    let report = py.detach(|| match source {
        Source::Bytes(content) => Ok(veronnx::check_bytes(Bytes::from_owner(content), message_kind)),
        Source::Path(path) => veronnx::check_file(path, message_kind),
    })?;
    Ok((to_json(&report)?, report.problems.iter().map(ToString::to_string).collect()))
}
