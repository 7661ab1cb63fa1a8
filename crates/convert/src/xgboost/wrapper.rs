//! Reads the settings that XGBoost's scikit-learn estimators add to a model file.

use veronnx_onnx_ir::{Result, Tensor, Text};

use super::document::{Field, parse_document};

/// The settings with which an estimator predicts. A file that a bare `Booster` saved has none.
#[derive(Default)]
pub(super) struct WrapperSettings {
    pub is_classifier: Option<bool>,
    /// The number of iterations up to the best, which an estimator uses and a bare `Booster` ignores.
    pub iteration_count: Option<usize>,
    /// Only version 1 stores this and the following fields.
    pub missing_value: Option<f64>,
    pub class_labels: Option<Tensor>,
    pub parallel_tree_count: Option<usize>,
}

impl WrapperSettings {
    pub fn read(learner: &Field<'_>) -> Result<Self> {
        let attributes = learner.get_member("attributes")?;
        let Some(attribute) = attributes.find_member("scikit_learn") else { return Ok(Self::default()) };
        let best_iteration: Option<usize> = attributes.find_parameter("best_iteration")?;
        let settings = Self::parse(attribute.read_string()?).map_err(|error| attribute.add_path(error))?;
        Ok(Self { iteration_count: best_iteration.map(|iteration| iteration.saturating_add(1)), ..settings })
    }

    fn parse(json: &str) -> Result<Self> {
        let document = parse_document(json.as_bytes())?;
        let settings = Field::from_root(&document, "$");
        // The first key holds a word such as `classifier`, and the second, older one a class name.
        let estimator_type = settings.find_member("_estimator_type").or_else(|| settings.find_member("type"));
        let estimator_type = estimator_type.map(|field| field.read_string()).transpose()?;
        let parallel_tree_count = settings.find_member("num_parallel_tree").map(|field| field.read_number::<i64>());
        Ok(Self {
            is_classifier: estimator_type.map(|name| name.to_ascii_lowercase().ends_with("classifier")),
            iteration_count: None,
            missing_value: settings.find_member("missing").map(|field| field.read_number()).transpose()?,
            class_labels: settings.find_member("classes_").map(|field| read_labels(&field)).transpose()?,
            parallel_tree_count: parallel_tree_count.transpose()?.and_then(|count| usize::try_from(count).ok()),
        })
    }
}

fn read_labels(field: &Field<'_>) -> Result<Tensor> {
    if let Ok(strings) = field.read_strings() {
        return Ok(Tensor::vector(strings.into_iter().map(Text::new).collect()));
    }
    field.read_numbers::<i64>().map(Tensor::vector).or_else(|_| field.read_numbers::<f64>().map(Tensor::vector))
}
