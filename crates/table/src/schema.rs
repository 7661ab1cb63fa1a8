//! The input schema that a model stores in its metadata.

use serde::{Deserialize, Serialize};
use serde_json::Value as Json;
use veronnx_onnx_ir::{Error, Model, Result};

/// The metadata key whose value is an [`InputSchema`] as JSON.
pub const SCHEMA_KEY: &str = "veronnx.schema";

const FORMAT_VERSION: u32 = 1;

/// The table columns that a model was trained on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct InputSchema {
    /// The version of the JSON format.
    pub format: u32,
    /// The columns of each input.
    pub inputs: Vec<InputColumns>,
}

/// The columns of one input.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct InputColumns {
    /// The name of the input.
    pub name: String,
    /// The columns, in the order of a row's elements.
    pub columns: Vec<ColumnSchema>,
}

/// One column of the training table.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ColumnSchema {
    /// The name of the column, unless the training table had none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// The type of the column in the training table, for information.
    #[serde(default, rename = "type", skip_serializing_if = "Option::is_none")]
    pub data_type: Option<String>,
    /// The categories, if the input receives a category's index in this list instead of its value.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub categories: Option<Vec<Json>>,
    /// The text that represents a missing value in a string input. By default the graph's encoders determine it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub missing: Option<String>,
}

impl InputSchema {
    /// Reads the schema of `model`, if it has one.
    pub fn from_model(model: &Model) -> Result<Option<Self>> {
        let entry = model.proto().metadata_props.iter().rfind(|entry| entry.key() == SCHEMA_KEY);
        let schema = entry.map(|entry| Self::from_json(entry.value())).transpose();
        schema.map_err(|error| model.add_file_to_error(error.with_context(format_args!("metadata '{SCHEMA_KEY}'"))))
    }

    fn from_json(json: &str) -> Result<Self> {
        #[derive(Deserialize)]
        struct Version {
            format: u32,
        }
        let Version { format } = serde_json::from_str(json).map_err(Error::invalid)?;
        if format != FORMAT_VERSION {
            return Err(Error::unsupported(format_args!(
                "format {format} is not supported: this version of veronnx reads format {FORMAT_VERSION}"
            )));
        }
        serde_json::from_str(json).map_err(Error::invalid)
    }
}
