//! Describes where one output differs from its expected value.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};
use veronnx_onnx_ir::{ElementType, Tensor};

use super::align::{ShapeMismatch, TensorPair};
use super::elements::{ElementFailure, find_worst_failure};
use super::output::OutputPair;
use crate::text::format_significant;

/// The location and the values of a mismatch in one output.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Difference {
    /// The index of the data set.
    #[serde(rename = "data_set")]
    pub data_set_index: usize,
    /// The name of the output.
    pub output: String,
    /// The failing elements, or `None` if the types, shapes or keys differ.
    pub elements: Option<FailingElements>,
    /// The expected value of the element with the largest error, or the expected type if `elements` is `None`.
    pub expected: String,
    /// The actual value or type that corresponds to `expected`.
    pub actual: String,
}

/// A summary of the failing elements of an output.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FailingElements {
    /// The number of elements that fail.
    #[serde(rename = "failing")]
    pub failing_count: usize,
    /// The total number of elements.
    #[serde(rename = "total")]
    pub element_count: usize,
    /// The zero-based row of the element with the largest error.
    pub row: usize,
    /// That element's map key, or its column index if the output has several columns.
    pub column: Option<String>,
    /// The standard deviation of the expected column, if that element fails only relative to this deviation.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub column_deviation: Option<f64>,
}

impl Difference {
    pub(super) fn from_shape_mismatch(
        output: &OutputPair<'_>,
        ShapeMismatch { expected, actual }: ShapeMismatch,
    ) -> Self {
        Self { data_set_index: output.data_set_index, output: output.name.to_owned(), elements: None, expected, actual }
    }

    /// Returns `None` if `failures` is empty.
    pub(super) fn from_failures(
        output: &OutputPair<'_>,
        pair: &TensorPair,
        failures: &[ElementFailure],
    ) -> Option<Self> {
        let ElementFailure { index, column_deviation, .. } = find_worst_failure(failures)?;
        let layout = output.get_row_layout(pair);
        let column = match &pair.keys {
            Some(keys) => Some(format_element(keys, index % keys.len())),
            None => (layout.column_count > 1).then(|| layout.column(index).to_string()),
        };
        let elements = FailingElements {
            failing_count: failures.len(),
            element_count: pair.expected.len(),
            row: layout.row(index),
            column,
            column_deviation: column_deviation.filter(|deviation| deviation.is_finite()),
        };
        Some(Self {
            data_set_index: output.data_set_index,
            output: format!("{}{}", output.name, pair.path),
            elements: Some(elements),
            expected: format_element(&pair.expected, index),
            actual: format_element(&pair.actual, index),
        })
    }
}

fn format_element(tensor: &Tensor, index: usize) -> String {
    match tensor.element_type() {
        ElementType::String => format!("'{}'", tensor.format_element(index)),
        _ => tensor.format_element_compact(index),
    }
}

impl Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.data_set_index > 0 {
            write!(f, "data set {}, ", self.data_set_index)?;
        }
        write!(f, "output '{}': ", self.output)?;
        if let Some(elements) = &self.elements {
            write!(
                f,
                "{} of {} values differ, most at row {}",
                elements.failing_count, elements.element_count, elements.row
            )?;
            if let Some(column) = &elements.column {
                write!(f, ", column {column}")?;
            }
            f.write_str(": ")?;
        }
        write!(f, "expected {}, found {}", self.expected, self.actual)?;
        if let Some(deviation) = self.elements.as_ref().and_then(|elements| elements.column_deviation) {
            write!(f, ", a large error against the column's standard deviation of {}", format_significant(deviation))?;
        }
        Ok(())
    }
}
