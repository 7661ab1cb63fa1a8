//! Builds input batches of any size from one data set.

use std::iter::Cycle;
use std::slice;

use veronnx_onnx_ir::{Result, Signature, Value, ValueSpec, count_elements};

/// The maximum number of distinct batches of one size.
const MAX_BATCH_COUNT: usize = 1024;

/// Input batches of one size. They hold different rows as far as the data allows, so that repeated runs do not train
/// the branch predictor or stay in the cache.
pub struct Batches(Vec<Vec<Value>>);

impl Batches {
    /// Returns the number of rows in `inputs`, if all required inputs share a dynamic and non-empty batch dimension.
    pub fn get_dynamic_batch_size(signature: &Signature, inputs: &[Value]) -> Option<usize> {
        let named_inputs = signature.required_inputs().iter().zip(inputs);
        let mut row_counts = named_inputs.map(|(spec, value)| get_dynamic_row_count(spec, value));
        let first_count = row_counts.next()??;
        row_counts.all(|row_count| row_count == Some(first_count)).then_some(first_count)
    }

    /// Creates batches of `batch_size` rows from `inputs`, and repeats rows if there are too few.
    /// If the model's batch size is fixed, the only batch is `inputs` itself.
    pub fn new(signature: &Signature, inputs: &[Value], batch_size: usize) -> Result<Self> {
        let Some(row_count) = Self::get_dynamic_batch_size(signature, inputs) else {
            return Ok(Self(vec![inputs.to_vec()]));
        };
        let (required_inputs, default_inputs) = inputs.split_at(signature.required_inputs().len());
        // Rejects a batch size that is too large to allocate.
        count_elements(&[batch_size])?;

        let batch_count = (row_count / batch_size.max(1)).clamp(1, MAX_BATCH_COUNT);
        let mut batches = Vec::with_capacity(batch_count);
        for batch_index in 0..batch_count {
            let first_row = batch_index * batch_size;
            let row_indices: Vec<_> = (first_row..first_row + batch_size).map(|row| row % row_count).collect();
            let mut batch = Vec::with_capacity(inputs.len());
            for input in required_inputs {
                batch.push(input.tensor()?.take(0, &row_indices)?.into());
            }
            batch.extend_from_slice(default_inputs);
            batches.push(batch);
        }
        Ok(Self(batches))
    }

    /// The first batch.
    pub fn first(&self) -> &[Value] {
        &self.0[0]
    }

    /// Returns a cursor that cycles through the batches indefinitely.
    pub fn cycle(&self) -> BatchCycle<'_> {
        BatchCycle(self.0.iter().cycle())
    }
}

/// Returns the size of the first axis of `value`, if it is positive and `spec` does not fix it.
fn get_dynamic_row_count(spec: &ValueSpec, value: &Value) -> Option<usize> {
    if let Some(dims) = &spec.fact.tensor().ok()?.dims
        && dims.first()?.size().is_some()
    {
        return None;
    }
    value.tensor().ok()?.shape().first().copied().filter(|&row_count| row_count > 0)
}

/// The cursor that [`Batches::cycle`] returns.
pub struct BatchCycle<'a>(Cycle<slice::Iter<'a, Vec<Value>>>);

impl<'a> BatchCycle<'a> {
    /// Returns the next batch.
    pub fn next_batch(&mut self) -> &'a [Value] {
        self.0.next().map_or(&[], Vec::as_slice)
    }
}
