//! Reads XGBoost's JSON and UBJSON model files.

mod columns;
mod document;
mod objective;
mod scorers;
mod signature;
#[cfg(test)]
mod tests;
mod tree;
mod tree_model;
mod wrapper;

use document::{Field, parse_document};
use objective::Objective;
use scorers::{LinearScorer, TreeScorer, rewrite_indicator_splits};
pub(crate) use signature::has_signature;
use tree_model::TreeModel;
use veronnx_onnx_ir::{Error, Result};
use wrapper::WrapperSettings;

use crate::booster::{Booster, Scorer};
use crate::options::{Options, Precision};

/// The major and minor version of the library that wrote a file.
type Version = (i64, i64);

/// The size of a model's input and output.
#[derive(Clone, Copy)]
struct Dimensions {
    column_count: usize,
    score_count: usize,
}

pub(crate) fn read_booster(content: &[u8], options: &Options) -> Result<Booster> {
    signature::reject_other_formats(content)?;
    let document = parse_document(content)?;
    let root = Field::from_root(&document, "$");
    let version = read_version(&root.get_member("version")?)?;
    let learner = root.get_member("learner")?;
    let parameters = learner.get_member("learner_model_param")?;
    let dimensions = read_dimensions(&parameters, content.len())?;
    let wrapper = WrapperSettings::read(&learner)?;

    let objective = Objective::read(&learner.get_member("objective")?.get_member("name")?, version)?;
    let base_margins = objective.read_base_margins(&parameters.get_member("base_score")?, dimensions, version)?;
    let missing_values = options.missing_values.iter().chain(&wrapper.missing_value).map(|&value| value as f32);
    let missing_values = missing_values.filter(|value| !value.is_nan()).collect();

    let booster = learner.get_member("gradient_booster")?;
    let mut category_lists = None;
    let scorer: Box<dyn Scorer> = if booster.get_member("name")?.read_string()? == "gblinear" {
        Box::new(LinearScorer::read(&booster.get_member("model")?, dimensions, &base_margins, missing_values)?)
    } else {
        let tree_model = TreeModel::find(&booster)?;
        category_lists = tree_model.find_category_lists();
        let iteration_count = options.iteration_count.or(wrapper.iteration_count).unwrap_or(0);
        let forest = tree_model.read_forest(dimensions, base_margins, iteration_count, wrapper.parallel_tree_count)?;
        let forest = rewrite_indicator_splits(forest, &options.sparse_indicator_columns)?;
        Box::new(TreeScorer { forest, column_count: dimensions.column_count, missing_values })
    };

    Ok(Booster {
        column_count: dimensions.column_count,
        columns: columns::read_columns(&learner, category_lists, dimensions.column_count, version, options)?,
        default_input_type: Precision::Float32,
        scorer,
        score_count: dimensions.score_count,
        link: objective.select_link(dimensions.score_count),
        task: objective.select_task(dimensions.score_count, options.is_classifier.or(wrapper.is_classifier)),
        class_labels: wrapper.class_labels,
    })
}

fn read_version(field: &Field<'_>) -> Result<Version> {
    let numbers = field.read_exact_numbers(3)?;
    Ok((numbers[0], numbers[1]))
}

fn read_dimensions(parameters: &Field<'_>, file_size: usize) -> Result<Dimensions> {
    let column_count: i32 = parameters.get_member("num_feature")?.parse_parameter()?;
    if column_count <= 0 {
        return Err(parameters.add_path(Error::mismatch("num_feature", "at least 1", column_count)));
    }
    let class_count: usize = parameters.get_member("num_class")?.parse_parameter()?;
    let target_count: usize = parameters.find_parameter("num_target")?.unwrap_or(1);
    let score_count = class_count.max(target_count).max(1);
    // A scalar base_score is repeated for each score, which must not take more memory than the file justifies.
    if score_count > file_size {
        let message = format!("{score_count} classes or targets cannot be stored in {file_size} bytes");
        return Err(parameters.create_error(message));
    }
    Ok(Dimensions { column_count: column_count as usize, score_count })
}
