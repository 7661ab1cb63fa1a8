"""The ONNX graph that converters add their nodes to."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence, Set
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import numpy.typing as npt
import onnx
from onnx import helper, numpy_helper

#: The version of the standard operators in every converted model.
OPSET = 21

STRING = np.dtype(object)

#: The operators whose output type is not that of their first input.
_OUTPUT_DTYPES: dict[str, npt.DTypeLike] = {
    **dict.fromkeys(["Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"], np.bool_),
    **dict.fromkeys(["IsInf", "IsNaN", "RegexFullMatch"], np.bool_),
    **dict.fromkeys(["ArgMax", "ArgMin", "Shape"], np.int64),
}


@dataclass(frozen=True)
class Value:
    """A tensor of a graph. Its operators add nodes, and cast a constant operand to `dtype`."""

    graph: Graph = field(repr=False)
    name: str
    #: `STRING` for strings.
    dtype: np.dtype[Any]

    # Makes `array * value` call `__rmul__` instead of broadcasting over the array.
    __array_ufunc__ = None

    def apply(self, operator: str, *operands: Any, **attributes: Any) -> Value:
        """Add a node with this value as its first input. See `Graph.add_node`."""
        return self.graph.add_node(operator, self, *operands, **attributes)

    def cast(self, dtype: npt.DTypeLike) -> Value:
        """Convert the elements to `dtype`, without a node if they have that type."""
        if self.dtype == np.dtype(dtype):
            return self
        return self.apply("Cast", dtype=dtype, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def reshape(self, *sizes: int) -> Value:
        """Reshape to `sizes`, in which 0 copies the input's size and -1 is inferred."""
        return self.apply("Reshape", self.graph.add_constant(sizes, np.int64))

    def take(self, indices: npt.ArrayLike, axis: int = 1) -> Value:
        """Select the constant `indices` along `axis`, like `numpy.take`."""
        return self.apply("Gather", self.graph.add_constant(indices, np.int64), axis=axis)

    def reduce(self, operator: str, axis: int = 1, keepdims: bool = True) -> Value:
        """Reduce `axis` with an `operator` such as `ReduceSum`."""
        axes = self.graph.add_constant([axis], np.int64)
        return self.apply(operator, axes, keepdims=int(keepdims))

    def where(self, if_true: Any, if_false: Any) -> Value:
        """Select by this boolean value. At least one of the two operands must be a `Value`."""
        dtype = (if_true if isinstance(if_true, Value) else if_false).dtype
        operands = [self.graph.as_value(operand, dtype) for operand in (if_true, if_false)]
        return self.apply("Where", *operands, dtype=dtype)

    def select_smallest(self, count: int) -> list[Value]:
        """Return the `count` smallest values of each row in ascending order, and their indices."""
        inputs = [self, self.graph.add_constant([count], np.int64)]
        return self.graph.add_node_with_outputs(
            "TopK", inputs, [self.dtype, np.int64], axis=1, largest=0
        )

    def repeat_row(self, row: npt.ArrayLike, dtype: npt.DTypeLike) -> Value:
        """Return a matrix that holds the constant `row` for each row of this value."""
        sizes = [self.apply("Shape", end=1), self.graph.add_constant([1], np.int64)]
        constant_row = self.graph.add_constant(np.reshape(row, (1, -1)), dtype)
        return constant_row.apply("Expand", self.graph.concatenate(sizes, axis=0))

    def __add__(self, other: Any) -> Value:
        return self.apply("Add", other)

    def __radd__(self, other: Any) -> Value:
        return self.apply("Add", other)

    def __sub__(self, other: Any) -> Value:
        return self.apply("Sub", other)

    def __rsub__(self, other: Any) -> Value:
        return self.graph.as_value(other, self.dtype) - self

    def __mul__(self, other: Any) -> Value:
        return self.apply("Mul", other)

    def __rmul__(self, other: Any) -> Value:
        return self.apply("Mul", other)

    def __truediv__(self, other: Any) -> Value:
        return self.apply("Div", other)

    def __rtruediv__(self, other: Any) -> Value:
        return self.graph.as_value(other, self.dtype) / self

    def __matmul__(self, other: Any) -> Value:
        return self.apply("MatMul", other)

    def __neg__(self) -> Value:
        return self.apply("Neg")

    def __lt__(self, other: Any) -> Value:
        return self.apply("Less", other)

    def __le__(self, other: Any) -> Value:
        return self.apply("LessOrEqual", other)

    def __gt__(self, other: Any) -> Value:
        return self.apply("Greater", other)

    def __ge__(self, other: Any) -> Value:
        return self.apply("GreaterOrEqual", other)

    def __and__(self, other: Any) -> Value:
        return self.apply("And", other)

    def __or__(self, other: Any) -> Value:
        return self.apply("Or", other)

    def __invert__(self) -> Value:
        return self.apply("Not")


