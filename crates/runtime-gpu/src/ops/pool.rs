//! MaxPool, AveragePool and LpPool.

use std::sync::Arc;

use veronnx_onnx_ir::ops::{AxisGeometry, Facts, Pool, Pooling};
use veronnx_onnx_ir::{ElementType, Error, Result, Shape, count_elements};
use veronnx_runtime::DeviceTensor;

use super::window::{WindowCoords, to_input_coords};
use crate::context::{Context, Gpu, GpuKernel};
use crate::coordinates::{ravel_index, unravel_index};
use crate::kernel_table::IntegerSupport::NotApplicable;
use crate::kernel_table::KernelTable;
use crate::primitives::ReduceOp;
use crate::scalar_type::ScalarType;
use crate::shader::{ShaderValue, and_all};
use crate::tensor::TensorExt;

/// The maximum number of elements in a window. The kernel iterates over all of them, including padding.
const MAX_TAP_COUNT: usize = 1 << 24;

pub(crate) fn register_kernels(table: KernelTable) -> KernelTable {
    table.register_factory(NotApplicable, build_pool)
}

fn build_pool(gpu: &Gpu, operator: Arc<Pool>, _: Facts<'_>) -> Result<GpuKernel> {
    let kernel_shape = &operator.window.kernel;
    if !count_elements(kernel_shape).is_ok_and(|tap_count| tap_count <= MAX_TAP_COUNT) {
        return Err(Error::unsupported(format_args!(
            "kernel_shape {kernel_shape:?} exceeds the GPU's limit of {MAX_TAP_COUNT} elements per pooling window"
        )));
    }
    Ok(gpu.create_multi_output_kernel(move |gpu, context| run_pool(gpu, &operator, context)))
}

fn run_pool(gpu: &Gpu, operator: &Pool, context: &Context<'_>) -> Result<Vec<DeviceTensor>> {
    let input = context.input(0)?;
    let kernel_shape = &operator.window.kernel;
    let windows = PoolWindows {
        gpu,
        input,
        axes: &operator.window.compute_geometry(&input.shape[2..], kernel_shape)?,
        kernel_shape,
        tap_count: kernel_shape.iter().product(),
        output_shape: context.output_shape(0)?,
    };

    let output = match operator.pooling {
        Pooling::Max => gpu.cast(&windows.reduce(ReduceOp::Max, ScalarType::F32, &|x, _, _| x)?, input.element)?,
        Pooling::Norm(order) => {
            let sums = windows.reduce(ReduceOp::Sum, ScalarType::F32, &|x, _, _| x.abs().powf(order))?;
            gpu.map(input.element, &sums, |sum| sum.powf(order.recip()))?
        }
        Pooling::Average { count_include_pad: include_padding } => {
            let counts = windows.count_elements(include_padding)?;
            let sums = windows.reduce(ReduceOp::Sum, ScalarType::F32, &|x, _, _| x)?;
            gpu.generate_output(context, |coords| sums.load_at(coords) / counts.load_at(coords))?
        }
    };
    if !operator.outputs_indices {
        return Ok(vec![output]);
    }
    let indices = windows.find_indices(&output, operator.column_major)?;
    Ok(vec![output, indices])
}

/// The pooling windows over one input.
struct PoolWindows<'a> {
    gpu: &'a Gpu,
    input: &'a DeviceTensor,
    axes: &'a [AxisGeometry],
    kernel_shape: &'a [usize],
    tap_count: usize,
    output_shape: Shape,
}

impl PoolWindows<'_> {
    /// Returns the spatial input coordinates of element `tap` of the window at the trailing `output_coords`.
    fn find_source(&self, output_coords: &[ShaderValue], tap: ShaderValue) -> WindowCoords {
        let spatial_coords = &output_coords[output_coords.len() - self.axes.len()..];
        to_input_coords(self.axes, spatial_coords, &unravel_index(tap, self.kernel_shape))
    }

    /// Reduces `compute_term(element, output_coords, tap)` over each window, excluding padding.
    fn reduce(
        &self,
        operation: ReduceOp,
        scalar_type: ScalarType,
        compute_term: &dyn Fn(ShaderValue, &[ShaderValue], ShaderValue) -> ShaderValue,
    ) -> Result<DeviceTensor> {
        self.gpu.reduce(operation, scalar_type, &self.output_shape, self.tap_count, &|coords, tap| {
            let source = self.find_source(coords, tap);
            let element = self.input.load_at(&[&coords[..2], &source.coords].concat());
            let term = compute_term(element, coords, tap).convert(scalar_type);
            source.is_valid.select(term, operation.identity(scalar_type))
        })
    }

    /// Returns the divisor of the average for each spatial output position.
    fn count_elements(&self, include_padding: bool) -> Result<DeviceTensor> {
        self.gpu.reduce(ReduceOp::Sum, ScalarType::I32, &self.output_shape[2..], self.tap_count, &|coords, tap| {
            let source = self.find_source(coords, tap);
            if include_padding {
                and_all(
                    source.coords.iter().zip(self.axes).map(|(coord, axis)| coord.lt(axis.input_size + axis.pad_end)),
                )
            } else {
                source.is_valid
            }
        })
    }

    /// Returns the flat input index of the first element of each window that equals its maximum, or -1 if none does.
    fn find_indices(&self, maxima: &DeviceTensor, is_column_major: bool) -> Result<DeviceTensor> {
        let first_taps = self.reduce(ReduceOp::Min, ScalarType::I32, &|x, coords, tap| {
            x.eq_or_both_nan(maxima.load_at(coords)).select(tap, self.tap_count)
        })?;
        self.gpu.generate(ElementType::I64, &self.output_shape, |coords| {
            let tap = first_taps.load_at(coords);
            let mut input_coords = [&coords[..2], &self.find_source(coords, tap).coords].concat();
            let mut input_shape = self.input.shape.clone();
            if is_column_major {
                input_coords[2..].reverse();
                input_shape[2..].reverse();
            }
            tap.lt(self.tap_count).select(ravel_index(&input_coords, &input_shape), -1)
        })
    }
}
