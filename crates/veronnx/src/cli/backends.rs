//! `veronnx backends` and `veronnx adapters`

use std::process::Command;
use std::time::Duration;

use serde::Serialize;
use veronnx_onnx_ir::Result;
use veronnx_report::format_table;
use veronnx_validate::Settings;

use super::Exit;
use super::options::GlobalOptions;
use super::worker::create_worker;
use crate::backends::BackendKind;

const DRIVER_STARTUP_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Serialize)]
struct BackendStatus {
    backend: &'static str,
    available: bool,
    hardware: Option<String>,
    /// The reason that the backend is not available.
    reason: Option<String>,
}

/// Opens each backend in a worker, since a faulty driver may crash the process that loads it.
pub(super) fn list_backends(global_options: GlobalOptions, worker_command: Command) -> Result<Exit> {
    let mut worker = create_worker(global_options, worker_command, Settings::default(), DRIVER_STARTUP_TIMEOUT);
    let statuses = BackendKind::ALL.map(|kind| {
        let backend = kind.name();
        match worker.open_backend(backend) {
            Ok(info) => BackendStatus { backend, available: true, hardware: Some(info.hardware), reason: None },
            Err(error) => BackendStatus { backend, available: false, hardware: None, reason: Some(error.to_string()) },
        }
    });
    global_options.print_result(&statuses, |statuses| {
        let rows = statuses.iter().map(|status| {
            let availability = if status.available { "yes" } else { "no" };
            let details = status.hardware.as_deref().or(status.reason.as_deref()).unwrap_or_default();
            [status.backend, availability, details].map(str::to_owned)
        });
        format_table(["backend", "available", "details"], rows) + "\n"
    })?;
    Ok(Exit::Success)
}

pub(super) fn list_adapters(global_options: GlobalOptions) -> Result<Exit> {
    global_options.print_result(&crate::backends::list_adapters()?, |adapter_names| {
        let rows = adapter_names.iter().enumerate().map(|(index, name)| [index.to_string(), name.clone()]);
        format_table([">VERONNX_ADAPTER", "adapter"], rows) + "\n"
    })?;
    Ok(Exit::Success)
}
