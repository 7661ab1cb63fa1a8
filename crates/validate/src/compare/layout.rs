//! Maps the elements of an output to the rows of its batch.

use veronnx_onnx_ir::Value;
use veronnx_runtime::Session;

use super::align::to_matrix;
use crate::batches::Batches;
use crate::scenario::DataSet;

/// With at least this many rows, the median and the standard deviation are computed per column.
pub(super) const MIN_ROWS_FOR_COLUMN_STATISTICS: usize = 10;

/// Views a tensor as a matrix with one row per index of its batch axis. The other axes are flattened into columns.
#[derive(Clone, Copy)]
pub(super) struct RowLayout {
    pub row_count: usize,
    pub column_count: usize,
    /// The product of the sizes after the batch axis.
    row_stride: usize,
}

impl RowLayout {
    pub fn new(shape: &[usize], batch_axis: usize) -> Self {
        let row_count = shape.get(batch_axis).copied().unwrap_or(1);
        let outer_size: usize = shape.iter().take(batch_axis).product();
        let row_stride: usize = shape.iter().skip(batch_axis + 1).product();
        Self { row_count, column_count: outer_size * row_stride, row_stride }
    }

    /// The row of the element at the row-major `index`.
    pub fn row(self, index: usize) -> usize {
        index / self.row_stride % self.row_count
    }

    /// The column of the element at the row-major `index`.
    pub fn column(self, index: usize) -> usize {
        index / (self.row_stride * self.row_count) * self.row_stride + index % self.row_stride
    }

    /// The row-major index of an element.
    pub fn index(self, row: usize, column: usize) -> usize {
        (column / self.row_stride * self.row_count + row) * self.row_stride + column % self.row_stride
    }
}

/// Returns the axis with one index per input row, if any, for each of the `outputs` that `session` returned
/// for `inputs`.
pub(crate) fn find_batch_axes(session: &dyn Session, inputs: &[Value], outputs: &[Value]) -> Vec<Option<usize>> {
    let row_count = DataSet::count_rows(inputs);
    let candidate_axes: Vec<_> = outputs.iter().map(|output| find_axes_of_size(output, row_count)).collect();
    // A fixed axis may have the size of the batch by coincidence. A run with one row fewer distinguishes the two.
    let is_ambiguous = row_count > 1 && candidate_axes.iter().any(|axes| axes.len() > 1);
    let smaller_outputs = if is_ambiguous { run_with_batch_size(session, inputs, row_count - 1) } else { None };

    let mut batch_axes = Vec::new();
    for (index, axes) in candidate_axes.iter().enumerate() {
        batch_axes.push(match smaller_outputs.as_ref().and_then(|outputs| outputs.get(index)) {
            Some(output) => find_axes_of_size(output, row_count - 1).into_iter().find(|axis| axes.contains(axis)),
            None => axes.first().copied(),
        });
    }
    batch_axes
}

/// Returns `None` if the model's batch size is fixed, or if the run fails.
fn run_with_batch_size(session: &dyn Session, inputs: &[Value], batch_size: usize) -> Option<Vec<Value>> {
    Batches::get_dynamic_batch_size(session.signature(), inputs)?;
    let batches = Batches::new(session.signature(), inputs, batch_size).ok()?;
    session.run(batches.first()).ok()
}

/// For a sequence of tensors, only the first item is examined.
fn find_axes_of_size(value: &Value, size: usize) -> Vec<usize> {
    match (to_matrix(value), value) {
        (Some(tensor), _) => (0..tensor.rank()).filter(|&axis| tensor.shape()[axis] == size).collect(),
        (None, Value::Sequence(items)) => items.get(0).map(|item| find_axes_of_size(&item, size)).unwrap_or_default(),
        (None, Value::Optional(Some(item))) => find_axes_of_size(item, size),
        (None, _) => Vec::new(),
    }
}
