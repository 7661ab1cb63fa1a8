//! Validation in a child process, so that a crash or a hang affects only one result.
//!
//! The parent and the worker exchange lines of JSON over the worker's standard input and output.

mod client;
mod process;
mod server;

pub use client::Worker;
use serde::{Deserialize, Serialize};
pub use server::serve;

use crate::backend_info::BackendInfo;
use crate::result::ValidationResult;
use crate::settings::Settings;

/// Precedes each reply, since a driver or a logger may also write to standard output.
const REPLY_PREFIX: &str = "\u{1e}veronnx ";

/// A message from the parent. `S` is a [`Source`](crate::Source).
#[derive(Serialize, Deserialize)]
enum Request<S> {
    /// The first request to each process. It has no reply.
    Start(Settings),
    Open {
        backend: String,
    },
    Validate {
        source: S,
        backend: String,
        optimize: bool,
    },
}

/// A message from the worker.
#[derive(Debug, Serialize, Deserialize)]
enum Reply {
    Opened(BackendInfo),
    Unavailable(String),
    /// The result that applies if no further reply follows.
    Progress(Box<ValidationResult>),
    /// `fixed_model` is sent separately, because the serialized form of a result omits it.
    Finished {
        result: Option<Box<ValidationResult>>,
        fixed_model: Option<Vec<u8>>,
    },
}
