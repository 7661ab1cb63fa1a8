//! Tree ensembles, evaluated by two kernels.
//!
//! Each invocation of the first kernel traverses one group of trees for one row, so the work is parallel over both
//! rows and trees. The second kernel combines the partial totals of each row. Features are compared as ordered
//! integers and leaf values are summed in fixed point, so a sum is bit-identical to the CPU's regardless of how the
//! driver handles NaN, subnormals or the order of additions.

mod kernels;
mod tables;

use std::sync::Arc;

use burn::cubecl::{CubeCount, CubeDim};
use veronnx_onnx_ir::forest::Forest;
use veronnx_onnx_ir::ops::Facts;
use veronnx_onnx_ir::ops::ml::TreeEnsemble;
use veronnx_onnx_ir::{ElementType, Error, Result};
use veronnx_runtime::DeviceTensor;
use veronnx_runtime::forest::{Accumulator, CombineOp};

use self::kernels::{TileLaunch, WORKGROUP_ROWS};
use self::tables::ForestTables;
use super::post_transform::PostTransformKernel;
use super::require_float32_input;
use crate::context::{Gpu, GpuKernel};
use crate::kernel_table::IntegerSupport::NotApplicable;
use crate::kernel_table::KernelTable;
use crate::limits::{MAX_ITERATIONS, MAX_WORKGROUPS, WORKGROUP_SIZE};

/// The maximum size of the buffer of partial totals, in 32-bit words. A larger batch is processed in tiles.
const MAX_PARTIAL_WORDS: usize = 1 << 24;

pub(crate) fn register_kernels(table: KernelTable) -> KernelTable {
    table.register_predictor(NotApplicable, build_tree_ensemble)
}

fn build_tree_ensemble(gpu: &Gpu, model: Arc<TreeEnsemble>, inputs: Facts<'_>) -> Result<GpuKernel> {
    require_float32_input(inputs)?;
    let post_transform = PostTransformKernel::new(gpu, model.head.clone())?;
    let forest = DeviceForest::new(gpu, &model.forest)?;
    Ok(gpu.create_multi_output_kernel(move |gpu, context| {
        let raw_scores = forest.compute_raw_scores(gpu, context.input(0)?, context.output_shape(0)?[0])?;
        post_transform.compute_outputs(gpu, &raw_scores, None)
    }))
}

/// The [`ForestTables`] in device memory, and the parameters of the kernels.
struct DeviceForest {
    nodes: DeviceTensor,
    leaf_values: DeviceTensor,
    groups: DeviceTensor,
    targets: DeviceTensor,
    staged_features: DeviceTensor,
    /// The number of feature columns that a workgroup reserves memory for.
    staging_capacity: usize,
    condition_bits: u32,
    group_count: usize,
    target_count: usize,
    lane_count: usize,
    combine: CombineOp,
    unit_exponent: i32,
    divisor: f32,
}

impl DeviceForest {
    fn new(gpu: &Gpu, forest: &Forest) -> Result<Self> {
        let accumulator = Accumulator::new(forest, ElementType::F32);
        let unit = accumulator.unit.ok_or_else(|| {
            Error::unsupported("the range of the leaf values is too wide for the GPU's 64-bit fixed-point sum")
        })?;
        let tree_count = forest.trees().len();
        if tree_count == 0 {
            return Err(Error::unsupported("the GPU does not support a tree ensemble with no trees"));
        }

        let max_staged_features =
            1 << (gpu.adapter.workgroup_memory_bytes / size_of::<u32>() / (WORKGROUP_ROWS + 2)).ilog2();
        let tables = ForestTables::new(forest, &accumulator, max_staged_features);
        let Some(tables) = tables.filter(|tables| tables.group_count <= MAX_WORKGROUPS) else {
            return Err(Error::unsupported(format_args!(
                "tree ensemble exceeds the GPU's limits: {tree_count} trees with {} splits need more than \
                 {MAX_WORKGROUPS} workgroups, {MAX_ITERATIONS} loop iterations or 32-bit node links",
                forest.branches().len()
            )));
        };

        let staged_count = tables.staged_features.len();
        Ok(Self {
            nodes: gpu.upload_table(&tables.nodes)?,
            leaf_values: gpu.upload_table(&tables.leaf_values)?,
            groups: gpu.upload_table(&tables.groups)?,
            targets: gpu.upload_table(&tables.targets)?,
            staged_features: gpu.upload_table(&tables.staged_features)?,
            staging_capacity: if staged_count == 0 { 0 } else { staged_count.max(32).next_power_of_two() },
            condition_bits: tables.condition_bits,
            group_count: tables.group_count,
            target_count: forest.target_count(),
            lane_count: tables.lane_count,
            combine: accumulator.combine,
            unit_exponent: unit.log2().round() as i32,
            divisor: accumulator.divisor as f32,
        })
    }

    fn compute_raw_scores(&self, gpu: &Gpu, input: &DeviceTensor, row_count: usize) -> Result<DeviceTensor> {
        let feature_count = input.shape.last().copied().unwrap_or(1);
        let words_per_row = 2 * self.group_count * self.lane_count;
        let max_tile_rows =
            (MAX_PARTIAL_WORDS / words_per_row).clamp(1, MAX_WORKGROUPS * WORKGROUP_ROWS).min(row_count);
        let partials = gpu.allocate(ElementType::U32, &[max_tile_rows, words_per_row])?;
        let raw_scores = gpu.allocate(ElementType::F32, &[row_count, self.target_count])?;

        let workgroup_height = self.group_count.next_power_of_two().min(WORKGROUP_SIZE / WORKGROUP_ROWS);
        let grid_height = self.group_count.div_ceil(workgroup_height);
        let cache_key =
            format!("forest {workgroup_height} {} {} {:?}", self.staging_capacity, self.lane_count, self.combine);
        for first_row in (0..row_count).step_by(max_tile_rows) {
            gpu.launch_cube(&cache_key, max_tile_rows.min(row_count - first_row), |tile_row_count| {
                kernels::traverse_trees::launch(
                    gpu.client(),
                    CubeCount::Static(tile_row_count.div_ceil(WORKGROUP_ROWS).max(1) as u32, grid_height as u32, 1),
                    CubeDim::new_2d(WORKGROUP_ROWS as u32, workgroup_height as u32),
                    gpu.as_single_binding(input)?,
                    gpu.as_single_binding(&self.nodes)?,
                    gpu.as_single_binding(&self.leaf_values)?,
                    gpu.as_single_binding(&self.groups)?,
                    gpu.as_single_binding(&self.staged_features)?,
                    gpu.as_single_binding(&partials)?,
                    TileLaunch::new(first_row, tile_row_count, feature_count),
                    self.group_count,
                    self.condition_bits,
                    self.staging_capacity,
                    self.lane_count,
                    self.combine,
                );

                let (grid, workgroup_size) = gpu.compute_launch_size(tile_row_count * self.target_count);
                kernels::reduce_partials::launch(
                    gpu.client(),
                    grid,
                    workgroup_size,
                    gpu.as_single_binding(&partials)?,
                    gpu.as_single_binding(&self.targets)?,
                    gpu.as_single_binding(&raw_scores)?,
                    TileLaunch::new(first_row, tile_row_count, self.target_count),
                    self.unit_exponent,
                    self.divisor,
                    self.combine,
                );
                Ok(())
            })?;
        }
        Ok(raw_scores)
    }
}
