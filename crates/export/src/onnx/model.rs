//! Names the variables of a finished graph, and builds its model.

use veronnx_onnx_ir::Model;
use veronnx_onnx_ir::builder::{GraphBuilder, make_node};
use veronnx_onnx_ir::proto::NodeProto;
use veronnx_onnx_ir::schema::ML_DOMAIN;

use super::graph::{Graph, Node, Variable};
use crate::Boundary;
use crate::names::Names;

impl Graph {
    /// Builds the model with these `inputs` and `outputs`. Inputs of `boundary` whose names collide are renamed.
    pub(super) fn finish(
        self,
        name: &str,
        boundary: &mut Boundary,
        inputs: &[Variable],
        outputs: &[Variable],
    ) -> Model {
        let mut used_names = assign_boundary_names(boundary, inputs, outputs);
        let mut names: Vec<_> = self.name_stems.iter().map(|stem| used_names.generate_unique(stem)).collect();
        let opsets = [("", self.opset()), (ML_DOMAIN, self.ml_opset())];
        let has_ml = self.nodes.iter().any(|node| node.proto.domain() == ML_DOMAIN);

        let mut graph = GraphBuilder::new(name);
        for (column, input) in boundary.inputs.iter().zip(inputs) {
            names[input.0].clone_from(&column.name);
            graph = graph.input(&column.name, column.field.column_type.fact());
        }
        for (variable, tensor) in self.constants {
            graph = graph.constant(&names[variable.0], tensor);
        }
        for Node { proto, inputs, outputs } in self.nodes {
            let [input, output] = [inputs, outputs]
                .map(|variables| variables.iter().map(|variable| names[variable.0].clone()).collect::<Vec<_>>());
            graph = graph.node(NodeProto { name: output.first().cloned(), input, output, ..proto });
        }
        for (column, output) in boundary.outputs.iter().zip(outputs) {
            if names[output.0] != column.name {
                graph = graph.node(make_node("Identity", &[&names[output.0]], &[&column.name]));
            }
            graph = graph.output(&column.name, column.field.column_type.fact());
        }
        graph.build_model(&opsets[..1 + usize::from(has_ml)])
    }
}

/// Outputs keep their names. An input keeps its name if that is unused, or if the input is also the output of that
/// name.
fn assign_boundary_names(boundary: &mut Boundary, inputs: &[Variable], outputs: &[Variable]) -> Names {
    let mut used_names = Names::default();
    for column in &boundary.outputs {
        used_names.reserve(&column.name);
    }
    let mut conflicting = Vec::new();
    for (column, input) in boundary.inputs.iter_mut().zip(inputs) {
        let passes_through = boundary
            .outputs
            .iter()
            .zip(outputs)
            .any(|(output_column, output)| output_column.name == column.name && output == input);
        if !passes_through && !used_names.reserve(&column.name) {
            conflicting.push(column);
        }
    }
    for column in conflicting {
        column.name = used_names.generate_unique(&format!("{}_in", column.name));
    }
    used_names
}
