//! `veronnx check`

use std::borrow::Cow;
use std::path::PathBuf;

use clap::Args;
use serde::Serialize;
use veronnx_onnx_ir::Result;
use veronnx_onnx_ir::check::{MessageKind, Report, Severity};
use veronnx_validate::text::{escape_control_characters, format_count};

use super::Exit;
use super::console::print_error;
use super::inputs::resolve_model_path;
use super::options::GlobalOptions;
use crate::model_files::check_file;

/// List every violation of the ONNX specification in a model
#[derive(Args)]
#[command(after_help = "Example: veronnx check model.onnx")]
pub(super) struct CheckCommand {
    /// Model files or scenario directories
    #[arg(required = true, value_name = "MODEL")]
    paths: Vec<PathBuf>,
    /// The message type in the files: model, tensor, sparse-tensor, sequence, map or optional
    #[arg(long, default_value = "model")]
    kind: MessageKind,
}

#[derive(Serialize)]
struct FileReport<'a> {
    file: Cow<'a, str>,
    #[serde(flatten)]
    report: Report,
}

impl CheckCommand {
    pub fn execute(self, global_options: GlobalOptions) -> Result<Exit> {
        let mut file_reports = Vec::new();
        for path in &self.paths {
            match resolve_model_path(path).and_then(|file| check_file(file, self.kind)) {
                Ok(report) => file_reports.push(FileReport { file: path.to_string_lossy(), report }),
                Err(error) => print_error(&error),
            }
        }
        global_options.print_result(&file_reports, |reports| reports.iter().map(FileReport::format_text).collect())?;

        if file_reports.len() < self.paths.len() {
            Ok(Exit::Error)
        } else if file_reports.iter().all(|file_report| file_report.report.valid) {
            Ok(Exit::Success)
        } else {
            Ok(Exit::ValidationFailed)
        }
    }
}

impl FileReport<'_> {
    fn format_text(&self) -> String {
        let problems = &self.report.problems;
        let validity = if self.report.valid { "valid" } else { "invalid" };
        let mut text = format!("{}: {validity}", escape_control_characters(&self.file));
        for (severity, noun) in [(Severity::Error, "error"), (Severity::Warning, "warning")] {
            let problem_count = problems.iter().filter(|problem| problem.severity == severity).count();
            if problem_count > 0 {
                text += &format!(", {}", format_count(problem_count, noun));
            }
        }
        text.push('\n');

        for problem in problems {
            text += &format!("  {}\n    {}\n", escape_control_characters(&problem.to_string()), problem.help);
        }
        text
    }
}
