//! A forest as a TreeEnsembleRegressor that counts votes. Runtimes disagree on the classifier's two-class form.

use veronnx_onnx_ir::Tensor;
use veronnx_onnx_ir::proto::AttributeProto;

use super::{Forest, Node};
use crate::onnx::{Graph, Variable};
use crate::{ColumnType, DataType, Error, Precision, Result};

impl Forest {
    /// Adds the nodes that compute the index of the class with the most votes.
    pub(super) fn build_onnx_vote(
        &self,
        graph: &mut Graph,
        input: Variable,
        input_type: ColumnType,
    ) -> Result<Variable> {
        // A float32 input needs no conversion, since `round_up_to_f32` preserves every comparison.
        let precision = if input_type.data_type == DataType::F32 { Precision::Single } else { self.precision };
        if precision == Precision::Double && graph.ml_opset() < 3 {
            return Err(Error::unsupported("float64 trees require ONNX opset 16 or later"));
        }
        let x = graph.convert(input, input_type, precision);
        let weights = self.weights();
        let class_count = self.classes.count();
        // Counting preserves ties, which a runtime's order of summing equal weights could break.
        let is_weighted = weights.iter().any(|&weight| weight != weights[0]);
        let attributes = self.build_attributes(precision, if is_weighted { class_count } else { 0 });
        let mut votes = graph.add_node_with_attributes("ai.onnx.ml.TreeEnsembleRegressor", &[x], attributes);
        if is_weighted {
            // The operator outputs float32, whose rounding could change a close vote, so it outputs only each tree's
            // class.
            let shape = graph.add_constant(Tensor::vector(vec![-1, weights.len() as i64, class_count as i64]));
            let tree_votes = graph.cast(votes, DataType::F64);
            let tree_votes = graph.add_node("Reshape", &[tree_votes, shape]);
            let weights = graph.add_constant(Tensor::new(&[1, weights.len()], weights)?);
            let sums = graph.add_node("MatMul", &[weights, tree_votes]);
            votes = graph.add_node("Flatten", &[sums]);
        }
        Ok(graph.add_node_with_attributes("ArgMax", &[votes], [("axis", 1.into())]))
    }

    /// Returns the operator's attributes. A leaf adds 1 to the target `tree_index * stride + class`.
    fn build_attributes(&self, precision: Precision, stride: usize) -> Vec<(&'static str, AttributeProto)> {
        let mut nodes = Vec::new();
        let mut modes = Vec::new();
        let mut thresholds = Vec::new();
        let mut leaves = Vec::new();
        for (tree_index, tree_nodes) in self.trees.iter().map(|tree| &tree.nodes).enumerate() {
            for (node_index, node) in tree_nodes.iter().enumerate() {
                let (mode, threshold, [feature, left, right]) = match *node {
                    Node::Branch { feature, threshold, left, right } => {
                        ("BRANCH_LT", threshold, [feature, left, right])
                    }
                    Node::Leaf(class) => {
                        leaves.push([tree_index, node_index, tree_index * stride + class]);
                        ("LEAF", 0.0, [0; 3])
                    }
                };
                nodes.push([tree_index, node_index, feature, left, right]);
                modes.push(mode);
                thresholds.push(threshold);
            }
        }
        let target_count = (self.trees.len() - 1) * stride + self.classes.count();
        let mut attributes = vec![
            ("n_targets", (target_count as i64).into()),
            ("nodes_modes", modes.into()),
            ("target_weights", vec![1f32; leaves.len()].into()),
            match precision {
                Precision::Single => {
                    ("nodes_values", thresholds.into_iter().map(round_up_to_f32).collect::<Vec<_>>().into())
                }
                Precision::Double => ("nodes_values_as_tensor", Tensor::vector(thresholds).into()),
            },
        ];
        let names = ["nodes_treeids", "nodes_nodeids", "nodes_featureids", "nodes_truenodeids", "nodes_falsenodeids"];
        attributes.extend(split_into_attributes(names, &nodes));
        attributes.extend(split_into_attributes(["target_treeids", "target_nodeids", "target_ids"], &leaves));
        attributes
    }
}

/// Returns one attribute for each column of `rows`.
fn split_into_attributes<const N: usize>(
    names: [&'static str; N],
    rows: &[[usize; N]],
) -> [(&'static str, AttributeProto); N] {
    std::array::from_fn(|column| (names[column], rows.iter().map(|row| row[column] as i64).collect::<Vec<_>>().into()))
}

/// Returns the smallest `f32` that is at least `threshold`. For every `f32`, `x < threshold` equals `x < result`.
fn round_up_to_f32(threshold: f64) -> f32 {
    let nearest = threshold as f32;
    if f64::from(nearest) < threshold { nearest.next_up() } else { nearest }
}
