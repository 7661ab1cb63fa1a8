//! Builds models, and reads files for them.

use std::num::NonZeroUsize;

use veronnx_onnx_ir::builder::{GraphBuilder, make_node, make_tensor_type};
use veronnx_onnx_ir::proto::{NodeProto, StringStringEntryProto};
use veronnx_onnx_ir::{Element, ElementType, Model, Result, Tensor, Text, Value};
use veronnx_table::{FileArg, ReadOptions, Reader, SCHEMA_KEY};

pub const OPSETS: [(&str, i64); 2] = [("", 19), ("ai.onnx.ml", 3)];

/// A model whose outputs are its inputs, each given by name, type and width.
pub fn build_identity(inputs: &[(&str, ElementType, usize)]) -> Model {
    let mut graph = GraphBuilder::new("identity");
    for &(name, element, width) in inputs {
        let fact = make_tensor_type(element, &[None, Some(width)]);
        let output = format!("{name}_copy");
        graph = graph.input(name, fact.clone()).node(make_node("Identity", &[name], &[&output])).output(&output, fact);
    }
    graph.build_model(&OPSETS)
}

pub fn build_one_hot(input: &str, output: &str, categories: &[&str]) -> NodeProto {
    make_node("ai.onnx.ml.OneHotEncoder", &[input], &[output]).with_attribute("cats_strings", categories.to_vec())
}

pub fn add_schema(model: Model, inputs: &str) -> Model {
    let mut proto = model.into_proto();
    let value = Some(format!(r#"{{"format": 1, "inputs": {inputs}}}"#));
    proto.metadata_props.push(StringStringEntryProto { key: Some(SCHEMA_KEY.into()), value });
    Model::from_proto(proto).unwrap()
}

pub fn build_matrix<T: Element>(width: usize, elements: &[T]) -> Value {
    Tensor::new(&[elements.len() / width, width], elements.to_vec()).unwrap().into()
}

pub fn build_texts(width: usize, texts: &[&str]) -> Value {
    build_matrix(width, &Vec::from_iter(texts.iter().map(Text::new)))
}

/// Writes `content` to a CSV file, and passes a reader and that file to `read`. Returns the notes too.
pub fn read_csv_with<T>(
    model: &Model,
    content: impl AsRef<[u8]>,
    options: &ReadOptions,
    read: impl FnOnce(&mut Reader<'_>, &[FileArg]) -> Result<T>,
) -> Result<(T, String)> {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("rows.csv");
    std::fs::write(&path, content).unwrap();
    let signature = model.signature()?;
    let mut reader = Reader::new(model, &signature, options);
    reader.thread_count = NonZeroUsize::new(3).unwrap();
    Ok((read(&mut reader, &[path.into()])?, reader.notes.join("\n")))
}

pub fn read_csv(model: &Model, content: impl AsRef<[u8]>, options: &ReadOptions) -> Result<Vec<Value>> {
    read_csv_with(model, content, options, |reader, files| reader.read_inputs(files)).map(|(values, _)| values)
}

pub fn read_default(model: &Model, content: impl AsRef<[u8]>) -> Result<Vec<Value>> {
    read_csv(model, content, &ReadOptions::default())
}

#[track_caller]
pub fn assert_error<T: std::fmt::Debug>(result: Result<T>, expected: &str) {
    let message = result.expect_err(expected).to_string();
    assert!(message.contains(expected), "expected '{expected}' in: {message}");
}
