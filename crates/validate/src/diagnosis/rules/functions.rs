//! Detects expected values that are a simple function of the actual values.

use std::collections::HashSet;

use veronnx_onnx_ir::ops::ml::{Decision, Linear, Scaler, Svm, Transform, TreeEnsemble, ZipMap};
use veronnx_onnx_ir::ops::{Arithmetic, Cast, Gemm, MatMul, OperatorKind};
use veronnx_onnx_ir::view::NodeView;
use veronnx_onnx_ir::{ElementType, Tensor, Value};

use super::regression::{FreeParameters, Line};
use crate::compare::{Comparison, OutputPair, PassCriterion, to_matrix};
use crate::diagnosis::cause::Cause;
use crate::diagnosis::context::DiagnosisContext;
use crate::diagnosis::finding::{Finding, FindingKind};
use crate::diagnosis::repair::Repair;
use crate::diagnosis::repair::attributes::{remove_last_post_transform, scale_weights};
use crate::diagnosis::repair::nodes::remove_last_node;
use crate::diagnosis::repair::outputs::{AppendedNode, append_nodes};
use crate::text::{format_list, format_significant};

/// The maximum relative error of a function that fits.
const FIT_TOLERANCE: f64 = 1e-3;
/// The maximum ratio of that residual error to the original error.
const MAX_RESIDUAL_RATIO: f64 = 0.05;
/// Fewer distinct values than this fit some function by chance.
const MIN_DISTINCT_VALUES: usize = 4;

/// A function of a row of scores.
struct RowFunction {
    name: &'static str,
    op_type: &'static str,
    apply: fn(&[f64]) -> Vec<f64>,
}

const ROW_FUNCTIONS: [RowFunction; 4] = [
    RowFunction { name: "exp", op_type: "Exp", apply: |row| row.iter().map(|x| x.exp()).collect() },
    RowFunction {
        name: "the logistic function",
        op_type: "Sigmoid",
        apply: |row| row.iter().copied().map(logistic).collect(),
    },
    RowFunction { name: "softmax", op_type: "Softmax", apply: softmax },
    RowFunction { name: "the L1 normalisation", op_type: "LpNormalization", apply: normalize_l1 },
];

/// An invertible scalar function.
struct LinkFunction {
    name: &'static str,
    op_type: &'static str,
    apply: fn(f64) -> f64,
    invert: fn(f64) -> f64,
}

const LINK_FUNCTIONS: [LinkFunction; 2] = [
    LinkFunction { name: "exp", op_type: "Exp", apply: f64::exp, invert: f64::ln },
    LinkFunction { name: "logistic", op_type: "Sigmoid", apply: logistic, invert: |p| log_ratio(p, 1.0 - p) },
];

fn logistic(x: f64) -> f64 {
    1.0 / (1.0 + (-x).exp())
}

/// Returns `ln(p / q)`, or NaN if either probability is too small to be precise.
fn log_ratio(p: f64, q: f64) -> f64 {
    if p.min(q) > FIT_TOLERANCE { (p / q).ln() } else { f64::NAN }
}

fn softmax(row: &[f64]) -> Vec<f64> {
    let maximum = row.iter().copied().fold(f64::MIN, f64::max);
    normalize_l1(&Vec::from_iter(row.iter().map(|x| (x - maximum).exp())))
}

fn normalize_l1(row: &[f64]) -> Vec<f64> {
    let norm: f64 = row.iter().map(|x| x.abs()).sum();
    row.iter().map(|x| x / norm).collect()
}

/// A function that maps the actual values to the expected values.
struct Relation {
    kind: FindingKind,
    description: String,
    repairs: Vec<Repair>,
}

