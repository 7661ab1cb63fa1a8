//! Writes NumPy's file of one array.

use std::io::Write;

use npyz::{AutoSerialize, DType, WriteOptions, WriterBuilder};
use veronnx_onnx_ir::{Element, ElementType, Error, Result, Text, with_type};

use super::destination::describe_write_error;
use super::spill::Spill;

/// Writes all batches of an output as one array. Of maps, that has the values.
pub(super) fn write_array(batches: &Spill, file: &mut dyn Write) -> Result<()> {
    let mut shape = Vec::<u64>::new();
    let mut element = ElementType::F32;
    let mut max_characters = 1;
    for batch in batches.read_tensors() {
        let batch = batch?;
        element = batch.element_type();
        match shape.first_mut() {
            Some(row_count) => *row_count += batch.row_count() as u64,
            None => shape = batch.shape().iter().map(|&size| size as u64).collect(),
        }
        let texts = batch.values::<Text>().unwrap_or_default();
        max_characters = texts.iter().map(|text| text.chars().count()).fold(max_characters, usize::max);
    }
    if element == ElementType::String {
        let dtype = DType::Plain(format!("<U{max_characters}").parse().map_err(Error::input)?);
        return write_elements::<Text, str>(dtype, &shape, batches, file, |text| text);
    }
    with_type!(element, [F16, F32, F64, I8, I16, I32, I64, U8, U16, U32, U64, Bool],
        T => write_elements::<T, T>(T::default_dtype(), &shape, batches, file, |number| number))
}

fn write_elements<T: Element, S: npyz::Serialize + ?Sized>(
    dtype: DType,
    shape: &[u64],
    batches: &Spill,
    file: &mut dyn Write,
    as_item: fn(&T) -> &S,
) -> Result<()> {
    let options = WriteOptions::<S>::new().dtype(dtype).shape(shape);
    let mut writer = options.writer(file).begin_nd().map_err(describe_write_error)?;
    for batch in batches.read_tensors() {
        batch?.values::<T>()?.iter().try_for_each(|value| writer.push(as_item(value))).map_err(describe_write_error)?;
    }
    writer.finish().map_err(describe_write_error)
}
