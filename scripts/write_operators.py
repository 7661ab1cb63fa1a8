"""Regenerate the table in docs/operators.md by loading each operator on the GPU backend."""

from __future__ import annotations

import argparse
import re
from collections.abc import Iterable
from pathlib import Path

import onnx

import veronnx

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs/operators.md"
TABLE_PATTERN = re.compile(r"(?<=<!-- generated -->\n).*(?=<!-- end -->)", re.DOTALL)

#: These operators only compute shapes or attach labels, so they need no GPU kernel.
HOST_OPERATORS = {"Constant", "OptionalHasElement", "Shape", "Size", "ZipMap"}

#: Operators that no scenario covers in float32, in ONNX text syntax.
EXTRA_NODES = ['Einsum <equation = "ij->i">', "ai.onnx.ml.FeatureVectorizer"]
MODEL_HEADER = '<ir_version: 10, opset_import: ["": 21, "ai.onnx.ml": 1]>'


def find_gpu_operators(models: Iterable[onnx.ModelProto]) -> set[tuple[str, str]]:
    """Return the (domain, operator) pairs of the `models` that load unoptimized on `gpu-strict`."""
    options = veronnx.SessionOptions()
    options.graph_optimization_level = veronnx.GraphOptimizationLevel.ORT_DISABLE_ALL
    operators = set()
    for model in models:
        try:
            veronnx.InferenceSession(model.SerializeToString(), "gpu-strict", sess_options=options)
        except (veronnx.UnsupportedModel, veronnx.InvalidModel):
            continue
        operators |= {(node.domain, node.op_type) for node in model.graph.node}
    return operators


def load_models(directories: Iterable[Path]) -> Iterable[onnx.ModelProto]:
    """Yield the models below `directories`, then one model for each of `EXTRA_NODES`."""
    for directory in directories:
        for model_file in sorted(directory.rglob("model.onnx")):
            if "expanded" not in model_file.parent.name:
                yield onnx.load(model_file)
    for node in EXTRA_NODES:
        graph = f"g (float[2,2] x) => (float[] y) {{ y = {node} (x) }}"
        yield onnx.parser.parse_model(f"{MODEL_HEADER} {graph}")


def format_table(directories: Iterable[Path]) -> str:
    """Return a Markdown table with one row per domain and set of devices."""
    gpu_operators = find_gpu_operators(load_models(directories))
    all_operators = {(schema.domain, schema.name) for schema in onnx.defs.get_all_schemas()}

    lines = ["| Domain | Runs on | Count | Operators |", "|---|---|---|---|"]
    for domain in sorted({domain for domain, _ in all_operators}):
        names = {name for operator_domain, name in all_operators if operator_domain == domain}
        gpu_names = {name for name in names - HOST_OPERATORS if (domain, name) in gpu_operators}
        for devices, group in [("CPU and GPU", gpu_names), ("CPU", names - gpu_names)]:
            if group:
                name_list = ", ".join(sorted(group))
                lines.append(
                    f"| `{domain or 'ai.onnx'}` | {devices} | {len(group)} | {name_list} |"
                )
    return "\n".join(lines) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "directories", nargs="+", type=Path, help="the recorded ONNX suite and scikit-learn sweep"
    )
    directories = [*parser.parse_args().directories, ROOT / "tests/cases/right-answers"]
    PAGE.write_text(TABLE_PATTERN.sub(format_table(directories), PAGE.read_text()))


if __name__ == "__main__":
    main()
