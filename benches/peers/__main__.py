"""Train the models, check their outputs, and time veronnx against other inference libraries."""

from __future__ import annotations

import argparse
import json
import sys
import warnings
from fnmatch import fnmatch

from threadpoolctl import threadpool_limits

from peers.models import MODEL_SPECS, SCENARIO_DIRECTORY, load_or_train_model

#: The model of the loading benchmark: a forest of over a million nodes.
LARGEST_MODEL_NAME = "extra_trees_multiclass"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=["*"], help="model names or glob patterns")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--quick", action="store_true", help="compare only with onnxruntime")
    parser.add_argument("--train-only", action="store_true", help="train the models and exit")
    arguments = parser.parse_args()
    model_names = [
        name for name in MODEL_SPECS if any(fnmatch(name, pattern) for pattern in arguments.models)
    ]
    if not model_names:
        parser.error(f"no model matches; the models are {', '.join(MODEL_SPECS)}")

    warnings.simplefilter("ignore")
    for name in model_names:
        load_or_train_model(name)
    if arguments.train_only:
        return

    # Imported here, so that training works without the peer libraries.
    from peers import loading, summary
    from peers.benchmark import benchmark_model

    results = {}
    with threadpool_limits(arguments.threads):
        for name in model_names:
            print(f"timing {name}", file=sys.stderr)
            results[name] = benchmark_model(name, arguments.threads, arguments.quick)

    output_stem = SCENARIO_DIRECTORY.parent / f"peers-{arguments.threads}-threads"
    output_stem.with_suffix(".json").write_text(json.dumps(results, indent=2))
    summary.save_plot(results, output_stem.with_suffix(".png"))
    print(*summary.format_tables(results), sep="\n")
    if LARGEST_MODEL_NAME in model_names:
        model_file = SCENARIO_DIRECTORY / LARGEST_MODEL_NAME / "model.onnx"
        print("", *loading.benchmark_loading(model_file), sep="\n")


if __name__ == "__main__":
    main()
