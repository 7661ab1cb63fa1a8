//! Reads the files of one table in sequence, and decodes their chunks on several threads.

use std::io::Read;
use std::ops::ControlFlow;
use std::path::Path;
use std::sync::Arc;

use veronnx_onnx_ir::{Error, ErrorKind, Result, Value, ValueSpec};

use super::chunk::{Batch, Chunk, ChunkSource, Findings, OpenTable, TableContext};
use super::csv::CsvFindings;
use super::discovery::TableFile;
use super::npy::NpyReader;
use super::parallel::map_in_order;
use super::stream::{InputStream, describe_read_error};
use super::{ReadOptions, csv, ipc, jsonl, npz, parquet};
use crate::binding::{Binding, Selection};
use crate::convert::UnknownCategories;
use crate::format::Format;
use crate::spec::{Role, TableSpec};

/// Smaller tables are decoded on the calling thread.
const MIN_PARALLEL_BYTES: u64 = 1 << 18;

/// How much of a table has been processed.
#[derive(Debug, Default)]
pub struct Progress {
    /// The fraction of the files' bytes that has been read.
    pub fraction: f64,
    /// The number of rows so far.
    pub row_count: usize,
    /// New remarks on how the files are read.
    pub notes: Vec<String>,
}

/// The files that hold the rows of some inputs or outputs, one after another.
pub(super) struct Table<'a> {
    pub files: Vec<TableFile>,
    pub value_specs: &'a [ValueSpec],
    pub role: Role,
    /// An error here matters only for a file that has columns.
    pub spec: &'a (dyn Fn() -> Result<Arc<TableSpec>> + Sync),
    pub options: &'a ReadOptions,
    pub selection: Selection,
    /// The binding of the first file that has columns.
    pub first_binding: Option<Arc<Binding>>,
}

/// A chunk with what the consumer must know of its file.
struct Envelope<T> {
    content: Result<T>,
    file: Arc<Path>,
    fraction: f64,
    notes: Vec<String>,
}

fn to_input_error(error: Error) -> Error {
    error.with_kind(ErrorKind::Input)
}

/// Names `file` in an error about its data. An invalid input schema is an error about the model.
fn locate_error(error: Error, file: &Path) -> Error {
    if error.kind() == ErrorKind::Input { error.with_file(file) } else { error }
}

pub(super) fn ask_for_names(value_specs: &[ValueSpec], role: Role) -> Error {
    Error::input(format_args!(
        "say which {role} each file is for, as NAME=FILE; the {role}s are {}",
        ValueSpec::format_names(value_specs)
    ))
}

