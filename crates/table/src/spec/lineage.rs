//! Traces input columns through the graph, to find those that are dropped and the encoders that read the others.
//!
//! It uses a [`GraphView`], so it parses no forest and also serves models that only another backend can load. A node
//! without a typed operator counts as reading all its columns.

use std::rc::Rc;
use std::sync::Arc;

use foldhash::HashMap;
use veronnx_onnx_ir::ops::ml::{ArrayFeatureExtractor, Lookup, OneHotEncoder};
use veronnx_onnx_ir::ops::{Cast, Concat, Gather, Identity, OperatorKind, Where};
use veronnx_onnx_ir::view::{ConstantIndex, GraphView, NodeView};
use veronnx_onnx_ir::{ElementType, Model, Tensor};

use super::TensorSpec;
use super::categories::Vocabulary;

/// The number of columns that a trace may copy or visit, per input column and per node.
const BUDGET_FACTOR: usize = 64;

/// The input types that a [`Lookup`] can have a table for.
const KEY_TYPES: [ElementType; 6] =
    [ElementType::String, ElementType::I64, ElementType::I32, ElementType::I16, ElementType::F32, ElementType::F64];

/// How the graph uses one input column.
#[derive(Clone, Default)]
pub(super) struct ColumnUsage {
    pub is_read: bool,
    pub vocabulary: Option<Arc<Vocabulary>>,
}

/// The input columns whose elements a value holds unchanged.
struct Lineage {
    /// Indices into `Tracer::usage`.
    columns: Vec<usize>,
    layout: Layout,
}

impl Lineage {
    fn with_layout(&self, layout: Layout) -> Self {
        Self { columns: self.columns.clone(), layout }
    }
}

/// How much is known about the indices of a [`Lineage`]'s columns, in ascending order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Layout {
    Unknown,
    /// A matrix of these columns unless an operator has broadcast it, so none may be treated as dropped.
    Probable,
    Matrix,
}

/// A node that computes with traced columns, instead of moving them.
struct Consumer<'a> {
    node: &'a NodeView<'a>,
    /// The lineage of its first input.
    lineage: Rc<Lineage>,
}

struct Tracer<'a> {
    graph: &'a GraphView<'a>,
    constants: ConstantIndex<'a>,
    lineages: HashMap<&'a str, Rc<Lineage>>,
    usage: Vec<ColumnUsage>,
    consumers: Vec<Consumer<'a>>,
    /// The remaining number of columns that may be copied or visited, which keeps the cost linear in the model's size.
    budget: usize,
}

/// Returns for each of `inputs` the usage of each column, or one entry for all columns.
pub(super) fn trace_columns(model: &Model, inputs: &[TensorSpec]) -> Vec<Vec<ColumnUsage>> {
    let graph = GraphView::new(model);
    let mut tracer = Tracer::new(&graph);
    for input in inputs {
        tracer.add_source(&input.name, input.traceable_width());
    }

    if tracer.trace_graph().is_none() {
        for usage in &mut tracer.usage {
            usage.is_read = true;
        }
    }
    tracer.record_vocabularies();

    let mut usage = tracer.usage.into_iter();
    inputs.iter().map(|input| usage.by_ref().take(input.traceable_width().unwrap_or(1)).collect()).collect()
}

/// Returns the nodes whose first input holds elements of the value `value_name`, and that do more than move them.
pub fn find_consumers<'a>(graph: &'a GraphView<'a>, value_name: &'a str) -> Vec<&'a NodeView<'a>> {
    let mut tracer = Tracer::new(graph);
    tracer.add_source(value_name, None);
    // If the budget is exhausted, the consumers up to that node are still valid.
    _ = tracer.trace_graph();
    tracer.consumers.iter().map(|consumer| consumer.node).collect()
}

/// Returns the categories that `node` looks up, as one vector per key type. It is empty unless `node` is an encoder.
pub fn list_encoder_keys<'a>(node: &'a NodeView<'_>) -> Vec<&'a Tensor> {
    if node.is_tree_ensemble() {
        return Vec::new();
    }
    if let Some(lookup) = node.downcast::<Lookup>() {
        return KEY_TYPES.into_iter().filter_map(|key_type| Some(&lookup.find_table(key_type).ok()?.keys)).collect();
    }
    node.downcast::<OneHotEncoder>().map(|encoder| &encoder.categories).into_iter().collect()
}

fn is_column_axis(axis: i64) -> bool {
    matches!(axis, 1 | -1)
}

/// Returns how many leading inputs of `node`, which moves columns, are only forwarded. It reads the others.
fn count_forwarded_inputs(node: &NodeView<'_>, output_layout: Layout) -> usize {
    if node.is::<Concat>() && output_layout == Layout::Matrix {
        node.inputs().len()
    } else if node.is::<Concat>() || node.is::<Where>() {
        // In a partial trace, the size of an operand can affect the result.
        0
    } else {
        1
    }
}

impl<'a> Tracer<'a> {
    fn new(graph: &'a GraphView<'a>) -> Self {
        Self {
            graph,
            constants: graph.index_constants(),
            lineages: HashMap::default(),
            usage: Vec::new(),
            consumers: Vec::new(),
            budget: BUDGET_FACTOR * graph.nodes().len(),
        }
    }

