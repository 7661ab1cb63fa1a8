//! Lays out kept columns and outputs side by side, with one row for each row of the input.

use std::sync::Arc;

use arrow_array::{
    ArrayRef, BooleanArray, Float32Array, Float64Array, Int64Array, RecordBatch, RecordBatchOptions, StringArray,
    UInt64Array,
};
use arrow_schema::{Field, Schema};
use veronnx_onnx_ir::{ElementType, Error, Fact, Result, Tensor, Text, Value};

use crate::convert::TableColumn;

/// The columns of one output.
pub(super) struct OutputColumns {
    /// The output's name, or `NAME[KEY]` for each of several columns.
    pub names: Vec<String>,
    pub elements: Tensor,
}

/// The rows that a table receives for one batch.
pub(super) struct OutputTable<'a> {
    pub kept: Vec<(String, &'a TableColumn)>,
    pub outputs: Vec<OutputColumns>,
    pub row_count: usize,
}

impl OutputColumns {
    fn new(name: &str, value: &Value) -> Result<Self> {
        let (keys, elements): (Vec<_>, _) = match value {
            Value::Tensor(tensor) if tensor.row_len() == 1 => {
                return Ok(Self { names: vec![name.to_owned()], elements: tensor.clone() });
            }
            Value::Tensor(tensor) => ((0..tensor.row_len()).map(|index| index.to_string()).collect(), tensor),
            Value::Sequence(maps) if let Some((keys, rows)) = maps.as_table() => {
                ((0..keys.len()).map(|index| keys.format_element(index)).collect(), rows)
            }
            _ => {
                return Err(Error::input(format_args!(
                    "output '{name}' has type {}: write JSON instead",
                    Fact::from_value(value)
                )));
            }
        };
        Ok(Self { names: keys.iter().map(|key| format!("{name}[{key}]")).collect(), elements: elements.clone() })
    }

    /// Returns one array per column. Integers are 64 bits wide, and floats at least 32.
    fn build_arrays(&self) -> Result<Vec<ArrayRef>> {
        fn split_columns<T: Clone, A: arrow_array::Array + 'static>(
            elements: &[T],
            width: usize,
            build: impl Fn(Vec<T>) -> A,
        ) -> Vec<ArrayRef> {
            (0..width)
                .map(|column| {
                    Arc::new(build(elements.iter().skip(column).step_by(width).cloned().collect())) as ArrayRef
                })
                .collect()
        }
        let width = self.names.len();
        let elements = &self.elements;
        Ok(match elements.element_type() {
            ElementType::String => split_columns(elements.values::<Text>()?, width, StringArray::from_iter_values),
            ElementType::Bool => split_columns(elements.values::<bool>()?, width, BooleanArray::from),
            ElementType::F64 => split_columns(&elements.to_numbers::<f64>()?, width, Float64Array::from),
            ElementType::U64 => split_columns(&elements.to_numbers::<u64>()?, width, UInt64Array::from),
            element if element.is_integer() || element.integer_range().is_some() => {
                split_columns(&elements.to_numbers::<i64>()?, width, Int64Array::from)
            }
            _ => split_columns(&elements.to_numbers::<f32>()?, width, Float32Array::from),
        })
    }
}

/// Returns the name of a kept column in a file that also has the columns `output_names`.
pub(super) fn rename_kept_column<'a>(name: &str, mut output_names: impl Iterator<Item = &'a str>) -> String {
    if output_names.any(|other| other == name) { format!("input.{name}") } else { name.to_owned() }
}

impl<'a> OutputTable<'a> {
    pub fn new(outputs: &[(&str, &Value)], kept: &'a [(String, TableColumn)]) -> Result<Self> {
        let outputs =
            outputs.iter().map(|(name, value)| OutputColumns::new(name, value)).collect::<Result<Vec<_>>>()?;
        let row_count = outputs.first().map_or(0, |output| output.elements.row_count());
        if outputs.iter().any(|output| output.elements.row_count() != row_count) {
            return Err(Error::input("the outputs differ in their numbers of rows: write JSON, or each as NAME=FILE"));
        }
        if let Some((_, column)) = kept.iter().find(|(_, column)| column.array.len() != row_count) {
            let input_rows = column.array.len();
            return Err(Error::input(format_args!(
                "--keep requires one output row per input row, but {input_rows} input rows produce {row_count}"
            )));
        }
        let output_names = || outputs.iter().flat_map(|output| &output.names).map(String::as_str);
        let kept = kept.iter().map(|(name, column)| (rename_kept_column(name, output_names()), column)).collect();
        Ok(Self { kept, outputs, row_count })
    }

    pub fn column_names(&self) -> impl Iterator<Item = &String> {
        self.kept.iter().map(|(name, _)| name).chain(self.outputs.iter().flat_map(|output| &output.names))
    }

    pub fn to_record_batch(&self) -> Result<RecordBatch> {
        let mut arrays: Vec<_> = self.kept.iter().map(|(_, column)| Arc::clone(&column.array)).collect();
        for output in &self.outputs {
            arrays.extend(output.build_arrays()?);
        }
        let describe_field = |(index, (name, array)): (usize, (&String, &ArrayRef))| {
            let field = Field::new(name, array.data_type().clone(), index < self.kept.len());
            match self.kept.get(index) {
                Some((_, column)) => column.describe_field(field),
                None => field,
            }
        };
        let fields: Vec<_> = self.column_names().zip(&arrays).enumerate().map(describe_field).collect();
        let options = RecordBatchOptions::new().with_row_count(Some(self.row_count));
        RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), arrays, &options).map_err(Error::input)
    }
}
