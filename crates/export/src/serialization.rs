//! The file format of a saved pipeline.
//!
//! The format is MessagePack with named fields, because JSON would lose NaN and infinities.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use veronnx_onnx_ir::files;

use crate::message_pack::{decode, encode};
use crate::predictors::{Forest, GaussianMixture, KMeans, Linear, Logistic};
use crate::step::format_step_label;
use crate::transform::AnyTransform;
use crate::transforms::{Cast, Concatenate, Impute, LabelEncode, Normalize, OneHot, Scale, Select};
use crate::{ColumnType, Error, Field, Pipeline, Result, Step, Transform};

/// The format version that is read and written.
const FORMAT_VERSION: u32 = 1;

/// The fields that every format version has.
#[derive(Deserialize)]
struct FormatHeader {
    veronnx_pipeline_format: u32,
}

#[derive(Serialize, Deserialize)]
struct SavedPipeline {
    veronnx_pipeline_format: u32,
    inputs: Vec<(String, ColumnType)>,
    steps: Vec<SavedStep>,
}

#[derive(Serialize, Deserialize)]
struct SavedStep {
    name: String,
    kind: String,
    inputs: Vec<String>,
    outputs: Vec<String>,
    #[serde(with = "serde_bytes")]
    transform: Vec<u8>,
}

type Loader = fn(&[u8]) -> Result<Arc<dyn AnyTransform>>;

/// The transform kinds that can be loaded from a saved pipeline. The default has the built-in kinds.
#[derive(Clone, Debug)]
pub struct Registry(BTreeMap<&'static str, Loader>);

impl Registry {
    /// Registers `T`, replacing any other type of the same [kind](Transform::KIND).
    #[must_use]
    pub fn with<T: Transform>(mut self) -> Self {
        self.0.insert(T::KIND, |bytes| Ok(Arc::new(decode::<T>(bytes, "not a saved transform, or a corrupt one")?)));
        self
    }

    /// The registered kinds, sorted.
    pub fn kinds(&self) -> impl Iterator<Item = &'static str> {
        self.0.keys().copied()
    }

    fn load(&self, step: &SavedStep) -> Result<Arc<dyn AnyTransform>> {
        let unknown_kind = || Error::unsupported("this kind of transform is not known: add it with `Registry::with`");
        let loaded = self.0.get(step.kind.as_str()).ok_or_else(unknown_kind).and_then(|load| load(&step.transform));
        loaded.map_err(|error| error.with_context(format_step_label(&step.name, &step.kind)))
    }
}

impl Default for Registry {
    fn default() -> Self {
        Self(BTreeMap::new())
            .with::<Cast>()
            .with::<Concatenate>()
            .with::<Forest>()
            .with::<GaussianMixture>()
            .with::<Impute>()
            .with::<KMeans>()
            .with::<LabelEncode>()
            .with::<Linear>()
            .with::<Logistic>()
            .with::<Normalize>()
            .with::<OneHot>()
            .with::<Scale>()
            .with::<Select>()
    }
}

impl SavedStep {
    fn from_step(step: &Step) -> Result<Self> {
        let names = |fields: &[Field]| fields.iter().map(|field| field.name.clone()).collect();
        Ok(Self {
            name: step.name().to_owned(),
            kind: step.kind().to_owned(),
            inputs: names(step.inputs()),
            outputs: names(step.outputs()),
            transform: step.transform().save().map_err(|error| error.with_context(step))?,
        })
    }
}

impl Pipeline {
    /// Serializes the pipeline. Parameters are preserved bitwise.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        encode(&SavedPipeline {
            veronnx_pipeline_format: FORMAT_VERSION,
            inputs: self.inputs().iter().map(|input| (input.name.clone(), input.column_type)).collect(),
            steps: self.steps().iter().map(SavedStep::from_step).collect::<Result<_>>()?,
        })
    }

    /// Deserializes a pipeline, and validates each step as [`push`](Self::push) does.
    pub fn from_bytes(bytes: &[u8], registry: &Registry) -> Result<Self> {
        let context = "not a saved pipeline, or a corrupt one";
        let FormatHeader { veronnx_pipeline_format: format } = decode(bytes, context)?;
        if format != FORMAT_VERSION {
            return Err(Error::unsupported(format_args!(
                "the pipeline format is {format}, but this version of veronnx reads {FORMAT_VERSION}"
            )));
        }
        let SavedPipeline { inputs, steps, .. } = decode(bytes, context)?;
        let mut pipeline = Self::new(inputs.iter().map(|(name, column_type)| (name.as_str(), *column_type)))?;
        for step in &steps {
            let [inputs, outputs] =
                [&step.inputs, &step.outputs].map(|names| names.iter().map(String::as_str).collect::<Vec<_>>());
            pipeline.append(pipeline.build_step(&step.name, registry.load(step)?, &inputs, &outputs)?);
        }
        Ok(pipeline)
    }

    /// Writes the pipeline to `path`. On failure an existing file is unchanged.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let bytes = self.to_bytes()?;
        files::write(path.as_ref(), |file| file.write_all(&bytes))
    }

    /// Reads a pipeline from a file.
    pub fn open(path: impl AsRef<Path>, registry: &Registry) -> Result<Self> {
        let path = path.as_ref();
        Self::from_bytes(&files::read(path)?, registry).map_err(|error| error.with_file(path))
    }
}
