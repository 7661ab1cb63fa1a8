//! The inputs of a run as one table, with a row for each row of the batch.

use std::collections::HashMap;

use veronnx_onnx_ir::{ElementType, Model, Result, Signature, Tensor, Text, Value};
use veronnx_table::InputSchema;

/// Longer texts are truncated in messages.
const MAX_DISPLAYED_CHARACTERS: usize = 60;

/// The column names of each input, by input name.
pub(crate) type ColumnNames = HashMap<String, Vec<String>>;

/// Reads the column names in the metadata key `veronnx.schema`. They only label reports, so an invalid schema is ignored.
pub(crate) fn read_column_names(model: &Model) -> ColumnNames {
    let mut column_names = ColumnNames::new();
    if let Ok(Some(schema)) = InputSchema::from_model(model) {
        for input in schema.inputs {
            if let Some(names) = input.columns.into_iter().map(|column| column.name).collect() {
                column_names.insert(input.name, names);
            }
        }
    }
    column_names
}

/// One element of a tensor.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Scalar {
    Number(f64),
    Text(Text),
}

impl Scalar {
    /// Reads the element of `tensor` at the row-major `index`.
    pub fn from_element(tensor: &Tensor, index: usize) -> Self {
        if let Ok(texts) = tensor.values::<Text>() {
            return Self::Text(texts[index].clone());
        }
        let element = tensor.reshape(&[tensor.len()]).and_then(|vector| vector.slice_rows(index..index + 1));
        Self::Number(element.and_then(|element| Ok(element.to_numbers::<f64>()?[0])).unwrap_or(f64::NAN))
    }

    pub fn as_number(&self) -> Option<f64> {
        if let Self::Number(number) = self { Some(*number) } else { None }
    }

    pub fn as_text(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }
}

/// A column of one input.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Column {
    pub input_index: usize,
    /// The index of the column within its input.
    pub offset: usize,
}

/// A row of a [`FeatureTable`] with some elements replaced.
#[derive(Clone, Debug)]
pub(crate) struct RowVariant {
    pub row: usize,
    pub replacements: Vec<(Column, Scalar)>,
}

impl RowVariant {
    pub fn new(row: usize, column: Column, replacement: Scalar) -> Self {
        Self { row, replacements: vec![(column, replacement)] }
    }

    pub fn from_row(row: usize) -> Self {
        Self { row, replacements: Vec::new() }
    }
}

struct TableInput<'a> {
    name: &'a str,
    tensor: &'a Tensor,
}

/// Inputs that are all vectors or matrices with the same number of rows.
pub(crate) struct FeatureTable<'a> {
    pub row_count: usize,
    inputs: Vec<TableInput<'a>>,
    /// The values of the inputs that have a default.
    optional_inputs: &'a [Value],
    column_names: Option<&'a ColumnNames>,
}

impl<'a> FeatureTable<'a> {
    /// Returns `None` unless the required inputs among `values` form a table with at least one row.
    pub fn new(signature: &'a Signature, values: &'a [Value]) -> Option<Self> {
        let (required_inputs, optional_inputs) = values.split_at_checked(signature.required_inputs().len())?;
        let mut inputs = Vec::new();
        for (spec, value) in signature.inputs.iter().zip(required_inputs) {
            let tensor = value.tensor().ok().filter(|tensor| matches!(tensor.rank(), 1 | 2))?;
            inputs.push(TableInput { name: &spec.name, tensor });
        }

        let row_count = inputs.first()?.tensor.shape()[0];
        if row_count == 0 || inputs.iter().any(|input| input.tensor.shape()[0] != row_count) {
            return None;
        }
        Some(Self { row_count, inputs, optional_inputs, column_names: None })
    }

    pub fn with_column_names(self, column_names: &'a ColumnNames) -> Self {
        Self { column_names: Some(column_names), ..self }
    }

