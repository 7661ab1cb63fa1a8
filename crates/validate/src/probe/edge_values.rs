//! Probes with NaN, zero, unseen categories and unusual text.

use veronnx_onnx_ir::ElementType;
use veronnx_onnx_ir::view::GraphView;

use super::Probe;
use crate::features::{Column, FeatureTable, RowVariant, Scalar};
use crate::vocabulary::Vocabulary;

/// The maximum number of probed columns. They are evenly spaced.
const MAX_COLUMNS: usize = 32;
/// The number of rows of a tokenized column that each text rewrite is applied to.
const TEXT_ROW_COUNT: usize = 3;
/// The maximum number of non-ASCII vocabulary entries that are probed per column.
const MAX_ACCENTED_ENTRIES: usize = 3;
/// The maximum number of rows that decide whether a numeric column holds categories.
const MAX_SAMPLED_ROWS: usize = 1000;

type TextRewrite = fn(&str) -> String;
type NumberRewrite = fn(f64) -> f64;

const TEXT_REWRITES: [(&str, TextRewrite); 7] = [
    ("an unseen text", |_| "zzqx".to_owned()),
    ("an empty text", |_| String::new()),
    ("accented text", |text| {
        text.replace('a', "à").replace('e', "é").replace('i', "ï").replace('o', "ö").replace('u', "ü")
    }),
    ("an accent after each word", |text| text.split(' ').map(|word| format!("{word}é")).collect::<Vec<_>>().join(" ")),
    ("capital letters", str::to_uppercase),
    ("stop words", |text| text.replace(' ', " and the ")),
    ("words of one letter", |text| text.replace(' ', " a ")),
];

const ROW_REWRITES: [(&str, NumberRewrite); 3] =
    [("all zeros", |_| 0.0), ("all NaN", |_| f64::NAN), ("all negative", |number| -number.abs())];

pub(super) fn generate_probes(graph: &GraphView<'_>, table: &FeatureTable<'_>) -> Vec<Probe> {
    let columns: Vec<_> = table.columns().collect();
    let stride = columns.len().div_ceil(MAX_COLUMNS).max(1);
    let mut probes = Vec::new();
    for (index, &column) in columns.iter().step_by(stride).enumerate() {
        let vocabulary = Vocabulary::find(graph, table.input_name(column));
        // Each column starts from a different row.
        let row = index % table.row_count;
        if table.element_type(column) == ElementType::String {
            probes.extend(generate_text_probes(table, row, column, &vocabulary.unwrap_or_default()));
        } else {
            probes.extend(generate_number_probes(table, row, column, vocabulary.is_some()));
        }
    }
    probes.extend(generate_row_probes(table));
    probes
}

fn create_probe(table: &FeatureTable<'_>, description: &str, row: usize, column: Column, value: Scalar) -> Probe {
    let label = format!("{description} in {}", table.format_column(column));
    Probe { label, variant: RowVariant::new(row, column, value) }
}

fn generate_text_probes(
    table: &FeatureTable<'_>,
    first_row: usize,
    column: Column,
    vocabulary: &Vocabulary,
) -> Vec<Probe> {
    let mut probes = Vec::new();
    let row_count = if vocabulary.has_words { TEXT_ROW_COUNT } else { 1 };
    for row in (0..row_count).map(|offset| (first_row + offset) % table.row_count) {
        let original = table.get_element(row, column);
        for (description, rewrite) in TEXT_REWRITES {
            let rewritten = Scalar::Text(rewrite(original.as_text().unwrap_or_default()).into());
            if rewritten != original {
                probes.push(create_probe(table, description, row, column, rewritten));
            }
        }
    }

    for entry in vocabulary.texts.iter().filter(|entry| !entry.is_ascii()).take(MAX_ACCENTED_ENTRIES) {
        let value = Scalar::Text(entry.clone());
        probes.push(create_probe(table, "an accented entry of the vocabulary", first_row, column, value));
    }
    probes
}

fn generate_number_probes(table: &FeatureTable<'_>, row: usize, column: Column, has_vocabulary: bool) -> Vec<Probe> {
    let sample: Vec<_> = (0..table.row_count.min(MAX_SAMPLED_ROWS))
        .filter_map(|row| table.get_number(row, column))
        .filter(|number| number.is_finite())
        .collect();
    let maximum = sample.iter().copied().fold(0.0, f64::max);
    let is_float = table.element_type(column).is_float();
    let is_categorical = sample.iter().all(|number| number.fract() == 0.0) && (is_float || has_vocabulary);

    let mut probes = Vec::new();
    let mut add_probe =
        |description, number| probes.push(create_probe(table, description, row, column, Scalar::Number(number)));
    if is_float {
        add_probe("NaN", f64::NAN);
    }
    if is_float || is_categorical {
        add_probe("0", 0.0);
    }
    if is_categorical {
        add_probe("an unseen category", maximum + 100.0);
        add_probe("a negative category", -1.0);
    }
    if is_categorical && is_float {
        add_probe("a fraction between categories", maximum + 0.5);
    }
    probes
}

/// Generates probes that rewrite all float columns of the first row.
fn generate_row_probes(table: &FeatureTable<'_>) -> Vec<Probe> {
    let float_columns: Vec<_> = table.columns().filter(|&column| table.element_type(column).is_float()).collect();
    if float_columns.is_empty() {
        return Vec::new();
    }

    let mut probes = Vec::new();
    for (label, rewrite) in ROW_REWRITES {
        let rewrite_column = |&column: &Column| Some((column, Scalar::Number(rewrite(table.get_number(0, column)?))));
        let replacements = float_columns.iter().filter_map(rewrite_column).collect();
        probes.push(Probe { label: label.to_owned(), variant: RowVariant { row: 0, replacements } });
    }
    probes
}
