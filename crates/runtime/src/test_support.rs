//! Mock devices, a model builder and a capturing `tracing` subscriber for the unit tests.

use std::cell::RefCell;
use std::fmt::{Debug, Write};
use std::ops::Range;
use std::sync::{Arc, Once};
use std::time::Duration;

use tracing::field::Field;
use tracing::{Event, Metadata, Subscriber, span};
use veronnx_onnx_ir::builder::{GraphBuilder, make_tensor_type};
use veronnx_onnx_ir::ops::{Concat, Facts, Gather, Unary};
use veronnx_onnx_ir::proto::NodeProto;
use veronnx_onnx_ir::{ElementType, Error, Model, Operator, Result, Tensor, Text, TypedModel, Value, ValueId};

use crate::device::{Accelerator, BoxedKernel, Device, DeviceTensor, Host, KernelContext, make_kernel, single_output};

/// Builds a model of `nodes` with the output `y`. `x` and `x2` are float32 inputs of shape `[?, 4]`.
pub(crate) fn build_model(nodes: impl IntoIterator<Item = NodeProto>) -> Model {
    // Installing it before any event is emitted keeps `tracing` from caching that a call site is disabled.
    static INSTALL_SUBSCRIBER: Once = Once::new();
    INSTALL_SUBSCRIBER.call_once(|| tracing::subscriber::set_global_default(CapturingSubscriber).unwrap());

    let nodes: Vec<_> = nodes.into_iter().collect();
    let mut graph = GraphBuilder::new("test");
    for name in ["x", "x2"] {
        if nodes.iter().any(|node| node.input.iter().any(|input| input == name)) {
            graph = graph.input(name, make_tensor_type(ElementType::F32, &[None, Some(4)]));
        }
    }

    let constants = [
        ("one", Tensor::scalar(1f32)),
        ("one_copy", Tensor::scalar(1f32)),
        ("two", Tensor::scalar(2f32)),
        ("row", Tensor::vector(vec![1f32, 2.0, 3.0, 4.0])),
        ("unit_matrix", Tensor::new(&[1, 1], vec![2f32]).unwrap()),
        ("unit_cube", Tensor::new(&[1, 1, 1], vec![1f32]).unwrap()),
        ("axis_0", Tensor::vector(vec![0i64])),
        ("axis_1", Tensor::vector(vec![1i64])),
        ("index_0", Tensor::scalar(0i64)),
        ("index_1", Tensor::scalar(1i64)),
        ("flat_shape", Tensor::vector(vec![-1i64])),
        ("two_row_shape", Tensor::vector(vec![2i64, -1])),
        ("large_shape", Tensor::vector(vec![1000i64, 1000])),
        ("labels", Tensor::vector(["a", "b", "c", "d"].map(Text::from).to_vec())),
    ];
    for (name, tensor) in constants {
        graph = graph.constant(name, tensor);
    }
    nodes.into_iter().fold(graph, GraphBuilder::node).outputs(&["y"]).build_model(&[("", 21), ("ai.onnx.ml", 3)])
}

/// Parses a node such as `y = Add(x, one)`.
pub(crate) fn parse_node(text: &str) -> NodeProto {
    let (output, call) = text.split_once(" = ").unwrap();
    let (op_type, inputs) = call.strip_suffix(')').unwrap().split_once('(').unwrap();
    let inputs: Vec<_> = inputs.split(", ").collect();
    NodeProto { name: Some(output.to_owned()), ..veronnx_onnx_ir::builder::make_node(op_type, &inputs, &[output]) }
}

/// Parses nodes that are separated by semicolons.
pub(crate) fn parse_nodes(text: &str) -> Vec<NodeProto> {
    text.split(';').map(|node| parse_node(node.trim())).collect()
}

pub(crate) fn build_typed_model(nodes: impl IntoIterator<Item = NodeProto>) -> TypedModel {
    build_model(nodes).to_typed().unwrap()
}

/// Formats the main graph in the syntax of [`parse_nodes`].
pub(crate) fn format_nodes(model: &TypedModel) -> String {
    let format_names = |ids: &[Option<ValueId>]| {
        ids.iter().flatten().map(|&id| model.values[id].name.as_str()).collect::<Vec<_>>().join(", ")
    };
    let nodes = model.graph.nodes.iter().map(|node| {
        format!("{} = {}({})", format_names(&node.outputs), node.label.op_type, format_names(&node.inputs))
    });
    nodes.collect::<Vec<_>>().join("; ")
}

/// Implements Concat and Gather along axis 0, which shapes need. Any other kernel outputs zeros.
pub(crate) struct MockHost;

