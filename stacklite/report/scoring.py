"""Metrics: from the user's name, scorer or function to one number for a model's answers."""

import inspect
import numbers
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, TypeAlias

import numpy as np
from sklearn import metrics
from sklearn.base import BaseEstimator
from sklearn.utils.metaestimators import available_if

from stacklite.data.labels import Target
from stacklite.errors import InputError, InputTypeError, blaming, closest, quote, warn
from stacklite.fitting.refit import outcomes
from stacklite.types import MetricLike
from stacklite.values.predictions import OutputKind
from stacklite.values.specs import METHODS

#: A model's predictions of some rows, by method. Each is computed on demand, in shape (n_rows, width).
Answers: TypeAlias = dict[str, Callable[[], np.ndarray]]
Measure: TypeAlias = Callable[[Answers, np.ndarray, np.ndarray | None], float]

RANKING = ("decision_function", "predict_proba")
# What a metric function wants, by the name that scikit-learn gives its second parameter.
_WANTS = {
    "y_prob": "predict_proba",
    "y_proba": "predict_proba",
    "y_score": RANKING,
    "pred_decision": "decision_function",
}


@dataclass(frozen=True)
class Metric:
    """A function of answers, encoded targets and weights. It gives NaN if the answers lack what it needs."""

    name: str
    greater_is_better: bool
    measure: Measure

    @property
    def sign(self) -> int:
        return 1 if self.greater_is_better else -1

    def __call__(self, answers: Answers, y: np.ndarray, weights: np.ndarray | None) -> float:
        with blaming(f"metric {quote(self.name)}"):
            value = self.measure(answers, y, weights)
            if not isinstance(value, numbers.Real):
                raise InputError(f"it must give one number, not a {type(value).__name__}")
        return float(value)

    def forgiving(self) -> "Metric":
        """Return this metric, but giving NaN and a warning for predictions that it would refuse."""
        warn_once = cache(warn)

        def measure(answers: Answers, y: np.ndarray, weights: np.ndarray | None) -> float:
            try:
                return self.measure(answers, y, weights)
            except ValueError as error:
                warn_once(f"metric {quote(self.name)} leaves a score NaN: {error}")
                return np.nan

        return replace(self, measure=measure)


def read_metric(
    metric: MetricLike, target: Target, y: np.ndarray, methods: Sequence[str] = METHODS
) -> Metric:
    """Read the user's metric for a model that has these `methods`.

    The metric is tried on some of the encoded targets `y`, so that it fails early and shows which way is
    better.
    """
    if metric is metrics.log_loss:
        metric = "log_loss"
    found = _from_name(metric, target) if isinstance(metric, str) else _from_callable(metric, target)
    columns = y.reshape(len(y), -1)
    extremes = [*columns.argmin(axis=0), *columns.argmax(axis=0)]
    each_kind = np.unique(y, return_index=True)[1] if target.n_classes else extremes
    y = y[np.union1d(each_kind, np.linspace(0, len(y) - 1, 200).astype(np.intp))]
    sure = _sure_answers(y, target)
    best, own = found(sure, y, None), {m: sure[m] for m in methods if m in sure}
    if len(own) < len(sure) and np.isnan(found(own, y, None)) and not np.isnan(best):
        raise InputError(
            f"metric {quote(found.name)} needs probabilities or scores that the meta model lacks"
        )
    if isinstance(metric, str) or _is_scorer(metric):
        return found
    wrong = np.roll(y, 1, axis=0) if target.classes is None else (y + 1) % len(target.classes)
    worst = found(_sure_answers(wrong, target), y, None)
    # A clustering metric is blind to renamed classes; by scikit-learn's convention its name then tells.
    blind = not abs(best - worst) > 1e-12 * abs(best)
    return replace(found, greater_is_better="score" in found.name if blind else best > worst)


