//! Fuses CDist and TopK into a k-nearest-neighbor search that never stores the full distance matrix.

use std::sync::Arc;

use fearless_simd::Level;
use smallvec::smallvec;
use veronnx_onnx_ir::ops::{BatchAxes, CDist, Extreme, Facts, OperatorKind, OutputFacts, TopK};
use veronnx_onnx_ir::{ElementType, Node, Operator, Result, Tensor, TensorFact, with_type};
use veronnx_runtime::make_kernel;
use veronnx_runtime::passes::{Fusion, PatternContext, get_operator};

use crate::context::{CpuContext, KernelContext, KernelResult};
use crate::gemm::Panels;
use crate::ops::top_k::select_top_k;
use crate::real::Real;
use crate::threads::Workload;

const OP_TYPE: &str = "Nearest";

/// The number of rows whose distances to all points are stored at a time.
const TILE_ROW_COUNT: usize = 24;
const MAX_CHUNK_ROWS: usize = 384;

/// Has the inputs of a CDist and the outputs of a TopK.
#[derive(Debug, PartialEq)]
pub(crate) struct FusedKnn {
    distance: Arc<CDist>,
    neighbor_count: usize,
    /// The constant value of the second input.
    points: Tensor,
}

impl Operator for FusedKnn {
    fn kind(&self) -> OperatorKind {
        OperatorKind::Other
    }

    fn is_batch_separable(&self, _: Facts<'_>, _: BatchAxes<'_>) -> bool {
        true
    }

    fn infer(&self, inputs: Facts<'_>) -> Result<OutputFacts> {
        let distance_facts = self.distance.infer(inputs)?;
        let row_dim = distance_facts[0].tensor()?.dims.as_ref().map_or(None.into(), |dims| dims[0].clone());
        let make_fact =
            |element_type| TensorFact::from_dims(element_type, [row_dim.clone(), self.neighbor_count.into()]).into();
        Ok(smallvec![make_fact(self.points.element_type()), make_fact(ElementType::I64)])
    }
}

/// Matches a TopK that selects the smallest distances in each row of a CDist.
pub(super) fn match_top_k(context: &PatternContext<'_>, node: &Node) -> Option<Fusion> {
    get_operator::<TopK>(node).filter(|top_k| top_k.extreme == Extreme::Smallest && matches!(top_k.axis, -1 | 1))?;
    let (distance, distance_node) = context.get_single_use_operator::<CDist>(node.inputs[0])?;

    let (Some(k_input), Some(points)) =
        (context.get_constant(node.inputs[1]), context.get_constant(distance_node.inputs[1]))
    else {
        return context.reject(node, "K and the points are not both constant");
    };
    let neighbor_count = usize::try_from(*k_input.item::<i64>().ok()?).ok().filter(|&count| count > 0)?;
    if points.is_empty() || points.shape().first() < Some(&neighbor_count) {
        return None;
    }

    let operator = FusedKnn { distance, neighbor_count, points: points.clone() };
    Some(Fusion::new(OP_TYPE, operator, &distance_node.inputs, &[distance_node]))
}

pub(crate) fn build_knn_kernel(cpu: &CpuContext, operator: Arc<FusedKnn>, _: Facts<'_>) -> KernelResult {
    with_type!(operator.points.element_type(), [F32, F64], T => build_typed_kernel::<T>(cpu.clone(), &operator))
}

fn build_typed_kernel<T: Real>(cpu: CpuContext, operator: &FusedKnn) -> KernelResult {
    let search = NeighborSearch {
        points: Panels::<T>::from_points(&operator.points)?,
        point_count: operator.points.shape()[0],
        feature_count: operator.points.shape()[1],
        neighbor_count: operator.neighbor_count,
        is_squared: operator.distance.squared,
    };

    Ok(make_kernel(move |context: &KernelContext<'_>| {
        let input = context.tensor(0)?.values::<T>()?;
        let row_count = input.len() / search.feature_count;
        let mut distances = vec![T::zero(); row_count * search.neighbor_count];
        let mut indices = vec![0; row_count * search.neighbor_count];

        let workload =
            Workload { nanoseconds_per_row: 2.0 * search.points.nanoseconds_per_row(), max_rows: MAX_CHUNK_ROWS };
        let partition = cpu.threads.partition_rows(row_count, workload);
        let output_chunk_len = partition.chunk_rows * search.neighbor_count;
        let output_chunks = distances.chunks_mut(output_chunk_len).zip(indices.chunks_mut(output_chunk_len));
        let chunks = input.chunks(partition.chunk_rows * search.feature_count).zip(output_chunks);
        cpu.threads.try_for_each(context.control, partition, chunks, |(rows, (distances, indices))| {
            search.find_neighbors(cpu.level(), rows, distances, indices);
        })?;

        Ok(smallvec![context.make_output(distances)?.into(), context.make_output(indices)?.into()])
    }))
}

struct NeighborSearch<T: Real> {
    points: Panels<T>,
    point_count: usize,
    feature_count: usize,
    neighbor_count: usize,
    is_squared: bool,
}

impl<T: Real> NeighborSearch<T> {
    /// Writes the `distances` and `indices` of the nearest points to each of `rows`.
    fn find_neighbors(&self, level: Level, rows: &[T], distances: &mut [T], indices: &mut [i64]) {
        let row_count = rows.len() / self.feature_count;
        let mut squared_distances = vec![T::zero(); TILE_ROW_COUNT.min(row_count) * self.point_count];

        let output_tile_len = TILE_ROW_COUNT * self.neighbor_count;
        let output_tiles = distances.chunks_mut(output_tile_len).zip(indices.chunks_mut(output_tile_len));
        for (tile, (distances, indices)) in rows.chunks(TILE_ROW_COUNT * self.feature_count).zip(output_tiles) {
            let squared_distances = &mut squared_distances[..tile.len() / self.feature_count * self.point_count];
            self.points.compute_squared_distances(level, tile, squared_distances);

            let (nearest_squares, nearest_indices) =
                select_top_k(level, squared_distances, self.point_count, self.neighbor_count, Extreme::Smallest);
            indices.copy_from_slice(&nearest_indices);
            for (distance, square) in distances.iter_mut().zip(nearest_squares) {
                *distance = if self.is_squared { square } else { square.sqrt() };
            }
        }
    }
}
