//! Compares the intermediate values of two executions.

use std::collections::HashMap;

use serde::Serialize;
use veronnx_onnx_ir::{Fact, Model, NodeLabel, Result, Signature, Value};

use crate::compare::{Comparison, to_matrix};
use crate::criterion::PassCriterion;
use crate::execution::{Execution, Trace};
use crate::features::format_element;
use crate::text::format_list;

/// The number of elements in the preview of a value.
const PREVIEW_ELEMENT_COUNT: usize = 3;

/// A summary of an input, intermediate value or output of one execution.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct ValueSummary {
    /// The index among the values of that execution.
    #[serde(rename = "order")]
    pub index: usize,
    /// The value's name in the graph.
    pub name: String,
    /// The node that produces the value, or `None` for an input.
    pub node: Option<NodeLabel>,
    /// The type and shape.
    pub shape: String,
    /// The first elements.
    #[serde(rename = "value")]
    pub preview: String,
}

/// The outcome of running one node in isolation on the baseline's input values.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum IsolatedRun {
    /// The comparison of the node's output with the baseline's value.
    Compared(Comparison),
    /// The node failed with this error message.
    #[serde(rename = "refused")]
    Failed(String),
}

/// A value that one or both executions produce.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Step {
    /// The value in the baseline execution.
    pub baseline: Option<ValueSummary>,
    /// The value in the other execution.
    pub other: Option<ValueSummary>,
    /// The comparison of the two, if both exist.
    pub comparison: Option<Comparison>,
    /// The isolated run of the other execution's node, if requested.
    #[serde(rename = "alone")]
    pub isolated_run: Option<IsolatedRun>,
}

impl Step {
    /// Returns whether both executions produce this value and the two do not match.
    pub fn is_divergent(&self) -> bool {
        self.comparison.as_ref().is_some_and(|comparison| !comparison.passed)
    }

    /// Returns whether the node's output differs even when the node receives the baseline's input values.
    pub fn is_faulty(&self) -> bool {
        matches!(&self.isolated_run, Some(IsolatedRun::Compared(comparison)) if !comparison.passed)
    }
}

/// The values of an execution aligned with those of a baseline: one model on two backends, or two models.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Diff {
    /// The display names of the baseline and of the other execution.
    pub names: [String; 2],
    /// The criterion for two values to match.
    #[serde(rename = "rule")]
    pub pass_criterion: PassCriterion,
    /// The number of values in the baseline and in the other execution.
    #[serde(rename = "results")]
    pub value_counts: [usize; 2],
    /// The values of the main graph, in the baseline's order. Values are matched by name; inputs and outputs without
    /// such a match are matched by index. A value that only the other execution has precedes the next matched value.
    pub steps: Vec<Step>,
    /// The index of the first step in which the executions differ.
    pub first_divergence: Option<usize>,
}

impl Diff {
    /// Runs both executions and aligns their values.
    /// If `rerun_nodes` is set, each node of `other` also runs in isolation on the baseline's input values.
    pub fn from_executions(
        baseline: &Execution<'_>,
        other: &Execution<'_>,
        criterion: PassCriterion,
        rerun_nodes: bool,
    ) -> Result<Self> {
        let matcher = ValueMatcher::new(baseline, other, criterion)?;
        let baseline_values = summarize_values(baseline.model, &matcher.baseline_trace);
        let other_values = summarize_values(other.model, &matcher.other_trace);
        let value_counts = [baseline_values.len(), other_values.len()];

        let isolated_runs = if rerun_nodes { matcher.run_nodes_in_isolation(other) } else { HashMap::new() };
        let steps = matcher.align_values(baseline_values, other_values, isolated_runs);

        let has_two_files = baseline.model.file() != other.model.file();
        let names = [baseline, other].map(|execution| match execution.model.file() {
            Some(file) if has_two_files => format!("{} on {}", file.display(), execution.backend.name()),
            _ => execution.backend.name().to_owned(),
        });
        let first_divergence = steps.iter().position(Step::is_divergent);
        Ok(Self { names, pass_criterion: criterion, value_counts, steps, first_divergence })
    }

    /// Returns whether any value differs, including the outputs of isolated runs.
    pub fn has_differences(&self) -> bool {
        self.steps.iter().any(|step| step.is_divergent() || step.is_faulty())
    }
}

/// Matches the values of the other execution to those of the baseline.
struct ValueMatcher {
    baseline_trace: Trace,
    other_trace: Trace,
    /// Maps the name of each value of the other execution to its name in the baseline.
    baseline_names: HashMap<String, String>,
    criterion: PassCriterion,
}

impl ValueMatcher {
    fn new(baseline: &Execution<'_>, other: &Execution<'_>, criterion: PassCriterion) -> Result<Self> {
        let baseline_trace = baseline.record_trace()?;
        let other_trace = other.record_trace()?;
        let mut baseline_names: HashMap<_, _> =
            other.model.graph().defined_names().map(|name| (name.to_owned(), name.to_owned())).collect();

        let baseline_signature = baseline.model.signature()?;
        let other_signature = other.model.signature()?;
        let input_pairs = baseline_signature.inputs.iter().zip(&other_signature.inputs);
        let output_pairs = baseline_signature.outputs.iter().zip(&other_signature.outputs);
        for (baseline_spec, other_spec) in input_pairs.chain(output_pairs) {
            if baseline_trace.get(&other_spec.name).is_none() && other_trace.get(&baseline_spec.name).is_none() {
                baseline_names.insert(other_spec.name.clone(), baseline_spec.name.clone());
            }
        }
        Ok(Self { baseline_trace, other_trace, baseline_names, criterion })
    }

