//! The native part of `veronnx.InferenceSession`.

use std::num::NonZeroUsize;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;
use pyo3::types::{PyBytes, PyList};
use serde_json::json;
use veronnx::ir::{Dim, Fact, RetainedModel, ValueSpec};
use veronnx::{BackendKind, Error, LoadOptions, Model, RunOptions, Value};

use crate::errors::BindingResult;
use crate::feed::FeedConverter;
use crate::interrupt::Interrupt;
use crate::outputs::export_values;
use crate::source::Source;

/// A shorter run holds the GIL, since reacquiring it from another thread takes far longer than the run.
const MAX_SHORT_RUN_DURATION: Duration = Duration::from_micros(50);

#[pyclass(frozen, module = "veronnx._native")]
pub(crate) struct Session {
    session: Box<dyn veronnx::Session>,
    /// Used for pickling and for building table binders.
    model: RetainedModel,
    /// The fields of `veronnx.ModelMetadata`.
    #[pyo3(get)]
    metadata_json: String,
    /// Runs with fewer input elements than this have been shorter than `MAX_SHORT_RUN_DURATION`.
    short_run_element_limit: AtomicUsize,
    has_loop: bool,
    feed_converter: FeedConverter,
}

#[pymethods]
impl Session {
    #[new]
    fn new(
        py: Python<'_>,
        source: Source,
        backend: &str,
        thread_count: Option<NonZeroUsize>,
        optimize: bool,
    ) -> BindingResult<Self> {
        let load_session = || {
            let model = source.load_model()?;
            let backend = backend.parse::<BackendKind>()?.open(thread_count)?;
            let session = backend.load(&model, LoadOptions { optimize })?;
            Ok::<_, Error>(Self {
                feed_converter: FeedConverter::new(session.signature()),
                has_loop: session.nodes().iter().any(|node| node.op_type == "Loop"),
                session,
                metadata_json: serialize_metadata(&model),
                model: model.into_retained(),
                short_run_element_limit: AtomicUsize::new(0),
            })
        };
        Ok(py.detach(load_session)?)
    }

    fn run<'py>(
        &self,
        output_names: &Bound<'py, PyAny>,
        feed: &Bound<'py, PyAny>,
        run_options: Option<&Bound<'py, PyAny>>,
    ) -> BindingResult<Bound<'py, PyList>> {
        let py = feed.py();
        let signature = self.session.signature();
        let output_names: Option<Vec<PyBackedStr>> =
            output_names.extract().map_err(|_| Error::input("output_names must be a list of str, or None"))?;
        let output_indices =
            output_names.iter().flatten().map(|name| signature.output_index(name)).collect::<Result<Vec<_>, _>>()?;

        let inputs = self.feed_converter.convert_feed(feed, signature, &self.model)?;
        let mut outputs = self.run_on_values(py, &inputs, run_options)?;
        if !output_indices.is_empty() {
            outputs = output_indices.iter().map(|&index| outputs[index].clone()).collect();
        }
        Ok(PyList::new(py, export_values(py, outputs)?)?)
    }

    fn serialize_model<'py>(&self, py: Python<'py>) -> Bound<'py, PyBytes> {
        PyBytes::new(py, &self.model.to_bytes())
    }

    fn get_required_inputs<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyAny>>> {
        export_specs(py, self.session.signature().required_inputs())
    }

    /// Returns the inputs that have a default value.
    fn get_optional_inputs<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let signature = self.session.signature();
        export_specs(py, &signature.inputs[signature.required_inputs().len()..])
    }

    fn get_outputs<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyAny>>> {
        export_specs(py, &self.session.signature().outputs)
    }
}

impl Session {
    /// Runs the model, and releases the GIL unless the run is expected to be short.
    fn run_on_values(
        &self,
        py: Python<'_>,
        inputs: &[Value],
        run_options: Option<&Bound<'_, PyAny>>,
    ) -> BindingResult<Vec<Value>> {
        let element_count: usize = inputs.iter().map(|input| input.tensor().map_or(1, |tensor| tensor.len())).sum();
        let run_with_timer = |options: RunOptions<'_>| {
            let start_time = Instant::now();
            let outputs = self.session.run_with_options(inputs, options)?;
            self.record_duration(element_count, start_time.elapsed());
            Ok(outputs)
        };

        let is_short = element_count < self.short_run_element_limit.load(Ordering::Relaxed);
        if is_short && run_options.is_none() {
            return Ok(run_with_timer(RunOptions::default())?);
        }
        let interrupt = Interrupt::new(run_options)?;
        let run = || interrupt.with_run_options(run_with_timer);
        if is_short { interrupt.check_result(py, run()) } else { interrupt.run_detached(py, run) }
    }

    fn record_duration(&self, element_count: usize, duration: Duration) {
        // The duration of a loop does not depend on the input size alone.
        if duration < MAX_SHORT_RUN_DURATION && !self.has_loop {
            self.short_run_element_limit.fetch_max(element_count + 1, Ordering::Relaxed);
        } else {
            self.short_run_element_limit.fetch_min(element_count, Ordering::Relaxed);
        }
    }
}

fn serialize_metadata(model: &Model) -> String {
    let proto = model.proto();
    let graph = model.graph();
    let custom_metadata: serde_json::Map<_, _> =
        proto.metadata_props.iter().map(|entry| (entry.key().to_owned(), entry.value().into())).collect();
    let metadata = json!({
        "producer_name": proto.producer_name(),
        "graph_name": graph.name(),
        "graph_description": graph.doc_string(),
        "domain": proto.domain(),
        "description": proto.doc_string(),
        "version": proto.model_version(),
        "custom_metadata_map": custom_metadata,
    });
    metadata.to_string()
}

fn export_specs<'py>(py: Python<'py>, specs: &[ValueSpec]) -> PyResult<Vec<Bound<'py, PyAny>>> {
    specs.iter().map(|spec| export_spec(py, spec)).collect()
}

/// Returns the name, type and shape of an input or output, in the format of onnxruntime's `NodeArg`.
fn export_spec<'py>(py: Python<'py>, spec: &ValueSpec) -> PyResult<Bound<'py, PyAny>> {
    let dims = spec.fact.tensor().ok().and_then(|tensor| tensor.dims.as_deref()).unwrap_or_default();
    let shape = dims.iter().map(|dim| match dim {
        Dim::Named(name) => name.as_str().into_bound_py_any(py),
        _ => dim.size().into_bound_py_any(py),
    });
    (&spec.name, format_type(&spec.fact), shape.collect::<PyResult<Vec<_>>>()?).into_bound_py_any(py)
}

fn format_type(fact: &Fact) -> String {
    match fact {
        Fact::Tensor(tensor) => format!("tensor({})", tensor.element_type),
        Fact::Sequence(item) => format!("seq({})", format_type(item)),
        Fact::Optional(item) => format!("optional({})", format_type(item)),
        Fact::Map(key_type, value_type) => format!("map({key_type},tensor({value_type}))"),
        Fact::Unknown => "undefined".to_owned(),
    }
}
