//! Matches the nodes that weight and normalize n-gram counts, and a linear model of the result.

use veronnx_onnx_ir::ops::ml::{Linear, Normalizer};
use veronnx_onnx_ir::ops::{Arithmetic, Cast, Compare, Norm, Reduce, Reduction, Unary, Where};
use veronnx_onnx_ir::{ElementType, Node, ValueId};
use veronnx_runtime::passes::{Fusion, PatternContext, get_operator, match_operator};

use super::{FusedTfIdf, LinearModel, OP_TYPE, Stage};
use crate::fused::dense::Dense;

type Input = Option<ValueId>;

/// Extends the pipeline that produces `features`, if nothing else reads them. `extend` returns the new pipeline.
fn extend_pipeline(
    context: &PatternContext<'_>,
    features: Input,
    extend: impl FnOnce(FusedTfIdf) -> Option<FusedTfIdf>,
) -> Option<Fusion> {
    extend_pipeline_node(context.get_single_use_producer(features)?, extend)
}

fn extend_pipeline_node(node: &Node, extend: impl FnOnce(FusedTfIdf) -> Option<FusedTfIdf>) -> Option<Fusion> {
    let pipeline = get_operator::<FusedTfIdf>(node).filter(|pipeline| pipeline.model.is_none())?;
    Some(Fusion::new(OP_TYPE, extend((*pipeline).clone())?, &node.inputs, &[node]))
}

/// Matches a Cast of the features to a float type, or of counts to int64.
pub(super) fn match_cast(context: &PatternContext<'_>, node: &Node) -> Option<Fusion> {
    let feature_type = get_operator::<Cast>(node)?.to;
    extend_pipeline(context, node.inputs[0], |mut pipeline| {
        match feature_type {
            ElementType::F64 => {}
            ElementType::F32 | ElementType::I64 if pipeline.has_counts() => {}
            ElementType::F32 => pipeline.stages.push(Stage::RoundToF32),
            _ => return None,
        }
        Some(FusedTfIdf { feature_type, ..pipeline })
    })
}

/// Matches `Relu(Log(counts) + 1)`.
pub(super) fn match_sublinear(context: &PatternContext<'_>, node: &Node) -> Option<Fusion> {
    let [sum] = match_operator(node, &Unary::Relu)?;
    let [logarithms, offset] = context.match_producer(sum, &Arithmetic::Add)?;
    let [counts] = context.match_producer(logarithms, &Unary::Log)?;
    context.get_scalar(offset).filter(|&offset| offset == 1.0)?;

    extend_pipeline(context, counts, |pipeline| {
        let feature_type = pipeline.feature_type;
        pipeline.has_counts().then(|| pipeline.with_stage(Stage::Sublinear, feature_type))
    })
}

/// Matches a multiplication of the features by one finite constant per column.
pub(super) fn match_scale(context: &PatternContext<'_>, node: &Node) -> Option<Fusion> {
    let [features, scales] = match_operator(node, &Arithmetic::Mul)?;
    let scales = context.get_constant(scales).filter(|scales| matches!(scales.shape(), [_] | [1, _]))?;

    extend_pipeline(context, features, |pipeline| {
        let feature_type = scales.element_type();
        let scales = scales.to_numbers::<f64>().ok()?;
        let can_add_stage = feature_type.is_float()
            && scales.len() == pipeline.vectorizer.width
            && scales.iter().all(|scale| scale.is_finite());
        can_add_stage.then(|| pipeline.with_stage(Stage::Scale(scales.as_ref().into()), feature_type))
    })
}

/// Matches an L1 or L2 Normalizer of the features.
pub(super) fn match_normalizer(context: &PatternContext<'_>, node: &Node) -> Option<Fusion> {
    let norm = get_operator::<Normalizer>(node).filter(|normalizer| normalizer.norm != Norm::Max)?.norm;
    extend_pipeline(context, node.inputs[0], |pipeline| {
        Some(pipeline.with_stage(Stage::Normalize(norm), ElementType::F32))
    })
}

/// Matches `x / Where(norm > 0, norm, 1)` in float64, where `norm` is `ReduceL1(x)` or `Sqrt(ReduceSum(x * x))`.
/// The features and their squares may be float32, with a Cast to float64.
pub(super) fn match_division_by_norm(context: &PatternContext<'_>, node: &Node) -> Option<Fusion> {
    let [dividend, divisor] = match_operator(node, &Arithmetic::Div)?;
    let [is_positive, norm, default_divisor] = context.match_producer(divisor, &Where)?;
    let [compared_norm, lower_bound] = context.match_producer(is_positive, &Compare::Greater)?;
    let constants = [lower_bound, default_divisor].map(|input| context.get_scalar(input));
    let is_f64 = context.get_tensor_fact(dividend)?.element_type == ElementType::F64;
    if compared_norm != norm || constants != [Some(0.0), Some(1.0)] || !is_f64 {
        return None;
    }

    let features = skip_cast_to_f64(context, dividend);
    let stage = if match_row_reduction(context, norm, Reduction::L1) == Some(dividend) {
        Stage::Normalize(Norm::L1)
    } else {
        match_l2_norm(context, norm, features)?
    };
    // The pattern itself reads the features several times.
    extend_pipeline_node(context.get_producer(features)?, |pipeline| Some(pipeline.with_stage(stage, ElementType::F64)))
}

/// Returns the stage that divides by `norm`, if that is the L2 norm of `features`.
fn match_l2_norm(context: &PatternContext<'_>, norm: Input, features: Input) -> Option<Stage> {
    let [sum] = context.match_producer(norm, &Unary::Sqrt)?;
    let squares = skip_cast_to_f64(context, match_row_reduction(context, sum, Reduction::Sum)?);
    context.match_producer(squares, &Arithmetic::Mul).filter(|&factors| factors == [features; 2])?;
    match context.get_tensor_fact(squares)?.element_type {
        ElementType::F32 => Some(Stage::NormalizeByF32Squares),
        ElementType::F64 => Some(Stage::Normalize(Norm::L2)),
        _ => None,
    }
}

/// Returns the operand of the `reduction` over axis 1 that produces `value`.
fn match_row_reduction(context: &PatternContext<'_>, value: Input, reduction: Reduction) -> Option<Input> {
    let [operand, axes] = context.match_producer(value, &Reduce::new(reduction))?;
    (context.get_scalar(axes)? == 1.0).then_some(operand)
}

fn skip_cast_to_f64(context: &PatternContext<'_>, value: Input) -> Input {
    context.match_producer(value, &Cast::to(ElementType::F64)).map_or(value, |[input]| input)
}

/// Matches a linear model or a dense layer of the features, with finite weights.
pub(super) fn match_linear_model(context: &PatternContext<'_>, node: &Node) -> Option<Fusion> {
    let model = get_operator::<Linear>(node)
        .map(LinearModel::Linear)
        .or_else(|| get_operator::<Dense>(node).map(LinearModel::Dense))?;
    extend_pipeline(context, node.inputs[0], |pipeline| {
        if !model.read_weights().ok()?.iter().all(|weight| weight.is_finite()) {
            return context.reject(node, "the coefficients are not all finite");
        }
        Some(FusedTfIdf { model: Some(model), ..pipeline })
    })
}
