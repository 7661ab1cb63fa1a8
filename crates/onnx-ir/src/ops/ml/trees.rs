//! The tree ensemble operators.

use super::head::{Head, ScoreLayout, Transform};
use super::{FEATURE_COUNT, get_table_dims};
use crate::forest::{Aggregate, Forest, ForestBuilder, read_branches_and_leaves, read_node_table};
use crate::ops::batch_axis::has_contiguous_rows;
use crate::ops::prelude::*;
use crate::proto::NodeProto;

/// The values of TreeEnsembleRegressor's `aggregate_function`. The first is the default.
const AGGREGATES_BY_NAME: [(&str, Aggregate); 4] =
    [("SUM", Aggregate::Sum), ("AVERAGE", Aggregate::Average), ("MIN", Aggregate::Min), ("MAX", Aggregate::Max)];

/// The values of TreeEnsemble's `aggregate_function`, indexed by their integer code.
const AGGREGATES_BY_CODE: [Aggregate; 4] = [Aggregate::Average, Aggregate::Sum, Aggregate::Min, Aggregate::Max];

/// TreeEnsemble, TreeEnsembleClassifier and TreeEnsembleRegressor.
#[derive(Clone, Debug, PartialEq)]
pub struct TreeEnsemble {
    /// The trees, which compute one raw score per target.
    pub forest: Forest,
    /// The conversion of raw scores to outputs.
    pub head: Head,
    /// `None` for TreeEnsemble, whose scores have the input's type. Those of the two older operators are float.
    fixed_score_type: Option<ElementType>,
}

impl TreeEnsemble {
    /// Creates an ensemble with float scores.
    pub fn new(forest: Forest, head: Head) -> Result<Self> {
        expect_eq("number of raw scores", forest.target_count(), head.layout.raw_score_count())?;
        if let Some(labels) = &head.labels {
            expect_eq("number of labels", head.layout.width(), labels.len())?;
        }
        Ok(Self { forest, head, fixed_score_type: Some(ElementType::F32) })
    }

    /// Returns this ensemble with its trees replaced by `forest`.
    pub fn with_forest(&self, forest: Forest) -> Result<Self> {
        Ok(Self { fixed_score_type: self.fixed_score_type, ..Self::new(forest, self.head.clone())? })
    }

    /// Makes the scores have `score_type` for every input type.
    #[must_use]
    pub fn with_score_type(self, score_type: ElementType) -> Self {
        Self { fixed_score_type: Some(score_type), ..self }
    }

    /// Returns the element type of the scores for an input of `input_type`.
    pub fn score_type(&self, input_type: ElementType) -> ElementType {
        self.fixed_score_type.unwrap_or(input_type)
    }

    /// Parses a node of any of the three operators, independently of a graph.
    pub fn from_proto(proto: &NodeProto) -> Result<Self> {
        let node = NodeAttributes::new(proto, 0);
        match node.op_type() {
            "TreeEnsemble" => Self::parse_ensemble(&node),
            "TreeEnsembleRegressor" => Self::parse_regressor(&node),
            "TreeEnsembleClassifier" => Self::parse_classifier(&node),
            op_type => Err(Error::input(format_args!("{op_type} is not a tree ensemble"))),
        }
    }

    pub(crate) fn parse(node: &mut NodeAttributes<'_>) -> ParseResult {
        wrap_operator(Self::from_proto(node.proto)?)
    }

    fn parse_ensemble(node: &NodeAttributes<'_>) -> Result<Self> {
        let aggregate = parse_enum_code(node, "aggregate_function", 1, &AGGREGATES_BY_CODE)?;
        let (_, transform) = parse_enum_code(node, "post_transform", 0, &Transform::CHOICES)?;
        let target_count = parse_target_count(node, "leaf_targetids")?;
        let forest = Forest::new(ForestBuilder { aggregate, ..read_branches_and_leaves(node, target_count)? })?;
        Ok(Self { fixed_score_type: None, ..Self::new(forest, Head::for_regressor(target_count, transform))? })
    }

