//! One observation about a failure.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};
use veronnx_onnx_ir::NodeLabel;

use crate::compare::any_float;
use crate::text::format_count;

/// The maximum length of [`Finding::rows`].
pub(super) const MAX_LISTED_ROWS: usize = 1000;

/// The category of a [`Finding`]. The JSON names are stable.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum FindingKind {
    /// A node returns different results on two backends, or runs on only one.
    FaultyNode,
    /// A node amplifies small differences in its inputs.
    SensitiveNode,
    /// Perturbing the inputs by one ulp changes the outputs by about the size of the error.
    Noise,
    /// The outputs are nondeterministic.
    Random,
    /// The model violates the ONNX specification.
    InvalidModel,
    /// The failing rows have a property in common.
    #[serde(rename = "shared_trait")]
    CommonProperty,
    /// The expected output is exp, the logistic function, softmax or a normalisation of the actual output.
    MissingFunction,
    /// The actual output is such a function of the expected output.
    ExtraFunction,
    /// The expected output is the actual output times a constant.
    Factor,
    /// The expected output is the actual output plus a constant, possibly after a factor.
    Offset,
    /// The expected logit is the actual logit times a constant.
    LogitFactor,
    /// The output columns are permuted.
    SwappedColumns,
    /// The output lacks some expected columns.
    MissingColumns,
    /// The output has columns that are not expected.
    ExtraColumns,
    /// The output has the expected values in a different shape.
    Shape,
    /// The actual labels are a permutation of the expected labels.
    PermutedLabels,
    /// A node has the wrong `post_transform`.
    PostTransform,
    /// A Normalizer divides by the signed maximum.
    SignedMaximum,
    /// Non-integer values are truncated before a category lookup.
    TruncatedCategory,
    /// The trees have no direction for missing values.
    MissingValueDirection,
    /// An input value is within rounding error of a threshold.
    RoundedThreshold,
    /// The rounding error of a computed feature decides a split.
    FlippedSplit,
    /// A Tokenizer splits words at non-ASCII letters.
    TokenPattern,
    /// Stop words, which the expected n-grams skip, are not removed.
    StopWords,
}

impl FindingKind {
    /// Returns the cause as a clause that can follow "because". A common property is not a cause.
    pub fn describe_cause(self) -> Option<&'static str> {
        Some(match self {
            Self::FaultyNode => "the backends disagree at one node",
            Self::SensitiveNode => "one node amplifies rounding errors",
            Self::Noise => "the model amplifies the rounding errors of its inputs",
            Self::Random => "the outputs are nondeterministic",
            Self::InvalidModel => "the model violates the ONNX specification",
            Self::CommonProperty => return None,
            Self::MissingFunction => "the graph lacks its link function",
            Self::ExtraFunction => "the graph applies an unexpected link function",
            Self::Factor => "the output values are off by a constant factor",
            Self::Offset => "the output values are off by a constant offset or scale",
            Self::LogitFactor => "the output logits are off by a constant factor",
            Self::SwappedColumns => "the output columns are in the wrong order",
            Self::MissingColumns => "the output lacks some columns",
            Self::ExtraColumns => "the output has extra columns",
            Self::Shape => "the output has the expected values in the wrong shape",
            Self::PermutedLabels => "the class labels are permuted",
            Self::PostTransform => "a node has the wrong post_transform",
            Self::SignedMaximum => "a Normalizer divides by the signed maximum",
            Self::TruncatedCategory => "non-integer values are truncated to known categories",
            Self::MissingValueDirection => "the trees have no direction for missing values",
            Self::RoundedThreshold => "a tree threshold is rounded past an input value",
            Self::FlippedSplit => "rounding in a computed feature flips a tree split",
            Self::TokenPattern => "the tokenizer splits words at non-ASCII letters",
            Self::StopWords => "stop words are not removed before n-grams are formed",
        })
    }
}

/// The evaluation of one split node of a tree for one row.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Split {
    /// The row index.
    pub row: usize,
    /// The tree id in the model file.
    pub tree: i64,
    /// The node id in the model file.
    pub node: i64,
    /// The index of the tested feature.
    pub feature: usize,
    /// The name of the input column that the feature is or is computed from, if the model names it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub feature_name: Option<String>,
    /// The value of the feature in the row.
    #[serde(with = "any_float")]
    pub value: f64,
    /// The threshold.
    #[serde(with = "any_float")]
    pub threshold: f64,
    /// The distance between `value` and `threshold` in float32 ulps, unless `value` is NaN.
    pub ulps: Option<u64>,
    /// The node that computed `value`, unless it is an input value.
    pub upstream: Option<NodeLabel>,
}

