//! Case tables for the expression IR and the lowering.

use veronnx_onnx_ir::ops::{Activation, Arithmetic, Facts, Unary};
use veronnx_onnx_ir::proto::NodeProto;

use super::{
    Argument, Expression, FusedElementwise, LoweredOperator, Opcode, Predicate, ScalarFunction, lower_node,
    lower_operator,
};
use crate::test_support::{build_typed_model, parse_node};

const NAN: f64 = f64::NAN;

/// Lowers `node`, which can also read the boolean tensor `mask`.
fn lower_test_node(node: NodeProto) -> Option<LoweredOperator> {
    let model = build_typed_model([parse_node("mask = Less(x, one)"), node]);
    lower_node(&model.graph.nodes[1], &model.values)
}

/// A reference interpreter for the opcodes that these tests use.
fn evaluate_function(function: &ScalarFunction, arguments: &[f64]) -> f64 {
    function.inline(arguments, |opcode, operands| match (opcode, operands) {
        (Opcode::Constant(value), []) => value,
        (Opcode::Unary(Unary::Neg), [operand]) => -operand,
        (Opcode::Power(exponent), [base]) => base.powf(exponent),
        (Opcode::Binary(operation), &[left, right]) => match operation {
            Arithmetic::Add => left + right,
            Arithmetic::Sub => left - right,
            Arithmetic::Mul => left * right,
            Arithmetic::Div => left / right,
            Arithmetic::Min => left.min(right),
            Arithmetic::Max => left.max(right),
        },
        (Opcode::Select(predicate), &[left, right, if_true, if_false]) => {
            let is_true = match predicate {
                Predicate::Equal => left == right,
                Predicate::Less => left < right,
                Predicate::LessOrEqual => left <= right,
            };
            if is_true { if_true } else { if_false }
        }
        _ => panic!("unexpected instruction {opcode:?} {operands:?}"),
    })
}

/// Checks the result of `node` for each tuple of arguments.
#[track_caller]
fn check_results<const N: usize>(node: NodeProto, cases: &[([f64; N], f64)]) {
    let op_type = node.op_type().to_owned();
    let lowered = lower_test_node(node).unwrap();
    assert_eq!(lowered.arguments.len(), N, "{op_type}");
    for (arguments, expected) in cases {
        assert_eq!(evaluate_function(&lowered.function, arguments), *expected, "{op_type} of {arguments:?}");
    }
}

#[test]
fn lowered_arithmetic_matches_the_operator() {
    check_results(parse_node("y = Neg(x)"), &[([2.0], -2.0)]);
    check_results(parse_node("y = Sub(x, row)"), &[([5.0, 2.0], 3.0)]);
    check_results(parse_node("y = Sum(x)"), &[([5.0], 5.0)]);
    check_results(parse_node("y = Sum(x, x, x)"), &[([1e30, -1e30, 1.0], 1.0)]);
    check_results(parse_node("y = Pow(x, two)"), &[([3.0], 9.0)]);
    check_results(parse_node("y = Clip(x, , two)"), &[([5.0, 2.0], 2.0), ([-5.0, 2.0], -5.0)]);
    check_results(parse_node("y = Clip(x, one, two)"), &[([0.0, 1.0, 2.0], 1.0), ([0.0, 3.0, 2.0], 2.0)]);
}

#[test]
fn lowered_comparison_is_false_for_nan() {
    let cases = [
        ("Equal", [0.0, 1.0, 0.0]),
        ("Less", [1.0, 0.0, 0.0]),
        ("LessOrEqual", [1.0, 1.0, 0.0]),
        ("Greater", [0.0, 0.0, 1.0]),
        ("GreaterOrEqual", [0.0, 1.0, 1.0]),
    ];
    for (op_type, [if_less, if_equal, if_greater]) in cases {
        check_results(
            parse_node(&format!("y = {op_type}(x, x)")),
            &[([1.0, 2.0], if_less), ([2.0, 2.0], if_equal), ([3.0, 2.0], if_greater), ([NAN, 2.0], 0.0)],
        );
    }
}

