//! Benchmarks each model, batch size and backend on one thread. Run it with `scripts/bench --criterion`.

use std::num::NonZeroUsize;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use criterion::{AxisScale, BenchmarkId, Criterion, PlotConfiguration, SamplingMode, Throughput};
use veronnx::validate::bench::Batches;
use veronnx::validate::{ScenarioDirectory, Source};
use veronnx::{Backend, BackendKind, LoadOptions, Result};

const BATCH_SIZES: [usize; 3] = [1, 100, 10_000];

fn main() -> Result<(), String> {
    let root_directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("../target/bench-models");
    let scenario_directories = ScenarioDirectory::find_all(&root_directory)
        .map_err(|error| format!("{error}. `scripts/bench --criterion` trains the models"))?;
    let backends = open_backends();

    let mut criterion = Criterion::default()
        .sample_size(10)
        .warm_up_time(Duration::from_millis(200))
        .measurement_time(Duration::from_secs(1))
        .configure_from_args();
    for directory in &scenario_directories {
        benchmark_scenario(&mut criterion, directory, &backends).map_err(|error| error.to_string())?;
    }
    criterion.final_summary();
    Ok(())
}

/// Opens every available backend with one thread, and prints its hardware or the reason that it is unavailable.
fn open_backends() -> Vec<Arc<dyn Backend>> {
    let mut backends = Vec::new();
    for kind in BackendKind::ALL.into_iter().filter(|&kind| kind != BackendKind::GpuStrict) {
        match kind.open(Some(NonZeroUsize::MIN)) {
            Ok(backend) => {
                eprintln!("{kind}: {}", backend.hardware());
                backends.push(backend);
            }
            Err(error) => eprintln!("{kind}: {error}"),
        }
    }
    backends
}

fn benchmark_scenario(
    criterion: &mut Criterion,
    directory: &ScenarioDirectory,
    backends: &[Arc<dyn Backend>],
) -> Result<()> {
    let scenario = directory.open()?;
    let mut group = criterion.benchmark_group(&directory.name);
    group.sampling_mode(SamplingMode::Flat);
    group.plot_config(PlotConfiguration::default().summary_scale(AxisScale::Logarithmic));

    for backend in backends {
        let session = backend.load(&scenario.model, LoadOptions::default())?;
        for batch_size in BATCH_SIZES {
            let batches = Batches::new(session.signature(), &scenario.data_sets[0].inputs, batch_size)?;
            let mut rotation = batches.cycle();
            group.throughput(Throughput::Elements(batch_size as u64));
            group.bench_function(BenchmarkId::new(backend.name(), batch_size), |bencher| {
                bencher.iter(|| session.run(rotation.next_batch()).expect("a recorded model runs without an error"));
            });
        }
    }
    group.finish();
    Ok(())
}
