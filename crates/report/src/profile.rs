//! Formats a profile.

use veronnx_runtime::Placement;
use veronnx_validate::text::format_count;
use veronnx_validate::{NodeTime, Profile};

use crate::format::format_duration;
use crate::text_table::format_table_within;

/// Formats tables of the `max_count` slowest nodes and operators, in lines of at most `max_width` characters.
pub fn format_text(profile: &Profile, max_count: usize, max_width: usize) -> String {
    let node_table = format_node_table(&profile.nodes, max_count, max_width);
    format!("{node_table}\n\n{}\n", format_operator_table(profile, max_count, max_width))
}

/// Formats the `max_count` slowest of `nodes`, followed by any kernel compilation.
pub(crate) fn format_node_table(nodes: &[NodeTime], max_count: usize, max_width: usize) -> String {
    let run_seconds = sum_run_seconds(nodes);
    let (compilations, mut steps): (Vec<_>, Vec<_>) = nodes.iter().partition(|node| node.is_compilation());
    steps.sort_by(|left, right| right.seconds.total_cmp(&left.seconds));

    let rows = steps.iter().take(max_count).chain(&compilations).map(|node| {
        [
            node.name.clone(),
            node.op_type.clone(),
            node.call_count.to_string(),
            format_duration(node.seconds),
            if node.is_compilation() { String::new() } else { format_percentage(node.seconds, run_seconds) },
            format_placement(&node.placement),
        ]
    });
    let table = format_table_within(["node", "operator", ">calls", ">time", ">share", "runs on"], rows, max_width);
    let omitted_seconds: Vec<_> = steps.iter().skip(max_count).map(|node| node.seconds).collect();
    table + &format_omitted_entries(&omitted_seconds, "node", run_seconds)
}

fn format_operator_table(profile: &Profile, max_count: usize, max_width: usize) -> String {
    let run_seconds = sum_run_seconds(&profile.nodes);
    let rows = profile.operators.iter().take(max_count).map(|operator| {
        [
            operator.op_type.clone(),
            operator.node_count.to_string(),
            format_duration(operator.seconds),
            format_percentage(operator.seconds, run_seconds),
        ]
    });
    let table = format_table_within(["operator", ">nodes", ">time", ">share"], rows, max_width);
    let omitted_seconds: Vec<_> = profile.operators.iter().skip(max_count).map(|operator| operator.seconds).collect();
    table + &format_omitted_entries(&omitted_seconds, "operator", run_seconds)
}

/// Returns the duration of a run without compilation. The result is positive, so that it can be a divisor.
pub(crate) fn sum_run_seconds(nodes: &[NodeTime]) -> f64 {
    let total_seconds: f64 = nodes.iter().filter(|node| !node.is_compilation()).map(|node| node.seconds).sum();
    total_seconds.max(f64::MIN_POSITIVE)
}

fn format_percentage(seconds: f64, run_seconds: f64) -> String {
    format!("{:.1}%", 100.0 * seconds / run_seconds)
}

fn format_placement(placement: &Placement) -> String {
    match placement {
        Placement::Host => String::new(),
        Placement::Device => "device".to_owned(),
        Placement::Fallback(reason) => format!("CPU: {reason}"),
    }
}

/// Formats the last line of a truncated table. `omitted_seconds` has the duration of each omitted entry.
fn format_omitted_entries(omitted_seconds: &[f64], noun: &str, run_seconds: f64) -> String {
    if omitted_seconds.is_empty() {
        return String::new();
    }
    let total_seconds: f64 = omitted_seconds.iter().sum();
    format!(
        "\nand {}: {}, {}",
        format_count(omitted_seconds.len(), &format!("more {noun}")),
        format_duration(total_seconds),
        format_percentage(total_seconds, run_seconds)
    )
}
