//! The input of a comparison.

use veronnx_onnx_ir::{Signature, Value};

use super::align::TensorPair;
use super::layout::RowLayout;

/// The expected and the actual value of one output.
#[derive(Clone, Copy, Debug)]
pub struct OutputPair<'a> {
    /// The index of the data set.
    pub data_set_index: usize,
    /// The output's name.
    pub name: &'a str,
    /// The expected value.
    pub expected: &'a Value,
    /// The value that the backend returned.
    pub actual: &'a Value,
    /// The axis with one index per row of the batch. No outliers are tolerated in an output without a batch axis.
    pub batch_axis: Option<usize>,
}

impl<'a> OutputPair<'a> {
    /// Creates a pair for data set 0, with axis 0 as the batch axis.
    pub fn new(name: &'a str, expected: &'a Value, actual: &'a Value) -> Self {
        Self { data_set_index: 0, name, expected, actual, batch_axis: Some(0) }
    }

    /// Pairs each of the `actual` outputs of a run with its `expected` value, and skips the outputs that have none.
    pub(crate) fn zip_outputs(
        signature: &'a Signature,
        expected: &'a [Option<Value>],
        actual: &'a [Value],
        batch_axes: &'a [Option<usize>],
    ) -> impl Iterator<Item = Self> {
        signature.outputs.iter().zip(actual).enumerate().filter_map(move |(index, (spec, actual))| {
            let expected = expected.get(index)?.as_ref()?;
            let batch_axis = batch_axes.get(index).copied().unwrap_or(Some(0));
            Some(Self { batch_axis, ..Self::new(&spec.name, expected, actual) })
        })
    }

    /// Uses axis 0 if the tensors of `pair` do not have the batch axis.
    pub(super) fn get_row_layout(&self, pair: &TensorPair) -> RowLayout {
        let batch_axis = self.batch_axis.filter(|&axis| axis < pair.expected.rank());
        RowLayout::new(pair.expected.shape(), batch_axis.unwrap_or(0))
    }
}
