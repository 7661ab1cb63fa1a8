//! Compares fused row programs with unfused graphs, on random graphs with narrow rows.

use std::num::NonZeroUsize;

use fastrand::Rng;
use proptest::prelude::*;
use veronnx::ir::builder::{GraphBuilder, make_node, make_tensor_type};
use veronnx::ir::proto::NodeProto;
use veronnx::{Backend, ElementType, LoadOptions, Model, Tensor, Value};
use veronnx_runtime_cpu::{Cpu, CpuOptions, SimdLevel};

use crate::support::{OPSETS, seeded_config};

const SPECIAL_VALUES: [f64; 5] = [0.0, -0.0, f64::NAN, f64::INFINITY, f64::NEG_INFINITY];

/// A value of shape `[?, width]`.
#[derive(Clone)]
struct Matrix {
    name: String,
    width: usize,
}

/// Generates a graph that outputs its intermediate matrices. They hold small integers, so sums are exact in any order.
struct GraphGenerator {
    rng: Rng,
    element_type: ElementType,
    nodes: Vec<NodeProto>,
    constants: Vec<Tensor>,
    /// The matrices that later nodes may read. The first is the input.
    matrices: Vec<Matrix>,
    outputs: Vec<String>,
}

impl GraphGenerator {
    fn new(seed: u64, element_type: ElementType) -> Self {
        let mut rng = Rng::with_seed(seed);
        let input = Matrix { name: "x".to_owned(), width: rng.choice([1, 2, 3, 4, 8, 16, 17, 40]).unwrap() };
        Self { rng, element_type, nodes: Vec::new(), constants: Vec::new(), matrices: vec![input], outputs: Vec::new() }
    }

    fn make_tensor(&self, shape: &[usize], values: Vec<f64>) -> Tensor {
        match self.element_type {
            ElementType::F64 => Tensor::new(shape, values).unwrap(),
            _ => Tensor::new(shape, values.into_iter().map(|value| value as f32).collect()).unwrap(),
        }
    }

    /// Generates small integers. One element in `special_value_period` is a special value; none is if that is 0.
    fn generate_tensor(&mut self, shape: &[usize], special_value_period: u8) -> Tensor {
        let generate_element = |_| match self.rng.u8(..special_value_period.max(1)) {
            1 => self.rng.choice(SPECIAL_VALUES).unwrap(),
            _ => self.rng.i8(-3..=3).into(),
        };
        let values = (0..shape.iter().product()).map(generate_element).collect();
        self.make_tensor(shape, values)
    }

    fn add_constant(&mut self, tensor: Tensor) -> String {
        self.constants.push(tensor);
        format!("c{}", self.constants.len() - 1)
    }

    fn add_weights(&mut self, shape: &[usize]) -> String {
        let weights = self.generate_tensor(shape, 0);
        self.add_constant(weights)
    }

    fn add_integers(&mut self, values: &[i64]) -> String {
        self.add_constant(Tensor::vector(values.to_vec()))
    }

    fn add_node(&mut self, op_type: &str, inputs: &[&str], attributes: &[(&str, i64)]) -> String {
        let output = format!("v{}", self.nodes.len());
        let mut new_node = make_node(op_type, inputs, &[&output]);
        for &(name, value) in attributes {
            new_node = new_node.with_attribute(name, value);
        }
        self.nodes.push(new_node);
        output
    }

