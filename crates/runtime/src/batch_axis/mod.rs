//! Finds the values that are batch-separable: each of their rows depends only on the same row of the inputs.
//!
//! Shape inference runs for two batch sizes. A value is batch-separable if exactly one axis grows with the
//! batch, and its operator declares that it does not mix rows.

#[cfg(test)]
mod tests;

use std::sync::Arc;

use veronnx_onnx_ir::ops::{Concat, ConstantOfShape, Facts, OperatorKind, Reshape, resolve_index};
use veronnx_onnx_ir::{
    Dim, Fact, Node, Operator, Shape, Tensor, TensorFact, TypedModel, Value, ValueId, count_elements,
};

use crate::device::Device;
use crate::invoke::evaluate;
use crate::trace;

/// They are prime, so that no fixed size is compatible with both.
const PROBE_BATCH_SIZES: [usize; 2] = [1009, 1013];

/// For each of [`PROBE_BATCH_SIZES`], the fact of every value.
type ProbeFacts = [Vec<Fact>; 2];

/// The layout of the rows in a batch-separable value.
#[derive(Clone, Debug, PartialEq)]
pub struct BatchLayout {
    /// The axis that grows with the batch.
    pub axis: usize,
    /// The shape for a batch of one row.
    pub shape: Shape,
}

impl BatchLayout {
    /// The number of elements per row.
    pub fn elements_per_row(&self) -> usize {
        self.shape.iter().product()
    }

    /// The product of the dimensions before the batch axis. If it is 1, each row is contiguous.
    pub fn outer_size(&self) -> usize {
        self.shape[..self.axis].iter().product()
    }
}

#[derive(Clone)]
enum ValueClass {
    Separable(BatchLayout),
    /// Dimensions of a separable value, possibly mixed with constants. They may be used as a shape, but not as data.
    Shape,
    /// This many separable values of one shape, concatenated along the batch axis.
    /// A Reshape can make it separable, by moving the count to an axis of its own.
    ConcatenatedBatches(usize),
    Other,
}

/// The batch layouts of the values of a model's main graph. All fields are indexed by value.
pub struct BatchAnalysis {
    classes: Vec<ValueClass>,
    /// The earliest value that is guaranteed to have the same row count.
    batch_sources: Vec<Option<ValueId>>,
    /// Whether the shape per row holds only if all inputs of the model have the same row count.
    requires_equal_batches: Vec<bool>,
}

impl BatchAnalysis {
    /// Propagates the batch axis of the inputs through `model`. `host` evaluates the nodes that compute shapes.
    pub fn new(model: &TypedModel, host: &dyn Device<Value>) -> Self {
        let _span = trace::enter_pass("analyze_batch_axis");
        let value_count = model.values.len();
        let mut analysis = Self {
            classes: vec![ValueClass::Other; value_count],
            batch_sources: vec![None; value_count],
            requires_equal_batches: vec![false; value_count],
        };

        let mut facts = PROBE_BATCH_SIZES.map(|batch_size| make_probe_facts(model, batch_size));
        for &id in get_required_inputs(model) {
            analysis.classes[id] = infer_layout(&facts, id).map_or(ValueClass::Other, ValueClass::Separable);
            analysis.batch_sources[id] = Some(id);
        }

        for node in &model.graph.nodes {
            let Some(operator) = node.operator() else { continue };
            if analysis.propagate_shape(node, operator, &mut facts, host).is_none() {
                analysis.propagate_data(node, &**operator, &mut facts);
            }
        }
        analysis
    }

    /// The layout of the value `id`, if it is batch-separable. For a sequence of maps, that of its score tensor.
    pub fn layout(&self, id: ValueId) -> Option<&BatchLayout> {
        if let ValueClass::Separable(layout) = &self.classes[id] { Some(layout) } else { None }
    }

    /// Returns a value that is guaranteed to have the same row count as every batched input of `node`.
    ///
    /// The inputs of a model may have different row counts, since a single row is broadcast.
    pub fn find_common_batch(&self, node: &Node) -> Option<ValueId> {
        if self.reads_uncertain_shape(node) {
            return None;
        }
        let mut sources = node.inputs.iter().flatten().filter_map(|&id| self.batch_sources[id]);
        sources.next().filter(|&first| sources.all(|source| source == first))
    }

    /// Returns whether every output of `model` has one row for each row of its inputs, so that a batch can be split.
    pub(crate) fn is_model_separable(&self, model: &TypedModel) -> bool {
        let mut ids = get_required_inputs(model).iter().chain(&model.graph.outputs);
        ids.all(|&id| self.layout(id).is_some_and(|layout| layout.axis == 0 && layout.shape[0] == 1))
    }

    fn reads_uncertain_shape(&self, node: &Node) -> bool {
        node.inputs.iter().flatten().any(|&id| self.requires_equal_batches[id])
    }

