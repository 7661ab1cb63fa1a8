//! Selects the steps that an export covers, independently of its format.

use std::collections::{HashMap, HashSet};

use crate::names::{expect_distinct, unknown_name_error};
use crate::{Boundary, BoundaryColumn, Error, ErrorKind, Field, Pipeline, Result, Step, UnsupportedStep};

/// Which part of a pipeline to export.
///
/// An export contains the steps that its outputs depend on. By default it starts at the pipeline's inputs, and a step
/// that cannot be exported is an error.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Scope {
    inputs: Option<Vec<String>>,
    outputs: Option<Vec<String>>,
    starts: Vec<String>,
    walk_back: bool,
}

fn to_owned_names(names: &[&str]) -> Vec<String> {
    names.iter().map(|&name| name.to_owned()).collect()
}

impl Scope {
    /// Sets the input columns, in order. The default is the required columns, in the pipeline's order.
    pub fn inputs(self, columns: &[&str]) -> Self {
        Self { inputs: Some(to_owned_names(columns)), ..self }
    }

    /// Sets the output columns, which must be visible after the last step. The default is every column that a step
    /// produces and no step reads.
    pub fn outputs(self, columns: &[&str]) -> Self {
        Self { outputs: Some(to_owned_names(columns)), ..self }
    }

    /// Excludes `steps`, and makes their outputs inputs of the export.
    pub fn start_after(self, steps: &[&str]) -> Self {
        Self { starts: to_owned_names(steps), ..self }
    }

    /// Starts the export after each step that cannot be exported, instead of failing.
    pub fn walk_back(self) -> Self {
        Self { walk_back: true, ..self }
    }
}

/// The steps of an export, in order, and its boundary. Inputs and outputs still have their columns' names.
pub(crate) struct Plan<'a> {
    steps: Vec<&'a Step>,
    pub boundary: Boundary,
}

impl<'a> Plan<'a> {
    /// Collects the steps backward from the outputs. `check` fails for a step that cannot be exported.
    pub fn new(pipeline: &'a Pipeline, scope: &Scope, check: impl Fn(&Step) -> Result<()>) -> Result<Self> {
        scope.starts.iter().try_for_each(|start| pipeline.find_step_index(start).map(drop))?;
        let outputs = select_outputs(pipeline, scope)?;
        let mut needed: HashSet<_> = outputs.iter().copied().collect();
        let mut steps = Vec::new();
        let mut excluded_steps = Vec::new();
        let mut stops = Vec::new();
        for step in pipeline.steps().iter().rev() {
            let is_start = scope.starts.iter().any(|start| start == step.name());
            match (step.outputs().iter().any(|output| needed.contains(output)), is_start) {
                (false, false) => {}
                (false, true) => {
                    return Err(Error::invalid("the outputs do not depend on this step").with_context(step));
                }
                (true, true) => excluded_steps.push(step),
                (true, false) => match check(step) {
                    Ok(()) => {
                        needed.extend(step.inputs());
                        steps.push(step);
                    }
                    Err(cause) if scope.walk_back && cause.kind() == ErrorKind::Unsupported => {
                        excluded_steps.push(step);
                        stops.push(UnsupportedStep { step: step.name().to_owned(), cause });
                    }
                    Err(error) => return Err(error),
                },
            }
        }
        if steps.is_empty() {
            const EMPTY_EXPORT: &str = "no step is left to export";
            return Err(stops
                .first()
                .map_or_else(|| Error::invalid(EMPTY_EXPORT), |stop| stop.cause.clone().with_context(EMPTY_EXPORT)));
        }
        steps.reverse();
        stops.reverse();
        let candidates = pipeline.inputs().iter().chain(excluded_steps.iter().rev().flat_map(|step| step.outputs()));
        let inputs = select_inputs(&candidates.collect::<Vec<_>>(), &needed, scope)?;
        let to_boundary_column = |field: &Field| BoundaryColumn { name: field.name.clone(), field: field.clone() };
        let [inputs, outputs] = [inputs, outputs].map(|fields| fields.into_iter().map(to_boundary_column).collect());
        Ok(Self { steps, boundary: Boundary { inputs, outputs, stops } })
    }

    /// The name of the last step, which is the default name of the export.
    pub fn name(&self) -> &'a str {
        self.steps.last().expect("a plan has a step").name()
    }

    /// Calls `write` for each step with the values of its inputs, and returns the values of the export's outputs.
    pub fn write<V: Clone>(
        &self,
        inputs: &[V],
        mut write: impl FnMut(&Step, &[V]) -> Result<Vec<V>>,
    ) -> Result<Vec<V>> {
        let fields = self.boundary.inputs.iter().map(|column| &column.field);
        let mut values: HashMap<_, _> = fields.zip(inputs.iter().cloned()).collect();
        for step in &self.steps {
            let inputs: Vec<_> = step.inputs().iter().map(|input| values[input].clone()).collect();
            values.extend(step.outputs().iter().zip(write(step, &inputs)?));
        }
        Ok(self.boundary.outputs.iter().map(|column| values[&column.field].clone()).collect())
    }
}

fn select_outputs<'a>(pipeline: &'a Pipeline, scope: &Scope) -> Result<Vec<&'a Field>> {
    let Some(names) = &scope.outputs else {
        let read_fields: HashSet<_> = pipeline.steps().iter().flat_map(Step::inputs).collect();
        return Ok(pipeline
            .columns()
            .iter()
            .filter(|field| field.step.is_some() && !read_fields.contains(field))
            .collect());
    };
    expect_distinct("output", names.iter().map(String::as_str))?;
    names.iter().map(|name| pipeline.column(name).map_err(|error| error.with_context("outputs"))).collect()
}

fn select_inputs<'a>(candidates: &[&'a Field], needed: &HashSet<&Field>, scope: &Scope) -> Result<Vec<&'a Field>> {
    let required: Vec<_> = candidates.iter().copied().filter(|field| needed.contains(field)).collect();
    let Some(names) = &scope.inputs else { return Ok(required) };
    expect_distinct("input", names.iter().map(String::as_str))?;
    let mut inputs = Vec::new();
    for name in names {
        // One name may refer to a column both before and after an excluded step.
        inputs.extend(required.iter().filter(|field| field.name == *name));
        if !required.iter().any(|field| field.name == *name) {
            let unknown_input =
                || unknown_name_error("input", name, candidates.iter().map(|field| field.name.as_str()));
            inputs.push(*candidates.iter().rfind(|field| field.name == *name).ok_or_else(unknown_input)?);
        }
    }
    match required.iter().find(|field| !inputs.contains(field)) {
        Some(field) => {
            Err(Error::invalid(format_args!("the outputs need '{}', which is not among the inputs", field.name)))
        }
        None => Ok(inputs),
    }
}
