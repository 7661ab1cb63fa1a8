//! Removes nodes whose output equals an input.

use veronnx_onnx_ir::ops::{Arithmetic, Cast, Identity};
use veronnx_onnx_ir::{Node, TensorFact, TypedModel, ValueId, ValueInfo};

use super::replacements::ValueReplacements;
use crate::trace;

/// Removes Identity, Cast to the input's type, and Mul by the scalar 1.
pub(super) fn remove_identities(model: &mut TypedModel, replacements: &mut ValueReplacements) {
    let _span = trace::enter_pass("remove_identities");
    let values = &model.values;
    let make_visitor = || |node: &Node| find_forwarded_input(node, values).map(|input| vec![Some(input)]);
    replacements.rewrite_graph(&mut model.graph, &make_visitor);
}

/// Returns the input that `node` outputs unchanged, if any.
fn find_forwarded_input(node: &Node, values: &[ValueInfo]) -> Option<ValueId> {
    let operator = node.operator()?;
    let get_fact = |id: ValueId| values[id.index()].fact.tensor().ok();
    match node.inputs[..] {
        [input] if node.is::<Identity>() => input,
        [Some(input)] => (operator.downcast_ref::<Cast>()?.to == get_fact(input)?.element_type).then_some(input),
        [Some(input), Some(factor)] if operator.downcast_ref() == Some(&Arithmetic::Mul) => {
            is_neutral_factor(get_fact(factor)?, get_fact(input)?).then_some(input)
        }
        _ => None,
    }
}

/// Returns whether `factor` is a single 1 that does not broadcast `input` to a higher rank.
fn is_neutral_factor(factor: &TensorFact, input: &TensorFact) -> bool {
    factor.value.as_ref().is_some_and(|factor| {
        factor.len() == 1
            && factor.rank() <= input.rank().unwrap_or(0)
            && factor.to_numbers::<f64>().is_ok_and(|elements| *elements == [1.0])
    })
}
