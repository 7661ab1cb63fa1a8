"""Reads pairs of a PFA document and rows as JSON from stdin, and prints Titus's outputs as JSON."""

import inspect
import json
import sys

# Python 3.11 has dropped this function, which Titus calls as it is imported.
inspect.getargspec = inspect.getfullargspec

from titus.genpy import PFAEngine  # noqa: E402


def score_rows(document, rows):
    try:
        (engine,) = PFAEngine.fromJson(document)
        return [engine.action(row) for row in rows]
    except Exception as error:
        return repr(error)


json.dump([score_rows(document, rows) for document, rows in json.load(sys.stdin)], sys.stdout)
