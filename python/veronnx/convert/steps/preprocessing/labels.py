"""LabelEncoder and LabelBinarizer."""

from __future__ import annotations

import numpy as np
from sklearn.preprocessing import LabelBinarizer, LabelEncoder

from veronnx.convert.dispatch import register_transformer
from veronnx.convert.graph import Value
from veronnx.convert.steps.preprocessing.categories import UNKNOWN_CODE, CategoryLookup
from veronnx.convert.table import Table


@register_transformer(LabelEncoder)
def convert_label_encoder(encoder: LabelEncoder, table: Table) -> Value:
    classes = encoder.classes_
    if classes.dtype.kind in "biuf":
        table = Table.from_matrix(table.to_matrix(classes.dtype), table.sample)
    indices = _find_class_indices(classes, table)
    if classes.dtype.kind == "U":
        indices = indices.apply("Max", _find_truncated_class_indices(classes, table.get_column(0)))
    return indices


@register_transformer(LabelBinarizer)
def convert_label_binarizer(binarizer: LabelBinarizer, table: Table) -> Value:
    class_count = len(binarizer.classes_)
    if table.width > 1:
        is_positive = table.to_matrix().cast(np.bool_)
    else:
        # At most two classes give one column, for the second class.
        output_classes = np.arange(class_count) if class_count > 2 else [1]
        is_positive = _find_class_indices(binarizer.classes_, table).apply("Equal", output_classes)
    return is_positive.where(binarizer.pos_label, table.graph.add_constant(binarizer.neg_label))


def _find_class_indices(classes: np.ndarray, table: Table) -> Value:
    return CategoryLookup(table, 0, classes).map_to_values(np.arange(len(classes)), UNKNOWN_CODE)


def _find_truncated_class_indices(classes: np.ndarray, labels: Value) -> Value:
    """Return the index of the class that a label equals once it is cut to the width of `classes`.

    scikit-learn converts labels to the fixed-width type of `classes`. Each pattern gives one bit.
    """
    width = classes.dtype.itemsize // np.dtype("U1").itemsize
    patterns = {
        index - UNKNOWN_CODE: "".join(f"\\x{{{ord(character):x}}}" for character in label)
        for index, label in enumerate(classes)
        if len(label) == width
    }
    indices = labels.graph.add_constant(UNKNOWN_CODE, np.int64)
    for bit in range(len(classes).bit_length()):
        if prefixes := [pattern for code, pattern in patterns.items() if code >> bit & 1]:
            is_match = labels.apply("RegexFullMatch", pattern=f"(?s)(?:{'|'.join(prefixes)}).+")
            indices = is_match.cast(np.int64) * (1 << bit) + indices
    return indices
