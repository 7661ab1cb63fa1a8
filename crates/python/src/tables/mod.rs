//! Binds Python tables to a model's inputs, with the same code that the command uses for data files.

mod arrays;
mod ffi;
mod objects;
mod source;

use std::sync::{Arc, Mutex};

use pyo3::prelude::*;
use veronnx::Value;
use veronnx::table::{Binding, Header, Selection, TableSpec};

use self::source::TableSource;
pub(crate) use self::source::is_table_or_column;
use crate::errors::BindingResult;
use crate::outputs::export_values;
use crate::source::Source;

/// Converts tables to the model inputs that `spec` describes.
#[pyclass(frozen, module = "veronnx._native")]
pub(crate) struct TableBinder {
    spec: Arc<TableSpec>,
    /// The most recent binding, since a service passes the same header in every call.
    /// Only `try_lock` is used, because a fork may have copied the mutex in the locked state.
    cached_binding: Mutex<Option<(Header, Arc<Binding>)>>,
}

#[pymethods]
impl TableBinder {
    #[new]
    fn from_source(source: Source) -> BindingResult<Self> {
        Ok(Self::new(TableSpec::from_model(&source.load_model()?)?))
    }

    /// Returns the array of each required input.
    fn convert_to_arrays<'py>(&self, table: &Bound<'py, PyAny>) -> BindingResult<Vec<Bound<'py, PyAny>>> {
        export_values(table.py(), self.convert_table(table)?)
    }

    /// Returns for each required input the indices in `names` of its columns.
    fn find_columns(&self, names: Vec<String>) -> BindingResult<Vec<Vec<Option<usize>>>> {
        Ok(Binding::new(&self.spec, Header::from_names(names), &Selection::default())?.input_columns().to_vec())
    }
}

impl TableBinder {
    pub fn new(spec: TableSpec) -> Self {
        Self { spec: Arc::new(spec), cached_binding: Mutex::default() }
    }

    pub fn convert_table(&self, table: &Bound<'_, PyAny>) -> BindingResult<Vec<Value>> {
        let (mut source, header) = TableSource::open(table)?;
        let binding = self.bind_header(&header, &mut source)?;
        let read_column = |index| {
            source
                .read_column(index)
                .map_err(|error| error.into_input_error(table.py(), format_args!("column {}", header.label(index))))
        };
        let columns = binding.required_columns().map(read_column).collect::<BindingResult<_>>()?;
        Ok(binding.convert_columns(columns, source.row_count)?)
    }

    fn bind_header(&self, header: &Header, source: &mut TableSource<'_>) -> BindingResult<Arc<Binding>> {
        if let Ok(cache) = self.cached_binding.try_lock()
            && let Some((_, binding)) = cache.as_ref().filter(|(cached_header, _)| cached_header == header)
        {
            return Ok(Arc::clone(binding));
        }
        let selection = Selection::default();
        let Ok(binding) = Binding::new(&self.spec, header.clone(), &selection).map(Arc::new) else {
            // Detecting lists in an object column requires reading its values, so this is only a fallback.
            let is_list =
                |index| source.read_column(index).is_ok_and(|column| Header::is_list_type(column.array.data_type()));
            let list_flags = (0..header.width()).map(is_list).collect();
            return Ok(Arc::new(Binding::new(&self.spec, header.clone().with_list_flags(list_flags), &selection)?));
        };
        if let Ok(mut cache) = self.cached_binding.try_lock() {
            *cache = Some((header.clone(), Arc::clone(&binding)));
        }
        Ok(binding)
    }
}
