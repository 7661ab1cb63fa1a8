//! Padding and cropping.

use veronnx_onnx_ir::ops::{CenterCropPad, Pad, PadMode};
use veronnx_onnx_ir::{Element, Error, Result, Shape, Tensor, check_allocation, with_stored_type};

use crate::context::{CpuContext, KernelContext};
use crate::conversion::cast;
use crate::strides::{StridedRuns, compute_strides};

pub(crate) fn run_pad(cpu: &CpuContext, operator: &Pad, call: &KernelContext<'_>) -> Result<Tensor> {
    let pads = operator.resolve_pads(call.facts)?.unwrap_or_default();
    let shape = call.output_shape(0)?;
    if operator.0 == PadMode::Constant {
        return pad_constant(cpu, call.tensor(0)?, &pads, call.optional_tensor(2)?.filter(|value| !value.is_empty()));
    }

    let crops: Vec<_> = pads.iter().map(|axis_pads| axis_pads.map(|pad| pad.min(0))).collect();
    let cropped = pad_constant(cpu, call.tensor(0)?, &crops, None)?;
    let mut source_indices = Vec::with_capacity(pads.len());
    for (axis, [start_pad, _]) in pads.iter().enumerate() {
        let input_size = cropped.shape()[axis];
        let indices =
            (0..shape[axis] as i64).map(|index| operator.0.resolve_index(index - start_pad.max(&0), input_size));
        let Some(indices) = indices.collect() else {
            return Err(Error::input(format_args!("axis {axis} is empty, so it can only be padded in constant mode")));
        };
        source_indices.push(indices);
    }
    gather_axes(cpu, &cropped, &source_indices)
}

pub(crate) fn run_center_crop_pad(cpu: &CpuContext, _: &CenterCropPad, call: &KernelContext<'_>) -> Result<Tensor> {
    let input = call.tensor(0)?;
    pad_constant(cpu, input, &CenterCropPad::compute_pads(input.shape(), &call.output_shape(0)?), None)
}

/// Pads `source` with `value`, which defaults to 0. `pads` holds `[start, end]` for each axis; a negative pad crops.
pub(super) fn pad_constant(
    cpu: &CpuContext,
    source: &Tensor,
    pads: &[[i64; 2]],
    value: Option<&Tensor>,
) -> Result<Tensor> {
    if pads.iter().all(|axis_pads| *axis_pads == [0; 2]) {
        return Ok(source.clone());
    }

    let compute_shape = |map_pad: fn(i64) -> i64| -> Shape {
        let axes = source.shape().iter().zip(pads);
        axes.map(|(&size, &[start, end])| {
            map_pad(start).saturating_add(map_pad(end)).saturating_add(size as i64).max(0) as usize
        })
        .collect()
    };
    let shape = compute_shape(|pad| pad);
    let copied_shape = compute_shape(|pad| pad.min(0));
    check_allocation(source.element_type(), &shape)?;

    // A negative start pad moves the start of the copy in the source, and a positive one moves it in the output.
    let source_strides = compute_strides(source.shape(), shape.len());
    let output_strides = compute_strides(&shape, shape.len());
    let compute_start = |strides: &[isize], sign: i64| {
        if copied_shape.contains(&0) {
            return 0;
        }
        pads.iter().zip(strides).map(|([start, _], &stride)| (sign * start).max(0) as usize * stride as usize).sum()
    };
    let starts = [compute_start(&source_strides, -1), compute_start(&output_strides, 1)];
    let runs = StridedRuns::new(&copied_shape, starts, [&source_strides, &output_strides]);

    let value = cast(value.unwrap_or(&Tensor::zeros(source.element_type(), &[])?), source.element_type())?;
    with_stored_type!(source.element_type(), T => {
        copy_with_padding::<T>(cpu, source.values()?, value.item::<T>().cloned()?, runs, &shape)
    })
}

/// Returns a tensor of `shape` that holds the `runs` of `source`, and `value` everywhere else.
fn copy_with_padding<T: Element>(
    cpu: &CpuContext,
    source: &[T],
    value: T,
    runs: StridedRuns<2>,
    shape: &[usize],
) -> Result<Tensor> {
    let mut output = cpu.buffers.take::<T>(shape.iter().product());
    let run_len = runs.len;
    let mut written_len = 0;
    // Runs are in output order, so only the gaps between them are filled with `value`.
    let mut copy_run = |[source_start, output_start]: [usize; 2], len: usize| {
        output[written_len..output_start].fill(value.clone());
        output[output_start..][..len].clone_from_slice(&source[source_start..][..len]);
        written_len = output_start + len;
    };
    if runs.steps == [1, 1] {
        for starts in runs {
            copy_run(starts, run_len);
        }
    } else {
        runs.into_offsets().for_each(|offsets| copy_run(offsets, 1));
    }
    output[written_len..].fill(value);
    Tensor::new(shape, output)
}

/// Gathers from `source` along all axes at once. `axis_indices` holds the source indices of each axis.
pub(super) fn gather_axes(cpu: &CpuContext, source: &Tensor, axis_indices: &[Vec<usize>]) -> Result<Tensor> {
    let Some((columns, outer_indices)) = axis_indices.split_last() else { return Ok(source.clone()) };
    let shape: Shape = axis_indices.iter().map(Vec::len).collect();
    let output_len = check_allocation(source.element_type(), &shape)?;
    let column_runs = Vec::from_iter(columns.chunk_by(|column, next| column + 1 == *next));

    let mut row_starts = vec![0];
    for (indices, stride) in outer_indices.iter().zip(compute_strides(source.shape(), source.rank())) {
        row_starts = row_starts
            .iter()
            .flat_map(|start| indices.iter().map(move |index| start + index * stride.unsigned_abs()))
            .collect();
    }

    with_stored_type!(source.element_type(), T => {
        let values = source.values::<T>()?;
        Tensor::new(&shape, cpu.fill_parallel(output_len, columns.len(), 0.3, &|offset, out| {
            gather_rows(values, &row_starts[offset / columns.len()..], columns, &column_runs, out);
        }))
    })
}

/// Copies `columns` of the source rows at `row_starts` to `out`. `column_runs` splits `columns` into consecutive runs.
fn gather_rows<T: Element>(
    source: &[T],
    row_starts: &[usize],
    columns: &[usize],
    column_runs: &[&[usize]],
    out: &mut [T],
) {
    for (row, start) in row_starts.iter().enumerate().take(out.len() / columns.len()) {
        let (written, out) = out.split_at_mut(row * columns.len());
        let mut out = &mut out[..columns.len()];
        if row > 0 && row_starts[row - 1] == *start {
            out.clone_from_slice(&written[written.len() - columns.len()..]);
            continue;
        }
        // Runs that average fewer than 8 elements are faster to copy element by element.
        if 8 * column_runs.len() > columns.len() {
            for (out, column) in out.iter_mut().zip(columns) {
                out.clone_from(&source[start + column]);
            }
            continue;
        }
        for run in column_runs {
            let segment;
            (segment, out) = out.split_at_mut(run.len());
            segment.clone_from_slice(&source[start + run[0]..][..run.len()]);
        }
    }
}
