//! The conversion of a model's raw scores to its outputs.

use smallvec::smallvec;

use crate::ops::prelude::*;

/// The post-transform that is applied to each row of scores.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Transform {
    /// The identity.
    None,
    /// Softmax.
    Softmax,
    /// The logistic function of each score.
    Logistic,
    /// Softmax over the nonzero scores.
    SoftmaxZero,
    /// The standard normal quantile of each score.
    Probit,
    /// 1 for a positive score, and -1 otherwise.
    Sign,
}

impl Transform {
    /// `SoftmaxZero` treats a score within this distance of 0 as 0.
    pub const ZERO_THRESHOLD: f32 = 1e-7;

    /// The values of `post_transform`, in the order of TreeEnsemble's integer codes.
    pub const CHOICES: [(&str, Self); 5] = [
        ("NONE", Self::None),
        ("SOFTMAX", Self::Softmax),
        ("LOGISTIC", Self::Logistic),
        ("SOFTMAX_ZERO", Self::SoftmaxZero),
        ("PROBIT", Self::Probit),
    ];

    pub(super) fn parse(node: &NodeAttributes<'_>) -> Result<Self> {
        node.get_choice("post_transform", &Self::CHOICES)
    }
}

/// How raw scores map to output columns.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ScoreLayout {
    /// This number of raw scores, one per column.
    PerColumn(usize),
    /// One probability `p` becomes `[1 - p, p]`.
    Complement,
    /// One margin `s` becomes `[-s, s]`.
    Margin,
}

impl ScoreLayout {
    /// Returns the number of raw scores per row.
    pub fn raw_score_count(self) -> usize {
        if let Self::PerColumn(count) = self { count } else { 1 }
    }

    /// Returns the number of output columns.
    pub fn width(self) -> usize {
        if let Self::PerColumn(count) = self { count } else { 2 }
    }
}

/// Converts raw scores to outputs.
///
/// The scores are rounded to the output type and mapped to columns. A classifier's label is that of the largest
/// column, or of the first in a tie. The transform is applied last.
#[derive(Clone, Debug, PartialEq)]
pub struct Head {
    /// The mapping from raw scores to columns.
    pub layout: ScoreLayout,
    /// The post-transform of the scores.
    pub transform: Transform,
    /// The class labels, or `None` for a regressor. A classifier outputs labels and scores, a regressor only scores.
    pub labels: Option<Tensor>,
}

impl Head {
    pub(super) fn for_regressor(target_count: usize, transform: Transform) -> Self {
        Self { layout: ScoreLayout::PerColumn(target_count), transform, labels: None }
    }

    /// Returns the facts of the labels, if there are any, and of the scores.
    pub fn infer_outputs(&self, row_count: Dim, score_type: ElementType) -> OutputFacts {
        let scores = TensorFact::from_dims(score_type, [row_count.clone(), self.layout.width().into()]).into();
        match &self.labels {
            Some(labels) => smallvec![TensorFact::from_dims(labels.element_type(), [row_count]).into(), scores],
            None => smallvec![scores],
        }
    }
}
