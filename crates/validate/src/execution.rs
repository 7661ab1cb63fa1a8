//! Records the intermediate values of a run, and runs subgraphs of a model.

use std::collections::HashMap;

use veronnx_onnx_ir::proto::NodeProto;
use veronnx_onnx_ir::{Fact, Model, Result, Value};
use veronnx_runtime::{Backend, LoadOptions, Observer};

/// A model with the backend, options and inputs to run it with. Each method loads a new session.
#[derive(Clone, Copy)]
pub struct Execution<'a> {
    /// The backend that runs the model.
    pub backend: &'a dyn Backend,
    /// The model to run.
    pub model: &'a Model,
    /// The options for loading the model.
    pub options: LoadOptions,
    /// The inputs, in the order of the model's signature.
    pub inputs: &'a [Value],
}

/// The inputs, intermediate values and outputs of a run, by name. Values that optimisation removed are absent.
#[derive(Clone, Debug, Default)]
pub struct Trace(HashMap<String, Value>);

impl Trace {
    /// Returns the value called `name`.
    pub fn get(&self, name: &str) -> Option<&Value> {
        self.0.get(name)
    }
}

impl Observer for Trace {
    fn requires_values(&self) -> bool {
        true
    }

    fn on_value(&mut self, name: &str, value: &Value) {
        self.0.insert(name.to_owned(), value.clone());
    }
}

impl Execution<'_> {
    /// Runs the model and returns its outputs.
    pub fn compute_outputs(&self) -> Result<Vec<Value>> {
        self.backend.load(self.model, self.options)?.run(self.inputs)
    }

    /// Runs the model and records every value.
    pub fn record_trace(&self) -> Result<Trace> {
        let session = self.backend.load(self.model, self.options)?;
        let mut trace = Trace::default();
        let outputs = session.observe(self.inputs, &mut trace).map_err(|error| self.model.add_file_to_error(error))?;

        let signature = session.signature();
        let named_inputs = signature.inputs.iter().zip(self.inputs);
        for (spec, value) in named_inputs.chain(signature.outputs.iter().zip(&outputs)) {
            trace.on_value(&spec.name, value);
        }
        Ok(trace)
    }

    /// Computes the values called `requested_names`. `overrides` replace the model's values of the same names.
    pub fn compute_values(&self, requested_names: &[&str], overrides: &[(&str, Value)]) -> Result<Vec<Value>> {
        let signature = self.model.signature()?;
        let mut named_inputs = overrides.to_vec();
        for (spec, value) in signature.inputs.iter().zip(self.inputs) {
            if overrides.iter().all(|(name, _)| *name != spec.name) {
                named_inputs.push((&spec.name, value.clone()));
            }
        }
        self.run_subgraph(named_inputs, requested_names)
    }

    /// Runs `node` in isolation on the values that `get_input` returns, and returns each output that has a name.
    pub fn run_isolated_node<'n>(
        &self,
        node: &'n NodeProto,
        get_input: impl Fn(&str) -> Option<Value>,
    ) -> Result<Vec<(&'n str, Value)>> {
        let mut input_names = node.collect_used_names();
        input_names.sort_unstable();
        input_names.dedup();
        let named_inputs = input_names.into_iter().filter_map(|name| Some((name, get_input(name)?))).collect();

        let output_names: Vec<_> = node.output.iter().map(String::as_str).filter(|name| !name.is_empty()).collect();
        let outputs = self.run_subgraph(named_inputs, &output_names)?;
        Ok(output_names.into_iter().zip(outputs).collect())
    }

    fn run_subgraph(&self, named_inputs: Vec<(&str, Value)>, output_names: &[&str]) -> Result<Vec<Value>> {
        let input_facts: Vec<_> = named_inputs.iter().map(|(name, value)| (*name, Fact::from_value(value))).collect();
        let inputs: Vec<_> = named_inputs.into_iter().map(|(_, value)| value).collect();
        let subgraph = self.model.extract_subgraph(&input_facts, output_names);
        Execution { model: &subgraph, inputs: &inputs, ..*self }.compute_outputs()
    }
}
