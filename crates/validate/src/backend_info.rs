//! What results record about a backend: its identity, and the placement of nodes.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};
use veronnx_runtime::{Backend, Placement, PlannedNode};

/// Identifies a backend in results.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BackendInfo {
    /// The backend's name, such as `cpu`.
    #[serde(rename = "backend")]
    pub name: String,
    /// A description of the processor or adapter.
    pub hardware: String,
}

impl BackendInfo {
    /// Returns the name and hardware of `backend`.
    pub fn from_backend(backend: &dyn Backend) -> Self {
        Self { name: backend.name().to_owned(), hardware: backend.hardware() }
    }
}

/// The placement of a model's nodes on an accelerated backend.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Placements {
    /// The number of nodes, excluding host nodes that only compute shapes or attach labels.
    #[serde(rename = "total")]
    pub node_count: usize,
    /// The number of nodes that run on the device.
    #[serde(rename = "on_device")]
    pub device_node_count: usize,
    /// The nodes that fall back to the CPU.
    pub fallbacks: Vec<Fallback>,
}

/// A node that runs on the CPU although the backend has a device.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fallback {
    /// The node's name.
    pub node: String,
    /// The node's operator type.
    pub op_type: String,
    /// The reason that the device does not support the node.
    pub reason: String,
}

impl Placements {
    /// Summarises the placement of `nodes`.
    pub fn from_nodes(nodes: &[PlannedNode]) -> Self {
        let mut device_node_count = 0;
        let mut fallbacks = Vec::new();
        for node in nodes {
            match &node.placement {
                Placement::Host => {}
                Placement::Device => device_node_count += 1,
                Placement::Fallback(reason) => fallbacks.push(Fallback {
                    node: node.name.clone(),
                    op_type: node.op_type.clone(),
                    reason: reason.clone(),
                }),
            }
        }
        Self { node_count: device_node_count + fallbacks.len(), device_node_count, fallbacks }
    }
}

impl Display for Placements {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.device_node_count, self.node_count)?;
        if self.device_node_count == 0 {
            f.write_str(", ran on the CPU")?;
        }
        Ok(())
    }
}
