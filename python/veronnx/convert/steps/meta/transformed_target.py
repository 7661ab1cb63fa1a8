"""TransformedTargetRegressor."""

from __future__ import annotations

from sklearn.compose import TransformedTargetRegressor

from veronnx.convert.dispatch import register_predictor
from veronnx.convert.outputs import Outputs
from veronnx.convert.steps.meta.members import convert_member
from veronnx.convert.steps.preprocessing.inverse import convert_inverse_transformer
from veronnx.convert.table import Table


@register_predictor(TransformedTargetRegressor)
def convert_transformed_target(regressor: TransformedTargetRegressor, table: Table) -> Outputs:
    predictions = convert_member(regressor.regressor_, table).compute_output("predict")
    sample = table.call(regressor.regressor_.predict)
    targets = Table.from_matrix(predictions.cast(sample.dtype), sample.reshape(len(sample), -1))
    inverse = convert_inverse_transformer(regressor.transformer_, targets)
    return Outputs(predictions=inverse.to_matrix())
