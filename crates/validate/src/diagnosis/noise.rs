//! Tests whether errors are no larger than the model's sensitivity to rounding.

use fastrand::Rng;
use veronnx_onnx_ir::{Tensor, Value};

use super::context::DiagnosisContext;
use super::finding::{Finding, FindingKind};
use crate::compare::{OutputPair, are_equal, to_matrix};
use crate::execution::Execution;
use crate::features::{Scalar, UlpScale};

const PERTURBED_RUN_COUNT: usize = 12;
/// The maximum ratio of a row's error to the largest change that a perturbation causes in that row.
const MAX_ERROR_TO_NOISE_RATIO: f64 = 8.0;

/// Returns a finding if perturbing each input by at most one ulp changes every failing row by about its error.
pub(super) fn detect_noise(context: &DiagnosisContext<'_>) -> Option<Finding> {
    if context.failing_rows.is_empty() {
        return None;
    }
    let data_set = context.data_set;
    let perturbed_runs = run_with_perturbed_inputs(context.execution)?;

    for (output_index, output) in data_set.pair_with_expected(context.outputs).enumerate() {
        let failing_rows = data_set.find_failing_output_rows(output);
        if failing_rows.is_empty() {
            if !data_set.is_passing_output(output) {
                return None;
            }
            continue;
        }
        let perturbed_outputs: Vec<_> = perturbed_runs
            .iter()
            .filter_map(|outputs| to_matrix(data_set.pair_with_expected(outputs).nth(output_index)?.actual))
            .collect();
        if !is_within_noise(output, &failing_rows, &perturbed_outputs)? {
            return None;
        }
    }

    let message = "perturbing the inputs or the outputs by one ulp changes each failing row by about its error";
    Some(Finding::new(FindingKind::Noise, context.failing_rows.iter().copied(), message.to_owned()))
}

/// Returns the outputs of each perturbed run that succeeds.
fn run_with_perturbed_inputs(execution: Execution<'_>) -> Option<Vec<Vec<Value>>> {
    let session = execution.backend.load(execution.model, execution.options).ok()?;
    let mut rng = Rng::with_seed(0);
    let mut perturb_input = |input: &Value| {
        let perturbed = input.tensor().ok().and_then(|tensor| perturb_tensor(tensor, || rng.i64(-1..=1)));
        perturbed.map_or_else(|| input.clone(), Value::from)
    };

    let mut runs = Vec::new();
    for _ in 0..PERTURBED_RUN_COUNT {
        let inputs: Vec<_> = execution.inputs.iter().map(&mut perturb_input).collect();
        runs.extend(session.run(&inputs).ok());
    }
    Some(runs)
}

/// Returns whether noise explains the error in each of `rows`, or `None` if the rows cannot be compared.
fn is_within_noise(output: OutputPair<'_>, rows: &[usize], perturbed_outputs: &[Tensor]) -> Option<bool> {
    let expected = to_matrix(output.expected)?;
    let actual = to_matrix(output.actual)?;
    for &row in rows {
        let take_row = |tensor: &Tensor| match tensor.rank() {
            0 => Some(tensor.clone()),
            rank => tensor.take(output.batch_axis.filter(|&axis| axis < rank).unwrap_or(0), &[row]).ok(),
        };
        let actual_row = take_row(&actual)?;
        let input_noise = perturbed_outputs
            .iter()
            .filter_map(|perturbed| compute_max_difference(&actual_row, &take_row(perturbed)?))
            .filter(|difference| difference.is_finite())
            .fold(0.0, f64::max);
        let output_ulp = perturb_tensor(&actual_row, || 1)
            .and_then(|perturbed| compute_max_difference(&actual_row, &perturbed))
            .unwrap_or(0.0);

        let error = compute_max_difference(&actual_row, &take_row(&expected)?)?;
        if error > MAX_ERROR_TO_NOISE_RATIO * input_noise.max(output_ulp) {
            return Some(false);
        }
    }
    Some(true)
}

/// Computes the largest element-wise difference. Unequal labels differ by 1, and NaN from a number by infinity.
fn compute_max_difference(left: &Tensor, right: &Tensor) -> Option<f64> {
    if left.len() != right.len() {
        return None;
    }
    let is_float = left.element_type().is_float();
    let compute_difference = |index| match (Scalar::from_element(left, index), Scalar::from_element(right, index)) {
        (Scalar::Number(left), Scalar::Number(right)) if is_float => {
            if are_equal(left, right) {
                0.0
            } else if (left - right).is_nan() {
                f64::INFINITY
            } else {
                (left - right).abs()
            }
        }
        (left, right) => f64::from(left != right),
    };
    Some((0..left.len()).map(compute_difference).fold(0.0, f64::max))
}

/// Adds `next_ulp_count()` ulps to each element of a float `tensor`.
///
/// Integer values are unchanged, since they are exact in any type and may be category codes.
fn perturb_tensor(tensor: &Tensor, mut next_ulp_count: impl FnMut() -> i64) -> Option<Tensor> {
    let element_type = tensor.element_type();
    if !element_type.is_float() {
        return None;
    }
    let perturb_number = |&number: &f64| {
        if number.fract() == 0.0 { number } else { UlpScale(element_type).add_ulps(number, next_ulp_count()) }
    };
    let numbers = tensor.to_numbers::<f64>().ok()?.iter().map(perturb_number).collect();
    Tensor::new(tensor.shape(), numbers).ok()?.cast(element_type).ok()
}
