//! Partitions the output of a large product into blocks of rows and columns, and distributes them over threads.

use std::ops::Range;

use ndarray::{ArrayViewMut2, Axis, s};
use veronnx_onnx_ir::Result;
use veronnx_runtime::RunControl;

use super::{BLOCK_ROWS, TILE_ROWS};
use crate::context::CpuContext;
use crate::threads::Partition;

/// Blocks start at multiples of this many columns, which is a whole number of tiles for every element type.
const COLUMN_ALIGNMENT: usize = 64;

/// The maximum number of elements in a block, so that they are still in cache when the block is complete.
const MAX_BLOCK_ELEMENTS: usize = 48 << 10;

/// With several blocks per thread, the load stays balanced even if one thread is delayed.
const BLOCKS_PER_THREAD: usize = 3;

/// A rectangular block of the output.
pub(super) struct Block<'a, T> {
    pub first_row: usize,
    pub first_column: usize,
    pub rows: Vec<&'a mut [T]>,
}

struct BlockSize {
    height: usize,
    width: usize,
}

fn compute_block_size(row_count: usize, column_count: usize, thread_count: usize) -> BlockSize {
    let strip_count = column_count.div_ceil(COLUMN_ALIGNMENT);
    let target_block_count = if thread_count > 1 { thread_count * BLOCKS_PER_THREAD } else { 1 };

    let row_block_count = row_count
        .div_ceil(BLOCK_ROWS + BLOCK_ROWS / 8)
        .max(target_block_count.div_ceil(strip_count.max(1)).min(thread_count));
    let height = row_count.div_ceil(row_block_count).next_multiple_of(TILE_ROWS).max(1);

    let column_block_count = (height * column_count)
        .div_ceil(MAX_BLOCK_ELEMENTS)
        .max(target_block_count.div_ceil(row_block_count))
        .next_multiple_of(if row_block_count < target_block_count { thread_count } else { 1 });
    BlockSize { height, width: strip_count.div_ceil(column_block_count).max(1) * COLUMN_ALIGNMENT }
}

/// Calls `compute_block` on blocks that cover `columns` of `output`, a matrix of `row_count` rows.
/// [`Block::first_column`] is relative to `columns.start`. `epilogue` then receives each contiguous slice of the block.
#[expect(clippy::too_many_arguments, reason = "the arguments are independent of each other")]
pub(super) fn for_each_block<T: Send>(
    cpu: &CpuContext,
    control: &RunControl<'_>,
    output: &mut [T],
    row_count: usize,
    columns: Range<usize>,
    total_nanoseconds: f64,
    compute_block: &(dyn Fn(Block<'_, T>) + Sync),
    epilogue: &(dyn Fn(&mut [T]) + Sync),
) -> Result<()> {
    let shape = (row_count, output.len() / row_count.max(1));
    let Ok(output) = ArrayViewMut2::from_shape(shape, output) else { return Ok(()) };
    let thread_count = cpu.threads.choose_thread_count(total_nanoseconds);
    let BlockSize { height, width } = compute_block_size(row_count, columns.len(), thread_count);

    // The blocks are in column-major order, so that consecutive blocks share their weights.
    let column_bands = output.slice_move(s![.., columns]).into_axis_chunks_iter_mut(Axis(1), width).enumerate();
    let blocks = column_bands.flat_map(|(column_index, band)| {
        let blocks = band.into_axis_chunks_iter_mut(Axis(0), height).enumerate();
        blocks.map(move |(row_index, block)| (row_index, column_index, block))
    });
    let partition = Partition { chunk_rows: height, thread_count };
    cpu.threads.try_for_each(control, partition, blocks, |(row_index, column_index, mut block)| {
        let rows = block.outer_iter_mut().filter_map(|row| row.into_slice()).collect();
        compute_block(Block { first_row: row_index * height, first_column: column_index * width, rows });
        if let Some(elements) = block.as_slice_mut() {
            epilogue(elements);
        } else {
            for row in block.outer_iter_mut().filter_map(|row| row.into_slice()) {
                epilogue(row);
            }
        }
    })
}
