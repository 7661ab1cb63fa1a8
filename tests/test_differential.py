"""Each operator at each of its versions, compared with onnxruntime on seeded random nodes."""

import onnxruntime
import pytest
from nodes import VERONNX_BACKENDS, assert_close, build_node_model, run_model, run_on_onnxruntime
from onnx import defs
from onnx.reference import ReferenceEvaluator
from onnxruntime.capi import onnxruntime_pybind11_state as onnxruntime_errors
from random_nodes import GENERATORS, NodeRng
from support import IS_FULL_RUN

import veronnx

#: The opsets that onnxruntime supports.
MIN_OPSET = 7
MAX_OPSET = 25

SEED_COUNT = 120 if IS_FULL_RUN else 6

#: The minimum for each operator and opset. Other seeds may draw types that onnxruntime rejects.
MIN_COMPARISON_COUNT = 30 if IS_FULL_RUN else 1

#: Cases in which onnxruntime's rounding exceeds the tolerance, so ONNX's reference evaluator is
#: used: a float32 sum of 30,000 terms that cancel, and a coordinate of 18 / 1.2 just below 15.
INEXACT_CASES = [("ReduceSum", 7, 59), ("Resize", 18, 74)]

#: Versions for which onnxruntime has no kernel. They only add bfloat16 to the listed older opset.
EQUIVALENT_OPSETS = {("GlobalLpPool", 22): 21, ("MaxRoiPool", 22): 21, ("RoiAlign", 22): 21}

onnxruntime.set_default_logger_severity(4)

SCHEMAS = [
    schema
    for schema in defs.get_all_schemas_with_history()
    if not schema.deprecated and schema.since_version <= MAX_OPSET
]


def list_opsets(op_type):
    versions = [schema.since_version for schema in SCHEMAS if schema.name == op_type]
    return sorted({max(version, MIN_OPSET) for version in versions})


def generate_model(op_type, opset, seed, model_opset):
    """Return a model and its feed. With an odd `seed`, all inputs but the first are constants."""
    inputs, arguments = GENERATORS[op_type](NodeRng([seed, opset], op_type, opset))

    def is_constant(name):
        return seed % 2 == 1 and name != "x0"

    return build_node_model(op_type, model_opset, *inputs, is_constant=is_constant, **arguments)


def assert_type_error_is_reported(model):
    assert "operand-type" in [problem.code for problem in veronnx.check(model).problems]


def compute_expected_outputs(op_type, opset, seed):
    """Return the reference outputs, or `None` if onnxruntime rejects the element types.

    Any other onnxruntime error propagates, since it means that the generator or the test is wrong.
    """
    reference_opset = EQUIVALENT_OPSETS.get((op_type, opset), opset)
    model, feed = generate_model(op_type, opset, seed, reference_opset)
    if (op_type, opset, seed) in INEXACT_CASES:
        return ReferenceEvaluator(model).run(None, feed)
    try:
        return run_on_onnxruntime(model, feed)
    except onnxruntime_errors.NotImplemented as error:
        if "Could not find an implementation" not in str(error):
            raise
    except onnxruntime_errors.InvalidGraph as error:
        if "Type Error" not in str(error):
            raise
        assert_type_error_is_reported(model)
    return None


@pytest.mark.parametrize("op_type", sorted(GENERATORS))
def test_random_nodes_match_onnxruntime(op_type):
    for opset in list_opsets(op_type):
        comparison_count = 0
        for seed in range(SEED_COUNT):
            expected = compute_expected_outputs(op_type, opset, seed)
            if expected is None:
                continue
            comparison_count += 1
            model, feed = generate_model(op_type, opset, seed, opset)
            for backend in VERONNX_BACKENDS:
                context = f"{op_type} at opset {opset}, seed {seed}, on {backend}"
                assert_close(run_model(model, feed, backend), expected, context)
        assert comparison_count >= MIN_COMPARISON_COUNT, f"{op_type} at opset {opset}"
