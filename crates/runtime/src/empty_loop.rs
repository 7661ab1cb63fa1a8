//! Infers the shapes of the scan outputs of a Loop or Scan node that runs zero iterations.

use foldhash::HashMap;
use veronnx_onnx_ir::ops::Facts;
use veronnx_onnx_ir::{Fact, Graph, TensorFact, ValueId, ValueInfo};

/// Infers the facts of the outputs of `body`, completed from the shapes that it declares for its inputs and outputs.
///
/// A loop-carried value may change its shape, so these facts must not be used for an iteration that does run.
pub(crate) fn infer_output_facts(body: &Graph, values: &[ValueInfo]) -> Vec<Fact> {
    let mut completed_facts: HashMap<ValueId, Fact> = HashMap::default();
    for (&id, declared) in body.inputs.iter().zip(&body.declared_inputs) {
        completed_facts.insert(id, complete_shape(&values[id.index()].fact, declared));
    }
    let get_fact =
        |facts: &HashMap<ValueId, Fact>, id: ValueId| facts.get(&id).unwrap_or(&values[id.index()].fact).clone();
    for node in &body.nodes {
        let inputs: Vec<_> = node.inputs.iter().map(|id| id.map(|id| get_fact(&completed_facts, id))).collect();
        let Some(Ok(outputs)) = node.operator().map(|operator| operator.infer(Facts(&inputs))) else { continue };
        completed_facts.extend(node.outputs.iter().zip(outputs).filter_map(|(id, fact)| id.zip(Some(fact))));
    }
    let outputs = body.outputs.iter().zip(&body.declared_outputs);
    outputs.map(|(&id, declared)| complete_shape(&get_fact(&completed_facts, id), declared)).collect()
}

/// Returns `inferred`, with any unknown rank or dimension taken from `declared`.
fn complete_shape(inferred: &Fact, declared: &Fact) -> Fact {
    let (Fact::Tensor(tensor), Fact::Tensor(TensorFact { dims: Some(declared_dims), .. })) = (inferred, declared)
    else {
        return inferred.clone();
    };
    let mut dims = tensor.dims.clone().unwrap_or_else(|| declared_dims.clone());
    if dims.len() == declared_dims.len() {
        for (dim, declared_dim) in dims.iter_mut().zip(declared_dims).filter(|(dim, _)| dim.size().is_none()) {
            dim.clone_from(declared_dim);
        }
    }
    TensorFact::new(tensor.element_type, dims).into()
}
