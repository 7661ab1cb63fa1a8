"""Every optimized model of the ONNX suite and of the sweep is valid, and still passes."""

import shutil

import numpy as np
import onnx
import pytest
from support import IS_FULL_RUN, select_results, validate_corpus

from veronnx import _native

MIN_SWEEP_COUNT = 900 if IS_FULL_RUN else 100


def passes_onnx_checker(model_file):
    try:
        onnx.checker.check_model(model_file, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
        return False
    return True


def convert_expected_maps_to_matrices(directory):
    """Rewrite the expected outputs of a scenario for the removal of its ZipMap."""
    for index, value_info in enumerate(onnx.load(directory / "model.onnx").graph.output):
        if not value_info.type.sequence_type.elem_type.HasField("map_type"):
            continue
        for file in directory.glob(f"*/output_{index}.pb"):
            if maps := onnx.SequenceProto.FromString(file.read_bytes()).map_values:
                rows = [list(onnx.numpy_helper.to_dict(entry).values()) for entry in maps]
                onnx.save_tensor(onnx.numpy_helper.from_array(np.array(rows)), file)


def count_nodes(results):
    return sum(result["statistics"]["nodes"] for result in results)


def test_optimized_model_with_constant_if_is_valid(onnx_suite, tmp_path):
    source = onnx_suite / "node/test_affine_grid_2d_align_corners_expanded"
    assert (
        _native.main(["veronnx", "optimize", str(source), "-o", str(tmp_path / "model.onnx")]) == 0
    )
    assert passes_onnx_checker(tmp_path / "model.onnx")


@pytest.mark.parametrize(
    ("corpus", "options", "min_count"),
    [
        pytest.param("onnx_suite", [], 2226, marks=pytest.mark.full),
        pytest.param("onnx_networks", [], 9, marks=pytest.mark.full),
        ("sweep", [], MIN_SWEEP_COUNT),
        ("sweep", ["--remove-zipmap"], MIN_SWEEP_COUNT),
    ],
)
def test_optimized_models_are_valid_and_pass(request, tmp_path, capfd, corpus, options, min_count):
    corpus_directory = request.getfixturevalue(corpus)
    corpus_results = request.getfixturevalue(f"{corpus}_results")
    original_results = select_results(corpus_results, backend="cpu", optimized=True, status="pass")
    for result in original_results:
        source = corpus_directory / result["scenario"]
        model_file = shutil.copytree(source, tmp_path / result["scenario"]) / "model.onnx"
        if options:
            convert_expected_maps_to_matrices(model_file.parent)
        status = _native.main(["veronnx", "optimize", str(source), "-o", str(model_file), *options])
        assert status == 0, capfd.readouterr().err
        is_valid = passes_onnx_checker(model_file)
        assert is_valid or not passes_onnx_checker(source / "model.onnx"), source

    results = validate_corpus(tmp_path, "--backend", "cpu", "--optimize", "yes")
    assert len(results) == len(original_results) >= min_count
    assert count_nodes(results) < 0.95 * count_nodes(original_results)
    if options:
        assert not any("ZipMap" in result["statistics"]["operators"] for result in results)
