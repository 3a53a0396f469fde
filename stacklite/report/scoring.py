"""The user's choice of metric: a name, a scorer or a function, and which way is better."""

import inspect
import numbers
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from sklearn import metrics
from sklearn.base import BaseEstimator
from sklearn.utils.metaestimators import available_if

from stacklite.data.labels import Target
from stacklite.errors import InputError, InputTypeError, blaming, closest, quote, warn
from stacklite.report.answers import Answers, sure_answers, weights_of
from stacklite.values.artifact import StackArtifact
from stacklite.values.specs import METHODS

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
    """Called with answers, encoded targets and weights. It is NaN where the answers lack what it needs."""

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
        """For a table of models: predictions that the metric refuses cost one model its score, not all."""

        def measure(answers: Answers, y: np.ndarray, weights: np.ndarray | None) -> float:
            try:
                return self.measure(answers, y, weights)
            except ValueError as error:
                warn(f"metric {quote(self.name)} leaves a score NaN: {error}")
                return np.nan

        return replace(self, measure=measure)


def labelled(table: pd.DataFrame, metric: Metric, **more: Any) -> pd.DataFrame:
    """The table, naming its metric in its corner and in `attrs`."""
    table = table.rename_axis(columns=metric.name)
    table.attrs = {"metric": metric.name, "greater_is_better": metric.greater_is_better, **more}
    return table


def read_metric(metric: Any, target: Target, y: np.ndarray, methods: Sequence[str] = METHODS) -> Metric:
    """A scorer's name, a scorer or a metric function, for a model that has these `methods`.

    It is tried on some of the encoded targets `y`, so that it fails early and shows which way is better.
    """
    if metric is metrics.log_loss:
        metric = "log_loss"
    found = _named(metric, target) if isinstance(metric, str) else _given(metric, target)
    columns = y.reshape(len(y), -1)
    extremes = [*columns.argmin(axis=0), *columns.argmax(axis=0)]
    each_kind = np.unique(y, return_index=True)[1] if target.n_classes else extremes
    y = y[np.union1d(each_kind, np.linspace(0, len(y) - 1, 200).astype(np.intp))]
    sure = sure_answers(y, target)
    with warnings.catch_warnings(action="ignore"):
        best, own = found(sure, y, None), {m: sure[m] for m in methods if m in sure}
        if len(own) < len(sure) and np.isnan(found(own, y, None)) and not np.isnan(best):
            raise InputError(
                f"metric {quote(found.name)} needs probabilities or scores that the meta model lacks"
            )
        if isinstance(metric, str) or _is_scorer(metric):
            return found
        wrong = np.roll(y, 1, axis=0) if target.classes is None else (y + 1) % len(target.classes)
        worst = found(sure_answers(wrong, target), y, None)
    # A clustering metric is blind to renamed classes; by scikit-learn's convention its name then tells.
    blind = not abs(best - worst) > 1e-12 * abs(best)
    return replace(found, greater_is_better="score" in found.name if blind else best > worst)


def stack_metric(metric: Any, stack: StackArtifact, y: np.ndarray, members: bool = False) -> Metric:
    """The metric to judge a stack by; with `members`, its members too, and then any row may be NaN."""
    if metric is None and stack.task == "regression":
        metric = "root_mean_squared_error"
    elif metric is None:
        theirs = not members or all(member.kind == "probability" for member in stack.members.values())
        metric = "log_loss" if theirs and "predict_proba" in stack.meta.methods else "accuracy"
    if members:
        return read_metric(metric, stack.target, y).forgiving()
    return read_metric(metric, stack.target, y, stack.meta.methods)


def _is_scorer(metric: Any) -> bool:
    """Whether it needs three arguments, `(estimator, X, y)`, and not the two of a metric function."""
    parameters = inspect.signature(metric).parameters.values()
    return sum(p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD for p in parameters) > 2


def _given(metric: Any, target: Target) -> Metric:
    if not callable(metric):
        raise InputTypeError(
            f"metric must be one name, scorer or metric function, not a {type(metric).__name__}"
        )
    function = metric.func if isinstance(metric, partial) else metric
    name = getattr(function, "__name__", None) or repr(metric)
    if _is_scorer(metric):
        return Metric(name, True, partial(by_scorer, metric, target))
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
    return Metric(name, True, partial(by_scorer, scorer, _coded(target) if stock else target))


