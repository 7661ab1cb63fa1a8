//! Builds a backend from devices.

use std::sync::Arc;

use veronnx_onnx_ir::{Error, Model, Result};

use crate::backend::{Backend, LoadOptions, Placement, PlannedNode, Session};
use crate::batch_axis::BatchAnalysis;
use crate::batch_split::BatchSplitter;
use crate::device::{Accelerator, Host};
use crate::plan::Plan;
use crate::{passes, planner};

/// A backend that plans and executes a graph on a host device, and optionally on an accelerator.
pub struct Engine {
    name: String,
    hardware: String,
    host: Arc<dyn Host>,
    accelerator: Option<Arc<dyn Accelerator>>,
    is_strict: bool,
}

impl Engine {
    /// Creates a backend that runs every node on `host`.
    pub fn new(name: &str, hardware: String, host: Arc<dyn Host>) -> Self {
        Self { name: name.to_owned(), hardware, host, accelerator: None, is_strict: false }
    }

    /// Runs each node that `accelerator` supports on that device.
    #[must_use]
    pub fn with_accelerator(self, accelerator: Arc<dyn Accelerator>) -> Self {
        Self { accelerator: Some(accelerator), ..self }
    }

    /// Rejects a model if any of its nodes would fall back from the accelerator to the host.
    #[must_use]
    pub fn strict(self) -> Self {
        Self { is_strict: true, ..self }
    }
}

impl Backend for Engine {
    fn name(&self) -> &str {
        &self.name
    }

    fn hardware(&self) -> String {
        self.hardware.clone()
    }

    fn is_accelerated(&self) -> bool {
        self.accelerator.is_some()
    }

    fn load(&self, model: &Model, options: LoadOptions) -> Result<Box<dyn Session>> {
        let mut typed_model = model.to_typed()?;
        if options.optimize {
            passes::optimize(&mut typed_model, &*self.host);
        }

        let is_fusion_enabled = options.optimize && !self.host.is_reference();
        let is_host_fusion_enabled = is_fusion_enabled && self.accelerator.is_none();
        if is_fusion_enabled {
            passes::apply_portable_fusions(&mut typed_model, &*self.host);
        }

        // A fusion can hide or reveal that the graph is batch-separable, so both versions are analyzed.
        let mut analysis = BatchAnalysis::new(&typed_model, &*self.host);
        let mut is_batch_separable = analysis.is_model_separable(&typed_model);
        if is_host_fusion_enabled {
            self.host.fuse(&mut typed_model);
            analysis = BatchAnalysis::new(&typed_model, &*self.host);
            is_batch_separable |= analysis.is_model_separable(&typed_model);
        }

        let batch_splitter = match &self.accelerator {
            Some(accelerator) => BatchSplitter::for_accelerator(&typed_model, &analysis, accelerator.max_elements()),
            None if is_host_fusion_enabled => BatchSplitter::for_host(&typed_model, &analysis),
            None => None,
        };

        let plan = planner::build_plan(typed_model, &self.host, self.accelerator.clone())
            .map_err(|error| model.add_file_to_error(error))?;
        if self.is_strict {
            check_no_fallback(&plan.nodes).map_err(|error| model.add_file_to_error(error))?;
        }
        Ok(Box::new(Plan { batch_splitter, is_batch_separable, ..plan }))
    }
}

fn check_no_fallback(nodes: &[PlannedNode]) -> Result<()> {
    for PlannedNode { name, op_type, placement, .. } in nodes {
        if let Placement::Fallback(reason) = placement {
            return Err(Error::unsupported(format_args!("node '{name}' ({op_type}) would run on the CPU: {reason}")));
        }
    }
    Ok(())
}
