//! Tree ensembles. Three engines compute bit-identical totals:
//!
//! - [`bitmask`] evaluates trees of up to 2,048 leaves on batches,
//! - [`traversal`] evaluates deeper trees, and all trees on small batches,
//! - [`reference`](mod@reference) supports every forest, and is the oracle for the other two.
//!
//! The first two evaluate set tests with the tables of [`category_sets`].

mod bitmask;
mod category_sets;
mod order;
mod reference;
mod steps;
#[cfg(test)]
mod tests;
mod traversal;

use std::sync::Arc;

use fearless_simd::{Level, dispatch};
use veronnx_onnx_ir::forest::Forest;
use veronnx_onnx_ir::ops::Facts;
use veronnx_onnx_ir::ops::ml::{Head, TreeEnsemble};
use veronnx_onnx_ir::{ElementType, Value};
use veronnx_runtime::forest::{Accumulator, AccumulatorValue, CombineOp, FusedForest, LeafTable, ScoreStep};
use veronnx_runtime::{BoxedKernel, make_kernel, single_output};

use self::bitmask::BitmaskEngine;
use self::category_sets::CategorySets;
use self::order::TreeOrder;
use self::traversal::{LeafSource, TraversalEngine, TreeSelection};
use crate::context::{CpuContext, KernelContext, KernelResult};
use crate::conversion::cast;
use crate::ml::head::{Rows, Scorer, predict};
use crate::operands::cast_to_output_type;
use crate::real::Real;
use crate::threads::Workload;

/// The maximum number of totals (rows times targets) in one chunk.
const MAX_CHUNK_TOTALS: usize = 1 << 18;

/// The estimated time to traverse one tree for one row.
const TRAVERSAL_NANOSECONDS: f64 = 10.0;

pub(crate) fn build_tree_ensemble(cpu: &CpuContext, model: Arc<TreeEnsemble>, inputs: Facts<'_>) -> KernelResult {
    build_forest_kernel(cpu, &model, &[], &model.head, inputs)
}

pub(crate) fn build_fused_forest(cpu: &CpuContext, operator: Arc<FusedForest>, inputs: Facts<'_>) -> KernelResult {
    build_forest_kernel(cpu, &operator.ensemble, &operator.steps, &operator.head, inputs)
}

/// Builds a kernel that applies `steps` and then `head` to the raw scores of `model`.
fn build_forest_kernel(
    cpu: &CpuContext,
    model: &Arc<TreeEnsemble>,
    steps: &[ScoreStep],
    head: &Head,
    inputs: Facts<'_>,
) -> KernelResult {
    let input_type = inputs.tensor(0)?.element_type;
    let create_typed_kernel = match (input_type, model.score_type(input_type)) {
        (ElementType::F32, ElementType::F64) => create_kernel::<f32, f64>,
        (ElementType::F32 | ElementType::F16, _) => create_kernel::<f32, f32>,
        (_, ElementType::F64) => create_kernel::<f64, f64>,
        _ => create_kernel::<f64, f32>,
    };
    Ok(create_typed_kernel(cpu.clone(), Arc::clone(model), steps.to_vec(), head.clone()))
}

/// Creates a kernel that compares features as `X` and returns scores of type `S`.
fn create_kernel<X: Real, S: Real>(
    cpu: CpuContext,
    model: Arc<TreeEnsemble>,
    steps: Vec<ScoreStep>,
    head: Head,
) -> BoxedKernel<Value> {
    let level = if cpu.is_reference { None } else { Some(cpu.level()) };
    let evaluator = ForestEvaluator::<X> { steps, ..ForestEvaluator::new(model, S::TYPE, level) };
    make_kernel(move |call: &KernelContext<'_>| {
        let input = cast(call.tensor(0)?, X::TYPE)?;
        let rows = Rows::new(&input, input.values()?);
        let outputs = predict::<X, S>(&cpu, call.control, &evaluator, &head, rows)?;
        match outputs.as_slice() {
            [scores] => single_output(cast_to_output_type(call, scores.tensor()?.clone())?),
            _ => Ok(outputs),
        }
    })
}

struct ForestEvaluator<X: Real> {
    model: Arc<TreeEnsemble>,
    accumulator: Accumulator,
    /// The steps that follow the trees.
    steps: Vec<ScoreStep>,
    /// If this is `None`, the reference engine is used.
    fast_engines: Option<FastEngines<X>>,
}

struct FastEngines<X: Real> {
    traversal: TraversalEngine<X>,
    bitmask: Option<BitmaskEngine<X>>,
    all_trees: TreeSelection,
    /// The trees that `bitmask` does not evaluate.
    remaining_trees: TreeSelection,
}

