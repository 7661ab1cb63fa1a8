//! The content of `scenario.json`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value as Json;
use veronnx_onnx_ir::{Error, Result};

use crate::criterion::PassCriterion;
use crate::timing::Timing;

/// The supported version of `scenario.json`.
const FORMAT_VERSION: u32 = 1;

/// Describes how a scenario was recorded. Every field is optional in the JSON.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ScenarioMetadata {
    /// The class name of the trained model.
    pub estimator: Option<String>,
    /// The kind of task, such as `b-cl` for binary classification.
    pub problem: Option<String>,
    /// The name of the estimator's hyperparameter configuration.
    pub variant: Option<String>,
    /// The number of input features.
    #[serde(rename = "features")]
    pub feature_count: Option<usize>,
    /// The element type of the features, such as `float32`.
    pub dtype: Option<String>,
    /// The opset version that was requested from the converter.
    pub opset: Option<i64>,
    /// The other options that were passed to the converter.
    pub converter_options: BTreeMap<String, Json>,
    /// The versions of the packages that produced the scenario.
    pub versions: BTreeMap<String, String>,
    /// The prediction latency of the training library.
    pub timings: Option<LibraryTimings>,
    /// The reason that the scenario has no model, if the recording failed.
    #[serde(rename = "failed")]
    pub failure: Option<RecordingFailure>,
    /// The pass criterion, if it differs from the default.
    #[serde(rename = "rule")]
    pub pass_criterion: Option<PassCriterion>,
    /// Unknown fields, which are copied to results and dumps.
    #[serde(flatten)]
    pub extra_fields: BTreeMap<String, Json>,
}

/// The prediction latency of the training library.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LibraryTimings {
    /// The [ID](crate::bench::machine) of the machine that measured the timings.
    #[serde(rename = "machine")]
    pub machine_id: String,
    /// The method that was timed, such as `predict_proba`.
    pub method: String,
    /// The duration of one call, by batch size.
    pub seconds: BTreeMap<String, Timing>,
}

/// The reason that a scenario has no model.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RecordingFailure {
    /// The recording stage that failed, such as `fit` or `convert`.
    pub stage: String,
    /// The error message.
    pub cause: String,
}

#[derive(Serialize, Deserialize)]
struct VersionedDocument {
    #[serde(rename = "format")]
    format_version: u32,
    #[serde(flatten)]
    fields: Json,
}

impl ScenarioMetadata {
    /// Returns the content of a `scenario.json`, which omits the fields that are `None`.
    pub fn to_json(&self) -> Result<Vec<u8>> {
        let mut fields = serde_json::to_value(self).map_err(Error::input)?;
        if let Some(fields) = fields.as_object_mut() {
            fields.retain(|name, value| !value.is_null() && name != "format");
        }
        let document = VersionedDocument { format_version: FORMAT_VERSION, fields };
        let mut bytes = serde_json::to_vec_pretty(&document).map_err(Error::input)?;
        bytes.push(b'\n');
        Ok(bytes)
    }

    /// Parses the content of a `scenario.json`.
    pub fn from_json(bytes: &[u8]) -> Result<Self> {
        let VersionedDocument { format_version, fields } = serde_json::from_slice(bytes).map_err(Error::invalid)?;
        if format_version != FORMAT_VERSION {
            return Err(Error::unsupported(format_args!(
                "the scenario's format is {format_version}, but this version of veronnx reads format {FORMAT_VERSION}"
            )));
        }
        serde_json::from_value(fields).map_err(Error::invalid)
    }
}
