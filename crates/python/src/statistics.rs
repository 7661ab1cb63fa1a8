//! Model statistics. Protobuf messages are passed to Python as bytes, and statistics as JSON.

use std::cell::RefCell;
use std::collections::HashMap;

use pyo3::prelude::*;
use pyo3::types::PyBytes;
use veronnx::Error;
use veronnx::ir::proto::{Initializer, Message};
use veronnx::report::statistics::{Granularity, flatten_statistics, format_text, render_html};
use veronnx::statistics::{self, Handlers, Inventory, Item, ItemStatistics};

use crate::errors::BindingResult;
use crate::json::to_json;
use crate::source::Source;

/// The class name of a protobuf message, and its serialized bytes.
type EncodedItem<'py> = (&'static str, Bound<'py, PyBytes>);

fn encode_item<'py>(py: Python<'py>, item: Item<'_>) -> EncodedItem<'py> {
    let (class_name, bytes) = match item {
        Item::Initializer(Initializer::Dense(tensor)) => ("TensorProto", tensor.encode_to_vec()),
        Item::Initializer(Initializer::Sparse(tensor)) => ("SparseTensorProto", tensor.encode_to_vec()),
        Item::Node(node) => ("NodeProto", node.encode_to_vec()),
    };
    (class_name, PyBytes::new(py, &bytes))
}

/// Returns the path, the parent's name and the message of each initializer and node.
#[pyfunction]
pub(crate) fn list_items(
    py: Python<'_>,
    source: Source,
    recursive: bool,
) -> BindingResult<Vec<(Vec<String>, String, EncodedItem<'_>)>> {
    let model = source.load_model()?;
    let entries = statistics::items(&model, recursive).into_iter();
    Ok(entries.map(|entry| (entry.path, entry.parent.name().to_owned(), encode_item(py, entry.item))).collect())
}

/// Computes the statistics of a model. Each of `handlers` accepts an encoded item and returns a JSON object or `null`.
#[pyfunction]
pub(crate) fn compute_stats(
    py: Python<'_>,
    source: Source,
    recursive: bool,
    handlers: HashMap<(String, String), Bound<'_, PyAny>>,
) -> BindingResult<Stats> {
    let model = source.load_model()?;
    // A handler's exception is stored here, so that it reaches the caller with its original type.
    let handler_exception = RefCell::new(None);
    let mut registry = Handlers::default();
    for ((domain, op_type), handler) in &handlers {
        registry.set(domain, op_type, |item| {
            let result = handler.call1(encode_item(py, item)).and_then(|result| result.extract::<String>());
            let json = result.map_err(|exception| Error::input(handler_exception.borrow_mut().insert(exception)))?;
            Ok(serde_json::from_str::<Option<_>>(&json).map_err(Error::input)?.map(ItemStatistics::Custom))
        });
    }

    let model_statistics = Inventory::from_model(&model, &registry, recursive);
    if let Some(exception) = handler_exception.take() {
        return Err(exception.into());
    }
    Ok(Stats(model_statistics?))
}

#[pyclass(frozen, module = "veronnx._native")]
pub(crate) struct Stats(Inventory);

#[pymethods]
impl Stats {
    fn to_json(&self) -> BindingResult<String> {
        to_json(&self.0)
    }

    fn to_text(&self) -> String {
        format_text(&self.0)
    }

    fn to_html(&self) -> BindingResult<String> {
        Ok(render_html(&self.0, "Model")?)
    }

    fn to_rows_json(&self, per: &str) -> BindingResult<String> {
        let granularity = match per {
            "node" => Granularity::Node,
            "tree" => Granularity::Tree,
            "feature" => Granularity::Feature,
            _ => return Err(Error::input(format_args!("per must be 'node', 'tree' or 'feature', not '{per}'")).into()),
        };
        to_json(&flatten_statistics(&self.0, granularity)?)
    }
}
