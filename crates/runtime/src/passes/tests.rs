//! Case tables for the graph passes.

use veronnx_onnx_ir::TypedModel;
use veronnx_onnx_ir::builder::GraphBuilder;
use veronnx_onnx_ir::proto::NodeProto;

use super::elementwise::MAX_OPERATION_COUNT;
use super::{apply_portable_fusions, fuse_elementwise, optimize, remove_dead_nodes};
use crate::test_support::{MockHost, build_typed_model, capture_trace, format_nodes, parse_node, parse_nodes};
use crate::trace::{FUSION_TARGET, PASS_TARGET};

/// The expected result of a case that the pass must not change.
const UNCHANGED: &str = "";

#[track_caller]
fn check_cases(pass: fn(&mut TypedModel), cases: &[(&str, &str)]) {
    for &(graph, expected) in cases {
        let mut model = build_typed_model(parse_nodes(graph));
        let original = format_nodes(&model);
        pass(&mut model);
        assert_eq!(format_nodes(&model), if expected == UNCHANGED { &original } else { expected }, "{graph}");
    }
}

fn run_optimize(model: &mut TypedModel) {
    optimize(model, &MockHost);
}

fn run_portable_fusions(model: &mut TypedModel) {
    apply_portable_fusions(model, &MockHost);
}

fn run_elementwise_fusion(model: &mut TypedModel) {
    fuse_elementwise(model);
    remove_dead_nodes(model);
}

#[test]
fn dead_nodes_are_removed_transitively() {
    check_cases(
        remove_dead_nodes,
        &[("a = Exp(x); b = Neg(a); y = Abs(x)", "y = Abs(x)"), ("a = Exp(x); y = Neg(a)", UNCHANGED)],
    );
}

#[test]
fn identities_are_removed_unless_they_broadcast() {
    check_cases(
        run_optimize,
        &[
            ("a = Identity(x); b = Identity(a); y = Neg(b)", "y = Neg(x)"),
            ("a = Mul(x, one); y = Neg(a)", "y = Neg(x)"),
            ("a = Mul(x, two); y = Neg(a)", UNCHANGED),
            ("a = Mul(x, unit_cube); y = Neg(a)", UNCHANGED),
        ],
    );
}

#[test]
fn cast_is_removed_only_for_the_input_type() {
    for (type_code, expected) in [(1, "y = Neg(x)"), (11, "a = Cast(x); y = Neg(a)")] {
        let mut model =
            build_typed_model([parse_node("a = Cast(x)").with_attribute("to", type_code), parse_node("y = Neg(a)")]);
        run_optimize(&mut model);
        assert_eq!(format_nodes(&model), expected);
    }
}

#[test]
fn constants_are_folded_unless_random_or_large() {
    check_cases(
        run_optimize,
        &[
            ("a = Exp(row); b = Neg(a); y = Add(x, b)", "y = Add(x, b)"),
            ("a = RandomUniformLike(row); y = Add(x, a)", UNCHANGED),
            ("y = Expand(one, large_shape)", UNCHANGED),
        ],
    );
}

#[test]
fn if_is_replaced_by_its_branch_only_for_a_constant_condition() {
    let build_branch = |node: &str| GraphBuilder::new("branch").node(parse_node(node)).outputs(&[&node[..1]]);
    let cases = [
        ("c = Less(two, one)", "e = Abs(x); y = Exp(e)"),
        (
            "r = RandomUniformLike(one); c = Less(r, one)",
            "r = RandomUniformLike(one); c = Less(r, one); a = If(c); y = Exp(a)",
        ),
    ];
    for (condition, expected) in cases {
        let if_node = parse_node("a = If(c)")
            .with_attribute("then_branch", build_branch("t = Neg(x)"))
            .with_attribute("else_branch", build_branch("e = Abs(x)"));
        // Only a node of the main graph makes `x` an input.
        let last_nodes = [if_node, parse_node("unused = Exp(x)"), parse_node("y = Exp(a)")];
        let mut model = build_typed_model(parse_nodes(condition).into_iter().chain(last_nodes));
        run_optimize(&mut model);
        assert_eq!(format_nodes(&model), expected);
    }
}

