//! A tree ensemble together with the nodes that convert its raw scores to predictions and labels.

use std::sync::Arc;

use veronnx_onnx_ir::ops::ml::{Head, TreeEnsemble};
use veronnx_onnx_ir::ops::{Arithmetic, BatchAxes, Facts, OperatorKind, OutputFacts, Unary};
use veronnx_onnx_ir::{Operator, Result};

/// A function of each row of scores.
#[derive(Clone, Debug, PartialEq)]
pub enum ScoreStep {
    /// An operation between each score and a constant.
    Arithmetic {
        /// Add, Sub, Mul or Div.
        operation: Arithmetic,
        /// The constant of each column.
        constants: Vec<f64>,
        /// Whether the constant is the left operand.
        is_constant_left: bool,
    },
    /// A function of each score.
    Unary(Unary),
    /// Softmax.
    Softmax,
    /// The only column `p` becomes `[1 - p, p]`.
    Complement,
    /// Computes the class index, and leaves the scores unchanged.
    Classify(ClassRule),
}

/// How a row of scores determines its class index.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ClassRule {
    /// The index of the largest score, or of the first in a tie.
    Largest,
    /// 1 if the only score exceeds this threshold, and 0 otherwise.
    Greater(f64),
    /// 1 if the only score is at least this threshold, and 0 otherwise.
    GreaterOrEqual(f64),
}

/// Applies `steps` to the raw scores of `ensemble`, in their element type. The outputs are those of `head`.
#[derive(Debug, PartialEq)]
pub struct FusedForest {
    /// An ensemble that outputs only its raw scores.
    pub ensemble: Arc<TreeEnsemble>,
    /// They include one [`ScoreStep::Classify`] if `head` has labels, and none otherwise.
    pub steps: Vec<ScoreStep>,
    /// The number of columns after all steps, and the label of each class index. It has no transform.
    pub head: Head,
}

impl Operator for FusedForest {
    fn kind(&self) -> OperatorKind {
        OperatorKind::Other
    }

    fn is_batch_separable(&self, inputs: Facts<'_>, batch_axes: BatchAxes<'_>) -> bool {
        self.ensemble.is_batch_separable(inputs, batch_axes)
    }

    fn infer(&self, inputs: Facts<'_>) -> Result<OutputFacts> {
        let raw_outputs = self.ensemble.infer(inputs)?;
        let raw_scores = raw_outputs[0].tensor()?;
        let row_count = raw_scores.dims.as_ref().map_or(None.into(), |dims| dims[0].clone());
        Ok(self.head.infer_outputs(row_count, raw_scores.element_type))
    }
}
