//! Dead node elimination.

use veronnx_onnx_ir::{Graph, TypedModel};

use crate::trace;

/// Removes the nodes that no output depends on.
pub fn remove_dead_nodes(model: &mut TypedModel) {
    let _span = trace::enter_pass("remove_dead_nodes");
    remove_in_graph(&mut model.graph, &mut vec![false; model.values.len()]);
}

/// Visits the nodes in reverse order. `is_used` is indexed by value.
fn remove_in_graph(graph: &mut Graph, is_used: &mut Vec<bool>) {
    for &id in &graph.outputs {
        is_used[id] = true;
    }

    graph.nodes.reverse();
    graph.nodes.retain_mut(|node| {
        let is_live = node.outputs.iter().flatten().any(|&id| is_used[id]);
        if is_live {
            for &id in node.inputs.iter().flatten() {
                is_used[id] = true;
            }
            for subgraph in node.subgraphs_mut() {
                remove_in_graph(subgraph, is_used);
            }
        }
        is_live
    });
    graph.nodes.reverse();
}
