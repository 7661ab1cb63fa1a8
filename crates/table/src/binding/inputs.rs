//! Assigns columns to inputs.

use veronnx_onnx_ir::{Error, Result};

use super::names::NameIndex;
use super::{Assignment, ColumnIndices, Header, HeaderMatch};
use crate::spec::{TableSpec, TensorSpec};
use crate::text::{format_count, quote_names, quote_text};

/// The columns that a header has names for.
struct NamedColumns {
    indices: ColumnIndices,
    /// The required names that no column has.
    missing: Vec<String>,
}

impl NamedColumns {
    fn is_complete(&self) -> bool {
        self.missing.is_empty() && self.indices.iter().flatten().any(Option::is_some)
    }
}

pub(super) fn match_header(spec: &TableSpec, header: &Header) -> HeaderMatch {
    match find_named_columns(spec, header, &Vec::from_iter(0..header.total_width())) {
        // Partition columns have their names whatever the line holds.
        Ok(named) if named.indices.iter().flatten().flatten().all(|&index| index >= header.width) => HeaderMatch::None,
        Ok(named) if named.is_complete() => HeaderMatch::Complete,
        _ => HeaderMatch::Partial,
    }
}

/// `selected` has the columns of `--columns`, and `auxiliary` those that are kept or hold predictions.
pub(super) fn assign_columns(
    spec: &TableSpec,
    header: &Header,
    selected: &[usize],
    auxiliary: &[usize],
) -> Result<Assignment> {
    let all_columns: Vec<_> = (0..header.total_width()).collect();
    let named = find_named_columns(spec, header, if selected.is_empty() { &all_columns } else { selected })?;
    if named.is_complete() {
        return Ok(Assignment { indices: named.indices, is_by_name: true });
    }
    if !selected.is_empty() {
        let indices = assign_by_position(spec, header, selected, "--columns selects")?;
        check_order(header, &named.indices, &indices)?;
        return Ok(Assignment { indices, is_by_name: false });
    }

    let mut columns = header.data_columns();
    let has_schema_names = spec.tensors.iter().any(TensorSpec::has_column_names);
    if (has_schema_names || spec.tensors.len() > 1) && header.has_custom_names(&columns) && !named.missing.is_empty() {
        let subject = if has_schema_names { "no column for the feature" } else { "no column for the input" };
        let missing = quote_names(&named.missing);
        return Err(Error::input(format_args!("{subject} {missing}; the columns are {}", header.format_names())));
    }
    // An auxiliary column, or the one that `reset_index` adds, is a feature only if the count requires it.
    if spec.width() != Some(columns.len()) {
        columns.retain(|index| !auxiliary.contains(index));
    }
    let is_reset_index =
        columns.first() == Some(&0) && header.name(0).is_some_and(|name| name.trim().eq_ignore_ascii_case("index"));
    if spec.width() != Some(columns.len()) && is_reset_index && columns.len() > 1 {
        columns.remove(0);
    }
    Ok(Assignment { indices: assign_by_position(spec, header, &columns, "the table has")?, is_by_name: false })
}

fn find_named_columns(spec: &TableSpec, header: &Header, columns: &[usize]) -> Result<NamedColumns> {
    let mut index = NameIndex::new(header, columns);
    let described = spec.tensors.iter().filter(|tensor| tensor.has_column_names());
    let schema_names: Vec<_> =
        described.flat_map(|tensor| &tensor.columns).flat_map(|column| column.name.as_deref()).collect();
    let mut by_schema_name = index.find_all(&schema_names)?.into_iter();
    let mut indices: ColumnIndices = Vec::new();
    for tensor in &spec.tensors {
        let name_count = if tensor.has_column_names() { tensor.columns.len() } else { 0 };
        indices.push(by_schema_name.by_ref().take(name_count).collect());
    }

    // The other inputs may have columns that are named after them.
    let unmatched: Vec<_> = (0..indices.len()).filter(|&input| indices[input].iter().all(Option::is_none)).collect();
    let input_names: Vec<_> = unmatched.iter().map(|&input| &*spec.tensors[input].name).collect();
    for (&input, column) in unmatched.iter().zip(index.find_all_identifiers(&input_names)?) {
        let tensor = &spec.tensors[input];
        let takes_one_column = !tensor.has_column_names() && tensor.width().is_none_or(|width| width == 1);
        if let Some(column) = column.filter(|&column| takes_one_column || header.is_list(column)) {
            indices[input] = vec![Some(column)];
        } else if let Some(columns) = check_keys(tensor, &index.find_keyed(&tensor.name)?)? {
            indices[input] = columns;
        }
    }

    let mut missing = Vec::new();
    for (tensor, indices) in spec.tensors.iter().zip(&mut indices) {
        if indices.is_empty() {
            let described_count = tensor.columns.len().max(1);
            let is_dropped = (0..described_count).all(|offset| tensor.column(offset).is_dropped);
            if is_dropped && tensor.width() == Some(described_count) {
                indices.resize(described_count, None);
            } else {
                missing.push(tensor.name.clone());
            }
        } else {
            let absent =
                indices.iter().zip(&tensor.columns).filter(|(index, column)| index.is_none() && !column.is_dropped);
            missing.extend(absent.filter_map(|(_, column)| column.name.clone()));
        }
    }
    Ok(NamedColumns { indices, missing })
}

