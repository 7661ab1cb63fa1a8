//! Encodes the condition of a branch for an input of float32 or float64.

use veronnx_onnx_ir::forest::{Child, Forest, SplitCondition, SplitNode};
use veronnx_onnx_ir::{ElementType, Error, Result};

/// The number of members from which onnxruntime looks a set up, instead of expanding it to equality tests.
const LARGE_SET_SIZE: usize = 31;

/// The values of `nodes_modes`, except BRANCH_NEQ, for which onnxruntime ignores the missing-value flag.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Mode {
    LessOrEqual = 0,
    Less = 1,
    GreaterOrEqual = 2,
    Greater = 3,
    Equal = 4,
    Member = 6,
}

pub(super) struct EncodedCondition {
    pub mode: Mode,
    /// A value of the input's type.
    pub threshold: f64,
    /// Whether the children and the result for NaN must be swapped.
    pub is_negated: bool,
}

/// The mode and the threshold of a condition that no number satisfies.
const NEVER_TRUE: (Mode, f64) = (Mode::Greater, f64::INFINITY);

/// Returns a condition with the same result as that of `branch` for every input of `element_type`.
/// A set is appended to `members`.
pub(super) fn encode_condition(
    forest: &Forest,
    branch: &SplitNode,
    element_type: ElementType,
    members: &mut Vec<f64>,
) -> Result<EncodedCondition> {
    let round_up = |threshold: f64| -round_down(-threshold, element_type);
    let (mode, threshold) = match branch.condition {
        SplitCondition::LessOrEqual(threshold) => (Mode::LessOrEqual, round_down(threshold, element_type)),
        SplitCondition::Less(threshold) => (Mode::Less, round_up(threshold)),
        SplitCondition::GreaterOrEqual(threshold) => (Mode::GreaterOrEqual, round_up(threshold)),
        SplitCondition::Greater(threshold) => (Mode::Greater, round_down(threshold, element_type)),
        SplitCondition::Equal(value) | SplitCondition::NotEqual(value) => {
            if is_representable(value, element_type) {
                (Mode::Equal, value)
            } else {
                NEVER_TRUE
            }
        }
        SplitCondition::Member(set_index) => {
            let min_size = if is_followed_by_equality_test(forest, branch) { LARGE_SET_SIZE } else { 0 };
            append_set(forest.set_members(set_index), min_size, element_type, members)?
        }
    };
    Ok(EncodedCondition { mode, threshold, is_negated: matches!(branch.condition, SplitCondition::NotEqual(_)) })
}

/// Appends the members of `set` that an input can equal, and repeats the last until there are `min_size`.
fn append_set(set: &[f64], min_size: usize, element_type: ElementType, members: &mut Vec<f64>) -> Result<(Mode, f64)> {
    // onnxruntime casts members to int32, and on x86 casts NaN and larger inputs to `i32::MIN`.
    if let Some(member) = set.iter().find(|&&member| member.fract() != 0.0 || member.abs() > i32::MAX.into()) {
        return Err(Error::unsupported(format_args!("the category {member} of a split is not a 32-bit integer")));
    }
    let start = members.len();
    members.extend(set.iter().filter(|&&member| is_representable(member, element_type)));
    let Some(&last_member) = members[start..].last() else { return Ok(NEVER_TRUE) };
    members.resize(members.len().max(start + min_size), last_member);
    members.push(f64::NAN);
    Ok((Mode::Member, 0.0))
}

/// Returns whether the false child of `branch` tests the same feature for equality or membership.
///
/// If their sets are small and their true subtrees have the same weights, onnxruntime merges the two branches,
/// even if their targets or their missing-value flags differ.
fn is_followed_by_equality_test(forest: &Forest, branch: &SplitNode) -> bool {
    let Child::Branch(child_index) = branch.if_false else { return false };
    let child = &forest.branches()[child_index as usize];
    child.feature == branch.feature
        && matches!(child.condition, SplitCondition::Equal(_) | SplitCondition::NotEqual(_) | SplitCondition::Member(_))
}

/// Returns the largest value of `element_type` that is at most `value`.
fn round_down(value: f64, element_type: ElementType) -> f64 {
    if element_type == ElementType::F64 {
        return value;
    }
    let nearest = value as f32;
    f64::from(if f64::from(nearest) > value { nearest.next_down() } else { nearest })
}

fn is_representable(value: f64, element_type: ElementType) -> bool {
    round_down(value, element_type) == value
}
