//! Formats a benchmark.

use veronnx_validate::bench::Benchmark;
use veronnx_validate::text::{escape_control_characters, format_count};

use crate::format::{format_crossover, format_duration, format_optional, format_speedup, format_three_digits};
use crate::text_table::format_table;

/// Formats the backends, the measurements, the GPU's crossover batch size and any output mismatches.
pub fn format_text(benchmark: &Benchmark) -> String {
    let mut text = format!("{}\n\n{}\n", format_backend_table(benchmark), format_measurement_table(benchmark));

    let crossover_batch_size = benchmark.gpu_crossover_batch_size;
    if let Some((gpu_name, cpu_name)) = benchmark.find_gpu_and_cpu()
        && (crossover_batch_size.is_some() || benchmark.has_matching_outputs())
    {
        text += &format!("\n{}\n", format_crossover(gpu_name, cpu_name, crossover_batch_size));
    }

    for measurement in benchmark.results.iter().filter(|measurement| !measurement.comparison.passed) {
        text += &format!(
            "{} differs from the baseline at {}: {}\n",
            measurement.backend,
            format_count(measurement.batch_size, "row"),
            escape_control_characters(&measurement.comparison.to_string())
        );
    }
    text
}

fn format_backend_table(benchmark: &Benchmark) -> String {
    let rows = benchmark.backends.iter().map(|target| {
        [
            target.info.name.clone(),
            format_duration(target.load_seconds),
            format_optional(target.placements.as_ref()),
            target.info.hardware.clone(),
        ]
    });
    format_table(["backend", ">load", "nodes on device", "hardware"], rows)
}

fn format_measurement_table(benchmark: &Benchmark) -> String {
    // Speed-ups are relative to the last backend, as in `--backend cpu,onnxruntime`.
    let reference_name = benchmark.backends.last().map_or("", |target| &target.info.name);
    let rows = benchmark.results.iter().map(|measurement| {
        [
            measurement.batch_size.to_string(),
            measurement.backend.clone(),
            format_duration(measurement.first_run_seconds),
            format_duration(measurement.seconds.median),
            format_duration(measurement.seconds.p99),
            format_three_digits(measurement.batch_size as f64 / measurement.seconds.median),
            measurement.speedups.get(reference_name).map(format_speedup).unwrap_or_default(),
            if measurement.comparison.passed { "agree" } else { "DIFFER" }.to_owned(),
        ]
    });
    let speedup_heading = format!("speed over {reference_name}");
    format_table([">rows", "backend", ">first run", ">median", ">p99", ">rows/s", &speedup_heading, "outputs"], rows)
}
