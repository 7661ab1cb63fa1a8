//! Finds and loads onnxruntime's shared library, once per process.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use ort::environment::Environment;
use ort::logging::LogLevel;
use veronnx_onnx_ir::{Error, Result};

const LIBRARY_PATH_VARIABLE: &str = "ORT_DYLIB_PATH";

/// Prints the directory of the pip package without importing it, and without searching the working directory.
const FIND_PACKAGE_SCRIPT: &str = "import sys; sys.path[:] = filter(None, sys.path); import importlib.util; \
    print(importlib.util.find_spec('onnxruntime').submodule_search_locations[0])";

/// The interpreter whose packages are searched. The default is the first one on `PATH`.
pub(crate) static PYTHON_INTERPRETER: OnceLock<PathBuf> = OnceLock::new();

pub(crate) struct Library {
    pub environment: Environment,
    /// Includes the version.
    pub file_name: String,
}

impl Library {
    pub fn get_or_load() -> Result<&'static Self> {
        static LIBRARY: OnceLock<Result<Library>> = OnceLock::new();
        LIBRARY.get_or_init(Self::load).as_ref().map_err(Error::clone)
    }

    fn load() -> Result<Self> {
        let configured_path = std::env::var_os(LIBRARY_PATH_VARIABLE).filter(|path| !path.is_empty());
        let path = configured_path.map(PathBuf::from).or_else(find_pip_library).ok_or_else(|| {
            Error::backend(format_args!(
                "onnxruntime was not found. Run `pip install onnxruntime`, \
                 or set {LIBRARY_PATH_VARIABLE} to the path of its shared library"
            ))
        })?;

        let create_load_error =
            |cause: &dyn Display| Error::backend(format_args!("cannot load onnxruntime: {cause}")).with_file(&path);
        let builder = ort::init_from(&path).map_err(|error| create_load_error(&error))?;
        let environment = builder.with_telemetry(false).build().map_err(|error| create_load_error(&error))?;
        environment.set_log_level(LogLevel::Fatal);
        Ok(Self { environment, file_name: path.file_name().unwrap_or_default().display().to_string() })
    }
}

fn find_pip_library() -> Option<PathBuf> {
    let interpreter = PYTHON_INTERPRETER.get_or_init(|| if cfg!(windows) { "python" } else { "python3" }.into());
    let output = Command::new(interpreter).args(["-c", FIND_PACKAGE_SCRIPT]).output().ok()?;
    if !output.status.success() {
        return None;
    }

    let library_directory = Path::new(str::from_utf8(&output.stdout).ok()?.trim_end()).join("capi");
    library_directory.read_dir().ok()?.flatten().map(|entry| entry.path()).find(|path| {
        let file_name = path.file_name().unwrap_or_default().to_string_lossy();
        file_name.starts_with("libonnxruntime.") || file_name == "onnxruntime.dll"
    })
}
