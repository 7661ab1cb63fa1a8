//! Reads the inputs and expected outputs of a model from data files.

mod chunk;
mod csv;
mod discovery;
mod expected;
mod ipc;
mod jsonl;
mod lines;
mod npy;
mod npz;
mod options;
mod parallel;
mod parquet;
mod stream;
mod table;

use std::num::NonZeroUsize;
use std::ops::ControlFlow;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use arrow_array::Array;
use foldhash::HashSet;
use veronnx_onnx_ir::{Error, Model, Result, Signature, Value, ValueSpec};

use self::chunk::Batch;
use self::discovery::list_table_files;
pub use self::options::{DecimalMark, HeaderMode, KeepOrSkip, ReadOptions};
pub use self::stream::spool_standard_input;
pub use self::table::Progress;
use self::table::{Table, ask_for_names};
use crate::binding::Selection;
use crate::convert::TableColumn;
use crate::format::FileArg;
use crate::spec::{Role, TableSpec, read_class_labels};

/// Consecutive rows, as the inputs of a run.
#[derive(Debug)]
pub struct InputBatch {
    /// The values, in the order of the signature.
    pub inputs: Vec<Value>,
    /// The columns to copy to the output, with their names.
    pub kept: Vec<(String, TableColumn)>,
}

/// Reads data files for one model.
pub struct Reader<'a> {
    model: Option<&'a Model>,
    signature: &'a Signature,
    options: &'a ReadOptions,
    /// The maximum number of threads that decode a table.
    pub thread_count: NonZeroUsize,
    /// The columns to copy to the output.
    pub keep: Vec<String>,
    /// Whether to read the columns that the model drops too, as another model may need them.
    pub reads_dropped_columns: bool,
    /// Whether the input table holds expected outputs too, whose columns then do not count by position.
    pub has_predictions: bool,
    /// Remarks on how the files were read, for the caller to show and remove.
    pub notes: Vec<String>,
    /// The names of the columns that inputs were read from.
    feature_names: HashSet<String>,
}

/// The files that hold some inputs or outputs.
struct FileGroup {
    value_specs: Vec<ValueSpec>,
    paths: Vec<PathBuf>,
}

/// Returns every file that `args` stand for, including those in directories.
pub fn list_files(args: &[FileArg]) -> Result<Vec<PathBuf>> {
    let files = args.iter().map(|arg| list_table_files(&arg.file)).collect::<Result<Vec<_>>>()?;
    Ok(files.into_iter().flatten().map(|file| file.path).collect())
}

impl<'a> Reader<'a> {
    /// A reader for `model`, whose inputs and outputs are those of `signature`.
    pub fn new(model: &'a Model, signature: &'a Signature, options: &'a ReadOptions) -> Self {
        Self { model: Some(model), ..Self::from_signature(signature, options) }
    }

    /// A reader for inputs that belong to no model, so that only their names, types and shapes are known.
    pub fn from_signature(signature: &'a Signature, options: &'a ReadOptions) -> Self {
        Self {
            model: None,
            signature,
            options,
            thread_count: std::thread::available_parallelism().unwrap_or(NonZeroUsize::MIN),
            keep: Vec::new(),
            reads_dropped_columns: false,
            has_predictions: false,
            notes: Vec::new(),
            feature_names: HashSet::default(),
        }
    }

    /// Reads all rows of the inputs.
    pub fn read_inputs(&mut self, args: &[FileArg]) -> Result<Vec<Value>> {
        let groups = self.group_files(args, Role::Input)?;
        Ok(self.read_input_groups(&groups)?.inputs)
    }

