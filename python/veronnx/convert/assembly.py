"""Turns a graph and its outputs into a model."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping

import onnx
from onnx import helper

from veronnx._native import VERSION
from veronnx.convert.graph import OPSET, Graph, Value, iterate_subgraphs

ML_DOMAIN = "ai.onnx.ml"

#: The earliest version that supports `OPSET`.
_IR_VERSION = 10


def assemble_model(graph: Graph, outputs: Mapping[str, Value], name: str) -> onnx.ModelProto:
    """Return a model of all inputs of `graph`, and the nodes that `outputs` depend on.

    The outputs have no declared types yet.
    """
    used_names = {value.name for value in outputs.values()}
    used_nodes = []
    for node in reversed(graph.nodes):
        if not used_names.isdisjoint(node.output):
            used_nodes.append(node)
            used_names.update(iterate_used_names([node]))
    used_nodes.reverse()

    model = onnx.ModelProto(ir_version=_IR_VERSION, producer_name="veronnx")
    model.producer_version = VERSION
    model.opset_import.extend(_list_opsets(used_nodes))
    model.graph.name = name
    model.graph.input.extend(graph.inputs)
    model.graph.initializer.extend(item for item in graph.initializers if item.name in used_names)
    model.graph.node.extend(used_nodes)
    first_output_names: dict[str, str] = {}
    for output_name, value in outputs.items():
        # An earlier output of the same value may have renamed it.
        _add_output(model.graph, output_name, first_output_names.get(value.name, value.name))
        first_output_names.setdefault(value.name, output_name)
    return model


def iterate_nodes(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    """Yield `nodes` and the nodes of their subgraphs."""
    for node in nodes:
        yield node
        for subgraph in iterate_subgraphs(node):
            yield from iterate_nodes(subgraph.node)


def iterate_used_names(nodes: Iterable[onnx.NodeProto]) -> Iterator[str]:
    return (name for node in iterate_nodes(nodes) for name in node.input)


def _add_output(graph: onnx.GraphProto, output_name: str, value_name: str) -> None:
    """Rename the value if only the output uses it, and otherwise add an Identity node."""
    producer = next((node for node in graph.node if value_name in node.output), None)
    is_output = any(output.name == value_name for output in graph.output)
    if producer is None or is_output or value_name in iterate_used_names(graph.node):
        graph.node.append(helper.make_node("Identity", [value_name], [output_name]))
    else:
        producer.output[list(producer.output).index(value_name)] = output_name
    graph.output.add(name=output_name)


def _list_opsets(nodes: list[onnx.NodeProto]) -> list[onnx.OperatorSetIdProto]:
    all_nodes = list(iterate_nodes(nodes))
    # Only TreeEnsemble needs version 5, which deprecates the tree operators of other converters.
    has_tree_ensemble = any(node.op_type == "TreeEnsemble" for node in all_nodes)
    versions = {"": OPSET, ML_DOMAIN: 5 if has_tree_ensemble else 4}
    domains = sorted({"", *(node.domain for node in all_nodes)})
    return [helper.make_opsetid(domain, versions.get(domain, 1)) for domain in domains]
