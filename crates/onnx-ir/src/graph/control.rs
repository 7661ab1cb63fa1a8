//! Control flow operations: If, Loop, Scan and SequenceMap.

use super::Graph;

/// An operation that runs subgraphs.
#[derive(Clone, Debug)]
pub enum Control {
    /// Runs the first graph if the node's input is true, and the second otherwise.
    If([Graph; 2]),
    /// Runs a body repeatedly. The node's inputs are the maximum trip count, the condition and the loop-carried values.
    /// The body's inputs are the iteration index, the condition and the loop-carried values.
    /// Its outputs are the condition, the loop-carried values and the scan outputs, which are stacked.
    Loop(Graph),
    /// Runs a body on each slice of the scan inputs. The body's inputs are the state variables and the slices.
    /// Its outputs are the state variables and the scan outputs, which are stacked.
    Scan(Graph, Scan),
    /// SequenceMap: runs a body on each item of the sequence inputs. Other inputs are passed unchanged.
    /// Each output of the body is collected into a sequence.
    Map(Graph),
}

/// The slicing and stacking parameters of a Scan node.
#[derive(Clone, Debug)]
pub struct Scan {
    /// The axis of each scan input. The scan inputs are the node's last inputs.
    pub inputs: Vec<ScanAxis>,
    /// The axis of each scan output. The scan outputs are the node's last outputs.
    pub outputs: Vec<ScanAxis>,
    /// True in opset 8, where the optional first input contains the sequence lengths, and all other values
    /// have a leading batch axis.
    pub batched: bool,
}

/// The axis along which a value is sliced or stacked.
#[derive(Clone, Copy, Debug, Default)]
pub struct ScanAxis {
    /// The index of the axis. A negative index counts from the last axis.
    pub axis: i64,
    /// Whether iteration starts at the end of the axis.
    pub reversed: bool,
}

impl Control {
    pub(super) fn graphs(&self) -> &[Graph] {
        match self {
            Self::If(branches) => branches,
            Self::Loop(body) | Self::Scan(body, _) | Self::Map(body) => std::slice::from_ref(body),
        }
    }

    pub(super) fn graphs_mut(&mut self) -> &mut [Graph] {
        match self {
            Self::If(branches) => branches,
            Self::Loop(body) | Self::Scan(body, _) | Self::Map(body) => std::slice::from_mut(body),
        }
    }
}
