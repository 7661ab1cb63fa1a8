//! Derives the link function, the task and the class labels from the metadata of a model.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value as Json;
use veronnx_onnx_ir::{Element, Error, Result, Tensor, Text, expect_index};

use crate::booster::{Link, Task};
use crate::graph::{Graph, Value};

const BINARY_LOSSES: [&str; 3] = ["Logloss", "CrossEntropy", "Focal"];
const MULTI_CLASS_LOSSES: [&str; 2] = ["MultiClass", "MultiClassOneVsAll"];
const MULTI_LABEL_LOSSES: [&str; 2] = ["MultiLogloss", "MultiCrossEntropy"];

const THRESHOLD_KEY: &str = "binclass_probability_threshold";

/// The maximum of `classes_count`, which no data in the file has to match.
const MAX_DECLARED_CLASS_COUNT: usize = 1 << 16;

type Metadata = BTreeMap<String, String>;

#[derive(Deserialize)]
struct TrainingParameters {
    loss_function: Option<Loss>,
}

#[derive(Deserialize)]
struct Loss {
    #[serde(rename = "type")]
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ClassParameters {
    class_label_type: String,
    class_names: Vec<Json>,
    classes_count: usize,
    /// For each score, its class index. Without `class_names` and `classes_count`, its label.
    class_to_label: Vec<f64>,
}

pub(super) struct Objective {
    pub link: Link,
    pub task: Task,
    pub class_labels: Option<Tensor>,
    /// Set if the trees do not score each declared class in order.
    pub class_columns: Option<ClassColumns>,
}

/// For each declared class, the index of its score, unless the class did not occur in training.
pub(super) struct ClassColumns(Vec<Option<usize>>);

impl ClassColumns {
    pub fn class_count(&self) -> usize {
        self.0.len()
    }

