//! Maps the columns of one table to a model's inputs or expected outputs.

mod expected;
mod header;
mod inputs;
mod names;

use std::sync::Arc;

use foldhash::HashMap;
use veronnx_onnx_ir::{ElementType, Error, Result, Tensor};

pub use self::header::Header;
pub(crate) use self::header::is_index_name;
use self::names::{NameIndex, parse_key};
use crate::spec::{CategoryEncoding, Role, TableSpec, TensorSpec};
use crate::text::{format_list, quote_names, quote_text};

/// The maximum number of columns that a note names.
const MAX_NAMED_COLUMNS: usize = 12;

/// The user's choice of columns.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    /// The columns that the inputs may use, in order. If empty, they may use all columns.
    pub columns: Vec<String>,
    /// The columns to copy to the output.
    pub keep: Vec<String>,
    /// The names of outputs and classes, if the table holds predictions too.
    pub prediction_names: Vec<String>,
}

/// The representation in which a reader of text should decode a column.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum ColumnKind {
    Float,
    Integer,
    Text,
    /// A kept column, whose values must not change.
    Verbatim,
}

/// A column that a reader must decode.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ColumnRequest {
    pub index: usize,
    pub kind: ColumnKind,
}

/// Where the elements of a tensor's column come from.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Source {
    /// The array of the request at this index.
    Request(usize),
    /// The partition value at this index.
    Partition(usize),
    /// The model drops the column, so its elements are zeros or empty strings.
    Dropped,
}

/// For each tensor, the index in the header of each of its columns. A column that the model drops may be absent.
type ColumnIndices = Vec<Vec<Option<usize>>>;

/// The result of matching a header to a [`TableSpec`].
struct Assignment {
    indices: ColumnIndices,
    is_by_name: bool,
}

/// The mapping from the columns of tables with one header to the tensors of a [`TableSpec`].
#[derive(Debug)]
pub struct Binding {
    pub(crate) spec: Arc<TableSpec>,
    pub(crate) header: Header,
    pub(crate) requests: Vec<ColumnRequest>,
    /// The columns of each tensor. An expected output that the table lacks has none.
    pub(crate) sources: Vec<Vec<Source>>,
    /// The keys of each tensor whose rows are maps, if they are known.
    pub(crate) map_keys: Vec<Option<Tensor>>,
    /// The name and source of each kept column.
    pub(crate) kept: Vec<(String, Source)>,
    pub(crate) is_by_name: bool,
    indices: ColumnIndices,
}

impl Binding {
    /// Binds the columns of `header`: by name where the model has names for them, and otherwise by position.
    pub fn new(spec: &Arc<TableSpec>, header: Header, selection: &Selection) -> Result<Self> {
        let kept_indices = find_selected_columns(&header, &selection.keep, "--keep")?;
        let Assignment { indices, is_by_name } = match spec.role {
            Role::Input => {
                let selected = find_selected_columns(&header, &selection.columns, "--columns")?;
                let predictions = find_prediction_columns(&header, &selection.prediction_names);
                inputs::assign_columns(spec, &header, &selected, &[&kept_indices[..], &predictions].concat())?
            }
            Role::Output => expected::assign_columns(spec, &header)?,
        };

        let mut requests = Vec::new();
        let mut request_indices = HashMap::default();
        let mut request_column = |index: usize, kind| {
            if let Some(partition) = index.checked_sub(header.width) {
                return Source::Partition(partition);
            }
            let request = ColumnRequest { index, kind };
            Source::Request(*request_indices.entry(request).or_insert_with(|| {
                requests.push(request);
                requests.len() - 1
            }))
        };
        let mut sources = Vec::new();
        let mut map_keys = Vec::new();
        for (tensor, indices) in spec.tensors.iter().zip(&indices) {
            // With a list among them, the table's columns do not correspond to the tensor's one by one.
            let has_list = indices.iter().flatten().any(|&index| header.is_list(index));
            let find_source = |(offset, index): (usize, &Option<usize>)| match *index {
                Some(index) if has_list || !tensor.column(offset).is_dropped => {
                    request_column(index, choose_column_kind(tensor, offset))
                }
                _ => Source::Dropped,
            };
            sources.push(indices.iter().enumerate().map(find_source).collect());
            map_keys.push(expected::find_map_keys(spec, tensor, &header, indices));
        }
        let keep_column = |&index: &usize| (header.name_or_number(index), request_column(index, ColumnKind::Verbatim));
        let kept = kept_indices.iter().map(keep_column).collect();
        Ok(Self { spec: Arc::clone(spec), header, requests, sources, map_keys, kept, is_by_name, indices })
    }

    /// The indices in the header of the columns that [`convert_columns`](Self::convert_columns) requires, in order.
    pub fn required_columns(&self) -> impl Iterator<Item = usize> {
        self.requests.iter().map(|request| request.index)
    }

    /// For each input, the index in the header of each of its columns. One that the model drops may have none.
    pub fn input_columns(&self) -> &[Vec<Option<usize>>] {
        &self.indices
    }

