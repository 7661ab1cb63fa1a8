//! Converts the `input_feed` of `InferenceSession.run`: a dict of inputs, or a table.

use foldhash::HashMap;
use numpy::{PyUntypedArray, PyUntypedArrayMethods};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyString};
use veronnx::ir::{RetainedModel, ValueSpec};
use veronnx::table::TableSpec;
use veronnx::{Error, Signature, Value};

use crate::errors::BindingResult;
use crate::inputs::import_value;
use crate::tables::{TableBinder, is_table_or_column};

pub(crate) struct FeedConverter {
    input_indices: HashMap<String, usize>,
    /// Binds one table to all required inputs. Built on first use.
    table_binder: PyOnceLock<TableBinder>,
    /// For each input, binds a table to that input alone. Built on first use.
    input_binders: PyOnceLock<Vec<Result<TableBinder, Error>>>,
}

/// One item of a dict that is passed as the feed.
struct FeedEntry<'py> {
    key: Bound<'py, PyAny>,
    value: Bound<'py, PyAny>,
    /// The index of the input named `key`, if there is one.
    input_index: Option<usize>,
}

impl FeedConverter {
    pub fn new(signature: &Signature) -> Self {
        let input_indices =
            signature.inputs.iter().enumerate().map(|(index, input)| (input.name.clone(), index)).collect();
        Self { input_indices, table_binder: PyOnceLock::new(), input_binders: PyOnceLock::new() }
    }

    /// Returns the inputs of a run. `model` is parsed only for the first table.
    pub fn convert_feed(
        &self,
        feed: &Bound<'_, PyAny>,
        signature: &Signature,
        model: &RetainedModel,
    ) -> BindingResult<Vec<Value>> {
        if let Ok(dict) = feed.cast::<PyDict>() {
            // The entries are collected first, since converting a value may run Python code that modifies the dict.
            let entries: Vec<_> = dict
                .iter()
                .map(|(key, value)| FeedEntry { input_index: self.find_input_index(&key), key, value })
                .collect();
            if !is_dict_of_columns(&entries, signature)? {
                return self.convert_named_inputs(&entries, signature, model);
            }
        }

        let build_binder = || TableSpec::from_model(&model.to_model()?).map(TableBinder::new);
        let mut values = self.table_binder.get_or_try_init(feed.py(), build_binder)?.convert_table(feed)?;
        values.extend(signature.inputs.iter().filter_map(|input| input.default.clone().map(Value::from)));
        Ok(values)
    }

    fn find_input_index(&self, key: &Bound<'_, PyAny>) -> Option<usize> {
        self.input_indices.get(key.cast::<PyString>().ok()?.to_str().ok()?).copied()
    }

    fn convert_named_inputs(
        &self,
        entries: &[FeedEntry<'_>],
        signature: &Signature,
        model: &RetainedModel,
    ) -> BindingResult<Vec<Value>> {
        let mut named_values = Vec::with_capacity(entries.len());
        for entry in entries {
            let index = match entry.input_index {
                Some(index) => index,
                None => require_input_index(&entry.key, signature)?,
            };
            let name = &signature.inputs[index].name;
            let value = self
                .convert_input(&entry.value, index, signature, model)
                .map_err(|error| error.into_input_error(entry.value.py(), format_args!("input '{name}'")))?;
            named_values.push((name, value));
        }
        Ok(signature.bind(named_values)?)
    }

    fn convert_input(
        &self,
        value: &Bound<'_, PyAny>,
        index: usize,
        signature: &Signature,
        model: &RetainedModel,
    ) -> BindingResult<Value> {
        let fact = &signature.inputs[index].fact;
        if fact.tensor().is_err() || !is_table_or_column(value)? {
            return import_value(value, fact);
        }

        let build_binders = || {
            let specs = TableSpec::from_each_input(&model.to_model()?)?;
            Ok::<_, Error>(specs.into_iter().map(|spec| spec.map(TableBinder::new)).collect())
        };
        let binders = self.input_binders.get_or_try_init(value.py(), build_binders)?;
        let binder = binders[index].as_ref().map_err(Error::clone)?;
        Ok(binder.convert_table(value)?.remove(0))
    }
}

/// Returns whether `entries` are the columns of a table, instead of the inputs of a run.
fn is_dict_of_columns(entries: &[FeedEntry<'_>], signature: &Signature) -> PyResult<bool> {
    let required_inputs = signature.required_inputs();
    // A table cannot override an initializer.
    let overrides_initializer =
        entries.iter().filter_map(|entry| entry.input_index).any(|index| index >= required_inputs.len());
    if entries.is_empty() || overrides_initializer || is_complete_feed(entries, required_inputs)? {
        return Ok(false);
    }
    if required_inputs.iter().any(|input| input.fact.tensor().is_err()) {
        return Ok(false);
    }

    for entry in entries {
        if find_column_rank(&entry.value)?.is_some() {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Returns whether `entries` hold exactly the `required_inputs`, and no value is only a column of its input.
fn is_complete_feed(entries: &[FeedEntry<'_>], required_inputs: &[ValueSpec]) -> PyResult<bool> {
    if entries.len() < required_inputs.len() {
        return Ok(false);
    }
    for entry in entries {
        let Some(index) = entry.input_index else { return Ok(false) };
        if is_column_of(&entry.value, &required_inputs[index])? {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Returns whether `input` has a single column, and `value` has a lower rank than `input`.
fn is_column_of(value: &Bound<'_, PyAny>, input: &ValueSpec) -> PyResult<bool> {
    let Some(dims) = input.fact.tensor().ok().and_then(|tensor| tensor.dims.as_deref()) else { return Ok(false) };
    let has_one_column = dims.len() <= 2 && dims.iter().skip(1).all(|dim| dim.size() == Some(1));
    Ok(has_one_column && find_column_rank(value)?.is_some_and(|rank| rank < dims.len()))
}

/// Returns the rank of `value` if it is 0, as for a field of a record, or 1, as for a column.
fn find_column_rank(value: &Bound<'_, PyAny>) -> PyResult<Option<usize>> {
    if let Ok(array) = value.cast::<PyUntypedArray>() {
        return Ok(Some(array.ndim()).filter(|&rank| rank <= 1));
    }
    static FIND_COLUMN_RANK: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    FIND_COLUMN_RANK.import(value.py(), "veronnx.tables", "find_column_rank")?.call1((value,))?.extract()
}

/// Returns the index of the input named `key`, or an error that lists the model's inputs.
fn require_input_index(key: &Bound<'_, PyAny>, signature: &Signature) -> BindingResult<usize> {
    let name = key.cast::<PyString>().map_err(|_| Error::input("the name of an input must be a str"))?;
    Ok(signature.input_index(name.to_str()?)?)
}
