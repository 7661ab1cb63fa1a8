//! Records which outputs a validation compared.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};
use veronnx_onnx_ir::Signature;

use crate::scenario::DataSet;

/// The names of a model's outputs, by whether they were compared. Each output is in one list.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct OutputCoverage {
    /// Compared in every data set.
    pub compared: Vec<String>,
    /// Compared in some data sets only.
    pub partially_compared: Vec<String>,
    /// Compared in no data set.
    pub not_compared: Vec<String>,
}

impl OutputCoverage {
    /// Computes the coverage of a comparison with the expected values of `data_sets`.
    pub(crate) fn new(signature: &Signature, data_sets: &[DataSet]) -> Self {
        let mut coverage = Self::default();
        for (index, output) in signature.outputs.iter().enumerate() {
            let has_expected = |data_set: &&DataSet| data_set.expected.get(index).is_some_and(Option::is_some);
            let names = match data_sets.iter().filter(has_expected).count() {
                0 => &mut coverage.not_compared,
                count if count < data_sets.len() => &mut coverage.partially_compared,
                _ => &mut coverage.compared,
            };
            names.push(output.name.clone());
        }
        coverage
    }

    /// Returns whether every output was compared in every data set.
    pub fn is_complete(&self) -> bool {
        self.partially_compared.is_empty() && self.not_compared.is_empty()
    }
}

impl Display for OutputCoverage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lists = [
            ("compared", &self.compared),
            ("compared in some data sets only", &self.partially_compared),
            ("NOT compared", &self.not_compared),
        ];
        let parts = lists.into_iter().filter(|(_, names)| !names.is_empty());
        let parts: Vec<_> = parts.map(|(label, names)| format!("{label}: '{}'", names.join("', '"))).collect();
        f.write_str(&parts.join("; "))
    }
}
