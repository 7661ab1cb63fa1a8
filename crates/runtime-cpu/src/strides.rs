//! Iteration over strided views of tensors: broadcasts, slices and transposes.

use fearless_simd::dispatch;
use smallvec::{SmallVec, smallvec};
use veronnx_onnx_ir::{Element, Result, Shape, Tensor, with_stored_type};

use crate::context::CpuContext;
use crate::fill::{FillFn, PASS_NANOSECONDS};

/// A matrix whose rows are shorter than this is processed column by column.
const SHORT_RUN: usize = 8;
/// The run length at which the per-run overhead becomes negligible.
pub(crate) const LONG_RUN: usize = 256;

/// The stride of each axis, in elements.
pub(crate) type Strides = SmallVec<[isize; 4]>;

/// Returns the row-major strides of `shape`, left-padded to `rank` axes.
/// An axis of size 1 has stride 0, so it broadcasts.
pub(crate) fn compute_strides(shape: &[usize], rank: usize) -> Strides {
    let mut strides = smallvec![0; rank];
    let mut step = 1;
    for (stride, &size) in strides.iter_mut().rev().zip(shape.iter().rev()) {
        *stride = if size == 1 { 0 } else { step };
        step *= size as isize;
    }
    strides
}

/// Iterates over a shape in row-major order, in the longest runs that have a constant stride in all `N` operands.
/// Each item holds the start offset of one run in every operand.
#[derive(Clone)]
pub(crate) struct StridedRuns<const N: usize> {
    /// The number of elements in a run.
    pub len: usize,
    /// Each operand's stride within a run.
    pub steps: [isize; N],
    outer: SmallVec<[Axis<N>; 4]>,
    next: Option<[usize; N]>,
}

#[derive(Clone, Copy)]
struct Axis<const N: usize> {
    size: usize,
    steps: [isize; N],
    index: usize,
}

impl<const N: usize> StridedRuns<N> {
    pub fn new(shape: &[usize], starts: [usize; N], strides: [&[isize]; N]) -> Self {
        let mut axes: SmallVec<[Axis<N>; 4]> = SmallVec::new();
        for (index, &size) in shape.iter().enumerate().filter(|&(_, &size)| size != 1) {
            let steps = strides.map(|strides| strides[index]);
            match axes.last_mut() {
                Some(outer) if outer.steps == steps.map(|step| step * size as isize) => {
                    *outer = Axis { size: outer.size * size, steps, index: 0 };
                }
                _ => axes.push(Axis { size, steps, index: 0 }),
            }
        }
        let (len, steps) = axes.pop().map_or((1, [1; N]), |run| (run.size, run.steps));
        Self { len, steps, outer: axes, next: (!shape.contains(&0)).then_some(starts) }
    }

    /// Returns the size and the operand strides of every axis except the innermost.
    pub fn outer_axes(&self) -> impl Iterator<Item = (usize, [isize; N])> {
        self.outer.iter().map(|axis| (axis.size, axis.steps))
    }

    /// Splits `chunk`, which starts at element `offset`, at run boundaries.
    /// Calls `visit` with the start offsets in the operands and the output slice of each segment.
    #[inline]
    pub fn visit_segments<T>(&self, offset: usize, mut chunk: &mut [T], mut visit: impl FnMut([usize; N], &mut [T])) {
        let (mut runs, mut skipped) = self.seek(offset);
        while !chunk.is_empty()
            && let Some(starts) = runs.next()
        {
            let segment;
            (segment, chunk) = chunk.split_at_mut(chunk.len().min(self.len - skipped));
            visit(
                std::array::from_fn(|operand| {
                    starts[operand].wrapping_add_signed(skipped as isize * self.steps[operand])
                }),
                segment,
            );
            skipped = 0;
        }
    }

    /// Returns the runs starting with the one that contains `element_index`, and the index within that run.
    fn seek(&self, element_index: usize) -> (Self, usize) {
        let mut runs = self.clone();
        let mut run = element_index / self.len;
        for axis in runs.outer.iter_mut().rev().take_while(|_| element_index > 0) {
            axis.index = run % axis.size;
            run /= axis.size;
            for (start, step) in runs.next.iter_mut().flatten().zip(axis.steps) {
                *start = start.wrapping_add_signed(axis.index as isize * step);
            }
        }
        (runs, element_index % self.len)
    }

    /// Returns the offset of every element in each operand.
    pub fn into_offsets(self) -> impl Iterator<Item = [usize; N]> {
        let len = self.len as isize;
        let steps = self.steps;
        self.flat_map(move |starts| {
            (0..len).map(move |index| {
                std::array::from_fn(|operand| starts[operand].wrapping_add_signed(index * steps[operand]))
            })
        })
    }

    /// Creates the runs for operands with the shapes `operands`, each broadcast to `shape`.
    pub fn broadcast(shape: &[usize], operands: [&[usize]; N]) -> Self {
        let strides = operands.map(|operand| compute_strides(operand, shape.len()));
        Self::new(shape, [0; N], strides.each_ref().map(|strides| strides.as_slice()))
    }
}

impl<const N: usize> Iterator for StridedRuns<N> {
    type Item = [usize; N];

    #[inline]
    fn next(&mut self) -> Option<[usize; N]> {
        let current = self.next.take()?;
        let mut next = current;
        for axis in self.outer.iter_mut().rev() {
            axis.index += 1;
            let index_delta = if axis.index < axis.size { 1 } else { 1 - axis.size as isize };
            for (start, step) in next.iter_mut().zip(axis.steps) {
                *start = start.wrapping_add_signed(index_delta * step);
            }
            if axis.index < axis.size {
                self.next = Some(next);
                break;
            }
            axis.index = 0;
        }
        Some(current)
    }
}

