//! The layouts of a [`Forest`](veronnx_onnx_ir::forest::Forest) that the CPU and GPU tree engines share, and the fused
//! operators around it.

mod accumulator;
mod columns;
mod flat_tree;
mod fused;
mod splits;

pub use accumulator::{Accumulator, AccumulatorValue, CombineOp, LeafTable};
pub use columns::{ColumnBlock, FusedColumns};
pub use flat_tree::{FlatNode, FlatTree};
pub use fused::{ClassRule, FusedForest, ScoreStep};
pub use splits::{Feature, SetSplit, Split};
