//! Decision tree classifiers that predict by weighted majority vote.

mod onnx;
mod pfa;

use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use super::argmax;
use crate::onnx::{Graph, Variable};
use crate::pfa::Document;
use crate::precision::with_precision;
use crate::{Categories, Column, ColumnType, Error, Precision, Real, Result, Transform, expect_single_input};

/// A node of a [`Tree`].
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Node {
    /// An internal node.
    Branch {
        /// The index of the feature to compare.
        feature: usize,
        /// The threshold. It may be infinite, but not NaN.
        threshold: f64,
        /// The index of the next node if `feature < threshold`.
        #[serde(rename = "below")]
        left: usize,
        /// The index of the next node otherwise, including for NaN.
        #[serde(rename = "otherwise")]
        right: usize,
    },
    /// A leaf, with the index of its class.
    Leaf(usize),
}

/// A decision tree.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tree {
    /// The root first, and every other node after its parent.
    pub nodes: Vec<Node>,
    /// The weight of the tree's vote.
    pub weight: f64,
}

/// An ensemble of one or more decision trees. It outputs the class with the most votes; a tie selects the lowest index.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Forest {
    /// The precision that features are rounded to before comparison.
    pub precision: Precision,
    /// The width of the input, if it is known.
    #[serde(rename = "features")]
    pub feature_count: Option<usize>,
    /// The trees.
    pub trees: Vec<Tree>,
    /// The class labels.
    pub classes: Categories,
}

impl Tree {
    fn predict_class<T: Real>(&self, row: &[T]) -> usize {
        let mut index = 0;
        loop {
            match self.nodes[index] {
                Node::Branch { feature, threshold, left, right } => {
                    index = if row[feature].into() < threshold { left } else { right };
                }
                Node::Leaf(class) => return class,
            }
        }
    }

    fn validate(&self, feature_count: usize, class_count: usize) -> Result<()> {
        if !(self.weight.is_finite() && self.weight > 0.0) {
            return Err(Error::mismatch("weight", "a finite number above 0", self.weight));
        }
        let mut parent_counts = vec![0; self.nodes.len()];
        for (index, node) in self.nodes.iter().enumerate() {
            let expect_in_range = |subject: &str, range: std::ops::Range<usize>, actual: usize| {
                let expected = format_args!("at least {} and below {}", range.start, range.end);
                let error = || Error::mismatch(format_args!("{subject} of node {index}"), expected, actual);
                if range.contains(&actual) { Ok(()) } else { Err(error()) }
            };
            match *node {
                Node::Branch { threshold, .. } if threshold.is_nan() => {
                    return Err(Error::invalid(format_args!("the threshold of node {index} is NaN")));
                }
                Node::Branch { feature, left, right, .. } => {
                    expect_in_range("feature", 0..feature_count, feature)?;
                    for child in [left, right] {
                        expect_in_range("child", index + 1..self.nodes.len(), child)?;
                        parent_counts[child] += 1;
                    }
                }
                Node::Leaf(class) => expect_in_range("class", 0..class_count, class)?,
            }
        }
        match parent_counts.split_first() {
            Some((_, others)) if others.iter().all(|&count| count == 1) => Ok(()),
            _ => Err(Error::invalid("a tree needs a root, and one parent for each other node")),
        }
    }
}

impl Forest {
    fn predict_classes<T: Real>(&self, rows: &[T], width: usize) -> Vec<usize> {
        let mut votes = vec![0.0; self.classes.count()];
        let predict_row = |row| {
            votes.fill(0.0);
            for tree in &self.trees {
                votes[tree.predict_class(row)] += tree.weight;
            }
            argmax::find_in_row(votes.iter().copied())
        };
        rows.chunks_exact(width).map(predict_row).collect()
    }

    fn weights(&self) -> Vec<f64> {
        self.trees.iter().map(|tree| tree.weight).collect()
    }
}

impl Transform for Forest {
    const KIND: &str = "forest";

    fn output_types(&self, inputs: &[ColumnType]) -> Result<Vec<ColumnType>> {
        let input = expect_single_input(inputs)?;
        input.expect_numbers(self.feature_count.unwrap_or(input.width))?;
        self.classes.validate()?;
        if self.trees.is_empty() {
            return Err(Error::invalid("there are no trees"));
        }
        for (index, tree) in self.trees.iter().enumerate() {
            tree.validate(input.width, self.classes.count())
                .map_err(|error| error.with_context(format_args!("tree {index}")))?;
        }
        Ok(vec![self.classes.data_type().into()])
    }

    fn apply(&self, inputs: &[Column]) -> Result<Vec<Column>> {
        let class_indices =
            with_precision!(self.precision, T => self.predict_classes::<T>(&inputs[0].numbers()?, inputs[0].width()));
        Ok(vec![self.classes.gather(&class_indices)?])
    }

    fn to_onnx(&self, graph: &mut Graph, inputs: &[Variable], types: &[ColumnType]) -> Result<Vec<Variable>> {
        let class_indices = self.build_onnx_vote(graph, inputs[0], types[0])?;
        Ok(vec![self.classes.gather_in_onnx(graph, class_indices)])
    }

    fn to_pfa(&self, document: &mut Document, inputs: &[Json], types: &[ColumnType]) -> Result<Vec<Json>> {
        let row = document.convert(inputs[0].clone(), types[0], self.precision);
        let class_indices = self.build_pfa_vote(document, row);
        Ok(vec![self.classes.gather_in_pfa(document, class_indices)])
    }
}
