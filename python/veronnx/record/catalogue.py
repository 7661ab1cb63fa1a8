"""Lists every estimator, with the problems, parameters and converter options to record."""

from __future__ import annotations

import importlib.util
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from skl2onnx._supported_operators import sklearn_operator_name_map
from skl2onnx.common._registration import _converter_pool
from sklearn import base, feature_selection
from sklearn.utils import all_estimators, get_tags

from veronnx.convert.dispatch import has_own_converter
from veronnx.estimators import ConverterOptions, get_final_step
from veronnx.record.variants import (
    BOOSTER_MODULES,
    PROBLEM_OVERRIDES,
    UNSUITED_ESTIMATORS,
    VARIANTS,
    Variant,
)

#: The converter options that the sweep varies, each with its non-default value.
SWEPT_OPTIONS = {
    "zipmap": False,
    "raw_scores": True,
    "optim": "cdist",
    "score_samples": True,
    "return_std": True,
}


@dataclass(frozen=True)
class EstimatorSpec:
    """One variant of one estimator class."""

    name: str
    variant_name: str

    @property
    def variant(self) -> Variant:
        return VARIANTS.get(self.name, {}).get(self.variant_name, Variant())

    def build_estimator(self, seed: int) -> Any:
        """Return the unfitted estimator, with every nested `random_state` set to `seed`."""
        if self.name in BOOSTER_MODULES:
            booster_class = getattr(importlib.import_module(BOOSTER_MODULES[self.name]), self.name)
            return booster_class(random_state=seed, **self.variant.parameters)
        estimator = base.clone(_get_sklearn_classes()[self.name](**self.variant.parameters))
        seed_parameters = [name for name in estimator.get_params() if name.endswith("random_state")]
        return estimator.set_params(**dict.fromkeys(seed_parameters, seed))

    def get_skip_reason(self, converter: str) -> str | None:
        """Return why the estimator cannot be recorded, or None if it can."""
        if self.name in BOOSTER_MODULES:
            module = BOOSTER_MODULES[self.name]
            return None if importlib.util.find_spec(module) else f"{module} is not installed"
        estimator_class = _get_sklearn_classes()[self.name]
        if estimator_class in sklearn_operator_name_map:
            return None
        if converter == "library":
            return f"skl2onnx has no converter for {self.name}"
        if not has_own_converter(estimator_class):
            return f"veronnx has no converter for {self.name}"
        return UNSUITED_ESTIMATORS.get(self.name)

    def list_problems(self) -> Sequence[str]:
        return (
            self.variant.problems
            or PROBLEM_OVERRIDES.get(self.name)
            or _list_default_problems(self.build_estimator(seed=0))
        )

    def list_option_sets(self, converter: str, problem: str) -> list[ConverterOptions]:
        """Return the converter's defaults, then one set per supported option in `SWEPT_OPTIONS`."""
        estimator = self.build_estimator(seed=0)
        allowed_options = _get_allowed_options(estimator)
        # ZipMap maps classes to probabilities, so it is disabled for other kinds of score.
        base_options = {"zipmap": False} if "zipmap" in allowed_options else {}
        option_sets: list[ConverterOptions] = [{}]
        for name, value in SWEPT_OPTIONS.items():
            if name in allowed_options:
                option_sets.append({**base_options, name: value})

        has_scores = hasattr(estimator, "predict_proba") or hasattr(estimator, "decision_function")
        if converter == "veronnx" and base_options and has_scores and problem != "m-label":
            # The counterpart of skl2onnx's default export.
            option_sets[0] = {"zipmap": True}
        return option_sets


@cache
def _get_sklearn_classes() -> Mapping[str, type]:
    return dict(all_estimators())


def list_estimator_specs() -> list[EstimatorSpec]:
    """Return every variant of every scikit-learn estimator and booster."""
    return [
        EstimatorSpec(name, variant_name)
        for name in sorted([*_get_sklearn_classes(), *BOOSTER_MODULES])
        for variant_name in VARIANTS.get(name, ["default"])
    ]


def _list_default_problems(estimator: Any) -> list[str]:
    """Select problems by the scikit-learn tags of `estimator`."""
    tags = get_tags(estimator)
    if isinstance(estimator, feature_selection.SelectorMixin):
        return ["num+y-tr-cl"]
    if base.is_classifier(estimator):
        is_supported = {
            "b-cl": True,
            "m-cl": tags.classifier_tags.multi_class,
            "m-cl-str": tags.classifier_tags.multi_class,
            "m-label": tags.classifier_tags.multi_label,
            "b-cl-nan": tags.input_tags.allow_nan,
        }
        return [problem for problem in is_supported if is_supported[problem]]
    if base.is_regressor(estimator):
        is_supported = {
            "b-reg": tags.target_tags.single_output,
            "m-reg": tags.target_tags.multi_output,
            "b-reg-nan": tags.input_tags.allow_nan,
        }
        return [problem for problem in is_supported if is_supported[problem]]
    if base.is_clusterer(estimator):
        return ["cluster"]
    if base.is_outlier_detector(estimator):
        return ["outlier"]
    if hasattr(estimator, "predict_proba"):
        return ["mix"]
    return ["num+y-tr-cl" if tags.target_tags.required else "num-tr"]


def _get_allowed_options(estimator: Any) -> set[str]:
    step = get_final_step(estimator)
    if type(step).__name__ == "LGBMClassifier":
        return {"zipmap"}
    converter = _converter_pool.get(sklearn_operator_name_map.get(type(step)))
    allowed_options = set((converter and converter.get_allowed_options()) or ())
    if not hasattr(step, "decision_function"):
        allowed_options.discard("raw_scores")
    return allowed_options
