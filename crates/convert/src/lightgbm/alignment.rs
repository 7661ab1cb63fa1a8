//! Matches a sequence of lists to a subsequence of columns, by dynamic programming.

use veronnx_onnx_ir::{Error, Result};

/// Bounds the time and the memory that a file can demand.
const MAX_STATE_COUNT: usize = 1 << 24;

/// The constraints on a matching that preserves the order of the lists, and gives each list its own column.
pub(super) struct Alignment<Required, Compatible> {
    pub column_count: usize,
    pub list_count: usize,
    /// Whether the column with this index must have a list.
    pub is_required: Required,
    /// Whether the column with the first index can have the list with the second.
    pub is_compatible: Compatible,
}

/// What the matchings that satisfy the constraints assign to one column.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct ColumnMatch {
    /// The column's list in the matching that assigns each list as early as possible.
    pub list_index: Option<usize>,
    /// Whether two matchings differ in this column.
    pub is_ambiguous: bool,
}

impl<Required: Fn(usize) -> bool, Compatible: Fn(usize, usize) -> bool> Alignment<Required, Compatible> {
    /// Returns one match per column, or `None` if no matching satisfies the constraints.
    ///
    /// A state is the number of columns so far with a list, and the number without one. Their sum is a column index.
    pub fn find_matches(&self) -> Result<Option<Vec<ColumnMatch>>> {
        let Some(skip_limit) = self.column_count.checked_sub(self.list_count) else { return Ok(None) };
        if (self.list_count + 1).saturating_mul(skip_limit + 1) > MAX_STATE_COUNT {
            return Err(Error::unsupported(format_args!(
                "{} lists among {} candidate columns exceed the search limit",
                self.list_count, self.column_count
            )));
        }
        let is_completable = self.find_completable_states(skip_limit);
        if !is_completable[0][0] {
            return Ok(None);
        }

        let mut matches = Vec::new();
        let mut next_list_index = 0;
        for (column_index, is_ambiguous) in self.find_ambiguous_columns(&is_completable).into_iter().enumerate() {
            let has_list = self.can_assign(&is_completable, next_list_index, column_index - next_list_index);
            matches.push(ColumnMatch { list_index: has_list.then_some(next_list_index), is_ambiguous });
            next_list_index += usize::from(has_list);
        }
        Ok(Some(matches))
    }

    /// Returns for each column whether two matchings differ in it.
    fn find_ambiguous_columns(&self, is_completable: &[Vec<bool>]) -> Vec<bool> {
        let mut is_ambiguous = Vec::new();
        // The ascending list indices of the states that some matching has before the current column.
        let mut list_indices = vec![0];
        for column_index in 0..self.column_count {
            let mut next_list_indices = Vec::new();
            let mut assignable_list_count = 0;
            let mut is_skippable = false;
            for list_index in list_indices {
                let skip_count = column_index - list_index;
                if self.can_skip(is_completable, list_index, skip_count) {
                    is_skippable = true;
                    next_list_indices.push(list_index);
                }
                if self.can_assign(is_completable, list_index, skip_count) {
                    assignable_list_count += 1;
                    next_list_indices.push(list_index + 1);
                }
            }
            is_ambiguous.push(assignable_list_count + usize::from(is_skippable) > 1);
            next_list_indices.dedup();
            list_indices = next_list_indices;
        }
        is_ambiguous
    }

    /// Returns whether the remaining lists can be matched from each state, indexed by list index and skip count.
    fn find_completable_states(&self, skip_limit: usize) -> Vec<Vec<bool>> {
        let mut is_completable = vec![vec![false; skip_limit + 1]; self.list_count + 1];
        for list_index in (0..=self.list_count).rev() {
            for skip_count in (0..=skip_limit).rev() {
                is_completable[list_index][skip_count] = list_index + skip_count == self.column_count
                    || self.can_skip(&is_completable, list_index, skip_count)
                    || self.can_assign(&is_completable, list_index, skip_count);
            }
        }
        is_completable
    }

    fn can_skip(&self, is_completable: &[Vec<bool>], list_index: usize, skip_count: usize) -> bool {
        is_completable[list_index].get(skip_count + 1) == Some(&true) && !(self.is_required)(list_index + skip_count)
    }

    fn can_assign(&self, is_completable: &[Vec<bool>], list_index: usize, skip_count: usize) -> bool {
        is_completable.get(list_index + 1).is_some_and(|states| states[skip_count])
            && (self.is_compatible)(list_index + skip_count, list_index)
    }
}
