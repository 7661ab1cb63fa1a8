//! The `veronnx` executable.

use std::process::{Command, ExitCode};

fn main() -> ExitCode {
    let executable_path = std::env::current_exe().unwrap_or_else(|_| "veronnx".into());
    veronnx::cli::main(std::env::args_os(), Command::new(executable_path)).into()
}
