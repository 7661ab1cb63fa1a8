"""Reads the columns of a table as free text, as opposed to categories."""

from __future__ import annotations

from onnx import numpy_helper

from veronnx.convert.graph import STRING, Value
from veronnx.convert.table import Block, Table


def read_free_text(table: Table) -> Value:
    """Return the string matrix of `table`, whose input columns then have no missing category.

    Otherwise, binding a table would replace an empty document or "NA" with `Graph.missing_text`.
    """
    matrix = table.to_matrix(STRING)
    for block in table.blocks:
        table.graph.free_text_columns.update(_find_input_columns(block))
    return matrix


def _find_input_columns(block: Block) -> list[tuple[str, int]]:
    """Return the input name and the index of each column, if `block` is selected from an input."""
    graph = block.value.graph
    producers = {node.output[0]: node for node in graph.nodes}
    constants = {tensor.name: tensor for tensor in graph.initializers}

    name = block.value.name
    indices = list(range(block.width))
    while name in producers:
        node = producers[name]
        if node.op_type == "Gather" and node.input[1] in constants:
            indices = numpy_helper.to_array(constants[node.input[1]])[indices].tolist()
        elif node.op_type != "Reshape":
            return []
        name = node.input[0]
    return [(name, index) for index in indices]
