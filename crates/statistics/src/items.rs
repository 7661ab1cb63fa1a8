//! Lists the initializers and nodes of a model.

use veronnx_onnx_ir::Model;
use veronnx_onnx_ir::proto::{FunctionProto, GraphProto, Initializer, NodeProto};

/// A component of a model for which statistics can be computed.
#[derive(Clone, Copy, Debug)]
#[expect(missing_docs, reason = "each variant is named after its message type")]
pub enum Item<'a> {
    Initializer(Initializer<'a>),
    Node(&'a NodeProto),
}

impl<'a> Item<'a> {
    /// Returns the node, or `None` for an initializer.
    pub fn as_node(self) -> Option<&'a NodeProto> {
        if let Self::Node(node) = self { Some(node) } else { None }
    }
}

/// The graph or function that contains an [`Item`].
#[derive(Clone, Copy, Debug)]
#[expect(missing_docs, reason = "each variant is named after its message type")]
pub enum Parent<'a> {
    Graph(&'a GraphProto),
    Function(&'a FunctionProto),
}

impl<'a> Parent<'a> {
    /// Returns the name of the graph or function.
    pub fn name(self) -> &'a str {
        match self {
            Self::Graph(graph) => graph.name(),
            Self::Function(function) => function.name(),
        }
    }
}

/// An [`Item`] with its location in the model.
#[derive(Clone, Debug)]
pub struct LocatedItem<'a> {
    /// The name of the main graph or the function, then `node/attribute` for each enclosing subgraph, then the item's
    /// name. A Constant node is named after its output, and an unnamed node is `#` followed by its index.
    pub path: Vec<String>,
    /// The graph or function that contains the item.
    pub parent: Parent<'a>,
    /// The initializer or node.
    pub item: Item<'a>,
}

/// Returns the initializers, sparse initializers and nodes of the main graph, then the nodes of each function.
/// If `recursive` is true, each node is followed by the items of its subgraphs.
pub fn items(model: &Model, recursive: bool) -> Vec<LocatedItem<'_>> {
    let mut located_items = Vec::new();
    let functions = model.proto().functions.iter().map(Parent::Function);
    for parent in [Parent::Graph(model.graph())].into_iter().chain(functions) {
        collect_items(parent, &[parent.name().to_owned()], recursive, &mut located_items);
    }
    located_items
}

fn collect_items<'a>(parent: Parent<'a>, parent_path: &[String], recursive: bool, output: &mut Vec<LocatedItem<'a>>) {
    let extend_path = |name: &str| [parent_path, &[name.to_owned()]].concat();
    let locate_item = |name: &str, item| LocatedItem { path: extend_path(name), parent, item };
    let nodes = match parent {
        Parent::Function(function) => &function.node,
        Parent::Graph(graph) => {
            for initializer in graph.initializers() {
                output.push(locate_item(initializer.name(), Item::Initializer(initializer)));
            }
            &graph.node
        }
    };

    for (node_index, node) in nodes.iter().enumerate() {
        let name = match node.output.first() {
            Some(output_name) if node.op_type() == "Constant" => output_name.clone(),
            _ => node.label(node_index).name,
        };
        output.push(locate_item(&name, Item::Node(node)));
        if !recursive {
            continue;
        }
        for attribute in &node.attribute {
            for (graph_index, graph) in attribute.subgraphs().enumerate() {
                let suffix = if attribute.graphs.is_empty() { String::new() } else { format!("[{graph_index}]") };
                let path = extend_path(&format!("{name}/{}{suffix}", attribute.name()));
                collect_items(Parent::Graph(graph), &path, recursive, output);
            }
        }
    }
}
