//! A step of a pipeline: a transform with its input and output columns.

use std::fmt::{self, Display};
use std::sync::Arc;

use veronnx_onnx_ir::MAX_ELEMENTS;

use crate::names::expect_distinct;
use crate::transform::AnyTransform;
use crate::{Column, ColumnType, Error, ErrorKind, Result, Table};

/// One column of a pipeline. `name` and `step` together identify it, since a later step may reuse the name.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Field {
    /// The column's name.
    pub name: String,
    /// The column's type.
    pub column_type: ColumnType,
    /// The name of the step that produces the column, or `None` for an input of the pipeline.
    pub step: Option<String>,
}

impl Field {
    pub(crate) fn new(name: &str, column_type: ColumnType, step: Option<&str>) -> Result<Self> {
        if !(1..=MAX_ELEMENTS).contains(&column_type.width) {
            let subject = format_args!("width of column '{name}'");
            return Err(Error::mismatch(subject, format_args!("1 to {MAX_ELEMENTS}"), column_type.width));
        }
        Ok(Self { name: name.to_owned(), column_type, step: step.map(str::to_owned) })
    }

    /// Returns this column from `table`, which must be the pipeline's table at a point where the column is visible.
    pub(crate) fn read(&self, table: &Table) -> Result<Column> {
        let column = table.column(&self.name)?;
        if column.column_type() != self.column_type {
            let subject = format_args!("type of column '{}'", self.name);
            return Err(Error::mismatch(subject, self.column_type, column.column_type()).with_kind(ErrorKind::Input));
        }
        Ok(column.clone())
    }
}

/// A transform with its input and output columns.
#[derive(Clone, Debug)]
pub struct Step {
    name: String,
    transform: Arc<dyn AnyTransform>,
    inputs: Vec<Field>,
    outputs: Vec<Field>,
}

impl Step {
    pub(crate) fn new(
        name: &str,
        transform: Arc<dyn AnyTransform>,
        inputs: Vec<Field>,
        outputs: &[&str],
    ) -> Result<Self> {
        if inputs.is_empty() {
            return Err(Error::invalid("there must be at least one input"));
        }
        expect_distinct("output", outputs.iter().copied())?;
        let step = Self { name: name.to_owned(), transform, inputs, outputs: Vec::new() };
        let types = step.transform.output_types(&step.input_types())?;
        if types.len() != outputs.len() {
            return Err(Error::mismatch("number of names for the outputs", types.len(), outputs.len()));
        }
        let outputs =
            outputs.iter().zip(types).map(|(output, column_type)| Field::new(output, column_type, Some(name)));
        Ok(Self { outputs: outputs.collect::<Result<_>>()?, ..step })
    }

    /// The step's name, which is unique in the pipeline.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The [kind](crate::Transform::KIND) of the step's transform.
    pub fn kind(&self) -> &'static str {
        self.transform.kind()
    }

    /// The input columns.
    pub fn inputs(&self) -> &[Field] {
        &self.inputs
    }

    /// The output columns.
    pub fn outputs(&self) -> &[Field] {
        &self.outputs
    }

    pub(crate) fn transform(&self) -> &dyn AnyTransform {
        &*self.transform
    }

    fn input_types(&self) -> Vec<ColumnType> {
        self.inputs.iter().map(|input| input.column_type).collect()
    }

    /// Calls `compute_outputs` with the transform and the input types, checks the output count, and adds this step to
    /// any error.
    pub(crate) fn collect_outputs<T>(
        &self,
        compute_outputs: impl FnOnce(&dyn AnyTransform, &[ColumnType]) -> Result<Vec<T>>,
    ) -> Result<Vec<T>> {
        let outputs =
            compute_outputs(self.transform(), &self.input_types()).map_err(|error| error.with_context(self))?;
        if outputs.len() != self.outputs.len() {
            return Err(Error::mismatch("number of outputs", self.outputs.len(), outputs.len()).with_context(self));
        }
        Ok(outputs)
    }

    /// Computes the output columns from the inputs that `read` returns.
    pub(crate) fn compute(&self, read: impl Fn(&Field) -> Result<Column>) -> Result<Vec<Column>> {
        let inputs: Vec<_> =
            self.inputs.iter().map(read).collect::<Result<_>>().map_err(|error| error.with_context(self))?;
        let columns = self.collect_outputs(|transform, _| transform.apply(&inputs))?;
        let row_count = inputs[0].row_count();
        for (field, column) in self.outputs.iter().zip(&columns) {
            if (column.row_count(), column.column_type()) != (row_count, field.column_type) {
                let expected = format_args!("{row_count} rows of {}", field.column_type);
                let actual = format_args!("{} rows of {}", column.row_count(), column.column_type());
                return Err(
                    Error::mismatch(format_args!("output '{}'", field.name), expected, actual).with_context(self)
                );
            }
        }
        Ok(columns)
    }

    /// Inserts the outputs into `table`, which is unchanged on failure.
    pub(crate) fn apply(&self, table: &mut Table) -> Result<()> {
        let columns = self.compute(|input| input.read(table))?;
        if self.transform.drops_other_columns() {
            *table = Table::default();
        }
        self.outputs.iter().zip(columns).try_for_each(|(field, column)| table.insert(&field.name, column))
    }
}

/// Formats a step's name and kind for an error message.
pub(crate) fn format_step_label(name: &str, kind: &str) -> String {
    format!("step '{name}' ({kind})")
}

impl Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format_step_label(&self.name, self.kind()))
    }
}
