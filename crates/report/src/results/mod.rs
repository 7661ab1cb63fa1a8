//! Formats the results of a validation run.

mod charts;
mod headline;
mod html;
mod operators;
mod sheets;
mod speedups;
mod summary;
mod terminal;
mod views;

use std::path::{Path, PathBuf};

pub use html::{render_html, render_html_fragment, render_junit};
pub use terminal::format_text;
use veronnx_onnx_ir::{Result, files};
use veronnx_validate::Report;

/// The name of the HTML page in an output directory.
pub const HTML_FILE_NAME: &str = "report.html";

type Renderer = fn(&Report) -> Result<Vec<u8>>;

const OUTPUT_FILES: [(&str, Renderer); 7] = [
    (Report::FILE_NAME, Report::to_json),
    ("results.csv", |report| sheets::build_result_sheet(report).to_csv()),
    ("summary.csv", |report| sheets::build_opset_sheet(report).to_csv()),
    ("summary.xlsx", |report| sheets::build_opset_sheet(report).to_xlsx()),
    ("operators.csv", |report| sheets::build_operator_sheet(report).to_csv()),
    ("junit.xml", |report| render_junit(report).map(String::into_bytes)),
    (HTML_FILE_NAME, |report| render_html(report).map(String::into_bytes)),
];

/// Returns the paths that [`save_all`] writes in `output_directory`.
pub fn list_output_files(output_directory: &Path) -> impl Iterator<Item = PathBuf> {
    OUTPUT_FILES.into_iter().map(|(name, _)| output_directory.join(name))
}

/// Writes `report` in every file format to `output_directory`, which must exist.
pub fn save_all(report: &Report, output_directory: &Path) -> Result<()> {
    for (name, render) in OUTPUT_FILES {
        let path = output_directory.join(name);
        let bytes = render(report).map_err(|error| error.with_file(&path))?;
        files::write(&path, |file| file.write_all(&bytes))?;
    }
    Ok(())
}
