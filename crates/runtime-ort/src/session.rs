//! A model loaded in onnxruntime.

use std::collections::HashMap;
use std::num::NonZeroUsize;
use std::path::Path;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use bytes::Bytes;
use ort::logging::LogLevel;
use ort::session::builder::GraphOptimizationLevel;
use ort::session::{Session as NativeSession, SessionInputValue, SessionOutputs};
use veronnx_onnx_ir::proto::ValueInfoProto;
use veronnx_onnx_ir::{Error, Fact, Model, Result, Signature, Value, files};
use veronnx_runtime::{Activity, LoadOptions, Observer, PlannedNode, Session};

use crate::error::convert_error;
use crate::library::Library;
use crate::profile::{list_nodes, parse_last_run};
use crate::values::{convert_input, convert_output};
use crate::zipmap::{ZipMapOutput, serialize_with_matrices};

/// The settings with which a model is loaded.
pub(crate) struct SessionConfig {
    pub library: &'static Library,
    pub thread_count: NonZeroUsize,
    pub options: LoadOptions,
}

impl SessionConfig {
    /// Loads `model_bytes`. With a `profile_prefix`, the session writes a profile to a path with that prefix.
    fn create_session(&self, model_bytes: &[u8], profile_prefix: Option<&Path>) -> Result<NativeSession> {
        let level = if self.options.optimize { GraphOptimizationLevel::All } else { GraphOptimizationLevel::Disable };
        let mut builder = NativeSession::builder(&self.library.environment).map_err(convert_error)?;
        builder = builder.with_intra_threads(self.thread_count.get()).map_err(convert_error)?;
        // Every error is returned, so the log would only repeat it.
        builder = builder.with_log_level(LogLevel::Fatal).map_err(convert_error)?;
        if let Some(prefix) = profile_prefix {
            builder = builder.with_profiling(prefix).map_err(convert_error)?;
        }
        builder = builder.with_optimization_level(level).map_err(convert_error)?;
        builder.commit_from_memory(model_bytes).map_err(convert_error)
    }
}

pub(crate) struct OrtSession {
    session: Mutex<NativeSession>,
    signature: Signature,
    zipmaps: Vec<ZipMapOutput>,
    config: SessionConfig,
    /// onnxruntime has no observer callbacks, so an observed run loads the model again.
    model_bytes: Bytes,
    nodes: OnceLock<Vec<PlannedNode>>,
}

impl OrtSession {
    pub fn new(config: SessionConfig, model: &Model) -> Result<Self> {
        let zipmaps = ZipMapOutput::find_all(model);
        let model_bytes = serialize_with_matrices(model, &zipmaps);
        let session = Mutex::new(config.create_session(&model_bytes, None)?);
        Ok(Self { session, signature: model.signature()?, zipmaps, config, model_bytes, nodes: OnceLock::new() })
    }

    fn lock_session(&self) -> MutexGuard<'_, NativeSession> {
        self.session.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn convert_inputs<'a>(&'a self, inputs: &'a [Value]) -> Result<Vec<(&'a str, SessionInputValue<'a>)>> {
        self.signature.check(inputs)?;
        let named_inputs = self.signature.inputs.iter().zip(inputs);
        named_inputs.map(|(spec, value)| Ok((spec.name.as_str(), convert_input(value)?))).collect()
    }

    /// Converts the outputs of the signature among `outputs`.
    fn convert_outputs(&self, outputs: &SessionOutputs<'_>) -> Result<Vec<Value>> {
        let read_zipmap = |name: &str| {
            let zipmap = self.zipmaps.iter().find(|zipmap| zipmap.output_name == name)?;
            zipmap.create_sequence(&read_output(outputs, &zipmap.matrix_name).ok()?)
        };
        let output_names = self.signature.outputs.iter().map(|spec| &spec.name);
        output_names.map(|name| read_zipmap(name).map_or_else(|| read_output(outputs, name), Ok)).collect()
    }

    fn run_session(&self, session: &mut NativeSession, inputs: &[Value]) -> Result<Vec<Value>> {
        let outputs = session.run(self.convert_inputs(inputs)?).map_err(convert_error)?;
        self.convert_outputs(&outputs)
    }

    /// Makes every value of the main graph an output, which also prevents the fusion of its node.
    fn observe_values(&self, inputs: &[Value], observer: &mut dyn Observer) -> Result<Vec<Value>> {
        let mut proto = Model::from_bytes(self.model_bytes.clone())?.into_proto();
        let graph = proto.graph.get_or_insert_default();
        let value_names: Vec<_> =
            graph.node.iter().flat_map(|node| &node.output).filter(|name| !name.is_empty()).cloned().collect();
        let is_intermediate = |name: &&String| graph.output.iter().all(|output| output.name() != *name);
        let intermediate_names: Vec<_> = value_names.iter().filter(is_intermediate).collect();
        graph.output.extend(intermediate_names.into_iter().map(|name| ValueInfoProto::new(name, &Fact::Unknown)));

        let mut session = self.config.create_session(&Model::from_proto(proto)?.to_bytes(), None)?;
        let outputs = session.run(self.convert_inputs(inputs)?).map_err(convert_error)?;
        for name in &value_names {
            // An intermediate value of an unsupported type is skipped.
            if let Ok(value) = read_output(&outputs, name) {
                observer.on_value(name, &value);
            }
        }
        self.convert_outputs(&outputs)
    }

    fn observe_timings(&self, inputs: &[Value], observer: &mut dyn Observer) -> Result<Vec<Value>> {
        let profile_directory = tempfile::tempdir().map_err(|error| Error::io(&std::env::temp_dir(), error))?;
        let profile_prefix = profile_directory.path().join("profile");
        let mut session = self.config.create_session(&self.model_bytes, Some(&profile_prefix))?;
        // The first run allocates buffers, so it is only a warm-up.
        self.run_session(&mut session, inputs)?;
        let outputs = self.run_session(&mut session, inputs)?;

        let profile_path = session.end_profiling().map_err(convert_error)?;
        let calls = parse_last_run(&files::read(Path::new(&profile_path))?)?;
        let nodes = self.nodes.get_or_init(|| list_nodes(&calls));
        let node_indices: HashMap<_, _> = nodes.iter().enumerate().map(|(index, node)| (&node.name, index)).collect();
        for call in &calls {
            if let Some(&index) = node_indices.get(&call.node_name) {
                observer.on_recorded_step(Activity::Node(index), call.start, call.elapsed);
            }
        }
        Ok(outputs)
    }
}

fn read_output(outputs: &SessionOutputs<'_>, name: &str) -> Result<Value> {
    match outputs.get(name) {
        Some(output) => convert_output(output),
        None => Err(Error::backend(format_args!("onnxruntime returned no output '{name}'"))),
    }
}

impl Session for OrtSession {
    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn nodes(&self) -> &[PlannedNode] {
        self.nodes.get().map_or(&[], Vec::as_slice)
    }

    fn run(&self, inputs: &[Value]) -> Result<Vec<Value>> {
        self.run_session(&mut self.lock_session(), inputs)
    }

    fn time_run(&self, inputs: &[Value]) -> Result<Duration> {
        let named_inputs = self.convert_inputs(inputs)?;
        let mut session = self.lock_session();
        let start = Instant::now();
        drop(session.run(named_inputs).map_err(convert_error)?);
        Ok(start.elapsed())
    }

    fn observe(&self, inputs: &[Value], observer: &mut dyn Observer) -> Result<Vec<Value>> {
        if observer.requires_values() {
            self.observe_values(inputs, observer)
        } else {
            self.observe_timings(inputs, observer)
        }
    }
}