    /// Calls `map` on each batch of input rows, on several threads, and `consume` on each result in order.
    ///
    /// All rows form one batch unless `is_batch_separable` and one table holds all inputs. `consume` receives no
    /// result when there are only notes to report.
    pub fn stream_inputs<T: Send>(
        &mut self,
        args: &[FileArg],
        is_batch_separable: bool,
        map: impl Fn(InputBatch) -> Result<T> + Sync,
        mut consume: impl FnMut(Option<T>, Progress) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        let signature = self.signature;
        let groups = self.group_files(args, Role::Input)?;
        if let [group] = &groups[..]
            && is_batch_separable
            && group.value_specs == signature.required_inputs()
        {
            let defaults = signature.inputs.iter().filter_map(|value_spec| value_spec.default.clone().map(Value::from));
            let map_batch = |Batch { values, kept, .. }| {
                map(InputBatch { inputs: values.into_iter().flatten().chain(defaults.clone()).collect(), kept })
            };
            let thread_count = self.thread_count.get();
            return self.with_table(group, Role::Input, |table| table.process(thread_count, map_batch, consume));
        }
        let batch = self.read_input_groups(&groups);
        _ = consume(None, Progress { notes: std::mem::take(&mut self.notes), ..Progress::default() })?;
        consume(Some(map(batch?)?), Progress::default()).map(drop)
    }

    fn read_input_groups(&mut self, groups: &[FileGroup]) -> Result<InputBatch> {
        if groups.len() > 1 && !(self.keep.is_empty() && self.options.columns.is_empty()) {
            return Err(Error::input("--columns and --keep require one table that holds all inputs"));
        }
        let mut named = Vec::new();
        let mut kept = Vec::new();
        for group in groups {
            let batch = self.read_group(group, Role::Input)?;
            named.extend(
                group
                    .value_specs
                    .iter()
                    .zip(batch.values)
                    .filter_map(|(value_spec, value)| Some((&value_spec.name, value?))),
            );
            kept = batch.kept;
        }
        Ok(InputBatch { inputs: self.signature.bind(named)?, kept })
    }

    /// Assigns files to inputs or outputs. Files without a name supply the remaining ones: one each, or all together.
    fn group_files(&mut self, args: &[FileArg], role: Role) -> Result<Vec<FileGroup>> {
        let signature = self.signature;
        if args.iter().filter(|arg| arg.is_standard_stream()).count() > 1 {
            return Err(Error::input("standard input (-) can be read only once"));
        }
        let mut groups = Vec::<FileGroup>::new();
        let mut unnamed = Vec::new();
        for FileArg { name, file } in args {
            let Some(name) = name else {
                unnamed.push(file.clone());
                continue;
            };
            let value_spec = match role {
                Role::Input => &signature.inputs[signature.input_index(name)?],
                Role::Output => &signature.outputs[signature.output_index(name)?],
            };
            match groups.iter_mut().find(|group| group.value_specs[0].name == value_spec.name) {
                Some(group) => group.paths.push(file.clone()),
                None => groups.push(FileGroup { value_specs: vec![value_spec.clone()], paths: vec![file.clone()] }),
            }
        }
        if unnamed.is_empty() {
            return Ok(groups);
        }
        let value_specs = if role == Role::Input { signature.required_inputs() } else { &signature.outputs };
        let is_free = |value_spec: &&ValueSpec| groups.iter().all(|group| group.value_specs[0].name != value_spec.name);
        let shared = FileGroup { value_specs: value_specs.iter().filter(is_free).cloned().collect(), paths: unnamed };
        if shared.value_specs.is_empty() {
            return Err(ask_for_names(value_specs, role));
        }
        if shared.paths.len() > 1
            && shared.paths.len() == shared.value_specs.len()
            && !self.holds_all_ports(&shared, role)
        {
            let pairs = shared.value_specs.into_iter().zip(shared.paths);
            groups
                .extend(pairs.map(|(value_spec, path)| FileGroup { value_specs: vec![value_spec], paths: vec![path] }));
        } else {
            groups.push(shared);
        }
        Ok(groups)
    }