    /// Returns the score of each declared class. As in CatBoost, that of an absent class is negative infinity.
    pub fn write_scores(&self, graph: &mut Graph, scores: Value) -> Result<Value> {
        let score_indices: Vec<_> = self.0.iter().map(|index| index.unwrap_or(0)).collect();
        let offsets = self.0.iter().map(|index| index.map_or(f64::NEG_INFINITY, |_| 0.0)).collect();
        let offsets = graph.add_numbers(&[self.class_count()], offsets, scores.element_type)?;
        let selected_scores = graph.select_columns(scores, &score_indices);
        Ok(graph.add_node("Add", &[selected_scores, offsets]))
    }
}

impl Objective {
    /// Returns what `predict` and `predict_proba` compute by default from `dimension` scores.
    ///
    /// Unless `is_classifier` is set, the loss selects CatBoostClassifier or CatBoostRegressor.
    pub fn read(metadata: &Metadata, dimension: usize, is_classifier: bool) -> Result<Self> {
        let loss = read_loss_name(metadata)?;
        let loss = loss.as_str();
        let classes = match parse_entry::<ClassParameters>(metadata, "class_params")? {
            None => parse_entry(metadata, "multiclass_params")?,
            classes => classes,
        };
        let is_multi_label = MULTI_LABEL_LOSSES.contains(&loss);
        let has_class_loss = is_multi_label || BINARY_LOSSES.contains(&loss) || MULTI_CLASS_LOSSES.contains(&loss);
        if !is_classifier && !has_class_loss && classes.is_none() {
            let link = select_regression_link(loss, dimension)?;
            return Ok(Self { link, task: Task::Regression, class_labels: None, class_columns: None });
        }

        let sigmoid = Link::Sigmoid { scale: 1.0 };
        let raw_threshold = Some(read_raw_threshold(metadata));
        let classes = classes.filter(|_| !is_multi_label).unwrap_or_default();
        let class_labels = classes.build_labels().map_err(|error| error.with_context("class_params"))?;
        let (link, task, class_columns) = if dimension == 1 {
            (sigmoid, Task::Binary { raw_threshold }, None)
        } else if is_multi_label {
            (sigmoid, Task::MultiLabel { raw_threshold }, None)
        } else {
            let link = if loss == "MultiClassOneVsAll" { sigmoid } else { Link::Softmax };
            let class_columns = classes.map_columns(dimension).map_err(|error| error.with_context("class_params"))?;
            (link, Task::MultiClassByScore, class_columns)
        };
        Ok(Self { link, task, class_labels, class_columns })
    }
}

fn parse_entry<T: DeserializeOwned>(metadata: &Metadata, key: &str) -> Result<Option<T>> {
    let entry = metadata.get(key).filter(|text| !text.is_empty()).map(|text| serde_json::from_str(text));
    entry.transpose().map_err(|error| Error::invalid(error).with_context(format_args!("metadata '{key}'")))
}

/// Returns the name of the loss, or an empty string. A sum of models has the loss but no training parameters.
fn read_loss_name(metadata: &Metadata) -> Result<String> {
    let loss = match parse_entry(metadata, "params")? {
        Some(TrainingParameters { loss_function: Some(loss) }) => Some(loss),
        _ => parse_entry(metadata, "loss_function")?,
    };
    Ok(loss.map(|loss: Loss| loss.name).unwrap_or_default())
}

/// Returns the logit of the probability threshold. Like CatBoost, this ignores a threshold that is not a number.
fn read_raw_threshold(metadata: &Metadata) -> f64 {
    let probability: f64 = metadata.get(THRESHOLD_KEY).and_then(|text| text.parse().ok()).unwrap_or(0.5);
    (probability / (1.0 - probability)).ln()
}

fn select_regression_link(loss: &str, dimension: usize) -> Result<Link> {
    match loss {
        "Poisson" | "Tweedie" => Ok(Link::Exp),
        "RMSEWithUncertainty" if dimension == 2 => Ok(Link::Custom(write_mean_and_variance)),
        "RMSEWithUncertainty" => Err(Error::mismatch("number of scores of RMSEWithUncertainty", 2, dimension)),
        _ => Ok(Link::Identity),
    }
}

/// Converts a mean and the logarithm of a standard deviation to the mean and the variance.
fn write_mean_and_variance(graph: &mut Graph, scores: Value) -> Result<Value> {
    let mean = graph.select_columns(scores, &[0]);
    let log_deviation = graph.select_columns(scores, &[1]);
    let log_variance = graph.apply_scalar("Mul", log_deviation, 2.0)?;
    let variance = graph.add_node("Exp", &[log_variance]);
    Ok(graph.concatenate(&[mean, variance]))
}

impl ClassParameters {
    /// Returns the labels, or `None` if they are the class indices.
    fn build_labels(&self) -> Result<Option<Tensor>> {
        let names = &self.class_names;
        if names.is_empty() {
            let has_labels = self.classes_count == 0 && !self.class_to_label.is_empty();
            return Ok(has_labels.then(|| Tensor::vector(self.class_to_label.iter().map(|&x| x as i64).collect())));
        }
        // A float label such as 1.0 is stored as 1.
        let labels = collect_labels(names, Json::as_i64)
            .filter(|_| self.class_label_type != "Float")
            .or_else(|| collect_labels(names, Json::as_f64))
            .or_else(|| collect_labels(names, Json::as_bool))
            .or_else(|| collect_labels(names, |name| name.as_str().map(Text::new)));
        labels.map(Some).ok_or_else(|| Error::invalid("class_names must be all strings, all booleans or all numbers"))
    }

    fn map_columns(&self, dimension: usize) -> Result<Option<ClassColumns>> {
        expect_index("classes_count", self.classes_count.try_into().unwrap_or(i64::MAX), MAX_DECLARED_CLASS_COUNT)?;
        let class_count = self.classes_count.max(self.class_names.len());
        if class_count == 0 {
            return Ok(None);
        }
        if self.class_to_label.len() != dimension {
            return Err(Error::mismatch("length of class_to_label", dimension, self.class_to_label.len()));
        }

        let mut score_indices = vec![None; class_count];
        for (score_index, &class_index) in self.class_to_label.iter().enumerate() {
            score_indices[expect_index("element of class_to_label", class_index as i64, class_count)?] =
                Some(score_index);
        }
        let is_identity = score_indices.iter().copied().eq((0..dimension).map(Some));
        Ok((!is_identity).then_some(ClassColumns(score_indices)))
    }
}

fn collect_labels<T: Element>(names: &[Json], convert_name: fn(&Json) -> Option<T>) -> Option<Tensor> {
    names.iter().map(convert_name).collect::<Option<_>>().map(Tensor::vector)
}
