"""ONNX's standard backend interface. This module requires the onnx package.

The only device is "CPU". Pass `backend="gpu"` to `prepare` to run on wgpu, which is not CUDA.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend import base

from veronnx.arguments import to_source
from veronnx.errors import BackendError, InvalidInput
from veronnx.session import InferenceSession

if TYPE_CHECKING:
    from veronnx.arguments import Model


class PreparedModel(base.BackendRep):
    """A loaded model, as returned by `prepare`."""

    def __init__(self, session: InferenceSession) -> None:
        self.session = session
        input_args = [*session.get_inputs(), *session.get_overridable_initializers()]
        self._input_names = [input_arg.name for input_arg in input_args]
        output_names = [output_arg.name for output_arg in session.get_outputs()]
        self._outputs_type = base.namedtupledict("Outputs", output_names)

    def run(self, inputs: Any, **_: Any) -> tuple[Any, ...]:
        """Run on one value, a list of values or a dict. Index the result by position or name."""
        if not isinstance(inputs, Mapping):
            values = inputs if isinstance(inputs, list | tuple) else [inputs]
            if len(values) > len(self._input_names):
                raise InvalidInput(
                    f"expected at most {len(self._input_names)} inputs, found {len(values)}"
                )
            inputs = dict(zip(self._input_names, values, strict=False))
        outputs: tuple[Any, ...] = self._outputs_type(*self.session.run(None, inputs))
        return outputs


def supports_device(device: str) -> bool:
    """Return whether `device` is the CPU."""
    return device.partition(":")[0] == "CPU"


def is_compatible(model: Model, device: str = "CPU", **_: Any) -> bool:
    """Return whether `device` is supported. `prepare` reports why a `model` is rejected."""
    return supports_device(device)


def prepare(
    model: Model, device: str = "CPU", backend: str = "cpu", threads: int | None = None, **_: Any
) -> PreparedModel:
    """Load `model` for repeated runs."""
    if not supports_device(device):
        raise BackendError(
            f'device {device} is not supported: use "CPU", with backend="gpu" for wgpu'
        )
    return PreparedModel(InferenceSession(to_source(model), backend, threads))


def run_model(model: Model, inputs: Any, device: str = "CPU", **options: Any) -> tuple[Any, ...]:
    """Load `model` and run it once on `inputs`."""
    return prepare(model, device, **options).run(inputs)


def run_node(
    node: onnx.NodeProto,
    inputs: Sequence[Any],
    device: str = "CPU",
    outputs_info: Any = None,
    opset_version: int | None = None,
    **options: Any,
) -> tuple[Any, ...]:
    """Run `node` on one array per named input. `opset_version` defaults to the latest."""
    feed = dict(zip(filter(None, node.input), map(np.asarray, inputs), strict=True))
    input_infos = [
        helper.make_tensor_value_info(
            name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape
        )
        for name, array in feed.items()
    ]
    output_infos = [helper.make_empty_tensor_value_info(name) for name in node.output if name]

    version = opset_version or onnx.defs.get_schema(node.op_type, node.domain).since_version
    opsets = {"": onnx.defs.onnx_opset_version(), node.domain: version}
    model = helper.make_model(
        helper.make_graph([node], "node", input_infos, output_infos),
        opset_imports=[helper.make_opsetid(*opset) for opset in opsets.items()],
    )
    return run_model(model, feed, device, **options)
