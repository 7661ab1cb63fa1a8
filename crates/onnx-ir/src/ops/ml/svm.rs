//! Support vector machines, in libsvm's layout.

use super::head::{Head, ScoreLayout, Transform};
use super::linear::Linear;
use super::{CLASS_LABEL_ATTRIBUTES, check_feature_count, compute_row_length, get_table_dims, select_attribute};
use crate::ops::batch_axis::has_contiguous_rows;
use crate::ops::prelude::*;
use crate::value::MAX_ELEMENTS;

/// The maximum number of rows on which a backend tests whether float32 is precise enough.
const MAX_PROBE_ROW_COUNT: usize = 24;

/// The kernel function of an input row `x` and a support vector `v`.
#[derive(Clone, Copy, Debug, PartialEq)]
#[expect(missing_docs, reason = "the formulas define the fields")]
pub enum SvmKernel {
    /// `x·v`
    Linear,
    /// `(gamma x·v + coef0)^degree`
    Polynomial { gamma: f32, coef0: f32, degree: f32 },
    /// `exp(-gamma |x - v|²)`
    Rbf { gamma: f32 },
    /// `tanh(gamma x·v + coef0)`
    Sigmoid { gamma: f32, coef0: f32 },
}

impl SvmKernel {
    fn parse(node: &NodeAttributes<'_>) -> Result<Self> {
        let [gamma, coef0, degree] = match node.get_floats("kernel_params") {
            [] => [0.0; 3],
            params => params.try_into().map_err(|_| Error::mismatch("length of kernel_params", 3, params.len()))?,
        };
        let kernels = [
            ("LINEAR", Self::Linear),
            ("POLY", Self::Polynomial { gamma, coef0, degree }),
            ("RBF", Self::Rbf { gamma }),
            ("SIGMOID", Self::Sigmoid { gamma, coef0 }),
        ];
        node.get_choice("kernel_type", &kernels)
    }
}

/// How the decision functions, which are weighted sums of kernel values, produce the raw scores.
#[derive(Clone, Debug, PartialEq)]
pub enum Decision {
    /// There is one decision function, and its value is the raw score.
    Regression,
    /// There is one decision function per pair of classes, and a positive value is a vote for the first class.
    /// The predicted label is the class with the most votes, regardless of the scores.
    OneVersusOne {
        /// The index of the first support vector of each class, followed by the number of support vectors.
        class_starts: Vec<usize>,
        /// The slope and offset of each pair's Platt scaling. If present, the raw scores are class probabilities.
        /// If empty, they are the decision values.
        platt: Vec<(f32, f32)>,
    },
}

/// Class probabilities are computed by the second pairwise coupling method of Wu, Lin and Weng (2004). Its stopping
/// criterion is loose, so only libsvm's constants reproduce scikit-learn's probabilities.
impl Decision {
    /// The lower bound of a pairwise probability.
    pub const MIN_PROBABILITY: f64 = 1e-7;
    /// Iteration stops when every gradient component is within `TOLERANCE / class_count` of the quadratic form's value.
    pub const TOLERANCE: f64 = 0.005;
    /// Iteration also stops after `max(MIN_ITERATIONS, class_count)` steps.
    pub const MIN_ITERATIONS: usize = 100;

    /// Returns the pairs of class indices, in the order of their decision functions.
    pub fn enumerate_class_pairs(class_count: usize) -> impl Iterator<Item = (usize, usize)> {
        (0..class_count).flat_map(move |first| (first + 1..class_count).map(move |second| (first, second)))
    }
}

/// SVMClassifier and SVMRegressor.
#[derive(Clone, Debug, PartialEq)]
pub struct Svm {
    /// The kernel function.
    pub kernel: SvmKernel,
    /// The support vectors, as a row-major matrix with one column per feature.
    pub support_vectors: Vec<f32>,
    /// The number of input features.
    pub feature_count: usize,
    /// The dual coefficients, as a row-major matrix with one column per support vector. For the classes `i < j`, the
    /// vectors of `i` use row `j - 1`, and those of `j` use row `i`.
    pub coefficients: Vec<f32>,
    /// The intercept of each decision function.
    pub rho: Vec<f32>,
    /// How the decision functions produce the raw scores.
    pub decision: Decision,
    /// The conversion of raw scores to outputs.
    pub head: Head,
}

