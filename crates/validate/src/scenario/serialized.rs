//! Scenarios in memory whose model and values are serialized protobuf messages.

use bytes::Bytes;
use veronnx_onnx_ir::{Error, Model, Result, Signature, Value, ValueSpec};

use super::layout::{INPUT_PREFIX, OUTPUT_PREFIX, OnnxTolerances};
use super::metadata::ScenarioMetadata;
use super::read::{decode_value, get_spec, to_input_error};
use super::{DataSet, Scenario, Source};

/// The content of a scenario directory.
///
/// Nothing is decoded before [`Source::open`], so this type can also hold an invalid model or a failed recording.
#[derive(Clone, Debug, Default)]
pub struct SerializedScenario {
    /// The scenario's name in results. It is not saved.
    pub name: String,
    /// The content of `scenario.json`.
    pub metadata: Option<ScenarioMetadata>,
    /// The content of `data.json`, which applies only if `metadata` is `None`.
    pub onnx_tolerances: Option<OnnxTolerances>,
    /// The serialized `ModelProto`, or `None` if the recording failed.
    pub model: Option<Bytes>,
    /// The values of each run.
    pub data_sets: Vec<SerializedDataSet>,
}

/// The values of one run, each as a serialized `TensorProto`, `SequenceProto`, `MapProto` or `OptionalProto`.
#[derive(Clone, Debug, Default)]
pub struct SerializedDataSet {
    /// The inputs, in the order of the model's signature. An input that is `None` takes its default value.
    pub inputs: Vec<Option<Bytes>>,
    /// The expected value of each output, or `None` if the output is not compared.
    pub expected: Vec<Option<Bytes>>,
}

impl Scenario {
    /// Serializes the model and the data sets. Only the pass criterion in `metadata` is included.
    pub fn serialize(&self, metadata: &ScenarioMetadata) -> Result<SerializedScenario> {
        let signature = self.model.signature()?;
        let mut data_sets = Vec::new();
        for data_set in &self.data_sets {
            data_sets.push(SerializedDataSet {
                inputs: encode_values(data_set.inputs.iter().map(Some), &signature.inputs)?,
                expected: encode_values(data_set.expected.iter().map(Option::as_ref), &signature.outputs)?,
            });
        }
        Ok(SerializedScenario {
            name: self.model.graph().name().to_owned(),
            metadata: Some(metadata.clone()),
            onnx_tolerances: None,
            model: Some(self.model.to_bytes()),
            data_sets,
        })
    }
}

impl Source for SerializedScenario {
    fn name(&self) -> &str {
        &self.name
    }

    fn read_metadata(&self) -> Result<Option<ScenarioMetadata>> {
        Ok(self.metadata.clone())
    }

    fn open(&self) -> Result<Scenario> {
        let model_bytes = self.model.clone().ok_or_else(|| Error::invalid("the scenario has no model"))?;
        let model = Model::from_bytes(model_bytes)?;
        let signature = model.signature()?;
        if self.data_sets.is_empty() {
            return Err(Error::invalid("the scenario has no data set"));
        }

        let mut data_sets = Vec::new();
        for (index, serialized_data_set) in self.data_sets.iter().enumerate() {
            let to_data_set_error = |error: Error| to_input_error(error).with_context(format!("data set {index}"));
            data_sets.push(serialized_data_set.decode(&signature).map_err(to_data_set_error)?);
        }
        let criterion = match &self.metadata {
            Some(metadata) => metadata.pass_criterion.unwrap_or_default(),
            None => self.onnx_tolerances.unwrap_or_default().into(),
        };
        Ok(Scenario { model, data_sets, pass_criterion: criterion })
    }
}

impl SerializedDataSet {
    fn decode(&self, signature: &Signature) -> Result<DataSet> {
        let inputs = decode_values(&self.inputs, INPUT_PREFIX, &signature.inputs)?;
        let expected = decode_values(&self.expected, OUTPUT_PREFIX, &signature.outputs)?;
        DataSet::bind(signature, inputs, expected)
    }
}

fn encode_values<'a>(
    values: impl Iterator<Item = Option<&'a Value>>,
    specs: &[ValueSpec],
) -> Result<Vec<Option<Bytes>>> {
    let mut messages = Vec::new();
    for (value, spec) in values.zip(specs) {
        let message = value.map(|value| value.encode(&spec.name)).transpose()?;
        messages.push(message.map(Bytes::from));
    }
    Ok(messages)
}

/// Returns one entry per item of `specs`.
fn decode_values(messages: &[Option<Bytes>], prefix: &str, specs: &[ValueSpec]) -> Result<Vec<Option<Value>>> {
    let mut values = vec![None; specs.len()];
    for (index, message) in messages.iter().enumerate() {
        if let Some(message) = message {
            let spec = get_spec(specs, prefix, index)?;
            values[index] = Some(decode_value(message.clone(), spec)?);
        }
    }
    Ok(values)
}
