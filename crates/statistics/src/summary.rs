//! Summary statistics of a whole model.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use veronnx_onnx_ir::ops::ml::TreeEnsemble;
use veronnx_onnx_ir::proto::Message;
use veronnx_onnx_ir::schema::normalize_domain;
use veronnx_onnx_ir::{Graph, Model};

/// A summary of a model. The counts include subgraphs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Statistics {
    /// The serialized size in bytes, including external data.
    #[serde(rename = "bytes")]
    pub byte_count: usize,
    /// The number of nodes.
    #[serde(rename = "nodes")]
    pub node_count: usize,
    /// The number of initializers.
    #[serde(rename = "initializers")]
    pub initializer_count: usize,
    /// The number of subgraphs.
    #[serde(rename = "subgraphs")]
    pub subgraph_count: usize,
    /// The version of each imported domain.
    pub opsets: BTreeMap<String, i64>,
    /// The number of nodes of each operator.
    pub operators: BTreeMap<String, usize>,
    /// The summary of the trees, or `None` if the model has no trees or is invalid.
    pub forest: Option<ForestStatistics>,
}

/// A summary of all the trees in a model.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ForestStatistics {
    /// The number of trees.
    #[serde(rename = "trees")]
    pub tree_count: usize,
    /// The number of internal nodes.
    #[serde(rename = "branches")]
    pub branch_count: usize,
    /// The number of leaves.
    #[serde(rename = "leaves")]
    pub leaf_count: usize,
    /// The maximum number of branches on a path from a root to a leaf.
    pub depth: usize,
}

impl Statistics {
    /// Summarises `model`, which need not be valid.
    pub fn from_model(model: &Model) -> Self {
        let graphs = model.graph().collect_graphs();
        let mut operators = BTreeMap::new();
        for node in graphs.iter().flat_map(|graph| &graph.node) {
            *operators.entry(node.op_type().to_owned()).or_default() += 1;
        }

        let opsets = model.proto().opset_import.iter().map(|import| match normalize_domain(import.domain()) {
            "" => ("ai.onnx".to_owned(), import.version()),
            domain => (domain.to_owned(), import.version()),
        });

        let mut forest = ForestStatistics::default();
        if let Ok(typed_model) = model.to_typed() {
            forest.add_graph(&typed_model.graph);
        }

        Self {
            byte_count: model.proto().encoded_len(),
            node_count: operators.values().sum(),
            initializer_count: graphs.iter().map(|graph| graph.initializers().count()).sum(),
            subgraph_count: graphs.len() - 1,
            opsets: opsets.collect(),
            operators,
            forest: (forest.tree_count > 0).then_some(forest),
        }
    }
}

impl ForestStatistics {
    fn add_graph(&mut self, graph: &Graph) {
        for node in &graph.nodes {
            for subgraph in node.subgraphs() {
                self.add_graph(subgraph);
            }
            let Some(TreeEnsemble { forest, .. }) = node.operator().and_then(|operator| operator.downcast_ref()) else {
                continue;
            };
            self.tree_count += forest.trees().len();
            self.branch_count += forest.branches().len();
            self.leaf_count += forest.leaf_count();
            self.depth = forest.trees().iter().fold(self.depth, |depth, tree| depth.max(tree.depth));
        }
    }
}