impl Table<'_> {
    /// Opens the file at `file_index`, and appends to `notes` how it is read.
    pub fn open_file(&mut self, file_index: usize, notes: &mut Vec<String>) -> Result<Box<dyn ChunkSource>> {
        let stream = InputStream::open(&self.files[file_index].path, self.options.format).map_err(to_input_error)?;
        if !stream.format.is_tabular() {
            return self.open_tensor_file(stream, notes).map_err(to_input_error);
        }
        let (source, binding) = self.open_tabular_file(stream, file_index, notes)?;
        match &self.first_binding {
            None => {
                notes.extend(binding.format_notes());
                self.first_binding = Some(binding);
            }
            Some(first) => check_same_columns(first, &binding, self.files[0].display_path())?,
        }
        Ok(source)
    }

    fn open_tabular_file(&self, stream: InputStream, file_index: usize, notes: &mut Vec<String>) -> Result<OpenTable> {
        let partition = &self.files[file_index].partition;
        let context =
            TableContext { spec: &(self.spec)()?, selection: &self.selection, options: self.options, partition };
        match stream.format {
            Format::Parquet => parquet::open_table(stream.into_seekable()?, &context),
            Format::Arrow | Format::Arrows => ipc::open_table(stream, &context),
            Format::Jsonl => jsonl::open_table(stream, &context),
            Format::Json => Err(Error::input(
                "a JSON document cannot be read: pass --format jsonl if the file has one object per line",
            )),
            _ => csv::open_table(stream, &context, notes),
        }
    }

    fn open_tensor_file(&self, mut stream: InputStream, notes: &mut Vec<String>) -> Result<Box<dyn ChunkSource>> {
        if !self.selection.columns.is_empty() || !self.selection.keep.is_empty() {
            return Err(Error::input("--columns and --keep require a table, but this format stores tensors"));
        }
        let values = match (stream.format, self.value_specs) {
            (Format::Npz, value_specs) => {
                let file = stream.into_seekable()?;
                npz::read_arrays(file.open()?, value_specs, self.role, notes)?
            }
            (Format::Npy, [value_spec]) => {
                let size = stream.plain_file.as_ref().map(|&(_, size)| size);
                return Ok(Box::new(NpyReader::open(stream.into_buffered(), size, value_spec, self.role, notes)?));
            }
            (_, [value_spec]) => {
                let mut bytes = Vec::new();
                stream.bytes.read_to_end(&mut bytes).map_err(describe_read_error)?;
                vec![Some(Value::decode(bytes.into(), &value_spec.fact)?)]
            }
            (_, value_specs) => return Err(ask_for_names(value_specs, self.role)),
        };
        Ok(Box::new(Some(Chunk::from_values(values, 1.0))))
    }

    /// Returns the chunks of all files. An error is the last item.
    fn iterate_chunks(&mut self) -> impl Iterator<Item = Envelope<Chunk>> + Send {
        let total_size = self.files.iter().map(|file| file.size).sum::<u64>().max(1);
        let mut finished_size = 0;
        let mut file_index = 0;
        let mut source = None;
        std::iter::from_fn(move || {
            loop {
                let file: Arc<Path> = self.files.get(file_index)?.display_path().into();
                let size = self.files[file_index].size;
                let mut notes = Vec::new();
                let opened = source.take().map_or_else(|| self.open_file(file_index, &mut notes), Ok);
                let Some(content) =
                    opened.and_then(|opened| source.insert(opened).read_chunk().map_err(to_input_error)).transpose()
                else {
                    source = None;
                    file_index += 1;
                    finished_size += size;
                    continue;
                };
                let read_size = content.as_ref().map_or(0.0, |chunk| chunk.progress * size as f64);
                if content.is_err() {
                    file_index = self.files.len();
                }
                return Some(Envelope {
                    content,
                    file,
                    fraction: (finished_size as f64 + read_size) / total_size as f64,
                    notes,
                });
            }
        })
    }

    /// Calls `map` on each batch on any thread, and `consume` on each result in order, or on notes alone.
    pub fn process<T: Send>(
        &mut self,
        thread_count: usize,
        map: impl Fn(Batch) -> Result<T> + Sync,
        mut consume: impl FnMut(Option<T>, Progress) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        let is_small = matches!(&self.files[..], [file] if (1..MIN_PARALLEL_BYTES).contains(&file.size));
        let value_specs = self.value_specs;
        let role = self.role;
        let decode = |Envelope { content, file, fraction, notes }: Envelope<Chunk>| {
            let decoded =
                content.and_then(|chunk| (chunk.decode)().map_err(to_input_error)).and_then(|(batch, findings)| {
                    let mut values = value_specs.iter().zip(&batch.values).filter(|_| role == Role::Input);
                    values.try_for_each(|(value_spec, value)| {
                        value.iter().try_for_each(|value| value_spec.check(value))
                    })?;
                    Ok((batch, findings))
                });
            // An ambiguity in the file takes precedence over an error of `map`.
            let content = decoded.map(|(batch, findings)| (batch.row_count, findings, map(batch)));
            Envelope { content, file, fraction, notes }
        };

        let mut unknown = UnknownCategories::default();
        let mut csv_findings = CsvFindings::default();
        let mut row_count = 0;
        let accumulate = |Envelope { content, file, fraction, mut notes }: Envelope<(usize, Findings, Result<T>)>| {
            let checked = content.and_then(|(batch_rows, findings, mapped)| {
                findings.csv.into_iter().try_for_each(|later| csv_findings.merge(later, &mut notes))?;
                unknown.merge(findings.unknown);
                row_count += batch_rows;
                Ok(mapped)
            });
            let notes = notes.into_iter().map(|note| format!("{}: {note}", file.display())).collect();
            let progress = Progress { fraction, row_count, notes };
            match checked.map_err(|error| locate_error(error, &file)).and_then(|mapped| mapped) {
                Ok(result) => consume(Some(result), progress),
                Err(error) => consume(None, progress).and(Err(error)),
            }
        };
        let result = map_in_order(self.iterate_chunks(), if is_small { 1 } else { thread_count }, decode, accumulate);
        // An unknown category can be the cause of an error, so these notes come in any case.
        let notes = unknown.format_notes(row_count).collect();
        consume(None, Progress { fraction: 1.0, row_count, notes }).and(result)
    }
}

/// Columns that bind by position must be the same in every file, or rows would be scored with swapped features.
fn check_same_columns(first: &Binding, later: &Binding, first_file: &Path) -> Result<()> {
    let fold_names =
        |binding: &Binding| Vec::from_iter(binding.bound_names().iter().map(|name| name.trim().to_lowercase()));
    let [first_names, later_names] = [first, later].map(fold_names);
    let difference = first_names.iter().zip(&later_names).position(|(first, later)| first != later);
    match difference.filter(|_| !first.is_by_name || !later.is_by_name) {
        Some(position) => Err(Error::input(format_args!(
            "column '{}' is at the position of '{}' in {}: list the columns in the model's order with --columns",
            later.bound_names()[position],
            first.bound_names()[position],
            first_file.display()
        ))),
        None => Ok(()),
    }
}
