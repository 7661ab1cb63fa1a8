//! The input matrix of a forest, with one column of category indices instead of each one-hot encoding.

use std::sync::Arc;

use smallvec::smallvec;
use veronnx_onnx_ir::ops::ml::OneHotEncoder;
use veronnx_onnx_ir::ops::{BatchAxes, Facts, OperatorKind, OutputFacts};
use veronnx_onnx_ir::{Dim, ElementType, Error, Operator, Result, TensorFact};

/// The columns that one input of [`FusedColumns`] supplies.
#[derive(Debug, PartialEq)]
pub enum ColumnBlock {
    /// The elements of each row of the input.
    Numbers {
        /// The number of elements per row.
        width: usize,
        /// The types that the input is cast to, in order. The last is the type of the matrix.
        casts: Vec<ElementType>,
    },
    /// The index of the column in which the encoder would write 1, or its column count for an unknown category.
    CategoryIndices(Arc<OneHotEncoder>),
}

impl ColumnBlock {
    /// Returns the number of columns.
    pub fn width(&self) -> usize {
        match self {
            Self::Numbers { width, .. } => *width,
            Self::CategoryIndices(_) => 1,
        }
    }
}

/// Concatenates one block of columns per input. The first axis of each input is its rows.
#[derive(Debug, PartialEq)]
pub struct FusedColumns {
    /// The block of each input.
    pub blocks: Vec<ColumnBlock>,
    /// The element type of the output.
    pub element_type: ElementType,
}

impl Operator for FusedColumns {
    fn kind(&self) -> OperatorKind {
        OperatorKind::Other
    }

    fn is_batch_separable(&self, _: Facts<'_>, batch_axes: BatchAxes<'_>) -> bool {
        batch_axes.iter().all(|&axis| axis == Some(0))
    }

    fn infer(&self, inputs: Facts<'_>) -> Result<OutputFacts> {
        let mut row_count = None;
        for input_index in 0..self.blocks.len() {
            let dims = inputs.tensor(input_index)?.dims.as_ref();
            let Some(size) = dims.and_then(|dims| dims.first()?.size()) else { continue };
            let expected = *row_count.get_or_insert(size);
            if size != expected {
                return Err(Error::mismatch("size of axis 0", expected, size));
            }
        }
        let width: usize = self.blocks.iter().map(ColumnBlock::width).sum();
        Ok(smallvec![TensorFact::from_dims(self.element_type, [Dim::from(row_count), width.into()]).into()])
    }
}