    pub(crate) fn header_index(&self, source: Source) -> Option<usize> {
        match source {
            Source::Request(request) => Some(self.requests[request].index),
            Source::Partition(partition) => Some(self.header.width + partition),
            Source::Dropped => None,
        }
    }

    /// The header indices of the bound columns, in the order of the tensors.
    fn bound_indices(&self) -> Vec<usize> {
        self.indices.iter().flatten().flatten().copied().collect()
    }

    /// The names of the bound columns, in the order of the tensors.
    pub(crate) fn bound_names(&self) -> Vec<String> {
        self.bound_indices().into_iter().filter_map(|index| self.header.name(index)).map(str::to_owned).collect()
    }

    /// Describes how the columns are bound, and which are not used.
    pub(crate) fn format_notes(&self) -> Vec<String> {
        let list_columns = |indices: &[usize]| {
            format_list(indices.len(), MAX_NAMED_COLUMNS, |position| self.header.label(indices[position]))
        };
        let bound = self.bound_indices();
        let mut notes = vec![if self.is_by_name {
            "the columns are bound by name".to_owned()
        } else if self.header.has_names() {
            format!("the columns are bound by position: {}", list_columns(&bound))
        } else if self.spec.tensors.len() == 1 {
            "no header, so the columns are bound by position".to_owned()
        } else {
            format!("no header, so the columns are bound by position, in the order of the model's {}s", self.spec.role)
        }];
        let mut is_used = vec![false; self.header.total_width()];
        bound.into_iter().chain(self.required_columns()).for_each(|index| is_used[index] = true);
        let unused: Vec<_> = (0..self.header.width).filter(|&index| !is_used[index]).collect();
        if !unused.is_empty() {
            notes.push(format!("not used: column {}", list_columns(&unused)));
        }
        notes
    }
}

/// How well the fields of a line of text match the column names that are required.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum HeaderMatch {
    None,
    Partial,
    Complete,
}

/// Tests whether `header` has the names that `spec` and `selection` require.
pub(crate) fn match_header(spec: &TableSpec, header: &Header, selection: &Selection) -> HeaderMatch {
    if spec.role == Role::Output {
        return expected::match_header(spec, header);
    }
    // Column numbers could equal the values in a row of data.
    let has_names = |names: &[String]| names.iter().any(|name| name.parse::<usize>().is_err());
    let is_found = |names: &[String]| has_names(names) && find_selected_columns(header, names, "").is_ok();
    if is_found(&selection.columns) {
        return HeaderMatch::Complete;
    }
    match inputs::match_header(spec, header) {
        HeaderMatch::None if is_found(&selection.keep) && header.partition.is_empty() => HeaderMatch::Partial,
        other => other,
    }
}

/// Finds the columns that `option` names, or numbers from 1 in a table without a header.
fn find_selected_columns(header: &Header, names: &[String], option: &str) -> Result<Vec<usize>> {
    if !header.has_names() {
        let parse_number = |name: &String| {
            let number = name.trim().parse::<usize>().ok().filter(|number| (1..=header.width).contains(number));
            number.map(|number| number - 1).or_else(|| header.find_partition(name)).ok_or_else(|| {
                Error::input(format_args!(
                    "{option} has {}, but the table has no header: pass column numbers from 1 to {}, or --header yes",
                    quote_text(name),
                    header.width
                ))
            })
        };
        return names.iter().map(parse_number).collect();
    }
    let all_columns: Vec<_> = (0..header.total_width()).collect();
    let indices = NameIndex::new(header, &all_columns).find_all(&Vec::from_iter(names.iter().map(String::as_str)))?;
    let missing: Vec<_> =
        names.iter().zip(&indices).filter(|(_, index)| index.is_none()).map(|(name, _)| name).collect();
    if !missing.is_empty() {
        let missing = quote_names(&missing);
        return Err(Error::input(format_args!(
            "{option} has {missing}, but the columns are {}",
            header.format_names()
        )));
    }
    Ok(indices.into_iter().flatten().collect())
}

/// Finds the columns named `NAME` or `NAME[KEY]` after one of `names`.
fn find_prediction_columns(header: &Header, names: &[String]) -> Vec<usize> {
    let is_prediction = |column: &str| {
        names.iter().any(|name| name.eq_ignore_ascii_case(column.trim()) || parse_key(column, name).is_some())
    };
    (0..header.width).filter(|&index| header.name(index).is_some_and(is_prediction)).collect()
}

fn choose_column_kind(tensor: &TensorSpec, offset: usize) -> ColumnKind {
    match (&tensor.column(offset).encoding, tensor.element) {
        (CategoryEncoding::Codes(codes), _) if codes.are_floats() => ColumnKind::Float,
        // Text preserves the integers that exceed int64 and float64.
        (CategoryEncoding::Codes(_), _) | (_, ElementType::String | ElementType::U64) => ColumnKind::Text,
        (_, element) if element.is_float() => ColumnKind::Float,
        _ => ColumnKind::Integer,
    }
}
