//! The values of the attribute `nodes_modes`.

use std::mem::discriminant;

use super::SplitCondition;

/// Creates a condition from its threshold.
type ConditionConstructor = fn(f64) -> SplitCondition;

pub(super) const LEAF_MODE: &str = "LEAF";

/// The string values of `nodes_modes`. TreeEnsemble uses the indices of the first six as integer modes,
/// and index 6 for set membership.
pub(super) const MODES: [(&str, Option<ConditionConstructor>); 7] = [
    ("BRANCH_LEQ", Some(SplitCondition::LessOrEqual)),
    ("BRANCH_LT", Some(SplitCondition::Less)),
    ("BRANCH_GTE", Some(SplitCondition::GreaterOrEqual)),
    ("BRANCH_GT", Some(SplitCondition::Greater)),
    ("BRANCH_EQ", Some(SplitCondition::Equal)),
    ("BRANCH_NEQ", Some(SplitCondition::NotEqual)),
    (LEAF_MODE, None),
];

/// Returns the `nodes_modes` value of a branch with `condition`, or of a leaf if `condition` is `None`.
pub fn get_mode_name(condition: Option<SplitCondition>) -> &'static str {
    let variant = condition.as_ref().map(discriminant);
    let mode =
        MODES.iter().find(|(_, constructor)| constructor.map(|construct| discriminant(&construct(0.0))) == variant);
    mode.map_or("BRANCH_MEMBER", |(name, _)| name)
}
