//! QuantizeLinear, DequantizeLinear and DynamicQuantizeLinear.

use veronnx_onnx_ir::ops::{Dequantize, DynamicQuantize, Granularity, Quantize, resolve_index};
use veronnx_onnx_ir::{ElementType, Result};
use veronnx_runtime::DeviceTensor;

use crate::context::{Context, Gpu};
use crate::coordinates::replace_coord;
use crate::kernel_table::IntegerSupport::{Exact, NotApplicable};
use crate::kernel_table::KernelTable;
use crate::primitives::ReduceOp;
use crate::scalar_type::ScalarType;
use crate::shader::{Operand, ShaderValue};
use crate::tensor::TensorExt;

pub(crate) fn register_kernels(table: KernelTable) -> KernelTable {
    table
        .register(Exact, run_quantize)
        .register(Exact, run_dequantize)
        .register_multi_output(NotApplicable, run_dynamic_quantize)
}

/// The scales and zero points of a node, which apply per tensor, per axis or per block.
struct QuantizationParameters<'a> {
    scales: &'a DeviceTensor,
    zero_points: Option<&'a DeviceTensor>,
    /// `None` for per-tensor quantization.
    axis: Option<usize>,
    block_size: Option<usize>,
}

impl<'a> QuantizationParameters<'a> {
    fn new(granularity: &Granularity, context: &Context<'a>) -> Result<Self> {
        let scales = context.input(1)?;
        let rank = context.input(0)?.shape.len();
        let axis = if scales.len() == 1 { None } else { Some(resolve_index("axis", granularity.axis, rank)?) };
        Ok(Self { scales, zero_points: context.optional_input(2), axis, block_size: granularity.block_size })
    }

    fn load_scale(&self, coords: &[ShaderValue]) -> ShaderValue {
        self.load_parameter(self.scales, coords)
    }

    fn load_zero_point(&self, coords: &[ShaderValue]) -> ShaderValue {
        match self.zero_points {
            Some(zero_points) => self.load_parameter(zero_points, coords),
            None => 0.to_value(ScalarType::F32),
        }
    }

    /// Loads the element of `parameter` that applies to the data element at `coords`.
    fn load_parameter(&self, parameter: &DeviceTensor, coords: &[ShaderValue]) -> ShaderValue {
        match (self.axis, self.block_size) {
            (None, _) => parameter.load_scalar(),
            (Some(axis), None) => parameter.load(coords[axis]),
            (Some(axis), Some(block_size)) => {
                parameter.load_at(&replace_coord(coords, axis, coords[axis] / block_size))
            }
        }
    }
}

fn run_quantize(gpu: &Gpu, operator: &Quantize, context: &Context<'_>) -> Result<DeviceTensor> {
    let input = context.input(0)?;
    let parameters = QuantizationParameters::new(&operator.granularity, context)?;
    let precision = match operator.precision(input.element, parameters.scales.element) {
        Some(ElementType::F16) => ElementType::F16,
        _ => ElementType::F32,
    };
    gpu.generate(context.output_type(0)?, &input.shape, |coords| {
        let quotient = input.load_at(coords).cast(precision) / parameters.load_scale(coords).cast(precision);
        let result = quotient.cast(precision).round() + parameters.load_zero_point(coords);
        // As on the CPU, NaN saturates to the minimum of the output type.
        result.is_nan().select(ShaderValue::min_value(ScalarType::F32), result)
    })
}

fn run_dequantize(gpu: &Gpu, operator: &Dequantize, context: &Context<'_>) -> Result<DeviceTensor> {
    let input = context.input(0)?;
    let parameters = QuantizationParameters::new(&operator.granularity, context)?;
    gpu.generate_output(context, |coords| {
        let x = input.load_at(coords).convert(ScalarType::F32);
        (x - parameters.load_zero_point(coords)) * parameters.load_scale(coords)
    })
}

fn run_dynamic_quantize(gpu: &Gpu, _: &DynamicQuantize, context: &Context<'_>) -> Result<Vec<DeviceTensor>> {
    let input = context.input(0)?;
    let input_3d = input.reshape(&[1, input.len(), 1]);
    // As on the CPU, NaN does not affect the range, which always includes 0.
    let replace_nan = |x: ShaderValue, _: &[ShaderValue]| x.is_nan().select(0.to_value(ScalarType::F32), x);
    let minimum = gpu.reduce_middle_axis(ReduceOp::Min, ScalarType::F32, &input_3d, replace_nan)?;
    let maximum = gpu.reduce_middle_axis(ReduceOp::Max, ScalarType::F32, &input_3d, replace_nan)?;

    let scale = gpu.generate(ElementType::F32, &[], |_| {
        let range = maximum.load_scalar().max(0) - minimum.load_scalar().min(0);
        range.gt(0).select(range / 255, 1)
    })?;
    let zero_point = gpu.map(ElementType::U8, &scale, |scale| (-minimum.load_scalar().min(0) / scale).round())?;
    let output = gpu.map(ElementType::U8, input, |x| (x / scale.load_scalar()).round() + zero_point.load_scalar())?;
    Ok(vec![output, scale, zero_point])
}
