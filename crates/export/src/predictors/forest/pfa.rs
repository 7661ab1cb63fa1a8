//! A forest as flat tables and a loop. Nested records would be as deep as a tree, and engines parse them by recursion.

use serde_json::{Value as Json, json};

use super::{Forest, Node};
use crate::Precision;
use crate::pfa::Document;
use crate::pfa::expression::{array_of, get_item, if_else, map_as};

/// Indices into a node's fields. A leaf stores its class as the feature, and 0 as its children.
const FEATURE: usize = 0;
const LEFT: usize = 1;
const RIGHT: usize = 2;

impl Forest {
    /// Returns an expression for the index of the class with the most votes.
    pub(super) fn build_pfa_vote(&self, document: &mut Document, row: Json) -> Json {
        let mut roots = Vec::new();
        let mut nodes = Vec::new();
        let mut thresholds = Vec::new();
        for tree in &self.trees {
            let root = nodes.len();
            roots.push(root);
            for node in &tree.nodes {
                let (fields, threshold) = match *node {
                    Node::Branch { feature, threshold, left, right } => {
                        ([feature, root + left, root + right], threshold)
                    }
                    Node::Leaf(class) => ([class, 0, 0], 0.0),
                };
                nodes.push(fields);
                thresholds.push(threshold);
            }
        }
        let arguments = [
            document.bind(row),
            document.add_constant(array_of(array_of("int")), json!(nodes)),
            document.add_vector(Precision::Double, &thresholds),
            json!("x"),
        ];
        let vote = document.call("vote", define_tree_traversal(), &arguments);
        let tree_votes = map_as(document.add_constant(array_of("int"), json!(roots)), "int", "int", vote);
        let tree_votes = document.bind(tree_votes);
        let weights = document.add_vector(Precision::Double, &self.weights());
        let weight_if_match = json!({
            "params": [{"ballot": "int"}, {"weight": "double"}],
            "ret": "double",
            "do": [if_else(json!({"==": ["ballot", "x"]}), json!("weight"), json!(0.0))],
        });
        let classes = document.add_constant(array_of("int"), (0..self.classes.count()).collect());
        json!({"a.argmax": [map_as(classes, "int", "double", json!({"a.sum": [{"a.zipmap": [tree_votes, weights, weight_if_match]}]}))]})
    }
}

/// Defines a function that returns the class predicted by the tree at `root`.
fn define_tree_traversal() -> Json {
    let node_field = |field_index: usize| json!({"attr": "nodes", "path": ["at", field_index]});
    let goes_left =
        json!({"<": [get_item(json!("row"), node_field(FEATURE)), get_item(json!("thresholds"), json!("at"))]});
    let double_array = array_of("double");
    json!({
        "params": [{"row": double_array}, {"nodes": array_of(array_of("int"))}, {"thresholds": double_array}, {"root": "int"}],
        "ret": "int",
        "do": [
            {"let": {"at": "root"}},
            {"while": {">": [node_field(LEFT), 0]}, "do": [{"set": {"at": if_else(goes_left, node_field(LEFT), node_field(RIGHT))}}]},
            node_field(FEATURE),
        ],
    })
}
