//! Single nodes with valid but extreme inputs or attributes.

use veronnx_onnx_ir::builder::{GraphBuilder, make_node};
use veronnx_onnx_ir::proto::NodeProto;
use veronnx_onnx_ir::{ErrorKind, Fact, Result, Tensor, Text, Value};
use veronnx_runtime::{Backend, LoadOptions};
use veronnx_runtime_cpu::{Cpu, CpuOptions};

/// Runs `node`, whose input names must be distinct, and returns its output `y`.
fn run_node(node: NodeProto, inputs: Vec<Tensor>) -> Result<Tensor> {
    let inputs = Vec::from_iter(inputs.into_iter().map(Value::from));
    let mut graph = GraphBuilder::new("test").outputs(&["y"]);
    for (name, input) in node.input.iter().filter(|name| !name.is_empty()).zip(&inputs) {
        let Fact::Tensor(fact) = Fact::from_value(input) else { unreachable!() };
        graph = graph.input(name, fact.with_element_type(fact.element_type).into());
    }
    let model = graph.node(node).build_model(&[("", 23)]);
    let session = Cpu::new(CpuOptions::default())?.backend().load(&model, LoadOptions::default())?;
    session.run(&inputs)?[0].tensor().cloned()
}

fn run_range(bounds: [i64; 3]) -> Result<Tensor> {
    run_node(make_node("Range", &["start", "limit", "step"], &["y"]), bounds.map(Tensor::scalar).into())
}

fn create_ones(shape: &[usize]) -> Tensor {
    Tensor::new(shape, vec![1f32; shape.iter().product()]).unwrap()
}

#[test]
fn range_with_large_integers_returns_all_elements() {
    let cases: [(_, &[i64]); 6] = [
        ([0, (1 << 60) + 1, 1 << 60], &[0, 1 << 60]),
        ([i64::MIN, i64::MAX, 1 << 62], &[i64::MIN, -1 << 62, 0, 1 << 62]),
        ([i64::MAX, i64::MIN, i64::MIN], &[i64::MAX, -1]),
        ([i64::MAX, i64::MIN, 1], &[]),
        ([1, 5, -1], &[]),
        ([5, 5, -1], &[]),
    ];
    for (bounds, expected) in cases {
        assert_eq!(run_range(bounds).unwrap(), Tensor::vector(expected.to_vec()), "{bounds:?}");
    }
}

#[test]
fn one_hot_depth_above_limit_is_rejected() {
    let inputs = vec![Tensor::vector(vec![0i64; 50]), Tensor::scalar(1e18f32), create_ones(&[2])];
    let error = run_node(make_node("OneHot", &["x", "depth", "values"], &["y"]), inputs).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported, "{error}");
}

#[test]
fn grid_sample_rank_above_limit_is_rejected() {
    let inputs = vec![create_ones(&[1; 32]), create_ones(&[&[1; 31][..], &[30]].concat())];
    let error =
        run_node(make_node("GridSample", &["x", "grid"], &["y"]).with_attribute("padding_mode", "border"), inputs)
            .unwrap_err();
    assert!(error.to_string().contains("spatial rank 30 exceeds the limit"), "{error}");
}

#[test]
fn regex_character_classes_match_only_ascii() {
    let ascii_text = "a".repeat(300);
    let accented_text = "é".repeat(300);
    for (pattern, texts) in [(r"\w{300}", [&*ascii_text, &*accented_text]), (r"a\B.", ["ab", "aé"])] {
        let node = make_node("RegexFullMatch", &["x"], &["y"]).with_attribute("pattern", pattern);
        let matches = run_node(node, vec![Tensor::vector(texts.map(Text::from).into())]).unwrap();
        assert_eq!(matches, Tensor::vector(vec![true, false]), "{pattern}");
    }
}

/// A failed allocation aborts the process, so the test re-executes itself with a 2 GB address space limit.
#[test]
#[cfg(target_os = "linux")]
fn allocation_above_memory_limit_is_rejected() {
    use std::process::Command;
    use std::{env, thread};

    const MEMORY_LIMIT_ENV_VAR: &str = "VERONNX_MEMORY_IS_LIMITED";
    if env::var_os(MEMORY_LIMIT_ENV_VAR).is_none() {
        let mut shell = Command::new("sh");
        shell.args(["-c", r#"ulimit -v 2000000 && exec "$0" --exact "$1""#]).env(MEMORY_LIMIT_ENV_VAR, "");
        let output = shell.arg(env::current_exe().unwrap()).arg(thread::current().name().unwrap()).output().unwrap();
        return assert!(String::from_utf8_lossy(&output.stdout).contains("ok. 1 passed"), "{output:?}");
    }
    let conv = make_node("Conv", &["x", "w"], &["y"])
        .with_attribute("pads", vec![16_000i64; 4])
        .with_attribute("strides", vec![16_000i64; 2]);
    let pool = make_node("MaxPool", &["x"], &["y"]).with_attribute("kernel_shape", vec![40_000i64; 2]);
    let einsum = make_node("Einsum", &["a", "b", "c", "d"], &["y"]).with_attribute("equation", "i,j,i,j->");
    let texts = [" a".repeat(20_000).into()].into_iter().chain(vec![Text::default(); 20_000]).collect();
    let results = [
        run_range([0, 1 << 31, 1]),
        run_node(make_node("Attention", &["q", "k", "v"], &["y"]), vec![create_ones(&[1, 1, 40_000, 1]); 3]),
        run_node(conv, vec![create_ones(&[1, 2, 1, 1]), create_ones(&[2, 2, 1, 1])]),
        run_node(pool.with_attribute("pads", vec![39_999i64, 0, 39_999, 0]), vec![create_ones(&[1, 1, 1, 40_000])]),
        run_node(einsum, vec![create_ones(&[40_000]); 4]),
        run_node(make_node("StringSplit", &["x"], &["y", "counts"]), vec![Tensor::vector(texts)]),
        run_node(
            make_node("Resize", &["x", "", "", "sizes"], &["y"]),
            vec![create_ones(&[2]), Tensor::vector(vec![1i64 << 27])],
        ),
        run_node(make_node("Unique", &["x"], &["y"]).with_attribute("axis", 0), vec![create_ones(&[1 << 30, 0])]),
    ];
    for result in results {
        let error = result.unwrap_err();
        assert!(error.to_string().contains("there is no memory"), "{error}");
    }
}
