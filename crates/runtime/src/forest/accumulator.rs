//! The arithmetic in which the leaf weights of a forest are accumulated.
//!
//! Integer sums are exact in any order, so with weights in 64-bit fixed point a row has the same
//! bits for every engine, batch size, thread count and device. A forest whose weights span too
//! wide a range for fixed point is summed in float64, in tree order.

use std::ops::Range;

use veronnx_onnx_ir::ElementType;
use veronnx_onnx_ir::forest::{Aggregate, Forest};

/// An encoded leaf weight or running total: a fixed-point number, or the bits of a float64.
pub type AccumulatorValue = i64;

/// The maximum error that fixed point may add to a score, relative to the sum of the magnitudes of its weights.
/// This is 16 bits finer than the float32 that the score is rounded to.
const MAX_FIXED_POINT_ERROR: f64 = 1.0 / (1u64 << 41) as f64;

/// The operation that merges two accumulator values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum CombineOp {
    /// The sum.
    Add,
    /// The minimum.
    Min,
    /// The maximum.
    Max,
}

/// The arithmetic in which the leaf weights of one forest are accumulated.
#[derive(Clone, Debug, PartialEq)]
pub struct Accumulator {
    /// The operation that merges values.
    pub combine: CombineOp,
    /// If values are in fixed point, the number that the integer 1 represents. It is a power of two.
    pub unit: Option<f64>,
    /// The divisor of each total.
    pub divisor: f64,
    /// The initial total of each target. For `Aggregate::Sum` it is the base value.
    pub initial_totals: Vec<AccumulatorValue>,
    /// The number added to each target last: the base value, unless the initial total includes it.
    pub offset: Vec<f64>,
}

impl Accumulator {
    /// Selects the arithmetic for `forest`, whose scores have the type `score_type`.
    pub fn new(forest: &Forest, score_type: ElementType) -> Self {
        let (combine, divisor) = match forest.aggregate() {
            Aggregate::Sum => (CombineOp::Add, 1.0),
            Aggregate::Average => (CombineOp::Add, forest.original_tree_count().max(1) as f64),
            Aggregate::Min => (CombineOp::Min, 1.0),
            Aggregate::Max => (CombineOp::Max, 1.0),
        };
        let unit = if score_type == ElementType::F64 { None } else { find_fixed_point_unit(forest, combine) };

        let mut accumulator =
            Self { combine, unit, divisor, initial_totals: Vec::new(), offset: forest.base_values().to_vec() };
        if forest.aggregate() == Aggregate::Sum {
            accumulator.initial_totals = forest.base_values().iter().map(|&base| accumulator.encode(base)).collect();
            accumulator.offset.fill(0.0);
        } else {
            accumulator.initial_totals = vec![accumulator.identity(); forest.target_count()];
        }
        accumulator
    }

    /// Whether values are merged by integer addition.
    pub fn is_fixed_point_sum(&self) -> bool {
        self.unit.is_some() && self.combine == CombineOp::Add
    }

    /// Adds two values of an accumulator without a fixed-point unit.
    #[inline(always)]
    pub fn add_floats(left: AccumulatorValue, right: AccumulatorValue) -> AccumulatorValue {
        (decode_float(left) + decode_float(right)).to_bits().cast_signed()
    }

    /// The identity element of [`merge`](Self::merge).
    pub fn identity(&self) -> AccumulatorValue {
        match (self.combine, self.unit) {
            (CombineOp::Add, _) => 0,
            (CombineOp::Min, Some(_)) => AccumulatorValue::MAX,
            (CombineOp::Max, Some(_)) => AccumulatorValue::MIN,
            (_, None) => self.encode(f64::NAN),
        }
    }

    /// Encodes a leaf `weight` as an accumulator value.
    pub fn encode(&self, weight: f64) -> AccumulatorValue {
        self.unit.map_or(weight.to_bits().cast_signed(), |unit| to_fixed_point(weight, unit))
    }

    /// Merges two accumulator values.
    #[inline]
    pub fn merge(&self, left: AccumulatorValue, right: AccumulatorValue) -> AccumulatorValue {
        let merge_floats =
            |operation: fn(f64, f64) -> f64| operation(decode_float(left), decode_float(right)).to_bits().cast_signed();
        match (self.combine, self.unit) {
            (CombineOp::Add, Some(_)) => left + right,
            (CombineOp::Min, Some(_)) => left.min(right),
            (CombineOp::Max, Some(_)) => left.max(right),
            (CombineOp::Add, None) => Self::add_floats(left, right),
            (CombineOp::Min, None) => merge_floats(f64::min),
            (CombineOp::Max, None) => merge_floats(f64::max),
        }
    }

    /// The fixed-point unit, if [`decode_sum`](Self::decode_sum) yields every score: there is no divisor and no offset.
    pub fn direct_sum_unit(&self) -> Option<f64> {
        let is_direct_sum =
            self.combine == CombineOp::Add && self.divisor == 1.0 && self.offset.iter().all(|&offset| offset == 0.0);
        self.unit.filter(|_| is_direct_sum)
    }

    /// Decodes a fixed-point `total`, with a single rounding to float32.
    #[inline(always)]
    pub fn decode_sum(total: AccumulatorValue, unit: f64) -> f64 {
        f64::from(total as f32) * unit
    }

    /// Computes the score of `target` from its `total`.
    #[inline]
    pub fn compute_score(&self, total: AccumulatorValue, target: usize) -> f64 {
        let aggregate = match self.unit {
            _ if self.combine != CombineOp::Add && total == self.identity() => 0.0,
            Some(unit) if self.divisor == 1.0 && self.offset[target] == 0.0 => return Self::decode_sum(total, unit),
            Some(unit) => total as f64 * unit,
            None => decode_float(total),
        };
        aggregate / self.divisor + self.offset[target]
    }
}

