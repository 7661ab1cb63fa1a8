//! Building and running pipelines.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use crate::names::{expect_distinct, unknown_name_error};
use crate::step::format_step_label;
use crate::transform::AnyTransform;
use crate::{BoundaryColumn, Column, ColumnType, Error, Field, Result, Step, Table, Transform};

/// Steps over named, typed columns.
///
/// A step may read any column that is visible before it, so steps can branch and join. An output shadows an earlier
/// column of the same name.
#[derive(Clone, Debug)]
pub struct Pipeline {
    inputs: Vec<Field>,
    steps: Vec<Step>,
    visible: Vec<Field>,
}

impl Pipeline {
    /// Creates an empty pipeline for tables with these `inputs`.
    pub fn new<'a>(inputs: impl IntoIterator<Item = (&'a str, ColumnType)>) -> Result<Self> {
        let inputs = inputs.into_iter().map(|(name, column_type)| Field::new(name, column_type, None));
        let inputs: Vec<_> = inputs.collect::<Result<_>>()?;
        expect_distinct("input", inputs.iter().map(|input| input.name.as_str()))?;
        Ok(Self { visible: inputs.clone(), inputs, steps: Vec::new() })
    }

    /// Appends the step `name`, in which `transform` reads `inputs` and produces `outputs`. On failure the pipeline is
    /// unchanged.
    pub fn push(&mut self, name: &str, transform: impl Transform, inputs: &[&str], outputs: &[&str]) -> Result<()> {
        self.append(self.build_step(name, Arc::new(transform), inputs, outputs)?);
        Ok(())
    }

    /// Validates and returns a step for [`append`](Self::append).
    pub(crate) fn build_step(
        &self,
        name: &str,
        transform: Arc<dyn AnyTransform>,
        inputs: &[&str],
        outputs: &[&str],
    ) -> Result<Step> {
        expect_distinct(
            "step",
            self.steps.iter().map(Step::name).filter(|&other_name| other_name == name).chain([name]),
        )?;
        let label = format_step_label(name, transform.kind());
        let inputs = inputs.iter().map(|input| self.column(input).cloned()).collect::<Result<_>>();
        inputs.and_then(|inputs| Step::new(name, transform, inputs, outputs)).map_err(|error| error.with_context(label))
    }

    pub(crate) fn append(&mut self, step: Step) {
        let is_shadowed = |old: &Field| step.outputs().iter().any(|new| new.name == old.name);
        self.visible.retain(|old| !step.transform().drops_other_columns() && !is_shadowed(old));
        self.visible.extend_from_slice(step.outputs());
        self.steps.push(step);
    }

    /// The columns that are visible before the first step.
    pub fn inputs(&self) -> &[Field] {
        &self.inputs
    }

    /// The steps, in order.
    pub fn steps(&self) -> &[Step] {
        &self.steps
    }

    /// The columns that are visible after the last step.
    pub fn columns(&self) -> &[Field] {
        &self.visible
    }

    pub(crate) fn column(&self, name: &str) -> Result<&Field> {
        let result = self.visible.iter().find(|field| field.name == name);
        result.ok_or_else(|| unknown_name_error("column", name, self.visible.iter().map(|field| field.name.as_str())))
    }

    pub(crate) fn find_step_index(&self, step: &str) -> Result<usize> {
        let result = self.steps.iter().position(|candidate| candidate.name() == step);
        result.ok_or_else(|| unknown_name_error("step", step, self.steps.iter().map(Step::name)))
    }

    /// Returns the table after the last step. `table` needs only the columns that steps read; other columns pass
    /// through.
    pub fn apply(&self, table: &Table) -> Result<Table> {
        let mut table = table.clone();
        self.steps.iter().try_for_each(|step| step.apply(&mut table))?;
        Ok(table)
    }

    /// Computes an export's inputs or outputs natively, under the names that they have in the export.
    ///
    /// Only the steps that `columns` depend on are run, so this can feed an export that starts inside the pipeline.
    pub fn evaluate(&self, table: &Table, columns: &[BoundaryColumn]) -> Result<Table> {
        let mut required: HashSet<_> = columns.iter().map(|column| &column.field).collect();
        let mut steps = Vec::new();
        for step in self.steps.iter().rev() {
            if step.outputs().iter().any(|output| required.contains(output)) {
                required.extend(step.inputs());
                steps.push(step);
            }
        }
        let read = |computed: &HashMap<&Field, Column>, field: &Field| match computed.get(field) {
            Some(column) => Ok(column.clone()),
            None if field.step.is_none() => field.read(table),
            None => Err(Error::invalid(format_args!("'{}' is not a column of this pipeline", field.name))),
        };
        let mut computed = HashMap::new();
        for step in steps.into_iter().rev() {
            computed.extend(step.outputs().iter().zip(step.compute(|input| read(&computed, input))?));
        }
        columns
            .iter()
            .try_fold(Table::default(), |values, column| values.with(&column.name, read(&computed, &column.field)?))
    }
}
