"""Neighbor searches, neighbor graphs and LocalOutlierFactor."""

from __future__ import annotations

import numpy as np
from sklearn.neighbors import (
    KNeighborsTransformer,
    LocalOutlierFactor,
    NearestNeighbors,
    RadiusNeighborsTransformer,
)

from veronnx.convert.dispatch import register_predictor, register_transformer
from veronnx.convert.functions import fill_like
from veronnx.convert.graph import Value
from veronnx.convert.outputs import Outputs
from veronnx.convert.steps.neighbors.search import find_nearest_points, find_points_in_radius
from veronnx.convert.steps.numeric.links import select_outlier_labels
from veronnx.convert.table import Table
from veronnx.errors import UnsupportedModel

#: LocalOutlierFactor adds this to each mean distance, which keeps the densities finite.
_DISTANCE_OFFSET = 1e-10


@register_predictor(NearestNeighbors)
def convert_nearest_neighbors(estimator: NearestNeighbors, table: Table) -> Outputs:
    distances, indices = find_nearest_points(estimator, table, estimator.n_neighbors)
    return Outputs(distances=distances.cast(table.float_dtype), neighbor_indices=indices)


@register_transformer(KNeighborsTransformer)
def convert_nearest_neighbors_transformer(
    transformer: KNeighborsTransformer, table: Table
) -> Value:
    has_distances = transformer.mode == "distance"
    # A graph of distances has one more neighbor, since a training row is its own neighbor.
    neighbor_count = transformer.n_neighbors + int(has_distances)
    distances, indices = find_nearest_points(transformer, table, neighbor_count)
    entries = distances if has_distances else fill_like(distances, 1.0)
    zeros = distances.repeat_row(np.zeros(transformer.n_samples_fit_), np.float64)
    return zeros.apply("ScatterElements", indices, entries, axis=1)


@register_transformer(RadiusNeighborsTransformer)
def convert_radius_neighbors_transformer(
    transformer: RadiusNeighborsTransformer, table: Table
) -> Value:
    distances, is_neighbor = find_points_in_radius(transformer, table)
    if transformer.mode == "distance":
        return is_neighbor.where(distances, 0)
    return is_neighbor.cast(np.float64)


@register_predictor(LocalOutlierFactor)
def convert_local_outlier_factor(detector: LocalOutlierFactor, table: Table) -> Outputs:
    if not detector.novelty:
        raise UnsupportedModel("novelty=False does not predict new rows")
    distances, indices = find_nearest_points(detector, table, detector.n_neighbors_)

    def gather_neighbor_values(values: np.ndarray) -> Value:
        return table.graph.add_constant(values, distances.dtype).apply("Gather", indices, axis=0)

    neighborhood_radii = gather_neighbor_values(
        detector._distances_fit_X_[:, detector.n_neighbors_ - 1]
    )
    mean_distances = distances.apply("Max", neighborhood_radii).reduce("ReduceMean")
    mean_densities = gather_neighbor_values(detector._lrd).reduce("ReduceMean")
    sample_scores = -(mean_densities * (mean_distances + _DISTANCE_OFFSET))
    decision_scores = sample_scores - detector.offset_
    return Outputs(
        predictions=select_outlier_labels(decision_scores >= 0),
        decision_scores=decision_scores.cast(table.float_dtype),
        sample_scores=sample_scores.cast(table.float_dtype),
    )
