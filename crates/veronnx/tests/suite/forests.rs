//! Random tree ensembles, with expected scores computed independently of the runtime.

use fastrand::Rng;
use proptest::prelude::{Strategy, any};
use proptest::sample::select;
use veronnx::ir::builder::make_node;
use veronnx::{Model, Tensor, Value};

use crate::support::build_node_model;

/// The values of `nodes_modes` in TreeEnsemble.
const LESS_OR_EQUAL: u8 = 0;
const EQUAL: u8 = 4;
const MEMBER: u8 = 6;

const EDGE_VALUES: [f64; 10] =
    [0.0, -0.0, 1.0, 1.5, 2.0, 3.0, 1e-45, f32::MAX as f64, f64::INFINITY, f64::NEG_INFINITY];

#[derive(Clone, Copy, Debug)]
enum Child {
    Branch(usize),
    Leaf(usize),
}

#[derive(Clone, Debug)]
struct Condition {
    feature: usize,
    mode: u8,
    /// The threshold, or the members.
    values: Vec<f64>,
    nan_is_true: bool,
}

/// A condition, and its children for true and false.
type Branch = (Condition, [Child; 2]);

#[derive(Clone, Copy, PartialEq)]
enum TreeStyle {
    /// Complete, with one condition per level, as in CatBoost.
    Oblivious,
    Unbalanced,
    /// With subtrees that two branches share, and LightGBM's chains of equality tests.
    SharedSubtrees,
}

pub struct RandomForest {
    rng: Rng,
    is_double: bool,
    feature_count: usize,
    target_count: usize,
    /// The `aggregate_function` of TreeEnsemble: 0 to 3 for average, sum, min and max.
    aggregate: i64,
    roots: Vec<usize>,
    branches: Vec<Branch>,
    leaves: Vec<(usize, f64)>,
    /// The approximate number of powers of ten between the smallest and the largest leaf weight.
    exponent_range: i32,
}

/// The size and kind of a [`RandomForest`]. A failing property test shrinks each field separately.
#[derive(Clone, Copy, Debug)]
pub struct ForestConfig {
    seed: u64,
    pub is_double: bool,
    feature_count: usize,
    target_count: usize,
    aggregate: i64,
    exponent_range: i32,
    tree_count: usize,
    max_depth: usize,
}

/// A strategy for configurations of one precision or both. `select` shrinks toward its first element.
pub fn arbitrary_forest_config(is_double: impl Strategy<Value = bool>) -> impl Strategy<Value = ForestConfig> {
    let size = select(&[(1, 12), (4, 10), (20, 6), (140, 3)]).prop_flat_map(|(tree_count, max_depth)| {
        // A bound that is usually reached keeps large forests frequent, and still shrinks to one split.
        let draw_up_to = |bound: usize| (1..=4 * bound).prop_map(move |value| value.min(bound));
        (draw_up_to(tree_count), draw_up_to(max_depth))
    });
    let widths = (select(&[1, 3, 20]), select(&[1, 1, 2, 7]));
    let sums = (select(&[1, 1, 1, 0, 2, 3]), select(&[0, 0, 0, 3, 30]));
    (size, widths, sums, is_double, any::<u64>().no_shrink()).prop_map(
        |((tree_count, max_depth), (feature_count, target_count), (aggregate, exponent_range), is_double, seed)| {
            ForestConfig {
                seed,
                is_double,
                feature_count,
                target_count,
                aggregate,
                exponent_range,
                tree_count,
                max_depth,
            }
        },
    )
}

impl RandomForest {
    pub fn new(config: ForestConfig) -> Self {
        let mut forest = Self {
            rng: Rng::with_seed(config.seed),
            is_double: config.is_double,
            feature_count: config.feature_count,
            target_count: config.target_count,
            aggregate: config.aggregate,
            exponent_range: config.exponent_range,
            roots: Vec::new(),
            branches: Vec::new(),
            leaves: Vec::new(),
        };
        for _ in 0..config.tree_count {
            let style = forest
                .rng
                .choice([TreeStyle::Oblivious, TreeStyle::Unbalanced, TreeStyle::Unbalanced, TreeStyle::SharedSubtrees])
                .unwrap();
            let levels: Vec<_> = (0..forest.rng.usize(1..=config.max_depth)).map(|_| forest.draw_condition()).collect();
            let target = forest.rng.bool().then(|| forest.rng.usize(..forest.target_count));
            forest.roots.push(forest.branches.len());
            forest.add_branch(style, &levels, target);
        }
        forest
    }

