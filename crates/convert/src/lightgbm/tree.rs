//! Parses and validates one tree.

use veronnx_onnx_ir::Result;
use veronnx_onnx_ir::forest::Child;

use super::document::{Field, Section};

/// The bits of `decision_type`.
const CATEGORICAL_BIT: u8 = 1;
const DEFAULT_LEFT_BIT: u8 = 2;
const MISSING_TYPE_SHIFT: u8 = 2;

/// A binary tree whose indices are local to it. Its root is split 0, or leaf 0 if it has no splits.
pub(super) struct Tree {
    pub splits: Vec<Split>,
    pub leaves: Vec<Leaf>,
}

pub(super) struct Split {
    pub column_index: usize,
    pub condition: Condition,
    pub left_child: Child,
    pub right_child: Child,
}

/// The condition under which a split selects its left child.
pub(super) enum Condition {
    /// The value is at most `threshold`. A missing value goes left if `is_default_left` is set.
    Numerical { threshold: f64, missing_type: MissingType, is_default_left: bool },
    /// The value, truncated toward zero, is one of `codes`.
    Categorical { codes: Vec<f64> },
}

/// The values that a numerical split treats as missing.
#[derive(Clone, Copy)]
pub(super) enum MissingType {
    /// No value. NaN is compared as zero.
    None,
    /// Zero and NaN.
    Zero,
    Nan,
}

/// A leaf's output is `intercept` plus its `terms`, or `fallback` if a column of the terms is NaN.
pub(super) struct Leaf {
    pub intercept: f64,
    pub terms: Vec<Term>,
    pub fallback: f64,
}

/// The product of a column and a coefficient.
pub(super) struct Term {
    pub column_index: usize,
    pub coefficient: f64,
}

impl Tree {
    pub fn parse(section: &Section<'_>, column_count: usize) -> Result<Self> {
        let leaves = parse_leaves(section, column_count)?;
        let splits =
            if leaves.len() == 1 { Vec::new() } else { parse_splits(section, leaves.len() - 1, column_count)? };
        Ok(Self { splits, leaves })
    }
}

fn parse_leaves(section: &Section<'_>, column_count: usize) -> Result<Vec<Leaf>> {
    let leaf_count = section.get_field("num_leaves")?.parse_positive_count()?;
    let values: Vec<f64> = section.get_field("leaf_value")?.parse_array(leaf_count)?;
    let mut leaves: Vec<_> =
        values.into_iter().map(|value| Leaf { intercept: value, terms: Vec::new(), fallback: value }).collect();
    let linear_flag = section.find_field("is_linear").map(Field::parse_value::<u8>).transpose()?;
    if linear_flag.unwrap_or(0) == 0 {
        return Ok(leaves);
    }

    let intercepts: Vec<f64> = section.get_field("leaf_const")?.parse_array(leaf_count)?;
    let term_counts: Vec<u32> = section.get_field("num_features")?.parse_array(leaf_count)?;
    let total_term_count = term_counts.iter().fold(0usize, |sum, &count| sum.saturating_add(count as usize));
    let column_indices = section.get_field("leaf_features")?.parse_indices(total_term_count, column_count)?;
    let coefficients: Vec<f64> = section.get_field("leaf_coeff")?.parse_array(total_term_count)?;

    let mut terms = column_indices
        .into_iter()
        .zip(coefficients)
        .map(|(column_index, coefficient)| Term { column_index, coefficient });
    for ((leaf, intercept), term_count) in leaves.iter_mut().zip(intercepts).zip(term_counts) {
        leaf.intercept = intercept;
        leaf.terms = terms.by_ref().take(term_count as usize).collect();
    }
    Ok(leaves)
}

fn parse_splits(section: &Section<'_>, split_count: usize, column_count: usize) -> Result<Vec<Split>> {
    let column_indices = section.get_field("split_feature")?.parse_indices(split_count, column_count)?;
    let conditions = parse_conditions(section, split_count)?;
    let mut has_parent = vec![false; 2 * split_count + 1];
    let left_children = parse_children(section.get_field("left_child")?, split_count, &mut has_parent)?;
    let right_children = parse_children(section.get_field("right_child")?, split_count, &mut has_parent)?;

    let splits = conditions.into_iter().enumerate().map(|(index, condition)| Split {
        column_index: column_indices[index],
        condition,
        left_child: left_children[index],
        right_child: right_children[index],
    });
    Ok(splits.collect())
}