#[test]
fn duplicates_are_merged_unless_random() {
    check_cases(
        run_optimize,
        &[
            ("a = Exp(x); b = Exp(x); y = Sub(a, b)", "a = Exp(x); y = Sub(a, a)"),
            ("a = Add(x, one); b = Add(x, one_copy); y = Sub(a, b)", "a = Add(x, one); y = Sub(a, a)"),
            ("a = Exp(x); b = Log(x); y = Sub(a, b)", UNCHANGED),
            ("a = Sub(x, one); b = Sub(one, x); y = Sub(a, b)", UNCHANGED),
            ("a = RandomUniformLike(x); b = RandomUniformLike(x); y = Sub(a, b)", UNCHANGED),
        ],
    );
}

#[test]
fn decomposed_softmax_is_fused_if_its_axes_agree() {
    let prefix = "m = ReduceMax(x, axis_1); s = Sub(x, m); e = Exp(s)";
    check_cases(
        run_portable_fusions,
        &[
            (&format!("{prefix}; t = ReduceSum(e, axis_1); y = Div(e, t)"), "y = Softmax(x)"),
            (&format!("{prefix}; t = ReduceSum(e, axis_1); l = Log(t); y = Sub(s, l)"), "y = LogSoftmax(x)"),
            (&format!("{prefix}; t = ReduceSum(e, axis_0); y = Div(e, t)"), UNCHANGED),
            (&format!("{prefix}; t = ReduceSum(e, axis_1); y = Div(s, t)"), UNCHANGED),
        ],
    );
}

fn format_layer_normalization(axis: &str, square: &str, scale: &str) -> String {
    format!(
        "m = ReduceMean(x, {axis}); c = Sub(x, m); q = {square}; v = ReduceMean(q, {axis}); r = Add(v, one); \
         d = Sqrt(r); n = Div(c, d); s = Mul({scale}, n); y = Add(s, row)"
    )
}

#[test]
fn decomposed_layer_normalization_is_fused_along_the_last_axis() {
    let fused = "y = LayerNormalization(x, row, row)";
    check_cases(
        run_portable_fusions,
        &[
            (&format_layer_normalization("axis_1", "Pow(c, two)", "row"), fused),
            (&format_layer_normalization("axis_1", "Mul(c, c)", "row"), fused),
            (&format_layer_normalization("axis_1", "Abs(c)", "row"), UNCHANGED),
            (&format_layer_normalization("axis_0", "Mul(c, c)", "row"), UNCHANGED),
            (&format_layer_normalization("axis_1", "Mul(c, c)", "unit_cube"), UNCHANGED),
        ],
    );
}

/// A regressor whose one tree has two leaves.
fn build_stump(text: &str) -> NodeProto {
    parse_node(&text.replace("Stump", "ai.onnx.ml.TreeEnsembleRegressor"))
        .with_attribute("n_targets", 1)
        .with_attribute("nodes_treeids", vec![0i64, 0, 0])
        .with_attribute("nodes_nodeids", vec![0i64, 1, 2])
        .with_attribute("nodes_featureids", vec![0i64, 0, 0])
        .with_attribute("nodes_modes", vec!["BRANCH_LEQ", "LEAF", "LEAF"])
        .with_attribute("nodes_values", vec![0.5f32, 0.0, 0.0])
        .with_attribute("nodes_truenodeids", vec![1i64, 0, 0])
        .with_attribute("nodes_falsenodeids", vec![2i64, 0, 0])
        .with_attribute("target_treeids", vec![0i64, 0])
        .with_attribute("target_nodeids", vec![1i64, 2])
        .with_attribute("target_ids", vec![0i64, 0])
        .with_attribute("target_weights", vec![1f32, 2.0])
}

