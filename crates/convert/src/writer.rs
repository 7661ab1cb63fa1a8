//! Writes a booster, or only its trees, as an ONNX model.

use veronnx_onnx_ir::forest::Forest;
use veronnx_onnx_ir::proto::StringStringEntryProto;
use veronnx_onnx_ir::{Error, Model, Result, expect_index};

use crate::booster::{Booster, Task};
use crate::graph::{Graph, Output};
use crate::inputs::{Column, ColumnKind, Inputs, MATRIX_NAME};
use crate::options::{Options, Precision};
use crate::outputs::write_outputs;

/// The metadata key of the input schema.
const SCHEMA_KEY: &str = "veronnx.schema";

/// Returns a model of one TreeEnsemble node, from the matrix `X` of `column_count` columns to the `scores` of `forest`.
///
/// In float32, each threshold is rounded so that every input takes the same path as in `forest`. A feature that a set
/// membership condition reads must be an integer or NaN, since onnxruntime truncates it.
pub fn convert_forest(forest: &Forest, column_count: usize, precision: Precision) -> Result<Model> {
    let min_column_count = forest.feature_count().max(1);
    if column_count < min_column_count {
        return Err(Error::mismatch("number of columns", format_args!("at least {min_column_count}"), column_count));
    }
    let mut graph = Graph::default();
    let matrix = graph.add_input(MATRIX_NAME, precision.element_type(), column_count);
    let scores = graph.add_forest(forest, matrix)?;
    Ok(graph.into_model("forest", vec![Output { name: "scores", value: scores, width: Some(forest.target_count()) }]))
}

pub(crate) fn write_model(mut booster: Booster, options: &Options) -> Result<Model> {
    if booster.column_count == 0 {
        return Err(Error::invalid("the model has no columns"));
    }
    apply_category_options(&mut booster, options)?;
    booster.task = select_task(&booster, options);

    let mut graph = Graph::default();
    let input_type = options.input_type.unwrap_or(booster.default_input_type).element_type();
    let columns = std::mem::take(&mut booster.columns);
    let inputs = Inputs::declare(&mut graph, booster.column_count, columns, input_type, options)?;
    let scores = booster.scorer.write_scores(&mut graph, &inputs)?;
    let outputs = write_outputs(&mut graph, &booster, scores, options)?;

    let mut proto = graph.into_model("booster", outputs).into_proto();
    proto.producer_name = Some("veronnx".to_owned());
    proto.producer_version = Some(env!("CARGO_PKG_VERSION").to_owned());
    proto
        .metadata_props
        .extend(inputs.format_schema(options).map(|json| StringStringEntryProto::new(SCHEMA_KEY, json)));
    Model::from_proto(proto)
}

fn apply_category_options(booster: &mut Booster, options: &Options) -> Result<()> {
    for column in &mut booster.columns {
        if options.category_codes && matches!(column.kind, ColumnKind::Categorical(_)) {
            column.kind = ColumnKind::Number;
        }
    }
    for (&index, categories) in &options.categories {
        expect_index("column index in the option categories", index as i64, booster.column_count)?;
        booster.columns.resize_with(booster.column_count, Column::default);
        booster.columns[index].kind = ColumnKind::Categorical(categories.clone());
    }
    Ok(())
}

fn select_task(booster: &Booster, options: &Options) -> Task {
    match (options.is_classifier, booster.task) {
        (Some(false), _) => Task::Regression,
        (Some(true), Task::Regression) if booster.score_count == 1 => Task::Binary { raw_threshold: None },
        (Some(true), Task::Regression) => Task::MultiClass,
        (_, task) => task,
    }
}