def answers_from(values: np.ndarray, kind: OutputKind, target: Target) -> Answers:
    """Return all the answers that follow from a member's columns. Its label is its likeliest class."""
    if target.classes is None:
        return {"predict": lambda: values}

    def labels() -> np.ndarray:
        if target.n_classes <= 2:
            return (values > (0 if kind == "score" else 0.5)).astype(np.float64)
        if kind in ("label", "value"):
            return np.rint(values).clip(0, target.n_classes - 1)
        return values.argmax(axis=1, keepdims=True)

    answers: Answers = {"predict": labels}
    if kind == "probability":
        answers["predict_proba"] = lambda: (
            np.hstack([1 - values, values]) if target.n_classes == 2 else values
        )
    elif kind == "score":
        answers["decision_function"] = lambda: values
    elif kind == "value" and target.n_classes <= 2:  # a regressor of 0 and 1 ranks the rows
        answers["decision_function"] = lambda: values - 0.5
    return answers


def _sure_answers(y: np.ndarray, target: Target) -> Answers:
    """Make answers that are almost sure of `y`, since some metrics refuse a prediction of exactly 0."""
    values = outcomes(y, target)
    if target.classes is None:
        return answers_from(0.99 * values + 0.01 * values.mean(axis=0), "value", target)
    shares = 0.99 * values + 0.01 / len(target.classes)
    return answers_from(shares, "probability", target) | {"decision_function": lambda: 2 * values - 1}


def _from_name(name: str, target: Target) -> Metric:
    known = metrics.get_scorer_names()
    spellings = [*known, *(scorer.removeprefix("neg_") for scorer in known)]
    if name not in spellings:
        hint = f"; did you mean {guess}?" if (guess := closest(name, spellings)) else ""
        raise InputError(f"metric {quote(name)} is not among sklearn.metrics.get_scorer_names(){hint}")
    scorer = name if name in known else f"neg_{name}"
    own = _OWN_MEASURES.get((scorer, target.task))
    measure = partial(own, target) if own else _ByScorer(metrics.get_scorer(scorer), _coded(target))
    if name in known:
        return Metric(name, True, measure)
    return Metric(name, False, lambda *arguments: -measure(*arguments))


def _from_callable(metric: Any, target: Target) -> Metric:
    if not callable(metric):
        raise InputTypeError(
            f"metric must be one name, scorer or metric function, not a {type(metric).__name__}"
        )
    function = metric.func if isinstance(metric, partial) else metric
    name = getattr(function, "__name__", None) or repr(metric)
    if _is_scorer(metric):
        return Metric(name, True, _ByScorer(metric, target))
    wants = _WANTS.get("".join(list(inspect.signature(metric).parameters)[1:2]), "predict")
    # In older scikit-learn the first two call their probabilities y_pred.
    if function in (metrics.log_loss, metrics.d2_log_loss_score) or (
        function is metrics.roc_auc_score and target.n_classes > 2
    ):
        wants = "predict_proba"
    names_labels = not {"pos_label", "labels"}.isdisjoint(getattr(metric, "keywords", ()))
    stock = getattr(function, "__module__", "").startswith("sklearn.") and not names_labels
    # A scorer that sees `pos_label` in the signature checks it, even where an average ignores it.
    hidden = (lambda *given, **options: metric(*given, **options)) if wants == "predict" else metric
    scorer = metrics.make_scorer(hidden, response_method=wants)
    return Metric(name, True, _ByScorer(scorer, _coded(target) if stock else target))


def _is_scorer(metric: Any) -> bool:
    """Tell a scorer, which takes `(estimator, X, y)`, from a metric function, which takes two arguments."""
    parameters = inspect.signature(metric).parameters.values()
    return sum(p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD for p in parameters) > 2


def _coded(target: Target) -> Target:
    """Replace text labels by their positions. That is far faster, and makes the second of two positive."""
    if target.classes is None or target.classes.dtype.kind in "biuf":
        return target
    return Target(np.arange(len(target.classes)))


