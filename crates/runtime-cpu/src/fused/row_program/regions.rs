//! Partitions a graph into regions: sets of nodes that each become one row program.
//!
//! Nodes run in stages. In each stage, the nodes outside any region run first, and then the regions. A value that
//! leaves a region is available only in the next stage, so no path leaves a region and enters it again.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use veronnx_onnx_ir::{ElementType, Node, NodeLabel, Operation, TypedModel, Value, ValueId};
use veronnx_runtime::batch_axis::BatchAnalysis;
use veronnx_runtime::{Device, trace};

use super::builder::ProgramBuilder;
use super::translate::{FusionBenefit, translate_node};

const OP_TYPE: &str = "Formula";
const PATTERN_NAME: &str = "row_program";
const MIN_BENEFIT: usize = FusionBenefit::Sufficient as usize;

/// The properties that all nodes of a region share, besides their stage.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct RegionKey {
    batch_source: ValueId,
    element_type: ElementType,
}

struct Region<'a> {
    key: RegionKey,
    builder: ProgramBuilder<'a>,
    node_indices: Vec<usize>,
    benefit: usize,
    /// The values that are read outside the region.
    outputs: Vec<ValueId>,
}

/// The stage and the region of a node. Sorting by it gives the execution order.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Assignment {
    stage: usize,
    region_index: Option<usize>,
}

/// Replaces each region of the main graph with one node. `host` evaluates operators at load time.
pub(crate) fn fuse_regions(host: &dyn Device<Value>, model: &mut TypedModel) {
    let _span = trace::enter_pass("fuse_row_programs");
    let analysis = BatchAnalysis::new(model, host);
    let mut partitioner = Partitioner {
        host,
        model,
        analysis: &analysis,
        regions: Vec::new(),
        region_indices: HashMap::default(),
        producer_assignments: vec![Assignment::default(); model.values.len()],
    };
    let assignments: Vec<_> = (0..model.graph.nodes.len()).map(|index| partitioner.assign_node(index)).collect();
    model.graph.nodes = rebuild_nodes(model, &assignments, partitioner.regions);
}

struct Partitioner<'a> {
    host: &'a dyn Device<Value>,
    model: &'a TypedModel,
    analysis: &'a BatchAnalysis,
    regions: Vec<Region<'a>>,
    /// The index in `regions` for each stage and key.
    region_indices: HashMap<(usize, RegionKey), usize>,
    /// The assignment of the node that produces each value, indexed by value.
    producer_assignments: Vec<Assignment>,
}

impl Partitioner<'_> {
    /// Assigns the node at `node_index`. All earlier nodes must have been assigned.
    fn assign_node(&mut self, node_index: usize) -> Assignment {
        let node = &self.model.graph.nodes[node_index];
        let assignment = self
            .add_to_region(node_index)
            .unwrap_or_else(|| Assignment { stage: self.find_earliest_stage(node, None), region_index: None });
        for &id in node.outputs.iter().flatten() {
            self.producer_assignments[id] = assignment;
        }
        assignment
    }

    fn add_to_region(&mut self, node_index: usize) -> Option<Assignment> {
        let node = &self.model.graph.nodes[node_index];
        let key = RegionKey {
            batch_source: self.analysis.find_common_batch(node)?,
            element_type: self.choose_element_type(node)?,
        };
        let stage = self.find_earliest_stage(node, Some(key));
        let region_index = *self.region_indices.entry((stage, key)).or_insert_with(|| {
            let builder = ProgramBuilder::new(self.host, self.model, self.analysis, key.element_type);
            self.regions.push(Region { key, builder, node_indices: Vec::new(), benefit: 0, outputs: Vec::new() });
            self.regions.len() - 1
        });

        let region = &mut self.regions[region_index];
        let Some(benefit) = region.builder.try_extend(|builder| translate_node(builder, node)) else {
            let reason = "the operator, its element types or its row width is not supported in a row program";
            trace::log_rejection(PATTERN_NAME, &node.label, reason);
            return None;
        };
        region.benefit += benefit as usize;
        region.node_indices.push(node_index);
        Some(Assignment { stage, region_index: Some(region_index) })
    }

    /// Returns the float type of `node`, or else that of a region that it reads, or else float32.
    /// Returns `None` if a row program cannot compute in that type.
    fn choose_element_type(&self, node: &Node) -> Option<ElementType> {
        let mut ids = node.inputs.iter().chain(&node.outputs).flatten().copied();
        let float_type = ids
            .clone()
            .filter_map(|id| Some(self.model.values[id].fact.tensor().ok()?.element_type))
            .find(|element_type| element_type.is_float());
        let inherited_type =
            ids.find_map(|id| Some(self.regions[self.producer_assignments[id].region_index?].key.element_type));

        let element_type = float_type.or(inherited_type).unwrap_or(ElementType::F32);
        matches!(element_type, ElementType::F32 | ElementType::F64).then_some(element_type)
    }

    /// Returns the first stage in which `node` can run in a region with `key`, or outside any region if it is `None`.
    fn find_earliest_stage(&self, node: &Node, key: Option<RegionKey>) -> usize {
        let get_available_stage = |id: ValueId| {
            let Assignment { stage, region_index } = self.producer_assignments[id];
            let leaves_region = region_index.is_some_and(|index| Some(self.regions[index].key) != key);
            stage + usize::from(leaves_region)
        };
        node.collect_used_values().into_iter().map(get_available_stage).max().unwrap_or(0)
    }
}