    /// Whether the first file of `group` is a table with named columns for all its values.
    fn holds_all_ports(&mut self, group: &FileGroup, role: Role) -> bool {
        // A pipe cannot be opened twice.
        if !group.paths[0].is_file() && !group.paths[0].is_dir() {
            return false;
        }
        let test_first_file = |table: &mut Table<'_>| {
            table.open_file(0, &mut Vec::new())?;
            let binding = table.first_binding.take();
            Ok(binding
                .is_some_and(|binding| binding.is_by_name && binding.sources.iter().all(|sources| !sources.is_empty())))
        };
        self.with_table(group, role, test_first_file).unwrap_or(false)
    }

    fn list_prediction_names(&self) -> Vec<String> {
        if !self.has_predictions {
            return Vec::new();
        }
        let output_names = self.signature.outputs.iter().map(|value_spec| value_spec.name.clone());
        output_names.chain(self.model.map(read_class_labels).unwrap_or_default()).collect()
    }

    fn build_spec(&self, value_specs: &[ValueSpec], role: Role) -> Result<TableSpec> {
        let mut spec = match (self.model, role) {
            (model, Role::Output) => TableSpec::from_outputs(model, value_specs, self.feature_names.clone())?,
            (Some(model), Role::Input) => TableSpec::from_inputs(model, value_specs)?,
            (None, Role::Input) => TableSpec::from_value_specs(value_specs)?,
        };
        if self.reads_dropped_columns {
            spec.require_all_columns();
        }
        Ok(spec)
    }

    fn with_table<T>(
        &mut self,
        group: &FileGroup,
        role: Role,
        action: impl FnOnce(&mut Table<'_>) -> Result<T>,
    ) -> Result<T> {
        let files = group.paths.iter().map(|path| list_table_files(path)).collect::<Result<Vec<_>>>()?.concat();
        let selection = match role {
            Role::Input => Selection {
                columns: self.options.columns.clone(),
                keep: self.keep.clone(),
                prediction_names: self.list_prediction_names(),
            },
            Role::Output => Selection::default(),
        };
        let cached_spec = OnceLock::new();
        let spec = || cached_spec.get_or_init(|| self.build_spec(&group.value_specs, role).map(Arc::new)).clone();
        let mut table = Table {
            files,
            value_specs: &group.value_specs,
            role,
            spec: &spec,
            options: self.options,
            selection,
            first_binding: None,
        };
        let result = action(&mut table);
        if let Some(binding) = table.first_binding.filter(|_| role == Role::Input) {
            self.feature_names.extend(binding.bound_names());
        }
        result
    }

    /// Reads all rows of `group` as one batch.
    fn read_group(&mut self, group: &FileGroup, role: Role) -> Result<Batch> {
        let mut batches = Vec::new();
        let mut notes = Vec::new();
        let collect_batch = |batch: Option<Batch>, progress: Progress| {
            batches.extend(batch);
            notes.extend(progress.notes);
            Ok(ControlFlow::Continue(()))
        };
        let thread_count = self.thread_count.get();
        let result = self.with_table(group, role, |table| table.process(thread_count, Ok, collect_batch));
        self.notes.append(&mut notes);
        result?;
        concat_batches(&batches)
            .map_err(|error| Error::io(&group.paths[0], format_args!("the files cannot be joined: {error}")))
    }
}

fn concat_batches(batches: &[Batch]) -> Result<Batch> {
    let mut joined = Batch { row_count: batches.iter().map(|batch| batch.row_count).sum(), ..Batch::default() };
    let Some(first) = batches.first() else { return Ok(joined) };
    for index in 0..first.values.len() {
        let parts: Vec<_> = batches.iter().filter_map(|batch| batch.values[index].as_ref()).collect();
        joined.values.push(if parts.is_empty() { None } else { Some(Value::concat(&parts, 0)?) });
    }
    for (index, (name, column)) in first.kept.iter().enumerate() {
        let parts: Vec<&dyn Array> = batches.iter().map(|batch| &*batch.kept[index].1.array).collect();
        let array = arrow_select::concat::concat(&parts).map_err(Error::input)?;
        joined.kept.push((name.clone(), column.with_array(array)));
    }
    Ok(joined)
}
