//! A constant map from integer keys to their indices.

use std::hint::select_unpredictable;

use foldhash::HashMap;

/// The number of keys that fit in one cache line with their indices.
const BUCKET_CAPACITY: usize = 5;
/// At this load, under 2% of the buckets overflow.
const MEAN_KEYS_PER_BUCKET: usize = 2;

/// Small non-negative keys, which include most category codes, index `dense` directly. Other keys are hashed.
///
/// A hashed lookup reads one cache line and rarely branches, so the cache misses of consecutive lookups overlap.
pub(crate) struct IntegerMap {
    dense: Vec<u32>,
    buckets: Vec<Bucket>,
    /// The keys that do not fit in their bucket.
    overflow: HashMap<i64, u32>,
    /// The number of keys, which is greater than every index.
    missing_index: u32,
}

#[derive(Clone, Copy)]
#[repr(align(64))]
struct Bucket {
    keys: [i64; BUCKET_CAPACITY],
    /// An empty entry has the missing index.
    indices: [u32; BUCKET_CAPACITY],
    has_overflow: bool,
}

impl IntegerMap {
    /// A duplicate key maps to its last occurrence.
    pub fn new(keys: &[i64]) -> Self {
        let missing_index = keys.len() as u32;
        let is_small = |key: &&i64| (0..2 * keys.len() as i64 + 16).contains(*key);
        let dense_len = keys.iter().filter(is_small).max().map_or(0, |&key| key as usize + 1);
        let hashed_count = keys.len() - keys.iter().filter(is_small).count();
        let empty_bucket =
            Bucket { keys: [0; BUCKET_CAPACITY], indices: [missing_index; BUCKET_CAPACITY], has_overflow: false };

        let mut map = Self {
            dense: vec![missing_index; dense_len],
            buckets: vec![empty_bucket; hashed_count / MEAN_KEYS_PER_BUCKET + 1],
            overflow: HashMap::default(),
            missing_index,
        };
        for (index, &key) in (0..).zip(keys) {
            map.insert_key(key, index);
        }
        map
    }

    fn insert_key(&mut self, key: i64, index: u32) {
        if let Some(entry) = self.dense.get_mut(to_dense_index(key)) {
            *entry = index;
            return;
        }
        let bucket_index = self.find_bucket_index(key);
        let bucket = &mut self.buckets[bucket_index];
        let is_available = |&entry: &usize| bucket.indices[entry] == self.missing_index || bucket.keys[entry] == key;
        if let Some(entry) = (0..BUCKET_CAPACITY).find(is_available) {
            bucket.keys[entry] = key;
            bucket.indices[entry] = index;
        } else {
            bucket.has_overflow = true;
            self.overflow.insert(key, index);
        }
    }

    #[inline]
    fn find_bucket_index(&self, key: i64) -> usize {
        let hash = key.cast_unsigned().wrapping_mul(0x9e37_79b9_7f4a_7c15);
        ((u128::from(hash) * self.buckets.len() as u128) >> 64) as usize
    }

    /// Returns the index of `key`, or the number of keys if it is not one of them.
    #[inline]
    pub fn find_index(&self, key: i64) -> usize {
        if let Some(&index) = self.dense.get(to_dense_index(key)) {
            return index as usize;
        }
        let bucket = &self.buckets[self.find_bucket_index(key)];
        // The empty entries are last, so a search in reverse lets an occupied entry override them.
        let mut index = self.missing_index;
        for entry in (0..BUCKET_CAPACITY).rev() {
            index = select_unpredictable(bucket.keys[entry] == key, bucket.indices[entry], index);
        }
        if bucket.has_overflow && index == self.missing_index {
            index = self.overflow.get(&key).copied().unwrap_or(index);
        }
        index as usize
    }
}

/// A negative `key` is out of range for every slice.
#[inline]
fn to_dense_index(key: i64) -> usize {
    usize::try_from(key.cast_unsigned()).unwrap_or(usize::MAX)
}

#[cfg(test)]
mod tests {
    use super::IntegerMap;

    #[test]
    fn find_index_returns_last_occurrence_or_key_count() {
        let scramble =
            |number: i64| number.wrapping_mul(0x2545_f491_4f6c_dd1d).rotate_left(23).wrapping_mul(number | 1);
        let hashed_keys = (0..2000).map(scramble);
        let keys: Vec<_> = hashed_keys.clone().chain([-1, 3, 7, 3, i64::MIN]).chain(hashed_keys.step_by(2)).collect();
        for keys in [&keys[..], &keys[1..9], &[]] {
            let map = IntegerMap::new(keys);
            for key in (-9..9).chain((0..2200).step_by(3).map(scramble)) {
                let expected = keys.iter().rposition(|&other| other == key).unwrap_or(keys.len());
                assert_eq!(map.find_index(key), expected, "{key}");
            }
        }
        assert!(!IntegerMap::new(&keys).overflow.is_empty());
    }
}