/// Parses one child of each split. `has_parent` has a flag for each split, followed by one for each leaf.
///
/// The nodes form a tree if each child has one parent, and each split has a greater index than its parent.
fn parse_children(field: Field<'_>, split_count: usize, has_parent: &mut [bool]) -> Result<Vec<Child>> {
    let mut children = Vec::new();
    for (parent_index, encoded_child) in field.parse_array::<i32>(split_count)?.into_iter().enumerate() {
        // A negative child is the bitwise complement of a leaf index.
        let leaf_index = !encoded_child as u32;
        let (child, node_index, valid_indices) = match u32::try_from(encoded_child) {
            Ok(split_index) => (Child::Branch(split_index), split_index as usize, parent_index + 1..split_count),
            Err(_) => (Child::Leaf(leaf_index), split_count + leaf_index as usize, split_count..has_parent.len()),
        };
        if !valid_indices.contains(&node_index) {
            return Err(
                field.create_error(format_args!("child {encoded_child} of split {parent_index} is out of range"))
            );
        }
        if std::mem::replace(&mut has_parent[node_index], true) {
            return Err(field.create_error(format_args!("child {encoded_child} has more than one parent")));
        }
        children.push(child);
    }
    Ok(children)
}

fn parse_conditions(section: &Section<'_>, split_count: usize) -> Result<Vec<Condition>> {
    let threshold_field = section.get_field("threshold")?;
    let decision_type_field = section.get_field("decision_type")?;
    let thresholds: Vec<f64> = threshold_field.parse_array(split_count)?;
    let decision_types: Vec<u8> = decision_type_field.parse_array(split_count)?;
    let mut unassigned_sets: Vec<_> = parse_category_sets(section)?.into_iter().map(Some).collect();

    let mut conditions = Vec::new();
    for (threshold, decision_type) in thresholds.into_iter().zip(decision_types) {
        let missing_type = match decision_type >> MISSING_TYPE_SHIFT {
            0 => MissingType::None,
            1 => MissingType::Zero,
            2 => MissingType::Nan,
            _ => return Err(decision_type_field.create_mismatch_error("a value below 12", decision_type)),
        };
        if threshold.is_nan() {
            return Err(threshold_field.create_mismatch_error("a number", threshold));
        }

        if decision_type & CATEGORICAL_BIT == 0 {
            let is_default_left = decision_type & DEFAULT_LEFT_BIT != 0;
            conditions.push(Condition::Numerical { threshold, missing_type, is_default_left });
        } else {
            // The threshold of a categorical split is the index of its set.
            let set_index = threshold as usize;
            let set = unassigned_sets.get_mut(set_index).filter(|_| set_index as f64 == threshold);
            let codes = set.and_then(Option::take).ok_or_else(|| {
                threshold_field.create_mismatch_error("the index of a category set that no other split uses", threshold)
            })?;
            conditions.push(Condition::Categorical { codes });
        }
    }
    Ok(conditions)
}

/// Expands each bit set of `cat_threshold` to the indices of its set bits.
fn parse_category_sets(section: &Section<'_>) -> Result<Vec<Vec<f64>>> {
    let set_count = section.get_field("num_cat")?.parse_value::<u32>()? as usize;
    if set_count == 0 {
        return Ok(Vec::new());
    }
    let boundary_field = section.get_field("cat_boundaries")?;
    let boundaries: Vec<usize> = boundary_field.parse_array(set_count.saturating_add(1))?;
    if !boundaries.is_sorted() {
        return Err(boundary_field.create_error("the offsets are not in ascending order"));
    }
    let words: Vec<u32> = section.get_field("cat_threshold")?.parse_array(boundaries[set_count])?;
    Ok(boundaries.windows(2).map(|range| list_set_bits(&words[range[0]..range[1]])).collect())
}

fn list_set_bits(words: &[u32]) -> Vec<f64> {
    let mut bit_indices = Vec::new();
    for (word_index, &word) in words.iter().enumerate() {
        let first_bit_index = word_index as f64 * f64::from(u32::BITS);
        let set_bits = (0..u32::BITS).filter(|bit| word & (1 << bit) != 0);
        bit_indices.extend(set_bits.map(|bit| first_bit_index + f64::from(bit)));
    }
    bit_indices
}
