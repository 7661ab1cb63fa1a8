"""The table of generators.

A generator accepts a `NodeRng`, and returns the positional inputs and a dict of named arguments for
`build_node_model`. Arguments that the opset does not define are ignored.
"""

GENERATORS = {}


def register_generator(op_types):
    """Register the decorated function for each of the space-separated `op_types`."""

    def register(generator):
        GENERATORS.update(dict.fromkeys(op_types.split(), generator))
        return generator

    return register
