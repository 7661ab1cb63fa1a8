//! Normalizes every split condition to comparisons `x > threshold`, the only form that the optimized engines evaluate.

use std::fmt::Debug;
use std::ops::BitOr;

use num_traits::{AsPrimitive, Bounded, Float};
use smallvec::SmallVec;
use veronnx_onnx_ir::forest::{Child, Forest, SplitCondition, SplitNode};

/// Bounds the cost of merging a chain of equality tests, each node of which may also be reached directly.
const MAX_CHAIN_LENGTH: usize = 1024;

/// A float type in which features are compared.
pub trait Feature: Float + Into<f64> + Debug + Default + Send + Sync + 'static {
    /// An unsigned integer of the same width.
    type Key: Copy
        + Debug
        + Default
        + Ord
        + Send
        + Sync
        + Bounded
        + TryFrom<usize>
        + From<u32>
        + AsPrimitive<u32>
        + BitOr<Output = Self::Key>;

    /// Returns the largest value that does not exceed `threshold`.
    fn round_down(threshold: f64) -> Self;

    /// Returns the next smaller value.
    fn step_down(self) -> Self;

    /// Returns an integer that sorts like this number. Both zeros have the same key; the key of NaN is unspecified.
    fn to_sort_key(self) -> Self::Key;
}

macro_rules! impl_feature {
    ($float:ty, $key:ty) => {
        impl Feature for $float {
            type Key = $key;

            fn round_down(threshold: f64) -> Self {
                let nearest = threshold as Self;
                if Into::<f64>::into(nearest) > threshold { nearest.next_down() } else { nearest }
            }

            fn step_down(self) -> Self {
                self.next_down()
            }

            #[inline(always)]
            fn to_sort_key(self) -> $key {
                let bits = self.to_bits();
                let sign_bit = 1 << (<$key>::BITS - 1);
                if bits >= sign_bit { bits.wrapping_neg() } else { bits + sign_bit }
            }
        }
    };
}

impl_feature!(f32, u32);
impl_feature!(f64, u64);

/// A split condition, represented by the thresholds at which its result changes.
#[derive(Clone, Debug)]
pub struct Split<T> {
    /// The column of the input.
    pub feature: u32,
    /// The thresholds, in ascending order.
    pub thresholds: SmallVec<[T; 2]>,
    /// If true, NaN exceeds every threshold. Otherwise it exceeds none.
    pub missing_goes_right: bool,
    /// The next node if the feature exceeds an even number of thresholds, and if it exceeds an odd number.
    pub children: [Child; 2],
}

impl<T: Feature> Split<T> {
    /// Normalizes the split node of `forest` at `index`.
    ///
    /// LightGBM stores a set of categories as a chain of equality tests that share their true child.
    /// The whole chain becomes one split.
    pub fn from_node(forest: &Forest, index: u32) -> Self {
        let mut node = forest.branches()[index as usize];

        // The fast path, which applies to nearly every node.
        if let SplitCondition::LessOrEqual(threshold) = node.condition
            && !threshold.is_nan()
        {
            return Self {
                feature: node.feature,
                thresholds: SmallVec::from_buf_and_len([T::round_down(threshold); 2], 1),
                missing_goes_right: !node.nan_is_true,
                children: [node.if_true, node.if_false],
            };
        }

        let categories = collect_categories(forest, &mut node);
        let is_true_below_thresholds = match node.condition {
            SplitCondition::LessOrEqual(threshold) | SplitCondition::Less(threshold) => !threshold.is_nan(),
            SplitCondition::NotEqual(_) => true,
            _ => false,
        };
        let children =
            if is_true_below_thresholds { [node.if_true, node.if_false] } else { [node.if_false, node.if_true] };
        let mut split =
            Self { feature: node.feature, thresholds: SmallVec::new(), missing_goes_right: false, children };

        match node.condition {
            SplitCondition::LessOrEqual(threshold) | SplitCondition::Greater(threshold) => {
                split.invert_above(threshold)
            }
            SplitCondition::Less(threshold) | SplitCondition::GreaterOrEqual(threshold) => split.invert_from(threshold),
            _ => {
                for category in categories {
                    split.invert_category(category);
                }
            }
        }

        let nan_child = if node.nan_is_true { node.if_true } else { node.if_false };
        split.missing_goes_right = nan_child != split.children[0];
        if split.missing_goes_right && split.thresholds.len().is_multiple_of(2) {
            split.thresholds.push(T::infinity());
        }
        split
    }