    /// Evaluates `node` for both probes if it only rearranges the dimensions in shapes. Otherwise returns `None`.
    fn propagate_shape(
        &mut self,
        node: &Node,
        operator: &Arc<dyn Operator>,
        facts: &mut ProbeFacts,
        host: &dyn Device<Value>,
    ) -> Option<()> {
        let &[Some(output)] = &node.outputs[..] else { return None };
        let has_constant_inputs = node.inputs.iter().flatten().all(|&id| facts[0][id].constant().is_some());
        if !has_constant_inputs || !self.rearranges_shapes(node, operator.kind()) {
            return None;
        }

        let [first_output, second_output] = facts.each_ref().map(|facts| {
            let inputs: Vec<_> = node.inputs.iter().map(|&id| Some(facts[id?].constant()?.clone().into())).collect();
            evaluate(host, operator, &inputs).ok()?.first()?.tensor().ok().cloned()
        });
        for (facts, tensor) in facts.iter_mut().zip([first_output?, second_output?]) {
            facts[output] = TensorFact::constant(tensor).into();
        }

        self.classes[output] = ValueClass::Shape;
        self.batch_sources[output] = self.find_common_batch(node).or(Some(output));
        self.requires_equal_batches[output] = self.reads_uncertain_shape(node);
        Some(())
    }

    /// Returns whether `node` copies elements of a shape, at indices that do not depend on a shape.
    fn rearranges_shapes(&self, node: &Node, kind: OperatorKind) -> bool {
        let is_shape = |input: &Option<ValueId>| input.is_some_and(|id| matches!(self.classes[id], ValueClass::Shape));
        // A repetition is not evaluated, since its output may be large.
        kind != OperatorKind::Repetition
            && node.inputs.iter().any(is_shape)
            && node.inputs.iter().enumerate().all(|(index, input)| !is_shape(input) || kind.copies_input(index))
    }

    /// Infers the shapes of the outputs of `node` for both probes, and classifies the outputs.
    fn propagate_data(&mut self, node: &Node, operator: &dyn Operator, facts: &mut ProbeFacts) {
        if !self.has_supported_inputs(node, operator, &facts[0]) {
            return;
        }

        let mut input_facts = Vec::new();
        for facts in facts.iter_mut() {
            input_facts = node.inputs.iter().map(|id| id.map(|id| facts[id].clone())).collect();
            let Ok(output_facts) = operator.infer(Facts(&input_facts)) else { return };
            for (&output, fact) in node.outputs.iter().zip(output_facts) {
                if let Some(id) = output {
                    facts[id] = fact;
                }
            }
        }

        let batch_axes: Vec<_> = node.inputs.iter().map(|&id| Some(self.layout(id?)?.axis)).collect();
        let is_separable = operator.is_batch_separable(Facts(&input_facts), &batch_axes);

        // The row width after a Reshape to another value's row count depends on the ratio of the two counts.
        let common_batch = self.find_common_batch(node);
        let requires_equal_batches =
            self.reads_uncertain_shape(node) || (node.is::<Reshape>() && common_batch.is_none());
        let batch_source = common_batch.or(node.outputs.iter().flatten().copied().next());

        for &id in node.outputs.iter().flatten() {
            self.batch_sources[id] = batch_source;
            self.requires_equal_batches[id] = requires_equal_batches;
            self.classes[id] = if operator.kind() == OperatorKind::ShapeQuery {
                ValueClass::Shape
            } else if is_separable {
                self.classify_separable_output(node, id, facts)
            } else {
                self.count_concatenated_batches(node).map_or(ValueClass::Other, ValueClass::ConcatenatedBatches)
            };
        }
    }

    /// Returns whether each input of `node` is a constant, or has a class that is valid at its index.
    fn has_supported_inputs(&self, node: &Node, operator: &dyn Operator, facts: &[Fact]) -> bool {
        // Other generators, such as Range, produce elements that depend on the row index.
        let accepts_shape =
            matches!(operator.kind(), OperatorKind::Reshape | OperatorKind::Repetition) || node.is::<ConstantOfShape>();

        node.inputs.iter().enumerate().all(|(index, &input)| {
            let Some(id) = input else { return true };
            let is_data_input = index < operator.data_input_count();
            match self.classes[id] {
                ValueClass::Separable(_) => is_data_input && facts[id.index()].tensor().is_ok(),
                ValueClass::Shape => !is_data_input && accepts_shape,
                ValueClass::ConcatenatedBatches(_) => index == 0 && node.is::<Reshape>(),
                ValueClass::Other => facts[id.index()].constant().is_some(),
            }
        })
    }

