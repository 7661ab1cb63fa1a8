//! Writes the nodes that compute the raw scores of a CatBoost model.

use std::collections::HashMap;

use veronnx_onnx_ir::forest::{Forest, SplitCondition};
use veronnx_onnx_ir::{ElementType, Result, Tensor};

use super::code_tables::{CodeTable, build_code_tables};
use super::columns::ColumnLayout;
use super::hashes::CategoryHasher;
use super::keys::{ElementSource, TermMatrix};
use super::model::CatBoostModel;
use super::objective::ClassColumns;
use super::thresholds::convert_border;
use super::trees::Split;
use crate::booster::Scorer;
use crate::graph::{Graph, Value};
use crate::inputs::Inputs;
use crate::options::Options;

/// Multiples of this odd constant are added to the keys of different projections, to separate them in one lookup.
const SALT_STEP: i64 = 0x9e37_79b9_7f4a_7c15_u64.cast_signed();

/// The forest reads the numeric columns, followed by the codes of each of `code_tables`.
pub(super) struct CatBoostScorer {
    layout: ColumnLayout,
    code_tables: Vec<CodeTable>,
    hasher: CategoryHasher,
    forest: Forest,
    class_columns: Option<ClassColumns>,
}

impl CatBoostScorer {
    /// `model` must have one bias per score.
    pub fn new(
        model: &CatBoostModel,
        layout: ColumnLayout,
        class_columns: Option<ClassColumns>,
        options: &Options,
        file_size: usize,
    ) -> Result<Self> {
        let mut splits = Vec::new();
        for feature in &model.float_features {
            let column = layout.find_float_column(feature.id.index)?;
            // For float32 inputs, the writer rounds each threshold back to its border.
            splits.extend(feature.borders.iter().map(|&border| Split {
                column_index: column.matrix_index,
                condition: SplitCondition::Greater(convert_border(border, ElementType::F64)),
                nan_is_true: column.is_nan_greater,
            }));
        }
        let (code_tables, categorical_splits) = build_code_tables(model, layout.number_count, file_size)?;
        splits.extend(categorical_splits);

        Ok(Self {
            forest: model.trees.build_forest(&splits, model.scale, &model.biases)?,
            hasher: CategoryHasher::new(&code_tables, &options.known_strings, &model.category_texts),
            layout,
            code_tables,
            class_columns,
        })
    }

    /// Returns the codes of all tables, as one matrix per table width.
    fn write_codes(&self, graph: &mut Graph, inputs: &Inputs, numbers: Option<Value>) -> Result<Vec<Value>> {
        if self.code_tables.is_empty() {
            return Ok(Vec::new());
        }
        let source = ElementSource { inputs, layout: &self.layout, numbers, hasher: &self.hasher };
        let all_projections: Vec<_> = self.code_tables.iter().map(|table| &table.projection).collect();
        let terms = TermMatrix::write(graph, &source, &all_projections)?;

        let mut blocks = Vec::new();
        for tables in self.code_tables.chunk_by(|left, right| left.width() == right.width()) {
            let projections: Vec<_> = tables.iter().map(|table| &table.projection).collect();
            let keys = terms.write_keys(graph, &projections);
            blocks.push(write_code_lookup(graph, keys, tables, inputs.element_type())?);
        }
        Ok(blocks)
    }
}

impl Scorer for CatBoostScorer {
    fn write_scores(&self, graph: &mut Graph, inputs: &Inputs) -> Result<Value> {
        let has_numbers = self.layout.number_count > 0;
        let numbers = has_numbers.then(|| inputs.build_matrix(graph, inputs.element_type())).transpose()?;
        let mut blocks = Vec::from_iter(numbers);
        blocks.extend(self.write_codes(graph, inputs, numbers)?);
        let matrix = graph.concatenate(&blocks);
        let scores = graph.add_forest(&self.forest, matrix)?;
        match &self.class_columns {
            Some(class_columns) => class_columns.write_scores(graph, scores),
            None => Ok(scores),
        }
    }
}

/// Replaces each column of `keys` with the codes of its table. All `tables` have the same width.
fn write_code_lookup(graph: &mut Graph, keys: Value, tables: &[CodeTable], code_type: ElementType) -> Result<Value> {
    let width = tables[0].width();
    let salts: Vec<_> = (0..tables.len() as i64).map(|index| index.wrapping_mul(SALT_STEP)).collect();

    // Row 0 holds the codes of an unseen key, so the keys with that row are omitted.
    let mut distinct_rows = vec![0; width];
    let mut row_indices = HashMap::from([(distinct_rows.clone(), 0)]);
    let mut stored_keys = Vec::new();
    let mut stored_row_indices = Vec::new();
    for (table, &salt) in tables.iter().zip(&salts) {
        for (key_index, key) in table.keys.iter().enumerate() {
            let next_row_index = row_indices.len() as i64;
            let row_index = *row_indices.entry(table.get_row(key_index)).or_insert_with_key(|row| {
                distinct_rows.extend(row);
                next_row_index
            });
            if row_index != 0 {
                stored_keys.push(key.wrapping_add(salt));
                stored_row_indices.push(row_index);
            }
        }
    }
    if stored_keys.is_empty() {
        // LabelEncoder requires a key.
        stored_keys.push(0);
        stored_row_indices.push(0);
    }

    let salts = graph.add_constant(Tensor::vector(salts));
    let salted_keys = graph.add_node("Add", &[keys, salts]);
    let stored_keys = Tensor::vector(stored_keys);
    let unseen_value = Tensor::vector(vec![0i64]);
    if width == 1 {
        let codes = stored_row_indices.iter().map(|&row_index| distinct_rows[row_index as usize]).collect();
        let codes = Tensor::vector::<i32>(codes).cast(code_type)?;
        return Ok(graph.add_lookup(salted_keys, stored_keys, codes, unseen_value.cast(code_type)?));
    }
    let selected_rows = graph.add_lookup(salted_keys, stored_keys, Tensor::vector(stored_row_indices), unseen_value);
    let rows = graph.add_constant(Tensor::new(&[row_indices.len(), width], distinct_rows)?.cast(code_type)?);
    let codes = graph.add_node("Gather", &[rows, selected_rows]);
    Ok(graph.add_node("Flatten", &[codes]))
}
