//! A model file in memory.

use std::path::{Path, PathBuf};

use bytes::Bytes;

use crate::error::{Error, Result};
use crate::external::{self, SymlinkPolicy};
use crate::files;
use crate::graph::{self, TypedModel};
use crate::proto::{GraphProto, Message, ModelProto};
use crate::signature::Signature;

/// An ONNX model with every field of its file. The graph is not validated: see [`Model::to_typed`].
#[derive(Clone, Debug)]
pub struct Model {
    proto: ModelProto,
    /// The model file, followed by the external data files.
    files: Vec<PathBuf>,
    /// The serialized model, unless it has external data. The tensors of `proto` share this buffer.
    source: Option<Bytes>,
}

impl Model {
    /// Reads a model file, and memory-maps the external data that it refers to.
    ///
    /// While the model or a session of it exists, an external data file may be deleted or replaced by a rename,
    /// but must not be modified in place.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        Self::from_file_content(path, files::read(path)?)
    }

    /// Like [`Model::open`], for the `content` that the caller has already read from `path`.
    pub fn from_file_content(path: &Path, content: Bytes) -> Result<Self> {
        let mut model = Self::from_bytes(content).map_err(|error| error.with_file(path))?.with_file(path);

        let directory = veronnx_system::get_parent_directory(path);
        model.files.extend(external::list_data_files(&mut model.proto, directory));
        for load_result in external::load_tensors(&mut model.proto, directory, SymlinkPolicy::AllowInsideDirectory) {
            load_result.map_err(|error| error.with_file(path))?;
            model.source = None;
        }
        Ok(model)
    }

    /// Decodes the content of a model file. External data is not loaded.
    pub fn from_bytes(bytes: impl Into<Bytes>) -> Result<Self> {
        let bytes = bytes.into();
        let model = ModelProto::decode(bytes.clone())
            .map_err(|error| Error::invalid(format_args!("not an ONNX model, or a truncated one ({error})")))
            .and_then(Self::from_proto)
            .map_err(|error| detect_non_model_file(&bytes).map_or(error, Error::invalid))?;
        Ok(Self { source: Some(bytes), ..model })
    }

    /// Wraps `proto`. Fails if it has no graph.
    pub fn from_proto(proto: ModelProto) -> Result<Self> {
        if proto.graph.is_none() {
            return Err(Error::invalid("not an ONNX model, or a truncated one: the model has no graph"));
        }
        Ok(Self { proto, files: Vec::new(), source: None })
    }

    /// Records `path` as the only file that the model was read or converted from.
    #[must_use]
    pub fn with_file(self, path: &Path) -> Self {
        Self { files: vec![path.to_owned()], ..self }
    }

    /// Returns the protobuf message.
    pub fn proto(&self) -> &ModelProto {
        &self.proto
    }

    /// Converts the model to its protobuf message.
    pub fn into_proto(self) -> ModelProto {
        self.proto
    }

    /// Returns the main graph.
    pub fn graph(&self) -> &GraphProto {
        self.proto.graph.as_ref().expect("every constructor checks that there is a graph")
    }

    /// Returns the file that this model was read from.
    pub fn file(&self) -> Option<&Path> {
        self.files.first().map(PathBuf::as_path)
    }

    /// Returns the model file, followed by the external data files.
    pub fn files(&self) -> &[PathBuf] {
        &self.files
    }

    /// Returns the declared inputs and outputs.
    pub fn signature(&self) -> Result<Signature> {
        Signature::from_graph(self.graph(), self.proto.ir_version()).map_err(|error| self.add_file_to_error(error))
    }

    /// Validates the model, parses its operators and infers a fact for every value.
    pub fn to_typed(&self) -> Result<TypedModel> {
        graph::build_typed_model(&self.proto, self.graph()).map_err(|error| self.add_file_to_error(error))
    }

    /// Adds the path of the model file to `error`.
    pub fn add_file_to_error(&self, error: Error) -> Error {
        match self.file() {
            Some(file) => error.with_file(file),
            None => error,
        }
    }

    /// Serializes the model, including any loaded external data.
    pub fn to_bytes(&self) -> Bytes {
        self.source.clone().unwrap_or_else(|| self.proto.encode_to_vec().into())
    }

    /// Drops everything that a later [`RetainedModel::to_bytes`] does not need.
    pub fn into_retained(self) -> RetainedModel {
        RetainedModel(match self.source {
            Some(bytes) => RetainedContent::Serialized(bytes),
            None => RetainedContent::Message(Box::new(self.proto)),
        })
    }

    /// Writes the whole model to one file.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        files::write(path.as_ref(), |file| file.write_all(&self.to_bytes()))
    }

    /// Writes the model, with each `raw_data` of at least `min_bytes` in the file `location`,
    /// which is relative to the model's directory.
    pub fn save_with_external_data(&self, path: impl AsRef<Path>, location: &str, min_bytes: usize) -> Result<()> {
        let path = path.as_ref();
        if path.file_name().is_some_and(|name| name == location) {
            return Err(Error::io(path, "a model and its external data cannot share a file"));
        }
        let mut proto = self.proto.clone();
        external::save_tensors(&mut proto, veronnx_system::get_parent_directory(path), location, min_bytes)?;
        Self { proto, files: Vec::new(), source: None }.save(path)
    }
}

/// A model that is kept only to be serialized on demand. It holds no copy of any external data.
#[derive(Clone, Debug)]
pub struct RetainedModel(RetainedContent);

#[derive(Clone, Debug)]
enum RetainedContent {
    Serialized(Bytes),
    Message(Box<ModelProto>),
}

impl RetainedModel {
    /// Restores the model. Its tensors are not copied.
    pub fn to_model(&self) -> Result<Model> {
        match &self.0 {
            RetainedContent::Serialized(bytes) => Model::from_bytes(bytes.clone()),
            RetainedContent::Message(proto) => Model::from_proto((**proto).clone()),
        }
    }

    /// Serializes the model, like [`Model::to_bytes`].
    pub fn to_bytes(&self) -> Bytes {
        match &self.0 {
            RetainedContent::Serialized(bytes) => bytes.clone(),
            RetainedContent::Message(proto) => proto.encode_to_vec().into(),
        }
    }
}

/// Returns an error message if `bytes` is a type of file that is often mistaken for a model.
fn detect_non_model_file(bytes: &[u8]) -> Option<&'static str> {
    match bytes.trim_ascii_start() {
        [] => Some("the file is empty"),
        [b'<', ..] => Some("this is an HTML or XML page, not a model"),
        text if text.starts_with(b"version https://git-lfs") => {
            Some("this is a Git LFS pointer, not the model: run `git lfs pull`")
        }
        _ => None,
    }
}
