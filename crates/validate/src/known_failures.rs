//! The list of failures that a run accepts.

use std::collections::HashSet;
use std::path::Path;

use globset::{GlobBuilder, GlobMatcher};
use veronnx_onnx_ir::{Error, Result, files};

use crate::result::{Expectation, Status, ValidationResult};

const BYTE_ORDER_MARK: char = '\u{feff}';

/// A list with one `SCENARIO[@BACKEND] [=> STATUS] [# REASON]` per line. Without a status, any failure is accepted.
///
/// `*`, `?` and `{a,b}` match as in a shell glob. The first line that matches a result applies.
#[derive(Clone, Debug, Default)]
pub struct KnownFailures(Vec<Entry>);

#[derive(Clone, Debug)]
struct Entry {
    pattern: String,
    matcher: GlobMatcher,
    expected_status: Option<Status>,
    reason: String,
}

impl Entry {
    fn is_match(&self, name: &str) -> bool {
        self.pattern == name || self.matcher.is_match(name)
    }
}

impl KnownFailures {
    /// Reads the list in `file`.
    pub fn open(file: &Path) -> Result<Self> {
        let bytes = files::read(file)?;
        let text = str::from_utf8(&bytes).map_err(|error| Error::io(file, error))?;
        Self::parse(text).map_err(|error| error.with_file(file))
    }

    /// Parses the content of a list.
    pub fn parse(text: &str) -> Result<Self> {
        let mut entries = Vec::new();
        for line in text.trim_start_matches(BYTE_ORDER_MARK).lines() {
            let (pattern, reason) = line.split_once('#').unwrap_or((line, ""));
            let (pattern, expected_status) = match pattern.rsplit_once("=>") {
                Some((pattern, status)) => (pattern.trim(), Some(parse_failing_status(status.trim())?)),
                None => (pattern.trim(), None),
            };
            if pattern.is_empty() {
                continue;
            }
            let glob = GlobBuilder::new(pattern).empty_alternates(true).build().map_err(Error::input)?;
            entries.push(Entry {
                pattern: pattern.to_owned(),
                matcher: glob.compile_matcher(),
                expected_status,
                reason: reason.trim().to_owned(),
            });
        }
        Ok(Self(entries))
    }

    /// Accepts the listed failures. A listed scenario that no longer fails on a backend is an unexpected result.
    pub fn apply_to(&self, results: &mut [ValidationResult]) {
        let failures = results.iter().filter(|result| result.status.is_failure());
        let failing_names: HashSet<_> = failures.map(format_qualified_name).collect();
        for result in results {
            let qualified_name = format_qualified_name(result);
            let entry = self.0.iter().find(|entry| entry.is_match(&result.scenario) || entry.is_match(&qualified_name));
            let Some(entry) = entry else { continue };

            if result.status.is_failure() {
                result.expectation = Some(match entry.expected_status {
                    Some(expected) if expected != result.status => Expectation::UnexpectedResult(format!(
                        "the status is '{}', but the known failure '{}' expects '{expected}'",
                        result.status, entry.pattern
                    )),
                    _ => Expectation::KnownFailure(entry.reason.clone()),
                });
            } else if result.status.is_success() && !failing_names.contains(&qualified_name) {
                let reason = format!("the scenario passes, so remove '{}' from the known failures", entry.pattern);
                result.expectation = Some(Expectation::UnexpectedResult(reason));
            }
        }
    }
}

fn parse_failing_status(name: &str) -> Result<Status> {
    let statuses = [Status::Differs, Status::Invalid, Status::Unsupported, Status::Crashed, Status::Inconclusive];
    statuses.into_iter().find(|status| status.to_string().eq_ignore_ascii_case(name)).ok_or_else(|| {
        let names = statuses.map(|status| status.to_string()).join(", ");
        Error::input(format_args!("'{name}' after '=>' is not a failing status; expected one of {names}"))
    })
}

fn format_qualified_name(result: &ValidationResult) -> String {
    format!("{}@{}", result.scenario, result.backend.name)
}