/// One observation about a failure.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    /// The category.
    pub kind: FindingKind,
    /// The faulty node. It is `None` if the finding only relates an output to its expected values.
    pub node: Option<NodeLabel>,
    /// The first 1,000 failing rows that the finding applies to.
    pub rows: Vec<usize>,
    /// The tree split that decides one of `rows`.
    pub split: Option<Split>,
    /// The description.
    pub message: String,
    /// The number of failing rows that the finding explains, if it applies to rows.
    #[serde(rename = "explains", default, skip_serializing_if = "Option::is_none")]
    pub explained_rows: Option<ExplainedRows>,
    /// The description of a graph edit that was applied and helped.
    pub fix: Option<String>,
    /// The result of applying `fix`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fix_test: Option<FixTest>,
}

/// The fraction of the failing rows that a [`Finding`] explains.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ExplainedRows {
    /// The number of explained rows.
    pub row_count: usize,
    /// The number of failing rows.
    pub failing_row_count: usize,
    /// The number of failing rows that were examined, if those were only a sample.
    pub sample_size: Option<usize>,
}

/// The number of failing rows in all data sets before and after a fix. No value that passed before fails after it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FixTest {
    /// The count with only the fixes of earlier findings.
    pub failing_rows_before: usize,
    /// The count with this fix too.
    pub failing_rows_after: usize,
}

impl Finding {
    /// Assumes that `rows` are all failing rows, until [`set_failing_row_count`](Self::set_failing_row_count) is called.
    pub(super) fn new(kind: FindingKind, rows: impl IntoIterator<Item = usize>, message: String) -> Self {
        let mut rows = Vec::from_iter(rows);
        let row_count = rows.len();
        let explained_rows =
            (row_count > 0).then_some(ExplainedRows { row_count, failing_row_count: row_count, sample_size: None });
        rows.truncate(MAX_LISTED_ROWS);
        Self { kind, node: None, rows, split: None, message, explained_rows, fix: None, fix_test: None }
    }

    pub(super) fn with_node(self, node: NodeLabel) -> Self {
        Self { node: Some(node), ..self }
    }

    pub(super) fn with_split(self, split: Split) -> Self {
        Self { split: Some(split), ..self }
    }

    pub(super) fn set_failing_row_count(&mut self, failing_row_count: usize) {
        if let Some(explained_rows) = &mut self.explained_rows {
            explained_rows.failing_row_count = failing_row_count.max(explained_rows.row_count);
            explained_rows.sample_size.take_if(|sample_size| *sample_size >= failing_row_count);
        }
    }

    /// Returns whether the finding explains more than half of the failing rows, or applies to the whole model.
    pub fn is_cause(&self) -> bool {
        self.kind != FindingKind::CommonProperty && self.explained_rows.is_none_or(ExplainedRows::is_majority)
    }

    /// Formats `message` with the number of explained rows.
    pub fn format_message(&self) -> String {
        match self.explained_rows {
            Some(explained_rows) if self.kind != FindingKind::CommonProperty => {
                format!("{} ({explained_rows})", self.message)
            }
            _ => self.message.clone(),
        }
    }

    /// Formats `fix` with the result of its test.
    pub fn format_fix(&self) -> Option<String> {
        let fix = self.fix.as_ref()?;
        let Some(FixTest { failing_rows_before, failing_rows_after }) = self.fix_test else { return Some(fix.clone()) };
        let rows_before = format_count(failing_rows_before, "failing row");
        if failing_rows_after < failing_rows_before {
            Some(format!("{fix} (tested: {rows_before} before, {failing_rows_after} after)"))
        } else {
            Some(format!("{fix} (tested: fixes this output, but another output still fails in the {rows_before})"))
        }
    }
}

impl ExplainedRows {
    fn is_majority(self) -> bool {
        self.row_count > self.sample_size.unwrap_or(self.failing_row_count) / 2
    }
}

impl Display for ExplainedRows {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sample = self.sample_size.map(|size| format!("a sample of {size} of the ")).unwrap_or_default();
        let fraction = format!("{} of {sample}{}", self.row_count, format_count(self.failing_row_count, "failing row"));
        if self.is_majority() {
            write!(f, "explains {fraction}")
        } else {
            write!(f, "not the cause: explains only {fraction}")
        }
    }
}

/// Formats the `indices` of a `noun`, as in "rows 0, 1 and 3".
pub(super) fn format_indices(noun: &str, indices: &[usize]) -> String {
    /// A list that would omit only one index is printed in full.
    const LISTED_COUNT: usize = 5;

    let join_indices = |indices: &[usize]| indices.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
    match indices {
        [] => format_count(0, noun),
        [index] => format!("{noun} {index}"),
        [leading @ .., last] if leading.len() <= LISTED_COUNT => {
            format!("{noun}s {} and {last}", join_indices(leading))
        }
        _ => format!("{noun}s {} and {} more", join_indices(&indices[..LISTED_COUNT]), indices.len() - LISTED_COUNT),
    }
}
