//! Constant folding.

use std::sync::Arc;

use veronnx_onnx_ir::ops::{Facts, Identity};
use veronnx_onnx_ir::{
    Control, Fact, Graph, Node, Operation, Operator, Tensor, TensorFact, TypedModel, Value, ValueInfo, count_elements,
};

use crate::device::Device;
use crate::invoke::evaluate;
use crate::trace;

/// The maximum number of elements that folding one node may add, so that a small file stays small in memory.
const MAX_GROWTH_ELEMENTS: usize = 1 << 16;

/// What happens to an If whose condition is constant.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ConstantBranches {
    /// It is replaced with the branch that it selects.
    Inline,
    /// It stays, so that every value remains in the scope that defines it in the file.
    Keep,
}

/// Replaces the nodes whose outputs are the same in every run with constants.
pub(super) fn fold_constants(model: &mut TypedModel, host: &dyn Device<Value>, branches: ConstantBranches) {
    let _span = trace::enter_pass("fold_constants");
    fold_in_graph(&mut model.graph, &mut model.values, host, branches);
}

fn fold_in_graph(graph: &mut Graph, values: &mut Vec<ValueInfo>, host: &dyn Device<Value>, branches: ConstantBranches) {
    // The next node to visit is the last.
    let mut pending_nodes: Vec<_> = graph.nodes.drain(..).rev().collect();
    while let Some(mut node) = pending_nodes.pop() {
        if branches == ConstantBranches::Inline
            && let Some(branch_nodes) = inline_constant_branch(&node, values)
        {
            pending_nodes.extend(branch_nodes.into_iter().rev());
            continue;
        }
        for subgraph in node.subgraphs_mut() {
            fold_in_graph(subgraph, values, host, branches);
        }

        for (id, fact) in node.outputs.iter().zip(refine_output_facts(&node, values, host).unwrap_or_default()) {
            if let Some(id) = *id {
                values[id].fact = fact;
            }
        }
        if !node.outputs.iter().flatten().all(|&id| values[id].fact.constant().is_some()) {
            graph.nodes.push(node);
        }
    }
}

/// If `node` is an If with a constant condition, returns the nodes that replace it: those of the selected branch,
/// and an Identity for each output.
fn inline_constant_branch(node: &Node, values: &[ValueInfo]) -> Option<Vec<Node>> {
    let Operation::Control(Control::If([then_branch, else_branch])) = &node.operation else { return None };
    let condition = values[node.inputs[0]?.index()].fact.constant()?;
    let &[is_true] = condition.values::<bool>().ok()? else { return None };
    let branch = if is_true { then_branch } else { else_branch };

    let identities = branch
        .outputs
        .iter()
        .zip(&node.outputs)
        .filter_map(|(&input, &output)| Some(Node::new(node.label.clone(), Identity, &[input], output?)));
    Some(branch.nodes.iter().cloned().chain(identities).collect())
}

/// Returns the output facts of `node`, given that earlier nodes have been folded.
///
/// An error is left for the run to report, since the node may be in a branch that is never taken.
fn refine_output_facts(node: &Node, values: &[ValueInfo], host: &dyn Device<Value>) -> Option<Vec<Fact>> {
    let operator = node.operator()?;
    let input_facts: Vec<_> = node.inputs.iter().map(|id| id.map(|id| values[id.index()].fact.clone())).collect();
    let inferred_facts = operator.infer(Facts(&input_facts)).ok()?.into_vec();
    Some(compute_constant_facts(operator, &input_facts, &inferred_facts, host).unwrap_or(inferred_facts))
}

/// Evaluates `operator` if it is deterministic, all inputs are constant, and the outputs are not too large.
fn compute_constant_facts(
    operator: &Arc<dyn Operator>,
    input_facts: &[Option<Fact>],
    output_facts: &[Fact],
    host: &dyn Device<Value>,
) -> Option<Vec<Fact>> {
    if operator.is_random() {
        return None;
    }
    let inputs = input_facts.iter().map(|fact| match fact {
        Some(fact) => fact.constant().map(|constant| Some(Value::from(constant.clone()))),
        None => Some(None),
    });
    let inputs = inputs.collect::<Option<Vec<_>>>()?;

    let input_element_count: usize = input_facts.iter().flatten().filter_map(Fact::constant).map(Tensor::len).sum();
    let output_element_count: usize =
        output_facts.iter().map(|fact| count_elements(&fact.tensor().ok()?.shape()?).ok()).sum::<Option<_>>()?;
    if output_element_count > input_element_count + MAX_GROWTH_ELEMENTS {
        return None;
    }

    let outputs = evaluate(host, operator, &inputs).ok()?;
    outputs.iter().map(|output| Some(TensorFact::constant(output.tensor().ok()?.clone()).into())).collect()
}