#[test]
fn nodes_around_trees_are_folded_into_one_ensemble() {
    let cases = [
        vec![parse_node("a = Gather(x, axis_1)").with_attribute("axis", 1), build_stump("y = Stump(a)")],
        vec![build_stump("a = Stump(x)"), parse_node("b = Exp(a)"), parse_node("y = Mul(b, two)")],
        vec![build_stump("a = Stump(x)"), build_stump("b = Stump(x)"), parse_node("y = Add(a, b)")],
    ];
    for nodes in cases {
        let mut model = build_typed_model(nodes);
        let original = format_nodes(&model);
        run_portable_fusions(&mut model);
        assert_eq!(format_nodes(&model), "y = TreeEnsemble(x)", "{original}");
    }
}

#[test]
fn sum_of_ensembles_with_different_inputs_is_not_merged() {
    let mut model =
        build_typed_model([build_stump("a = Stump(x)"), build_stump("b = Stump(x2)"), parse_node("y = Add(a, b)")]);
    run_portable_fusions(&mut model);
    assert_eq!(model.graph.nodes.len(), 3);
}

#[test]
fn elementwise_function_of_one_tensor_is_fused() {
    check_cases(
        run_elementwise_fusion,
        &[
            ("a = Exp(x); y = Neg(a)", "y = Chain(x)"),
            ("a = Div(x, two); b = Erf(a); c = Add(b, one); y = Mul(x, c)", "y = Chain(x)"),
            ("a = LeakyRelu(x); b = Pow(x, two); y = Max(a, b)", "y = Chain(x)"),
            ("a = Add(x, x2); b = Exp(a); y = Neg(b)", "a = Add(x, x2); y = Chain(a)"),
            ("a = Exp(x); b = Neg(a); y = Add(a, b)", "a = Exp(x); y = Chain(a)"),
        ],
    );
}

#[test]
fn elementwise_fusion_skips_unsupported_operands_and_operators() {
    let cases = [
        "y = Exp(x)",
        "a = Exp(x); y = Add(a, x2)",
        "a = Exp(x); y = Add(a, row)",
        "a = Exp(x); y = Add(a, unit_matrix)",
        "a = Exp(x); y = Pow(a, unit_matrix)",
        "a = Exp(x); y = Sum(a, x, x)",
        "a = Exp(x); y = Clip(a, one)",
        "a = Exp(x); y = Less(a, one)",
        "a = Shape(x); b = Neg(a); y = Abs(b)",
    ];
    check_cases(run_elementwise_fusion, &cases.map(|graph| (graph, UNCHANGED)));
}

#[test]
fn elementwise_fusion_above_the_operation_limit_logs_a_rejection() {
    let mut nodes = vec![parse_node("v1 = Neg(x)")];
    nodes.extend((1..MAX_OPERATION_COUNT).map(|index| parse_node(&format!("v{} = Neg(v{index})", index + 1))));
    nodes.push(parse_node(&format!("y = Abs(v{MAX_OPERATION_COUNT})")));
    let mut model = build_typed_model(nodes);

    let events = capture_trace(FUSION_TARGET, || run_elementwise_fusion(&mut model));
    assert_eq!(format_nodes(&model), "v24 = Chain(x); y = Abs(v24)");
    assert_eq!(
        events.last().unwrap(),
        "fusion rejected: pattern=elementwise node=y op_type=Abs reason=25 operations exceed the limit of 24"
    );
}

#[test]
fn applied_fusion_logs_its_pattern_and_replaced_nodes() {
    let mut model = build_typed_model(parse_nodes("a = Exp(x); y = Neg(a)"));
    let events = capture_trace(FUSION_TARGET, || run_elementwise_fusion(&mut model));
    assert_eq!(events, ["fusion applied: pattern=elementwise op_type=Chain replaced=a (Exp), y (Neg)"]);
}

#[test]
fn optimize_enters_one_span_per_pass() {
    let mut model = build_typed_model(parse_nodes("y = Neg(x)"));
    let spans = capture_trace(PASS_TARGET, || run_optimize(&mut model));
    let expected =
        ["remove_dead_nodes", "fold_constants", "remove_identities", "merge_duplicates", "remove_dead_nodes"];
    assert_eq!(spans, expected.map(|name| format!("name={name}")));
}
