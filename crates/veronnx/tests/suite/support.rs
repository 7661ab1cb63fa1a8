//! Shared fixtures and assertions.

use std::path::{Path, PathBuf};
use std::process::Command;

use proptest::test_runner::{Config, RngSeed};
use serde_json::Value as Json;
use tempfile::TempDir;
use veronnx::ir::builder::GraphBuilder;
use veronnx::ir::proto::NodeProto;
use veronnx::ir::{Dim, Dims, TensorFact};
use veronnx::{BackendKind, LoadOptions, Model, Result, Session, Tensor, Text, Value};

pub const OPSETS: [(&str, i64); 2] = [("", 21), ("ai.onnx.ml", 3)];

/// The native backends of this build.
pub const BACKENDS: &str = if cfg!(feature = "gpu") { "cpu,cpu-plain,gpu" } else { "cpu,cpu-plain" };

/// Returns whether this is a run of `scripts/test --full`.
pub fn is_full_run() -> bool {
    std::env::var_os("VERONNX_FULL").is_some()
}

/// Returns the configuration of a seeded property test, with `full_case_count` cases in a full run.
pub fn seeded_config(case_count: u32, full_case_count: u32) -> Config {
    let cases = if is_full_run() { full_case_count } else { case_count };
    Config { cases, rng_seed: RngSeed::Fixed(0), failure_persistence: None, ..Config::default() }
}

pub fn get_case_path(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/cases").join(path)
}

pub fn get_built_in_path(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("scenarios").join(path)
}

pub fn load_session(kind: BackendKind, model: &Model) -> Box<dyn Session> {
    kind.open(None).unwrap().load(model, LoadOptions::default()).unwrap()
}

pub fn build_tensor<T: veronnx::ir::Element>(shape: &[usize], values: &[T]) -> Value {
    Tensor::new(shape, values.to_vec()).unwrap().into()
}

pub fn build_string_tensor(shape: &[usize], values: &[&str]) -> Value {
    Tensor::new(shape, values.iter().copied().map(Text::from).collect()).unwrap().into()
}

/// Builds a model of only `node`, whose inputs have the types of `inputs` with a dynamic first dimension.
pub fn build_node_model(node: NodeProto, inputs: &[Value], opsets: &[(&str, i64)]) -> Model {
    let mut graph = GraphBuilder::new("test");
    for (name, value) in node.input.iter().zip(inputs) {
        graph = graph.input(
            name,
            match value {
                Value::Tensor(tensor) => {
                    let dim = |(axis, &size)| if axis == 0 { Dim::Unknown } else { Dim::Known(size) };
                    TensorFact::new(tensor.element_type(), tensor.shape().iter().enumerate().map(dim).collect::<Dims>())
                        .into()
                }
                other => veronnx::ir::Fact::from_value(other),
            },
        );
    }
    let outputs: Vec<_> = node.output.iter().map(String::as_str).collect();
    graph.outputs(&outputs).node(node).build_model(opsets)
}

/// Runs `model` on the CPU, and asserts that optimization does not change the result.
pub fn run_on_cpu(model: &Model, inputs: &[Value]) -> Result<Vec<Value>> {
    let cpu = BackendKind::Cpu.open(None)?;
    let [optimized, unoptimized] = [true, false].map(|optimize| cpu.load(model, LoadOptions { optimize })?.run(inputs));
    assert_eq!(optimized, unoptimized);
    optimized
}

/// A temporary directory in which to run the command.
pub struct Shell(TempDir);

pub struct CommandOutput {
    pub exit_status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Shell {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> &Self {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), content).unwrap();
        self
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    /// Copies a file or a directory to `name`.
    pub fn copy(&self, source: &Path, name: &str) -> &Self {
        if source.is_file() {
            return self.write(name, std::fs::read(source).unwrap());
        }
        for entry in source.read_dir().unwrap().map(Result::unwrap) {
            self.copy(&entry.path(), &format!("{name}/{}", entry.file_name().display()));
        }
        self
    }

    pub fn run(&self, arguments: &str) -> CommandOutput {
        self.run_with_environment(arguments, &[])
    }

    pub fn run_with_environment(&self, arguments: &str, variables: &[(&str, &str)]) -> CommandOutput {
        let mut command = Command::new(env!("CARGO_BIN_EXE_veronnx"));
        command.args(arguments.split_whitespace()).current_dir(&self.0).envs(variables.iter().copied());
        let output = command.output().unwrap();
        let stdout = String::from_utf8(output.stdout).unwrap();
        let stderr = String::from_utf8(output.stderr).unwrap();
        assert!(!stdout.contains("panicked") && !stderr.contains("panicked"), "{stdout}{stderr}");
        CommandOutput { exit_status: output.status.code().unwrap(), stdout, stderr }
    }
}

impl CommandOutput {
    /// Asserts the exit status, and that stdout or stderr contains each of `fragments`.
    #[track_caller]
    pub fn expect(self, exit_status: i32, fragments: &[&str]) -> Self {
        let output_text = format!("{}{}", self.stdout, self.stderr);
        assert_eq!(self.exit_status, exit_status, "{output_text}");
        for fragment in fragments {
            assert!(output_text.contains(fragment), "'{fragment}' is not in:\n{output_text}");
        }
        self
    }

    pub fn json(&self) -> Json {
        serde_json::from_str(&self.stdout).unwrap()
    }

    pub fn results(&self) -> Vec<Json> {
        self.json()["results"].as_array().unwrap().clone()
    }
}
