//! The worker's side of the worker protocol.

use std::collections::HashMap;
use std::io::{self, Write};
use std::sync::{Arc, mpsc};
use std::{process, thread};

use serde::de::DeserializeOwned;
use veronnx_onnx_ir::{Error, Result};
use veronnx_runtime::{Backend, LoadOptions};

use super::{REPLY_PREFIX, Reply, Request};
use crate::backend_info::BackendInfo;
use crate::diagnosis::ReferenceRuntime;
use crate::result::ValidationResult;
use crate::scenario::Source;
use crate::validator::Validator;

/// Serves the requests of a [`Worker`](super::Worker) whose sources have the type `S`.
/// The process exits when the parent closes standard input.
///
/// `open_backend` is called at most once for each backend name.
pub fn serve<S: Source + DeserializeOwned>(
    baseline: &Arc<dyn Backend>,
    create_reference_runtime: impl Fn() -> ReferenceRuntime,
    open_backend: impl Fn(&str) -> Result<Arc<dyn Backend>>,
) -> Result<()> {
    let mut backends = HashMap::new();
    let mut get_backend = |name: String| backends.entry(name).or_insert_with_key(|name| open_backend(name)).clone();
    let mut validator = None;
    for line in spawn_stdin_reader() {
        match serde_json::from_str::<Request<S>>(&line).map_err(Error::backend)? {
            Request::Start(settings) => {
                validator = Some(
                    Validator::new(Arc::clone(baseline), settings).with_reference_runtime(create_reference_runtime()),
                );
            }
            Request::Open { backend } => match get_backend(backend) {
                Ok(backend) => send_reply(&Reply::Opened(BackendInfo::from_backend(&*backend))),
                Err(error) => send_reply(&Reply::Unavailable(error.to_string())),
            },
            Request::Validate { source, backend, optimize } => {
                let Some(validator) = &mut validator else {
                    return Err(Error::backend("worker protocol error: received `Validate` before `Start`"));
                };
                let backend = get_backend(backend)?;
                send_result(validator.validate(&source, &*backend, LoadOptions { optimize }, &mut send_progress));
            }
        }
    }
    Ok(())
}

/// Reads standard input on another thread, so that the process exits at end of input even if a validation hangs.
fn spawn_stdin_reader() -> mpsc::Receiver<String> {
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || {
        for line in io::stdin().lines().map_while(io::Result::ok) {
            if sender.send(line).is_err() {
                break;
            }
        }
        process::exit(0)
    });
    receiver
}

fn send_progress(partial_result: &ValidationResult) {
    send_reply(&Reply::Progress(Box::new(partial_result.clone())));
}

fn send_result(result: Option<ValidationResult>) {
    let fixed_model = result.as_ref().and_then(|result| result.diagnosis.as_ref()?.fixed_model.as_deref());
    send_reply(&Reply::Finished { fixed_model: fixed_model.map(<[u8]>::to_vec), result: result.map(Box::new) });
}

fn send_reply(reply: &Reply) {
    let line = serde_json::to_string(reply).expect("a reply has only string keys");
    // If the parent has exited, the thread that reads standard input terminates the process.
    _ = writeln!(io::stdout(), "{REPLY_PREFIX}{line}");
}
