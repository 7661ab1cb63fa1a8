//! Compiles kernels on first use, and launches them.

use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::sync::{Arc, LazyLock, Mutex, PoisonError};
use std::time::{Duration, Instant};

use burn::cubecl::ir::{UIntKind, metadata::Info};
use burn::cubecl::prelude::*;
use burn::cubecl::server::KernelArguments;
use burn::cubecl::{CubeKernel, PrecompiledSource, calculate_cube_count_elemwise};
use veronnx_onnx_ir::{Error, Result};

use super::value::ShaderValue;
use super::{TRACE, Trace, emit_expression, emit_statement};
use crate::buffer::ErrorFlag;
use crate::context::Gpu;
use crate::limits::{MAX_WORKGROUPS, WORKGROUP_SIZE};
use crate::scalar_type::ScalarType;

/// The WGSL expression of a workgroup's index in a two-dimensional launch.
const WORKGROUP_INDEX: &str = "workgroup_id.y * num_workgroups.x + workgroup_id.x";

thread_local! {
    static COMPILE_TIME: Cell<Duration> = Cell::default();
    static ERROR_FLAGS: RefCell<Vec<Arc<ErrorFlag>>> = RefCell::default();
}

/// Returns the time that this thread has spent compiling kernels since the previous call.
pub(crate) fn take_compile_time() -> Duration {
    COMPILE_TIME.take()
}

/// Returns the error flags of this thread's launches since the previous call.
pub(crate) fn take_error_flags() -> Vec<Arc<ErrorFlag>> {
    ERROR_FLAGS.take()
}

/// The WGSL source of a kernel, without the library functions that it calls.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct ShaderSource(Arc<str>);

impl ShaderSource {
    fn from_trace(Trace { globals, prologue, body, bindings, .. }: &Trace) -> Self {
        Self(Arc::from(format!(
            "{globals}@group(0) @binding({}) var<storage, read_write> params: array<u32>;
            @compute @workgroup_size({WORKGROUP_SIZE}) fn main(
                @builtin(workgroup_id) workgroup_id: vec3<u32>,
                @builtin(num_workgroups) num_workgroups: vec3<u32>,
                @builtin(local_invocation_index) local_index: u32,
            ) {{\n{prologue}{body}}}",
            bindings.len()
        )))
    }

    /// Returns the source preceded by the functions of `functions.wgsl` that it calls, directly or indirectly.
    fn link_functions(&self) -> String {
        let mut source = self.0.to_string();
        for function in include_str!("functions.wgsl").rsplit("\n\n") {
            let call_prefix = function.split_once("fn ").and_then(|(_, rest)| rest.split_inclusive('(').next());
            if call_prefix.is_some_and(|call_prefix| source.contains(call_prefix)) {
                source = format!("{function}\n{source}");
            }
        }
        source
    }
}

impl KernelMetadata for ShaderSource {
    fn id(&self) -> KernelId {
        // Every index is clamped and every loop is bounded, so the driver's checks are unnecessary.
        KernelId::new::<Self>().info(self.clone()).mode(ExecutionMode::Unchecked)
    }

    fn address_type(&self) -> ElemType {
        UIntKind::U32.into()
    }
}

impl CubeKernel for ShaderSource {
    fn define(&self) -> KernelDefinition {
        let settings =
            KernelSettings::new(CubeDim::new_1d(WORKGROUP_SIZE as u32).0, ExecutionMode::Unchecked, AddressType::U32);
        KernelDefinition { body: Scope::root(settings.clone()), settings, info: Info::default() }
    }

    fn source(&self) -> Option<PrecompiledSource> {
        Some(PrecompiledSource { source: self.link_functions(), entrypoint_name: "main".to_owned(), lang: "wgsl" })
    }
}

impl Gpu {
    /// If `cache_key` is new, compiles its kernel by calling `launch_empty`, and records the compile time.
    fn compile_once(&self, cache_key: &str, launch_empty: impl FnOnce()) -> Result<()> {
        static COMPILED_KEYS: LazyLock<Mutex<HashSet<String>>> = LazyLock::new(Mutex::default);
        let lock_keys = || COMPILED_KEYS.lock().unwrap_or_else(PoisonError::into_inner);
        if lock_keys().contains(cache_key) {
            return Ok(());
        }

        self.synchronize()?;
        let start = Instant::now();
        launch_empty();
        self.synchronize()?;
        COMPILE_TIME.set(COMPILE_TIME.get() + start.elapsed());
        lock_keys().insert(cache_key.to_owned());
        Ok(())
    }

    /// Traces a shader and runs it in `workgroup_count` workgroups.
    /// `trace_body` receives the workgroup index and the local invocation index.
    pub(crate) fn launch_shader(
        &self,
        workgroup_count: usize,
        trace_body: impl FnOnce(ShaderValue, ShaderValue),
    ) -> Result<()> {
        TRACE.take();
        emit_statement(format_args!("if ({WORKGROUP_INDEX} >= params[1]) {{ return; }}"));
        let workgroup_index = emit_expression(ScalarType::I32, format_args!("i32({WORKGROUP_INDEX})"));
        let local_index = emit_expression(ScalarType::I32, "i32(local_index)");
        trace_body(workgroup_index, local_index);
        let trace = TRACE.take();

        let binding_count = trace.bindings.len() + 1;
        if binding_count > self.adapter.max_bindings {
            return Err(Error::unsupported(format_args!(
                "the node needs {binding_count} buffer bindings, which exceeds this GPU's limit of {}: \
                 use smaller batches",
                self.adapter.max_bindings
            )));
        }

        let source = ShaderSource::from_trace(&trace);
        let dispatch = |workgroup_count: usize| {
            let words = [&[0, workgroup_count as u32], &trace.params[..]].concat();
            let params = self.client().create_from_slice(bytemuck::cast_slice(&words));
            let buffers = trace.bindings.iter().chain([&params]).map(|handle| handle.clone().binding()).collect();
            let grid_height = workgroup_count.div_ceil(MAX_WORKGROUPS).max(1);
            let grid = CubeCount::Static(workgroup_count.div_ceil(grid_height).max(1) as u32, grid_height as u32, 1);
            self.client().launch(Box::new(source.clone()), grid, KernelArguments::new().with_buffers(buffers));
            params
        };
        self.compile_once(&source.0, || drop(dispatch(0)))?;
        let params = dispatch(workgroup_count);

        if !trace.error_messages.is_empty() {
            let flag = Arc::new(ErrorFlag { params, messages: trace.error_messages });
            ERROR_FLAGS.with_borrow_mut(|flags| flags.push(flag));
        }
        Ok(())
    }

    /// Calls `launch(row_count)`, which launches `#[cube]` kernels.
    /// If `cache_key` is new, `launch(0)` compiles them first.
    pub(crate) fn launch_cube(
        &self,
        cache_key: &str,
        row_count: usize,
        launch: impl Fn(usize) -> Result<()>,
    ) -> Result<()> {
        self.compile_once(cache_key, || drop(launch(0)))?;
        launch(row_count)
    }

    /// Returns the grid and the workgroup size for at least `invocation_count` invocations of a `#[cube]` kernel.
    pub(crate) fn compute_launch_size(&self, invocation_count: usize) -> (CubeCount, CubeDim) {
        let workgroup_size = CubeDim::new_1d(WORKGROUP_SIZE as u32);
        (calculate_cube_count_elemwise(self.client(), invocation_count.max(1), workgroup_size), workgroup_size)
    }
}