impl Svm {
    /// Returns two ranges of support vectors for each decision function, each as its start index and its coefficients.
    #[inline]
    pub fn decision_terms(&self) -> impl Iterator<Item = [(usize, &[f32]); 2]> {
        let vector_count = self.vector_count();
        let class_starts = match &self.decision {
            Decision::OneVersusOne { class_starts, .. } => &class_starts[..],
            // A regressor is treated as two classes, of which the first has all support vectors.
            Decision::Regression => &[0],
        };
        let class_count = class_starts.len().max(3) - 1;
        let get_start = move |class: usize| class_starts.get(class).copied().unwrap_or(vector_count);
        let get_range = move |class, row: usize| {
            let row_coefficients = &self.coefficients[row * vector_count..];
            (get_start(class), &row_coefficients[get_start(class)..get_start(class + 1)])
        };
        Decision::enumerate_class_pairs(class_count)
            .map(move |(first, second)| [get_range(first, second - 1), get_range(second, first)])
    }

    /// Builds a dense coefficient matrix with one row per decision function and one column per support vector.
    pub fn build_dense_coefficients(&self) -> Vec<f32> {
        let mut matrix = vec![0.0; self.rho.len() * self.vector_count()];
        for (ranges, row) in self.decision_terms().zip(matrix.chunks_exact_mut(self.vector_count())) {
            for (start, coefficients) in ranges {
                row[start..][..coefficients.len()].copy_from_slice(coefficients);
            }
        }
        matrix
    }

    /// Computes the weighted sum of the support vectors of each decision function. For a linear kernel, this is the
    /// normal vector of the separating hyperplane.
    pub fn compute_hyperplane_normals(&self) -> Vec<f64> {
        let mut normals = vec![0.0; self.rho.len() * self.feature_count];
        for (ranges, normal) in self.decision_terms().zip(normals.chunks_exact_mut(self.feature_count)) {
            for (start, coefficients) in ranges {
                let vectors = self.support_vectors[start * self.feature_count..].chunks_exact(self.feature_count);
                for (vector, &coefficient) in vectors.zip(coefficients) {
                    for (sum, &component) in normal.iter_mut().zip(vector) {
                        *sum += f64::from(coefficient) * f64::from(component);
                    }
                }
            }
        }
        normals
    }

    /// Returns rows for testing float32 precision: evenly spaced support vectors, the only real data in the model.
    pub fn sample_probe_rows(&self) -> Vec<f32> {
        let step = self.vector_count().div_ceil(MAX_PROBE_ROW_COUNT);
        self.support_vectors.chunks_exact(self.feature_count).step_by(step).flatten().copied().collect()
    }

    /// Returns whether `approximate_scores` are within `tolerance` of `exact_scores`, relative to their mean magnitude.
    pub fn are_scores_close(approximate_scores: &[f32], exact_scores: &[f32], tolerance: f32) -> bool {
        let mean_magnitude = exact_scores.iter().map(|score| score.abs()).sum::<f32>() / exact_scores.len() as f32;
        let mut score_pairs = approximate_scores.iter().zip(exact_scores);
        score_pairs.all(|(approximate, exact)| (approximate - exact).abs() <= tolerance * mean_magnitude)
    }

    /// Returns the number of support vectors.
    pub fn vector_count(&self) -> usize {
        self.support_vectors.len() / self.feature_count
    }

    pub(crate) fn parse_regressor(node: &mut NodeAttributes<'_>) -> ParseResult {
        let transform = if node.get_bool("one_class", false) { Transform::Sign } else { Transform::parse(node)? };
        let head = Head::for_regressor(1, transform);
        expect_eq("length of rho", 1, node.get_floats("rho").len())?;
        match node.get_nonzero_count("n_supports")? {
            Some(vector_count) => Self::parse_support_vectors(node, vector_count, 1, Decision::Regression, head),
            None => Linear::parse_coefficients(node, node.get_floats("rho"), head),
        }
    }

    pub(crate) fn parse_classifier(node: &mut NodeAttributes<'_>) -> ParseResult {
        let labels = node.get_one_of(&CLASS_LABEL_ATTRIBUTES)?;
        let label_attribute = select_attribute(&labels, CLASS_LABEL_ATTRIBUTES);
        let class_count = labels.len();
        let mut head = Head {
            layout: ScoreLayout::PerColumn(class_count),
            transform: Transform::parse(node)?,
            labels: Some(labels),
        };

        let mut class_starts = vec![0];
        let mut vector_count = 0;
        for &class_vector_count in node.get_ints("vectors_per_class") {
            vector_count += expect_index("vectors_per_class", class_vector_count, MAX_ELEMENTS)?;
            class_starts.push(vector_count);
        }
        if vector_count == 0 {
            return Self::parse_linear_classifier(node, class_count, head);
        }

        if class_count < 2 {
            return Err(Error::mismatch(format_args!("length of {label_attribute}"), "2 or more", class_count));
        }
        expect_eq("length of vectors_per_class", class_count, class_starts.len() - 1)?;
        let pair_count = class_count * (class_count - 1) / 2;
        expect_eq("length of rho (one per pair of classes)", pair_count, node.get_floats("rho").len())?;

        let platt = parse_platt_scaling(node, pair_count)?;
        if platt.is_empty() {
            head.layout = if pair_count == 1 { ScoreLayout::Margin } else { ScoreLayout::PerColumn(pair_count) };
        }
        let decision = Decision::OneVersusOne { class_starts, platt };
        Self::parse_support_vectors(node, vector_count, class_count - 1, decision, head)
    }

