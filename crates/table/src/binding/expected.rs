//! Assigns columns to expected outputs. A column that is neither an output nor a feature is an error.

use foldhash::{HashMap, HashSet};
use veronnx_onnx_ir::{ElementType, Error, Result, Tensor, Text};

use super::names::{NameIndex, parse_key};
use super::{Assignment, ColumnIndices, Header, HeaderMatch, MAX_NAMED_COLUMNS};
use crate::spec::{TableSpec, TensorSpec};
use crate::text::{format_list, quote_names};

fn is_feature(spec: &TableSpec, header: &Header, index: usize) -> bool {
    header.name(index).is_some_and(|name| spec.feature_names.contains(name))
}

/// The outputs of a transformer may be named after its features, so a few such names do not make them features.
fn has_features_beside_predictions(spec: &TableSpec, header: &Header, columns: &[usize]) -> bool {
    let feature_count = (0..header.width).filter(|&index| is_feature(spec, header, index)).count();
    let fills_only_output = matches!(&spec.tensors[..], [output] if output.width() == Some(columns.len()));
    let has_other_column = columns.iter().any(|&index| !is_feature(spec, header, index));
    feature_count >= spec.feature_names.len() && has_other_column && !fills_only_output
}

pub(super) fn match_header(spec: &TableSpec, header: &Header) -> HeaderMatch {
    let has_feature = (0..header.width).any(|index| is_feature(spec, header, index));
    match find_named_outputs(spec, header, &header.data_columns()) {
        Ok(indices) if indices.iter().all(Vec::is_empty) && !has_feature => HeaderMatch::None,
        _ => HeaderMatch::Complete,
    }
}

pub(super) fn assign_columns(spec: &TableSpec, header: &Header) -> Result<Assignment> {
    let mut columns = header.data_columns();
    if has_features_beside_predictions(spec, header, &columns) {
        columns.retain(|&index| !is_feature(spec, header, index));
    }
    let mut indices = find_named_outputs(spec, header, &columns)?;
    remove_assigned(&mut columns, &indices);
    if let Some(output) = spec.score_output().filter(|&output| indices[output].is_empty()) {
        let labels: Vec<_> = spec.class_labels.iter().map(String::as_str).collect();
        let by_class = NameIndex::new(header, &columns).find_all(&labels)?;
        if by_class.iter().all(Option::is_some) {
            indices[output] = by_class;
            remove_assigned(&mut columns, &indices);
        }
    }
    if columns.is_empty() && indices.iter().any(|indices| !indices.is_empty()) {
        return Ok(Assignment { indices, is_by_name: true });
    }

    let unassigned: Vec<_> = (0..indices.len()).filter(|&output| indices[output].is_empty()).collect();
    let widths =
        fit_widths(spec, header, &unassigned, &columns).ok_or_else(|| describe_unbound(spec, header, &columns))?;
    let mut remaining = columns.into_iter().map(Some);
    for (output, width) in widths {
        indices[output] = remaining.by_ref().take(width).collect();
    }
    Ok(Assignment { indices, is_by_name: false })
}

fn remove_assigned(columns: &mut Vec<usize>, indices: &ColumnIndices) {
    let assigned: HashSet<_> = indices.iter().flatten().flatten().collect();
    columns.retain(|index| !assigned.contains(index));
}

fn find_named_outputs(spec: &TableSpec, header: &Header, columns: &[usize]) -> Result<ColumnIndices> {
    let mut index = NameIndex::new(header, columns);
    let by_name = index.find_all(&Vec::from_iter(spec.tensors.iter().map(|tensor| &*tensor.name)))?;
    let find_columns = |(tensor, column): (&TensorSpec, Option<usize>)| {
        if column.is_some() {
            return Ok(vec![column]);
        }
        let keyed = index.find_keyed(&tensor.name)?;
        let in_key_order = keyed.iter().map(|&(_, index)| Some(index)).collect();
        if keyed.len() != spec.class_labels.len() || keyed.iter().all(|(key, _)| key.parse::<i64>().is_ok()) {
            return Ok(in_key_order);
        }
        // A matrix of scores has its columns in the order of the classes.
        let by_key: HashMap<_, _> = keyed.into_iter().collect();
        let by_class: Vec<_> = spec.class_labels.iter().map(|label| by_key.get(label.as_str()).copied()).collect();
        Ok(if by_class.contains(&None) { in_key_order } else { by_class })
    };
    spec.tensors.iter().zip(by_name).map(find_columns).collect()
}

