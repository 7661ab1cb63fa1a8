//! CTRs: the statistics of the training target that CatBoost substitutes for categories.

use serde::Deserialize;
use veronnx_onnx_ir::{Error, Result, expect_index};

use super::projection::Projection;

/// The key of an empty bucket in a hash table of CatBoost. Both file formats contain it.
const EMPTY_BUCKET_KEY: u64 = u64::MAX;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
pub(super) enum CtrType {
    /// The fraction of rows whose target class is above a given class.
    Borders,
    /// The fraction of rows that have a given target class.
    Buckets,
    BinarizedTargetMeanValue,
    FloatTargetMeanValue,
    /// The number of rows, relative to that of the most frequent key.
    Counter,
    /// The number of rows, relative to the number of all rows.
    FeatureFreq,
}

impl CtrType {
    /// Returns the number of statistics per key: a count per class, a sum and a count, or a single count.
    pub fn count_statistics(self, class_count: usize) -> usize {
        match self {
            Self::Borders | Self::Buckets => class_count,
            Self::BinarizedTargetMeanValue | Self::FloatTargetMeanValue => 2,
            Self::Counter | Self::FeatureFreq => 1,
        }
    }
}

/// The training statistics of each key of a projection.
pub(super) struct CtrTable {
    pub projection: Projection,
    ctr_type: CtrType,
    /// Each key with the index of its row of `statistics`, sorted by key.
    entries: Vec<(i64, usize)>,
    /// A row-major matrix. A row of class counts is cumulative: element `k` counts the classes from `k` on.
    statistics: Vec<f64>,
    row_width: usize,
    counter_denominator: f64,
}

/// The content of a [`CtrTable`] as a file stores it.
pub(super) struct StoredCtrTable {
    /// Each key with the index of its row of `statistics`.
    pub buckets: Vec<(u64, usize)>,
    pub statistics: Vec<f64>,
    pub class_count: usize,
    pub counter_denominator: i32,
}

impl CtrTable {
    pub fn new(projection: Projection, ctr_type: CtrType, stored: StoredCtrTable) -> Result<Self> {
        let StoredCtrTable { buckets, mut statistics, class_count, counter_denominator } = stored;
        let row_width = ctr_type.count_statistics(class_count);
        if row_width == 0 {
            return Err(Error::mismatch("number of target classes", "at least 1", class_count));
        }

        let mut entries = Vec::new();
        for (key, row_index) in buckets.into_iter().filter(|&(key, _)| key != EMPTY_BUCKET_KEY) {
            expect_index("row index of a key", row_index as i64, statistics.len() / row_width)?;
            entries.push((key.cast_signed(), row_index));
        }
        entries.sort_unstable();

        if matches!(ctr_type, CtrType::Borders | CtrType::Buckets) {
            for row in statistics.chunks_exact_mut(row_width) {
                for class_index in (1..row_width).rev() {
                    row[class_index - 1] += row[class_index];
                }
            }
        }
        let counter_denominator = counter_denominator.into();
        Ok(Self { projection, ctr_type, entries, statistics, row_width, counter_denominator })
    }

    pub fn depends_on_target(&self) -> bool {
        !matches!(self.ctr_type, CtrType::Counter | CtrType::FeatureFreq)
    }

    pub fn iterate_keys(&self) -> impl Iterator<Item = i64> {
        self.entries.iter().map(|&(key, _)| key)
    }

    /// Returns the statistics of `key`, which are empty if it did not occur in training.
    fn find_row(&self, key: i64) -> &[f64] {
        match self.entries.binary_search_by_key(&key, |&(entry_key, _)| entry_key) {
            Ok(index) => &self.statistics[self.entries[index].1 * self.row_width..][..self.row_width],
            Err(_) => &[],
        }
    }

    /// Returns the numerator and the denominator of a CTR before its prior is added.
    fn compute_fraction(&self, row: &[f64], class_index: usize) -> (f64, f64) {
        let get_statistic = |index: usize| row.get(index).copied().unwrap_or(0.0);
        match self.ctr_type {
            CtrType::Borders => (get_statistic(class_index + 1), get_statistic(0)),
            CtrType::Buckets => (get_statistic(class_index) - get_statistic(class_index + 1), get_statistic(0)),
            CtrType::BinarizedTargetMeanValue | CtrType::FloatTargetMeanValue => (get_statistic(0), get_statistic(1)),
            CtrType::Counter | CtrType::FeatureFreq => (get_statistic(0), self.counter_denominator),
        }
    }
}

/// A numeric feature that is computed from one table.
pub(super) struct CtrFeature {
    /// A valid index into the model's tables.
    pub table_index: usize,
    /// The target class of the types `Borders` and `Buckets`.
    pub class_index: i32,
    pub prior_numerator: f32,
    pub prior_denominator: f32,
    pub shift: f32,
    pub scale: f32,
    /// Each border defines the split `ctr > border`.
    pub borders: Vec<f32>,
}

impl CtrFeature {
    /// Checks the fields that [`Self::compute_bin`] relies on.
    pub fn validate(&self, table: &CtrTable) -> Result<()> {
        if !self.borders.is_sorted() {
            return Err(Error::invalid("the borders are not in ascending order"));
        }
        let has_classes = matches!(table.ctr_type, CtrType::Borders | CtrType::Buckets);
        let class_count = if has_classes { table.row_width } else { usize::MAX };
        expect_index("target border index", self.class_index.into(), class_count)?;
        Ok(())
    }

    /// Returns the number of borders that the CTR of `key` exceeds. `None` is a key that did not occur in training.
    pub fn compute_bin(&self, table: &CtrTable, key: Option<i64>) -> usize {
        let row = key.map_or(&[][..], |key| table.find_row(key));
        let (numerator, denominator) = table.compute_fraction(row, self.class_index as usize);
        // CatBoost rounds each of these operations to float32.
        let ratio = (numerator as f32 + self.prior_numerator) / (denominator as f32 + self.prior_denominator);
        let ctr = (ratio + self.shift) * self.scale;
        self.borders.partition_point(|&border| ctr > border)
    }
}
