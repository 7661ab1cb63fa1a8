//! Einstein summation.

use std::collections::BTreeMap;

use super::prelude::*;
use super::shape_inference::broadcast_dims;

const ELLIPSIS: &str = "...";

/// NumPy's `einsum`.
#[derive(Debug, PartialEq)]
pub struct Einsum {
    input_terms: Vec<String>,
    output_term: String,
}

/// An axis label: the ASCII code of a letter, or a negative offset from the end of the ellipsis.
pub type Label = isize;

/// An einsum equation whose ellipses are expanded for known input ranks.
#[derive(Debug)]
pub struct Equation {
    /// The label of each axis of each input.
    pub inputs: Vec<Vec<Label>>,
    /// The label of each axis of the output.
    pub output: Vec<Label>,
    /// The dimension of each label.
    pub sizes: BTreeMap<Label, Dim>,
}

impl Equation {
    /// Returns the labels that remain after contracting inputs `0..=input_index`: those that a later input or the
    /// output uses.
    pub fn remaining_labels(&self, input_index: usize) -> Vec<Label> {
        let (contracted_terms, later_terms) = self.inputs.split_at(input_index + 1);
        if later_terms.is_empty() {
            return self.output.clone();
        }
        let contains_label = |terms: &[Vec<Label>], label: &Label| terms.iter().any(|term| term.contains(label));
        let is_remaining = |label: &Label| {
            contains_label(contracted_terms, label)
                && (contains_label(later_terms, label) || self.output.contains(label))
        };
        self.sizes.keys().copied().filter(is_remaining).collect()
    }
}

impl Einsum {
    pub(super) fn parse(node: &mut NodeAttributes<'_>) -> ParseResult {
        let equation = node.get_string("equation", "")?.replace(' ', "");
        let (left_side, output_term) = match equation.split_once("->") {
            Some((left_side, output_term)) => (left_side, output_term.to_owned()),
            None => (&*equation, derive_implicit_output(&equation)),
        };

        let is_valid_term =
            |term: &str| term.replacen(ELLIPSIS, "", 1).chars().all(|letter| letter.is_ascii_alphabetic());
        if !left_side.split(',').all(is_valid_term) || !is_valid_term(&output_term) {
            return Err(Error::invalid(format_args!("equation: '{equation}' is not a valid einsum equation")));
        }
        wrap_operator(Self { input_terms: left_side.split(',').map(str::to_owned).collect(), output_term })
    }

    /// Expands the equation for `inputs`. Returns `None` if the rank of any input is unknown.
    pub fn resolve_equation(&self, inputs: Facts<'_>) -> Result<Option<Equation>> {
        expect_eq("number of inputs", self.input_terms.len(), inputs.0.len())?;
        let mut equation = Equation { inputs: Vec::new(), output: Vec::new(), sizes: BTreeMap::new() };
        for (input_index, term) in self.input_terms.iter().enumerate() {
            let Some(dims) = &inputs.tensor(input_index)?.dims else { return Ok(None) };
            let ellipsis_rank = (dims.len() + ELLIPSIS.len()).saturating_sub(term.len());
            let labels = expand_term(term, ellipsis_rank);
            expect_eq(format_args!("rank of input {input_index}"), labels.len(), dims.len())?;

            for (&label, dim) in labels.iter().zip(dims) {
                let label_dim = equation.sizes.entry(label).or_insert(Dim::Known(1));
                *label_dim = broadcast_dims(std::slice::from_ref(label_dim), std::slice::from_ref(dim))?.remove(0);
            }
            equation.inputs.push(labels);
        }

        equation.output = expand_term(&self.output_term, equation.sizes.range(..0).count());
        for (axis, label) in equation.output.iter().enumerate() {
            if !equation.sizes.contains_key(label) || equation.output[..axis].contains(label) {
                let term = &self.output_term;
                return Err(Error::invalid(format_args!("equation: output '{term}' has an unknown or repeated label")));
            }
        }
        Ok(Some(equation))
    }
}

/// Returns the output term of an equation without `->`: the ellipsis, then the letters that occur once, sorted.
fn derive_implicit_output(equation: &str) -> String {
    let occurs_once = |letter: &char| letter.is_ascii_alphabetic() && equation.matches(*letter).count() == 1;
    ELLIPSIS.chars().chain(('A'..='z').filter(occurs_once)).collect()
}

/// Returns the labels of `term`, whose ellipsis, if any, covers `ellipsis_rank` axes.
fn expand_term(term: &str, ellipsis_rank: usize) -> Vec<Label> {
    let to_labels = |letters: &str| letters.bytes().map(Label::from).collect::<Vec<_>>();
    match term.split_once(ELLIPSIS) {
        Some((prefix, suffix)) => {
            [to_labels(prefix), (-(ellipsis_rank as Label)..0).collect(), to_labels(suffix)].concat()
        }
        None => to_labels(term),
    }
}

impl Operator for Einsum {
    fn kind(&self) -> OperatorKind {
        OperatorKind::Other
    }

    fn is_batch_separable(&self, inputs: Facts<'_>, batch_axes: BatchAxes<'_>) -> bool {
        let Ok(Some(equation)) = self.resolve_equation(inputs) else { return false };
        let mut batch_labels =
            equation.inputs.iter().zip(batch_axes).filter_map(|(labels, axis)| Some(labels[(*axis)?]));
        batch_labels.next().is_some_and(|first_label| batch_labels.all(|label| label == first_label))
    }

    fn infer(&self, inputs: Facts<'_>) -> Result<OutputFacts> {
        let element_type = inputs.element_type(0)?;
        let Some(equation) = self.resolve_equation(inputs)? else {
            return single_output(TensorFact::new(element_type, None));
        };
        single_output(TensorFact::from_dims(element_type, equation.output.iter().map(|label| &equation.sizes[label])))
    }
}

#[cfg(test)]
mod tests {
    use crate::ops::test_support::{assert_inferred_outputs, assert_rejected};

    #[test]
    fn einsum_with_valid_inputs_infers_outputs() {
        assert_inferred_outputs(&[
            ("Einsum(equation=ij->ji) float[N, 3]", "float[3, N]"),
            ("Einsum(equation=...ii->...i) float[N, 3, 3]", "float[N, 3]"),
            ("Einsum(equation=ba) float[2, 3]", "float[3, 2]"),
            ("Einsum(equation=ij->i) float", "float"),
        ]);
    }

    #[test]
    fn einsum_with_invalid_inputs_is_rejected() {
        assert_rejected(&[
            ("Einsum(equation=ij->k) float[2, 3]", "unknown or repeated label"),
            ("Einsum(equation=i1) float[2, 3]", "not a valid einsum equation"),
            ("Einsum(equation=ij) float[2]", "rank of input 0"),
        ]);
    }
}