def _named(name: str, target: Target) -> Metric:
    known = metrics.get_scorer_names()
    spellings = [*known, *(scorer.removeprefix("neg_") for scorer in known)]
    if name not in spellings:
        hint = f"; did you mean {guess}?" if (guess := closest(name, spellings)) else ""
        raise InputError(f"metric {quote(name)} is not among sklearn.metrics.get_scorer_names(){hint}")
    scorer = name if name in known else f"neg_{name}"
    own = OWN_MEASURES.get((scorer, target.task))
    measure = partial(own, target) if own else partial(by_scorer, metrics.get_scorer(scorer), _coded(target))
    if name in known:
        return Metric(name, True, measure)
    return Metric(name, False, lambda *arguments: -measure(*arguments))


def _coded(target: Target) -> Target:
    """Text labels as their positions: far faster, and the second of two is the default `pos_label`."""
    if target.classes is None or target.classes.dtype.kind in "biuf":
        return target
    return Target(np.arange(len(target.classes)))


def by_scorer(
    scorer: Any, target: Target, answers: Answers, y: np.ndarray, weights: np.ndarray | None
) -> float:
    model = _Replay(answers, target)
    truth = y if target.classes is None else target.classes[y]
    try:
        return scorer(model, np.arange(len(y))[:, None], truth, **_weighted(weights))
    except AttributeError as error:
        if not any(method in str(error) and method not in answers for method in RANKING):
            raise
        if target.classes is None:
            raise InputError("it needs probabilities or scores, but the task is regression") from None
        return np.nan
    except TypeError as error:
        if weights is None or "sample_weight" not in str(error):
            raise
        warn("the metric takes no sample_weight, so it is not weighted")
        return by_scorer(scorer, target, answers, y, None)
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


def _weighted(weights: np.ndarray | None) -> dict[str, np.ndarray]:
    return {} if weights is None else {"sample_weight": weights}


class _Replay(BaseEstimator):
    """Stands in for a fitted model before a scorer. Its X is a column of row numbers."""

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


OWN_MEASURES = {
    ("neg_log_loss", "classification"): _neg_log_loss,
    ("accuracy", "classification"): _accuracy,
    ("neg_root_mean_squared_error", "regression"): _neg_rmse,
}


class FoldScorer:
    """Scores every model on the same held-out rows: fold by fold, or all together if one is too thin."""

    def __init__(
        self,
        metric: Metric,
        target: Target,
        y: np.ndarray,
        weights: np.ndarray | None,
        tests: Sequence[np.ndarray],
    ) -> None:
        self.metric = metric
        self.pooled = not all(_can_score(metric, target, y[rows]) for rows in tests)
        parts = [np.concatenate(tests)] if self.pooled else tests
        self.truths = [(y[rows], weights_of(weights, rows)) for rows in parts]

    def __call__(self, answers: Sequence[Answers]) -> np.ndarray:
        """A score for each fold's answers, or a single one for all."""
        if self.pooled:
            answers = [joined(answers)]
        return np.array([self.metric(own, *truth) for own, truth in zip(answers, self.truths, strict=True)])


def joined(answers: Sequence[Answers]) -> Answers:
    """Several folds' answers, one below the other."""

    def answer(method: str) -> np.ndarray:
        return np.concatenate([own[method]() for own in answers])

    return {method: partial(answer, method) for method in answers[0]}


def mean_and_std(scores: np.ndarray) -> tuple[float, float]:
    """NaN for what there are too few scores to tell."""
    return scores.mean() if len(scores) else np.nan, scores.std() if len(scores) > 1 else np.nan


def _can_score(metric: Metric, target: Target, y: np.ndarray) -> bool:
    if len(y) < 2:
        return False
    if target.classes is None:
        return True
    if (y.min(axis=0) < y.max(axis=0)).all() and (target.outputs or len(np.unique(y)) == target.n_classes):
        return True
    with warnings.catch_warnings(action="ignore"):
        try:
            return not np.isnan(metric(sure_answers(y, target), y, None))
        except InputError:
            return False
