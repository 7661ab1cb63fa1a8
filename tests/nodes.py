"""Builds small models, and runs them on veronnx and on onnxruntime."""

import numpy as np
import onnxruntime
from onnx import defs, helper, numpy_helper, parser

import veronnx

VERONNX_BACKENDS = ["cpu", "cpu-plain", "gpu"]


def parse_graph(graph, opset=21):
    """Return the model of a graph in ONNX's text syntax."""
    return parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}]> {graph}')


def build_node_model(
    op_type, opset, *inputs, output_count=1, is_constant=lambda name: False, **arguments
):
    """Return a model of one node, and its feed.

    Each of `arguments` becomes an attribute or an input, as the schema at `opset` defines it.
    """
    schema = defs.get_schema(op_type, opset)
    values = dict(enumerate(inputs))
    for index, parameter in enumerate(schema.inputs):
        if parameter.name in arguments and parameter.name not in schema.attributes:
            values[index] = arguments[parameter.name]
    values = {index: value for index, value in values.items() if value is not None}
    arrays = {f"x{index}": convert_to_array(value) for index, value in values.items()}

    input_count = max(values, default=-1) + 1
    input_names = [f"x{index}" if index in values else "" for index in range(input_count)]
    output_names = [f"y{index}" for index in range(min(output_count, schema.max_output))]
    node = helper.make_node(op_type, input_names, output_names)
    for name, value in arguments.items():
        if name in schema.attributes and value is not None:
            attribute_type = int(schema.attributes[name].type)
            native_value = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
            node.attribute.append(
                helper.make_attribute(name, native_value, attr_type=attribute_type)
            )

    feed = {name: array for name, array in arrays.items() if not is_constant(name)}
    graph_inputs = [describe_array(name, array) for name, array in feed.items()]
    graph_outputs = [helper.make_empty_tensor_value_info(name) for name in output_names]
    initializers = [
        numpy_helper.from_array(array, name) for name, array in arrays.items() if name not in feed
    ]
    graph = helper.make_graph([node], op_type, graph_inputs, graph_outputs, initializers)
    opsets = [helper.make_opsetid("", opset)]
    return helper.make_model(graph, ir_version=11, opset_imports=opsets), feed


def describe_array(name, array):
    element_type = helper.np_dtype_to_tensor_dtype(array.dtype)
    return helper.make_tensor_value_info(name, element_type, array.shape)


def convert_to_array(value):
    """A list becomes int64 and a Python float becomes float32, which most operators require."""
    if isinstance(value, list):
        return np.array(value, np.int64)
    return np.array(value, np.float32) if type(value) is float else np.asarray(value)


def run_model(model, feed, backend="cpu"):
    proto = parser.parse_model(model) if isinstance(model, str) else model
    return veronnx.InferenceSession(proto.SerializeToString(), backend).run(None, feed)


def run_on_onnxruntime(model, feed):
    """Return onnxruntime's outputs, with its graph optimizations disabled."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feed)


def assert_close(actual_outputs, expected_outputs, context="", tolerance=1e-4):
    """Assert equal types and shapes, and that floats are close relative to the largest one."""
    assert len(actual_outputs) == len(expected_outputs), context
    for actual, expected in zip(actual_outputs, expected_outputs, strict=True):
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), context
        if actual.dtype.kind != "f":
            np.testing.assert_array_equal(actual, expected, context)
            continue
        relative_tolerance = max(tolerance, 2 * np.finfo(actual.dtype).eps)
        scale = float(np.abs(expected[np.isfinite(expected)]).max(initial=1e-2))
        absolute_tolerance = relative_tolerance * scale / 10
        np.testing.assert_allclose(
            actual, expected, relative_tolerance, absolute_tolerance, err_msg=context
        )
