//! Matches pairwise distances, which converters export as a Scan over one set of points.

use veronnx_onnx_ir::ops::{Arithmetic, CDist, Facts, Reduce, Reduction, Transpose, Unary};
use veronnx_onnx_ir::{Control, ElementType, Fact, Graph, Node, Operation, Operator, TensorFact};

use super::patterns::{Fusion, PatternContext, get_operator};

const OP_TYPE: &str = "CDist";

/// Matches `Transpose(Scan(rows, points))`, where the body computes the sum of the squares of `rows - point`.
pub(super) fn match_scan(context: &PatternContext<'_>, node: &Node) -> Option<Fusion> {
    get_operator::<Transpose>(node)
        .filter(|transpose| transpose.resolve_permutation(2).is_ok_and(|order| *order == [1, 0]))?;
    let scan_node = context.get_single_use_producer(node.inputs[0])?;
    let Operation::Control(Control::Scan(body, scan)) = &scan_node.operation else { return None };
    let &[rows, points] = &scan_node.inputs[..] else { return None };

    let rows_fact = context.get_tensor_fact(rows)?;
    let [_, row_width] = rows_fact.dims.as_deref()? else { return None };
    let [_, point_width] = context.get_tensor_fact(points)?.dims.as_deref()? else { return None };

    let is_distance_scan = scan_node.outputs.get(1) == Some(&node.inputs[0])
        && scan.inputs.len() == 1
        && scan.inputs.iter().chain(&scan.outputs).all(|scan_axis| scan_axis.axis == 0 && !scan_axis.reversed)
        && is_distance_body(context, body, rows_fact.element_type);
    if !is_distance_scan {
        return None;
    }

    if !matches!(rows_fact.element_type, ElementType::F32 | ElementType::F64) {
        return context.reject(scan_node, format_args!("the element type {} is not supported", rows_fact.element_type));
    }
    if row_width.size().is_none() || row_width.size() != point_width.size() {
        return context.reject(scan_node, "the rows and the points are not known to have the same width");
    }
    Some(Fusion::new(OP_TYPE, CDist { squared: true }, &scan_node.inputs, &[scan_node]))
}

/// Returns whether `body` carries a matrix unchanged, and outputs each row's squared distance to the scanned point.
fn is_distance_body(context: &PatternContext<'_>, body: &Graph, element_type: ElementType) -> bool {
    let [sub_node, reduce_node] = &body.nodes[..] else { return false };
    let &[rows, point] = &body.inputs[..] else { return false };

    get_operator::<Arithmetic>(sub_node).is_some_and(|operator| *operator == Arithmetic::Sub)
        && [[rows, point], [point, rows]].iter().any(|operands| sub_node.inputs == operands.map(Some))
        && is_row_sum_of_squares(context, reduce_node, element_type)
        && reduce_node.inputs[0] == sub_node.outputs[0]
        && reduce_node.outputs[0].is_some_and(|distances| body.outputs == [rows, distances])
}

/// Returns whether `node` is a ReduceSumSquare that reduces a matrix to a vector with one element per row.
fn is_row_sum_of_squares(context: &PatternContext<'_>, node: &Node, element_type: ElementType) -> bool {
    let Some(reduce) = get_operator::<Reduce>(node) else { return false };
    let axes = context.get_constant(node.inputs.get(1).copied().flatten());
    let probe_facts = [
        Some(Fact::from(TensorFact::from_shape(element_type, &[2, 3]))),
        axes.map(|axes| TensorFact::constant(axes.clone()).into()),
    ];
    let output_shape = reduce.infer(Facts(&probe_facts)).ok().and_then(|facts| facts[0].tensor().ok()?.shape());
    reduce.reduction == Reduction::SumSquare && output_shape.is_some_and(|shape| *shape == [2])
}

/// Matches the square root of squared distances.
pub(super) fn match_sqrt(context: &PatternContext<'_>, node: &Node) -> Option<Fusion> {
    get_operator::<Unary>(node).filter(|operator| **operator == Unary::Sqrt)?;
    let (_, distance_node) =
        context.get_single_use_operator::<CDist>(node.inputs[0]).filter(|(operator, _)| operator.squared)?;
    Some(Fusion::new(OP_TYPE, CDist { squared: false }, &distance_node.inputs, &[distance_node]))
}
