//! Preprocessing operators for numeric features.

use std::sync::Arc;

use veronnx_onnx_ir::ops::Facts;
use veronnx_onnx_ir::ops::ml::{Binarizer, FeatureVectorizer, Imputer, Normalizer, Scaler};
use veronnx_onnx_ir::{ElementType, Error, Result, Tensor};
use veronnx_runtime::DeviceTensor;

use super::require_float32_input;
use crate::context::{Context, Gpu, GpuKernel};
use crate::kernel_table::IntegerSupport::{Exact, NotApplicable};
use crate::kernel_table::KernelTable;
use crate::ops::data_movement::concatenate;
use crate::ops::normalization::normalize_axis;
use crate::tensor::TensorExt;

pub(crate) fn register_kernels(table: KernelTable) -> KernelTable {
    table
        .register_factory(NotApplicable, build_scaler)
        .register_factory(Exact, build_imputer)
        .register_factory(Exact, build_binarizer)
        .register_factory(NotApplicable, build_normalizer)
        .register(Exact, run_feature_vectorizer)
}

fn build_scaler(gpu: &Gpu, operator: Arc<Scaler>, inputs: Facts<'_>) -> Result<GpuKernel> {
    require_float32_input(inputs)?;
    let offsets = gpu.upload(&Tensor::vector(operator.offset.clone()))?;
    let scales = gpu.upload(&Tensor::vector(operator.scale.clone()))?;
    Ok(gpu.create_kernel(move |gpu, context| {
        let input = context.input(0)?;
        gpu.generate_output(context, |coords| {
            (input.load_at(coords) - offsets.load_at(coords)) * scales.load_at(coords)
        })
    }))
}

fn build_imputer(gpu: &Gpu, operator: Arc<Imputer>, _: Facts<'_>) -> Result<GpuKernel> {
    let missing_value = gpu.upload(&operator.missing)?;
    let replacements = gpu.upload(&operator.replacements)?;
    Ok(gpu.create_kernel(move |gpu, context| {
        let input = context.input(0)?;
        gpu.generate_output(context, |coords| {
            let x = input.load_at(coords);
            let is_present = !x.eq_or_both_nan(missing_value.load_scalar().convert(x.scalar_type));
            is_present.select(x, replacements.load_at(coords))
        })
    }))
}

fn build_binarizer(gpu: &Gpu, operator: Arc<Binarizer>, inputs: Facts<'_>) -> Result<GpuKernel> {
    let element_type = inputs.tensor(0)?.element_type;
    let mut threshold = operator.threshold;
    if element_type.is_integer() {
        if !(-2e9..2e9).contains(&threshold) {
            return Err(Error::unsupported(format_args!(
                "Binarizer threshold {threshold:e} is outside the range -2e9..2e9 \
                 that the GPU supports for {element_type} input"
            )));
        }
        threshold = threshold.floor();
    }
    Ok(gpu.create_kernel(move |gpu, context| gpu.map(element_type, context.input(0)?, |x| x.gt(threshold))))
}

fn build_normalizer(gpu: &Gpu, operator: Arc<Normalizer>, inputs: Facts<'_>) -> Result<GpuKernel> {
    require_float32_input(inputs)?;
    Ok(gpu.create_kernel(move |gpu, context| {
        let input = context.input(0)?;
        normalize_axis(gpu, operator.norm, input, input.shape.len() - 1)
    }))
}

fn run_feature_vectorizer(gpu: &Gpu, operator: &FeatureVectorizer, context: &Context<'_>) -> Result<DeviceTensor> {
    let row_count = context.output_shape(0)?[0];
    let mut column_blocks = Vec::new();
    for (index, input) in context.inputs.iter().flatten().enumerate() {
        let input_width = input.len() / row_count;
        let output_width = operator.widths.get(index).copied().unwrap_or(input_width);
        column_blocks.push(gpu.generate(ElementType::F32, &[row_count, output_width], |coords| {
            coords[1].lt(input_width).select(input.load(coords[0] * input_width + coords[1]), 0)
        })?);
    }
    concatenate(gpu, &column_blocks, 1)
}
