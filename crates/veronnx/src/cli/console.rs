//! Console output. Results go to standard output, and diagnostics go to standard error.

use std::io::{self, Write};

use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;
use veronnx_onnx_ir::{Error, Result};
pub(super) use veronnx_table::print;
use veronnx_validate::text::escape_control_characters;

pub(super) fn format_json(value: &impl Serialize) -> Result<String> {
    Ok(serde_json::to_string_pretty(value).map_err(Error::input)? + "\n")
}

pub(super) fn print_note(message: &str) {
    print_diagnostic("note", message);
}

pub(super) fn print_error(error: &Error) {
    print_diagnostic("error", &error.to_string());
}

fn print_diagnostic(severity: &str, message: &str) {
    _ = writeln!(io::stderr(), "{severity}: {}", escape_control_characters(message));
}

/// Creates a progress bar that `counter_template` follows. It is drawn only on a terminal, and is cleared on drop.
pub(super) fn create_progress_bar(step_count: u64, counter_template: &str) -> Result<ProgressBar> {
    let template = format!("{{bar:24}} {counter_template} {{wide_msg}}");
    let style = ProgressStyle::with_template(&template).map_err(Error::backend)?;
    Ok(ProgressBar::new(step_count).with_style(style))
}