pub(super) fn find_cause(context: &DiagnosisContext<'_>, output: OutputPair<'_>) -> Option<Cause> {
    let values = OutputValues::new(output)?;
    // If the numbers already agree, such as in maps with other keys, any identity function would fit.
    if values.matches_expected(values.actual.clone()) {
        return None;
    }
    let Relation { kind, description, repairs } = values
        .find_row_function()
        .or_else(|| values.find_affine_map())
        .or_else(|| values.find_logit_factor())
        .or_else(|| values.find_affine_map_per_column())
        .or_else(|| values.find_link_with_affine_map())
        .or_else(|| values.find_logit_offset())?;

    let data_set = context.data_set;
    let mut message = format!("output '{}', in every row: {description}", output.name);
    for other_output in data_set.pair_with_expected(context.outputs) {
        if data_set.is_passing_output(other_output) {
            message.push_str(&format!("; '{}' agrees", other_output.name));
        }
    }
    let finding = Finding::new(kind, data_set.find_failing_output_rows(output), message);

    // A missing normalisation is no static evidence, since a runtime that scales scores incorrectly looks the same.
    let is_missing_link =
        kind == FindingKind::MissingFunction && !values.matches_expected(values.map_rows(&values.actual, normalize_l1));
    let has_static_evidence = is_missing_link && context.graph.nodes().iter().all(is_free_of_link_function);
    Some(Cause::new(finding).with_static_evidence(has_static_evidence).with_repairs(repairs))
}

/// Returns whether `node` is known to apply no link function, so that a runtime cannot have omitted one there.
fn is_free_of_link_function(node: &NodeView<'_>) -> bool {
    if let Some(ensemble) = node.downcast::<TreeEnsemble>() {
        return ensemble.head.transform == Transform::None;
    }
    if let Some(linear) = node.downcast::<Linear>() {
        return linear.head.transform == Transform::None;
    }
    if let Some(svm) = node.downcast::<Svm>() {
        return svm.head.transform == Transform::None && svm.decision == Decision::Regression;
    }
    let is_affine =
        node.is::<MatMul>() || node.is::<Gemm>() || node.is::<Scaler>() || node.downcast() == Some(&Arithmetic::Add);
    let is_reshape = node.operator().is_some_and(|operator| operator.kind() == OperatorKind::Reshape);
    is_affine || is_reshape || node.is::<Cast>() || node.is::<ZipMap>()
}

/// The expected and the actual elements of one float output, in row-major order.
struct OutputValues {
    output_name: String,
    element_type: ElementType,
    expected: Vec<f64>,
    actual: Vec<f64>,
    width: usize,
    /// The criterion that a function must meet to fit.
    fit_criterion: PassCriterion,
}

impl OutputValues {
    fn new(output: OutputPair<'_>) -> Option<Self> {
        let expected = to_matrix(output.expected)?;
        let actual = to_matrix(output.actual)?;
        if !actual.element_type().is_float() || expected.len() != actual.len() || actual.row_len() == 0 {
            return None;
        }
        let actual_numbers = actual.to_numbers::<f64>().ok()?.into_owned();
        let distinct_values: HashSet<_> = actual_numbers.iter().map(|number| number.to_bits()).collect();
        if distinct_values.len() < MIN_DISTINCT_VALUES {
            return None;
        }

        let original_error = Comparison::from_outputs([output], PassCriterion::default()).max_rel_diff;
        Some(Self {
            output_name: output.name.to_owned(),
            element_type: actual.element_type(),
            expected: expected.to_numbers().ok()?.into_owned(),
            actual: actual_numbers,
            width: actual.row_len(),
            fit_criterion: PassCriterion::from_tolerance(FIT_TOLERANCE.min(original_error * MAX_RESIDUAL_RATIO)),
        })
    }

    fn row_count(&self) -> usize {
        self.actual.len() / self.width
    }

    fn are_close(&self, reference: &[f64], predicted: Vec<f64>) -> bool {
        let reference = Value::from(Tensor::vector(reference.to_vec()));
        Comparison::from_values("", &reference, &Tensor::vector(predicted).into(), self.fit_criterion).passed
    }

    fn matches_expected(&self, predicted: Vec<f64>) -> bool {
        self.are_close(&self.expected, predicted)
    }

    fn map_rows(&self, values: &[f64], function: impl Fn(&[f64]) -> Vec<f64>) -> Vec<f64> {
        values.chunks(self.width).flat_map(function).collect()
    }