/// Returns the live nodes of `model` in stage order, with each beneficial region replaced by one node.
fn rebuild_nodes(model: &TypedModel, assignments: &[Assignment], mut regions: Vec<Region<'_>>) -> Vec<Node> {
    let original_nodes = &model.graph.nodes;
    let mut node_order: Vec<_> = (0..assignments.len()).collect();
    node_order.sort_by_key(|&node_index| assignments[node_index]);

    // The nodes are visited in reverse, so all uses of a region's values are known at its first node.
    let mut used_values: HashSet<_> = model.graph.outputs.iter().copied().collect();
    let mut nodes = Vec::new();
    for node_index in node_order.into_iter().rev() {
        let node = &original_nodes[node_index];
        let mut used_outputs: Vec<_> =
            node.outputs.iter().flatten().copied().filter(|id| used_values.contains(id)).collect();

        let mut fused_node = None;
        if let Some(region) = assignments[node_index].region_index.map(|index| &mut regions[index]) {
            let is_first_node = node_index == region.node_indices[0];
            if region.benefit >= MIN_BENEFIT {
                // The program does not compute the output of a Shape node, so such a node is retained.
                region.outputs.extend(used_outputs.extract_if(.., |id| region.builder.contains_value(*id)));
                if is_first_node {
                    fused_node = region.build_node(original_nodes);
                }
            } else if is_first_node {
                let reason =
                    format_args!("the estimated benefit {} of the region is below {MIN_BENEFIT}", region.benefit);
                trace::log_rejection(PATTERN_NAME, &node.label, reason);
            }
        }

        let retained_node = (!used_outputs.is_empty()).then(|| node.clone());
        for node in retained_node.into_iter().chain(fused_node) {
            used_values.extend(node.collect_used_values());
            nodes.push(node);
        }
    }
    nodes.reverse();
    nodes
}

impl Region<'_> {
    /// Builds the fused node. Returns `None` if no value of the region is used.
    fn build_node(&self, nodes: &[Node]) -> Option<Node> {
        if self.outputs.is_empty() {
            return None;
        }
        let operator = self.builder.build_operator(&self.outputs)?;

        let op_type = if let [node_index] = self.node_indices[..] { &nodes[node_index].label.op_type } else { OP_TYPE };
        let replaced_labels = self.node_indices.iter().map(|&node_index| &nodes[node_index].label);
        trace::log_fusion(PATTERN_NAME, op_type, replaced_labels.clone());
        Some(Node {
            label: NodeLabel::from_fused(op_type, replaced_labels),
            operation: Operation::Compute(Arc::new(operator)),
            inputs: self.builder.inputs().iter().copied().map(Some).collect(),
            outputs: self.outputs.iter().copied().map(Some).collect(),
        })
    }
}
