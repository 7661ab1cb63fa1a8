//! `veronnx merge`

use std::path::PathBuf;

use clap::Args;
use veronnx_onnx_ir::Result;
use veronnx_validate::Report;

use super::Exit;
use super::options::GlobalOptions;
use super::reporting::{ReportOptions, Reporter};

/// Merge the results of several runs, such as the shards of a sweep, into one report
#[derive(Args)]
#[command(after_help = "Example:
  veronnx merge shard-1 shard-2 --out report")]
pub(super) struct MergeCommand {
    /// Result files, or the directories that --out wrote
    #[arg(required = true, value_name = "RESULTS")]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    report_options: ReportOptions,
}

impl MergeCommand {
    pub fn execute(self, global_options: GlobalOptions) -> Result<Exit> {
        let reports = self.paths.iter().map(|path| Report::open(path)).collect::<Result<_>>()?;
        let merged_report = Report::merge(reports)?;
        let input_paths = self.paths.iter().map(|path| Report::resolve_path(path)).collect();
        Reporter::new(&self.report_options, input_paths)?.emit_report(merged_report, global_options)
    }
}