impl Device<Value> for MockHost {
    fn build_kernel(&self, operator: &Arc<dyn Operator>, _: Facts<'_>) -> Result<BoxedKernel<Value>> {
        let operator = Arc::clone(operator);
        Ok(make_kernel(move |context: &KernelContext<'_, Value>| {
            if operator.downcast_ref::<Concat>().is_some() {
                return single_output(Tensor::concat(&context.tensors().collect::<Result<Vec<_>>>()?, 0)?);
            }
            let shape = context.output_shape(0)?;
            if operator.downcast_ref::<Gather>().is_some() {
                let indices: Vec<_> = context.tensor(1)?.values::<i64>()?.iter().map(|&index| index as usize).collect();
                return single_output(context.tensor(0)?.take(0, &indices)?.reshape(&shape)?);
            }
            single_output(Tensor::zeros(context.output_type(0)?, &shape)?)
        }))
    }
}

impl Host for MockHost {
    fn is_reference(&self) -> bool {
        false
    }

    fn fuse(&self, _: &mut TypedModel) {}

    fn for_each_row_range(&self, row_count: usize, _: f64, _: usize, task: &(dyn Fn(Range<usize>) + Sync)) {
        task(0..row_count);
    }
}

/// Supports every operator except Tanh. It stores only shapes, and downloads zeros.
pub(crate) struct MockAccelerator;

impl Device<DeviceTensor> for MockAccelerator {
    fn build_kernel(&self, operator: &Arc<dyn Operator>, _: Facts<'_>) -> Result<BoxedKernel<DeviceTensor>> {
        if operator.downcast_ref() == Some(&Unary::Tanh) {
            return Err(Error::unsupported("the mock has no Tanh"));
        }
        Ok(make_kernel(|context: &KernelContext<'_, DeviceTensor>| {
            single_output(DeviceTensor {
                element: context.output_type(0)?,
                shape: context.output_shape(0)?,
                buffer: None,
            })
        }))
    }
}

impl Accelerator for MockAccelerator {
    fn upload(&self, tensor: &Tensor) -> Result<DeviceTensor> {
        Ok(DeviceTensor { element: tensor.element_type(), shape: tensor.shape().into(), buffer: None })
    }

    fn download(&self, tensors: &[&DeviceTensor]) -> Result<Vec<Tensor>> {
        tensors.iter().map(|tensor| Tensor::zeros(tensor.element, &tensor.shape)).collect()
    }

    fn submit(&self) -> Result<()> {
        Ok(())
    }

    fn wait(&self) -> Result<()> {
        Ok(())
    }

    fn measure_time(&self, launch: &mut dyn FnMut() -> Result<()>) -> Result<Duration> {
        launch().map(|()| Duration::ZERO)
    }

    fn take_compile_time(&self) -> Duration {
        Duration::ZERO
    }

    fn max_elements(&self) -> usize {
        usize::MAX
    }
}

thread_local! {
    static TRACE_LINES: RefCell<Vec<String>> = const { RefCell::new(Vec::new()) };
}

/// Calls `action`, and returns the fields of each span and event that it emits with a target that starts with `target`.
pub(crate) fn capture_trace(target: &str, action: impl FnOnce()) -> Vec<String> {
    TRACE_LINES.take();
    action();
    let lines = TRACE_LINES.take().into_iter().filter(|line| line.starts_with(target));
    lines.map(|line| line.split_once(' ').unwrap().1.to_owned()).collect()
}

/// Appends each span and event to the `TRACE_LINES` of the current thread, as its target and its fields.
struct CapturingSubscriber;

fn record_line(metadata: &Metadata<'_>, visit_fields: impl FnOnce(&mut dyn tracing::field::Visit)) {
    assert_eq!(*metadata.level(), tracing::Level::DEBUG);
    let mut line = metadata.target().to_owned();
    visit_fields(&mut |field: &Field, value: &dyn Debug| match field.name() {
        "message" => write!(line, " {value:?}:").unwrap(),
        name => write!(line, " {name}={}", format!("{value:?}").trim_matches('"')).unwrap(),
    });
    TRACE_LINES.with_borrow_mut(|lines| lines.push(line));
}

impl Subscriber for CapturingSubscriber {
    fn enabled(&self, _: &Metadata<'_>) -> bool {
        true
    }

    fn new_span(&self, attributes: &span::Attributes<'_>) -> span::Id {
        record_line(attributes.metadata(), |visitor| attributes.record(visitor));
        span::Id::from_u64(1)
    }

    fn event(&self, event: &Event<'_>) {
        record_line(event.metadata(), |visitor| event.record(visitor));
    }

    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}

    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}

    fn enter(&self, _: &span::Id) {}

    fn exit(&self, _: &span::Id) {}
}
