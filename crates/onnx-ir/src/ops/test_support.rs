//! A compact notation for case tables of single nodes.
//!
//! A case is `"Operator(attribute=value, ...) input; input; ..."`. The attribute list is optional, and may set the
//! pseudo-attributes `opset` and `outputs` (the output count). An input is one of:
//!
//! | Notation | Meaning |
//! |---|---|
//! | `float[N, 3, ?]` | A tensor with named, known and unknown dimensions |
//! | `float` | A tensor of unknown rank |
//! | `[1 -1]`, `[0.5 2.0]`, `3` | A constant int64 vector, float vector or int64 scalar |
//! | `_` | An omitted optional input |

use std::sync::Arc;

use super::prelude::*;
use super::registry::find_parser;
use crate::builder::make_node;
use crate::proto::AttributeProto;
use crate::schema::Schema;

/// The size of the dimension `N` in batch separability cases.
const BATCH_SIZE: usize = 7;

struct TestNode {
    operator: Arc<dyn Operator>,
    inputs: Vec<Option<Fact>>,
}

/// Asserts that each case infers the expected outputs, which are separated by `; `.
#[track_caller]
pub(super) fn assert_inferred_outputs(cases: &[(&str, &str)]) {
    for &(case, expected) in cases {
        let actual = infer_outputs(case).map_err(|error| error.to_string());
        assert_eq!(actual.as_deref(), Ok(expected), "{case}");
    }
}

/// Asserts that parsing or shape inference rejects each case with a message that contains the expected fragment.
#[track_caller]
pub(super) fn assert_rejected(cases: &[(&str, &str)]) {
    for &(case, expected_fragment) in cases {
        let message = infer_outputs(case).expect_err(case).to_string();
        assert!(message.contains(expected_fragment), "{case}: {message}");
    }
}

/// Returns whether the node of `case` is batch-separable. The dimension `N` marks the batch axis of each input.
pub(super) fn is_case_batch_separable(case: &str) -> bool {
    let TestNode { operator, mut inputs } = parse_case(case).expect(case);
    let batch_axes: Vec<_> = inputs.iter_mut().map(substitute_batch_size).collect();
    operator.infer(Facts(&inputs)).expect(case);
    operator.is_batch_separable(Facts(&inputs), &batch_axes)
}

/// Returns the kind of the operator of `case`.
pub(super) fn get_case_kind(case: &str) -> OperatorKind {
    parse_case(case).expect(case).operator.kind()
}

/// Replaces the named dimension of `input` with [`BATCH_SIZE`], and returns its axis.
fn substitute_batch_size(input: &mut Option<Fact>) -> Option<usize> {
    let Some(Fact::Tensor(TensorFact { dims: Some(dims), .. })) = input else { return None };
    let axis = dims.iter().position(|dim| matches!(dim, Dim::Named(_)))?;
    dims[axis] = Dim::Known(BATCH_SIZE);
    Some(axis)
}

fn infer_outputs(case: &str) -> Result<String> {
    let TestNode { operator, inputs } = parse_case(case)?;
    let outputs: Vec<_> = operator.infer(Facts(&inputs))?.iter().map(Fact::to_string).collect();
    Ok(outputs.join("; "))
}

fn parse_case(case: &str) -> Result<TestNode> {
    let (operator_name, attribute_list, input_list) = match case.split_once('(') {
        Some((operator_name, remainder)) => {
            let (attribute_list, input_list) = remainder.split_once(')').expect(case);
            (operator_name, attribute_list, input_list)
        }
        None => {
            let (operator_name, input_list) = case.split_once(' ').unwrap_or((case, ""));
            (operator_name, "", input_list)
        }
    };
    let mut inputs: Vec<_> = split_list(input_list, ';').map(parse_input).collect();
    let input_names: Vec<_> = inputs.iter().map(|input| if input.is_some() { "input" } else { "" }).collect();

    let mut proto = make_node(operator_name, &input_names, &["output"]);
    let mut opset = i64::MAX;
    for assignment in split_list(attribute_list, ',') {
        match assignment.split_once('=').expect(case) {
            ("opset", value) => opset = value.parse().expect(case),
            ("outputs", value) => proto.output = vec!["output".to_owned(); value.parse().expect(case)],
            (name, value) => proto = proto.with_attribute(name, parse_attribute(value)),
        }
    }

    let schema = Schema::find(proto.domain(), proto.op_type(), opset).expect(case);
    let mut attributes = NodeAttributes::new(&proto, schema.since_version);
    let operator = find_parser(proto.domain(), proto.op_type()).expect(case)(&mut attributes)?;
    for (input_index, tensor) in attributes.lifted_inputs {
        inputs.resize(inputs.len().max(input_index + 1), None);
        inputs[input_index] = Some(TensorFact::constant(tensor).into());
    }
    Ok(TestNode { operator, inputs })
}

fn split_list(text: &str, separator: char) -> impl Iterator<Item = &str> {
    text.split(separator).map(str::trim).filter(|item| !item.is_empty())
}

/// Parses the items of `[a b c]`. Returns `None` if `text` is not a list or an item is not a `T`.
fn parse_vector<T: std::str::FromStr>(text: &str) -> Option<Vec<T>> {
    let items = text.strip_prefix('[')?.strip_suffix(']')?;
    split_list(items, ' ').map(|item| item.parse().ok()).collect()
}

fn parse_attribute(text: &str) -> AttributeProto {
    if let Some(values) = parse_vector::<i64>(text) {
        values.into()
    } else if let Some(values) = parse_vector::<f32>(text) {
        values.into()
    } else if let Some(values) = parse_vector::<String>(text) {
        values.iter().map(String::as_str).collect::<Vec<_>>().into()
    } else if let Ok(value) = text.parse::<i64>() {
        value.into()
    } else {
        text.into()
    }
}

fn parse_input(text: &str) -> Option<Fact> {
    let fact = if text == "_" {
        return None;
    } else if let Some(values) = parse_vector::<i64>(text) {
        TensorFact::constant(Tensor::vector(values))
    } else if let Some(values) = parse_vector::<f32>(text) {
        TensorFact::constant(Tensor::vector(values))
    } else if let Ok(value) = text.parse::<i64>() {
        TensorFact::constant(Tensor::scalar(value))
    } else if let Some((type_name, dim_list)) = text.trim_end_matches(']').split_once('[') {
        TensorFact::from_dims(parse_element_type(type_name), split_list(dim_list, ',').map(parse_dim))
    } else {
        TensorFact::new(parse_element_type(text), None)
    };
    Some(fact.into())
}

fn parse_element_type(name: &str) -> ElementType {
    *ElementType::ALL.iter().find(|element_type| element_type.to_string() == name).expect(name)
}

fn parse_dim(text: &str) -> Dim {
    match text.parse() {
        Ok(size) => Dim::Known(size),
        Err(_) if text == "?" => Dim::Unknown,
        Err(_) => Dim::Named(Arc::new(text.to_owned())),
    }
}
