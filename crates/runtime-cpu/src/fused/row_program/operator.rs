//! The operator and the kernel of a fused row program.

use std::borrow::Cow;
use std::sync::Arc;

use smallvec::SmallVec;
use veronnx_onnx_ir::ops::{BatchAxes, Facts, OperatorKind, OutputFacts};
use veronnx_onnx_ir::{
    Dim, Dims, ElementType, Operator, Result, Tensor, TensorFact, Value, with_stored_type, with_type,
};
use veronnx_runtime::batch_axis::BatchLayout;
use veronnx_runtime::expression::ExprId;
use veronnx_runtime::{Outputs, make_kernel};

use super::expression::{RowExpression, SymbolicTensor};
use super::interpreter::{self, Matrix};
use super::program::Program;
use crate::context::{CpuContext, KernelContext, KernelResult};
use crate::real::Real;
use crate::strides::permute_axes;
use crate::threads::Workload;

const MAX_CHUNK_ROWS: usize = 2048;

/// One item per input or per output.
type PerTensor<T> = SmallVec<[T; 4]>;

#[derive(Debug, PartialEq)]
pub(crate) struct FusedRowProgram {
    /// The float type of all arithmetic. Each input has this type or is boolean.
    pub(super) element_type: ElementType,
    pub(super) expression: RowExpression,
    /// All inputs have the same row count.
    pub(super) input_layouts: Vec<BatchLayout>,
    pub(super) outputs: Vec<ProgramOutput>,
}

#[derive(Debug, PartialEq)]
pub(super) struct ProgramOutput {
    pub layout: BatchLayout,
    pub value: SymbolicTensor,
}

impl Operator for FusedRowProgram {
    fn kind(&self) -> OperatorKind {
        OperatorKind::Other
    }

    fn is_batch_separable(&self, _: Facts<'_>, _: BatchAxes<'_>) -> bool {
        true
    }

    fn infer(&self, inputs: Facts<'_>) -> Result<OutputFacts> {
        let input_layout = &self.input_layouts[0];
        let batch_dim_size = inputs.tensor(0)?.dims.as_ref().and_then(|dims| dims.get(input_layout.axis)?.size());
        let row_count = batch_dim_size.map(|size| size / input_layout.shape[input_layout.axis]);

        let facts = self.outputs.iter().map(|ProgramOutput { layout, value }| {
            let mut dims: Dims = layout.shape.iter().copied().map(Dim::Known).collect();
            dims[layout.axis] = row_count.map(|count| count.saturating_mul(layout.shape[layout.axis])).into();
            TensorFact::new(value.get_element_type(self.element_type), dims).into()
        });
        Ok(facts.collect())
    }
}

pub(crate) fn build_row_program_kernel(cpu: &CpuContext, operator: Arc<FusedRowProgram>, _: Facts<'_>) -> KernelResult {
    let mut output_ids = Vec::new();
    for output in &operator.outputs {
        output_ids.extend_from_slice(output.value.ids.values::<ExprId>()?);
    }
    let cpu = cpu.clone();

    with_type!(operator.element_type, [F32, F64], T => {
        let program = Program::<T>::compile(&operator.expression, &output_ids)?;
        let workload = Workload { nanoseconds_per_row: program.estimate_nanoseconds_per_row(), max_rows: MAX_CHUNK_ROWS };
        Ok(make_kernel(move |context: &KernelContext<'_>| operator.run(&cpu, &program, workload, context)))
    })
}

impl FusedRowProgram {
    fn run<T: Real>(
        &self,
        cpu: &CpuContext,
        program: &Program<T>,
        workload: Workload,
        context: &KernelContext<'_>,
    ) -> Result<Outputs<Value>> {
        let mut inputs = PerTensor::new();
        for (input, layout) in context.tensors().zip(&self.input_layouts) {
            inputs.push(Matrix { values: read_rows::<T>(input?, layout)?, width: layout.elements_per_row() });
        }
        let row_count = inputs[0].values.len() / inputs[0].width;

        let mut outputs = PerTensor::new();
        for output in &self.outputs {
            let width = output.layout.elements_per_row();
            outputs.push(Matrix { values: vec![T::zero(); row_count * width], width });
        }

        let partition = cpu.threads.partition_rows(row_count, workload);
        let mut unassigned_outputs: PerTensor<_> =
            outputs.iter_mut().map(|output| Matrix { values: &mut output.values[..], width: output.width }).collect();
        let chunks = (0..row_count).step_by(partition.chunk_rows).map(move |first_row| {
            let chunk_row_count = partition.chunk_rows.min(row_count - first_row);
            let chunk_outputs = unassigned_outputs.iter_mut().filter_map(|Matrix { values, width }| {
                Some(Matrix { values: values.split_off_mut(..chunk_row_count * *width)?, width: *width })
            });
            (first_row..first_row + chunk_row_count, chunk_outputs.collect::<PerTensor<_>>())
        });
        cpu.threads.try_for_each(context.control, partition, chunks, |(rows, mut chunk_outputs)| {
            let chunk_inputs: PerTensor<_> = inputs
                .iter()
                .map(|&Matrix { ref values, width }| Matrix {
                    values: &values[rows.start * width..rows.end * width],
                    width,
                })
                .collect();
            interpreter::run_program(cpu.level(), program, rows.len(), &chunk_inputs, &mut chunk_outputs);
        })?;

        let mut results = Outputs::new();
        for (index, (matrix, output)) in outputs.into_iter().zip(&self.outputs).enumerate() {
            results.push(output.build_tensor(matrix.values, row_count, &context.output_shape(index)?)?.into());
        }
        Ok(results)
    }
}

impl ProgramOutput {
    /// Builds the output tensor of `shape` from the `values` of `row_count` contiguous rows.
    fn build_tensor<T: Real>(&self, values: Vec<T>, row_count: usize, shape: &[usize]) -> Result<Tensor> {
        let tensor = match &self.value.dictionary {
            None => Tensor::new(shape, values)?,
            Some(dictionary) => with_stored_type!(dictionary.element_type(), E => {
                Tensor::new::<E>(shape, decode_indices(&values, dictionary.values()?))
            })?,
        };
        match self.layout.outer_size() {
            1 => Ok(tensor),
            outer_size => swap_leading_axes(&tensor, row_count, outer_size)?.reshape(shape),
        }
    }
}

/// Returns the elements of `input` as `T`, with each row contiguous.
fn read_rows<'a, T: Real>(input: &'a Tensor, layout: &BatchLayout) -> Result<Cow<'a, [T]>> {
    match layout.outer_size() {
        1 => T::read_tensor(input),
        outer_size => {
            let transposed = swap_leading_axes(input, outer_size, input.len() / layout.elements_per_row())?;
            Ok(Cow::Owned(T::read_tensor(&transposed)?.into_owned()))
        }
    }
}

/// Reshapes `tensor` to `[first_size, second_size, -1]`, and swaps the first two axes.
fn swap_leading_axes(tensor: &Tensor, first_size: usize, second_size: usize) -> Result<Tensor> {
    let inner_size = tensor.len() / (first_size * second_size);
    permute_axes(&tensor.reshape(&[first_size, second_size, inner_size])?, &[1, 0, 2])
}

fn decode_indices<T: Real, E: Clone>(indices: &[T], dictionary: &[E]) -> Vec<E> {
    // Adding 2⁵² moves an integer to the low bits of the mantissa, which is faster than a saturating cast.
    let to_usize = |index: &T| (index.as_f64() + (1u64 << 52) as f64).to_bits() as u32 as usize;
    indices.iter().map(|index| dictionary[to_usize(index)].clone()).collect()
}
