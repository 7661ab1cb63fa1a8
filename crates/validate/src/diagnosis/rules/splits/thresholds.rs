//! Detects rows that take the wrong branch because a feature is within rounding error of a threshold.

use std::collections::BTreeMap;

use veronnx_onnx_ir::ElementType;
use veronnx_onnx_ir::ops::ml::Scaler;

use super::ensemble::{EnsembleRun, SplitVisit, format_feature};
use crate::compare::compute_typical_finite_magnitude;
use crate::diagnosis::cause::Cause;
use crate::diagnosis::finding::{Finding, FindingKind, Split, format_indices};
use crate::diagnosis::outcome::FaultSource;
use crate::diagnosis::repair::Repair;
use crate::diagnosis::repair::attributes::{ThresholdKey, replace_thresholds};
use crate::diagnosis::repair::nodes::replace_scaler;
use crate::features::UlpScale;
use crate::text::{format_count, format_significant};

/// The maximum size of the evenly spaced sample of failing rows that is examined.
const MAX_SAMPLE_SIZE: usize = 200;
/// The maximum number of thresholds that are tested per row.
const MAX_THRESHOLDS_PER_ROW: usize = 16;
/// The maximum rounding error of a computed feature, relative to its typical magnitude.
const MAX_ROUNDING_ERROR: f64 = 8.0 * f32::EPSILON as f64;

pub(super) fn detect_threshold_rounding(ensemble: &EnsembleRun<'_>) -> Option<Cause> {
    if !ensemble.input.element_type().is_float() {
        return None;
    }
    let failing_rows = &ensemble.context.failing_rows;
    let sampled_rows = failing_rows.iter().step_by(failing_rows.len().div_ceil(MAX_SAMPLE_SIZE).max(1));
    let mut magnitude_cache = BTreeMap::new();
    let candidates: Vec<_> =
        sampled_rows.map(|&row| find_borderline_visits(ensemble, row, &mut magnitude_cache)).collect();

    let mut cause = create_cause(ensemble, &find_decisive_visits(ensemble, &candidates)?)?;
    cause.finding.explained_rows.as_mut()?.sample_size = Some(candidates.len());
    Some(cause)
}

/// Returns one visit for each threshold that rounding could have moved a feature of `row` across, the nearest first.
///
/// `magnitude_cache` holds the typical magnitude of each feature.
fn find_borderline_visits(
    ensemble: &EnsembleRun<'_>,
    row: usize,
    magnitude_cache: &mut BTreeMap<usize, f64>,
) -> Vec<SplitVisit> {
    let compute_distance = |visit: &SplitVisit| (visit.value - visit.threshold).abs();
    let mut visits = ensemble.list_visits(row);
    visits.retain(|visit| {
        let typical_magnitude = *magnitude_cache.entry(visit.feature).or_insert_with(|| {
            compute_typical_finite_magnitude(
                ensemble.features[visit.feature..].iter().step_by(ensemble.feature_count).copied(),
            )
        });
        let distance = compute_distance(visit);
        let is_within_ulp = distance <= f64::from(f32::EPSILON) * visit.threshold.abs();
        distance <= MAX_ROUNDING_ERROR * visit.threshold.abs().max(typical_magnitude)
            && (is_within_ulp || ensemble.find_computing_node(row, visit.value).is_some())
    });

    visits.sort_by(|left, right| {
        compute_distance(left).total_cmp(&compute_distance(right)).then(left.feature.cmp(&right.feature))
    });
    visits.dedup_by_key(|visit| (visit.feature, visit.threshold));
    visits
}

/// Returns, in row order, the first of each row's `candidates` whose other branch makes the row pass.
fn find_decisive_visits(ensemble: &EnsembleRun<'_>, candidates: &[Vec<SplitVisit>]) -> Option<Vec<SplitVisit>> {
    // Each experiment flips one candidate of every row. The last flips all of them.
    let candidate_count = candidates.iter().map(Vec::len).max()?.min(MAX_THRESHOLDS_PER_ROW);
    let mut experiments: Vec<_> = (0..candidate_count).map(|index| index..index + 1).collect();
    if candidate_count > 1 {
        experiments.push(0..candidate_count);
    }

    let mut decisive_visits = BTreeMap::new();
    for range in experiments {
        let flipped_visits: Vec<_> =
            candidates.iter().flat_map(|visits| visits.iter().take(range.end).skip(range.start)).copied().collect();
        let replacements = flipped_visits.iter().filter_map(|&visit| {
            Some((visit.row * ensemble.feature_count + visit.feature, find_flipping_value(ensemble, visit)?))
        });
        let remaining_failures = ensemble.context.test_overrides(&ensemble.override_features(replacements)?)?;
        for visit in flipped_visits {
            if !remaining_failures.contains(&visit.row) {
                decisive_visits.entry(visit.row).or_insert(visit);
            }
        }
    }
    Some(decisive_visits.into_values().collect())
}

