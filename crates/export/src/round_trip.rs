//! Verifies that saving and reloading a pipeline changes no result.

use std::path::Path;

use veronnx_onnx_ir::Text;

use crate::precision::with_precision;
use crate::{Column, DataType, Error, Field, Pipeline, Registry, Result, Table};

impl Pipeline {
    /// Saves the pipeline to `path`, reloads it, applies both to `table`, and compares every step's outputs bitwise.
    ///
    /// The first difference is an error with a [`Mismatch`](veronnx_onnx_ir::Cause::Mismatch) that names the step,
    /// column, row and element.
    pub fn check_round_trip(&self, path: impl AsRef<Path>, registry: &Registry, table: &Table) -> Result<()> {
        self.save(&path)?;
        let reloaded = Self::open(&path, registry)?;
        let mut expected = table.clone();
        let mut actual = table.clone();
        for (step, reloaded_step) in self.steps().iter().zip(reloaded.steps()) {
            step.apply(&mut expected)?;
            reloaded_step.apply(&mut actual).map_err(|error| error.with_context("reloaded"))?;
            for Field { name, .. } in step.outputs() {
                compare_columns(expected.column(name)?, actual.column(name)?)
                    .map_err(|error| error.with_context(format_args!("{step}: reloaded column '{name}'")))?;
            }
        }
        Ok(())
    }
}

fn compare_columns(expected: &Column, actual: &Column) -> Result<()> {
    if expected.column_type() != actual.column_type() {
        return Err(Error::mismatch("type", expected.column_type(), actual.column_type()));
    }
    let Some(index) = find_first_difference(expected, actual)? else { return Ok(()) };
    let location = format_args!("row {}, element {}", index / expected.width(), index % expected.width());
    Err(Error::mismatch(location, format_element(expected, index)?, format_element(actual, index)?))
}

/// Returns the index of the first element whose bits differ, in two columns of the same type.
fn find_first_difference(left: &Column, right: &Column) -> Result<Option<usize>> {
    if let (Some(left_bytes), Some(right_bytes)) = (left.tensor().bytes(), right.tensor().bytes()) {
        let size = left.tensor().element_type().bit_width() / 8;
        return Ok(left_bytes.iter().zip(right_bytes).position(|(a, b)| a != b).map(|byte| byte / size));
    }
    Ok(left.values::<Text>()?.iter().zip(right.values::<Text>()?).position(|(a, b)| a != b))
}

/// Formats an element. A NaN includes its bits, so that different NaNs can be distinguished.
fn format_element(column: &Column, index: usize) -> Result<String> {
    let text = column.tensor().format_element_compact(index);
    Ok(match column.column_type().data_type {
        DataType::Text => format!("'{text}'"),
        _ if text == "NaN" => with_precision!(column.column_type().precision()?, T => {
            format!("NaN ({:#x})", column.values::<T>()?[index].to_bits())
        }),
        _ => text,
    })
}