    /// Whether the leaf weights have a small enough range for a fixed-point sum.
    #[cfg(feature = "gpu")]
    pub fn has_narrow_range(&self) -> bool {
        self.exponent_range <= 3
    }

    fn round_to_precision(&self, value: f64) -> f64 {
        if self.is_double { value } else { (value as f32).into() }
    }

    fn draw_value(&mut self) -> f64 {
        let value =
            if self.rng.u8(..5) == 0 { self.rng.choice(EDGE_VALUES).unwrap() } else { self.rng.f64() * 8.0 - 4.0 };
        self.round_to_precision(value)
    }

    fn draw_condition(&mut self) -> Condition {
        let mode = if self.rng.bool() { LESS_OR_EQUAL } else { self.rng.u8(..=MEMBER) };
        let values = (0..if mode == MEMBER { self.rng.usize(1..20) } else { 1 }).map(|_| self.draw_value()).collect();
        Condition { feature: self.rng.usize(..self.feature_count), mode, values, nan_is_true: self.rng.bool() }
    }

    fn add_branch(&mut self, style: TreeStyle, levels: &[Condition], target: Option<usize>) -> Child {
        let index = self.branches.len();
        let condition = if style == TreeStyle::Oblivious { levels[0].clone() } else { self.draw_condition() };
        self.branches.push((condition, [Child::Leaf(0); 2]));
        let if_true = self.add_child(style, &levels[1..], target);
        let mut if_false = self.add_child(style, &levels[1..], target);
        if style == TreeStyle::SharedSubtrees && self.rng.bool() {
            for _ in 0..self.rng.usize(1..4) {
                let values = vec![self.draw_value()];
                let nan_is_true = self.rng.bool();
                let condition = Condition { feature: self.branches[index].0.feature, mode: EQUAL, values, nan_is_true };
                self.branches.push((condition, [if_true, if_false]));
                if_false = Child::Branch(self.branches.len() - 1);
            }
        }
        self.branches[index].1 = [if_true, if_false];
        Child::Branch(index)
    }

    fn add_child(&mut self, style: TreeStyle, levels: &[Condition], target: Option<usize>) -> Child {
        if !levels.is_empty() && (style == TreeStyle::Oblivious || self.rng.u8(..8) > 0) {
            return self.add_branch(style, levels, target);
        }
        let weight =
            (self.rng.f64() - 0.5) * 10f64.powi(self.rng.i32(0..=self.exponent_range) - self.exponent_range / 2);
        self.leaves
            .push((target.unwrap_or_else(|| self.rng.usize(..self.target_count)), self.round_to_precision(weight)));
        Child::Leaf(self.leaves.len() - 1)
    }

    fn build_tensor(&self, shape: &[usize], values: Vec<f64>) -> Tensor {
        if self.is_double {
            Tensor::new(shape, values).unwrap()
        } else {
            Tensor::new(shape, values.into_iter().map(|value| value as f32).collect()).unwrap()
        }
    }

