//! The values and the timings that the onnxruntime backend exchanges.

use std::time::Duration;

use serde_json::Value as Json;
use veronnx::ir::builder::{GraphBuilder, make_node, make_tensor_type};
use veronnx::ir::{Signature, f16};
use veronnx::validate::bench::{Benchmark, BenchmarkSettings};
use veronnx::validate::{Comparison, PassCriterion};
use veronnx::{Backend, BackendKind, ElementType, LoadOptions, Model, Result, Session, Tensor, Value};

use crate::support::{OPSETS, Shell, build_node_model, build_tensor, load_session};

#[test]
fn onnxruntime_exchanges_float16() {
    let inputs = [build_tensor(&[1, 2], &[1.5, -0.25].map(f16::from_f32))];
    let model = build_node_model(make_node("Neg", &["x"], &["y"]), &inputs, &OPSETS);
    let outputs = load_session(BackendKind::OnnxRuntime, &model).run(&inputs).unwrap();
    assert_eq!(outputs, [build_tensor(&[1, 2], &[-1.5, 0.25].map(f16::from_f32))]);
}

#[test]
fn onnxruntime_zipmap_matches_cpu_with_and_without_computed_matrix() {
    let inputs = [build_tensor(&[2, 2], &[1f32, 2.0, 3.0, 4.0])];
    for (matrix_name, outputs) in [("negated", &["maps"][..]), ("negated", &["maps", "negated"]), ("x", &["maps"])] {
        let graph = GraphBuilder::new("test").input("x", make_tensor_type(ElementType::F32, &[None, Some(2)]));
        let zipmap = make_node("ai.onnx.ml.ZipMap", &[matrix_name], &["maps"])
            .with_attribute("classlabels_strings", vec!["b", "a"]);
        let model =
            graph.node(make_node("Neg", &["x"], &["negated"])).node(zipmap).outputs(outputs).build_model(&OPSETS);
        let expected = load_session(BackendKind::Cpu, &model).run(&inputs).unwrap();
        let actual = load_session(BackendKind::OnnxRuntime, &model).run(&inputs).unwrap();
        assert_eq!(actual.len(), outputs.len());
        let comparison = Comparison::from_values("maps", &expected[0], &actual[0], PassCriterion::from_tolerance(0.0));
        assert!(comparison.passed && actual[0].sequence().is_ok(), "{comparison}");
    }
}

#[test]
fn onnxruntime_trace_events_do_not_overlap() {
    let graph = GraphBuilder::new("test").input("x", make_tensor_type(ElementType::F32, &[None, Some(256)]));
    let graph = graph.constant("weights", Tensor::new(&[256, 256], vec![0.01f32; 256 * 256]).unwrap());
    let graph = graph.node(make_node("MatMul", &["x", "weights"], &["product"])).node(make_node(
        "Sin",
        &["product"],
        &["sine"],
    ));
    let shell = Shell::new();
    shell.write(
        "model.onnx",
        graph.node(make_node("Cos", &["sine"], &["y"])).outputs(&["y"]).build_model(&OPSETS).to_bytes(),
    );
    shell.run("profile model.onnx -b onnxruntime --rows 500 --time 0.001 --trace trace.json").expect(0, &[]);
    let trace: Json = serde_json::from_str(&shell.read("trace.json")).unwrap();
    let events = trace["traceEvents"].as_array().unwrap();
    assert_eq!(events.len(), 3);
    let get_microseconds = |event: &Json, key: &str| event[key].as_f64().unwrap().round();
    for pair in events.windows(2) {
        // onnxruntime truncates each time to a whole microsecond.
        let previous_end = get_microseconds(&pair[0], "ts") + get_microseconds(&pair[0], "dur");
        assert!(previous_end <= get_microseconds(&pair[1], "ts") + 1.0, "{trace}");
    }
}

/// Wraps the CPU backend as if it were another runtime, whose native run always takes `NATIVE_RUN_TIME`.
struct WrappedBackend;
struct WrappedSession(Box<dyn Session>);

const NATIVE_RUN_TIME: Duration = Duration::from_secs(7);

impl Backend for WrappedBackend {
    fn name(&self) -> &str {
        "wrapped"
    }

    fn hardware(&self) -> String {
        String::new()
    }

    fn load(&self, model: &Model, _: LoadOptions) -> Result<Box<dyn Session>> {
        Ok(Box::new(WrappedSession(load_session(BackendKind::Cpu, model))))
    }
}

impl Session for WrappedSession {
    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn run(&self, inputs: &[Value]) -> Result<Vec<Value>> {
        self.0.run(inputs)
    }

    fn time_run(&self, _: &[Value]) -> Result<Duration> {
        Ok(NATIVE_RUN_TIME)
    }
}

#[test]
fn bench_reports_time_of_wrapped_runtime_only() {
    let inputs = [build_tensor(&[1, 1], &[1f32])];
    let model = build_node_model(make_node("Neg", &["x"], &["y"]), &inputs, &OPSETS);
    let settings =
        BenchmarkSettings { batch_sizes: vec![1], duration: Duration::ZERO, pass_criterion: PassCriterion::default() };
    let baseline = BackendKind::CpuPlain.open(None).unwrap();
    let benchmark =
        Benchmark::run(&model, &inputs, &[std::sync::Arc::new(WrappedBackend)], &*baseline, &settings, |_| {}).unwrap();
    let measurement = &benchmark.results[0];
    assert_eq!([measurement.first_run_seconds, measurement.seconds.median], [NATIVE_RUN_TIME.as_secs_f64(); 2]);
}
