"""Model serialization and local functions, compared with the onnx package."""

import numpy as np
import onnx
import pytest
from onnx import parser
from support import run_command

import veronnx


def fill_message(message, oneof_index, depth):
    """Set every field, and in each oneof the field at `oneof_index`."""
    for field in message.DESCRIPTOR.fields:
        if (oneof := field.containing_oneof) and oneof.fields[
            oneof_index % len(oneof.fields)
        ] != field:
            continue
        target = getattr(message, field.name)
        if field.message_type:
            if depth:
                child = target.add() if field.is_repeated else target
                child.SetInParent()
                fill_message(child, oneof_index, depth - 1)
            continue
        value_by_type = {field.TYPE_STRING: "é", field.TYPE_BYTES: b"\xff", field.TYPE_ENUM: 0}
        value = value_by_type.get(field.type, 7 if field.type == field.TYPE_UINT64 else -7)
        if field.is_repeated:
            target.extend([value, value])
        else:
            setattr(message, field.name, value)


@pytest.mark.parametrize("oneof_index", range(6))
def test_model_round_trip_preserves_all_fields(tmp_path, oneof_index):
    model = onnx.ModelProto()
    fill_message(model, oneof_index, depth=7)
    # External data makes veronnx write the model from its own messages.
    model.graph.CopyFrom(parser.parse_graph("g () => (float[2] w) {}"))
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(2, np.float32), "w"))
    expected = onnx.ModelProto.FromString(model.SerializeToString())
    # ONNX's own loader also sets this field once it has read the external data.
    expected.graph.initializer[0].data_location = onnx.TensorProto.DEFAULT
    (tmp_path / "case/test_data_set_0").mkdir(parents=True)
    (tmp_path / "case/w.bin").write_bytes(model.graph.initializer[0].raw_data)
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], "w.bin")
    model.graph.initializer[0].ClearField("raw_data")
    (tmp_path / "case/model.onnx").write_bytes(model.SerializeToString())
    run_command(
        "validate",
        tmp_path / "case",
        "--backend",
        "cpu",
        "--dump",
        tmp_path / "dump",
        exit_status=1,
    )
    assert onnx.load(tmp_path / "dump/case/model.onnx") == expected


def build_model_with_functions(functions, call):
    header = '<ir_version: 10, opset_import: ["" : 18, "local" : 1]>'
    graph = f"main (float[?] x) => (float[?] y) {{ {call} }}"
    imports = '<domain: "local", opset_import: ["" : 18, "local" : 1]>'
    text = "\n".join([header, graph, *(f"{imports} {function}" for function in functions)])
    return parser.parse_model(text).SerializeToString()


def test_functions_accept_attributes_defaults_and_optional_inputs():
    functions = [
        """shift <by: float = 1.0> (x, top) => (y) {
            amount = Constant <value_float: float = @by> ()
            moved = Add(x, amount)
            y = Clip(moved, , top)
        }""",
        "twice <step> (x) => (y) { half = local.shift <by: float = @step> (x) y = local.shift(half)"
        " }",
    ]
    session = veronnx.InferenceSession(
        build_model_with_functions(functions, "y = local.twice <step = 10.0> (x)")
    )
    assert session.run(None, {"x": [0, 5]})[0].tolist() == [11, 16]


def test_recursive_function_is_rejected():
    with pytest.raises(veronnx.InvalidModel, match="calls are recursive"):
        veronnx.InferenceSession(
            build_model_with_functions(["f (x) => (y) { y = local.f(x) }"], "y = local.f(x)")
        )
