//! The result of a diagnosis rule.

use super::finding::Finding;
use super::outcome::FaultSource;
use super::repair::Repair;

/// A finding that explains a failure.
pub(super) struct Cause {
    pub finding: Finding,
    /// The fault source, assuming that the runtime is correct.
    pub fault_source: FaultSource,
    /// Whether the model file itself shows the fault, so that the finding holds even if the runtime is faulty.
    pub has_static_evidence: bool,
    /// Alternative edits that may remove the fault, the most general first.
    pub repairs: Vec<Repair>,
}

impl Cause {
    /// A converter fault that only the outputs show, so that a faulty runtime could also have caused it.
    pub fn new(finding: Finding) -> Self {
        Self { finding, fault_source: FaultSource::Converter, has_static_evidence: false, repairs: Vec::new() }
    }

    pub fn with_static_evidence(self, has_static_evidence: bool) -> Self {
        Self { has_static_evidence, ..self }
    }

    pub fn with_repairs(self, repairs: impl IntoIterator<Item = Repair>) -> Self {
        Self { repairs: repairs.into_iter().collect(), ..self }
    }
}
