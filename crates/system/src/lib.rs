//! Operating system services, and the process-wide state that they need.
#![forbid(unsafe_code)]

mod atomic_file;
mod cgroup;

pub use atomic_file::{AtomicFile, WriteBarrier, discard_pending_files, get_parent_directory};
pub use cgroup::read_available_bytes;
