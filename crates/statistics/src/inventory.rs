//! Computes the statistics of each item of a model, with one handler per operator.

use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};
use veronnx_onnx_ir::proto::ModelProto;
use veronnx_onnx_ir::schema::{ML_DOMAIN, normalize_domain};
use veronnx_onnx_ir::{Model, Result};

use crate::distribution::ConstantStatistics;
use crate::ensemble::{EnsembleStatistics, ONNX_EXTENDED_DOMAIN};
use crate::items::{Item, LocatedItem, items};
use crate::summary::Statistics;

/// The statistics that a handler computes for one item.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum ItemStatistics {
    /// The statistics of a tree ensemble.
    Ensemble(EnsembleStatistics),
    /// The statistics of an initializer or a Constant node.
    Constant(ConstantStatistics),
    /// The named values of a custom handler.
    Custom(BTreeMap<String, CustomValue>),
}

/// A JSON-like value that a custom handler returns.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
#[expect(missing_docs, reason = "each variant is named after its JSON type")]
pub enum CustomValue {
    Null,
    Bool(bool),
    Integer(i64),
    Number(f64),
    String(String),
    Array(Vec<Self>),
    Object(BTreeMap<String, Self>),
}

type Handler<'a> = Box<dyn Fn(Item<'_>) -> Result<Option<ItemStatistics>> + 'a>;

/// Maps each operator to the function that computes the statistics of its nodes.
/// The handler of `Constant` also receives initializers.
///
/// The default has handlers for constants and tree ensembles.
pub struct Handlers<'a>(HashMap<(String, String), Handler<'a>>);

impl Default for Handlers<'_> {
    fn default() -> Self {
        let mut handlers = Self(HashMap::new());
        handlers.set("", "Constant", |item| Ok(ConstantStatistics::from_item(item)?.map(ItemStatistics::Constant)));
        for domain in [ML_DOMAIN, ONNX_EXTENDED_DOMAIN] {
            for op_type in ["TreeEnsemble", "TreeEnsembleClassifier", "TreeEnsembleRegressor"] {
                handlers.set(domain, op_type, |item| {
                    item.as_node()
                        .map(|node| EnsembleStatistics::from_node(node).map(ItemStatistics::Ensemble))
                        .transpose()
                });
            }
        }
        handlers
    }
}

impl<'a> Handlers<'a> {
    /// Sets the `handler` of an operator, replacing any existing one. A handler skips an item by returning `None`.
    pub fn set(
        &mut self,
        domain: &str,
        op_type: &str,
        handler: impl Fn(Item<'_>) -> Result<Option<ItemStatistics>> + 'a,
    ) {
        self.0.insert((normalize_domain(domain).to_owned(), op_type.to_owned()), Box::new(handler));
    }

    fn compute_statistics(&self, item: Item<'_>) -> Result<Option<ItemStatistics>> {
        let (domain, op_type) = match item {
            Item::Initializer(_) => ("", "Constant"),
            // An attribute reference in a function has a value only at a call site.
            Item::Node(node) if node.attribute.iter().any(|attribute| !attribute.ref_attr_name().is_empty()) => {
                return Ok(None);
            }
            Item::Node(node) => (normalize_domain(node.domain()), node.op_type()),
        };
        match self.0.get(&(domain.to_owned(), op_type.to_owned())) {
            Some(handler) => handler(item),
            None => Ok(None),
        }
    }
}

/// The location and statistics of one item.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Entry {
    /// The item's [path](LocatedItem::path).
    pub path: Vec<String>,
    /// The node's operator, or `initializer`.
    pub op_type: String,
    /// The result of the item's handler.
    #[serde(rename = "figures")]
    pub statistics: ItemStatistics,
}

/// The statistics of a model and of its items.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Inventory {
    /// The statistics of the whole model.
    pub summary: Statistics,
    /// The model's `metadata_props`, with header fields such as `producer_name`.
    pub metadata: BTreeMap<String, String>,
    /// One entry for each item that has a handler, in the order of [`items()`].
    pub entries: Vec<Entry>,
}

impl Inventory {
    /// Computes the statistics of `model`, whose operators need not be supported.
    /// If `recursive` is true, the items of subgraphs are included.
    pub fn from_model(model: &Model, handlers: &Handlers<'_>, recursive: bool) -> Result<Self> {
        let mut entries = Vec::new();
        for LocatedItem { path, item, .. } in items(model, recursive) {
            let result = handlers.compute_statistics(item);
            if let Some(statistics) =
                result.map_err(|error| model.add_file_to_error(error.with_context(path.join("/"))))?
            {
                let op_type = item.as_node().map_or("initializer", |node| node.op_type()).to_owned();
                entries.push(Entry { path, op_type, statistics });
            }
        }
        Ok(Self { summary: Statistics::from_model(model), metadata: collect_metadata(model.proto()), entries })
    }
}

fn collect_metadata(proto: &ModelProto) -> BTreeMap<String, String> {
    let mut metadata: BTreeMap<_, _> =
        proto.metadata_props.iter().map(|entry| (entry.key().to_owned(), entry.value().to_owned())).collect();

    let header_fields = [
        ("ir_version", proto.ir_version.map(|version| version.to_string())),
        ("producer_name", proto.producer_name.clone()),
        ("producer_version", proto.producer_version.clone()),
        ("domain", proto.domain.clone()),
        ("model_version", proto.model_version.map(|version| version.to_string())),
        ("doc_string", proto.doc_string.clone()),
    ];
    for (name, value) in header_fields {
        if let Some(value) = value.filter(|value| !value.is_empty()) {
            metadata.insert(name.to_owned(), value);
        }
    }
    metadata
}
