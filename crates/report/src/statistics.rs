//! Formats the statistics of a model as text, CSV and HTML.

use std::collections::HashSet;

use serde_json::{Value as Json, json};
use veronnx_onnx_ir::{Error, Result};
use veronnx_statistics::{Distribution, EnsembleStatistics, Entry, Inventory, ItemStatistics, NodeStatistics};
use veronnx_validate::text::{escape_control_characters, format_count, format_significant};

use crate::format::format_unquoted;
use crate::sheet::{Field, Sheet};
use crate::templates::render_template;
use crate::text_table::format_table;

/// The maximum number of features of an ensemble that the text output lists.
const MAX_LISTED_FEATURES: usize = 40;
/// Metadata values are truncated to this many characters.
const MAX_METADATA_LENGTH: usize = 100;
/// The bars of a text histogram, from an empty bin to the largest bin.
const HISTOGRAM_BARS: [char; 9] = ['·', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

/// The kind of item for which a flat table has one row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Granularity {
    /// Each ensemble, constant or other node that has statistics.
    Node,
    /// Each tree.
    Tree,
    /// Each feature of each ensemble.
    Feature,
}

/// Returns one row of named scalars for each item of `granularity`.
///
/// A set is joined by commas, a counter becomes the columns `name__KEY`, and a histogram becomes its counts
/// `hist_y_N` and its edges `hist_x_N`.
pub fn flatten_statistics(statistics: &Inventory, granularity: Granularity) -> Result<Vec<Vec<(String, Json)>>> {
    let mut rows = Vec::new();
    for entry in &statistics.entries {
        let path = entry.path.join("/");
        for item in list_items(entry, granularity) {
            let mut row = vec![("path".to_owned(), json!(path)), ("op_type".to_owned(), json!(entry.op_type))];
            for (name, value) in item.as_object().into_iter().flatten() {
                flatten_value(name, value, &mut row);
            }

            let mut seen_names = HashSet::new();
            if let Some((name, _)) = row.iter().find(|(name, _)| !seen_names.insert(name)) {
                return Err(Error::input(format_args!("{path}: the statistic '{name}' is defined twice")));
            }
            rows.push(row);
        }
    }
    Ok(rows)
}

fn list_items(entry: &Entry, granularity: Granularity) -> Vec<Json> {
    match (granularity, &entry.statistics) {
        (Granularity::Node, item_statistics) => vec![json!(item_statistics)],
        (Granularity::Tree, ItemStatistics::Ensemble(ensemble)) => {
            ensemble.trees.iter().map(|tree| json!(tree)).collect()
        }
        (Granularity::Feature, ItemStatistics::Ensemble(ensemble)) => {
            ensemble.features.iter().map(|feature| json!(feature)).collect()
        }
        (Granularity::Tree | Granularity::Feature, _) => Vec::new(),
    }
}

fn flatten_value(name: &str, value: &Json, row: &mut Vec<(String, Json)>) {
    match value {
        Json::Object(histogram) if name == "hist" => {
            for (axis, key) in [("y", "counts"), ("x", "edges")] {
                let numbers = histogram.get(key).and_then(Json::as_array).into_iter().flatten();
                row.extend(numbers.enumerate().map(|(bin, number)| (format!("hist_{axis}_{bin}"), number.clone())));
            }
        }
        Json::Object(counter) => {
            for (key, value) in counter {
                flatten_value(&format!("{name}__{key}"), value, row);
            }
        }
        // Trees and features have rows at their own granularity.
        Json::Array(_) if matches!(name, "trees" | "features") => {}
        Json::Array(items) => {
            let items: Vec<_> = items.iter().map(format_unquoted).collect();
            row.push((name.to_owned(), items.join(",").into()));
        }
        _ => row.push((name.to_owned(), value.clone())),
    }
}

/// Renders the rows of [`flatten_statistics`] as CSV.
pub fn render_csv(statistics: &Inventory, granularity: Granularity) -> Result<Vec<u8>> {
    let to_field = |value: &Json| Field::Text(if value.is_null() { String::new() } else { format_unquoted(value) });
    let rows = flatten_statistics(statistics, granularity)?;
    let records = rows.into_iter().map(|row| row.into_iter().map(|(name, value)| (name, to_field(&value))).collect());
    Sheet::from_records(records).to_csv()
}

/// Renders a self-contained HTML page.
pub fn render_html(statistics: &Inventory, title: &str) -> Result<String> {
    let mut entries = Vec::new();
    for entry in &statistics.entries {
        let kind = match entry.statistics {
            ItemStatistics::Ensemble(_) => "ensemble",
            ItemStatistics::Constant(_) => "constant",
            ItemStatistics::Custom(_) => "custom",
        };
        let path = entry.path.join("/");
        entries.push(json!({ "path": path, "op_type": entry.op_type, "kind": kind, "statistics": entry.statistics }));
    }
    let context = json!({ "title": title, "summary": format_summary_rows(statistics), "entries": entries });
    render_template("statistics.html", &context)
}