/// Divides `columns` among the first `outputs`, as the result of `predict`, of `predict_proba`, or of both.
fn fit_widths(spec: &TableSpec, header: &Header, outputs: &[usize], columns: &[usize]) -> Option<Vec<(usize, usize)>> {
    let &first_column = columns.first()?;
    let score_output = spec.score_output().filter(|output| outputs.contains(output));
    if let Some(output) = score_output {
        let is_positive_class = columns.len() == 1 && outputs.len() == 1 && spec.class_labels.len() == 2;
        let is_list = columns.len() == 1 && header.is_list(first_column);
        if columns.len() == spec.class_labels.len() || is_positive_class || is_list {
            return Some(vec![(output, columns.len())]);
        }
    }
    let mut widths = Vec::new();
    let mut remaining_count = columns.len();
    for &output in outputs {
        let tensor = &spec.tensors[output];
        let width = if Some(output) == score_output {
            // A binary classifier's scores may be those of the positive class alone.
            if remaining_count == 1 && spec.class_labels.len() == 2 { 1 } else { spec.class_labels.len() }
        } else if outputs.last() == Some(&output) && (tensor.element.is_float() || spec.tensors.len() == 1) {
            // Converters often declare a wrong width, so the comparison checks it.
            remaining_count
        } else {
            tensor.width().unwrap_or(1)
        };
        remaining_count = remaining_count.checked_sub(width)?;
        widths.push((output, width));
        if remaining_count == 0 {
            return Some(widths);
        }
    }
    None
}

fn describe_unbound(spec: &TableSpec, header: &Header, columns: &[usize]) -> Error {
    let outputs = quote_names(&Vec::from_iter(spec.tensors.iter().map(|tensor| &tensor.name)));
    let unbound = format_list(columns.len(), MAX_NAMED_COLUMNS, |position| header.label(columns[position]));
    let mut remedy = format!("remove the column, or name it after one of the outputs {outputs}");
    if spec.score_output().is_some() {
        remedy += &format!(", or name one column after each of the classes {}", quote_names(&spec.class_labels));
    }
    Error::input(format_args!("no output for the expected column {unbound}: {remedy}"))
}

/// Returns the keys of the maps that `tensor` holds: those in the names of its columns, or else the class labels.
pub(super) fn find_map_keys(
    spec: &TableSpec,
    tensor: &TensorSpec,
    header: &Header,
    indices: &[Option<usize>],
) -> Option<Tensor> {
    let key_type = tensor.key_type?;
    let find_key = |&index: &Option<usize>| parse_key(header.name(index?)?, &tensor.name);
    let named_keys: Option<Vec<_>> = indices.iter().map(find_key).collect();
    // A matrix of scores is written with indices, which stand for classes that are not those numbers.
    let is_index = |(position, key): (usize, &&str)| key.parse() == Ok(position);
    let has_indices = |keys: &Vec<&str>| keys.len() == spec.class_labels.len() && keys.iter().enumerate().all(is_index);
    let is_label = |key: &&str| spec.class_labels.iter().any(|label| label == key);
    let named_keys = named_keys.filter(|keys| !has_indices(keys) || keys.iter().all(is_label));
    let keys = named_keys.unwrap_or_else(|| spec.class_labels.iter().map(String::as_str).collect());
    match key_type {
        ElementType::String => Some(Tensor::vector(keys.into_iter().map(Text::from).collect())),
        _ => keys.iter().map(|key| key.parse::<i64>().ok()).collect::<Option<_>>().map(Tensor::vector),
    }
}
