//! Selects the nodes that run on the host even if there is an accelerator: those that compute shapes or class labels.

#[cfg(test)]
mod tests;

use foldhash::HashSet;
use veronnx_onnx_ir::ops::ml::ZipMap;
use veronnx_onnx_ir::ops::{Cast, ConstantOfShape, OperatorKind, Range};
use veronnx_onnx_ir::{ElementType, Graph, Node, Operator, ValueId, ValueInfo};

/// The maximum element count of a value that is treated as a shape.
const MAX_SHAPE_ELEMENTS: usize = 64;

/// Why a node runs on the host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum HostReason {
    Shape,
    Labels,
    HostInput,
}

impl HostReason {
    pub fn description(self) -> &'static str {
        match self {
            Self::Shape => "the node computes only on shapes and constants",
            Self::Labels => "the node produces or forwards class labels",
            Self::HostInput => "the node computes a small value that another node reads on the host",
        }
    }
}

pub(crate) struct HostPlacement<'a> {
    values: &'a [ValueInfo],
    /// The inputs that operators read on the host, such as axes and shapes, and the small values that they derive from.
    host_inputs: HashSet<ValueId>,
    /// The outputs of the nodes classified so far that derive only from shapes and constants.
    shape_values: HashSet<ValueId>,
}

impl<'a> HostPlacement<'a> {
    pub fn new(graph: &Graph, values: &'a [ValueInfo]) -> Self {
        let mut placement = Self { values, host_inputs: HashSet::default(), shape_values: HashSet::default() };
        for node in graph.nodes.iter().rev() {
            let data_input_count = if placement.computes_host_input(node) {
                0
            } else {
                node.operator().map_or(usize::MAX, |operator| operator.data_input_count())
            };
            placement.host_inputs.extend(node.inputs.iter().skip(data_input_count).flatten());
        }
        placement
    }

    /// Returns why `node` belongs on the host, or `None` if it should be offered to the accelerator.
    ///
    /// It must be called for the nodes in execution order. `is_device_only` says whether a value has no host copy.
    pub fn classify_node(&mut self, node: &Node, is_device_only: impl Fn(ValueId) -> bool) -> Option<HostReason> {
        let operator = &**node.operator()?;
        if self.computes_shape(node, operator) {
            // A range is as long as an axis, so values that derive from a long one are data. So are large constants.
            let is_data = |id| !self.is_small(id) && (node.is::<Range>() || self.is_constant(id));
            if !get_outputs(node).any(is_data) {
                self.shape_values.extend(get_outputs(node));
            }
            Some(HostReason::Shape)
        } else if self.produces_labels(node, operator) {
            Some(HostReason::Labels)
        } else if self.computes_host_input(node) && !get_inputs(node).any(is_device_only) {
            Some(HostReason::HostInput)
        } else {
            None
        }
    }

    fn is_constant(&self, id: ValueId) -> bool {
        self.values[id.index()].fact.constant().is_some()
    }

    fn is_small(&self, id: ValueId) -> bool {
        let Some(shape) = self.values[id.index()].fact.tensor().ok().and_then(|fact| fact.shape()) else {
            return false;
        };
        shape.iter().fold(1usize, |count, &size| count.saturating_mul(size)) <= MAX_SHAPE_ELEMENTS
    }

    /// Returns whether the outputs of `node` are constants, or derive only from shapes and small constants.
    fn computes_shape(&self, node: &Node, operator: &dyn Operator) -> bool {
        if operator.kind() == OperatorKind::ShapeQuery || get_outputs(node).all(|id| self.is_constant(id)) {
            return true;
        }

        let is_shape_input = |id| self.shape_values.contains(&id) || (self.is_constant(id) && self.is_small(id));
        // These fill a tensor of the given shape with data, which belongs on the accelerator unless it is small.
        let can_expand = operator.kind() == OperatorKind::Repetition || node.is::<ConstantOfShape>();
        get_inputs(node).all(is_shape_input)
            && (!can_expand || get_outputs(node).all(|id| self.is_small(id)))
            && !operator.is_random()
    }

    /// Returns whether `node` computes one of `host_inputs` from small vectors and scalars.
    fn computes_host_input(&self, node: &Node) -> bool {
        let get_rank = |id: ValueId| self.values[id.index()].fact.tensor().ok()?.rank();
        get_outputs(node).any(|id| self.host_inputs.contains(&id))
            && get_inputs(node).all(|id| get_rank(id).is_some_and(|rank| rank <= 1) && self.is_small(id))
    }

    /// Returns whether `node` attaches labels to scores, looks up a class label, or forwards such a result.
    fn produces_labels(&self, node: &Node, operator: &dyn Operator) -> bool {
        let Some(input) = node.inputs.first().copied().flatten() else { return false };
        let input_type = self.values[input.index()].fact.tensor().ok().map(|fact| fact.element_type);
        let reads_labels = input_type.is_none_or(|element_type| element_type == ElementType::String);

        let is_lookup = operator.kind() == OperatorKind::Selection && self.is_constant(input);
        let forwards_input = operator.kind() == OperatorKind::Reshape
            || operator.downcast_ref::<Cast>().is_some_and(|cast| cast.to == ElementType::String);
        node.is::<ZipMap>() || (reads_labels && (is_lookup || forwards_input))
    }
}

fn get_inputs(node: &Node) -> impl Iterator<Item = ValueId> {
    node.inputs.iter().flatten().copied()
}

fn get_outputs(node: &Node) -> impl Iterator<Item = ValueId> {
    node.outputs.iter().flatten().copied()
}