impl<X: Real> FastEngines<X> {
    /// Returns `None` if the forest is too large for the fast engines.
    fn new(forest: &Forest, accumulator: &Accumulator, level: Level) -> Option<Self> {
        let (sets, rewritten_forest) = CategorySets::extract(forest);
        let sets = Arc::new(sets);
        let forest = rewritten_forest.as_ref().unwrap_or(forest);
        let Some(leaf_tables) = LeafTable::from_forest(forest, accumulator) else {
            let tree_indices = Vec::from_iter(0..forest.trees().len());
            let leaves = LeafSource::Sparse(accumulator);
            let traversal = TraversalEngine::new(forest, &sets, leaves)?;
            let all_trees = traversal.select_trees(&tree_indices, leaves);
            return Some(Self { traversal, bitmask: None, remaining_trees: all_trees.clone(), all_trees });
        };

        let leaves = LeafSource::Dense(&leaf_tables);
        let traversal = TraversalEngine::new(forest, &sets, leaves)?;
        let order = TreeOrder::new(accumulator, &leaf_tables);
        let tree_indices = order.sort_tree_indices(&leaf_tables);

        let (bitmask, remaining_indices) = (accumulator.combine == CombineOp::Add)
            .then(|| BitmaskEngine::compile(level, forest, &sets, &leaf_tables, order))
            // Dividing the trees between two engines reorders them.
            .filter(|(_, remaining_indices)| order == TreeOrder::Any || remaining_indices.is_empty())
            .unwrap_or_else(|| (None, tree_indices.clone()));
        Some(Self {
            all_trees: traversal.select_trees(&tree_indices, leaves),
            remaining_trees: traversal.select_trees(&remaining_indices, leaves),
            traversal,
            bitmask,
        })
    }
}

impl<X: Real> ForestEvaluator<X> {
    /// If `level` is `None`, only the reference engine is used.
    fn new(model: Arc<TreeEnsemble>, score_type: ElementType, level: Option<Level>) -> Self {
        let accumulator = Accumulator::new(&model.forest, score_type);
        let fast_engines = level.and_then(|level| FastEngines::new(&model.forest, &accumulator, level));
        Self { model, accumulator, steps: Vec::new(), fast_engines }
    }

    /// Returns the total of each row and target.
    fn compute_totals(&self, level: Level, rows: Rows<'_, X>) -> Vec<AccumulatorValue> {
        let accumulator = &self.accumulator;
        let mut totals = accumulator.initial_totals.repeat(rows.count);
        match &self.fast_engines {
            None => reference::accumulate_leaves(&self.model.forest, accumulator, rows, &mut totals),
            Some(FastEngines { bitmask: Some(bitmask), traversal, remaining_trees, .. })
                if bitmask.is_faster_than_traversal(rows.count) =>
            {
                bitmask.accumulate_leaves(level, rows, &mut totals);
                traversal.accumulate_leaves(remaining_trees, accumulator, rows, &mut totals);
            }
            Some(FastEngines { traversal, all_trees, .. }) => {
                traversal.accumulate_leaves(all_trees, accumulator, rows, &mut totals);
            }
        }
        totals
    }
}

impl<X: Real, S: Real> Scorer<X, S> for ForestEvaluator<X> {
    fn workload(&self) -> Workload {
        let forest = &self.model.forest;
        let all_trees_nanoseconds = forest.trees().len() as f64 * TRAVERSAL_NANOSECONDS;
        let workload = match &self.fast_engines {
            Some(FastEngines { bitmask: Some(bitmask), traversal, remaining_trees, .. }) => Workload {
                nanoseconds_per_row: bitmask.nanoseconds_per_row()
                    + remaining_trees.len() as f64 * TRAVERSAL_NANOSECONDS,
                max_rows: if remaining_trees.len() == 0 { 2 * bitmask::BLOCK_ROWS } else { traversal.max_chunk_rows() },
            },
            Some(FastEngines { traversal, .. }) => {
                Workload { nanoseconds_per_row: all_trees_nanoseconds, max_rows: traversal.max_chunk_rows() }
            }
            None => Workload { nanoseconds_per_row: all_trees_nanoseconds, max_rows: bitmask::BLOCK_ROWS },
        };
        Workload { max_rows: workload.max_rows.min(MAX_CHUNK_TOTALS / forest.target_count()).max(1), ..workload }
    }

    fn score(&self, level: Level, rows: Rows<'_, X>, scores: &mut [S], class_indices: &mut [usize]) {
        let accumulator = &self.accumulator;
        let target_count = accumulator.initial_totals.len();
        let totals = self.compute_totals(level, rows);
        match accumulator.direct_sum_unit() {
            Some(unit) => dispatch!(level, _ => for (score, &total) in scores.iter_mut().zip(&totals) {
                *score = S::from_f64(Accumulator::decode_sum(total, unit));
            }),
            None => {
                for ((score, &total), target) in scores.iter_mut().zip(&totals).zip((0..target_count).cycle()) {
                    *score = S::from_f64(accumulator.compute_score(total, target));
                }
            }
        }
        steps::apply_steps(level, &self.steps, target_count, scores, class_indices);
    }

    fn predicts_classes(&self) -> bool {
        self.steps.iter().any(|step| matches!(step, ScoreStep::Classify(_)))
    }
}
