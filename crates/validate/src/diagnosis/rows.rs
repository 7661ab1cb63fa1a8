//! Finds the rows with the largest errors, and a property that the failing rows have in common.

use std::collections::BTreeSet;

use veronnx_onnx_ir::Value;

use super::context::FailingDataSet;
use super::finding::{Finding, FindingKind};
use super::outcome::WorstRow;
use crate::compare::Difference;
use crate::features::{Column, FeatureTable, Scalar};
use crate::text::{format_count, format_list};

const WORST_ROW_COUNT: usize = 3;
const MAX_DISPLAYED_FEATURES: usize = 6;
/// The maximum number of columns that are searched for a common property.
const MAX_COLUMNS: usize = 512;
/// A property is reported if its p-value is below this level.
const SIGNIFICANCE_LEVEL: f64 = 0.01;

type Predicate = fn(&Scalar) -> bool;

/// Values that converters often mishandle. One is always reported if exactly the rows that have it fail.
const EDGE_CASES: [(&str, Predicate); 5] = [
    ("NaN", |value| value.as_number().is_some_and(f64::is_nan)),
    ("an infinity", |value| value.as_number().is_some_and(f64::is_infinite)),
    ("0", |value| value.as_number() == Some(0.0)),
    ("non-ASCII text", |value| value.as_text().is_some_and(|text| !text.is_ascii())),
    ("empty text", |value| value.as_text().is_some_and(|text| text.trim().is_empty())),
];
const ORDINARY_CASES: [(&str, Predicate); 3] = [
    ("a negative value", |value| value.as_number().is_some_and(|number| number < 0.0)),
    ("a fraction", |value| value.as_number().is_some_and(|number| number.fract().abs() > 0.0)),
    ("capital letters", |value| value.as_text().is_some_and(|text| text.contains(char::is_uppercase))),
];

pub(super) fn find_worst_rows(data_set: &FailingDataSet<'_>, outputs: &[Value]) -> Vec<WorstRow> {
    let mut row_errors = Vec::from_iter(data_set.find_row_errors(outputs));
    row_errors.sort_by(|(_, (left_error, _)), (_, (right_error, _))| right_error.total_cmp(left_error));
    let table = data_set.feature_table();

    let mut worst_rows = Vec::new();
    for (row, (error, difference)) in row_errors.into_iter().take(WORST_ROW_COUNT) {
        let Difference { output, elements, expected, actual, .. } = difference;
        let column = elements.and_then(|elements| elements.column);
        let inputs = table.as_ref().filter(|table| row < table.row_count).map(|table| format_features(table, row));
        worst_rows.push(WorstRow { row, error, output, column, expected, actual, inputs });
    }
    worst_rows
}

fn format_features(table: &FeatureTable<'_>, row: usize) -> String {
    let columns: Vec<_> = table.columns().take(MAX_DISPLAYED_FEATURES + 1).collect();
    format_list(columns.len(), MAX_DISPLAYED_FEATURES, |index| {
        let value = table.format_value(row, columns[index]);
        match table.column_name(columns[index]) {
            Some(name) => format!("{name}={value}"),
            None => value,
        }
    })
}

/// Finds the significant property that all failing rows have, and the fewest passing rows.
pub(super) fn find_common_property(data_set: &FailingDataSet<'_>, outputs: &[Value]) -> Option<Finding> {
    let table = data_set.feature_table()?;
    let failing_rows = data_set.find_failing_rows(outputs);
    if *failing_rows.last()? >= table.row_count || failing_rows.len() >= table.row_count {
        return None;
    }

    let mut search = PropertySearch { table: &table, failing_rows: &failing_rows, test_count: 0, matches: Vec::new() };
    search.test_all_properties();
    let significant_properties = search.matches.iter().filter(|property| search.is_significant(property));
    let property = significant_properties.min_by_key(|property| property.row_count)?;

    let message = format!(
        "only rows with {} differ: {} of {}, and none of the other {}",
        property.description,
        failing_rows.len(),
        format_count(property.row_count, "such row"),
        table.row_count - property.row_count
    );
    Some(Finding::new(FindingKind::CommonProperty, failing_rows, message))
}

/// A property that all failing rows have.
struct Property {
    description: String,
    is_edge_case: bool,
    /// The number of rows with the property, whether they fail or not.
    row_count: usize,
}

struct PropertySearch<'a> {
    table: &'a FeatureTable<'a>,
    failing_rows: &'a BTreeSet<usize>,
    test_count: usize,
    matches: Vec<Property>,
}

impl PropertySearch<'_> {
    fn test_all_properties(&mut self) {
        let table = self.table;
        let columns: Vec<Column> = table.columns().take(MAX_COLUMNS).collect();
        let describe_in_column = |description: &str, column| match columns.len() {
            1 => description.to_owned(),
            _ => format!("{description} in {}", table.format_column(column)),
        };

        self.test_property("only zeros".to_owned(), true, |row| {
            table.columns().all(|column| table.get_number(row, column) == Some(0.0))
        });

        for (cases, is_edge_case) in [(&EDGE_CASES[..], true), (&ORDINARY_CASES[..], false)] {
            for &(description, predicate) in cases {
                for &column in &columns {
                    self.test_property(describe_in_column(description, column), is_edge_case, |row| {
                        predicate(&table.get_element(row, column))
                    });
                }
                self.test_property(description.to_owned(), is_edge_case, |row| {
                    columns.iter().any(|&column| predicate(&table.get_element(row, column)))
                });
            }
        }

        if self.failing_rows.len() > 1
            && let Some(&first_row) = self.failing_rows.first()
        {
            for &column in &columns {
                let value = table.get_element(first_row, column);
                let description = describe_in_column(&table.format_value(first_row, column), column);
                self.test_property(description, false, |row| table.get_element(row, column) == value);
            }
        }
    }

    fn test_property(&mut self, description: String, is_edge_case: bool, has_property: impl Fn(usize) -> bool) {
        self.test_count += 1;
        if self.failing_rows.iter().all(|&row| has_property(row)) {
            let row_count = (0..self.table.row_count).filter(|&row| has_property(row)).count();
            self.matches.push(Property { description, is_edge_case, row_count });
        }
    }

    fn is_significant(&self, property: &Property) -> bool {
        // The probability that a random sample as large as `failing_rows` has only rows with the property.
        let p_value: f64 = (0..self.failing_rows.len())
            .map(|draw_count| (property.row_count - draw_count) as f64 / (self.table.row_count - draw_count) as f64)
            .product();
        if property.is_edge_case {
            property.row_count == self.failing_rows.len() || p_value < SIGNIFICANCE_LEVEL
        } else {
            // The Bonferroni correction.
            p_value * (self.test_count as f64) < SIGNIFICANCE_LEVEL
        }
    }
}
