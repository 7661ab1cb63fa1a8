//! The hidden command `veronnx worker`, and the client that starts it.

use std::process::Command;
use std::time::Duration;

use veronnx_onnx_ir::Result;
use veronnx_validate::Settings;
use veronnx_validate::worker::{Worker, serve};

use super::options::GlobalOptions;
use super::target::Target;
use super::{Exit, interrupt};
use crate::backends::BackendKind;

/// Creates a worker that inherits `global_options`, and that Ctrl-C cancels.
pub(super) fn create_worker(
    global_options: GlobalOptions,
    mut command: Command,
    settings: Settings,
    timeout: Duration,
) -> Worker {
    command.arg("worker");
    if let Some(thread_count) = global_options.thread_count {
        command.arg(format!("--threads={thread_count}"));
    }
    if global_options.explain {
        command.arg("--explain");
    }
    Worker::new(command, settings, timeout)
        .with_cancellation(interrupt::is_requested)
        .with_log_forwarding(global_options.explain)
}

pub(super) fn serve_requests(GlobalOptions { thread_count, .. }: GlobalOptions) -> Result<Exit> {
    let baseline = BackendKind::CpuPlain.open(thread_count)?;
    let create_reference_runtime = || BackendKind::reference_runtime(thread_count);
    let open_backend = |name: &str| name.parse::<BackendKind>()?.open(thread_count);
    serve::<Target>(&baseline, create_reference_runtime, open_backend)?;
    Ok(Exit::Success)
}
