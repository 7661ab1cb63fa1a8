//! The rules that are specific to model-local functions. Their nodes are checked like those of a graph.

use foldhash::{HashMap, HashSet};

use crate::error::Code;
use crate::graph::{MAX_NESTING_DEPTH, check_operator_version};
use crate::problems::ProblemCollector;
use crate::proto::{FunctionProto, GraphProto, ModelProto, NodeProto};
use crate::schema::normalize_domain;

const MAX_FUNCTIONS: usize = 10_000;

pub(super) fn check_functions(model: &ModelProto, collector: &mut ProblemCollector) {
    let function_count = model.functions.len();
    if function_count > MAX_FUNCTIONS {
        let message = format_args!("{function_count} functions exceed the limit of {MAX_FUNCTIONS}");
        collector.add_problem(Code::Limit, message);
    }

    let model_opsets =
        model.opset_import.iter().map(|import| (normalize_domain(import.domain()), import.version())).collect();
    let mut seen_keys = HashSet::default();
    for (function, call_depth) in model.functions.iter().zip(compute_call_depths(&model.functions)) {
        let checkpoint = collector.checkpoint();
        if function.name().is_empty() {
            collector.add_problem(Code::NameMissing, "the function has no name");
        }
        if function.domain.is_none() {
            collector.add_problem(Code::NameMissing, "the function has no domain");
        }
        if !seen_keys.insert(function.key()) {
            collector.add_problem(Code::FunctionDuplicate, "the function is defined twice");
        }
        if call_depth > MAX_NESTING_DEPTH {
            let message = format_args!("the function's calls form a cycle, or nest deeper than {MAX_NESTING_DEPTH}");
            collector.add_problem(Code::FunctionCycle, message);
        }

        collector.check_unique_names(function.output.iter().map(String::as_str), Code::NameDuplicate, "the output");
        collector.check_unique_names(function.attribute_names(), Code::AttributeDuplicate, "the attribute");
        for (index, node) in function.node.iter().enumerate() {
            if let Err(error) = check_operator_version(node, function, &model_opsets) {
                collector.add_error(error.with_node(&node.label(index)));
            }
        }
        collector.locate_in_function(checkpoint, function);
    }
}

/// Iterates over the nodes of `function` and of all its nested subgraphs.
fn iter_nested_nodes(function: &FunctionProto) -> impl Iterator<Item = &NodeProto> {
    let subgraphs = function.node.iter().flat_map(NodeProto::subgraphs).flat_map(GraphProto::collect_graphs);
    function.node.iter().chain(subgraphs.flat_map(|graph| &graph.node))
}

/// Returns the length of the longest call chain from each function, capped at `MAX_NESTING_DEPTH + 1`.
fn compute_call_depths(functions: &[FunctionProto]) -> Vec<usize> {
    let indices_by_key: HashMap<_, _> = functions.iter().map(FunctionProto::key).zip(0..).collect();
    let find_callees = |function| {
        iter_nested_nodes(function).filter_map(|node| indices_by_key.get(&node.callee_key()).copied()).collect()
    };
    let call_graph: Vec<Vec<usize>> = functions.iter().map(find_callees).collect();

    let mut depths = vec![0; functions.len()];
    for _ in 0..=MAX_NESTING_DEPTH {
        let compute_depth = |callees: &Vec<usize>| 1 + callees.iter().map(|&callee| depths[callee]).max().unwrap_or(0);
        depths = call_graph.iter().map(compute_depth).collect();
    }
    depths
}
