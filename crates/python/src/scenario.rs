//! A scenario that Python has built in memory.

use std::path::PathBuf;

use bytes::Bytes;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use veronnx::Error;
use veronnx::validate::{OnExisting, OnnxTolerances, SerializedDataSet, SerializedScenario};

use crate::errors::BindingResult;

/// The serialized protobuf message of each input or output, or `None` if the value is absent.
type Messages = Vec<Option<PyBackedBytes>>;

#[pyclass(frozen, module = "veronnx._native")]
pub(crate) struct Scenario {
    pub serialized: SerializedScenario,
}

#[pymethods]
impl Scenario {
    /// `onnx_tolerances` is `(rtol, atol)`. Each of `data_sets` is a pair of inputs and expected outputs.
    #[new]
    fn new(
        name: String,
        metadata_json: Option<&str>,
        onnx_tolerances: Option<(f64, f64)>,
        model_bytes: Option<PyBackedBytes>,
        data_sets: Vec<(Messages, Messages)>,
    ) -> BindingResult<Self> {
        let metadata = metadata_json.map(serde_json::from_str).transpose();
        let metadata = metadata.map_err(|error| Error::input(error).with_context("scenario metadata"))?;
        let data_sets = data_sets.into_iter().map(|(inputs, expected)| SerializedDataSet {
            inputs: share_messages(inputs),
            expected: share_messages(expected),
        });
        let serialized = SerializedScenario {
            name,
            metadata,
            onnx_tolerances: onnx_tolerances.map(|(rtol, atol)| OnnxTolerances { rtol, atol }),
            model: model_bytes.map(Bytes::from_owner),
            data_sets: data_sets.collect(),
        };
        Ok(Self { serialized })
    }

    /// Writes the scenario to `directory`, which must be new or empty unless `replace` is set.
    fn save(&self, py: Python<'_>, directory: PathBuf, replace: bool) -> BindingResult<()> {
        let on_existing = if replace { OnExisting::Replace } else { OnExisting::Reject };
        Ok(py.detach(|| self.serialized.save(&directory, on_existing))?)
    }
}

fn share_messages(messages: Messages) -> Vec<Option<Bytes>> {
    messages.into_iter().map(|message| message.map(Bytes::from_owner)).collect()
}
