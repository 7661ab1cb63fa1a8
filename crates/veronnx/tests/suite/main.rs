//! Integration tests. They are one binary, since linking burn is slow.

mod bad_input;
mod cases;
mod commands;
mod control_flow;
mod data_files;
mod diagnosis;
mod diff;
mod export;
mod fixes;
mod forests;
mod formulas;
#[cfg(feature = "gpu")]
mod gpu;
mod ml_operators;
mod onnxruntime;
mod optimizer;
mod reports;
mod run_options;
mod scenario_save;
mod simplified;
mod support;
mod trees;
mod verdicts;