#[test]
fn lowered_logic_matches_its_truth_table() {
    let operands = [[0.0, 0.0], [0.0, 1.0], [1.0, 0.0], [1.0, 1.0]];
    for (op_type, results) in
        [("And", [0.0, 0.0, 0.0, 1.0]), ("Or", [0.0, 1.0, 1.0, 1.0]), ("Xor", [0.0, 1.0, 1.0, 0.0])]
    {
        let cases: Vec<_> = operands.into_iter().zip(results).collect();
        check_results(parse_node(&format!("y = {op_type}(mask, mask)")), &cases);
    }
    check_results(parse_node("y = Not(mask)"), &[([0.0], 1.0), ([1.0], 0.0)]);
    check_results(parse_node("y = Where(mask, x, x)"), &[([1.0, 2.0, NAN], 2.0), ([0.0, NAN, 3.0], 3.0)]);
    check_results(parse_node("y = IsNaN(x)"), &[([NAN], 1.0), ([f64::INFINITY], 0.0)]);
    check_results(parse_node("y = Cast(x)").with_attribute("to", 9), &[([-0.0], 0.0), ([0.5], 1.0), ([NAN], 1.0)]);
}

fn build_scaler() -> NodeProto {
    parse_node("y = ai.onnx.ml.Scaler(x)").with_attribute("offset", vec![1f32]).with_attribute("scale", vec![3f32])
}

#[test]
fn lowered_preprocessing_matches_the_operator() {
    let build_imputer = |missing_value: f32| {
        parse_node("y = ai.onnx.ml.Imputer(x)")
            .with_attribute("replaced_value_float", missing_value)
            .with_attribute("imputed_value_floats", vec![7f32])
    };
    check_results(build_scaler(), &[([5.0, 1.0, 3.0], 12.0)]);
    check_results(
        parse_node("y = ai.onnx.ml.Binarizer(x)").with_attribute("threshold", 2f32),
        &[([2.0], 0.0), ([2.5], 1.0)],
    );
    check_results(build_imputer(f32::NAN), &[([NAN, 7.0], 7.0), ([1.0, 7.0], 1.0)]);
    check_results(build_imputer(-1.0), &[([-1.0, 7.0], 7.0), ([1.0, 7.0], 1.0)]);
}

#[test]
fn lowering_lists_the_source_of_each_argument() {
    use Argument::{Attribute, Input, ScalarInput};
    let cases = [
        (parse_node("y = Add(x, row)"), vec![Input(0), Input(1)]),
        (parse_node("y = Pow(x, two)"), vec![Input(0)]),
        (parse_node("y = Clip(x, , two)"), vec![Input(0), ScalarInput(2)]),
        (build_scaler(), vec![Input(0), Attribute(vec![1.0]), Attribute(vec![3.0])]),
    ];
    for (node, expected) in cases {
        assert_eq!(lower_test_node(node).unwrap().arguments, expected);
    }
}

#[test]
fn inexpressible_operator_is_not_lowered() {
    let nodes = [
        parse_node("y = Pow(x, x)"),
        parse_node("y = Pow(x, row)"),
        parse_node("y = Softmax(x)"),
        parse_node("y = Cast(x)").with_attribute("to", 7),
    ];
    for node in nodes {
        assert_eq!(lower_test_node(node.clone()), None, "{} of {:?}", node.op_type(), node.input);
    }
}

#[test]
fn fused_operator_lowers_to_its_own_function() {
    let mut expression = Expression::default();
    let input = expression.push(Opcode::Input, &[]);
    let activation = expression.push(Opcode::Activation(Activation::LeakyRelu(0.5)), &[input]);
    let half = expression.push_constant(0.5);
    let result = expression.push(Opcode::Binary(Arithmetic::Mul), &[activation, half]);
    let function = ScalarFunction { expression, result };
    assert_eq!(function.operation_count(), 2);

    let lowered = lower_operator(&FusedElementwise::new(function.clone()), Facts(&[]));
    assert_eq!(lowered, Some(LoweredOperator { function, arguments: vec![Argument::Input(0)] }));
}
