//! Maps the objective of a model to its task and link function.

use veronnx_onnx_ir::{Error, Result};

use super::document::{Field, quote_excerpt};
use crate::booster::{Link, Task};
use crate::graph::{Graph, Value};

/// Parses the field `objective`: a name, followed by flags and `name:value` parameters.
///
/// A model with a custom objective has no such field, and returns its raw scores.
pub(super) fn parse_objective(field: Option<Field<'_>>, score_count: usize) -> Result<(Task, Link)> {
    let Some(field) = field else { return Ok((Task::Regression, Link::Identity)) };
    let name = field.iterate_tokens().next().unwrap_or_default();
    let has_sqrt_flag = field.iterate_tokens().any(|token| token == "sqrt");

    let (task, link) = match name {
        "custom" => return Ok((Task::Regression, Link::Identity)),
        "regression" | "regression_l1" | "fair" | "quantile" | "mape" if has_sqrt_flag => {
            (Task::Regression, Link::Custom(write_signed_square))
        }
        "regression" | "regression_l1" | "fair" | "quantile" | "mape" | "huber" | "lambdarank" | "rank_xendcg" => {
            (Task::Regression, Link::Identity)
        }
        "poisson" | "gamma" | "tweedie" => (Task::Regression, Link::Exp),
        // The target of a cross-entropy model is a probability, not a class.
        "cross_entropy" | "xentropy" => (Task::Regression, Link::Sigmoid { scale: 1.0 }),
        "cross_entropy_lambda" | "xentlambda" => (Task::Regression, Link::Custom(write_softplus)),
        "binary" => (Task::Binary { raw_threshold: None }, parse_sigmoid(field)?),
        "multiclass" => (Task::MultiClass, Link::Softmax),
        "multiclassova" => (Task::MultiClass, parse_sigmoid(field)?),
        _ => {
            let error = Error::unsupported(format_args!("{} is not supported", quote_excerpt(name)));
            return Err(field.locate_error(error));
        }
    };

    let objective_score_count =
        if matches!(task, Task::MultiClass) { field.parse_token(get_parameter(field, "num_class")?)? } else { 1 };
    if objective_score_count != score_count {
        let expected = format_args!("{score_count} scores per row, as in num_class");
        return Err(field.create_mismatch_error(expected, objective_score_count));
    }
    Ok((task, link))
}

fn get_parameter<'a>(field: Field<'a>, name: &str) -> Result<&'a str> {
    let value = field.iterate_tokens().find_map(|token| token.strip_prefix(name)?.strip_prefix(':'));
    value.ok_or_else(|| field.create_error(format_args!("the parameter '{name}' is missing")))
}

fn parse_sigmoid(field: Field<'_>) -> Result<Link> {
    let scale: f64 = field.parse_token(get_parameter(field, "sigmoid")?)?;
    if !(scale > 0.0 && scale.is_finite()) {
        return Err(field.create_mismatch_error("a positive, finite sigmoid", scale));
    }
    Ok(Link::Sigmoid { scale })
}

/// Inverts the square root that `reg_sqrt` applies to the magnitude of the target.
fn write_signed_square(graph: &mut Graph, scores: Value) -> Result<Value> {
    let magnitudes = graph.add_node("Abs", &[scores]);
    Ok(graph.add_node("Mul", &[scores, magnitudes]))
}

/// Computes `log(1 + exp(x))` as `max(x, 0) + log1p(exp(-|x|))`. onnxruntime has no float64 Softplus.
fn write_softplus(graph: &mut Graph, scores: Value) -> Result<Value> {
    let magnitudes = graph.add_node("Abs", &[scores]);
    let negated_magnitudes = graph.add_node("Neg", &[magnitudes]);
    let exponentials = graph.add_node("Exp", &[negated_magnitudes]);

    // log1p(e) is log(s) + (e - (s - 1)) / s for the rounded sum s = 1 + e, which keeps the precision of a small e.
    let sums = graph.apply_scalar("Add", exponentials, 1.0)?;
    let logarithms = graph.add_node("Log", &[sums]);
    let rounded_exponentials = graph.apply_scalar("Sub", sums, 1.0)?;
    let rounding_errors = graph.add_node("Sub", &[exponentials, rounded_exponentials]);
    let corrections = graph.add_node("Div", &[rounding_errors, sums]);
    let corrected_logarithms = graph.add_node("Add", &[logarithms, corrections]);

    let positive_parts = graph.apply_scalar("Max", scores, 0.0)?;
    Ok(graph.add_node("Add", &[positive_parts, corrected_logarithms]))
}
