//! Fuses a subgraph that computes on narrow rows into one node.
//!
//! For rows of a few elements, the time of a kernel is mostly per-row overhead. [`regions`] finds the nodes that can
//! be fused, [`translate`] writes each element that they compute for one row as a value of a scalar [`expression`],
//! and the [`interpreter`] runs the resulting [`program`] with one row per SIMD lane. Data movement nodes need no
//! instructions, and no intermediate tensor is allocated.

mod builder;
mod expression;
mod interpreter;
mod operator;
mod program;
mod regions;
mod translate;

pub(crate) use self::operator::build_row_program_kernel;
pub(super) use self::regions::fuse_regions;