    fn choose_operator<'a>(&mut self, op_types: &[&'a str]) -> &'a str {
        self.rng.choice(op_types).unwrap()
    }

    fn choose_matrix(&mut self) -> Matrix {
        self.rng.choice(&self.matrices).unwrap().clone()
    }

    /// Returns a value that broadcasts with a matrix of `width`.
    fn choose_broadcast_operand(&mut self, width: usize) -> String {
        let candidates: Vec<_> =
            self.matrices.iter().filter(|matrix| [1, width].contains(&matrix.width)).cloned().collect();
        match self.rng.u8(..3) {
            0 => self.add_weights(&[]),
            1 => self.add_weights(&[width]),
            _ => self.rng.choice(candidates).unwrap().name,
        }
    }

    /// Adds a few nodes that compute one more matrix of integers.
    fn add_exact_step(&mut self) {
        let Matrix { name: input, width } = self.choose_matrix();
        let operand = self.choose_broadcast_operand(width);
        let new_width = self.rng.usize(1..20);

        let (result, result_width) = match self.rng.u8(..11) {
            0 => {
                let op_type = self.choose_operator(&["Add", "Sub", "Mul", "Min", "Max"]);
                (self.add_node(op_type, &[&input, &operand], &[]), width)
            }
            1 => {
                let op_type = self.choose_operator(&["Abs", "Neg", "Relu", "Sign", "Floor"]);
                (self.add_node(op_type, &[&input], &[]), width)
            }
            2 => (self.add_conditional(&input, &operand), width),
            3 => {
                let op_type = self.choose_operator(&["ReduceSum", "ReduceL1", "ReduceMin", "ReduceMax"]);
                let axes = self.add_integers(&[1]);
                (self.add_node(op_type, &[&input, &axes], &[]), 1)
            }
            4 => (self.add_label_lookup(&input, width), 1),
            5 => {
                let weights = self.add_weights(&[width, new_width]);
                (self.add_node("MatMul", &[&input, &weights], &[]), new_width)
            }
            6 => {
                let weights = self.add_weights(&[new_width, width]);
                let bias = self.add_weights(&[new_width]);
                (self.add_node("Gemm", &[&input, &weights, &bias], &[("transB", 1)]), new_width)
            }
            7 => {
                let second = self.choose_matrix();
                (self.add_node("Concat", &[&input, &second.name], &[("axis", 1)]), width + second.width)
            }
            8 => {
                let indices: Vec<_> = (0..new_width).map(|_| self.rng.i64(-(width as i64)..width as i64)).collect();
                let indices = self.add_integers(&indices);
                (self.add_node("Gather", &[&input, &indices], &[("axis", 1)]), new_width)
            }
            9 => (self.add_transposed_sum(&input), width),
            // A row program does not support CumSum, so this splits the graph into regions.
            _ => {
                let axis = self.add_constant(Tensor::scalar(1i64));
                (self.add_node("CumSum", &[&input, &axis], &[]), width)
            }
        };

        let [min, max] = [-8.0, 8.0].map(|bound| self.add_constant(self.make_tensor(&[], vec![bound])));
        let clipped = self.add_node("Clip", &[&result, &min, &max], &[]);
        self.matrices.push(Matrix { name: clipped, width: result_width });
        self.outputs.push(result);
    }

    /// Selects `input` or `operand` by a boolean expression, which is also an output.
    fn add_conditional(&mut self, input: &str, operand: &str) -> String {
        let comparison_type = self.choose_operator(&["Less", "Equal", "GreaterOrEqual"]);
        let logic_type = self.choose_operator(&["And", "Or", "Xor"]);
        let comparison = self.add_node(comparison_type, &[input, operand], &[]);
        let is_nan = self.add_node("IsNaN", &[input], &[]);
        let is_number = self.add_node("Not", &[&is_nan], &[]);
        let condition = self.add_node(logic_type, &[&comparison, &is_number], &[]);
        self.outputs.push(condition.clone());
        self.add_node("Where", &[&condition, operand, input], &[])
    }

    /// Looks up an integer label by the index of each row's extremum, and casts it to the float type.
    fn add_label_lookup(&mut self, input: &str, width: usize) -> String {
        let op_type = self.choose_operator(&["ArgMin", "ArgMax"]);
        let select_last_index = self.rng.i64(0..2);
        let index = self.add_node(op_type, &[input], &[("axis", 1), ("select_last_index", select_last_index)]);
        let labels = self.add_integers(&(0..width as i64).map(|class| 3 - class % 7).collect::<Vec<_>>());
        let label = self.add_node("Gather", &[&labels, &index], &[]);
        self.outputs.push(label.clone());
        self.add_node("Cast", &[&label], &[("to", self.element_type as i64)])
    }

    /// Doubles `input` through values whose batch axis is not the first.
    fn add_transposed_sum(&mut self, input: &str) -> String {
        let first_axis = self.add_integers(&[0]);
        let transposed = self.add_node("Transpose", &[input], &[]);
        let unsqueezed = self.add_node("Unsqueeze", &[&transposed, &first_axis], &[]);
        let stacked = self.add_node("Concat", &[&unsqueezed, &unsqueezed], &[("axis", 0)]);
        self.outputs.push(stacked.clone());
        let sum = self.add_node("ReduceSum", &[&stacked, &first_axis], &[("keepdims", 0)]);
        self.add_node("Transpose", &[&sum], &[])
    }

    /// Adds an output that is subject to rounding.
    fn add_inexact_output(&mut self) {
        let Matrix { name: input, width } = self.choose_matrix();
        let axes = self.add_integers(&[1]);
        let operand = self.choose_broadcast_operand(width);
        let op_types = ["Softmax", "LpNormalization", "Div", "Sigmoid", "ReduceLogSumExp", "ReduceMean", "ReduceL2"];
        let output = match self.choose_operator(&op_types) {
            "Div" => self.add_node("Div", &[&input, &operand], &[]),
            op_type if op_type.starts_with("Reduce") => self.add_node(op_type, &[&input, &axes], &[]),
            op_type => self.add_node(op_type, &[&input], &[]),
        };
        self.outputs.push(output);
    }

    fn input_width(&self) -> usize {
        self.matrices[0].width
    }

    fn build_model(&self) -> Model {
        let input_type = make_tensor_type(self.element_type, &[None, Some(self.input_width())]);
        let mut graph = GraphBuilder::new("random").input("x", input_type);
        for (index, constant) in self.constants.iter().enumerate() {
            graph = graph.constant(&format!("c{index}"), constant.clone());
        }
        let outputs: Vec<_> = self.outputs.iter().map(String::as_str).collect();
        self.nodes.iter().cloned().fold(graph, GraphBuilder::node).outputs(&outputs).build_model(&OPSETS)
    }
}

