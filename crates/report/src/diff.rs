//! Formats the diff of two executions.

use veronnx_validate::Comparison;
use veronnx_validate::diff::{Diff, IsolatedRun, Step, ValueSummary};
use veronnx_validate::text::{escape_control_characters, format_difference};

use crate::text_table::format_table;

const HEADINGS: [&str; 9] =
    [">step", "result", "operator", "shape", ">rel_diff", ">max_rel_diff", ">max_abs_diff", "verdict", "isolated"];

/// Formats a table of all values, the first divergence, and the nodes that also differ in isolation.
pub fn format_text(diff: &Diff) -> String {
    let [baseline_name, other_name] = diff.names.each_ref().map(|name| escape_control_characters(name));
    let [baseline_count, other_count] = diff.value_counts;
    let mut text = format!(
        "{other_name} ({other_count} results) compared with {baseline_name} ({baseline_count}). Rule: {}\n\n",
        diff.pass_criterion
    );

    let rows = diff.steps.iter().enumerate().map(|(index, step)| format_row(diff, index, step));
    text += &format!("{}\n\n", format_table(HEADINGS, rows));
    text += &format_first_divergence(diff);

    let mut faulty_nodes: Vec<_> = diff.steps.iter().filter(|step| step.is_faulty()).map(format_producer).collect();
    faulty_nodes.dedup();
    for node in faulty_nodes {
        let node = escape_control_characters(&node);
        text += &format!("With the input values from {baseline_name}, {node} still differs.\n");
    }
    text
}

fn format_first_divergence(diff: &Diff) -> String {
    let first_step = diff.first_divergence.map(|index| &diff.steps[index]);
    let Some(step @ Step { comparison: Some(comparison), .. }) = first_step else {
        return "No result diverges.\n".to_owned();
    };

    let mut lines = vec![format!("The runs first diverge at {}: {comparison}", format_producer(step))];
    for (name, summary) in diff.names.iter().zip([&step.baseline, &step.other]) {
        if let Some(summary) = summary {
            lines.push(format!("  {name}: {}", summary.preview));
        }
    }
    lines.iter().map(|line| format!("{}\n", escape_control_characters(line))).collect()
}

fn format_row(diff: &Diff, index: usize, step: &Step) -> [String; 9] {
    let [baseline_name, other_name] = &diff.names;
    let verdict = match &step.comparison {
        Some(comparison) if comparison.passed => "agrees".to_owned(),
        Some(_) => "DIFFERS".to_owned(),
        None if step.baseline.is_some() => format!("only {baseline_name}"),
        None => format!("only {other_name}"),
    };
    let format_metric = |get_metric: fn(&Comparison) -> f64| {
        step.comparison.as_ref().map(get_metric).map(format_difference).unwrap_or_default()
    };
    let node = get_summary(step).and_then(|summary| summary.node.as_ref());
    [
        index.to_string(),
        join_distinct(step, |summary| &summary.name),
        node.map_or("input", |node| &node.op_type).to_owned(),
        join_distinct(step, |summary| &summary.shape),
        format_metric(|comparison| comparison.rel_diff),
        format_metric(|comparison| comparison.max_rel_diff),
        format_metric(|comparison| comparison.max_abs_diff),
        verdict,
        format_isolated_run(step),
    ]
}

fn format_isolated_run(step: &Step) -> String {
    match &step.isolated_run {
        Some(IsolatedRun::Compared(comparison)) if step.is_faulty() => {
            format!("FAULTY {}", format_difference(comparison.max_rel_diff))
        }
        Some(IsolatedRun::Compared(_)) if step.is_divergent() => "inherited".to_owned(),
        Some(IsolatedRun::Compared(_)) => "agrees".to_owned(),
        Some(IsolatedRun::Failed(_)) => "cannot run".to_owned(),
        None => String::new(),
    }
}

/// Prefers the other execution's summary to the baseline's.
fn get_summary(step: &Step) -> Option<&ValueSummary> {
    step.other.as_ref().or(step.baseline.as_ref())
}

/// Formats the node or the graph input that produces the value of `step`.
fn format_producer(step: &Step) -> String {
    match get_summary(step) {
        Some(ValueSummary { node: Some(node), .. }) => node.to_string(),
        summary => format!("input '{}'", summary.map_or("", |summary| &summary.name)),
    }
}

/// Joins one field of both executions' summaries. Equal fields appear once.
fn join_distinct(step: &Step, get_field: fn(&ValueSummary) -> &str) -> String {
    let mut fields: Vec<_> = step.baseline.iter().chain(&step.other).map(get_field).collect();
    fields.dedup();
    fields.join(" | ")
}
