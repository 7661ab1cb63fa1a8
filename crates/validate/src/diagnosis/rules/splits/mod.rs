//! Finds the split node of a tree at which a failing row takes the wrong branch.

mod ensemble;
mod missing_values;
mod thresholds;

use veronnx_onnx_ir::ops::ml::TreeEnsemble;

use self::ensemble::EnsembleRun;
use self::missing_values::detect_missing_value_direction;
use self::thresholds::detect_threshold_rounding;
use crate::diagnosis::cause::Cause;
use crate::diagnosis::context::DiagnosisContext;

pub(super) fn find_causes(context: &DiagnosisContext<'_>) -> Vec<Cause> {
    let mut causes: Vec<Cause> = Vec::new();
    for (node, operator) in context.graph.find_nodes::<TreeEnsemble>() {
        let Some(ensemble) = EnsembleRun::new(context, node, &operator.forest) else { continue };
        let node_causes = [detect_missing_value_direction(&ensemble), detect_threshold_rounding(&ensemble)];
        for cause in node_causes.into_iter().flatten() {
            // An estimator can be exported as many nodes that read one matrix, and each would yield the same finding.
            if causes.iter().all(|earlier| earlier.finding.kind != cause.finding.kind) {
                causes.push(cause);
            }
        }
    }
    causes
}
