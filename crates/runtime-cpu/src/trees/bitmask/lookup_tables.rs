//! Sums leaf values with one lookup per row and tree, in the order of the trees.

use super::BLOCK_ROWS;
use super::interpreter::{BYTE_CODE_COUNT, LeafCodes};

/// The lookup table of one tree.
#[derive(Clone, Copy)]
struct LookupTable {
    tree_index: usize,
    /// The offset of the table in [`LookupTables::values`].
    offset: usize,
    has_byte_codes: bool,
}

/// The lookup tables of a group of trees for one target, or for one vector of targets.
#[derive(Default)]
pub(super) struct LookupTables<T> {
    tables: Vec<LookupTable>,
    values: Vec<T>,
    /// The length of `values` without its padding, with which an 8-bit code needs no bounds check in any table.
    value_count: usize,
}

impl<T: Copy + Default> LookupTables<T> {
    /// Adds the table of one tree. `values` is indexed by leaf code.
    pub fn push_tree(&mut self, tree_index: usize, values: &[T]) {
        let offset = self.value_count;
        self.tables.push(LookupTable { tree_index, offset, has_byte_codes: values.len() <= BYTE_CODE_COUNT });
        self.values.truncate(offset);
        self.values.extend(values);
        self.value_count = self.values.len();
        self.values.resize(self.value_count.max(offset + BYTE_CODE_COUNT), T::default());
    }

    /// Applies `add` to each row's sum and the leaf value that `leaf_codes` selects in each tree.
    #[inline(always)]
    pub fn accumulate(&self, leaf_codes: &[LeafCodes], sums: &mut [T], add: impl Fn(T, T) -> T + Copy) {
        let mut remaining_tables = self.tables.as_slice();
        while let Some(table) = remaining_tables.first() {
            if let Some((tables, remainder)) = remaining_tables.split_first_chunk::<4>()
                && tables.iter().all(|table| table.has_byte_codes)
            {
                self.accumulate_small_tables(tables, leaf_codes, sums, add);
                remaining_tables = remainder;
                continue;
            }

            if table.has_byte_codes {
                self.accumulate_small_tables(&[*table], leaf_codes, sums, add);
            } else {
                let LeafCodes { low_bytes, high_bytes } = &leaf_codes[table.tree_index];
                let values = &self.values[table.offset..];
                for (sum, (&low, &high)) in sums.iter_mut().zip(low_bytes.0.iter().zip(&high_bytes.0)) {
                    *sum = add(*sum, values[usize::from(u16::from_le_bytes([low, high]))]);
                }
            }
            remaining_tables = &remaining_tables[1..];
        }
    }

    #[inline(always)]
    fn get_byte_table(&self, offset: usize) -> &[T; BYTE_CODE_COUNT] {
        self.values[offset..].first_chunk().expect("`push_tree` pads the values")
    }

    #[inline(always)]
    fn accumulate_small_tables<const N: usize>(
        &self,
        tables: &[LookupTable; N],
        leaf_codes: &[LeafCodes],
        sums: &mut [T],
        add: impl Fn(T, T) -> T + Copy,
    ) {
        let mut lookups = [(self.get_byte_table(0), &leaf_codes[0].low_bytes.0); N];
        for (lookup, table) in lookups.iter_mut().zip(tables) {
            *lookup = (self.get_byte_table(table.offset), &leaf_codes[table.tree_index].low_bytes.0);
        }
        for (row, sum) in (0..BLOCK_ROWS).zip(sums) {
            let mut row_sum = *sum;
            for (values, codes) in lookups {
                row_sum = add(row_sum, values[usize::from(codes[row])]);
            }
            *sum = row_sum;
        }
    }
}
