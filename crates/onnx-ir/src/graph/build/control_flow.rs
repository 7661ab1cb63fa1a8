//! Parses If, Loop, Scan and SequenceMap nodes, and infers their output facts.

use super::TypedGraphBuilder;
use crate::attributes::NodeAttributes;
use crate::element::ElementType;
use crate::error::{Error, Result, expect_eq};
use crate::fact::{Dim, Fact, TensorFact};
use crate::graph::control::{Control, Scan, ScanAxis};
use crate::ops::{Facts, resolve_index};

/// The operation and its output facts.
type ParseResult = Result<(Control, Vec<Fact>)>;
type Parser = for<'a> fn(&mut TypedGraphBuilder<'a>, &NodeAttributes<'a>, Facts<'_>) -> ParseResult;

pub(super) fn find_parser(domain: &str, op_type: &str) -> Option<Parser> {
    match (domain, op_type) {
        ("", "If") => Some(parse_if),
        ("", "Loop") => Some(parse_loop),
        ("", "Scan") => Some(parse_scan),
        ("", "SequenceMap") => Some(parse_sequence_map),
        _ => None,
    }
}

fn parse_if<'a>(builder: &mut TypedGraphBuilder<'a>, attributes: &NodeAttributes<'a>, _: Facts<'_>) -> ParseResult {
    let (then_branch, then_facts) = builder.build_subgraph(attributes, "then_branch", Vec::new())?;
    let (else_branch, else_facts) = builder.build_subgraph(attributes, "else_branch", Vec::new())?;
    expect_eq("number of outputs of else_branch", then_facts.len(), else_facts.len())?;
    expect_types("output of else_branch", &then_facts, &else_facts)?;

    let output_facts =
        then_facts.iter().zip(&else_facts).map(|(then_fact, else_fact)| merge_facts(then_fact, else_fact));
    Ok((Control::If([then_branch, else_branch]), output_facts.collect()))
}

/// Returns a fact that holds for the outputs of both branches: dimensions that differ become unknown.
fn merge_facts(then_fact: &Fact, else_fact: &Fact) -> Fact {
    if let Fact::Tensor(then_tensor) = then_fact
        && let Fact::Tensor(else_tensor) = else_fact
        && let Some((then_dims, else_dims)) = then_tensor.dims.as_ref().zip(else_tensor.dims.as_ref())
        && then_dims.len() == else_dims.len()
    {
        let merge_dims = |(left, right): (&Dim, &Dim)| if left == right { left.clone() } else { Dim::Unknown };
        return TensorFact::from_dims(then_tensor.element_type, then_dims.iter().zip(else_dims).map(merge_dims)).into();
    }
    then_fact.to_type_only()
}

fn parse_loop<'a>(
    builder: &mut TypedGraphBuilder<'a>,
    attributes: &NodeAttributes<'a>,
    inputs: Facts<'_>,
) -> ParseResult {
    let carried_facts = infer_carried_facts(inputs.0.get(2..).unwrap_or_default());
    let iteration_fact = Fact::from(TensorFact::from_shape(ElementType::I64, &[]));
    let condition_fact = Fact::from(TensorFact::new(ElementType::Bool, None));
    let state_facts = [&[condition_fact], carried_facts.as_slice()].concat();
    let body_inputs = [&[iteration_fact], state_facts.as_slice()].concat();
    let (body, body_outputs) = builder.build_subgraph(attributes, "body", body_inputs)?;
    let slice_facts = strip_state_outputs(&state_facts, &body_outputs)?;

    let mut output_facts = Vec::new();
    for (initial_fact, updated_fact) in carried_facts.iter().zip(&body_outputs[1..]) {
        // The body may accept an optional and return its item, so the body's output type takes precedence.
        let final_fact = if updated_fact.is_typed() { updated_fact } else { initial_fact };
        output_facts.push(final_fact.to_type_only());
    }
    for slice_fact in slice_facts {
        output_facts.push(infer_stacked_fact(slice_fact, 0, Dim::Unknown)?);
    }
    Ok((Control::Loop(body), output_facts))
}

fn parse_scan<'a>(
    builder: &mut TypedGraphBuilder<'a>,
    attributes: &NodeAttributes<'a>,
    inputs: Facts<'_>,
) -> ParseResult {
    if attributes.version >= 9 {
        return parse_scan_body(builder, attributes, inputs);
    }
    // In opset 8, input 0 is `sequence_lens`, and the other inputs and all outputs have a leading batch axis.
    let mut unbatched_facts = Vec::new();
    for fact in inputs.0.iter().skip(1).flatten() {
        unbatched_facts.push(Some(infer_slice_fact(fact.tensor()?, 0, &mut Dim::Unknown)?.into()));
    }
    let (control, output_facts) = parse_scan_body(builder, attributes, Facts(&unbatched_facts))?;
    let batched_facts = output_facts.iter().map(|fact| infer_stacked_fact(fact, 0, Dim::Unknown));
    Ok((control, batched_facts.collect::<Result<_>>()?))
}

