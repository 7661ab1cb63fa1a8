//! The trait that pipeline steps implement.

use std::fmt::Debug;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value as Json;

use crate::message_pack::{decode, encode};
use crate::onnx::{Graph, Variable};
use crate::pfa::Document;
use crate::{Column, ColumnType, Error, Result};

/// A fitted function from columns to columns, in which rows are independent.
///
/// A pipeline saves the transform through serde. It calls the other methods only with inputs that
/// [`output_types`](Self::output_types) has accepted, and validates their results. On other inputs they may panic or
/// not terminate.
///
/// ```
/// use serde::{Deserialize, Serialize};
/// use veronnx_export::onnx::{Graph, Variable};
/// use veronnx_export::{DataType, Column, ColumnType, Precision, Result, Transform, expect_single_input};
///
/// #[derive(Debug, Serialize, Deserialize)]
/// struct SquareRoot;
///
/// impl Transform for SquareRoot {
///     const KIND: &str = "example.square_root";
///
///     fn output_types(&self, inputs: &[ColumnType]) -> Result<Vec<ColumnType>> {
///         expect_single_input(inputs)?.expect_numbers(1)?;
///         Ok(vec![DataType::F64.into()])
///     }
///
///     fn apply(&self, inputs: &[Column]) -> Result<Vec<Column>> {
///         let roots = inputs[0].numbers::<f64>()?.iter().map(|x| x.sqrt()).collect();
///         Ok(vec![Column::new(1, roots)?])
///     }
///
///     fn to_onnx(&self, graph: &mut Graph, inputs: &[Variable], types: &[ColumnType]) -> Result<Vec<Variable>> {
///         let x = graph.convert(inputs[0], types[0], Precision::Double);
///         Ok(vec![graph.add_node("Sqrt", &[x])])
///     }
/// }
/// ```
pub trait Transform: Serialize + DeserializeOwned + Debug + Send + Sync + 'static {
    /// The name of this type in saved pipelines. Names without a dot are reserved for veronnx.
    const KIND: &str;

    /// Whether the outputs replace the whole table. By default they are added to it.
    const DROPS_OTHER_COLUMNS: bool = false;

    /// Returns the output types, or an error if `inputs` or the transform's parameters are invalid.
    fn output_types(&self, inputs: &[ColumnType]) -> Result<Vec<ColumnType>>;

    /// Computes the outputs.
    fn apply(&self, inputs: &[Column]) -> Result<Vec<Column>>;

    /// Adds the nodes that compute the outputs. An [unsupported](crate::ErrorKind::Unsupported) error means that there
    /// is no ONNX form, at least for these `types` and this opset.
    #[expect(unused_variables, reason = "the names document the method")]
    fn to_onnx(&self, graph: &mut Graph, inputs: &[Variable], types: &[ColumnType]) -> Result<Vec<Variable>> {
        Err(Error::unsupported("the transform cannot be exported to ONNX"))
    }

    /// Returns an expression for each output. An [unsupported](crate::ErrorKind::Unsupported) error means that there is
    /// no PFA form.
    #[expect(unused_variables, reason = "the names document the method")]
    fn to_pfa(&self, document: &mut Document, inputs: &[Json], types: &[ColumnType]) -> Result<Vec<Json>> {
        Err(Error::unsupported("the transform cannot be exported to PFA"))
    }
}

/// Returns the only element of `inputs`, or an error if their count is not 1.
pub fn expect_single_input(inputs: &[ColumnType]) -> Result<ColumnType> {
    if let &[input] = inputs { Ok(input) } else { Err(Error::mismatch("number of inputs", 1, inputs.len())) }
}

/// An object-safe [`Transform`]. That trait's constants and serde's methods rule out `dyn`.
pub(crate) trait AnyTransform: Debug + Send + Sync {
    fn kind(&self) -> &'static str;
    fn drops_other_columns(&self) -> bool;
    fn save(&self) -> Result<Vec<u8>>;
    fn output_types(&self, inputs: &[ColumnType]) -> Result<Vec<ColumnType>>;
    fn apply(&self, inputs: &[Column]) -> Result<Vec<Column>>;
    fn to_onnx(&self, graph: &mut Graph, inputs: &[Variable], types: &[ColumnType]) -> Result<Vec<Variable>>;
    fn to_pfa(&self, document: &mut Document, inputs: &[Json], types: &[ColumnType]) -> Result<Vec<Json>>;
}

impl<T: Transform> AnyTransform for T {
    fn kind(&self) -> &'static str {
        T::KIND
    }

    fn drops_other_columns(&self) -> bool {
        T::DROPS_OTHER_COLUMNS
    }

    fn save(&self) -> Result<Vec<u8>> {
        // Otherwise an unreadable file would be noticed only after the trained model is gone.
        let bytes = encode(self)?;
        decode::<T>(&bytes, "the saved transform cannot be deserialized").map(|_| bytes)
    }

    fn output_types(&self, inputs: &[ColumnType]) -> Result<Vec<ColumnType>> {
        Transform::output_types(self, inputs)
    }

    fn apply(&self, inputs: &[Column]) -> Result<Vec<Column>> {
        Transform::apply(self, inputs)
    }

    fn to_onnx(&self, graph: &mut Graph, inputs: &[Variable], types: &[ColumnType]) -> Result<Vec<Variable>> {
        Transform::to_onnx(self, graph, inputs, types)
    }

    fn to_pfa(&self, document: &mut Document, inputs: &[Json], types: &[ColumnType]) -> Result<Vec<Json>> {
        Transform::to_pfa(self, document, inputs, types)
    }
}
