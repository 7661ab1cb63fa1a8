//! Merges equal constants and equal nodes.

use std::fmt::{self, Write};

use foldhash::HashMap;
use veronnx_onnx_ir::{Node, Operator, TypedModel, ValueId};

use super::replacements::ValueReplacements;
use crate::trace;

/// The maximum length of an operator's fingerprint, in bytes.
const MAX_FINGERPRINT_LEN: usize = 256;

/// The maximum number of earlier nodes that a node is compared with, which keeps this pass linear.
const MAX_CANDIDATES: usize = 32;

/// Keeps one of each set of equal constants, and of nodes that apply equal operators to the same inputs.
pub(super) fn merge_duplicates(model: &mut TypedModel, replacements: &mut ValueReplacements) {
    let _span = trace::enter_pass("merge_duplicates");
    merge_constants(model, replacements);
    replacements.rewrite_graph(&mut model.graph, &|| {
        let mut buckets: HashMap<(Vec<Option<ValueId>>, String), Vec<Node>> = HashMap::default();
        move |node: &Node| {
            let operator = node.operator().filter(|operator| !operator.is_random())?;
            let bucket = buckets.entry((node.inputs.clone(), format_fingerprint(&**operator))).or_default();
            let duplicate = bucket.iter().rev().take(MAX_CANDIDATES).find(|earlier| can_replace(earlier, node));
            let duplicate_outputs = duplicate.map(|duplicate| duplicate.outputs.clone());
            if duplicate_outputs.is_none() {
                bucket.push(node.clone());
            }
            duplicate_outputs
        }
    });
}

fn merge_constants(model: &TypedModel, replacements: &mut ValueReplacements) {
    let mut first_by_type = HashMap::default();
    let mut first_by_content = HashMap::default();
    for id in model.graph.nodes.iter().flat_map(Node::collect_used_values) {
        let Some(constant) = model.values[id].fact.constant() else { continue };
        replacements.insert_if_absent(id, || {
            // Hashing pages in all of a memory-mapped constant, so it is deferred until a second constant
            // has the same type and shape.
            let key = (constant.element_type(), constant.shape());
            let Some(unhashed) = first_by_type.get_mut(&key) else {
                first_by_type.insert(key, Some((constant, id)));
                return id;
            };
            first_by_content.extend(unhashed.take());
            *first_by_content.entry(constant).or_insert(id)
        });
    }
}

/// Formats a prefix of the `Debug` output of `operator`. Operators have float parameters, and so no `Hash`.
fn format_fingerprint(operator: &dyn Operator) -> String {
    struct Prefix(String);

    impl Write for Prefix {
        fn write_str(&mut self, text: &str) -> fmt::Result {
            self.0.push_str(text);
            if self.0.len() < MAX_FINGERPRINT_LEN { Ok(()) } else { Err(fmt::Error) }
        }
    }
    let mut prefix = Prefix(String::new());
    // The only error is the one that truncates the text.
    _ = write!(prefix, "{operator:?}");
    prefix.0
}

fn can_replace(earlier: &Node, node: &Node) -> bool {
    let has_output = |index| matches!(earlier.outputs.get(index), Some(Some(_)));
    earlier.operator().zip(node.operator()).is_some_and(|(first, second)| first.is_same_as(&**second))
        && node.outputs.iter().enumerate().all(|(index, output)| output.is_none() || has_output(index))
}