/// Applies `combine` to each pair of elements of `left` and `right`, both broadcast to `shape`.
pub(crate) fn zip_broadcast<A: Element, B: Element, O: Element>(
    cpu: &CpuContext,
    [left, right]: [&Tensor; 2],
    shape: &[usize],
    combine: impl Fn(&A, &B) -> O + Sync,
) -> Result<Tensor> {
    let runs = StridedRuns::broadcast(shape, [left.shape(), right.shape()]);
    let len = runs.len;
    let steps = runs.steps;
    let left = left.values::<A>()?;
    let right = right.values::<B>()?;

    let combine_slices = |left: &[A], right: &[B], out: &mut [O]| {
        dispatch!(cpu.level(), _ => for (out, (left, right)) in out.iter_mut().zip(left.iter().zip(right)) {
            *out = combine(left, right);
        });
    };
    let fill_output = |granularity, fill: FillFn<'_, O>| {
        Tensor::new(shape, cpu.fill_parallel(shape.iter().product(), granularity, PASS_NANOSECONDS, fill))
    };

    match runs.outer.as_slice() {
        // `right` is one short row that is broadcast over a matrix: tile it to form long runs.
        [rows]
            if (1..LONG_RUN).contains(&len) && rows.size > 8 && steps == [1, 1] && rows.steps == [len as isize, 0] =>
        {
            let tiled: Vec<_> = right.iter().cycle().take(LONG_RUN.next_multiple_of(len)).cloned().collect();
            fill_output(len, &|offset, out| {
                for (left, out) in left[offset..].chunks(tiled.len()).zip(out.chunks_mut(tiled.len())) {
                    combine_slices(left, &tiled, out);
                }
            })
        }
        [rows] if len < SHORT_RUN => {
            let [left_row_stride, right_row_stride] = rows.steps.map(isize::unsigned_abs);
            let [left_step, right_step] = steps.map(isize::unsigned_abs);
            fill_output(len, &|offset, out| {
                for column in 0..len {
                    let left = &left[offset / len * left_row_stride + column * left_step..];
                    let right = &right[offset / len * right_row_stride + column * right_step..];
                    for row in 0..out.len() / len {
                        out[row * len + column] = combine(&left[row * left_row_stride], &right[row * right_row_stride]);
                    }
                }
            })
        }
        _ => fill_output(1, &|offset, out| {
            runs.visit_segments(offset, out, |[left_start, right_start], out| {
                let left_scalar = left[left_start].clone();
                let right_scalar = right[right_start].clone();
                match steps {
                    [1, 1] => combine_slices(&left[left_start..], &right[right_start..], out),
                    [1, _] => {
                        for (out, left) in out.iter_mut().zip(&left[left_start..]) {
                            *out = combine(left, &right_scalar);
                        }
                    }
                    [_, 1] => {
                        for (out, right) in out.iter_mut().zip(&right[right_start..]) {
                            *out = combine(&left_scalar, right);
                        }
                    }
                    _ => out.fill(combine(&left_scalar, &right_scalar)),
                }
            });
        }),
    }
}

/// Copies the view of `source` that `start`, `shape` and `strides` describe into a contiguous tensor.
pub(crate) fn copy_strided(source: &Tensor, shape: &[usize], start: usize, strides: &[isize]) -> Result<Tensor> {
    fn copy_runs<T: Element>(source: &[T], runs: StridedRuns<1>, shape: &[usize]) -> Result<Tensor> {
        let len = runs.len;
        let [step] = runs.steps;
        let mut values = Vec::with_capacity(shape.iter().product());
        for [start] in runs {
            match step {
                0 => values.resize(values.len() + len, source[start].clone()),
                1 => values.extend_from_slice(&source[start..][..len]),
                _ => values
                    .extend((0..len as isize).map(|index| source[start.wrapping_add_signed(index * step)].clone())),
            }
        }
        Tensor::new(shape, values)
    }
    let runs = StridedRuns::new(shape, [start], [strides]);
    if runs.len == source.len() && runs.steps == [1] && runs.outer.is_empty() {
        return source.reshape(shape);
    }
    with_stored_type!(source.element_type(), T => copy_runs::<T>(source.values()?, runs, shape))
}

/// Broadcasts `source` to `shape`.
pub(crate) fn broadcast_to(source: &Tensor, shape: &[usize]) -> Result<Tensor> {
    copy_strided(source, shape, 0, &compute_strides(source.shape(), shape.len()))
}

/// Reorders the axes of `source` by `permutation`.
pub(crate) fn permute_axes(source: &Tensor, permutation: &[usize]) -> Result<Tensor> {
    let (shape, strides) = permute_layout(source.shape(), permutation);
    copy_strided(source, &shape, 0, &strides)
}

/// Returns the sizes and strides of `shape`, reordered by `permutation`.
pub(crate) fn permute_layout(shape: &[usize], permutation: &[usize]) -> (Shape, Strides) {
    let strides = compute_strides(shape, shape.len());
    permutation.iter().map(|&axis| (shape[axis], strides[axis])).unzip()
}

/// Returns the offset under `strides` of every element of a tensor of shape `sizes`, in row-major order.
pub(crate) fn list_offsets(sizes: &[usize], strides: &[isize]) -> Vec<usize> {
    StridedRuns::new(sizes, [0], [strides]).into_offsets().map(|[offset]| offset).collect()
}

/// Converts a row-major `index` into coordinates within the shape `sizes`.
pub(crate) fn unravel_index(mut index: usize, sizes: &[usize]) -> Shape {
    let mut coordinates = Shape::from_slice(sizes);
    for (coordinate, size) in coordinates.iter_mut().zip(sizes).rev() {
        *coordinate = index % size;
        index /= size;
    }
    coordinates
}