/// Rounds `weight / unit` to the nearest integer. `f64::round` would call the C library for each weight.
fn to_fixed_point(weight: f64, unit: f64) -> AccumulatorValue {
    let scaled = weight / unit;
    let truncated = scaled as AccumulatorValue;
    truncated.saturating_add((2.0 * (scaled - truncated as f64)) as AccumulatorValue)
}

#[inline(always)]
fn decode_float(value: AccumulatorValue) -> f64 {
    f64::from_bits(value.cast_unsigned())
}

/// Bounds on the sum of the magnitudes of the weights that one row accumulates.
struct MagnitudeBounds {
    /// Indexed by target.
    lower: Vec<f64>,
    /// Indexed by target.
    upper: Vec<f64>,
    /// The maximum number of terms in a total, including the base value.
    max_term_count: f64,
}

impl MagnitudeBounds {
    fn new(forest: &Forest) -> Self {
        let base_magnitudes: Vec<f64> = forest.base_values().iter().map(|base| base.abs()).collect();
        let mut bounds = Self { lower: base_magnitudes.clone(), upper: base_magnitudes, max_term_count: 1.0 };

        let mut max_magnitudes = vec![0f64; forest.target_count()];
        for tree in forest.trees() {
            let mut min_magnitude = f64::INFINITY;
            let mut max_weight_count = 0;
            for leaf in tree.leaves.clone() {
                let leaf_weights = forest.leaf_weights(leaf..leaf + 1);
                let magnitude: f64 = leaf_weights.iter().map(|entry| entry.weight.abs()).sum();
                min_magnitude = min_magnitude.min(magnitude);
                max_weight_count = max_weight_count.max(leaf_weights.len());
                for entry in leaf_weights {
                    let max_magnitude = &mut max_magnitudes[entry.target as usize];
                    *max_magnitude = max_magnitude.max(magnitude);
                }
            }
            bounds.max_term_count += max_weight_count as f64;

            let tree_weights = forest.leaf_weights(tree.leaves.clone());
            for entry in tree_weights {
                bounds.upper[entry.target as usize] += std::mem::take(&mut max_magnitudes[entry.target as usize]);
            }
            if let Some(first) = tree_weights.first()
                && tree_weights.iter().all(|entry| entry.target == first.target)
            {
                bounds.lower[first.target as usize] += min_magnitude;
            }
        }
        bounds
    }
}

/// Returns the smallest unit at which no total can overflow, if that unit is precise enough for every weight.
fn find_fixed_point_unit(forest: &Forest, combine: CombineOp) -> Option<f64> {
    let bounds = MagnitudeBounds::new(forest);

    // Totals stay below 2^62 units. The limits on `exponent` keep the unit and every total a normal float32.
    let max_total = bounds.upper.iter().fold(0f64, |max_total, &bound| max_total.max(bound));
    let exponent = (max_total.log2().floor() - 61.0).max(-126.0);
    if exponent > 60.0 {
        return None;
    }
    let unit = exponent.exp2();

    let is_precise = |weight: f64, target: usize| {
        let min_mean_magnitude =
            if combine == CombineOp::Add { bounds.lower[target] / bounds.max_term_count } else { 0.0 };
        let error = (to_fixed_point(weight, unit) as f64 * unit - weight).abs();
        error <= MAX_FIXED_POINT_ERROR * weight.abs().max(min_mean_magnitude)
    };
    let leaf_weights =
        forest.leaf_weights(0..forest.leaf_count()).iter().map(|entry| (entry.weight, entry.target as usize));
    let base_values = forest.base_values().iter().copied().zip(0..);
    leaf_weights.chain(base_values).all(|(weight, target)| is_precise(weight, target)).then_some(unit)
}

/// The encoded leaf weights of one tree as a dense matrix, restricted to the targets that the tree contributes to.
#[derive(Clone, Debug)]
pub struct LeafTable {
    /// The targets of the columns.
    pub targets: Range<usize>,
    /// One row per leaf of the tree, in row-major order.
    pub values: Vec<AccumulatorValue>,
}

impl LeafTable {
    /// Builds the table of each tree. Returns `None` if sparse weights would leave the tables mostly empty.
    pub fn from_forest(forest: &Forest, accumulator: &Accumulator) -> Option<Vec<Self>> {
        let mut remaining_capacity =
            16 * forest.leaf_weights(0..forest.leaf_count()).len() + forest.leaf_count() + (1 << 20);
        let mut tables = Vec::with_capacity(forest.trees().len());
        for tree in forest.trees() {
            // A weight of 0 does not change a sum.
            let weights = forest
                .leaf_weights(tree.leaves.clone())
                .iter()
                .filter(|entry| entry.weight != 0.0 || accumulator.combine != CombineOp::Add);
            let weight_targets = weights.clone().map(|entry| entry.target as usize);
            let targets = weight_targets.clone().min().unwrap_or(0)..weight_targets.max().unwrap_or(0) + 1;

            let value_count = tree.leaves.len() * targets.len();
            remaining_capacity = remaining_capacity.checked_sub(value_count)?;

            let mut values = vec![accumulator.identity(); value_count];
            for entry in weights {
                let row = entry.leaf as usize - tree.leaves.start;
                let value = &mut values[row * targets.len() + entry.target as usize - targets.start];
                *value = accumulator.merge(*value, accumulator.encode(entry.weight));
            }
            tables.push(Self { targets, values });
        }
        Some(tables)
    }

    /// The row of `leaf`, which is an index relative to the tree's first leaf.
    #[inline]
    pub fn leaf_row(&self, leaf: u32) -> &[AccumulatorValue] {
        &self.values[leaf as usize * self.targets.len()..][..self.targets.len()]
    }
}
