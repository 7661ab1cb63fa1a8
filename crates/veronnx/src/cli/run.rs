//! `veronnx run`

use std::num::NonZeroUsize;
use std::ops::ControlFlow;
use std::path::PathBuf;

use clap::Args;
use veronnx_onnx_ir::{Error, Model, Result};
use veronnx_runtime::{LoadOptions, Session};
use veronnx_table::{FileArg, InputBatch, Progress, Reader, Writer, list_files};
use veronnx_validate::Placements;

use super::Exit;
use super::console::{create_progress_bar, print_note};
use super::inputs::{InputArgs, list_model_files, resolve_model_path};
use super::options::GlobalOptions;
use crate::backends::BackendKind;
use crate::model_files::open_model;

const PROGRESS_STEP_COUNT: u64 = 1000;

/// With at least this much input per thread, each thread scores separate batches, so each run is single-threaded.
const MIN_BYTES_PER_INDEPENDENT_THREAD: u64 = 8 << 20;

/// Run a model on data files
#[derive(Args)]
#[command(after_help = "Examples:
  veronnx run model.onnx --input rows.csv
  veronnx run model.onnx --input customers.csv --keep id --output scores.parquet
  veronnx run model.onnx --input X=rows.npy --output probabilities=scores.npy --backend gpu")]
pub(super) struct RunCommand {
    /// An ONNX, XGBoost, LightGBM or CatBoost file, or a scenario directory
    #[arg(value_name = "MODEL")]
    model_path: PathBuf,
    /// Additional files of a single --input, as produced by shell expansion of --input parts/*.csv
    #[arg(value_name = "FILE", requires = "input")]
    additional_input_paths: Vec<PathBuf>,
    /// Write one output, or all outputs, to a .csv, .tsv, .parquet, .arrow, .jsonl, .json, .npy or .pb file [default: print CSV]
    #[arg(long = "output", short, value_name = "[NAME=]FILE")]
    output_args: Vec<FileArg>,
    /// The input columns to copy to the output, separated by commas
    #[arg(long = "keep", value_delimiter = ',', value_name = "COLUMNS")]
    kept_columns: Vec<String>,
    /// The backend that runs the model
    #[arg(long, short, default_value = "cpu", ignore_case = true)]
    backend: BackendKind,
    #[command(flatten)]
    input_args: InputArgs,
}

impl RunCommand {
    pub fn execute(self, global_options: GlobalOptions) -> Result<Exit> {
        let file_args = self.collect_file_args()?;
        let model = open_model(resolve_model_path(&self.model_path)?)?;
        let input_paths = list_files(&file_args)?;
        let input_byte_count =
            input_paths.iter().filter_map(|path| path.metadata().ok()).map(|metadata| metadata.len()).sum();
        let thread_count = veronnx_runtime::resolve_thread_count(global_options.thread_count);
        let session = self.load_session(&model, thread_count, input_byte_count)?;
        let signature = session.signature();

        let protected_paths = [input_paths, list_model_files(&self.model_path, &model)?].concat();
        let mut writer = Writer::new(&self.output_args, global_options.json, signature, &protected_paths)?;
        let encoder = writer.encoder();
        let mut reader = Reader::new(&model, signature, &self.input_args.read_options);
        reader.thread_count = thread_count;
        reader.keep.clone_from(&self.kept_columns);

        let score_batch = |batch: InputBatch| {
            let outputs = session.run(&batch.inputs).map_err(|error| model.add_file_to_error(error))?;
            encoder.encode(&outputs, &batch.kept)
        };
        // A progress bar would be interleaved with rows that are printed to the terminal.
        let shows_progress = self.output_args.iter().any(|arg| !arg.is_standard_stream());
        let progress_bar = create_progress_bar(PROGRESS_STEP_COUNT, "{percent}%")?;
        let write_batch = |encoded_batch, Progress { fraction, row_count, notes }| {
            for note in &notes {
                progress_bar.suspend(|| print_note(note));
            }
            if shows_progress && fraction < 1.0 && row_count > 0 {
                progress_bar.set_position((fraction * PROGRESS_STEP_COUNT as f64) as u64);
                progress_bar.set_message(format!("{row_count} rows"));
            }
            if let Some(encoded_batch) = encoded_batch {
                writer.write(encoded_batch)?;
            }
            Ok(if writer.is_closed() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
        };
        reader.stream_inputs(&file_args, session.is_batch_separable(), score_batch, write_batch)?;
        writer.finish()?;
        Ok(Exit::Success)
    }

    fn collect_file_args(&self) -> Result<Vec<FileArg>> {
        let mut file_args = self.input_args.file_args.clone();
        if let Some(path) = self.additional_input_paths.first() {
            // With several `--input` options, the order of the files would be lost.
            let [FileArg { name: None, .. }] = &file_args[..] else {
                return Err(Error::input(format_args!(
                    "unexpected argument '{}': give each file its own --input",
                    path.display()
                )));
            };
            file_args.extend(self.additional_input_paths.iter().cloned().map(FileArg::from));
        }
        Ok(file_args)
    }

    fn load_session(
        &self,
        model: &Model,
        thread_count: NonZeroUsize,
        input_byte_count: u64,
    ) -> Result<Box<dyn Session>> {
        let has_many_batches = input_byte_count / thread_count.get() as u64 >= MIN_BYTES_PER_INDEPENDENT_THREAD;
        let has_named_inputs = self.input_args.file_args.iter().any(|arg| arg.name.is_some());
        if self.backend == BackendKind::Cpu && has_many_batches && !has_named_inputs {
            let session = self.backend.open(Some(NonZeroUsize::MIN))?.load(model, LoadOptions::default())?;
            if session.is_batch_separable() {
                return Ok(session);
            }
        }

        let backend = self.backend.open(Some(thread_count))?;
        let session = backend.load(model, LoadOptions::default())?;
        if backend.is_accelerated() {
            print_note(&format!("nodes on {}: {}", backend.hardware(), Placements::from_nodes(session.nodes())));
        }
        Ok(session)
    }
}
