//! The fuzz targets. An error result is acceptable for any input, and a panic is a bug.

mod boosters;
mod mutate;

use std::num::NonZeroUsize;

pub use boosters::fuzz_reader;
pub use mutate::mutate_model;
use veronnx_onnx_ir::check::MessageKind;
use veronnx_onnx_ir::{Fact, Model, Result, Value, check};
use veronnx_runtime::{Backend, LoadOptions, Session};
use veronnx_runtime_cpu::{Cpu, CpuOptions};
use veronnx_statistics::{Handlers, Inventory};

/// Decodes `bytes` as a value and as a model, builds the typed model, and computes its statistics.
pub fn fuzz_loader(bytes: &[u8]) {
    _ = Value::decode(bytes.to_vec().into(), &Fact::Unknown);
    if let Ok(model) = Model::from_bytes(bytes.to_vec()) {
        _ = model.to_typed().map_err(|error| error.to_string());
        _ = Inventory::from_model(&model, &Handlers::default(), true);
    }
}

/// Checks `bytes` as each kind of message.
pub fn fuzz_checker(bytes: &[u8]) {
    let kinds = [
        MessageKind::Model,
        MessageKind::Tensor,
        MessageKind::SparseTensor,
        MessageKind::Sequence,
        MessageKind::Map,
        MessageKind::Optional,
    ];
    for kind in kinds {
        let report = check::check_bytes(bytes.to_vec(), kind);
        assert_eq!(report.valid, report.problems.iter().all(|problem| problem.severity == check::Severity::Warning));
    }
}

/// Runs the model in `bytes` on its default input values, with the optimized and the reference implementation.
pub fn fuzz_runtime(bytes: &[u8]) {
    let Ok(model) = Model::from_bytes(bytes.to_vec()) else { return };
    for is_reference in [false, true] {
        _ = run_model(&model, is_reference);
    }
}

fn load_session(model: &Model, is_reference: bool) -> Result<Box<dyn Session>> {
    let options = CpuOptions { is_reference, threads: Some(NonZeroUsize::MIN), simd: None };
    Cpu::new(options)?.backend().load(model, LoadOptions { optimize: !is_reference })
}

fn run_model(model: &Model, is_reference: bool) -> Result<()> {
    let session = load_session(model, is_reference)?;
    let outputs = session.run(&session.signature().bind::<&str>([])?)?;
    assert_eq!(outputs.len(), session.signature().outputs.len());
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::path::Path;

    use super::*;

    #[test]
    fn fuzz_targets_do_not_panic_on_mutated_checker_cases() {
        let case_directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/cases/checker");
        let entries =
            ["valid", "invalid"].into_iter().flat_map(|name| fs::read_dir(case_directory.join(name)).unwrap());
        let case_paths = entries.map(|entry| entry.unwrap().path()).filter(|path| path.is_file());

        let mut mutant_count = 0;
        for path in case_paths {
            let original = fs::read(path).unwrap();
            for seed in 0..20 {
                let mut buffer = [&original[..], &[0; 256]].concat();
                let size = mutate_model(&mut buffer, original.len(), seed).unwrap_or(original.len());
                let input = &buffer[..size];
                mutant_count += usize::from(input != original);

                fuzz_loader(input);
                fuzz_checker(input);
                fuzz_runtime(input);
            }
        }
        assert!(mutant_count > 100, "{mutant_count}");
    }
}
