//! The parallel primitives from which the traced kernels are built: generate, map, scatter and reduce.

use veronnx_onnx_ir::{ElementType, Result, count_elements};
use veronnx_runtime::DeviceTensor;

use crate::context::{Context, Gpu};
use crate::coordinates::{replace_coord, unravel_index};
use crate::limits::WORKGROUP_SIZE;
use crate::scalar_type::ScalarType;
use crate::shader::{Operand, ShaderValue, emit_loop, emit_statement, emit_store};
use crate::tensor::TensorExt;

/// The default number of terms that one invocation reduces.
pub(crate) const CHUNK_SIZE: usize = 64;

/// The maximum number of terms that one invocation reduces.
const MAX_CHUNK_SIZE: usize = 8 << 10;

/// The maximum number of partial results of a reduction, unless [`MAX_CHUNK_SIZE`] requires more.
const MAX_PARTIAL_RESULTS: usize = 1 << 24;

/// The binary operation of a reduction.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ReduceOp {
    Sum,
    Product,
    Min,
    Max,
    LogSumExp,
}

impl ReduceOp {
    /// Returns the result of an empty reduction.
    pub fn identity(self, scalar_type: ScalarType) -> ShaderValue {
        match self {
            Self::Sum => 0.to_value(scalar_type),
            Self::Product => 1.to_value(scalar_type),
            Self::Min => ShaderValue::max_value(scalar_type),
            Self::Max | Self::LogSumExp => ShaderValue::min_value(scalar_type),
        }
    }

    pub fn combine(self, left: ShaderValue, right: ShaderValue) -> ShaderValue {
        match self {
            Self::Sum => left + right,
            Self::Product => left * right,
            Self::Min => left.min(right),
            Self::Max => left.max(right),
            Self::LogSumExp => {
                let maximum = left.max(right);
                maximum.is_finite().select(maximum + (-(left - right).abs()).exp().ln_1p(), maximum)
            }
        }
    }
}

impl Gpu {
    /// Launches one invocation per element of `shape`. `trace_body` receives its coordinates and row-major index.
    fn launch_per_element(&self, shape: &[usize], trace_body: impl FnOnce(&[ShaderValue], ShaderValue)) -> Result<()> {
        let invocation_count = count_elements(shape)?;
        if invocation_count == 0 {
            return Ok(());
        }
        self.launch_shader(invocation_count.div_ceil(WORKGROUP_SIZE), |workgroup_index, local_index| {
            let index = workgroup_index * WORKGROUP_SIZE as i32 + local_index;
            let is_out_of_range = index.gt(invocation_count - 1);
            emit_statement(format_args!("if ({is_out_of_range}) {{ return; }}"));
            trace_body(&unravel_index(index, shape), index);
        })
    }

    /// Creates a tensor by evaluating `compute_element` at the coordinates of each element.
    pub(crate) fn generate(
        &self,
        element_type: ElementType,
        shape: &[usize],
        compute_element: impl FnOnce(&[ShaderValue]) -> ShaderValue,
    ) -> Result<DeviceTensor> {
        let output = self.allocate(element_type, shape)?;
        self.launch_per_element(shape, |coords, index| emit_store(&output, index, compute_element(coords)))?;
        Ok(output)
    }

    /// Calls [`generate`](Self::generate) with the type and shape of the first output of `context`.
    pub(crate) fn generate_output(
        &self,
        context: &Context<'_>,
        compute_element: impl FnOnce(&[ShaderValue]) -> ShaderValue,
    ) -> Result<DeviceTensor> {
        self.generate(context.output_type(0)?, &context.output_shape(0)?, compute_element)
    }

    /// Applies `function` to each element of `input`.
    pub(crate) fn map(
        &self,
        output_type: ElementType,
        input: &DeviceTensor,
        function: impl FnOnce(ShaderValue) -> ShaderValue,
    ) -> Result<DeviceTensor> {
        let output = self.generate(output_type, &[input.len()], |coords| function(input.load(coords[0])))?;
        Ok(output.reshape(&input.shape))
    }

    /// Converts `input` to `output_type`. Launches nothing if the types are equal.
    pub(crate) fn cast(&self, input: &DeviceTensor, output_type: ElementType) -> Result<DeviceTensor> {
        if input.element == output_type { Ok(input.clone()) } else { self.map(output_type, input, |x| x) }
    }

    /// Writes one update to `output` for each element of `update_shape`.
    ///
    /// `compute_update` returns a row-major index into `output` and the value. A negative index skips the update.
    pub(crate) fn scatter(
        &self,
        output: &DeviceTensor,
        update_shape: &[usize],
        compute_update: impl FnOnce(&[ShaderValue]) -> (ShaderValue, ShaderValue),
    ) -> Result<()> {
        self.launch_per_element(update_shape, |coords, _| {
            let (index, value) = compute_update(coords);
            let is_skipped = index.lt(0);
            emit_statement(format_args!("if ({is_skipped}) {{ return; }}"));
            emit_store(output, index, value);
        })
    }

    /// For each element of `shape`, reduces `compute_term(coords, index)` over the indices `0..term_count`.
    ///
    /// The terms are combined in order if there are at most [`CHUNK_SIZE`].
    pub(crate) fn reduce(
        &self,
        operation: ReduceOp,
        scalar_type: ScalarType,
        shape: &[usize],
        term_count: usize,
        compute_term: &dyn Fn(&[ShaderValue], ShaderValue) -> ShaderValue,
    ) -> Result<DeviceTensor> {
        let output_len = count_elements(shape)?;
        let chunk_count = term_count
            .div_ceil(CHUNK_SIZE)
            .min(MAX_PARTIAL_RESULTS / output_len.max(1))
            .max(term_count.div_ceil(MAX_CHUNK_SIZE))
            .max(1);

        let partials = self.generate(scalar_type.to_element_type(), &[shape, &[chunk_count]].concat(), |coords| {
            // The chunks are interleaved, so that adjacent invocations read adjacent terms.
            let output_coords = &coords[..shape.len()];
            let chunk = coords[shape.len()];
            let chunk_len = ((term_count + chunk_count - 1).to_value(ScalarType::I32) - chunk) / chunk_count;
            emit_loop(chunk_len, operation.identity(scalar_type), |accumulator, step| {
                let term = compute_term(output_coords, chunk + step * chunk_count);
                operation.combine(accumulator, term.convert(scalar_type))
            })
        })?;
        if chunk_count == 1 {
            return Ok(partials.reshape(shape));
        }

        let totals = self.reduce(operation, scalar_type, &[output_len], chunk_count, &|coords, chunk| {
            partials.load(coords[0] * chunk_count + chunk)
        })?;
        Ok(totals.reshape(shape))
    }

    /// Reduces `compute_term(element, coords)` along axis 1 of a rank-3 `input`. That axis is kept with size 1.
    pub(crate) fn reduce_middle_axis(
        &self,
        operation: ReduceOp,
        scalar_type: ScalarType,
        input: &DeviceTensor,
        compute_term: impl Fn(ShaderValue, &[ShaderValue]) -> ShaderValue,
    ) -> Result<DeviceTensor> {
        let shape = [input.shape[0], 1, input.shape[2]];
        self.reduce(operation, scalar_type, &shape, input.shape[1], &|coords, index| {
            let input_coords = replace_coord(coords, 1, index);
            compute_term(input.load_at(&input_coords), &input_coords)
        })
    }
}