    /// Traces the value `value_name`: by column if it is a matrix of known `width`, or else as a whole.
    fn add_source(&mut self, value_name: &'a str, width: Option<usize>) {
        let column_count = width.unwrap_or(1);
        let columns = self.usage.len()..self.usage.len() + column_count;
        self.usage.resize(columns.end, ColumnUsage::default());
        self.budget += BUDGET_FACTOR * column_count;

        let layout = if width.is_some() { Layout::Matrix } else { Layout::Unknown };
        self.lineages.insert(value_name, Rc::new(Lineage { columns: columns.collect(), layout }));
    }

    /// Returns `None` if the budget is exhausted.
    fn trace_graph(&mut self) -> Option<()> {
        let mut read_names: Vec<&str> = self.graph.model().graph().output.iter().map(|output| output.name()).collect();
        for node in self.graph.nodes() {
            if let [output] = node.outputs()
                && let Some(lineage) = self.propagate_lineage(node)
            {
                self.budget = self.budget.checked_sub(lineage.columns.len())?;
                let forwarded_count = count_forwarded_inputs(node, lineage.layout);
                read_names.extend(node.inputs().iter().skip(forwarded_count).map(String::as_str));
                self.lineages.insert(output, Rc::new(lineage));
            } else {
                if let Some(lineage) = self.get_input_lineage(node, 0) {
                    self.consumers.push(Consumer { node, lineage: Rc::clone(lineage) });
                }
                read_names.extend(node.proto().collect_used_names());
            }
        }

        for lineage in read_names.into_iter().filter_map(|name| self.lineages.remove(name)) {
            for &column in &lineage.columns {
                self.usage[column].is_read = true;
            }
        }
        Some(())
    }

    fn get_input_lineage(&self, node: &NodeView<'_>, index: usize) -> Option<&Rc<Lineage>> {
        self.lineages.get(node.input(index)?)
    }

    /// Returns the lineage of the output of `node`, if it only moves the elements of traced columns.
    fn propagate_lineage(&self, node: &NodeView<'_>) -> Option<Lineage> {
        // Both checks avoid parsing an operator.
        let has_traced_input = node.inputs().iter().any(|name| self.lineages.contains_key(name.as_str()));
        if !has_traced_input || node.is_tree_ensemble() {
            return None;
        }

        if let Some(concat) = node.downcast::<Concat>() {
            return self.concatenate_columns(node, concat.axis);
        }
        // An imputer replaces the missing values of its third operand.
        if node.is::<Where>() && self.get_input_lineage(node, 0).is_none() {
            let source = self.get_input_lineage(node, 2)?;
            return Some(source.with_layout(source.layout.min(Layout::Probable)));
        }

        let source = self.get_input_lineage(node, 0)?;
        let gathers_columns = node.downcast::<Gather>().is_some_and(|gather| is_column_axis(gather.axis));
        if node.is::<Identity>() || node.is::<Cast>() {
            Some(source.with_layout(source.layout))
        } else if node.operator()?.kind() == OperatorKind::Reshape {
            Some(source.with_layout(Layout::Unknown))
        } else if gathers_columns || node.is::<ArrayFeatureExtractor>() {
            self.select_columns(source, node)
        } else {
            None
        }
    }

    fn concatenate_columns(&self, node: &NodeView<'_>, axis: i64) -> Option<Lineage> {
        let input_count = node.inputs().len();
        let sources: Vec<_> = (0..input_count).filter_map(|index| self.get_input_lineage(node, index)).collect();
        let layout = if sources.len() == input_count && is_column_axis(axis) {
            sources.iter().map(|source| source.layout).min()?
        } else {
            Layout::Unknown
        };
        let columns = sources.iter().flat_map(|source| &source.columns).copied().take(self.budget + 1).collect();
        Some(Lineage { columns, layout })
    }

    fn select_columns(&self, source: &Lineage, node: &NodeView<'_>) -> Option<Lineage> {
        if source.layout == Layout::Unknown {
            return Some(source.with_layout(Layout::Unknown));
        }
        let indices = self.constants.read_tensor(node.input(1)?)?;
        let select_column = |&index: &i64| {
            let offset = if index < 0 { index + source.columns.len() as i64 } else { index };
            source.columns.get(usize::try_from(offset).ok()?).copied()
        };
        let columns = indices.to_numbers::<i64>().ok()?.iter().map(select_column).collect::<Option<_>>()?;
        let keeps_rank = indices.rank() == 1 || node.is::<ArrayFeatureExtractor>();
        Some(Lineage { columns, layout: if keeps_rank { source.layout } else { Layout::Unknown } })
    }

    /// Adds the keys of each encoder among the consumers to its columns, until the budget is exhausted.
    fn record_vocabularies(&mut self) {
        for Consumer { node, lineage } in &self.consumers {
            let keys = list_encoder_keys(node);
            if keys.is_empty() {
                continue;
            }
            let Some(remaining_budget) = self.budget.checked_sub(lineage.columns.len()) else { return };
            self.budget = remaining_budget;

            let encoder_vocabulary = Arc::new(Vocabulary::from_keys(&keys));
            for &column in &lineage.columns {
                match &mut self.usage[column].vocabulary {
                    Some(vocabulary) => Arc::make_mut(vocabulary).extend(&encoder_vocabulary),
                    empty => *empty = Some(Arc::clone(&encoder_vocabulary)),
                }
            }
        }
    }
}
