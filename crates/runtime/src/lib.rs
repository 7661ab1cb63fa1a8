//! The traits, graph passes, planner and executor that backends share.
//!
//! Callers see a [`Backend`], which loads a model into a [`Session`]. A backend that is built
//! from kernels implements [`Device`] instead. [`Engine`] then supplies the graph passes, the
//! planner and the executor that turn the device into a backend.
#![forbid(unsafe_code)]

mod backend;
pub mod batch_axis;
mod batch_split;
mod device;
mod empty_loop;
mod engine;
mod executor;
pub mod expression;
pub mod forest;
mod host_placement;
mod invoke;
pub mod passes;
mod plan;
mod planner;
mod registry;
mod run_options;
mod shape_cache;
#[cfg(test)]
mod test_support;
pub mod trace;

pub use backend::{Activity, Backend, LoadOptions, Observer, Placement, PlannedNode, Session, resolve_thread_count};
pub use device::{
    Accelerator, BoxedKernel, Device, DeviceTensor, Host, Kernel, KernelContext, Outputs, make_kernel, single_output,
};
pub use engine::Engine;
pub use executor::MAX_LOOP_ITERATIONS;
pub use registry::Registry;
pub use run_options::{RunControl, RunOptions};
