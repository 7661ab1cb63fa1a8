//! The `tracing` spans and events that explain how a model was loaded.
//!
//! All have level `DEBUG`, and none is emitted during a run.
//!
//! | Target | Span name or event message | Fields |
//! |---|---|---|
//! | `veronnx::pass` | span `pass` | `name` |
//! | `veronnx::fusion` | `fusion applied` | `pattern`, `op_type`, `replaced` |
//! | `veronnx::fusion` | `fusion rejected` | `pattern`, `node`, `op_type`, `reason` |
//! | `veronnx::placement` | `node placed` | `node`, `op_type`, `placement`, `reason` |

use std::fmt::Display;

use tracing::span::EnteredSpan;
use veronnx_onnx_ir::NodeLabel;

use crate::backend::{Placement, PlannedNode};

/// The target of the span around each pass.
pub const PASS_TARGET: &str = "veronnx::pass";
/// The target of the events about fusions.
pub const FUSION_TARGET: &str = "veronnx::fusion";
/// The target of the events about the placement of nodes.
pub const PLACEMENT_TARGET: &str = "veronnx::placement";

/// Enters the span of the pass `name`. The span ends when the result is dropped.
pub fn enter_pass(name: &'static str) -> EnteredSpan {
    tracing::debug_span!(target: PASS_TARGET, "pass", name).entered()
}

/// Logs that `pattern` replaced the nodes `replaced` with one node of type `op_type`.
pub fn log_fusion<'a>(pattern: &str, op_type: &str, replaced: impl IntoIterator<Item = &'a NodeLabel>) {
    // The macro evaluates its fields only if a subscriber has enabled the event.
    tracing::debug!(target: FUSION_TARGET, pattern, op_type, replaced = %format_labels(replaced), "fusion applied");
}

/// Logs that `pattern` was not applied to the candidate `node`, for `reason`.
pub fn log_rejection(pattern: &str, node: &NodeLabel, reason: impl Display) {
    tracing::debug!(
        target: FUSION_TARGET,
        pattern,
        node = node.name,
        op_type = node.op_type,
        %reason,
        "fusion rejected"
    );
}

/// Logs where `node` runs, and the `reason`.
pub(crate) fn log_placement(node: &PlannedNode, reason: &str) {
    let placement = match node.placement {
        Placement::Host => "host",
        Placement::Device => "device",
        Placement::Fallback(_) => "fallback",
    };
    tracing::debug!(
        target: PLACEMENT_TARGET,
        node = node.name,
        op_type = node.op_type,
        placement,
        reason,
        "node placed"
    );
}

fn format_labels<'a>(labels: impl IntoIterator<Item = &'a NodeLabel>) -> String {
    let descriptions: Vec<_> = labels.into_iter().map(|label| format!("{} ({})", label.name, label.op_type)).collect();
    descriptions.join(", ")
}
