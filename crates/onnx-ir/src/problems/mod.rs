//! The problems that the checker reports.

mod collector;

use std::fmt::{self, Display};

pub(crate) use collector::{Checkpoint, ProblemCollector};
use serde::Serialize;

use crate::error::Code;

/// The result of a check.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Report {
    /// Whether `problems` contains no errors. It may contain warnings.
    pub valid: bool,
    /// All errors and warnings.
    pub problems: Vec<Problem>,
}

/// The severity of a [`Problem`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// The checked message is invalid.
    Error,
    /// The checked message is valid, as far as the checker can determine.
    Warning,
}

/// One violation of a rule.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Problem {
    /// Whether this is an error or a warning.
    pub severity: Severity,
    /// The violated rule.
    pub code: Code,
    /// The location of the violation.
    #[serde(rename = "place")]
    pub location: Location,
    /// The description of the violation.
    pub message: String,
    /// The suggested fix.
    #[serde(rename = "advice")]
    pub help: &'static str,
}

impl Problem {
    /// Returns whether a ZipMap node has an operand of the wrong type, such as the scores of a float64 classifier.
    pub fn is_zip_map_type_error(&self) -> bool {
        self.code == Code::OperandType && self.location.operator.as_deref() == Some("ZipMap")
    }
}

/// A location in a model. All fields are empty if a problem concerns the whole model.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Location {
    /// The path from the main graph: a function name, or node names that are each followed by a subgraph attribute.
    pub graph: Vec<String>,
    /// The node's name or, for an unnamed node, `#` followed by its index.
    pub node: Option<String>,
    /// The node's operator.
    pub operator: Option<String>,
    /// The name of the node's attribute.
    pub attribute: Option<String>,
}

impl Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut segments = Vec::new();
        if !self.graph.is_empty() {
            segments.push(format!("in {}", self.graph.join("/")));
        }
        if let Some(node) = &self.node {
            segments.push(format!("node '{node}' ({})", self.operator.as_deref().unwrap_or_default()));
        }
        if let Some(attribute) = &self.attribute {
            segments.push(format!("attribute '{attribute}'"));
        }
        f.write_str(&segments.join(", "))
    }
}

impl Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.severity.serialize(&mut *f)?;
        write!(f, "[{}]: ", self.code)?;
        if self.location != Location::default() {
            write!(f, "{}: ", self.location)?;
        }
        f.write_str(&self.message)
    }
}
