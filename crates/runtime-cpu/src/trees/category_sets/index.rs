//! Numbers the categories of one feature.

use foldhash::HashMap;

/// The index of every value that is in no set.
pub(super) const UNKNOWN_INDEX: u32 = 0;
/// The index of NaN.
pub(super) const NAN_INDEX: u32 = 1;

/// Integer categories below this bound, or below 16 times the category count, are looked up without hashing.
const MIN_DENSE_LIMIT: usize = 1 << 12;

/// Maps each category to a distinct index, by exact equality.
pub(super) struct CategoryIndex {
    lookup: Lookup,
    index_count: usize,
}

enum Lookup {
    /// Indexed by the category, which is a small non-negative integer.
    Dense(Vec<u32>),
    /// The keys are the results of [`to_hash_key`].
    Hashed(HashMap<u64, u32>),
}

impl CategoryIndex {
    /// `categories` may contain duplicates, but not NaN.
    pub fn new(categories: impl Iterator<Item = f64>) -> Self {
        let mut indices = HashMap::default();
        for category in categories {
            let next_index = NAN_INDEX + 1 + indices.len() as u32;
            indices.entry(to_hash_key(category)).or_insert(next_index);
        }
        let index_count = NAN_INDEX as usize + 1 + indices.len();

        let max_integer = indices.keys().map(|&key| to_small_integer(f64::from_bits(key))).max().unwrap_or(0);
        if max_integer >= MIN_DENSE_LIMIT.max(16 * indices.len()) {
            return Self { lookup: Lookup::Hashed(indices), index_count };
        }
        let mut dense_indices = vec![UNKNOWN_INDEX; max_integer + 1];
        for (key, index) in indices {
            dense_indices[to_small_integer(f64::from_bits(key))] = index;
        }
        Self { lookup: Lookup::Dense(dense_indices), index_count }
    }

    /// Returns the number of indices, including [`UNKNOWN_INDEX`] and [`NAN_INDEX`].
    pub fn index_count(&self) -> usize {
        self.index_count
    }

    #[inline]
    pub fn find_index(&self, value: f64) -> u32 {
        let index = match &self.lookup {
            Lookup::Dense(indices) => indices.get(to_small_integer(value)),
            Lookup::Hashed(indices) => indices.get(&to_hash_key(value)),
        };
        index.copied().unwrap_or(if value.is_nan() { NAN_INDEX } else { UNKNOWN_INDEX })
    }
}

/// Returns the bits of `value`, which are the same for both zeros.
#[inline]
fn to_hash_key(value: f64) -> u64 {
    (value + 0.0).to_bits()
}

/// Returns `value` if it is an integer in the range of `u32`, and `usize::MAX` otherwise.
#[inline]
fn to_small_integer(value: f64) -> usize {
    // Adding 2⁵² moves an integer to the low bits of the mantissa, which is faster than a saturating cast.
    let integer = (value + (1u64 << 52) as f64).to_bits() as u32;
    if f64::from(integer) == value { integer as usize } else { usize::MAX }
}
