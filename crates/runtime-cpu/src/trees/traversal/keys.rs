//! Encodes rows as the integer keys that nodes compare.

use std::hint::select_unpredictable;
use std::sync::Arc;

use foldhash::HashMap;
use num_traits::Bounded;
use veronnx_runtime::forest::Feature;

use crate::ml::head::Rows;
use crate::trees::category_sets::{CategorySets, SETS_PER_WORD, SetLocation};

/// A feature encoded as ordered integer keys. NaN is encoded as `nan_key`, which is the minimum or the maximum key.
#[derive(Clone, Copy)]
struct KeyColumn<K> {
    feature: usize,
    nan_key: K,
}

/// A test of `keys[column] | mask > threshold`.
pub(super) struct KeyTest<K> {
    pub column: usize,
    pub mask: u32,
    pub threshold: K,
}

/// The keys of a row are the minimum key, which leaves read; the words of the row's category in each table of sets;
/// and one key per [`KeyColumn`].
pub(super) struct KeyEncoder<X: Feature> {
    sets: Arc<CategorySets>,
    /// The column of the first word of each table.
    table_columns: Vec<usize>,
    key_columns: Vec<KeyColumn<X::Key>>,
    /// The column of each key column, by `2 * feature + missing_goes_right`.
    column_cache: HashMap<u64, usize>,
    keys_per_row: usize,
}

impl<X: Feature> KeyEncoder<X> {
    pub fn new(sets: &Arc<CategorySets>) -> Self {
        let mut keys_per_row = 1;
        let mut table_columns = Vec::new();
        for table in &sets.tables {
            table_columns.push(keys_per_row);
            keys_per_row += table.words_per_category;
        }
        let sets = Arc::clone(sets);
        Self { sets, table_columns, key_columns: Vec::new(), column_cache: HashMap::default(), keys_per_row }
    }

    pub fn keys_per_row(&self) -> usize {
        self.keys_per_row
    }

    /// Returns the test for `feature > threshold`, and adds the key column that it reads.
    pub fn add_test(&mut self, feature: u32, missing_goes_right: bool, threshold: X) -> KeyTest<X::Key> {
        if let Some(SetLocation { chunk_index, bit_index }) = self.sets.find_set(feature) {
            let chunk = self.sets.chunks[chunk_index];
            let column = self.table_columns[chunk.table_index] + chunk.word_offset + bit_index / SETS_PER_WORD;
            let mask = !(1u32 << (bit_index % SETS_PER_WORD));
            return KeyTest { column, mask, threshold: mask.into() };
        }

        let cache_key = 2 * u64::from(feature) + u64::from(missing_goes_right);
        let column = *self.column_cache.entry(cache_key).or_insert_with(|| {
            let nan_key = if missing_goes_right { X::Key::max_value() } else { X::Key::min_value() };
            self.key_columns.push(KeyColumn { feature: feature as usize, nan_key });
            self.keys_per_row += 1;
            self.keys_per_row - 1
        });
        KeyTest { column, mask: 0, threshold: threshold.to_sort_key() }
    }

    /// Returns the keys of each of `rows`.
    pub fn encode_rows(&self, rows: Rows<'_, X>) -> Vec<X::Key> {
        let mut keys = Vec::with_capacity(rows.count * self.keys_per_row);
        for row in rows.iter() {
            keys.push(X::Key::min_value());
            for table in &self.sets.tables {
                let words = &table.words[table.find_offset(row[table.feature].into())..][..table.words_per_category];
                keys.extend(words.iter().map(|&word| X::Key::from(word)));
            }
            keys.extend(self.key_columns.iter().map(|column| {
                let value = row[column.feature];
                select_unpredictable(value.is_nan(), column.nan_key, value.to_sort_key())
            }));
        }
        keys
    }
}
