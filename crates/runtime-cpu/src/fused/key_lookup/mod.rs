//! Fuses a LabelEncoder with the int64 arithmetic that computes its keys, as in a CatBoost model with categories.
//!
//! Each key is a sum of terms, modulo 2^64. The kernel computes the keys of a few rows at a time, in cache.

mod kernel;
mod pattern;

use std::sync::Arc;

use veronnx_onnx_ir::ops::ml::Lookup;
use veronnx_onnx_ir::ops::{BatchAxes, Facts, OperatorKind, OutputFacts, single_output};
use veronnx_onnx_ir::{Dim, ElementType, Error, Operator, Result, TensorFact};

pub(crate) use self::kernel::build_key_lookup_kernel;
pub(super) use self::pattern::match_lookup;

/// The inputs are matrices. One with a single row is broadcast.
#[derive(Debug, PartialEq)]
pub(crate) struct FusedKeyLookup {
    lookup: Arc<Lookup>,
    input_widths: Vec<usize>,
    /// One formula per output column.
    keys: Vec<KeyFormula>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct InputColumn {
    input_index: usize,
    column_index: usize,
}

/// An int64 column times a coefficient.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Product {
    column: InputColumn,
    coefficient: i64,
}

/// Equals `coefficient` where a floating-point column exceeds `threshold`, and 0 elsewhere.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Step {
    column: InputColumn,
    threshold: f64,
    coefficient: i64,
}

/// The terms of one key.
#[derive(Debug, Default, PartialEq)]
struct KeyFormula {
    constant: i64,
    products: Vec<Product>,
    steps: Vec<Step>,
}

impl Operator for FusedKeyLookup {
    fn kind(&self) -> OperatorKind {
        OperatorKind::Other
    }

    fn is_batch_separable(&self, _: Facts<'_>, batch_axes: BatchAxes<'_>) -> bool {
        batch_axes.iter().all(|&axis| axis == Some(0))
    }

    fn infer(&self, inputs: Facts<'_>) -> Result<OutputFacts> {
        let mut row_dim = Dim::from(1usize);
        for (input, &width) in inputs.tensors().zip(&self.input_widths) {
            let Some([input_row_dim, column_dim]) = input?.dims.as_deref() else {
                return Err(Error::invalid("the operands of a key must be matrices"));
            };
            column_dim.unify(&width.into(), "number of columns")?;
            if row_dim.size() == Some(1) {
                row_dim = input_row_dim.clone();
            } else if input_row_dim.size() != Some(1) {
                row_dim = row_dim.unify(input_row_dim, "number of rows")?;
            }
        }
        let value_type = self.lookup.find_table(ElementType::I64)?.values.element_type();
        single_output(TensorFact::from_dims(value_type, [row_dim, self.keys.len().into()]))
    }
}
