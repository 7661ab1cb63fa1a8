//! Fuses element-wise nodes that compute a function of one float32 tensor and scalar constants,
//! such as a decomposed GELU.

use veronnx_onnx_ir::{ElementType, Node, TypedModel, ValueId};

use super::patterns::{Fusion, FusionPattern, PatternContext, apply_patterns};
use crate::expression::{
    Argument, ExprId, Expression, FusedElementwise, LoweredOperator, Opcode, ScalarFunction, lower_node,
};

const OP_TYPE: &str = "Chain";

/// The maximum number of operations in a fused expression.
pub(super) const MAX_OPERATION_COUNT: usize = 24;

/// Replaces element-wise nodes with [`FusedElementwise`] nodes, for a device that has a kernel for that operator.
///
/// The absorbed nodes are left for [`remove_dead_nodes`](super::remove_dead_nodes).
pub fn fuse_elementwise(model: &mut TypedModel) {
    apply_patterns(model, "fuse_elementwise", &[FusionPattern::new("elementwise", match_elementwise)]);
}

/// Matches an element-wise `node` and its element-wise producers, which may be fused nodes themselves.
fn match_elementwise(context: &PatternContext<'_>, node: &Node) -> Option<Fusion> {
    let lowered = lower_fusable_node(context, node)?;

    let mut builder = FusedElementwiseBuilder::new(context);
    let result = builder.add_node(node, &lowered, FusedElementwiseBuilder::add_operand_or_producer)?;
    if builder.absorbed_nodes.is_empty() {
        return None;
    }

    let function = ScalarFunction { expression: builder.expression, result };
    let operation_count = function.operation_count();
    if operation_count > MAX_OPERATION_COUNT {
        let reason = format_args!("{operation_count} operations exceed the limit of {MAX_OPERATION_COUNT}");
        return context.reject(node, reason);
    }
    Some(Fusion::new(OP_TYPE, FusedElementwise::new(function), &[Some(builder.input?)], &builder.absorbed_nodes))
}

/// Lowers `node` if it is already fused, or is one arithmetic operation or function.
fn lower_fusable_node(context: &PatternContext<'_>, node: &Node) -> Option<LoweredOperator> {
    let lowered = lower_node(node, context.values())?;
    let instructions = lowered.function.expression.instructions();
    let has_select = instructions.iter().any(|instruction| matches!(instruction.opcode, Opcode::Select(_)));
    let is_single_operation = lowered.function.operation_count() == 1 && !has_select;

    // An input that is folded into an opcode, such as an exponent, must not broadcast the output to a higher rank.
    let has_scalar_immediates = node.inputs.iter().enumerate().all(|(index, &input)| {
        lowered.arguments.contains(&Argument::Input(index)) || get_rank_zero_constant(context, input).is_some()
    });
    (node.is::<FusedElementwise>() || (is_single_operation && has_scalar_immediates)).then_some(lowered)
}

fn get_rank_zero_constant(context: &PatternContext<'_>, value: Option<ValueId>) -> Option<f64> {
    context.get_constant(value).filter(|constant| constant.rank() == 0)?;
    context.get_scalar(value)
}

struct FusedElementwiseBuilder<'c, 'a> {
    context: &'c PatternContext<'a>,
    expression: Expression,
    /// The only `Opcode::Input` of `expression`.
    input_id: ExprId,
    /// The tensor that `input_id` reads, once an operand has determined it.
    input: Option<ValueId>,
    absorbed_nodes: Vec<&'a Node>,
}

impl<'c, 'a> FusedElementwiseBuilder<'c, 'a> {
    fn new(context: &'c PatternContext<'a>) -> Self {
        let mut expression = Expression::default();
        let input_id = expression.push(Opcode::Input, &[]);
        Self { context, expression, input_id, input: None, absorbed_nodes: Vec::new() }
    }

    /// Inlines `lowered`, the lowering of `node`. `add_operand` adds each input of the node.
    fn add_node(
        &mut self,
        node: &Node,
        lowered: &LoweredOperator,
        add_operand: fn(&mut Self, ValueId) -> Option<ExprId>,
    ) -> Option<ExprId> {
        let mut arguments = Vec::new();
        for argument in &lowered.arguments {
            let &Argument::Input(index) = argument else { return None };
            let operand = node.inputs[index];
            if self.context.get_tensor_fact(operand)?.element_type != ElementType::F32 {
                return None;
            }
            arguments.push(add_operand(self, operand?)?);
        }
        Some(lowered.function.inline(&arguments, |opcode, operands| self.expression.push(opcode, operands)))
    }

    /// Adds `value` as a scalar constant or as the input. Returns `None` if another tensor is the input already.
    fn add_operand(&mut self, value: ValueId) -> Option<ExprId> {
        if let Some(constant) = get_rank_zero_constant(self.context, Some(value)) {
            return Some(self.expression.push_constant(constant));
        }
        (*self.input.get_or_insert(value) == value).then_some(self.input_id)
    }

    /// Absorbs the producer of `value` if possible, and otherwise adds `value` as an operand.
    fn add_operand_or_producer(&mut self, value: ValueId) -> Option<ExprId> {
        self.absorb_producer(value).or_else(|| self.add_operand(value))
    }

    /// Inlines the single-use producer of `value`. The builder is unchanged if the result is `None`.
    fn absorb_producer(&mut self, value: ValueId) -> Option<ExprId> {
        let producer = self.context.get_single_use_producer(Some(value))?;
        let lowered = lower_fusable_node(self.context, producer)?;

        let previous_input = self.input;
        let previous_len = self.expression.instructions().len();
        let result = self.add_node(producer, &lowered, Self::add_operand);
        if result.is_some() {
            self.absorbed_nodes.push(producer);
        } else {
            self.input = previous_input;
            self.expression.truncate(previous_len);
        }
        result
    }
}
