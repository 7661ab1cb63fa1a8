//! Makes a forest test the index of a category instead of its one-hot column, which is then never written.

use std::sync::Arc;

use foldhash::HashMap;
use veronnx_onnx_ir::forest::{Forest, SplitCondition, SplitNode};
use veronnx_onnx_ir::ops::ml::{OneHotEncoder, TreeEnsemble};
use veronnx_onnx_ir::ops::{Cast, Concat, Gather, OperatorKind, resolve_index};
use veronnx_onnx_ir::{Dim, ElementType, Node, NodeLabel, Operation, TensorFact, TypedModel, ValueId};

use super::patterns::{count_reads, get_operator};
use crate::forest::{ColumnBlock, FusedColumns};
use crate::trace;

const PASS_NAME: &str = "fuse_one_hot_columns";
const OP_TYPE: &str = "Columns";

/// The maximum number of nodes between an encoder and the forest.
const MAX_TRACE_DEPTH: usize = 16;
/// The maximum number of elements per row of a traced value. Float32 represents each index below it.
const MAX_ROW_LEN: usize = 1 << 20;

/// Replaces the input of each forest in the main graph that reads one-hot columns with a [`FusedColumns`].
/// The absorbed nodes are left for [`remove_dead_nodes`](super::remove_dead_nodes).
pub fn fuse_one_hot_columns(model: &mut TypedModel) {
    let _span = trace::enter_pass(PASS_NAME);
    if !model.graph.nodes.iter().any(Node::is::<OneHotEncoder>) {
        return;
    }

    let read_counts = count_reads(model);
    let mut single_use_producers = HashMap::default();
    for mut node in std::mem::take(&mut model.graph.nodes) {
        let tracer = ColumnTracer::new(model, &single_use_producers);
        if let Some(rewrite) = tracer.rewrite_ensemble(&node) {
            let matrix = model.add_value(rewrite.label.name.clone(), rewrite.matrix_fact.into());
            model.graph.nodes.push(Node::new(rewrite.label, rewrite.columns, &rewrite.inputs, matrix));
            node.operation = Operation::Compute(Arc::new(rewrite.ensemble));
            node.inputs = vec![Some(matrix)];
        }
        if let [Some(output)] = node.outputs[..]
            && read_counts[output] == 1
        {
            single_use_producers.insert(output, model.graph.nodes.len());
        }
        model.graph.nodes.push(node);
    }
}

/// The two nodes that replace a forest and the producers of its input.
struct Rewrite {
    label: NodeLabel,
    columns: FusedColumns,
    inputs: Vec<ValueId>,
    matrix_fact: TensorFact,
    ensemble: TreeEnsemble,
}

/// The source of one element of a row in the fused matrix.
#[derive(Clone, Copy)]
struct ColumnSource {
    block_index: usize,
    /// The offset in a block of numbers, or the index of the category for which the element is 1.
    offset: usize,
}

/// Traces the columns of a value back through casts and data movement.
struct ColumnTracer<'a> {
    model: &'a TypedModel,
    single_use_producers: &'a HashMap<ValueId, usize>,
    blocks: Vec<(ValueId, ColumnBlock)>,
    absorbed_nodes: Vec<&'a Node>,
}

impl<'a> ColumnTracer<'a> {
    fn new(model: &'a TypedModel, single_use_producers: &'a HashMap<ValueId, usize>) -> Self {
        Self { model, single_use_producers, blocks: Vec::new(), absorbed_nodes: Vec::new() }
    }

    fn rewrite_ensemble(mut self, node: &Node) -> Option<Rewrite> {
        let ensemble = get_operator::<TreeEnsemble>(node)?;
        let input = node.inputs[0]?;
        let input_fact = self.model.values[input].fact.tensor().ok()?;
        let element_type = input_fact.element_type;
        let [row_dim, _] = input_fact.dims.as_deref().filter(|_| is_float32_or_float64(element_type))? else {
            return None;
        };
        let sources = self.trace_encoded_value(input, 0)?;

        let (inputs, blocks): (Vec<_>, Vec<_>) = self.blocks.into_iter().unzip();
        let forest = rewrite_forest(&ensemble.forest, &sources, &blocks)?;
        let width: usize = blocks.iter().map(ColumnBlock::width).sum();
        let ensemble = ensemble.with_forest(forest).ok()?;
        let replaced_labels = self.absorbed_nodes.iter().map(|node| &node.label);
        trace::log_fusion(PASS_NAME, OP_TYPE, replaced_labels.clone());
        Some(Rewrite {
            label: NodeLabel::from_fused(OP_TYPE, replaced_labels),
            columns: FusedColumns { blocks, element_type },
            inputs,
            matrix_fact: TensorFact::from_dims(element_type, [row_dim.clone(), width.into()]),
            ensemble,
        })
    }

    /// Returns the sizes of the axes of `id` after the first, if they are known.
    fn get_row_shape(&self, id: ValueId) -> Option<Vec<usize>> {
        let (_, row_dims) = self.model.values[id].fact.tensor().ok()?.dims.as_deref()?.split_first()?;
        row_dims.iter().map(Dim::size).collect()
    }

    fn get_row_len(&self, id: ValueId) -> Option<usize> {
        let row_len = self.get_row_shape(id)?.into_iter().try_fold(1, usize::checked_mul)?;
        (1..=MAX_ROW_LEN).contains(&row_len).then_some(row_len)
    }