/// Returns the columns `NAME[KEY]` of `tensor`, if they fill it. Numbered keys start at 0 or 1 and have no gap.
fn check_keys(tensor: &TensorSpec, keyed: &[(&str, usize)]) -> Result<Option<Vec<Option<usize>>>> {
    let width = tensor.width().unwrap_or(keyed.len());
    let numbers: Option<Vec<usize>> = keyed.iter().map(|(key, _)| key.parse().ok()).collect();
    if let Some(numbers) = numbers.filter(|numbers| !numbers.is_empty()) {
        let first = usize::from(numbers[0] > 0 && numbers.contains(&width));
        let name = &tensor.name;
        if let Some(absent) = (first..first.saturating_add(width)).find(|number| numbers.binary_search(number).is_err())
        {
            return Err(Error::input(format_args!("there is no column '{name}[{absent}]'")));
        }
        if let Some(extra) = numbers.get(width) {
            let count = format_count(width, "column");
            return Err(Error::input(format_args!(
                "input '{name}' takes {count}, so '{name}[{extra}]' is one too many"
            )));
        }
    }
    let is_filled = !keyed.is_empty() && keyed.len() == width;
    Ok(is_filled.then(|| keyed.iter().map(|&(_, index)| Some(index)).collect()))
}

/// Assigns `columns` in order. The last input takes all that remain, unless the model fixes its width.
fn assign_by_position(spec: &TableSpec, header: &Header, columns: &[usize], origin: &str) -> Result<ColumnIndices> {
    // The width of a list is known only from its rows, so conversion checks the count.
    if spec.tensors.len() == 1 && columns.iter().any(|&index| header.is_list(index)) {
        return Ok(vec![columns.iter().copied().map(Some).collect()]);
    }
    let mut ranges = Vec::new();
    let mut required_count = 0usize;
    for (input, tensor) in spec.tensors.iter().enumerate() {
        let is_last = input + 1 == spec.tensors.len();
        let default_width = if is_last { columns.len().saturating_sub(required_count).max(1) } else { 1 };
        let end = required_count.saturating_add(tensor.width().unwrap_or(default_width));
        ranges.push(required_count..end);
        required_count = end;
    }
    if required_count != columns.len() {
        let subject = match &spec.tensors[..] {
            [tensor] => format!("input '{}' takes", tensor.name),
            _ => "the inputs take".to_owned(),
        };
        let remedy = if columns.len() > required_count {
            ": select them with --columns, or with table[names] in Python"
        } else {
            ""
        };
        let required = format_count(required_count, "column");
        return Err(Error::input(format_args!("{subject} {required}, but {origin} {}{remedy}", columns.len())));
    }
    Ok(ranges.into_iter().map(|range| columns[range].iter().copied().map(Some).collect()).collect())
}

/// Fails if `--columns` has one of the model's own column names at the position of another.
fn check_order(header: &Header, by_name: &ColumnIndices, by_position: &ColumnIndices) -> Result<()> {
    let pairs = by_name.iter().zip(by_position).flat_map(|(named, positional)| named.iter().zip(positional));
    let mut misplaced = pairs.filter_map(|(named, positional)| named.filter(|_| named != positional));
    match misplaced.next().and_then(|index| header.name(index)) {
        Some(name) => Err(Error::input(format_args!(
            "--columns has {} at another position than the model: list the columns in the model's order",
            quote_text(name)
        ))),
        None => Ok(()),
    }
}
