//! Redirects the consumers of removed values to equal values.

use foldhash::HashMap;
use veronnx_onnx_ir::{Graph, Node, ValueId};

/// Maps each replaced value to the value that is read instead.
#[derive(Default)]
pub struct ValueReplacements(HashMap<ValueId, ValueId>);

impl ValueReplacements {
    /// Returns the value that replaces `id` after all passes, which is `id` if it was not replaced.
    pub(super) fn resolve(&self, id: ValueId) -> ValueId {
        match self.0.get(&id) {
            Some(&replacement) if replacement != id => self.resolve(replacement),
            _ => id,
        }
    }

    /// Replaces `id` with the result of `find_replacement`, unless it has a replacement already.
    pub(super) fn insert_if_absent(&mut self, id: ValueId, find_replacement: impl FnOnce() -> ValueId) {
        self.0.entry(id).or_insert_with(find_replacement);
    }

    fn replace_ids<'a>(&self, ids: impl IntoIterator<Item = &'a mut ValueId>) {
        for id in ids {
            *id = self.0.get(id).copied().unwrap_or(*id);
        }
    }

    /// Visits each node in execution order, after replacing its inputs.
    ///
    /// If the visitor returns replacements for the node's outputs, the node is removed.
    /// `make_visitor` is called once for `graph` and once for each subgraph.
    pub(super) fn rewrite_graph<F>(&mut self, graph: &mut Graph, make_visitor: &impl Fn() -> F)
    where
        F: FnMut(&Node) -> Option<Vec<Option<ValueId>>>,
    {
        let mut visit_node = make_visitor();
        graph.nodes.retain_mut(|node| {
            self.replace_ids(node.inputs.iter_mut().flatten());
            for subgraph in node.subgraphs_mut() {
                self.rewrite_graph(subgraph, make_visitor);
            }

            let Some(replacements) = visit_node(node) else { return true };
            let pairs = node.outputs.iter().zip(replacements);
            self.0.extend(pairs.filter_map(|(&output, replacement)| output.zip(replacement)));
            false
        });
        self.replace_ids(&mut graph.outputs);
    }
}