    pub fn build_model(&self) -> Model {
        let vector = |values: Vec<f64>| self.build_tensor(&[values.len()], values);
        let collect_ints = |get_value: &dyn Fn(&Branch) -> usize| {
            self.branches.iter().map(|branch| get_value(branch) as i64).collect::<Vec<_>>()
        };
        let index = |(Child::Branch(index) | Child::Leaf(index)): Child| index;
        let is_leaf = |child| usize::from(matches!(child, Child::Leaf(_)));
        let conditions = || self.branches.iter().map(|(condition, _)| condition);
        let sets = conditions()
            .filter(|condition| condition.mode == MEMBER)
            .flat_map(|condition| condition.values.iter().copied().chain([f64::NAN]));
        let node = make_node("ai.onnx.ml.TreeEnsemble", &["x"], &["y"])
            .with_attribute("n_targets", self.target_count as i64)
            .with_attribute("aggregate_function", self.aggregate)
            .with_attribute("tree_roots", self.roots.iter().map(|&root| root as i64).collect::<Vec<_>>())
            .with_attribute("nodes_featureids", collect_ints(&|(condition, _)| condition.feature))
            .with_attribute("nodes_modes", Tensor::vector(conditions().map(|condition| condition.mode).collect()))
            .with_attribute("nodes_splits", vector(conditions().map(|condition| condition.values[0]).collect()))
            .with_attribute("membership_values", vector(sets.collect()))
            .with_attribute(
                "nodes_missing_value_tracks_true",
                collect_ints(&|(condition, _)| condition.nan_is_true.into()),
            )
            .with_attribute("nodes_truenodeids", collect_ints(&|(_, children)| index(children[0])))
            .with_attribute("nodes_trueleafs", collect_ints(&|(_, children)| is_leaf(children[0])))
            .with_attribute("nodes_falsenodeids", collect_ints(&|(_, children)| index(children[1])))
            .with_attribute("nodes_falseleafs", collect_ints(&|(_, children)| is_leaf(children[1])))
            .with_attribute("leaf_targetids", self.leaves.iter().map(|leaf| leaf.0 as i64).collect::<Vec<_>>())
            .with_attribute("leaf_weights", vector(self.leaves.iter().map(|leaf| leaf.1).collect()));
        build_node_model(node, &[self.build_tensor(&[0, self.feature_count], Vec::new()).into()], &[("ai.onnx.ml", 5)])
    }

    /// Draws rows with NaN, and with values at and next to the thresholds.
    pub fn draw_rows(&mut self, row_count: usize) -> Value {
        let values = (0..row_count * self.feature_count).map(|_| {
            let condition = &self.branches[self.rng.usize(..self.branches.len())].0;
            let threshold = *self.rng.choice(&condition.values).unwrap();
            match self.rng.u8(..10) {
                0 => f64::NAN,
                1..=3 => threshold,
                4 if self.is_double => threshold.next_up(),
                5 if self.is_double => threshold.next_down(),
                4 => (threshold as f32).next_up().into(),
                5 => (threshold as f32).next_down().into(),
                _ => self.draw_value(),
            }
        });
        let values = values.collect();
        self.build_tensor(&[row_count, self.feature_count], values).into()
    }

    /// Returns each score of `rows` in float64, with the sum of the magnitudes of its terms.
    pub fn compute_expected_scores(&self, rows: &Value) -> Vec<(f64, f64)> {
        let values = rows.tensor().unwrap().to_numbers::<f64>().unwrap();
        let scores = values.chunks(self.feature_count).flat_map(|row| {
            let leaves: Vec<_> = self.roots.iter().map(|&root| self.find_leaf(Child::Branch(root), row)).collect();
            (0..self.target_count).map(move |target| {
                let weights = || leaves.iter().filter(|leaf| leaf.0 == target).map(|leaf| leaf.1);
                let score = match self.aggregate {
                    0 => weights().sum::<f64>() / self.roots.len() as f64,
                    1 => weights().sum(),
                    2 => weights().reduce(f64::min).unwrap_or(0.0),
                    _ => weights().reduce(f64::max).unwrap_or(0.0),
                };
                (score, weights().map(f64::abs).sum())
            })
        });
        scores.collect()
    }

    fn find_leaf(&self, child: Child, row: &[f64]) -> (usize, f64) {
        let (condition, [if_true, if_false]) = match child {
            Child::Leaf(leaf) => return self.leaves[leaf],
            Child::Branch(branch) => &self.branches[branch],
        };
        let x = row[condition.feature];
        let threshold = condition.values[0];
        let results = [x <= threshold, x < threshold, x >= threshold, x > threshold, x == threshold, x != threshold];
        let is_true = results.get(usize::from(condition.mode)).copied().unwrap_or(condition.values.contains(&x));
        self.find_leaf(
            *if (x.is_nan() && condition.nan_is_true) || (!x.is_nan() && is_true) { if_true } else { if_false },
            row,
        )
    }

    /// Whether the leaf weights are averaged, which requires a division.
    #[cfg(feature = "gpu")]
    pub fn is_average(&self) -> bool {
        self.aggregate == 0
    }
}
