"""scikit-learn's metrics as text, so that a file can keep one without a pickle.

A name is that of a scorer, such as "f1_macro", or a call, such as "mean_pinball_loss(alpha=0.9)".
scikit-learn is imported only where it is needed, so that a loaded stack can be scored without it.
"""

import ast
import inspect
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from stacklite.data.labels import Target
from stacklite.errors import InputError, InputTypeError, closest, quote
from stacklite.metrics.answers import RANKING
from stacklite.types import MetricLike, Metrics

_GAINS, _LOSSES = ("_score", "_corrcoef"), ("_loss", "_error", "_deviance")
# These names are read without scikit-learn.
_DEFAULTS = {"accuracy": "accuracy_score"} | {
    sign + loss: loss
    for loss in ("log_loss", "root_mean_squared_error", "mean_absolute_error")
    for sign in ("", "neg_")
}
# The usual abbreviations, which look too little like the full names to be taken for slips.
_SHORT = {
    "mae": "mean_absolute_error",
    "mape": "mean_absolute_percentage_error",
    "mse": "mean_squared_error",
    "rmse": "root_mean_squared_error",
    "rmsle": "root_mean_squared_log_error",
    "auc": "roc_auc",
}
# What a metric function wants, by the name that scikit-learn gives its second parameter.
_WANTS: dict[str, str | tuple[str, ...]] = {
    "y_prob": "predict_proba",
    "y_proba": "predict_proba",
    "y_score": RANKING,
    "pred_decision": "decision_function",
}


def shifted_log_error(y_true: Any, y_pred: Any, *, offset: float, sample_weight: Any = None) -> float:
    """Return the root mean squared error of `log(y + offset)`. scikit-learn has it for an offset of 1."""
    if min(np.min(y_true), np.min(y_pred)) <= -offset:
        raise ValueError(f"it needs values above {-offset:g}")
    logs = (np.log(np.add(values, offset)) for values in (y_true, y_pred))
    return _functions()["root_mean_squared_error"](*logs, sample_weight=sample_weight)


@cache
def _functions() -> dict[str, Callable[..., Any]]:
    from sklearn import metrics

    theirs = {name: getattr(metrics, name) for name in metrics.__all__ if name.endswith(_GAINS + _LOSSES)}
    return theirs | {"shifted_log_error": shifted_log_error}


@cache
def _scorers() -> dict[str, Any]:
    from sklearn import metrics

    return {name: metrics.get_scorer(name) for name in metrics.get_scorer_names()}


class Call(NamedTuple):
    """One of scikit-learn's metric functions with its options. A scorer negates a loss."""

    function: str
    options: dict[str, Any]
    negated: bool = False

    def __str__(self) -> str:
        options = ", ".join(f"{key}={value!r}" for key, value in self.options.items())
        return "neg_" * self.negated + self.function + f"({options})" * bool(options)

    @property
    def is_loss(self) -> bool:
        return self.function.endswith(_LOSSES)

    def bound(self) -> Callable[..., Any]:
        return partial(_functions()[self.function], **self.options)


def call_of(metric: Any) -> Call | None:
    """Return the call that a name, scorer or function stands for, or None if the metric is the user's own."""
    if isinstance(metric, str):
        if metric in _DEFAULTS:
            return Call(_DEFAULTS[metric], {}, metric.startswith("neg_"))
        if (scorer := scorer_named(metric)) is None:
            return _parsed(metric)
        call = call_of(scorer)
        return call and call._replace(negated=metric.startswith("neg_"))
    # A scorer keeps its parts in private attributes. Without them it counts as the user's own.
    function, options, sign = (getattr(metric, key, None) for key in ("_score_func", "_kwargs", "_sign"))
    if function is None or options is None or sign is None:
        function, options, sign = metric, {}, None
    if isinstance(function, partial) and not function.args:
        options, function = function.keywords | options, function.func
    name = getattr(function, "__name__", "")
    if _functions().get(name) is not function:
        return None
    if sign is not None:
        of_labels = getattr(metric, "_response_method", None) == "predict"
        if (sign < 0) != name.endswith(_LOSSES) or of_labels != (wanted_answer(function) == "predict"):
            return None
    plain = {key: value.item() if isinstance(value, np.generic) else value for key, value in options.items()}
    with suppress(InputError):  # an option such as an array cannot be spelled
        return _parsed(str(Call(name, plain, sign == -1)))
    return None


def scorer_named(name: str) -> Any:
    """Return scikit-learn's scorer of this name, whose "neg_" may be left out, or None."""
    return _scorers().get(name, _scorers().get(f"neg_{name}"))


def _parsed(name: str) -> Call:
    function, bracket, rest = name.removeprefix("neg_").partition("(")
    if function not in _functions():
        scorers = list(_scorers())
        known = [*scorers, *(own.removeprefix("neg_") for own in scorers), *_functions()]
        guess = closest(_SHORT.get(function.lower(), function), known)
        hint = f"; did you mean {guess}?" if guess else ""
        raise InputError(f"metric {quote(name)} is no scorer or function of sklearn.metrics{hint}")
    with suppress(SyntaxError, ValueError, AttributeError, TypeError, RecursionError, MemoryError):
        call: Any = ast.parse(f"f({rest}" if bracket else "f()", mode="eval").body
        if not call.args and all(keyword.arg for keyword in call.keywords):
            options = {keyword.arg: ast.literal_eval(keyword.value) for keyword in call.keywords}
            return Call(function, options, name.startswith("neg_"))
    raise InputError(f'metric {quote(name)} must name its options, as in "mean_pinball_loss(alpha=0.9)"')


def wanted_answer(metric: Any, target: Target | None = None) -> str | tuple[str, ...]:
    """Return the predicting method whose answer a metric function takes, or the methods that will do."""
    function = getattr(metric, "func", metric)
    # In older scikit-learn the first two call their probabilities y_pred.
    if function in map(_functions().get, ("log_loss", "d2_log_loss_score")) or (
        function is _functions()["roc_auc_score"] and target and target.n_classes > 2
    ):
        return "predict_proba"
    return _WANTS.get("".join(list(inspect.signature(metric).parameters)[1:2]), "predict")


def name_of(metric: MetricLike) -> str:
    """Return the name to show for a metric."""
    if isinstance(metric, str):
        return metric
    if not callable(metric):
        raise InputTypeError(f"a metric must be a name, scorer or function, not a {type(metric).__name__}")
    function = getattr(metric, "_score_func", metric)
    return str(call_of(metric) or getattr(getattr(function, "func", function), "__name__", None) or metric)


def by_label(given: Metrics | None) -> dict[str, MetricLike]:
    """Map a label to each of one or several metrics. Those of scikit-learn are replaced by their names."""
    if given is None:
        return {}
    listed: Any = given if isinstance(given, Mapping | list | tuple) else [given]
    found: dict[str, MetricLike] = {}
    for key in listed:
        metric = listed[key] if isinstance(listed, Mapping) else key
        name = name_of(metric)
        label = str(key) if isinstance(listed, Mapping) else name
        if label in found:
            raise InputError(f"two metrics are called {quote(label)}; give them other names in a dict")
        found[label] = name if call_of(metric) else metric
    return found