    /// Returns the `(actual, expected)` pairs.
    fn to_points(&self) -> Vec<(f64, f64)> {
        self.actual.iter().copied().zip(self.expected.iter().copied()).collect()
    }

    /// Creates a relation whose repair appends `nodes` to the output.
    fn create_relation(&self, kind: FindingKind, description: String, nodes: Vec<AppendedNode>) -> Relation {
        Relation { kind, description, repairs: vec![append_nodes(&self.output_name, self.element_type, nodes)] }
    }

    fn find_row_function(&self) -> Option<Relation> {
        for RowFunction { name, op_type, apply } in ROW_FUNCTIONS {
            if self.matches_expected(self.map_rows(&self.actual, apply)) {
                let description = format!("the expected value is {name} of the actual value");
                let nodes = vec![AppendedNode::Unary(op_type)];
                return Some(self.create_relation(FindingKind::MissingFunction, description, nodes));
            }
            if self.are_close(&self.actual, self.map_rows(&self.expected, apply)) {
                return Some(Relation {
                    kind: FindingKind::ExtraFunction,
                    description: format!("the actual value is {name} of the expected value"),
                    // The graph computes the function either with a node or with a `post_transform`.
                    repairs: vec![remove_last_node(op_type), remove_last_post_transform()],
                });
            }
        }
        None
    }

    /// Finds the simplest line through `points` with which `predict` maps each actual value to its expected value.
    fn find_line(&self, points: &[(f64, f64)], predict: impl Fn(Line, f64) -> f64) -> Option<Line> {
        [FreeParameters::Slope, FreeParameters::Intercept, FreeParameters::Both]
            .into_iter()
            .map(|free_parameters| Line::fit_points(points, free_parameters))
            .find(|&line| self.matches_expected(self.actual.iter().map(|&x| predict(line, x)).collect()))
    }

    fn find_affine_map(&self) -> Option<Relation> {
        let line = self.find_line(&self.to_points(), Line::evaluate)?;
        let kind = if line.intercept == 0.0 { FindingKind::Factor } else { FindingKind::Offset };
        Some(self.create_relation(kind, describe_expression(&line.format_expression("x")), line.to_nodes()))
    }

    /// Finds a link function with a factor or an offset, before or after it.
    fn find_link_with_affine_map(&self) -> Option<Relation> {
        let points = self.to_points();
        for LinkFunction { name, op_type, apply, invert } in LINK_FUNCTIONS {
            let inverted_points: Vec<_> = points.iter().map(|&(x, y)| (x, invert(y))).collect();
            if let Some(line) = self.find_line(&inverted_points, |line, x| apply(line.evaluate(x))) {
                let description = describe_expression(&format!("{name}({})", line.format_expression("x")));
                let mut nodes = line.to_nodes();
                nodes.push(AppendedNode::Unary(op_type));
                return Some(self.create_relation(FindingKind::MissingFunction, description, nodes));
            }

            let transformed_points: Vec<_> = points.iter().map(|&(x, y)| (apply(x), y)).collect();
            if let Some(line) = self.find_line(&transformed_points, |line, x| line.evaluate(apply(x))) {
                let description = describe_expression(&line.format_expression(&format!("{name}(x)")));
                let mut nodes = line.to_nodes();
                nodes.insert(0, AppendedNode::Unary(op_type));
                return Some(self.create_relation(FindingKind::MissingFunction, description, nodes));
            }
        }
        None
    }

    /// Fits one line to each column of `points`.
    fn fit_columns(&self, points: &[(f64, f64)], free_parameters: FreeParameters) -> Vec<Line> {
        let get_column = |column: usize| Vec::from_iter(points[column..].iter().step_by(self.width).copied());
        (0..self.width).map(|column| Line::fit_points(&get_column(column), free_parameters)).collect()
    }