/// Parses a Scan node from `inputs` without a batch axis, and returns output facts without one.
fn parse_scan_body<'a>(
    builder: &mut TypedGraphBuilder<'a>,
    attributes: &NodeAttributes<'a>,
    inputs: Facts<'_>,
) -> ParseResult {
    let scan_input_count = attributes.get_count("num_scan_inputs", 0, 1)?;
    let Some(state_count) = inputs.0.len().checked_sub(scan_input_count) else {
        return Err(Error::mismatch("num_scan_inputs", format_args!("at most {}", inputs.0.len()), scan_input_count));
    };
    let state_facts = infer_carried_facts(&inputs.0[..state_count]);
    let input_axes = parse_scan_axes(attributes, "input", scan_input_count)?;

    let mut body_inputs = state_facts.clone();
    let mut sequence_length = Dim::Unknown;
    for (index, scan_axis) in (state_count..).zip(&input_axes) {
        body_inputs.push(infer_slice_fact(inputs.tensor(index)?, scan_axis.axis, &mut sequence_length)?.into());
    }
    let (body, body_outputs) = builder.build_subgraph(attributes, "body", body_inputs)?;
    let slice_facts = strip_state_outputs(&state_facts, &body_outputs)?;
    let output_axes = parse_scan_axes(attributes, "output", slice_facts.len())?;

    let mut output_facts = state_facts;
    for (slice_fact, scan_axis) in slice_facts.iter().zip(&output_axes) {
        output_facts.push(infer_stacked_fact(slice_fact, scan_axis.axis, sequence_length.clone())?);
    }
    let scan = Scan { inputs: input_axes, outputs: output_axes, batched: attributes.version < 9 };
    Ok((Control::Scan(body, scan), output_facts))
}

/// Reads the axes and directions of the `count` scan inputs or outputs. `role` is `input` or `output`.
fn parse_scan_axes(attributes: &NodeAttributes<'_>, role: &str, count: usize) -> Result<Vec<ScanAxis>> {
    let read_list = |suffix: &str| -> Result<Vec<i64>> {
        let is_unprefixed = attributes.version < 9 && role == "input";
        let name = if is_unprefixed { suffix.to_owned() } else { format!("scan_{role}_{suffix}") };
        let values = attributes.get_ints(&name);
        if values.is_empty() {
            return Ok(vec![0; count]);
        }
        expect_eq(format_args!("length of {name}"), count, values.len())?;
        Ok(values.to_vec())
    };
    let axes = read_list("axes")?;
    let directions = read_list("directions")?;
    Ok(axes.into_iter().zip(directions).map(|(axis, direction)| ScanAxis { axis, reversed: direction != 0 }).collect())
}

fn parse_sequence_map<'a>(
    builder: &mut TypedGraphBuilder<'a>,
    attributes: &NodeAttributes<'a>,
    inputs: Facts<'_>,
) -> ParseResult {
    let body_inputs = inputs.0.iter().flatten().map(|fact| match fact {
        Fact::Sequence(item) => item.to_type_only(),
        _ => fact.clone(),
    });
    let (body, body_outputs) = builder.build_subgraph(attributes, "body", body_inputs.collect())?;
    let output_facts = body_outputs.iter().map(|fact| Fact::Sequence(Box::new(fact.to_type_only())));
    Ok((Control::Map(body), output_facts.collect()))
}

/// Returns the types of `initial_facts`. A loop-carried value keeps its type, but its shape may change per iteration.
fn infer_carried_facts(initial_facts: &[Option<Fact>]) -> Vec<Fact> {
    initial_facts.iter().flatten().map(Fact::to_type_only).collect()
}

/// Returns the fact of one slice of `tensor` along `axis`, and unifies the size of that axis with `sequence_length`.
fn infer_slice_fact(tensor: &TensorFact, axis: i64, sequence_length: &mut Dim) -> Result<TensorFact> {
    tensor.with_dims(|dims| {
        let axis_size = dims.remove(resolve_index("scan_input_axes", axis, dims.len())?);
        *sequence_length = sequence_length.unify(&axis_size, "length of a scanned input")?;
        Ok(())
    })
}

/// Returns the fact of `slice_count` values of `slice_fact` that are stacked along a new `axis`.
fn infer_stacked_fact(slice_fact: &Fact, axis: i64, slice_count: Dim) -> Result<Fact> {
    if !slice_fact.is_typed() {
        return Ok(Fact::Unknown);
    }
    let stacked_fact = slice_fact.tensor()?.with_dims(|dims| {
        dims.insert(resolve_index("scan_output_axes", axis, dims.len() + 1)?, slice_count);
        Ok(())
    })?;
    Ok(stacked_fact.into())
}

/// Checks that `body_outputs` begins with the types of `state_facts`, and returns the remaining scan outputs.
fn strip_state_outputs<'f>(state_facts: &[Fact], body_outputs: &'f [Fact]) -> Result<&'f [Fact]> {
    let Some((state_outputs, scan_outputs)) = body_outputs.split_at_checked(state_facts.len()) else {
        let expected = format_args!("at least {}", state_facts.len());
        return Err(Error::mismatch("number of the body's outputs", expected, body_outputs.len()));
    };
    expect_types("output of the body", state_facts, state_outputs)?;
    Ok(scan_outputs)
}

/// Checks that the types match pairwise. The item of an optional also matches the optional.
fn expect_types(subject: &str, expected_facts: &[Fact], actual_facts: &[Fact]) -> Result<()> {
    for (expected, actual) in expected_facts.iter().zip(actual_facts) {
        if !expected.has_compatible_type(actual) && !expected.strip_optional().has_compatible_type(actual) {
            return Err(Error::mismatch(
                format_args!("type of an {subject}"),
                expected.to_type_only(),
                actual.to_type_only(),
            ));
        }
    }
    Ok(())
}
