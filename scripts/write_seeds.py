"""Write the fuzzer's seed corpus: small models with their test inputs embedded as initializers."""

import argparse
import hashlib
from pathlib import Path

import onnx

MAX_SEED_BYTES = 16_384
MAX_ROW_COUNT = 8


def build_seed(model_file: Path) -> bytes:
    """Return the model in `model_file`, with its first data set as the default input values."""
    data_set_directory = model_file.parent / "test_data_set_0"
    if not data_set_directory.is_dir():
        return model_file.read_bytes()

    model = onnx.load(model_file)
    model.ir_version = max(model.ir_version, 4)
    for index, input_info in enumerate(model.graph.input):
        input_file = data_set_directory / f"input_{index}.pb"
        if not input_info.type.HasField("tensor_type") or not input_file.exists():
            continue

        tensor = onnx.load_tensor(input_file)
        dims = input_info.type.tensor_type.shape.dim
        if dims and not dims[0].dim_value and tensor.dims[0] > MAX_ROW_COUNT:
            first_rows = onnx.numpy_helper.to_array(tensor)[:MAX_ROW_COUNT]
            tensor = onnx.numpy_helper.from_array(first_rows)
        tensor.name = input_info.name
        model.graph.initializer.append(tensor)

        # With dynamic dimensions, a mutated tensor shape passes input checks and reaches kernels.
        for dim in dims[:1] if model.domain else dims:
            dim.Clear()
    seed: bytes = model.SerializeToString()
    return seed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("model_directories", type=Path, nargs="+")
    arguments = parser.parse_args()

    arguments.output_directory.mkdir(parents=True, exist_ok=True)
    for directory in arguments.model_directories:
        for model_file in directory.rglob("*.onnx"):
            seed = build_seed(model_file)
            if len(seed) <= MAX_SEED_BYTES:
                (arguments.output_directory / hashlib.sha256(seed).hexdigest()).write_bytes(seed)


if __name__ == "__main__":
    main()
