"""Converters for the estimators that are made of estimators."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from stacklite.adapters.flow import (
    CannotConvert,
    Flow,
    class_name,
    demand_indicators,
    entries,
    gives_frames,
    predictor_form,
    transformer_form,
    unknown_option,
)
from stacklite.adapters.sklearn.parts import Branch
from stacklite.adapters.sklearn.reshaping import INVERTIBLE
from stacklite.adapters.sklearn.transformers import FUNCTIONS, SCALERS
from stacklite.adapters.walk import opened
from stacklite.forms import Form, chain, concat
from stacklite.forms.builders import affine, columnwise, rounded, select


def in_turn(estimator: Any, method: str, flow: Flow) -> Form:
    *steps, last = branches_of(estimator)
    form, flow = _through(steps, flow)
    return chain(form, predictor_form(last.estimator, method, flow))


def transforming_in_turn(estimator: Any, flow: Flow) -> tuple[Form, Flow]:
    return _through(branches_of(estimator), flow)


def branches_of(estimator: Any) -> Sequence[Branch]:
    if (composite := opened(estimator)) is None:
        raise CannotConvert(f"this version of {class_name(estimator)} does not show its parts")
    return composite.branches


def _through(steps: Sequence[Branch], flow: Flow) -> tuple[Form, Flow]:
    forms = []
    for step in steps:
        form, flow = transformer_form(step.estimator, flow)
        forms.append(form)
    return chain(*forms), flow


def joined_transformers(estimator: Any, flow: Flow) -> tuple[Form, Flow]:
    branches, flows = [], []
    for step, name, columns, *_ in branches_of(estimator):
        positions = range(len(flow)) if columns is None else columns
        form, out = transformer_form(step, flow.take(positions))
        if (weight := (estimator.transformer_weights or {}).get(name)) is not None:
            dtype = out.as_floats()
            scaled = rounded(dtype, columnwise("multiply", np.array(weight, dtype)))
            form, out = chain(form, scaled), out.numbers(len(out), dtype, out.container)
        branches.append(chain(select(positions), form))
        flows.append(out)
    if not branches:
        raise CannotConvert(f"its {class_name(estimator)} drops every column")
    joined = Flow("array", tuple(column for out in flows for column in out.columns), flow.survey)
    if getattr(estimator, "sparse_output_", any(out.container == "sparse" for out in flows)):
        joined.as_numbers()
        joined = replace(joined, container="sparse")
    return concat(*branches), joined if gives_frames(estimator) else joined.in_one_array()


def transformed_target(estimator: Any, method: str, flow: Flow) -> Form:
    form, transformer = predictor_form(estimator.regressor_, method, flow), estimator.transformer_
    converter = (SCALERS | FUNCTIONS | INVERTIBLE).get(class_name(transformer))
    if converter is None:
        raise unknown_option(estimator, "transformer", type(transformer))
    predictions = flow.numbers(form.outputs(len(flow)))
    transformer_form(transformer, predictions)  # declines options that the converter does not know
    return chain(form, converter.convert(transformer, predictions, inverse=True)[0])


def one_per_output(estimator: Any, method: str, flow: Flow) -> Form:
    branches = []
    for inner in estimator.estimators_:
        form, classes = predictor_form(inner, method, flow), getattr(inner, "classes_", None)
        if classes is not None:
            demand_indicators([classes])
            # LightGBM gives two columns of probabilities even for one class.
            present = chain(select(range(len(classes))), affine(classes[:, None]))
            form = chain(form, present if method == "predict_proba" else columnwise("add", classes[0]))
        branches.append(form)
    return concat(*branches)


PIPELINE_OPTIONS = "memory steps transform_input verbose"
_JOINING = "n_jobs transformer_weights verbose verbose_feature_names_out "

PREDICTORS = {
    **entries("sklearn", "FrozenEstimator", in_turn, "estimator"),
    **entries("sklearn", "Pipeline", in_turn, PIPELINE_OPTIONS),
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
        in_turn,
        "cv error_score estimator n_iter n_jobs param_distributions param_grid pre_dispatch random_state "
        "refit return_train_score scoring verbose",
    ),
}
TRANSFORMERS = {
    **entries("sklearn", "FrozenEstimator", transforming_in_turn, "estimator"),
    **entries("sklearn", "Pipeline", transforming_in_turn, PIPELINE_OPTIONS),
    **entries(
        "sklearn",
        "ColumnTransformer",
        joined_transformers,
        _JOINING + "force_int_remainder_cols remainder sparse_threshold transformers",
    ),
    **entries("sklearn", "FeatureUnion", joined_transformers, _JOINING + "transformer_list"),
}
