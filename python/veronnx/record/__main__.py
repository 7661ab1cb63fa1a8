"""Record scenarios for `veronnx validate`."""

from __future__ import annotations

import argparse
import sys
import warnings
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from veronnx.errors import Error

MAX_SEED = 2**32 - 1


def _parse_names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def _parse_integer_ranges(text: str) -> list[int]:
    """Parse a list such as `4,20` or `13-17` to sorted, distinct integers."""
    integers: set[int] = set()
    for range_text in _parse_names(text):
        bounds = [_parse_positive_integer(bound) for bound in range_text.split("-", 1)]
        integers.update(range(min(bounds), max(bounds) + 1))
    if not integers:
        raise argparse.ArgumentTypeError(f"'{text}' contains no integers")
    return sorted(integers)


def _parse_positive_integer(text: str) -> int:
    if not text.strip().isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"'{text}' is not a positive integer")
    return int(text)


def _parse_seed(text: str) -> int:
    if not text.isdecimal() or int(text) > MAX_SEED:
        raise argparse.ArgumentTypeError(f"'{text}' is not an integer from 0 to {MAX_SEED}")
    return int(text)


def _parse_choices(text: str, choices: tuple[str, str]) -> list[str]:
    names = sorted(set(_parse_names(text.lower())))
    if not names or not set(choices).issuperset(names):
        raise argparse.ArgumentTypeError(f"expected {', '.join(choices)} or both")
    return names


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m veronnx.record", description=__doc__)
    subparsers = parser.add_subparsers(dest="source", required=True)

    suite_parser = subparsers.add_parser("onnx", help="ONNX's backend test suite")
    suite_parser.add_argument("output_directory", type=Path, metavar="DIR")

    sweep_parser = subparsers.add_parser(
        "sklearn",
        help="the estimators of scikit-learn, XGBoost, LightGBM and CatBoost",
        description="Fit, convert and save every estimator. A second run resumes the first.",
    )
    _add_sweep_arguments(sweep_parser)
    return parser


def _add_sweep_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("output_directory", type=Path, metavar="DIR")
    parser.add_argument(
        "--models",
        type=_parse_names,
        default=["*"],
        help="estimator names or glob patterns, such as 'SVC,*Forest*'",
    )
    parser.add_argument(
        "--skip-models",
        type=_parse_names,
        default=[],
        metavar="MODELS",
        help="estimator names or glob patterns to exclude",
    )
    parser.add_argument(
        "--problems",
        type=_parse_names,
        default=["*"],
        help="problem names or glob patterns, such as 'b-cl,*-reg'",
    )
    parser.add_argument(
        "--features", type=_parse_integer_ranges, default=[4], help="feature counts (default: 4)"
    )
    parser.add_argument(
        "--dtypes",
        type=partial(_parse_choices, choices=("float32", "float64")),
        default=["float32", "float64"],
        help="floating-point types (default: float32,float64)",
    )
    parser.add_argument(
        "--converters",
        type=partial(_parse_choices, choices=("library", "veronnx")),
        default=["library"],
        help="the usual converter of each library, veronnx.to_onnx, or both (default: library)",
    )
    parser.add_argument(
        "--opsets",
        type=_parse_integer_ranges,
        help="opsets of the library converters, such as '13,18-22' (default: skl2onnx's latest)",
    )
    parser.add_argument(
        "--seed",
        type=_parse_seed,
        default=0,
        help="random seed of the data and of every estimator (default: 0)",
    )
    parser.add_argument(
        "--no-timings", action="store_true", help="do not time the training libraries"
    )
    parser.add_argument(
        "--jobs",
        type=_parse_positive_integer,
        default=1,
        help="number of worker processes; more than 1 adds noise to the timings",
    )
    parser.add_argument(
        "--timeout",
        type=_parse_positive_integer,
        default=30,
        help="timeout of each stage in seconds (default: 30)",
    )


def _record_scenarios(arguments: argparse.Namespace) -> str:
    """Record the scenarios that `arguments` select, and return a one-line summary."""
    if arguments.source == "onnx":
        from veronnx.record.onnx_suite import record_suite

        return f"{record_suite(arguments.output_directory)} recorded"

    from veronnx.library_converters import get_latest_opset
    from veronnx.record.sweep import Sweep

    latest_opset = get_latest_opset()
    opsets = arguments.opsets or [latest_opset]
    if opsets[-1] > latest_opset:
        raise ValueError(
            f"--opsets has {opsets[-1]}, but the latest opset of skl2onnx is {latest_opset}"
        )
    sweep = Sweep(
        output_directory=arguments.output_directory,
        model_patterns=arguments.models,
        skipped_model_patterns=arguments.skip_models,
        problem_patterns=arguments.problems,
        feature_counts=arguments.features,
        dtypes=arguments.dtypes,
        converters=arguments.converters,
        opsets=opsets,
        seed=arguments.seed,
        is_timed=not arguments.no_timings,
    )
    status_counts = sweep.record_scenarios(arguments.jobs, arguments.timeout)
    return ", ".join(f"{count} {status}" for status, count in status_counts.most_common())


def main(args: Sequence[str] | None = None) -> int:
    """Run the command and return its exit status."""
    arguments = _build_parser().parse_args(args)
    # Deprecated estimators warn on every construction.
    warnings.simplefilter("ignore", FutureWarning)
    try:
        print(f"{arguments.output_directory}: {_record_scenarios(arguments)}")
    except ModuleNotFoundError as error:
        print(f"error: {error}. Install veronnx with the extra 'record'", file=sys.stderr)
        return 2
    except (Error, ValueError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("Interrupted. Run the same command to resume.", file=sys.stderr)
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main())