    /// Returns the source of each element of a row of `id`. A value without one-hot columns becomes one block.
    fn trace_value(&mut self, id: ValueId, depth: usize) -> Option<Vec<ColumnSource>> {
        let block_index = self.blocks.len();
        let absorbed_count = self.absorbed_nodes.len();
        if let Some(sources) = self.trace_encoded_value(id, depth) {
            return Some(sources);
        }
        self.blocks.truncate(block_index);
        self.absorbed_nodes.truncate(absorbed_count);

        let width = self.get_row_len(id)?;
        self.blocks.push((id, ColumnBlock::Numbers { width, casts: Vec::new() }));
        Some(list_block_sources(block_index, width))
    }

    /// Like [`trace_value`](Self::trace_value), but returns `None` unless the value has one-hot columns.
    fn trace_encoded_value(&mut self, id: ValueId, depth: usize) -> Option<Vec<ColumnSource>> {
        let node = &self.model.graph.nodes[*self.single_use_producers.get(&id).filter(|_| depth < MAX_TRACE_DEPTH)?];
        let row_len = self.get_row_len(id)?;
        let first_block = self.blocks.len();
        let sources = self.trace_node(node, depth + 1).filter(|sources| sources.len() == row_len)?;
        self.absorbed_nodes.push(node);
        let mut new_blocks = self.blocks[first_block..].iter();
        new_blocks.any(|(_, block)| matches!(block, ColumnBlock::CategoryIndices(_))).then_some(sources)
    }

    fn trace_node(&mut self, node: &Node, depth: usize) -> Option<Vec<ColumnSource>> {
        let input = (*node.inputs.first()?)?;
        let row_shape = self.get_row_shape(input)?;
        let resolve_axis = |axis| resolve_index("axis", axis, row_shape.len() + 1).ok();
        let first_block = self.blocks.len();

        if let Some(encoder) = get_operator::<OneHotEncoder>(node) {
            let category_count = encoder.categories.len().min(MAX_ROW_LEN);
            self.get_row_len(input).filter(|&row_len| row_len == 1)?;
            self.blocks.push((input, ColumnBlock::CategoryIndices(encoder)));
            Some(list_block_sources(first_block, category_count))
        } else if let Some(cast) = get_operator::<Cast>(node).filter(|cast| is_float32_or_float64(cast.to)) {
            let sources = self.trace_encoded_value(input, depth)?;
            for (_, block) in &mut self.blocks[first_block..] {
                if let ColumnBlock::Numbers { casts, .. } = block {
                    casts.push(cast.to);
                }
            }
            Some(sources)
        } else if let Some(concat) = get_operator::<Concat>(node) {
            // The rows of the inputs are concatenated only if the axes before `concat.axis` have one element per row.
            let outer_sizes = &row_shape[..resolve_axis(concat.axis)?.checked_sub(1)?];
            let inputs = outer_sizes.iter().all(|&size| size == 1).then_some(&node.inputs)?;
            let sources = inputs.iter().map(|&input| self.trace_value(input?, depth)).collect::<Option<Vec<_>>>()?;
            Some(sources.concat())
        } else if let Some(gather) = get_operator::<Gather>(node) {
            resolve_axis(gather.axis).filter(|&axis| axis == 1 && row_shape.len() == 1)?;
            let indices = self.model.values[node.inputs[1]?].fact.constant()?.to_numbers::<i64>().ok()?;
            let sources = self.trace_encoded_value(input, depth)?;
            indices.iter().map(|&index| Some(sources[resolve_index("index", index, sources.len()).ok()?])).collect()
        } else if node.operator()?.kind() == OperatorKind::Reshape {
            self.trace_encoded_value(input, depth)
        } else {
            None
        }
    }
}

fn is_float32_or_float64(element_type: ElementType) -> bool {
    matches!(element_type, ElementType::F32 | ElementType::F64)
}

fn list_block_sources(block_index: usize, count: usize) -> Vec<ColumnSource> {
    (0..count).map(|offset| ColumnSource { block_index, offset }).collect()
}

/// Returns a forest that reads the matrix of `blocks`, given the source of each feature of `forest`.
fn rewrite_forest(forest: &Forest, sources: &[ColumnSource], blocks: &[ColumnBlock]) -> Option<Forest> {
    let mut first_columns = vec![0];
    for block in blocks {
        first_columns.push(first_columns.last()? + block.width());
    }

    let mut builder = forest.to_builder();
    for branch in &mut builder.branches {
        let &ColumnSource { block_index, offset } = sources.get(branch.feature as usize)?;
        let first_column = first_columns[block_index];
        let select_child = |value| if forest.evaluate_split(branch, value) { branch.if_true } else { branch.if_false };
        *branch = match blocks[block_index] {
            ColumnBlock::Numbers { .. } => SplitNode { feature: (first_column + offset).try_into().ok()?, ..*branch },
            ColumnBlock::CategoryIndices(_) => SplitNode {
                feature: first_column.try_into().ok()?,
                condition: SplitCondition::Equal(offset as f64),
                nan_is_true: false,
                if_true: select_child(1.0),
                if_false: select_child(0.0),
            },
        };
    }
    Forest::new(builder).ok()
}
