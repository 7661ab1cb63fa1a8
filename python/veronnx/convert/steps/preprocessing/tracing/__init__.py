"""Converts a Python function of an array or a DataFrame, by calling it with a symbolic argument.

Each operation runs twice: on the sample of its operands, so that NumPy or pandas determines the
result's shape, types and column names, and on their values in the graph.
"""
