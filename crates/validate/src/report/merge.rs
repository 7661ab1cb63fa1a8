//! Merges the reports of several runs.

use std::collections::{HashMap, HashSet};

use veronnx_onnx_ir::{Error, Result};

use super::Report;

impl Report {
    /// Merges `reports`, such as those of the shards of a sweep.
    /// Fails if the reports overlap, or if they were produced with different versions of a package.
    pub fn merge(reports: Vec<Self>) -> Result<Self> {
        check_package_versions(&reports)?;
        check_unique_results(&reports)?;
        let veronnx_version = reports.first().map(|report| report.veronnx_version.clone());
        let skipped_scenario_count = reports.iter().map(|report| report.skipped_scenario_count).sum();

        let mut results: Vec<_> = reports.into_iter().flat_map(|report| report.results).collect();
        results.sort_by(|left, right| left.scenario.cmp(&right.scenario));
        results.dedup_by(|left, right| left.scenario == right.scenario && !left.is_recorded() && !right.is_recorded());

        let mut merged_report = Self::new(results);
        merged_report.skipped_scenario_count = skipped_scenario_count;
        if let Some(version) = veronnx_version {
            merged_report.veronnx_version = version;
        }
        Ok(merged_report)
    }
}

/// Fails if two reports name different versions of a package. Versions may differ within one report.
fn check_package_versions(reports: &[Report]) -> Result<()> {
    let mut first_occurrences = HashMap::new();
    for (report_index, report) in reports.iter().enumerate() {
        let metadata = report.results.iter().flat_map(|result| &result.metadata);
        let versions = metadata.flat_map(|metadata| &metadata.versions);
        let versions = versions.map(|(package, version)| (package.as_str(), version));
        for (package, version) in versions.chain([("veronnx", &report.veronnx_version)]) {
            let (first_index, first_version) = *first_occurrences.entry(package).or_insert((report_index, version));
            if first_version != version && first_index != report_index {
                return Err(Error::input(format_args!("the results mix {package} {first_version} and {version}")));
            }
        }
    }
    Ok(())
}

fn check_unique_results(reports: &[Report]) -> Result<()> {
    let mut seen_keys = HashSet::new();
    for result in reports.iter().flat_map(Report::recorded_results) {
        if !seen_keys.insert(result.key()) {
            let message = format!("the results have '{}' on {} twice", result.scenario, result.backend.name);
            return Err(Error::input(message));
        }
    }
    Ok(())
}
