//! Launch limits that hold on every adapter.

/// The maximum number of loop iterations in one kernel invocation. Mesa's lavapipe silently exits all loops of an
/// invocation after 65,535 iterations, so longer work is split across invocations.
pub(crate) const MAX_ITERATIONS: usize = 60_000;

/// The maximum number of workgroups along one dimension of a launch.
pub(crate) const MAX_WORKGROUPS: usize = 65_535;

/// The number of invocations in a workgroup.
pub(crate) const WORKGROUP_SIZE: usize = 256;
