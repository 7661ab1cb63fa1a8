//! The report options and the final step that `veronnx validate` and `veronnx merge` share.

use std::path::{Path, PathBuf};

use clap::Args;
use veronnx_onnx_ir::{Error, Result};
use veronnx_report::results::{HTML_FILE_NAME, format_text, list_output_files, save_all};
use veronnx_table::check_output_is_not_protected;
use veronnx_validate::{KnownFailures, Report, Verdict};

use super::Exit;
use super::console::print_note;
use super::options::GlobalOptions;

#[derive(Args)]
#[command(next_help_heading = "Reports")]
pub(super) struct ReportOptions {
    /// Write results.json, results.csv, summary.csv, summary.xlsx, operators.csv, junit.xml and report.html to DIR
    #[arg(long = "out", value_name = "DIR")]
    output_directory: Option<PathBuf>,
    /// Accept the failures that FILE lists, and fail if one of them passes
    #[arg(long = "known-failures", value_name = "FILE")]
    known_failures_path: Option<PathBuf>,
    /// Accept the failures in a previous results.json, and fail on regressions
    #[arg(long = "compare", value_name = "FILE")]
    previous_report_path: Option<PathBuf>,
    /// Print the table of all results, and every known failure and unrecorded scenario
    #[arg(long, short)]
    verbose: bool,
}

/// Prints and saves a report. Its files are checked in advance, so that they cannot fail a long run at its end.
pub(super) struct Reporter {
    output_directory: Option<PathBuf>,
    known_failures: KnownFailures,
    previous_report: Option<Report>,
    verbose: bool,
}

impl Reporter {
    /// `input_paths` are the other files that the command reads, which the report must not overwrite.
    pub fn new(options: &ReportOptions, mut input_paths: Vec<PathBuf>) -> Result<Self> {
        let mut known_failures = KnownFailures::default();
        if let Some(path) = &options.known_failures_path {
            known_failures = KnownFailures::open(path)?;
            input_paths.push(path.clone());
        }
        let mut previous_report = None;
        if let Some(path) = &options.previous_report_path {
            previous_report = Some(Report::open(path)?);
            input_paths.push(Report::resolve_path(path));
        }
        if let Some(output_directory) = &options.output_directory {
            for output_path in list_output_files(output_directory) {
                check_output_is_not_protected(&output_path, &input_paths)?;
            }
            create_directory(output_directory)?;
        }
        Ok(Self {
            output_directory: options.output_directory.clone(),
            known_failures,
            previous_report,
            verbose: options.verbose,
        })
    }

    /// Applies the known failures and the previous report, writes `report`, and returns the exit status of its verdict.
    pub fn emit_report(self, mut report: Report, global_options: GlobalOptions) -> Result<Exit> {
        self.known_failures.apply_to(&mut report.results);
        if let Some(previous_report) = &self.previous_report {
            report.mark_regressions(previous_report);
        }

        // The report is printed even if saving fails, and saved even if printing fails.
        let save_result = self.output_directory.as_deref().map_or(Ok(()), |directory| save_all(&report, directory));
        global_options.print_result(&report, |report| format_text(report, self.verbose))?;
        save_result?;
        if let Some(output_directory) = &self.output_directory {
            print_note(&format!("the report is {}", output_directory.join(HTML_FILE_NAME).display()));
        }

        match report.verdict() {
            Verdict::Passed => Ok(Exit::Success),
            Verdict::Failed => Ok(Exit::ValidationFailed),
            Verdict::Inconclusive => Ok(Exit::Error),
            Verdict::NothingCompared => Err(Error::input(
                "nothing was compared: a comparison requires a recorded scenario, \
                 and either expected outputs or a backend other than cpu-plain",
            )),
        }
    }
}

pub(super) fn create_directory(directory: &Path) -> Result<()> {
    std::fs::create_dir_all(directory).map_err(|error| Error::io(directory, error))
}