    /// The name of `column` in the model's schema, or else the name of its input if that is one of several single columns.
    pub fn column_name(&self, column: Column) -> Option<&'a str> {
        let width = self.input_width(column.input_index);
        let names = self.column_names.and_then(|names| names.get(self.input_name(column)));
        match names.filter(|names| names.len() == width) {
            Some(names) => Some(&names[column.offset]),
            None => (self.inputs.len() > 1 && width == 1).then(|| self.input_name(column)),
        }
    }

    /// The number of values that [`build_inputs`](Self::build_inputs) returns.
    pub fn input_count(&self) -> usize {
        self.inputs.len() + self.optional_inputs.len()
    }

    fn input_width(&self, input_index: usize) -> usize {
        self.inputs[input_index].tensor.len() / self.row_count
    }

    /// The row-major index of an element in the tensor of its input.
    fn element_index(&self, row: usize, column: Column) -> usize {
        row * self.input_width(column.input_index) + column.offset
    }

    pub fn columns(&self) -> impl Iterator<Item = Column> {
        (0..self.inputs.len()).flat_map(|input_index| {
            (0..self.input_width(input_index)).map(move |offset| Column { input_index, offset })
        })
    }

    pub fn element_type(&self, column: Column) -> ElementType {
        self.inputs[column.input_index].tensor.element_type()
    }

    /// The name of the input that holds `column`.
    pub fn input_name(&self, column: Column) -> &'a str {
        self.inputs[column.input_index].name
    }

    /// Formats `column` for a message, as in "feature 'age'".
    pub fn format_column(&self, column: Column) -> String {
        let input_name = self.input_name(column);
        match self.column_name(column) {
            Some(name) if name == input_name => format!("input '{name}'"),
            Some(name) => format!("feature '{name}'"),
            None if self.inputs.len() == 1 => format!("feature {}", column.offset),
            None => format!("feature {} of input '{input_name}'", column.offset),
        }
    }

    pub fn get_element(&self, row: usize, column: Column) -> Scalar {
        Scalar::from_element(self.inputs[column.input_index].tensor, self.element_index(row, column))
    }

    /// Returns `None` for a text column.
    pub fn get_number(&self, row: usize, column: Column) -> Option<f64> {
        self.get_element(row, column).as_number()
    }

    /// Formats an element for a message.
    pub fn format_value(&self, row: usize, column: Column) -> String {
        format_element(self.inputs[column.input_index].tensor, self.element_index(row, column))
    }

    /// Builds the inputs of a run with one row per variant. A replacement must be text only in a text column.
    pub fn build_inputs(&self, variants: &[RowVariant]) -> Result<Vec<Value>> {
        let source_rows: Vec<_> = variants.iter().map(|variant| variant.row).collect();
        let mut values = Vec::new();
        for (input_index, input) in self.inputs.iter().enumerate() {
            let mut replacements = Vec::new();
            for (row, variant) in variants.iter().enumerate() {
                for (column, scalar) in &variant.replacements {
                    if column.input_index == input_index {
                        replacements.push((self.element_index(row, *column), scalar.clone()));
                    }
                }
            }
            values.push(replace_elements(&input.tensor.take(0, &source_rows)?, replacements)?.into());
        }
        values.extend_from_slice(self.optional_inputs);
        Ok(values)
    }
}

/// Formats the element of `tensor` at `index` for a message. A long text is truncated.
pub(crate) fn format_element(tensor: &Tensor, index: usize) -> String {
    match Scalar::from_element(tensor, index) {
        Scalar::Text(text) => match text.char_indices().nth(MAX_DISPLAYED_CHARACTERS) {
            Some((end, _)) => format!("'{}…'", &text[..end]),
            None => format!("'{text}'"),
        },
        Scalar::Number(_) => tensor.format_element_compact(index),
    }
}

/// Copies `tensor` with `replacements`, each of which is a row-major index and its new element.
pub(crate) fn replace_elements(
    tensor: &Tensor,
    replacements: impl IntoIterator<Item = (usize, Scalar)>,
) -> Result<Tensor> {
    // Appending the new elements and gathering works for any element type.
    let mut source_indices: Vec<_> = (0..tensor.len()).collect();
    let mut vectors = vec![tensor.reshape(&[tensor.len()])?];
    for (index, scalar) in replacements {
        source_indices[index] = tensor.len() + vectors.len() - 1;
        vectors.push(match scalar {
            Scalar::Text(text) => Tensor::vector(vec![text]),
            Scalar::Number(number) => Tensor::vector(vec![number]).cast(tensor.element_type())?,
        });
    }
    Tensor::concat(&Vec::from_iter(&vectors), 0)?.take(0, &source_indices)?.reshape(tensor.shape())
}

/// Maps the values of an element type to ascending ordinals, so that consecutive ordinals are one ulp apart.
#[derive(Clone, Copy)]
pub(crate) struct UlpScale(pub ElementType);

impl UlpScale {
    /// The ordinal of the representable value nearest to `value`.
    pub fn to_ordinal(self, value: f64) -> i64 {
        let magnitude = match self.0 {
            ElementType::F64 => value.abs().to_bits() as i64,
            element_type if element_type.is_float() => (value.abs() as f32).to_bits().into(),
            _ => value.abs().round() as i64,
        };
        if value < 0.0 { -magnitude } else { magnitude }
    }

    pub fn to_value(self, ordinal: i64) -> f64 {
        let magnitude = match self.0 {
            ElementType::F64 => f64::from_bits(ordinal.unsigned_abs()),
            element_type if element_type.is_float() => f32::from_bits(ordinal.unsigned_abs() as u32).into(),
            _ => ordinal.unsigned_abs() as f64,
        };
        if ordinal < 0 { -magnitude } else { magnitude }
    }

    /// Returns the value `ulp_count` ulps above `value`, or `value` if it is not finite.
    pub fn add_ulps(self, value: f64, ulp_count: i64) -> f64 {
        if value.is_finite() { self.to_value(self.to_ordinal(value).saturating_add(ulp_count)) } else { value }
    }
}
