"""Converters for scikit-learn's transformers of numbers."""

from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from stacklite.adapters.flow import CannotConvert, Column, Flow, entries, unknown_option
from stacklite.forms import Finite, Form, Link, chain
from stacklite.forms.builders import affine, columnwise, on_columns, rounded, select

_FUNCTIONS = {
    getattr(np, name): name
    for name in ("abs", "arcsinh", "exp", "expm1", "log", "log1p", "sinh", "sqrt", "square", "tanh")
}


def scaler(estimator: Any, flow: Flow, inverse: bool = False) -> tuple[Form, Flow]:
    """Take the scaler's own steps in its own order, because a tree after it must get the very same bits."""
    dtype, sparse = flow.as_floats(), flow.container == "sparse"
    steps = _scaling(estimator)
    if inverse:
        undo = {"multiply": "divide", "divide": "multiply", "add": "add"}
        steps = [(undo[name], -operand if name == "add" else operand) for name, operand in reversed(steps)]
    elif sparse:
        steps = [("multiply", 1 / operand) for _, operand in steps]
    elif dtype == "float32" and type(estimator).__name__ == "StandardScaler" and _rounds_its_statistics():
        steps = [(name, operand.astype(np.float32)) for name, operand in steps]
    if getattr(estimator, "clip", False) and not inverse:
        steps += zip(("maximum", "minimum"), getattr(estimator, "feature_range", (-1, 1)))
    form = chain(Finite(True), rounded(dtype, *(columnwise(*step) for step in steps)))
    return form, flow.numbers(len(flow), dtype, "sparse" if sparse else "array")


def _scaling(estimator: Any) -> list[tuple[str, Any]]:
    kind = type(estimator).__name__
    if kind == "MinMaxScaler":
        return [("multiply", estimator.scale_), ("add", estimator.min_)]
    center = getattr(estimator, "mean_" if getattr(estimator, "with_mean", False) else "center_", None)
    steps = [("add", -center)] if center is not None else []
    return steps + ([("divide", estimator.scale_)] if estimator.scale_ is not None else [])


@cache
def _rounds_its_statistics() -> bool:
    """Tell whether this version's StandardScaler rounds its mean to float32 for float32 input."""
    from sklearn import config_context
    from sklearn.preprocessing import StandardScaler

    with config_context(transform_output="default"):
        fitted = StandardScaler(with_std=False).fit([[0.1]])
        return bool(fitted.transform(np.full((1, 1), 0.1, np.float32))[0, 0] == 0)


def function(estimator: Any, flow: Flow, inverse: bool = False) -> tuple[Form, Flow]:
    func = estimator.inverse_func if inverse else estimator.func
    given = (estimator.inv_kw_args if inverse else estimator.kw_args) or {}
    check: Form = chain()
    if estimator.validate:
        flow.as_numbers()
        check, flow = Finite(False), flow.in_one_array()
    # One column as a vector, which is what a text vectorizer needs after an imputer.
    flattens = (func is np.ravel and not given) or (func is np.reshape and list(given.values()) == [-1])
    if func is None or (flattens and len(flow) == 1):
        return check, flow
    flow.as_numbers()
    if func in (np.float32, np.float64) or (
        func in (np.asarray, np.array, np.astype) and set(given) == {"dtype"}
    ):
        dtype = np.dtype(given.get("dtype", func)).name
        if dtype in ("float32", "float64") and flow.container != "sparse":
            return chain(check, rounded(dtype, chain())), flow.numbers(len(flow), dtype)
    if func is np.clip and set(given) <= {"a_min", "a_max", "min", "max"}:
        bounds = {"maximum" if "min" in key else "minimum": b for key, b in given.items() if b is not None}
        step = chain(*(columnwise(name, bounds[name]) for name in sorted(bounds)))
    elif isinstance(func, np.ufunc) and func in _FUNCTIONS and not given:
        step = Link(_FUNCTIONS[func])
    else:
        raise unknown_option(estimator, "inverse_func" if inverse else "func", func)
    if any(np.dtype(column.dtype).itemsize < 4 for column in flow.distinct):
        raise CannotConvert("numpy applies its function to booleans or short integers in low precision")
    # Each column of a frame keeps its own precision.
    singles = [p for p, column in enumerate(flow.columns) if column.dtype == "float32"]
    flow.survey.float32 |= bool(singles)
    columns = tuple(Column("number", "float32" if c.dtype == "float32" else "float64") for c in flow.columns)
    return chain(check, step, on_columns(Link("float32"), singles, len(flow))), replace(flow, columns=columns)


def projection(estimator: Any, flow: Flow) -> tuple[Form, Flow]:
    dtype, components = flow.as_floats(), estimator.components_.astype(np.float64)
    flow.survey.inexact = True
    form: Form = affine(components.T, -(components @ estimator.mean_) if hasattr(estimator, "mean_") else 0)
    if getattr(estimator, "whiten", False):
        scale = np.sqrt(estimator.explained_variance_)
        form = chain(form, columnwise("divide", np.maximum(scale, np.finfo(scale.dtype).eps)))
    return chain(Finite(False), rounded(dtype, form)), flow.numbers(len(components), dtype)


def selector(estimator: Any, flow: Flow) -> tuple[Form, Flow]:
    flow.as_numbers()
    kept = estimator.get_support(indices=True)
    takes_all = estimator.__sklearn_tags__().input_tags.allow_nan
    return chain(chain() if takes_all else Finite(False), select(kept)), flow.in_one_array().take(kept)


SCALERS = entries(
    "sklearn",
    "MaxAbsScaler MinMaxScaler RobustScaler StandardScaler",
    scaler,
    "clip copy feature_range quantile_range unit_variance with_centering with_mean with_scaling with_std",
)
FUNCTIONS = entries(
    "sklearn",
    "FunctionTransformer",
    function,
    "accept_sparse check_inverse feature_names_out func inv_kw_args inverse_func kw_args validate",
)
TRANSFORMERS = {
    **SCALERS,
    **FUNCTIONS,
    **entries(
        "sklearn",
        "PCA TruncatedSVD",
        projection,
        "algorithm copy iterated_power n_components n_iter n_oversamples power_iteration_normalizer "
        "random_state svd_solver tol whiten",
    ),
    **entries(
        "sklearn",
        "RFE SelectFromModel SelectKBest SelectPercentile VarianceThreshold",
        selector,
        "estimator importance_getter k max_features n_features_to_select norm_order percentile score_func "
        "step threshold verbose",
    ),
}