    fn find_affine_map_per_column(&self) -> Option<Relation> {
        if self.width == 1 || self.row_count() <= 2 * MIN_DISTINCT_VALUES {
            return None;
        }
        let lines = self.fit_columns(&self.to_points(), FreeParameters::Both);
        let predict_row = |row: &[f64]| row.iter().zip(&lines).map(|(&x, line)| line.evaluate(x)).collect();
        if !self.matches_expected(self.map_rows(&self.actual, predict_row)) {
            return None;
        }

        let expressions = format_list(lines.len(), 4, |column| lines[column].format_expression("x"));
        let description = format!("each expected column is an affine function of the actual column: {expressions}");
        let nodes = vec![
            AppendedNode::Mul(lines.iter().map(|line| line.slope).collect()),
            AppendedNode::Add(lines.iter().map(|line| line.intercept).collect()),
        ];
        Some(self.create_relation(FindingKind::Offset, description, nodes))
    }

    /// Returns whether each actual row is a probability distribution over several columns.
    fn has_normalized_rows(&self) -> bool {
        self.width > 1
            && self.actual.chunks(self.width).all(|row| (row.iter().sum::<f64>() - 1.0).abs() < FIT_TOLERANCE)
    }

    /// Returns the `(actual, expected)` logits, relative to the first column if rows sum to 1, or else to `1 - p`.
    fn to_logit_points(&self) -> Vec<(f64, f64)> {
        let is_normalized = self.has_normalized_rows();
        let to_logits =
            |row: &[f64]| row.iter().map(|&p| log_ratio(p, if is_normalized { row[0] } else { 1.0 - p })).collect();
        self.map_rows(&self.actual, to_logits).into_iter().zip(self.map_rows(&self.expected, to_logits)).collect()
    }

    /// Returns whether applying one of `lines` to the logits of each column yields the expected probabilities.
    fn fits_logit_lines(&self, lines: &[Line]) -> bool {
        let is_normalized = self.has_normalized_rows();
        let predict_row = |row: &[f64]| {
            let mut predicted = Vec::new();
            for (p, line) in row.iter().zip(lines) {
                let weight = p.powf(line.slope) * line.intercept.exp();
                predicted.push(if is_normalized { weight } else { weight / (weight + (1.0 - p).powf(line.slope)) });
            }
            if is_normalized { normalize_l1(&predicted) } else { predicted }
        };
        self.matches_expected(self.map_rows(&self.actual, predict_row))
    }

    /// Finds a constant factor between the actual and the expected logits.
    fn find_logit_factor(&self) -> Option<Relation> {
        let line = Line::fit_points(&self.to_logit_points(), FreeParameters::Slope);
        if !self.fits_logit_lines(&vec![line; self.width]) {
            return None;
        }
        Some(Relation {
            kind: FindingKind::LogitFactor,
            description: format!("the expected logit is {} times the actual logit", format_significant(line.slope)),
            repairs: vec![scale_weights(line.slope)],
        })
    }

    /// Finds a constant offset per column between the actual and the expected logits, as a missing base score causes.
    fn find_logit_offset(&self) -> Option<Relation> {
        if self.row_count() < MIN_DISTINCT_VALUES {
            return None;
        }
        let lines = self.fit_columns(&self.to_logit_points(), FreeParameters::Intercept);
        if !self.fits_logit_lines(&lines) {
            return None;
        }

        let offsets: Vec<_> = lines.iter().map(|line| line.intercept).collect();
        let offset_list = format_list(offsets.len(), 4, |column| format_significant(offsets[column]));
        let nodes = if self.has_normalized_rows() {
            vec![AppendedNode::Unary("Log"), AppendedNode::Add(offsets), AppendedNode::Unary("Softmax")]
        } else {
            // logistic(logit(p) + offset) = 1 / (1 + (1 / p - 1) * exp(-offset))
            let scales: Vec<_> = offsets.iter().map(|offset| (-offset).exp()).collect();
            let shifts = scales.iter().map(|scale| 1.0 - scale).collect();
            vec![
                AppendedNode::Unary("Reciprocal"),
                AppendedNode::Mul(scales),
                AppendedNode::Add(shifts),
                AppendedNode::Unary("Reciprocal"),
            ]
        };
        let description = format!("the expected logits are the actual logits plus {offset_list}");
        Some(self.create_relation(FindingKind::Offset, description, nodes))
    }
}

fn describe_expression(expression: &str) -> String {
    format!("the expected value is {expression}, where x is the actual value")
}
