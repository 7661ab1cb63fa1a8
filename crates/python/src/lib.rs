//! `veronnx._native`. The Python package wraps this extension module, and `_native.pyi` holds its type stubs.

mod borrowed_array;
mod convert;
mod dtypes;
mod errors;
mod feed;
mod inputs;
mod interrupt;
mod json;
mod outputs;
mod scenario;
mod session;
mod source;
mod statistics;
mod tables;
mod validation;

use pyo3::pymodule;

#[pymodule]
mod _native {
    use std::ffi::OsString;
    use std::path::PathBuf;
    use std::process::Command;

    use pyo3::prelude::*;
    use veronnx::validate::bench;

    #[pymodule_export]
    use crate::convert::{convert_booster, detect_booster_library, write_tree_ensemble};
    #[pymodule_export]
    use crate::scenario::Scenario;
    #[pymodule_export]
    use crate::session::Session;
    #[pymodule_export]
    use crate::statistics::{Stats, compute_stats, list_items};
    #[pymodule_export]
    use crate::tables::TableBinder;
    #[pymodule_export]
    use crate::validation::{
        check_source, compare_outputs, format_html_report, format_text_report, generate_probes, summarize_timing,
        validate_scenario,
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
    #[pymodule_export]
    const HAS_GPU: bool = cfg!(feature = "gpu");
    #[pymodule_export]
    const BATCH_SIZES: [usize; bench::BATCH_SIZES.len()] = bench::BATCH_SIZES;

    fn get_interpreter_path(py: Python<'_>) -> PyResult<PathBuf> {
        py.import("sys")?.getattr("executable")?.extract()
    }

    #[pymodule_init]
    fn init(module: &Bound<'_, PyModule>) {
        // An embedded interpreter has no executable.
        if let Ok(interpreter_path) = get_interpreter_path(module.py()) {
            veronnx_runtime_ort::OnnxRuntime::set_python_interpreter(interpreter_path);
        }
    }

    #[pyfunction]
    fn get_machine_id() -> &'static str {
        bench::get_machine_id()
    }

    #[pyfunction]
    fn main(py: Python<'_>, args: Vec<OsString>) -> PyResult<u8> {
        let mut worker_command = Command::new(get_interpreter_path(py)?);
        // Without -P, a veronnx.py in the working directory would run instead.
        worker_command.args(["-P", "-m", "veronnx"]);
        Ok(py.detach(|| veronnx::cli::main(args, worker_command)) as u8)
    }
}