/// Returns the feature value nearest to the threshold with which `visit` takes the other branch.
fn find_flipping_value(ensemble: &EnsembleRun<'_>, visit: SplitVisit) -> Option<f64> {
    let forest = ensemble.forest;
    let branch = &forest.branches()[visit.branch_index];
    let scale = UlpScale(ensemble.input.element_type());
    let candidates = [0, 1, -1].map(|ulp_count| scale.add_ulps(visit.threshold, ulp_count));
    candidates
        .into_iter()
        .find(|&candidate| forest.evaluate_split(branch, candidate) != forest.evaluate_split(branch, visit.value))
}

/// Creates the cause for `visits`, each of which makes its row pass if it takes the other branch.
fn create_cause(ensemble: &EnsembleRun<'_>, visits: &[SplitVisit]) -> Option<Cause> {
    let first_visit = *visits.first()?;
    let rows: Vec<_> = visits.iter().map(|visit| visit.row).collect();
    let split = ensemble.describe_split(first_visit);
    let label = ensemble.node.label();

    let Split { row, tree, node, value, threshold, .. } = &split;
    let mut message = format!(
        "row {row}: {} = {value:?} {} the threshold {threshold:?} of tree {tree} node {node} in {label}; \
         on the other branch the row matches",
        format_feature(&split),
        format_distance(&split)
    );
    let (kind, fault_source) = match &split.upstream {
        Some(upstream) => {
            message.push_str(&format!(". {upstream} computes that feature, and its rounding error decides the split"));
            (FindingKind::FlippedSplit, FaultSource::Rounding)
        }
        None => {
            message.push_str(", as if the threshold had been rounded to float32 past the value");
            (FindingKind::RoundedThreshold, FaultSource::Converter)
        }
    };
    if rows.len() > 1 {
        message.push_str(&format!(". Likewise {}", format_indices("row", &rows[1..])));
    }

    let repairs = [create_scaler_repair(ensemble, first_visit), create_threshold_repair(ensemble, visits)];
    let finding = Finding::new(kind, rows, message).with_node(label).with_split(split);
    Some(Cause { fault_source, ..Cause::new(finding).with_repairs(repairs.into_iter().flatten()) })
}

/// Formats the distance of the value of `split` from its threshold, as a verb phrase.
fn format_distance(split: &Split) -> String {
    if split.value == split.threshold {
        return "equals".to_owned();
    }
    match split.ulps.unwrap_or(0) {
        0 => format!("is {}, under one float32 ulp, from", format_significant((split.value - split.threshold).abs())),
        ulp_count => format!("is {} from", format_count(ulp_count as usize, "ulp")),
    }
}

/// Moves only the thresholds of `visits`, since the others may have been rounded in the opposite direction.
fn create_threshold_repair(ensemble: &EnsembleRun<'_>, visits: &[SplitVisit]) -> Option<Repair> {
    let scale = UlpScale(ElementType::F32);
    let mut new_thresholds = BTreeMap::new();
    for &visit in visits {
        let ulp_count = scale.to_ordinal(visit.value) - scale.to_ordinal(find_flipping_value(ensemble, visit)?);
        let key = ThresholdKey::new(visit.feature as i64, visit.threshold);
        new_thresholds.insert(key, scale.add_ulps(visit.threshold, ulp_count) as f32);
    }
    Some(replace_thresholds(ensemble.node.output(0)?, new_thresholds))
}

/// Returns `None` unless a Scaler computes the feature of `visit`.
fn create_scaler_repair(ensemble: &EnsembleRun<'_>, visit: SplitVisit) -> Option<Repair> {
    let node = ensemble.find_computing_node(visit.row, visit.value)?;
    let scaler = node.downcast::<Scaler>()?;
    let output_name = node.output(0)?;
    Some(replace_scaler(output_name, scaler, ensemble.context.get_tensor(output_name)?.element_type()))
}
