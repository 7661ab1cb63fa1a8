//! Projections: the combinations of features by which CatBoost's tables are keyed.

use std::iter::successors;

use veronnx_onnx_ir::{Error, Result};

/// CatBoost appends a value to a key as `MULTIPLIER * (key + MULTIPLIER * value)`, modulo 2^64.
const MULTIPLIER: i64 = 0x4906_ba49_4954_cb65;

/// One value of a projection. `feature_index` counts the features of one kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Element {
    /// The hash of a category.
    Category { feature_index: i32 },
    /// 1 if a float feature exceeds the float32 border with `border_bits`, and otherwise 0.
    FloatSplit { feature_index: i32, border_bits: u32 },
    /// 1 if the hash of a category equals `hash`, and otherwise 0.
    OneHotSplit { feature_index: i32, hash: i32 },
}

/// The product of an element's value and a coefficient, modulo 2^64.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Term {
    pub element: Element,
    pub coefficient: i64,
}

/// A combination of features. CatBoost's recurrence for its key is linear, so the key is a sum of terms.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Projection {
    terms: Vec<Term>,
}

impl Projection {
    pub fn new(elements: &[Element]) -> Result<Self> {
        if !matches!(elements.first(), Some(Element::Category { .. })) {
            return Err(Error::invalid("a feature combination must start with a categorical feature"));
        }
        let powers = successors(Some(MULTIPLIER), |power| Some(power.wrapping_mul(MULTIPLIER)));
        let terms = elements.iter().rev().zip(powers.skip(1));
        Ok(Self { terms: terms.map(|(&element, coefficient)| Term { element, coefficient }).collect() })
    }

    /// Returns the projection that consists of one categorical feature.
    pub fn from_feature(feature_index: i32) -> Self {
        let coefficient = MULTIPLIER.wrapping_mul(MULTIPLIER);
        Self { terms: vec![Term { element: Element::Category { feature_index }, coefficient }] }
    }

    /// Returns the terms, of which there is at least one.
    pub fn terms(&self) -> &[Term] {
        &self.terms
    }

    /// Returns the index of each feature whose category hash is an element.
    pub fn iterate_categorical_features(&self) -> impl Iterator<Item = i32> {
        self.terms.iter().filter_map(|term| match term.element {
            Element::Category { feature_index } => Some(feature_index),
            Element::FloatSplit { .. } | Element::OneHotSplit { .. } => None,
        })
    }
}