class Graph:
    """A graph under construction. Nodes that no output depends on are dropped from the model."""

    def __init__(self, reserved_names: Collection[str], known_strings: Set[str]) -> None:
        #: The strings in the rows that the model is converted for, and in the encoders.
        self.known_strings = known_strings
        #: The string that represents a missing value in string tensors. No category has it.
        self.missing_text = "nan"
        while self.missing_text in known_strings:
            self.missing_text = f"<{self.missing_text}>"
        #: The input names and column indices of free text, in which "" and "NA" are not missing.
        self.free_text_columns: set[tuple[str, int]] = set()
        self.inputs: list[onnx.ValueInfoProto] = []
        self.nodes: list[onnx.NodeProto] = []
        self.initializers: list[onnx.TensorProto] = []
        self._reserved_names = set(reserved_names)
        self._name_counts: Counter[str] = Counter()

    def add_input(self, name: str, dtype: npt.DTypeLike, row_shape: Sequence[int]) -> Value:
        """Add a tensor input with a dynamic number of rows. `name` must be reserved."""
        self.inputs.append(make_tensor_info(name, dtype, row_shape))
        return Value(self, name, np.dtype(dtype))

    def add_constant(self, values: npt.ArrayLike, dtype: npt.DTypeLike | None = None) -> Value:
        array = np.asarray(values, dtype)
        if array.dtype.kind == "U":
            array = array.astype(STRING)
        name = self.create_name("constant")
        self.initializers.append(numpy_helper.from_array(array, name))
        return Value(self, name, array.dtype)

    def as_value(self, operand: Any, dtype: npt.DTypeLike) -> Value:
        """Return `operand` if it is a `Value`, or else a constant of type `dtype`."""
        return operand if isinstance(operand, Value) else self.add_constant(operand, dtype)

    def add_node(
        self, operator: str, *inputs: Any, dtype: npt.DTypeLike | None = None, **attributes: Any
    ) -> Value:
        """Add a node with one output, whose type `dtype` is by default that of the first input."""
        if dtype is None:
            dtype = _OUTPUT_DTYPES.get(operator, inputs[0].dtype)
        return self.add_node_with_outputs(operator, inputs, [dtype], **attributes)[0]

    def add_node_with_outputs(
        self,
        operator: str,
        inputs: Sequence[Any],
        dtypes: Sequence[npt.DTypeLike],
        **attributes: Any,
    ) -> list[Value]:
        """Add a node with one output for each of `dtypes`.

        Outside the default domain, `operator` is a qualified name such as `ai.onnx.ml.Scaler`.
        An input is a `Value`, None if it is omitted, or a constant of the first input's type.
        A NumPy array among `attributes` becomes a tensor, and None is omitted.
        """
        domain, _, op_type = operator.rpartition(".")
        input_names = [
            "" if operand is None else self.as_value(operand, inputs[0].dtype).name
            for operand in inputs
        ]
        outputs = [Value(self, self.create_name(op_type), np.dtype(dtype)) for dtype in dtypes]
        encoded_attributes: dict[str, Any] = {
            name: numpy_helper.from_array(value) if isinstance(value, np.ndarray) else value
            for name, value in attributes.items()
        }
        output_names = [output.name for output in outputs]
        node = helper.make_node(
            op_type, input_names, output_names, outputs[0].name, domain=domain, **encoded_attributes
        )
        self.nodes.append(node)
        return outputs

    def concatenate(self, values: Sequence[Value], axis: int = 1) -> Value:
        """Concatenate `values` of one element type."""
        return values[0] if len(values) == 1 else self.add_node("Concat", *values, axis=axis)

    def build_subgraph(
        self, parameter_dtypes: Sequence[npt.DTypeLike], add_body: Callable[..., Sequence[Value]]
    ) -> onnx.GraphProto:
        """Return a body or a branch. `add_body` maps its parameters to its results."""
        parameters = [
            Value(self, self.create_name("parameter"), np.dtype(dtype))
            for dtype in parameter_dtypes
        ]
        outer_node_count = len(self.nodes)
        results = add_body(*parameters)
        nodes = self.nodes[outer_node_count:]
        del self.nodes[outer_node_count:]
        inputs = list(map(_declare_element_type, parameters))
        outputs = list(map(_declare_element_type, results))
        return helper.make_graph(nodes, self.create_name("body"), inputs, outputs)

    def add_loop(
        self,
        iteration_limit: int,
        condition: Value,
        state: Sequence[Value],
        add_body: Callable[..., Sequence[Value]],
    ) -> list[Value]:
        """Add a Loop, and return its final state.

        `add_body` maps the iteration number, the condition and the state to the next condition
        and state.
        """
        state_dtypes = [value.dtype for value in state]
        body = self.build_subgraph([np.int64, np.bool_, *state_dtypes], add_body)
        # onnxruntime requires the rank of the iteration number and the condition.
        for scalar_info in body.input[:2]:
            scalar_info.type.tensor_type.shape.SetInParent()
        inputs = [self.add_constant(iteration_limit, np.int64), condition, *state]
        return self.add_node_with_outputs("Loop", inputs, state_dtypes, body=body)

    def inline_model(self, model: onnx.ModelProto, inputs: Sequence[Value]) -> dict[str, Value]:
        """Move the graph of `model` into this one, and return its outputs by their former names."""
        graph = model.graph
        new_names = {info.name: value.name for info, value in zip(graph.input, inputs, strict=True)}
        new_names[""] = ""
        self._rename_values(graph, new_names)
        self.initializers.extend(graph.initializer)
        self.nodes.extend(graph.node)

        former_names = {new_name: name for name, new_name in new_names.items()}
        return {
            former_names[info.name]: Value(self, info.name, _get_dtype(info))
            for info in graph.output
        }

    def create_name(self, stem: str) -> str:
        """Return a value name that is neither in use nor reserved."""
        while True:
            self._name_counts[stem] += 1
            name = f"{stem}_{self._name_counts[stem]}"
            if name not in self._reserved_names:
                return name

    def _rename_values(self, graph: onnx.GraphProto, new_names: dict[str, str]) -> None:
        def get_new_name(name: str, stem: str) -> str:
            if name not in new_names:
                new_names[name] = self.create_name(stem)
            return new_names[name]

        for info in graph.input:
            info.name = get_new_name(info.name, "parameter")
        for tensor in graph.initializer:
            tensor.name = get_new_name(tensor.name, "constant")
        for node in graph.node:
            node.input[:] = [new_names[name] for name in node.input]
            for subgraph in iterate_subgraphs(node):
                self._rename_values(subgraph, new_names)
            node.output[:] = [get_new_name(name, node.op_type) for name in node.output]
            node.name = node.output[0]
        for info in graph.output:
            info.name = new_names[info.name]
        del graph.value_info[:]


def iterate_subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    return (attribute.g for attribute in node.attribute if attribute.HasField("g"))


def make_tensor_info(
    name: str, dtype: npt.DTypeLike, row_shape: Sequence[int | None]
) -> onnx.ValueInfoProto:
    """Declare a tensor with a dynamic number of rows."""
    element_type = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_tensor_value_info(name, element_type, [None, *row_shape])


def _declare_element_type(value: Value) -> onnx.ValueInfoProto:
    element_type = helper.np_dtype_to_tensor_dtype(value.dtype)
    return helper.make_tensor_value_info(value.name, element_type, None)


def _get_dtype(value_info: onnx.ValueInfoProto) -> np.dtype[Any]:
    return np.dtype(helper.tensor_dtype_to_np_dtype(value_info.type.tensor_type.elem_type))
