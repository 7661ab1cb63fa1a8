//! The `veronnx` command.

mod backends;
mod bench;
mod check;
mod console;
mod convert;
mod diff;
mod inputs;
mod interrupt;
mod logging;
mod merge;
mod optimize;
mod options;
mod profile;
mod reporting;
mod run;
mod stats;
mod target;
mod validate;
mod worker;

use std::ffi::OsString;
use std::process::Command;

use clap::{CommandFactory, Parser, Subcommand};
use veronnx_onnx_ir::{ErrorKind, Result};

use self::console::{print, print_error};
use self::options::GlobalOptions;

/// The exit status of a command.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    /// The command succeeded.
    Success = 0,
    /// The model is invalid or unsupported, or a result failed.
    ValidationFailed = 1,
    /// The command could not be completed.
    Error = 2,
    /// A signal such as Ctrl-C ended the command.
    Interrupted = 130,
}

impl From<Exit> for std::process::ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(exit as u8)
    }
}

/// Runs ONNX models on the CPU and the GPU, and checks that their predictions match those of the trained model.
///
/// Exit status: 0 success; 1 the model is invalid or a result failed; 2 the command could not be completed.
#[derive(Parser)]
#[command(name = "veronnx", bin_name = "veronnx", version)]
#[command(after_help = "Examples:
  veronnx validate
  veronnx run model.onnx --input rows.csv
  veronnx validate model.onnx --input rows.csv --expected predictions.csv")]
struct Cli {
    #[command(subcommand)]
    command: CliCommand,
    #[command(flatten)]
    global_options: GlobalOptions,
}

#[derive(Subcommand)]
enum CliCommand {
    Validate(Box<validate::ValidateCommand>),
    Run(run::RunCommand),
    Convert(convert::ConvertCommand),
    Bench(bench::BenchCommand),
    Profile(profile::ProfileCommand),
    Diff(diff::DiffCommand),
    Check(check::CheckCommand),
    Stats(stats::StatsCommand),
    Optimize(optimize::OptimizeCommand),
    Merge(merge::MergeCommand),
    /// List the backends, with the reason for each one that is not available
    #[command(after_help = "Example: veronnx backends --json")]
    Backends,
    /// List the GPU adapters, with the value of VERONNX_ADAPTER that selects each
    #[command(after_help = "Example: veronnx adapters")]
    Adapters,
    /// Print a shell completion script
    #[command(after_help = "Example: veronnx completions bash > ~/.local/share/bash-completion/completions/veronnx")]
    Completions {
        /// The shell to generate the script for
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
    #[command(hide = true)]
    Worker,
}

/// Runs the command line `args`, whose first item is the program name.
///
/// `worker_command` must start a process that calls this function with the arguments that are appended to the command.
pub fn main(args: impl IntoIterator<Item = OsString>, worker_command: Command) -> Exit {
    let Cli { command, global_options } = match Cli::try_parse_from(args) {
        Ok(cli) => cli,
        Err(message) => {
            _ = message.print();
            return if message.use_stderr() { Exit::Error } else { Exit::Success };
        }
    };
    let is_worker = matches!(command, CliCommand::Worker);
    if !is_worker {
        interrupt::install_handlers();
    }
    if global_options.explain {
        // The parent copies a worker's standard output to standard error. A worker's standard error is reserved for
        // crash messages.
        if is_worker {
            logging::install_subscriber(std::io::stdout);
        } else {
            logging::install_subscriber(std::io::stderr);
        }
    }

    command.execute(global_options, worker_command).unwrap_or_else(|error| {
        print_error(&error);
        match error.kind() {
            ErrorKind::Invalid | ErrorKind::Unsupported => Exit::ValidationFailed,
            ErrorKind::Input | ErrorKind::Io | ErrorKind::Backend | ErrorKind::Cancelled => Exit::Error,
        }
    })
}

impl CliCommand {
    fn execute(self, global_options: GlobalOptions, worker_command: Command) -> Result<Exit> {
        match self {
            Self::Validate(command) => command.execute(global_options, worker_command),
            Self::Run(command) => command.execute(global_options),
            Self::Convert(command) => command.execute(global_options),
            Self::Bench(command) => command.execute(global_options),
            Self::Profile(command) => command.execute(global_options),
            Self::Diff(command) => command.execute(global_options),
            Self::Check(command) => command.execute(global_options),
            Self::Stats(command) => command.execute(global_options),
            Self::Optimize(command) => command.execute(global_options),
            Self::Merge(command) => command.execute(global_options),
            Self::Adapters => backends::list_adapters(global_options),
            Self::Backends => backends::list_backends(global_options, worker_command),
            Self::Completions { shell } => print_completions(shell),
            Self::Worker => worker::serve_requests(global_options),
        }
    }
}

fn print_completions(shell: clap_complete::Shell) -> Result<Exit> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "veronnx", &mut script);
    print(script)?;
    Ok(Exit::Success)
}
