//! Converts failures of burn and of the driver to errors.

use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::LazyLock;

use veronnx_onnx_ir::{Error, Result};

/// Fails in a forked child of the process that opened the GPU: the child has no driver threads, so a call would hang.
pub(crate) fn check_not_forked() -> Result<()> {
    static OWNER_PROCESS_ID: LazyLock<u32> = LazyLock::new(std::process::id);
    if *OWNER_PROCESS_ID != std::process::id() {
        return Err(Error::backend(
            "the GPU was opened before a fork and cannot be used in the child process: \
             spawn the process, or use the cpu backend",
        ));
    }
    Ok(())
}

/// Runs `operation` and converts a panic to an error, because burn reports many failures by panicking.
pub(crate) fn catch_panics<T>(operation: impl FnOnce() -> Result<T>) -> Result<T> {
    check_not_forked()?;
    catch_unwind(AssertUnwindSafe(operation)).unwrap_or_else(|payload| {
        let message =
            payload.downcast_ref::<String>().map(String::as_str).or_else(|| payload.downcast_ref::<&str>().copied());
        Err(to_backend_error(message.unwrap_or("panic without a message")))
    })
}

pub(crate) fn to_backend_error(cause: impl Display) -> Error {
    Error::backend(format_args!("the GPU failed: {cause}"))
}
