//! Crash handling of the worker process.
#![cfg(unix)]

use std::process::Command;
use std::time::Duration;

use veronnx_validate::worker::Worker;
use veronnx_validate::{BackendInfo, ScenarioDirectory, Settings, Status};

#[test]
fn worker_crash_reports_stderr_tail() {
    let mut command = Command::new("sh");
    command.args(["-c", "echo driver log line; echo out of memory >&2; kill -ABRT $$"]);
    let mut worker = Worker::new(command, Settings::default(), Duration::from_secs(60));
    let backend = BackendInfo { name: "crashing".to_owned(), hardware: String::new() };
    for name in ["first", "second"] {
        let source = ScenarioDirectory { name: name.to_owned(), path: name.into() };
        let result = worker.validate(&source, &backend, true).unwrap().unwrap();
        assert_eq!(result.scenario, name);
        assert_eq!(result.status, Status::Crashed);
        let cause = result.cause.unwrap();
        assert!(cause.contains("SIGABRT") && cause.ends_with("out of memory"), "{cause}");
    }
}
