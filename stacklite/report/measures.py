"""A score from answers that exist already: by replaying them to a scorer, or for the defaults directly."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.metaestimators import available_if

from stacklite.data.labels import Target
from stacklite.errors import InputError, warn
from stacklite.report.answers import Answers

RANKING = ("decision_function", "predict_proba")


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