    fn parse_regressor(node: &NodeAttributes<'_>) -> Result<Self> {
        let target_count = parse_target_count(node, "target_ids")?;
        let builder = ForestBuilder {
            aggregate: node.get_choice("aggregate_function", &AGGREGATES_BY_NAME)?,
            base_values: node.get_doubles("base_values")?,
            ..read_node_table(node, "target", target_count)?
        };
        Self::new(build_forest(node, builder)?, Head::for_regressor(target_count, Transform::parse(node)?))
    }

    fn parse_classifier(node: &NodeAttributes<'_>) -> Result<Self> {
        let labels = node.get_one_of(&["classlabels_int64s", "classlabels_strings"])?;
        let class_count = labels.len();
        let transform = Transform::parse(node)?;
        let mut builder = ForestBuilder {
            base_values: node.get_doubles("base_values")?,
            ..read_node_table(node, "class", class_count)?
        };
        let score_layout = if class_count == 2 {
            normalize_binary_classifier(&mut builder, transform)
        } else {
            ScoreLayout::PerColumn(class_count)
        };
        Self::new(build_forest(node, builder)?, Head { layout: score_layout, transform, labels: Some(labels) })
    }
}

/// Returns the element of `values` that the integer `attribute` indexes.
fn parse_enum_code<T: Copy>(node: &NodeAttributes<'_>, attribute: &str, default_code: i64, values: &[T]) -> Result<T> {
    Ok(values[expect_index(attribute, node.get_int(attribute, default_code), values.len())?])
}

/// Like [`Forest::new`], but an error names the attribute of `node` that holds the base values.
fn build_forest(node: &NodeAttributes<'_>, builder: ForestBuilder) -> Result<Forest> {
    if !builder.base_values.is_empty() {
        let attribute = node.resolve_attribute_name("base_values");
        expect_eq(format_args!("length of {attribute}"), builder.target_count, builder.base_values.len())?;
    }
    Forest::new(builder)
}

/// Returns `n_targets`, which defaults to one more than the largest target id in `id_attribute`.
fn parse_target_count(node: &NodeAttributes<'_>, id_attribute: &str) -> Result<usize> {
    let default_count = node.get_ints(id_attribute).iter().max().map_or(1, |max_id| max_id.saturating_add(1));
    node.get_count("n_targets", default_count, 1)
}

/// Converters store a binary classifier as leaf weights for one class id, which score the second class whatever that
/// id is. Converts such a `builder` to a single target, and returns the layout of its scores.
fn normalize_binary_classifier(builder: &mut ForestBuilder, transform: Transform) -> ScoreLayout {
    let has_both_classes = builder.leaf_weights.windows(2).any(|pair| pair[0].target != pair[1].target);
    if has_both_classes {
        if builder.base_values.len() == 1 {
            builder.base_values.push(0.0);
        }
        return ScoreLayout::PerColumn(2);
    }

    builder.target_count = 1;
    for leaf_weight in &mut builder.leaf_weights {
        leaf_weight.target = 0;
    }
    if builder.base_values.len() == 2 {
        builder.base_values.remove(0);
    }
    let are_probabilities = builder.leaf_weights.iter().all(|leaf_weight| (0.0..=1.0).contains(&leaf_weight.weight));
    if transform == Transform::None && are_probabilities { ScoreLayout::Complement } else { ScoreLayout::Margin }
}

impl Operator for TreeEnsemble {
    fn kind(&self) -> OperatorKind {
        OperatorKind::Other
    }

    fn is_batch_separable(&self, inputs: Facts<'_>, batch_axes: BatchAxes<'_>) -> bool {
        has_contiguous_rows(inputs, batch_axes)
    }

    fn infer(&self, inputs: Facts<'_>) -> Result<OutputFacts> {
        let input = inputs.tensor(0)?;
        let (row_count, feature_count) = get_table_dims(input)?;
        let min_feature_count = self.forest.feature_count();
        if feature_count.size().is_some_and(|count| count < min_feature_count) {
            let error = Error::mismatch(FEATURE_COUNT, format_args!("at least {min_feature_count}"), feature_count);
            return Err(error.with_context("nodes_featureids"));
        }
        Ok(self.head.infer_outputs(row_count, self.score_type(input.element_type)))
    }
}
