//! Preprocessing operators for numeric features.

use std::sync::Arc;

use fearless_simd::dispatch;
use veronnx_onnx_ir::ops::Facts;
use veronnx_onnx_ir::ops::ml::{ArrayFeatureExtractor, Binarizer, FeatureVectorizer, Imputer, Normalizer, Scaler};
use veronnx_onnx_ir::{ElementType, Result, Tensor, with_type};
use veronnx_runtime::{make_kernel, single_output};

use crate::context::{CpuContext, KernelContext, KernelResult};
use crate::conversion::cast;
use crate::number::{Number, with_number};
use crate::operands::cast_to_output_type;
use crate::ops::axes::normalize_rows;
use crate::ops::indexing::gather_along_axis;
use crate::real::{Real, map_simd};
use crate::strides::{LONG_RUN, zip_broadcast};

/// Returns float32 for a float32 `input`, and float64 for float64 and integers.
fn get_compute_type(input: &Tensor) -> ElementType {
    if input.element_type() == ElementType::F32 { ElementType::F32 } else { ElementType::F64 }
}

pub(crate) fn build_scaler(cpu: &CpuContext, operator: Arc<Scaler>, _: Facts<'_>) -> KernelResult {
    let level = cpu.level();
    // Repeating the parameters makes the inner loop long enough to vectorize.
    let repeat_count = LONG_RUN.div_ceil(operator.offset.len());
    let offsets = operator.offset.repeat(repeat_count);
    let scales = operator.scale.repeat(repeat_count);
    Ok(make_kernel(move |call: &KernelContext<'_>| {
        let input = call.tensor(0)?;
        let mut output = vec![0.0; input.len()];
        with_type!(get_compute_type(input), [F32, F64], T => {
            let values = input.to_numbers::<T>()?;
            dispatch!(level, _ => {
                for (values, output) in values.chunks(offsets.len()).zip(output.chunks_mut(offsets.len())) {
                    scale_values(values, &offsets, &scales, output);
                }
            });
            single_output(call.make_output(output)?)
        })
    }))
}

#[inline(always)]
fn scale_values<T: Real>(values: &[T], offsets: &[f32], scales: &[f32], output: &mut [f32]) {
    let to_compute_type = |parameter: f32| T::from_f64(parameter.into());
    for (((result, &x), &offset), &scale) in output.iter_mut().zip(values).zip(offsets).zip(scales) {
        *result = ((x - to_compute_type(offset)) * to_compute_type(scale)).as_f64() as f32;
    }
}

pub(crate) fn run_imputer(cpu: &CpuContext, operator: &Imputer, call: &KernelContext<'_>) -> Result<Tensor> {
    let input = call.tensor(0)?;
    let replacements = cast(&operator.replacements, input.element_type())?;
    let operands = [input, &replacements];
    let shape = input.shape();
    with_number!(input, T => {
        let missing_value = operator.missing.to_numbers::<T>()?[0];
        if missing_value.is_unordered() {
            zip_broadcast(cpu, operands, shape, |&x: &T, &replacement: &T| if x.is_unordered() { replacement } else { x })
        } else {
            zip_broadcast(cpu, operands, shape, move |&x: &T, &replacement: &T| if x == missing_value { replacement } else { x })
        }
    })
}

pub(crate) fn run_binarizer(cpu: &CpuContext, operator: &Binarizer, call: &KernelContext<'_>) -> Result<Tensor> {
    let input = call.tensor(0)?;
    let threshold = f64::from(operator.threshold);
    with_number!(input, T => {
        let mut values = input.values::<T>()?.to_vec();
        map_simd!(cpu.level(), values.as_mut_slice(), |x| T::from(u8::from(x.as_f64() > threshold)));
        call.make_output(values)
    })
}

pub(crate) fn run_normalizer(_: &CpuContext, operator: &Normalizer, call: &KernelContext<'_>) -> Result<Tensor> {
    let input = call.tensor(0)?;
    let column_count = input.shape()[input.rank() - 1];
    let output = with_type!(get_compute_type(input), [F32, F64], T => {
        call.make_output(normalize_rows(operator.norm, &input.to_numbers::<T>()?, column_count))
    })?;
    cast_to_output_type(call, output)
}

pub(crate) fn run_array_feature_extractor(
    _: &CpuContext,
    _: &ArrayFeatureExtractor,
    call: &KernelContext<'_>,
) -> Result<Tensor> {
    gather_along_axis(call, call.tensor(0)?.rank() - 1)
}

pub(crate) fn run_feature_vectorizer(
    _: &CpuContext,
    operator: &FeatureVectorizer,
    call: &KernelContext<'_>,
) -> Result<Tensor> {
    let shape = call.output_shape(0)?;
    let row_count = shape[0];
    let column_count = shape[1];
    let mut output = vec![0f32; row_count * column_count];

    let mut first_column = 0;
    for (index, input) in call.tensors().enumerate() {
        let values = input?.to_numbers::<f32>()?;
        let input_width = values.len() / row_count;
        let output_width = operator.widths.get(index).copied().unwrap_or(input_width);
        let copy_width = output_width.min(input_width);
        for (row, output_row) in output.chunks_exact_mut(column_count).enumerate() {
            output_row[first_column..][..copy_width].copy_from_slice(&values[row * input_width..][..copy_width]);
        }
        first_column += output_width;
    }
    call.make_output(output)
}
