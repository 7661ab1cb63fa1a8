//! Scenarios: models with inputs and expected outputs.

mod directory;
mod layout;
mod metadata;
mod names;
mod read;
mod save;
mod serialized;

pub use directory::ScenarioDirectory;
pub use layout::{OnnxTolerances, ScenarioFiles};
pub use metadata::{LibraryTimings, RecordingFailure, ScenarioMetadata};
pub use save::OnExisting;
pub use serialized::{SerializedDataSet, SerializedScenario};
use veronnx_onnx_ir::{Model, Result, Signature, Tensor, Value};

use crate::criterion::PassCriterion;

/// A model with its data, in memory.
#[derive(Clone, Debug)]
pub struct Scenario {
    /// The model under test.
    pub model: Model,
    /// The inputs and expected outputs of each run.
    pub data_sets: Vec<DataSet>,
    /// The pass criterion, which the [`Settings`](crate::Settings) may override.
    pub pass_criterion: PassCriterion,
}

/// The inputs and expected outputs of one run.
#[derive(Clone, Debug)]
pub struct DataSet {
    /// The inputs, in the order of the model's signature.
    pub inputs: Vec<Value>,
    /// The expected value of each output of the model, or `None` if the output is not compared.
    pub expected: Vec<Option<Value>>,
}

impl DataSet {
    /// Creates a data set from values in the order of `signature`. An input that is `None` takes its default value.
    pub fn bind(signature: &Signature, inputs: Vec<Option<Value>>, expected: Vec<Option<Value>>) -> Result<Self> {
        let named_inputs = signature.inputs.iter().zip(inputs).filter_map(|(spec, value)| Some((&spec.name, value?)));
        Ok(Self { inputs: signature.bind(named_inputs)?, expected })
    }

    /// Returns the size of the first axis of the first input, or 1 if that input is not a tensor.
    pub fn count_rows(inputs: &[Value]) -> usize {
        inputs.first().and_then(|input| input.tensor().ok()).map_or(1, Tensor::row_count)
    }

    /// Returns whether the batch has zero rows and all expected values are empty.
    pub(crate) fn is_empty(&self) -> bool {
        let is_empty = |value: &Value| match value {
            Value::Tensor(tensor) => tensor.is_empty(),
            Value::Sequence(items) => items.is_empty(),
            Value::Map(_) | Value::Optional(_) => false,
        };
        Self::count_rows(&self.inputs) == 0 && self.expected.iter().flatten().all(is_empty)
    }
}

/// Provides a scenario to a [`Validator`](crate::Validator).
pub trait Source {
    /// The scenario's name in results.
    fn name(&self) -> &str;

    /// Reads the scenario's metadata, if there is any.
    fn read_metadata(&self) -> Result<Option<ScenarioMetadata>>;

    /// Reads the model and the data sets.
    fn open(&self) -> Result<Scenario>;

    /// The origin of the inputs.
    fn input_origin(&self) -> InputOrigin {
        InputOrigin::Recorded
    }
}

/// The origin of the inputs of a [`Source`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InputOrigin {
    /// Stored with the model as a test case. An empty batch then tests the types and shapes of the outputs.
    Recorded,
    /// A user's data files, for which zero rows are an error.
    DataFiles,
    /// Randomly generated. A valid model may reject the generated shapes and values.
    Generated,
}
