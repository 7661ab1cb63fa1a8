//! Renames the values of a `GraphProto`.

use std::collections::BTreeSet;

use foldhash::{HashMap, HashSet};
use veronnx_onnx_ir::proto::GraphProto;

/// Replaces every occurrence of a key of `new_names` in `graph` and its subgraphs.
pub(super) fn rename_values(graph: &mut GraphProto, new_names: &HashMap<String, String>) {
    if new_names.is_empty() {
        return;
    }
    graph.visit_mut(&mut |graph| {
        for name in graph.value_names_mut() {
            if let Some(new_name) = new_names.get(name) {
                name.clone_from(new_name);
            }
        }
    });
}

/// Renames the values of subgraphs so that no name is defined in two graphs.
pub(super) fn make_names_unique(main_graph: &mut GraphProto) {
    let mut all_names: HashSet<_> =
        main_graph.collect_graphs().into_iter().flat_map(GraphProto::defined_names).map(str::to_owned).collect();
    let mut visited_names = HashSet::default();

    main_graph.visit_mut(&mut |graph| {
        let local_names: BTreeSet<_> = graph.defined_names().map(str::to_owned).collect();
        let mut new_names = HashMap::default();
        for name in local_names {
            if !visited_names.insert(name.clone()) {
                let new_name = reserve_unique_name(&name, &mut all_names);
                new_names.insert(name, new_name);
            }
        }
        visited_names.extend(new_names.values().cloned());
        rename_values(graph, &new_names);
    });
}

/// Returns the first of `{prefix}_2`, `{prefix}_3`, … that is not in `all_names`, and inserts it.
fn reserve_unique_name(prefix: &str, all_names: &mut HashSet<String>) -> String {
    let mut suffix = 2u64;
    loop {
        let name = format!("{prefix}_{suffix}");
        if all_names.insert(name.clone()) {
            return name;
        }
        suffix += 1;
    }
}
