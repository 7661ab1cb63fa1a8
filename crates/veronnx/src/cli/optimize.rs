//! `veronnx optimize`

use std::collections::BTreeSet;
use std::path::PathBuf;

use clap::Args;
use serde_json::json;
use veronnx_onnx_ir::Result;
use veronnx_report::format_table;
use veronnx_statistics::Statistics;

use super::Exit;
use super::inputs::{DEFAULT_GENERATED_ROW_COUNT, ModelArgs};
use super::options::GlobalOptions;
use crate::optimize::{OptimizeOptions, optimize};

/// Remove dead nodes, identities and duplicates from a model, and fold its constants
#[derive(Args)]
#[command(
    after_help = "The result is standard ONNX. It is written only if its outputs match those of the original model.

Examples:
  veronnx optimize model.onnx --output small.onnx
  veronnx optimize model.onnx --output small.onnx --remove-zipmap --input rows.csv"
)]
pub(super) struct OptimizeCommand {
    #[command(flatten)]
    model_args: ModelArgs,
    /// The path of the optimised model
    #[arg(long = "output", short, value_name = "FILE")]
    output_path: PathBuf,
    /// Output a matrix of scores instead of ZipMap's sequence of maps
    #[arg(long)]
    remove_zipmap: bool,
}

impl OptimizeCommand {
    pub fn execute(self, global_options: GlobalOptions) -> Result<Exit> {
        let (model, inputs) = self.model_args.open_model(DEFAULT_GENERATED_ROW_COUNT)?;
        self.model_args.check_output_path(&self.output_path, &model)?;
        let optimized_model = optimize(&model, &inputs, OptimizeOptions { remove_zipmap: self.remove_zipmap })?;
        optimized_model.save(&self.output_path)?;

        let before = Statistics::from_model(&model);
        let after = Statistics::from_model(&optimized_model);
        global_options
            .print_result(&json!({ "before": before, "after": after }), |_| format_changes(&before, &after))?;
        Ok(Exit::Success)
    }
}

/// Formats the sizes of both models, and the node count of each operator type whose count has changed.
fn format_changes(before: &Statistics, after: &Statistics) -> String {
    let format_row = |name: &str, old_count: usize, new_count: usize| {
        [name.to_owned(), old_count.to_string(), new_count.to_string()]
    };
    let mut rows = vec![
        format_row("bytes", before.byte_count, after.byte_count),
        format_row("initializers", before.initializer_count, after.initializer_count),
        format_row("subgraphs", before.subgraph_count, after.subgraph_count),
        format_row("nodes", before.node_count, after.node_count),
    ];

    let op_types: BTreeSet<_> = before.operators.keys().chain(after.operators.keys()).collect();
    for op_type in op_types {
        let old_count = before.operators.get(op_type).copied().unwrap_or(0);
        let new_count = after.operators.get(op_type).copied().unwrap_or(0);
        if old_count != new_count {
            rows.push(format_row(op_type, old_count, new_count));
        }
    }
    format_table(["model", ">before", ">after"], rows) + "\n"
}