fn is_approximately_equal(actual: &Value, expected: &Value) -> bool {
    let actual = actual.tensor().unwrap();
    let expected = expected.tensor().unwrap();
    let epsilon = if actual.element_type() == ElementType::F32 { f32::EPSILON.into() } else { f64::EPSILON };
    let is_close = |(actual, expected): (&f64, &f64)| {
        let tolerance = 8.0 * epsilon * expected.abs().clamp(1.0, 1e4);
        actual == expected || (actual.is_nan() && expected.is_nan()) || (actual - expected).abs() <= tolerance
    };
    actual.element_type() == expected.element_type()
        && actual.shape() == expected.shape()
        && actual.to_numbers::<f64>().unwrap().iter().zip(&*expected.to_numbers::<f64>().unwrap()).all(is_close)
}

proptest! {
    #![proptest_config(seeded_config(30, 1000))]

    #[test]
    fn fused_row_program_matches_unfused_graph(
        exact_step_count in 1..=20usize,
        inexact_output_count in 1..=6usize,
        is_double: bool,
        seed in any::<u64>().no_shrink(),
    ) {
        let mut generator = GraphGenerator::new(seed, if is_double { ElementType::F64 } else { ElementType::F32 });
        for _ in 0..exact_step_count {
            generator.add_exact_step();
        }
        for _ in 0..inexact_output_count {
            generator.add_inexact_output();
        }

        let model = generator.build_model();
        let load_session = |options, optimize| Cpu::new(options)?.backend().load(&model, LoadOptions { optimize });
        let reference_session = load_session(CpuOptions { is_reference: true, ..CpuOptions::default() }, false)?;
        let mut fused_sessions = Vec::new();
        for simd in SimdLevel::available() {
            let options = CpuOptions { simd: Some(simd), threads: NonZeroUsize::new(2), is_reference: false };
            fused_sessions.push(load_session(options, true)?);
        }
        // A smaller graph may have too little work to be fused.
        if exact_step_count >= 10 && inexact_output_count >= 3 {
            prop_assert!(fused_sessions[0].nodes().iter().any(|node| node.op_type == "Formula"));
        }

        for row_count in [1, 0, 2, 17, 65, 200, 1] {
            let inputs = [generator.generate_tensor(&[row_count, generator.input_width()], 40).into()];
            let expected_outputs = reference_session.run(&inputs)?;
            for session in &fused_sessions {
                let outputs = session.run(&inputs)?;
                for ((actual, expected), name) in outputs.iter().zip(&expected_outputs).zip(&generator.outputs) {
                    prop_assert!(
                        is_approximately_equal(actual, expected),
                        "output {name} for {row_count} rows: expected {expected:?}, actual {actual:?}"
                    );
                }
            }
        }
    }
}
