//! Einsum, computed as a sequence of pairwise contractions.

use veronnx_onnx_ir::ops::{Einsum, Equation, Label};
use veronnx_onnx_ir::{Element, Error, Result, Shape, Tensor, check_allocation};

use crate::context::{CpuContext, KernelContext};
use crate::conversion::cast;
use crate::number::{Number, with_number};
use crate::operands::{cast_to_output_type, promote_type};
use crate::strides::{StridedRuns, Strides, compute_strides};

/// A tensor with an equation label for each axis.
struct LabeledTensor {
    tensor: Tensor,
    labels: Vec<Label>,
}

pub(crate) fn run_einsum(_: &CpuContext, operator: &Einsum, call: &KernelContext<'_>) -> Result<Tensor> {
    let equation = operator
        .resolve_equation(call.facts)?
        .ok_or_else(|| Error::backend("the ranks of the Einsum inputs are not known"))?;
    let one = cast(&Tensor::scalar(1), promote_type(call.tensor(0)?)?.element_type())?;
    let mut product = LabeledTensor { tensor: one, labels: Vec::new() };
    for (index, (tensor, labels)) in call.tensors().zip(&equation.inputs).enumerate() {
        let operand = LabeledTensor { tensor: promote_type(tensor?)?.into_owned(), labels: labels.clone() };
        let labels = equation.remaining_labels(index);
        let tensor = with_number!(operand.tensor, T => contract_pair::<T>(&equation, &product, &operand, &labels))?;
        product = LabeledTensor { tensor, labels };
    }
    cast_to_output_type(call, product.tensor)
}

/// Multiplies `left` by `right` and sums over every label that is not in `output_labels`.
fn contract_pair<T: Number>(
    equation: &Equation,
    left: &LabeledTensor,
    right: &LabeledTensor,
    output_labels: &[Label],
) -> Result<Tensor> {
    let to_shape =
        |labels: &[Label]| labels.iter().map(|label| equation.sizes[label].size().unwrap_or(0)).collect::<Shape>();
    let is_used = |label: &Label| left.labels.contains(label) || right.labels.contains(label);
    let loop_labels: Vec<_> = equation.sizes.keys().copied().filter(is_used).collect();
    let output_shape = to_shape(output_labels);

    // The strides of axes that share a label are added, which iterates over their diagonal.
    let compute_loop_strides = |shape: &[usize], labels: &[Label]| -> Strides {
        let axis_strides = compute_strides(shape, shape.len());
        let sum_strides = |loop_label: &Label| -> isize {
            labels.iter().zip(&axis_strides).filter(|&(label, _)| label == loop_label).map(|(_, stride)| stride).sum()
        };
        loop_labels.iter().map(sum_strides).collect()
    };
    let strides = [
        compute_loop_strides(left.tensor.shape(), &left.labels),
        compute_loop_strides(right.tensor.shape(), &right.labels),
        compute_loop_strides(&output_shape, output_labels),
    ];
    let runs = StridedRuns::new(&to_shape(&loop_labels), [0; 3], strides.each_ref().map(Strides::as_slice));
    let run_len = runs.len;
    let [left_step, right_step, sum_step] = runs.steps.map(isize::unsigned_abs);

    let left = left.tensor.values::<T>()?;
    let right = right.tensor.values::<T>()?;
    let mut sums = vec![T::Wide::default(); check_allocation(T::Wide::TYPE, &output_shape)?];
    for [left_start, right_start, sum_start] in runs {
        for index in 0..run_len {
            let sum = &mut sums[sum_start + index * sum_step];
            let product = left[left_start + index * left_step]
                .widen()
                .scalar_mul(right[right_start + index * right_step].widen());
            *sum = sum.scalar_add(product);
        }
    }
    Tensor::new(&output_shape, sums.into_iter().map(T::narrow).collect())
}
