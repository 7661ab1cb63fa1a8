//! Validates the names that users supply, and generates unique ones.

use std::collections::HashSet;

use crate::{Error, Result};

/// Returns the error for a `name` of this `kind` that is not among the `known` names.
pub(crate) fn unknown_name_error<'a>(kind: &str, name: &str, known: impl IntoIterator<Item = &'a str>) -> Error {
    let known: Vec<_> = known.into_iter().map(|name| format!("'{name}'")).collect();
    let known = if known.is_empty() { "none".to_owned() } else { known.join(", ") };
    Error::invalid(format_args!("there is no {kind} '{name}'; there are {known}"))
}

/// Fails if `names` is empty, or contains an empty or duplicate name.
pub(crate) fn expect_distinct<'a>(kind: &str, names: impl IntoIterator<Item = &'a str>) -> Result<()> {
    let mut seen = HashSet::new();
    for name in names {
        if name.is_empty() {
            return Err(Error::invalid(format_args!("every {kind} needs a name")));
        }
        if !seen.insert(name) {
            return Err(Error::invalid(format_args!("{kind} '{name}' is duplicated")));
        }
    }
    if seen.is_empty() { Err(Error::invalid(format_args!("there must be at least one {kind}"))) } else { Ok(()) }
}

/// The names in use in one scope of an export.
#[derive(Debug, Default)]
pub(crate) struct Names(HashSet<String>);

impl Names {
    /// Reserves `name`, and returns whether it was unused.
    pub fn reserve(&mut self, name: &str) -> bool {
        self.0.insert(name.to_owned())
    }

    /// Reserves and returns `stem`, with a numeric suffix if `stem` is in use.
    pub fn generate_unique(&mut self, stem: &str) -> String {
        let mut name = stem.to_owned();
        let mut suffix = 1;
        while !self.reserve(&name) {
            suffix += 1;
            name = format!("{stem}_{suffix}");
        }
        name
    }
}
