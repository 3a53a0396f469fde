"""Converters for the estimators that are made of estimators."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from stacklite.adapters.flow import (
    CannotConvert,
    Flow,
    affine,
    columnwise,
    entries,
    gives_frames,
    predictor_form,
    private,
    rounded,
    select,
    transformer_form,
    unknown_option,
)
from stacklite.adapters.sklearn.encoders import in_one_array
from stacklite.adapters.sklearn.transformers import FUNCTIONS, SCALERS
from stacklite.data.tables import library_of
from stacklite.forms.base import Form
from stacklite.forms.compose import chain, concat


def pipeline(estimator: Any, method: str, flow: Flow) -> Form:
    form, flow = _in_turn(estimator.steps[:-1], flow)
    return chain(form, predictor_form(estimator.steps[-1][1], method, flow))


def transforming_pipeline(estimator: Any, flow: Flow) -> tuple[Form, Flow]:
    return _in_turn(estimator.steps, flow)


def _in_turn(steps: Iterable[tuple[str, Any]], flow: Flow) -> tuple[Form, Flow]:
    forms = []
    for _, step in steps:
        form, flow = transformer_form(step, flow)
        forms.append(form)
    return chain(*forms), flow


def column_transformer(estimator: Any, flow: Flow) -> tuple[Form, Flow]:
    positions = private(estimator, "_transformer_to_input_indices")
    parts = [
        (name, step, positions[name]) for name, step, _ in estimator.transformers_ if len(positions[name])
    ]
    return _side_by_side(estimator, parts, flow, estimator.sparse_output_)


def feature_union(estimator: Any, flow: Flow) -> tuple[Form, Flow]:
    parts = [(name, step, range(len(flow))) for name, step in estimator.transformer_list]
    return _side_by_side(estimator, parts, flow, None)


def _side_by_side(estimator: Any, parts: list[Any], flow: Flow, sparse: bool | None) -> tuple[Form, Flow]:
    """`sparse` says whether the result is; None, if it is whenever a part is."""
    branches, flows = [], []
    for name, step, positions in parts:
        if isinstance(step, str) and step == "drop":
            continue
        form, out = transformer_form(step, flow.take(positions))
        if (weight := (estimator.transformer_weights or {}).get(name)) is not None:
            dtype = out.as_floats()
            scaled = rounded(dtype, columnwise("multiply", np.array(weight, dtype)))
            form, out = chain(form, scaled), out.numbers(len(out), dtype, out.container)
        branches.append(chain(select(positions), form))
        flows.append(out)
    if not branches:
        raise CannotConvert(f"its {type(estimator).__name__} drops every column")
    joined = Flow("array", tuple(column for out in flows for column in out.columns), flow.survey)
    if any(out.container == "sparse" for out in flows) if sparse is None else sparse:
        joined.as_numbers()
        joined = replace(joined, container="sparse")
    return concat(*branches), joined if gives_frames(estimator) else in_one_array(joined)


def transformed_target(estimator: Any, method: str, flow: Flow) -> Form:
    form, transformer = predictor_form(estimator.regressor_, method, flow), estimator.transformer_
    converter = (SCALERS | FUNCTIONS).get(f"{library_of(transformer)}.{type(transformer).__qualname__}")
    if converter is None:
        raise unknown_option(estimator, "transformer", type(transformer))
    predictions = flow.numbers(form.outputs(len(flow)))
    transformer_form(transformer, predictions)  # declines options that the converter does not know
    return chain(form, converter.convert(transformer, predictions, inverse=True)[0])


def one_per_output(estimator: Any, method: str, flow: Flow) -> Form:
    branches = []
    for inner in estimator.estimators_:
        form, classes = predictor_form(inner, method, flow), getattr(inner, "classes_", None)
        if classes is not None and classes.tolist() not in ([0], [1], [0, 1]):
            raise CannotConvert("it has several outputs with classes other than 0 and 1")
        if classes is not None and method == "predict_proba":  # LightGBM gives two columns even for one class
            form = chain(form, select(range(len(classes))), affine(classes[:, None]))
        elif classes is not None:
            form = chain(form, columnwise("add", classes[0]))
        branches.append(form)
    return concat(*branches)


def search(estimator: Any, method: str, flow: Flow) -> Form:
    return predictor_form(estimator.best_estimator_, method, flow)


def frozen(estimator: Any, method: str, flow: Flow) -> Form:
    return predictor_form(estimator.estimator, method, flow)


def frozen_transformer(estimator: Any, flow: Flow) -> tuple[Form, Flow]:
    return transformer_form(estimator.estimator, flow)


_PIPELINE = "memory steps transform_input verbose"
_JOINING = "n_jobs transformer_weights verbose verbose_feature_names_out "

PREDICTORS = {
    **entries("sklearn", "FrozenEstimator", frozen, "estimator"),
    **entries("sklearn", "Pipeline", pipeline, _PIPELINE),
    **entries(
        "sklearn",
        "TransformedTargetRegressor",
        transformed_target,
        "check_inverse func inverse_func regressor transformer",
    ),
    **entries("sklearn", "MultiOutputClassifier MultiOutputRegressor", one_per_output, "estimator n_jobs"),
    **entries(
        "sklearn",
        "GridSearchCV RandomizedSearchCV",
        search,
        "cv error_score estimator n_iter n_jobs param_distributions param_grid pre_dispatch random_state "
        "refit return_train_score scoring verbose",
    ),
}
TRANSFORMERS = {
    **entries("sklearn", "FrozenEstimator", frozen_transformer, "estimator"),
    **entries("sklearn", "Pipeline", transforming_pipeline, _PIPELINE),
    **entries(
        "sklearn",
        "ColumnTransformer",
        column_transformer,
        _JOINING + "force_int_remainder_cols remainder sparse_threshold transformers",
    ),
    **entries("sklearn", "FeatureUnion", feature_union, _JOINING + "transformer_list"),
}
