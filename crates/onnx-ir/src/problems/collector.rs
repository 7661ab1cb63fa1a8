//! Collects problems. A traversal adds their locations as it leaves each node and graph.

use std::fmt::Display;

use foldhash::HashSet;

use super::{Location, Problem, Report, Severity};
use crate::error::{Code, Error, ErrorKind, NodeLabel, Result};
use crate::proto::{FunctionProto, NodeProto};
use crate::schema::{ML_DOMAIN, Schema};

/// Replaces the general help for an operand type, since no opset has a ZipMap for another type.
const ZIP_MAP_TYPE_HELP: &str =
    "ZipMap accepts only float32. Convert the model with zipmap=False, or run `veronnx optimize --remove-zipmap`.";

#[derive(Default)]
pub(crate) struct ProblemCollector {
    problems: Vec<Problem>,
    has_function_errors: bool,
    /// Whether a wrong declared shape is only a warning. Converters of classical ML models often declare
    /// wrong output shapes, and runtimes accept them.
    pub tolerates_declared_shapes: bool,
}

/// The number of problems at some point of a traversal. It selects the problems that were added later.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Checkpoint(usize);

impl ProblemCollector {
    /// Runs `check` with an empty collector, and returns its problems without duplicates.
    pub fn collect_report(check: impl FnOnce(&mut Self)) -> Report {
        let mut collector = Self::default();
        check(&mut collector);

        let mut problems = collector.problems;
        let mut seen_messages = HashSet::default();
        problems.retain(|problem| seen_messages.insert(problem.to_string()));
        Report { valid: problems.iter().all(|problem| problem.severity == Severity::Warning), problems }
    }

    pub fn add_error(&mut self, error: Error) {
        let code = match error.code() {
            Some(Code::IrVersion) => Code::IrVersion,
            Some(code) if error.kind() != ErrorKind::Unsupported => code,
            _ => Code::NotChecked,
        };
        let severity = match code {
            Code::NotChecked | Code::OperatorExperimental => Severity::Warning,
            Code::DeclaredShape if self.tolerates_declared_shapes => Severity::Warning,
            _ => Severity::Error,
        };

        let label = error.nodes().last();
        let location = Location {
            node: label.map(|label| label.name.clone()),
            operator: label.map(|label| label.op_type.clone()),
            ..Location::default()
        };
        let message = error.format_message();
        self.problems.push(Problem { severity, code, location, message, help: code.help() });
    }

    /// Adds the error of `result`, if it has one.
    pub fn add_result(&mut self, result: Result<()>) {
        if let Err(error) = result {
            self.add_error(error);
        }
    }

    pub fn add_problem(&mut self, code: Code, message: impl Display) {
        self.add_error(Error::invalid(message).with_code(code));
    }

    /// Adds a problem for each repeated item of `names`. `description` says what the names identify.
    pub fn check_unique_names<'a>(&mut self, names: impl IntoIterator<Item = &'a str>, code: Code, description: &str) {
        let mut seen_names = HashSet::default();
        for name in names {
            if !seen_names.insert(name) {
                self.add_problem(code, format_args!("{description} '{name}' is defined twice"));
            }
        }
    }

    pub fn checkpoint(&self) -> Checkpoint {
        Checkpoint(self.problems.len())
    }

    fn problems_since(&mut self, checkpoint: Checkpoint) -> &mut [Problem] {
        &mut self.problems[checkpoint.0..]
    }

    /// Sets the location of the problems since `checkpoint` to `node`. For a problem in a subgraph,
    /// prepends the node to the graph path instead.
    pub fn locate_at_node(
        &mut self,
        checkpoint: Checkpoint,
        label: &NodeLabel,
        node: &NodeProto,
        schema: Option<&Schema>,
    ) {
        for problem in self.problems_since(checkpoint) {
            if problem.location.graph.is_empty() {
                problem.location.node = Some(label.name.clone());
                problem.location.operator = Some(label.op_type.clone());
                locate_attribute(problem, node, schema);
                if problem.is_zip_map_type_error() {
                    problem.help = ZIP_MAP_TYPE_HELP;
                }
            } else {
                problem.location.graph.insert(0, label.name.clone());
            }
        }
    }

    /// Prefixes the messages of the problems since `checkpoint` with `attribute_name`.
    pub fn locate_in_attribute(&mut self, checkpoint: Checkpoint, attribute_name: &str) {
        for problem in self.problems_since(checkpoint) {
            problem.message.insert_str(0, &format!("attribute '{attribute_name}': "));
        }
    }

    /// Prepends `path_segment` to the graph path of the problems since `checkpoint`.
    pub fn locate_in_subgraph(&mut self, checkpoint: Checkpoint, path_segment: &str) {
        for problem in self.problems_since(checkpoint) {
            problem.location.graph.insert(0, path_segment.to_owned());
        }
    }

    /// Prepends `function` to the graph path of the problems since `checkpoint`.
    pub fn locate_in_function(&mut self, checkpoint: Checkpoint, function: &FunctionProto) {
        self.locate_in_subgraph(checkpoint, &format!("function {}", function.name()));
        if self.problems_since(checkpoint).iter().any(|problem| problem.severity == Severity::Error) {
            self.has_function_errors = true;
        }
    }

    pub fn has_function_errors(&self) -> bool {
        self.has_function_errors
    }
}

/// Sets the attribute in the location of `problem` to the attribute of `node` that the message names, if any.
fn locate_attribute(problem: &mut Problem, node: &NodeProto, schema: Option<&Schema>) {
    let message = problem.message.as_str();
    if let Some((name, suffix)) = message.strip_prefix("attribute '").and_then(|suffix| suffix.split_once('\'')) {
        problem.location.attribute = Some(name.to_owned());
        // The location now has the name, so the prefix of the message is redundant.
        if let Some(cause) = suffix.strip_prefix(": ") {
            problem.message = cause.to_owned();
        }
        return;
    }

    let is_attribute_name = |word: &&str| {
        node.find_attribute(word).is_some()
            || schema.is_some_and(|schema| schema.attribute_names().any(|name| name == *word))
    };
    let mut words = message.split(|character: char| !character.is_alphanumeric() && character != '_');
    let attribute_name = match problem.code {
        Code::MlConsistency | Code::AttributeValue => words.find(is_attribute_name),
        Code::Shape if node.domain() == ML_DOMAIN => words.find(is_attribute_name),
        _ => message.split_once(':').map(|(subject, _)| subject).filter(is_attribute_name),
    };
    problem.location.attribute = attribute_name.map(str::to_owned);
}
