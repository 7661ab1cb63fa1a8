"""Seeded generators of valid nodes, by operator name."""

from . import data_movement, elementwise, layers, matrix, reductions  # noqa: F401
from .registry import GENERATORS
from .rng import NodeRng

__all__ = ["GENERATORS", "NodeRng"]
