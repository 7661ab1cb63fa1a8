//! Builds a pipeline while applying each step to the training data.

use std::sync::Arc;

use crate::{Column, Pipeline, Result, Table, Transform};

/// A pipeline under construction, with the training data as transformed by its steps so far.
#[derive(Clone, Debug)]
pub struct Training {
    pipeline: Pipeline,
    table: Table,
}

impl Training {
    /// Starts a pipeline whose inputs are the columns of `table`.
    pub fn on(table: &Table) -> Result<Self> {
        let pipeline = Pipeline::new(table.iter().map(|(name, column)| (name, column.column_type())))?;
        Ok(Self { pipeline, table: table.clone() })
    }

    /// Returns the training data that the next step would read under `name`, to fit that step.
    pub fn column(&self, name: &str) -> Result<&Column> {
        self.table.column(name)
    }

    /// Adds a step as [`Pipeline::push`] does, and applies it to the training data.
    pub fn push(&mut self, name: &str, transform: impl Transform, inputs: &[&str], outputs: &[&str]) -> Result<()> {
        let step = self.pipeline.build_step(name, Arc::new(transform), inputs, outputs)?;
        step.apply(&mut self.table)?;
        self.pipeline.append(step);
        Ok(())
    }

    /// Returns the finished pipeline.
    pub fn finish(self) -> Pipeline {
        self.pipeline
    }
}
