//! The typed graph: validated nodes, and values with an id and a fact.

mod build;
mod control;
mod inline;
mod opsets;
#[cfg(test)]
mod tests;

use std::ops::{Index, IndexMut};
use std::sync::Arc;

pub(crate) use build::{build_typed_model, collect_graph_problems};
pub use control::{Control, Scan, ScanAxis};
pub(crate) use inline::{MAX_NESTING_DEPTH, check_operator_version};

use crate::error::NodeLabel;
use crate::fact::Fact;
use crate::ops::Operator;
use crate::signature::Signature;

/// Identifies a value. Ids are unique in a model, so a subgraph refers to an outer value by its id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ValueId(u32);

impl ValueId {
    /// Returns the index in [`TypedModel::values`].
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

impl<T> Index<ValueId> for Vec<T> {
    type Output = T;

    fn index(&self, id: ValueId) -> &T {
        &self[id.index()]
    }
}

impl<T> IndexMut<ValueId> for Vec<T> {
    fn index_mut(&mut self, id: ValueId) -> &mut T {
        &mut self[id.index()]
    }
}

/// The name and fact of a value. The value is a constant if its fact contains a tensor.
#[derive(Clone, Debug)]
pub struct ValueInfo {
    /// The name in the model.
    pub name: String,
    /// The type, shape and constant value that are known at load time.
    pub fact: Fact,
}

/// The operation of a node.
#[derive(Clone, Debug)]
pub enum Operation {
    /// Applies an operator.
    Compute(Arc<dyn Operator>),
    /// Runs subgraphs.
    Control(Control),
}

/// A node of a typed graph. An omitted optional input or output is `None`.
#[derive(Clone, Debug)]
pub struct Node {
    /// The node's name and `op_type` in the model.
    pub label: NodeLabel,
    /// The operator or control flow.
    pub operation: Operation,
    /// The input values.
    pub inputs: Vec<Option<ValueId>>,
    /// The output values.
    pub outputs: Vec<Option<ValueId>>,
}

impl Node {
    /// Creates a node that applies `operator` to `inputs` and has one `output`.
    pub fn new(label: NodeLabel, operator: impl Operator, inputs: &[ValueId], output: ValueId) -> Self {
        let operation = Operation::Compute(Arc::new(operator));
        let inputs = inputs.iter().copied().map(Some).collect();
        Self { label, operation, inputs, outputs: vec![Some(output)] }
    }

    /// Returns the operator, or `None` for a control flow node.
    pub fn operator(&self) -> Option<&Arc<dyn Operator>> {
        match &self.operation {
            Operation::Compute(operator) => Some(operator),
            Operation::Control(_) => None,
        }
    }

    /// Returns whether the node's operator has the type `O`.
    pub fn is<O: Operator>(&self) -> bool {
        self.operator().is_some_and(|operator| operator.downcast_ref::<O>().is_some())
    }

    /// Returns the node's subgraphs.
    pub fn subgraphs(&self) -> &[Graph] {
        match &self.operation {
            Operation::Compute(_) => &[],
            Operation::Control(control) => control.graphs(),
        }
    }

    /// Returns mutable references to the node's subgraphs.
    pub fn subgraphs_mut(&mut self) -> &mut [Graph] {
        match &mut self.operation {
            Operation::Compute(_) => &mut [],
            Operation::Control(control) => control.graphs_mut(),
        }
    }

    /// Returns the node's inputs, and all node inputs and graph outputs in its subgraphs.
    pub fn collect_used_values(&self) -> Vec<ValueId> {
        let subgraph_uses = self.subgraphs().iter().flat_map(|graph| {
            graph.nodes.iter().flat_map(Self::collect_used_values).chain(graph.outputs.iter().copied())
        });
        self.inputs.iter().flatten().copied().chain(subgraph_uses).collect()
    }
}

/// A typed graph.
#[derive(Clone, Debug)]
pub struct Graph {
    /// The input values.
    pub inputs: Vec<ValueId>,
    /// The output values.
    pub outputs: Vec<ValueId>,
    /// The nodes, in topological order.
    pub nodes: Vec<Node>,
    /// The declared type of each input. Its shape is only a hint.
    pub declared_inputs: Box<[Fact]>,
    /// The declared type of each output. Its shape is only a hint.
    pub declared_outputs: Box<[Fact]>,
}

/// A model that has passed all validation that safe execution requires.
#[derive(Clone, Debug)]
pub struct TypedModel {
    /// The inputs and outputs, in the same order as in `graph`.
    pub signature: Signature,
    /// The main graph.
    pub graph: Graph,
    /// The values of all graphs, indexed by [`ValueId`].
    pub values: Vec<ValueInfo>,
}

impl TypedModel {
    /// Iterates over the ids of all values.
    pub fn value_ids(&self) -> impl Iterator<Item = ValueId> + use<> {
        (0..self.values.len() as u32).map(ValueId)
    }

    /// Adds a value for a graph rewrite, and returns its id.
    pub fn add_value(&mut self, name: String, fact: Fact) -> ValueId {
        self.values.push(ValueInfo { name, fact });
        ValueId(self.values.len() as u32 - 1)
    }
}
