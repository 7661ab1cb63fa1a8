//! Parses the profile that onnxruntime writes, whose times are whole microseconds.

use std::collections::HashSet;
use std::time::Duration;

use serde::Deserialize;
use veronnx_onnx_ir::{Error, Result};
use veronnx_runtime::{Placement, PlannedNode};

/// The name of the event that spans a whole run. It follows the events of the run's nodes.
const RUN_EVENT_NAME: &str = "model_run";

/// One execution of a node.
pub(crate) struct NodeCall {
    pub node_name: String,
    op_type: String,
    /// The offset from the start of the run.
    pub start: Duration,
    pub elapsed: Duration,
}

impl NodeCall {
    fn is_control_flow(&self) -> bool {
        matches!(&*self.op_type, "If" | "Loop" | "Scan")
    }
}

#[derive(Deserialize)]
struct TraceEvent {
    name: String,
    #[serde(rename = "ts")]
    start_microseconds: u64,
    #[serde(rename = "dur")]
    duration_microseconds: u64,
    args: EventArguments,
}

#[derive(Deserialize)]
struct EventArguments {
    op_name: Option<String>,
}

/// Parses the node calls of the last run in `profile_json`, in order of completion.
pub(crate) fn parse_last_run(profile_json: &[u8]) -> Result<Vec<NodeCall>> {
    let events: Vec<TraceEvent> = serde_json::from_slice(profile_json)
        .map_err(|error| Error::backend(format_args!("cannot parse onnxruntime's profile: {error}")))?;
    let run_events = events.rsplit(|event| event.name == RUN_EVENT_NAME).nth(1).unwrap_or_default();
    let run_start =
        events.iter().rfind(|event| event.name == RUN_EVENT_NAME).map_or(0, |event| event.start_microseconds);

    let parse_call = |event: &TraceEvent| {
        Some(NodeCall {
            node_name: event.name.strip_suffix("_kernel_time")?.to_owned(),
            op_type: event.args.op_name.clone()?,
            start: Duration::from_micros(event.start_microseconds.saturating_sub(run_start)),
            elapsed: Duration::from_micros(event.duration_microseconds),
        })
    };
    Ok(run_events.iter().filter_map(parse_call).collect())
}

/// Lists each node of `calls` once. A node's owner is the first control-flow node that starts before and ends after it.
pub(crate) fn list_nodes(calls: &[NodeCall]) -> Vec<PlannedNode> {
    let mut seen_names = HashSet::new();
    let first_calls: Vec<_> = calls.iter().filter(|call| seen_names.insert(&call.node_name)).collect();

    let mut nodes = Vec::new();
    for (index, call) in first_calls.iter().enumerate() {
        let owner = (index + 1..first_calls.len()).find(|&later_index| {
            let candidate = first_calls[later_index];
            candidate.is_control_flow() && candidate.start < call.start
        });
        nodes.push(PlannedNode {
            name: call.node_name.clone(),
            op_type: call.op_type.clone(),
            parent_index: owner,
            placement: Placement::Host,
        });
    }
    nodes
}
