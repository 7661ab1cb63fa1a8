//! Order-preserving grouping.

use std::collections::BTreeMap;

/// Groups `items` by key. The groups are in order of first appearance, and none is empty.
pub fn group_by_key<T, K: Ord>(items: impl IntoIterator<Item = T>, get_key: impl Fn(&T) -> K) -> Vec<Vec<T>> {
    let mut group_indices = BTreeMap::new();
    let mut groups: Vec<Vec<T>> = Vec::new();
    for item in items {
        let group_index = *group_indices.entry(get_key(&item)).or_insert(groups.len());
        if group_index == groups.len() {
            groups.push(Vec::new());
        }
        groups[group_index].push(item);
    }
    groups
}
