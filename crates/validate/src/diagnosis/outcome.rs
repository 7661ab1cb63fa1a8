//! The result of diagnosing a failure.

use std::fmt::{self, Display};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::finding::Finding;
use crate::compare::any_float;

/// The component that a failure is attributed to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum FaultSource {
    /// The backends disagree.
    Runtime,
    /// The model, as written, does not compute the expected outputs.
    Converter,
    /// A floating-point rounding error decides the result.
    Rounding,
    /// The evidence is insufficient.
    Undetermined,
}

impl Display for FaultSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// One of the rows with the largest errors.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WorstRow {
    /// The row index.
    pub row: usize,
    /// The largest median-adjusted error in the row.
    #[serde(with = "any_float")]
    pub error: f64,
    /// The name of the output with that error.
    pub output: String,
    /// The column with that error, if the output has several.
    pub column: Option<String>,
    /// The expected value.
    pub expected: String,
    /// The actual value.
    pub actual: String,
    /// The first features of the row, if the inputs are a table.
    pub inputs: Option<String>,
}

impl Display for WorstRow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "row {}", self.row)?;
        if let Some(inputs) = &self.inputs {
            write!(f, " [{inputs}]")?;
        }
        write!(f, ", '{}'", self.output)?;
        if let Some(column) = &self.column {
            write!(f, " column {column}")?;
        }
        write!(f, ": expected {}, found {}", self.expected, self.actual)
    }
}

/// The explanation of a failed validation.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Diagnosis {
    /// The component that the failure is attributed to.
    #[serde(rename = "blame")]
    pub fault_source: FaultSource,
    /// The evidence for that attribution.
    pub reason: String,
    /// The index of the first failing data set, which the other fields refer to.
    pub data_set: usize,
    /// The observations about the failure.
    pub findings: Vec<Finding>,
    /// The rows with the largest errors, in descending order of error.
    pub worst_rows: Vec<WorstRow>,
    /// Whether the model passes on every data set once the findings' fixes are applied.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub passes_with_fixes: bool,
    /// That model, serialized, if [`Settings::keep_fixed_model`](crate::Settings::keep_fixed_model) is set.
    #[serde(skip)]
    pub fixed_model: Option<Bytes>,
}

impl Diagnosis {
    pub(crate) fn new(fault_source: FaultSource, reason: impl Into<String>) -> Self {
        Self {
            fault_source,
            reason: reason.into(),
            data_set: 0,
            findings: Vec::new(),
            worst_rows: Vec::new(),
            passes_with_fixes: false,
            fixed_model: None,
        }
    }

    pub(super) fn with_findings(mut self, findings: impl IntoIterator<Item = Finding>) -> Self {
        self.findings.extend(findings);
        self
    }

    /// The first finding that explains more than half of the failing rows.
    pub fn cause(&self) -> Option<&Finding> {
        self.findings.iter().find(|finding| finding.is_cause())
    }

    /// Formats the fault source, the findings and their fixes, one per line.
    pub fn format_conclusions(&self) -> Vec<String> {
        let mut lines = vec![format!("{}: {}", self.fault_source, self.reason)];
        for finding in &self.findings {
            lines.push(finding.format_message());
            lines.extend(finding.format_fix().map(|fix| format!("fix: {fix}")));
        }
        lines
    }
}
