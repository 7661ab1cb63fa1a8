//! Proves that a list of strings contains every category of a model, which stores only hashes of combinations.
//!
//! If each stored key is the key of some combination of known strings, then any other string is an unseen category,
//! and a lookup of the known strings can replace the hash function.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use veronnx_onnx_ir::ops::CatBoostHash;

use super::code_tables::CodeTable;
use super::projection::{Element, Term};

/// The search is abandoned after this number of steps, plus [`STEPS_PER_KEY`] for each stored key.
const MIN_STEP_LIMIT: usize = 1 << 22;
const STEPS_PER_KEY: usize = 256;

/// The maximum number of partial sums that the search holds in memory.
const MAX_SUM_COUNT: usize = 1 << 21;

/// Returns each of `texts` whose hash occurs in `tables`, with that hash, or `None` unless they explain every key.
pub(super) fn find_complete_categories<'a>(
    tables: &[CodeTable],
    texts: impl Iterator<Item = &'a String>,
) -> Option<BTreeMap<String, i64>> {
    let known_categories: Vec<_> = texts.map(|text| (text, CatBoostHash::hash_text(text))).collect();
    let mut search = Search {
        known_hashes: Vec::from_iter(known_categories.iter().map(|&(_, hash)| hash).collect::<BTreeSet<_>>()),
        found_hashes: BTreeMap::new(),
        remaining_steps: MIN_STEP_LIMIT + STEPS_PER_KEY * tables.iter().map(|table| table.keys.len()).sum::<usize>(),
    };

    // The categories that a table of few features reveals narrow the search in the others.
    let mut tables = Vec::from_iter(tables);
    tables.sort_by_key(|table| table.projection.iterate_categorical_features().count());
    for table in tables {
        search.decompose_keys(table, true).or_else(|| search.decompose_keys(table, false))?;
    }

    let found_hashes: BTreeSet<_> = search.found_hashes.into_values().flatten().collect();
    let found_categories = known_categories.into_iter().filter(|(_, hash)| found_hashes.contains(hash));
    Some(found_categories.map(|(text, hash)| (text.clone(), hash)).collect())
}

struct Search {
    known_hashes: Vec<i64>,
    /// For each categorical feature, the known hashes that occur in the keys decomposed so far.
    found_hashes: BTreeMap<i32, BTreeSet<i64>>,
    remaining_steps: usize,
}

/// A term with the values that its element may have.
struct Candidates {
    term: Term,
    values: Vec<i64>,
}

impl Search {
    /// Writes each key of `table` as a sum of candidate terms, by meeting in the middle: one part of the terms is
    /// tabulated, and the rest is enumerated for each key.
    fn decompose_keys(&mut self, table: &CodeTable, prefers_found_hashes: bool) -> Option<()> {
        let mut candidates = Vec::new();
        for &term in table.projection.terms() {
            let values = self.list_values(term.element, prefers_found_hashes);
            self.consume_steps(values.len() + table.keys.len())?;
            candidates.push(Candidates { term, values });
        }
        candidates.sort_by_key(|candidates| candidates.values.len());

        let (enumerated, tabulated, step_count) = divide_terms(&candidates, table.keys.len())?;
        self.consume_steps(step_count)?;
        let enumerated_sums = list_sums(enumerated);
        let tabulated_indices: HashMap<_, _> = list_sums(tabulated).into_iter().zip(0..).collect();
        for key in &table.keys {
            let (enumerated_index, tabulated_index) =
                enumerated_sums.iter().enumerate().find_map(|(index, &sum)| {
                    tabulated_indices.get(&key.wrapping_sub(sum)).map(|&tabulated_index| (index, tabulated_index))
                })?;
            self.record_hashes(enumerated, enumerated_index);
            self.record_hashes(tabulated, tabulated_index);
        }
        Some(())
    }

    fn consume_steps(&mut self, step_count: usize) -> Option<()> {
        self.remaining_steps = self.remaining_steps.checked_sub(step_count)?;
        Some(())
    }

    fn list_values(&self, element: Element, prefers_found_hashes: bool) -> Vec<i64> {
        let Element::Category { feature_index } = element else { return vec![0, 1] };
        match self.found_hashes.get(&feature_index) {
            Some(hashes) if prefers_found_hashes => hashes.iter().copied().collect(),
            _ => self.known_hashes.clone(),
        }
    }

    /// Records the categories of the sum at `sum_index` in the result of [`list_sums`].
    fn record_hashes(&mut self, candidates: &[Candidates], mut sum_index: usize) {
        for Candidates { term, values } in candidates.iter().rev() {
            if let Element::Category { feature_index } = term.element {
                self.found_hashes.entry(feature_index).or_default().insert(values[sum_index % values.len()]);
            }
            sum_index /= values.len();
        }
    }
}

/// Returns the terms to enumerate and those to tabulate that minimize the number of steps, and that number.
fn divide_terms(candidates: &[Candidates], key_count: usize) -> Option<(&[Candidates], &[Candidates], usize)> {
    let count_sums = |part: &[Candidates]| {
        part.iter().map(|candidates| candidates.values.len().max(1)).fold(1, usize::saturating_mul)
    };
    // Each term at least doubles the number of sums, except that of a feature with one category.
    let divisions = (0..candidates.len()).take(usize::BITS as usize).map(|index| candidates.split_at(index));
    divisions
        .filter(|(enumerated, tabulated)| count_sums(enumerated).max(count_sums(tabulated)) <= MAX_SUM_COUNT)
        .map(|(enumerated, tabulated)| {
            let step_count =
                count_sums(enumerated).saturating_mul(key_count.max(1)).saturating_add(count_sums(tabulated));
            (enumerated, tabulated, step_count)
        })
        .min_by_key(|&(_, _, step_count)| step_count)
}

/// Returns the sum of the terms for each combination of their values. The last term varies fastest.
fn list_sums(candidates: &[Candidates]) -> Vec<i64> {
    let mut sums = vec![0i64];
    for Candidates { term, values } in candidates {
        let add_term =
            |sum: i64| values.iter().map(move |value| sum.wrapping_add(value.wrapping_mul(term.coefficient)));
        sums = sums.into_iter().flat_map(add_term).collect();
    }
    sums
}