    fn get_baseline_value(&self, other_name: &str) -> Option<&Value> {
        self.baseline_trace.get(self.baseline_names.get(other_name)?)
    }

    fn compare_with_baseline(&self, other_name: &str, actual: &Value) -> Option<Comparison> {
        Some(Comparison::from_values(other_name, self.get_baseline_value(other_name)?, actual, self.criterion))
    }

    /// Returns the baseline's value in the float type of the other execution.
    /// If only one execution has the value, that value is returned.
    fn get_isolated_input(&self, other_name: &str) -> Option<Value> {
        match (self.get_baseline_value(other_name), self.other_trace.get(other_name)) {
            (Some(baseline_value), Some(other_value)) => {
                Some(convert_float_type(baseline_value, &Fact::from_value(other_value)))
            }
            (baseline_value, other_value) => baseline_value.or(other_value).cloned(),
        }
    }

    /// Returns the outcome for each node output of `other`, by name.
    fn run_nodes_in_isolation<'a>(&self, other: &Execution<'a>) -> HashMap<&'a str, IsolatedRun> {
        let mut isolated_runs = HashMap::new();
        for node in &other.model.graph().node {
            match other.run_isolated_node(node, |name| self.get_isolated_input(name)) {
                Ok(outputs) => {
                    for (name, value) in outputs {
                        if let Some(comparison) = self.compare_with_baseline(name, &value) {
                            isolated_runs.insert(name, IsolatedRun::Compared(comparison));
                        }
                    }
                }
                Err(error) => {
                    for name in &node.output {
                        isolated_runs.insert(name.as_str(), IsolatedRun::Failed(error.to_string()));
                    }
                }
            }
        }
        isolated_runs
    }

    fn align_values(
        &self,
        baseline_values: Vec<ValueSummary>,
        other_values: Vec<ValueSummary>,
        mut isolated_runs: HashMap<&str, IsolatedRun>,
    ) -> Vec<Step> {
        // Each entry ends with a matched step, which the unmatched steps of the other execution precede.
        let mut steps_by_baseline_name = HashMap::new();
        let mut pending_steps = Vec::new();
        for summary in other_values {
            let name = summary.name.as_str();
            let comparison = self.other_trace.get(name).and_then(|value| self.compare_with_baseline(name, value));
            let baseline_name = self.baseline_names.get(name).filter(|_| comparison.is_some());
            let isolated_run = isolated_runs.remove(name);
            pending_steps.push(Step { baseline: None, other: Some(summary), comparison, isolated_run });
            if let Some(baseline_name) = baseline_name {
                steps_by_baseline_name.insert(baseline_name, std::mem::take(&mut pending_steps));
            }
        }

        let mut steps = Vec::new();
        for summary in baseline_values {
            let mut other_steps = steps_by_baseline_name.remove(&summary.name).unwrap_or_default();
            let matched_step = other_steps.pop().unwrap_or_default();
            steps.extend(other_steps);
            steps.push(Step { baseline: Some(summary), ..matched_step });
        }
        steps.extend(pending_steps);
        steps
    }
}

/// Converts the `inputs` of a model with the signature `source` for a model with the signature `target`.
///
/// Inputs are matched by name, or else by index, and floats are cast to the type that `target` declares.
pub fn adapt_inputs(inputs: &[Value], source: &Signature, target: &Signature) -> Result<Vec<Value>> {
    let mut named_inputs = Vec::new();
    for (index, (source_spec, value)) in source.required_inputs().iter().zip(inputs).enumerate() {
        let target_spec = match target.input_index(&source_spec.name) {
            Ok(target_index) => &target.inputs[target_index],
            Err(error) => target.inputs.get(index).ok_or(error)?,
        };
        named_inputs.push((&target_spec.name, convert_float_type(value, &target_spec.fact)));
    }
    target.bind(named_inputs)
}

/// Casts a float tensor to the element type of `target` if that is a float type. Any other `value` is unchanged.
fn convert_float_type(value: &Value, target: &Fact) -> Value {
    if let (Ok(tensor), Ok(target)) = (value.tensor(), target.tensor())
        && tensor.element_type().is_float()
        && target.element_type.is_float()
        && let Ok(converted_tensor) = tensor.cast(target.element_type)
    {
        return converted_tensor.into();
    }
    value.clone()
}

/// Summarises the inputs, the node outputs and the constant graph outputs of `model` that `trace` contains.
fn summarize_values(model: &Model, trace: &Trace) -> Vec<ValueSummary> {
    let graph = model.graph();
    let mut producers: Vec<(&str, Option<NodeLabel>)> = graph.input.iter().map(|input| (input.name(), None)).collect();
    for (node_index, node) in graph.node.iter().enumerate() {
        producers.extend(node.output.iter().map(|name| (name.as_str(), Some(node.label(node_index)))));
    }
    for output in &graph.output {
        if graph.initializer.iter().any(|initializer| initializer.name() == output.name()) {
            producers.push((output.name(), None));
        }
    }

    let mut summaries = Vec::new();
    for (name, node) in producers {
        let Some(value) = trace.get(name) else { continue };
        summaries.push(ValueSummary {
            index: summaries.len(),
            name: name.to_owned(),
            node,
            shape: Fact::from_value(value).to_string(),
            preview: format_preview(value),
        });
    }
    summaries
}

fn format_preview(value: &Value) -> String {
    let Some(tensor) = to_matrix(value) else { return String::new() };
    format_list(tensor.len(), PREVIEW_ELEMENT_COUNT, |index| format_element(&tensor, index))
}
