//! The execution plan of a model: a list of steps whose devices and kernels are already selected.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use veronnx_onnx_ir::{Fact, NodeLabel, Operator, Scan, Signature, Value, ValueId};

use crate::backend::PlannedNode;
use crate::batch_split::BatchSplitter;
use crate::device::{Accelerator, BoxedKernel, DeviceTensor, Host};
use crate::shape_cache::ShapeCache;

pub(crate) struct Plan {
    pub signature: Signature,
    pub main_graph: GraphPlan,
    pub nodes: Vec<PlannedNode>,
    /// Indexed by value.
    pub value_names: Vec<String>,
    /// The constants and input defaults that the host reads, indexed by value.
    pub host_constants: Vec<Option<Value>>,
    /// The constants that the accelerator reads, indexed by value.
    pub device_constants: Vec<Option<DeviceTensor>>,
    /// Indexed by node.
    pub shape_caches: Mutex<Vec<Option<ShapeCache>>>,
    pub batch_splitter: Option<BatchSplitter>,
    pub is_batch_separable: bool,
    pub compile_time: Mutex<Duration>,
    pub host: Arc<dyn Host>,
    pub accelerator: Option<Arc<dyn Accelerator>>,
}

/// The steps of one graph. Its inputs and outputs are on the host.
pub(crate) struct GraphPlan {
    pub inputs: Vec<ValueId>,
    pub outputs: Vec<ValueId>,
    pub steps: Vec<Step>,
}

pub(crate) enum Step {
    Upload(Vec<ValueId>),
    Download(Vec<ValueId>),
    Node(Box<NodeStep>),
    /// Frees values that no later step reads.
    Release(Vec<ValueId>),
}

pub(crate) struct NodeStep {
    /// The index in [`Plan::nodes`].
    pub index: usize,
    pub label: NodeLabel,
    pub inputs: Vec<Option<ValueId>>,
    pub outputs: Vec<Option<ValueId>>,
    pub execution: NodeExecution,
}

pub(crate) enum NodeExecution {
    Host(Arc<dyn Operator>, BoxedKernel<Value>),
    Device(Arc<dyn Operator>, BoxedKernel<DeviceTensor>),
    /// Shape inference computes the output, so the input is not downloaded from the accelerator.
    ShapeOnly(Arc<dyn Operator>),
    /// The `then` branch and the `else` branch.
    If(Box<[GraphPlan; 2]>),
    Loop(LoopBody),
    Scan(LoopBody, Scan),
    SequenceMap(GraphPlan),
}

/// The body of a Loop or Scan node.
pub(crate) struct LoopBody {
    pub graph: GraphPlan,
    /// The load-time facts of the body's outputs, which determine the output shapes after zero iterations.
    pub output_facts: Vec<Fact>,
}
