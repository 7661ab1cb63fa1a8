//! The work of loading, measured in allocated bytes and in comparisons, is linear in the size of the model.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use veronnx_onnx_ir::builder::{GraphBuilder, make_node, make_tensor_type};
use veronnx_onnx_ir::ops::{Facts, OperatorKind, OutputFacts, single_output};
use veronnx_onnx_ir::{ElementType, Model, Node, NodeLabel, Operator, Result, Tensor};
use veronnx_runtime::{Backend, LoadOptions, Session, passes};
use veronnx_runtime_cpu::{Cpu, CpuOptions};

thread_local! {
    static ALLOCATED_BYTES: Cell<usize> = const { Cell::new(0) };
    static COMPARISON_COUNT: Cell<usize> = const { Cell::new(0) };
}

struct CountingAllocator;

#[expect(unsafe_code, reason = "an allocator cannot be implemented without it")]
// SAFETY: both methods forward their arguments to the system allocator.
unsafe impl GlobalAlloc for CountingAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATED_BYTES.set(ALLOCATED_BYTES.get() + layout.size());
        // SAFETY: the caller upholds the contract of `alloc`.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller upholds the contract of `dealloc`.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator;

const OPSETS: [(&str, i64); 2] = [("", 21), ("ai.onnx.ml", 3)];

fn start_graph() -> GraphBuilder {
    GraphBuilder::new("test").input("v0", make_tensor_type(ElementType::F32, &[None, Some(1)]))
}

fn load_model(model: &Model) -> Box<dyn Session> {
    Cpu::new(CpuOptions::default()).unwrap().backend().load(model, LoadOptions::default()).unwrap()
}

fn assert_linear_allocation(build_model: fn(usize) -> Model) {
    // The first load also initializes the schemas and the kernel registry.
    let [_, small, large] = [2, 200, 1600].map(|size| {
        let model = build_model(size);
        ALLOCATED_BYTES.set(0);
        load_model(&model);
        ALLOCATED_BYTES.get()
    });
    assert!(large < 10 * small, "8 times the size allocates {large} bytes instead of {small}");
}

/// Tree `index` returns `index` for a positive input, and else 0.
fn build_tree_sum(tree_count: usize) -> Model {
    let mut graph = start_graph();
    for index in 1..=tree_count {
        let output = if index == 1 { "sum1".to_owned() } else { format!("tree{index}") };
        let tree = make_node("ai.onnx.ml.TreeEnsembleRegressor", &["v0"], &[&output])
            .with_attribute("nodes_treeids", vec![0i64; 3])
            .with_attribute("nodes_nodeids", vec![0i64, 1, 2])
            .with_attribute("nodes_featureids", vec![0i64; 3])
            .with_attribute("nodes_modes", vec!["BRANCH_LEQ", "LEAF", "LEAF"])
            .with_attribute("nodes_values", vec![0f32; 3])
            .with_attribute("nodes_truenodeids", vec![1i64, 0, 0])
            .with_attribute("nodes_falsenodeids", vec![2i64, 0, 0])
            .with_attribute("target_treeids", vec![0i64])
            .with_attribute("target_nodeids", vec![2i64])
            .with_attribute("target_ids", vec![0i64])
            .with_attribute("target_weights", vec![index as f32]);
        graph = graph.node(tree);
        if index > 1 {
            graph = graph.node(make_node("Add", &[&format!("sum{}", index - 1), &output], &[&format!("sum{index}")]));
        }
    }
    graph.outputs(&[&format!("sum{tree_count}")]).build_model(&OPSETS)
}

fn build_if_chain(node_count: usize) -> Model {
    let mut graph = start_graph().input("condition", make_tensor_type(ElementType::Bool, &[]));
    for index in 0..node_count {
        let build_branch = |operator| {
            GraphBuilder::new("branch")
                .node(make_node(operator, &[&format!("v{index}")], &["result"]))
                .outputs(&["result"])
        };
        let if_node = make_node("If", &["condition"], &[&format!("v{}", index + 1)]);
        graph = graph.node(
            if_node
                .with_attribute("then_branch", build_branch("Neg"))
                .with_attribute("else_branch", build_branch("Abs")),
        );
    }
    graph.outputs(&[&format!("v{node_count}")]).build_model(&OPSETS)
}

#[test]
fn load_of_tree_sum_allocates_linearly() {
    assert_linear_allocation(build_tree_sum);
}

#[test]
fn load_of_subgraphs_allocates_linearly() {
    assert_linear_allocation(build_if_chain);
}

#[test]
fn tree_sum_becomes_one_forest() {
    let session = load_model(&build_tree_sum(100));
    assert_eq!(session.nodes().len(), 1);
    let outputs = session.run(&[Tensor::new(&[2, 1], vec![1f32, -1.0]).unwrap().into()]).unwrap();
    assert_eq!(outputs[0].tensor().unwrap().values::<f32>().unwrap(), [5050.0, 0.0]);
}

/// An operator that counts its comparisons. A long `prefix` hides its `parameter` from the fingerprint.
#[derive(Debug)]
struct CountingOperator {
    prefix: String,
    parameter: usize,
}

impl PartialEq for CountingOperator {
    fn eq(&self, other: &Self) -> bool {
        COMPARISON_COUNT.set(COMPARISON_COUNT.get() + 1);
        self.prefix == other.prefix && self.parameter == other.parameter
    }
}

impl Operator for CountingOperator {
    fn kind(&self) -> OperatorKind {
        OperatorKind::Other
    }

    fn is_batch_separable(&self, _: Facts<'_>, _: &[Option<usize>]) -> bool {
        false
    }

    fn infer(&self, inputs: Facts<'_>) -> Result<OutputFacts> {
        single_output(inputs.get(0)?.clone())
    }
}

/// Returns the number of nodes that remain after optimizing one reader of the input per parameter.
fn optimize_readers(prefix: &str, parameters: impl Iterator<Item = usize>) -> usize {
    let mut model = start_graph().outputs(&["v0"]).build_model(&OPSETS).to_typed().unwrap();
    let input = model.graph.inputs[0];
    for parameter in parameters {
        let output = model.add_value(String::new(), model.values[input].fact.clone());
        let label = NodeLabel { name: String::new(), op_type: String::new() };
        let operator = CountingOperator { prefix: prefix.to_owned(), parameter };
        model.graph.nodes.push(Node::new(label, operator, &[input], output));
        model.graph.outputs.push(output);
    }
    COMPARISON_COUNT.set(0);
    passes::optimize(&mut model, &Cpu::new(CpuOptions::default()).unwrap());
    model.graph.nodes.len()
}

#[test]
fn duplicate_readers_merge_with_linear_comparisons() {
    assert_eq!(optimize_readers("", (0..1000).chain(0..1000)), 1000);
    assert_eq!(COMPARISON_COUNT.get(), 1000);

    assert_eq!(optimize_readers(&"x".repeat(1000), 0..1000), 1000);
    assert!(COMPARISON_COUNT.get() <= 32 * 1000, "{} comparisons", COMPARISON_COUNT.get());
}
