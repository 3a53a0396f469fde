"""The table of all converters, and `convert`, which turns a fitted estimator into an array model."""

from typing import Any

from stacklite.adapters import own, starter, supplied
from stacklite.adapters.catboost import converter as catboost
from stacklite.adapters.flow import CannotConvert, Column, Flow, NeedsValues, Survey, predictor_form
from stacklite.adapters.imblearn import converter as imblearn
from stacklite.adapters.lightgbm import converter as lightgbm
from stacklite.adapters.sklearn import (
    calibration,
    composites,
    encoders,
    ensembles,
    forests,
    kernels,
    linear,
    nearest,
    reshaping,
    text,
    transformers,
)
from stacklite.adapters.xgboost import converter as xgboost
from stacklite.data.schema import ColumnType, Schema
from stacklite.forms.model import ArrayModel, Vocabulary

_MODULES = (
    calibration,
    catboost,
    composites,
    encoders,
    ensembles,
    forests,
    imblearn,
    kernels,
    lightgbm,
    linear,
    nearest,
    own,
    starter,
    reshaping,
    text,
    transformers,
    supplied,
    xgboost,
)
PREDICTORS = {key: row for module in _MODULES for key, row in getattr(module, "PREDICTORS", {}).items()}
TRANSFORMERS = {key: row for module in _MODULES for key, row in getattr(module, "TRANSFORMERS", {}).items()}


def convert(estimator: Any, method: str, schema: Schema) -> tuple[ArrayModel, bool]:
    """Convert one method of an estimator that was fitted on a table of this schema, or raise CannotConvert.

    Returns
    -------
    model : ArrayModel
    float32 : bool
        Whether the estimator computes in float32, so that the two agree only to that precision.
    """
    by_value: set[int] = set()
    while True:
        survey = Survey(schema, PREDICTORS, TRANSFORMERS)
        try:
            form = predictor_form(
                estimator, method, Flow(schema.container, _flow_columns(schema, by_value), survey)
            )
            break
        except NeedsValues as needed:
            by_value.update(needed.args)
    words = {p: tuple(codes)[len(schema.types[p].levels) :] for p, codes in sorted(survey.codes.items())}
    vocabularies = tuple(Vocabulary(p, tuple(map(str, new))) for p, new in words.items() if new)
    model = ArrayModel(form, len(schema), vocabularies, tuple(sorted(by_value)))
    try:
        model.check(schema)
    except ValueError as error:
        raise CannotConvert(f"its fitted state does not fit a form ({error})") from error
    return model, survey.float32


def _flow_columns(schema: Schema, by_value: set[int]) -> tuple[Column, ...]:
    numbers = {fitted.dtype: Column("number", fitted.dtype) for fitted in schema.distinct}
    return tuple(
        numbers[fitted.dtype] if fitted.kind == "number" else _coded_column(fitted, p, p in by_value)
        for p, fitted in enumerate(schema.types)
    )


def _coded_column(fitted: ColumnType, position: int, by_value: bool) -> Column:
    if by_value:
        return Column(fitted.kind, "float64")
    return Column(fitted.kind, "object", position if fitted.kind in ("category", "text") else None)