    /// Inverts the result for `x > threshold`.
    fn invert_above(&mut self, threshold: f64) {
        if !threshold.is_nan() {
            self.thresholds.push(T::round_down(threshold));
        }
    }

    /// Inverts the result for `x >= threshold`.
    fn invert_from(&mut self, threshold: f64) {
        if threshold == f64::NEG_INFINITY {
            self.children.swap(0, 1);
        } else if is_representable::<T>(threshold) {
            self.thresholds.push(T::round_down(threshold).step_down());
        } else {
            self.invert_above(threshold);
        }
    }

    /// Inverts the result for `x == category`. Categories must be added in ascending order.
    fn invert_category(&mut self, category: f64) {
        if is_representable::<T>(category) && self.thresholds.last() != Some(&T::round_down(category)) {
            self.invert_from(category);
            self.invert_above(category);
        }
    }
}

/// A split condition that tests whether a feature is in a set.
#[derive(Clone, Debug)]
pub struct SetSplit {
    /// The column of the input.
    pub feature: u32,
    /// The members other than NaN, in ascending order.
    pub members: SmallVec<[f64; 2]>,
    /// Whether NaN is a member.
    pub contains_nan: bool,
    /// The next node if the feature is a member.
    pub if_member: Child,
    /// The next node otherwise.
    pub if_absent: Child,
}

impl SetSplit {
    /// Returns the set that `node` of `forest` tests, or `None` if it compares with a threshold.
    /// As in [`Split::from_node`], a chain of equality tests becomes one split.
    pub fn from_node(forest: &Forest, node: &SplitNode) -> Option<Self> {
        let is_member_true = match node.condition {
            SplitCondition::Member(_) | SplitCondition::Equal(_) => true,
            SplitCondition::NotEqual(_) => false,
            _ => return None,
        };
        let mut node = *node;
        let mut members = collect_categories(forest, &mut node);
        members.retain(|member| !member.is_nan());
        Some(Self {
            feature: node.feature,
            members,
            contains_nan: node.nan_is_true == is_member_true,
            if_member: if is_member_true { node.if_true } else { node.if_false },
            if_absent: if is_member_true { node.if_false } else { node.if_true },
        })
    }
}

fn is_representable<T: Feature>(value: f64) -> bool {
    T::round_down(value).into() == value
}

/// Returns the values that `node` tests for equality, in ascending order.
///
/// If `node` starts a chain of equality tests, it is replaced with the last node of the chain.
fn collect_categories(forest: &Forest, node: &mut SplitNode) -> SmallVec<[f64; 2]> {
    let mut categories = SmallVec::new();
    match node.condition {
        SplitCondition::Member(set) => categories.extend_from_slice(forest.set_members(set)),
        SplitCondition::NotEqual(category) => categories.push(category),
        SplitCondition::Equal(category) => {
            categories.push(category);
            while categories.len() < MAX_CHAIN_LENGTH
                && let Some((category, next)) = find_next_in_chain(forest, node)
            {
                categories.push(category);
                *node = SplitNode { nan_is_true: node.nan_is_true || next.nan_is_true, ..*next };
            }
            categories.sort_by(f64::total_cmp);
        }
        _ => {}
    }
    categories
}

/// Returns the false child of `node` and its category, if it tests the same feature and has the same true child.
fn find_next_in_chain<'f>(forest: &'f Forest, node: &SplitNode) -> Option<(f64, &'f SplitNode)> {
    let Child::Branch(index) = node.if_false else { return None };
    let next = &forest.branches()[index as usize];
    match next.condition {
        SplitCondition::Equal(category) if next.feature == node.feature && next.if_true == node.if_true => {
            Some((category, next))
        }
        _ => None,
    }
}
