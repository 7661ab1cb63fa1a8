//! Subgraph extraction.

use crate::fact::Fact;
use crate::model::Model;
use crate::proto::{GraphProto, ModelProto, NodeProto, ValueInfoProto};

impl Model {
    /// Extracts the model that computes `outputs` from `inputs`, which may be any values of the main graph.
    ///
    /// The result contains only the required nodes and initializers, which keep their names.
    pub fn extract_subgraph(&self, inputs: &[(&str, Fact)], outputs: &[&str]) -> Self {
        let source_graph = self.graph();
        let input_names: Vec<_> = inputs.iter().map(|&(name, _)| name).collect();
        let (is_required, used_names) = source_graph.find_required_nodes(outputs, &input_names);

        let required_nodes = source_graph.node.iter().enumerate().filter(|&(index, _)| is_required[index]);
        let keeps_initializer = |name: &str| used_names.contains(name) && !input_names.contains(&name);
        let initializers = source_graph.initializer.iter().filter(|tensor| keeps_initializer(tensor.name()));
        let sparse_initializers =
            source_graph.sparse_initializer.iter().filter(|tensor| keeps_initializer(tensor.name()));
        let graph = GraphProto {
            name: source_graph.name.clone(),
            node: required_nodes.map(|(index, node)| copy_node(node, index, &input_names)).collect(),
            input: inputs.iter().map(|(name, fact)| ValueInfoProto::new(name, fact)).collect(),
            output: outputs.iter().map(|name| ValueInfoProto::new(name, &Fact::Unknown)).collect(),
            initializer: initializers.cloned().collect(),
            sparse_initializer: sparse_initializers.cloned().collect(),
            ..GraphProto::default()
        };

        let mut proto = ModelProto {
            ir_version: self.proto().ir_version,
            graph: Some(graph),
            opset_import: self.proto().opset_import.clone(),
            functions: self.proto().functions.clone(),
            ..ModelProto::default()
        };
        proto.upgrade_to_ir4();
        Self::from_proto(proto).expect("the extracted model has a graph")
    }
}

/// Copies the `node` at `index` with its original label. Outputs in `input_names` are renamed, since a graph input
/// now defines them.
fn copy_node(node: &NodeProto, index: usize, input_names: &[&str]) -> NodeProto {
    let rename_output = |name: &String| {
        if input_names.contains(&name.as_str()) { format!("{name} (replaced)") } else { name.clone() }
    };
    NodeProto {
        name: Some(node.label(index).name),
        output: node.output.iter().map(rename_output).collect(),
        ..node.clone()
    }
}

#[cfg(test)]
mod tests {
    use crate::builder::{GraphBuilder, make_node, make_tensor_type};
    use crate::element::ElementType;
    use crate::value::Tensor;

    #[test]
    fn extraction_keeps_only_required_nodes_and_initializers() {
        struct Case {
            inputs: &'static [&'static str],
            output: &'static str,
            expected_nodes: &'static [&'static str],
            expected_initializer_count: usize,
        }
        let cases = [
            Case { inputs: &["x"], output: "y", expected_nodes: &["#0", "#1", "#2"], expected_initializer_count: 1 },
            Case { inputs: &["x"], output: "sum", expected_nodes: &["#0"], expected_initializer_count: 1 },
            Case { inputs: &["x", "bias"], output: "sum", expected_nodes: &["#0"], expected_initializer_count: 0 },
            Case { inputs: &["sum"], output: "y", expected_nodes: &["#1", "#2"], expected_initializer_count: 0 },
            // Split is still required for `right`, and must not redefine `left`.
            Case {
                inputs: &["sum", "left"],
                output: "y",
                expected_nodes: &["#1", "#2"],
                expected_initializer_count: 0,
            },
        ];

        let vector_type = make_tensor_type(ElementType::F32, &[None]);
        let model = GraphBuilder::new("source")
            .input("x", vector_type.clone())
            .constant("bias", Tensor::scalar(1f32))
            .node(make_node("Add", &["x", "bias"], &["sum"]))
            .node(make_node("Split", &["sum"], &["left", "right"]))
            .node(make_node("Mul", &["left", "right"], &["y"]))
            .outputs(&["y"])
            .build_model(&[("", 13)]);

        for case in cases {
            let inputs: Vec<_> = case.inputs.iter().map(|&name| (name, vector_type.clone())).collect();
            let extracted_model = model.extract_subgraph(&inputs, &[case.output]);
            let graph = extracted_model.graph();

            assert_eq!(graph.node.iter().map(|proto| proto.name()).collect::<Vec<_>>(), case.expected_nodes);
            assert_eq!(graph.initializer.len(), case.expected_initializer_count);
            extracted_model.to_typed().unwrap();
        }
    }
}