/// Formats tables for a terminal.
pub fn format_text(statistics: &Inventory) -> String {
    let mut sections = vec![format_table(["model", ""], format_summary_rows(statistics))];
    let mut constant_rows = Vec::new();
    for entry in &statistics.entries {
        let path = entry.path.join("/");
        let heading = escape_control_characters(&path);
        match &entry.statistics {
            ItemStatistics::Ensemble(ensemble) => {
                sections.push(format_ensemble_heading(&heading, ensemble));
                sections.push(format_feature_table(ensemble));
                sections.push(format_tree_table(ensemble));
            }
            ItemStatistics::Constant(constant) => {
                let sparse_suffix = if constant.sparse { ", sparse" } else { "" };
                let tensor_type = format!("{}{:?}{sparse_suffix}", constant.dtype, constant.shape);
                constant_rows.push(format_distribution_row(&path, &tensor_type, &constant.values));
            }
            ItemStatistics::Custom(values) => {
                let rows = values.iter().map(|(name, value)| [name.clone(), format_unquoted(&json!(value))]);
                sections.push(format_table([&heading, ""], rows));
            }
        }
    }
    if !constant_rows.is_empty() {
        sections.push(format_distribution_table("constant", "type", constant_rows));
    }
    sections.join("\n\n") + "\n"
}

/// Returns the name and value of each model-level statistic and metadata entry.
fn format_summary_rows(Inventory { summary, metadata, .. }: &Inventory) -> Vec<[String; 2]> {
    let opsets: Vec<_> = summary.opsets.iter().map(|(domain, version)| format!("{domain} {version}")).collect();
    let operators: Vec<_> = summary.operators.iter().map(|(op_type, count)| format!("{count} {op_type}")).collect();
    let mut rows = vec![
        ["bytes".to_owned(), summary.byte_count.to_string()],
        ["nodes".to_owned(), summary.node_count.to_string()],
        ["initializers".to_owned(), summary.initializer_count.to_string()],
        ["subgraphs".to_owned(), summary.subgraph_count.to_string()],
        ["opsets".to_owned(), opsets.join(", ")],
        ["operators".to_owned(), operators.join(", ")],
    ];
    rows.extend(metadata.iter().map(|(name, value)| [name.clone(), value.chars().take(MAX_METADATA_LENGTH).collect()]));
    rows
}

fn format_ensemble_heading(path: &str, ensemble: &EnsembleStatistics) -> String {
    let split_modes: Vec<_> = ensemble.nodes.hist_rules.iter().map(|(mode, count)| format!("{count} {mode}")).collect();
    format!(
        "{path}: {}, {}, {}, {}, depth {}; {}",
        ensemble.kind,
        format_count(ensemble.n_trees, "tree"),
        format_count(ensemble.n_outputs, "output"),
        format_count(ensemble.nodes.n_features, "feature"),
        ensemble.nodes.depth,
        split_modes.join(", ")
    )
}

fn format_feature_table(ensemble: &EnsembleStatistics) -> String {
    let rows = ensemble.features.iter().take(MAX_LISTED_FEATURES).map(|feature| {
        let threshold_count = feature.thresholds.size.to_string();
        format_distribution_row(&feature.featureid.to_string(), &threshold_count, &feature.thresholds)
    });
    let mut table = format_distribution_table(">feature", ">thresholds", rows);
    if ensemble.features.len() > MAX_LISTED_FEATURES {
        table += &format!("\nand {} more", ensemble.features.len() - MAX_LISTED_FEATURES);
    }
    table
}

fn format_tree_table(ensemble: &EnsembleStatistics) -> String {
    let format_row = |name: &str, get_statistic: fn(&NodeStatistics) -> usize| {
        let values = ensemble.trees.iter().map(|tree| get_statistic(&tree.nodes) as f64).collect();
        format_distribution_row(name, "", &Distribution::from_values(values))
    };
    let rows = [
        format_row("leaves", |nodes| nodes.n_leaves),
        format_row("depth", |nodes| nodes.depth),
        format_row("features", |nodes| nodes.n_features),
    ];
    format_distribution_table("per tree", "", rows)
}

fn format_distribution_table(
    name_heading: &str,
    detail_heading: &str,
    rows: impl IntoIterator<Item = [String; 8]>,
) -> String {
    format_table([name_heading, detail_heading, ">distinct", ">min", ">median", ">mean", ">max", "histogram"], rows)
}

fn format_distribution_row(name: &str, detail: &str, distribution: &Distribution) -> [String; 8] {
    let format_statistic = |statistic: Option<f64>| statistic.map(format_significant).unwrap_or_default();
    [
        name.to_owned(),
        detail.to_owned(),
        distribution.n_distinct.to_string(),
        format_statistic(distribution.min),
        format_statistic(distribution.median),
        format_statistic(distribution.mean),
        format_statistic(distribution.max),
        format_histogram(&distribution.histogram.counts),
    ]
}

fn format_histogram(bin_counts: &[usize]) -> String {
    let max_count = bin_counts.iter().copied().max().unwrap_or(0).max(1);
    let max_level = HISTOGRAM_BARS.len() - 1;
    bin_counts.iter().map(|count| HISTOGRAM_BARS[(max_level * count).div_ceil(max_count)]).collect()
}
