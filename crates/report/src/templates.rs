//! Renders the HTML and XML templates, which escape every value that they print.

use minijinja::Environment;
use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use serde_json::Value as Json;
use veronnx_onnx_ir::{Error, Result};
use veronnx_validate::text::{escape_control_characters, format_significant};

use crate::format::{format_duration, format_three_digits};

const TEMPLATES: [(&str, &str); 11] = [
    ("charts.html", include_str!("../templates/charts.html")),
    ("diagnosis.html", include_str!("../templates/diagnosis.html")),
    ("fragment.html", include_str!("../templates/fragment.html")),
    ("junit.xml", include_str!("../templates/junit.xml")),
    ("operators.html", include_str!("../templates/operators.html")),
    ("report.css", include_str!("../templates/report.css")),
    ("report.html", include_str!("../templates/report.html")),
    ("report.js", include_str!("../templates/report.js")),
    ("results.html", include_str!("../templates/results.html")),
    ("speed.html", include_str!("../templates/speed.html")),
    ("statistics.html", include_str!("../templates/statistics.html")),
];

/// The lower end of the logarithmic speed-up axis.
const MIN_SPEEDUP: f64 = 0.01;
/// The upper end of the logarithmic speed-up axis.
const MAX_SPEEDUP: f64 = 1000.0;

pub(crate) fn render_template(name: &str, context: &Json) -> Result<String> {
    let environment = create_environment().map_err(Error::backend)?;
    let template = environment.get_template(name).map_err(Error::backend)?;
    let document = template.render(Serde(context)).map_err(Error::backend)?;
    // XML forbids control characters, even as character references.
    Ok(document.lines().map(|line| escape_control_characters(line).into_owned() + "\n").collect())
}

fn create_environment() -> Result<Environment<'static>, minijinja::Error> {
    let mut environment = Environment::new();
    environment.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
    environment.add_filter("format_duration", format_duration);
    environment.add_filter("format_three_digits", format_three_digits);
    environment
        .add_filter("format_significant", |number: Option<f64>| number.map(format_significant).unwrap_or_default());
    environment.add_filter("format_axis_offset", format_axis_offset);
    for (name, source) in TEMPLATES {
        environment.add_template(name, source)?;
    }
    Ok(environment)
}

/// Formats the offset of `speedup` on the logarithmic axis as a CSS percentage.
fn format_axis_offset(speedup: f64) -> String {
    let fraction = (speedup.clamp(MIN_SPEEDUP, MAX_SPEEDUP) / MIN_SPEEDUP).log(MAX_SPEEDUP / MIN_SPEEDUP);
    format!("{:.1}%", 100.0 * fraction)
}
