"""Write the table of operator schemas that `veronnx-onnx-ir` embeds, from the installed onnx.

The format is described in crates/onnx-ir/src/schema/mod.rs.
"""

import re
from pathlib import Path
from typing import Any

from onnx import checker, defs, helper

TABLE_FILE = Path(__file__).parents[1] / "crates/onnx-ir/src/schema/standard.tsv"


def format_type(type_string: str) -> str:
    """Format a type as `Fact` does: seq(tensor(float)) becomes seq(float)."""
    return re.sub(r"tensor\((\w+)\)", r"\1", type_string).replace(" ", "")


def format_parameter(parameter: defs.OpSchema.FormalParameter) -> str:
    option = defs.OpSchema.FormalParameterOption
    if parameter.option == option.Variadic and not parameter.is_homogeneous:
        suffix = "~"
    else:
        suffix = {option.Single: "", option.Optional: "?", option.Variadic: "*"}[parameter.option]
    return format_type(parameter.type_str) + suffix


def format_attribute(name: str, attribute: Any) -> str:
    """`attribute` is `Any`, since onnx's type stubs omit the integer value of its type."""
    suffix = "!" if attribute.required else ""
    return f"{name}={int(attribute.type)}{suffix}"


def format_type_constraint(constraint: defs.OpSchema.TypeConstraintParam) -> str:
    allowed_types = "|".join(map(format_type, constraint.allowed_type_strs))
    return f"{constraint.type_param_str}={allowed_types}"


def get_status(schema: defs.OpSchema) -> str:
    """Return "deprecated", "permissive" if the operator accepts undeclared attributes, or ""."""
    if schema.deprecated:
        return "deprecated"

    # The schema does not expose whether it is permissive, so test a node with onnx's checker.
    inputs = ["x"] * schema.min_input
    outputs = ["y"] * max(schema.min_output, 1)
    node = helper.make_node(schema.name, inputs, outputs, domain=schema.domain, undeclared=1)
    context = checker.C.CheckerContext()
    context.ir_version = 3
    context.opset_imports = {schema.domain: schema.since_version}
    try:
        checker.check_node(node, context)
    except checker.ValidationError:
        return ""
    return "permissive"


def format_row(schema: defs.OpSchema) -> str:
    attributes = sorted(schema.attributes.items())
    fields = [
        schema.domain,
        schema.name,
        str(schema.since_version),
        get_status(schema),
        " ".join([str(schema.min_input), *map(format_parameter, schema.inputs)]),
        " ".join([str(schema.min_output), *map(format_parameter, schema.outputs)]),
        " ".join(format_attribute(name, attribute) for name, attribute in attributes),
        " ".join(map(format_type_constraint, schema.type_constraints)),
    ]
    return "\t".join(fields)


def main() -> None:
    schemas = sorted(
        defs.get_all_schemas_with_history(),
        key=lambda schema: (schema.domain, schema.name, schema.since_version),
    )
    TABLE_FILE.write_text("".join(format_row(schema) + "\n" for schema in schemas))


if __name__ == "__main__":
    main()
