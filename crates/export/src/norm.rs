//! Vector norms.

use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

use crate::Real;
use crate::onnx::{Graph, Variable};
use crate::pfa::Document;
use crate::pfa::expression::{array_of, if_else, map};

/// A vector norm. The norm of a row that contains NaN is NaN.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Norm {
    /// The sum of the absolute values.
    L1,
    /// The Euclidean length.
    L2,
    /// The largest absolute value.
    Max,
}

/// These methods omit the square root of [`L2`](Self::L2), which a comparison does not need.
impl Norm {
    pub(crate) fn compute_without_root<T: Real>(self, row: impl Iterator<Item = T>) -> T {
        match self {
            Self::L1 => row.map(T::abs).sum(),
            Self::L2 => row.map(|x| x * x).sum(),
            Self::Max => row.map(T::abs).fold(T::zero(), |max, x| if x > max || x.is_nan() { x } else { max }),
        }
    }

    pub(crate) fn to_onnx_without_root(self, graph: &mut Graph, column: Variable) -> Variable {
        let terms =
            if self == Self::L2 { graph.add_node("Mul", &[column, column]) } else { graph.add_node("Abs", &[column]) };
        let sum = graph.reduce("ReduceSum", terms);
        if self != Self::Max {
            return sum;
        }
        // Runtimes disagree on the maximum of a row with NaN, but not on its sum.
        let has_nan = graph.add_node("IsNaN", &[sum]);
        let max_magnitude = graph.reduce("ReduceMax", terms);
        graph.add_node("Where", &[has_nan, sum, max_magnitude])
    }

    pub(crate) fn to_pfa_without_root(self, document: &mut Document, row: Json) -> Json {
        let terms = map(json!("row"), if self == Self::L2 { json!({"*": ["x", "x"]}) } else { json!({"m.abs": "x"}) });
        let sum = json!({"a.sum": [terms]});
        let (name, body) = match self {
            Self::L1 => ("sumOfSizes", sum),
            Self::L2 => ("sumOfSquares", sum),
            Self::Max => ("largestSize", if_else(json!({"impute.isnan": [sum]}), sum, json!({"a.max": [terms]}))),
        };
        document.call(name, json!({"params": [{"row": array_of("double")}], "ret": "double", "do": [body]}), &[row])
    }
}