    /// Classifies the output `id` of `node`, whose operator does not mix rows.
    fn classify_separable_output(&self, node: &Node, id: ValueId, facts: &ProbeFacts) -> ValueClass {
        if changes_layout_on_empty_batch(node, facts) {
            return ValueClass::Other;
        }
        let input_class = node.inputs.first().copied().flatten().map_or(&ValueClass::Other, |id| &self.classes[id]);
        if matches!(facts[0][id], Fact::Sequence(_)) {
            return input_class.clone();
        }

        // A Reshape keeps elements in their rows only if it preserves the size before the batch axis.
        let expected_outer_size = match input_class {
            ValueClass::Separable(layout) if node.is::<Reshape>() => Some(layout.outer_size()),
            ValueClass::ConcatenatedBatches(count) => Some(*count),
            _ => None,
        };
        infer_layout(facts, id)
            .filter(|layout| expected_outer_size.is_none_or(|size| size == layout.outer_size()))
            .map_or(ValueClass::Other, ValueClass::Separable)
    }

    /// Returns the input count of `node`, if it concatenates values with one contiguous layout along their batch axis.
    fn count_concatenated_batches(&self, node: &Node) -> Option<usize> {
        let axis = node.operator()?.downcast_ref::<Concat>()?.axis;
        let layout = self.layout(node.inputs[0]?)?;
        let have_same_layout = node.inputs.iter().all(|&id| id.and_then(|id| self.layout(id)) == Some(layout));
        let is_along_batch =
            layout.outer_size() == 1 && resolve_index("axis", axis, layout.shape.len()) == Ok(layout.axis);
        (have_same_layout && is_along_batch && self.find_common_batch(node).is_some()).then_some(node.inputs.len())
    }
}

fn get_required_inputs(model: &TypedModel) -> &[ValueId] {
    &model.graph.inputs[..model.signature.required_inputs().len()]
}

/// Returns the facts of `model`, with each dynamic first dimension of a required input set to `batch_size`.
fn make_probe_facts(model: &TypedModel, batch_size: usize) -> Vec<Fact> {
    let mut facts: Vec<_> = model.values.iter().map(|value| value.fact.clone()).collect();
    for &id in get_required_inputs(model) {
        if let Fact::Tensor(TensorFact { dims: Some(dims), .. }) = &mut facts[id]
            && let Some(first_dim @ (Dim::Named(_) | Dim::Unknown)) = dims.first_mut()
        {
            *first_dim = Dim::Known(batch_size);
        }
    }
    facts
}

/// Returns the layout of the value `id`, if it is non-empty and exactly one dimension is proportional to the batch.
fn infer_layout(facts: &ProbeFacts, id: ValueId) -> Option<BatchLayout> {
    let first_shape: Shape = facts[0][id].tensor().ok()?.shape()?;
    let second_shape: Shape = facts[1][id].tensor().ok()?.shape()?;
    let axis = first_shape.iter().zip(&second_shape).position(|(first, second)| first != second)?;

    let size_per_row = first_shape[axis] / PROBE_BATCH_SIZES[0];
    let make_shape = |batch_size: usize| {
        let mut shape = first_shape.clone();
        shape[axis] = size_per_row.saturating_mul(batch_size);
        shape
    };
    let is_proportional =
        first_shape == make_shape(PROBE_BATCH_SIZES[0]) && second_shape == make_shape(PROBE_BATCH_SIZES[1]);

    let shape = make_shape(1);
    let has_elements = count_elements(&shape).is_ok_and(|count| count > 0);
    (has_elements && is_proportional).then_some(BatchLayout { axis, shape })
}

/// Returns whether `node` is a Reshape whose output has another layout for zero rows.
///
/// That can happen because a 0 in the target shape copies the input's dimension.
fn changes_layout_on_empty_batch(node: &Node, facts: &ProbeFacts) -> bool {
    let Some(reshape) = node.operator().and_then(|operator| operator.downcast_ref::<Reshape>()) else { return false };
    let &[Some(data), Some(target_shape)] = &node.inputs[..] else { return false };
    let &[Some(output)] = &node.outputs[..] else { return false };

    let get_empty_shape = |id: ValueId| {
        let mut layout = infer_layout(facts, id)?;
        layout.shape[layout.axis] = 0;
        Some(layout.shape)
    };
    let infer_empty_output_shape = || {
        let [first, second] = facts.each_ref().map(|facts| facts[target_shape].constant()?.values::<i64>().ok());
        let sizes = first?.iter().zip(second?).map(|(first, second)| if first == second { *first } else { 0 });
        let inputs = [
            TensorFact::from_shape(facts[0][data].tensor().ok()?.element_type, &get_empty_shape(data)?),
            TensorFact::constant(Tensor::vector(sizes.collect())),
        ];
        reshape.infer(Facts(&inputs.map(|fact| Some(fact.into())))).ok()?[0].tensor().ok()?.shape()
    };
    infer_empty_output_shape().is_some_and(|shape| Some(shape) != get_empty_shape(output))
}