    /// Parses a classifier without support vectors. Its `rho` has one intercept per class, or one for all classes.
    fn parse_linear_classifier(node: &NodeAttributes<'_>, class_count: usize, head: Head) -> ParseResult {
        let rho = node.get_floats("rho");
        if rho.len() > 1 {
            expect_eq("length of rho (one per class)", class_count, rho.len())?;
        }
        let intercepts = if let [intercept] = rho { vec![*intercept; class_count] } else { rho.to_vec() };
        Linear::parse_coefficients(node, &intercepts, head)
    }

    fn parse_support_vectors(
        node: &NodeAttributes<'_>,
        vector_count: usize,
        coefficient_row_count: usize,
        decision: Decision,
        head: Head,
    ) -> ParseResult {
        let support_vectors = node.get_floats("support_vectors");
        let coefficients = node.get_floats("coefficients");
        let feature_count = compute_row_length("support_vectors", support_vectors, vector_count)?;
        expect_eq("length of coefficients", coefficient_row_count * vector_count, coefficients.len())?;
        wrap_operator(Self {
            kernel: SvmKernel::parse(node)?,
            support_vectors: support_vectors.to_vec(),
            feature_count,
            coefficients: coefficients.to_vec(),
            rho: node.get_floats("rho").to_vec(),
            decision,
            head,
        })
    }
}

/// Returns the slope and offset for each pair of classes, or an empty list if the model has no probabilities.
fn parse_platt_scaling(node: &NodeAttributes<'_>, pair_count: usize) -> Result<Vec<(f32, f32)>> {
    let slopes = node.get_floats("prob_a");
    let offsets = node.get_floats("prob_b");
    expect_eq("length of prob_b", slopes.len(), offsets.len())?;
    if !slopes.is_empty() {
        expect_eq("length of prob_a (one per pair of classes)", pair_count, slopes.len())?;
    }
    Ok(slopes.iter().copied().zip(offsets.iter().copied()).collect())
}

impl Operator for Svm {
    fn kind(&self) -> OperatorKind {
        OperatorKind::Other
    }

    fn is_batch_separable(&self, inputs: Facts<'_>, batch_axes: BatchAxes<'_>) -> bool {
        has_contiguous_rows(inputs, batch_axes)
    }

    fn infer(&self, inputs: Facts<'_>) -> Result<OutputFacts> {
        let (row_count, feature_count) = get_table_dims(inputs.tensor(0)?)?;
        check_feature_count("support_vectors", self.feature_count, &feature_count)?;
        Ok(self.head.infer_outputs(row_count, ElementType::F32))
    }
}

#[cfg(test)]
mod tests {
    use crate::ops::test_support::{assert_inferred_outputs, assert_rejected};

    #[test]
    fn svm_with_valid_inputs_infers_outputs() {
        assert_inferred_outputs(&[
            (
                "ai.onnx.ml.SVMRegressor(n_supports=1, support_vectors=[1.0], coefficients=[1.0], rho=[0.0]) float",
                "float[?, 1]",
            ),
            (
                "ai.onnx.ml.SVMClassifier(coefficients=[1.0 2.0], rho=[0.0], classlabels_strings=[a b]) float[3, 1]",
                "string[3]; float[3, 2]",
            ),
        ]);
    }

    #[test]
    fn svm_with_invalid_inputs_is_rejected() {
        assert_rejected(&[
            (
                "ai.onnx.ml.SVMRegressor(n_supports=1, support_vectors=[1.0], coefficients=[1.0], rho=[0.0]) float[3]",
                "number of features",
            ),
            (
                "ai.onnx.ml.SVMClassifier(vectors_per_class=[1 1], rho=[0.0 0.0], classlabels_ints=[0 1]) float",
                "length of rho",
            ),
        ]);
    }
}