class _ByScorer:
    """A measure that calls a scikit-learn scorer, with the labels of `target`."""

    def __init__(self, scorer: Any, target: Target) -> None:
        self.scorer, self.target, self.warn_once = scorer, target, cache(warn)

    def __call__(self, answers: Answers, y: np.ndarray, weights: np.ndarray | None) -> float:
        scorer, target, model = self.scorer, self.target, _Replay(answers, self.target)
        truth = y if target.classes is None else target.classes[y]
        weighted = {} if weights is None else {"sample_weight": weights}
        try:
            return scorer(model, np.arange(len(y))[:, None], truth, **weighted)
        except AttributeError as error:
            if not any(method in str(error) and method not in answers for method in RANKING):
                raise
            if target.classes is None:
                raise InputError("it needs probabilities or scores, but the task is regression") from None
            return np.nan
        except TypeError as error:
            if weights is None or "sample_weight" not in str(error):
                raise
            self.warn_once("the metric takes no sample_weight, so it is not weighted")
            return self(answers, y, None)
        except ValueError:
            absent = np.setdiff1d(np.arange(target.n_classes), y)
            if target.classes is None or not absent.size:
                raise
        # Metrics of probabilities find the classes in y, so each absent one gets a row that weighs nothing.
        rows = np.concatenate([np.arange(len(y)), 0 * absent])
        weights = np.concatenate([np.ones(len(y)) if weights is None else weights, 0 * absent])
        return scorer(
            model, rows[:, None], np.concatenate([truth, target.classes[absent]]), sample_weight=weights
        )


class _Replay(BaseEstimator):
    """A stand-in for a fitted model, which gives a scorer stored answers. Its X holds row numbers."""

    def __init__(self, answers: Answers, target: Target) -> None:
        self.answers, self.target = answers, target

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.estimator_type = "regressor" if self.target.classes is None else "classifier"
        return tags

    @property
    def classes_(self) -> Any:
        classes, outputs = np.asarray(self.target.classes), self.target.outputs
        return np.tile(classes, (len(outputs), 1)) if outputs else classes

    def predict(self, X: np.ndarray) -> np.ndarray:
        output = self._answer("predict", X)
        return output if self.target.classes is None else self.target.classes[output.astype(np.intp)]

    @available_if(lambda self: "predict_proba" in self.answers)
    def predict_proba(self, X: np.ndarray) -> np.ndarray:
        return self._answer("predict_proba", X)

    @available_if(lambda self: "decision_function" in self.answers)
    def decision_function(self, X: np.ndarray) -> np.ndarray:
        return self._answer("decision_function", X)

    def _answer(self, method: str, X: np.ndarray) -> np.ndarray:
        output = self.answers[method]()[X[:, 0]]
        return output[:, 0] if output.shape[1] == 1 else output


# The defaults are computed here: scikit-learn's input checks cost many times the arithmetic, and its
# log loss does not cover several labels per row.


def _neg_log_loss(target: Target, answers: Answers, y: np.ndarray, weights: np.ndarray | None) -> float:
    if "predict_proba" not in answers:
        return np.nan
    shares, eps = answers["predict_proba"](), np.finfo(np.float64).eps
    given = np.where(y, shares, 1 - shares) if target.outputs else shares[np.arange(len(y)), y, None]
    return np.average(np.log(given.clip(eps, 1 - eps)).mean(axis=1), weights=weights)


def _accuracy(target: Target, answers: Answers, y: np.ndarray, weights: np.ndarray | None) -> float:
    return np.average((answers["predict"]() == y.reshape(len(y), -1)).all(axis=1), weights=weights)


def _neg_rmse(target: Target, answers: Answers, y: np.ndarray, weights: np.ndarray | None) -> float:
    squares = (answers["predict"]() - y.reshape(len(y), -1)) ** 2
    return -np.sqrt(np.average(squares, axis=0, weights=weights)).mean()


_OWN_MEASURES = {
    ("neg_log_loss", "classification"): _neg_log_loss,
    ("accuracy", "classification"): _accuracy,
    ("neg_root_mean_squared_error", "regression"): _neg_rmse,
}
