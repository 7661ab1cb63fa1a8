//! The distribution of a constant's elements or of a feature's thresholds.

use foldhash::HashSet;
use serde::Serialize;
use veronnx_onnx_ir::ops::read_constant_node;
use veronnx_onnx_ir::proto::Initializer;
use veronnx_onnx_ir::{ElementType, Result};

use crate::items::Item;

const BIN_COUNT: usize = 20;
/// The maximum number of distinct values that are listed.
const MAX_LISTED_VALUES: usize = 50;
/// An int32 or int64 initializer with fewer elements is assumed to be a shape, and is skipped.
const MIN_INTEGER_INITIALIZER_LEN: usize = 10;

/// Counts in bins of equal width. Each bin includes its lower edge, and the last bin also its upper edge.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Histogram {
    /// The number of values in each bin.
    pub counts: Vec<usize>,
    /// The bin edges, one more than there are bins. A single value has one bin and is its only edge.
    pub edges: Vec<f64>,
}

/// Descriptive statistics of a list of values. NaN and infinities are counted only in `size`, `n_distinct` and `n_non_finite`.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[expect(missing_docs, reason = "the fields are standard statistics")]
pub struct Distribution {
    pub size: usize,
    pub n_distinct: usize,
    pub n_non_finite: usize,
    pub min: Option<f64>,
    pub max: Option<f64>,
    pub mean: Option<f64>,
    pub median: Option<f64>,
    #[serde(rename = "hist")]
    pub histogram: Histogram,
    /// The distinct values in ascending order, if there are at most 50.
    #[serde(rename = "v_distinct")]
    pub distinct_values: Option<Vec<f64>>,
}

impl Distribution {
    /// Computes the statistics of `values`.
    pub fn from_values(mut values: Vec<f64>) -> Self {
        let size = values.len();
        let distinct_non_finite_count = usize::from(values.iter().any(|value| value.is_nan()))
            + usize::from(values.contains(&f64::INFINITY))
            + usize::from(values.contains(&f64::NEG_INFINITY));

        values.retain(|value| value.is_finite());
        values.sort_unstable_by(f64::total_cmp);
        let finite_count = values.len();
        let iter_distinct = || values.chunk_by(f64::eq).map(|run| run[0]);
        let distinct_count = iter_distinct().count() + distinct_non_finite_count;

        Self {
            size,
            n_distinct: distinct_count,
            n_non_finite: size - finite_count,
            min: values.first().copied(),
            max: values.last().copied(),
            mean: (finite_count > 0).then(|| values.iter().map(|value| value / finite_count as f64).sum()),
            median: (finite_count > 0).then(|| values[(finite_count - 1) / 2].midpoint(values[finite_count / 2])),
            histogram: Histogram::from_sorted(&values),
            distinct_values: (distinct_count <= MAX_LISTED_VALUES).then(|| iter_distinct().collect()),
        }
    }
}

impl Histogram {
    fn from_sorted(sorted_values: &[f64]) -> Self {
        let (min_edge, max_edge) = match *sorted_values {
            [] => return Self::default(),
            [value] => return Self { counts: vec![1], edges: vec![value] },
            [min, .., max] if min == max => (min - 0.5, max + 0.5),
            [min, .., max] => (min, max),
        };
        let bin_width = max_edge / BIN_COUNT as f64 - min_edge / BIN_COUNT as f64;
        let lower_edges = (0..BIN_COUNT).map(|bin| (min_edge + bin as f64 * bin_width).min(max_edge));
        let edges: Vec<_> = lower_edges.chain([max_edge]).collect();

        let find_bin_start = |bin: usize| {
            if bin == BIN_COUNT {
                sorted_values.len()
            } else {
                sorted_values.partition_point(|&value| value < edges[bin])
            }
        };
        let counts = (0..BIN_COUNT).map(|bin| find_bin_start(bin + 1) - find_bin_start(bin)).collect();
        Self { counts, edges }
    }
}

/// The statistics of an initializer or a Constant node.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct ConstantStatistics {
    /// The name of the element type.
    pub dtype: &'static str,
    /// The shape of the tensor.
    pub shape: Vec<usize>,
    /// Whether the tensor is stored in sparse format. The statistics describe the dense tensor.
    pub sparse: bool,
    /// The distribution of the elements. Strings and complex numbers are only counted.
    #[serde(flatten)]
    pub values: Distribution,
}

impl ConstantStatistics {
    /// Computes the statistics of `item`. Returns `None` for a small integer initializer, which is probably a shape.
    pub fn from_item(item: Item<'_>) -> Result<Option<Self>> {
        let (tensor, sparse) = match item {
            Item::Initializer(initializer) => (initializer.to_tensor()?, matches!(initializer, Initializer::Sparse(_))),
            Item::Node(node) => (read_constant_node(node)?, node.find_attribute("sparse_value").is_some()),
        };
        let element_type = tensor.element_type();
        let size = tensor.len();
        if matches!(item, Item::Initializer(_))
            && matches!(element_type, ElementType::I32 | ElementType::I64)
            && size < MIN_INTEGER_INITIALIZER_LEN
        {
            return Ok(None);
        }

        let values = match tensor.to_numbers() {
            Ok(numbers) => Distribution::from_values(numbers.into_owned()),
            Err(_) => {
                let distinct_values: HashSet<_> = (0..size).map(|index| tensor.format_element(index)).collect();
                Distribution { size, n_distinct: distinct_values.len(), ..Distribution::default() }
            }
        };
        Ok(Some(Self { dtype: element_type.name(), shape: tensor.shape().to_vec(), sparse, values }))
    }
}
