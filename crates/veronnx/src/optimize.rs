//! Simplifies a model, and verifies the result against the original.

use veronnx_runtime::passes;
use veronnx_runtime_cpu::{Cpu, CpuOptions};
use veronnx_validate::{Comparison, Execution, PassCriterion};

use crate::ir::Fact;
use crate::{Error, LoadOptions, Model, Result, Value, check};

/// Options for [`optimize`].
#[derive(Clone, Copy, Debug, Default)]
pub struct OptimizeOptions {
    /// Whether to replace each ZipMap output with its matrix of scores.
    pub remove_zipmap: bool,
}

/// Returns `model` as standard ONNX with constants folded, and without dead, identity or duplicate nodes. Fails if the
/// result is invalid while `model` is valid, or if its outputs for `inputs` differ.
pub fn optimize(model: &Model, inputs: &[Value], options: OptimizeOptions) -> Result<Model> {
    let cpu = Cpu::new(CpuOptions { is_reference: true, ..CpuOptions::default() })?;
    let backend = cpu.clone().backend();
    let without_maps = options.remove_zipmap.then(|| passes::remove_zip_maps(model));
    let without_maps = without_maps.transpose().map_err(|error| model.add_file_to_error(error))?;
    // A ZipMap of float64 scores does not load, so the scores that it would receive are the expected outputs.
    let baseline = without_maps.as_ref().filter(|_| model.to_typed().is_err()).unwrap_or(model);
    let original = Execution { backend: &backend, model: baseline, options: LoadOptions { optimize: false }, inputs };
    let expected = original.compute_outputs().map_err(|error| model.add_file_to_error(error))?;
    let repeated = original.compute_outputs()?;

    let optimized = passes::simplify_model(without_maps.as_ref().unwrap_or(model), &cpu)?;
    let rejection_error = |cause: String| {
        model.add_file_to_error(Error::backend(format_args!("the optimized model is discarded: {cause}")))
    };
    let outputs = Execution { model: &optimized, ..original }
        .compute_outputs()
        .map_err(|error| rejection_error(error.to_string()))?;
    for (((output_spec, expected), repeated), actual) in
        model.signature()?.outputs.iter().zip(expected).zip(repeated).zip(outputs)
    {
        let is_random = expected != repeated;
        let scores = expected.dense_tensor().ok().filter(|_| options.remove_zipmap).cloned();
        let expected = scores.map_or(expected, Value::from);
        let comparison =
            Comparison::from_values(&output_spec.name, &expected, &actual, PassCriterion::from_tolerance(0.0));
        let is_random_with_same_type =
            is_random && Fact::from_value(&actual).has_compatible_type(&Fact::from_value(&expected));
        if !comparison.passed && !is_random_with_same_type {
            return Err(rejection_error(comparison.to_string()));
        }
    }
    let mut errors = check::check_model(&optimized)
        .problems
        .into_iter()
        .filter(|problem| problem.severity == check::Severity::Error);
    match errors.next().filter(|_| check::check_model(model).valid) {
        Some(problem) => Err(rejection_error(problem.to_string())),
        None => Ok(optimized),
    }
}
