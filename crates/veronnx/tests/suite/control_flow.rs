//! Tests of If, Loop and Scan, and of the graph passes.

use veronnx::ir::builder::{GraphBuilder, make_node, make_tensor_type};
use veronnx::{BackendKind, ElementType, Model, Observer, Tensor, Value};

use crate::support::{OPSETS, build_tensor, load_session, run_on_cpu};

/// Starts a graph whose input `x` is a float32 vector.
fn start_graph(name: &str) -> GraphBuilder {
    GraphBuilder::new(name).input("x", make_tensor_type(ElementType::F32, &[None]))
}

fn get_op_types(model: &Model) -> Vec<String> {
    load_session(BackendKind::Cpu, model).nodes().iter().map(|node| node.op_type.clone()).collect()
}

#[test]
fn passes_remove_dead_identity_duplicate_and_constant_nodes() {
    let model = start_graph("passes")
        .constant("two", Tensor::scalar(2f32))
        .node(make_node("Exp", &["x"], &["unused"]))
        .node(make_node("Identity", &["x"], &["same"]))
        .node(make_node("Mul", &["two", "two"], &["four"]))
        .node(make_node("Add", &["x", "four"], &["a"]))
        .node(make_node("Add", &["same", "four"], &["b"]))
        .node(make_node("Mul", &["a", "b"], &["y"]))
        .outputs(&["y", "same", "four"])
        .build_model(&OPSETS);
    assert_eq!(get_op_types(&model), ["Add", "Mul"]);
    let x = build_tensor(&[2], &[1f32, 2.0]);
    assert_eq!(
        run_on_cpu(&model, std::slice::from_ref(&x)).unwrap(),
        [build_tensor(&[2], &[25f32, 36.0]), x, build_tensor(&[], &[4f32])]
    );
}

#[test]
fn input_with_a_default_is_not_folded() {
    let model = start_graph("default").constant("x", Tensor::vector(vec![3f32])).node(make_node("Neg", &["x"], &["y"]));
    let model = model.outputs(&["y"]).build_model(&OPSETS);
    assert_eq!(run_on_cpu(&model, &[]).unwrap(), [build_tensor(&[1], &[-3f32])]);
    assert_eq!(run_on_cpu(&model, &[build_tensor(&[1], &[5f32])]).unwrap(), [build_tensor(&[1], &[-5f32])]);
}

#[test]
fn if_branch_reads_outer_values_and_fails_only_when_taken() {
    let valid_branch = GraphBuilder::new("valid").node(make_node("Neg", &["x"], &["negated"])).outputs(&["negated"]);
    let failing_branch = GraphBuilder::new("failing").constant("invalid_index", Tensor::vector(vec![9i64]));
    let failing_branch =
        failing_branch.node(make_node("Gather", &["x", "invalid_index"], &["gathered"])).outputs(&["gathered"]);
    let model = start_graph("if")
        .input("condition", make_tensor_type(ElementType::Bool, &[]))
        .node(
            make_node("If", &["condition"], &["y"])
                .with_attribute("then_branch", valid_branch)
                .with_attribute("else_branch", failing_branch),
        )
        .outputs(&["y"])
        .build_model(&OPSETS);
    let run_with_condition =
        |condition| run_on_cpu(&model, &[build_tensor(&[1], &[2f32]), build_tensor(&[], &[condition])]);
    assert_eq!(run_with_condition(true).unwrap(), [build_tensor(&[1], &[-2f32])]);
    let message = run_with_condition(false).unwrap_err().to_string();
    assert!(message.contains("(If)") && message.contains("(Gather)") && message.contains("found 9"), "{message}");
}

/// Builds a Loop that recorder `x` up to `trip_count` times while it is below 100, and outputs its history.
fn build_doubling_loop() -> Model {
    let scalar_type = |element_type| make_tensor_type(element_type, &[]);
    let body = GraphBuilder::new("body")
        .input("iteration", scalar_type(ElementType::I64))
        .input("condition", scalar_type(ElementType::Bool))
        .input("value", scalar_type(ElementType::F32))
        .constant("limit", Tensor::scalar(100f32))
        .node(make_node("Add", &["value", "value"], &["doubled"]))
        .node(make_node("Less", &["doubled", "limit"], &["next_condition"]))
        .outputs(&["next_condition", "doubled", "value"]);
    GraphBuilder::new("loop")
        .input("trip_count", scalar_type(ElementType::I64))
        .input("x", scalar_type(ElementType::F32))
        .constant("initial_condition", Tensor::scalar(true))
        .node(
            make_node("Loop", &["trip_count", "initial_condition", "x"], &["y", "history"])
                .with_attribute("body", body),
        )
        .outputs(&["y", "history"])
        .build_model(&OPSETS)
}

#[test]
fn loop_ends_at_its_trip_count_or_its_condition() {
    for (trip_count, final_value, history) in
        [(0, 20.0, &[][..]), (2, 80.0, &[20f32, 40.0]), (9, 160f32, &[20.0, 40.0, 80.0])]
    {
        let outputs =
            run_on_cpu(&build_doubling_loop(), &[build_tensor::<i64>(&[], &[trip_count]), build_tensor(&[], &[20f32])])
                .unwrap();
        assert_eq!(outputs, [build_tensor(&[], &[final_value]), build_tensor(&[history.len()], history)]);
    }
}

#[test]
fn scan_supports_any_axis_and_direction() {
    let vector_type = || make_tensor_type(ElementType::F32, &[Some(2)]);
    let body = GraphBuilder::new("body").input("sum", vector_type()).input("column", vector_type());
    let body = body.node(make_node("Add", &["sum", "column"], &["next"])).outputs(&["next", "next"]);
    let scan = make_node("Scan", &["x", "matrix"], &["total", "partial_sums"])
        .with_attribute("body", body)
        .with_attribute("num_scan_inputs", 1)
        .with_attribute("scan_input_axes", vec![-1])
        .with_attribute("scan_input_directions", vec![1])
        .with_attribute("scan_output_axes", vec![1]);
    let model = start_graph("scan").input("matrix", make_tensor_type(ElementType::F32, &[Some(2), None])).node(scan);
    let inputs = [build_tensor(&[2], &[0f32; 2]), build_tensor(&[2, 3], &[1f32, 2.0, 3.0, 10.0, 20.0, 30.0])];
    assert_eq!(
        run_on_cpu(&model.outputs(&["total", "partial_sums"]).build_model(&OPSETS), &inputs).unwrap(),
        [build_tensor(&[2], &[6f32, 60.0]), build_tensor(&[2, 3], &[3f32, 5.0, 6.0, 30.0, 50.0, 60.0])]
    );
}

#[test]
fn observer_receives_values_of_each_loop_iteration() {
    struct ValueRecorder(Vec<Value>);

    impl Observer for ValueRecorder {
        fn requires_values(&self) -> bool {
            true
        }

        fn on_value(&mut self, name: &str, value: &Value) {
            if name == "doubled" {
                self.0.push(value.clone());
            }
        }
    }

    let mut recorder = ValueRecorder(Vec::new());
    load_session(BackendKind::Cpu, &build_doubling_loop())
        .observe(&[build_tensor(&[], &[2i64]), build_tensor(&[], &[1f32])], &mut recorder)
        .unwrap();
    assert_eq!(recorder.0, [build_tensor(&[], &[2f32]), build_tensor(&[], &[4f32])]);
}
