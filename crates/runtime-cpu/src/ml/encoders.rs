//! Category encoders and map operators.

use std::sync::Arc;

use veronnx_onnx_ir::ops::Facts;
use veronnx_onnx_ir::ops::ml::{CastMap, DictVectorizer, Lookup, OneHotEncoder, ZipMap};
use veronnx_onnx_ir::{Error, Result, Sequence, Tensor};
use veronnx_runtime::{make_kernel, single_output};

use crate::context::{CpuContext, KernelContext, KernelResult};
use crate::conversion::cast;
use crate::keys::KeyIndex;

pub(crate) fn build_lookup(_: &CpuContext, operator: Arc<Lookup>, inputs: Facts<'_>) -> KernelResult {
    let table = operator.find_table(inputs.tensor(0)?.element_type)?;
    let keys = KeyIndex::new(&table.keys, table.bitwise)?;
    let values = table.values.clone();
    Ok(make_kernel(move |call: &KernelContext<'_>| {
        let input = call.tensor(0)?;
        single_output(values.take(0, &keys.find_indices(input)?)?.reshape(input.shape())?)
    }))
}

/// Finds the column in which a OneHotEncoder writes 1.
pub(crate) struct OneHotColumns {
    categories: KeyIndex,
    category_count: usize,
    allow_unknown: bool,
}

impl OneHotColumns {
    pub fn new(operator: &OneHotEncoder) -> Result<Self> {
        let categories = KeyIndex::new(&operator.categories, false)?;
        Ok(Self { categories, category_count: operator.categories.len(), allow_unknown: operator.allow_unknown })
    }

    /// Returns the column of each element of `input`, and the number of columns for an allowed unknown category.
    pub fn find_columns(&self, input: &Tensor) -> Result<Vec<usize>> {
        let columns = self.categories.find_indices(input)?;
        if !self.allow_unknown
            && let Some(index) = columns.iter().position(|&column| column == self.category_count)
        {
            return Err(Error::input(format_args!("'{}' is not a known category", input.format_element(index))));
        }
        Ok(columns)
    }
}

pub(crate) fn build_one_hot_encoder(_: &CpuContext, operator: Arc<OneHotEncoder>, _: Facts<'_>) -> KernelResult {
    let one_hot_columns = OneHotColumns::new(&operator)?;
    let category_count = operator.categories.len();
    Ok(make_kernel(move |call: &KernelContext<'_>| {
        let columns = one_hot_columns.find_columns(call.tensor(0)?)?;
        let mut output = vec![0f32; columns.len() * category_count];
        for (row, column) in output.chunks_exact_mut(category_count).zip(columns) {
            if let Some(element) = row.get_mut(column) {
                *element = 1.0;
            }
        }
        single_output(call.make_output(output)?)
    }))
}

pub(crate) fn run_zip_map(_: &CpuContext, operator: &ZipMap, call: &KernelContext<'_>) -> Result<Sequence> {
    let scores = call.tensor(0)?;
    let label_count = operator.labels.len();
    Sequence::from_table(operator.labels.clone(), scores.reshape(&[scores.len() / label_count, label_count])?)
}

pub(crate) fn build_dict_vectorizer(_: &CpuContext, operator: Arc<DictVectorizer>, _: Facts<'_>) -> KernelResult {
    let vocabulary = KeyIndex::new(&operator.vocabulary, false)?;
    Ok(make_kernel(move |call: &KernelContext<'_>| {
        let map = call.input(0)?.map()?;
        single_output(scatter_into_row(map.values(), vocabulary.find_indices(map.keys())?, operator.vocabulary.len())?)
    }))
}

pub(crate) fn run_cast_map(_: &CpuContext, operator: &CastMap, call: &KernelContext<'_>) -> Result<Tensor> {
    let map = call.input(0)?.map()?;
    let keys = map.keys().to_numbers::<i64>()?;
    let values = cast(map.values(), operator.to)?;
    let Some(column_count) = operator.width else {
        let mut sorted_indices: Vec<_> = (0..keys.len()).collect();
        sorted_indices.sort_by_key(|&index| keys[index]);
        return values.take(0, &sorted_indices)?.reshape(&[1, keys.len()]);
    };

    let columns = keys.iter().map(|&key| match usize::try_from(key) {
        Ok(column) if column < column_count => Ok(column),
        _ => Err(Error::input(format_args!("CastMap key {key} is not between 0 and max_map ({column_count})"))),
    });
    scatter_into_row(&values, columns.collect::<Result<_>>()?, column_count)
}

/// Returns one row of `column_count` zeros with `values` at `columns`. Out-of-range columns are skipped.
fn scatter_into_row(values: &Tensor, columns: Vec<usize>, column_count: usize) -> Result<Tensor> {
    // The index `values.len()` selects the zero that is appended below.
    let mut source_indices = vec![values.len(); column_count];
    for (index, column) in columns.into_iter().enumerate().filter(|&(_, column)| column < column_count) {
        source_indices[column] = index;
    }
    let zero = Tensor::zeros(values.element_type(), &[1])?;
    Tensor::concat(&[values, &zero], 0)?.take(0, &source_indices)?.reshape(&[1, column_count])
}
